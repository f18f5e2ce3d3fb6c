//! The keys `nodes` and `partition`: a check for some nodes only.

use super::{Probe, ProbeContext, Triggers, Verdict, delegate_timing};
use crate::slurm::{NodeIdentity, Selector, Slurmd};
use crate::sys::machine::PLACEHOLDER_NAMES;

/// A table that has one of the keys.
pub(crate) struct OnNodes {
    selectors: Selectors,
    probe: Box<dyn Probe>,
}

/// An automatic check, on the nodes that none of the tables that refine it is for.
pub(crate) struct Fallback {
    selectors: Selectors,
    probe: Box<dyn Probe>,
}

impl OnNodes {
    pub(crate) fn new(selector: Selector, is_settled: bool, probe: Box<dyn Probe>) -> Self {
        Self { selectors: Selectors { all: vec![selector], is_settled, known: None }, probe }
    }
}

impl Fallback {
    pub(crate) fn new(all: Vec<Selector>, is_settled: bool, probe: Box<dyn Probe>) -> Self {
        Self { selectors: Selectors { all, is_settled, known: None }, probe }
    }
}

impl Probe for OnNodes {
    delegate_timing!(probe);

    fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        self.probe.triggers(slurmd)
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let Some(NodeIdentity { names, record }) = self.selectors.unselected(context) else {
            return self.probe.run(context);
        };
        let selector = &self.selectors.all[0];
        let verdict = match record {
            Some(record) => {
                return Verdict::not_asked(format!("{} is not among {selector}", record.name));
            }
            None if PLACEHOLDER_NAMES.contains(&&*names[0]) && !self.selectors.is_settled => {
                Verdict::waiting(format!(
                    "the host name is still {:?}, so it is not known whether this is one of {selector}",
                    names[0]
                ))
            }
            None if selector.partitions.is_some() => Verdict::skipped(
                "the node's partitions are not known without its record in slurm.conf",
            )
            .with_warning("not checked, since slurm.conf is not at hand"),
            None => {
                let verdict =
                    Verdict::skipped(format!("{} is not among {selector}", names.join(" or ")));
                match selector.may_name_node_set() && !context.slurmd.may_fetch() {
                    true => verdict.with_warning(
                        "a NodeSet in nodes would be missed, since slurm.conf is not at hand",
                    ),
                    false => verdict,
                }
            }
        };
        Verdict { lacked_files: true, ..verdict }
    }
}

impl Probe for Fallback {
    delegate_timing!(probe);

    fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        self.probe.triggers(slurmd)
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        match self.selectors.unselected(context) {
            None => Verdict::unlisted(),
            Some(_) => self.probe.run(context),
        }
    }
}

struct Selectors {
    all: Vec<Selector>,
    /// Whether the node's name and partitions are final, whatever becomes of slurm.conf.
    is_settled: bool,
    known: Option<NodeIdentity>,
}

impl Selectors {
    /// What the node goes by, if none of them matches it.
    fn unselected(&mut self, context: &ProbeContext<'_>) -> Option<NodeIdentity> {
        let is_selected =
            |node: &NodeIdentity| self.all.iter().any(|selector| selector.matches(node));
        let by_name = || Some(NodeIdentity::of(context.slurmd, None)).filter(is_selected);
        let node = self.known.clone().or_else(by_name).unwrap_or_else(|| {
            NodeIdentity::of(context.slurmd, context.parsed_without_fetch().as_deref())
        });
        let is_selected = is_selected(&node);
        let is_final = self.is_settled && (is_selected || node.record.is_some());
        self.known = is_final.then(|| node.clone());
        (!is_selected).then_some(node)
    }
}
