//! Holding a slurmd: a wait, with rules for when not to wait and for what follows the deadline.

mod arguments;
mod decision;
mod exempt;
mod features;
mod machine;
pub(crate) mod marks;
mod recovery;
mod runner;
mod scontrol_thread;
mod stage;
mod status;
mod stop;

use std::path::PathBuf;
use std::time::Duration;

pub use decision::{Decision, HoldReport};
pub use features::NodeFeature;
pub use recovery::{Recovery, RecoveryOutcome, RecoveryReport};
use runner::{Ending, HoldRunner};
use stage::Stage;
use status::HoldArguments;
pub use status::HoldStatus;
use status::marker::{self, ReleasedStage};
use status::writer::StatusWriter;
pub use stop::mark_stopped;

use crate::config::Config;
use crate::control::{Control, Level};
use crate::custom::CustomCheck;
use crate::error::Error;
use crate::gate::plan::Plan;
use crate::gate::{Goal, Session};
use crate::slurm::{NodeIdentity, SlurmState, Slurmd};
use crate::{sys, text};

/// Keeps slurmd from registering until the node is ready.
///
/// It shows the cause on the controller, to systemd and in `/run/nodegate/status.json`.
///
/// It never holds a slurmd that is reconfiguring, has running jobs or was already released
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
    checks: Vec<CustomCheck>,
}

impl Hold {
    /// For a slurmd that is about to be started with these options.
    pub fn before_start(slurmd_options: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self::at(Stage::BeforeStart(text::owned(slurmd_options).collect()))
    }

    /// For mounts that need the fabric, and that slurmd comes after. It runs only the `rdma` checks,
    /// shows their cause as any hold does, and never drains. The time that it takes counts towards
    /// the timeout of slurmd's own hold.
    ///
    /// [`HoldReport::starts_slurmd`] is false if the fabric did not come.
    pub fn before_mounts() -> Self {
        Self::at(Stage::BeforeMounts)
    }

    /// For the slurmd that calls this before it finds or fetches its configuration.
    pub fn before_fetch() -> Self {
        Self::at(Stage::BeforeFetch)
    }

    /// For the slurmd that calls this with slurm.conf loaded, before it reads GRES. Runs only the
    /// `node`, `gres` and `gpu` checks, and may start slurmd over as [`in_plugin`](Self::in_plugin)
    /// does.
    pub fn before_gres() -> Self {
        Self::at(Stage::BeforeGres)
    }

    /// For the slurmd that has loaded this code as a plugin.
    ///
    /// If its GRES changes during the hold, [`run`](Self::run) does not return: it executes slurmd
    /// anew, once at most, with its original arguments and environment.
    pub fn in_plugin() -> Self {
        Self::at(Stage::InPlugin)
    }

    fn at(stage: Stage) -> Self {
        Self { stage, config_file: None, arguments: Vec::new(), checks: Vec::new() }
    }

