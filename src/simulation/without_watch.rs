//! The process that a hook leaves behind is all that can return a node which has no watch.

use std::time::Duration;

use super::at_job::hooked;
use super::checks::{BURN, MOUNT, RAIL};
use super::disk::Room;
use super::hooks::EndedHook;
use super::slurmctld::SetState;
use super::world::{Service, World};
use crate::config::WatchPolicy;

fn unwatched() -> World {
    let world = hooked(WatchPolicy::Boot, None);
    assert!(world.is_over());
    world
}

#[test]
fn the_node_returns_from_a_prolog_error_that_our_hook_has_caused() {
    let mut world = unwatched();
    world.controller.save();
    world.set_service(Service::Stopped);
    world.refuse_job(RAIL);
    world.set_service(Service::Serves);
    world.run(60);
    assert_eq!(world.record(), "IDLE+DRAIN | Prolog error | ");
    world.expect_return();
}

#[test]
fn our_comment_beside_an_operators_drain_goes_with_the_fault() {
    let mut world = unwatched();
    world.operator(SetState::Drain, Some("fan"));
    world.refuse_job(RAIL);
    world.run(60);
    assert_eq!(world.record(), "IDLE+DRAIN | fan | nodegate: rdma: down [at the start of job 1]");
    world.faults.clear();
    world.run(60);
    assert_eq!((&*world.record(), world.jobs.are_over()), ("IDLE+DRAIN | fan | ", true));
}

#[test]
fn a_return_that_the_controller_loses_is_made_again() {
    let mut world = unwatched();
    world.refuse_job(RAIL);
    world.faults.clear();
    assert!((0..60).any(|_| {
        world.controller.save();
        world.tick();
        !world.controller.node.is_out()
    }));
    world.set_service(Service::Stopped);
    world.set_service(Service::Serves);
    assert!(world.controller.node.is_out());
    world.expect_return();
}

#[test]
fn hooks_that_take_over_from_each_other_wait_for_the_drain_only_once() {
    let mut world = unwatched();
    world.set_service(Service::Stopped);
    world.faults = vec![RAIL];
    for _ in 0..4 {
        world.send_job(false);
        world.tick();
    }
    world.run(30);
    let is_refusal = |hook: &&EndedHook| hook.has_fault();
    assert_eq!(world.jobs.ended_hooks.iter().filter(is_refusal).count(), 4);
    assert_eq!(world.state().ledger.catches.at_start, 4);
}

#[test]
fn a_node_that_was_resumed_with_a_failed_load_test_is_tested_after_its_next_job() {
    let mut world = hooked(WatchPolicy::Boot, Some(Duration::ZERO));
    world.faults = vec![BURN];
    for _ in 0..2 {
        assert!(!world.start_job().has_fault());
        world.end_job();
        assert!(world.next_hook().has_fault() && world.controller.node.is_out());
        world.operator(SetState::Resume, None);
        world.run(30);
    }
}

#[test]
fn the_node_returns_although_descriptors_ran_out_as_its_checks_were_to_start() {
    let mut world = unwatched();
    world.faults = vec![RAIL];
    assert!(world.start_job().has_fault());
    world.tick();
    world.disk.is_exhausted.set(true);
    world.run(30);
    world.disk.is_exhausted.set(false);
    world.expect_return();
}

#[test]
fn a_process_that_could_not_save_its_state_knows_the_reason_of_a_later_hook() {
    let mut world = unwatched();
    world.lose_store(Room::ReadOnly);
    world.refuse_job(RAIL);
    world.run(20);
    world.disk.run.set(Room::Free);
    world.refuse_job(MOUNT);
    world.expect_return();
}
