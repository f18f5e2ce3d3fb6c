//! Looks that take time, and begin only at their routine pace or on demand.

use std::rc::Rc;
use std::time::Duration;

use super::checks::{Fault, GUESS, RAIL, id};
use super::world::World;
use crate::gate::Pace;
use crate::look::Demand;
use crate::probe::Watched;

/// What a look has found. It is the node's state when it began, so a slow one may be out of date.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sighting {
    pub(super) began: Duration,
    pub(super) at: Duration,
    pub(super) fails: bool,
    pub(super) is_unknown: bool,
}

impl Sighting {
    pub(super) fn of(fault: Fault, world: &World) -> Self {
        let (now, fails) = (world.disk.uptime.get(), world.faults.contains(&fault));
        Self { began: now, at: now, fails, is_unknown: world.cannot_run(fault) }
    }
}

pub(super) struct PacedCheck {
    pub(super) fault: Fault,
    pub(super) last: Option<Sighting>,
    /// With a share of [`Jobs::idle_runs`](super::hooks::Jobs::idle_runs), if it has `only_idle`.
    running: Option<(Sighting, Option<Rc<()>>)>,
    failing_since: Option<Duration>,
    demanded_since: Option<Duration>,
}

impl PacedCheck {
    pub(super) fn new(fault: Fault) -> Self {
        Self { fault, last: None, running: None, failing_since: None, demanded_since: None }
    }

    pub(super) fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Says whether that cuts a run short.
    pub(super) fn demand(&mut self, demands: &[Demand]) -> bool {
        let own = demands.iter().filter(|demand| demand.id == id(self.fault));
        self.demanded_since = own.map(|demand| demand.since).min();
        self.running.take_if(|(_, idle)| idle.is_some() && self.demanded_since.is_none()).is_some()
    }

    fn next_run(&self, pace: Pace, world: &World) -> Option<Duration> {
        let rules = world.jobs.rules(self.fault);
        let is_cheap = [RAIL, GUESS].contains(&self.fault);
        let watched = if is_cheap { Watched::Often } else { Watched::Seldom };
        let next = |last: Sighting| pace.next_run(watched, None, last.at, self.failing_since);
        let has_routine = pace != Pace::OnDemand && !rules.only_idle;
        let routine = has_routine.then(|| self.last.map_or(Duration::ZERO, next));
        let is_unmet = |since: &Duration| self.last.is_none_or(|last| last.began < *since);
        routine.into_iter().chain(self.demanded_since.filter(is_unmet)).min()
    }

    /// Says whether a look has begun.
    pub(super) fn start_if_due(&mut self, pace: Pace, world: &mut World) -> bool {
        let now = world.disk.uptime.get();
        if self.is_running() || self.next_run(pace, world).is_none_or(|at| at > now) {
            return false;
        }
        let at = now + Duration::from_secs(world.jobs.look_time(self.fault));
        let idle = world.jobs.rules(self.fault).only_idle.then(|| world.jobs.idle_runs.clone());
        self.running = Some((Sighting { at, ..Sighting::of(self.fault, world) }, idle));
        world.jobs.looks.push(self.fault);
        true
    }

    /// Says whether a look has ended.
    pub(super) fn finish_if_due(&mut self, world: &mut World) -> bool {
        let now = world.disk.uptime.get();
        let Some((mut seen, _)) = self.running.take_if(|(seen, _)| seen.at <= now) else {
            return false;
        };
        // A worker that dies during a look gives no answer.
        seen.is_unknown |= world.cannot_run(self.fault);
        if !seen.is_unknown {
            self.failing_since = seen.fails.then(|| self.failing_since.unwrap_or(seen.at));
            world.jobs.note_look(self.fault, seen.fails);
        }
        self.last = Some(seen);
        true
    }
}
