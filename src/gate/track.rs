//! One check's history, and when it looks next. Pure: times are spans since the call began.

use std::time::Duration;

use fastrand::Rng;

use crate::plan::Rules;
use crate::probe::{Pace, Verdict};
use crate::report::{CheckReport, History, State};
use crate::{jitter, text};

const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// The least time between two remote looks that hints bring on.
const REMOTE_GAP: Duration = Duration::from_millis(100);
const MAX_GROWN_TIMEOUT: Duration = Duration::from_secs(16 * 60);
/// How often a local check that passes looks, until the look before release.
const WHILE_PASSING: Duration = Duration::from_secs(1);
const LOCAL_GAP: Duration = Duration::from_millis(5);
const NO_ANSWER_YET: &str = "no answer yet";
const MAX_RESPITES: usize = 16;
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
struct Flight {
    started: Duration,
    limit: Duration,
    /// Whether the limit is the gate's and not the check's own.
    hurried: bool,
    interrupt_at: Option<Duration>,
    interrupted: bool,
    /// Whether a hint arrived that this look may have missed.
    outdated: bool,
    overdue: bool,
}

#[derive(Debug)]
pub(super) struct Track {
    pub(super) rules: Rules,
    /// Looks from before this do not confirm the check.
    pub(super) doubted_at: Duration,
    verdict: Option<Verdict>,
    /// The last message that did not pass.
    last_fault: Option<String>,
    first_started: Option<Duration>,
    respites_ms: Vec<[u64; 2]>,
    /// When the look behind `verdict` began.
    seen_at: Option<Duration>,
    /// When the current unbroken run of passing verdicts began.
    passing_since: Option<Duration>,
    /// How long that run must last.
    settle: Duration,
    /// How long the last passing look took.
    usual_duration: Duration,
    flight: Option<Flight>,
    last_started: Duration,
    /// When the last look that a hint brought on began.
    last_hinted: Option<Duration>,
    next_look: Option<Duration>,
    backoff: Duration,
    restarts: u32,
    /// How many looks in a row were brought on by general hints.
    hinted_looks: u32,
    /// The hint that the next look will answer.
    pending_hint: Option<Hint>,
}

impl Track {
    pub(super) fn new(rules: Rules) -> Self {
        Self {
            rules,
            doubted_at: Duration::ZERO,
            verdict: None,
            last_fault: None,
            first_started: None,
            respites_ms: Vec::new(),
            seen_at: None,
            passing_since: None,
            settle: Duration::ZERO,
            usual_duration: Duration::ZERO,
            flight: None,
            last_started: Duration::ZERO,
            last_hinted: None,
            next_look: Some(Duration::ZERO),
            backoff: FIRST_BACKOFF,
            restarts: 0,
            hinted_looks: 0,
            pending_hint: None,
        }
    }

    pub(super) fn state(&self) -> Option<State> {
        self.verdict.as_ref().map(|verdict| verdict.state)
    }

