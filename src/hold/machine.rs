//! Decides when a hold ends, and what the node's record says meanwhile. Pure: the checks, the
//! controller's replies and the time go in, and actions come out. Times are spans since the boot.

use std::time::Duration;

use fastrand::Rng;

use super::decision::LIVE_JOB;
use super::policy::{self, Held, Policy, holding};
use crate::config::{DISABLED, OnTimeout};
use crate::control::{Level, Log};
use crate::gate::Goal;
use crate::health::{Intent, Observer, Sight, decide};
use crate::look::{Basis, CheckId};
use crate::record::{
    self, Answer, Drain, Effect, FirstRead, Obstacle, OnJob, Reconciler, ReleaseRequest, Reply,
    Request, Target, Wanted,
};
use crate::report::{CheckReport, Decision, Outcome, Report};
use crate::slurm::{KnownAs, ServiceRules, timeouts};
use crate::store::{Recall, State};

/// A hold that ends within this of the controller's answering is never mentioned to it.
const QUIET_PERIOD: Duration = Duration::from_secs(1);
/// Lets checks that depend on the controller run again before the node is blamed for them.
const AFTER_OUTAGE: Duration = Duration::from_secs(5);
/// If the record has not been read by then, guesses end by the shortest of Slurm's timeouts.
const TIME_TO_ASK: Duration = Duration::from_secs(3);
/// How long a slurmd that may start is kept waiting for the controller. `watch` does the rest.
const WITHDRAW_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a refusal waits to hear of a job, and to show its cause.
const REFUSE_TIMEOUT: Duration = Duration::from_secs(5);

/// A hold that begins within this of the boot is most likely before slurmd's first start.
const FRESH_BOOT: Duration = Duration::from_secs(10 * 60);

#[derive(Debug)]
pub(super) enum Input {
    Gate(Box<GateState>),
    /// The answer to [`Action::Call`].
    Reply(Reply),
    /// The file `disable` has appeared.
    Disabled,
}

#[derive(Debug, Clone)]
pub(crate) struct GateState {
    pub(crate) report: Report,
    /// Whether the checks have reached their goal, and need another to go on.
    pub(crate) is_done: bool,
    /// From slurm.conf, once that has been read.
    pub(crate) rules: Option<ServiceRules>,
    /// Whether the checks have had Slurm's files.
    pub(crate) has_files: bool,
    /// Whether those are a fetched copy that is too old to release slurmd on.
    pub(crate) has_old_files: bool,
}

#[derive(Debug)]
pub(super) enum Action {
    /// Only one is under way at a time. The state must be saved first.
    Call(Box<Request>),
    Steer(Steering),
    End(Decision),
}

#[derive(Debug)]
pub(crate) enum Steering {
    SetGoal(Goal),
    /// Makes the checks on Slurm's files pass anew.
    Recheck,
    /// As a span since the checks began.
    EndGuessesBy(Option<Duration>),
    Excuse(Vec<CheckId>),
}

enum Stage {
    Waiting,
    /// The node is ready, and its checks run once more on a fresh copy of Slurm's files.
    Rechecking,
    /// The decision is made, and waits for one last call.
    Ending {
        decision: Decision,
        until: Duration,
        is_told: bool,
    },
    Ended,
}

pub(super) struct Machine {
    pub(super) log: Log,
    /// Whether `watch` will be able to run the same checks.
    pub(super) can_hand_over: bool,
    policy: Policy,
    observer: Observer,
    reconciler: Reconciler,
    actions: Vec<Action>,
    now: Duration,
    sight: Sight,
    began: Duration,
    stage: Stage,
    gate: Option<GateState>,
    /// Whether `on_timeout=drain` has come into force.
    has_given_up: bool,
    /// The last report that showed an outage, as a span since the checks began.
    last_outage: Option<Duration>,
    quiet_until: Duration,
    /// `None` from the start of an outage until the controller answers again.
    drains_from: Option<Duration>,
    /// `None` until this hold has read the record.
    record: Option<RecordFacts>,
}

struct RecordFacts {
    has_gpus: bool,
    /// When slurmd must start, ready or not, to save an operator's drain.
    must_start_by: Option<Duration>,
}

