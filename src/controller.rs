//! The thread that talks to the controller, so that a slow controller delays nothing else.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{io, mem};

use crate::error::Error;
use crate::probe::find_task;
use crate::record::{Controller, NodeSnapshot, Reply, Request};
use crate::slurm::{
    self, Absence, Daemon, Detail, Flag, NodeRecord, Presence, Scontrol, ScontrolError, SlurmState,
    SlurmVersion, UnitState, Update,
};
use crate::sys::{self, TimeLimit, Waker};
use crate::threads::{EventSender, StopOnDrop, Threads};
use crate::worker::Worker;

/// scontrol gives up on a primary and a backup controller within this, by default.
const JOB_TIMEOUT: Duration = Duration::from_secs(45);
const USE_TIMEOUT: Duration = Duration::from_secs(5);
const READ_FILES_TIMEOUT: Duration = Duration::from_secs(5);
/// Half of what a thread is given to end.
const SACKD_EXIT_TIME: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(crate) enum Job {
    Call(Box<Request>),
    AskSlurmd {
        timeout: Duration,
        /// Whether to look for its last error even if it runs.
        wants_error: bool,
    },
    /// For a slurmd that has just ended.
    DescribeEnding,
    StartSlurmd,
    AskUse,
}

/// One for each job.
#[derive(Debug)]
pub(crate) enum Done {
    Reply(Reply),
    /// With its last error, if that was wanted.
    Slurmd(SlurmdState, Option<String>),
    Ending(Option<String>),
    Started,
    Use(NodeUse),
}

/// Whether a load test would get in a job's way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum NodeUse {
    /// Also if the controller cannot say.
    MayHaveJob,
    Idle,
    /// No job can come either.
    Drained,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum SlurmdState {
    Running(Daemon),
    Absent { cause: ScontrolError, unit: UnitState, presence: Presence },
}

/// Runs jobs one after another, on a thread that is there only while it is needed. Dropping it cuts
/// them short.
#[derive(Default)]
pub(crate) struct Calls {
    thread: Option<Thread>,
    pending: usize,
    /// The jobs for which there was no thread. They fail like any other.
    refused: Vec<Done>,
}

struct Thread {
    slurm: Arc<SlurmState>,
    jobs: Sender<Job>,
    _interrupt: StopOnDrop,
    /// Last, so that the thread has been told to end when it is waited for.
    threads: Threads<Done>,
}

impl Thread {
    fn start(slurm: Arc<SlurmState>) -> io::Result<Self> {
        let ((jobs, queue), mut threads) = (mpsc::channel(), Threads::new()?);
        let shared = slurm.clone();
        let interrupt =
            threads.spawn_stoppable(move |sender, stop| serve(&shared, queue, sender, stop))?;
        Ok(Self { slurm, jobs, _interrupt: interrupt, threads })
    }
}

impl Calls {
    /// `slurm` is asked for if a thread has to be started.
    pub(crate) fn send(&mut self, job: Job, slurm: impl FnOnce() -> Arc<SlurmState>) {
        match self.thread.take().map_or_else(|| Thread::start(slurm()), Ok) {
            Ok(thread) => {
                self.pending += 1;
                // Fails only after a panic, which `receive` reports.
                let _ = self.thread.insert(thread).jobs.send(job);
            }
            Err(error) => {
                let cause = Error::system("start a thread")(error).to_string();
                self.refused.push(match job {
                    Job::Call(_) => Done::Reply(Err(ScontrolError::NotMade(cause))),
                    Job::AskSlurmd { .. } => {
                        let (cause, unit) = (ScontrolError::NotMade(cause), UnitState::Other);
                        Done::Slurmd(
                            SlurmdState::Absent { cause, unit, presence: Presence::Unknown },
                            None,
                        )
                    }
                    Job::DescribeEnding => Done::Ending(None),
                    Job::StartSlurmd => Done::Started,
                    Job::AskUse => Done::Use(NodeUse::MayHaveJob),
                });
            }
        }
    }

    /// The jobs that have ended, after waiting up to `timeout` for one to.
    pub(crate) fn receive(&mut self, timeout: Duration) -> Result<Vec<Done>, Error> {
        let mut done = mem::take(&mut self.refused);
        if let Some(thread) = self.thread.as_mut().filter(|_| self.pending > 0) {
            let ended = thread.threads.receive(timeout)?;
            self.pending -= ended.len();
            done.extend(ended);
        }
        Ok(done)
    }

    /// By the files that the last job went by. `None` at rest.
    pub(crate) fn spool_folder(&self) -> Option<PathBuf> {
        Some(self.thread.as_ref()?.slurm.last_parsed()?.spool_folder()?.to_owned())
    }

    /// Becomes readable when a job ends.
    pub(crate) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.thread.as_ref().filter(|_| self.pending > 0).map(|thread| thread.threads.as_fd())
    }

    /// Ends the thread and its worker, unless a job is under way. Says whether none is.
    pub(crate) fn rest(&mut self) -> bool {
        self.thread.take_if(|_| self.pending == 0);
        self.thread.is_none()
    }
}

