//! Which looks one hook still waits for, and what those so far have found. Pure.

use std::time::Duration;

use crate::health::{Entry, Ledger};
use crate::look::job::JobBoundary;
use crate::look::{Basis, CheckId, Demand, Look, Need};
use crate::report::{CheckReport, Report};

/// Between two looks at a check that a hook is waiting to pass.
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A check may take so many times as long as its slowest pass.
const SLOWNESS_FACTOR: u32 = 4;

/// One hook's wait. Times are spans since the boot.
#[derive(Debug, Clone, Copy)]
pub(super) struct Wait {
    pub(super) boundary: JobBoundary,
    pub(super) called_at: Duration,
    /// A look that began earlier vouches for nothing.
    pub(super) since: Duration,
    /// When `job_wait` is over.
    pub(super) deadline: Duration,
    /// Whether a failing check leads to a drain.
    pub(super) is_enforced: bool,
    /// Whether the node had been taken out of service when the hook was called.
    pub(super) was_drained: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Progress {
    pub(super) demands: Vec<Demand>,
    /// Whether the hook needs any of those looks.
    pub(super) must_wait: bool,
    pub(super) has_failure: bool,
    /// The checks that have failed for as long as they may.
    pub(super) faults: Vec<CheckId>,
}

pub(super) fn demand(look: &Look, entry: Option<&Entry>, since: Duration) -> Demand {
    let slowest = Duration::from_secs(entry.map_or(0, |entry| entry.slowest_pass));
    let patience = look.job.timeout.max(slowest.saturating_mul(SLOWNESS_FACTOR));
    Demand { id: look.id.clone(), since, patience }
}

impl Wait {
    /// For all checks but those with `only_idle`, which are not run here.
    pub(super) fn progress(&self, report: &Report, ledger: &Ledger) -> Progress {
        let mut progress = Progress::default();
        let is_start = self.boundary == JobBoundary::Start;
        for (look, check) in report.looks() {
            let entry = ledger.entry(&look.id);
            // It is being cut short.
            progress.must_wait |= is_start && look.job.only_idle && look.is_running;
            let is_known = self.is_fault(entry);
            if !look.job.at_job.has(self.boundary) || (is_known && self.was_drained && !is_start) {
                continue;
            }
            if look.job.only_idle {
                progress.faults.extend((is_known && is_start).then(|| look.id.clone()));
            } else if !self.note_failure(look, entry, &mut progress)
                && look.began.is_none_or(|began| began < self.since)
            {
                progress.demands.push(demand(look, entry, self.since));
                progress.must_wait |= self.is_enforced && matters(look, check, entry);
            }
        }
        progress
    }

    /// For the checks with `only_idle`, at the end of the node's last job. Whatever their answer is
    /// worth, no job may come while they run.
    pub(super) fn idle_progress(&self, report: &Report, ledger: &Ledger) -> Progress {
        let mut progress = Progress::default();
        let is_meant = |look: &&Look| look.job.only_idle && look.job.at_job.has(self.boundary);
        for look in report.looks.iter().filter(is_meant) {
            let entry = ledger.entry(&look.id);
            if look.began.is_some_and(|began| began >= self.called_at) {
                self.note_failure(look, entry, &mut progress);
            } else if is_due(entry, look.job.interval.unwrap_or_default(), self.called_at) {
                progress.demands.push(demand(look, entry, self.called_at));
                progress.must_wait = true;
            }
        }
        progress
    }

    fn is_fault(&self, entry: Option<&Entry>) -> bool {
        self.is_enforced && entry.is_some_and(|entry| entry.counts() && entry.fault_since.is_some())
    }

    /// Says whether the check has failed since the call. A look that hangs may have begun before it,
    /// and one that gives no answer ends no fault.
    fn note_failure(&self, look: &Look, entry: Option<&Entry>, progress: &mut Progress) -> bool {
        let fails = self.is_enforced
            && entry.is_some_and(|entry| entry.counts() && entry.is_failing())
            && (look.basis == Basis::Seen || self.is_fault(entry));
        let Some(at) = look.at.filter(|at| fails && *at >= self.called_at) else {
            return false;
        };
        progress.has_failure = true;
        if at >= self.deadline {
            progress.faults.push(look.id.clone());
        } else {
            progress.demands.push(demand(look, entry, self.deadline.min(at + RETRY_PAUSE)));
            progress.must_wait = true;
        }
        true
    }
}

/// Whether a look could keep the job from the node. A guess may turn out to be required, and a released
/// node may have lost a further part.
fn matters(look: &Look, check: &CheckReport, entry: Option<&Entry>) -> bool {
    match entry {
        Some(entry) => entry.counts() || (entry.is_excused && entry.working_parts > 0),
        None => check.required || look.need == Need::Guessed,
    }
}

/// For a check with `only_idle`. One that is not for this node never is.
pub(super) fn is_due(entry: Option<&Entry>, interval: Duration, now: Duration) -> bool {
    match entry.and_then(|entry| Some((entry, entry.last_run?))) {
        Some((entry, _)) if entry.check.state == crate::report::State::Skipped => false,
        Some((entry, at)) => entry.is_failing() || now >= at.saturating_add(interval),
        None => true,
    }
}
