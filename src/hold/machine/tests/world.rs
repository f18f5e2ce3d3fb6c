//! A node under systemd with the drop-in, and its controller. Time moves in whole seconds.

use std::time::Duration;

use fastrand::Rng;

use super::slurmctld::{Node, Registration, SetState, Slurmctld};
use crate::config::{OnTimeout, WatchOptions};
use crate::gate::Goal;
use crate::hold::machine::{
    Action, Condition, Controller, GateState, HoldHistory, Input, Machine, Mode, NodeSnapshot,
    PastHold, Policy, Request, Settings, SlurmdState,
};
use crate::hold::{Decision, RecoveryOutcome, marks};
use crate::report::{CheckReport, CheckSource, History, Outcome, Report, State};
use crate::slurm::{Daemon, Detail, NewState, ScontrolError, Sizes, UnitState, Update};

/// The checks that go on after the boot.
pub(super) const WATCHED: [Fault; 3] = [RAIL, MOUNT, BROKEN];

/// How long a call to a controller that does not serve takes to fail.
pub(super) const MESSAGE_TIMEOUT: u64 = 10;

/// A check that does not pass: its kind, and where it comes from.
pub(super) type Fault = (&'static str, CheckSource);
pub(super) const RAIL: Fault = ("rdma", CheckSource::Config);
pub(super) const MOUNT: Fault = ("mount", CheckSource::Config);
pub(super) const GRES: Fault = ("gres", CheckSource::Slurm);
/// The only one that is `failed`.
pub(super) const BROKEN: Fault = ("command", CheckSource::Config);
/// It has not answered yet.
pub(super) const SLOW: Fault = ("gpu", CheckSource::Slurm);
pub(super) const GUESS: Fault = ("rdma", CheckSource::Guess);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Service {
    Serves,
    /// Calls fail at once.
    Stopped,
    /// Calls wait, as on a controller that hangs or a backup in standby.
    StandsBy,
}

/// Which checks wait for the controller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Files {
    Local,
    Fetched,
    /// With `auto = false` and a `[gres]` table.
    FetchedForTable,
}

struct Process {
    machine: Machine,
    began: u64,
    /// For a hold. `None` once its checks have reached their goal.
    goal: Option<Goal>,
    /// With the time of its sending.
    call: Option<(Box<Request>, u64)>,
    answers: Vec<(Input, u64)>,
    is_following: bool,
}

/// A change that nodegate made to the record.
pub(super) struct Write {
    pub(super) before: Node,
    pub(super) after: Node,
}

pub(super) struct World {
    pub(super) now: u64,
    pub(super) controller: Slurmctld,
    pub(super) service: Service,
    /// The record of another node, and whether this host goes by its name.
    pub(super) other: Option<(Slurmctld, bool)>,
    pub(super) has_record: bool,
    /// Without it, a record is brief wherever that was allowed.
    pub(super) has_library: bool,
    /// How many of the next writes fail, though the read before them works.
    pub(super) failing_writes: u32,
    pub(super) node_count: u64,
    /// How far the node's clock is ahead of the controller's.
    pub(super) clock_error: i64,
    /// The most seconds that a call or a round of checks takes.
    pub(super) max_delay: u64,

    pub(super) policy: Policy,
    pub(super) files: Files,
    pub(super) mode: Mode,
    pub(super) watch_options: WatchOptions,
    /// With this, no watch runs, and slurmd starts one round so often.
    pub(super) health_check_interval: Option<u64>,
    /// What a check says while it does not pass.
    pub(super) message: &'static str,
    pub(super) is_disabled: bool,
    pub(super) is_cancelled: bool,
    pub(super) can_write_status: bool,
    pub(super) has_arguments: bool,
    pub(super) faults: Vec<Fault>,
    pub(super) has_low_tmp_disk: bool,
    /// Whether slurmd exits if it starts on an unready node.
    pub(super) slurmd_needs_all: bool,

