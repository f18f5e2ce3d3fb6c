//! The loop of `watch`, `recover` and `nodegate-health`: feeds the machine, and carries out its actions.

use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;

use super::current_config::CurrentConfig;
use super::machine::{Action, Checks, HoldId, Input, Machine, Settings};
use super::{Duty, FromHook, HookId, JobRequest, Judgement, Recovery, RecoveryOutcome, Until};
use crate::config::{Config, Invocation, Sources, WatchPolicy};
use crate::control::{Control, Level};
use crate::controller::{Done, Job};
use crate::error::Error;
use crate::health::{Policy, Rank};
use crate::look::{Baseline, Demand, Occasion};
use crate::record::Request;
use crate::report::{History, Report};
use crate::settings::ConfigError;
use crate::slurm::{KnownAs, NodeIdentity};
use crate::store::{Lock, Store};

/// How long a turn may be put off while something is waited for.
const BUSY_PAUSE: Duration = Duration::from_millis(100);
/// A hold inside slurmd may still be going on, and a corrected configuration may be the cure.
const REREAD_INTERVAL: Duration = Duration::from_secs(1);
const REREAD_INTERVAL_AT_REST: Duration = Duration::from_secs(8);
/// How far that may move, so that it shares a wake-up with the checks.
const REREAD_SLACK: Duration = Duration::from_millis(500);
/// Even the shortest timeout leaves time to ask the controller.
const LEAST_TIME: Duration = Duration::from_secs(1);
/// How long past the timeout the first looks are waited for, so that they have the last word.
const LAST_LOOKS: Duration = Duration::from_millis(1500);
const ASK_TIMEOUT: Duration = Duration::from_secs(45);
/// A slurmd that is starting answers only once its health check has ended.
const ASK_TIMEOUT_IN_HEALTH_CHECK: Duration = Duration::from_secs(1);

/// The hook in whose process the loop runs.
const OWN_HOOK: HookId = 0;

/// The slurmd that a watch is about.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Subject {
    pub(crate) options: Vec<String>,
    pub(crate) path: Option<PathBuf>,
    pub(crate) known_as: Option<KnownAs>,
}

/// All that a watch has to do with but the store. The simulation has one of its own.
pub(crate) trait Surroundings {
    fn read_config(&self, file: Option<&Path>) -> Result<Sources, ConfigError>;
    fn is_disabled(&self) -> bool;
    /// Whether fstab has other network mounts than when the checks were started.
    fn has_fstab_changed(&self) -> bool;
    /// For all that follows.
    fn aim_at(&mut self, subject: &Subject);
    /// What the node goes by, if any override asks.
    fn identify(&self, config: &Config) -> Option<NodeIdentity>;
    /// No check may take longer than `limit`.
    fn start_checks(
        &mut self,
        config: &Config,
        checks: &Checks,
        baseline: &Baseline,
        limit: Duration,
    ) -> Result<(), Error>;
    fn stop_checks(&mut self);
    /// How the checks stand, without waiting. The looks that begin now go by `baseline`.
    fn looks(
        &mut self,
        baseline: &Baseline,
        control: &mut Control<'_>,
    ) -> Result<Option<Report>, Error>;
    /// Starts these looks, each when it is due, and forgets those that were wanted before.
    fn demand(&mut self, demands: &[Demand], baseline: &Baseline);
    /// Whether hooks are to come to this process. Those that it turns away go to another.
    fn listen(&mut self, is_wanted: bool);
    /// What they have said, without waiting. Their ids begin at 1.
    fn hooks(&mut self) -> Vec<FromHook>;
    /// `None` tells it to look for itself.
    fn answer(&mut self, hook: HookId, judgement: Option<&Judgement>);
    fn send(&mut self, job: Job);
    fn receive(&mut self) -> Result<Vec<Done>, Error>;
    /// Lets go of what only calls need.
    fn rest(&mut self);
    /// Whether the process is known not to be a slurmd that runs.
    fn has_lost_slurmd(&self, pid: i32) -> bool;
    /// Whether slurmd may have begun a registration since this was last asked.
    fn may_have_registered(&mut self) -> bool;
    fn reload_slurmd(&mut self, pid: i32) -> Result<(), String>;
}

