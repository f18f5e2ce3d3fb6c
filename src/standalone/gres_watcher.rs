//! The `gres` check as a handle, for programs with their own event loop.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

use crate::config::Config;
use crate::control::{CancelToken, Control};
use crate::error::Error;
use crate::gate::plan::Plan;
use crate::gate::{Goal, Session};
use crate::probe::kinds::gres;
use crate::report::{Outcome, Report};
use crate::slurm::Slurmd;
use crate::sys::{self, Waker};

/// Follows slurm.conf, gres.conf and the node's device files, and signals each change in whether
/// the node would register with all its GRES.
///
/// Its descriptor is readable while there is a change that [`report`](Self::report) has not yet
/// given. Unlike a [`Gate`](crate::Gate), it keeps threads and descriptors until it is dropped, and
/// does not work in a forked child. To simply wait, use a gate with a `gres` check.
///
/// ```
/// use std::os::fd::AsFd;
///
/// let mut config = nodegate::Config::default();
/// config.set("gres.slurm_conf=/absent/slurm.conf")?;
/// let watcher = nodegate::GresWatcher::new(&config)?;
/// let descriptor = watcher.as_fd(); // For poll() or epoll.
/// assert!(!watcher.report()?.is_ready());
/// # Ok::<(), nodegate::Error>(())
/// ```
pub struct GresWatcher {
    shared: Arc<Latest>,
    stop: CancelToken,
    thread: Option<JoinHandle<()>>,
    /// The process in which the thread runs.
    owner: u32,
}

struct Latest {
    waker: Waker,
    latest: Mutex<Result<Report, String>>,
}

impl GresWatcher {
    /// Starts watching what the `gres` checks of `config` name, or else slurmd's own files.
    pub fn new(config: &Config) -> Result<Self, Error> {
        let mut plan = Plan::new(&config.only_of_kind(&gres::KIND)?)?;
        plan.retain(|check| check.kind.name == gres::KIND.name);
        let waker = Waker::new().map_err(Error::system("make a descriptor"))?;
        let mut unseen = Report::new(Outcome::NotReady, Duration::ZERO, Vec::new());
        "no answer yet".clone_into(&mut unseen.summary);
        let shared = Arc::new(Latest { waker, latest: Mutex::new(Ok(unseen)) });
        let stop = CancelToken::new();

        let (publisher, token) = (shared.clone(), stop.clone());
        let thread = sys::thread::spawn(move || {
            if let Err(error) = Error::catching(|| watch(plan, &publisher, token)) {
                publisher.publish(Err(error.to_string()));
            }
        });
        let thread = Some(thread.map_err(Error::system("start a thread"))?);
        Ok(Self { shared, stop, thread, owner: std::process::id() })
    }

    /// What was last found. Never waits for the files. An error means that watching has ended.
    pub fn report(&self) -> Result<Report, Error> {
        if self.owner != std::process::id() {
            return Err(Error::InvalidArgument(
                "the watcher belongs to the parent process".to_owned(),
            ));
        }
        let latest = self.shared.latest.lock();
        self.shared.waker.reset();
        latest.clone().map_err(Error::Internal)
    }
}

impl Latest {
    fn publish(&self, report: Result<Report, String>) {
        let mut latest = self.latest.lock();
        *latest = report;
        self.waker.wake();
    }
}

fn watch(plan: Plan, shared: &Latest, stop: CancelToken) -> Result<(), Error> {
    let mut session = Session::new(plan, Slurmd::observed(), Goal::Watch)?;
    let mut told = session.checks();
    let mut control = Control::new().cancel_with(stop).on_progress(|report| {
        if report.checks != told {
            told.clone_from(&report.checks);
            let judged = Report::new(Outcome::of(&told), report.elapsed, told.clone());
            shared.publish(Ok(Report { warnings: report.warnings.clone(), ..judged }));
        }
    });
    session.run(&mut control).map(drop)
}

impl AsFd for GresWatcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.waker.as_fd()
    }
}

impl Drop for GresWatcher {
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

impl fmt::Debug for GresWatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GresWatcher").finish_non_exhaustive()
    }
}
