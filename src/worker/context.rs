//! What a task can use while it runs.

use std::cell::Cell;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid};

use super::lock::Lock;
use crate::sys;

/// Whether this worker process has started a program.
static HAS_CHILDREN: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
pub(crate) struct TaskContext<'a> {
    /// `None` for a task that runs in its caller's thread.
    pub(super) client: Option<&'a UnixStream>,
    pub(super) lock: Lock,
    pub(super) is_own_process: bool,
    /// How long the task was held up before this try.
    pub(super) delay: Duration,
    /// Set by a task that gives up by itself at the end of its time.
    pub(super) has_run_out: Cell<bool>,
}

impl TaskContext<'_> {
    /// Whether the task has a process to itself, which foreign code may change or end.
    pub(crate) fn is_own_process(&self) -> bool {
        self.is_own_process
    }

    /// Starts a program. While it is stuck, the same task will not run again.
    pub(crate) fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        self.try_spawn(command).inspect_err(sys::trouble::note_failed_start)
    }

    fn try_spawn(&self, command: &mut Command) -> io::Result<Child> {
        if !self.is_own_process {
            let program = sys::process::with_default_signals(command).spawn()?;
            self.lock.remember(Pid::from_raw(program.id().cast_signed()));
            return Ok(program);
        }
        // First, since starting a program from a dead mount never returns.
        HAS_CHILDREN.store(true, Ordering::Relaxed);
        self.lock.remember(getpid());
        command.spawn()
    }

    /// Lets what the programs have left behind outlive this worker.
    pub(crate) fn spare_children(&self) {
        HAS_CHILDREN.store(false, Ordering::Relaxed);
    }

    /// Whether the client stops waiting within `time`. It sends nothing else during a task.
    pub(crate) fn is_abandoned_within(&self, time: Duration) -> bool {
        sys::poll_readable(self.client.map(AsFd::as_fd).as_slice(), time).contains(&true)
    }

    /// For a killed program, which may be stuck. A worker process leaves it to init.
    pub(crate) fn reap_later(&self, mut program: Child) {
        if !self.is_own_process {
            // Without a thread to spare, a zombie is the lesser harm.
            let _ = sys::thread::spawn(move || drop(program.wait()));
        }
    }
}

/// Kills all that this worker process has started, in whatever process group.
pub(super) fn kill_children() {
    if HAS_CHILDREN.load(Ordering::Relaxed) {
        for process in sys::session::members(getpid()).filter(|process| process.pid != getpid()) {
            let _ = kill(process.pid, Signal::SIGKILL);
        }
    }
}
