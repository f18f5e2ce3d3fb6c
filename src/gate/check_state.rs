//! One check's history, and when it looks next. Pure: times are spans since the call began.

use std::time::Duration;

use fastrand::Rng;

use super::pace::Pace;
use super::plan::CheckSpec;
use crate::look::{Basis, Demand, JobRules, Look, Need};
use crate::probe::{Retry, Verdict, Watched};
use crate::report::{CheckReport, History, State};
use crate::{jitter, text};

const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// The least time between two remote looks that hints bring on.
const REMOTE_GAP: Duration = Duration::from_millis(100);
/// How often a local check that passes looks, until the look before release.
const WHILE_PASSING: Duration = Duration::from_secs(1);
const LOCAL_GAP: Duration = Duration::from_millis(5);
/// The least time between two looks that events bring on in a watch.
const EVENT_GAP: Duration = Duration::from_millis(100);
const NO_ANSWER_YET: &str = "no answer yet";
const MAX_PASSING_SPANS: usize = 16;
/// How long after its limit a look is reported as not answering.
const OVERDUE_GRACE: Duration = Duration::from_millis(100);

/// Something changed that may change a verdict.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Hint {
    /// To any link, address, route or mount. Most such changes have nothing to do with the check.
    General,
    /// To a file that the check reads.
    File,
}

impl Hint {
    /// How many looks in a row it may cut short. Without a cap, a busy machine would never let a
    /// slow look finish.
    fn max_restarts(self) -> u32 {
        match self {
            Self::General => 3,
            Self::File => 16,
        }
    }
}

#[derive(Debug, Clone, Copy)]
struct RunningProbe {
    started: Duration,
    limit: Duration,
    /// Whether the limit is the gate's and not the check's own.
    limit_is_shortened: bool,
    interrupt_at: Option<Duration>,
    interrupted: bool,
    /// Whether a hint arrived that this look may have missed.
    outdated: bool,
    overdue: bool,
}

#[derive(Debug)]
pub(super) struct CheckState {
    pub(super) spec: CheckSpec,
    /// Looks from before this do not confirm the check.
    pub(super) recheck_after: Duration,
    /// Whether the time to wait for it as a guess is over.
    pub(super) is_past_guess: bool,
    /// Its time is a span since the call began, like all others here.
    pub(super) demand: Option<Demand>,
    /// The limit for the next look, which may have grown.
    timeout: Duration,
    verdict: Option<Verdict>,
    /// The warnings of the last look, if nodegate's own trouble spoilt it.
    trouble: Vec<String>,
    /// The last message that did not pass.
    last_fault: Option<String>,
    first_started: Option<Duration>,
    respites_ms: Vec<[u64; 2]>,
    /// When the look behind `verdict` began.
    seen_at: Option<Duration>,
    /// When it came.
    recorded_at: Option<Duration>,
    /// When the current unbroken run of verdicts that do not pass began.
    failing_since: Option<Duration>,
    /// When the current unbroken run of passing verdicts began.
    passing_since: Option<Duration>,
    /// How long that run must last.
    settle: Duration,
    /// How long the last passing look took.
    usual_duration: Duration,
    running: Option<RunningProbe>,
    last_started: Duration,
    /// When the last look that a hint brought on began.
    last_hinted: Option<Duration>,
    next_run: Option<Duration>,
    backoff: Duration,
    restarts: u32,
    /// How many looks in a row were brought on by general hints.
    hinted_runs: u32,
    /// The hint that the next look will answer.
    pending_hint: Option<Hint>,
}