impl Machine {
    /// For a hold that begins `now`.
    pub(super) fn new(policy: Policy, observer: Observer, now: Duration, rng: Rng) -> Self {
        Self {
            log: Log::default(),
            can_hand_over: true,
            policy,
            observer,
            reconciler: Reconciler::new(rng),
            actions: Vec::new(),
            now,
            sight: Sight::default(),
            began: now,
            stage: Stage::Waiting,
            gate: None,
            has_given_up: false,
            last_outage: None,
            quiet_until: now + QUIET_PERIOD,
            drains_from: Some(now),
            record: None,
        }
    }

    pub(super) fn report(&self) -> Option<&Report> {
        Some(&self.gate.as_ref()?.report)
    }

    pub(super) fn step(
        &mut self,
        inputs: Vec<Input>,
        state: &mut State,
        now: Duration,
    ) -> Vec<Action> {
        self.now = now;
        for input in inputs {
            match input {
                Input::Gate(gate) => self.take_gate(*gate, state),
                Input::Reply(reply) => self.take_reply(&reply, state),
                Input::Disabled if self.is_open() => {
                    self.log.push(Level::Warning, format!("not holding any longer: {DISABLED}"));
                    self.begin_ending(Decision::Exempt, state);
                }
                Input::Disabled => {}
            }
        }
        let wanted = self.wanted(state);
        let call = wanted.and_then(|wanted| self.reconciler.begin(wanted, &mut state.history, now));
        self.actions.extend(call.map(Action::Call));
        std::mem::take(&mut self.actions)
    }

    fn steer(&mut self, steering: Steering) {
        self.actions.push(Action::Steer(steering));
    }

    fn take_gate(&mut self, gate: GateState, state: &mut State) {
        let (report, now) = (&gate.report, self.now);
        self.sight = state.ledger.observe(report, &self.observer, &self.policy.health, now);
        state.ledger.advance(&self.policy.health, &self.sight, now);
        if self.policy.shows_outage(&gate) {
            self.last_outage = Some(report.elapsed);
        }
        if self.policy.lacks_configuration(&gate) {
            self.quiet_until = now + QUIET_PERIOD;
            self.drains_from.take_if(|_| report.elapsed >= QUIET_PERIOD);
            self.reconciler.schedule.forget();
        }
        // Without the record, any of the timeouts that slurm.conf allows for may be running.
        if let Some(rules) = gate.rules.filter(|_| self.record.is_none())
            && report.elapsed >= TIME_TO_ASK
        {
            let left = timeouts::least_left(&rules, state.history.began, now);
            self.steer(Steering::EndGuessesBy(left.map(|left| report.elapsed + left)));
        }
        // What the hold gave up on has passed, and only checks that cannot run are left.
        if self.has_given_up
            && matches!(self.stage, Stage::Waiting)
            && !state.ledger.outage.is_open
            && holding(report).next().is_some()
            && policy::is_only_unknown(report, &state.ledger)
        {
            self.start_unchecked(report, state);
        }
        if gate.is_done && matches!(self.stage, Stage::Waiting | Stage::Rechecking) {
            self.apply_policy(&gate, state);
        }
        self.gate = Some(gate);
    }

    fn intent(&self, state: &State) -> Intent {
        decide(&state.ledger, &self.policy.health, &self.sight)
    }

    /// Whether slurmd may yet be let start for a new reason.
    fn is_open(&self) -> bool {
        match self.stage {
            Stage::Ending { decision, .. } => decision == Decision::Refused,
            Stage::Waiting | Stage::Rechecking => true,
            Stage::Ended => false,
        }
    }

