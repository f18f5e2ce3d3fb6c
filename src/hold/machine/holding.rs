//! The phase in which slurmd is held.

use std::time::Duration;

use super::policy::{self, Policy, holding};
use super::request::{Answer, Drain, FirstRead, OnJob, Reply, Target};
use super::schedule::Cause;
use super::update::{self, Effect, Obstacle};
use super::{Action, GateState, Shared, Wanted};
use crate::config::OnTimeout;
use crate::control::Level;
use crate::gate::Goal;
use crate::hold::Decision;
use crate::hold::decision::{DISABLED, LIVE_JOB};
use crate::report::{CheckReport, Outcome, Report};
use crate::slurm::timeouts;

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

pub(super) struct Holding {
    policy: Policy,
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

impl Holding {
    pub(super) fn new(policy: Policy, now: Duration) -> Self {
        Self {
            policy,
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

    pub(super) fn take_gate(&mut self, gate: GateState, shared: &mut Shared) {
        let (report, now) = (&gate.report, shared.now);
        if self.policy.shows_outage(&gate) {
            self.last_outage = Some(report.elapsed);
        }
        if self.policy.lacks_configuration(&gate) {
            self.quiet_until = now + QUIET_PERIOD;
            self.drains_from.take_if(|_| report.elapsed >= QUIET_PERIOD);
            shared.schedule.forget();
        }
        // Without the record, any of the timeouts that slurm.conf allows for may be running.
        if let Some(rules) = gate.rules.filter(|_| self.record.is_none())
            && report.elapsed >= TIME_TO_ASK
        {
            let left = timeouts::least_left(&rules, shared.history.began, now);
            shared.actions.push(Action::EndGuessesBy(left.map(|left| report.elapsed + left)));
        }
        if gate.is_done && matches!(self.stage, Stage::Waiting | Stage::Rechecking) {
            self.apply_policy(&gate, shared);
        }
        self.gate = Some(gate);
    }

    pub(super) fn take_disabled(&mut self, shared: &mut Shared) {
        if self.is_open() {
            shared.log(Level::Warning, format!("not holding any longer: {DISABLED}"));
            self.begin_ending(Decision::Exempt, shared);
        }
    }

    /// Whether slurmd may yet be let start for a new reason.
    fn is_open(&self) -> bool {
        match self.stage {
            Stage::Ending { decision, .. } => decision == Decision::Refused,
            Stage::Waiting | Stage::Rechecking => true,
            Stage::Ended => false,
        }
    }

    fn apply_policy(&mut self, gate: &GateState, shared: &mut Shared) {
        use Decision::{Cancelled, Proceeded, Refused, Released};
        let report = &gate.report;
        let was_rechecked =
            matches!(std::mem::replace(&mut self.stage, Stage::Waiting), Stage::Rechecking);
        // During a long hold the controller's files may have changed, and slurmd would get those.
        if report.is_ready() && gate.has_old_files && !was_rechecked {
            self.stage = Stage::Rechecking;
            let goal = Goal::ReadyBy(self.policy.deadline_for_recheck(report));
            return shared.actions.extend([Action::Recheck, Action::SetGoal(goal)]);
        }
        let later = self.policy.later_deadline(report, self.last_outage);
        let mut log = |level, effect: &str| shared.log(level, format!("{effect}; {report}"));
        let goal = match (report.outcome, self.policy.on_timeout, later) {
            (Outcome::Ready, ..) => {
                log(
                    Level::Info,
                    if self.policy.is_before_mounts {
                        "the mounts may begin"
                    } else {
                        "releasing slurmd"
                    },
                );
                return self.begin_ending(Released, shared);
            }
            (Outcome::Cancelled, ..) => {
                log(Level::Info, "ending the hold");
                return self.begin_ending(Cancelled, shared);
            }
            (_, OnTimeout::Proceed, _) => {
                log(Level::Warning, "slurmd starts anyway (on_timeout=proceed)");
                return self.begin_ending(Proceeded, shared);
            }
            (Outcome::TimedOut, OnTimeout::Fail | OnTimeout::Drain, Some(deadline)) => {
                let line = "still holding slurmd, since a late controller is not this node's fault";
                log(Level::Warning, line);
                Goal::ReadyBy(deadline)
            }
            (_, OnTimeout::Fail, _) => return self.begin_ending(Refused, shared),
            (_, OnTimeout::Hold, _) => {
                log(Level::Error, "still holding slurmd (on_timeout=hold)");
                Goal::Ready
            }
            (_, OnTimeout::Drain, _) => {
                log(Level::Error, "the node is to be drained (on_timeout=drain)");
                self.has_given_up = true;
                Goal::Ready
            }
        };
        shared.actions.push(Action::SetGoal(goal));
    }

    fn begin_ending(&mut self, decision: Decision, shared: &mut Shared) {
        let (timeout, is_told) = match decision {
            Decision::Refused => (REFUSE_TIMEOUT, false),
            _ => (WITHDRAW_TIMEOUT, !shared.history.told_controller),
        };
        self.stage = Stage::Ending { decision, until: shared.now + timeout, is_told };
        shared.schedule.forget();
    }

    fn end(&mut self, decision: Decision, shared: &mut Shared) {
        if let (Decision::Refused, Some(GateState { report, .. })) = (decision, &self.gate) {
            let effect = match self.policy.is_before_mounts {
                true => "the mounts are tried without the fabric",
                false => "slurmd must not start (on_timeout=fail)",
            };
            shared.log(Level::Error, format!("{effect}; {report}"));
        }
        self.stage = Stage::Ended;
        shared.actions.push(Action::EndHold(decision));
    }

    pub(super) fn take_reply(&mut self, target: &Target, reply: &Reply, shared: &mut Shared) {
        let failure = match reply {
            Ok(answer) => answer.as_ref().and_then(|own| own.written.as_ref().err()),
            Err(error) => Some(error),
        };
        if let Stage::Ending { decision, is_told, .. } = &mut self.stage {
            *is_told |= matches!(target, Target::Held(_)) == (*decision == Decision::Refused);
        }
        let Target::Held(drain) = target else {
            match (failure, reply) {
                (Some(error), _) => warn_of_late_withdrawal(&error.to_string(), shared),
                (None, Ok(Some(answer))) if answer.change.effect == Effect::Resumed => {
                    shared.log(Level::Info, "returned the node to service");
                }
                (None, _) => {}
            }
            return;
        };
        if let Some(error) = failure {
            shared.warn(format!("cannot tell the controller about the hold: {error}"));
        }
        self.drains_from =
            reply.is_ok().then(|| self.drains_from.unwrap_or(shared.now + AFTER_OUTAGE));
        match reply {
            Ok(Some(answer)) => self.take_answer(*drain, answer, shared),
            Ok(None) if *drain != Drain::No => warn_of(Obstacle::NoRecord, shared),
            Ok(None) | Err(_) => {}
        }
    }

    fn take_answer(&mut self, drain: Drain, answer: &Answer, shared: &mut Shared) {
        let (node, now) = (&answer.node, shared.now);
        let has_job = answer.change.has_job;
        let left = shared.history.time_left(node);
        let must_start_by = update::is_rebooting_drained(node, &shared.history)
            .then(|| now + left.unwrap_or_default());
        self.record = Some(RecordFacts { has_gpus: node.record.has_gpus, must_start_by });
        let elapsed = self.gate.as_ref().map_or(Duration::ZERO, |gate| gate.report.elapsed);
        shared.actions.push(Action::EndGuessesBy(left.map(|left| elapsed + left)));
        // The host name has changed, so the next read is the first of this record.
        if shared.history.start_cause.is_none() {
            self.record = None;
        }
        let may_start = has_job || (drain == Drain::AndStart && self.drain(now) == Drain::AndStart);
        let why = match (answer.change.effect, answer.written.is_ok()) {
            _ if !self.is_open() => return,
            (Effect::Drained, true) if may_start => "drained the node",
            (Effect::OutOfService, _) if may_start => "the node is out of service already",
            (Effect::Drained | Effect::CannotDrain(_), _) if has_job => {
                shared.history.needs_drain = true;
                let line =
                    format!("{LIVE_JOB}; releasing slurmd, though the node is not drained yet");
                shared.log(Level::Warning, line);
                return self.end(Decision::Proceeded, shared);
            }
            _ if has_job => {
                shared.log(Level::Info, format!("not holding: {LIVE_JOB}"));
                return self.end(Decision::Exempt, shared);
            }
            (Effect::Drained, true) if drain == Drain::AndHold => {
                let line = "drained the node; still holding slurmd, which could not work yet";
                return shared.warn(line.to_owned());
            }
            (Effect::CannotDrain(obstacle), _) => return warn_of(obstacle, shared),
            _ => return,
        };
        let job = if has_job { format!("{LIVE_JOB}; ") } else { String::new() };
        shared.log(Level::Warning, format!("{job}{why}; releasing slurmd, to take no new jobs"));
        self.end(Decision::Drained, shared);
    }

    /// Ends the hold if its time has come, and says what the record should be.
    pub(super) fn step(&mut self, shared: &mut Shared) -> Option<Wanted> {
        let gate = self.gate.as_ref()?;
        let (report, lacks_configuration) = (&gate.report, self.policy.lacks_configuration(gate));
        if let Some(release) =
            shared.history.release.as_mut().filter(|own| own.is_in_force && self.is_open())
        {
            release.checks.extend(holding(report).map(|check| check.name.clone()));
            let line = format!("not holding any longer: {} has released the node", release.by);
            shared.log(Level::Warning, line);
            self.end(Decision::Proceeded, shared);
            return None;
        }
        let (decision, until, is_told) = match self.stage {
            Stage::Ended => return None,
            Stage::Waiting | Stage::Rechecking => {
                let drain = self.drain(shared.now);
                let is_due = shared.now >= self.quiet_until || drain != Drain::No;
                let can_call = holding(report).next().is_some() && !lacks_configuration;
                return (is_due && can_call).then(|| self.held(drain, report));
            }
            Stage::Ending { decision, until, is_told } => (decision, until, is_told),
        };
        let is_refused = decision == Decision::Refused;
        let is_complete =
            (is_told && shared.history.wrong_node.is_none()) || (is_refused && lacks_configuration);
        if !is_complete && shared.now < until {
            let resume_reasons = self.policy.resume_reasons.clone();
            return Some(match decision {
                Decision::Refused => self.held(Drain::No, report),
                Decision::Released => Wanted::of(Target::Released { resume_reasons }),
                _ => Wanted::of(Target::Withdrawn),
            });
        }
        if !is_complete && !is_refused {
            warn_of_late_withdrawal("no answer in time", shared);
        }
        self.end(decision, shared);
        None
    }

    fn held(&self, drain: Drain, report: &Report) -> Wanted {
        let is_blameless = !policy::blames_node(report);
        let on_job = match is_blameless || self.policy.on_timeout == OnTimeout::Proceed {
            _ if self.policy.is_before_mounts => OnJob::Ignore,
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
        Wanted { cause: Cause::of(report), first_read, ..Wanted::of(Target::Held(drain)) }
    }

    fn drain(&self, now: Duration) -> Drain {
        let Some(GateState { report, can_hand_over, .. }) = &self.gate else {
            return Drain::No;
        };
        let has_failed = report.checks.iter().any(CheckReport::has_failed);
        let is_late = report.elapsed >= self.policy.timeout
            && holding(report).next().is_some()
            && self.policy.later_deadline(report, self.last_outage).is_none();
        // Until the record is known, Slurm is taken to count the node's GPUs.
        let has_gpus = self.record.as_ref().is_none_or(|own| own.has_gpus);
        let must_start_by = self.record.as_ref().and_then(|own| own.must_start_by);
        if must_start_by.is_some_and(|at| at <= now) {
            Drain::AndStart
        } else if !self.has_given_up
            || !(has_failed || is_late)
            || self.drains_from.is_none_or(|from| now < from)
        {
            Drain::No
        } else if policy::would_stop_slurmd(report, has_gpus)
            || !can_hand_over
            || policy::waits_for_custom_check(report)
        {
            Drain::AndHold
        } else {
            Drain::AndStart
        }
    }
}

fn warn_of(obstacle: Obstacle, shared: &mut Shared) {
    shared.warn(format!("still holding slurmd, and not draining the node: {obstacle}"));
}

fn warn_of_late_withdrawal(problem: &str, shared: &mut Shared) {
    shared.warn(format!(
        "cannot tell the controller that the hold has ended: {problem}; `nodegate watch` will"
    ));
}
