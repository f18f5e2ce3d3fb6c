//! Returns a node to service once it is ready, if nodegate is why it is out.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::history::{HoldHistory, NodeSnapshot};
use super::scontrol_thread::{self, ScontrolThread};
use super::status::{HoldArguments, HoldStatus};
use super::{arguments, owned, reason, update};
use crate::config::{Config, GateOptions};
use crate::control::{Control, Level};
use crate::error::Error;
use crate::gate::plan::Plan;
use crate::gate::{Goal, Session};
use crate::report::{CheckReport, Report, State};
use crate::slurm::{Daemon, Flag, NewState, Scontrol, ScontrolError, SlurmState, Slurmd, Update};
use crate::{jitter, sys, text};

const IN_SERVICE: &str = "the node is in service";
const MIN_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(60);
const CANCEL_POLL: Duration = Duration::from_millis(100);
/// The least time between two requests that slurmd read its files again.
const RELOAD_INTERVAL: Duration = Duration::from_secs(30);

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

    /// Adds whatever [`Config::set`] takes, to be applied after the hold's arguments.
    #[must_use]
    pub fn arguments(mut self, arguments: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.invocation.arguments.extend(owned(arguments));
        self
    }

    /// Gives slurmd's options, which are otherwise the hold's.
    #[must_use]
    pub fn slurmd_options(mut self, options: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.invocation.slurmd_options.extend(owned(options));
        self
    }

    /// Gives up after this long.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Blocks until nothing is left to clear. It looks ever less often, down to once a minute.
    pub fn run(&self, control: &mut Control<'_>) -> Result<RecoveryReport, Error> {
        let mut run =
            RecoveryRun { recovery: self, began: Instant::now(), report: None, reloaded_at: None };
        let (mut rng, mut last_told) = (jitter::generator(), String::new());
        let (outcome, summary) = loop {
            let missing = match run.round(control) {
                Ok(end) => break end,
                Err(NotYet::Fault(error)) => return Err(error),
                Err(NotYet::Missing(missing)) => missing,
                Err(NotYet::OutOfTime) if last_told.is_empty() => "no answer yet".to_owned(),
                Err(NotYet::OutOfTime) => last_told.clone(),
            };
            if missing != last_told {
                control.log(Level::Info, format_args!("waiting to recover: {missing}"));
                last_told = missing;
            }
            let pause = (run.began.elapsed() / 4).clamp(MIN_PAUSE, MAX_PAUSE);
            let until = Instant::now() + jitter::spread(pause, &mut rng);
            while Instant::now() < until && run.interruption(control).is_none() {
                std::thread::sleep(CANCEL_POLL);
            }
            if let Some(outcome) = run.interruption(control) {
                break (outcome, last_told);
            }
        };
        let checks = run.report.map(|report| report.checks).unwrap_or_default();
        let state = match outcome {
            RecoveryOutcome::Resumed | RecoveryOutcome::NothingToClear => State::Ready,
            _ if checks.iter().any(|c| c.holds() && c.state == State::Failed) => State::Failed,
            _ => State::Waiting,
        };
        Ok(RecoveryReport { state, outcome, summary: text::one_line(&summary), checks })
    }
}

/// Why a round did not end the recovery.
enum NotYet {
    Missing(String),
    OutOfTime,
    Fault(Error),
}

impl<E: Into<Error>> From<E> for NotYet {
    fn from(error: E) -> Self {
        Self::Fault(error.into())
    }
}

fn missing<T>(what: impl Into<String>) -> Result<T, NotYet> {
    Err(NotYet::Missing(what.into()))
}

struct RecoveryRun<'a> {
    recovery: &'a Recovery,
    began: Instant,
    report: Option<Report>,
    reloaded_at: Option<Instant>,
}

/// Read anew for each round, since a hold in a plugin may still be going on, and a corrected
/// configuration may be the cure.
struct Inputs {
    history: HoldHistory,
    config: Config,
    slurmd_options: Vec<String>,
}

