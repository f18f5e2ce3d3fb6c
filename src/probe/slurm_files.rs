//! Where a check that judges Slurm's files gets them from.

use super::{ProbeContext, Triggers, Verdict};
use crate::report::Fault;
use crate::settings::{ConfigError, Settings};
use crate::slurm::{CachedConf, ConfCache, ConfigSource, NoConf, Overrides, Slurmd};

pub(super) enum SlurmFiles {
    /// slurmd's, for an automatic check, which does not apply if they cannot be had.
    Automatic,
    /// slurmd's, for a configured check, which waits for them.
    AsSlurmd,
    Chosen(Overrides, Box<ConfCache>),
}

impl SlurmFiles {
    pub(super) fn read_overrides(settings: &Settings) -> Result<Overrides, ConfigError> {
        let path = |key| settings.get(key, |text| Ok(text.into()));
        Ok(Overrides {
            slurm_conf: path("slurm_conf")?,
            gres_conf: path("gres_conf")?,
            node: settings.get("node", |text| Ok(text.to_owned()))?,
        })
    }

    pub(super) fn new(overrides: Overrides) -> Self {
        match overrides == Overrides::default() {
            true => Self::AsSlurmd,
            false => Self::Chosen(overrides.clone(), Box::new(ConfCache::new(overrides))),
        }
    }

    /// The two main files. Those that they include are only polled.
    pub(super) fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        let chosen = match self {
            Self::Chosen(overrides, _) => overrides.clone(),
            Self::Automatic | Self::AsSlurmd => Overrides::default(),
        };
        let mut files = match (chosen.slurm_conf, slurmd.config_source(|_| false)) {
            (Some(path), _) | (None, ConfigSource::File(path)) => vec![path],
            (None, _) => slurmd.default_confs(),
        };
        let beside: Vec<_> = files.iter().map(|path| path.with_file_name("gres.conf")).collect();
        files.extend(chosen.gres_conf.map_or(beside, |path| vec![path]));
        Triggers::of_files(files)
    }

    pub(super) fn is_from_slurm(&self) -> bool {
        matches!(self, Self::Automatic)
    }

    /// Whether slurm.conf is slurmd's own, which may have to be fetched.
    pub(super) fn has_slurmds_conf(&self) -> bool {
        !matches!(self, Self::Chosen(Overrides { slurm_conf: Some(_), .. }, _))
    }

    /// Whether slurmd can be asked about them.
    pub(super) fn are_slurmds(&self) -> bool {
        !matches!(self, Self::Chosen(..))
    }

    /// The verdict on a reading that has no record of this node.
    pub(super) fn without_node(
        &self,
        fault: &Fault,
        cached: &CachedConf,
        context: &ProbeContext<'_>,
    ) -> Verdict {
        match self.are_slurmds() {
            true => context.unless_slurmd_accepts(fault, cached, self.is_from_slurm()),
            false => fault.clone().into(),
        }
    }

    pub(super) fn read(
        &mut self,
        context: &mut ProbeContext<'_>,
    ) -> Result<CachedConf, Box<Verdict>> {
        let has_slurmds_conf = self.has_slurmds_conf();
        let cached = match self {
            Self::Chosen(_, cache) => cache.read(context.slurmd, context.limit),
            Self::Automatic | Self::AsSlurmd => context.read_slurm_files(),
        };
        if cached.is_ok() && has_slurmds_conf {
            context.slurm.note_files();
        }
        cached.map_err(|reason| match (reason, self) {
            (NoConf::NoFiles(why), Self::Automatic) => Box::new(unchecked(&why)),
            (reason, _) => Box::new(Fault::from(reason).into()),
        })
    }
}

/// For an automatic check on a configless node, in a call that may not fetch.
pub(super) fn unchecked(why: &str) -> Verdict {
    Verdict::skipped(format!("NOT CHECKED until a hold fetches Slurm's files: {why}"))
}
