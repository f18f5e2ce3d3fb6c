//! The runner: carries out the machine's actions, and feeds it verdicts, hints and the time.

mod budget;
mod change_listener;
mod check_thread;
mod progress_log;
mod threads;
mod throttle;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::change_listener::ChangeListener;
use self::check_thread::{CheckThread, Runner};
use self::progress_log::ProgressLog;
use self::threads::{Event, Threads};
use super::machine::{Action, Goal, Machine, Step};
use super::plan::{Plan, Planned};
use crate::control::Control;
use crate::error::Error;
use crate::probe::{AfterBoot, Watched};
use crate::report::{Outcome, Report, Worked};
use crate::slurm::{SlurmState, Slurmd, timeouts};
use crate::{jitter, text};

/// How often the cancellation flag is read. It is a bare flag so that a handle owns no
/// descriptor, which slurmd would close.
const CANCEL_POLL: Duration = Duration::from_millis(100);

pub(crate) enum Progress {
    SoFar(Report),
    Done(Report),
}

/// Checks at work. Dropping it ends their threads and workers.
pub(crate) struct Session {
    machine: Machine,
    progress_log: ProgressLog,
    began: Instant,
    /// Those about the whole gate.
    warnings: Vec<String>,
    /// The timeout of a hold that this session stands in for.
    trial_timeout: Option<Duration>,
    /// When the machine wants its next step, if nothing happens before.
    wake_at: Option<Duration>,
    needs_restart: bool,
    worked: Worked,
    slurm: Arc<SlurmState>,
    check_threads: Vec<CheckThread>,
    _change_listener: Option<ChangeListener>,
    /// Last, so that its threads have been told to end when it waits for them.
    threads: Threads,
}

impl Session {
    /// Runs a plan's checks, about the slurmd that it names, and with its warnings.
    pub(crate) fn new(plan: Plan, slurmd: Slurmd, goal: Goal) -> Result<Self, Error> {
        let slurm = SlurmState::new(slurmd.at(plan.options.slurmd_path.clone()));
        Self::sharing(plan, Arc::new(slurm), goal)
    }

    /// For a caller that reads Slurm's files too.
    pub(crate) fn sharing(plan: Plan, slurm: Arc<SlurmState>, goal: Goal) -> Result<Self, Error> {
        let interval = plan.options.watch.interval;
        let after_boot = plan.worked.map(|worked| AfterBoot { worked, interval });
        let started = Self::try_start(plan.checks, slurm, goal, after_boot);
        let mut session = started.map_err(Error::system("start the checks"))?;
        session.warn_of(plan.warnings);
        Ok(session)
    }

    fn try_start(
        checks: Vec<Planned>,
        slurm: Arc<SlurmState>,
        goal: Goal,
        after_boot: Option<AfterBoot>,
    ) -> io::Result<Self> {
        let began = Instant::now();
        let max_running = budget::probes_at_once(checks.len())?;
        let mut threads = Threads::new()?;
        let triggers = checks.iter().map(|check| check.probe.triggers(&slurm.slurmd));
        let change_listener = match goal {
            // Jobs change mounts and routes all the time.
            Goal::Once(_) | Goal::Follow(_) => None,
            Goal::ReadyBy(_) | Goal::Ready | Goal::Watch => {
                Some(ChangeListener::start(&mut threads, triggers.collect())?)
            }
        };
        let (mut check_threads, mut specs) = (Vec::new(), Vec::new());
        for (check, Planned { spec, probe }) in checks.into_iter().enumerate() {
            let runner = Runner {
                probe,
                slurm: slurm.clone(),
                has_descriptors: max_running.is_none(),
                after_boot: after_boot.clone(),
                runs_often: spec.watched == Watched::Often,
            };
            check_threads.push(CheckThread::open(&mut threads, check, runner)?);
            specs.push(spec);
        }
        let mut machine = Machine::new(specs, goal, jitter::generator());
        machine.max_running = max_running;
        Ok(Self {
            progress_log: ProgressLog::new(machine.checks()),
            machine,
            began,
            warnings: Vec::new(),
            trial_timeout: None,
            wake_at: Some(Duration::ZERO),
            needs_restart: false,
            worked: after_boot.map(|own| own.worked).unwrap_or_default(),
            slurm,
            check_threads,
            _change_listener: change_listener,
            threads,
        })
    }

    /// Makes its clock start at `spent`. To be called before its first step.
    pub(crate) fn begun_earlier(&mut self, spent: Duration) {
        self.began = self.began.checked_sub(spent).unwrap_or(self.began);
    }

