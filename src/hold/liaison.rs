//! Keeps the controller's record in step with a hold, without ever making the hold wait.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::envoy::{self, Envoy, Pending};
use super::remedy::{self, Drainage};
use super::schedule::{Aim, Schedule, Wish};
use super::story::{Sight, Story};
use crate::control::{Control, Level};
use crate::error::Error;
use crate::probe::Shared;
use crate::slurm::{NewState, Update};
use crate::{jitter, sys};

/// How long a slurmd that may start is kept waiting for the controller. `recover` does the rest.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

/// What a call to the controller means for the hold.
#[derive(Debug)]
pub(super) enum News {
    Seen(Box<Sight>),
    /// slurmd has a job to look after, and must not be held.
    LiveJob,
    /// No job can start on the node, so slurmd may. The text says why not.
    OutOfService(&'static str),
}

enum Call {
    Reading(Pending<Option<Sight>>),
    Writing(Pending<()>, Wish, Option<Drainage>),
}

pub(super) struct Liaison {
    pub(super) story: Story,
    shared: Arc<Shared>,
    /// Started on first use, which a ready node never gets to.
    envoy: Option<Envoy>,
    schedule: Schedule,
    call: Option<Call>,
    /// Whether this hold has read the record. The story may be from an earlier one.
    has_seen: bool,
    last_warning: String,
}

impl Liaison {
    pub(super) fn new(story: Story, shared: Arc<Shared>) -> Self {
        let schedule = Schedule::new(jitter::generator());
        Self {
            story,
            shared,
            envoy: None,
            schedule,
            call: None,
            has_seen: false,
            last_warning: String::new(),
        }
    }

    fn envoy(&mut self) -> Result<&Envoy, Error> {
        Ok(match &mut self.envoy {
            Some(envoy) => envoy,
            none => none.insert(Envoy::start(self.shared.clone())?),
        })
    }

    /// How soon [`pursue`](Self::pursue) should be called again, while a call is under way.
    pub(super) fn patience(&self) -> Option<Duration> {
        self.call.as_ref().map(|_| Duration::from_millis(20))
    }

    pub(super) fn note_unreachable(&mut self, now: Duration) {
        self.schedule.note_unreachable(now);
    }

    /// Starts a call if one is due, or takes the one under way a step further.
    pub(super) fn pursue(
        &mut self,
        wish: &Wish,
        now: Duration,
        control: &mut Control<'_>,
    ) -> Option<News> {
        if self.call.is_none() && self.schedule.is_due(wish, now) {
            self.begin_call(wish, now, control);
        }
        self.follow_call(wish, now, Duration::ZERO, control)
    }

    /// Sees one call through, for a hold that is about to refuse slurmd.
    pub(super) fn finds_live_job(
        &mut self,
        wish: &Wish,
        now: Duration,
        control: &mut Control<'_>,
    ) -> bool {
        const PATIENCE: Duration = Duration::from_secs(5);
        let deadline = Instant::now() + PATIENCE;
        if self.call.is_none() {
            self.begin_call(wish, now, control);
        }
        while self.call.is_some()
            && let Some(patience) = deadline.checked_duration_since(Instant::now())
        {
            if let Some(News::LiveJob) = self.follow_call(wish, now, patience, control) {
                return true;
            }
        }
        false
    }

    fn begin_call(&mut self, wish: &Wish, now: Duration, control: &mut Control<'_>) {
        let is_routine = self.has_seen && wish.aim == Aim::Announce;
        let read = if is_routine { envoy::glimpse } else { envoy::see };
        match self.envoy() {
            Ok(envoy) => self.call = Some(Call::Reading(envoy.send(read))),
            Err(error) => self.fail(&error.to_string(), now, control),
        }
    }

