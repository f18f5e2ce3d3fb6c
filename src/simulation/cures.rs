//! Reboots that are to cure a fault, as docs/faults.md describes them. None of them loops.

use std::time::Duration;

use fastrand::Rng;

use super::checks::{BROKEN, MOUNT, RAIL};
use super::kernel::Kernel;
use super::seeds;
use super::slurmctld::{NextState, SetState, VERSIONS};
use super::world::{Service, World};
use crate::config::WatchPolicy;
use crate::look::Baseline;

const WAITS: &str = "[waits for a person]";
const TICKET: &str = "ticket 7";
const DAY: u64 = 24 * 3600;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Recurs {
    Never,
    AtBoot,
    /// As under the load of a job.
    InService,
}

struct Node {
    world: World,
    recurs: Recurs,
    has_disk: bool,
    boot: u64,
    /// How many reboots a node without a disk may have forgotten, by another's doing.
    forgotten: usize,
    /// Whether slurmd has started during an outage, and nodegate has not read the record since.
    is_unread: bool,
    has_operators_drain: bool,
    is_released: bool,
    /// Since nodegate last drained it. Slurm 24.11 leaves our reason on it.
    is_resumed: bool,
    /// Whether a person may have accepted the last event.
    is_accepted: bool,
    story: Vec<String>,
}

impl Node {
    fn new(seed: u64, has_disk: bool, recurs: Recurs, set_up: impl FnOnce(&mut World)) -> Self {
        let mut world = World::new(seed);
        world.controller.version = VERSIONS[seed as usize % VERSIONS.len()];
        world.kernel = Some(Kernel::default());
        let options = &mut world.watch_options;
        (options.policy, options.cures_by_reboot, options.flaps) = (WatchPolicy::Drain, true, 3);
        options.settle = Duration::from_secs(5);
        set_up(&mut world);
        world.restart_with(&[]);
        world.run(30);
        world.controller.save();
        let (forgotten, has_operators_drain, is_released, is_accepted) = Default::default();
        let (boot, story) = (world.booted_at, vec![format!("seed {seed}")]);
        Self {
            world,
            recurs,
            has_disk,
            boot,
            forgotten,
            has_operators_drain,
            is_released,
            is_resumed: false,
            is_unread: false,
            is_accepted,
            story,
        }
    }

    fn reboots(&self) -> usize {
        self.world.kernel.as_ref().unwrap().reboots.len()
    }

    fn has_event(&self) -> bool {
        self.world.kernel_event(&Baseline::new()).is_some()
    }

    fn waits(&self) -> bool {
        let node = &self.world.controller.node;
        !node.is_in_service() && node.reason.contains(WAITS)
    }

    fn fail(&mut self) {
        self.world.log_fatal_line();
        self.is_accepted = false;
    }

    #[track_caller]
    fn expect(&self, rule: &str, holds: bool) {
        assert!(holds, "{rule}\n{}\n{:#?}\n{:#?}", self.world.record(), self.story, self.world.log);
    }

    fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            let (reboots, record) = (self.reboots(), self.world.record());
            let had_slurmd = self.world.has_slurmd();
            self.world.tick();
            self.note_unread_reason(had_slurmd);
            if std::mem::replace(&mut self.boot, self.world.booted_at) != self.boot
                && !self.has_disk
            {
                self.world.disk.empty_var();
            }
            let has_booted = self.world.now + 1 >= self.boot;
            let recurs = match self.recurs {
                Recurs::Never => false,
                Recurs::AtBoot => has_booted,
                Recurs::InService => self.world.is_at_rest(),
            };
            if recurs && !self.has_event() {
                self.fail();
            }
            if self.world.record() != record {
                self.story.push(format!("{} {}", self.world.now, self.world.record()));
            }
            self.keeps_the_rules(self.reboots() > reboots);
        }
    }

    fn keeps_the_rules(&mut self, has_asked: bool) {
        let writes = std::mem::take(&mut self.world.writes);
        let node = &self.world.controller.node;
        let max = self.world.watch_options.max_reboots;
        self.expect("no more than max_reboots", self.reboots() - self.forgotten <= max);
        if has_asked {
            self.expect(
                "only an idle node that is drained is rebooted",
                node.is_drained && !node.has_job,
            );
            self.expect(
                "the reason has the reboot before it is asked for",
                node.reason.contains(" [reboots "),
            );
            self.expect("only a fault that it cures brings a reboot", self.has_event());
        }
        self.expect(
            "an operator's drain stays",
            !self.has_operators_drain || !node.is_in_service(),
        );
        let lifts_wait = writes.iter().any(|own| {
            !own.before.is_in_service()
                && own.before.reason.contains(WAITS)
                && own.after.is_in_service()
        });
        self.expect(
            "only a person ends the wait for one",
            !lifts_wait || self.is_released || self.is_resumed,
        );
        self.is_resumed &= !writes.iter().any(|own| own.after.is_out());
    }

    /// A resume, or Slurm itself, may erase a reason that the hold had no way to read.
    fn note_unread_reason(&mut self, had_slurmd: bool) {
        let world = &self.world;
        let has_started = !had_slurmd && world.has_slurmd();
        self.is_unread |= has_started && world.service != Service::Serves;
        if !self.is_unread {
            return;
        }
        let write = world.writes.first();
        let found = write.map_or(&world.controller.node, |write| &write.before);
        let is_erased = !found.reason.contains(" [reboots ");
        self.is_unread =
            !is_erased && write.is_none() && world.state().history.cure.reboots.is_empty();
        if is_erased {
            self.may_forget();
        }
    }

    /// Only the record and the present boot know the count.
    fn may_forget(&mut self) {
        if !self.has_disk {
            self.forgotten = self.reboots();
        }
    }

    fn event(&mut self, rng: &mut Rng) -> &'static str {
        let world = &mut self.world;
        let is_up = world.now > world.booted_at;
        match rng.u8(..18) {
            0..5 if is_up => {
                self.fail();
                "a fatal line"
            }
            5 => {
                world.faults =
                    Vec::from_iter(rng.choice([RAIL, MOUNT, BROKEN]).filter(|_| rng.bool()));
                "another fault comes or goes"
            }
            6 => {
                world.kill_nodegate();
                "nodegate is killed"
            }
            7 => {
                world.clock_error =
                    rng.choice([-(DAY as i64) - 250, -250, 250, 2 * DAY as i64]).unwrap();
                "the clock steps"
            }
            8 if is_up && rng.bool() => {
                world.power_cycle(rng.u64(5..40));
                self.may_forget();
                "the node crashes"
            }
            9 => {
                world.failing_writes = 1;
                "the next write fails"
            }
            _ if world.service != Service::Serves => {
                world.set_service(Service::Serves);
                "the controller is back"
            }
            10 => {
                world.set_service(Service::Stopped);
                "the controller is killed"
            }
            11 => {
                world.operator(SetState::Drain, Some(TICKET));
                world.controller.save();
                // Slurm itself takes it away at the end of a reboot with a next state, or on 22.05 of a late one.
                let (controller, node) = (&world.controller, &world.controller.node);
                let may_time_out = controller.is_22_05() && controller.return_to_service == 2;
                self.has_operators_drain = node.next_state.is_none()
                    && !(may_time_out && (node.is_reboot_requested || node.is_down));
                self.may_forget();
                "drain"
            }
            12 | 13 if world.has_slurmd() => {
                world.operator(SetState::Resume, None);
                world.controller.save();
                (self.has_operators_drain, self.is_accepted, self.is_resumed) = (false, true, true);
                "resume"
            }
            14 if world.controller.node.reason.starts_with("nodegate:")
                && !world.controller.node.is_in_service() =>
            {
                world.release();
                (self.is_released, self.is_accepted) = (true, true);
                // Its time is in whole seconds, so it is for all of this one.
                self.run(1);
                "release"
            }
            15 if !self.has_operators_drain => {
                world.controller.reboot(false, rng.bool().then_some(NextState::Resume), None);
                self.may_forget();
                "an operator's reboot"
            }
            _ => {
                let takes_job = world.controller.is_schedulable() && world.has_slurmd();
                world.controller.node.has_job = takes_job && !world.controller.node.has_job;
                "a job comes or goes"
            }
        }
    }
}

fn on_each_release_with_and_without_a_disk(recurs: Recurs, test: impl Fn(Node)) {
    for (seed, has_disk) in (0..3).flat_map(|seed| [(seed, true), (seed, false)]) {
        test(Node::new(seed, has_disk, recurs, |_| {}));
    }
}

#[test]
fn a_reboot_waits_for_the_last_job_and_cures_the_node() {
    on_each_release_with_and_without_a_disk(Recurs::Never, |mut node| {
        node.world.controller.node.has_job = true;
        node.fail();
        node.run(100);
        node.expect("it waits", node.reboots() == 0 && node.world.controller.node.is_failing);
        node.world.controller.node.has_job = false;
        node.run(100);
        node.expect("it is cured", node.reboots() == 1 && node.world.controller.is_schedulable());
    });
}