    /// In the future while the node is rebooting.
    pub(super) booted_at: u64,
    /// Its start by the node's clock, whether it has registered, and whether it would validly.
    slurmd: Option<(u64, bool, bool)>,
    unit: UnitState,
    pub(super) is_released: bool,
    pub(super) status: Option<PastHold>,
    hold: Option<Process>,
    watch: Option<Process>,
    restarts_watch_at: Option<u64>,

    pub(super) decision: Option<Decision>,
    pub(super) outcome: Option<RecoveryOutcome>,
    pub(super) reads: u32,
    pub(super) rechecks: u32,
    pub(super) reloads: u32,
    pub(super) writes: Vec<Write>,
    pub(super) log: Vec<String>,
    rng: Rng,
}

impl World {
    /// An idle node whose slurmd was started without nodegate. The timeout is 20 s.
    pub(super) fn new(seed: u64) -> Self {
        let now = 100_000;
        let mut world = Self {
            now,
            controller: Slurmctld::new(now),
            service: Service::Serves,
            other: None,
            has_record: true,
            has_library: true,
            failing_writes: 0,
            node_count: 1,
            clock_error: 0,
            max_delay: 0,
            policy: Policy {
                timeout: Duration::from_secs(20),
                on_timeout: OnTimeout::Drain,
                resume_reasons: Vec::new(),
                need_files: vec!["gres".to_owned()],
                is_before_mounts: false,
            },
            files: Files::Local,
            mode: Mode::Watch,
            watch_options: WatchOptions::default(),
            health_check_interval: None,
            message: "down",
            is_disabled: false,
            is_cancelled: false,
            can_write_status: true,
            has_arguments: false,
            faults: Vec::new(),
            has_low_tmp_disk: false,
            slurmd_needs_all: false,
            booted_at: now - 1000,
            slurmd: None,
            unit: UnitState::Other,
            is_released: false,
            status: None,
            hold: None,
            watch: None,
            restarts_watch_at: None,
            decision: None,
            outcome: None,
            reads: 0,
            rechecks: 0,
            reloads: 0,
            writes: Vec::new(),
            log: Vec::new(),
            rng: Rng::with_seed(seed),
        };
        world.start_slurmd();
        world.run(5);
        world
    }

    /// After a restart of slurmd with these faults, and time enough to drain the node.
    pub(super) fn drained_for(faults: &[Fault]) -> Self {
        let mut world = Self::new(0);
        world.restart_with(faults);
        world.run(30);
        world
    }

    pub(super) fn crashed_and_drained() -> Self {
        let mut world = Self::new(0);
        world.faults = vec![RAIL];
        world.power_cycle(5);
        world.run(35);
        world
    }

    /// Ends every fault, and runs until nodegate is done.
    #[track_caller]
    pub(super) fn cure(&mut self) {
        self.faults.clear();
        self.run(120);
        assert!(self.is_over(), "{}\n{:#?}", self.record(), self.log);
    }

    pub(super) fn restart_with(&mut self, faults: &[Fault]) {
        self.faults = faults.to_vec();
        self.stop_unit();
        self.start_unit();
    }

    pub(super) fn operator(&mut self, state: SetState, reason: Option<&str>) {
        self.controller.update(Some(state), reason, None);
    }

    /// As `nodegate release` does.
    pub(super) fn release(&mut self) {
        let request = marks::release("ada", Duration::from_secs(self.now));
        let comment = marks::comment(&request, None, &self.controller.node.comment);
        let node = &self.controller.node;
        let reason = (node.is_reboot_requested && !node.is_drained).then(|| node.reason.clone());
        self.controller.update(None, reason.as_deref(), Some(&comment));
    }

    /// The state, the reason and the comment.
    pub(super) fn record(&self) -> String {
        let node = &self.controller.node;
        format!("{} | {} | {}", self.controller.state(), node.reason, self.comment().escape_ascii())
    }

