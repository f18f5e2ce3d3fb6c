//! Holding a slurmd: a wait, with rules for when not to wait and for what follows the deadline.

mod config;
mod decision;
mod exempt;
mod fabric;
mod machine;
mod policy;
mod recorder;
mod runner;
mod stage;
mod stop;
mod system;
mod systemd;

use std::path::PathBuf;
use std::time::Duration;

pub(crate) use config::read as read_config;
pub use decision::HoldReport;
#[cfg(test)]
pub(crate) use machine::{GateState, Steering};
pub(crate) use policy::{Held, Policy};
pub(crate) use recorder::Recorder;
pub(crate) use runner::Runner;
#[cfg(test)]
pub(crate) use runner::Surroundings;
use stage::Stage;
pub use stop::mark_stopped;
use system::System;
use systemd::Notifier;

use crate::config::{Config, Invocation};
use crate::control::{Control, Level};
use crate::custom::CustomCheck;
use crate::error::Error;
use crate::gate::plan::Plan;
use crate::gate::{Goal, Session};
use crate::health::{self, NodeFeature};
use crate::look::{Baseline, Occasion};
use crate::report::{CheckReport, CheckSource, Decision};
use crate::slurm::{NodeIdentity, SlurmState, Slurmd};
use crate::store::Store;
use crate::store::marker::{self, ReleasedStage};
use crate::{jitter, sys, text};

