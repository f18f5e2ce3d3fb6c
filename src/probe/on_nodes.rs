//! The `nodes` key: a check for some nodes only.

use std::time::Duration;

use super::{Look, Pace, Probe, Triggers, Verdict};
use crate::slurm::{HostList, Slurmd};

/// What a machine is called before it has been given its name.
const PLACEHOLDER_NAMES: [&str; 3] = ["localhost", "(none)", ""];

pub(crate) struct OnNodes {
    pub(crate) nodes: HostList,
    /// The list as it was written.
    pub(crate) listed: String,
    pub(crate) probe: Box<dyn Probe>,
}

impl Probe for OnNodes {
    fn pace(&self) -> Pace {
        self.probe.pace()
    }

    fn default_settle(&self) -> Duration {
        self.probe.default_settle()
    }

    fn default_timeout(&self) -> Option<Duration> {
        self.probe.default_timeout()
    }

    fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        self.probe.triggers(slurmd)
    }

    fn look(&mut self, look: &mut Look<'_>) -> Verdict {
        let mut names = look.slurmd.node_names();
        let is_listed = |names: &[String]| names.iter().any(|name| self.nodes.contains(name));
        if !is_listed(&names) {
            // With NodeHostname, only slurm.conf knows what the node is called.
            let survey = look.read_slurm_files().ok().map(|reading| reading.survey);
            match survey.as_ref().map(|survey| &survey.node) {
                Some(Ok(Some((node, _)))) => names = vec![node.name.clone()],
                _ if PLACEHOLDER_NAMES.contains(&names[0].as_str()) => {
                    return Verdict::waiting(format!(
                        "the host name is still {:?}, so it is not known whether this is one of {}",
                        names[0], self.listed
                    ));
                }
                _ => {}
            }
        }
        match is_listed(&names) {
            true => self.probe.look(look),
            false => {
                Verdict::skipped(format!("{} is not among {}", names.join(" or "), self.listed))
            }
        }
    }
}
