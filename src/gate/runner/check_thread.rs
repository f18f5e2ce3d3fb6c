//! The thread on which one check looks, so that a slow check delays no other.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use super::Event;
use crate::look::{Baseline, Occasion};
use crate::probe::{Probe, ProbeContext, Verdict, find_task};
use crate::slurm::SlurmState;
use crate::sys::{self, TimeLimit, Waker};
use crate::threads::Threads;
use crate::worker::Worker;

/// A look for a job that is quicker than this would be slowed by a worker's start. It keeps its worker
/// for the next job, until the next routine look.
const QUICK: Duration = Duration::from_millis(20);

/// Dropping it tells the thread to end.
pub(super) struct CheckThread {
    runs: Sender<Run>,
    interrupt: Arc<Waker>,
}

/// What one look is given.
pub(super) struct Run {
    pub(super) deadline: Instant,
    pub(super) baseline: Arc<Baseline>,
    pub(super) is_for_job: bool,
}

/// A probe, and what it runs with.
pub(super) struct Runner {
    pub(super) probe: Box<dyn Probe>,
    pub(super) slurm: Arc<SlurmState>,
    pub(super) occasion: Occasion,
    /// Whether there are enough for each check to keep its worker.
    pub(super) has_descriptors: bool,
    /// How long a costly reading may stand. Unless it is zero, the next look is a while off.
    pub(super) max_age: Duration,
    pub(super) runs_often: bool,
}

impl Runner {
    fn run(&mut self, worker: &mut Worker, run: &Run, interrupt: &Waker) -> Verdict {
        let Run { deadline, ref baseline, is_for_job } = *run;
        let (limit, began) = (TimeLimit { deadline, interrupt }, Instant::now());
        let (slurm, max_age) = (&*self.slurm, self.max_age);
        let (slurmd, occasion) = (&slurm.slurmd, self.occasion);
        let context = &mut ProbeContext {
            limit,
            slurmd,
            slurm,
            worker,
            occasion,
            baseline,
            max_age,
            is_for_job,
        };
        // A job that takes all memory or processes must not get the node drained, nor returned.
        let (verdict, trouble) = sys::trouble::during(|| self.probe.run(context));
        let verdict = trouble.or(worker.own_fault.take()).map_or(verdict, Verdict::unknown);
        if !self.has_descriptors {
            *worker = Worker::new(find_task);
        }
        // The memory is the jobs'.
        if !max_age.is_zero() {
            let keeps_worker = self.runs_often || (is_for_job && began.elapsed() < QUICK);
            if !keeps_worker {
                worker.restart();
            }
            slurm.end_workers();
        }
        verdict
    }
}

impl CheckThread {
    pub(super) fn open(
        threads: &mut Threads<Event>,
        check: usize,
        mut runner: Runner,
    ) -> io::Result<Self> {
        let (runs, queue) = mpsc::channel::<Run>();
        let interrupt = Arc::new(Waker::new()?);
        let waker = interrupt.clone();
        threads.spawn(move |sender| {
            let mut worker = Worker::new(find_task);
            let _mounts = runner.has_descriptors.then(sys::locality::ThreadCache::enable);
            if runner.has_descriptors && runner.probe.wants_worker_early() {
                worker.start_early();
            }
            for run in queue {
                sender.send(Event::Verdict(check, Box::new(runner.run(&mut worker, &run, &waker))));
            }
        })?;
        Ok(Self { runs, interrupt })
    }

    /// Starts the probe. The last one must have ended.
    pub(super) fn run(&self, run: Run) {
        self.interrupt.reset();
        // Fails only after a panic, which `Threads` reports.
        let _ = self.runs.send(run);
    }

    pub(super) fn interrupt(&self) {
        self.interrupt.wake();
    }
}

impl Drop for CheckThread {
    fn drop(&mut self) {
        self.interrupt();
    }
}
