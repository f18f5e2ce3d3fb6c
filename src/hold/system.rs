//! What a real hold runs with: the checks, the controller and systemd. No thread or worker outlives it.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use super::machine::{GateState, Steering};
use super::runner::Surroundings;
use crate::config;
use crate::control::Control;
use crate::controller::{Calls, Done, Job};
use crate::error::Error;
use crate::gate::plan::Plan;
use crate::gate::{CANCEL_POLL, Goal, Progress, Session};
use crate::record::{Reply, Request, StartCause};
use crate::slurm::{ScontrolError, SlurmState, Slurmd, timeouts};
use crate::sys;

const MAX_LAST_CHANCE: Duration = Duration::from_secs(30);

pub(super) struct System {
    pub(super) session: Session,
    pub(super) slurm: Arc<SlurmState>,
    /// A ready node never gets to use it.
    calls: Calls,
    timeout: Duration,
}

impl System {
    /// `spent` is how much of the timeout has passed already.
    pub(super) fn new(plan: Plan, slurmd: Slurmd, spent: Duration) -> Result<Self, Error> {
        let slurm = Arc::new(SlurmState::new(slurmd.at(plan.options.slurmd_path.clone())));
        let timeout = plan.options.timeout;
        // However little is left, a node that is ready must have time to show it.
        let deadline = timeout.max(spent + (timeout / 4).min(MAX_LAST_CHANCE));
        let mut session = Session::sharing(plan, slurm.clone(), Goal::ReadyBy(deadline))?;
        session.begun_earlier(spent);
        Ok(Self { session, slurm, calls: Calls::default(), timeout })
    }

    /// Sleeps until a check or a call ends, or a moment has passed.
    pub(super) fn wait(&self, is_checking: bool) {
        let checks = is_checking.then(|| self.session.as_fd());
        let pause = if is_checking { self.session.pause() } else { Duration::MAX };
        let descriptors: Vec<_> = checks.into_iter().chain(self.calls.descriptor()).collect();
        sys::poll_readable(&descriptors, pause.min(CANCEL_POLL));
    }

    fn warn_of_timeouts(&mut self, cause: Option<&StartCause>) {
        let Some(rules) = self.slurm.service_rules() else {
            return;
        };
        let boot_limit = match cause {
            Some(StartCause::Reboot { .. } | StartCause::RebootIntoDown) => rules.reboot_timeout,
            Some(StartCause::PowerUp) => rules.resume_timeout,
            _ => rules.usual_boot_limit(),
        };
        self.session.warn_of(timeouts::conflicts(self.timeout, &rules, boot_limit));
    }
}

impl Surroundings for System {
    fn gate(
        &mut self,
        cause: Option<&StartCause>,
        control: &mut Control<'_>,
    ) -> Result<GateState, Error> {
        let (report, is_done) = match self.session.advance(Duration::ZERO, control)? {
            Progress::SoFar(report) => (report, false),
            Progress::Done(report) => (report, true),
        };
        self.warn_of_timeouts(cause);
        Ok(GateState {
            has_old_files: report.is_ready() && self.slurm.expire_slurm_files(),
            has_files: self.slurm.has_files(),
            rules: self.slurm.service_rules(),
            report,
            is_done,
        })
    }

    fn steer(&mut self, steering: Steering) {
        match steering {
            Steering::SetGoal(goal) => self.session.set_goal(goal),
            Steering::Recheck => self.session.recheck(),
            Steering::EndGuessesBy(time) => self.session.end_guesses_by(time),
            Steering::Excuse(ids) => self.session.excuse(&ids),
        }
    }

    fn call(&mut self, request: Box<Request>) {
        self.calls.send(Job::Call(request), || self.slurm.clone());
    }

    /// After a panic of its thread, the call fails like any other and the hold goes on.
    fn reply(&mut self) -> Option<Reply> {
        match self.calls.receive(Duration::ZERO) {
            Ok(mut done) => done.pop().and_then(|done| match done {
                Done::Reply(reply) => Some(reply),
                Done::Slurmd(..) | Done::Ending(_) | Done::Started | Done::Use(_) => None,
            }),
            Err(error) => {
                self.calls = Calls::default();
                Some(Err(ScontrolError::NotMade(error.to_string())))
            }
        }
    }

    fn is_disabled(&self) -> bool {
        config::disabling_file().is_some()
    }
}
