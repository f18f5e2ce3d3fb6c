//! What a hold does when the gate has an answer. Pure.

use std::time::Duration;

use super::Decision;
use super::schedule::NodeAction;
use crate::config::OnTimeout;
use crate::control::Level;
use crate::gate::Goal;
use crate::gate::plan::Plan;
use crate::probe::kinds::controller;
use crate::probe::{Kind, NeededToStart};
use crate::report::{CheckReport, CheckSource, Outcome, Report, State};

/// The least time between two looks at the deadline during a controller's outage.
const MIN_EXTENSION: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Next {
    End(Decision),
    GoOn(Goal),
}

pub(super) struct Policy {
    timeout: Duration,
    on_timeout: OnTimeout,
    has_given_up: bool,
}

impl Policy {
    pub(super) fn new(plan: &Plan) -> Self {
        Self {
            timeout: plan.options.timeout,
            on_timeout: plan.options.on_timeout,
            has_given_up: false,
        }
    }

    /// The next step, and how to announce it.
    pub(super) fn apply(&mut self, report: &Report) -> (Next, Level, &'static str) {
        use Decision::{Cancelled, Proceeded, Refused, Released};
        use Next::{End, GoOn};
        match (report.outcome, self.on_timeout, self.later_deadline(report)) {
            (Outcome::Ready, ..) => (End(Released), Level::Info, "releasing slurmd"),
            (Outcome::Cancelled, ..) => (End(Cancelled), Level::Info, "ending the hold"),
            (_, OnTimeout::Proceed, _) => {
                (End(Proceeded), Level::Warning, "slurmd starts anyway (on_timeout=proceed)")
            }
            (Outcome::TimedOut, OnTimeout::Fail | OnTimeout::Drain, Some(deadline)) => (
                GoOn(Goal::ReadyBy(deadline)),
                Level::Warning,
                "still holding slurmd, since a late controller is not this node's fault",
            ),
            (_, OnTimeout::Fail, _) => {
                (End(Refused), Level::Error, "slurmd must not start (on_timeout=fail)")
            }
            (_, OnTimeout::Hold, _) => {
                (GoOn(Goal::Ready), Level::Error, "still holding slurmd (on_timeout=hold)")
            }
            (_, OnTimeout::Drain, _) => {
                self.has_given_up = true;
                (GoOn(Goal::Ready), Level::Error, "the node is to be drained (on_timeout=drain)")
            }
        }
    }

    /// Leaves time to fetch Slurm's files once more, however near the deadline is.
    pub(super) fn goal_for_recheck(&self, report: &Report) -> Goal {
        const FETCH_ALLOWANCE: Duration = Duration::from_secs(40);
        Goal::ReadyBy(self.timeout.max(report.elapsed + FETCH_ALLOWANCE))
    }

    /// What to ask of the controller while the checks stand so.
    pub(super) fn action(&self, report: &Report, has_gpus: bool) -> NodeAction {
        let mut holding = report.checks.iter().filter(|check| check.holds());
        let has_failed = holding.clone().any(|check| check.state == State::Failed);
        let is_late = report.elapsed >= self.timeout && self.later_deadline(report).is_none();
        let stops_slurmd =
            |check: &CheckReport| match Kind::named(&check.kind).map(|own| own.needed_to_start) {
                Some(NeededToStart::Yes) => true,
                Some(NeededToStart::IfSlurmCountsGpus) => has_gpus,
                Some(NeededToStart::No) | None => false,
            };
        match self.has_given_up && (has_failed || is_late) {
            false => NodeAction::Announce,
            true if holding.any(stops_slurmd) => NodeAction::DrainAndHold,
            true => NodeAction::DrainAndStart,
        }
    }

    /// Whether the node has nothing yet with which to call a controller.
    pub(super) fn lacks_configuration(&self, report: &Report) -> bool {
        let is_source =
            |check: &CheckReport| is_from_slurm(check) && check.kind == controller::KIND.name;
        report.checks.iter().any(|check| is_source(check) && check.holds())
    }

    /// An outage of the controller must not take every node out. So the check for it has no
    /// deadline, and the clock of those that need its files starts with it. Under `fail`, a site
    /// that configured that check itself gets what it asked for.
    fn later_deadline(&self, report: &Report) -> Option<Duration> {
        let excuses = |check: &CheckReport| {
            check.kind == controller::KIND.name
                && (is_from_slurm(check) || self.on_timeout == OnTimeout::Drain)
        };
        let mut holding = report.checks.iter().filter(|check| check.holds());
        if holding.any(|check| !excuses(check) && !is_from_slurm(check)) {
            return None;
        }
        let controllers = report.checks.iter().filter(|check| excuses(check) && check.required);
        let deadline = |check: &CheckReport| match check.holds() {
            true => Some(report.elapsed + self.timeout.max(MIN_EXTENSION)),
            // A controller that was there from the start has cost the others no time.
            false => {
                Some(check.ready_after.filter(|at| *at >= Duration::from_secs(1))? + self.timeout)
            }
        };
        controllers.filter_map(deadline).max().filter(|at| *at > report.elapsed)
    }
}

fn is_from_slurm(check: &CheckReport) -> bool {
    check.source == CheckSource::Slurm
}
