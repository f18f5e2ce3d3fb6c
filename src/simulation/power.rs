//! Power saving, and a node that nodegate keeps out of service.

use super::checks::{GRES, RAIL};
use super::power_save::Power;
use super::slurmctld::{SetState, VERSIONS};
use super::world::World;

const CAUSE: &str = "nodegate: rdma: down";

/// Drained by the hold, and idle for about half a minute.
fn drained(suspend_time: u64) -> World {
    let mut world = World::new(0);
    world.controller.suspend_time = Some(suspend_time);
    world.restart_with(&[RAIL]);
    world.run(30);
    assert_eq!(world.record(), format!("IDLE+DRAIN | {CAUSE} | "));
    world
}

fn can_be_powered_up(world: &World) -> bool {
    let node = &world.controller.node;
    world.is_off() && node.power == Power::Off && node.is_in_service()
}

#[test]
fn a_node_whose_power_is_cut_at_suspend_time_is_held_at_its_next_boot() {
    for version in VERSIONS {
        let mut world = drained(120);
        world.controller.version = version;
        while !world.is_off() {
            assert!(!world.controller.is_schedulable());
            world.tick();
        }
        assert!(world.now >= world.controller.node.last_busy + 120 - 15);
        world.run(40);
        assert!(can_be_powered_up(&world), "{}", world.record());
        assert_eq!(world.comment(), CAUSE.as_bytes());

        world.controller.allocate();
        world.run(45);
        assert!(world.is_holding() && !world.has_slurmd());
        world.faults.clear();
        world.run(30);
        assert!(world.record().starts_with("ALLOCATED | ") && world.comment().is_empty());
    }
}

#[test]
fn the_read_interval_of_a_large_cluster_does_not_miss_the_time() {
    let mut world = World::new(0);
    (world.node_count, world.controller.suspend_time) = (50_000, Some(100));
    world.restart_with(&[RAIL]);
    world.run(150);
    assert!(can_be_powered_up(&world), "{}", world.record());
}

#[test]
fn a_hold_that_goes_on_after_its_drain_does_the_same() {
    let mut world = World::new(0);
    world.controller.suspend_time = Some(80);
    world.restart_with(&[GRES]);
    world.run(40);
    assert!(world.is_holding() && world.controller.node.is_drained);
    world.run(80);
    assert!(can_be_powered_up(&world), "{}", world.record());
}

#[test]
fn a_suspension_that_comes_first_is_mended_when_slurmd_stops() {
    for is_down in [false, true] {
        let mut world = drained(120);
        (world.is_spared, world.shutdown_time) = (true, Some(1));
        world.controller.return_to_service = 1;
        world.controller.node.is_down = is_down;
        while !world.is_off() {
            world.tick();
        }
        assert!(matches!(world.controller.node.power, Power::GoingDown(_)));
        world.run(40);
        assert!(can_be_powered_up(&world), "{}", world.record());
    }
}

#[test]
fn a_node_that_slurm_spares_is_not_powered_down() {
    let mut world = drained(120);
    world.is_spared = true;
    world.run(80);
    assert!(world.writes.iter().all(|write| !write.after.is_to_power_down));
}

#[test]
fn an_operators_drain_and_a_crash_outlast_a_suspension() {
    let mut taken_over = drained(120);
    taken_over.operator(SetState::Drain, Some("fan"));
    let mut crashed = World::crashed_and_drained();
    crashed.controller.suspend_time = Some(120);
    for mut world in [taken_over, crashed] {
        world.shutdown_time = Some(20);
        let reason = world.controller.node.reason.clone();
        world.run(200);
        assert!(world.is_off() && world.controller.node.is_drained);
        assert_eq!(world.controller.node.reason, reason);
    }
}

#[test]
fn an_operators_power_down_takes_the_drain_of_a_node_with_a_job_away() {
    let mut world = World::new(0);
    world.controller.suspend_time = Some(3600);
    world.controller.allocate();
    world.restart_with(&[RAIL]);
    world.run(30);
    assert!(world.controller.node.is_failing);
    world.operator(SetState::PowerDown, None);
    world.run(15);
    world.controller.node.has_job = false;
    world.run(40);
    assert!(can_be_powered_up(&world), "{}", world.record());
}