    fn apply_policy(&mut self, gate: &GateState, state: &State) {
        use Decision::{Cancelled, Drained, Proceeded, Refused, Released};
        let report = &gate.report;
        let was_rechecked =
            matches!(std::mem::replace(&mut self.stage, Stage::Waiting), Stage::Rechecking);
        // During a long hold the controller's files may have changed, and slurmd would get those.
        if report.is_ready() && gate.has_old_files && !was_rechecked {
            self.stage = Stage::Rechecking;
            let goal = Goal::ReadyBy(self.policy.deadline_for_recheck(report));
            self.steer(Steering::Recheck);
            return self.steer(Steering::SetGoal(goal));
        }
        let later = self.policy.later_deadline(report, self.last_outage);
        let has_kept_fault = matches!(self.intent(state), Intent::Drain(_));
        let mut log = |level, effect: &str| self.log.push(level, format!("{effect}; {report}"));
        let goal = match (report.outcome, self.policy.on_timeout, later) {
            (Outcome::Ready, ..) => {
                log(Level::Info, self.policy.held.when_ready());
                let decision = match state.ledger.excused().any(|entry| entry.check.required) {
                    _ if self.policy.held == Held::Mounts => Released,
                    _ if has_kept_fault => Drained,
                    true => Proceeded,
                    false => Released,
                };
                return self.begin_ending(decision, state);
            }
            (Outcome::Cancelled, ..) => {
                log(Level::Info, "ending the hold");
                return self.begin_ending(Cancelled, state);
            }
            (_, OnTimeout::Proceed, _) => {
                log(Level::Warning, "slurmd starts anyway (on_timeout=proceed)");
                return self.begin_ending(Proceeded, state);
            }
            (Outcome::TimedOut, OnTimeout::Fail | OnTimeout::Drain, Some(deadline)) => {
                let line = "still holding slurmd, since a late controller is not this node's fault";
                log(Level::Warning, line);
                Goal::ReadyBy(deadline)
            }
            (_, OnTimeout::Fail, _) => return self.begin_ending(Refused, state),
            (_, OnTimeout::Hold, _) => {
                log(Level::Error, "still holding slurmd (on_timeout=hold)");
                Goal::Ready
            }
            (_, OnTimeout::Drain, _) if policy::is_only_unknown(report, &state.ledger) => {
                return self.start_unchecked(report, state);
            }
            (_, OnTimeout::Drain, _) => {
                log(Level::Error, "the node is to be drained (on_timeout=drain)");
                self.has_given_up = true;
                Goal::Ready
            }
        };
        self.steer(Steering::SetGoal(goal));
    }

    fn start_unchecked(&mut self, report: &Report, state: &State) {
        let line = format!("slurmd starts UNCHECKED, since the fault is nodegate's own; {report}");
        self.log.push(Level::Error, line);
        self.begin_ending(Decision::Proceeded, state);
    }

    /// A node without a disk knows only from its record what it has lost, and the registration after a
    /// reboot may erase that.
    fn must_ask_record(&self, state: &State) -> bool {
        self.policy.held == Held::Slurmd
            && self.began < FRESH_BOOT
            && state.recall != Some(Recall::Found)
            && !state.history.readings.is_complete
    }

    fn begin_ending(&mut self, decision: Decision, state: &State) {
        let (timeout, is_told) = match decision {
            Decision::Refused => (REFUSE_TIMEOUT, false),
            Decision::Released if self.must_ask_record(state) => (WITHDRAW_TIMEOUT, false),
            _ => (WITHDRAW_TIMEOUT, !state.history.told_controller),
        };
        self.stage = Stage::Ending { decision, until: self.now + timeout, is_told };
        self.reconciler.schedule.forget();
    }

    fn end(&mut self, decision: Decision) {
        if let (Decision::Refused, Some(GateState { report, .. })) = (decision, &self.gate) {
            self.log.push(Level::Error, format!("{}; {report}", self.policy.held.when_refused()));
        }
        self.stage = Stage::Ended;
        self.actions.push(Action::End(decision));
    }

    fn take_reply(&mut self, reply: &Reply, state: &mut State) {
        let Some(target) = &self.reconciler.finish(reply, &mut state.history, self.now) else {
            return;
        };
        let expected =
            reply.iter().flatten().next().map_or(&[][..], |answer| &answer.change.expected);
        state.ledger.expect(expected);
        if !expected.is_empty() && matches!(target, Target::Released { .. }) {
            return self.reconciler.schedule.forget();
        }
        let failure = match reply {
            Ok(answer) => answer.as_ref().and_then(|answer| answer.written.as_ref().err()),
            Err(error) => Some(error),
        };
        if let Stage::Ending { decision, is_told, .. } = &mut self.stage {
            *is_told |= matches!(target, Target::Held(_)) == (*decision == Decision::Refused);
        }
        let Target::Held(drain) = target else {
            match (failure, reply) {
                (Some(error), _) => self.warn_of_late_withdrawal(&error.to_string(), state),
                (None, Ok(Some(answer))) if answer.change.effect == Effect::Resumed => {
                    self.log.push(Level::Info, "returned the node to service");
                }
                (None, _) => {}
            }
            return;
        };
        if let Some(error) = failure {
            self.log.warn_once(format!("cannot tell the controller about the hold: {error}"));
        }
        self.drains_from =
            reply.is_ok().then(|| self.drains_from.unwrap_or(self.now + AFTER_OUTAGE));
        match reply {
            Ok(Some(answer)) => self.take_answer(*drain, answer, state),
            Ok(None) if *drain != Drain::No => self.warn_of(Obstacle::NoRecord),
            Ok(None) | Err(_) => {}
        }
    }

