//! A node that goes bad after its boot, as docs/watch.md describes it.

use std::time::Duration;

use super::checks::{GRES, MARKER, MOUNT, RAIL};
use super::disk::Room;
use super::slurmctld::SetState;
use super::world::{Service, World};
use crate::config::{OnTimeout, WatchPolicy};
use crate::store::State;

pub(super) const DRAINED: &str = "IDLE+DRAIN | nodegate: rdma: down | ";
pub(super) const CLEAN: &str = "IDLE |  | ";

fn is_watched(world: &World) -> bool {
    world.state().watch.is_some_and(|watch| watch.policy.is_some())
}

pub(super) fn watched(policy: WatchPolicy, health_check_interval: Option<u64>) -> World {
    let mut world = World::new(0);
    (world.watch_options.policy, world.health_check_interval) = (policy, health_check_interval);
    world.restart_with(&[]);
    world.run(30);
    assert!(is_watched(&world), "{:#?}", world.log);
    world.reads = 0;
    world
}

pub(super) fn drained() -> World {
    let mut world = watched(WatchPolicy::Drain, None);
    world.faults = vec![RAIL];
    world.run(11);
    assert_eq!(world.record(), DRAINED);
    world
}

pub(super) fn with_and_without_a_daemon(test: impl Fn(World)) {
    [None, Some(5)].into_iter().for_each(|interval| test(watched(WatchPolicy::Drain, interval)));
}

#[test]
fn a_fault_drains_after_the_grace_and_returns_after_the_settle_time_with_two_writes() {
    with_and_without_a_daemon(|mut world| {
        world.faults = vec![RAIL];
        world.run(10);
        assert_eq!(world.record(), CLEAN);
        world.run(6);
        assert_eq!(world.record(), DRAINED);
        world.faults.clear();
        world.run(60);
        assert_eq!(world.record(), DRAINED);
        world.run(10);
        assert_eq!((&*world.record(), world.writes.len()), (CLEAN, 2));
        let State { record, ledger, .. } = world.state();
        assert_eq!((record.drains, ledger.relapses, record.is_drained), (1, 0, false));
    });
}

#[test]
fn a_warning_that_comes_during_a_call_reaches_the_comment() {
    for seed in 0..40 {
        let mut world = World::new(seed);
        (world.watch_options.policy, world.watch_options.grace) =
            (WatchPolicy::Drain, Duration::from_secs(seed % 4));
        world.restart_with(&[]);
        world.run(30);
        world.max_delay = 4;
        world.kill_nodegate();
        world.run(seed / 4);
        world.workerless = vec![MOUNT];
        world.run(60);
        let comment = world.record();
        assert!(comment.contains("mount: nodegate cannot run"), "{seed}: {comment}");
    }
}

#[test]
fn a_rail_that_is_down_eight_seconds_of_every_ten_is_drained_once_and_stays_so() {
    let mut world = watched(WatchPolicy::Drain, None);
    world.watch_options.flaps = crate::config::WatchOptions::default().flaps;
    world.run(15);
    let is_drained = (0..60).map(|_| {
        world.faults = vec![RAIL];
        world.run(8);
        world.faults.clear();
        world.run(2);
        world.controller.node.is_drained
    });
    assert_eq!(Vec::from_iter(is_drained), [&[false; 2][..], &[true; 58]].concat());
    assert_eq!(world.writes.len(), 1);
}

#[test]
fn a_healthy_node_makes_no_call_and_nor_does_a_blip_or_a_fault_of_slurms_files() {
    with_and_without_a_daemon(|mut world| {
        for _ in 0..100 {
            world.faults = vec![RAIL, GRES];
            world.run(9);
            world.faults = vec![GRES];
            world.run(6);
        }
        assert_eq!((world.reads, world.writes.len()), (0, 0));
        assert_eq!(world.state().ledger.changes.len(), 32);
    });
}

#[test]
fn a_node_that_flaps_for_an_hour_makes_fewer_than_ten_writes() {
    for (down, up) in [11, 20, 45, 100]
        .into_iter()
        .flat_map(|down| [1, 15, 59, 65, 125, 250, 490, 970].map(|up| (down, up)))
    {
        let mut world = watched(WatchPolicy::Drain, None);
        for second in 0..3600 {
            let phase = second % (down + up);
            world.faults = if phase < down { vec![RAIL] } else { Vec::new() };
            world.message = if second / 7 % 2 == 0 { "down" } else { "training" };
            world.tick();
        }
        assert!((1..10).contains(&world.writes.len()), "{down} {up}: {}", world.writes.len());
    }
}

