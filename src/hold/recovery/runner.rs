//! Drives the machine after the hold, for `recover`, `watch` and `nodegate-health`.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::fcntl::Flock;

use super::checks::{Followed, Round, Setup};
use super::current_config::CurrentConfig;
use super::{Recovery, RecoveryOutcome, folder};
use crate::config::{GateOptions, WatchPolicy};
use crate::control::{Control, Level};
use crate::error::Error;
use crate::hold::exempt;
use crate::hold::machine::{Action, Input, Machine, Mode, Settings};
use crate::hold::scontrol_thread::{Job, ScontrolThread};
use crate::hold::status::HoldStatus;
use crate::report::{Outcome, Report};
use crate::slurm::{SlurmState, Slurmd};
use crate::{jitter, sys, text};

const CANCEL_POLL: Duration = Duration::from_millis(100);
/// A hold inside slurmd may still be going on, and a corrected configuration may be the cure.
const REREAD_INTERVAL: Duration = Duration::from_secs(1);
const REREAD_INTERVAL_AT_REST: Duration = Duration::from_secs(8);
/// Even the shortest timeout leaves time to ask the controller.
const LEAST_TIME: Duration = Duration::from_secs(1);
const ASK_TIMEOUT: Duration = Duration::from_secs(45);
/// A slurmd that is starting answers only once its health check has ended.
const ASK_TIMEOUT_IN_HEALTH_CHECK: Duration = Duration::from_secs(1);

pub(super) struct RecoveryRunner<'a> {
    recovery: &'a Recovery,
    mode: Mode,
    /// Whether to end after one round.
    is_one_round: bool,
    machine: Machine,
    began: Instant,
    config: CurrentConfig,
    slurmd_options: Vec<String>,
    last_reread: Option<Instant>,
    /// Held while the configuration asks for the node to be followed.
    lock: Option<Flock<File>>,
    /// Whether another process has the lock.
    is_second: bool,
    /// Whether the status is still that of a followed node, which may have our drain.
    was_followed: bool,
    /// There only while it is needed.
    scontrol: Option<ScontrolThread>,
    /// Whether `scontrol` is about another slurmd than the present options name.
    is_scontrol_stale: bool,
    round: Option<Round>,
    followed: Option<Followed>,
    last_warning: String,
    /// What the checks last found.
    pub(super) report: Option<Report>,
}

type Ending = (RecoveryOutcome, String);

impl<'a> RecoveryRunner<'a> {
    pub(super) fn new(recovery: &'a Recovery, mode: Mode, is_one_round: bool) -> Self {
        Self {
            recovery,
            mode,
            is_one_round,
            machine: Machine::watching(mode, sys::uptime(), jitter::generator()),
            began: Instant::now(),
            config: CurrentConfig::default(),
            slurmd_options: Vec::new(),
            last_reread: None,
            lock: None,
            is_second: false,
            was_followed: false,
            scontrol: None,
            is_scontrol_stale: true,
            round: None,
            followed: None,
            last_warning: String::new(),
            report: None,
        }
    }

    pub(super) fn run(&mut self, control: &mut Control<'_>) -> Result<Ending, Error> {
        // For the file `disable`, which is looked for in every round.
        let _mounts = sys::locality::ThreadCache::enable();
        let nothing_to_do = |why: &str| Ok((RecoveryOutcome::NothingToClear, why.to_owned()));
        loop {
            if let Some(outcome) = self.interruption(control) {
                return Ok((outcome, self.what_is_awaited()));
            }
            let input = self.next_input(control)?;
            if self.is_one_round && self.lock.is_none() && (self.is_second || !self.was_followed) {
                return nothing_to_do("no round is needed");
            }
            if self.is_scontrol_stale && !self.is_calling() {
                if Slurmd::running(&self.slurmd_options).options.takes_any_record() {
                    return nothing_to_do(
                        "the controller chooses this node's record, so no hold has changed it",
                    );
                }
                (self.scontrol, self.is_scontrol_stale) = (None, false);
            }
            for action in self.machine.step(input, sys::uptime()) {
                if let Some(ending) = self.carry_out(action, control)? {
                    return Ok(ending);
                }
            }
            if self.is_one_round && self.machine.is_between_rounds() {
                return nothing_to_do("the round is over");
            }
            if self.machine.is_at_rest() && !self.is_calling() {
                self.scontrol = None;
            }
        }
    }

    /// Whether a single round had a task, done or left to a running watch.
    pub(super) fn had_task(&self) -> bool {
        self.is_asked_to_follow() || self.was_followed
    }

    /// Whether the configuration asks for the node to be followed.
    fn is_asked_to_follow(&self) -> bool {
        self.mode == Mode::Watch
            && self.options().is_some_and(|options| options.watch.policy != WatchPolicy::Boot)
    }

    pub(super) fn is_at_rest(&self) -> bool {
        self.machine.is_at_rest()
    }

