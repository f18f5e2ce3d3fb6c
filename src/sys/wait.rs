//! Waiting on descriptors, with a time limit and a way to be interrupted.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// A descriptor that one thread makes readable to wake another.
#[derive(Debug)]
pub(crate) struct Waker(EventFd);

impl Waker {
    pub(crate) fn new() -> io::Result<Self> {
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
        Ok(Self(EventFd::from_flags(flags)?))
    }

    pub(crate) fn wake(&self) {
        // Fails only when the counter is full, and then the descriptor is readable already.
        let _ = self.0.write(1);
    }

    pub(crate) fn reset(&self) {
        // Fails only when nothing has woken it.
        let _ = self.0.read();
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Sleeps until one of `fds` is readable, `timeout` passes or a signal arrives.
pub(crate) fn poll_readable(fds: &[BorrowedFd<'_>], timeout: Duration) -> Vec<bool> {
    poll(fds.iter().map(|fd| (*fd, PollFlags::POLLIN)), timeout)
}

/// Sleeps until one of `fds` reports its events, `timeout` passes or a signal arrives.
pub(crate) fn poll<'a>(
    fds: impl IntoIterator<Item = (BorrowedFd<'a>, PollFlags)>,
    timeout: Duration,
) -> Vec<bool> {
    let fds = fds.into_iter().map(|(fd, events)| PollFd::new(fd, events));
    let mut fds: Vec<_> = fds.collect();
    // An error reads as "nothing yet": every caller loops under a deadline.
    let _ = ppoll(&mut fds, Some(timeout.into()), None);
    fds.iter().map(|fd| fd.any().unwrap_or(true)).collect()
}

/// A [`TimeLimit`] ran out or was interrupted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stopped;

/// How long a piece of work may go on: until a deadline, or until a [`Waker`] interrupts it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TimeLimit<'a> {
    pub(crate) deadline: Instant,
    pub(crate) interrupt: &'a Waker,
}

impl<'a> TimeLimit<'a> {
    pub(crate) fn after(duration: Duration, interrupt: &'a Waker) -> Self {
        Self { deadline: Instant::now() + duration, interrupt }
    }

    /// The same limit, ending after `duration` at the latest.
    pub(crate) fn at_most(self, duration: Duration) -> Self {
        let deadline = self.deadline.min(Instant::now() + duration);
        Self { deadline, ..self }
    }

    pub(crate) fn remaining(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// Sleeps until the limit ends, or a signal arrives.
    pub(crate) fn sleep(&self) {
        poll_readable(&[self.interrupt.as_fd()], self.remaining());
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.remaining().is_zero() || self.is_interrupted()
    }

    pub(crate) fn is_interrupted(&self) -> bool {
        poll_readable(&[self.interrupt.as_fd()], Duration::ZERO)[0]
    }

    /// Completes when the limit ends. Needs a tokio runtime.
    pub(crate) async fn ended(&self) {
        let interrupted = async {
            let waker = self.interrupt.as_fd();
            // SAFETY: the borrow keeps the descriptor open for as long as it is registered.
            match unsafe { AsyncFd::register_with_interest(waker, Interest::READABLE) } {
                Ok(waker) => drop(waker.readable().await),
                Err(_) => std::future::pending().await,
            }
        };
        let _ = tokio::time::timeout_at(self.deadline.into(), interrupted).await;
    }

    /// Sleeps until `fd` reports one of `events` or an error.
    pub(crate) fn wait_for(&self, fd: impl AsFd, events: PollFlags) -> Result<(), Stopped> {
        loop {
            let remaining = self.remaining();
            let ready = poll(
                [(fd.as_fd(), events), (self.interrupt.as_fd(), PollFlags::POLLIN)],
                remaining,
            );
            if ready[0] {
                return Ok(());
            }
            if ready[1] || remaining.is_zero() {
                return Err(Stopped);
            }
        }
    }
}
