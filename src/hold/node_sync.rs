//! Keeps the controller's record in step with a hold, without ever making the hold wait.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::history::{HoldHistory, NodeSnapshot};
use super::schedule::{NodeAction, NodeRequest, Schedule};
use super::scontrol_thread::{self, Pending, ScontrolThread};
use super::update::{self, DrainOption};
use crate::control::{Control, Level};
use crate::error::Error;
use crate::slurm::{NewState, SlurmState, Update};
use crate::{jitter, sys};

/// How long a slurmd that may start is kept waiting for the controller. `recover` does the rest.
const WITHDRAW_TIMEOUT: Duration = Duration::from_secs(1);

/// What a call to the controller means for the hold.
#[derive(Debug)]
pub(super) enum SyncEvent {
    Seen(Box<NodeSnapshot>),
    /// slurmd has a job to look after, and must not be held.
    LiveJob,
    /// No job can start on the node, so slurmd may. The text says why not.
    OutOfService(&'static str),
}

enum Call {
    Reading(Pending<Option<NodeSnapshot>>),
    Writing(Pending<()>, NodeRequest, Option<DrainOption>),
}

pub(super) struct NodeSync {
    pub(super) history: HoldHistory,
    slurm: Arc<SlurmState>,
    /// Started on first use, which a ready node never gets to.
    thread: Option<ScontrolThread>,
    schedule: Schedule,
    call: Option<Call>,
    /// Whether this hold has read the record. The story may be from an earlier one.
    has_seen: bool,
    last_warning: String,
}

impl NodeSync {
    pub(super) fn new(history: HoldHistory, slurm: Arc<SlurmState>) -> Self {
        let schedule = Schedule::new(jitter::generator());
        Self {
            history,
            slurm,
            thread: None,
            schedule,
            call: None,
            has_seen: false,
            last_warning: String::new(),
        }
    }

    fn thread(&mut self) -> Result<&ScontrolThread, Error> {
        Ok(match &mut self.thread {
            Some(thread) => thread,
            none => none.insert(ScontrolThread::start(self.slurm.clone())?),
        })
    }

    /// How soon [`poll`](Self::poll) should be called again, while a call is under way.
    pub(super) fn timeout(&self) -> Option<Duration> {
        self.call.as_ref().map(|_| Duration::from_millis(20))
    }

    pub(super) fn note_unreachable(&mut self, now: Duration) {
        self.schedule.note_unreachable(now);
    }

    /// Starts a call if one is due, or takes the one under way a step further.
    pub(super) fn poll(
        &mut self,
        request: &NodeRequest,
        now: Duration,
        control: &mut Control<'_>,
    ) -> Option<SyncEvent> {
        if self.call.is_none() && self.schedule.is_due(request, now) {
            self.begin_call(request, now, control);
        }
        self.follow_call(request, now, Duration::ZERO, control)
    }

    /// Sees one call through, for a hold that is about to refuse slurmd.
    pub(super) fn finds_live_job(
        &mut self,
        request: &NodeRequest,
        now: Duration,
        control: &mut Control<'_>,
    ) -> bool {
        const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
        let deadline = Instant::now() + BUSY_TIMEOUT;
        if self.call.is_none() {
            self.begin_call(request, now, control);
        }
        while self.call.is_some()
            && let Some(timeout) = deadline.checked_duration_since(Instant::now())
        {
            if let Some(SyncEvent::LiveJob) = self.follow_call(request, now, timeout, control) {
                return true;
            }
        }
        false
    }

    fn begin_call(&mut self, request: &NodeRequest, now: Duration, control: &mut Control<'_>) {
        let is_routine = self.has_seen && request.action == NodeAction::Announce;
        let read =
            if is_routine { scontrol_thread::read_brief } else { scontrol_thread::read_full };
        match self.thread() {
            Ok(thread) => self.call = Some(Call::Reading(thread.send(read))),
            Err(error) => self.fail(&error.to_string(), now, control),
        }
    }

    fn follow_call(
        &mut self,
        request: &NodeRequest,
        now: Duration,
        timeout: Duration,
        control: &mut Control<'_>,
    ) -> Option<SyncEvent> {
        let result = match self.call.as_ref()? {
            Call::Reading(pending) => pending.within(timeout)?.map(|node| {
                self.schedule.note_answer(now);
                self.act_on(node, self.schedule.rate_limited(request, now), now, control)
            }),
            Call::Writing(pending, told, drain_option) => {
                let (result, told, drain_option) =
                    (pending.within(timeout)?, told.clone(), *drain_option);
                let may_start = told.action == NodeAction::DrainAndStart
                    && request.action == NodeAction::DrainAndStart;
                result
                    .map(|()| self.conclude(told, drain_option, now, control).filter(|_| may_start))
            }
        };
        result.map_err(|problem| self.fail(&problem.to_string(), now, control)).ok()?
    }

