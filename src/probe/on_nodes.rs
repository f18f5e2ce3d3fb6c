//! The `nodes` key: a check for some nodes only.

use std::time::Duration;

use super::{Look, Pace, Probe, Triggers, Verdict};
use crate::report::State;
use crate::slurm::{HostList, Slurmd};

/// What a machine is called before it has been given its name.
const PLACEHOLDER_NAMES: [&str; 3] = ["localhost", "(none)", ""];

pub(crate) struct OnNodes {
    pub(crate) nodes: HostList,
    /// The list as it was written.
    pub(crate) listed: String,
    pub(crate) probe: Box<dyn Probe>,
    /// The automatic check, for nodes in none of the lists that replaced it.
    pub(crate) elsewhere: Option<(Vec<HostList>, Box<dyn Probe>)>,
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
            match look.configured_node_name() {
                Some(name) => names = vec![name],
                _ if PLACEHOLDER_NAMES.contains(&names[0].as_str()) => {
                    return Verdict::waiting(format!(
                        "the host name is still {:?}, so it is not known whether this is one of {}",
                        names[0], self.listed
                    ));
                }
                _ => {}
            }
        }
        if is_listed(&names) {
            return self.probe.look(look);
        }
        let is_covered =
            |lists: &[HostList]| lists.iter().any(|list| names.iter().any(|n| list.contains(n)));
        let elsewhere = self.elsewhere.as_mut().filter(|(lists, _)| !is_covered(lists));
        let verdict = elsewhere.map(|(_, automatic)| automatic.look(look));
        verdict.filter(|verdict| verdict.state != State::Skipped).unwrap_or_else(|| {
            Verdict::skipped(format!("{} is not among {}", names.join(" or "), self.listed))
        })
    }
}
