//! Jobs, what slurmd does at their start and end, and the hooks that it runs then.

use std::rc::Rc;
use std::time::Duration;

use super::checks::{BURN, Fault, WATCHED};
use super::processes::WatchProcess;
use super::socket::{Address, Connection};
use super::world::{Service, World};
use crate::Recovery;
use crate::config::DISABLED;
use crate::look::job::JobBoundary;
use crate::look::{AtJob, JobEvent, JobRules};
use crate::store::Lock;
use crate::watch::socket::Reply;
use crate::watch::{Duty, HookId, JobFinding, JobRequest, Judgement};

/// How long a run of [`BURN`] takes.
pub(super) const BURN_TIME: u64 = 8;
/// How long a process that a hook has left tries to become the one that returns the node.
const LOCK_PATIENCE: u64 = 5;

#[derive(Default)]
pub(super) struct Jobs {
    /// Without them, checks answer at once and all the time.
    pub(super) has_hooks: bool,
    /// The checks that take time, each with its seconds.
    pub(super) slow: Vec<(Fault, u64)>,
    /// The `interval` of [`BURN`], if the node has that check.
    pub(super) burn_interval: Option<Duration>,
    pub(super) watch_stopped_until: u64,
    /// How long slurmd takes to report a failed Prolog.
    pub(super) report_delay: u64,

    pub(super) socket: Address,
    pub(super) connections: HookId,
    /// Each run of a check with `only_idle` has a share.
    pub(super) idle_runs: Rc<()>,
    live: Vec<Job>,
    last_id: u32,
    follow_ups: Vec<FollowUp>,
    /// The failed Prologs that the controller has yet to hear of, each with when it can.
    failed_prologs: Vec<(Culprit, u64)>,

    /// The checks whose last look has failed.
    pub(super) last_seen_failing: Vec<Fault>,
    /// Each look that has begun.
    pub(super) looks: Vec<Fault>,
    /// How often the controller was asked whether the node has a job.
    pub(super) use_questions: u32,
    pub(super) ended_hooks: Vec<EndedHook>,
    /// Each failed Prolog for which Slurm has drained the node.
    pub(super) prolog_drains: Vec<Culprit>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Culprit {
    Nodegate,
    Site,
}

#[derive(Debug)]
pub(super) struct EndedHook {
    pub(super) event: JobEvent,
    pub(super) called_at: u64,
    pub(super) ended_at: u64,
    pub(super) finding: JobFinding,
    /// How often it has read or changed the node's record itself.
    pub(super) calls: u32,
}

struct Job {
    id: u32,
    stage: Stage,
    /// Whether the controller has it on the node.
    is_allocated: bool,
    /// The site's own Prolog runs after ours.
    fails_sites_prolog: bool,
}

enum Stage {
    Awaits(JobBoundary),
    InHook(Box<Hook>),
    Runs,
    Over,
}

struct Hook {
    request: JobRequest,
    called_at: u64,
    connection: Option<Connection>,
    own_loop: Option<WatchProcess>,
}

struct FollowUp {
    /// It sees to a refused job first, for which it needs the controller.
    has_refusal: bool,
    since: u64,
    recovery: Option<(WatchProcess, Option<Lock>)>,
}

impl Jobs {
    pub(super) fn rules(&self, fault: Fault) -> JobRules {
        let timeout = Duration::from_secs(if fault == BURN { 2 * BURN_TIME } else { 5 });
        let (at_job, interval) = match fault {
            BURN => (AtJob::Only(JobBoundary::End), self.burn_interval),
            _ if self.has_hooks && WATCHED.contains(&fault) => (AtJob::Both, None),
            _ => return JobRules::default(),
        };
        JobRules { at_job, only_idle: fault == BURN, interval, timeout }
    }

    pub(super) fn look_time(&self, fault: Fault) -> u64 {
        let usual = if fault == BURN { BURN_TIME } else { 0 };
        self.slow.iter().find(|(own, _)| *own == fault).map_or(usual, |(_, seconds)| *seconds)
    }

