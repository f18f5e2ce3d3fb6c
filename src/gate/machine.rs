//! The gate's decisions. Pure: verdicts, hints and the time go in, actions come out.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use super::check_state::{CheckState, Hint};
use super::pace::Pace;
use super::plan::CheckSpec;
use crate::look::{CheckId, Demand, Look};
use crate::probe::{Verdict, Watched};
use crate::report::{CheckReport, CheckSource, Outcome, State};

/// Looks that begin this close to the last check's passing count as simultaneous with it. So a
/// node that is ready at once is looked at once.
const TOGETHER: Duration = Duration::from_millis(50);
/// How much sooner a routine look of a watch may begin, so that it shares a wake-up with another.
const EARLY: Duration = Duration::from_millis(250);
/// How long a release waits for an optional check's first verdict.
const OPTIONAL_GRACE: Duration = Duration::from_millis(100);
/// The time that a look is given however near the deadline is.
const LAST_RUN: Duration = Duration::from_millis(500);
/// How long giving up may take, even if a look ignores its interruption.
const MAX_CLOSING: Duration = Duration::from_millis(1500);

/// When the gate has its answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Goal {
    /// After one look at each check, cut short at the time given.
    Once(Duration),
    /// When the node is ready, a check fails, or the time given is reached.
    ReadyBy(Duration),
    /// Only when the node is ready.
    Ready,
    /// Never: the checks are watched until the call is cancelled.
    Watch,
    /// The same for a watch, where it must cost next to nothing.
    Follow(Pace),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    RunProbe { index: usize, limit: Duration },
    Interrupt { index: usize },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Step {
    Done(Outcome),
    /// Carry out the actions, then step again after any input, or at `wake_at`.
    Continue {
        actions: Vec<Action>,
        wake_at: Option<Duration>,
    },
}

#[derive(Debug)]
pub(super) struct Machine {
    checks: Vec<CheckState>,
    /// How many looks may be under way at once, if not all.
    pub(super) max_running: Option<usize>,
    /// For each check, when it ends as a guess if Slurm's clocks do not end it sooner.
    own_guess_ends: Vec<Option<Duration>>,
    goal: Goal,
    /// Since when the gate has been taking its last look before giving up.
    closing_since: Option<Duration>,
    rng: Rng,
}

impl Machine {
    pub(super) fn new(mut specs: Vec<CheckSpec>, goal: Goal, rng: Rng) -> Self {
        if let Goal::Once(_) = goal {
            // One look cannot tell how long something has lasted.
            specs.iter_mut().for_each(|spec| spec.settle = Duration::ZERO);
        }
        Self {
            max_running: None,
            own_guess_ends: specs.iter().map(|spec| spec.guess_ends).collect(),
            checks: specs.into_iter().map(CheckState::new).collect(),
            goal,
            closing_since: None,
            rng,
        }
    }

    /// Goes on after [`Step::Done`], with all that is known so far.
    pub(super) fn set_goal(&mut self, goal: Goal) {
        self.goal = goal;
        self.closing_since = None;
    }

    pub(super) fn recheck(&mut self, now: Duration) {
        let named = self.checks.iter_mut().filter(|check| check.spec.kind.reruns_after_fetch);
        named.for_each(|check| check.recheck_after = now);
    }

    /// A guess that has ended stays so.
    pub(super) fn end_guesses_by(&mut self, time: Option<Duration>) {
        for (check, end) in self.checks.iter_mut().zip(&self.own_guess_ends) {
            if !check.is_past_guess {
                check.spec.guess_ends = end.map(|end| end.min(time.unwrap_or(end)));
            }
        }
    }

    pub(super) fn observe(&mut self, index: usize, verdict: Verdict, now: Duration) {
        self.checks[index].finish(verdict, now, &mut self.rng);
    }

    pub(super) fn hint(&mut self, index: usize, hint: Hint) {
        if self.closing_since.is_none() {
            self.checks[index].hint(hint);
        }
    }

    /// For the checks that have no routine look which would meet it.
    pub(super) fn note_new_baseline(&mut self) {
        let resting = self.checks.iter_mut().filter(|check| check.spec.watched == Watched::OnEvent);
        resting.filter(|check| check.has_begun()).for_each(|check| check.hint(Hint::File));
    }

    /// Replaces the earlier demands. A check with `only_idle` that is no longer wanted is cut short.
    pub(super) fn demand(&mut self, demands: &[Demand], now: Duration) {
        for check in &mut self.checks {
            let for_check = demands.iter().filter(|demand| demand.id == check.spec.id);
            check.demand = for_check.min_by_key(|demand| demand.since).cloned();
            let is_booting = self.goal == Goal::Follow(Pace::Boot);
            if check.spec.job.only_idle && check.demand.is_none() && !is_booting {
                check.interrupt_at(now);
            }
        }
    }

    pub(super) fn is_demanded(&self, index: usize) -> bool {
        self.checks[index].demand.is_some()
    }

    pub(super) fn runs_any(&self) -> bool {
        self.checks.iter().any(CheckState::is_running)
    }

