//! Where a check that judges Slurm's files gets them from.

use super::{Look, Triggers, Verdict};
use crate::report::Fault;
use crate::settings::{ConfigError, Settings};
use crate::slurm::{ConfigSource, NoReading, Overrides, Reading, Slurmd, Surveyor};

pub(super) enum SlurmFiles {
    /// slurmd's, for an automatic check, which does not apply if they cannot be had.
    Implied,
    /// slurmd's, for a configured check, which waits for them.
    AsSlurmd,
    Chosen(Overrides, Box<Surveyor>),
}

impl SlurmFiles {
    pub(super) fn new(settings: &Settings) -> Result<Self, ConfigError> {
        let path = |key| settings.get(key, |text| Ok(text.into()));
        let overrides = Overrides {
            slurm_conf: path("slurm_conf")?,
            gres_conf: path("gres_conf")?,
            node: settings.get("node", |text| Ok(text.to_owned()))?,
        };
        Ok(match overrides == Overrides::default() {
            true => Self::AsSlurmd,
            false => Self::Chosen(overrides.clone(), Box::new(Surveyor::new(overrides))),
        })
    }

    /// The two main files. Those that they include are only polled.
    pub(super) fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        let chosen = match self {
            Self::Chosen(overrides, _) => overrides.clone(),
            Self::Implied | Self::AsSlurmd => Overrides::default(),
        };
        let mut files = match (chosen.slurm_conf, slurmd.config_source(|_| false)) {
            (Some(path), _) | (None, ConfigSource::File(path)) => vec![path],
            (None, _) => slurmd.default_confs(),
        };
        let beside: Vec<_> = files.iter().map(|path| path.with_file_name("gres.conf")).collect();
        files.extend(chosen.gres_conf.map_or(beside, |path| vec![path]));
        Triggers::of_files(files)
    }

    pub(super) fn is_implied(&self) -> bool {
        matches!(self, Self::Implied)
    }

    /// Whether slurmd can be asked about them.
    pub(super) fn are_slurmds(&self) -> bool {
        !matches!(self, Self::Chosen(..))
    }

    /// The verdict on a reading that has no record of this node.
    pub(super) fn without_node(&self, own: &Fault, reading: &Reading, look: &Look<'_>) -> Verdict {
        match self.are_slurmds() {
            true => look.unless_slurmd_accepts(own, reading, self.is_implied()),
            false => own.clone().into(),
        }
    }

    pub(super) fn read(&mut self, look: &mut Look<'_>) -> Result<Reading, Verdict> {
        let reading = match self {
            Self::Chosen(_, surveyor) => surveyor.read(look.slurmd, look.limit),
            Self::Implied | Self::AsSlurmd => look.read_slurm_files(),
        };
        reading.map_err(|reason| match (reason, self) {
            (NoReading::NoFiles(why), Self::Implied) => unchecked(&why),
            (reason, _) => Fault::from(reason).into(),
        })
    }
}

/// For an automatic check on a configless node, in a call that may not fetch.
pub(super) fn unchecked(why: &str) -> Verdict {
    Verdict::skipped(format!("NOT CHECKED until a hold fetches Slurm's files: {why}"))
}
