//! The thread that talks to the controller, so that a slow controller delays nothing else.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::history::NodeSnapshot;
use crate::error::Error;
use crate::probe::find_task;
use crate::slurm::{Flag, NodeRecord, Scontrol, ScontrolError, SlurmState, SlurmVersion, Update};
use crate::sys::{self, TimeLimit, Waker};
use crate::worker::Worker;

/// scontrol gives up on a primary and a backup controller within this, by default.
const JOB_TIMEOUT: Duration = Duration::from_secs(45);
const NO_FETCH_TIMEOUT: Duration = Duration::from_secs(5);
/// Only a thread that is stuck in the kernel takes longer to end, and it is left behind.
const EXIT_GRACE: Duration = Duration::from_secs(1);

type Job = Box<dyn FnOnce(&mut Scontrol<'_>) + Send>;

/// Runs errands one after another. Dropping it cuts them short.
pub(super) struct ScontrolThread {
    jobs: Option<Sender<Job>>,
    interrupt: Arc<Waker>,
    thread: Option<JoinHandle<()>>,
    /// Disconnects when the thread ends.
    alive: Receiver<()>,
}

/// The result of an errand, once there is one.
pub(super) struct Pending<T>(Receiver<Result<T, ScontrolError>>);

impl ScontrolThread {
    pub(super) fn start(slurm: Arc<SlurmState>) -> Result<Self, Error> {
        let interrupt = Arc::new(Waker::new().map_err(Error::system("make a descriptor"))?);
        let (jobs, queue) = mpsc::channel::<Job>();
        let (alive_sender, alive) = mpsc::channel();
        let waker = interrupt.clone();
        let thread = sys::thread::spawn(move || {
            let _alive_sender = alive_sender;
            let mut worker = Worker::new(find_task);
            for job in queue {
                let limit = TimeLimit { deadline: Instant::now() + JOB_TIMEOUT, interrupt: &waker };
                if limit.has_ended() {
                    break;
                }
                let parsed =
                    slurm.read_without_fetch(limit.at_most(NO_FETCH_TIMEOUT)).map(|own| own.parsed);
                job(&mut Scontrol::new(&slurm.slurmd, parsed, &mut worker, limit));
            }
            // A sackd of ours must be gone before slurmd starts.
            if let Ok(interrupt) = &Waker::new() {
                worker.finish(TimeLimit { deadline: Instant::now() + EXIT_GRACE / 2, interrupt });
            }
        });
        let thread = Some(thread.map_err(Error::system("start a thread"))?);
        Ok(Self { jobs: Some(jobs), interrupt, thread, alive })
    }

    pub(super) fn send<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Scontrol<'_>) -> Result<T, ScontrolError> + Send + 'static,
    ) -> Pending<T> {
        let (sender, result) = mpsc::channel();
        if let Some(jobs) = &self.jobs {
            // Either fails only if the other side has gone, which `Pending` reports.
            let _ = jobs.send(Box::new(move |scontrol| drop(sender.send(job(scontrol)))));
        }
        Pending(result)
    }
}

impl Drop for ScontrolThread {
    fn drop(&mut self) {
        self.jobs = None;
        self.interrupt.wake();
        if receive(&self.alive, EXIT_GRACE) == Err(TryRecvError::Disconnected) {
            let _ = self.thread.take().map(JoinHandle::join);
        }
    }
}

impl<T> Pending<T> {
    /// `None` if the errand is still under way after `timeout`.
    pub(super) fn within(&self, timeout: Duration) -> Option<Result<T, ScontrolError>> {
        match receive(&self.0, timeout) {
            Ok(result) => Some(result),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => {
                Some(Err(ScontrolError::NotMade("a bug in nodegate".to_owned())))
            }
        }
    }
}

/// Not `recv_timeout`, which leaves an allocation behind in the host's thread.
fn receive<T>(from: &Receiver<T>, timeout: Duration) -> Result<T, TryRecvError> {
    const MIN_PAUSE: Duration = Duration::from_millis(1);
    let began = Instant::now();
    loop {
        match from.try_recv() {
            Err(TryRecvError::Empty) if began.elapsed() < timeout => {}
            result => return result,
        }
        std::thread::sleep(MIN_PAUSE.max(began.elapsed() / 4));
    }
}

/// `None` if the controller has no record of this node.
pub(super) fn read_full(
    scontrol: &mut Scontrol<'_>,
) -> Result<Option<NodeSnapshot>, ScontrolError> {
    Ok(scontrol.show_node()?.map(|record| snapshot_of(record, scontrol)))
}

/// [`read_full`], but cheap for the controller even without Slurm's library, if the node is in service.
/// The record may then not say when slurmd registered.
pub(super) fn read_brief(
    scontrol: &mut Scontrol<'_>,
) -> Result<Option<NodeSnapshot>, ScontrolError> {
    match scontrol.show_node_briefly()? {
        Some(record) => Ok(Some(snapshot_of(record, scontrol))),
        None => read_full(scontrol),
    }
}

fn snapshot_of(record: NodeRecord, scontrol: &mut Scontrol<'_>) -> NodeSnapshot {
    NodeSnapshot {
        may_reboot_freely: record.is(Flag::Maintenance)
            && scontrol.version().is_none_or(SlurmVersion::excuses_reboots_in_maintenance),
        record,
        rules: scontrol.rules(),
        booted_at: sys::booted_at(),
        has_reboot_flag: scontrol.slurmd.options.has_reboot_flag,
    }
}

/// Reads the record, and at once makes the change that `decide` derives from it. Slurm has no
/// compare-and-set, so nothing may come between the two.
pub(super) fn read_then_update(
    scontrol: &mut Scontrol<'_>,
    decide: impl Fn(&NodeSnapshot) -> Update,
) -> Result<Update, ScontrolError> {
    let Some(node) = read_brief(scontrol)? else {
        return Ok(Update::default());
    };
    let update = decide(&node);
    if update != Update::default()
        && let Err(problem) = scontrol.update(&node.record.name, &update)
        // Slurm resumes a node that has never registered, and then reports an error.
        && read_full(scontrol)?.is_none_or(|after| decide(&after) != Update::default())
    {
        return Err(problem);
    }
    Ok(update)
}