    pub(super) fn note_look(&mut self, fault: Fault, fails: bool) {
        self.last_seen_failing.retain(|own| *own != fault);
        self.last_seen_failing.extend((fails && self.has_hooks).then_some(fault));
    }

    pub(super) fn running(&self) -> usize {
        self.live.iter().filter(|job| matches!(job.stage, Stage::Runs)).count()
    }

    pub(super) fn is_testing(&self) -> bool {
        Rc::strong_count(&self.idle_runs) > 1
    }

    pub(super) fn oldest_call(&self) -> Option<u64> {
        let called_at = |job: &Job| match &job.stage {
            Stage::InHook(hook) => Some(hook.called_at),
            _ => None,
        };
        self.live.iter().filter_map(called_at).min()
    }

    pub(super) fn has_follow_up(&self) -> bool {
        !self.follow_ups.is_empty()
    }

    pub(super) fn are_over(&self) -> bool {
        self.live.is_empty() && self.follow_ups.is_empty() && self.failed_prologs.is_empty()
    }

    pub(super) fn lose_power(&mut self) {
        (self.live, self.follow_ups, self.failed_prologs) = Default::default();
        (self.last_seen_failing, self.watch_stopped_until) = Default::default();
    }
}

impl EndedHook {
    pub(super) fn has_fault(&self) -> bool {
        matches!(self.finding, JobFinding::Fault { .. })
    }
}

impl Hook {
    fn call(event: JobEvent, world: &World) -> Self {
        let request = JobRequest {
            event,
            called_at: world.uptime(),
            gpus: None,
            invocation: Default::default(),
        };
        Self { request, called_at: world.now, connection: None, own_loop: None }
    }

    /// As `JobCheck::judge` does.
    fn step(&mut self, world: &mut World) -> Option<Judgement> {
        if self.own_loop.is_none() {
            let reply = match &self.connection {
                Some(connection) => connection.reply(world.now)?,
                None => Reply::Nobody,
            };
            self.connection = None;
            let listener = match reply {
                Reply::Judged(judgement) => return Some(judgement),
                Reply::NotServed => None,
                Reply::Nobody => {
                    self.connection = world.connect(&self.request);
                    if self.connection.is_some() {
                        return None;
                    }
                    world.listen()
                }
            };
            if world.is_disabled {
                return Some(Judgement::unchecked(DISABLED));
            }
            self.own_loop = Some(WatchProcess::for_hook(self.request.clone(), listener, world));
        }
        let own = self.own_loop.as_mut()?;
        let why = own.step(world)?.map_or_else(|error| error.to_string(), |(_, why)| why);
        Some(own.runner.judgement.take().unwrap_or_else(|| Judgement::unchecked(why)))
    }
}

impl Job {
    fn step(&mut self, world: &mut World) {
        match self.stage {
            Stage::Runs if !self.is_allocated => self.stage = Stage::Awaits(JobBoundary::End),
            Stage::Awaits(JobBoundary::Start) if !self.is_allocated => self.stage = Stage::Over,
            _ => {}
        }
        if let (Stage::Awaits(boundary), true) = (&self.stage, world.has_slurmd()) {
            let event = JobEvent { job: Some(self.id), boundary: *boundary };
            self.stage = Stage::InHook(Box::new(Hook::call(event, world)));
        }
        let Stage::InHook(hook) = &mut self.stage else { return };
        let Some(Judgement { finding, .. }) = hook.step(world) else { return };
        let (event, called_at, ended_at) = (hook.request.event, hook.called_at, world.now);
        let calls = hook.own_loop.as_ref().map_or(0, WatchProcess::calls);
        let is_start = event.boundary == JobBoundary::Start;
        if let JobFinding::Fault { has_watch: false, .. } = finding {
            let follow_up = FollowUp { has_refusal: is_start, since: world.now, recovery: None };
            world.jobs.follow_ups.push(follow_up);
        }
        let culprit = match finding {
            JobFinding::Fault { .. } => Some(Culprit::Nodegate),
            _ => self.fails_sites_prolog.then_some(Culprit::Site),
        };
        self.stage = match culprit {
            _ if !is_start => Stage::Over,
            None if self.is_allocated => Stage::Runs,
            // The Epilog runs even after a failed Prolog.
            _ => Stage::Awaits(JobBoundary::End),
        };
        self.is_allocated &= matches!(self.stage, Stage::Runs);
        let reported_at = world.now + world.jobs.report_delay;
        world.jobs.failed_prologs.extend(culprit.filter(|_| is_start).zip(Some(reported_at)));
        world.log.push(format!("{ended_at}: called at {called_at} {event}: {finding:?}"));
        world.jobs.ended_hooks.push(EndedHook { event, called_at, ended_at, finding, calls });
    }
}

impl FollowUp {
    /// As the real one does. False once it has ended.
    fn step(&mut self, world: &mut World) -> bool {
        if self.has_refusal {
            (self.has_refusal, self.since) = (world.service != Service::Serves, world.now);
            return true;
        }
        if self.recovery.is_none() {
            let lock = match world.disk.spawn().lock_recovery(Duration::ZERO) {
                Ok(None) => return world.now < self.since + LOCK_PATIENCE,
                lock => lock.ok().flatten(),
            };
            let process = WatchProcess::start(Recovery::new(), Duty::RECOVER, world);
            self.recovery = Some((process, lock));
        }
        self.recovery.as_mut().is_some_and(|(process, _)| process.step(world).is_none())
    }
}

impl World {
    /// Its Prolog is called in the next second.
    pub(super) fn send_job(&mut self, fails_sites_prolog: bool) {
        self.jobs.last_id += 1;
        let (id, stage) = (self.jobs.last_id, Stage::Awaits(JobBoundary::Start));
        self.jobs.live.push(Job { id, stage, is_allocated: true, fails_sites_prolog });
        let node = &mut self.controller.node;
        node.has_job = true;
        // An allocation takes away the reason that 24.11 leaves on a node in service.
        if !node.is_out() && !node.is_reboot_requested {
            node.reason.clear();
        }
    }

