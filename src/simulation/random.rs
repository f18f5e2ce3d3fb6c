//! Random schedules of faults, operators, controllers, clocks, and mishaps of nodegate's own.

use std::time::Duration;

use fastrand::Rng;

use super::checks::{BROKEN, BURN, Fault, GRES, GUESS, MOUNT, RAIL, WATCHED};
use super::disk::Room;
use super::invariants::Observations;
use super::job_invariants::{Case, SLOWEST_LOOK};
use super::power_save::Power;
use super::seeds;
use super::slurmctld::{NextState, Node, SetState, VERSIONS};
use super::world::{ConfigFile, Files, Service, World};
use crate::Decision;
use crate::config::{OnTimeout, WatchOptions, WatchPolicy};
use crate::record::marks;
use crate::watch::Duty;

/// One schedule in seven has hooks: those whose seed leaves this remainder.
const HOOKS: u64 = 6;
pub(super) const TYPED: &str = "typed";

pub(super) struct Schedule {
    pub(super) seed: u64,
    rng: Rng,
    pub(super) world: World,
    pub(super) events: Vec<(u64, &'static str)>,
    kills: u32,
    pub(super) past: Observations,
}

impl Schedule {
    fn new(seed: u64) -> Self {
        let (mut rng, mut world) = (Rng::with_seed(seed), World::new(seed));
        world.controller.version = rng.choice(VERSIONS).unwrap();
        world.controller.return_to_service = rng.u8(..3);
        world.controller.node.comment =
            rng.choice([&b""[..], b"rack | 4", b"caf\xe9"]).unwrap().to_vec();
        world.files = rng.choice([Files::Local, Files::Fetched, Files::FetchedForTable]).unwrap();
        world.policy.timeout = Duration::from_secs(rng.choice([0, 5, 20, 150]).unwrap());
        let policies = [OnTimeout::Hold, OnTimeout::Fail, OnTimeout::Proceed];
        world.policy.on_timeout =
            policies.get(rng.usize(..10)).copied().unwrap_or(OnTimeout::Drain);
        world.has_library = rng.bool();
        world.max_delay = rng.u64(..2);
        world.slurmd_needs_all = rng.u8(..8) == 0;
        world.clock_error = rng.choice([0, 60, -60, 250]).unwrap();
        world.faults = [RAIL, MOUNT, GRES].into_iter().filter(|_| rng.u8(..5) < 2).collect();
        world.faults.extend(rng.choice([GUESS, BROKEN]).filter(|_| rng.u8(..5) == 0));
        world.failing_writes = u32::from(rng.u8(..10) == 0);
        let has_live_job = rng.u8(..4) == 0;
        let policies =
            [WatchPolicy::Boot, WatchPolicy::Boot, WatchPolicy::Drain, WatchPolicy::Report];
        let [grace, settle] =
            [[0, 10], [0, 20]].map(|own| Duration::from_secs(own[rng.usize(..2)]));
        let policy = policies[seed as usize % policies.len()];
        world.watch_options = WatchOptions { policy, grace, settle, ..world.watch_options };
        if seed % 7 < 2 {
            world.controller.suspend_time = rng.choice([6, 40, 90]);
            world.shutdown_time = rng.choice([None, None, Some(1), Some(20)]).unwrap();
            // So that the hold has time to find a fault.
            world.controller.node.last_busy = world.now;
        }
        let has_hooks = seed % 7 == HOOKS;
        let has_live_job = has_live_job && !has_hooks;
        if has_hooks {
            add_hooks(&mut world, &mut rng);
        }
        world.controller.node.has_job = has_live_job;
        world.controller.save();
        world.stop_unit();
        world.start_unit();
        let past = Observations { boot: world.booted_at, has_live_job, ..Observations::default() };
        Self { seed, rng, world, events: Vec::new(), kills: 0, past }
    }

