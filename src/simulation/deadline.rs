//! The `drain` policy and the table of its exceptions in docs/boot.md. The row for power saving is
//! in `record::tests`.

use super::checks::{BROKEN, GRES, RAIL};
use super::disk::Room;
use super::slurmctld::{NextState, SetState, VERSIONS};
use super::world::{Files, World};
use crate::Decision;
use crate::config::OnTimeout;

const DRAINED: &str = "IDLE+DRAIN | nodegate: rdma: down | ";

/// After `scontrol reboot`, the node has come back with a rail down.
pub(super) fn rebooted(mut world: World, next_state: Option<NextState>) -> World {
    world.faults = vec![RAIL];
    world.controller.reboot(false, next_state, None);
    world.run(17);
    world
}

#[test]
fn a_late_node_is_marked_then_drained_then_returned() {
    let mut world = World::new(0);
    world.controller.node.comment = b"rack".to_vec();
    world.restart_with(&[RAIL]);
    world.run(19);
    assert_eq!(world.record(), "IDLE+NOT_RESPONDING |  | nodegate: rdma: down | rack");
    world.run(3);
    assert_eq!(
        (world.record(), world.decision),
        (format!("{DRAINED}rack"), Some(Decision::Drained))
    );
    world.cure();
    assert_eq!((&*world.record(), world.writes.len()), ("IDLE |  | rack", 3));
}

#[test]
fn a_failed_check_drains_at_once() {
    let mut world = World::new(0);
    world.restart_with(&[BROKEN]);
    world.run(2);
    assert_eq!(world.record(), "IDLE+DRAIN | nodegate: command: down | ");
}

#[test]
fn a_long_hold_checks_a_fresh_copy_of_slurms_files_once_before_the_release() {
    for (files, rechecks) in [(Files::Local, 0), (Files::Fetched, 1)] {
        let mut world = World::new(0);
        world.files = files;
        world.restart_with(&[RAIL]);
        world.run(10);
        world.cure();
        assert_eq!((world.decision, world.rechecks), (Some(Decision::Released), rechecks));
    }
}

#[test]
fn a_cancelled_hold_takes_its_comment_back() {
    let mut world = World::new(0);
    world.restart_with(&[RAIL]);
    world.run(10);
    world.is_cancelled = true;
    world.run(1);
    assert_eq!(
        (&*world.record(), world.decision),
        ("IDLE+NOT_RESPONDING |  | ", Some(Decision::Cancelled))
    );
}

#[test]
fn the_other_policies_drain_nothing() {
    let cases = [
        (OnTimeout::Hold, None),
        (OnTimeout::Proceed, Some(Decision::Proceeded)),
        (OnTimeout::Fail, Some(Decision::Refused)),
    ];
    for (policy, decision) in cases {
        let mut world = World::new(0);
        world.policy.on_timeout = policy;
        world.restart_with(&[RAIL]);
        world.run(60);
        assert_eq!((world.decision, &*world.controller.node.reason), (decision, ""));
    }
}

#[test]
fn a_slurmd_that_could_not_register_stays_held_and_the_hold_lifts_its_drain() {
    let mut world = World::drained_for(&[GRES]);
    assert!(world.is_holding() && world.controller.node.reason == "nodegate: gres: down");
    world.faults.clear();
    world.run(1);
    assert_eq!(
        (world.decision, world.controller.node.is_drained),
        (Some(Decision::Released), false)
    );
}

#[test]
fn a_reboot_is_held_until_it_times_out_and_then_drained() {
    let mut world = rebooted(World::new(0), None);
    world.run(40);
    assert!(world.is_holding() && !world.controller.node.is_drained);
    world.run(20);
    assert_eq!(world.record(), "DOWN+DRAIN | nodegate: rdma: down | ");
    world.cure();
    assert_eq!(world.record(), "IDLE |  | ");
}

#[test]
fn slurmd_starts_in_time_to_save_the_drain_of_an_operator_who_rebooted() {
    let mut world = World::new(0);
    (world.controller.version, world.policy.on_timeout) = (VERSIONS[0], OnTimeout::Hold);
    world.operator(SetState::Drain, Some("bad DIMM"));
    let mut world = rebooted(world, None);
    world.run(25);
    assert!(world.is_holding());
    world.run(8);
    assert_eq!(world.record(), "IDLE+DRAIN | bad DIMM : reboot issued | nodegate: rdma: down");
}

#[test]
fn a_node_without_a_record_is_held() {
    let mut world = World::new(0);
    world.has_record = false;
    world.restart_with(&[RAIL]);
    world.run(60);
    assert!(world.is_holding() && world.writes.is_empty());
    assert!(world.log.last().unwrap().ends_with("the controller has no record of it"));
}

#[test]
fn the_reason_names_an_unplanned_reboot() {
    assert_eq!(
        World::crashed_and_drained().controller.node.reason,
        "nodegate: rdma: down; unexpectedly rebooted"
    );
}

#[test]
fn slurmd_starts_under_an_operators_reason() {
    for (state, shown) in [(SetState::Drain, "IDLE+DRAIN"), (SetState::Down, "DOWN")] {
        let mut world = World::new(0);
        world.operator(state, Some("bad DIMM"));
        world.restart_with(&[RAIL]);
        world.run(30);
        assert_eq!(world.record(), format!("{shown} | bad DIMM | nodegate: rdma: down"));
        world.cure();
        assert_eq!(world.record(), format!("{shown} | bad DIMM | "));
    }
}

#[test]
fn a_down_node_that_registration_would_return_stays_held() {
    let mut world = World::new(0);
    world.controller.return_to_service = 2;
    world.operator(SetState::Down, Some("bad DIMM"));
    world.restart_with(&[RAIL]);
    world.run(60);
    assert!(world.is_holding() && world.controller.node.reason == "bad DIMM");
}

#[test]
fn a_hold_that_cannot_hand_over_its_arguments_drains_and_goes_on() {
    let mut world = World::new(0);
    world.has_arguments = true;
    world.lose_store(Room::ReadOnly);
    world.restart_with(&[RAIL]);
    world.run(60);
    assert!(world.is_holding() && world.controller.node.is_drained);
}

#[test]
fn an_earlier_not_responding_gives_way_to_the_cause_only_if_slurm_would_lift_it() {
    for (return_to_service, reason) in [(0, "Not responding"), (1, "nodegate: rdma: down")] {
        let mut world = World::new(0);
        world.controller.return_to_service = return_to_service;
        world.stop_unit();
        world.run(200);
        world.restart_with(&[RAIL]);
        world.run(30);
        assert_eq!((&*world.controller.node.reason, world.has_slurmd()), (reason, true));
    }
}
