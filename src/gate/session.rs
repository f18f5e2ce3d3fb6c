//! The runner: carries out the machine's orders, and feeds it verdicts, hints and the time.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::budget;
use super::crew::{Crew, Event};
use super::lane::Lane;
use super::lookout::Lookout;
use super::machine::{Goal, Machine, Order, Step};
use super::narrator::Narrator;
use crate::control::Control;
use crate::error::Error;
use crate::plan::{Plan, Planned};
use crate::probe::Shared;
use crate::report::{CheckReport, Outcome, Report};
use crate::slurm::Slurmd;
use crate::{jitter, text, timers};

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
    narrator: Narrator,
    began: Instant,
    /// Those about the whole gate.
    warnings: Vec<String>,
    /// The timeout of a hold that this session stands in for.
    trial_timeout: Option<Duration>,
    /// When the machine wants its next step, if nothing happens before.
    wake_at: Option<Duration>,
    pub(crate) shared: Arc<Shared>,
    lanes: Vec<Lane>,
    _lookout: Option<Lookout>,
    /// Last, so that its threads have been told to end when it waits for them.
    crew: Crew,
}

impl Session {
    /// Runs a plan's checks, about the slurmd that it names, and with its warnings.
    pub(crate) fn of_plan(plan: Plan, slurmd: Slurmd, goal: Goal) -> Result<Self, Error> {
        let slurmd = slurmd.at(plan.options.slurmd_path);
        let mut session = Self::start(plan.checks, slurmd, goal)?;
        session.warn_of(plan.warnings);
        Ok(session)
    }

    pub(crate) fn start(checks: Vec<Planned>, slurmd: Slurmd, goal: Goal) -> Result<Self, Error> {
        let shared = Arc::new(Shared::new(slurmd));
        Self::try_start(checks, shared, goal).map_err(Error::system("start the checks"))
    }

    fn try_start(checks: Vec<Planned>, shared: Arc<Shared>, goal: Goal) -> io::Result<Self> {
        let began = Instant::now();
        let max_looks = budget::looks_at_once(checks.len())?;
        let mut crew = Crew::new()?;
        let triggers = checks.iter().map(|check| check.probe.triggers(&shared.slurmd));
        let lookout = match goal {
            Goal::OneLook(_) => None,
            Goal::ReadyBy(_) | Goal::Ready | Goal::Watch => {
                Some(Lookout::post(&mut crew, triggers.collect())?)
            }
        };
        let (mut lanes, mut all_rules) = (Vec::new(), Vec::new());
        for (check, Planned { rules, probe }) in checks.into_iter().enumerate() {
            lanes.push(Lane::open(&mut crew, check, probe, shared.clone(), max_looks.is_none())?);
            all_rules.push(rules);
        }
        let mut machine = Machine::new(all_rules, goal, jitter::generator());
        machine.max_looks = max_looks;
        Ok(Self {
            narrator: Narrator::new(machine.checks()),
            machine,
            began,
            warnings: Vec::new(),
            trial_timeout: None,
            wake_at: Some(Duration::ZERO),
            shared,
            lanes,
            _lookout: lookout,
            crew,
        })
    }

    /// Makes the next [`run`](Self::run) go on towards another goal.
    pub(crate) fn aim_for(&mut self, goal: Goal) {
        self.machine.aim_for(goal);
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

    /// Makes the checks of these kinds pass anew before the next release.
    pub(crate) fn recheck(&mut self, kinds: &[&str]) {
        self.machine.recheck(kinds, self.began.elapsed());
    }

    pub(crate) fn checks(&self) -> Vec<CheckReport> {
        self.machine.checks()
    }

    pub(crate) fn run(&mut self, control: &mut Control<'_>) -> Result<Report, Error> {
        loop {
            if let Progress::Done(report) = self.advance(None, control)? {
                return Ok(report);
            }
        }
    }

    /// Waits a moment at most, or `patience` if that is less, and takes one step.
    pub(crate) fn advance(
        &mut self,
        patience: Option<Duration>,
        control: &mut Control<'_>,
    ) -> Result<Progress, Error> {
        let until_wake = self.wake_at.map(|at| at.saturating_sub(self.began.elapsed()));
        self.take_events(until_wake.into_iter().chain(patience).fold(CANCEL_POLL, Duration::min))?;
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
            Step::Continue { orders, wake_at } => {
                orders.into_iter().for_each(|order| self.carry_out(order));
                self.wake_at = wake_at;
                (Outcome::NotReady, Progress::SoFar)
            }
        };
        if let Some((timeout, rules)) = self.trial_timeout.zip(self.shared.service_rules()) {
            let boot_limit = rules.resume_timeout.filter(|_| rules.is_cloud);
            self.warn_of(timers::conflicts(timeout, &rules, boot_limit));
        }
        let warnings = [self.warnings.clone(), self.machine.unlisted_warnings()].concat();
        let report = Report::with_warnings(outcome, now, self.machine.checks(), warnings);
        self.narrator.tell(&report, control);
        Ok(progress(report))
    }

    fn carry_out(&self, order: Order) {
        match order {
            Order::Look { check, limit } => self.lanes[check].look(self.began + limit),
            Order::Interrupt { check } => self.lanes[check].interrupt(),
        }
    }

    fn take_events(&mut self, timeout: Duration) -> Result<(), Error> {
        for event in self.crew.receive(timeout) {
            match event {
                Event::Verdict(check, verdict) => {
                    self.machine.observe(check, verdict, self.began.elapsed());
                }
                Event::Hint(check, hint) => self.machine.hint(check, hint),
                Event::Ended(_, result) => result?,
            }
        }
        Ok(())
    }
}
