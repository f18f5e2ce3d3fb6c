//! Drives the machine after the hold, for `recover` and `watch`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Recovery, RecoveryOutcome};
use crate::config::Config;
use crate::control::{Control, Level};
use crate::error::Error;
use crate::gate::plan::Plan;
use crate::gate::{Goal, Progress, Session};
use crate::hold::machine::{Action, Input, Machine, Mode, Settings};
use crate::hold::scontrol_thread::{Job, ScontrolThread};
use crate::hold::status::HoldStatus;
use crate::hold::{arguments, exempt};
use crate::probe::kinds::controller;
use crate::report::Report;
use crate::slurm::{SlurmState, Slurmd};
use crate::{jitter, sys, text};

const CANCEL_POLL: Duration = Duration::from_millis(100);
/// A hold inside slurmd may still be going on, and a corrected configuration may be the cure.
const REREAD_INTERVAL: Duration = Duration::from_secs(1);
const CHECKS_TIMEOUT: Duration = Duration::from_secs(60);
/// Even the shortest timeout leaves time to ask the controller.
const LEAST_TIME: Duration = Duration::from_secs(1);

pub(super) struct RecoveryRunner<'a> {
    recovery: &'a Recovery,
    mode: Mode,
    machine: Machine,
    began: Instant,
    config: Config,
    has_config: bool,
    /// Why the configuration on disk is not in force, if it is not.
    config_fault: Option<String>,
    slurmd_options: Vec<String>,
    next_reread: Instant,
    scontrol: Option<ScontrolThread>,
    /// Whether `scontrol` is about another slurmd than the present options name.
    is_scontrol_stale: bool,
    checks: Option<Checks>,
    pub(super) report: Option<Report>,
}

/// A node that stays broken for days costs one run of each check a round. Only if they all pass is
/// `settle` waited for.
struct Checks {
    session: Session,
    is_settling: bool,
    may_fetch: bool,
}

type Ending = (RecoveryOutcome, String);

impl<'a> RecoveryRunner<'a> {
    pub(super) fn new(recovery: &'a Recovery, mode: Mode) -> Self {
        Self {
            recovery,
            mode,
            machine: Machine::watching(mode, sys::uptime(), jitter::generator()),
            began: Instant::now(),
            config: Config::default(),
            has_config: false,
            config_fault: None,
            slurmd_options: Vec::new(),
            next_reread: Instant::now(),
            scontrol: None,
            is_scontrol_stale: true,
            checks: None,
            report: None,
        }
    }

    pub(super) fn run(&mut self, control: &mut Control<'_>) -> Result<Ending, Error> {
        loop {
            if let Some(outcome) = self.interruption(control) {
                return Ok((
                    outcome,
                    self.machine.waiting_for().unwrap_or("no answer yet").to_owned(),
                ));
            }
            let input = self.next_input(control)?;
            if self.is_scontrol_stale
                && !self.scontrol.as_ref().is_some_and(ScontrolThread::is_busy)
            {
                let slurmd = Slurmd::running(&self.slurmd_options);
                if slurmd.options.takes_any_record() {
                    let why =
                        "the controller chooses this node's record, so no hold has changed it";
                    return Ok((RecoveryOutcome::NothingToClear, why.to_owned()));
                }
                let slurm = SlurmState::new(slurmd.at(self.config.options.slurmd_path.clone()));
                self.scontrol = Some(ScontrolThread::start(Arc::new(slurm))?);
                self.is_scontrol_stale = false;
            }
            for action in self.machine.step(input, sys::uptime()) {
                if let Some(ending) = self.carry_out(action, control)? {
                    return Ok(ending);
                }
            }
        }
    }

    /// Checks that are under way end by the timeout themselves, and have the last word.
    fn interruption(&self, control: &Control<'_>) -> Option<RecoveryOutcome> {
        let is_late = |timeout: Duration| self.began.elapsed() >= timeout.max(LEAST_TIME);
        let has_timed_out = self.recovery.timeout.is_some_and(is_late) && self.checks.is_none();
        let timed_out = has_timed_out.then_some(RecoveryOutcome::TimedOut);
        control.is_cancelled().then_some(RecoveryOutcome::Cancelled).or(timed_out)
    }

    fn next_input(&mut self, control: &mut Control<'_>) -> Result<Input, Error> {
        if Instant::now() >= self.next_reread {
            let settings = self.reread(control)?;
            self.next_reread = Instant::now() + REREAD_INTERVAL;
            return Ok(settings.map_or(Input::Time, |own| Input::Settings(Box::new(own))));
        }
        if let Some(scontrol) = self.scontrol.as_mut().filter(|own| own.is_busy()) {
            let timeout = if self.checks.is_some() { Duration::ZERO } else { CANCEL_POLL };
            if let Some(answer) = scontrol.receive(timeout)? {
                return Ok(answer);
            }
        } else if self.checks.is_none() {
            std::thread::sleep(CANCEL_POLL);
        }
        self.advance_checks(control)
    }

