//! nodegate's processes on the simulated node: the real loops, with the world for their surroundings.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use super::checks::{BROKEN, Fault, GUESS, Session};
use super::kernel::KERNEL;
use super::paced::PacedCheck;
use super::socket::Listener;
use super::world::{Files, MESSAGE_TIMEOUT, Service, World};
use crate::Recovery;
use crate::config::{Config, Invocation, Sources};
use crate::control::Control;
use crate::controller::{Done, Job, NodeUse};
use crate::error::Error;
use crate::gate::{Goal, Pace};
use crate::hold::{self, GateState, Held, Recorder, Steering};
use crate::look::{self, Baseline, Demand, Occasion};
use crate::record::{Reply, Request, StartCause};
use crate::report::{CheckSource, Decision, Outcome, Report};
use crate::settings::ConfigError;
use crate::slurm::NodeIdentity;
use crate::watch::{self, Checks, Duty, Ending, FromHook, HookId, JobRequest, Judgement, Subject};

/// More turns than this in one second are a loop that never waits.
const MAX_TURNS: usize = 30;

/// What a process has under way.
#[derive(Default)]
struct Work {
    session: Option<Session>,
    /// Each with the time at which it ends.
    jobs: VecDeque<(Job, u64)>,
    node: Option<String>,
    /// For a hold.
    goal: Option<Goal>,
    timeout: Duration,
    /// The faults of a watch's last report.
    reported: Option<Vec<Fault>>,
    listener: Option<Listener>,
    /// The hooks that were cut off when it was closed.
    gone: Vec<HookId>,
    /// How often it has read or changed the node's record.
    calls: u32,
    /// Whether the last turn has given or taken anything, so that another is due at once.
    is_active: bool,
}

struct Around<'a> {
    world: &'a mut World,
    work: &'a mut Work,
}

impl Around<'_> {
    fn begin(&mut self, job: Job) {
        let is_call = |job: &Job| matches!(job, Job::Call(_));
        assert!(
            !(is_call(&job) && self.work.jobs.iter().any(|(job, _)| is_call(job))),
            "two calls at once"
        );

        self.work.calls += u32::from(is_call(&job));
        self.world.jobs.use_questions += u32::from(matches!(job, Job::AskUse));
        let delay = if is_call(&job) { self.world.delay() } else { 0 };
        self.work.jobs.push_back((job, self.world.now + delay));
        self.work.is_active = true;
    }

    fn finish(&mut self) -> Option<Done> {
        let (world, work) = (&mut *self.world, &mut *self.work);
        let wait = if world.service == Service::StandsBy { MESSAGE_TIMEOUT } else { 0 };
        let ends_at = |(job, at): &(Job, u64)| if let Job::Call(_) = job { at + wait } else { *at };
        let due = work.jobs.iter().position(|job| ends_at(job) <= world.now)?;
        work.is_active = true;
        Some(match work.jobs.remove(due)?.0 {
            Job::Call(request) => {
                let node = request.node.clone().or(work.node.clone());
                Done::Reply(Request { node, ..*request }.read_then_update(world))
            }
            Job::AskSlurmd { .. } => Done::Slurmd(world.slurmd_state(), None),
            Job::AskUse if world.service != Service::Serves => Done::Use(NodeUse::MayHaveJob),
            Job::AskUse => Done::Use(NodeUse::of(&world.controller.record())),
            Job::DescribeEnding => Done::Ending(None),
            Job::StartSlurmd => {
                world.start_failed_unit();
                Done::Started
            }
        })
    }
}

impl hold::Surroundings for Around<'_> {
    fn gate(&mut self, _: Option<&StartCause>, _: &mut Control<'_>) -> Result<GateState, Error> {
        let (world, session) = (&mut *self.world, self.work.session.as_mut().unwrap());
        let elapsed = Duration::from_secs(world.now - session.began);
        let lacks_files = world.files != Files::Local && world.service != Service::Serves;
        let outage = match world.files {
            Files::FetchedForTable => ("gres", CheckSource::Config),
            _ => ("controller", CheckSource::Slurm),
        };
        let mut report =
            session.report(world, lacks_files.then_some(outage), elapsed < self.work.timeout);
        let has_failed =
            report.checks.iter().any(|check| check.kind == BROKEN.0 && check.has_failed());
        report.outcome = match self.work.goal {
            _ if world.is_cancelled => Outcome::Cancelled,
            _ if report.is_ready() => Outcome::Ready,
            Some(Goal::ReadyBy(_)) if has_failed => Outcome::Failed,
            Some(Goal::ReadyBy(at)) if at <= elapsed => Outcome::TimedOut,
            _ => Outcome::NotReady,
        };
        Ok(GateState {
            is_done: report.outcome != Outcome::NotReady,
            report,
            rules: Some(world.controller.rules()),
            has_files: !lacks_files,
            has_old_files: world.files != Files::Local && elapsed.as_secs() > 2,
        })
    }

    fn steer(&mut self, steering: Steering) {
        match steering {
            Steering::SetGoal(goal) => self.work.goal = Some(goal),
            Steering::Recheck => self.world.rechecks += 1,
            Steering::EndGuessesBy(_) => {}
            Steering::Excuse(ids) => self.work.session.as_mut().unwrap().excused.extend(ids),
        }
    }

    fn call(&mut self, request: Box<Request>) {
        self.begin(Job::Call(request));
    }

    fn reply(&mut self) -> Option<Reply> {
        if let Done::Reply(reply) = self.finish()? { Some(reply) } else { None }
    }

    fn is_disabled(&self) -> bool {
        self.world.is_disabled
    }
}

