//! What must be true of any schedule of operators, controllers, clocks and kills.

use std::time::Duration;

use fastrand::Rng;

use super::slurmctld::{NextState, Node, SetState, VERSIONS};
use super::world::{
    BROKEN, Files, GRES, GUESS, MESSAGE_TIMEOUT, MOUNT, RAIL, Service, WATCHED, World, Write,
};
use crate::config::{OnTimeout, WatchOptions, WatchPolicy};
use crate::hold::machine::reason;
use crate::hold::{Decision, marks};

/// Of these, a quarter each have `watch` set to `drain` and to `report`.
const SCHEDULES: u64 = 200_000;
/// The read interval with its jitter, and a second each for the call before and the call after.
const LONGEST_EXPOSURE: u64 = 11 + 2;
/// How long a verdict may be acted on: the longest pause between two rounds, and their delay.
const VERDICT_LIFETIME: u64 = 35;
const TYPED: &str = "typed";

struct Schedule {
    seed: u64,
    rng: Rng,
    world: World,
    events: Vec<(u64, &'static str)>,
    last_write: Option<(Node, Node)>,
    kills: u32,
    /// The boot that the next three are about.
    boot: u64,
    has_been_ready: bool,
    has_live_job: bool,
    /// Since when jobs could have been sent to a node that has never been ready.
    exposed_since: Option<u64>,
    last_fault: Option<u64>,
    /// Since when each check that goes on after the boot has not passed.
    failing_since: [Option<u64>; WATCHED.len()],
    /// When one had last done so for the whole grace.
    last_long_fault: Option<u64>,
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
        world.watch_options = WatchOptions { policy, grace, settle, ..WatchOptions::default() };
        world.controller.node.has_job = has_live_job;
        world.controller.save();
        world.stop_unit();
        world.start_unit();
        Self {
            seed,
            rng,
            boot: world.booted_at,
            world,
            events: Vec::new(),
            last_write: None,
            kills: 0,
            has_been_ready: false,
            has_live_job,
            exposed_since: None,
            last_fault: None,
            failing_since: Default::default(),
            last_long_fault: None,
        }
    }

    fn event(&mut self) -> &'static str {
        let (world, rng) = (&mut self.world, &mut self.rng);
        let serves = world.service == Service::Serves;
        match rng.u8(..21) {
            0..4 => {
                let fault = rng.choice([RAIL, MOUNT, GRES, BROKEN]).unwrap();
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
            6 if rng.bool() => {
                world.power_cycle(rng.u64(5..40));
                "the node crashes"
            }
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
                self.has_live_job = false;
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
            18 if world.controller.is_schedulable() && !world.controller.node.has_job => {
                world.controller.node.has_job = true;
                self.has_live_job = world.has_slurmd();
                "a job is sent"
            }
            19 => {
                (world.controller.node.has_job, self.has_live_job) = (false, false);
                "the job ends"
            }
            20 => {
                world.failing_writes = 1;
                "the next write fails"
            }
            _ => "nothing",
        }
    }

    #[track_caller]
    fn expect(&self, claim: &str, is_true: bool) {
        let Self { seed, world, events, last_write, .. } = self;
        if is_true {
            return;
        }
        let setup = format!(
            "{:?} {:?} {:?} ReturnToService={}",
            world.policy, world.files, world.controller.version, world.controller.return_to_service
        );
        let (now, record, log) = (world.now, world.record(), &world.log);
        panic!(
            "seed {seed}, at {now}: {claim}\n{record}\n{setup}\n{events:?}\n{last_write:?}\n{log:#?}"
        );
    }

