//! When a watch holds it against the node that slurmd has gone, or has not registered.

use std::time::Duration;

use super::{Machine, Settings};
use crate::control::Level;
use crate::controller::SlurmdState;
use crate::health::{SlurmdFault, Stage};
use crate::look::Occasion;
use crate::record::{Effect, Reply};
use crate::slurm::{Presence, ScontrolError, with_error};
use crate::store::State;
use crate::watch::Duty;

/// How long there must be no slurmd where no unit has failed, since a restart takes a moment.
const RESTART_TIME: Duration = Duration::from_secs(2);
/// How many times `watch_grace` a slurmd has to register. It first runs the site's health check.
const GRACES_TO_REGISTER: u32 = 3;
/// How often slurmd is asked for while something is held against it. That calls no other machine.
const ASK_INTERVAL: Duration = Duration::from_secs(4);
/// The least time between two wordings of one fault, each of which costs a write.
const REWORDING_TIME: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct Liveness {
    /// How far slurmd has got, and since when it has got no further.
    stuck: Option<(Stage, Duration)>,
    last_error: Option<String>,
    worded_at: Option<Duration>,
}

impl Liveness {
    /// Whether slurmd runs, and may have logged why it does not register.
    pub(super) fn wants_error(&self) -> bool {
        self.stuck.is_some_and(|(stage, _)| stage != Stage::Gone)
    }

    pub(super) fn is_gone(&self) -> bool {
        self.stuck.is_some_and(|(stage, _)| stage == Stage::Gone)
    }
}

impl Machine {
    /// Whether only an earlier process says that slurmd has gone. A watch starts together with slurmd,
    /// and to mark the node as not responding after that has registered would keep it out.
    pub(super) fn must_ask_slurmd_first(&self, state: &State) -> bool {
        self.duty == Duty::WATCH && state.slurmd.is_gone() && self.slurmd.state.is_none()
    }

    /// After an answer about slurmd.
    pub(super) fn judge_presence(
        &mut self,
        last_error: Option<String>,
        settings: &Settings,
        state: &mut State,
    ) {
        self.liveness.last_error = last_error;
        match self.slurmd.state.clone() {
            Some(SlurmdState::Absent { presence: Presence::Gone(words), .. }) => {
                let patience = if self.slurmd.has_failed() { Duration::ZERO } else { RESTART_TIME };
                // Without a hold, nothing says that slurmd was meant to run by now.
                let is_due = state.slurmds_hold().is_some()
                    || self.slurmd.has_failed()
                    || state.ledger.occasion == Occasion::Service;
                if is_due {
                    self.note_stuck(Stage::Gone, &words, patience, state);
                }
            }
            Some(SlurmdState::Absent { presence: Presence::Unknown, .. }) | None => {}
            Some(SlurmdState::Absent { cause: ScontrolError::Failed(cause), .. })
                if awaits_registration(state) =>
            {
                self.note_past(&[Stage::Gone], state);
                self.note_late(
                    Stage::Silent,
                    &format!("runs, and does not answer ({cause})"),
                    settings,
                    state,
                );
            }
            Some(_) => self.note_past(&[Stage::Gone, Stage::Silent], state),
        }
        if self.liveness.is_gone() || state.slurmd.fault.is_some() {
            let pause = if state.slurmd.fault.is_some() { ASK_INTERVAL } else { RESTART_TIME };
            self.next_ask = self.next_ask.map(|at| at.min(self.now + pause));
        }
    }

    /// After a call that was made while slurmd answered.
    pub(super) fn judge_registration(
        &mut self,
        reply: &Reply,
        settings: &Settings,
        state: &mut State,
    ) {
        let problem = match reply {
            Ok(Some(answer)) => match answer.change.effect {
                Effect::NotRegistered => Some(String::new()),
                Effect::InService | Effect::LeftOut | Effect::Resumed | Effect::NeedsPerson => {
                    state.slurmd.must_register &= state.slurmd.is_gone();
                    None
                }
                // The node is out for a cause of its own, and the read may have been too brief to tell.
                _ => None,
            },
            Ok(None) | Err(ScontrolError::NoSuchNode) => {
                Some(" (the controller has no record of this node)".to_owned())
            }
            Err(ScontrolError::Failed(error)) => {
                Some(format!(" (cannot reach the controller: {error})"))
            }
            Err(ScontrolError::NotMade(_)) => return,
        };
        match problem.filter(|_| awaits_registration(state)) {
            Some(problem) => {
                self.note_late(
                    Stage::Unregistered,
                    &format!("has not registered{problem}"),
                    settings,
                    state,
                );
            }
            None => self.note_past(&[Stage::Unregistered], state),
        }
    }

    fn note_late(&mut self, stage: Stage, words: &str, settings: &Settings, state: &mut State) {
        let patience =
            settings.policy.watch.grace.max(RESTART_TIME).saturating_mul(GRACES_TO_REGISTER);
        if self.liveness.stuck.is_none() {
            // For its last error.
            self.next_ask = self.next_ask.map(|at| at.min(self.now + patience / 2));
        }
        let words = with_error(words, self.liveness.last_error.as_deref());
        self.note_stuck(stage, &words, patience, state);
    }

    fn note_stuck(&mut self, stage: Stage, words: &str, patience: Duration, state: &mut State) {
        if self.duty != Duty::WATCH || !state.expects_slurmd() {
            return;
        }
        let is_same_start = |(old, _): &(Stage, _)| (*old == Stage::Gone) == (stage == Stage::Gone);
        let since = self.liveness.stuck.filter(is_same_start).map_or(self.now, |(_, since)| since);
        self.liveness.stuck = Some((stage, since));
        let (new, old) = (SlurmdFault::new(stage, words, since), state.slurmd.fault.as_ref());
        let is_recent = self.liveness.worded_at.is_some_and(|at| self.now < at + REWORDING_TIME);
        let is_due = match old.filter(|old| old.stage == stage) {
            Some(old) => old.message != new.message && !is_recent,
            None => self.now >= since.saturating_add(patience),
        };
        if is_due {
            self.note(Level::Warning, new.message.clone(), state);
            self.liveness.worded_at = Some(self.now);
            state.set_slurmd_fault(Some(new));
        }
    }

    fn note_past(&mut self, stages: &[Stage], state: &mut State) {
        self.liveness.stuck.take_if(|(stage, _)| stages.contains(stage));
        if state.slurmd.fault.as_ref().is_some_and(|fault| stages.contains(&fault.stage)) {
            let line = if stages.contains(&Stage::Gone) {
                "slurmd is running"
            } else {
                "slurmd has registered"
            };
            self.note(Level::Info, line.to_owned(), state);
            state.set_slurmd_fault(None);
        }
    }
}

/// Once it has registered, an outage of the controller or of munged says nothing against slurmd.
fn awaits_registration(state: &State) -> bool {
    state.slurmd.must_register || !state.history.readings.was_up
}
