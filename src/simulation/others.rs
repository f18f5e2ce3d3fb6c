//! A drain or DOWN of an operator's, or of Slurm's own, survives whatever its words are.

use super::checks::RAIL;
use super::in_service::{CLEAN, DRAINED, drained, watched};
use super::slurmctld::{SetState, VERSIONS};
use super::world::World;
use crate::config::WatchPolicy;

fn on_each_release(test: impl Fn(World)) {
    for version in VERSIONS {
        let mut world = watched(WatchPolicy::Drain, None);
        world.controller.version = version;
        test(world);
    }
}

fn fails_and_recovers(world: &mut World) {
    world.faults = vec![RAIL];
    world.run(30);
    world.faults.clear();
    world.run(200);
}

fn busy_and_drained(mut world: World) -> World {
    (world.controller.node.has_job, world.faults) = (true, vec![RAIL]);
    world.run(15);
    assert_eq!(world.record(), "ALLOCATED+FAIL | nodegate: rdma: down | ");
    world
}

#[test]
fn a_failed_epilog_on_top_of_our_drain_waits_for_a_person_even_after_a_reboot() {
    on_each_release(|world| {
        let mut world = busy_and_drained(world);
        world.controller.fail_epilog();
        world.faults.clear();
        world.run(200);
        assert!(world.record().starts_with("IDLE+DRAIN | Drained by Slurm"), "{}", world.record());
        world.power_cycle(5);
        world.run(200);
        assert!(world.controller.node.is_drained && world.is_at_rest());
    });
}

#[test]
fn a_drain_of_slurms_under_the_reason_that_24_11_leaves_behind_is_not_ours() {
    for is_resumed_by_hand in [false, true] {
        let mut world = drained();
        (world.controller.version, world.faults) = (VERSIONS[1], Vec::new());
        world.run(2);
        if is_resumed_by_hand {
            world.operator(SetState::Resume, None);
        }
        world.run(80);
        world.controller.fail_epilog();
        world.power_cycle(5);
        world.run(30);
        fails_and_recovers(&mut world);
        assert!(world.controller.node.is_drained);
    }
}

#[test]
fn a_busy_node_is_plainly_drained_once_its_jobs_have_ended() {
    let mut world = busy_and_drained(watched(WatchPolicy::Drain, None));
    world.controller.node.has_job = false;
    world.run(12);
    assert_eq!((&*world.record(), world.state().record.drains), (DRAINED, 1));
}

#[test]
fn our_fail_does_not_outlast_an_operators_reboot() {
    on_each_release(|world| {
        let mut world = busy_and_drained(world);
        world.controller.reboot(true, None, Some("firmware"));
        world.run(12);
        (world.controller.node.has_job, world.faults) = (false, Vec::new());
        world.run(60);
        assert!(world.controller.is_schedulable(), "{}", world.record());
    });
}

#[test]
fn a_crash_with_jobs_under_our_drain_waits_for_a_person() {
    let mut world = busy_and_drained(watched(WatchPolicy::Drain, None));
    world.faults.clear();
    world.power_cycle(5);
    world.run(200);
    assert!(
        world.controller.node.reason.ends_with("; unexpectedly rebooted"),
        "{}",
        world.record()
    );
}

#[test]
fn an_operators_words_stay_even_if_they_are_slurms_or_ours() {
    for words in [
        "reboot requested",
        "Reboot ASAP",
        "Not responding",
        "nodegate: ada has it",
        "nodegate: rdma: down, see ticket 7",
    ] {
        for state in [SetState::Down, SetState::Drain] {
            for mut world in [watched(WatchPolicy::Drain, None), drained()] {
                world.operator(state, Some(words));
                let kept = world.record().replacen("| nodegate:", "| operator: nodegate:", 1);
                fails_and_recovers(&mut world);
                assert_eq!(world.record(), kept);
            }
        }
    }
}

#[test]
fn slurms_down_for_silence_stays_unless_slurm_would_lift_it_too() {
    for (return_to_service, is_on_top) in [(0, false), (0, true), (1, false), (1, true)] {
        on_each_release(|mut world| {
            world.controller.return_to_service = return_to_service;
            world.faults = Vec::from_iter(is_on_top.then_some(RAIL));
            world.run(15);
            world.stop_unit();
            world.run(200);
            world.start_unit();
            fails_and_recovers(&mut world);
            match return_to_service {
                0 => assert_eq!(world.record(), "DOWN | Not responding | "),
                _ => assert!(world.controller.is_schedulable(), "{}", world.record()),
            }
        });
    }
}

#[test]
fn a_checks_words_cannot_pass_for_slurms() {
    for message in [
        "a :  : reboot complete",
        ": reboot timed out",
        "a : Not responding ",
        "a; unexpectedly rebooted",
    ] {
        let mut world = watched(WatchPolicy::Drain, None);
        world.message = message;
        fails_and_recovers(&mut world);
        assert_eq!((&*world.record(), world.writes.len()), (CLEAN, 2));
    }
}
