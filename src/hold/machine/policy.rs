//! What `timeout` and `on_timeout` mean for a report. Times are spans since the checks began.

use std::time::Duration;

use super::GateState;
use crate::config::OnTimeout;
use crate::custom;
use crate::gate::plan::Plan;
use crate::probe::kinds::controller;
use crate::probe::{Kind, NeededToStart};
use crate::report::{CheckReport, CheckSource, Report};

/// The least time between two deadlines during a controller's outage.
const MIN_EXTENSION: Duration = Duration::from_secs(10);
/// A controller that answers within this has cost the other checks no time.
const PROMPT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
pub(crate) struct Policy {
    pub(super) timeout: Duration,
    pub(super) on_timeout: OnTimeout,
    pub(super) resume_reasons: Vec<String>,
    /// The configured checks that cannot pass without Slurm's files.
    pub(super) need_files: Vec<String>,
    /// Whether it is the mounts that wait, and not slurmd.
    pub(super) is_before_mounts: bool,
}

impl Policy {
    pub(crate) fn new(plan: &Plan, is_before_mounts: bool) -> Self {
        let configured = plan.checks.iter().filter(|own| own.spec.source == CheckSource::Config);
        let need_files = configured.filter(|check| check.probe.needs_slurm_files());
        Self {
            timeout: plan.options.timeout,
            // The policy is for the hold of slurmd to apply.
            on_timeout: if is_before_mounts { OnTimeout::Fail } else { plan.options.on_timeout },
            is_before_mounts,
            resume_reasons: plan.options.resume_reasons.clone(),
            need_files: need_files.map(|check| check.spec.name.clone()).collect(),
        }
    }

    /// Leaves time to fetch Slurm's files once more, however near the deadline is.
    pub(super) fn deadline_for_recheck(&self, report: &Report) -> Duration {
        const FETCH_ALLOWANCE: Duration = Duration::from_secs(40);
        self.timeout.max(report.elapsed + FETCH_ALLOWANCE)
    }

    /// Whether the node has nothing yet with which to call a controller.
    pub(super) fn lacks_configuration(&self, gate: &GateState) -> bool {
        holding(&gate.report).any(|check| match check.source {
            CheckSource::Slurm => check.kind == controller::KIND.name,
            _ => !gate.has_files && self.needs_files(check),
        })
    }

    /// Whether a check is waiting for the controller, or for the files that come from it.
    pub(super) fn shows_outage(&self, gate: &GateState) -> bool {
        self.lacks_configuration(gate) || holding(&gate.report).any(|check| self.is_excused(check))
    }

    /// An outage of the controller must not take every node out. So it has no deadline, and the
    /// checks that need the controller's files get their whole time from `last_outage` on.
    pub(super) fn later_deadline(
        &self,
        report: &Report,
        last_outage: Option<Duration>,
    ) -> Option<Duration> {
        let depends = |check: &CheckReport| {
            self.is_excused(check) || check.source == CheckSource::Slurm || self.needs_files(check)
        };
        match last_outage.filter(|_| holding(report).all(depends))? {
            at if at == report.elapsed => Some(at + self.timeout.max(MIN_EXTENSION)),
            at => Some(at + self.timeout).filter(|end| at >= PROMPT && *end > report.elapsed),
        }
    }

    /// Under `fail`, a site that configured a `controller` check itself gets what it asked for.
    fn is_excused(&self, check: &CheckReport) -> bool {
        check.kind == controller::KIND.name
            && (check.source == CheckSource::Slurm || self.on_timeout == OnTimeout::Drain)
    }

    fn needs_files(&self, check: &CheckReport) -> bool {
        check.source == CheckSource::Config && self.need_files.contains(&check.name)
    }
}

pub(super) fn holding(report: &Report) -> impl Iterator<Item = &CheckReport> {
    report.checks.iter().filter(|check| check.holds())
}

/// Whether anything is surely wrong with the node itself.
pub(super) fn blames_node(report: &Report) -> bool {
    holding(report).any(|own| own.source != CheckSource::Guess && own.kind != controller::KIND.name)
}

/// Only this process can run such a check, so a watch would return the node too soon.
pub(super) fn waits_for_custom_check(report: &Report) -> bool {
    holding(report).any(|check| check.kind == custom::KIND.name)
}

/// Whether slurmd would die, or register as invalid.
pub(super) fn would_stop_slurmd(report: &Report, has_gpus: bool) -> bool {
    let mut sure = holding(report).filter(|check| check.source != CheckSource::Guess);
    sure.any(|check| match Kind::named(&check.kind).map(|kind| kind.needed_to_start) {
        Some(NeededToStart::Yes) => true,
        Some(NeededToStart::IfSlurmCountsGpus) => has_gpus,
        Some(NeededToStart::No) | None => false,
    })
}