    /// Trouble of nodegate's own, and what people do with nodegate.
    fn mishap(&mut self) -> &'static str {
        let can_release = self.can_release();
        let (world, rng) = (&mut self.world, &mut self.rng);
        let room = rng.choice([Room::Full, Room::ReadOnly]).unwrap();
        match rng.u8(..12) {
            0 => {
                world.config_file = rng
                    .choice([ConfigFile::Gone, ConfigFile::Empty, ConfigFile::Mistyped])
                    .unwrap();
                "the config is gone or broken"
            }
            1 => {
                world.disk.run.set(room);
                "/run takes no write"
            }
            2 => {
                world.lose_store(room);
                "no folder takes a write"
            }
            3 => {
                world.workerless = Vec::from_iter(rng.choice(WATCHED));
                "a worker keeps dying"
            }
            4 if rng.bool() => {
                world.disk.is_exhausted.set(true);
                "descriptors run out"
            }
            5 | 6 if world.now > world.booted_at => {
                world.start_command(rng.choice([Duty::RECOVER, Duty::ROUND, Duty::WATCH]).unwrap());
                "another command runs"
            }
            7 if world.config_file == ConfigFile::Sound && world.dropped.is_empty() => {
                world.dropped.extend(rng.choice([RAIL, MOUNT]));
                "an edit drops a check"
            }
            8 if can_release => {
                let failing = world.faults.iter().chain(&world.jobs.last_seen_failing);
                self.past.released.extend(failing.map(|fault: &Fault| (*fault, world.now)));
                self.past.last_release = Some(world.now);
                world.release();
                "release"
            }
            _ => {
                self.end_trouble();
                "our trouble ends"
            }
        }
    }

    /// `nodegate release` passes over a node that is only warned of.
    fn can_release(&self) -> bool {
        let (world, node) = (&self.world, &self.world.controller.node);
        let has_our_reason = !node.is_in_service() && node.reason.starts_with(marks::PREFIX);
        let has_cause = marks::in_comment(&node.comment).is_some() && !self.has_warning();
        world.service == Service::Serves && !world.is_over() && (has_our_reason || has_cause)
    }

    fn end_trouble(&mut self) {
        (self.world.config_file, self.world.workerless) = (ConfigFile::Sound, Vec::new());
        self.world.lose_store(Room::Free);
        self.world.disk.is_exhausted.set(false);
    }