    /// Without the time at which a hold began, which has a test of its own.
    pub(super) fn comment(&self) -> Vec<u8> {
        let comment = &self.controller.node.comment;
        match marks::in_comment(comment) {
            Some((cause, Some(_))) => marks::comment(&cause, None, comment),
            _ => comment.clone(),
        }
    }

    pub(super) fn is_holding(&self) -> bool {
        self.hold.is_some()
    }

    /// When the process that keeps the record true began, if one runs.
    pub(super) fn guarded_since(&self) -> Option<u64> {
        self.hold.as_ref().or(self.watch.as_ref()).map(|process| process.began)
    }

    pub(super) fn is_over(&self) -> bool {
        self.guarded_since().is_none()
            && self.restarts_watch_at.is_none()
            && self.now > self.booted_at
    }

    pub(super) fn condition(&self) -> Option<&Condition> {
        self.status.as_ref()?.condition.as_ref()
    }

    pub(super) fn is_following(&self) -> bool {
        self.watch.as_ref().is_some_and(|own| own.is_following)
    }

    pub(super) fn is_at_rest(&self) -> bool {
        self.watch.as_ref().is_some_and(|own| own.machine.is_at_rest())
    }

    pub(super) fn has_slurmd(&self) -> bool {
        self.slurmd.is_some()
    }

    /// As in a container, where nothing marks the node.
    pub(super) fn stop_unit(&mut self) {
        (self.slurmd, self.hold, self.watch, self.restarts_watch_at) = (None, None, None, None);
        self.status.iter_mut().for_each(|status| status.is_running = false);
    }

    pub(super) fn mark_stopped(&mut self) {
        let _ = Request::slurmd_stopped().read_then_update(self);
    }

    /// The node is back, and starts the unit, after `seconds`.
    pub(super) fn power_cycle(&mut self, seconds: u64) {
        self.stop_unit();
        (self.status, self.is_released, self.decision) = (None, false, None);
        self.booted_at = self.now + seconds;
    }

    pub(super) fn start_unit(&mut self) {
        self.unit = UnitState::Other;
        if self.is_released {
            return self.end_start(true);
        }
        let earlier =
            self.status.take().filter(|own| !own.decision.is_some_and(Decision::starts_slurmd));
        let mut history =
            earlier.map_or(HoldHistory::beginning_at(self.uptime()), |own| own.history);
        history.ended = None;
        history.end_release();
        let machine =
            Machine::holding(self.policy.clone(), history, self.uptime(), self.rng.fork());
        self.hold = Some(Process {
            goal: Some(Goal::ReadyBy(self.policy.timeout)),
            ..self.process(machine)
        });
    }

    /// As the kernel does when it runs out of memory.
    pub(super) fn kill_nodegate(&mut self) {
        if self.hold.take().is_some() {
            self.status.iter_mut().for_each(|status| status.is_running = false);
            self.unit = UnitState::Killed;
            self.end_start(false);
        } else if self.watch.take().is_some() {
            self.restarts_watch_at = Some(self.now + 5);
        }
    }

    fn end_start(&mut self, starts_slurmd: bool) {
        let was_unready = self.decision == Some(Decision::Drained) && !self.faults.is_empty();
        if starts_slurmd && self.slurmd_needs_all && was_unready {
            self.unit = UnitState::Failed;
        } else if starts_slurmd {
            self.start_slurmd();
        }
        if self.watch.is_none() {
            self.restarts_watch_at = Some(self.now);
        }
    }

    fn start_slurmd(&mut self) {
        let is_valid = !self.has_low_tmp_disk && !self.faults.contains(&GRES);
        self.slurmd = Some((self.local_time(), false, is_valid));
    }

    fn process(&self, machine: Machine) -> Process {
        Process {
            machine,
            began: self.now,
            goal: None,
            call: None,
            answers: Vec::new(),
            is_following: false,
        }
    }

    fn uptime(&self) -> Duration {
        Duration::from_secs(self.now.saturating_sub(self.booted_at))
    }