    fn act_on(
        &mut self,
        node: Option<NodeSnapshot>,
        request: NodeRequest,
        now: Duration,
        control: &mut Control<'_>,
    ) -> Option<SyncEvent> {
        let Some(node) = node else {
            let drain_option = DrainOption::Impossible("the controller has no record of it");
            return self.conclude(request, Some(drain_option), now, control);
        };
        if !std::mem::replace(&mut self.has_seen, true) {
            if node.has_live_job() {
                return Some(SyncEvent::LiveJob);
            }
            self.history = self.history.updated_from(&node, sys::uptime().saturating_sub(now));
        }
        let drain_option = (request.action != NodeAction::Announce)
            .then(|| update::drain_option(&node, &self.history));
        let mut update = match (request.action, drain_option) {
            (NodeAction::DrainAndStart, Some(DrainOption::Drain | DrainOption::OutOfService)) => {
                update::withdraw(&node)
            }
            _ => update::announce(&node, &request.summary),
        };
        if drain_option == Some(DrainOption::Drain) {
            update.state = update::drain(&node, &self.history, &request.summary);
        }
        // Also if there is nothing to change: the record then shows an earlier hold's words.
        self.history.told_controller = true;
        let name = node.record.name.clone();
        let pending =
            self.thread.as_ref()?.send(move |scontrol| match update == Update::default() {
                true => Ok(()),
                false => scontrol.update(&name, &update),
            });
        self.call = Some(Call::Writing(pending, request, drain_option));
        Some(SyncEvent::Seen(Box::new(node)))
    }

    fn conclude(
        &mut self,
        told: NodeRequest,
        drain_option: Option<DrainOption>,
        now: Duration,
        control: &mut Control<'_>,
    ) -> Option<SyncEvent> {
        self.call = None;
        let action = told.action;
        let is_finished = action != NodeAction::DrainAndStart
            && !matches!(drain_option, Some(DrainOption::Impossible(_)) if action != NodeAction::Announce);
        self.schedule.note_told(told, is_finished, now);
        match drain_option.filter(|_| action != NodeAction::Announce)? {
            DrainOption::Impossible(why) => {
                self.warn(
                    format!("still holding slurmd, and not draining the node: {why}"),
                    control,
                );
                None
            }
            DrainOption::Drain if action == NodeAction::DrainAndHold => {
                let line =
                    "drained the node; still holding slurmd, which could not register validly";
                self.warn(line.to_owned(), control);
                None
            }
            DrainOption::Drain => Some(SyncEvent::OutOfService("drained the node")),
            DrainOption::OutOfService => {
                Some(SyncEvent::OutOfService("the node is out of service already"))
            }
        }
    }

    fn fail(&mut self, problem: &str, now: Duration, control: &mut Control<'_>) {
        self.call = None;
        self.schedule.note_failure(now);
        self.warn(format!("cannot tell the controller about the hold: {problem}"), control);
    }

    fn warn(&mut self, line: String, control: &mut Control<'_>) {
        if line != self.last_warning {
            control.log(Level::Warning, &line);
            self.last_warning = line;
        }
    }

    /// Takes back what the controller was told. Only a ready node is given `resume_reasons`, and
    /// so has its drain lifted.
    pub(super) fn withdraw(
        &mut self,
        resume_reasons: Option<Vec<String>>,
        control: &mut Control<'_>,
    ) {
        if !self.history.told_controller {
            return;
        }
        let history = self.history.clone();
        let decide = move |node: &NodeSnapshot| match &resume_reasons {
            Some(listed) => update::release(node, &history, listed),
            None => update::withdraw(node),
        };
        let result = self.thread().map_err(|error| error.to_string()).and_then(|thread| {
            let pending =
                thread.send(|scontrol| scontrol_thread::read_then_update(scontrol, decide));
            pending.within(WITHDRAW_TIMEOUT).map_or(Err("no answer in time".to_owned()), |own| {
                own.map_err(|error| error.to_string())
            })
        });
        match result {
            Ok(Update { state: Some(NewState::Resume), .. }) => {
                control.log(Level::Info, "returned the node to service");
            }
            Ok(_) => {}
            Err(problem) => control.log(
                Level::Warning,
                format_args!(
                    "cannot tell the controller that the hold has ended: {problem}; \
                     `nodegate recover` will"
                ),
            ),
        }
    }
}