    /// Whether the controller would send a job now.
    pub(super) fn takes_job(&self) -> bool {
        self.service == Service::Serves
            && self.controller.is_schedulable()
            && !self.controller.node.is_completing
            && self.has_slurmd()
    }

    /// The oldest that runs.
    pub(super) fn end_job(&mut self) {
        let runs = |job: &&mut Job| matches!(job.stage, Stage::Runs) && job.is_allocated;
        if let Some(job) = self.jobs.live.iter_mut().find(runs) {
            job.is_allocated = false;
            self.show_jobs();
        }
    }

    /// Whether a check fails, or did at its last look, which is all that nodegate can know.
    pub(super) fn may_seem_failing(&self, fault: Fault) -> bool {
        self.faults.contains(&fault) || self.jobs.last_seen_failing.contains(&fault)
    }

    fn show_jobs(&mut self) {
        let (node, live) = (&mut self.controller.node, &self.jobs.live);
        node.has_job &= live.iter().any(|job| job.is_allocated);
        node.is_completing = live.iter().any(|job| !job.is_allocated);
    }

    pub(super) fn step_jobs(&mut self) {
        if !self.jobs.has_hooks {
            return;
        }
        let mut live = std::mem::take(&mut self.jobs.live);
        for job in &mut live {
            job.is_allocated &= self.controller.node.has_job;
            job.step(self);
        }
        live.retain(|job| !matches!(job.stage, Stage::Over));
        self.jobs.live = live;
        self.show_jobs();
        if self.service == Service::Serves {
            let due = self.jobs.failed_prologs.extract_if(.., |(_, at)| *at <= self.now);
            // Slurm gives one reason for all that it hears of together, as docs/jobs.md says.
            let culprit = due.map(|(culprit, _)| culprit).min();
            self.jobs.prolog_drains.extend(culprit.filter(|_| self.controller.fail_prolog()));
        }
    }

    pub(super) fn step_follow_ups(&mut self) {
        let mut follow_ups = std::mem::take(&mut self.jobs.follow_ups);
        follow_ups.retain_mut(|follow_up| follow_up.step(self));
        self.jobs.follow_ups = follow_ups;
    }
}