    /// `None` until there has been a good configuration.
    fn reread(&mut self, control: &mut Control<'_>) -> Result<Option<Settings>, Error> {
        let status = HoldStatus::read().ok().flatten();
        let held = status.as_ref().map(|own| own.invocation.clone()).unwrap_or_default();
        let own = &self.recovery.invocation;
        let file = own.config_file.as_ref().or(held.config_file.as_ref());
        let config =
            arguments::config(file.map(AsRef::as_ref), &held.arguments).and_then(|mut config| {
                config.set_all(arguments::for_config(&own.arguments))?;
                Plan::validate(&config).map(|()| config)
            });
        let has_no_arguments = own.config_file.is_none() && own.arguments.is_empty();
        match config {
            Ok(config) => {
                self.is_scontrol_stale |=
                    config.options.slurmd_path != self.config.options.slurmd_path;
                (self.config, self.config_fault, self.has_config) = (config, None, true);
            }
            // A fault in the watch's own arguments will not be corrected.
            Err(error) if self.mode == Mode::Watch && (self.has_config || has_no_arguments) => {
                let line = match self.has_config {
                    true => format!("{error}; the last good configuration stays in force"),
                    false => format!("{error}; waiting for it to be corrected"),
                };
                if self.config_fault.as_ref() != Some(&line) {
                    control.log(Level::Warning, &line);
                }
                self.config_fault = Some(line);
            }
            Err(error) => return Err(error.into()),
        }
        let words = if own.slurmd_options.is_empty() { &held } else { own };
        self.is_scontrol_stale |= words.slurmd_options != self.slurmd_options;
        self.slurmd_options.clone_from(&words.slurmd_options);
        let options = &self.config.options;
        Ok(self.has_config.then(|| Settings {
            on_timeout: options.on_timeout,
            resume_reasons: options.resume_reasons.clone(),
            is_disabled: exempt::disabling_file().is_some(),
            hold: status.as_ref().map(HoldStatus::as_past_hold),
        }))
    }

    fn carry_out(
        &mut self,
        action: Action,
        control: &mut Control<'_>,
    ) -> Result<Option<Ending>, Error> {
        let metrics_file = self.config.options.metrics_file.as_deref();
        let mut result = Ok(());
        match action {
            Action::Call(request) => self.send(Job::Call(request)),
            Action::AskSlurmd => self.send(Job::AskSlurmd),
            Action::StartSlurmd => self.send(Job::StartSlurmd),
            Action::RunChecks { may_fetch } => self.begin_checks(false, may_fetch)?,
            Action::Log(level, line) => control.log(level, line),
            Action::ShowChecks(report) => {
                result = HoldStatus::amend(metrics_file, |status| status.follow(&report));
            }
            Action::ShowResumed => {
                result = HoldStatus::amend(metrics_file, |own| own.recovered = Some(sys::uptime()));
            }
            Action::ReloadSlurmd(pid) => {
                result = sys::process::hang_up(pid, "slurmd")
                    .map_err(|error| format!("cannot signal slurmd: {}", text::cause(&error)));
            }
            Action::EndWatch(outcome, summary) => return Ok(Some((outcome, summary))),
            other => return Err(Error::Internal(format!("a watch cannot {other:?}"))),
        }
        if let Err(problem) = result {
            control.log(Level::Warning, problem);
        }
        Ok(None)
    }

    fn send(&mut self, job: Job) {
        self.scontrol.as_mut().expect("it starts before the first step").send(job);
    }

    fn begin_checks(&mut self, is_settling: bool, may_fetch: bool) -> Result<(), Error> {
        let mut plan = Plan::new(&self.config)?;
        plan.retain(|check| check.required && check.holds_until.is_none());
        if self.mode == Mode::Watch {
            // It would blame the node for an outage, and the calls show one anyway.
            plan.retain(|check| check.kind.name != controller::KIND.name);
        }
        plan.warnings.extend(self.config_fault.clone());
        let settle = plan.checks.iter().map(|check| check.spec.settle).max().unwrap_or_default();
        let left = self.recovery.timeout.map(|all| all.saturating_sub(self.began.elapsed()));
        let limit = (CHECKS_TIMEOUT + settle).min(left.unwrap_or(Duration::MAX));
        let goal = if is_settling { Goal::ReadyBy(limit) } else { Goal::Once(limit) };
        let slurmd = if may_fetch { Slurmd::to_be_started } else { Slurmd::running };
        let mut slurmd = slurmd(&self.slurmd_options);
        slurmd.is_watched = self.mode == Mode::Watch;
        let session = Session::new(plan, slurmd, goal)?;
        self.checks = Some(Checks { session, is_settling, may_fetch });
        Ok(())
    }

    fn advance_checks(&mut self, control: &Control<'_>) -> Result<Input, Error> {
        let Some(Checks { session, is_settling, may_fetch }) = &mut self.checks else {
            return Ok(Input::Time);
        };
        let Progress::Done(report) = session.advance(None, &mut control.quiet())? else {
            return Ok(Input::Time);
        };
        let (must_settle, may_fetch) = (report.is_ready() && !*is_settling, *may_fetch);
        self.checks = None;
        if must_settle {
            return self.begin_checks(true, may_fetch).map(|()| Input::Time);
        }
        self.report = Some(report.clone());
        Ok(Input::Checked(report))
    }
}
