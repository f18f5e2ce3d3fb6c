//! A check that may read Slurm's files, and so is about the installed slurmd.

use super::{Look, Probe, Triggers, Verdict, paced_as};
use crate::slurm::{NO_SLURMD, Slurmd};

pub(crate) struct WithSlurmd {
    pub(crate) probe: Box<dyn Probe>,
    /// An automatic check runs only once there is a slurmd.
    pub(crate) is_implied: bool,
}

impl Probe for WithSlurmd {
    paced_as!(probe);

    fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        // Slurm itself may be on a share that is still to be mounted.
        let triggers = self.probe.triggers(slurmd);
        Triggers { mounts: triggers.mounts || self.is_implied, ..triggers }
    }

    fn look(&mut self, look: &mut Look<'_>) -> Verdict {
        match self.is_implied.then(|| look.slurmd.installation(look.limit)) {
            Some(Ok(None)) if !look.slurmd.is_described() => {
                Verdict::unlisted().with_warning(NO_SLURMD)
            }
            Some(Err(fault)) => fault.into(),
            Some(Ok(_)) | None => {
                let guessed = look.slurmd.default_confs();
                let verdict = self.probe.look(look);
                // No node is held on a guess at where slurm.conf is.
                if !verdict.state.passes() && look.slurmd.may_use_default_conf() {
                    look.slurmd.confirm_default_conf(look.limit);
                }
                let was_misled = !verdict.state.passes() && look.slurmd.default_confs() != guessed;
                if was_misled { self.probe.look(look) } else { verdict }
            }
        }
    }
}