impl watch::Surroundings for Around<'_> {
    fn read_config(&self, _: Option<&Path>) -> Result<Sources, ConfigError> {
        Ok(self.world.config_files())
    }

    fn is_disabled(&self) -> bool {
        self.world.is_disabled
    }

    fn has_fstab_changed(&self) -> bool {
        false
    }

    fn aim_at(&mut self, subject: &Subject) {
        self.work.node = subject.known_as.as_ref().map(|known| known.node.clone());
    }

    fn identify(&self, _: &Config) -> Option<NodeIdentity> {
        None
    }

    fn start_checks(
        &mut self,
        config: &Config,
        checks: &Checks,
        baseline: &Baseline,
        _: Duration,
    ) -> Result<(), Error> {
        if self.world.disk.is_exhausted.get() {
            return Err(Error::system("start the checks")(std::io::Error::from_raw_os_error(
                libc::EMFILE,
            )));
        }
        let mut session =
            Session::new(config, checks.occasion, &checks.unmet, baseline, self.world);
        let is_known = look::has_worked(baseline, &super::checks::id(GUESS));
        session
            .planned
            .retain(|fault| *fault != GUESS || is_known || checks.occasion == Occasion::Service);
        session.excused.clone_from(&checks.excused);
        session.began += self.world.delay();
        let watch = &config.options.watch;
        let pace = match checks.are_on_demand {
            true => Pace::OnDemand,
            false => Pace::Service { interval: watch.interval, grace: watch.grace },
        };
        if self.world.jobs.has_hooks
            && (checks.are_on_demand || checks.occasion == Occasion::Service)
        {
            let all = session.planned.iter().copied().map(PacedCheck::new);
            session.paced = Some((pace, all.collect()));
        }
        (self.work.session, self.work.reported, self.work.is_active) = (Some(session), None, true);
        Ok(())
    }

    fn stop_checks(&mut self) {
        self.work.session = None;
    }

    /// Checks that all go on passing have nothing to report.
    fn looks(&mut self, baseline: &Baseline, _: &mut Control<'_>) -> Result<Option<Report>, Error> {
        let (world, work) = (&mut *self.world, &mut *self.work);
        let Some(session) = work.session.as_mut().filter(|session| session.began <= world.now)
        else {
            return Ok(None);
        };
        if let Some((pace, checks)) = &mut session.paced {
            let mut has_news = work.reported.replace(Vec::new()).is_none();
            for check in checks {
                has_news |= check.finish_if_due(world) | check.start_if_due(*pace, world);
            }
            work.is_active |= has_news;
            session.baseline.clone_from(baseline);
            return Ok(has_news.then(|| session.report(world, None, false)));
        }
        let has_news = |fault: &Fault| {
            let has_event = *fault == KERNEL && world.kernel_event(baseline).is_some();
            world.faults.contains(fault) || world.cannot_run(*fault) || has_event
        };
        let news: Vec<_> = session.planned.iter().copied().filter(has_news).collect();
        if work.reported.replace(news.clone()).is_some_and(|last| last.is_empty())
            && news.is_empty()
            && !world.jobs.has_hooks
        {
            return Ok(None);
        }
        session.baseline.clone_from(baseline);
        Ok(Some(session.report(world, None, false)))
    }

    fn demand(&mut self, demands: &[Demand], _: &Baseline) {
        let (world, work) = (&mut *self.world, &mut *self.work);
        let Some((pace, checks)) = work.session.as_mut().and_then(|own| own.paced.as_mut()) else {
            return;
        };
        for check in checks {
            if check.demand(demands) | check.start_if_due(*pace, world) {
                (work.reported, work.is_active) = (None, true);
            }
        }
    }

    fn listen(&mut self, is_wanted: bool) {
        match self.work.listener.take() {
            Some(listener) if !is_wanted => self.work.gone.extend(listener.borrow().hooks()),
            None if is_wanted => self.work.listener = self.world.listen(),
            same => self.work.listener = same,
        }
    }

    fn hooks(&mut self) -> Vec<FromHook> {
        let said =
            self.work.listener.iter().flat_map(|own| own.borrow_mut().receive(self.world.now));
        self.work.gone.drain(..).map(FromHook::Gone).chain(said).collect()
    }

    fn answer(&mut self, hook: HookId, judgement: Option<&Judgement>) {
        self.work.listener.iter().for_each(|own| own.borrow_mut().answer(hook, judgement));
    }

    fn send(&mut self, job: Job) {
        self.begin(job);
    }

    fn receive(&mut self) -> Result<Vec<Done>, Error> {
        Ok(std::iter::from_fn(|| self.finish()).collect())
    }

    fn rest(&mut self) {}

    fn has_lost_slurmd(&self, _: i32) -> bool {
        self.world.slurmd.is_none()
    }

    fn may_have_registered(&mut self) -> bool {
        true
    }

    fn reload_slurmd(&mut self, _: i32) -> Result<(), String> {
        self.world.reload_slurmd();
        Ok(())
    }
}

