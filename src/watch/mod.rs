//! What runs beside slurmd: `watch`, `recover`, `nodegate-health`, and a job's hook that has no watch
//! to ask. They are one loop, with different duties.

mod changes;
mod current_config;
mod health_check;
mod machine;
mod request;
mod runner;
pub(crate) mod socket;
mod system;

use std::path::PathBuf;
use std::time::Duration;

use current_config::CurrentConfig;
pub use health_check::HealthCheck;
#[cfg(test)]
pub(crate) use machine::Checks;
pub(crate) use request::{FromHook, HookId, JobFinding, JobRequest, Judgement};
pub(crate) use runner::{Ending, Runner};
#[cfg(test)]
pub(crate) use runner::{Subject, Surroundings};
use serde::Serialize;
use system::System;

use crate::config::{Config, Invocation};
use crate::control::Control;
use crate::custom::CustomCheck;
use crate::error::Error;
use crate::health::Rank;
use crate::report::{CheckReport, Report, State};
use crate::store::Store;
use crate::{jitter, sys, text};

/// What one run of the loop may do, and when it ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Duty {
    /// Also whether it may change the comment to a cause, and start slurmd.
    may_drain: bool,
    rank: Rank,
    until: Until,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Until {
    /// The record has nothing that is ours to take back.
    Clear,
    /// That is so, the node has been ready, and the configuration asks for no more.
    Done,
    /// Each check has run once, and that has been acted on.
    EndOfRound,
    /// The hook that runs it has its answer.
    Answered,
}

impl Duty {
    pub(crate) const RECOVER: Self =
        Self { may_drain: false, rank: Rank::Guest, until: Until::Clear };
    pub(crate) const WATCH: Self = Self { may_drain: true, rank: Rank::Owner, until: Until::Done };
    pub(crate) const ROUND: Self =
        Self { may_drain: true, rank: Rank::Round, until: Until::EndOfRound };
    const HOOK: Self = Self { may_drain: true, rank: Rank::Round, until: Until::Answered };
}

/// Waits until the node is ready and slurmd has registered, and then returns the node to service
/// if its reason is nodegate's to clear. It runs the checks that the watch would.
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
    pub(crate) invocation: Invocation,
    pub(crate) checks: Vec<CustomCheck>,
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

    /// Blocks until nothing is left to clear. It runs the checks ever less often, down to twice a
    /// minute.
    pub fn run(&self, control: &mut Control<'_>) -> Result<RecoveryReport, Error> {
        self.run_as(Duty::RECOVER, control)
    }

    /// Blocks until the node has been ready in this boot and nothing is left to clear, as
    /// `nodegate watch` does. Until then it keeps a node that the hold drained out of service,
    /// whatever happens to its record, and keeps the cause, the status and the metrics true.
    ///
    /// Unless the configuration has `watch = "boot"`, it goes on following the node, until
    /// the timeout or a cancellation.
    pub fn watch(&self, control: &mut Control<'_>) -> Result<RecoveryReport, Error> {
        self.run_as(Duty::WATCH, control)
    }

    /// One round of the watch, if the configuration has it follow the node. `None` if it does not.
    /// The report is empty if there was nothing to do, as beside a running watch.
    fn one_round(&self, control: &mut Control<'_>) -> Result<Option<Report>, Error> {
        let (runner, _) = self.run_loop(Duty::ROUND, control)?;
        Ok(runner.has_task.then(|| runner.report().unwrap_or_else(Report::empty)))
    }

    pub(crate) fn of(invocation: Invocation) -> Self {
        Self { invocation, ..Self::new() }
    }

    /// The hold's files and arguments, with its own applied to them.
    pub(crate) fn invocation_after(&self, held: &Invocation) -> Invocation {
        CurrentConfig::new(self, held, false).invocation
    }

    /// For a hook that has no watch to ask. With a `listener`, other hooks share its looks.
    pub(crate) fn judge_job(
        &self,
        request: JobRequest,
        listener: Option<socket::Listener>,
        control: &mut Control<'_>,
    ) -> Result<Judgement, Error> {
        let runner = |store, rng| Runner::for_hook(self.clone(), request, store, rng);
        let (runner, (_, why)) = run_until_end(runner, listener, control)?;
        Ok(runner.judgement.unwrap_or_else(|| Judgement::unchecked(why)))
    }

    fn run_loop(&self, duty: Duty, control: &mut Control<'_>) -> Result<(Runner, Ending), Error> {
        run_until_end(|store, rng| Runner::new(self.clone(), duty, store, rng), None, control)
    }

    fn run_as(&self, duty: Duty, control: &mut Control<'_>) -> Result<RecoveryReport, Error> {
        // A watch would wait for such a fault to be corrected in the file.
        Config::default().add_checks(&self.checks)?;
        let (runner, (outcome, summary)) = self.run_loop(duty, control)?;
        let checks = runner.report().map(|report| report.checks).unwrap_or_default();
        let state = match outcome {
            RecoveryOutcome::Resumed | RecoveryOutcome::NothingToClear => State::Ready,
            _ if checks.iter().any(CheckReport::has_failed) => State::Failed,
            _ if runner.is_at_rest() && !checks.iter().any(CheckReport::holds) => State::Ready,
            _ => State::Waiting,
        };
        Ok(RecoveryReport { state, outcome, summary: text::one_line(&summary), checks })
    }
}

fn run_until_end(
    runner: impl FnOnce(Store, fastrand::Rng) -> Runner,
    listener: Option<socket::Listener>,
    control: &mut Control<'_>,
) -> Result<(Runner, Ending), Error> {
    // For the store and the file `disable`.
    let _mounts = sys::locality::ThreadCache::enable();
    let (mut runner, mut system) = (runner(Store::open(), jitter::generator()), System::default());
    system.listener = listener;
    loop {
        match runner.turn(&mut system, control)? {
            Some(ending) => {
                // The hooks that still wait go elsewhere, and need not wait for the checks to end.
                system.listener = None;
                return Ok((runner, ending));
            }
            None => system.wait(runner.pause(control), &runner.state().ledger.baseline)?,
        }
        runner.note_wake_up();
    }
}
