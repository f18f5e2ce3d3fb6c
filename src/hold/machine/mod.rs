//! Decides what happens to slurmd and to the node's record. Pure: the checks, the controller's
//! replies and the time go in, and actions come out. Times are spans since the boot.
//!
//! It works from state. Its phase says what the record should be, `schedule` says when to compare
//! the two, and `update` gives the difference.

mod condition;
mod following;
mod history;
mod holding;
mod outage;
mod policy;
mod reason;
mod request;
mod schedule;
mod snapshot;
#[cfg(test)]
mod tests;
mod update;
mod watching;

use std::time::Duration;

pub(super) use condition::Condition;
use fastrand::Rng;
pub(super) use history::{HoldHistory, Release, StartCause};
use holding::Holding;
pub(super) use policy::Policy;
pub(super) use request::{Controller, Reply, Request};
use request::{FirstRead, Target};
use schedule::{Cause, Schedule};
pub(super) use snapshot::NodeSnapshot;
use watching::Watching;
pub(super) use watching::{Mode, PastHold, Settings, SlurmdState};

use super::{Decision, RecoveryOutcome};
use crate::control::Level;
use crate::gate::Goal;
use crate::report::Report;
use crate::slurm::ServiceRules;

#[derive(Debug)]
pub(super) enum Input {
    /// Only the time has changed.
    Time,
    /// How a hold's checks stand.
    Gate(Box<GateState>),
    /// The answer to [`Action::Call`].
    Reply(Reply),
    /// The file `disable` has appeared during a hold.
    Disabled,
    /// After the hold: the configuration and the status file, each time that they are read.
    Settings(Box<Settings>),
    /// The answer to [`Action::AskSlurmd`].
    Slurmd(SlurmdState),
    /// The answer to [`Action::RunChecks`].
    Checked(Report),
    /// How the checks stand that [`Action::Follow`] has started.
    Followed(Report),
}

#[derive(Debug, Clone)]
pub(super) struct GateState {
    pub(super) report: Report,
    /// Whether the checks have reached their goal, and need another to go on.
    pub(super) is_done: bool,
    /// From slurm.conf, once that has been read.
    pub(super) rules: Option<ServiceRules>,
    /// Whether the checks have had Slurm's files.
    pub(super) has_files: bool,
    /// Whether those are a fetched copy that is too old to release slurmd on.
    pub(super) has_old_files: bool,
    /// Whether `watch` will be able to run the same checks.
    pub(super) can_hand_over: bool,
}

#[derive(Debug)]
pub(super) enum Action {
    /// Only one is under way at a time. The history must be saved first.
    Call(Box<Request>),
    Log(Level, String),

    SetGoal(Goal),
    /// Makes the checks on Slurm's files pass anew.
    Recheck,
    /// As a span since the checks began.
    EndGuessesBy(Option<Duration>),
    EndHold(Decision),

    AskSlurmd,
    RunChecks {
        /// Whether slurmd is gone, so that its files may have to be fetched.
        may_fetch: bool,
    },
    /// Makes the status and the metrics show what the checks have found.
    ShowChecks(Report),
    ShowResumed,
    ShowRelease(Release),
    /// Starts the checks of a node in service, which go on until [`Action::StopFollowing`].
    Follow,
    /// Makes the status and the metrics show this, with the report's warnings and what has worked.
    ShowCondition(Box<(Condition, Report)>),
    StopFollowing,
    /// Tells the slurmd with this process id to read its files and register again.
    ReloadSlurmd(i32),
    StartSlurmd,
    EndWatch(RecoveryOutcome, String),
}

pub(super) struct Machine {
    phase: Phase,
    shared: Shared,
    call: Option<CallUnderWay>,
}

enum Phase {
    Holding(Box<Holding>),
    Watching(Box<Watching>),
}

/// What both phases work with.
struct Shared {
    now: Duration,
    history: HoldHistory,
    schedule: Schedule,
    actions: Vec<Action>,
    last_warning: String,
}

/// A phase's part of a [`Request`].
struct Wanted {
    node: Option<String>,
    target: Target,
    cause: Cause,
    first_read: Option<FirstRead>,
}

struct CallUnderWay {
    target: Target,
    was_told_before: bool,
}

impl Machine {
    /// For a hold that begins `now`. The history may be that of an earlier one.
    pub(super) fn holding(policy: Policy, history: HoldHistory, now: Duration, rng: Rng) -> Self {
        Self::new(Phase::Holding(Box::new(Holding::new(policy, now))), history, rng)
    }

    pub(super) fn watching(mode: Mode, now: Duration, rng: Rng) -> Self {
        Self::new(Phase::Watching(Box::new(Watching::new(mode, now))), HoldHistory::none(), rng)
    }

