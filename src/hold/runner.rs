//! The loop of a hold: feeds the machine, and carries out its actions.

use std::time::Duration;

use fastrand::Rng;

use super::HoldReport;
use super::decision::LIVE_JOB;
use super::machine::{Action, GateState, Input, Machine, Steering};
use super::policy::Policy;
use super::recorder::Recorder;
use crate::config::DISABLED;
use crate::control::Control;
use crate::error::Error;
use crate::health::{Observer, Rank};
use crate::look::Occasion;
use crate::record::{Reply, Request, StartCause};
use crate::report::{Decision, Report};

/// How often the file `disable` is looked for.
const DISABLE_POLL: Duration = Duration::from_secs(1);

/// All that a hold has to do with but the store. The simulation has one of its own.
pub(crate) trait Surroundings {
    /// How the checks stand, without waiting.
    fn gate(
        &mut self,
        cause: Option<&StartCause>,
        control: &mut Control<'_>,
    ) -> Result<GateState, Error>;
    fn steer(&mut self, steering: Steering);
    fn call(&mut self, request: Box<Request>);
    fn reply(&mut self) -> Option<Reply>;
    fn is_disabled(&self) -> bool;
}

pub(crate) struct Runner {
    machine: Machine,
    /// False once the checks have reached their goal, until the machine gives them another.
    is_checking: bool,
    next_disable_check: Duration,
    is_disabled: bool,
}

impl Runner {
    pub(crate) fn new(
        policy: Policy,
        has_custom_checks: bool,
        recorder: &Recorder,
        rng: Rng,
    ) -> Self {
        let config = recorder.state.invocation.choice_of_checks(has_custom_checks);
        // A stage that runs only some of the checks cannot speak for the others.
        let rank = if policy.runs_all_checks { Rank::Owner } else { Rank::Guest };
        let config = if policy.runs_all_checks { config } else { format!("{config} stage") };
        let observer = Observer {
            occasion: Occasion::Boot,
            config,
            rank,
            has_lost_table: recorder.has_lost_table,
            // There is no trial at boot.
            has_lost_file: false,
        };
        Self {
            machine: Machine::new(policy, observer, recorder.now(), rng),
            is_checking: true,
            next_disable_check: recorder.now() + DISABLE_POLL,
            is_disabled: false,
        }
    }

    pub(super) fn report(&self) -> Option<&Report> {
        self.machine.report()
    }

    pub(super) fn is_checking(&self) -> bool {
        self.is_checking
    }

    /// Does all that is due, without waiting. `None` while the hold goes on.
    pub(crate) fn turn(
        &mut self,
        recorder: &mut Recorder,
        around: &mut impl Surroundings,
        control: &mut Control<'_>,
    ) -> Result<Option<HoldReport>, Error> {
        let (mut inputs, now) = (Vec::new(), recorder.now());
        if self.is_checking {
            let gate = around.gate(recorder.state.history.start_cause.as_ref(), control)?;
            recorder.note_worked(&gate.report);
            self.is_checking = !gate.is_done;
            inputs.push(Input::Gate(Box::new(gate)));
        }
        inputs.extend(around.reply().map(Input::Reply));
        if !self.is_disabled && now >= self.next_disable_check {
            (self.is_disabled, self.next_disable_check) =
                (around.is_disabled(), now + DISABLE_POLL);
            inputs.extend(self.is_disabled.then_some(Input::Disabled));
        }
        self.machine.can_hand_over = recorder.can_hand_over();
        let actions = self.machine.step(inputs, &mut recorder.state, now);
        self.machine.log.flush(control);
        let report = self.machine.report().expect("the first turn has one");
        recorder.show(report, control);
        for action in actions {
            match action {
                Action::Call(request) => {
                    around.call(Box::new(Request { is_saved: recorder.is_saved(), ..*request }))
                }
                Action::Steer(steering) => {
                    self.is_checking |= matches!(steering, Steering::SetGoal(_));
                    around.steer(steering);
                }
                Action::End(Decision::Exempt) => {
                    return Ok(Some(HoldReport::exempt(if self.is_disabled {
                        DISABLED
                    } else {
                        LIVE_JOB
                    })));
                }
                Action::End(decision) => {
                    let mut report = report.clone();
                    recorder.ledger().show_in(&mut report, decision == Decision::Drained);
                    return Ok(Some(HoldReport::checked(decision, report)));
                }
            }
        }
        Ok(None)
    }
}
