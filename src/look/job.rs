//! What a job's start or end means for the looks at a node.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Baseline, CheckId};

/// More jobs do not end within one look, so older ones are of a check that never passes.
const MAX_FREED: usize = 256;

/// The moment of a job at which the node is checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobBoundary {
    /// In its Prolog.
    Start,
    /// In its Epilog.
    End,
}

impl fmt::Display for JobBoundary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Start => "start",
            Self::End => "end",
        })
    }
}

/// It displays as `at the start of job 12`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JobEvent {
    /// `None` for a hook that is run by hand.
    pub(crate) job: Option<u32>,
    pub(crate) boundary: JobBoundary,
}

impl fmt::Display for JobEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.job {
            Some(id) => write!(f, "at the {} of job {id}", self.boundary),
            None => write!(f, "at the {} of a job", self.boundary),
        }
    }
}

impl JobEvent {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let job = text.rsplit(' ').next()?.parse().ok();
        let events = [JobBoundary::Start, JobBoundary::End].map(|boundary| Self { job, boundary });
        events.into_iter().find(|event| event.to_string() == text)
    }
}

/// The key `at_job`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum AtJob {
    #[default]
    Never,
    Only(JobBoundary),
    Both,
}

impl AtJob {
    pub(crate) fn has(self, boundary: JobBoundary) -> bool {
        self == Self::Both || self == Self::Only(boundary)
    }
}

/// How a check's runs stand to the node's jobs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct JobRules {
    pub(crate) at_job: AtJob,
    pub(crate) only_idle: bool,
    /// Between two runs after the boot, if not the usual time.
    pub(crate) interval: Option<Duration>,
    /// How long a hook waits for one run, unless the check is known to be slow.
    pub(crate) timeout: Duration,
}

/// A look that is wanted apart from the routine ones.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Demand {
    pub(crate) id: CheckId,
    /// It must not begin earlier. A span since the boot.
    pub(crate) since: Duration,
    /// A run that takes longer counts as hung, until it answers after all.
    pub(crate) patience: Duration,
}

/// The GPUs of a job that has ended. The baseline has them until they have been seen to be free.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct FreedGpus {
    pub(crate) job: Option<u32>,
    /// The job's `SLURM_JOB_GPUS`.
    pub(crate) indexes: String,
    /// Its `CUDA_VISIBLE_DEVICES`.
    pub(crate) cuda_devices: String,
    /// When they were noted, as a span since the boot.
    pub(crate) at: Duration,
}

impl FreedGpus {
    pub(crate) fn id() -> CheckId {
        CheckId::new("freed", "gpus")
    }

    pub(crate) fn all(baseline: &Baseline) -> Vec<Self> {
        let parts = baseline.get(&Self::id()).into_iter().flatten();
        parts.filter_map(|part| serde_json::from_str(part).ok()).collect()
    }

    pub(crate) fn set_all(baseline: &mut Baseline, all: &[Self]) {
        let latest = all[all.len().saturating_sub(MAX_FREED)..].iter();
        match Vec::from_iter(latest.filter_map(|freed| serde_json::to_string(freed).ok())) {
            parts if parts.is_empty() => baseline.remove(&Self::id()),
            parts => baseline.insert(Self::id(), parts),
        };
    }
}
