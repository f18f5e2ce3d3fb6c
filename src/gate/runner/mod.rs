//! The runner: carries out the machine's actions, and feeds it verdicts, hints and the time.

mod budget;
mod change_listener;
mod check_thread;
mod progress_log;
mod throttle;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::check_thread::{CheckThread, Run, Runner};
use self::progress_log::ProgressLog;
use super::check_state::Hint;
use super::machine::{Action, Goal, Machine, Step};
use super::pace::Pace;
use super::plan::{Plan, Planned};
use crate::control::Control;
use crate::error::Error;
use crate::look::{Baseline, CheckId, Demand, FreedGpus, Occasion};
use crate::probe::{Verdict, Watched, outlasts_boot};
use crate::report::{CheckSource, Outcome, Report};
use crate::slurm::{SlurmState, Slurmd, timeouts};
use crate::threads::{StopOnDrop, Threads};
use crate::{jitter, sys, text};

/// How often the cancellation flag is read. It is a bare flag so that a handle owns no
/// descriptor, which slurmd would close.
pub(crate) const CANCEL_POLL: Duration = Duration::from_millis(100);

const MAX_DRIFT: Duration = Duration::from_millis(100);

enum Event {
    Verdict(usize, Box<Verdict>),
    Hint(usize, Hint),
}

pub(crate) enum Progress {
    SoFar(Report),
    Done(Report),
}

/// Checks at work. Dropping it ends their threads and workers. Its descriptor is readable while a
/// step is due before [`pause`](Self::pause) has passed.
pub(crate) struct Session {
    machine: Machine,
    progress_log: ProgressLog,
    began: Instant,
    /// The same as a span since the boot.
    began_at: Duration,
    /// Those about the whole gate.
    warnings: Vec<String>,
    /// The timeout of a hold that this session stands in for.
    trial_timeout: Option<Duration>,
    /// When the machine wants its next step, if nothing happens before.
    wake_at: Option<Duration>,
    needs_restart: bool,
    occasion: Occasion,
    baseline: Arc<Baseline>,
    /// Whether a look goes by what the earlier ones have found. In a watch, the ledger decides that.
    learns: bool,
    /// Since the last report.
    worked: Baseline,
    slurm: Arc<SlurmState>,
    check_threads: Vec<CheckThread>,
    _change_listener: Option<StopOnDrop>,
    _event_listeners: Vec<StopOnDrop>,
    /// Last, so that its threads have been told to end when it waits for them.
    threads: Threads<Event>,
}

impl Session {
    /// Runs a plan's checks, about the slurmd that it names, and with its warnings.
    pub(crate) fn new(plan: Plan, slurmd: Slurmd, goal: Goal) -> Result<Self, Error> {
        let slurm = SlurmState::new(slurmd.at(plan.options.slurmd_path.clone()));
        Self::sharing(plan, Arc::new(slurm), goal)
    }

    /// For a caller that reads Slurm's files too.
    pub(crate) fn sharing(plan: Plan, slurm: Arc<SlurmState>, goal: Goal) -> Result<Self, Error> {
        Self::try_start(plan, slurm, goal).map_err(Error::system("start the checks"))
    }

