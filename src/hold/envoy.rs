//! The thread that talks to the controller, so that a slow controller delays nothing else.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::story::Sight;
use crate::error::Error;
use crate::probe::{Shared, TASKS};
use crate::slurm::{Flag, NodeRecord, Release, Scontrol, Update};
use crate::sys::{self, Bell, Limit};
use crate::worker::Worker;

/// scontrol gives up on a primary and a backup controller within this, by default.
const ERRAND_TIMEOUT: Duration = Duration::from_secs(45);
const GLANCE_TIMEOUT: Duration = Duration::from_secs(5);
/// Only a thread that is stuck in the kernel takes longer to end, and it is left behind.
const EXIT_GRACE: Duration = Duration::from_secs(1);

type Errand = Box<dyn FnOnce(&mut Scontrol<'_>) + Send>;

/// Runs errands one after another. Dropping it cuts them short.
pub(super) struct Envoy {
    errands: Option<Sender<Errand>>,
    interrupt: Arc<Bell>,
    thread: Option<JoinHandle<()>>,
    /// Disconnects when the thread ends.
    alive: Receiver<()>,
}

/// The result of an errand, once there is one.
pub(super) struct Pending<T>(Receiver<Result<T, String>>);

impl Envoy {
    pub(super) fn start(shared: Arc<Shared>) -> Result<Self, Error> {
        let interrupt = Arc::new(Bell::new().map_err(Error::system("make a descriptor"))?);
        let (errands, queue) = mpsc::channel::<Errand>();
        let (lifeline, alive) = mpsc::channel();
        let bell = interrupt.clone();
        let thread = sys::thread::spawn(move || {
            let _lifeline = lifeline;
            let mut worker = Worker::new(TASKS);
            for errand in queue {
                let limit = Limit { deadline: Instant::now() + ERRAND_TIMEOUT, interrupt: &bell };
                if limit.has_ended() {
                    break;
                }
                let survey = shared.glance(limit.at_most(GLANCE_TIMEOUT)).map(|own| own.survey);
                errand(&mut Scontrol::new(&shared.slurmd, survey, &mut worker, limit));
            }
            // A sackd of ours must be gone before slurmd starts.
            if let Ok(interrupt) = &Bell::new() {
                worker.finish(Limit { deadline: Instant::now() + EXIT_GRACE / 2, interrupt });
            }
        });
        let thread = Some(thread.map_err(Error::system("start a thread"))?);
        Ok(Self { errands: Some(errands), interrupt, thread, alive })
    }

    pub(super) fn send<T: Send + 'static>(
        &self,
        errand: impl FnOnce(&mut Scontrol<'_>) -> Result<T, String> + Send + 'static,
    ) -> Pending<T> {
        let (outlet, result) = mpsc::channel();
        if let Some(errands) = &self.errands {
            // Either fails only if the other side has gone, which `Pending` reports.
            let _ = errands.send(Box::new(move |scontrol| drop(outlet.send(errand(scontrol)))));
        }
        Pending(result)
    }
}

impl Drop for Envoy {
    fn drop(&mut self) {
        self.errands = None;
        self.interrupt.ring();
        if receive(&self.alive, EXIT_GRACE) == Err(TryRecvError::Disconnected) {
            let _ = self.thread.take().map(JoinHandle::join);
        }
    }
}

impl<T> Pending<T> {
    /// `None` if the errand is still under way after `patience`.
    pub(super) fn within(&self, patience: Duration) -> Option<Result<T, String>> {
        match receive(&self.0, patience) {
            Ok(result) => Some(result),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => Some(Err("a bug in nodegate".to_owned())),
        }
    }
}

/// Not `recv_timeout`, which leaves an allocation behind in the host's thread.
fn receive<T>(from: &Receiver<T>, patience: Duration) -> Result<T, TryRecvError> {
    const MIN_PAUSE: Duration = Duration::from_millis(1);
    let began = Instant::now();
    loop {
        match from.try_recv() {
            Err(TryRecvError::Empty) if began.elapsed() < patience => {}
            result => return result,
        }
        std::thread::sleep(MIN_PAUSE.max(began.elapsed() / 4));
    }
}

/// `None` if the controller has no record of this node.
pub(super) fn see(scontrol: &mut Scontrol<'_>) -> Result<Option<Sight>, String> {
    Ok(scontrol.show_node()?.map(|record| sight_of(record, scontrol)))
}

/// [`see`], but cheap for the controller even without Slurm's library, if the node is in service.
/// The record may then not say when slurmd registered.
pub(super) fn glimpse(scontrol: &mut Scontrol<'_>) -> Result<Option<Sight>, String> {
    match scontrol.show_node_briefly()? {
        Some(record) => Ok(Some(sight_of(record, scontrol))),
        None => see(scontrol),
    }
}

fn sight_of(record: NodeRecord, scontrol: &mut Scontrol<'_>) -> Sight {
    Sight {
        may_reboot_freely: record.is(Flag::Maintenance)
            && scontrol.release().is_none_or(Release::excuses_reboots_in_maintenance),
        record,
        rules: scontrol.rules(),
        booted_at: sys::wall_clock().saturating_sub(sys::uptime()),
        feigns_reboot: scontrol.slurmd.options.feigns_reboot,
    }
}

/// Reads the record, and at once makes the change that `decide` derives from it. Slurm has no
/// compare-and-set, so nothing may come between the two.
pub(super) fn amend(
    scontrol: &mut Scontrol<'_>,
    decide: impl Fn(&Sight) -> Update,
) -> Result<Update, String> {
    let Some(sight) = glimpse(scontrol)? else {
        return Ok(Update::default());
    };
    let update = decide(&sight);
    if update != Update::default()
        && let Err(problem) = scontrol.update(&sight.record.name, &update)
        // Slurm resumes a node that has never registered, and then reports an error.
        && see(scontrol)?.is_none_or(|after| decide(&after) != Update::default())
    {
        return Err(problem);
    }
    Ok(update)
}