impl RecoveryRun<'_> {
    fn interruption(&self, control: &Control<'_>) -> Option<RecoveryOutcome> {
        /// Even the shortest timeout leaves time to ask the controller.
        const LEAST_TIME: Duration = Duration::from_secs(1);
        let is_late = |timeout: Duration| self.began.elapsed() >= timeout.max(LEAST_TIME);
        let timed_out =
            self.recovery.timeout.is_some_and(is_late).then_some(RecoveryOutcome::TimedOut);
        control.is_cancelled().then_some(RecoveryOutcome::Cancelled).or(timed_out)
    }

    fn inputs(&self) -> Result<Inputs, Error> {
        let own = &self.recovery.invocation;
        // With no hold on record, no span of time is ours.
        let never = HoldHistory { began: Duration::MAX / 4, ..HoldHistory::default() };
        let status = HoldStatus::read().ok().flatten();
        let (history, mut held) =
            status.map_or((never, HoldArguments::default()), |s| (s.history, s.invocation));
        if own.config_file.is_some() {
            held.config_file.clone_from(&own.config_file);
        }
        let mut config = arguments::config(held.config_file.as_deref(), &held.arguments)?;
        config.set_all(arguments::for_config(&own.arguments))?;
        let words = if own.slurmd_options.is_empty() { &held } else { own };
        Ok(Inputs { history, config, slurmd_options: words.slurmd_options.clone() })
    }

    fn round(&mut self, control: &mut Control<'_>) -> Result<(RecoveryOutcome, String), NotYet> {
        let inputs = self.inputs()?;
        let GateOptions { resume_reasons: listed, metrics_file, slurmd_path, .. } =
            inputs.config.options.clone();
        let slurmd = Slurmd::running(&inputs.slurmd_options).at(slurmd_path);
        if slurmd.options.takes_any_record() {
            let summary = "the controller chooses this node's record, so no hold has changed it";
            return Ok((RecoveryOutcome::NothingToClear, summary.to_owned()));
        }
        let thread = ScontrolThread::start(Arc::new(SlurmState::new(slurmd)))?;
        // While slurmd is away, the controller has nothing to say that is worth a call.
        let daemon = self.ask(&thread, control, |scontrol| Ok(scontrol.show_slurmd()))?;
        let daemon =
            daemon.or_else(|cause| missing(format!("slurmd does not answer ({cause})")))?;
        // Every node comes here at every boot, so a healthy one must cost the controller little.
        // Only a reason in `listed` can arise from a registration that is still to come.
        if listed.is_empty()
            && let Some(record) = self.ask(&thread, control, |own| own.show_node_briefly())?
            && !record.is_out_of_service()
            && !record.awaits_reboot()
            && reason::site_comment(&record.comment) == record.comment
        {
            return match record.is(Flag::NotResponding) {
                true => missing("slurmd has not registered"),
                false => Ok((RecoveryOutcome::NothingToClear, IN_SERVICE.to_owned())),
            };
        }
        let Some(node) = self.ask(&thread, control, scontrol_thread::read_full)? else {
            return missing("the controller has no record of this node");
        };
        if !has_registered(&node, daemon) {
            return missing("slurmd has not registered");
        }
        if update::withdraw(&node) != Update::default() {
            self.ask(&thread, control, |scontrol| {
                scontrol_thread::read_then_update(scontrol, update::withdraw)
            })?;
        }
        let reason = &node.record.reason.text;
        if !reason::may_clear(&node, &inputs.history, &listed) {
            let summary = match node.record.is_out_of_service() {
                true => format!("leaving the node out of service, since its reason is: {reason}"),
                false => IN_SERVICE.to_owned(),
            };
            return Ok((RecoveryOutcome::NothingToClear, summary));
        }
        if node.record.awaits_reboot() {
            return missing("a reboot is pending");
        }
        self.prove_ready(&inputs, control)?;
        if node.record.is(Flag::InvalidRegistration) {
            return self.reload(daemon);
        }
        let history = inputs.history;
        let decide = move |node: &NodeSnapshot| {
            let lifts = reason::may_clear(node, &history, &listed) && update::can_resume(node);
            Update { state: lifts.then_some(NewState::Resume), comment: None }
        };
        match self
            .ask(&thread, control, |scontrol| scontrol_thread::read_then_update(scontrol, decide))?
            .state
        {
            Some(_) => {
                if let Err(problem) = record_recovery(metrics_file.as_deref()) {
                    control.log(Level::Warning, problem);
                }
                let summary = format!("returned the node to service; its reason was: {reason}");
                Ok((RecoveryOutcome::Resumed, summary))
            }
            None => missing("the node's state has changed"),
        }
    }

    fn ask<T: Send + 'static>(
        &self,
        thread: &ScontrolThread,
        control: &Control<'_>,
        job: impl FnOnce(&mut Scontrol<'_>) -> Result<T, ScontrolError> + Send + 'static,
    ) -> Result<T, NotYet> {
        let pending = thread.send(job);
        loop {
            match pending.within(CANCEL_POLL) {
                Some(Ok(result)) => return Ok(result),
                Some(Err(problem)) => {
                    return missing(format!("cannot reach the controller: {problem}"));
                }
                None if self.interruption(control).is_some() => return Err(NotYet::OutOfTime),
                None => {}
            }
        }
    }

    /// A node that stays broken for days costs one look a round. Only then is `settle` waited for.
    fn prove_ready(&mut self, inputs: &Inputs, control: &mut Control<'_>) -> Result<(), NotYet> {
        for goal in [Goal::Once, Goal::ReadyBy] {
            let slurmd = Slurmd::running(&inputs.slurmd_options);
            let mut plan = Plan::new(&inputs.config)?;
            plan.retain(|check| check.required && check.holds_until.is_none());
            let settling = plan.checks.iter().map(|check| check.spec.settle).max();
            let left = self.recovery.timeout.map(|all| all.saturating_sub(self.began.elapsed()));
            let limit =
                (MAX_PAUSE + settling.unwrap_or_default()).min(left.unwrap_or(Duration::MAX));
            let report = Session::new(plan, slurmd, goal(limit))?.run(&mut control.quiet())?;
            let report = self.report.insert(report);
            if !report.is_ready() {
                return missing(report.summary.clone());
            }
        }
        Ok(())
    }

    /// The controller refuses to resume a node until slurmd has registered again, with more GRES.
    fn reload<T>(&mut self, daemon: Daemon) -> Result<T, NotYet> {
        if self.reloaded_at.is_none_or(|at| at.elapsed() >= RELOAD_INTERVAL) {
            self.reloaded_at = Some(Instant::now());
            if let Err(error) = sys::process::hang_up(daemon.pid, "slurmd") {
                return missing(format!("cannot signal slurmd: {}", text::cause(&error)));
            }
        }
        missing("slurmd was told to read its files again, and has not registered validly yet")
    }
}

/// Without it, the status and the metrics would show a node that is not ready until the next boot.
fn record_recovery(metrics_file: Option<&Path>) -> Result<(), String> {
    let Ok(Some(mut status)) = HoldStatus::read() else {
        return Ok(());
    };
    status.recovered = Some(sys::uptime());
    status.write().and(status.write_metrics(metrics_file))
}

fn has_registered(node: &NodeSnapshot, daemon: Daemon) -> bool {
    let record = &node.record;
    let is_current = |at: Duration| at + Duration::from_secs(1) >= daemon.started_at;
    !record.is(Flag::NotResponding) && record.slurmd_started_at.is_some_and(is_current)
}