    fn take_answer(&mut self, drain: Drain, answer: &Answer, state: &mut State) {
        let (node, now) = (&answer.node, self.now);
        let has_job = answer.change.has_job;
        let left = state.history.time_left(node);
        let must_start_by = record::is_rebooting_drained(node, &state.history)
            .then(|| now + left.unwrap_or_default());
        self.record = Some(RecordFacts { has_gpus: node.record.has_gpus, must_start_by });
        let elapsed = self.gate.as_ref().map_or(Duration::ZERO, |gate| gate.report.elapsed);
        self.steer(Steering::EndGuessesBy(left.map(|left| elapsed + left)));
        // The host name has changed, so the next read is the first of this record.
        if state.history.start_cause.is_none() {
            self.record = None;
        }
        if let Some(request) = &answer.change.release {
            return self.take_release(request, has_job, state);
        }
        let is_out = matches!(
            answer.change.effect,
            Effect::Drained | Effect::OutOfService | Effect::CannotDrain(_)
        );
        if is_out {
            // A fault of before this hold keeps its own rules for a return.
            if !state.ledger.outage.is_open {
                state.ledger.keep_out();
            }
            let (node, hosts) = (node.record.name.clone(), node.host_names.clone());
            state.record.known_as = Some(KnownAs { node, hosts });
        }
        let may_start =
            has_job || (drain == Drain::AndStart && self.drain(state) == Drain::AndStart);
        let why = match (answer.change.effect, answer.written.is_ok()) {
            _ if !self.is_open() => return,
            (Effect::Drained, true) if may_start => "drained the node",
            (Effect::OutOfService, _) if may_start => "the node is out of service already",
            (Effect::Drained | Effect::CannotDrain(_), _) if has_job => {
                let line =
                    format!("{LIVE_JOB}; releasing slurmd, though the node is not drained yet");
                self.log.push(Level::Warning, line);
                return self.end(Decision::Proceeded);
            }
            _ if has_job => {
                self.log.push(Level::Info, format!("not holding: {LIVE_JOB}"));
                return self.end(Decision::Exempt);
            }
            (Effect::Drained, true) if drain == Drain::AndHold => {
                let line = "drained the node; still holding slurmd, which could not work yet";
                return self.log.warn_once(line.to_owned());
            }
            (Effect::CannotDrain(obstacle), _) => return self.warn_of(obstacle),
            _ => return,
        };
        let job = if has_job { format!("{LIVE_JOB}; ") } else { String::new() };
        self.log.push(Level::Warning, format!("{job}{why}; releasing slurmd, to take no new jobs"));
        self.end(Decision::Drained);
    }

    /// A check that has yet to answer was not shown, but it must not keep the node waiting either.
    fn take_release(&mut self, request: &ReleaseRequest, has_job: bool, state: &mut State) {
        self.reconciler.schedule.forget();
        // The next read must find the job again.
        self.record.take_if(|_| has_job);
        if !self.is_open() || !state.take_release(request, self.now) {
            return;
        }
        if state.ledger.is_released {
            let line = format!("not holding any longer: {} has released the node", request.by);
            self.log.push(Level::Warning, line);
            return self.begin_ending(Decision::Proceeded, state);
        }
        let line = format!("{} has released the node, but not from all of its faults", request.by);
        self.log.push(Level::Warning, line);
        let looks = self.report().into_iter().flat_map(|report| &report.looks);
        let unanswered =
            looks.filter(|look| look.basis == Basis::Unknown).map(|look| look.id.clone());
        let ids = state.ledger.excused().map(|entry| entry.id.clone()).chain(unanswered).collect();
        self.steer(Steering::Excuse(ids));
    }

