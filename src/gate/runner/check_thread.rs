//! The thread on which one check looks, so that a slow check delays no other.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::Instant;

use super::threads::{Event, Threads};
use crate::probe::{Probe, ProbeContext, find_task};
use crate::slurm::SlurmState;
use crate::sys::{TimeLimit, Waker};
use crate::worker::Worker;

/// Dropping it tells the thread to end.
pub(super) struct CheckThread {
    deadlines: Sender<Instant>,
    interrupt: Arc<Waker>,
}

impl CheckThread {
    pub(super) fn open(
        threads: &mut Threads,
        check: usize,
        mut probe: Box<dyn Probe>,
        slurm: Arc<SlurmState>,
        keeps_worker: bool,
    ) -> io::Result<Self> {
        let (deadlines, actions) = mpsc::channel();
        let interrupt = Arc::new(Waker::new()?);
        let waker = interrupt.clone();
        threads.spawn(move |sender| {
            let mut worker = Worker::new(find_task);
            if keeps_worker && probe.wants_worker_early() {
                worker.start_early();
            }
            for deadline in actions {
                let verdict = probe.run(&mut ProbeContext {
                    limit: TimeLimit { deadline, interrupt: &waker },
                    slurmd: &slurm.slurmd,
                    slurm: &slurm,
                    worker: &mut worker,
                });
                if !keeps_worker {
                    worker = Worker::new(find_task);
                }
                sender.send(Event::Verdict(check, verdict));
            }
        })?;
        Ok(Self { deadlines, interrupt })
    }

    /// Starts the probe. The last one must have ended.
    pub(super) fn run(&self, deadline: Instant) {
        self.interrupt.reset();
        // Fails only after a panic, which `Threads` reports.
        let _ = self.deadlines.send(deadline);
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
