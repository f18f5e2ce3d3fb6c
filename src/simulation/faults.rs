//! What may happen to a record, or to the node, after nodegate has written once.

use std::time::Duration;

use super::checks::{GRES, GUESS, MOUNT, MUNGE, RAIL};
use super::deadline::rebooted;
use super::slurmctld::{NextState, Registration, SetState, Slurmctld, VERSIONS};
use super::world::{Files, Service, World};
use crate::Decision;
use crate::config::OnTimeout;

const DRAINED: &str = "IDLE+DRAIN | nodegate: rdma: down | ";
const IN_SERVICE: &str = "IDLE |  | ";

#[test]
fn a_node_that_is_resumed_after_maintenance_is_drained_again() {
    let mut world = World::new(0);
    world.operator(SetState::Drain, Some("repair"));
    let mut world = rebooted(world, None);
    world.run(60);
    assert_eq!(world.record(), "IDLE+DRAIN | repair : reboot issued | nodegate: rdma: down");
    world.operator(SetState::Resume, None);
    world.run(11);
    assert_eq!(world.record(), DRAINED);
}

#[test]
fn the_reason_and_the_status_follow_the_cause() {
    let mut world = World::drained_for(&[RAIL]);
    world.faults = vec![MOUNT];
    world.run(15);
    assert_eq!(world.controller.node.reason, "nodegate: mount: down");
    assert_eq!(world.status().summary, "mount: down");
}

#[test]
fn a_drain_that_the_controller_loses_is_made_again() {
    let mut world = World::new(0);
    world.restart_with(&[RAIL]);
    while world.is_holding() {
        world.tick();
    }
    world.set_service(Service::Stopped);
    world.set_service(Service::Serves);
    assert!(!world.controller.node.is_drained);
    world.run(11);
    assert_eq!(world.record(), DRAINED);
}

#[test]
fn a_mark_that_is_lost_during_the_hold_is_back_within_one_read() {
    let mut world = World::new(0);
    (world.policy.on_timeout, world.controller.slurmd_timeout) = (OnTimeout::Hold, 9999);
    world.restart_with(&[RAIL]);
    world.run(60);
    world.controller.node.is_silent = false;
    world.run(11);
    assert!(!world.controller.is_schedulable());
}

#[test]
fn a_call_follows_at_once_on_a_change_that_may_have_made_it_possible() {
    let mut world = World::new(0);
    world.set_service(Service::Stopped);
    world.restart_with(&[RAIL, MUNGE]);
    world.run(60);
    world.set_service(Service::Serves);
    world.faults = vec![RAIL];
    world.run(1);
    assert_eq!(world.comment(), b"nodegate: rdma: down");
}

#[test]
fn an_idle_node_is_marked_as_slurmd_stops_and_registration_clears_that() {
    let mut world = World::new(0);
    world.stop_unit();
    world.mark_stopped();
    assert_eq!(world.record(), "IDLE+NOT_RESPONDING |  | ");
    world.start_unit();
    world.run(2);
    assert_eq!(world.record(), IN_SERVICE);
}

#[test]
fn a_job_in_doubt_starts_slurmd_drained_under_any_policy_but_proceed() {
    for policy in [OnTimeout::Drain, OnTimeout::Hold, OnTimeout::Fail] {
        for controller_restarts in [false, true] {
            let mut world = World::new(0);
            (world.policy.on_timeout, world.controller.node.has_job) = (policy, true);
            world.stop_unit();
            if controller_restarts {
                world.controller.restart();
            }
            world.restart_with(&[RAIL]);
            world.run(4);
            assert_eq!(world.record(), "ALLOCATED+FAIL | nodegate: rdma: down | ");
            world.cure();
            assert_eq!(world.record(), "ALLOCATED |  | ");
        }
    }
}

