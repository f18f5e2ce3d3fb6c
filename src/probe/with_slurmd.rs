//! A check that may read Slurm's files, and so is about the installed slurmd.

use super::{Probe, ProbeContext, Triggers, Verdict, delegate_timing};
use crate::slurm::{NO_SLURMD, Slurmd};

pub(crate) struct WithSlurmd {
    pub(crate) probe: Box<dyn Probe>,
    /// An automatic check runs only once there is a slurmd.
    pub(crate) is_from_slurm: bool,
}

impl Probe for WithSlurmd {
    delegate_timing!(probe);

    fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        // Slurm itself may be on a share that is still to be mounted.
        let triggers = self.probe.triggers(slurmd);
        Triggers { mounts: triggers.mounts || self.is_from_slurm, ..triggers }
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        match self.is_from_slurm.then(|| context.slurmd.installation(context.limit)) {
            Some(Ok(None)) if !context.slurmd.is_described() => {
                Verdict::unlisted().with_warning(NO_SLURMD)
            }
            Some(Err(fault)) => fault.into(),
            Some(Ok(_)) | None => {
                let guessed = context.slurmd.default_confs();
                let verdict = self.probe.run(context);
                // No node is held on a guess at where slurm.conf is.
                if !verdict.state.passes() && context.slurmd.may_use_default_conf() {
                    context.slurmd.confirm_default_conf(context.limit);
                }
                let was_misled =
                    !verdict.state.passes() && context.slurmd.default_confs() != guessed;
                if was_misled { self.probe.run(context) } else { verdict }
            }
        }
    }
}
