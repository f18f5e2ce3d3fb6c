//! The thread on which one check looks, so that a slow check delays no other.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::Instant;

use super::crew::{Crew, Event};
use crate::probe::{Look, Probe, Shared, TASKS};
use crate::sys::{Bell, Limit};
use crate::worker::Worker;

/// Dropping it tells the thread to end.
pub(super) struct Lane {
    deadlines: Sender<Instant>,
    interrupt: Arc<Bell>,
}

impl Lane {
    pub(super) fn open(
        crew: &mut Crew,
        check: usize,
        mut probe: Box<dyn Probe>,
        shared: Arc<Shared>,
        keeps_worker: bool,
    ) -> io::Result<Self> {
        let (deadlines, orders) = mpsc::channel();
        let interrupt = Arc::new(Bell::new()?);
        let bell = interrupt.clone();
        crew.spawn(move |outbox| {
            let mut worker = Worker::new(TASKS);
            if keeps_worker && probe.wants_worker_early() {
                worker.start_early();
            }
            for deadline in orders {
                let verdict = probe.look(&mut Look {
                    limit: Limit { deadline, interrupt: &bell },
                    slurmd: &shared.slurmd,
                    shared: &shared,
                    worker: &mut worker,
                });
                if !keeps_worker {
                    worker = Worker::new(TASKS);
                }
                outbox.send(Event::Verdict(check, verdict));
            }
        })?;
        Ok(Self { deadlines, interrupt })
    }

    /// Orders a look. The last one must have ended.
    pub(super) fn look(&self, deadline: Instant) {
        self.interrupt.silence();
        // Fails only after a panic, which the crew reports.
        let _ = self.deadlines.send(deadline);
    }

    pub(super) fn interrupt(&self) {
        self.interrupt.ring();
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.interrupt();
    }
}