    fn tick(&mut self) {
        self.note_readiness();
        let (was_holding, failing_writes) = (self.world.is_holding(), self.world.failing_writes);
        let (was_at_rest, reads) = (self.world.is_at_rest(), self.world.reads);
        self.world.tick();
        self.note_readiness();
        let is_healthy = was_at_rest && self.world.faults.is_empty() && self.world.is_at_rest();
        self.expect("a healthy node makes no call", !is_healthy || self.world.reads == reads);
        for write in std::mem::take(&mut self.world.writes) {
            self.last_write = Some((write.before.clone(), write.after.clone()));
            self.judge(&write);
        }
        let (world, node) = (&self.world, &self.world.controller.node);
        let is_lost = self.has_live_job && !node.has_job && node.reason.contains("Not responding");
        self.expect("no running job is lost", !(is_lost && was_holding));
        self.has_live_job &= node.has_job;

        // These policies leave the node to Slurm, and so does a start for a job with no fault in sight.
        let is_let_start = world.policy.on_timeout == OnTimeout::Proceed
            || matches!(world.decision, Some(Decision::Refused | Decision::Exempt));
        let has_gone_bad = world.watch_options.policy == WatchPolicy::Drain
            && world.condition().is_some_and(|own| {
                // A watch that was away has to wait out the grace from when it saw the fault.
                let seen = own.checks.iter().filter_map(|check| check.history.failing_since).min();
                seen.is_some_and(|at| {
                    world.booted_at + (at + world.watch_options.grace).as_secs() <= world.now
                })
            })
            && self.last_long_fault == Some(world.now);
        let is_exposed = ((!self.has_been_ready && !is_let_start) || has_gone_bad)
            && world.service == Service::Serves
            && world.controller.is_schedulable()
            // The limit that docs/boot.md gives for a pending reboot.
            && !(node.is_reboot_requested && !node.reason.is_empty() && !reason::is_default(&node.reason));
        self.exposed_since = is_exposed.then(|| self.exposed_since.unwrap_or(world.now));
        // The interval starts again with a write that fails.
        self.exposed_since.take_if(|_| world.failing_writes < failing_writes);
        if let Some(since) = self.exposed_since {
            // systemd takes five seconds to start a watch that was killed.
            let is_starting = !world.is_over() && world.guarded_since().is_none();
            let since = since.max(world.guarded_since().unwrap_or(0));
            let is_brief = is_starting || world.now - since <= LONGEST_EXPOSURE;
            self.expect(
                "a node that has never been ready, or has gone bad, is soon taken out",
                is_brief,
            );
        }
    }

    fn note_readiness(&mut self) {
        let world = &self.world;
        if world.booted_at != self.boot {
            (self.boot, self.has_been_ready, self.has_live_job) = (world.booted_at, false, false);
        }
        let is_at_fault = world.faults.iter().any(|fault| *fault != GUESS);
        self.has_been_ready |= !is_at_fault && world.now >= world.booted_at;
        self.last_fault = is_at_fault.then_some(world.now).or(self.last_fault);
        for (fault, since) in WATCHED.iter().zip(&mut self.failing_since) {
            *since = world.faults.contains(fault).then(|| since.unwrap_or(world.now));
            let is_long =
                since.is_some_and(|at| world.now >= at + world.watch_options.grace.as_secs());
            self.last_long_fault = is_long.then_some(world.now).or(self.last_long_fault);
        }
    }