#[test]
fn a_fault_that_comes_back_gets_max_reboots_and_then_waits_for_a_person() {
    for recurs in [Recurs::AtBoot, Recurs::InService] {
        on_each_release_with_and_without_a_disk(recurs, |mut node| {
            node.run(600);
            node.expect("it waits", node.reboots() == 2 && node.waits());
            node.recurs = Recurs::Never;
            node.world.controller.reboot(false, None, None);
            node.run(200);
            node.expect("a boot without the fault does not end that", node.waits());
            node.world.release();
            node.is_released = true;
            node.run(100);
            node.expect("a release does", node.world.controller.is_schedulable());
        });
    }
}

#[test]
fn a_node_waits_for_longer_than_a_day_and_then_has_new_reboots() {
    let mut node = Node::new(0, true, Recurs::AtBoot, |_| {});
    node.run(DAY + 600);
    node.expect("it still waits", node.reboots() == 2 && node.waits());
    node.world.operator(SetState::Resume, None);
    node.run(30);
    node.forgotten = 2;
    node.fail();
    node.run(600);
    node.expect("the count has lapsed", node.reboots() == 4 && node.waits());
}

#[test]
fn a_node_still_waits_after_a_crash_that_sets_its_clock_back() {
    for seed in 0..3 {
        let mut node = Node::new(seed, true, Recurs::Never, |world| {
            world.watch_options.max_reboots = 0;
            world.policy.resume_reasons = vec!["Node unexpectedly rebooted".to_owned()];
        });
        node.fail();
        node.run(30);
        node.world.power_cycle(20);
        node.world.clock_error = -(DAY as i64);
        node.run(200);
        node.expect("it waits", node.waits());
    }
}

#[test]
fn a_fault_that_needs_a_repair_is_not_hidden_by_a_reboot() {
    let mut node = Node::new(0, true, Recurs::Never, |_| {});
    node.world.faults = vec![BROKEN];
    node.fail();
    node.run(300);
    node.expect("it stays up", node.reboots() == 0);
}

#[test]
fn the_end_of_a_reboot_that_never_came_is_no_resume() {
    let mut node =
        Node::new(0, true, Recurs::Never, |world| world.controller.return_to_service = 2);
    node.fail();
    while node.reboots() == 0 {
        node.run(1);
    }
    // As Slurm 22.05 does at a timeout, and at the registration after it.
    let record = &mut node.world.controller.node;
    (record.is_reboot_requested, record.is_drained) = (false, false);
    record.reason.clear();
    node.run(12);
    node.expect("it is drained again", node.world.controller.node.is_drained);
}

#[test]
fn a_repeat_offender_is_not_rebooted() {
    let mut node =
        Node::new(0, true, Recurs::InService, |world| world.watch_options.max_faults = Some(2));
    node.run(600);
    node.expect("it waits at its second fault", node.reboots() == 1 && node.waits());
}

#[test]
fn in_no_schedule_do_reboots_loop() {
    let count = seeds::count() / 5;
    let play = |seed| {
        let mut rng = Rng::with_seed(seed);
        let recurs = rng.choice([Recurs::Never, Recurs::AtBoot, Recurs::InService]).unwrap();
        let mut node = Node::new(seed, rng.bool(), recurs, |world| {
            world.controller.return_to_service = rng.u8(..3);
            // The shorter one is over before the node is back.
            world.controller.resume_timeout = rng.choice([10, 60]).unwrap();
            (world.has_library, world.max_delay) = (rng.bool(), rng.u64(..2));
            world.watch_options.max_reboots = rng.usize(..4);
            world.watch_options.max_faults = rng.choice([None, None, Some(3)]).unwrap();
            world.policy.resume_reasons = vec!["Node unexpectedly rebooted".to_owned()];
        });
        for _ in 0..rng.u8(..12) {
            node.run(rng.choice([0, 1, 2, 4, 8, 15, 30, 60]).unwrap());
            let event = node.event(&mut rng);
            node.story.push(format!("{} {event}", node.world.now));
        }
        node.world.set_service(Service::Serves);
        node.world.faults.clear();
        node.world.controller.node.has_job = false;
        node.run(400);
        let is_out = !node.world.controller.is_schedulable();
        node.expect("no event is lost", is_out || !node.has_event() || node.is_accepted);
        (node.reboots(), node.waits())
    };
    let Some(ends) = seeds::play_all(count, play) else {
        return;
    };
    let rebooted = ends.iter().filter(|(reboots, _)| *reboots > 0).count();
    let waiting = ends.iter().filter(|(_, waits)| *waits).count();
    println!("of {count}, {rebooted} were rebooted and {waiting} wait for a person");
    assert!(rebooted.min(waiting) >= ends.len() / 4, "the schedules reach too few");
}
