//! Has slurmd print the GRES that it would register, which `-G` does without registering.

use std::io::ErrorKind;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::listing::Printed;
use crate::slurm::SlurmVersion;
use crate::slurm::scontrol::key_variable;
use crate::slurm::slurmd::launch::{self, Event, LoggedSlurmd, SlurmdCommand};
use crate::worker::{Task, TaskContext};
use crate::{sys, text};

/// What slurmd logs before it sleeps until a file appears.
const WAITS: [&str; 2] = ["Waiting for gres.conf file", "retrying in"];

#[derive(Serialize, Deserialize)]
pub(crate) struct PrintGres {
    pub(in crate::slurm) slurmd: SlurmdCommand,
    pub(in crate::slurm) version: Option<SlurmVersion>,
    pub(in crate::slurm) conf: PathBuf,
    pub(in crate::slurm) key_folders: Vec<PathBuf>,
}

impl Task for PrintGres {
    const NAME: &'static str = "print-gres";
    type Output = Printed;

    fn subject(&self) -> Option<String> {
        Some(format!("{:?} {:?}", self.conf, self.slurmd.arguments))
    }

    fn run(self, context: &TaskContext<'_>) -> Printed {
        // slurmd starts its cgroup plugin before it lists anything. These two then do nothing.
        let plugin = match self.version.is_none_or(SlurmVersion::can_disable_cgroups) {
            true => "CgroupPlugin=disabled\n",
            false => "CgroupPlugin=cgroup/v1\n",
        };
        let cgroup_conf = self.conf.with_file_name("cgroup.conf");
        let _links = match sys::mounts::with_private_file(&cgroup_conf, plugin) {
            Ok(links) => Some(links),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => None,
            Err(error) => return Printed::Unknown(text::cause(&error)),
        };
        let mut command = self.slurmd.gres_listing_of(&self.conf);
        command.envs(key_variable(&self.key_folders));
        let mut slurmd = match LoggedSlurmd::start(command, context) {
            Ok(slurmd) => slurmd,
            Err(error) => return Printed::Unknown(text::cause(&error)),
        };
        let mut lines = Vec::new();
        loop {
            match slurmd.next() {
                Event::Line(line) if WAITS.iter().any(|words| line.contains(words)) => {
                    return Printed::Refused(launch::error_in(&line).unwrap_or(&line).to_owned());
                }
                Event::Line(line) => lines.push(line),
                Event::Quiet if context.is_abandoned_within(std::time::Duration::ZERO) => {
                    return Printed::Unknown("it did not end".to_owned());
                }
                Event::Quiet => {}
                Event::Exited { has_succeeded } => return Printed::read(lines, has_succeeded),
            }
        }
    }
}