#[test]
fn a_job_that_a_power_cut_has_killed_does_not_cut_short_a_wait_for_gres_or_a_guess() {
    for fault in [GRES, GUESS] {
        let mut world = World::new(0);
        (world.controller.node.has_job, world.faults) = (true, vec![fault]);
        world.power_cycle(5);
        world.controller.restart();
        world.run(15);
        assert!(world.is_holding());
    }
}

#[test]
fn a_reason_that_slurm_24_11_leaves_behind_neither_stops_a_drain_nor_hides_a_crash() {
    let mut world = World::new(0);
    world.controller.version = VERSIONS[1];
    world.operator(SetState::Drain, Some("repair"));
    world.operator(SetState::Resume, None);
    world.restart_with(&[RAIL]);
    world.run(30);
    assert_eq!(world.record(), DRAINED);
    world.cure();
    world.power_cycle(5);
    world.cure();
    assert_eq!(world.controller.state(), "DOWN");
}

#[test]
fn a_drain_that_fails_as_slurmd_starts_for_a_job_is_made_up_for() {
    let mut world = World::new(0);
    (world.controller.node.has_job, world.failing_writes) = (true, 1);
    world.restart_with(&[RAIL]);
    world.run(4);
    assert_eq!(world.decision, Some(Decision::Proceeded));
    assert_eq!(world.record(), "ALLOCATED+FAIL | nodegate: rdma: down | ");
}

#[test]
fn a_guess_drains_nothing_for_a_job() {
    let mut world = World::new(0);
    world.controller.node.has_job = true;
    world.restart_with(&[GUESS]);
    world.run(3);
    let record = "ALLOCATED |  | nodegate: network: let through: down (only a warning)";
    assert_eq!((&*world.record(), world.decision), (record, Some(Decision::Exempt)));
}

#[test]
fn a_dead_job_is_not_taken_for_live_after_a_slurmd_whose_clock_was_ahead() {
    let mut world = World::new(0);
    world.controller.node.slurmd_started_at = Some(world.now + 8 * 3600);
    (world.controller.node.has_job, world.faults) = (true, vec![RAIL]);
    world.power_cycle(5);
    world.run(15);
    assert!(world.is_holding());
}

#[test]
fn an_outage_is_an_outage_whoever_asked_for_the_check() {
    for files in [Files::Fetched, Files::FetchedForTable] {
        for policy in [OnTimeout::Drain, OnTimeout::Fail] {
            let mut world = World::new(0);
            (world.files, world.policy.on_timeout) = (files, policy);
            world.set_service(Service::StandsBy);
            world.restart_with(&[]);
            world.run(100);
            world.set_service(Service::Serves);
            world.cure();
            assert_eq!(world.decision, Some(Decision::Released));
            assert!(world.writes.iter().all(|write| !write.after.is_drained));
        }
    }
}

#[test]
fn checks_on_slurms_files_get_their_whole_timeout_after_an_outage() {
    let mut world = World::new(0);
    world.files = Files::Fetched;
    world.set_service(Service::Stopped);
    world.restart_with(&[GRES]);
    world.run(35);
    world.set_service(Service::Serves);
    world.run(19);
    assert!(!world.controller.node.is_drained);
    world.run(2);
    assert!(world.controller.node.is_drained);
}

#[test]
fn the_reason_of_a_pending_reboot_survives_our_comment() {
    let mut world = World::new(0);
    world.restart_with(&[RAIL]);
    world.run(5);
    world.controller.reboot(false, Some(NextState::Down), Some("swap DIMM B2"));
    world.faults = vec![MOUNT];
    world.run(30);
    assert_eq!(
        world.record(),
        "IDLE+REBOOT_REQUESTED+NOT_RESPONDING | swap DIMM B2 | nodegate: mount: down"
    );
    world.cure();
    assert_eq!(world.record(), "DOWN | swap DIMM B2 : reboot issued : reboot complete | ");
}