    /// A fault seldom comes just before a job by chance, so most of these bring both.
    fn job_event(&mut self) -> &'static str {
        let (world, rng) = (&mut self.world, &mut self.rng);
        match rng.u8(..12) {
            0..7 if world.takes_job() => {
                let fault = rng.choice([RAIL, MOUNT, BROKEN]).filter(|_| rng.bool());
                world.faults.extend(fault.filter(|own| !world.faults.contains(own)));
                (0..rng.u8(1..3)).for_each(|_| world.send_job(rng.u8(..12) == 0));
                match rng.u8(..10) {
                    0 => {
                        world.controller.save();
                        world.set_service(
                            rng.choice([Service::Stopped, Service::StandsBy]).unwrap(),
                        );
                        "jobs are sent, and the controller goes away"
                    }
                    1 => {
                        world.start_command(Duty::ROUND);
                        "jobs are sent beside nodegate-health"
                    }
                    _ => "jobs are sent",
                }
            }
            0..3 => {
                world.faults.clear();
                "all faults end"
            }
            7 if world.watch.as_ref().is_some_and(|watch| !watch.is_calling()) => {
                world.jobs.watch_stopped_until = world.now + rng.u64(2..25);
                "the watch is stopped for a while"
            }
            8 if world.watch.is_some() && !world.is_holding() => {
                world.kill_nodegate();
                world.restarts_watch_at = Some(world.now + rng.u64(5..25));
                "the watch is dead for a while"
            }
            9 if world.jobs.burn_interval.is_some() && !world.faults.contains(&BURN) => {
                world.faults.push(BURN);
                world.end_job();
                "a job ends, and the load test would fail"
            }
            _ => {
                world.end_job();
                "a job ends"
            }
        }
    }

    fn event(&mut self) -> &'static str {
        if self.world.jobs.has_hooks && self.rng.bool() {
            return self.job_event();
        }
        let (world, rng) = (&mut self.world, &mut self.rng);
        let serves = world.service == Service::Serves;
        if serves && world.controller.suspend_time.is_some() && rng.u8(..6) == 0 {
            let is_off = world.controller.node.power == Power::Off;
            world.operator(if is_off { SetState::PowerUp } else { SetState::PowerDown }, None);
            return if is_off { "power up" } else { "power down" };
        }
        match rng.u8(..if self.seed % 20 < 4 { 22 } else { 32 }) {
            0..4 => {
                let fault = rng.choice([RAIL, MOUNT, GRES, BROKEN, GUESS]).unwrap();
                let was_there = world.faults.contains(&fault);
                world.faults.retain(|own| *own != fault);
                world.faults.extend((!was_there && rng.bool()).then_some(fault));
                "a fault comes or goes"
            }
            4 if self.kills < 3 => {
                self.kills += 1;
                world.kill_nodegate();
                "nodegate is killed"
            }
            5 => {
                world.clock_error = rng.i64(-250..250);
                "the clock steps"
            }
            6 if rng.bool() && !world.is_off() => {
                world.power_cycle(rng.u64(5..40));
                "the node crashes"
            }
            6 if world.has_slurmd() && world.watch_options.policy != WatchPolicy::Boot => {
                world.kill_slurmd();
                "slurmd is killed"
            }
            22.. => self.mishap(),
            _ if !serves => {
                world.set_service(Service::Serves);
                "the controller is back"
            }
            7 => {
                world.controller.save();
                world.set_service(Service::Stopped);
                "the controller stops"
            }
            8 | 9 => {
                world.set_service(Service::Stopped);
                "the controller is killed"
            }
            10 => {
                world.controller.save();
                world.set_service(Service::StandsBy);
                "the controller stands by"
            }
            11 => {
                world.operator(SetState::Drain, Some(TYPED));
                "drain"
            }
            12 if rng.bool() => {
                self.past.has_live_job = false;
                world.operator(SetState::Down, Some(TYPED));
                "down"
            }
            13 | 14 => {
                world.operator(SetState::Resume, None);
                "resume"
            }
            15 => {
                world.operator(SetState::Idle, None);
                "idle"
            }
            16 => {
                world.controller.update(None, None, Some(b"moved\n   Owner=x"));
                "comment"
            }
            17 => {
                let next =
                    rng.choice([None, Some(NextState::Resume), Some(NextState::Down)]).unwrap();
                world.controller.reboot(rng.bool(), next, rng.bool().then_some(TYPED));
                "reboot"
            }
            18 | 19 if world.jobs.has_hooks => self.job_event(),
            18 if world.controller.is_schedulable() && !world.controller.node.has_job => {
                world.controller.node.has_job = true;
                self.past.has_live_job = world.has_slurmd();
                "a job is sent"
            }
            19 => {
                (world.controller.node.has_job, self.past.has_live_job) = (false, false);
                "the job ends"
            }
            20 => {
                world.failing_writes = 1;
                "the next write fails"
            }
            21 if world.controller.node.has_job && world.has_slurmd() => {
                let node = &world.controller.node;
                // A drain of somebody else's would hide it under stock Slurm too.
                let is_hidden = !node.is_in_service() && !node.reason.starts_with(marks::PREFIX);
                // The limit that docs/drains.md gives for a node that an operator has just resumed.
                let has_leftover = node.is_in_service() && node.reason.starts_with(marks::PREFIX);
                let is_sure =
                    !is_hidden && !has_leftover && !node.is_drained && !node.is_reboot_requested;
                self.past.failed_epilog = is_sure.then_some(world.now).or(self.past.failed_epilog);
                (self.past.has_live_job, self.past.has_slurms_drain) = (false, true);
                world.controller.fail_epilog();
                "an Epilog fails"
            }
            _ => "nothing",
        }
    }

    /// On a node in service, only a job's end brings the next run of a load test that has not passed.
    fn let_load_test_run(&mut self) {
        let is_due = self.world.jobs.last_seen_failing.contains(&BURN) || self.warns_of_load_test();
        let world = &mut self.world;
        world.end_job();
        if is_due && world.takes_job() && !world.controller.node.has_job {
            world.send_job(false);
        }
    }

    /// Says whether the node is on, as it is if a job could power it up.
    fn end_power_saving(&mut self) -> bool {
        if self.world.controller.suspend_time.is_none() {
            return true;
        }
        self.world.controller.suspend_time = Some(u32::MAX.into());
        (0..100).for_each(|_| self.tick());
        if self.world.is_off() && self.world.controller.node.is_in_service() {
            self.world.operator(SetState::PowerUp, None);
            self.tick();
        }
        !self.world.is_off()
    }

    fn play(&mut self) {
        for _ in 0..self.rng.u8(..if self.world.jobs.has_hooks { 24 } else { 12 }) {
            let pause = self.rng.choice([0, 1, 2, 4, 8, 15, 30]).unwrap();
            (0..pause).for_each(|_| self.tick());
            let event = self.event();
            self.events.push((self.world.now, event));
            self.note_event(event);
        }
        self.world.set_service(Service::Serves);
        (0..self.rng.u8(..30)).for_each(|_| self.tick());
        self.end_trouble();
        if self.rng.bool() {
            (0..60).for_each(|_| self.tick());
            self.compare_views();
        }
        self.world.faults.clear();
        (self.world.controller.node.has_job, self.past.has_live_job) = (false, false);
        // Only now, so that a node which waits for it has had to wait.
        self.world.policy.resume_reasons = vec!["Node unexpectedly rebooted".to_owned()];
        if !self.end_power_saving() {
            return;
        }
        let mut end = self.world.now + 400;
        let will_reboot = |node: &Node| node.is_reboot_requested && !node.is_invalid;
        while !self.is_done() || will_reboot(&self.world.controller.node) {
            self.expect("nodegate ends, or rests, once the node is ready", self.world.now < end);
            let is_unexplained = self.past.has_lost_store && self.world.has_failed_unit();
            if (self.world.decision == Some(Decision::Refused) || is_unexplained)
                && !self.world.is_holding()
            {
                // As the administrator would.
                self.world.restart_with(&[]);
            }
            self.let_load_test_run();
            self.tick();
            // A request to power it down may have waited for slurmd.
            if self.world.is_off() {
                if !self.end_power_saving() {
                    return;
                }
                end = self.world.now + 400;
            }
        }
        self.tick();
        self.judge_the_end();
    }
}