    pub(super) fn runs_on_demand(&self) -> bool {
        self.checks.iter().any(|check| check.demand.is_some() && check.is_running())
    }

    pub(super) fn checks(&self) -> Vec<CheckReport> {
        self.listed().map(CheckState::report).collect()
    }

    /// One for each of [`checks`](Self::checks). `began` is a span since the boot.
    pub(super) fn looks(&self, began: Duration, now: Duration) -> Vec<Look> {
        self.listed().map(|check| check.look(began, now)).collect()
    }

    /// Those of the checks that are for this node, as far as is known, and yield to a twin.
    pub(super) fn hidden_looks(&self, began: Duration, now: Duration) -> Vec<Look> {
        let hidden =
            self.checks.iter().filter(|check| !check.is_unlisted() && !self.is_listed(check));
        hidden.map(|check| check.look(began, now)).collect()
    }

    pub(super) fn spec(&self, index: usize) -> &CheckSpec {
        &self.checks[index].spec
    }

    pub(super) fn excuse(&mut self, ids: &[CheckId]) {
        self.checks
            .iter_mut()
            .for_each(|check| check.spec.required &= !ids.contains(&check.spec.id));
    }

    /// How a gate stands that has not reached its goal. At boot, checks must pass together.
    pub(super) fn outcome_so_far(&self, checks: &[CheckReport]) -> Outcome {
        match self.goal {
            Goal::Follow(Pace::Boot) if self.all_passed_at().is_some() && !self.pass_together() => {
                Outcome::NotReady
            }
            Goal::Follow(_) => Outcome::of(checks),
            _ => Outcome::NotReady,
        }
    }

    fn pass_together(&self) -> bool {
        self.required().all(|check| self.confirmation_due(check).is_none())
    }

    fn listed(&self) -> impl Iterator<Item = &CheckState> {
        self.checks.iter().filter(|check| self.is_listed(check))
    }

    /// A table for some nodes shares its name with the automatic check that serves the others.
    /// Only the one that has more to say about this node is listed.
    fn is_listed(&self, check: &CheckState) -> bool {
        let rank = |check: &CheckState| {
            let has_news = check.state().is_some_and(|state| state != State::Skipped);
            (check.report().holds(), has_news, check.spec.source == CheckSource::Config)
        };
        let is_twin = |other: &&CheckState| {
            other.spec.name == check.spec.name && other.spec.source != check.spec.source
        };
        let mut twins = self.checks.iter().filter(is_twin);
        !check.is_unlisted() && twins.all(|twin| twin.is_unlisted() || rank(twin) < rank(check))
    }

    /// The warnings of checks that are not listed, each once.
    pub(super) fn unlisted_warnings(&self) -> Vec<String> {
        let unlisted = self.checks.iter().filter(|check| !self.is_listed(check));
        let lines: BTreeSet<_> = unlisted.flat_map(|check| check.report().warnings).collect();
        lines.into_iter().collect()
    }

    pub(super) fn step(&mut self, now: Duration) -> Step {
        let mut actions = Vec::new();
        for (index, check) in self.checks.iter_mut().enumerate() {
            let is_once = matches!(self.goal, Goal::Once(_));
            check.is_past_guess |= !is_once && check.spec.guess_ends.is_some_and(|at| at <= now);
            if check.supervise(now) {
                actions.push(Action::Interrupt { index });
            }
        }
        if let Some(outcome) = self.decide(now) {
            return Step::Done(outcome);
        }

        let mut alarms = vec![OPTIONAL_GRACE];
        alarms.extend(self.closing_since.map(|since| since + MAX_CLOSING));
        let latest_end = self.latest_end(now);
        let looking = self.checks.iter().filter(|check| check.is_running()).count();
        let mut room = self.max_running.map_or(usize::MAX, |max| max.saturating_sub(looking));
        let mut queue: Vec<_> = self.checks.iter().map(|check| self.due(check)).zip(0..).collect();
        self.bring_forward(&mut queue, now);
        if self.max_running.is_some() {
            queue.sort();
        }
        for (due, index) in queue {
            let check = &mut self.checks[index];
            if room > 0 && due.is_some_and(|due| due <= now) {
                room -= 1;
                let limit = check.start(now, latest_end);
                actions.push(Action::RunProbe { index, limit });
            }
            alarms.extend(
                [due, check.next_supervision(), check.spec.guess_ends].into_iter().flatten(),
            );
        }
        if let Goal::ReadyBy(deadline) = self.goal {
            alarms.push(deadline);
        }
        let wake_at = alarms.into_iter().filter(|alarm| *alarm > now).min();
        Step::Continue { actions, wake_at }
    }

    /// Each look is due a pause after its own end, so left alone they would drift apart. A check that
    /// fails keeps its time, which may be the end of its grace.
    fn bring_forward(&self, queue: &mut [(Option<Duration>, usize)], now: Duration) {
        let is_due_by = |(due, index): (Option<Duration>, usize), time| {
            self.checks[index].is_routine() && due.is_some_and(|due| due <= time)
        };
        if matches!(self.goal, Goal::Follow(Pace::Service { .. }))
            && queue.iter().any(|entry| is_due_by(*entry, now))
        {
            let near = queue.iter_mut().filter(|entry| is_due_by(**entry, now + EARLY));
            near.for_each(|(due, _)| *due = Some(now));
        }
    }

