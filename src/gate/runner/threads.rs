//! The threads of one call, and the channel through which they report to the caller's thread.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::error::Error;
use crate::gate::check_state::Hint;
use crate::probe::Verdict;
use crate::sys::{self, Waker};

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
pub(super) struct EventSender {
    events: Sender<Event>,
    waker: Arc<Waker>,
}

impl EventSender {
    pub(super) fn send(&self, event: Event) {
        // Fails only for a thread that was left behind.
        let _ = self.events.send(event);
        self.waker.wake();
    }
}

/// Joins its threads when dropped, so whatever tells them to end must be dropped first.
pub(super) struct Threads {
    sender: EventSender,
    receiver: Receiver<Event>,
    threads: Vec<Option<JoinHandle<()>>>,
}

impl Threads {
    pub(super) fn new() -> io::Result<Self> {
        let (events, receiver) = mpsc::channel();
        let waker = Arc::new(Waker::new()?);
        Ok(Self { sender: EventSender { events, waker }, receiver, threads: Vec::new() })
    }

    pub(super) fn spawn(
        &mut self,
        work: impl FnOnce(&EventSender) + Send + 'static,
    ) -> io::Result<()> {
        let (sender, number) = (self.sender.clone(), self.threads.len());
        let thread = sys::thread::spawn(move || {
            let result = Error::catching(|| {
                work(&sender);
                Ok(())
            });
            sender.send(Event::Ended(number, result));
        })?;
        self.threads.push(Some(thread));
        Ok(())
    }

    /// What has happened, after waiting up to `timeout` for something to.
    pub(super) fn receive(&mut self, timeout: Duration) -> Vec<Event> {
        sys::poll_readable(&[self.sender.waker.as_fd()], timeout);
        self.sender.waker.reset();
        let events: Vec<Event> = self.receiver.try_iter().collect();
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

impl Drop for Threads {
    fn drop(&mut self) {
        let deadline = Instant::now() + EXIT_GRACE;
        while self.threads.iter().any(Option::is_some)
            && let Some(remaining) = deadline.checked_duration_since(Instant::now())
        {
            self.receive(remaining);
        }
    }
}
