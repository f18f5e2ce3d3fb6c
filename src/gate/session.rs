//! The runner: carries out the machine's orders, and feeds it verdicts, hints and the time.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::crew::{Crew, Event};
use super::lane::Lane;
use super::lookout::Lookout;
use super::machine::{Goal, Machine, Order, Step};
use super::narrator::Narrator;
use crate::control::Control;
use crate::error::Error;
use crate::jitter;
use crate::plan::Planned;
use crate::probe::Shared;
use crate::report::{CheckReport, Outcome, Report};
use crate::slurm::Slurmd;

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
    /// When the machine wants its next step, if nothing happens before.
    wake_at: Option<Duration>,
    pub(crate) shared: Arc<Shared>,
    lanes: Vec<Lane>,
    _lookout: Option<Lookout>,
    /// Last, so that its threads have been told to end when it waits for them.
    crew: Crew,
}

impl Session {
    pub(crate) fn start(checks: Vec<Planned>, slurmd: Slurmd, goal: Goal) -> Result<Self, Error> {
        let shared = Arc::new(Shared::new(slurmd));
        Self::try_start(checks, shared, goal).map_err(Error::system("start the checks"))
    }

    fn try_start(checks: Vec<Planned>, shared: Arc<Shared>, goal: Goal) -> io::Result<Self> {
        let began = Instant::now();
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
            lanes.push(Lane::open(&mut crew, check, probe, shared.clone())?);
            all_rules.push(rules);
        }
        let machine = Machine::new(all_rules, goal, jitter::generator());
        Ok(Self {
            narrator: Narrator::new(machine.checks()),
            machine,
            began,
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

    /// Shortens the time for which guesses may hold.
    pub(crate) fn end_guesses_by(&mut self, time: Duration) {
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
        let report = Report::new(outcome, now, self.machine.checks());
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
