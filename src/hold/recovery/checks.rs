//! The checks that a watch runs: in rounds during the boot, and without end after it.

use std::time::Duration;

use crate::config::Config;
use crate::control::Control;
use crate::error::Error;
use crate::gate::plan::Plan;
use crate::gate::{Goal, Pace, Progress, Session};
use crate::hold::machine::{Input, Mode};
use crate::hold::status::HoldStatus;
use crate::jitter;
use crate::probe::kinds::controller;
use crate::report::Report;
use crate::slurm::Slurmd;

const ROUND_TIMEOUT: Duration = Duration::from_secs(60);

/// What checks are started with.
pub(super) struct Setup<'a> {
    pub(super) config: &'a Config,
    pub(super) config_fault: Option<&'a str>,
    pub(super) slurmd_options: &'a [String],
    pub(super) mode: Mode,
    pub(super) time_left: Option<Duration>,
}

/// A node that stays broken for days costs one run of each check a round. Only if they all pass is
/// `settle` waited for.
pub(super) struct Round {
    session: Session,
    is_settling: bool,
    may_fetch: bool,
}

impl Round {
    pub(super) fn begin(
        setup: &Setup<'_>,
        is_settling: bool,
        may_fetch: bool,
    ) -> Result<Self, Error> {
        let mut plan = Plan::new(setup.config)?;
        if let Ok(Some(status)) = HoldStatus::read() {
            plan.excuse(status.history.excused());
        }
        plan.retain(|check| check.required && check.holds_until.is_none());
        if setup.mode == Mode::Watch {
            // It would blame the node for an outage, and the calls show one anyway.
            plan.retain(|check| check.kind.name != controller::KIND.name);
        }
        plan.warnings.extend(setup.config_fault.map(str::to_owned));
        let settle = plan.checks.iter().map(|check| check.spec.settle).max().unwrap_or_default();
        let limit = (ROUND_TIMEOUT + settle).min(setup.time_left.unwrap_or(Duration::MAX));
        let goal = if is_settling { Goal::ReadyBy(limit) } else { Goal::Once(limit) };
        let slurmd = if may_fetch { Slurmd::to_be_started } else { Slurmd::running };
        let mut slurmd = slurmd(setup.slurmd_options);
        slurmd.is_watched = setup.mode == Mode::Watch;
        Ok(Self { session: Session::new(plan, slurmd, goal)?, is_settling, may_fetch })
    }

    /// Waits a moment at most. `None` until the round is over.
    pub(super) fn advance(
        &mut self,
        setup: &Setup<'_>,
        control: &Control<'_>,
    ) -> Result<Option<Report>, Error> {
        match self.session.advance(None, &mut control.quiet())? {
            Progress::Done(report) if report.is_ready() && !self.is_settling => {
                *self = Self::begin(setup, true, self.may_fetch)?;
                Ok(None)
            }
            Progress::Done(report) => Ok(Some(report)),
            Progress::SoFar(_) => Ok(None),
        }
    }
}

pub(super) struct Followed(Session);

impl Followed {
    /// No check may take longer than `max_timeout`.
    pub(super) fn begin(setup: &Setup<'_>, max_timeout: Duration) -> Result<Self, Error> {
        let worked = HoldStatus::read().ok().flatten().map(|own| own.worked).unwrap_or_default();
        let mut plan = Plan::after_boot(setup.config, worked)?;
        for check in &mut plan.checks {
            check.spec.timeout = check.spec.timeout.min(max_timeout);
        }
        let goal = Goal::Follow(Pace::new(&plan.options.watch, &mut jitter::generator()));
        Session::new(plan, Slurmd::running(setup.slurmd_options), goal).map(Self)
    }

    /// Waits for a check to answer, but no longer than `timeout`.
    pub(super) fn advance(
        &mut self,
        timeout: Duration,
        control: &mut Control<'_>,
    ) -> Result<Input, Error> {
        Ok(match self.0.advance_within(timeout, control)? {
            Progress::SoFar(report) => Input::Followed(report),
            Progress::Done(_) => Input::Time,
        })
    }
}