    /// Makes the next [`run`](Self::run) go on towards another goal.
    pub(crate) fn set_goal(&mut self, goal: Goal) {
        self.machine.set_goal(goal);
    }

    /// Adds warnings about the whole gate to all further reports.
    pub(crate) fn warn_of(&mut self, lines: impl IntoIterator<Item = String>) {
        for line in lines.into_iter().map(|line| text::one_line(&line)) {
            if !self.warnings.contains(&line) {
                self.warnings.push(line);
            }
        }
    }

    /// Warns if a hold of this length would not fit in Slurm's limits, once those are known.
    pub(crate) fn compare_timeout(&mut self, timeout: Duration) {
        self.trial_timeout = Some(timeout);
    }

    /// Ends guesses by this time, or else by their own.
    pub(crate) fn end_guesses_by(&mut self, time: Option<Duration>) {
        self.machine.end_guesses_by(time);
    }

    /// Makes the checks on Slurm's files pass anew before the next release.
    pub(crate) fn recheck(&mut self) {
        self.machine.recheck(self.began.elapsed());
    }

    /// Whether any probe has found that slurmd's GRES is no longer what slurmd read.
    pub(crate) fn needs_restart(&self) -> bool {
        self.needs_restart
    }

    pub(crate) fn run(&mut self, control: &mut Control<'_>) -> Result<Report, Error> {
        loop {
            if let Progress::Done(report) = self.advance(None, control)? {
                return Ok(report);
            }
        }
    }

    /// Waits a moment at most, or `timeout` if that is less, and takes one step.
    pub(crate) fn advance(
        &mut self,
        timeout: Option<Duration>,
        control: &mut Control<'_>,
    ) -> Result<Progress, Error> {
        self.advance_within(timeout.map_or(CANCEL_POLL, |own| own.min(CANCEL_POLL)), control)
    }

    /// Waits for something to happen, but no longer than `timeout`, and takes one step.
    pub(crate) fn advance_within(
        &mut self,
        timeout: Duration,
        control: &mut Control<'_>,
    ) -> Result<Progress, Error> {
        let until_wake = self.wake_at.map(|at| at.saturating_sub(self.began.elapsed()));
        self.take_events(until_wake.map_or(timeout, |own| own.min(timeout)))?;
        let now = self.began.elapsed();
        let step = match control.is_cancelled() {
            true => Step::Done(Outcome::Cancelled),
            false => self.machine.step(now),
        };
        let (outcome, progress): (_, fn(Report) -> Progress) = match step {
            Step::Done(outcome) => {
                self.wake_at = Some(now);
                (outcome, Progress::Done)
            }
            Step::Continue { actions, wake_at } => {
                actions.into_iter().for_each(|action| self.carry_out(action));
                self.wake_at = wake_at;
                (Outcome::NotReady, Progress::SoFar)
            }
        };
        if let Some((timeout, rules)) = self.trial_timeout.zip(self.slurm.service_rules()) {
            self.warn_of(timeouts::conflicts(timeout, &rules, rules.usual_boot_limit()));
        }
        let warnings = [self.warnings.clone(), self.machine.unlisted_warnings()].concat();
        let (outcome, checks) = match self.machine.followed_checks(now) {
            Some(checks) => (Outcome::of(&checks), checks),
            None => (outcome, self.machine.checks()),
        };
        let report = Report::with_warnings(outcome, now, checks, warnings);
        let report = Report { worked: self.worked.clone(), ..report };
        self.progress_log.update(&report, control);
        Ok(progress(report))
    }

    fn carry_out(&self, action: Action) {
        match action {
            Action::RunProbe { index: check, limit } => {
                self.check_threads[check].run(self.began + limit)
            }
            Action::Interrupt { index: check } => self.check_threads[check].interrupt(),
        }
    }

    fn take_events(&mut self, timeout: Duration) -> Result<(), Error> {
        for event in self.threads.receive(timeout) {
            match event {
                Event::Verdict(check, verdict) => {
                    self.needs_restart |= verdict.needs_restart;
                    self.worked.extend(verdict.worked.clone());
                    if verdict.wants_refetch {
                        self.slurm.request_refetch();
                    }
                    self.machine.observe(check, verdict, self.began.elapsed());
                }
                Event::Hint(check, hint) => self.machine.hint(check, hint),
                Event::Ended(_, result) => result?,
            }
        }
        Ok(())
    }
}
