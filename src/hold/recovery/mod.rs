//! Returns a node to service once it is ready, if nodegate is why it is out.

mod checks;
mod current_config;
mod folder;
mod runner;

use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use self::runner::RecoveryRunner;
use super::machine::Mode;
use super::status::HoldArguments;
use crate::config::Config;
use crate::control::Control;
use crate::custom::CustomCheck;
use crate::error::Error;
use crate::report::{CheckReport, Report, State};
use crate::text;

/// Waits until the node is ready and slurmd has registered, and then returns the node to service
/// if its reason is nodegate's to clear. It runs the checks of this boot's hold, without guesses.
///
/// ```no_run
/// use nodegate::{Control, Recovery};
///
/// let recovered = Recovery::new().run(&mut Control::new())?;
/// println!("{}", recovered.summary);
/// # Ok::<(), nodegate::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct Recovery {
    invocation: HoldArguments,
    checks: Vec<CustomCheck>,
    timeout: Option<Duration>,
}

/// How a recovery ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RecoveryOutcome {
    /// The node was returned to service.
    Resumed,
    /// The node is in service, or out of it for a reason that is not nodegate's to clear.
    NothingToClear,
    /// The timeout passed.
    TimedOut,
    /// The caller cancelled the call.
    Cancelled,
}

/// The end of a recovery.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct RecoveryReport {
    /// Ready if nothing is left to do. Otherwise waiting, or failed if a check has.
    pub state: State,
    /// How it ended.
    pub outcome: RecoveryOutcome,
    /// What was done, or what was still missing, in one line.
    pub summary: String,
    /// What the checks last found. Empty if none had to run.
    pub checks: Vec<CheckReport>,
}

impl RecoveryReport {
    /// One line of JSON, as `nodegate recover --json` prints it.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a report has only string keys")
    }
}

impl Recovery {
    /// With no deadline.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads this file in place of the hold's.
    #[must_use]
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.invocation.config_file = Some(path.into());
        self
    }

    /// Adds whatever [`Config::set`](crate::Config::set) takes, to be applied after the hold's arguments.
    #[must_use]
    pub fn arguments(mut self, arguments: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.invocation.arguments.extend(text::owned(arguments));
        self
    }

    /// Gives slurmd's options, which are otherwise the hold's.
    #[must_use]
    pub fn slurmd_options(mut self, options: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.invocation.slurmd_options.extend(text::owned(options));
        self
    }

    /// Adds a check of the program's own. After the boot it runs every `watch_interval`.
    #[must_use]
    pub fn check(mut self, check: CustomCheck) -> Self {
        self.checks.push(check);
        self
    }

    /// Gives up after this long.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Blocks until nothing is left to clear. It runs the checks ever less often, down to once a
    /// minute.
    pub fn run(&self, control: &mut Control<'_>) -> Result<RecoveryReport, Error> {
        self.run_as(Mode::Recover, control)
    }

    /// Blocks until the node has been ready in this boot and nothing is left to clear, as
    /// `nodegate watch` does. Until then it keeps a node that the hold drained out of service,
    /// whatever happens to its record, and keeps the cause, the status and the metrics true.
    ///
    /// With `watch = "report"` or `"drain"` in the configuration it goes on following the node, until
    /// the timeout or a cancellation.
    pub fn watch(&self, control: &mut Control<'_>) -> Result<RecoveryReport, Error> {
        self.run_as(Mode::Watch, control)
    }

    /// One round of the watch, if the configuration has it follow the node. `None` if it does not.
    /// The report is empty if there was nothing to do, as beside a running watch.
    pub(crate) fn one_round(&self, control: &mut Control<'_>) -> Result<Option<Report>, Error> {
        let mut runner = RecoveryRunner::new(self, Mode::Watch, true);
        runner.run(control)?;
        Ok(runner.had_task().then(|| runner.report.take().unwrap_or_else(Report::empty)))
    }

    fn run_as(&self, mode: Mode, control: &mut Control<'_>) -> Result<RecoveryReport, Error> {
        // A watch would wait for such a fault to be corrected in the file.
        Config::default().add_checks(&self.checks)?;
        let mut runner = RecoveryRunner::new(self, mode, false);
        let (outcome, summary) = runner.run(control)?;
        let checks = runner.report.take().map(|report| report.checks).unwrap_or_default();
        let state = match outcome {
            RecoveryOutcome::Resumed | RecoveryOutcome::NothingToClear => State::Ready,
            _ if checks.iter().any(CheckReport::has_failed) => State::Failed,
            _ if runner.is_at_rest() && !checks.iter().any(CheckReport::holds) => State::Ready,
            _ => State::Waiting,
        };
        Ok(RecoveryReport { state, outcome, summary: text::one_line(&summary), checks })
    }
}