pub(crate) type Ending = (RecoveryOutcome, String);

pub(crate) struct Runner {
    recovery: Recovery,
    duty: Duty,
    store: Store,
    machine: Machine,
    began: Duration,
    config: CurrentConfig,
    /// The one that `config` was made after.
    hold: Option<HoldId>,
    /// `None` until there has been a good configuration, and while another process has the lock.
    settings: Option<Settings>,
    last_reread: Duration,
    next_reread: Duration,
    subject: Option<Subject>,
    /// Those that have been started.
    checks: Option<Checks>,
    /// The earliest that checks which could not be started are tried again.
    next_start: Duration,
    /// Held while the node is watched after its boot.
    lock: Option<Lock>,
    /// Whether the configuration or the ledger has given it a node in service to watch.
    pub(super) has_task: bool,
    last_looks: Option<Report>,
    /// When the files were last read, and had not just changed.
    read_at: Duration,
    /// Whether the checks have been given demands, which must be taken back.
    has_demands: bool,
    /// Until the first turn.
    own_request: Option<JobRequest>,
    /// The answer to that, with which the loop ends.
    pub(crate) judgement: Option<Judgement>,
}

impl Runner {
    pub(crate) fn new(recovery: Recovery, duty: Duty, store: Store, rng: Rng) -> Self {
        let now = store.now();
        Self {
            recovery,
            duty,
            machine: Machine::new(duty, now, rng),
            began: now,
            config: CurrentConfig::default(),
            hold: None,
            settings: None,
            last_reread: now,
            next_reread: now,
            subject: None,
            checks: None,
            next_start: now,
            lock: None,
            has_task: false,
            last_looks: None,
            read_at: Duration::ZERO,
            has_demands: false,
            own_request: None,
            judgement: None,
            store,
        }
    }

    /// For a hook that has no watch to ask. Until it has its answer, it serves other hooks too.
    pub(crate) fn for_hook(
        recovery: Recovery,
        request: JobRequest,
        store: Store,
        rng: Rng,
    ) -> Self {
        Self { own_request: Some(request), ..Self::new(recovery, Duty::HOOK, store, rng) }
    }

    pub(crate) fn state(&self) -> &crate::store::State {
        self.store.state()
    }

    pub(crate) fn is_at_rest(&self) -> bool {
        self.machine.is_at_rest(self.store.state())
    }

    /// What the checks last found, if any had to run.
    pub(super) fn report(&self) -> Option<Report> {
        let elapsed = self.store.now().saturating_sub(self.began);
        let (last, ledger) = (self.last_looks.as_ref()?, &self.store.state().ledger);
        let mut report = ledger.report(elapsed);
        // The ledger has no times that are only about one process.
        for (entry, check) in ledger.entries.iter().zip(&mut report.checks) {
            let same = last.looks().find(|(look, _)| look.id == entry.id);
            if let Some((_, last_check)) =
                same.filter(|(_, last_check)| last_check.state == check.state)
            {
                let History { since, failing_since, recent_failures, .. } = check.history;
                check.history =
                    History { since, failing_since, recent_failures, ..last_check.history.clone() };
                check.ready_after = last_check.ready_after;
            }
        }
        let Some(fault) = &self.store.state().slurmd.fault else { return Some(report) };
        Some(Report { elapsed, ..fault.added_to(report.checks, report.warnings) })
    }

    /// How long the next turn may be put off, unless a check or a call ends.
    pub(super) fn pause(&self, control: &Control<'_>) -> Duration {
        let until_reread = self.next_reread.saturating_sub(self.store.now());
        match self.is_at_rest() && !control.can_be_cancelled() && !self.machine.has_hooks() {
            true => (until_reread + REREAD_SLACK).min(self.time_left().unwrap_or(Duration::MAX)),
            false => until_reread.min(BUSY_PAUSE),
        }
    }

    /// To be called after each pause.
    pub(super) fn note_wake_up(&mut self) {
        let now = self.store.now();
        if self.is_at_rest() && !self.config.is_changing && self.next_reread <= now + REREAD_SLACK {
            self.next_reread = self.next_reread.min(now);
        }
    }

