//! Checks that run on a thread of their own, for a program with an event loop.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

use crate::control::{CancelToken, Control};
use crate::error::Error;
use crate::report::{Outcome, Report};
use crate::sys::{self, Waker};

/// A wait that is under way, from [`Gate::start`](crate::Gate::start).
///
/// Its descriptor is readable while there is a change that [`report`](Self::report) has not yet
/// given. It keeps that descriptor until it is dropped, and does not work in a forked child.
/// Dropping it cancels the wait, which takes up to 100 ms, and a second more if a custom check's
/// function does not return.
///
/// ```
/// use std::os::fd::AsFd;
///
/// use nodegate::{Config, Gate, Outcome};
///
/// let running = Gate::new(&Config::from_toml("auto = false\n[rdma]\ndevice = 'absent'")?)?.start()?;
/// let descriptor = running.as_fd(); // For poll() or epoll.
/// assert_eq!(running.report()?.outcome, Outcome::NotReady);
/// # Ok::<(), nodegate::Error>(())
/// ```
pub struct RunningGate {
    shared: Arc<Latest>,
    stop: CancelToken,
    thread: Option<JoinHandle<()>>,
    /// The process in which the thread runs.
    owner: u32,
}

struct Latest {
    waker: Waker,
    report: Mutex<Result<Report, Error>>,
}

impl RunningGate {
    /// Publishes each change in the checks while `run` lasts, and then its result.
    pub(crate) fn start(
        run: impl FnOnce(&mut Control<'_>) -> Result<Report, Error> + Send + 'static,
    ) -> Result<Self, Error> {
        let waker = Waker::new().map_err(Error::system("make a descriptor"))?;
        let mut unseen = Report::new(Outcome::NotReady, Duration::ZERO, Vec::new());
        "no answer yet".clone_into(&mut unseen.summary);
        let shared = Arc::new(Latest { waker, report: Mutex::new(Ok(unseen)) });
        let stop = CancelToken::new();

        let (latest, token) = (shared.clone(), stop.clone());
        let thread = sys::thread::spawn(move || {
            let control = Control::new().cancel_with(token);
            let mut control = control.on_progress(|report| latest.publish_progress(report));
            latest.publish(Error::catching(|| run(&mut control)));
        });
        let thread = Some(thread.map_err(Error::system("start a thread"))?);
        Ok(Self { shared, stop, thread, owner: std::process::id() })
    }

    /// What was last found, without waiting. The wait has ended once the outcome is another than
    /// [`Outcome::NotReady`], or there is an error.
    pub fn report(&self) -> Result<Report, Error> {
        if self.owner != std::process::id() {
            let problem = "the handle belongs to the parent process";
            return Err(Error::InvalidArgument(problem.to_owned()));
        }
        let report = self.shared.report.lock();
        self.shared.waker.reset();
        report.as_ref().cloned().map_err(Error::duplicate)
    }
}

impl Latest {
    /// The end is published only when all threads and workers are gone.
    fn publish_progress(&self, new: &Report) {
        let is_news = |old: &Report| (&old.checks, &old.warnings) != (&new.checks, &new.warnings);
        let has_verdict = new.checks.iter().any(|check| check.history.first_run.is_some());
        if new.outcome == Outcome::NotReady
            && has_verdict
            && self.report.lock().as_ref().is_ok_and(is_news)
        {
            self.publish(Ok(new.clone()));
        }
    }

    fn publish(&self, new: Result<Report, Error>) {
        let mut report = self.report.lock();
        *report = new;
        self.waker.wake();
    }
}

impl AsFd for RunningGate {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.waker.as_fd()
    }
}

impl Drop for RunningGate {
    fn drop(&mut self) {
        self.stop.cancel();
        match self.thread.take() {
            // Its panics were caught and published.
            Some(thread) if self.owner == std::process::id() => drop(thread.join()),
            // In a forked child the thread does not exist, and even detaching it would be wrong.
            thread => std::mem::forget(thread),
        }
    }
}

impl fmt::Debug for RunningGate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunningGate").finish_non_exhaustive()
    }
}