    fn try_start(plan: Plan, slurm: Arc<SlurmState>, goal: Goal) -> io::Result<Self> {
        let Plan { checks, warnings, occasion, baseline, .. } = plan;
        let began = Instant::now();
        let max_running = budget::probes_at_once(checks.len())?;
        let mut threads = Threads::new()?;
        let triggers = checks.iter().map(|check| check.probe.triggers(&slurm.slurmd));
        let change_listener = match goal {
            // Jobs change mounts and routes all the time.
            Goal::Once(_) | Goal::Follow(_) => None,
            Goal::ReadyBy(_) | Goal::Ready | Goal::Watch => {
                let triggers = Vec::from_iter(triggers);
                Some(threads.spawn_stoppable(move |sender, stop| {
                    change_listener::watch(&triggers, stop, sender)
                })?)
            }
        };
        let is_lasting = matches!(goal, Goal::Follow(pace) if pace != Pace::OnDemand);
        let (mut check_threads, mut event_listeners, mut specs) =
            (Vec::new(), Vec::new(), Vec::new());
        for (check, Planned { spec, probe }) in checks.into_iter().enumerate() {
            if let Some(source) = probe.events().filter(|_| is_lasting) {
                event_listeners.push(threads.spawn_stoppable(move |sender, stop| {
                    source.follow(stop, &|| sender.send(Event::Hint(check, Hint::File)))
                })?);
            }
            let runner = Runner {
                probe,
                slurm: slurm.clone(),
                occasion,
                has_descriptors: max_running.is_none(),
                max_age: if let Goal::Follow(pace) = goal {
                    pace.max_age()
                } else {
                    Duration::ZERO
                },
                runs_often: spec.watched == Watched::Often,
            };
            check_threads.push(CheckThread::open(&mut threads, check, runner)?);
            specs.push(spec);
        }
        let mut machine = Machine::new(specs, goal, jitter::generator());
        machine.max_running = max_running;
        let mut session = Self {
            progress_log: ProgressLog::new(machine.checks()),
            machine,
            began,
            began_at: sys::uptime().saturating_sub(began.elapsed()),
            warnings: Vec::new(),
            trial_timeout: None,
            wake_at: Some(Duration::ZERO),
            needs_restart: false,
            occasion,
            baseline: Arc::new(baseline),
            learns: !matches!(goal, Goal::Follow(_)),
            worked: Baseline::new(),
            slurm,
            check_threads,
            _change_listener: change_listener,
            _event_listeners: event_listeners,
            threads,
        };
        session.warn_of(warnings);
        Ok(session)
    }

    /// Makes its clock start at `spent`. To be called before its first step.
    pub(crate) fn begun_earlier(&mut self, spent: Duration) {
        self.began = self.began.checked_sub(spent).unwrap_or(self.began);
        self.began_at = self.began_at.saturating_sub(spent);
    }

    /// Makes the next [`run`](Self::run) go on towards another goal.
    pub(crate) fn set_goal(&mut self, goal: Goal) {
        self.machine.set_goal(goal);
    }

    /// Makes these checks optional.
    pub(crate) fn excuse(&mut self, ids: &[CheckId]) {
        self.machine.excuse(ids);
    }

    /// For the looks that begin from now on.
    pub(crate) fn set_baseline(&mut self, baseline: &Baseline) {
        if *self.baseline != *baseline {
            self.baseline = Arc::new(baseline.clone());
            if !self.learns {
                self.machine.note_new_baseline();
            }
        }
    }

    /// In a watch: starts the looks that are wanted apart from the routine ones.
    pub(crate) fn demand(&mut self, demands: &[Demand]) {
        let own_time = |demand: &Demand| Demand {
            since: demand.since.saturating_sub(self.began_at),
            ..demand.clone()
        };
        let (demands, now) = (Vec::from_iter(demands.iter().map(own_time)), self.began.elapsed());
        self.machine.demand(&demands, now);
        self.start_due_looks();
    }

    fn start_due_looks(&mut self) {
        if let Step::Continue { actions, wake_at } = self.machine.step(self.began.elapsed()) {
            actions.into_iter().for_each(|action| self.carry_out(action));
            // The step that was due has a report to give.
            self.wake_at = self.wake_at.into_iter().chain(wake_at).min();
        }
    }

    /// Waits up to `timeout` for all of those looks, so that one step can take them together.
    pub(crate) fn await_demanded(&mut self, timeout: Duration) -> Result<(), Error> {
        self.take_events_while(Machine::runs_on_demand, timeout)
    }

    /// Starts the looks that are due, and waits for them in the same way. It does nothing while a
    /// verdict has yet to be reported, which a later one must not replace.
    pub(crate) fn run_due_looks(
        &mut self,
        baseline: &Baseline,
        timeout: Duration,
    ) -> Result<(), Error> {
        if self.wake_at == Some(Duration::ZERO) || !self.pause().is_zero() {
            return Ok(());
        }
        // The ledger has learnt from the last looks only since the last step.
        self.set_baseline(baseline);
        self.start_due_looks();
        self.take_events_while(Machine::runs_any, timeout)
    }

    fn take_events_while(
        &mut self,
        is_busy: fn(&Machine) -> bool,
        timeout: Duration,
    ) -> Result<(), Error> {
        let deadline = Instant::now() + timeout;
        while is_busy(&self.machine)
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            self.take_events(left)?;
        }
        Ok(())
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

