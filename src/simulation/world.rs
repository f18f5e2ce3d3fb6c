//! A node under systemd with the drop-in, and its controller. Time moves in whole seconds.

use std::fmt::Write as _;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;

use super::checks::{Fault, RAIL, TABLES};
use super::disk::{Machine, Room};
use super::hooks::Jobs;
use super::kernel::Kernel;
use super::processes::{HoldProcess, WatchProcess};
use super::slurmctld::{Node, Registration, SetState, Slurmctld};
use crate::config::{OnTimeout, Source, Sources, WatchOptions, WatchPolicy};
use crate::record::marks::{self, ReleaseWords};
use crate::report::Decision;
use crate::slurm::UnitState;
use crate::store::State;
use crate::watch::Duty;
use crate::{HoldStatus, Recovery, RecoveryOutcome};

/// How long a call to a controller that does not serve takes to fail.
pub(super) const MESSAGE_TIMEOUT: u64 = 10;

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

/// The keys of the configuration that are about the boot.
#[derive(Debug)]
pub(super) struct Policy {
    pub(super) timeout: Duration,
    pub(super) on_timeout: OnTimeout,
    pub(super) resume_reasons: Vec<String>,
}

/// What a watch finds when it reads the configuration.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ConfigFile {
    Sound,
    Gone,
    Empty,
    Mistyped,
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
    /// How long after a suspension the unit is stopped. `None` if the power is cut at once.
    pub(super) shutdown_time: Option<u64>,
    /// Whether the controller says that it does not suspend the node.
    pub(super) is_spared: bool,
    /// How far the node's clock is ahead of the controller's.
    pub(super) clock_error: i64,
    /// The most seconds that a call or a round of checks takes.
    pub(super) max_delay: u64,

    pub(super) policy: Policy,
    pub(super) files: Files,
    pub(super) config_file: ConfigFile,
    /// The tables that an edit has taken out.
    pub(super) dropped: Vec<Fault>,
    /// What runs beside slurmd, and as which program.
    pub(super) duty: Duty,
    pub(super) program: Recovery,
    pub(super) watch_options: WatchOptions,
    /// With this, no watch runs, and slurmd starts one round so often.
    pub(super) health_check_interval: Option<u64>,
    /// What a check says while it does not pass.
    pub(super) message: &'static str,
    pub(super) is_disabled: bool,
    pub(super) is_cancelled: bool,
    pub(super) disk: Rc<Machine>,
    /// The checks whose worker keeps dying.
    pub(super) workerless: Vec<Fault>,
    pub(super) has_arguments: bool,
    pub(super) faults: Vec<Fault>,
    /// Those of `faults` that a look has found, each with the time of the first.
    pub(super) seen: Vec<(Fault, u64)>,
    /// With this, the node has the check and a `RebootProgram`.
    pub(super) kernel: Option<Kernel>,
    pub(super) has_low_tmp_disk: bool,
    /// Whether slurmd exits if it starts on an unready node.
    pub(super) slurmd_needs_all: bool,
    /// Whether it does so at each start, for a reason that no check sees.
    pub(super) slurmd_exits: bool,

    /// In the future while the node is rebooting.
    pub(super) booted_at: u64,
    /// Its start by the node's clock, whether it has registered, and whether it would validly.
    pub(super) slurmd: Option<(u64, bool, bool)>,
    pub(super) unit: UnitState,
    pub(super) is_released: bool,
    pub(super) hold: Option<HoldProcess>,
    pub(super) watch: Option<WatchProcess>,
    /// Commands that somebody has started by hand.
    pub(super) commands: Vec<WatchProcess>,
    pub(super) restarts_watch_at: Option<u64>,
    pub(super) jobs: Jobs,

    pub(super) decision: Option<Decision>,
    pub(super) outcome: Option<RecoveryOutcome>,
    pub(super) reads: u32,
    pub(super) rechecks: u32,
    pub(super) reloads: u32,
    pub(super) writes: Vec<Write>,
    pub(super) log: Vec<String>,
    pub(super) rng: Rng,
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
            shutdown_time: None,
            is_spared: false,
            clock_error: 0,
            max_delay: 0,
            policy: Policy {
                timeout: Duration::from_secs(20),
                on_timeout: OnTimeout::Drain,
                resume_reasons: Vec::new(),
            },
            files: Files::Local,
            config_file: ConfigFile::Sound,
            dropped: Vec::new(),
            duty: Duty::WATCH,
            program: Recovery::new(),
            watch_options: WatchOptions {
                policy: WatchPolicy::Boot,
                flaps: 0,
                ..WatchOptions::default()
            },
            health_check_interval: None,
            message: "down",
            is_disabled: false,
            is_cancelled: false,
            disk: Rc::default(),
            workerless: Vec::new(),
            seen: Vec::new(),
            has_arguments: false,
            faults: Vec::new(),
            kernel: None,
            has_low_tmp_disk: false,
            slurmd_needs_all: false,
            slurmd_exits: false,
            booted_at: now - 1000,
            slurmd: None,
            unit: UnitState::Other,
            is_released: false,
            commands: Vec::new(),
            hold: None,
            watch: None,
            restarts_watch_at: None,
            jobs: Jobs::default(),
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
        self.release_as_of(self.now);
    }

    /// For a command that read the record at that time, and writes only now.
    pub(super) fn release_as_of(&mut self, time: u64) {
        let request = ReleaseWords { user: "ada", check: None, at: Duration::from_secs(time) };
        let comment = marks::release(request, &self.controller.node.comment);
        let node = &self.controller.node;
        let reason = (node.is_reboot_requested && !node.is_out()).then(|| node.reason.clone());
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
        self.hold.as_ref().map(|hold| hold.began).or(self.watch.as_ref().map(|watch| watch.began))
    }

    pub(super) fn is_over(&self) -> bool {
        self.guarded_since().is_none()
            && self.restarts_watch_at.is_none()
            && self.now > self.booted_at
    }

    /// What a new process would find.
    pub(super) fn state(&self) -> State {
        self.disk.spawn().state().clone()
    }

    pub(super) fn status(&self) -> HoldStatus {
        self.disk.spawn().status().unwrap().unwrap()
    }

    /// What the running watch knows, once it watches a node in service.
    pub(super) fn watched_state(&self) -> Option<&State> {
        let state = self.watch.as_ref()?.runner.state();
        state.watch.is_some_and(|watch| watch.policy.is_some()).then_some(state)
    }

    pub(super) fn is_kept_out(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| {
            let outage = &watch.runner.state().ledger.outage;
            outage.is_open && outage.is_from_boot
        })
    }

    pub(super) fn has_failed_unit(&self) -> bool {
        self.unit == UnitState::Failed
    }

    pub(super) fn is_at_rest(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| watch.runner.is_at_rest())
    }

    pub(super) fn has_commands(&self) -> bool {
        !self.commands.is_empty()
    }

    /// Leaves nodegate no folder to write to.
    pub(super) fn lose_store(&mut self, room: Room) {
        [&self.disk.run, &self.disk.var].into_iter().for_each(|folder| folder.set(room));
    }

    pub(super) fn cannot_run(&self, check: Fault) -> bool {
        self.workerless.contains(&check) || self.disk.is_exhausted.get()
    }

    pub(super) fn note_seen(&mut self, fault: Fault) {
        if self.seen.iter().all(|(seen, _)| *seen != fault) {
            self.seen.push((fault, self.now));
        }
    }

    pub(super) fn sound_config_files(&self) -> Sources {
        let (Policy { timeout, on_timeout, resume_reasons }, watch) =
            (&self.policy, self.watch_options);
        let mut text =
            format!("on_timeout = '{on_timeout:?}'\nwatch = '{:?}'\n", watch.policy).to_lowercase();
        for (key, time) in
            [("timeout", *timeout), ("watch_grace", watch.grace), ("watch_settle", watch.settle)]
        {
            writeln!(text, "{key} = {}", time.as_secs()).unwrap();
        }
        writeln!(text, "watch_flaps = {}", watch.flaps).unwrap();
        if watch.cures_by_reboot {
            writeln!(text, "cure = 'reboot'\nmax_reboots = {}", watch.max_reboots).unwrap();
        }
        watch.max_faults.into_iter().for_each(|max| writeln!(text, "max_faults = {max}").unwrap());
        if self.jobs.has_hooks {
            writeln!(text, "job_wait = {}", watch.job_wait.as_secs()).unwrap();
        }
        if !resume_reasons.is_empty() {
            writeln!(text, "resume_reasons = {resume_reasons:?}").unwrap();
        }
        for (_, table) in TABLES.iter().filter(|(fault, _)| !self.dropped.contains(fault)) {
            writeln!(text, "{table}").unwrap();
        }
        Sources { files: vec![Source::new("nodegate.toml", text)], ..Sources::default() }
    }

    pub(super) fn config_files(&self) -> Sources {
        let mut sources = self.sound_config_files();
        match self.config_file {
            ConfigFile::Sound => {}
            ConfigFile::Gone => sources.files.clear(),
            ConfigFile::Empty => sources.files[0].bytes.clear(),
            ConfigFile::Mistyped => sources.files[0].bytes.extend(b"[rdmma]"),
        }
        sources
    }

    /// As somebody would by hand, with `--timeout 20`.
    pub(super) fn start_command(&mut self, duty: Duty) {
        let command =
            WatchProcess::start(Recovery::new().timeout(Duration::from_secs(20)), duty, self);
        self.commands.push(command);
    }

    pub(super) fn delay(&mut self) -> u64 {
        self.rng.u64(..=self.max_delay)
    }

    pub(super) fn has_slurmd(&self) -> bool {
        self.slurmd.is_some()
    }

    pub(super) fn uptime(&self) -> Duration {
        Duration::from_secs(self.now.saturating_sub(self.booted_at))
    }

    pub(super) fn local_time(&self) -> u64 {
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
        self.seen.retain(|(fault, _)| self.faults.contains(fault));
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
        if self.service == Service::Serves {
            self.follow_power();
        }
        self.disk.uptime.set(self.uptime());
        self.disk
            .booted_at
            .set(Duration::from_secs(self.booted_at.saturating_add_signed(self.clock_error)));
        if self.now == self.booted_at {
            self.start_unit();
        }
        self.step_hold();
        if let Some(interval) = self.health_check_interval {
            let is_due = self.now.is_multiple_of(interval) && self.has_slurmd();
            self.restarts_watch_at = (is_due && self.watch.is_none()).then_some(self.now);
        }
        if self.restarts_watch_at.take_if(|at| *at <= self.now).is_some() {
            let (program, duty) = match self.health_check_interval {
                Some(_) => (self.program.clone().timeout(Duration::from_secs(50)), Duty::ROUND),
                None => (self.program.clone(), self.duty),
            };
            self.watch = Some(WatchProcess::start(program, duty, self));
        }
        self.step_jobs();
        self.step_watch();
        self.step_follow_ups();
        let mut commands = std::mem::take(&mut self.commands);
        commands.retain_mut(|command| command.step(self).is_none());
        self.commands = commands;
    }
}
