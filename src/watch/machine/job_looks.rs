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
        // No wait ends an event.
        if at >= self.deadline || !look.signs.events.is_empty() {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::look::{AtJob, JobRules};
    use crate::report::{CheckSource, History, State};

    const fn secs(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    const START: Wait = Wait {
        boundary: JobBoundary::Start,
        called_at: secs(100),
        since: secs(100),
        deadline: secs(105),
        is_enforced: true,
        was_drained: false,
    };
    const END: Wait = Wait { boundary: JobBoundary::End, ..START };

    /// A required check, as its last look and the ledger have it.
    struct Check {
        look: Look,
        entry: Entry,
    }

    /// What a [`Progress`] comes to.
    #[derive(Debug, PartialEq, Eq)]
    enum Next {
        GoOn,
        /// For a look that begins then or later.
        WaitFor(Duration),
        /// The same, but the job does not wait.
        Ask(Duration),
        Wait,
        Fault,
    }

    impl Next {
        fn of(progress: &Progress) -> Self {
            match (progress.demands.first(), progress.must_wait) {
                _ if !progress.faults.is_empty() => Self::Fault,
                (Some(demand), true) => Self::WaitFor(demand.since),
                (Some(demand), false) => Self::Ask(demand.since),
                (None, true) => Self::Wait,
                (None, false) => Self::GoOn,
            }
        }
    }

    fn passed(began: u64, at: u64) -> Check {
        let look = Look {
            id: CheckId::new("mount", "a"),
            basis: Basis::Seen,
            need: Need::Stated,
            working_parts: 0,
            definition: None,
            only_reports: false,
            is_settling: false,
            is_boot_only: false,
            signs: Default::default(),
            at: Some(secs(at)),
            began: Some(secs(began)),
            is_running: false,
            job: JobRules { at_job: AtJob::Both, timeout: secs(10), ..JobRules::default() },
        };
        let check = CheckReport {
            name: "mount".to_owned(),
            kind: "mount".to_owned(),
            state: State::Ready,
            message: String::new(),
            cure: None,
            ready_after: None,
            required: true,
            feature: None,
            source: CheckSource::Config,
            warnings: Vec::new(),
            history: History::default(),
        };
        Check { entry: Entry::new(look.id.clone(), check), look }
    }

    fn failed(began: u64, at: u64) -> Check {
        let mut check = passed(began, at);
        check.entry.check.state = State::Waiting;
        check.entry.check.history.failing_since = Some(secs(at));
        check
    }

    impl Check {
        fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
            change(&mut self);
            self
        }

        fn known(self) -> Self {
            self.with(|check| check.entry.fault_since = check.look.at)
        }

        fn only_idle(mut self, interval: u64) -> Self {
            self.look.job = JobRules {
                at_job: AtJob::Only(JobBoundary::End),
                only_idle: true,
                interval: Some(secs(interval)),
                ..self.look.job
            };
            self.entry.last_run = self.look.at;
            self
        }

        fn split(self) -> (Report, Ledger) {
            let report = Report::of(vec![self.entry.check.clone()], Vec::new(), Duration::ZERO);
            (
                Report { looks: vec![self.look], ..report },
                Ledger { entries: vec![self.entry], ..Ledger::default() },
            )
        }

        fn next(self, wait: Wait) -> Next {
            let (report, ledger) = self.split();
            Next::of(&wait.progress(&report, &ledger))
        }

        fn next_while_idle(self) -> Next {
            let (report, ledger) = self.split();
            Next::of(&END.idle_progress(&report, &ledger))
        }
    }

    #[test]
    fn only_a_pass_that_began_after_the_call_vouches_for_the_node() {
        assert_eq!(passed(99, 101).next(START), Next::WaitFor(START.since));
        assert_eq!(passed(100, 101).next(START), Next::GoOn);
    }

    #[test]
    fn a_failure_is_tried_again_until_job_wait_is_over() {
        assert_eq!(failed(98, 99).known().next(START), Next::WaitFor(START.since));
        assert_eq!(failed(100, 101).next(START), Next::WaitFor(secs(101) + RETRY_PAUSE));
        assert_eq!(failed(104, 105).next(START), Next::Fault);
        assert_eq!(failed(90, 105).next(START), Next::Fault, "it has hung since before the call");
        let deadline = secs(101) + RETRY_PAUSE / 2;
        assert_eq!(failed(100, 101).next(Wait { deadline, ..START }), Next::WaitFor(deadline));
    }

    #[test]
    fn a_look_without_an_answer_neither_makes_a_fault_nor_ends_one() {
        let unanswered = || failed(104, 105).with(|check| check.look.basis = Basis::Unknown);
        assert_eq!(unanswered().next(START), Next::GoOn);
        assert_eq!(unanswered().known().next(START), Next::Fault);
    }

    #[test]
    fn a_job_does_not_wait_for_a_check_that_cannot_drain() {
        let changes: [fn(&mut Check); 3] = [
            |check| check.entry.check.required = false,
            |check| check.entry.only_reports = true,
            |check| check.entry.is_excused = true,
        ];
        for change in changes {
            assert_eq!(failed(98, 99).with(change).next(START), Next::Ask(START.since));
            assert_eq!(failed(104, 105).with(change).next(START), Next::GoOn);
        }
        assert_eq!(failed(104, 105).next(Wait { is_enforced: false, ..START }), Next::GoOn);
    }

    #[test]
    fn a_job_waits_for_a_released_check_that_has_parts_left_to_lose() {
        let mut check = failed(98, 99);
        (check.entry.is_excused, check.entry.working_parts) = (true, 7);
        assert_eq!(check.next(START), Next::WaitFor(START.since));
    }

    #[test]
    fn a_check_runs_only_at_its_own_boundary() {
        let check =
            || passed(0, 1).with(|check| check.look.job.at_job = AtJob::Only(JobBoundary::End));
        assert_eq!(
            [check().next(START), check().next(END)],
            [Next::GoOn, Next::WaitFor(END.since)]
        );
    }

    #[test]
    fn the_fault_of_a_drained_node_stops_a_start_and_delays_no_end() {
        let next = |wait| failed(104, 105).known().next(Wait { was_drained: true, ..wait });
        assert_eq!([next(START), next(END)], [Next::Fault, Next::GoOn]);
    }

    #[test]
    fn a_start_waits_for_a_load_test_to_stop_and_asks_for_none() {
        let test = || passed(0, 1).only_idle(0);
        assert_eq!(test().next(START), Next::GoOn);
        assert_eq!(test().with(|check| check.look.is_running = true).next(START), Next::Wait);
    }

    #[test]
    fn a_load_test_is_due_after_its_interval_or_a_failure_unless_it_is_skipped() {
        let due = Next::WaitFor(END.called_at);
        assert_eq!(passed(0, 50).only_idle(51).next_while_idle(), Next::GoOn);
        assert_eq!(passed(0, 50).only_idle(50).next_while_idle(), due);
        assert_eq!(failed(0, 50).only_idle(51).next_while_idle(), due);
        assert_eq!(failed(100, 108).only_idle(51).next_while_idle(), Next::Fault);
        let skipped = passed(0, 50).with(|check| check.entry.check.state = State::Skipped);
        assert_eq!(skipped.only_idle(0).next_while_idle(), Next::GoOn);
    }

    #[test]
    fn a_slow_check_gets_four_times_its_slowest_pass() {
        let patience = |slowest_pass| {
            let Check { look, entry } = passed(0, 1);
            demand(&look, Some(&Entry { slowest_pass, ..entry }), Duration::ZERO).patience
        };
        assert_eq!([2, 3].map(patience), [secs(10), secs(12)]);
    }
}