#[test]
fn the_reason_takes_up_a_new_check_at_once_and_new_words_once_they_last() {
    let mut world = drained();
    world.message = "training";
    world.run(25);
    assert_eq!(world.record(), DRAINED);
    world.run(20);
    assert!(world.record().contains("rdma: training"));
    world.faults.push(MOUNT);
    world.run(12);
    assert!(world.record().contains("rdma, mount: training; mount: training"));
}

#[test]
fn report_only_writes_the_comment() {
    let mut world = watched(WatchPolicy::Report, None);
    world.controller.node.comment = b"rack 4".to_vec();
    world.faults = vec![RAIL];
    world.run(100);
    assert_eq!(world.record(), "IDLE |  | nodegate: rdma: down | rack 4");
    world.faults.clear();
    world.run(80);
    assert_eq!((&*world.record(), world.writes.len()), ("IDLE |  | rack 4", 2));
    assert!(world.is_at_rest());
}

#[test]
fn an_operators_drain_stays_and_a_resume_holds_only_once_the_node_passes() {
    let mut world = watched(WatchPolicy::Drain, None);
    world.operator(SetState::Drain, Some("fan"));
    world.faults = vec![RAIL];
    world.run(30);
    assert_eq!(world.record(), "IDLE+DRAIN | fan | nodegate: rdma: down");
    world.operator(SetState::Resume, None);
    world.run(12);
    assert_eq!(world.record(), DRAINED);
    world.faults.clear();
    world.run(2);
    world.operator(SetState::Resume, None);
    world.run(30);
    assert_eq!(world.record(), CLEAN);
    assert!(world.is_at_rest());
}

#[test]
fn a_fault_that_came_and_went_during_an_outage_of_the_controller_drains_nothing() {
    let mut world = watched(WatchPolicy::Drain, None);
    world.set_service(Service::Stopped);
    world.faults = vec![RAIL];
    world.run(30);
    world.faults.clear();
    world.run(2);
    world.set_service(Service::Serves);
    world.run(100);
    assert!(world.writes.is_empty() && world.is_at_rest());
}

#[test]
fn a_restart_keeps_the_drain_and_the_settle_time() {
    for restart in [World::kill_nodegate, |world: &mut World| world.restart_with(&[])] {
        let mut world = drained();
        world.faults.clear();
        world.run(30);
        restart(&mut world);
        world.run(25);
        assert_eq!(world.record(), DRAINED);
        world.run(10);
        assert_eq!((&*world.record(), world.writes.len()), (CLEAN, 2));
    }
}

#[test]
fn a_node_that_the_hold_drained_returns_at_once_and_is_then_watched() {
    let mut world = World::new(0);
    world.watch_options.policy = WatchPolicy::Drain;
    world.restart_with(&[RAIL]);
    world.run(30);
    assert!(!is_watched(&world));
    world.faults.clear();
    world.run(15);
    assert_eq!(world.record(), CLEAN);
    world.faults = vec![RAIL];
    world.run(12);
    assert_eq!(world.record(), DRAINED);
}

#[test]
fn a_node_that_was_let_start_unready_is_watched_too() {
    let mut world = World::new(0);
    (world.watch_options.policy, world.policy.on_timeout) =
        (WatchPolicy::Drain, OnTimeout::Proceed);
    world.restart_with(&[RAIL]);
    world.run(40);
    assert_eq!(world.record(), DRAINED);
}

#[test]
fn going_back_to_boot_leaves_no_drain_behind() {
    let mut world = drained();
    world.watch_options.policy = WatchPolicy::Boot;
    world.watch_options.settle = Duration::from_secs(86_400);
    world.run(30);
    assert_eq!(world.record(), DRAINED);
    world.cure();
    assert_eq!((&*world.record(), is_watched(&world)), (CLEAN, false));
}

#[test]
fn a_return_that_the_controller_loses_is_made_again() {
    with_and_without_a_daemon(|mut world| {
        world.faults = vec![RAIL];
        world.run(20);
        world.faults.clear();
        while world.controller.node.is_drained {
            world.controller.save();
            world.tick();
        }
        world.set_service(Service::Stopped);
        world.set_service(Service::Serves);
        assert!(world.controller.node.is_drained);
        world.run(60);
        assert_eq!(world.record(), CLEAN);
    });
}

#[test]
fn a_drain_from_a_hold_without_a_status_waits_for_the_boots_own_checks() {
    let mut world = World::new(0);
    world.watch_options.policy = WatchPolicy::Drain;
    world.lose_store(Room::ReadOnly);
    world.restart_with(&[MARKER]);
    world.run(200);
    assert!(world.controller.node.is_drained && !is_watched(&world));
}
