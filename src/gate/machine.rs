//! The gate's decisions. Pure: verdicts, hints and the time go in, orders come out.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use super::track::{Hint, Track};
use crate::plan::Rules;
use crate::probe::Verdict;
use crate::report::{CheckReport, CheckSource, Outcome, State};

/// Looks that begin this close to the last check's passing count as simultaneous with it. So a
/// node that is ready at once is looked at once.
const TOGETHER: Duration = Duration::from_millis(50);
/// How long a release waits for an optional check's first verdict.
const OPTIONAL_GRACE: Duration = Duration::from_millis(100);
/// The time that a look is given however near the deadline is.
const LAST_LOOK: Duration = Duration::from_millis(500);
/// How long giving up may take, even if a look ignores its interruption.
const MAX_CLOSING: Duration = Duration::from_millis(1500);

/// When the gate has its answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Goal {
    /// After one look at each check, cut short at the time given.
    OneLook(Duration),
    /// When the node is ready, a check fails, or the time given is reached.
    ReadyBy(Duration),
    /// Only when the node is ready.
    Ready,
    /// Never: the checks are watched until the call is cancelled.
    Watch,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Look { check: usize, limit: Duration },
    Interrupt { check: usize },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Step {
    Done(Outcome),
    /// Carry out the orders, then step again after any input, or at `wake_at`.
    Continue {
        orders: Vec<Order>,
        wake_at: Option<Duration>,
    },
}

#[derive(Debug)]
pub(super) struct Machine {
    tracks: Vec<Track>,
    /// How many looks may be under way at once, if not all.
    pub(super) max_looks: Option<usize>,
    /// For each guess, when it ends if Slurm's clocks do not end it sooner.
    own_guess_ends: Vec<Option<Duration>>,
    goal: Goal,
    /// Since when the gate has been taking its last look before giving up.
    closing_since: Option<Duration>,
    rng: Rng,
}

impl Machine {
    pub(super) fn new(mut checks: Vec<Rules>, goal: Goal, rng: Rng) -> Self {
        if let Goal::OneLook(_) = goal {
            // One look cannot tell how long something has lasted.
            checks.iter_mut().for_each(|rules| rules.settle = Duration::ZERO);
        }
        Self {
            max_looks: None,
            own_guess_ends: checks.iter().map(|rules| rules.holds_until).collect(),
            tracks: checks.into_iter().map(Track::new).collect(),
            goal,
            closing_since: None,
            rng,
        }
    }

    /// Goes on after [`Step::Done`], with all that is known so far.
    pub(super) fn aim_for(&mut self, goal: Goal) {
        self.goal = goal;
        self.closing_since = None;
    }

    pub(super) fn recheck(&mut self, kinds: &[&str], now: Duration) {
        let named = self.tracks.iter_mut().filter(|track| kinds.contains(&track.rules.kind));
        named.for_each(|track| track.doubted_at = now);
    }

    /// A guess that has ended stays so.
    pub(super) fn end_guesses_by(&mut self, time: Option<Duration>) {
        for (track, own) in self.tracks.iter_mut().zip(&self.own_guess_ends) {
            if track.rules.required {
                track.rules.holds_until = own.map(|own| own.min(time.unwrap_or(own)));
            }
        }
    }

    pub(super) fn observe(&mut self, check: usize, verdict: Verdict, now: Duration) {
        self.tracks[check].finish(verdict, now, &mut self.rng);
    }

    pub(super) fn hint(&mut self, check: usize, hint: Hint) {
        if self.closing_since.is_none() {
            self.tracks[check].hint(hint);
        }
    }

    pub(super) fn checks(&self) -> Vec<CheckReport> {
        self.tracks.iter().filter(|track| self.is_listed(track)).map(Track::report).collect()
    }

    /// A table for some nodes shares its name with the automatic check that serves the others.
    /// Only the one that has more to say about this node is listed.
    fn is_listed(&self, track: &Track) -> bool {
        let rank = |own: &Track| {
            let has_news = own.state().is_some_and(|state| state != State::Skipped);
            (own.report().holds(), has_news, own.rules.source == CheckSource::Config)
        };
        let is_twin = |other: &&Track| {
            other.rules.name == track.rules.name && other.rules.source != track.rules.source
        };
        let mut twins = self.tracks.iter().filter(is_twin);
        !track.is_unlisted() && twins.all(|twin| twin.is_unlisted() || rank(twin) < rank(track))
    }

    /// The warnings of checks that are not listed, each once.
    pub(super) fn unlisted_warnings(&self) -> Vec<String> {
        let unlisted = self.tracks.iter().filter(|track| !self.is_listed(track));
        let lines: BTreeSet<_> = unlisted.flat_map(|track| track.report().warnings).collect();
        lines.into_iter().collect()
    }