    pub(super) fn is_unlisted(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.is_unlisted)
    }

    /// Whether the verdict comes from a look that began at `time` or later.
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

    pub(super) fn is_looking(&self) -> bool {
        self.flight.is_some()
    }

    /// When the next routine look is due.
    pub(super) fn next_look(&self) -> Option<Duration> {
        self.next_look
    }

    /// Records the start of a look, and gives its limit.
    pub(super) fn start(&mut self, now: Duration, latest_end: Option<Duration>) -> Duration {
        let own_limit = now + self.rules.timeout;
        // A check that passes, but slowly, must not be failed by the hurry of its confirmation.
        let usual_end =
            now + self.passing_since.map_or(Duration::ZERO, |_| 2 * self.usual_duration);
        let limit = latest_end.map_or(own_limit, |end| end.max(usual_end).min(own_limit));
        let hint = self.pending_hint.take();
        self.hinted_looks = if hint == Some(Hint::General) { self.hinted_looks + 1 } else { 0 };
        self.last_hinted = hint.map(|_| now).or(self.last_hinted);
        self.last_started = now;
        self.first_started.get_or_insert(now);
        self.flight = Some(Flight {
            started: now,
            limit,
            hurried: limit < own_limit,
            interrupt_at: None,
            interrupted: false,
            outdated: false,
            overdue: false,
        });
        limit
    }

    /// Takes the verdict of the look in flight.
    pub(super) fn finish(&mut self, verdict: Verdict, now: Duration, rng: &mut Rng) {
        let Some(flight) = self.flight.take() else {
            return;
        };
        let (inconclusive, rest) = (verdict.state == State::Waiting, verdict.rest);
        let ran_out = inconclusive && now >= flight.limit;
        if inconclusive && flight.interrupted {
            // It says more about our interruption than about the node.
            self.verdict.get_or_insert_with(|| Verdict::waiting(NO_ANSWER_YET));
        } else {
            let is_fuller = |old: &Verdict| !old.state.passes() && self.seen_at.is_some();
            let fuller =
                self.verdict.clone().filter(|old| ran_out && flight.hurried && is_fuller(old));
            self.record(fuller.unwrap_or(verdict), flight.started, now);
            self.restarts = 0;
        }
        if ran_out && !flight.hurried && self.rules.timeout_grows {
            self.rules.timeout = MAX_GROWN_TIMEOUT.min(2 * self.rules.timeout);
        }
        self.next_look = if flight.interrupted || (flight.outdated && !self.is_resting()) {
            Some(flight.started + self.gap())
        } else {
            self.routine_look(now, rest, rng)
        };
    }

    fn record(&mut self, mut verdict: Verdict, seen_at: Duration, now: Duration) {
        let settle_left = self.rules.settle.saturating_sub(verdict.steady_for.unwrap_or_default());
        if verdict.state == State::Failed && verdict.steady_for.is_some() && !settle_left.is_zero()
        {
            // What is wrong may be in the middle of being put right.
            verdict.state = State::Waiting;
        }
        let is_new = self.state() != Some(verdict.state) || self.passing_since.is_none();
        let is_recounted = verdict.steady_for.is_some() && !(settle_left + self.settle).is_zero();
        if let Some(from) = self.settled_at().filter(|at| *at < now && !verdict.state.passes()) {
            self.respites_ms.drain(..self.respites_ms.len().saturating_sub(MAX_RESPITES - 1));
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
        self.verdict = Some(verdict);
        self.seen_at = Some(seen_at);
    }

    fn passes_steadily(&self) -> bool {
        self.passing_since.is_some() && !self.is_settling()
    }

    /// A remote check that is ready leaves its server alone until the look before release.
    fn is_resting(&self) -> bool {
        self.rules.pace == Pace::Remote && self.state() == Some(State::Ready) && !self.is_settling()
    }

    fn routine_look(&mut self, now: Duration, rest: Duration, rng: &mut Rng) -> Option<Duration> {
        let delay = match self.rules.pace {
            Pace::Local(_) if self.passes_steadily() => WHILE_PASSING.max(rest),
            Pace::Local(interval) => interval.max(rest),
            Pace::Remote if self.is_resting() => {
                self.backoff = FIRST_BACKOFF;
                return None;
            }
            Pace::Remote => {
                let ceiling = if rest.is_zero() { MAX_BACKOFF } else { rest };
                let backoff = self.backoff.min(ceiling);
                self.backoff = 2 * backoff;
                jitter::spread(backoff, rng)
            }
        };
        let settled_at = self.settled_at().filter(|_| self.is_settling());
        Some(settled_at.map_or(now + delay, |at| at.min(now + delay)))
    }

    fn gap(&self) -> Duration {
        match self.rules.pace {
            Pace::Local(_) => LOCAL_GAP,
            // A machine that never stops changing earns no more than the timer would give.
            Pace::Remote => MAX_BACKOFF.min(REMOTE_GAP * (1 << (self.hinted_looks / 8).min(5))),
        }
    }

    pub(super) fn hint(&mut self, hint: Hint) {
        if self.is_resting() {
            return;
        }
        self.pending_hint = Some(hint);
        if hint == Hint::File {
            self.hinted_looks = 0;
        }
        if self.gap() <= REMOTE_GAP {
            self.backoff = FIRST_BACKOFF;
        }
        let Some(flight) = &mut self.flight else {
            let soon = self.last_hinted.map_or(Duration::ZERO, |at| at + self.gap());
            self.next_look = Some(self.next_look.map_or(soon, |due| due.min(soon)));
            return;
        };
        flight.outdated = true;
        // A query to a server that is no longer the right one may take many seconds to time out.
        if self.rules.pace == Pace::Remote && self.restarts < hint.max_restarts() {
            self.interrupt_at(self.last_started + self.gap());
        }
    }

    /// Cuts short the look in flight, if it is still going at `time`.
    pub(super) fn interrupt_at(&mut self, time: Duration) {
        if let Some(flight) = self.flight.as_mut().filter(|flight| !flight.interrupted) {
            flight.interrupt_at = Some(flight.interrupt_at.map_or(time, |at| at.min(time)));
        }
    }

    /// Whether the look in flight is to be interrupted now. Also gives up on one that is overdue.
    pub(super) fn supervise(&mut self, now: Duration) -> bool {
        let Some(flight) = &mut self.flight else {
            return false;
        };
        if flight.interrupt_at.take_if(|at| *at <= now).is_some() {
            flight.interrupted = true;
            self.restarts += 1;
            return true;
        }
        if !flight.overdue && now >= flight.limit + OVERDUE_GRACE {
            flight.overdue = true;
            let started = flight.started;
            let waited = text::duration(flight.limit - started);
            self.record(Verdict::waiting(format!("did not answer in {waited}")), started, now);
        }
        false
    }

    /// When [`supervise`](Self::supervise) next has something to do.
    pub(super) fn next_supervision(&self) -> Option<Duration> {
        let flight = self.flight?;
        let overdue_at = (!flight.overdue).then_some(flight.limit + OVERDUE_GRACE);
        flight.interrupt_at.into_iter().chain(overdue_at).min()
    }

    /// Whether a look has outlived its limit. No other starts until it returns.
    pub(super) fn is_stuck(&self) -> bool {
        self.flight.is_some_and(|flight| flight.overdue)
    }

    pub(super) fn report(&self) -> CheckReport {
        let unseen = match self.rules.after {
            Some(_) => "needs slurmd's configuration first",
            None => NO_ANSWER_YET,
        };
        let Verdict { mut state, mut message, warnings, .. } =
            self.verdict.clone().unwrap_or_else(|| Verdict::waiting(unseen));
        if self.is_settling() {
            state = State::Waiting;
            message += &format!("; must stay so for {}", text::duration(self.rules.settle));
        }
        CheckReport {
            name: self.rules.name.clone(),
            kind: self.rules.kind.to_owned(),
            state,
            message,
            ready_after: self.settled_at().filter(|_| state == State::Ready),
            required: self.rules.required,
            feature: self.rules.feature.clone(),
            source: self.rules.source,
            warnings,
            history: self.history(state),
        }
    }

    fn history(&self, state: State) -> History {
        let passed_at = self.settled_at().filter(|_| state.passes());
        let released_at =
            (!self.rules.required).then(|| self.rules.holds_until.unwrap_or_default());
        History {
            first_look: self.first_started.filter(|_| self.verdict.is_some()),
            held_until: passed_at.into_iter().chain(released_at).min(),
            respites_ms: self.respites_ms.clone(),
            waited_for: self.last_fault.clone().filter(|_| state.passes()),
        }
    }
}
