//! A fault that has been seen is kept, and trouble of nodegate's own is not the node's.

use super::checks::{CUSTOM, GUESS, MOUNT, RAIL};
use super::disk::Room;
use super::in_service::{CLEAN, DRAINED, drained, watched, with_and_without_a_daemon};
use super::world::{ConfigFile, World};
use crate::config::WatchPolicy;
use crate::watch::Duty;
use crate::{CustomCheck, Decision, Finding, Recovery};

const LOST: &str = "IDLE+DRAIN | nodegate: network: down | ";

#[test]
fn a_config_that_is_gone_empty_or_mistyped_ends_no_fault_and_no_watch() {
    for file in [ConfigFile::Gone, ConfigFile::Empty, ConfigFile::Mistyped] {
        with_and_without_a_daemon(|mut world| {
            world.faults = vec![RAIL];
            world.run(20);
            world.config_file = file;
            world.run(100);
            world.kill_nodegate();
            world.run(100);
            assert_eq!(world.record(), DRAINED);
            assert!(world.status().warnings.concat().contains("the last good configuration"));
            world.faults = vec![MOUNT];
            world.run(200);
            assert_eq!(world.record(), "IDLE+DRAIN | nodegate: mount: down | ");
        });
    }
}

#[test]
fn an_edit_that_drops_the_check_ends_its_fault() {
    with_and_without_a_daemon(|mut world| {
        world.faults = vec![RAIL];
        world.run(20);
        world.dropped = vec![RAIL];
        world.run(80);
        assert_eq!(world.record(), CLEAN);
    });
}

#[test]
fn recover_goes_by_what_has_worked_and_by_the_settle_time() {
    let mut world = watched(WatchPolicy::Drain, None);
    world.faults = vec![GUESS];
    world.run(15);
    world.duty = Duty::RECOVER;
    world.kill_nodegate();
    world.run(200);
    assert_eq!(world.record(), LOST);
    world.faults.clear();
    world.run(55);
    assert_eq!(world.record(), LOST);
    world.run(10);
    assert_eq!((&*world.record(), world.is_over()), (CLEAN, true));
}

#[test]
fn only_the_program_that_has_a_custom_check_can_end_its_fault() {
    let program = Recovery::new().check(CustomCheck::new("custom", |_| Finding::ready("")));
    for interval in [None, Some(5)] {
        let mut world = World::new(0);
        (world.watch_options.policy, world.program) = (WatchPolicy::Drain, program.clone());
        world.restart_with(&[CUSTOM]);
        world.run(30);
        (world.program, world.health_check_interval) = (Recovery::new(), interval);
        world.kill_nodegate();
        world.faults.clear();
        world.start_command(Duty::RECOVER);
        world.run(300);
        assert_eq!(world.record(), "IDLE+DRAIN | nodegate: custom: down | ");
        assert_eq!(world.status().summary, "custom: down");
        (world.program, world.health_check_interval) = (program.clone(), None);
        world.restart_with(&[]);
        world.run(80);
        assert_eq!(world.record(), CLEAN);
    }
}

#[test]
fn a_full_or_read_only_run_changes_nothing_across_restarts_and_a_release() {
    for room in [Room::Full, Room::ReadOnly] {
        for interval in [None, Some(5)] {
            let mut world = World::new(0);
            (world.watch_options.policy, world.health_check_interval) =
                (WatchPolicy::Drain, interval);
            world.disk.run.set(room);
            world.restart_with(&[]);
            world.run(30);
            world.faults = vec![GUESS];
            world.run(20);
            world.kill_nodegate();
            world.run(100);
            assert_eq!(world.record(), LOST);
            world.release();
            world.run(30);
            world.kill_nodegate();
            world.run(100);
            let warned = "IDLE |  | nodegate: network: let through: down (only a warning)";
            assert_eq!((&*world.record(), world.status().is_ready()), (warned, false));
        }
    }
}

#[test]
fn a_watch_goes_on_from_memory_when_the_store_fills_during_the_hold() {
    let mut world = World::new(0);
    world.watch_options.policy = WatchPolicy::Drain;
    world.restart_with(&[MOUNT]);
    world.run(5);
    world.lose_store(Room::Full);
    world.faults.clear();
    world.run(60);
    world.faults = vec![RAIL];
    world.run(15);
    assert_eq!(
        world.controller.node.reason,
        "nodegate: rdma: down (nodegate cannot save its state)"
    );
    world.lose_store(Room::Free);
    world.run(15);
    assert_eq!((&*world.record(), world.status().is_ready()), (DRAINED, false));
}

