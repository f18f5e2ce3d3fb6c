//! Has slurmd print the GRES that it would register, which `-G` does without registering.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::listing::Printed;
use crate::slurm::launch::{self, Event, Watched};
use crate::slurm::scontrol::key_variable;
use crate::text;
use crate::worker::{Post, Task};

/// What slurmd logs before it sleeps until a file appears.
const WAITS: [&str; 2] = ["Waiting for gres.conf file", "retrying in"];

#[derive(Serialize, Deserialize)]
pub(crate) struct PrintGres {
    pub(in crate::slurm) program: PathBuf,
    pub(in crate::slurm) arguments: Vec<String>,
    pub(in crate::slurm) conf: PathBuf,
    pub(in crate::slurm) key_folders: Vec<PathBuf>,
}

impl Task for PrintGres {
    const NAME: &'static str = "print-gres";
    type Output = Printed;

    fn subject(&self) -> Option<String> {
        Some(format!("{:?} {:?}", self.conf, self.arguments))
    }

    fn run(self, post: &Post<'_>) -> Printed {
        let mut command = launch::slurmd(&self.program);
        command.args(["-G", "-D", "-f"]).arg(&self.conf).args(&self.arguments);
        command.env("SLURM_CONF", &self.conf).envs(key_variable(&self.key_folders));
        let mut slurmd = match Watched::start(command, post) {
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
                Event::Quiet if post.is_abandoned_within(std::time::Duration::ZERO) => {
                    return Printed::Unknown("it did not end".to_owned());
                }
                Event::Quiet => {}
                Event::Exited { has_succeeded } => return Printed::read(lines, has_succeeded),
            }
        }
    }
}