fn serve(slurm: &SlurmState, jobs: Receiver<Job>, answers: &EventSender<Done>, interrupt: &Waker) {
    let (mut worker, mut booted_at) = (Worker::new(find_task), None);
    for job in jobs {
        let limit = TimeLimit::after(JOB_TIMEOUT, interrupt);
        if limit.has_ended() {
            break;
        }
        let (slurmd, worker) = (&slurm.slurmd, &mut worker);
        let parsed =
            slurm.read_without_fetch(limit.at_most(READ_FILES_TIMEOUT)).map(|cached| cached.parsed);
        let answer = match job {
            Job::Call(request) => {
                let scontrol = Scontrol::new(slurmd, parsed, worker, limit);
                let connection = &mut Connection { scontrol, booted_at: &mut booted_at };
                Done::Reply(request.read_then_update(connection))
            }
            Job::AskSlurmd { timeout, wants_error } => {
                let shown = Scontrol::new(slurmd, parsed.clone(), worker, limit.at_most(timeout))
                    .show_slurmd();
                let mut absence = Absence { slurmd, parsed: parsed.as_deref(), worker, limit };
                let state = shown.map_or_else(
                    |cause| {
                        let (unit, presence) = absence.examine();
                        SlurmdState::Absent { cause, unit, presence }
                    },
                    SlurmdState::Running,
                );
                Done::Slurmd(state, wants_error.then(|| absence.last_error()).flatten())
            }
            Job::DescribeEnding => Done::Ending(Some(
                Absence { slurmd, parsed: parsed.as_deref(), worker, limit }.ending(),
            )),
            Job::StartSlurmd => {
                slurm::start_unit(worker, limit);
                Done::Started
            }
            Job::AskUse => Done::Use(node_use(Scontrol::new(
                slurmd,
                parsed,
                worker,
                limit.at_most(USE_TIMEOUT),
            ))),
        };
        answers.send(answer);
    }
    // A sackd of ours must be gone before slurmd starts.
    if let Ok(interrupt) = &Waker::new() {
        worker.finish(TimeLimit::after(SACKD_EXIT_TIME, interrupt));
    }
}

/// Only the controller knows of an allocation that has no step, and only the node of a job that is
/// still being killed.
fn node_use(mut scontrol: Scontrol<'_>) -> NodeUse {
    if slurm::live_step(scontrol.slurmd).is_some() {
        return NodeUse::MayHaveJob;
    }
    let mut record = scontrol.show_own_node(Detail::Brief).ok().flatten().map(|(record, _)| record);
    // Older releases count a node's allocated CPUs anew only when all nodes are asked for.
    if let Some(busy) = record.take_if(|record| record.is(Flag::Busy)) {
        record = scontrol.show_nodes(&busy.name).ok().and_then(|mut all| all.pop());
    }
    record.map_or(NodeUse::MayHaveJob, |record| NodeUse::of(&record))
}

impl NodeUse {
    pub(crate) fn of(record: &NodeRecord) -> Self {
        match record.is(Flag::Busy) {
            true => Self::MayHaveJob,
            false if record.is_out_of_service() => Self::Drained,
            false => Self::Idle,
        }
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
        // A brief record does not say since when the node has been idle.
        let saves_power = scontrol.rules().is_some_and(|rules| rules.suspend_time.is_some());
        let detail = match detail {
            Detail::Brief if saves_power => Detail::FullIfOutOfService,
            _ => detail,
        };
        let shown = match node {
            Some(name) => scontrol.show_node(name, detail)?,
            None => scontrol.show_own_node(detail)?,
        };
        let Some((record, time)) = shown else {
            return Ok(None);
        };
        let host_names = match scontrol.slurmd.takes_any_record() {
            true => vec![record.host.clone()],
            false => scontrol.slurmd.node_names(),
        };
        let uptime = sys::uptime();
        *self.booted_at = time.map(|time| time.saturating_sub(uptime)).or(*self.booted_at);
        Ok(Some(NodeSnapshot {
            may_reboot_freely: record.is(Flag::Maintenance)
                && scontrol.version().is_none_or(SlurmVersion::excuses_reboots_in_maintenance),
            record,
            host_names,
            rules: scontrol.rules(),
            booted_at: self.booted_at.unwrap_or_else(sys::booted_at),
            uptime,
            local_time: sys::wall_clock(),
            has_reboot_flag: scontrol.slurmd.options.has_reboot_flag,
            is_spared: false,
            controller_started_at: None,
        }))
    }

    fn is_spared(&mut self, record: &NodeRecord) -> Result<bool, ScontrolError> {
        self.scontrol.is_spared(record)
    }

    fn write(&mut self, node: &str, update: &Update) -> Result<(), ScontrolError> {
        self.scontrol.update(node, update)
    }

    fn recount_jobs(&mut self, node: &str) {
        // That gets the records of all nodes, so it waits until no step is left here.
        if slurm::live_step(self.scontrol.slurmd).is_none() {
            // If it fails, the node goes on looking busy.
            let _ = self.scontrol.show_nodes(node);
        }
    }

    fn started_at(&mut self) -> Result<Duration, ScontrolError> {
        self.scontrol.show_controllers_start()
    }

    fn reboot(&mut self, node: &str) -> Result<(), ScontrolError> {
        self.scontrol.reboot(node)
    }
}
