//! Holding a slurmd: a wait, with rules for when not to wait and for what follows the deadline.

mod arguments;
mod decision;
mod exempt;
mod marker;
mod policy;

use std::path::PathBuf;

pub use decision::{Decision, HoldReport};
use policy::{Next, Policy};

use crate::control::{Control, Level};
use crate::error::Error;
use crate::gate::{Goal, Session};
use crate::plan::Plan;
use crate::slurm::{Options, Slurmd};
use crate::{sys, text};

/// Keeps slurmd from registering until the node is ready.
///
/// It never holds a slurmd that is reconfiguring, has running job steps or was already released
/// in this boot, nor while `/etc/nodegate/disable` exists. A bad configuration or a fault in
/// nodegate is logged and lets slurmd start, unless `on_error=fail` is among the arguments.
///
/// ```no_run
/// use nodegate::{Control, Hold};
///
/// let hold = Hold::before_start(["--conf-server", "head"]).arguments(["rdma.ports=2"]);
/// let mut control = Control::new().on_log(|_, line| eprintln!("{line}"));
/// if hold.run(&mut control).starts_slurmd() {
///     // Start slurmd.
/// }
/// ```
#[derive(Debug, Clone)]
pub struct Hold {
    stage: Stage,
    config_file: Option<PathBuf>,
    arguments: Vec<String>,
}

#[derive(Debug, Clone)]
enum Stage {
    BeforeStart(Options),
    InPlugin,
}

impl Hold {
    /// For a slurmd that is about to be started with these options.
    pub fn before_start(slurmd_options: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let options: Vec<_> = slurmd_options.into_iter().collect();
        Self::at(Stage::BeforeStart(Options::parse(options.iter().map(AsRef::as_ref))))
    }

    /// For the slurmd that has loaded this code as a plugin.
    ///
    /// If its GRES changes during the hold, [`run`](Self::run) does not return: it executes slurmd
    /// anew, once at most, with its original arguments and environment.
    pub fn in_plugin() -> Self {
        Self::at(Stage::InPlugin)
    }

    fn at(stage: Stage) -> Self {
        Self { stage, config_file: None, arguments: Vec::new() }
    }

    /// Reads this file in place of the default one.
    #[must_use]
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.config_file = Some(path.into());
        self
    }

    /// Adds `config=FILE`, `on_error=fail`, or whatever [`Config::set`](crate::Config::set) takes.
    #[must_use]
    pub fn arguments(mut self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Blocks until slurmd may start or must not. Every decision is logged through `control`.
    pub fn run(&self, control: &mut Control<'_>) -> HoldReport {
        self.run_unless(None, control)
    }

    /// [`run`](Self::run), for a caller that may have found a fault in the arguments already.
    pub(crate) fn run_unless(&self, fault: Option<Error>, control: &mut Control<'_>) -> HoldReport {
        let result = Error::catching(|| self.try_run(fault, control));
        result.unwrap_or_else(|error| self.faulted(error, control))
    }

    /// Ends the hold for a fault that is ours and not the node's.
    fn faulted(&self, error: Error, control: &mut Control<'_>) -> HoldReport {
        let (decision, effect) = match arguments::fails_on_error(&self.arguments) {
            Ok(true) => (Decision::Refused, "slurmd must not start (on_error=fail)"),
            Ok(false) | Err(_) => (Decision::Proceeded, "slurmd starts UNCHECKED"),
        };
        control.log(Level::Error, &error);
        control.log(Level::Error, format_args!("no check could run; {effect}"));
        HoldReport { decision, summary: error.to_string(), report: None, error: Some(error) }
    }

    /// Why slurmd must not be held, if a rule forbids it. Reads no configuration.
    pub fn exemption(&self) -> Option<String> {
        exempt::reason(&self.slurmd(), self.adds_checks())
    }

    fn slurmd(&self) -> Slurmd {
        match &self.stage {
            Stage::BeforeStart(options) => Slurmd::to_be_started(options.clone()),
            Stage::InPlugin => Slurmd::this_process(),
        }
    }

    /// Whether this is a later stage that may ask for more than an earlier one did.
    fn adds_checks(&self) -> bool {
        matches!(self.stage, Stage::InPlugin)
            && (!self.arguments.is_empty() || self.config_file.is_some())
    }

    fn try_run(
        &self,
        fault: Option<Error>,
        control: &mut Control<'_>,
    ) -> Result<HoldReport, Error> {
        let slurmd = self.slurmd();
        if let Some(summary) = exempt::reason(&slurmd, self.adds_checks()) {
            control.log(Level::Info, format_args!("not holding: {summary}"));
            let summary = text::one_line(&summary);
            return Ok(HoldReport {
                decision: Decision::Exempt,
                summary,
                report: None,
                error: None,
            });
        }
        fault.map_or(Ok(()), Err)?;
        let config = arguments::config(self.config_file.as_deref(), &self.arguments)?;
        let plan = Plan::new(&config, &slurmd)?;
        if plan.options.auto && !slurmd.is_expected() {
            control
                .log(Level::Warning, "found no slurmd, so no automatic check runs; add it to PATH");
        }
        let in_slurmd = slurmd.is_this_process();
        let (held, gres_is_stale) = wait(plan, slurmd, control)?;
        if held.starts_slurmd() {
            let marked = marker::write(in_slurmd || held.decision == Decision::Proceeded);
            if let Err(problem) = &marked {
                control
                    .log(Level::Warning, format_args!("{problem}; a restart will be held again"));
            }
            if in_slurmd && gres_is_stale {
                start_slurmd_over(marked.is_ok(), control);
            }
        }
        Ok(held)
    }
}

/// Gives the decision, and whether GRES changed meanwhile. No thread or worker outlives it.
fn wait(
    plan: Plan,
    slurmd: Slurmd,
    control: &mut Control<'_>,
) -> Result<(HoldReport, bool), Error> {
    plan.warnings.iter().for_each(|line| control.log(Level::Warning, line));
    let policy = Policy::new(&plan);
    let mut session = Session::start(plan.checks, slurmd, Goal::ReadyBy(plan.options.timeout))?;
    let mut was_rechecked = false;
    loop {
        let report = session.run(control)?;
        // During a long hold the controller's files may have changed, and slurmd would get those.
        was_rechecked = report.is_ready() && !was_rechecked && session.shared.expire_slurm_files();
        if was_rechecked {
            session.recheck(&["node", "gres"]);
            session.aim_for(policy.goal_for_recheck(&report));
            continue;
        }
        let (next, level, effect) = policy.apply(&report);
        control.log(level, format_args!("{effect}; {report}"));
        match next {
            Next::GoOn(goal) => session.aim_for(goal),
            Next::End(decision) => {
                let summary = report.summary.clone();
                let held = HoldReport { decision, summary, report: Some(report), error: None };
                return Ok((held, session.shared.gres_is_stale()));
            }
        }
    }
}

/// slurmd reads GRES before it loads plugins, and registers what it read. Only a new start makes
/// it read again. That start is exempt from holding, so there is never a second.
fn start_slurmd_over(is_marked: bool, control: &mut Control<'_>) {
    control.log(Level::Info, "GRES changed after slurmd read it; starting slurmd over");
    let Err(error) = sys::launch::start_over((!is_marked).then(marker::stand_in));
    let cause = text::cause(&error);
    control.log(Level::Error, format_args!("cannot start slurmd over: {cause}; it may be drained"));
}
