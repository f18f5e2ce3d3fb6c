//! What follows a stop of slurmd.

use std::sync::Arc;
use std::time::Duration;

use super::machine::{Input, Request};
use super::scontrol_thread::{Job, ScontrolThread};
use super::status::HoldStatus;
use super::{arguments, exempt};
use crate::control::{Control, Level};
use crate::error::Error;
use crate::slurm::{ScontrolError, SlurmState, Slurmd};
use crate::text;

/// A shutdown waits for this.
const TIMEOUT: Duration = Duration::from_secs(3);

/// Marks an idle node as not responding once its slurmd has stopped, as `nodegate stopped` does.
///
/// Without the mark, the controller goes on sending the node jobs until a ping fails. slurmd's next
/// registration clears it. It gives the controller three seconds, and only logs a failure.
///
/// `slurmd_options` may be empty, for those of this boot's hold.
///
/// ```no_run
/// nodegate::mark_stopped(["-N", "n1"], &mut nodegate::Control::new())?;
/// # Ok::<(), nodegate::Error>(())
/// ```
pub fn mark_stopped(
    slurmd_options: impl IntoIterator<Item = impl AsRef<str>>,
    control: &mut Control<'_>,
) -> Result<(), Error> {
    let held = HoldStatus::read().ok().flatten().map(|own| own.invocation).unwrap_or_default();
    let given: Vec<_> = text::owned(slurmd_options).collect();
    let running = || Slurmd::running(if given.is_empty() { &held.slurmd_options } else { &given });
    let config = arguments::config(held.config_file.as_deref(), &held.arguments);
    let config = config.unwrap_or_default().on_this_node(running);
    // If the stop has ended a hold, the metrics must not go on saying that it lasts.
    if let Err(problem) = HoldStatus::amend(config.options.metrics_file.as_deref(), |_| {}) {
        control.log(Level::Warning, problem);
    }
    let slurmd = running();
    if exempt::disabling_file().is_some() || slurmd.options.takes_any_record() {
        return Ok(());
    }
    let slurm = SlurmState::new(slurmd.at(config.options.slurmd_path));
    let mut scontrol = ScontrolThread::start(Arc::new(slurm))?;
    scontrol.send(Job::Call(Box::new(Request::slurmd_stopped())));
    let result = match scontrol.receive(TIMEOUT)? {
        Some(Input::Reply(reply)) => reply.and_then(|own| own.map_or(Ok(()), |own| own.written)),
        _ => Err(ScontrolError::Failed("no answer in time".to_owned())),
    };
    if let Err(error) = result {
        let line = format_args!("cannot tell the controller that slurmd has stopped: {error}");
        control.log(Level::Warning, line);
    }
    Ok(())
}