    fn what_is_awaited(&self) -> String {
        let followed = self.report.as_ref().filter(|_| self.followed.is_some());
        let summary = followed.map(|report| report.summary.as_str());
        summary.or(self.machine.waiting_for()).unwrap_or("no answer yet").to_owned()
    }

    fn options(&self) -> Option<&GateOptions> {
        Some(&self.config.config.as_ref()?.options)
    }

    fn is_calling(&self) -> bool {
        self.scontrol.as_ref().is_some_and(ScontrolThread::is_busy)
    }

    fn time_left(&self) -> Option<Duration> {
        Some(self.recovery.timeout?.max(LEAST_TIME).saturating_sub(self.began.elapsed()))
    }

    /// A round that is under way ends by the timeout itself, and has the last word.
    fn interruption(&self, control: &Control<'_>) -> Option<RecoveryOutcome> {
        let has_timed_out = self.time_left() == Some(Duration::ZERO) && self.round.is_none();
        let timed_out = has_timed_out.then_some(RecoveryOutcome::TimedOut);
        control.is_cancelled().then_some(RecoveryOutcome::Cancelled).or(timed_out)
    }

    fn next_input(&mut self, control: &mut Control<'_>) -> Result<Input, Error> {
        let is_at_rest = self.machine.is_at_rest();
        let interval = match self.options().filter(|_| is_at_rest) {
            Some(own) => own.watch.interval.clamp(REREAD_INTERVAL, REREAD_INTERVAL_AT_REST),
            None => REREAD_INTERVAL,
        };
        let until_reread = self.last_reread.and_then(|at| interval.checked_sub(at.elapsed()));
        let Some(until_reread) = until_reread else {
            let settings = self.reread(control)?;
            self.last_reread = Some(Instant::now());
            return Ok(settings.map_or(Input::Time, |own| Input::Settings(Box::new(own))));
        };
        let mut pause = match is_at_rest && !control.can_be_cancelled() {
            true => until_reread.min(self.time_left().unwrap_or(Duration::MAX)),
            false => CANCEL_POLL,
        };
        if let Some(scontrol) = self.scontrol.as_mut().filter(|own| own.is_busy()) {
            let timeout = if self.round.is_some() { Duration::ZERO } else { CANCEL_POLL };
            if let Some(answer) = scontrol.receive(timeout)? {
                return Ok(answer);
            }
            pause = Duration::ZERO;
        }
        if let Some(mut round) = self.round.take() {
            let Some(report) = round.advance(&self.setup(), control)? else {
                self.round = Some(round);
                return Ok(Input::Time);
            };
            self.report = Some(report.clone());
            return Ok(Input::Checked(report));
        }
        let Some(followed) = &mut self.followed else {
            std::thread::sleep(pause);
            return Ok(Input::Time);
        };
        let mut input = followed.advance(pause, control)?;
        if let Input::Followed(report) = &mut input {
            report.warnings.extend(self.config.fault.clone());
        }
        Ok(input)
    }

    /// `None` until there has been a good configuration, and while another process has the lock.
    fn reread(&mut self, control: &mut Control<'_>) -> Result<Option<Settings>, Error> {
        let status = match HoldStatus::read() {
            // As for lack of descriptors. All stays as it is until it can be read.
            Err(Error::System { source, .. })
                if source.raw_os_error().is_some() && self.followed.is_some() =>
            {
                return Ok(None);
            }
            status => status.ok().flatten(),
        };
        let held = status.as_ref().map(|own| own.invocation.clone()).unwrap_or_default();
        let (own, old_fault) = (&self.recovery.invocation, self.config.fault.clone());
        let mut has_changed = self.config.reread(self.recovery, &held, self.mode == Mode::Watch)?;
        if let Some(fault) = self.config.fault.as_ref().filter(|_| self.config.fault != old_fault) {
            control.log(Level::Warning, fault);
        }
        if has_changed && self.followed.is_some() {
            control.log(Level::Info, "the configuration has changed");
        }
        let words = if own.slurmd_options.is_empty() { &held } else { own };
        has_changed |= words.slurmd_options != self.slurmd_options;
        self.slurmd_options.clone_from(&words.slurmd_options);
        self.is_scontrol_stale |= has_changed;
        if has_changed && self.followed.take().is_some() {
            self.follow()?;
        }
        self.take_lock(control)?;
        let hold = status.as_ref().and_then(HoldStatus::as_past_hold);
        self.was_followed = hold.as_ref().is_some_and(|own| own.condition.is_some());
        // Health checks go on until the node is back, which only that status tells them.
        if self.options().is_some() && !self.is_asked_to_follow() && !self.is_one_round {
            self.end_followed_status(control);
        }
        Ok(self.options().filter(|_| !self.is_second).map(|options| Settings {
            on_timeout: options.on_timeout,
            resume_reasons: options.resume_reasons.clone(),
            is_disabled: exempt::disabling_file().is_some(),
            watch: options.watch,
            is_one_round: self.is_one_round,
            hold,
        }))
    }