    /// Reads this file in place of the default one.
    #[must_use]
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.config_file = Some(path.into());
        self
    }

    /// Adds `config=FILE`, `on_error=fail`, or whatever [`Config::set`](crate::Config::set) takes.
    #[must_use]
    pub fn arguments(mut self, arguments: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.arguments.extend(text::owned(arguments));
        self
    }

    /// Adds a check of the program's own.
    ///
    /// `nodegate watch` cannot run it. So if it has not passed at the deadline, the `drain` policy
    /// drains the node and goes on holding slurmd.
    #[must_use]
    pub fn check(mut self, check: CustomCheck) -> Self {
        self.checks.push(check);
        self
    }

    /// Blocks until slurmd may start or must not. Every decision is logged through `control`.
    pub fn run(&self, control: &mut Control<'_>) -> HoldReport {
        self.run_unless(None, control)
    }

    /// [`run`](Self::run), for a caller that may have found a fault in the arguments already.
    pub(crate) fn run_unless(&self, fault: Option<Error>, control: &mut Control<'_>) -> HoldReport {
        let result = Error::catching(|| Ok(self.try_run(fault, control)));
        result.unwrap_or_else(|error| self.faulted(error, control))
    }

    /// Runs once, for at most five seconds, the checks that have a `feature`. The rules
    /// against holding do not apply.
    pub fn features(&self, control: &mut Control<'_>) -> Result<Vec<NodeFeature>, Error> {
        const LIMIT: Duration = Duration::from_secs(5);
        let slurmd = self.stage.slurmd();
        let mut plan = Plan::new(&self.config()?.on_this_node(|| self.stage.slurmd()))?;
        plan.retain(|check| check.feature.is_some());
        let mut session = Session::new(plan, slurmd, Goal::Once(LIMIT))?;
        Ok(features::of(&session.run(control)?.checks))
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
        self.exemption_of(&self.stage.slurmd())
    }

    fn exemption_of(&self, slurmd: &Slurmd) -> Option<String> {
        let has_arguments =
            !(self.arguments.is_empty() && self.config_file.is_none() && self.checks.is_empty());
        exempt::reason(slurmd, self.stage.settled_by(has_arguments))
    }

    fn invocation(&self, slurmd: &Slurmd) -> HoldArguments {
        let file = arguments::config_file(self.config_file.as_deref(), &self.arguments);
        HoldArguments {
            config_file: file.and_then(|path| std::path::absolute(path).ok()),
            arguments: arguments::for_config(&self.arguments).cloned().collect(),
            slurmd_options: slurmd.arguments.clone(),
        }
    }

    fn try_run(&self, fault: Option<Error>, control: &mut Control<'_>) -> HoldReport {
        let slurmd = self.stage.slurmd();
        let is_before_mounts = self.stage == Stage::BeforeMounts;
        let exemption = self.exemption_of(&slurmd);
        let is_held = || HoldStatus::read().is_ok_and(|own| own.is_some_and(|own| own.is_running));
        if is_before_mounts
            && (exemption.is_some() || is_held())
            && exempt::disabling_file().is_none()
        {
            return self
                .only_wait(slurmd, control)
                .unwrap_or_else(|own| self.faulted(own, control));
        }
        if let Some(summary) = exemption {
            control.log(Level::Info, format_args!("not holding: {summary}"));
            let held = HoldReport::exempt(&summary);
            if !slurmd.options.prints_and_exits && !is_before_mounts {
                self.show_exemption(&held, &slurmd, control);
            }
            return held;
        }
        let in_slurmd = slurmd.is_this_process();
        let mut writer = StatusWriter::new(self.invocation(&slurmd), is_before_mounts);
        let result = Error::catching(|| {
            fault.map_or(Ok(()), Err)?;
            self.hold(slurmd, &mut writer, control)
        });
        let (held, gres_is_stale) =
            result.unwrap_or_else(|error| (self.faulted(error, control), false));
        writer.close(&held, control);
        if held.starts_slurmd() && held.error.is_none() && !is_before_mounts {
            let is_ready = held.decision == Decision::Released;
            let marked =
                marker::write(if is_ready { self.stage.release() } else { ReleasedStage::Final });
            if let Err(problem) = &marked {
                control
                    .log(Level::Warning, format_args!("{problem}; a restart will be held again"));
            }
            if in_slurmd && gres_is_stale {
                start_slurmd_over(marked.is_ok(), control);
            }
        }
        held
    }

    /// Gives the decision, and whether what slurmd has read changed meanwhile.
    ///
    /// A node may get its name and its slurm.conf only during the hold. If other overrides then turn
    /// out to be for it, the hold starts over with those, on the same clock.
    fn hold(
        &self,
        mut slurmd: Slurmd,
        writer: &mut StatusWriter,
        control: &mut Control<'_>,
    ) -> Result<(HoldReport, bool), Error> {
        let config = self.config()?;
        let (mut node, mut spent) = (config.identify(|| self.stage.slurmd()), writer.fabric_wait);
        loop {
            let own = node.as_ref().map_or_else(|| config.clone(), |node| config.on_node(node));
            let mut plan = self.plan(&own)?;
            plan.excuse(writer.history().excused());
            writer.metrics_file.clone_from(&plan.options.metrics_file);
            let needs_other_plan = |slurm: &SlurmState| {
                let old = node.as_mut()?;
                let mut new = NodeIdentity::of(&slurm.slurmd, slurm.last_parsed().as_deref());
                new.record = new.record.or(old.record.clone().filter(|_| new.names == old.names));
                let has_changed = std::mem::replace(old, new.clone()) != new;
                (has_changed && config.on_node(&new).gate != own.gate).then_some(new)
            };
            let runner =
                HoldRunner::new(plan, slurmd, self.stage == Stage::BeforeMounts, spent, writer)?;
            match runner.run(needs_other_plan, control)? {
                Ending::Decided(held, is_stale) => return Ok((*held, is_stale)),
                Ending::Identified(new, elapsed) => (node, spent) = (Some(*new), elapsed),
            }
            control.log(Level::Info, "the node is known now; taking the overrides that are for it");
            slurmd = self.stage.slurmd();
        }
    }

    /// For a wait before the mounts that comes too late to touch the record or the status.
    fn only_wait(&self, slurmd: Slurmd, control: &mut Control<'_>) -> Result<HoldReport, Error> {
        let plan = self.plan(&self.config()?.on_this_node(|| self.stage.slurmd()))?;
        let goal = Goal::ReadyBy(plan.options.timeout);
        let report = Session::new(plan, slurmd, goal)?.run(control)?;
        let decision = if report.is_ready() { Decision::Released } else { Decision::Refused };
        Ok(HoldReport::checked(decision, report))
    }

    fn config(&self) -> Result<Config, Error> {
        let mut config = arguments::config(self.config_file.as_deref(), &self.arguments)?;
        config.add_checks(&self.checks)?;
        Ok(config)
    }

    /// Keeps the status and the metrics from saying that slurmd is held, or was refused.
    fn show_exemption(&self, held: &HoldReport, slurmd: &Slurmd, control: &mut Control<'_>) {
        let stands =
            |own: HoldStatus| own.is_running || own.decision.is_some_and(Decision::starts_slurmd);
        // A later stage, or a restart, has nothing to add to a release whose status was not written.
        if HoldStatus::read().ok().flatten().map_or_else(|| marker::read().is_some(), stands) {
            return;
        }
        let mut writer = StatusWriter::new(self.invocation(slurmd), false);
        let config = self.config().map(|config| config.on_this_node(|| self.stage.slurmd()));
        writer.metrics_file = config.ok().and_then(|config| config.options.metrics_file);
        writer.close(held, control);
    }

    fn plan(&self, config: &Config) -> Result<Plan, Error> {
        let mut plan = Plan::new(config)?;
        plan.retain(|check| self.stage.runs(check));
        if !nix::unistd::geteuid().is_root() {
            let line = "a hold needs root or SlurmUser to drain the node, and may never end \
                        without; to try the checks out, use `nodegate wait`";
            plan.warnings.push(line.to_owned());
        }
        Ok(plan)
    }
}

/// slurmd reads its files before it calls us, and registers what it read. Only a new start makes
/// it read again. This stage is exempt in that start, so it does so once at most.
fn start_slurmd_over(is_marked: bool, control: &mut Control<'_>) {
    control.log(Level::Info, "GRES or TmpFS changed after slurmd looked; starting slurmd over");
    let Err(error) = sys::launch::start_over((!is_marked).then(marker::as_variable));
    let cause = text::cause(&error);
    control.log(Level::Error, format_args!("cannot start slurmd over: {cause}; it may be drained"));
}
