//! The points in slurmd's start at which it can be held.

use crate::gate::plan::CheckSpec;
use crate::probe::kinds::rdma;
use crate::report::CheckSource;
use crate::slurm::Slurmd;
use crate::store::marker::ReleasedStage;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Stage {
    /// Only the fabric is waited for, by the mounts that slurmd comes after.
    BeforeMounts,
    /// With slurmd's options.
    BeforeStart(Vec<String>),
    BeforeFetch,
    BeforeGres,
    InPlugin,
}

impl Stage {
    pub(super) fn slurmd(&self) -> Slurmd {
        match self {
            Self::BeforeMounts => Slurmd::observed(),
            Self::BeforeStart(options) => Slurmd::to_be_started(options),
            Self::BeforeFetch => Slurmd::about_to_fetch(),
            Self::BeforeGres => Slurmd::about_to_read_gres(),
            Self::InPlugin => Slurmd::this_process(),
        }
    }

    /// What the marker says once this stage has found the node ready.
    pub(super) fn released_stage(&self) -> ReleasedStage {
        match self {
            Self::BeforeMounts | Self::BeforeStart(_) | Self::BeforeFetch => {
                ReleasedStage::BeforeStart
            }
            Self::BeforeGres => ReleasedStage::BeforeGres,
            Self::InPlugin => ReleasedStage::Final,
        }
    }

    /// The least release that leaves this stage nothing to do. A plugin with no arguments of its
    /// own would only repeat the checks of an earlier stage.
    pub(super) fn settled_by(&self, has_arguments: bool) -> ReleasedStage {
        match self {
            Self::InPlugin if !has_arguments => ReleasedStage::BeforeStart,
            _ => self.released_stage(),
        }
    }

    /// Before GRES is read, only the files that slurmd has just loaded are new.
    pub(super) fn runs(&self, check: &CheckSpec) -> bool {
        match self {
            Self::BeforeMounts => check.kind.name == rdma::KIND.name,
            Self::BeforeGres => check.kind.runs_before_gres && check.source != CheckSource::Guess,
            Self::BeforeStart(_) | Self::BeforeFetch | Self::InPlugin => true,
        }
    }
}
