//! The `nodes` key: a check for some nodes only.

use super::{Probe, ProbeContext, Triggers, Verdict, delegate_timing};
use crate::slurm::{HostList, Slurmd};

/// What a machine is called before it has been given its name.
const PLACEHOLDER_NAMES: [&str; 3] = ["localhost", "(none)", ""];

/// A table that has the key.
pub(crate) struct OnNodes {
    pub(crate) nodes: HostList,
    /// The list as it was written.
    pub(crate) listed: String,
    pub(crate) probe: Box<dyn Probe>,
}

/// An automatic check, on the nodes that none of the tables of its kind is for.
pub(crate) struct Fallback {
    pub(crate) lists: Vec<HostList>,
    pub(crate) probe: Box<dyn Probe>,
}

impl Probe for OnNodes {
    delegate_timing!(probe);

    fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        self.probe.triggers(slurmd)
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        match membership(std::slice::from_ref(&self.nodes), context) {
            Membership::Listed => self.probe.run(context),
            Membership::Unnamed(name) => Verdict::waiting(format!(
                "the host name is still {name:?}, so it is not known whether this is one of {}",
                self.listed
            )),
            Membership::NotListed(names) => {
                Verdict::skipped(format!("{} is not among {}", names.join(" or "), self.listed))
            }
        }
    }
}

impl Probe for Fallback {
    delegate_timing!(probe);

    fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        self.probe.triggers(slurmd)
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        match membership(&self.lists, context) {
            Membership::Listed => Verdict::unlisted(),
            Membership::Unnamed(_) | Membership::NotListed(_) => self.probe.run(context),
        }
    }
}

enum Membership {
    Listed,
    /// With the names that were tried.
    NotListed(Vec<String>),
    /// With the host name, which is a placeholder.
    Unnamed(String),
}

fn membership(lists: &[HostList], context: &ProbeContext<'_>) -> Membership {
    let is_listed = |name: &String| lists.iter().any(|list| list.contains(name));
    let mut names = context.slurmd.node_names();
    if names.iter().any(is_listed) {
        return Membership::Listed;
    }
    // With NodeHostname, only slurm.conf knows what the node is called.
    match context.configured_node_name() {
        Some(name) if is_listed(&name) => Membership::Listed,
        Some(name) => Membership::NotListed(vec![name]),
        None if PLACEHOLDER_NAMES.contains(&names[0].as_str()) => {
            Membership::Unnamed(names.swap_remove(0))
        }
        None => Membership::NotListed(names),
    }
}