fn add_hooks(world: &mut World, rng: &mut Rng) {
    world.jobs.has_hooks = true;
    world.jobs.slow = [RAIL, MOUNT, BROKEN].map(|own| (own, rng.u64(..=SLOWEST_LOOK))).to_vec();
    world.jobs.burn_interval =
        rng.choice([0, 40]).filter(|_| rng.u8(..3) == 0).map(Duration::from_secs);
    world.watch_options.job_wait = Duration::from_secs(rng.choice([0, 2, 5, 5]).unwrap());
    // Jobs come only to a node that has been ready.
    world.faults.retain(|_| rng.u8(..4) == 0);
    if world.watch_options.policy == WatchPolicy::Report && rng.bool() {
        world.watch_options.policy = WatchPolicy::Drain;
    }
}

#[test]
fn every_schedule_keeps_the_invariants() {
    let count = seeds::count();
    let play = |seed| {
        let mut schedule = Schedule::new(seed);
        schedule.play();
        schedule.past.jobs.reached
    };
    let Some(reached) = seeds::play_all(count, play).map(|all| all.concat()) else {
        return;
    };
    for case in Case::ALL {
        let times = reached.iter().filter(|own| **own == case).count() as u64;
        println!("{case:?}: {times}");
        assert!(times >= count / 500, "the schedules reach {case:?} only {times} times");
    }
}
