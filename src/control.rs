//! How a caller watches and stops a call that blocks.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::report::Report;
use crate::text;

/// How much a log line matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Level {
    /// A person needs to act.
    Error,
    /// Something is amiss, but the call goes on.
    Warning,
    /// Progress.
    Info,
}

/// Ends calls early, from another thread or a signal handler. Clones share one flag, which stays
/// set.
///
/// ```
/// use nodegate::{CancelToken, Config, Control, Gate, Outcome};
///
/// let gate = Gate::new(&Config::from_toml("auto = false\n[rdma]\ndevice = 'absent'")?)?;
/// let token = CancelToken::new();
/// let mut control = Control::new().cancel_with(token.clone());
/// std::thread::spawn(move || token.cancel());
/// assert_eq!(gate.wait_with(&mut control)?.outcome, Outcome::Cancelled);
/// # Ok::<(), nodegate::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct CancelToken(Arc<AtomicBool>);

impl CancelToken {
    /// A token that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends every call that uses this token, now or later. Async-signal-safe.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

type LogFn<'a> = Box<dyn FnMut(Level, &str) + 'a>;
type ProgressFn<'a> = Box<dyn FnMut(&Report) + 'a>;

/// Callbacks and cancellation for one call. Callbacks run on the calling thread.
#[derive(Default)]
pub struct Control<'a> {
    cancel: CancelToken,
    log: Option<LogFn<'a>>,
    progress: Option<ProgressFn<'a>>,
    /// The configuration's faults that have been logged. Each report has them among its warnings, and
    /// they are not logged again.
    faults: Vec<String>,
}

impl<'a> Control<'a> {
    /// Silent, and never cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets `token` end the call.
    #[must_use]
    pub fn cancel_with(mut self, token: CancelToken) -> Self {
        self.cancel = token;
        self
    }

    /// Receives one line of plain text for each decision, and, unless
    /// [`on_progress`](Self::on_progress) is set, for each change in a check.
    #[must_use]
    pub fn on_log(mut self, log: impl FnMut(Level, &str) + 'a) -> Self {
        self.log = Some(Box::new(log));
        self
    }

    /// Receives the state of all checks whenever one changes, and at least once a second.
    #[must_use]
    pub fn on_progress(mut self, progress: impl FnMut(&Report) + 'a) -> Self {
        self.progress = Some(Box::new(progress));
        self
    }

    /// Cancelled together with this one, but silent.
    pub(crate) fn quiet<'b>(&self) -> Control<'b> {
        Control::new().cancel_with(self.cancel.clone())
    }

    pub(crate) fn cancel_token(&self) -> CancelToken {
        self.cancel.clone()
    }

    /// Whether anybody else has the token.
    pub(crate) fn can_be_cancelled(&self) -> bool {
        Arc::strong_count(&self.cancel.0) > 1
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancel.is_cancelled()
    }

    pub(crate) fn log(&mut self, level: Level, message: impl fmt::Display) {
        if let Some(log) = &mut self.log {
            let line = text::one_line(&message.to_string());
            if !self.faults.contains(&line) {
                log(level, &line);
            }
        }
    }

    /// Logs as errors those of the present faults that are new.
    pub(crate) fn log_faults(&mut self, faults: &[String]) {
        faults.iter().for_each(|line| self.log(Level::Error, line));
        self.faults = faults.to_vec();
    }

    pub(crate) fn progress(&mut self) -> Option<&mut ProgressFn<'a>> {
        self.progress.as_mut()
    }
}

impl fmt::Debug for Control<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Control").field("cancel", &self.cancel).finish_non_exhaustive()
    }
}

/// The lines of a pure machine, until its caller passes them on.
#[derive(Debug, Default)]
pub(crate) struct Log {
    lines: Vec<(Level, String)>,
    last_warning: String,
}

impl Log {
    pub(crate) fn push(&mut self, level: Level, line: impl Into<String>) {
        self.lines.push((level, line.into()));
    }

    /// Unless it is the same as the last.
    pub(crate) fn warn_once(&mut self, line: String) {
        if line != self.last_warning {
            self.last_warning.clone_from(&line);
            self.push(Level::Warning, line);
        }
    }

    pub(crate) fn flush(&mut self, control: &mut Control<'_>) {
        self.lines.drain(..).for_each(|(level, line)| control.log(level, line));
    }
}
