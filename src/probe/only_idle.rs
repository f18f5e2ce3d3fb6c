//! The key `only_idle`: whoever runs the check, it does not begin beside a job's step.

use super::{Probe, ProbeContext, Triggers, Verdict, delegate_timing};
use crate::slurm::{Slurmd, live_step};

pub(crate) struct OnlyIdle(pub(crate) Box<dyn Probe>);

impl Probe for OnlyIdle {
    delegate_timing!(0);

    fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        self.0.triggers(slurmd)
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        match live_step(context.slurmd) {
            Some(_) => Verdict::skipped("not run, since the node has a job"),
            None => self.0.run(context),
        }
    }
}