#[test]
fn a_hold_past_slurmd_timeout_ends_in_service_whatever_the_nodes_clock() {
    for clock_error in [60, -60] {
        let mut world = World::new(0);
        (world.clock_error, world.policy.timeout) = (clock_error, Duration::from_secs(600));
        world.controller.node.slurmd_started_at = None;
        world.restart_with(&[RAIL]);
        world.run(170);
        assert_eq!(world.controller.node.reason, "Not responding");
        world.cure();
        assert_eq!(world.record(), IN_SERVICE);
    }
}

#[test]
fn a_slurmd_that_died_of_the_same_cause_is_started_once_that_is_gone() {
    let mut world = World::new(0);
    world.slurmd_needs_all = true;
    world.restart_with(&[RAIL]);
    world.run(200);
    assert!(!world.has_slurmd());
    world.cure();
    assert_eq!((&*world.record(), world.has_slurmd()), (IN_SERVICE, true));
}

#[test]
fn a_hold_that_is_killed_is_started_again() {
    let mut world = World::new(0);
    world.restart_with(&[RAIL]);
    for _ in 0..3 {
        world.run(10);
        assert!(world.is_holding());
        world.kill_nodegate();
    }
    world.cure();
    assert_eq!(world.record(), IN_SERVICE);
}

#[test]
fn a_node_that_is_ready_but_for_a_crash_says_so_and_returns_once_that_is_forgiven() {
    let mut world = World::crashed_and_drained();
    world.faults.clear();
    world.run(600);
    let reason = "nodegate: ready, and left for an operator to resume; unexpectedly rebooted";
    assert_eq!(world.controller.node.reason, reason);
    world.policy.resume_reasons = vec!["Node unexpectedly rebooted".to_owned()];
    world.run(3);
    assert_eq!(world.record(), IN_SERVICE);
}

#[test]
fn slurms_own_cause_shows_after_an_invalid_registration() {
    let ours = "nodegate: ready, but Slurm refuses the registration: Low TmpDisk (10 < 100 MiB)";
    for (version, reason, reloads) in [(VERSIONS[0], ours, 2), (VERSIONS[2], "Low TmpDisk", 0)] {
        let mut world = World::new(0);
        (world.controller.version, world.has_low_tmp_disk) = (version, true);
        world.restart_with(&[RAIL]);
        world.run(30);
        world.faults.clear();
        world.run(600);
        assert!(world.controller.node.reason.starts_with(reason), "{}", world.record());
        assert_eq!(world.reloads, reloads);
    }
}

#[test]
fn what_was_written_under_a_wrong_host_name_is_withdrawn() {
    for (fault, seconds) in [(RAIL, 5), (GRES, 30)] {
        for is_cured_with_it in [false, true] {
            let mut world = World::new(0);
            let mut other = Slurmctld::new(world.now);
            other.node.comment = b"rack".to_vec();
            world.other = Some((other, true));
            world.restart_with(&[fault]);
            world.run(seconds);
            assert!(!world.other.as_ref().unwrap().0.is_schedulable());
            world.other.as_mut().unwrap().1 = false;
            world.faults.retain(|_| !is_cured_with_it);
            world.run(11);
            let mut other = world.other.unwrap().0;
            other.tick(Some(Registration { uptime: 1000, started_at: 1, is_valid: true }));
            assert_eq!((&*other.state(), &*other.node.comment), ("IDLE", &b"rack"[..]));
        }
    }
}

#[test]
fn a_comment_that_an_operator_writes_during_the_hold_is_kept_byte_for_byte() {
    let mut world = World::new(0);
    world.restart_with(&[RAIL]);
    world.run(5);
    world.controller.update(None, None, Some(b"caf\xe9\n   Owner=x"));
    world.run(11);
    assert_eq!(world.comment(), b"nodegate: rdma: down | caf\xe9\n   Owner=x");
    world.cure();
    assert_eq!(world.controller.node.comment, b"caf\xe9\n   Owner=x");
}