    fn local_time(&self) -> u64 {
        self.now.saturating_add_signed(self.clock_error)
    }

    pub(super) fn set_service(&mut self, service: Service) {
        if self.service == Service::Stopped && service != Service::Stopped {
            self.controller.restart();
        }
        self.service = service;
    }

    pub(super) fn run(&mut self, seconds: u64) {
        (0..seconds).for_each(|_| self.tick());
    }

    pub(super) fn tick(&mut self) {
        let uptime = self.uptime().as_secs() + 1;
        let slurmd = self.slurmd.map(|(started_at, _, is_valid)| Registration {
            uptime,
            started_at,
            is_valid,
        });
        self.now += 1;
        if self.service != Service::Serves {
            self.controller.now = self.now;
        } else if self.controller.tick(slurmd) && slurmd.is_some() {
            self.mark_stopped();
            self.power_cycle(15);
        } else if let Some(((_, has_registered @ false, _), slurmd)) =
            self.slurmd.as_mut().zip(slurmd)
        {
            *has_registered = true;
            self.controller.register(slurmd);
        }
        if self.now == self.booted_at {
            self.start_unit();
        }
        if let Some(hold) = self.hold.take() {
            self.step_hold(hold);
        }
        if let Some(interval) = self.health_check_interval {
            let is_due = self.now.is_multiple_of(interval) && self.has_slurmd();
            self.restarts_watch_at = (is_due && self.watch.is_none()).then_some(self.now);
        }
        if self.restarts_watch_at.take_if(|at| *at <= self.now).is_some() {
            let machine = Machine::watching(self.mode, self.uptime(), self.rng.fork());
            self.watch = Some(self.process(machine));
        }
        if let Some(watch) = self.watch.take() {
            self.step_watch(watch);
        }
    }

    fn step_hold(&mut self, mut hold: Process) {
        let elapsed = Duration::from_secs(self.now - hold.began);
        let lacks_files = self.files != Files::Local && self.service != Service::Serves;
        let mut report = self.report(elapsed, lacks_files);
        report.outcome = match hold.goal {
            _ if self.is_cancelled => Outcome::Cancelled,
            Some(Goal::ReadyBy(_)) if self.faults.contains(&BROKEN) => Outcome::Failed,
            Some(Goal::ReadyBy(at)) if at <= elapsed && !report.is_ready() => Outcome::TimedOut,
            _ => report.outcome,
        };
        let (is_done, summary) = (report.outcome != Outcome::NotReady, report.summary.clone());
        let gate = GateState {
            report,
            is_done,
            rules: Some(self.controller.rules()),
            has_files: !lacks_files,
            has_old_files: self.files != Files::Local && elapsed.as_secs() > 2,
            can_hand_over: self.can_write_status || !self.has_arguments,
        };
        let mut input = Some(hold.goal.map_or(Input::Time, |_| Input::Gate(Box::new(gate))));
        hold.goal.take_if(|_| is_done);
        if self.is_disabled {
            hold.answers.push((Input::Disabled, self.now));
        }
        let mut decision = None;
        while decision.is_none()
            && let Some(input) = input.take().or_else(|| self.answer(&mut hold))
        {
            for action in hold.machine.step(input, self.uptime()) {
                match action {
                    Action::SetGoal(goal) => hold.goal = Some(goal),
                    Action::EndHold(own) => decision = Some(own),
                    other => self.carry_out(other, &mut hold),
                }
            }
        }
        let mut history = hold.machine.history().clone();
        history.ended = decision.map(|_| self.uptime());
        self.status = self.can_write_status.then(|| PastHold {
            decision,
            is_running: decision.is_none(),
            has_verdict: decision != Some(Decision::Exempt),
            has_been_ready: decision == Some(Decision::Released),
            summary,
            history,
            condition: None,
            failing: self.faults.iter().map(|(kind, _)| (*kind).to_owned()).collect(),
        });
        self.decision = decision;
        match decision {
            Some(decision) => {
                self.is_released = decision.starts_slurmd() && self.can_write_status;
                self.unit =
                    if decision.starts_slurmd() { UnitState::Other } else { UnitState::Failed };
                self.end_start(decision.starts_slurmd());
            }
            None => self.hold = Some(hold),
        }
    }

