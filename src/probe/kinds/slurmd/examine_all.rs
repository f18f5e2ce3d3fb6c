//! Looks at each need: at once where that cannot hang, and else in the worker.

use std::time::Duration;

use super::Finding;
use super::examine::{self, Examine};
use super::files::{Depth, Files, Unmet};
use crate::probe::ProbeContext;
use crate::slurm::{Loss, Need, Needed, Program};
use crate::sys::locality::Locality;
use crate::worker::{NoAnswer, Worker};

/// What is only worth a warning is not worth a long wait.
const WARNING_TIMEOUT: Duration = Duration::from_secs(1);
/// Leaves time for a second name server.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(7);

/// Also says whether that took the worker.
pub(super) fn examine_all(
    mut needs: Vec<Need>,
    depth: Depth,
    context: &mut ProbeContext<'_>,
) -> (Vec<Finding>, bool) {
    let locality = Locality::read().unwrap_or_default();
    let installation = context.slurmd.installation(context.limit).ok().flatten();
    let slurmd = installation.map(|installation| &installation.slurmd);
    needs.sort_by_key(|need| need.loss == Loss::Nothing);
    let mut has_used_worker = false;
    let examine = |need: Need| {
        let found = match examine::examine(&need.object, slurmd, &Files::Local(&locality, depth)) {
            // The one that hangs is the cause, and says nothing about the others.
            found @ Err(Unmet::NeedsWorker) if has_used_worker && context.limit.has_ended() => {
                found
            }
            Err(Unmet::NeedsWorker) => {
                has_used_worker = true;
                in_worker(&need, slurmd, context)
            }
            found => found,
        };
        (need, found)
    };
    (needs.into_iter().map(examine).collect(), has_used_worker)
}

fn in_worker(
    need: &Need,
    slurmd: Option<&Program>,
    context: &mut ProbeContext<'_>,
) -> Result<(), Unmet> {
    let task = Examine { needed: need.object.clone(), slurmd: slurmd.cloned() };
    let answer = match (&need.object, need.loss) {
        // A worker that is stuck can be asked nothing else.
        (_, Loss::Nothing) => {
            Worker::only_for::<Examine>().run(&task, context.limit.at_most(WARNING_TIMEOUT))
        }
        (Needed::Address(_), _) => {
            Worker::only_for::<Examine>().run(&task, context.limit.at_most(LOOKUP_TIMEOUT))
        }
        _ => context.run_in_worker(&task),
    };
    answer.unwrap_or_else(|no_answer| {
        Err(match &need.object {
            Needed::Address(name) => Unmet::Doubtful(format!("the lookup of {name} {no_answer}")),
            Needed::User(name) => {
                Unmet::Missing(format!("the lookup of {name} {no_answer} (is LDAP or NIS up?)"))
            }
            // A plugin may well crash outside slurmd.
            _ if matches!(no_answer, NoAnswer::Crashed) => {
                Unmet::Unverified(format!("the look {no_answer}"))
            }
            _ => Unmet::Missing(format!("its filesystem {no_answer} (is a mount stuck?)")),
        })
    })
}
