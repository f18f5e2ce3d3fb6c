//! Holding a slurmd: a wait, with rules for when not to wait and for what follows the deadline.

mod arguments;
mod decision;
mod exempt;

use std::path::PathBuf;

pub use decision::{Decision, HoldReport};

use crate::config::OnTimeout;
use crate::control::{Control, Level};
use crate::error::Error;
use crate::gate::{Goal, Session};
use crate::plan::Plan;
use crate::report::{Outcome, Report};
use crate::slurm::{Options, Slurmd};
use crate::text;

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

    fn try_run(
        &self,
        fault: Option<Error>,
        control: &mut Control<'_>,
    ) -> Result<HoldReport, Error> {
        let slurmd = match &self.stage {
            Stage::BeforeStart(options) => Slurmd::to_be_started(options.clone()),
            Stage::InPlugin => Slurmd::this_process(),
        };
        if let Some(summary) = exempt::reason(&slurmd) {
            control.log(Level::Info, format_args!("not holding: {summary}"));
            return Ok(HoldReport {
                decision: Decision::Exempt,
                summary: text::one_line(&summary),
                report: None,
                error: None,
            });
        }
        fault.map_or(Ok(()), Err)?;
        let config = arguments::config(self.config_file.as_deref(), &self.arguments)?;
        let report = wait(Plan::new(&config, &slurmd)?, slurmd, control)?;
        if report.starts_slurmd()
            && let Err((marker, error)) = exempt::mark_released()
        {
            let cause = text::cause(&error);
            let line = format_args!("cannot write {marker}: {cause}; a restart will be held again");
            control.log(Level::Warning, line);
        }
        Ok(report)
    }
}

fn wait(plan: Plan, slurmd: Slurmd, control: &mut Control<'_>) -> Result<HoldReport, Error> {
    plan.warnings.iter().for_each(|line| control.log(Level::Warning, line));
    let mut session = Session::start(plan.checks, slurmd, Goal::ReadyBy(plan.options.timeout))?;
    loop {
        let report = session.run(control)?;
        let (decision, level, effect) = decide(&report, plan.options.on_timeout);
        control.log(level, format_args!("{effect}; {report}"));
        match decision {
            Some(decision) => {
                return Ok(HoldReport {
                    decision,
                    summary: report.summary.clone(),
                    report: Some(report),
                    error: None,
                });
            }
            None => session.aim_for(Goal::Ready),
        }
    }
}

/// The decision, or `None` to go on holding, and how to announce it.
fn decide(report: &Report, policy: OnTimeout) -> (Option<Decision>, Level, &'static str) {
    use Decision::{Cancelled, Proceeded, Refused, Released};
    match (report.outcome, policy) {
        (Outcome::Ready, _) => (Some(Released), Level::Info, "releasing slurmd"),
        (Outcome::Cancelled, _) => (Some(Cancelled), Level::Info, "ending the hold"),
        (_, OnTimeout::Proceed) => {
            (Some(Proceeded), Level::Warning, "slurmd starts anyway (on_timeout=proceed)")
        }
        (_, OnTimeout::Fail) => {
            (Some(Refused), Level::Error, "slurmd must not start (on_timeout=fail)")
        }
        (_, OnTimeout::Hold) => (None, Level::Error, "still holding slurmd (on_timeout=hold)"),
    }
}