    /// Whether any probe has found that the node is no longer as slurmd found it.
    pub(crate) fn needs_restart(&self) -> bool {
        self.needs_restart
    }

    pub(crate) fn run(&mut self, control: &mut Control<'_>) -> Result<Report, Error> {
        loop {
            if let Progress::Done(report) = self.advance(CANCEL_POLL, control)? {
                return Ok(report);
            }
        }
    }

    /// How long the next step may be put off, unless the descriptor becomes readable.
    pub(crate) fn pause(&self) -> Duration {
        self.wake_at.map_or(Duration::MAX, |at| at.saturating_sub(self.began.elapsed()))
    }

    /// Waits for something to happen, but no longer than `timeout`, and takes one step.
    pub(crate) fn advance(
        &mut self,
        timeout: Duration,
        control: &mut Control<'_>,
    ) -> Result<Progress, Error> {
        self.take_events(timeout.min(self.pause()))?;
        let now = self.began.elapsed();
        // The time since the boot goes on while the machine is suspended, and ours does not.
        let began_at = sys::uptime().saturating_sub(self.began.elapsed());
        if began_at > self.began_at + MAX_DRIFT {
            self.began_at = began_at;
        }
        let step = match control.is_cancelled() {
            true => Step::Done(Outcome::Cancelled),
            false => self.machine.step(now),
        };
        let checks = self.machine.checks();
        let (outcome, progress): (_, fn(Report) -> Progress) = match step {
            Step::Done(outcome) => {
                self.wake_at = Some(now);
                (outcome, Progress::Done)
            }
            Step::Continue { actions, wake_at } => {
                actions.into_iter().for_each(|action| self.carry_out(action));
                self.wake_at = wake_at;
                (self.machine.outcome_so_far(&checks), Progress::SoFar)
            }
        };
        if let Some((timeout, rules)) = self.trial_timeout.zip(self.slurm.service_rules()) {
            self.warn_of(timeouts::conflicts(timeout, &rules, rules.usual_boot_limit()));
        }
        let warnings = [self.warnings.clone(), self.machine.unlisted_warnings()].concat();
        let report = Report {
            looks: self.machine.looks(self.began_at, now),
            hidden: self.machine.hidden_looks(self.began_at, now),
            worked: std::mem::take(&mut self.worked),
            ..Report::with_warnings(outcome, now, checks, warnings)
        };
        self.progress_log.update(&report, control);
        Ok(progress(report))
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::RunProbe { index, limit } => {
                let spec = self.machine.spec(index);
                // A slurmd that starts reads its files anew, so what those gave before does not count.
                let is_void = self.occasion == Occasion::Boot
                    && spec.kind.runs_before_gres
                    && spec.source != CheckSource::Guess;
                let mut baseline = self.baseline.clone();
                if is_void {
                    Arc::make_mut(&mut baseline)
                        .retain(|id, _| *id == FreedGpus::id() || outlasts_boot(id));
                }
                let (deadline, is_for_job) = (self.began + limit, self.machine.is_demanded(index));
                self.check_threads[index].run(Run { deadline, baseline, is_for_job });
            }
            Action::Interrupt { index } => self.check_threads[index].interrupt(),
        }
    }

    fn take_events(&mut self, timeout: Duration) -> Result<(), Error> {
        for event in self.threads.receive(timeout)? {
            match event {
                Event::Verdict(check, verdict) => self.take_verdict(check, *verdict),
                Event::Hint(check, hint) => self.machine.hint(check, hint),
            }
        }
        Ok(())
    }

    fn take_verdict(&mut self, check: usize, verdict: Verdict) {
        self.needs_restart |= verdict.needs_restart;
        self.worked.extend(verdict.worked.clone());
        if verdict.wants_refetch {
            self.slurm.request_refetch();
        }
        // Its own findings must not pass for news when the ledger gives them back.
        if self.learns || self.machine.spec(check).watched == Watched::OnEvent {
            Arc::make_mut(&mut self.baseline).extend(verdict.worked.clone());
        }
        self.machine.observe(check, verdict, self.began.elapsed());
        self.wake_at = Some(Duration::ZERO);
    }
}

impl AsFd for Session {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.threads.as_fd()
    }
}
