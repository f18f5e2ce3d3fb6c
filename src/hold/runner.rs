//! Drives the machine through one hold: feeds it the checks, and carries out its actions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::decision::{DISABLED, LIVE_JOB};
use super::machine::{Action, GateState, Input, Machine, Policy, Request, StartCause};
use super::scontrol_thread::{Job, ScontrolThread};
use super::status::writer::StatusWriter;
use super::{Decision, HoldReport, exempt};
use crate::control::Control;
use crate::error::Error;
use crate::gate::plan::Plan;
use crate::gate::{Goal, Progress, Session};
use crate::report::Report;
use crate::slurm::{NodeIdentity, ScontrolError, SlurmState, Slurmd, timeouts};
use crate::{jitter, sys};

/// How often a reply is looked for while a call is under way.
const REPLY_POLL: Duration = Duration::from_millis(20);
/// How often the file `disable` is looked for.
const DISABLE_POLL: Duration = Duration::from_secs(1);
const MAX_LAST_CHANCE: Duration = Duration::from_secs(30);

/// No thread or worker outlives it.
pub(super) struct HoldRunner<'a> {
    machine: Machine,
    session: Session,
    /// False once the checks have reached their goal, until the machine gives them another.
    is_checking: bool,
    slurm: Arc<SlurmState>,
    /// Started on first use, which a ready node never gets to.
    scontrol: Option<ScontrolThread>,
    /// Why the last call could not be sent, until the machine has been told.
    failure: Option<Error>,
    writer: &'a mut StatusWriter,
    timeout: Duration,
    next_disable_check: Instant,
    is_disabled: bool,
}

pub(super) enum Ending {
    /// With whether what slurmd has read changed meanwhile.
    Decided(Box<HoldReport>, bool),
    /// The node has turned out to be one that other overrides are for.
    Identified(Box<NodeIdentity>, Duration),
}

impl<'a> HoldRunner<'a> {
    /// `spent` is how much of the timeout has passed already.
    pub(super) fn new(
        plan: Plan,
        slurmd: Slurmd,
        is_before_mounts: bool,
        spent: Duration,
        writer: &'a mut StatusWriter,
    ) -> Result<Self, Error> {
        let (policy, history) = (Policy::new(&plan, is_before_mounts), writer.history().clone());
        let slurm = Arc::new(SlurmState::new(slurmd.at(plan.options.slurmd_path.clone())));
        let timeout = plan.options.timeout;
        // However little is left, a node that is ready must have time to show it.
        let deadline = timeout.max(spent + (timeout / 4).min(MAX_LAST_CHANCE));
        let mut session = Session::sharing(plan, slurm.clone(), Goal::ReadyBy(deadline))?;
        session.begun_earlier(spent);
        Ok(Self {
            machine: Machine::holding(policy, history, sys::uptime(), jitter::generator()),
            session,
            is_checking: true,
            slurm,
            scontrol: None,
            failure: None,
            writer,
            timeout,
            next_disable_check: Instant::now() + DISABLE_POLL,
            is_disabled: false,
        })
    }

    /// `needs_other_plan` is asked whenever the node may have got its name or its slurm.conf.
    pub(super) fn run(
        mut self,
        mut needs_other_plan: impl FnMut(&SlurmState) -> Option<NodeIdentity>,
        control: &mut Control<'_>,
    ) -> Result<Ending, Error> {
        // For the file `disable`, which is looked for every second.
        let _mounts = sys::locality::ThreadCache::enable();
        let mut gate = self.advance_checks(control)?;
        let mut input = Input::Gate(Box::new(gate.clone()));
        let decision = loop {
            if let Some(node) = needs_other_plan(&self.slurm) {
                return Ok(Ending::Identified(Box::new(node), gate.report.elapsed));
            }
            if let Some(decision) = self.step(input, &gate.report, control)? {
                break decision;
            }
            let timeout = if self.is_checking { Duration::ZERO } else { REPLY_POLL };
            input = match self.reply(timeout) {
                Some(reply) => reply,
                None if self.has_been_disabled() => Input::Disabled,
                None if self.is_checking => {
                    gate = self.advance_checks(control)?;
                    Input::Gate(Box::new(gate.clone()))
                }
                None => Input::Time,
            };
        };
        let held = match decision {
            Decision::Exempt => {
                HoldReport::exempt(if self.is_disabled { DISABLED } else { LIVE_JOB })
            }
            _ => HoldReport::checked(decision, gate.report),
        };
        Ok(Ending::Decided(Box::new(held), self.session.needs_restart()))
    }