    fn follow_call(
        &mut self,
        wish: &Wish,
        now: Duration,
        patience: Duration,
        control: &mut Control<'_>,
    ) -> Option<News> {
        let result = match self.call.as_ref()? {
            Call::Reading(pending) => pending.within(patience)?.map(|sight| {
                self.schedule.note_answer(now);
                self.act_on(sight, self.schedule.tempered(wish, now), now, control)
            }),
            Call::Writing(pending, told, drainage) => {
                let (result, told, drainage) = (pending.within(patience)?, told.clone(), *drainage);
                let may_start = told.aim == Aim::DrainAndStart && wish.aim == Aim::DrainAndStart;
                result.map(|()| self.conclude(told, drainage, now, control).filter(|_| may_start))
            }
        };
        result.map_err(|problem| self.fail(&problem, now, control)).ok()?
    }

    fn act_on(
        &mut self,
        sight: Option<Sight>,
        wish: Wish,
        now: Duration,
        control: &mut Control<'_>,
    ) -> Option<News> {
        let Some(sight) = sight else {
            let drainage = Drainage::Impossible("the controller has no record of it");
            return self.conclude(wish, Some(drainage), now, control);
        };
        if !std::mem::replace(&mut self.has_seen, true) {
            if sight.has_live_job() {
                return Some(News::LiveJob);
            }
            self.story = self.story.in_light_of(&sight, sys::uptime().saturating_sub(now));
        }
        let drainage = (wish.aim != Aim::Announce).then(|| remedy::drainage(&sight, &self.story));
        let mut update = match (wish.aim, drainage) {
            (Aim::DrainAndStart, Some(Drainage::Drain | Drainage::OutOfService)) => {
                remedy::withdraw(&sight)
            }
            _ => remedy::announce(&sight, &wish.summary),
        };
        if drainage == Some(Drainage::Drain) {
            update.state = remedy::drain(&sight, &self.story, &wish.summary);
        }
        // Also if there is nothing to change: the record then shows an earlier hold's words.
        self.story.told_controller = true;
        let node = sight.record.name.clone();
        let pending =
            self.envoy.as_ref()?.send(move |scontrol| match update == Update::default() {
                true => Ok(()),
                false => scontrol.update(&node, &update),
            });
        self.call = Some(Call::Writing(pending, wish, drainage));
        Some(News::Seen(Box::new(sight)))
    }

    fn conclude(
        &mut self,
        told: Wish,
        drainage: Option<Drainage>,
        now: Duration,
        control: &mut Control<'_>,
    ) -> Option<News> {
        self.call = None;
        let aim = told.aim;
        let is_finished = aim != Aim::DrainAndStart
            && !matches!(drainage, Some(Drainage::Impossible(_)) if aim != Aim::Announce);
        self.schedule.note_told(told, is_finished, now);
        match drainage.filter(|_| aim != Aim::Announce)? {
            Drainage::Impossible(why) => {
                self.warn(
                    format!("still holding slurmd, and not draining the node: {why}"),
                    control,
                );
                None
            }
            Drainage::Drain if aim == Aim::DrainAndHold => {
                let line =
                    "drained the node; still holding slurmd, which could not register validly";
                self.warn(line.to_owned(), control);
                None
            }
            Drainage::Drain => Some(News::OutOfService("drained the node")),
            Drainage::OutOfService => {
                Some(News::OutOfService("the node is out of service already"))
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
    pub(super) fn take_leave(
        &mut self,
        resume_reasons: Option<Vec<String>>,
        control: &mut Control<'_>,
    ) {
        if !self.story.told_controller {
            return;
        }
        let story = self.story.clone();
        let decide = move |sight: &Sight| match &resume_reasons {
            Some(listed) => remedy::release(sight, &story, listed),
            None => remedy::withdraw(sight),
        };
        let result = self.envoy().map_err(|error| error.to_string()).and_then(|envoy| {
            let pending = envoy.send(|scontrol| envoy::amend(scontrol, decide));
            pending.within(FAREWELL_TIMEOUT).unwrap_or_else(|| Err("no answer in time".to_owned()))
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
