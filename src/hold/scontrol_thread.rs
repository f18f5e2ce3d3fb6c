//! The thread that talks to the controller, so that a slow controller delays nothing else.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::machine::{Controller, Input, NodeSnapshot, Request, SlurmdState};
use crate::error::Error;
use crate::probe::find_task;
use crate::slurm::{
    self, Detail, Flag, Scontrol, ScontrolError, SlurmState, SlurmVersion, UnitState, Update,
};
use crate::sys::{self, TimeLimit, Waker};
use crate::worker::Worker;

/// scontrol gives up on a primary and a backup controller within this, by default.
const JOB_TIMEOUT: Duration = Duration::from_secs(45);
const READ_FILES_TIMEOUT: Duration = Duration::from_secs(5);
/// Only a thread that is stuck in the kernel takes longer to end, and it is left behind.
const EXIT_GRACE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) enum Job {
    Call(Box<Request>),
    /// With the time that it has to answer.
    AskSlurmd(Duration),
    StartSlurmd,
}

/// Runs jobs one after another. Dropping it cuts them short.
pub(super) struct ScontrolThread {
    jobs: Option<Sender<Job>>,
    /// One for each job. It disconnects when the thread ends.
    answers: Receiver<Input>,
    pending: usize,
    interrupt: Arc<Waker>,
    thread: Option<JoinHandle<()>>,
}

impl ScontrolThread {
    pub(super) fn start(slurm: Arc<SlurmState>) -> Result<Self, Error> {
        let interrupt = Arc::new(Waker::new().map_err(Error::system("make a descriptor"))?);
        let ((jobs, queue), (sender, answers)) = (mpsc::channel(), mpsc::channel());
        let waker = interrupt.clone();
        let thread = sys::thread::spawn(move || serve(&slurm, queue, &sender, &waker));
        let thread = Some(thread.map_err(Error::system("start a thread"))?);
        Ok(Self { jobs: Some(jobs), answers, pending: 0, interrupt, thread })
    }

    pub(super) fn send(&mut self, job: Job) {
        self.pending += 1;
        // Fails only after a panic, which `receive` reports.
        let _ = self.jobs.as_ref().map(|jobs| jobs.send(job));
    }

    pub(super) fn is_busy(&self) -> bool {
        self.pending > 0
    }

    /// The next answer, if one comes within `timeout`.
    pub(super) fn receive(&mut self, timeout: Duration) -> Result<Option<Input>, Error> {
        match receive(&self.answers, timeout) {
            Ok(answer) => {
                self.pending -= 1;
                Ok(Some(answer))
            }
            Err(TryRecvError::Empty) => Ok(None),
            Err(TryRecvError::Disconnected) => {
                Err(Error::Internal("the thread that calls the controller has ended".to_owned()))
            }
        }
    }
}

impl Drop for ScontrolThread {
    fn drop(&mut self) {
        self.jobs = None;
        self.interrupt.wake();
        loop {
            match receive(&self.answers, EXIT_GRACE) {
                Ok(_) => {}
                Err(TryRecvError::Empty) => return,
                Err(TryRecvError::Disconnected) => break,
            }
        }
        let _ = self.thread.take().map(JoinHandle::join);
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

fn serve(slurm: &SlurmState, jobs: Receiver<Job>, answers: &Sender<Input>, interrupt: &Waker) {
    let (mut worker, mut booted_at) = (Worker::new(find_task), None);
    for job in jobs {
        let limit = TimeLimit { deadline: Instant::now() + JOB_TIMEOUT, interrupt };
        if limit.has_ended() {
            break;
        }
        let parsed = slurm.read_without_fetch(limit.at_most(READ_FILES_TIMEOUT));
        let own_limit =
            if let Job::AskSlurmd(timeout) = job { limit.at_most(timeout) } else { limit };
        let mut scontrol =
            Scontrol::new(&slurm.slurmd, parsed.map(|own| own.parsed), &mut worker, own_limit);
        let answer = match job {
            Job::Call(request) => {
                let connection = &mut Connection { scontrol, booted_at: &mut booted_at };
                Input::Reply(request.read_then_update(connection))
            }
            Job::AskSlurmd(_) => Input::Slurmd(match scontrol.show_slurmd() {
                Ok(daemon) => SlurmdState::Running(daemon),
                Err(error) => {
                    let unit = UnitState::ask(&mut worker, limit);
                    SlurmdState::Absent { cause: error.to_string(), unit }
                }
            }),
            Job::StartSlurmd => {
                slurm::start_unit(&mut worker, limit);
                Input::Time
            }
        };
        // Fails only for a thread that was left behind.
        let _ = answers.send(answer);
    }
    // A sackd of ours must be gone before slurmd starts.
    if let Ok(interrupt) = &Waker::new() {
        worker.finish(TimeLimit { deadline: Instant::now() + EXIT_GRACE / 2, interrupt });
    }
}

struct Connection<'a> {
    scontrol: Scontrol<'a>,
    /// By the controller's clock, from the last reply that gave its time.
    booted_at: &'a mut Option<Duration>,
}

impl Controller for Connection<'_> {
    fn read(
        &mut self,
        node: Option<&str>,
        detail: Detail,
    ) -> Result<Option<NodeSnapshot>, ScontrolError> {
        let scontrol = &mut self.scontrol;
        let Some(name) = node.map(str::to_owned).or_else(|| scontrol.node_name()) else {
            return Ok(None);
        };
        let Some((record, time)) = scontrol.show_node(&name, detail)? else {
            return Ok(None);
        };
        let uptime = sys::uptime();
        *self.booted_at = time.map(|time| time.saturating_sub(uptime)).or(*self.booted_at);
        Ok(Some(NodeSnapshot {
            may_reboot_freely: record.is(Flag::Maintenance)
                && scontrol.version().is_none_or(SlurmVersion::excuses_reboots_in_maintenance),
            record,
            rules: scontrol.rules(),
            booted_at: self.booted_at.unwrap_or_else(sys::booted_at),
            uptime,
            local_time: sys::wall_clock(),
            has_reboot_flag: scontrol.slurmd.options.has_reboot_flag,
        }))
    }

    fn write(&mut self, node: &str, update: &Update) -> Result<(), ScontrolError> {
        self.scontrol.update(node, update)
    }
}