    fn new(phase: Phase, history: HoldHistory, rng: Rng) -> Self {
        let shared = Shared {
            now: Duration::ZERO,
            history,
            schedule: Schedule::new(rng),
            actions: Vec::new(),
            last_warning: String::new(),
        };
        Self { phase, shared, call: None }
    }

    pub(super) fn history(&self) -> &HoldHistory {
        &self.shared.history
    }

    /// What a watch has last logged that it is waiting for.
    pub(super) fn waiting_for(&self) -> Option<&str> {
        match &self.phase {
            Phase::Watching(watching) => watching.logged_wait.as_deref(),
            Phase::Holding(_) => None,
        }
    }

    /// Whether a watch has nothing to do until a check changes.
    pub(super) fn is_at_rest(&self) -> bool {
        matches!(&self.phase, Phase::Watching(own) if own.is_at_rest()) && self.call.is_none()
    }

    /// Whether a watch has had the answer to all that it has asked.
    pub(super) fn is_between_rounds(&self) -> bool {
        matches!(&self.phase, Phase::Watching(own) if own.is_between_rounds())
            && self.call.is_none()
    }

    pub(super) fn step(&mut self, input: Input, now: Duration) -> Vec<Action> {
        let shared = &mut self.shared;
        shared.now = now;
        match (input, &mut self.phase) {
            (Input::Reply(reply), _) => self.take_reply(&reply),
            (Input::Gate(gate), Phase::Holding(own)) => own.take_gate(*gate, shared),
            (Input::Disabled, Phase::Holding(own)) => own.take_disabled(shared),
            (Input::Settings(new), Phase::Watching(own)) => own.take_settings(*new, shared),
            (Input::Slurmd(state), Phase::Watching(own)) => own.take_slurmd(state, shared),
            (Input::Checked(report), Phase::Watching(own)) => own.take_report(report, shared),
            (Input::Followed(report), Phase::Watching(own)) => own.take_followed(report, shared),
            _ => {}
        }
        let wanted = match &mut self.phase {
            Phase::Holding(own) => own.step(&mut self.shared),
            Phase::Watching(own) => own.step(&mut self.shared),
        };
        if let Some(wanted) = wanted {
            self.call_if_due(wanted);
        }
        std::mem::take(&mut self.shared.actions)
    }

    fn call_if_due(&mut self, wanted: Wanted) {
        let Shared { history, schedule, actions, now, .. } = &mut self.shared;
        let Wanted { node, target, cause, first_read } = match history.wrong_node.clone() {
            Some(wrong) => Wanted {
                node: Some(wrong.name),
                cause: Cause { text: wrong.cause, checks: Vec::new() },
                ..Wanted::of(Target::WrongNode)
            },
            None => wanted,
        };
        let Some(cause) = schedule.begin_call(&target, cause, *now) else {
            return;
        };
        let was_told_before = history.told_controller;
        // Before the call, in case this process is killed during it.
        history.told_controller |= matches!(target, Target::Held(_));
        self.call = Some(CallUnderWay { target: target.clone(), was_told_before });
        let history = history.clone();
        actions.push(Action::Call(Box::new(Request { node, target, cause, history, first_read })));
    }

    fn take_reply(&mut self, reply: &Reply) {
        let (Some(call), shared) = (self.call.take(), &mut self.shared) else {
            return;
        };
        match reply {
            Ok(Some(answer)) => {
                shared.schedule.set_cluster_size(answer.node.rules.map_or(0, |own| own.node_count));
                shared.history.clone_from(&answer.change.history);
            }
            Ok(None) | Err(_) => shared.history.told_controller = call.was_told_before,
        }
        match reply {
            Ok(answer) if answer.as_ref().is_none_or(|own| own.written.is_ok()) => {
                shared.schedule.note_success(shared.now);
            }
            Ok(_) | Err(_) => shared.schedule.note_failure(shared.now),
        }
        match (&mut self.phase, call.target) {
            (_, Target::WrongNode) => drop(shared.history.wrong_node.take_if(|_| reply.is_ok())),
            (Phase::Holding(own), target) => own.take_reply(&target, reply, shared),
            (Phase::Watching(own), target) => own.take_reply(&target, reply, shared),
        }
    }
}

impl Shared {
    fn log(&mut self, level: Level, line: impl Into<String>) {
        self.actions.push(Action::Log(level, line.into()));
    }

    /// Logs a warning, unless it is the same as the last.
    fn warn(&mut self, line: String) {
        if line != self.last_warning {
            self.last_warning.clone_from(&line);
            self.log(Level::Warning, line);
        }
    }
}

impl Wanted {
    fn of(target: Target) -> Self {
        Self { node: None, target, cause: Cause::default(), first_read: None }
    }
}

impl Request {
    /// For a slurmd that has stopped. It is made once, so it needs no machine.
    pub(super) fn slurmd_stopped() -> Self {
        let (cause, history) = (String::new(), HoldHistory::none());
        Self { node: None, target: Target::Stopped, cause, history, first_read: None }
    }
}
