//! What `timeout` and `on_timeout` mean for a report. Times are spans since the checks began.

use std::time::Duration;

use super::machine::GateState;
use crate::config::{GateOptions, OnTimeout};
use crate::custom;
use crate::health::{self, Cause};
use crate::look::{Basis, Look, Need};
use crate::probe::kinds::controller;
use crate::probe::{Kind, NeededToStart};
use crate::report::{CheckReport, CheckSource, Report};

/// The least time between two deadlines during a controller's outage.
const MIN_EXTENSION: Duration = Duration::from_secs(10);
/// A controller that answers within this has cost the other checks no time.
const PROMPT: Duration = Duration::from_secs(1);

/// What is kept waiting.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Held {
    Slurmd,
    /// Those that need the fabric. They have no job, and `on_timeout` is not theirs to apply.
    Mounts,
}

impl Held {
    pub(super) fn when_ready(self) -> &'static str {
        match self {
            Self::Slurmd => "releasing slurmd",
            Self::Mounts => "the mounts may begin",
        }
    }

    pub(super) fn when_refused(self) -> &'static str {
        match self {
            Self::Slurmd => "slurmd must not start (on_timeout=fail)",
            Self::Mounts => "the mounts are tried without the fabric",
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Policy {
    pub(super) held: Held,
    pub(super) runs_all_checks: bool,
    pub(super) timeout: Duration,
    pub(super) on_timeout: OnTimeout,
    pub(super) health: health::Policy,
    pub(super) resume_reasons: Vec<String>,
    /// The configured checks that cannot pass without Slurm's files.
    pub(super) need_files: Vec<String>,
}

impl Policy {
    pub(crate) fn new(options: &GateOptions, need_files: Vec<String>, held: Held) -> Self {
        Self {
            held,
            runs_all_checks: held == Held::Slurmd,
            timeout: options.timeout,
            on_timeout: if held == Held::Mounts { OnTimeout::Fail } else { options.on_timeout },
            health: health::Policy::of(options),
            resume_reasons: options.resume_reasons.clone(),
            need_files,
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

/// Leaves out checks that have yet to answer, if another has. On a busy node they pass a moment
/// later, which would cost a second write.
pub(super) fn cause(report: &Report) -> Cause {
    let has_answered = |check: &CheckReport| check.history.first_run.is_some();
    let any_has = holding(report).any(has_answered);
    let holding_looks = report.looks().filter(|(_, check)| check.holds());
    Cause::of(holding(report).filter(|check| !any_has || has_answered(check)))
        .expecting(holding_looks.filter_map(|(look, _)| look.need.expected()))
}

/// The checks that hold the node for more than trouble of nodegate's own.
fn really_holding<'a>(
    report: &'a Report,
    ledger: &'a health::Ledger,
) -> impl Iterator<Item = (&'a Look, &'a CheckReport)> {
    report.looks().filter(|(look, check)| {
        let is_known = ledger.entry(&look.id).is_some_and(health::Entry::is_failing);
        let is_ours = look.basis == Basis::Unknown && !check.warnings.is_empty() && !is_known;
        check.holds() && !is_ours
    })
}

/// Whether all that holds the node is trouble of nodegate's own.
pub(super) fn is_only_unknown(report: &Report, ledger: &health::Ledger) -> bool {
    really_holding(report, ledger).next().is_none()
}

/// Whether anything is surely wrong with the node itself.
pub(super) fn blames_node(report: &Report, ledger: &health::Ledger) -> bool {
    really_holding(report, ledger)
        .any(|(look, check)| look.need != Need::Guessed && check.kind != controller::KIND.name)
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
