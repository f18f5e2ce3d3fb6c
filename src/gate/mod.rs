//! Runs checks side by side until they pass together.
//!
//! `plan` lists the checks, `machine` and `check_state` decide, and `runner` carries that out.

mod check_state;
mod hooks_on;
mod machine;
mod pace;
pub(crate) mod plan;
mod runner;
mod running;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use machine::Goal;
pub(crate) use pace::Pace;
pub(crate) use runner::{CANCEL_POLL, Progress, Session};
pub use running::RunningGate;

use crate::config::{Config, Lenient};
use crate::control::Control;
use crate::error::Error;
use crate::gate::plan::Plan;
use crate::look::Occasion;
use crate::report::{Outcome, Report};
use crate::slurm::{SlurmState, Slurmd};
use crate::store::Store;
use crate::sys::locality::ThreadCache;

/// A set of checks, to be run once or waited for. It changes nothing in Slurm.
///
/// It expects what a hold or a watch has seen working on this machine. A gate of the default
/// configuration is also not ready while nodegate keeps the node out for a check that it lacks.
///
/// A gate holds no thread and no descriptor between calls, and may be used from several threads
/// at once.
///
/// ```
/// use nodegate::{Config, Gate, Outcome};
///
/// let config = Config::from_toml(
///     r#"
///     auto = false
///     timeout = "200ms"
///
///     [network]
///     interface = "absent0"
///     "#,
/// )?;
/// let report = Gate::new(&config)?.wait()?;
/// assert_eq!(report.outcome, Outcome::TimedOut);
/// assert!(report.summary.contains("absent0"));
/// # Ok::<(), nodegate::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Gate {
    config: Config,
    observe_slurmd: fn() -> Slurmd,
}

impl Gate {
    /// Fails if a check lacks a key that it needs, or `only` names no check.
    pub fn new(config: &Config) -> Result<Self, Error> {
        Plan::validate(config)?;
        Ok(Self { config: config.clone(), observe_slurmd: Slurmd::observed })
    }

    /// A gate whose checks demand only what `config` says, whatever Slurm's files add.
    #[cfg(feature = "capi")]
    pub(crate) fn apart_from_slurm(config: &Config) -> Result<Self, Error> {
        Ok(Self { observe_slurmd: Slurmd::default, ..Self::new(config)? })
    }

    /// Runs each check once. `settle` does not apply.
    pub fn check(&self) -> Result<Report, Error> {
        self.check_with(&mut Control::new())
    }

    /// [`check`](Self::check), with callbacks and cancellation.
    pub fn check_with(&self, control: &mut Control<'_>) -> Result<Report, Error> {
        self.run(Goal::Once, control)
    }

    /// Waits until all required checks pass together, one fails, or `timeout` passes.
    pub fn wait(&self) -> Result<Report, Error> {
        self.wait_with(&mut Control::new())
    }

    /// [`wait`](Self::wait), with callbacks and cancellation.
    pub fn wait_with(&self, control: &mut Control<'_>) -> Result<Report, Error> {
        self.run(Goal::ReadyBy, control)
    }

    /// Starts a [`wait`](Self::wait) on a thread of its own, and returns at once.
    pub fn start(&self) -> Result<RunningGate, Error> {
        let gate = self.clone();
        RunningGate::start(move |control| gate.wait_with(control))
    }

    fn run(&self, goal: fn(Duration) -> Goal, control: &mut Control<'_>) -> Result<Report, Error> {
        let mounts = ThreadCache::enable();
        let mut store = Store::open();
        Lenient::loss(&self.config, || store.config_copies(None).unwrap_or_default())?;
        let (ledger, known_as) = (&store.state().ledger, store.state().record.known_as.as_ref());
        // A fault is judged under the name that the node had then.
        let slurmd =
            || (self.observe_slurmd)().known_as(known_as.filter(|_| ledger.outage.is_open));
        let config = self.config.clone().on_this_node(slurmd);
        let mut plan = Plan::of(&config, Occasion::Boot, ledger.baseline.clone())?;
        if ledger.occasion == Occasion::Service {
            plan.forgo_guesses();
        }
        plan.warnings.extend(store.state().memory_warnings());
        let timeout = plan.options.timeout;
        // A look is how a configuration is tried out, so it warns of what a hold would run into.
        let (is_look, is_auto) = (matches!(goal(timeout), Goal::Once(_)), plan.options.auto);
        let is_of_the_node = (is_auto || config.is_the_nodes) && config.options.only.is_none();
        let slurm = Arc::new(SlurmState::new(slurmd().at(plan.options.slurmd_path.clone())));
        // The checks may need its descriptor.
        drop(mounts);
        let mut session = Session::sharing(plan, slurm.clone(), goal(timeout))?;
        if is_look && is_auto {
            session.compare_timeout(timeout);
        }
        let mut report = session.run(control)?;
        if config.is_the_nodes {
            store.refresh();
            store.state().ledger.show_in(&mut report, config.options.only.is_none());
            // A dead slurmd is only a warning here, since the caller may be asking whether to start it.
            report
                .warnings
                .extend(store.state().slurmd.fault.iter().map(|fault| fault.message.clone()));
        }
        if is_look && is_of_the_node && report.outcome != Outcome::Cancelled {
            hooks_on::show_in(&mut report, &slurm);
        }
        Ok(report)
    }
}
