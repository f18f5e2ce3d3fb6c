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

/// Dropping it tells the thread to end.
pub(super) struct CheckThread {
    deadlines: Sender<(Instant, Arc<Baseline>)>,
    interrupt: Arc<Waker>,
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
    fn run(&mut self, worker: &mut Worker, limit: TimeLimit<'_>, baseline: &Baseline) -> Verdict {
        let (slurm, max_age) = (&*self.slurm, self.max_age);
        let (slurmd, occasion) = (&slurm.slurmd, self.occasion);
        let context =
            &mut ProbeContext { limit, slurmd, slurm, worker, occasion, baseline, max_age };
        // A job that takes all memory or processes must not get the node drained, nor returned.
        let (verdict, trouble) = sys::trouble::during(|| self.probe.run(context));
        let verdict = trouble.or(worker.own_fault.take()).map_or(verdict, Verdict::unknown);
        if !self.has_descriptors {
            *worker = Worker::new(find_task);
        }
        // The memory is the jobs'.
        if !max_age.is_zero() {
            if !self.runs_often {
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
        let (deadlines, actions) = mpsc::channel::<(Instant, Arc<Baseline>)>();
        let interrupt = Arc::new(Waker::new()?);
        let waker = interrupt.clone();
        threads.spawn(move |sender| {
            let mut worker = Worker::new(find_task);
            let _mounts = runner.has_descriptors.then(sys::locality::ThreadCache::enable);
            if runner.has_descriptors && runner.probe.wants_worker_early() {
                worker.start_early();
            }
            for (deadline, baseline) in actions {
                let verdict =
                    runner.run(&mut worker, TimeLimit { deadline, interrupt: &waker }, &baseline);
                sender.send(Event::Verdict(check, verdict));
            }
        })?;
        Ok(Self { deadlines, interrupt })
    }

    /// Starts the probe. The last one must have ended.
    pub(super) fn run(&self, deadline: Instant, baseline: Arc<Baseline>) {
        self.interrupt.reset();
        // Fails only after a panic, which `Threads` reports.
        let _ = self.deadlines.send((deadline, baseline));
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
