//! The `gres` check as a handle, for programs with their own event loop.

use std::os::fd::{AsFd, BorrowedFd};

use crate::config::Config;
use crate::error::Error;
use crate::gate::plan::Plan;
use crate::gate::{Goal, RunningGate, Session};
use crate::probe::kinds::gres;
use crate::report::Report;
use crate::slurm::Slurmd;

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
#[derive(Debug)]
pub struct GresWatcher(RunningGate);

impl GresWatcher {
    /// Starts watching what the `gres` checks of `config` name, or else slurmd's own files.
    pub fn new(config: &Config) -> Result<Self, Error> {
        let mut plan = Plan::new(&config.only_of_kind(&gres::KIND)?)?;
        plan.retain(|check| check.kind.name == gres::KIND.name);
        RunningGate::start(|control| {
            Session::new(plan, Slurmd::observed(), Goal::Watch)?.run(control)
        })
        .map(Self)
    }

    /// What was last found. Never waits for the files. An error means that watching has ended.
    pub fn report(&self) -> Result<Report, Error> {
        let Report { checks, elapsed, warnings, .. } = match self.0.report()? {
            unseen if unseen.checks.is_empty() => return Ok(unseen),
            report => report,
        };
        Ok(Report::of(checks, warnings, elapsed))
    }
}

impl AsFd for GresWatcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