impl CheckState {
    pub(super) fn new(spec: CheckSpec) -> Self {
        Self {
            timeout: spec.timeout,
            is_past_guess: spec.guess_ends.is_none(),
            spec,
            recheck_after: Duration::ZERO,
            demand: None,
            verdict: None,
            trouble: Vec::new(),
            last_fault: None,
            first_started: None,
            respites_ms: Vec::new(),
            seen_at: None,
            recorded_at: None,
            failing_since: None,
            passing_since: None,
            settle: Duration::ZERO,
            usual_duration: Duration::ZERO,
            running: None,
            last_started: Duration::ZERO,
            last_hinted: None,
            next_run: Some(Duration::ZERO),
            backoff: FIRST_BACKOFF,
            restarts: 0,
            hinted_runs: 0,
            pending_hint: None,
        }
    }

    pub(super) fn state(&self) -> Option<State> {
        self.verdict.as_ref().map(|verdict| verdict.state)
    }

    pub(super) fn is_required(&self) -> bool {
        self.spec.required && !self.is_given_up()
    }

    fn is_given_up(&self) -> bool {
        self.spec.need == Need::Guessed && self.is_past_guess
    }

    pub(super) fn lacked_files(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.lacked_files)
    }

    pub(super) fn is_unlisted(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.is_unlisted)
    }

    /// Whether the verdict comes from a look that began at `time` or later.
    // Inlined, it branches on the unused part of a `None`, which valgrind reports in a host.
    #[inline(never)]
    pub(super) fn seen_since(&self, time: Duration) -> bool {
        self.seen_at.is_some_and(|seen| seen >= time)
    }

    /// When the check has passed for long enough, or will have if it goes on passing.
    pub(super) fn settled_at(&self) -> Option<Duration> {
        Some(self.passing_since? + self.settle())
    }

    pub(super) fn settle(&self) -> Duration {
        self.settle
    }

    fn is_settling(&self) -> bool {
        !self.settle().is_zero() && self.settled_at().is_some_and(|at| !self.seen_since(at))
    }

    pub(super) fn has_begun(&self) -> bool {
        self.first_started.is_some()
    }

    pub(super) fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Whether it passes, and nothing but the time asks for its next look. A pass that is in doubt is
    /// not routine: a GPU's power brake becomes a fault after two whole intervals, and no sooner.
    pub(super) fn is_routine(&self) -> bool {
        let is_in_doubt =
            |verdict: &Verdict| verdict.state == State::Ready && verdict.basis != Basis::Seen;
        self.passing_since.is_some()
            && !self.verdict.as_ref().is_some_and(is_in_doubt)
            && self.demand.is_none()
            && self.pending_hint.is_none()
    }

    /// When the next routine look is due.
    pub(super) fn next_run(&self) -> Option<Duration> {
        self.next_run
    }

    /// When the next look of a watch is due.
    pub(super) fn next_run_at(&self, pace: Pace) -> Option<Duration> {
        let JobRules { only_idle, interval, .. } = self.spec.job;
        let is_seen = self.trouble.is_empty()
            && self.verdict.as_ref().is_some_and(|verdict| verdict.basis == Basis::Seen);
        let watched = match self.spec.watched {
            // No event may come to bring on the look that has the answer.
            Watched::OnEvent if !is_seen => Watched::Seldom,
            // As for a table that is for other nodes. Only an edit can give it something to look at.
            Watched::Often if is_seen && self.state() == Some(State::Skipped) => Watched::Seldom,
            watched => watched,
        };
        let next = |last| pace.next_run(watched, interval, last, self.failing_since);
        let after_hint = self.last_hinted.map_or(Duration::ZERO, |at| at + EVENT_GAP);
        let hinted = self
            .pending_hint
            .filter(|_| !only_idle && interval != Some(Duration::MAX))
            .map(|_| after_hint);
        let has_routine = match pace {
            Pace::Boot => !only_idle || self.passing_since.is_none(),
            Pace::Service { .. } => !only_idle,
            Pace::OnDemand => false,
        };
        let routine = has_routine.then(|| self.recorded_at.map_or(Duration::ZERO, next));
        let demanded = self.demand.as_ref().map(|demand| demand.since);
        routine
            .into_iter()
            .chain(hinted)
            .chain(demanded.filter(|since| !self.seen_since(*since)))
            .min()
    }

    /// A look that is stuck goes on confirming its own verdict.
    pub(super) fn look(&self, began: Duration, now: Duration) -> Look {
        let verdict = self.verdict.as_ref().filter(|_| self.trouble.is_empty());
        Look {
            id: self.spec.id.clone(),
            basis: verdict.map_or(Basis::Unknown, |verdict| verdict.basis),
            need: self.spec.need.clone(),
            working_parts: verdict.map_or(0, |verdict| verdict.working_parts),
            definition: self.spec.definition,
            only_reports: self.spec.only_reports,
            is_settling: self.is_settling(),
            is_boot_only: self.spec.watched == Watched::Never,
            at: self.recorded_at.map(|at| began + if self.is_stuck() { now } else { at }),
            began: self.seen_at.map(|at| began + at),
            is_running: self.is_running(),
            job: self.spec.job,
            signs: verdict.map(|verdict| verdict.signs.clone()).unwrap_or_default(),
        }
    }

    /// Records the start of a look, and gives its limit.
    pub(super) fn start(&mut self, now: Duration, latest_end: Option<Duration>) -> Duration {
        let own_limit = now + self.timeout;
        // A check that passes, but slowly, must not fail because its last run has a short limit.
        let usual_end =
            now + self.passing_since.map_or(Duration::ZERO, |_| 2 * self.usual_duration);
        let limit = latest_end.map_or(own_limit, |end| end.max(usual_end).min(own_limit));
        let hint = self.pending_hint.take();
        self.hinted_runs = if hint == Some(Hint::General) { self.hinted_runs + 1 } else { 0 };
        self.last_hinted = hint.map(|_| now).or(self.last_hinted);
        self.last_started = now;
        self.first_started.get_or_insert(now);
        self.running = Some(RunningProbe {
            started: now,
            limit,
            limit_is_shortened: limit < own_limit,
            interrupt_at: None,
            interrupted: false,
            outdated: false,
            overdue: false,
        });
        limit
    }

    /// Takes the verdict of the running probe.
    pub(super) fn finish(&mut self, verdict: Verdict, now: Duration, rng: &mut Rng) {
        let Some(running) = self.running.take() else {
            return;
        };
        let (inconclusive, retry_delay) = (verdict.state == State::Waiting, verdict.retry_delay);
        let ran_out = inconclusive && now >= running.limit;
        if inconclusive && running.interrupted {
            // The probe was interrupted, so its verdict says nothing about the node.
            let unanswered = Verdict { basis: Basis::Unknown, ..Verdict::waiting(NO_ANSWER_YET) };
            self.verdict.get_or_insert(unanswered);
        } else {
            let is_fuller = |old: &Verdict| !old.state.passes() && self.seen_at.is_some();
            let fuller = self
                .verdict
                .clone()
                .filter(|old| ran_out && running.limit_is_shortened && is_fuller(old));
            self.record(fuller.unwrap_or(verdict), running.started, now);
            self.restarts = 0;
        }
        if !running.limit_is_shortened && !running.interrupted {
            let needed = if ran_out { self.timeout } else { now - running.started };
            self.timeout = (2 * needed).min(self.spec.max_timeout).max(self.spec.timeout);
        }
        self.next_run = if running.interrupted || (running.outdated && !self.is_paused()) {
            Some(running.started + self.gap())
        } else {
            self.routine_run(now, retry_delay, rng)
        };
    }

    fn record(&mut self, mut verdict: Verdict, seen_at: Duration, now: Duration) {
        self.trouble.clear();
        let is_known = |old: &Verdict| old.basis != Basis::Unknown;
        if verdict.basis == Basis::Unknown && self.verdict.as_ref().is_some_and(is_known) {
            self.trouble = verdict.warnings;
            (self.seen_at, self.recorded_at) = (Some(seen_at), Some(now));
            return;
        }
        if let Some(need) = verdict.need.take() {
            self.spec.need = need;
        }
        let settle_left = self.spec.settle.saturating_sub(verdict.steady_for.unwrap_or_default());
        if verdict.state == State::Failed && verdict.steady_for.is_some() && !settle_left.is_zero()
        {
            // What is wrong may be in the middle of being put right.
            verdict.state = State::Waiting;
        }
        let is_new = self.state() != Some(verdict.state) || self.passing_since.is_none();
        let is_recounted = verdict.steady_for.is_some() && !(settle_left + self.settle).is_zero();
        if let Some(from) = self.settled_at().filter(|at| *at < now && !verdict.state.passes()) {
            self.respites_ms.drain(..self.respites_ms.len().saturating_sub(MAX_PASSING_SPANS - 1));
            self.respites_ms.push([from, now].map(|time| time.as_millis() as u64));
        }
        if is_new || is_recounted {
            self.passing_since = verdict.state.passes().then_some(now);
            self.settle = if verdict.state == State::Ready { settle_left } else { Duration::ZERO };
        }
        if verdict.state.passes() {
            self.usual_duration = now - seen_at;
        } else {
            self.last_fault = Some(verdict.message.clone());
        }
        self.failing_since = (!verdict.state.passes()).then(|| self.failing_since.unwrap_or(now));
        self.verdict = Some(verdict);
        (self.seen_at, self.recorded_at) = (Some(seen_at), Some(now));
    }

    fn passes_steadily(&self) -> bool {
        self.passing_since.is_some() && !self.is_settling()
    }

    /// A remote check that is ready leaves its server alone until the look before release.
    fn is_paused(&self) -> bool {
        self.spec.retry == Retry::Backoff
            && self.state() == Some(State::Ready)
            && !self.is_settling()
    }

    fn routine_run(
        &mut self,
        now: Duration,
        retry_delay: Duration,
        rng: &mut Rng,
    ) -> Option<Duration> {
        let delay = match self.spec.retry {
            Retry::Poll(_) if self.passes_steadily() => WHILE_PASSING.max(retry_delay),
            Retry::Poll(interval) => interval.max(retry_delay),
            Retry::Backoff if self.is_paused() => {
                self.backoff = FIRST_BACKOFF;
                return None;
            }
            Retry::Backoff => {
                let ceiling = if retry_delay.is_zero() { MAX_BACKOFF } else { retry_delay };
                let backoff = self.backoff.min(ceiling);
                self.backoff = 2 * backoff;
                jitter::spread(backoff, rng)
            }
        };
        let settled_at = self.settled_at().filter(|_| self.is_settling());
        Some(settled_at.map_or(now + delay, |at| at.min(now + delay)))
    }

    fn gap(&self) -> Duration {
        match self.spec.retry {
            Retry::Poll(_) => LOCAL_GAP,
            // A steady stream of hints slows down to the rate of the back-off.
            Retry::Backoff => MAX_BACKOFF.min(REMOTE_GAP * (1 << (self.hinted_runs / 8).min(5))),
        }
    }

    pub(super) fn hint(&mut self, hint: Hint) {
        if self.is_paused() {
            return;
        }
        self.pending_hint = Some(hint);
        if hint == Hint::File {
            self.hinted_runs = 0;
        }
        if self.gap() <= REMOTE_GAP {
            self.backoff = FIRST_BACKOFF;
        }
        let Some(running) = &mut self.running else {
            let soon = self.last_hinted.map_or(Duration::ZERO, |at| at + self.gap());
            self.next_run = Some(self.next_run.map_or(soon, |due| due.min(soon)));
            return;
        };
        running.outdated = true;
        // A query to a server that is no longer the right one may take many seconds to time out.
        if self.spec.retry == Retry::Backoff && self.restarts < hint.max_restarts() {
            self.interrupt_at(self.last_started + self.gap());
        }
    }

    /// Cuts short the running probe, if it is still going at `time`.
    pub(super) fn interrupt_at(&mut self, time: Duration) {
        if let Some(running) = self.running.as_mut().filter(|running| !running.interrupted) {
            running.interrupt_at = Some(running.interrupt_at.map_or(time, |at| at.min(time)));
        }
    }

    /// When the running probe must have answered.
    fn limit(&self) -> Option<Duration> {
        let RunningProbe { started, limit, .. } = self.running?;
        Some(self.demand.as_ref().map_or(limit, |demand| limit.min(started + demand.patience)))
    }

    /// Whether the running probe is to be interrupted now. Also gives up on one that is overdue.
    pub(super) fn supervise(&mut self, now: Duration) -> bool {
        let limit = self.limit();
        let Some((running, limit)) = self.running.as_mut().zip(limit) else {
            return false;
        };
        if running.interrupt_at.take_if(|at| *at <= now).is_some() {
            running.interrupted = true;
            self.restarts += 1;
            return true;
        }
        if !running.overdue && now >= limit + OVERDUE_GRACE {
            running.overdue = true;
            let started = running.started;
            let waited = text::duration(limit - started);
            let late = Verdict::waiting(format!("did not answer in {waited}"));
            self.record(late, started, now);
        }
        false
    }

    /// When [`supervise`](Self::supervise) next has something to do.
    pub(super) fn next_supervision(&self) -> Option<Duration> {
        let running = self.running?;
        let overdue_at = (!running.overdue).then_some(self.limit()? + OVERDUE_GRACE);
        running.interrupt_at.into_iter().chain(overdue_at).min()
    }

    /// Whether a look has outlived its limit. No other starts until it returns.
    pub(super) fn is_stuck(&self) -> bool {
        self.running.is_some_and(|running| running.overdue)
    }

    pub(super) fn report(&self) -> CheckReport {
        let unseen = match self.spec.after {
            Some(_) => "needs slurmd's configuration first",
            None => NO_ANSWER_YET,
        };
        let Verdict { mut state, mut message, mut warnings, cure, .. } =
            self.verdict.clone().unwrap_or_else(|| Verdict::waiting(unseen));
        if self.is_settling() {
            state = State::Waiting;
            message += &format!("; must stay so for {}", text::duration(self.spec.settle));
        }
        warnings.extend(self.trouble.iter().cloned());
        // A first look that hangs may outlast the guess, and the log must still name what held the node.
        let has_held =
            self.first_started.zip(self.spec.guess_ends).is_some_and(|(at, end)| at < end);
        let is_missed = !state.passes() && (self.verdict.is_some() || has_held);
        if self.spec.required && self.is_given_up() && is_missed {
            warnings.push(match self.spec.guess_ends {
                Some(_) => format!("no longer waited for, since it was only a guess: {message}"),
                None => "it has not worked on this machine, so it is not required".to_owned(),
            });
        }
        CheckReport {
            name: self.spec.name.clone(),
            kind: self.spec.kind.name.to_owned(),
            state,
            message,
            cure: cure.filter(|_| !state.passes()),
            ready_after: self.settled_at().filter(|_| state == State::Ready),
            required: self.is_required(),
            feature: self.spec.feature.clone(),
            source: self.spec.source,
            warnings,
            history: self.history(state),
        }
    }

    fn history(&self, state: State) -> History {
        let passed_at = self.settled_at().filter(|_| state.passes());
        let released_at = (!self.is_required())
            .then(|| self.spec.guess_ends.filter(|_| self.is_given_up()).unwrap_or_default());
        History {
            first_run: self.first_started.filter(|_| self.verdict.is_some()),
            held_until: passed_at.into_iter().chain(released_at).min(),
            respites_ms: self.respites_ms.clone(),
            waited_for: self.last_fault.clone().filter(|_| state.passes()),
            ..History::default()
        }
    }
}
