//! What `watch` and `recover` clear, as docs/drains.md lists it, and what their calls cost.

use std::time::Duration;

use super::checks::{BROKEN, GRES, MOUNT, RAIL, SLOW};
use super::deadline::rebooted;
use super::disk::Room;
use super::slurmctld::{NextState, SetState};
use super::world::{Service, World};
use crate::RecoveryOutcome;
use crate::config::OnTimeout;
use crate::watch::Duty;

fn as_watch_and_as_recover(test: impl Fn(World)) {
    for duty in [Duty::WATCH, Duty::RECOVER] {
        let mut world = World::new(0);
        world.duty = duty;
        test(world);
    }
}

#[test]
fn our_reason_from_any_boot_is_cleared() {
    as_watch_and_as_recover(|mut world| {
        world.operator(SetState::Drain, Some("nodegate: old"));
        world.power_cycle(5);
        world.cure();
        assert_eq!(
            (&*world.record(), world.outcome),
            ("IDLE |  | ", Some(RecoveryOutcome::Resumed))
        );
    });
}

#[test]
fn not_responding_is_cleared_only_if_it_was_set_during_the_hold() {
    for (before, during, state) in [(0, 200, "IDLE"), (200, 5, "DOWN")] {
        as_watch_and_as_recover(|mut world| {
            world.policy.timeout = Duration::from_secs(600);
            world.stop_unit();
            world.run(before);
            world.restart_with(&[RAIL]);
            world.run(during);
            world.cure();
            assert_eq!(world.controller.state(), state);
        });
    }
}

#[test]
fn a_reboot_that_timed_out_is_cleared_unless_it_was_into_down() {
    for (next_state, state) in [(None, "IDLE"), (Some(NextState::Down), "DOWN")] {
        as_watch_and_as_recover(|mut world| {
            world.policy.timeout = Duration::from_secs(600);
            let mut world = rebooted(world, next_state);
            world.run(60);
            world.cure();
            assert_eq!(world.controller.state(), state);
        });
    }
}

#[test]
fn a_listed_reason_is_cleared_after_slurmd_has_read_its_files_again() {
    as_watch_and_as_recover(|mut world| {
        (world.has_low_tmp_disk, world.policy.resume_reasons) = (true, vec!["low tmp".to_owned()]);
        world.restart_with(&[]);
        world.run(60);
        assert_eq!(world.record(), "IDLE+DRAIN+INVALID_REG | Low TmpDisk | ");
        world.has_low_tmp_disk = false;
        world.cure();
        assert_eq!(world.record(), "IDLE |  | ");
    });
}

#[test]
fn nothing_is_cleared_while_a_reboot_is_pending() {
    let mut world = World::drained_for(&[RAIL]);
    world.controller.node.has_job = true;
    world.controller.reboot(false, None, None);
    world.faults.clear();
    world.run(100);
    assert_eq!(world.controller.state(), "ALLOCATED+DRAIN+REBOOT_REQUESTED");
}

#[test]
fn recover_drains_nothing_and_ends_at_once_under_an_operators_reason() {
    let mut world = World::new(0);
    world.duty = Duty::RECOVER;
    world.restart_with(&[RAIL]);
    world.run(30);
    world.operator(SetState::Drain, Some("bad DIMM"));
    world.run(10);
    assert_eq!(world.outcome, Some(RecoveryOutcome::NothingToClear));
    world.operator(SetState::Resume, None);
    world.run(30);
    assert_eq!(world.record(), "IDLE |  | ");
}

#[test]
fn the_disable_file_lets_an_operators_resume_stand() {
    let mut world = World::drained_for(&[RAIL]);
    world.is_disabled = true;
    world.operator(SetState::Resume, None);
    world.run(60);
    assert!(world.is_over() && world.controller.is_schedulable());
}

#[test]
fn a_resume_that_the_controller_loses_is_made_again() {
    let mut world = World::drained_for(&[RAIL]);
    let drained = world.controller.node.clone();
    world.faults.clear();
    while world.controller.node.is_drained {
        world.tick();
    }
    world.run(3);
    world.controller.node = drained;
    world.cure();
    assert_eq!(world.record(), "IDLE |  | ");
}

