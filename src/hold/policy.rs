//! What a hold does when the gate has an answer. Pure.

use std::time::Duration;

use super::Decision;
use crate::config::OnTimeout;
use crate::control::Level;
use crate::gate::Goal;
use crate::plan::{Plan, Rules};
use crate::report::{Outcome, Report};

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
    checks: Vec<Rules>,
}

impl Policy {
    pub(super) fn new(plan: &Plan) -> Self {
        Self {
            timeout: plan.options.timeout,
            on_timeout: plan.options.on_timeout,
            checks: plan.checks.iter().map(|check| check.rules.clone()).collect(),
        }
    }

    /// The next step, and how to announce it.
    pub(super) fn apply(&self, report: &Report) -> (Next, Level, &'static str) {
        use Decision::{Cancelled, Proceeded, Refused, Released};
        use Next::{End, GoOn};
        match (report.outcome, self.on_timeout, self.later_deadline(report)) {
            (Outcome::Ready, ..) => (End(Released), Level::Info, "releasing slurmd"),
            (Outcome::Cancelled, ..) => (End(Cancelled), Level::Info, "ending the hold"),
            (_, OnTimeout::Proceed, _) => {
                (End(Proceeded), Level::Warning, "slurmd starts anyway (on_timeout=proceed)")
            }
            (Outcome::TimedOut, OnTimeout::Fail, Some(deadline)) => (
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
        }
    }

    /// Leaves time to fetch Slurm's files once more, however near the deadline is.
    pub(super) fn goal_for_recheck(&self, report: &Report) -> Goal {
        const FETCH_ALLOWANCE: Duration = Duration::from_secs(40);
        Goal::ReadyBy(self.timeout.max(report.elapsed + FETCH_ALLOWANCE))
    }

    /// An outage of the controller must not leave every node without a slurmd. So the automatic
    /// check for it has no deadline, and the clock of those that need its files starts with it.
    fn later_deadline(&self, report: &Report) -> Option<Duration> {
        let controller = self.checks.iter().position(|r| r.is_implied && r.kind == "controller")?;
        let is_excused = |index: usize| index == controller || self.checks[index].after.is_some();
        let mut checks = report.checks.iter().enumerate();
        if checks.any(|(index, check)| check.holds() && !is_excused(index)) {
            return None;
        }
        match report.checks[controller].ready_after {
            Some(arrival) => Some(arrival + self.timeout).filter(|at| *at > report.elapsed),
            None => Some(report.elapsed + self.timeout.max(MIN_EXTENSION)),
        }
    }
}