    fn step_watch(&mut self, mut watch: Process) {
        let mut input = Some(Input::Settings(Box::new(Settings {
            on_timeout: self.policy.on_timeout,
            resume_reasons: self.policy.resume_reasons.clone(),
            is_disabled: self.is_disabled,
            watch: self.watch_options,
            is_one_round: self.health_check_interval.is_some(),
            hold: self.status.clone(),
        })));
        if watch.is_following {
            watch.answers.push((Input::Followed(self.followed_report()), self.now));
        }
        while let Some(input) = input.take().or_else(|| self.answer(&mut watch)) {
            for action in watch.machine.step(input, self.uptime()) {
                if let Action::EndWatch(outcome, summary) = action {
                    self.outcome = Some(outcome);
                    return self.log.push(summary);
                }
                self.carry_out(action, &mut watch);
            }
        }
        let is_over = self.health_check_interval.is_some() && watch.machine.is_between_rounds();
        self.watch = (!is_over).then_some(watch);
    }

    fn followed_report(&self) -> Report {
        let check = |fault: Fault| {
            let failing = self.check(fault, Duration::MAX);
            let state = if self.faults.contains(&fault) { failing.state } else { State::Ready };
            let history = History { age: Some(Duration::ZERO), ..History::default() };
            CheckReport { state, history, ..failing }
        };
        let checks = WATCHED.map(check).to_vec();
        Report::new(Outcome::of(&checks), Duration::ZERO, checks)
    }

    fn carry_out(&mut self, action: Action, process: &mut Process) {
        let due = self.now + self.rng.u64(..=self.max_delay);
        match action {
            Action::Call(request) => {
                assert!(process.call.replace((request, due)).is_none(), "two calls at once");
            }
            Action::Recheck => self.rechecks += 1,
            Action::Log(_, line) => self.log.push(line),
            Action::AskSlurmd => {
                process.answers.push((Input::Slurmd(self.slurmd_state()), self.now))
            }
            Action::RunChecks { .. } => {
                process.answers.push((Input::Checked(self.report(Duration::MAX, false)), due));
            }
            Action::ShowChecks(report) => {
                if let Some(status) = &mut self.status {
                    status.has_been_ready |= report.is_ready();
                    status.summary = report.summary;
                }
            }
            Action::ShowRelease(release) => {
                self.status.iter_mut().for_each(|own| own.history.release = Some(release.clone()));
            }
            Action::Follow => process.is_following = true,
            Action::StopFollowing => {
                process.is_following = false;
                self.status.iter_mut().for_each(|status| status.condition = None);
            }
            Action::ShowCondition(shown) => {
                if let Some(status) = &mut self.status {
                    if shown.0.is_record_clear {
                        status.history.end_release();
                    }
                    (status.condition, status.has_been_ready) = (Some(shown.0), true);
                }
            }
            Action::ReloadSlurmd(_) => {
                self.reloads += 1;
                if self.has_slurmd() {
                    self.start_slurmd();
                }
            }
            Action::StartSlurmd if self.unit != UnitState::Other => {
                self.start_unit();
                self.restarts_watch_at = None;
            }
            _ => {}
        }
    }

    fn slurmd_state(&self) -> SlurmdState {
        let Some((started_at, ..)) = self.slurmd else {
            return SlurmdState::Absent { cause: "refused".to_owned(), unit: self.unit };
        };
        let sizes =
            Sizes { real_memory: 0, tmp_disk: if self.has_low_tmp_disk { 10 } else { 200 } };
        SlurmdState::Running(Daemon { pid: 1, started_at: Duration::from_secs(started_at), sizes })
    }

