//! Which of Slurm's programs nodegate uses on this node.

use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use crate::config::Config;
use crate::error::Error;
use crate::slurm::{ConfCache, NO_SLURMD, Scontrol, Slurmd};
use crate::sys::{TimeLimit, Waker};
use crate::worker::Worker;
use crate::{probe, text};

const TIMEOUT: Duration = Duration::from_secs(10);

/// The Slurm that a hold would find now, as `nodegate which` shows it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SlurmPrograms {
    /// With all links resolved.
    #[serde(serialize_with = "lossy")]
    pub slurmd: Option<PathBuf>,
    /// The one beside slurmd, or else the first in `PATH`.
    #[serde(serialize_with = "lossy")]
    pub scontrol: Option<PathBuf>,
    /// What is lost for lack of a program, one line each.
    pub warnings: Vec<String>,
}

impl SlurmPrograms {
    /// Looks at `slurmd_path`, then at slurmd.service, then in `PATH` and the usual folders.
    pub fn find(config: &Config) -> Result<Self, Error> {
        let slurmd = config.clone().into_slurmd(Slurmd::observed);
        let interrupt = Waker::new().map_err(Error::system("look for Slurm"))?;
        let limit = TimeLimit::after(TIMEOUT, &interrupt);
        let (found, warning) = match slurmd.installation(limit) {
            Ok(Some(installation)) => {
                let parsed =
                    ConfCache::passive().read(&slurmd, limit).ok().map(|cached| cached.parsed);
                let mut worker = Worker::new(probe::find_task);
                let missing_program =
                    Scontrol::new(&slurmd, parsed, &mut worker, limit).missing_program();
                (Some(installation.slurmd.path.clone()), missing_program)
            }
            Ok(None) => (None, Some(NO_SLURMD.to_owned())),
            Err(fault) => (None, Some(format!("a hold will wait for slurmd: {}", fault.message))),
        };
        let warnings = warning.iter().map(|line| text::one_line(line)).collect();
        Ok(Self {
            slurmd: found,
            scontrol: slurmd.command("scontrol", limit).map(|program| program.path),
            warnings,
        })
    }

    /// The result as one line of JSON.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it has only string keys")
    }
}

fn lossy<S: serde::Serializer>(path: &Option<PathBuf>, out: S) -> Result<S::Ok, S::Error> {
    path.as_ref().map(|path| path.to_string_lossy()).serialize(out)
}