    fn deadline(&self) -> Option<Duration> {
        Some(self.began.saturating_add(self.recovery.timeout?.max(LEAST_TIME)))
    }

    fn time_left(&self) -> Option<Duration> {
        Some(self.deadline()?.saturating_sub(self.store.now()))
    }

    fn interruption(&self, control: &Control<'_>) -> Option<Ending> {
        let waits_for_looks =
            !self.machine.has_all_answers() && self.duty.until != Until::EndOfRound;
        let extra = if waits_for_looks { LAST_LOOKS } else { Duration::ZERO };
        let outcome = match self.deadline() {
            _ if control.is_cancelled() => RecoveryOutcome::Cancelled,
            Some(at) if self.store.now() >= at.saturating_add(extra) => RecoveryOutcome::TimedOut,
            _ => return None,
        };
        let is_in_service =
            self.checks.as_ref().is_some_and(|checks| checks.occasion == Occasion::Service);
        let summary = self
            .report()
            .filter(|_| is_in_service && self.duty.may_drain)
            .map(|report| report.summary);
        let summary = summary.or(self.machine.waiting_for.clone()).or(self.config.fault.clone());
        Some((outcome, summary.unwrap_or_else(|| "no answer yet".to_owned())))
    }

    /// Does all that is due, without waiting. `None` while the watch goes on.
    pub(crate) fn turn(
        &mut self,
        around: &mut impl Surroundings,
        control: &mut Control<'_>,
    ) -> Result<Option<Ending>, Error> {
        if let Some(ending) = self.interruption(control) {
            return Ok(Some(ending));
        }
        let nothing_to_do = |why: &str| Ok(Some((RecoveryOutcome::NothingToClear, why.to_owned())));
        if self.store.now() >= self.next_reread {
            self.reread(around, control)?;
            let is_idle = !self.has_task || self.settings.is_none() || self.store.state().is_held();
            if self.duty.until == Until::EndOfRound && is_idle && !self.config.is_changing {
                return nothing_to_do("no round is needed");
            }
        }
        let inputs = self.inputs(around, control)?;
        let (machine, settings, now) =
            (&mut self.machine, self.settings.as_ref(), self.store.now());
        let actions = self.store.update(|state| machine.step(inputs, settings, state, now));
        self.log(control);
        if self.hold != Some(HoldId::of(self.store.state())) {
            self.next_reread = now;
        }
        if self.machine.needs_settings_after(self.read_at) && !self.config.is_changing {
            self.next_reread = self.next_reread.min(self.last_reread + BUSY_PAUSE);
        }
        self.aim(around);
        for action in actions {
            match action {
                Action::Call(request) => {
                    let request = Request { is_saved: self.store.is_saved(), ..*request };
                    around.send(Job::Call(Box::new(request)));
                }
                Action::AskSlurmd { wants_error } => {
                    let timeout = match self.duty.until {
                        Until::EndOfRound => ASK_TIMEOUT_IN_HEALTH_CHECK,
                        Until::Clear | Until::Done | Until::Answered => ASK_TIMEOUT,
                    };
                    around.send(Job::AskSlurmd { timeout, wants_error });
                }
                Action::StartSlurmd => around.send(Job::StartSlurmd),
                Action::AskUse => around.send(Job::AskUse),
                Action::Answer(OWN_HOOK, judgement) => self.judgement = Some(*judgement),
                Action::Answer(hook, judgement) => around.answer(hook, Some(&judgement)),
                Action::ReloadSlurmd(pid) => {
                    around
                        .reload_slurmd(pid)
                        .unwrap_or_else(|line| self.machine.log.warn_once(line));
                }
                Action::End(outcome, summary) => return Ok(Some((outcome, summary))),
            }
        }
        if self.judgement.is_some() {
            return nothing_to_do("the hook has its answer");
        }
        self.steer_checks(around)?;
        let demands = &self.machine.demands;
        if std::mem::replace(&mut self.has_demands, !demands.is_empty()) || self.has_demands {
            around.demand(demands, &self.store.state().ledger.baseline);
        }
        if self.duty == Duty::WATCH {
            around.listen(self.machine.serves_hooks(self.settings.as_ref(), self.store.state()));
        }
        if self.is_at_rest() {
            around.rest();
        }
        // Without a store, no later round would know how long a check has failed.
        let must_see_grace_out = !self.store.is_saved() && self.store.state().ledger.has_suspect();
        let is_over =
            self.settings.is_some() && self.machine.is_between_rounds() && !must_see_grace_out;
        if self.duty.until == Until::EndOfRound && is_over {
            return nothing_to_do("the round is over");
        }
        Ok(None)
    }