    /// Ends the hold if its time has come, and says what the record should be.
    fn wanted(&mut self, state: &State) -> Option<Wanted> {
        let gate = self.gate.as_ref()?;
        let (report, lacks_configuration) = (&gate.report, self.policy.lacks_configuration(gate));
        let (decision, until, is_told) = match self.stage {
            Stage::Ended => return None,
            Stage::Waiting | Stage::Rechecking => {
                let drain = self.drain(state);
                let is_due = self.now >= self.quiet_until || drain != Drain::No;
                let can_call = holding(report).next().is_some() && !lacks_configuration;
                return (is_due && can_call).then(|| self.held(drain, report, state));
            }
            Stage::Ending { decision, until, is_told } => (decision, until, is_told),
        };
        let is_refused = decision == Decision::Refused;
        let is_complete =
            (is_told && state.history.wrong_node.is_none()) || (is_refused && lacks_configuration);
        if !is_complete && self.now < until {
            // The fabric alone vouches for no node.
            let may_lift = self.intent(state) == Intent::Serve
                && state.history.told_controller
                && (self.policy.held == Held::Slurmd || state.ledger.is_released);
            let resume_reasons = self.policy.resume_reasons.clone();
            return Some(match decision {
                Decision::Refused => self.held(Drain::No, report, state),
                Decision::Released | Decision::Proceeded if may_lift => {
                    Wanted::of(Target::Released { resume_reasons })
                }
                Decision::Exempt => Wanted::of(Target::Disabled),
                _ => Wanted::of(Target::Withdrawn),
            });
        }
        if !is_complete && !is_refused {
            self.warn_of_late_withdrawal("no answer in time", state);
        }
        self.end(decision);
        None
    }

    fn held(&self, drain: Drain, report: &Report, state: &State) -> Wanted {
        let is_blameless = !policy::blames_node(report, &state.ledger);
        let on_job = match is_blameless || self.policy.on_timeout == OnTimeout::Proceed {
            _ if self.policy.held == Held::Mounts => OnJob::Ignore,
            true => OnJob::Start,
            false => OnJob::StartDrained,
        };
        // After a power cut the controller has restarted too, and lists jobs that are dead. Starting
        // slurmd for them must not cost the node its GRES, or skip a guess.
        let needs_evidence =
            self.began < FRESH_BOOT && (is_blameless || policy::would_stop_slurmd(report, true));
        // A job that comes later was sent to a held node, and has never run on it.
        let first_read = self.record.is_none().then_some(FirstRead {
            hold_began: self.began,
            on_job,
            needs_evidence,
        });
        Wanted { cause: policy::cause(report), first_read, ..Wanted::of(Target::Held(drain)) }
    }

    fn drain(&self, state: &State) -> Drain {
        let (Some(report), now) = (self.report(), self.now) else {
            return Drain::No;
        };
        let has_failed = report.checks.iter().any(CheckReport::has_failed);
        let is_late = report.elapsed >= self.policy.timeout
            && holding(report).next().is_some()
            && self.policy.later_deadline(report, self.last_outage).is_none();
        // A fault that the watch has drained for has had its time.
        let is_out_already = self.policy.on_timeout == OnTimeout::Drain
            && !state.ledger.outage.is_from_boot
            && self.sight.is_complete
            && matches!(self.intent(state), Intent::Drain(_))
            && holding(report).next().is_some();
        // Until the record is known, Slurm is taken to count the node's GPUs.
        let has_gpus = self.record.as_ref().is_none_or(|record| record.has_gpus);
        let must_start_by = self.record.as_ref().and_then(|record| record.must_start_by);
        if must_start_by.is_some_and(|at| at <= now) {
            Drain::AndStart
        } else if !(is_out_already || (self.has_given_up && (has_failed || is_late)))
            || self.drains_from.is_none_or(|from| now < from)
        {
            Drain::No
        } else if policy::would_stop_slurmd(report, has_gpus)
            || !self.can_hand_over
            || policy::waits_for_custom_check(report)
        {
            Drain::AndHold
        } else {
            Drain::AndStart
        }
    }

    fn warn_of(&mut self, obstacle: Obstacle) {
        self.log.warn_once(format!("still holding slurmd, and not draining the node: {obstacle}"));
    }

    fn warn_of_late_withdrawal(&mut self, problem: &str, state: &State) {
        if state.history.told_controller {
            self.log.warn_once(format!(
                "cannot tell the controller that the hold has ended: {problem}; `nodegate watch` will"
            ));
        }
    }
}
