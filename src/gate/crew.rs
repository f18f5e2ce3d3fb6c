//! The threads of one call, and the mailbox through which they report to the caller's thread.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::track::Hint;
use crate::error::Error;
use crate::probe::Verdict;
use crate::sys::{self, Bell};

/// How long a thread that was told to end is waited for. Only a call that is stuck in the kernel
/// takes longer, and its thread is left behind.
const EXIT_GRACE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) enum Event {
    Verdict(usize, Verdict),
    Hint(usize, Hint),
    /// The thread with this number has released all it held.
    Ended(usize, Result<(), Error>),
}

#[derive(Clone)]
pub(super) struct Outbox {
    events: Sender<Event>,
    bell: Arc<Bell>,
}

impl Outbox {
    pub(super) fn send(&self, event: Event) {
        // Fails only for a thread that was left behind.
        let _ = self.events.send(event);
        self.bell.ring();
    }
}

/// Joins its threads when dropped, so whatever tells them to end must be dropped first.
pub(super) struct Crew {
    outbox: Outbox,
    inbox: Receiver<Event>,
    threads: Vec<Option<JoinHandle<()>>>,
}

impl Crew {
    pub(super) fn new() -> io::Result<Self> {
        let (events, inbox) = mpsc::channel();
        let bell = Arc::new(Bell::new()?);
        Ok(Self { outbox: Outbox { events, bell }, inbox, threads: Vec::new() })
    }

    pub(super) fn spawn(&mut self, work: impl FnOnce(&Outbox) + Send + 'static) -> io::Result<()> {
        let (outbox, number) = (self.outbox.clone(), self.threads.len());
        let thread = sys::thread::spawn(move || {
            let result = Error::catching(|| {
                work(&outbox);
                Ok(())
            });
            outbox.send(Event::Ended(number, result));
        })?;
        self.threads.push(Some(thread));
        Ok(())
    }

    /// What has happened, after waiting up to `timeout` for something to.
    pub(super) fn receive(&mut self, timeout: Duration) -> Vec<Event> {
        sys::poll_readable(&[self.outbox.bell.as_fd()], timeout);
        self.outbox.bell.silence();
        let events: Vec<Event> = self.inbox.try_iter().collect();
        for event in &events {
            if let Event::Ended(number, _) = event
                && let Some(thread) = self.threads[*number].take()
            {
                // Its panic, if any, is in the event.
                let _ = thread.join();
            }
        }
        events
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        let deadline = Instant::now() + EXIT_GRACE;
        while self.threads.iter().any(Option::is_some)
            && let Some(remaining) = deadline.checked_duration_since(Instant::now())
        {
            self.receive(remaining);
        }
    }
}