    pub(super) fn step(&mut self, now: Duration) -> Step {
        let mut orders = Vec::new();
        for (check, track) in self.tracks.iter_mut().enumerate() {
            let is_one_look = matches!(self.goal, Goal::OneLook(_));
            if !is_one_look && track.rules.holds_until.is_some_and(|until| until <= now) {
                track.rules.required = false;
            }
            if track.supervise(now) {
                orders.push(Order::Interrupt { check });
            }
        }
        if let Some(outcome) = self.decide(now) {
            return Step::Done(outcome);
        }

        let mut alarms = vec![OPTIONAL_GRACE];
        alarms.extend(self.closing_since.map(|since| since + MAX_CLOSING));
        let latest_end = self.latest_end(now);
        let looking = self.tracks.iter().filter(|track| track.is_looking()).count();
        let mut room = self.max_looks.map_or(usize::MAX, |max| max.saturating_sub(looking));
        let mut queue: Vec<_> = self.tracks.iter().map(|track| self.due(track)).zip(0..).collect();
        if self.max_looks.is_some() {
            queue.sort();
        }
        for (due, check) in queue {
            let track = &mut self.tracks[check];
            if room > 0 && due.is_some_and(|due| due <= now) {
                room -= 1;
                let limit = track.start(now, latest_end);
                orders.push(Order::Look { check, limit });
            }
            alarms.extend(
                [due, track.next_supervision(), track.rules.holds_until].into_iter().flatten(),
            );
        }
        if let Goal::ReadyBy(deadline) = self.goal {
            alarms.push(deadline);
        }
        let wake_at = alarms.into_iter().filter(|alarm| *alarm > now).min();
        Step::Continue { orders, wake_at }
    }

    fn required(&self) -> impl Iterator<Item = &Track> {
        self.tracks.iter().filter(|track| track.rules.required)
    }

    fn any_failed(&self) -> bool {
        self.required().any(|track| track.state() == Some(State::Failed))
    }

    fn all_have_verdicts(&self) -> bool {
        self.tracks.iter().all(|track| track.state().is_some() || self.is_blocked(track))
    }

    /// Whether a check has never looked, and cannot until another one passes.
    fn is_blocked(&self, track: &Track) -> bool {
        let is_unmet = |first: usize| !self.tracks[first].state().is_some_and(State::passes);
        track.state().is_none() && !track.is_looking() && track.rules.after.is_some_and(is_unmet)
    }

    /// When the last required check came to pass, or will have settled. `None` unless all pass.
    fn all_passed_at(&self) -> Option<Duration> {
        let mut times = self.required().map(Track::settled_at);
        times.try_fold(Duration::ZERO, |latest, time| Some(latest.max(time?)))
    }

    /// When a check needs another look to show that it passes together with the others.
    fn confirmation_due(&self, track: &Track) -> Option<Duration> {
        let all_passed_at = self.all_passed_at().filter(|_| track.rules.required)?;
        let settled_at = track.settled_at()?;
        let together = all_passed_at.saturating_sub(TOGETHER);
        let confirmed = if track.settle().is_zero() {
            settled_at == all_passed_at || track.seen_since(together)
        } else {
            track.seen_since(together.max(settled_at))
        };
        (!confirmed || !track.seen_since(track.doubted_at)).then_some(all_passed_at)
    }

    fn decide(&mut self, now: Duration) -> Option<Outcome> {
        let all_pass = self.all_passed_at().is_some();
        if let Goal::OneLook(_) = self.goal {
            return self.all_have_verdicts().then_some(match all_pass {
                true => Outcome::Ready,
                false if self.any_failed() => Outcome::Failed,
                false => Outcome::NotReady,
            });
        }
        if all_pass
            && self.goal != Goal::Watch
            && self.required().all(|track| self.confirmation_due(track).is_none())
        {
            return (self.all_have_verdicts() || now >= OPTIONAL_GRACE).then_some(Outcome::Ready);
        }
        match self.goal {
            Goal::ReadyBy(deadline) => self.give_up(deadline, now),
            Goal::OneLook(_) | Goal::Ready | Goal::Watch => None,
        }
    }

    /// At the deadline or on a failure, looks once more at what does not pass, and then ends.
    fn give_up(&mut self, deadline: Duration, now: Duration) -> Option<Outcome> {
        if self.closing_since.is_none() && (now >= deadline || self.any_failed()) {
            self.closing_since = Some(now);
            // A look that is under way gets a moment to finish, and then makes room.
            let holding = self.tracks.iter_mut().filter(|track| track.settled_at().is_none());
            holding.for_each(|track| track.interrupt_at(now + TOGETHER));
        }
        let since = self.closing_since?;
        let has_last_word = |track: &Track| {
            track.settled_at().is_some()
                || track.seen_since(since)
                || track.is_stuck()
                || self.is_blocked(track)
        };
        let out_of_patience = now >= since + MAX_CLOSING;
        let confirming = self.all_passed_at().is_some_and(|at| at <= now);
        if confirming || !(out_of_patience || self.required().all(has_last_word)) {
            return None;
        }
        if self.any_failed() {
            return Some(Outcome::Failed);
        }
        self.closing_since = None;
        (now >= deadline).then_some(Outcome::TimedOut)
    }

    /// When a check is to begin its next look.
    fn due(&self, track: &Track) -> Option<Duration> {
        if track.is_looking() || self.is_blocked(track) {
            return None;
        }
        let routine = match (self.goal, self.closing_since) {
            (Goal::OneLook(_), _) => return track.state().is_none().then_some(Duration::ZERO),
            (_, Some(since)) => {
                (track.settled_at().is_none() && !track.seen_since(since)).then_some(since)
            }
            (_, None) => track.next_look(),
        };
        routine.into_iter().chain(self.confirmation_due(track)).min()
    }

    /// The time by which a look that begins now must end, whatever its own limit.
    fn latest_end(&self, now: Duration) -> Option<Duration> {
        match self.goal {
            _ if self.closing_since.is_some() => Some(now + LAST_LOOK),
            Goal::OneLook(deadline) | Goal::ReadyBy(deadline) => {
                Some(deadline.max(now + LAST_LOOK))
            }
            Goal::Ready | Goal::Watch => None,
        }
    }
}