#[test]
fn health_checks_drain_and_return_a_node_with_no_store_at_all() {
    let mut world = World::new(0);
    (world.watch_options.policy, world.health_check_interval) = (WatchPolicy::Drain, Some(5));
    world.lose_store(Room::ReadOnly);
    world.restart_with(&[]);
    world.run(30);
    world.faults = vec![RAIL];
    world.run(100);
    assert!(world.controller.node.is_drained);
    world.faults.clear();
    world.run(20);
    assert_eq!(world.record(), CLEAN);
}

#[test]
fn a_status_file_that_is_lost_or_damaged_is_written_again_from_memory() {
    for damage in [
        |world: &World| world.disk.empty_run(),
        |world: &World| world.disk.put("/run/nodegate/status.json", "{"),
    ] {
        let mut world = watched(WatchPolicy::Drain, None);
        world.faults = vec![GUESS];
        world.run(15);
        damage(&world);
        world.run(2);
        world.kill_nodegate();
        world.run(200);
        assert_eq!(world.record(), LOST);
    }
}

#[test]
fn a_check_that_cannot_run_neither_drains_nor_returns() {
    let mut world = drained();
    (world.workerless, world.faults) = (vec![RAIL], Vec::new());
    world.run(300);
    assert_eq!(world.record(), DRAINED);
    world.workerless.clear();
    world.run(80);
    assert_eq!(world.record(), CLEAN);
    world.disk.is_exhausted.set(true);
    world.faults = vec![RAIL];
    world.run(300);
    assert!(
        world
            .record()
            .starts_with("IDLE |  | nodegate: rdma, mount, command, network: nodegate cannot")
    );
    world.disk.is_exhausted.set(false);
    world.run(15);
    assert_eq!(world.record(), DRAINED);
}

#[test]
fn a_check_that_cannot_run_at_boot_drains_nothing_at_the_deadline() {
    let mut world = World::new(0);
    world.workerless = vec![RAIL];
    world.restart_with(&[]);
    world.run(30);
    let warned = "IDLE |  | nodegate: rdma: nodegate cannot run this check now (only a warning)";
    assert_eq!((&*world.record(), world.decision), (warned, Some(Decision::Proceeded)));
    assert!(!world.status().is_ready());
    (world.workerless, world.faults) = (Vec::new(), vec![RAIL]);
    world.run(30);
    assert_eq!(world.record(), DRAINED);
}

#[test]
fn a_check_that_cannot_run_at_a_restart_drains_no_busy_node() {
    let mut world = World::new(0);
    (world.workerless, world.controller.node.has_job) = (vec![RAIL], true);
    world.restart_with(&[]);
    world.run(30);
    assert!(world.has_slurmd() && world.controller.node.is_in_service(), "{}", world.record());
}

#[test]
fn a_later_hold_starts_slurmd_at_once_under_the_watchs_drain_and_does_not_lift_it() {
    for faults in [&[GUESS][..], &[]] {
        let mut world = watched(WatchPolicy::Drain, None);
        world.faults = vec![GUESS];
        world.run(15);
        world.is_released = false;
        world.restart_with(faults);
        world.run(10);
        assert_eq!((&*world.record(), world.has_slurmd()), (LOST, true));
        world.faults.clear();
        world.run(80);
        assert_eq!(world.record(), CLEAN);
    }
}

#[test]
fn a_hold_that_regains_its_store_knows_the_reasons_of_the_watch_that_started_it() {
    for seed in 0..10 {
        let mut world = World::new(seed);
        (world.watch_options.policy, world.policy.timeout) =
            (WatchPolicy::Drain, std::time::Duration::from_secs(150));
        world.lose_store(Room::Full);
        world.restart_with(&[RAIL]);
        world.run(14);
        world.kill_nodegate();
        world.run(8);
        world.release();
        world.lose_store(Room::Free);
        world.run(30);
        world.faults.clear();
        world.run(200);
        assert!(world.controller.is_schedulable(), "{}\n{:#?}", world.record(), world.log);
    }
}