    fn answer(&mut self, process: &mut Process) -> Option<Input> {
        if let Some(index) = process.answers.iter().position(|(_, at)| *at <= self.now) {
            return Some(process.answers.remove(index).0);
        }
        let wait = if self.service == Service::StandsBy { MESSAGE_TIMEOUT } else { 0 };
        let (request, _) = process.call.take_if(|(_, at)| *at + wait <= self.now)?;
        Some(Input::Reply(request.read_then_update(self)))
    }

    fn report(&self, elapsed: Duration, lacks_files: bool) -> Report {
        let outage = match self.files {
            Files::FetchedForTable => ("gres", CheckSource::Config),
            _ => ("controller", CheckSource::Slurm),
        };
        let faults = lacks_files.then_some(&outage).into_iter().chain(&self.faults);
        let checks: Vec<_> = faults.map(|fault| self.check(*fault, elapsed)).collect();
        Report::new(
            if checks.iter().any(CheckReport::holds) { Outcome::NotReady } else { Outcome::Ready },
            elapsed,
            checks,
        )
    }

    fn check(&self, (kind, source): Fault, elapsed: Duration) -> CheckReport {
        CheckReport {
            name: kind.to_owned(),
            kind: kind.to_owned(),
            state: if (kind, source) == BROKEN { State::Failed } else { State::Waiting },
            message: self.message.to_owned(),
            ready_after: None,
            required: source != CheckSource::Guess || elapsed < self.policy.timeout,
            feature: None,
            source,
            warnings: Vec::new(),
            history: History {
                first_run: Some(Duration::ZERO).filter(|_| (kind, source) != SLOW),
                ..History::default()
            },
        }
    }

    fn controller_of(&mut self, name: &str) -> Result<&mut Slurmctld, ScontrolError> {
        match &mut self.other {
            _ if self.service != Service::Serves => {
                Err(ScontrolError::Failed("no contact".to_owned()))
            }
            Some((other, _)) if name == "n2" => Ok(other),
            _ => Ok(&mut self.controller),
        }
    }
}

impl Controller for World {
    fn read(
        &mut self,
        node: Option<&str>,
        detail: Detail,
    ) -> Result<Option<NodeSnapshot>, ScontrolError> {
        let name = node.unwrap_or(if let Some((_, true)) = self.other { "n2" } else { "n1" });
        let mut record = self.controller_of(name)?.record();
        let is_brief = detail == Detail::Brief
            || (detail == Detail::FullIfOutOfService && !record.is_out_of_service());
        if !self.has_library && is_brief && !record.awaits_reboot() {
            (record.booted_at, record.slurmd_started_at) = (None, None);
        }
        name.clone_into(&mut record.name);
        self.reads += 1;
        let rules =
            crate::slurm::ServiceRules { node_count: self.node_count, ..self.controller.rules() };
        Ok(self.has_record.then(|| NodeSnapshot {
            record,
            rules: Some(rules),
            booted_at: Duration::from_secs(self.booted_at),
            uptime: self.uptime(),
            local_time: Duration::from_secs(self.local_time()),
            has_reboot_flag: false,
            may_reboot_freely: false,
        }))
    }

    fn write(&mut self, node: &str, update: &Update) -> Result<(), ScontrolError> {
        let state = update.state.map(|state| match state {
            NewState::NotResponding => SetState::NoResp,
            NewState::Drain => SetState::Drain,
            NewState::Undrain => SetState::Undrain,
            NewState::Resume => SetState::Resume,
        });
        if let Some(left) = self.failing_writes.checked_sub(1) {
            self.failing_writes = left;
            return Err(ScontrolError::Failed("timed out".to_owned()));
        }
        let controller = self.controller_of(node)?;
        let before = controller.node.clone();
        let is_valid =
            controller.update(state, update.reason.as_deref(), update.comment.as_deref());
        let after = controller.node.clone();
        self.writes.push(Write { before, after });
        is_valid.then_some(()).ok_or(ScontrolError::Failed("Invalid node state".to_owned()))
    }
}
