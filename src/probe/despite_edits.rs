//! An automatic check on a node in service. slurmd has read its files, so a fault in them is not
//! the node's.

use super::{Probe, ProbeContext, Triggers, Verdict, delegate_timing};
use crate::slurm::Slurmd;

pub(crate) struct DespiteEdits(pub(crate) Box<dyn Probe>);

impl Probe for DespiteEdits {
    delegate_timing!(0);

    fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        self.0.triggers(slurmd)
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let verdict = self.0.run(context);
        // A verdict that restates the baseline was reached by it, and not by the files.
        if verdict.state.passes() || !verdict.worked.is_empty() || context.limit.has_ended() {
            return verdict;
        }
        let files = context.read_without_fetch();
        match files.as_ref().and_then(|files| files.parsed.record()) {
            Some((_, gres)) if gres.fault.is_none() => verdict,
            _ => Verdict::skipped("not verified")
                .with_warning(format_args!("Slurm's files are not usable: {}", verdict.message)),
        }
    }
}