    fn required(&self) -> impl Iterator<Item = &CheckState> {
        self.checks.iter().filter(|check| check.is_required())
    }

    fn any_failed(&self) -> bool {
        self.required().any(|check| check.state() == Some(State::Failed))
    }

    fn all_have_verdicts(&self) -> bool {
        self.checks.iter().all(|check| check.state().is_some() || self.is_blocked(check))
    }

    /// Whether a check has never looked, and cannot until another one passes.
    fn is_blocked(&self, check: &CheckState) -> bool {
        let is_unmet = |first: usize| !self.checks[first].state().is_some_and(State::passes);
        check.state().is_none() && !check.is_running() && check.spec.after.is_some_and(is_unmet)
    }

    /// When the last required check came to pass, or will have settled. `None` unless all pass.
    fn all_passed_at(&self) -> Option<Duration> {
        let mut times = self.required().map(CheckState::settled_at);
        times.try_fold(Duration::ZERO, |latest, time| Some(latest.max(time?)))
    }

    /// When a check needs another look to show that it passes together with the others.
    fn confirmation_due(&self, check: &CheckState) -> Option<Duration> {
        let all_passed_at = self.all_passed_at().filter(|_| check.is_required())?;
        let settled_at = check.settled_at()?;
        let together = all_passed_at.saturating_sub(if check.lacked_files() {
            Duration::ZERO
        } else {
            TOGETHER
        });
        let confirmed = if check.settle().is_zero() {
            settled_at == all_passed_at || check.seen_since(together)
        } else {
            check.seen_since(together.max(settled_at))
        };
        (!confirmed || !check.seen_since(check.recheck_after)).then_some(all_passed_at)
    }

    fn decide(&mut self, now: Duration) -> Option<Outcome> {
        let all_pass = self.all_passed_at().is_some();
        if let Goal::Once(_) = self.goal {
            return self.all_have_verdicts().then_some(match all_pass {
                true => Outcome::Ready,
                false if self.any_failed() => Outcome::Failed,
                false => Outcome::NotReady,
            });
        }
        if all_pass && !matches!(self.goal, Goal::Watch | Goal::Follow(_)) && self.pass_together() {
            return (self.all_have_verdicts() || now >= OPTIONAL_GRACE).then_some(Outcome::Ready);
        }
        match self.goal {
            Goal::ReadyBy(deadline) => self.finish_unready(deadline, now),
            Goal::Once(_) | Goal::Ready | Goal::Watch | Goal::Follow(_) => None,
        }
    }

    /// At the deadline or on a failure, looks once more at what does not pass, and then ends.
    fn finish_unready(&mut self, deadline: Duration, now: Duration) -> Option<Outcome> {
        if self.closing_since.is_none() && (now >= deadline || self.any_failed()) {
            self.closing_since = Some(now);
            // A look that is under way gets a moment to finish, and then makes room.
            let holding = self.checks.iter_mut().filter(|check| check.settled_at().is_none());
            holding.for_each(|check| check.interrupt_at(now + TOGETHER));
        }
        let since = self.closing_since?;
        let has_final_verdict = |check: &CheckState| {
            check.settled_at().is_some()
                || check.seen_since(since)
                || check.is_stuck()
                || self.is_blocked(check)
        };
        let is_out_of_time = now >= since + MAX_CLOSING;
        let confirming = self.all_passed_at().is_some_and(|at| at <= now);
        if confirming || !(is_out_of_time || self.required().all(has_final_verdict)) {
            return None;
        }
        if self.any_failed() {
            return Some(Outcome::Failed);
        }
        self.closing_since = None;
        (now >= deadline).then_some(Outcome::TimedOut)
    }

    /// When a check is to begin its next look.
    fn due(&self, check: &CheckState) -> Option<Duration> {
        if check.is_running() || self.is_blocked(check) {
            return None;
        }
        let routine = match (self.goal, self.closing_since) {
            (Goal::Once(_), _) => return check.state().is_none().then_some(Duration::ZERO),
            (Goal::Follow(Pace::Boot), _) => check.next_run_at(Pace::Boot),
            (Goal::Follow(pace), _) => return check.next_run_at(pace),
            (_, Some(since)) => {
                (check.settled_at().is_none() && !check.seen_since(since)).then_some(since)
            }
            (_, None) => check.next_run(),
        };
        routine.into_iter().chain(self.confirmation_due(check)).min()
    }

    /// The time by which a look that begins now must end, whatever its own limit.
    fn latest_end(&self, now: Duration) -> Option<Duration> {
        match self.goal {
            _ if self.closing_since.is_some() => Some(now + LAST_RUN),
            Goal::Once(deadline) | Goal::ReadyBy(deadline) => Some(deadline.max(now + LAST_RUN)),
            Goal::Ready | Goal::Watch | Goal::Follow(_) => None,
        }
    }
}