    /// True once at most.
    fn has_been_disabled(&mut self) -> bool {
        if self.is_disabled || Instant::now() < self.next_disable_check {
            return false;
        }
        self.is_disabled = exempt::disabling_file().is_some();
        self.next_disable_check = Instant::now() + DISABLE_POLL;
        self.is_disabled
    }

    fn advance_checks(&mut self, control: &mut Control<'_>) -> Result<GateState, Error> {
        let is_calling = self.scontrol.as_ref().is_some_and(ScontrolThread::is_busy);
        let (report, is_done) =
            match self.session.advance(is_calling.then_some(REPLY_POLL), control)? {
                Progress::SoFar(report) => (report, false),
                Progress::Done(report) => (report, true),
            };
        self.is_checking = !is_done;
        self.warn_of_timeouts();
        Ok(GateState {
            has_old_files: report.is_ready() && self.slurm.expire_slurm_files(),
            has_files: self.slurm.has_files(),
            rules: self.slurm.service_rules(),
            can_hand_over: self.writer.can_hand_over(),
            report,
            is_done,
        })
    }

    fn step(
        &mut self,
        input: Input,
        report: &Report,
        control: &mut Control<'_>,
    ) -> Result<Option<Decision>, Error> {
        let actions = self.machine.step(input, sys::uptime());
        self.writer.show(report, self.machine.history(), control);
        for action in actions {
            match action {
                Action::Call(request) => self.call(request),
                Action::Log(level, line) => control.log(level, line),
                Action::SetGoal(goal) => {
                    self.session.set_goal(goal);
                    self.is_checking = true;
                }
                Action::Recheck => self.session.recheck(),
                Action::EndGuessesBy(time) => self.session.end_guesses_by(time),
                Action::EndHold(decision) => return Ok(Some(decision)),
                other => return Err(Error::Internal(format!("a hold cannot {other:?}"))),
            }
        }
        Ok(None)
    }

    /// Without a thread the call fails like any other, and the hold goes on.
    fn call(&mut self, request: Box<Request>) {
        match self.scontrol.take().map_or_else(|| ScontrolThread::start(self.slurm.clone()), Ok) {
            Ok(thread) => self.scontrol.insert(thread).send(Job::Call(request)),
            Err(error) => self.failure = Some(error),
        }
    }

    fn reply(&mut self, timeout: Duration) -> Option<Input> {
        let received = match self.failure.take() {
            Some(error) => Err(error),
            None => self.scontrol.as_mut()?.receive(timeout),
        };
        received.unwrap_or_else(|error| {
            self.scontrol = None;
            Some(Input::Reply(Err(ScontrolError::NotMade(error.to_string()))))
        })
    }

    fn warn_of_timeouts(&mut self) {
        let Some(rules) = self.slurm.service_rules() else {
            return;
        };
        let boot_limit = match self.machine.history().start_cause {
            Some(StartCause::Reboot { .. } | StartCause::RebootIntoDown) => rules.reboot_timeout,
            Some(StartCause::PowerUp) => rules.resume_timeout,
            _ => rules.usual_boot_limit(),
        };
        self.session.warn_of(timeouts::conflicts(self.timeout, &rules, boot_limit));
    }
}
