//! The `nodes` key: a check for some nodes only.

use super::{Probe, ProbeContext, Triggers, Verdict, delegate_timing};
use crate::slurm::{HostList, Slurmd};

/// What a machine is called before it has been given its name.
const PLACEHOLDER_NAMES: [&str; 3] = ["localhost", "(none)", ""];

/// A table that has the key.
pub(crate) struct OnNodes {
    lists: Lists,
    /// The list as it was written.
    listed: String,
    probe: Box<dyn Probe>,
}

/// An automatic check, on the nodes that none of the tables of its kind is for.
pub(crate) struct Fallback {
    lists: Lists,
    probe: Box<dyn Probe>,
}

impl OnNodes {
    pub(crate) fn new(nodes: HostList, listed: String, probe: Box<dyn Probe>) -> Self {
        Self { lists: Lists { lists: vec![nodes], known: None }, listed, probe }
    }
}

impl Fallback {
    pub(crate) fn new(lists: Vec<HostList>, probe: Box<dyn Probe>) -> Self {
        Self { lists: Lists { lists, known: None }, probe }
    }
}

impl Probe for OnNodes {
    delegate_timing!(probe);

    fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        self.probe.triggers(slurmd)
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        match self.lists.membership(context) {
            Membership::Listed => self.probe.run(context),
            Membership::Unnamed(name) if context.after_boot.is_some() => {
                Verdict::skipped(format!("{name} is not among {}", self.listed))
            }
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
        match self.lists.membership(context) {
            Membership::Listed => Verdict::unlisted(),
            Membership::Unnamed(_) | Membership::NotListed(_) => self.probe.run(context),
        }
    }
}

struct Lists {
    lists: Vec<HostList>,
    /// After the boot slurmd keeps its name, whatever becomes of the host name or of slurm.conf.
    known: Option<Membership>,
}

impl Lists {
    fn membership(&mut self, context: &ProbeContext<'_>) -> Membership {
        let found = self.known.clone().unwrap_or_else(|| membership(&self.lists, context));
        self.known = context.after_boot.map(|_| found.clone());
        found
    }
}

#[derive(Clone)]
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