    fn inputs(
        &mut self,
        around: &mut impl Surroundings,
        control: &mut Control<'_>,
    ) -> Result<Vec<Input>, Error> {
        let lost = self.machine.slurmd_pid().filter(|pid| around.has_lost_slurmd(*pid));
        let mut inputs = Vec::from_iter(lost.map(|_| Input::SlurmdLost));
        if self.store.state().record.has_changed_features && around.may_have_registered() {
            inputs.push(Input::Registering);
        }
        for done in around.receive()? {
            inputs.extend(match done {
                Done::Reply(reply) => Some(Input::Reply(reply)),
                Done::Slurmd(slurmd, last_error) => Some(Input::Slurmd(slurmd, last_error)),
                Done::Use(found) => Some(Input::Use(found)),
                Done::Started | Done::Ending(_) => None,
            });
        }
        let request =
            self.own_request.take().map(|request| FromHook::Request(OWN_HOOK, Box::new(request)));
        inputs.extend(request.map(Input::Hook));
        for from in around.hooks() {
            match from {
                FromHook::Request(hook, request) if !self.has_checks_of(&request.invocation) => {
                    around.answer(hook, None);
                }
                from => inputs.push(Input::Hook(from)),
            }
        }
        if let Some(mut report) = around.looks(&self.store.state().ledger.baseline, control)? {
            report.warnings.extend(self.config.fault.clone());
            report.warnings.extend(self.store.state().memory_warnings());
            self.last_looks = Some(report.clone());
            inputs.push(Input::Looks(Box::new(report)));
        }
        Ok(inputs)
    }

    /// A hook that asks for nothing of its own gets what the node is watched with.
    fn has_checks_of(&self, asked: &Invocation) -> bool {
        let in_force = &self.config.invocation;
        (asked.config_file.is_none() || asked.config_file == in_force.config_file)
            && (asked.arguments.is_empty() || asked.arguments == in_force.arguments)
    }

    fn log(&mut self, control: &mut Control<'_>) {
        self.machine.log.flush(control);
        self.store.new_warnings().into_iter().for_each(|line| control.log(Level::Warning, line));
    }

    fn aim(&mut self, around: &mut impl Surroundings) {
        let path =
            self.config.config.as_ref().and_then(|config| config.options.slurmd_path.clone());
        let known_as = self.store.state().record.known_as.clone();
        let subject =
            Subject { options: self.config.invocation.slurmd_options.clone(), path, known_as };
        if self.subject.as_ref() != Some(&subject) {
            self.stop_checks(around);
            around.aim_at(self.subject.insert(subject));
        }
    }

    fn stop_checks(&mut self, around: &mut impl Surroundings) {
        if self.checks.take().is_some() {
            around.stop_checks();
        }
        self.machine.forget_looks();
    }