#[test]
fn without_a_status_file_the_record_shows_that_the_node_is_to_be_kept_out() {
    let mut world = World::new(0);
    world.lose_store(Room::ReadOnly);
    world.restart_with(&[RAIL]);
    world.run(23);
    world.operator(SetState::Resume, None);
    world.run(11);
    assert_eq!(
        world.controller.node.reason,
        "nodegate: rdma: down (nodegate cannot save its state)"
    );
}

#[test]
fn without_a_status_file_or_a_mark_nothing_is_drained() {
    let mut world = World::new(0);
    world.lose_store(Room::ReadOnly);
    world.restart_with(&[]);
    world.max_delay = 5;
    world.run(1);
    world.faults = vec![RAIL];
    world.kill_nodegate();
    world.run(600);
    assert!(!world.is_over() && world.writes.iter().all(|write| write.after.is_in_service()));
}

#[test]
fn a_later_stage_that_drains_outranks_an_earlier_one_that_released() {
    let mut world = World::new(0);
    world.set_service(Service::Stopped);
    world.restart_with(&[]);
    world.run(2);
    world.set_service(Service::Serves);
    (world.faults, world.is_released) = (vec![BROKEN], false);
    world.start_unit();
    world.run(5);
    world.operator(SetState::Resume, None);
    world.run(11);
    assert!(world.controller.node.is_drained);
}

#[test]
fn a_ready_node_costs_one_read() {
    let mut world = World::new(0);
    world.restart_with(&[]);
    world.run(600);
    assert!(world.is_over() && world.writes.is_empty());
    assert_eq!(world.reads, 1);
}

#[test]
fn an_unready_node_reads_every_ten_seconds_or_its_share_of_200_a_second_and_writes_nothing() {
    for (node_count, expected) in [(200, 100), (2000, 100), (10_000, 20)] {
        for fault in [GRES, RAIL] {
            let mut world = World::drained_for(&[fault]);
            world.node_count = node_count;
            (world.reads, world.writes, world.controller.slurmd_timeout) = (0, Vec::new(), 9999);
            world.run(1000);
            assert!(
                (expected * 9 / 10..=expected * 11 / 10).contains(&world.reads),
                "{}",
                world.reads
            );
            assert!(world.writes.is_empty());
        }
    }
}

#[test]
fn a_node_that_started_anyway_makes_no_calls_while_it_is_unready() {
    let mut world = World::new(0);
    world.policy.on_timeout = OnTimeout::Proceed;
    world.restart_with(&[RAIL]);
    world.run(60);
    world.reads = 0;
    world.run(600);
    assert_eq!((world.reads, world.is_over()), (0, false));
}

#[test]
fn a_cause_that_keeps_changing_is_written_once_a_read_at_most() {
    let mut world = World::new(0);
    world.policy.on_timeout = OnTimeout::Hold;
    world.restart_with(&[RAIL]);
    for second in 0..100 {
        world.faults = vec![if second % 3 == 0 { RAIL } else { MOUNT }];
        world.tick();
    }
    assert!((2..=10).contains(&world.writes.len()), "{}", world.writes.len());
}

#[test]
fn a_check_that_has_yet_to_answer_is_named_only_if_no_other_waits() {
    for (faults, comment) in [(&[SLOW, RAIL][..], "rdma"), (&[SLOW], "gpu")] {
        let mut world = World::new(0);
        world.restart_with(faults);
        world.run(2);
        assert_eq!(world.comment(), format!("nodegate: {comment}: down").as_bytes());
    }
}

#[test]
fn no_drain_follows_directly_on_an_outage() {
    let mut world = World::new(0);
    world.set_service(Service::Stopped);
    world.restart_with(&[RAIL]);
    world.run(60);
    world.set_service(Service::Serves);
    while world.writes.is_empty() {
        world.tick();
    }
    world.run(4);
    assert!(world.is_holding());
    world.run(1);
    assert!(world.controller.node.is_drained);
}
