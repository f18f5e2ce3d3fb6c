//! `nodegate release`, and the file `disable`.

use std::time::Duration;

use super::checks::{MOUNT, MUNGE, RAIL};
use super::slurmctld::SetState;
use super::world::{Service, World};
use crate::Decision;
use crate::config::{OnTimeout, WatchPolicy};
use crate::record::marks;

fn held(policy: WatchPolicy) -> World {
    let mut world = World::new(0);
    (world.policy.timeout, world.watch_options.policy) = (Duration::from_secs(600), policy);
    world.controller.node.comment = b"rack 4".to_vec();
    world.restart_with(&[RAIL]);
    world.run(15);
    world
}

/// The comment of a node that serves although this check fails.
fn warning(check: &str) -> String {
    format!("nodegate: {check}: let through: down (only a warning)")
}

fn let_through(check: &str) -> String {
    format!("IDLE |  | {} | rack 4", warning(check))
}

fn released_by(world: &World) -> Option<String> {
    world.status().released_by().map(Into::into)
}

#[test]
fn the_comment_of_a_hold_says_when_it_began_and_that_costs_no_write() {
    let mut world = held(WatchPolicy::Boot);
    let (_, since) = marks::in_comment(&world.controller.node.comment).unwrap();
    assert_eq!(since, Some(Duration::from_secs(world.now - 15)));
    world.booted_at += 1;
    world.run(60);
    assert_eq!(world.writes.len(), 1);
}

#[test]
fn a_release_ends_a_hold_under_any_policy() {
    for on_timeout in [OnTimeout::Drain, OnTimeout::Hold] {
        let mut world = held(WatchPolicy::Boot);
        (world.policy.on_timeout, world.policy.timeout) = (on_timeout, Duration::from_secs(5));
        world.restart_with(&[MUNGE]);
        world.run(30);
        world.release();
        world.run(12);
        assert_eq!(
            (world.decision, released_by(&world)),
            (Some(Decision::Proceeded), Some("ada".into()))
        );
        world.run(60);
        assert_eq!((world.record(), world.is_over()), (let_through("munge"), true));
    }
}

#[test]
fn a_release_lifts_our_drain_even_after_a_crash_but_not_an_operators() {
    for mut world in [World::drained_for(&[RAIL]), World::crashed_and_drained()] {
        world.release();
        world.run(60);
        assert_eq!(
            (world.record(), world.is_over()),
            (format!("IDLE |  | {}", warning("rdma")), true)
        );
        assert_eq!(released_by(&world), Some("ada".into()));
    }
    let mut world = held(WatchPolicy::Boot);
    world.operator(SetState::Drain, Some("fan"));
    world.release();
    world.run(60);
    let record = format!("IDLE+DRAIN | fan | {} | rack 4", warning("rdma"));
    assert_eq!((world.record(), world.has_slurmd()), (record, true));
}

#[test]
fn a_released_check_drains_again_only_after_it_has_passed() {
    let mut world = held(WatchPolicy::Drain);
    for _ in 0..2 {
        world.release();
        world.run(300);
        assert_eq!((world.record(), world.is_at_rest()), (let_through("rdma"), true));
        world.faults.push(MOUNT);
        world.run(15);
        assert_eq!(world.record(), "IDLE+DRAIN | nodegate: mount: down | rack 4");
        world.faults.clear();
        world.run(1000);
        world.faults = vec![RAIL];
        world.run(15);
        assert_eq!(world.record(), "IDLE+DRAIN | nodegate: rdma: down | rack 4");
    }
}

#[test]
fn a_release_that_nothing_read_does_not_release_the_next_boot() {
    let mut world = held(WatchPolicy::Boot);
    world.power_cycle(40);
    world.release();
    world.run(70);
    assert!(world.is_holding() && world.record().contains("nodegate: rdma: down | rack 4"));
}

#[test]
fn disable_ends_a_hold_and_takes_its_comment_back() {
    let mut world = held(WatchPolicy::Drain);
    world.is_disabled = true;
    world.run(10);
    assert_eq!((world.decision, world.is_over()), (Some(Decision::Exempt), true));
    assert_eq!(world.record(), "IDLE |  | rack 4");
}

#[test]
fn disable_leaves_no_drain_of_ours_behind() {
    let mut without_controller = super::in_service::drained();
    without_controller.controller.save();
    without_controller.set_service(Service::Stopped);
    let mut rebooted = World::drained_for(&[RAIL]);
    rebooted.power_cycle(5);
    let held_and_drained = World::drained_for(&[MUNGE]);
    for mut world in [World::drained_for(&[RAIL]), held_and_drained, without_controller, rebooted] {
        (world.is_disabled, world.controller.return_to_service) = (true, 2);
        world.run(60);
        world.set_service(Service::Serves);
        world.run(20);
        assert_eq!((&*world.record(), world.is_over()), ("IDLE |  | ", true));
    }
}

#[test]
fn disable_leaves_a_crash_and_an_operators_drain_for_a_person() {
    let mut drained_twice = World::drained_for(&[RAIL]);
    drained_twice.operator(SetState::Drain, Some("fan"));
    let crashed = World::crashed_and_drained();
    for (mut world, reason) in [(crashed, "Node unexpectedly rebooted"), (drained_twice, "fan")] {
        world.is_disabled = true;
        world.run(20);
        let node = &world.controller.node;
        assert_eq!((&*node.reason, node.is_in_service(), world.is_over()), (reason, false, true));
    }
}

#[test]
fn an_old_release_does_not_lift_a_later_drain() {
    let mut world = held(WatchPolicy::Drain);
    world.release();
    world.run(60);
    world.faults = vec![MOUNT];
    world.run(15);
    world.watch_options.policy = WatchPolicy::Boot;
    world.run(120);
    assert_eq!(world.record(), "IDLE+DRAIN | nodegate: mount: down | rack 4");
}

#[test]
fn a_release_that_lands_after_the_cure_does_not_excuse_a_later_fault() {
    for is_written_after_the_new_drain in [false, true] {
        let mut world = super::in_service::drained();
        let read_at = world.now;
        world.faults.clear();
        world.run(100);
        world.faults = vec![RAIL];
        world.run(if is_written_after_the_new_drain { 20 } else { 0 });
        world.release_as_of(read_at);
        world.run(60);
        assert_eq!((&*world.record(), released_by(&world)), (super::in_service::DRAINED, None));
    }
}

#[test]
fn a_release_does_not_excuse_a_fault_that_came_while_it_was_written() {
    let mut world = held(WatchPolicy::Drain);
    let read_at = world.now;
    world.run(5);
    world.faults.push(MOUNT);
    world.run(1);
    world.release_as_of(read_at);
    world.run(30);
    assert!(world.is_holding() && world.record().contains("nodegate: mount: down |"));
    world.faults = vec![RAIL];
    world.run(60);
    assert_eq!((world.record(), world.decision), (let_through("rdma"), Some(Decision::Proceeded)));
    assert!(!world.status().is_ready());
}

#[test]
fn a_release_does_not_let_a_registration_lift_an_operators_down() {
    let mut world = held(WatchPolicy::Boot);
    world.controller.return_to_service = 2;
    world.release();
    world.operator(SetState::Down, Some("bad DIMM"));
    world.run(60);
    assert!(world.is_holding() && world.controller.node.reason == "bad DIMM");
}