/// Keeps slurmd from registering until the node is ready.
///
/// It shows the cause on the controller, to systemd and in `/run/nodegate/status.json`.
///
/// It never holds a slurmd that is reconfiguring, has running jobs or was already released
/// in this boot, nor while `/etc/nodegate/disable` exists. A bad configuration loses only what is
/// broken, and a fault in nodegate lets slurmd start. Both are logged, and with `on_error=fail` among
/// the arguments, both stop slurmd.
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
    invocation: Invocation,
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
        Self { stage, invocation: Invocation::default(), checks: Vec::new() }
    }

    /// Reads this file in place of the default one.
    #[must_use]
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.invocation.config_file = Some(path.into());
        self
    }

    /// Adds `config=FILE`, `on_error=fail`, or whatever [`Config::set`](crate::Config::set) takes.
    #[must_use]
    pub fn arguments(mut self, arguments: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.invocation.arguments.extend(text::owned(arguments));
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
        let result = Error::catching(|| match self.stage {
            Stage::BeforeMounts => Ok(self.wait_for_fabric(fault, control)),
            _ => Ok(self.hold_slurmd(fault, control)),
        });
        result.unwrap_or_else(|error| self.faulted(error, control))
    }

    /// Runs once, for at most five seconds, the checks that have a `feature`. The rules
    /// against holding do not apply.
    pub fn features(&self, control: &mut Control<'_>) -> Result<Vec<NodeFeature>, Error> {
        const LIMIT: Duration = Duration::from_secs(5);
        let slurmd = self.stage.slurmd();
        let mut plan =
            Plan::new(&self.config(&Store::open())?.on_this_node(|| self.stage.slurmd()))?;
        plan.retain(|check| check.feature.is_some());
        let mut session = Session::new(plan, slurmd, Goal::Once(LIMIT))?;
        Ok(health::features_of(&session.run(control)?.checks))
    }

    /// Ends the hold for a fault that is ours and not the node's.
    fn faulted(&self, error: Error, control: &mut Control<'_>) -> HoldReport {
        let (decision, effect) = match self.invocation.fails_on_error() {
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
        let has_arguments = self.invocation != Invocation::default() || !self.checks.is_empty();
        exempt::reason(slurmd, self.stage.settled_by(has_arguments))
    }

    fn recorder(&self, store: Store, held: Held, slurmd: &Slurmd) -> Recorder {
        let invocation =
            Invocation { slurmd_options: slurmd.arguments.clone(), ..self.invocation.portable() };
        let is_later_stage = marker::read().is_some_and(|release| release < ReleasedStage::Final);
        Recorder::new(store, invocation, held, is_later_stage)
    }

    fn hold_slurmd(&self, fault: Option<Error>, control: &mut Control<'_>) -> HoldReport {
        let slurmd = self.stage.slurmd();
        if let Some(summary) = self.exemption_of(&slurmd) {
            control.log(Level::Info, format_args!("not holding: {summary}"));
            let held = HoldReport::exempt(&summary);
            if !slurmd.options.prints_and_exits {
                self.show_exemption(&held, &slurmd, control);
            }
            return held;
        }
        let in_slurmd = slurmd.is_this_process();
        let (held, gres_is_stale) = self.hold(Held::Slurmd, slurmd, fault, control);
        if held.starts_slurmd() && held.error.is_none() {
            let is_ready = held.decision == Decision::Released;
            let marked = marker::write(if is_ready {
                self.stage.released_stage()
            } else {
                ReleasedStage::Final
            });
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
    fn hold(
        &self,
        what: Held,
        slurmd: Slurmd,
        fault: Option<Error>,
        control: &mut Control<'_>,
    ) -> (HoldReport, bool) {
        // For the store and the file `disable`.
        let _mounts = sys::locality::ThreadCache::enable();
        let (mut recorder, mut notifier) =
            (self.recorder(Store::open(), what, &slurmd), Notifier::open());
        let result = Error::catching(|| {
            fault.map_or(Ok(()), Err)?;
            self.wait(what, slurmd, &mut recorder, &mut notifier, control)
        });
        let (held, is_stale) = result.unwrap_or_else(|error| (self.faulted(error, control), false));
        recorder.close(&held, control);
        if let Some(notifier) = notifier.as_mut().filter(|_| held.starts_slurmd()) {
            notifier.show("", held.report.as_ref().map_or(Duration::ZERO, |report| report.elapsed));
        }
        (held, is_stale)
    }

    /// A node may get its name and its slurm.conf only during the hold. If other overrides then turn
    /// out to be for it, the hold starts over with those, on the same clock. So it does if the record
    /// adds to the baseline.
    fn wait(
        &self,
        what: Held,
        mut slurmd: Slurmd,
        recorder: &mut Recorder,
        notifier: &mut Option<Notifier>,
        control: &mut Control<'_>,
    ) -> Result<(HoldReport, bool), Error> {
        let general = self.config_to_hold_by(&recorder.store, control)?;
        let (mut node, mut spent) =
            (general.identify(|| self.stage.slurmd()), recorder.fabric_wait);
        loop {
            let config =
                node.as_ref().map_or_else(|| general.clone(), |node| general.on_node(node));
            let config = config.without_bad_only(Plan::validate);
            let mut plan = self.plan(&config, recorder.ledger().baseline.clone())?;
            plan.excuse(&Vec::from_iter(recorder.ledger().excused().map(|entry| entry.id.clone())));
            plan.warnings.extend(recorder.state.memory_warnings());
            recorder.take_config(&config);
            let recalls = recorder.ledger().recalls;
            let mut policy = Policy::new(&plan.options, need_files(&plan), what);
            policy.runs_all_checks &= self.stage != Stage::BeforeGres;
            let mut runner =
                Runner::new(policy, !self.checks.is_empty(), recorder, jitter::generator());
            let mut system = System::new(plan, slurmd, spent)?;
            let needs_other_plan = |node: &mut NodeIdentity, slurm: &SlurmState| {
                learn_identity(node, slurm) && general.on_node(node).gate != config.gate
            };
            let news = loop {
                let ending = runner.turn(recorder, &mut system, control)?;
                let report = runner.report().expect("each turn has one");
                spent = report.elapsed;
                if node.as_mut().is_some_and(|node| needs_other_plan(node, &system.slurm)) {
                    break "the node is known now; taking the overrides that are for it";
                }
                if recorder.ledger().recalls != recalls {
                    break "the node's record says what it had before this boot; expecting that";
                }
                if let Some(held) = ending {
                    return Ok((held, system.session.needs_restart()));
                }
                if let Some(notifier) = notifier {
                    let is_held = report.checks.iter().any(CheckReport::holds);
                    let line = if is_held {
                        format!("nodegate: {}", report.summary)
                    } else {
                        String::new()
                    };
                    notifier.show(&line, report.elapsed);
                }
                system.wait(runner.is_checking());
            };
            control.log(Level::Info, news);
            slurmd = self.stage.slurmd();
        }
    }

    /// Keeps the status and the metrics from saying that slurmd is held, was refused, or has stopped.
    fn show_exemption(&self, held: &HoldReport, slurmd: &Slurmd, control: &mut Control<'_>) {
        let mut store = Store::open();
        let state = store.state();
        // A later stage, or a restart, has nothing to add to a release whose status was not written.
        let stands = match &state.hold {
            Some(hold) => hold.is_running || hold.has_started_slurmd(),
            None => state.watch.is_some() || marker::read().is_some(),
        };
        if stands {
            if state.slurmd.ends_with_start() {
                let config = self.config(&store).unwrap_or_default();
                store.metrics_file =
                    config.on_this_node(|| self.stage.slurmd()).options.metrics_file;
                store.update(|state| state.set_slurmd_fault(None));
            }
            return;
        }
        let mut recorder = self.recorder(store, Held::Slurmd, slurmd);
        if let Ok(config) = self.config(&recorder.store) {
            recorder.take_config(&config.on_this_node(|| self.stage.slurmd()));
        }
        recorder.close(held, control);
    }

    fn plan(&self, config: &Config, baseline: Baseline) -> Result<Plan, Error> {
        let mut plan = Plan::of(config, Occasion::Boot, baseline)?;
        plan.retain(|check| self.stage.runs(check));
        if !nix::unistd::geteuid().is_root() {
            let line = "a hold needs root or SlurmUser to drain the node, and may never end \
                        without; to try the checks out, use `nodegate wait`";
            plan.warnings.push(line.to_owned());
        }
        Ok(plan)
    }
}

/// The configured checks that cannot pass without Slurm's files.
fn need_files(plan: &Plan) -> Vec<String> {
    let configured = plan.checks.iter().filter(|check| check.spec.source == CheckSource::Config);
    let needing = configured.filter(|check| check.probe.needs_slurm_files());
    needing.map(|check| check.spec.name.clone()).collect()
}

/// Says whether the node has got another name, or its slurm.conf.
fn learn_identity(node: &mut NodeIdentity, slurm: &SlurmState) -> bool {
    let mut new = NodeIdentity::of(&slurm.slurmd, slurm.last_parsed().as_deref());
    new.record = new.record.or(node.record.clone().filter(|_| new.names == node.names));
    std::mem::replace(node, new) != *node
}

/// slurmd reads its files before it calls us, and registers what it read. Only a new start makes
/// it read again. This stage is exempt in that start, so it does so once at most.
fn start_slurmd_over(is_marked: bool, control: &mut Control<'_>) {
    control.log(Level::Info, "the node may have changed since slurmd looked; starting slurmd over");
    let Err(error) = sys::launch::start_over((!is_marked).then(marker::as_variable));
    let cause = text::cause(&error);
    control.log(Level::Error, format_args!("cannot start slurmd over: {cause}; it may be drained"));
}