/// Turns a loop until it would wait, or has ended.
fn turns<T>(
    world: &mut World,
    work: &mut Work,
    mut turn: impl FnMut(&mut Around<'_>, &mut Control<'_>) -> Option<T>,
) -> Option<T> {
    let mut lines = Vec::new();
    let mut control = Control::new().on_log(|_, line| lines.push(line.to_owned()));
    let mut count = 0;
    let ending = loop {
        work.is_active = false;
        let ending = turn(&mut Around { world, work }, &mut control);
        count += 1;
        assert!(count < MAX_TURNS, "a loop never waits: {}", world.record());
        if ending.is_some() || !work.is_active {
            break ending;
        }
    };
    drop(control);
    world.log.append(&mut lines);
    ending
}

pub(super) struct HoldProcess {
    pub(super) began: u64,
    runner: hold::Runner,
    recorder: Option<Recorder>,
    work: Work,
}

impl HoldProcess {
    pub(super) fn start(world: &mut World) -> Self {
        let arguments = Vec::from_iter(world.has_arguments.then(|| "guess_timeout=9".to_owned()));
        let invocation = Invocation { arguments, ..Invocation::default() };
        let config = Config::from_files(world.sound_config_files()).unwrap();
        let mut recorder = Recorder::new(world.disk.spawn(), invocation, Held::Slurmd, false);
        recorder.take_config(&config);
        let mut session =
            Session::new(&config, Occasion::Boot, &[], &recorder.ledger().baseline, world);
        session.excused.extend(recorder.ledger().excused().map(|entry| entry.id.clone()));
        let policy = hold::Policy::new(&config.options, vec!["gres".to_owned()], Held::Slurmd);
        let timeout = config.options.timeout;
        Self {
            began: world.now,
            runner: hold::Runner::new(policy, false, &recorder, world.rng.fork()),
            recorder: Some(recorder),
            work: Work {
                session: Some(session),
                goal: Some(Goal::ReadyBy(timeout)),
                timeout,
                ..Work::default()
            },
        }
    }

    pub(super) fn step(&mut self, world: &mut World) -> Option<Decision> {
        turns(world, &mut self.work, |around, control| {
            let held = self.runner.turn(self.recorder.as_mut()?, around, control).unwrap()?;
            self.recorder.take()?.close(&held, control);
            Some(held.decision)
        })
    }
}

pub(super) struct WatchProcess {
    pub(super) began: u64,
    pub(super) runner: watch::Runner,
    work: Work,
}

impl WatchProcess {
    pub(super) fn start(recovery: Recovery, duty: Duty, world: &mut World) -> Self {
        let runner = watch::Runner::new(recovery, duty, world.disk.spawn(), world.rng.fork());
        Self { began: world.now, runner, work: Work::default() }
    }

    pub(super) fn for_hook(
        request: JobRequest,
        listener: Option<Listener>,
        world: &mut World,
    ) -> Self {
        let (store, rng) = (world.disk.spawn(), world.rng.fork());
        let runner = watch::Runner::for_hook(Recovery::new(), request, store, rng);
        Self { began: world.now, runner, work: Work { listener, ..Work::default() } }
    }

    pub(super) fn calls(&self) -> u32 {
        self.work.calls
    }

    pub(super) fn is_calling(&self) -> bool {
        !self.work.jobs.is_empty()
    }

    pub(super) fn step(&mut self, world: &mut World) -> Option<Result<Ending, Error>> {
        turns(world, &mut self.work, |around, control| {
            self.runner.turn(around, control).transpose()
        })
    }
}