    fn end_followed_status(&mut self, control: &mut Control<'_>) {
        let metrics_file = self.options().and_then(|own| own.metrics_file.as_deref());
        if self.was_followed
            && self.mode == Mode::Watch
            && let Err(problem) = HoldStatus::amend(metrics_file, HoldStatus::stop_following)
        {
            self.warn(problem, control);
        }
    }

    /// Two processes that followed the node would undo each other's writes.
    fn take_lock(&mut self, control: &mut Control<'_>) -> Result<(), Error> {
        self.is_second = false;
        if !self.is_asked_to_follow() {
            self.lock = None;
        } else if self.lock.is_none() {
            match folder::lock() {
                Ok(lock) => (self.is_second, self.lock) = (lock.is_none(), lock),
                Err(error) if self.is_one_round => {
                    return Err(Error::system("lock the watch")(error));
                }
                // A watch needs no files, as on a read-only /run.
                Err(_) => {}
            }
        }
        if self.is_second && !self.is_one_round {
            self.warn("waiting for another watch, or a health check, to end".to_owned(), control);
        }
        Ok(())
    }

    fn setup(&self) -> Setup<'_> {
        Setup {
            config: self.config.config.as_ref().expect("the machine waits for one"),
            config_fault: self.config.fault.as_deref(),
            slurmd_options: &self.slurmd_options,
            mode: self.mode,
            time_left: self.time_left(),
        }
    }

    fn follow(&mut self) -> Result<(), Error> {
        // A check that hangs must leave time for the drain.
        let max_timeout = self.time_left().filter(|_| self.is_one_round).map(|left| left / 2);
        self.followed = Some(Followed::begin(&self.setup(), max_timeout.unwrap_or(Duration::MAX))?);
        Ok(())
    }

    fn carry_out(
        &mut self,
        action: Action,
        control: &mut Control<'_>,
    ) -> Result<Option<Ending>, Error> {
        let metrics_file = self.options().and_then(|own| own.metrics_file.clone());
        let (metrics_file, mut result) = (metrics_file.as_deref(), Ok(()));
        match action {
            Action::Call(request) => self.send(Job::Call(request))?,
            Action::AskSlurmd if self.is_one_round => {
                self.send(Job::AskSlurmd(ASK_TIMEOUT_IN_HEALTH_CHECK))?
            }
            Action::AskSlurmd => self.send(Job::AskSlurmd(ASK_TIMEOUT))?,
            Action::StartSlurmd => self.send(Job::StartSlurmd)?,
            Action::RunChecks { may_fetch } => {
                self.round = Some(Round::begin(&self.setup(), false, may_fetch)?);
            }
            Action::Log(level, line) => control.log(level, line),
            Action::ShowChecks(report) => {
                result = HoldStatus::amend(metrics_file, |status| status.follow(&report));
            }
            Action::ShowResumed => {
                result = HoldStatus::amend(metrics_file, |own| own.recovered = Some(sys::uptime()));
            }
            Action::ShowRelease(release) => {
                result = HoldStatus::amend(metrics_file, |own| own.history.release = Some(release));
            }
            Action::Follow => self.follow()?,
            Action::ShowCondition(shown) => {
                let (condition, report) = *shown;
                let (checks, warnings) = (condition.checks.clone(), report.warnings.clone());
                let present = Report::new(Outcome::of(&checks), self.began.elapsed(), checks);
                self.report = Some(Report { warnings, ..present });
                self.was_followed = true;
                result = HoldStatus::show_condition(metrics_file, condition, report);
            }
            Action::StopFollowing => {
                self.followed = None;
                self.end_followed_status(control);
            }
            Action::ReloadSlurmd(pid) => {
                result = sys::process::hang_up(pid, "slurmd")
                    .map_err(|error| format!("cannot signal slurmd: {}", text::cause(&error)));
            }
            Action::EndWatch(outcome, summary) => {
                self.end_followed_status(control);
                return Ok(Some((outcome, summary)));
            }
            other => return Err(Error::Internal(format!("a watch cannot {other:?}"))),
        }
        if let Err(problem) = result {
            self.warn(problem, control);
        }
        Ok(None)
    }

    /// Logs a warning, unless it is the same as the last.
    fn warn(&mut self, line: String, control: &mut Control<'_>) {
        if line != self.last_warning {
            control.log(Level::Warning, &line);
            self.last_warning = line;
        }
    }

    fn send(&mut self, job: Job) -> Result<(), Error> {
        let path = self.options().and_then(|own| own.slurmd_path.clone());
        let scontrol = match &mut self.scontrol {
            Some(scontrol) => scontrol,
            none => {
                let slurm = SlurmState::new(Slurmd::running(&self.slurmd_options).at(path));
                none.insert(ScontrolThread::start(Arc::new(slurm))?)
            }
        };
        scontrol.send(job);
        Ok(())
    }
}
