//! What follows a stop of slurmd.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use crate::config;
use crate::control::{Control, Level};
use crate::controller::{Calls, Done, Job};
use crate::error::Error;
use crate::health::{SlurmdFault, Stage};
use crate::record::Request;
use crate::slurm::{ScontrolError, SlurmState, Slurmd};
use crate::store::Store;
use crate::text;

/// A shutdown waits for this, at each call.
const TIMEOUT: Duration = Duration::from_secs(3);

/// Marks an idle node as not responding once its slurmd has stopped, as `nodegate stopped` does.
/// The status and the metrics say that slurmd is not running, until its next hold or watch.
///
/// Without the mark, the controller goes on sending the node jobs until a ping fails. slurmd's next
/// registration clears it. If Slurm is suspending the node, it also lifts nodegate's drain, which
/// would keep the node off for good. It gives the controller three seconds, and only logs a failure.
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
    let mut store = Store::open();
    let given: Vec<_> = text::owned(slurmd_options).collect();
    let (held, known_as) =
        (store.state().invocation.clone(), store.state().record.known_as.clone());
    let running = || Slurmd::running(if given.is_empty() { &held.slurmd_options } else { &given });
    let (config, _) = super::config::read(&held, &[], &store).unwrap_or_default();
    let options = config.on_this_node(running).options;
    // If the stop has ended a hold, the metrics must not go on saying that it lasts.
    store.metrics_file = options.metrics_file;
    if !store.is_saved() {
        store.update(|_| ());
    }
    store.new_warnings().into_iter().for_each(|line| control.log(Level::Warning, line));
    let is_same_slurmd = given.is_empty() || running().takes_any_record();
    let slurmd = running().known_as(known_as.as_ref().filter(|_| is_same_slurmd));
    if config::disabling_file().is_some() {
        return Ok(());
    }
    let slurm = Arc::new(SlurmState::new(slurmd.at(options.slurmd_path)));
    note_stop(&mut store, &slurm)?;
    let (mut calls, mut is_first) = (Calls::default(), true);
    let result = loop {
        let request = Request::slurmd_stopped(store.state().history.clone());
        calls.send(Job::Call(Box::new(request)), || slurm.clone());
        match calls.receive(TIMEOUT)?.pop() {
            Some(Done::Reply(Ok(Some(answer)))) if is_first && answer.has_next_step() => {
                is_first = false
            }
            Some(Done::Reply(reply)) => {
                break reply.and_then(|answer| answer.map_or(Ok(()), |answer| answer.written));
            }
            _ => break Err(ScontrolError::Failed("no answer in time".to_owned())),
        }
    };
    if let Err(error) = result {
        let line = format_args!("cannot tell the controller that slurmd has stopped: {error}");
        control.log(Level::Warning, line);
    }
    Ok(())
}

/// For a node that no watch follows, and for one whose watch is stopped together with slurmd.
fn note_stop(store: &mut Store, slurm: &Arc<SlurmState>) -> Result<(), Error> {
    if !store.state().expects_slurmd() {
        return Ok(());
    }
    let mut words = SlurmdFault::STOPPED.to_owned();
    if env::var_os("SERVICE_RESULT").is_some_and(|result| result != "success") {
        let mut calls = Calls::default();
        calls.send(Job::DescribeEnding, || slurm.clone());
        words = match calls.receive(TIMEOUT)?.pop() {
            Some(Done::Ending(Some(words))) => words,
            _ => "has failed".to_owned(),
        };
    } else if store.state().hold.is_none() && store.state().watch.is_none() {
        return Ok(());
    }
    let fault = SlurmdFault::new(Stage::Gone, &words, store.now());
    store.update(|state| state.set_slurmd_fault(Some(fault)));
    Ok(())
}
