//! A slurmd that exits or does not register, as docs/watch.md describes it.

use super::checks::RAIL;
use super::in_service::{CLEAN, DRAINED, drained, watched};
use super::world::{Service, World};
use crate::config::WatchPolicy;

const GONE: &str = "IDLE+NOT_RESPONDING |  | nodegate: slurmd: slurmd is not running";

fn starts(world: &World) -> usize {
    world.log.iter().filter(|line| line.contains("starting slurmd.service")).count()
}

#[test]
fn one_that_keeps_exiting_costs_one_write_and_few_starts_and_returns_without_a_settle_time() {
    let mut world = watched(WatchPolicy::Drain, None);
    (world.slurmd_exits, world.controller.return_to_service) = (true, 1);
    world.kill_slurmd();
    world.run(35);
    assert_eq!((&*world.record(), world.writes.len()), (GONE, 1));
    assert!(!world.status().is_ready());
    assert!((3..=5).contains(&starts(&world)), "{:#?}", world.log);
    world.slurmd_exits = false;
    world.run(80);
    assert_eq!(world.record(), CLEAN);
    assert!(world.status().is_ready() && world.is_at_rest());
}

#[test]
fn one_that_exits_at_its_first_start_is_followed_under_every_policy() {
    for policy in [WatchPolicy::Boot, WatchPolicy::Report, WatchPolicy::Drain] {
        let mut world = World::new(0);
        (world.watch_options.policy, world.slurmd_exits) = (policy, true);
        world.restart_with(&[]);
        world.run(20);
        assert_eq!((&*world.record(), world.status().is_ready()), (GONE, false));
        world.slurmd_exits = false;
        world.run(60);
        assert_eq!((&*world.record(), world.status().is_ready()), (CLEAN, true));
    }
}

#[test]
fn it_is_started_again_under_a_drain_which_stays() {
    let mut world = drained();
    world.kill_slurmd();
    world.run(20);
    assert!(world.has_slurmd() && world.faults == [RAIL]);
    assert_eq!(world.record(), DRAINED);
}

#[test]
fn a_node_is_not_ready_until_slurmd_has_registered_once() {
    let mut world = World::new(0);
    world.watch_options.policy = WatchPolicy::Drain;
    world.set_service(Service::Stopped);
    world.restart_with(&[]);
    world.run(20);
    assert!(world.status().is_ready());
    world.run(40);
    assert!(world.status().summary.contains("slurmd has not registered"), "{:#?}", world.log);
    world.set_service(Service::Serves);
    world.run(60);
    assert_eq!((&*world.record(), world.status().is_ready()), (CLEAN, true));
    world.set_service(Service::Stopped);
    world.kill_nodegate();
    world.run(100);
    assert!(world.status().is_ready());
}