    /// Makes the checks that run those that the machine wants.
    fn steer_checks(&mut self, around: &mut impl Surroundings) -> Result<(), Error> {
        if self.checks == self.machine.checks || self.store.now() < self.next_start {
            return Ok(());
        }
        self.stop_checks(around);
        let Some((checks, config)) = self.machine.checks.as_ref().zip(self.config.config.as_ref())
        else {
            return Ok(());
        };
        let limit = match (self.duty.until, self.time_left()) {
            // A check that hangs must leave time for the drain.
            (Until::EndOfRound, Some(left)) => left / 2,
            (_, Some(left)) if checks.occasion == Occasion::Boot => left.max(LEAST_TIME),
            _ => Duration::MAX,
        };
        // Nobody would hear that it has given up.
        let must_go_on =
            self.duty.until == Until::Done || self.machine.recovers_for_hook(self.store.state());
        match around.start_checks(config, checks, &self.store.state().ledger.baseline, limit) {
            Ok(()) => self.checks = Some(checks.clone()),
            // As for lack of descriptors. All stays as it is until they can run.
            Err(error @ Error::System { .. }) if must_go_on => {
                self.next_start = self.store.now() + REREAD_INTERVAL;
                self.machine.log.warn_once(error.to_string());
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn reread(
        &mut self,
        around: &mut impl Surroundings,
        control: &mut Control<'_>,
    ) -> Result<(), Error> {
        self.last_reread = self.store.now();
        self.store.refresh();
        let hold = HoldId::of(self.store.state());
        if self.hold.replace(hold.clone()).as_ref() != Some(&hold) {
            let held = &self.store.state().invocation;
            self.config = CurrentConfig::new(&self.recovery, held, self.duty.may_drain);
            self.settings = None;
            self.aim(around);
        }
        let old_fault = self.config.fault.clone();
        if self.config.reread(&self.recovery, &mut self.store, around)? {
            if self.checks.is_some() {
                control.log(Level::Info, "the configuration has changed");
            }
            self.stop_checks(around);
        }
        if self.checks.is_some() && around.has_fstab_changed() {
            control.log(Level::Info, "fstab has changed");
            self.stop_checks(around);
        }
        if let Some(fault) = self.config.fault.as_ref().filter(|_| self.config.fault != old_fault) {
            control.log(Level::Warning, fault);
        }
        self.config.config.iter().for_each(|config| control.log_faults(&config.faults));
        let options = self.config.config.as_ref().map(|config| config.options.clone());
        let interval = match options
            .as_ref()
            .filter(|_| self.is_at_rest() && !self.config.is_changing)
        {
            Some(options) => options.watch.interval.clamp(REREAD_INTERVAL, REREAD_INTERVAL_AT_REST),
            None => REREAD_INTERVAL,
        };
        self.next_reread = self.store.now() + interval;
        // The copy may be older than what a command that has just begun is meant to go by.
        let is_early = self.config.is_changing && self.settings.is_none();
        let Some(options) = options.filter(|_| self.store.is_read() && !is_early) else {
            return Ok(());
        };
        self.store.metrics_file.clone_from(&options.metrics_file);
        let (ledger, is_asked) =
            (&self.store.state().ledger, options.watch.policy != WatchPolicy::Boot);
        let is_hook = self.duty == Duty::HOOK;
        self.has_task =
            self.duty.may_drain && !is_hook && (is_asked || ledger.occasion == Occasion::Service);
        if !self.config.is_changing {
            self.read_at = self.last_reread;
        }
        let (in_force, held) = (&self.config.invocation, &self.store.state().invocation);
        let config = in_force.choice_of_checks(!self.recovery.checks.is_empty());
        let rank = match is_hook && config != held.choice_of_checks(false) {
            true => Rank::Hook { has_own_file: in_force.file() != held.file() },
            false => self.duty.rank,
        };
        self.settings = self.take_lock().then(|| Settings {
            policy: if is_hook { Policy::of_hook(&options) } else { Policy::of(&options) },
            resume_reasons: options.resume_reasons,
            is_disabled: around.is_disabled(),
            has_lost_table: self.config.config.as_ref().is_some_and(|config| config.has_lost_table),
            has_lost_file: self.config.config.as_ref().is_some_and(|config| config.has_lost_file),
            config_fault: self
                .config
                .config
                .as_ref()
                .and_then(|config| config.faults.first().cloned()),
            config,
            rank,
            hold,
            read_at: self.read_at,
            booted_at: self.store.booted_at(),
        });
        Ok(())
    }

    /// One process is enough to watch a node. False while another does.
    fn take_lock(&mut self) -> bool {
        if !self.has_task {
            self.lock = None;
        } else if self.lock.is_none() {
            match self.store.lock_watch() {
                Ok(None) if self.duty.until == Until::EndOfRound => return false,
                Ok(None) => {
                    let line = "waiting for another watch, or a health check, to end";
                    self.machine.log.warn_once(line.to_owned());
                    return false;
                }
                // It can do without files.
                lock => self.lock = lock.ok().flatten(),
            }
        }
        true
    }
}