    fn judge(&self, Write { before, after }: &Write) {
        self.expect("a write changes something", before != after);
        let [old, new] = [before, after].map(|node| marks::site_comment(&node.comment));
        self.expect("the site's comment survives", old == new);
        let would_have_returned =
            before.reason.ends_with("reboot timed out") && before.reboot_returns;
        let is_kept = |node: &Node| (node.reason.clone(), node.is_down, node.is_drained);
        // 24.11 leaves an old reason on a node in service, and adds its own to that.
        let is_leftover = !before.is_drained
            && !before.is_reboot_requested
            && (!before.is_down || before.reason.ends_with("Not responding"));
        let is_operators = before.reason.starts_with(TYPED) && !would_have_returned && !is_leftover;
        self.expect(
            "an operator's reason survives",
            !is_operators || is_kept(before) == is_kept(after),
        );
        let reboot = |node: &Node| (node.is_reboot_requested, node.reboot_issued_at);
        self.expect("a reboot survives", reboot(before) == reboot(after));
        let is_at_fault = self.last_fault.is_some_and(|at| self.world.now <= at + VERDICT_LIFETIME);
        self.expect(
            "an outage or a guess drains nothing",
            before.is_drained || !after.is_drained || is_at_fault,
        );
        if self.world.is_following() && self.world.condition().is_some() {
            let (world, has_drained) = (&self.world, !before.is_drained && after.is_drained);
            let call_time = world.max_delay + MESSAGE_TIMEOUT;
            let is_due = self.last_long_fault.is_some_and(|at| world.now <= at + call_time + 1)
                && world.watch_options.policy == WatchPolicy::Drain;
            self.expect("only a fault that outlasts the grace drains", !has_drained || is_due);
            self.expect(
                "no job is ended",
                before.has_job == after.has_job && (before.is_down || !after.is_down),
            );
        }
    }

    fn play(mut self) {
        for _ in 0..self.rng.u8(..12) {
            let pause = self.rng.choice([0, 1, 2, 4, 8, 15, 30]).unwrap();
            (0..pause).for_each(|_| self.tick());
            let event = self.event();
            self.events.push((self.world.now, event));
        }
        self.world.set_service(Service::Serves);
        (0..self.rng.u8(..30)).for_each(|_| self.tick());
        self.world.faults.clear();
        (self.world.controller.node.has_job, self.has_live_job) = (false, false);
        // Only now, so that a node which waits for it has had to wait.
        self.world.policy.resume_reasons = vec!["Node unexpectedly rebooted".to_owned()];
        let end = self.world.now + 400;
        let will_reboot = |node: &Node| node.is_reboot_requested && !node.is_invalid;
        while !self.is_done() || will_reboot(&self.world.controller.node) {
            self.expect("nodegate ends, or rests, once the node is ready", self.world.now < end);
            if self.world.decision == Some(Decision::Refused) && !self.world.is_holding() {
                // As the administrator would.
                self.world.restart_with(&[]);
            }
            self.tick();
        }
        self.tick();
        self.judge_the_end();
    }

    fn is_done(&self) -> bool {
        self.world.is_over() || self.world.is_at_rest()
    }

    fn judge_the_end(&self) {
        let (world, node) = (&self.world, &self.world.controller.node);
        if !self.is_done() {
            return;
        }
        self.expect("slurmd runs", world.has_slurmd());
        self.expect("our comment is gone", marks::site_comment(&node.comment) == node.comment);
        let history = &world.status.as_ref().unwrap().history;
        let [began, ended] = [history.began, history.ended.unwrap()];
        let held = world.booted_at + began.as_secs()..=world.booted_at + ended.as_secs();
        let is_leftover = !node.is_drained && node.reason.ends_with("Not responding");
        let is_anothers = (node.reason.starts_with(TYPED) && !is_leftover)
            || (!node.reason.starts_with("nodegate:") && node.is_invalid)
            || node.reason.starts_with("Low TmpDisk")
            || (node.reason.ends_with("reboot timed out") && !held.contains(&node.reason_at))
            || node.reason.contains("reboot complete")
            || node.reason.contains("reboot ")
                && (!node.reboot_returns || node.reboot_issued_at.is_some());
        let is_in_service = !node.is_down && !node.is_drained;
        let is_crash = !node.is_drained && node.crashed_at.is_some_and(|at| at >= world.booted_at)
            || node.reason.starts_with("Node unexpectedly");
        self.expect("a ready node ends in service", is_in_service || is_anothers || is_crash);
    }
}

#[test]
fn every_schedule_keeps_the_invariants() {
    std::thread::scope(|scope| {
        for seeds in [0..SCHEDULES / 2, SCHEDULES / 2..SCHEDULES] {
            scope.spawn(|| seeds.for_each(|seed| Schedule::new(seed).play()));
        }
    });
}
