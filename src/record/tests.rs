//! What is done to each kind of record. The node booted at second 1000, and was held from 1100 on.

use std::time::Duration;

use super::history::{HoldHistory, StartCause};
use super::marks;
use super::request::{Drain, Request, Target};
use super::update::{self, Effect};
use super::{NodeSnapshot, reason};
use crate::slurm::{NewState, NodeRecord, ServiceRules, Update};

const LAST_BOOT: u64 = 500;
const BEFORE_HOLD: u64 = 1050;
const IN_HOLD: u64 = 1150;

fn node(state: &str, reason: &str, set_at: u64) -> NodeSnapshot {
    NodeSnapshot {
        record: NodeRecord::sample(state, reason, set_at),
        host_names: Vec::new(),
        rules: Some(ServiceRules::default()),
        booted_at: Duration::from_secs(1000),
        uptime: Duration::from_secs(200),
        local_time: Duration::from_secs(1200),
        has_reboot_flag: false,
        may_reboot_freely: false,
    }
}

fn started(mut node: NodeSnapshot, at: u64) -> NodeSnapshot {
    node.record.slurmd_started_at = Some(Duration::from_secs(at));
    node.record.booted_at = Some(Duration::from_secs(if at < 1000 { 400 } else { 1000 }));
    node
}

fn returning_any_node(node: NodeSnapshot) -> NodeSnapshot {
    let rules = ServiceRules {
        returns_any_node: true,
        returns_silent_node: true,
        ..ServiceRules::default()
    };
    NodeSnapshot { rules: Some(rules), ..node }
}

fn history(start_cause: StartCause) -> HoldHistory {
    let [began, ended] = [100, 200].map(Duration::from_secs);
    HoldHistory {
        began,
        ended: Some(ended),
        start_cause: Some(start_cause),
        told_controller: true,
        ..HoldHistory::default()
    }
}

fn update_for(target: Target, node: &NodeSnapshot, history: HoldHistory) -> Update {
    let request = Request {
        node: None,
        target,
        cause: "x".to_owned(),
        history,
        first_read: None,
        is_saved: true,
    };
    update::for_request(&request, node).update
}

fn reboot(reason: Option<&str>) -> StartCause {
    StartCause::Reboot { returns_from: reason.map(Into::into) }
}

#[test]
fn start_causes_are_told_apart() {
    let issued = |state, next: Option<&str>| {
        let mut node = node(state, "upgrade : reboot issued", LAST_BOOT);
        node.record.next_state = next.map(Into::into);
        node
    };
    let late = |stem| node("DOWN", &format!("{stem} : reboot issued : reboot timed out"), IN_HOLD);
    let in_maintenance = |may_reboot_freely| NodeSnapshot {
        may_reboot_freely,
        ..started(node("IDLE+MAINTENANCE", "", 0), LAST_BOOT)
    };
    let cases = [
        (node("UNKNOWN", "", 0), StartCause::Restart),
        (started(node("IDLE", "", 0), BEFORE_HOLD), StartCause::Restart),
        (started(node("ALLOCATED", "", 0), LAST_BOOT), StartCause::UnplannedReboot),
        (node("DOWN", "Not responding", BEFORE_HOLD), StartCause::UnplannedReboot),
        (started(node("IDLE+DRAIN", "nodegate: x", 0), LAST_BOOT), StartCause::Restart),
        (in_maintenance(true), StartCause::Restart),
        (in_maintenance(false), StartCause::UnplannedReboot),
        (started(node("ALLOCATED+CLOUD+POWERING_UP", "", 0), LAST_BOOT), StartCause::PowerUp),
        (issued("DOWN+REBOOT_ISSUED", None), reboot(Some("upgrade"))),
        (issued("DOWN+DRAIN+REBOOT_ISSUED", Some("RESUME")), reboot(Some("upgrade"))),
        (issued("DOWN+DRAIN+REBOOT_ISSUED", None), reboot(None)),
        (issued("DOWN+REBOOT_ISSUED", Some("DOWN")), StartCause::RebootIntoDown),
        (late("Reboot ASAP"), reboot(Some("Reboot ASAP"))),
        (late("bad DIMM"), reboot(None)),
    ];
    for (node, expected) in cases {
        assert_eq!(history(StartCause::Restart).start_cause_in(&node), expected, "{node:?}");
    }
}

#[test]
fn a_history_starts_again_once_slurmd_has_registered() {
    let (mut history, [first, second]) =
        (HoldHistory::default(), [0, 400].map(Duration::from_secs));
    let mut after = |at, began| {
        history.note_record(&started(node("IDLE", "", 0), at), began);
        (history.began, history.start_cause.clone().unwrap())
    };
    assert_eq!(after(LAST_BOOT, first), (first, StartCause::UnplannedReboot));
    assert_eq!(after(LAST_BOOT, second), (first, StartCause::UnplannedReboot));
    assert_eq!(after(IN_HOLD, second), (second, StartCause::Restart));
}

#[test]
fn a_job_is_dead_only_if_both_clocks_show_a_reboot() {
    let has_job = |state, at| started(node(state, "", 0), at).may_have_live_job();
    assert!(has_job("MIXED", BEFORE_HOLD));
    assert!(!has_job("IDLE", BEFORE_HOLD));
    assert!(!has_job("ALLOCATED", LAST_BOOT));
    assert!(!has_job("ALLOCATED+POWERING_UP", BEFORE_HOLD));
    assert!(node("ALLOCATED", "", 0).may_have_live_job());
    let mut stepped = started(node("ALLOCATED", "", 0), BEFORE_HOLD);
    stepped.booted_at += Duration::from_secs(60);
    assert!(stepped.may_have_live_job());
}

#[test]
fn a_drain_never_replaces_an_operators_reason_and_never_lets_a_job_in() {
    let late = "upgrade : reboot issued : reboot timed out";
    let (drain, out) = (Some(Effect::Drained), Some(Effect::OutOfService));
    let cases = [
        (node("IDLE", "", 0), drain),
        (node("DOWN", "Not responding", IN_HOLD), drain),
        (node("DOWN", "Not responding", BEFORE_HOLD), out),
        (node("DOWN", "reboot requested", IN_HOLD), out),
        (node("IDLE+DRAIN", "nodegate: older", LAST_BOOT), drain),
        (node("IDLE+DRAIN", "bad DIMM", IN_HOLD), out),
        (node("IDLE+FAIL", "bad DIMM", IN_HOLD), out),
        (node("IDLE+DRAIN+REBOOT_REQUESTED", "Reboot ASAP", IN_HOLD), out),
        (node("DOWN", "bad DIMM", IN_HOLD), out),
        (node("DOWN+DRAIN+REBOOT_ISSUED", "bad DIMM : reboot issued", IN_HOLD), out),
        (returning_any_node(node("DOWN+DRAIN", "bad DIMM", IN_HOLD)), out),
        (returning_any_node(node("DOWN", "bad DIMM", IN_HOLD)), None),
        (returning_any_node(node("DOWN+DRAIN", late, LAST_BOOT)), None),
        (node("IDLE+REBOOT_REQUESTED", "upgrade", IN_HOLD), None),
        (node("DOWN+DRAIN+REBOOT_ISSUED", "Reboot ASAP : reboot issued", IN_HOLD), None),
        (node("ALLOCATED+POWERING_UP", "", 0), None),
        (node("DOWN+POWERED_DOWN", "ResumeTimeout reached", IN_HOLD), None),
    ];
    for (node, expected) in cases {
        let found = update::effect_of_drain(&node, &history(StartCause::Restart));
        let found = Some(found).filter(|found| !matches!(found, Effect::CannotDrain(_)));
        assert_eq!(found, expected, "{node:?}");
    }
}

#[test]
fn only_what_the_hold_caused_is_cleared() {
    let late = "upgrade : reboot issued : reboot timed out";
    let cases = [
        (node("IDLE+DRAIN", "nodegate: x", LAST_BOOT), StartCause::Restart, true),
        (
            node("DOWN", "nodegate: x : reboot issued : reboot complete", 0),
            StartCause::Restart,
            false,
        ),
        (node("IDLE+DRAIN", "not nodegate: x", IN_HOLD), StartCause::Restart, false),
        (node("DOWN", "Not responding", IN_HOLD), StartCause::Restart, true),
        (node("DOWN", "Not responding", BEFORE_HOLD), StartCause::Restart, false),
        (node("DOWN", "Not responding", 1300), StartCause::Restart, false),
        (node("DOWN+DRAIN", "Not responding", IN_HOLD), StartCause::Restart, false),
        (node("DOWN", "Not responding", IN_HOLD), StartCause::UnplannedReboot, false),
        (node("DOWN", late, IN_HOLD), reboot(Some("upgrade")), true),
        (node("DOWN", late, IN_HOLD), reboot(None), false),
        (node("DOWN", &format!("nodegate: {late}"), IN_HOLD), reboot(None), true),
        (node("DOWN", &format!("nodegate: {late}"), IN_HOLD), StartCause::RebootIntoDown, false),
        (node("DOWN", "upgrade", IN_HOLD), reboot(Some("upgrade")), false),
    ];
    for (node, start_cause, expected) in cases {
        assert_eq!(reason::may_clear(&node, &history(start_cause), &[]), expected, "{node:?}");
    }
}

#[test]
fn a_crash_stays_on_record_unless_the_site_forgives_it() {
    let drain =
        |node: &NodeSnapshot, cause| update_for(Target::Held(Drain::AndHold), node, history(cause));
    let text = drain(&node("IDLE", "", 0), StartCause::UnplannedReboot).reason.unwrap();
    let crashed = node("IDLE+DRAIN", &text.replace(": x", ": y"), IN_HOLD);
    assert_eq!(
        drain(&crashed, StartCause::Restart).reason.unwrap(),
        "nodegate: x; unexpectedly rebooted"
    );
    let later = history(StartCause::Restart);
    assert!(!reason::may_clear(&crashed, &later, &["bad".into()]));
    assert!(reason::may_clear(&crashed, &later, &["node unexpectedly".into()]));
    assert!(reason::may_clear(&returning_any_node(crashed), &later, &[]));

    let feigned = reason::for_drain("x; unexpectedly rebooted");
    assert!(reason::may_clear(&node("IDLE+DRAIN", &feigned, IN_HOLD), &later, &[]));
}

#[test]
fn a_release_does_no_more_than_it_must_and_cancels_no_reboot() {
    let state = |own| {
        let target = Target::Released { resume_reasons: Vec::new() };
        update_for(target, &node(own, "nodegate: x", 0), HoldHistory::default()).state
    };
    assert_eq!(state("IDLE+DRAIN"), Some(NewState::Undrain));
    assert_eq!(state("DOWN+DRAIN"), Some(NewState::Resume));
    assert_eq!(state("IDLE+DRAIN+REBOOT_REQUESTED"), None);
}

#[test]
fn the_sites_comment_survives_any_cause() {
    for site in [&b""[..], b"rack 4", b"a | b", b" \"quoted\"\nand more ", b"caf\xe9\n   Owner=x"] {
        for cause in ["x", "a | b |", &"é".repeat(900)] {
            let twice = marks::comment("again", None, &marks::comment(cause, None, site));
            assert_eq!(marks::site_comment(&twice), site);
            assert!(marks::comment(cause, None, b"").len() < 220);
        }
    }
}

#[test]
fn only_a_node_that_could_get_a_job_is_marked() {
    let marks = |target: Target| {
        let states = ["IDLE", "MIXED", "IDLE+DRAIN", "DOWN", "IDLE+POWERING_DOWN"];
        states
            .map(|own| update_for(target.clone(), &node(own, "", 0), HoldHistory::default()).state)
    };
    let flag = Some(NewState::NotResponding);
    assert_eq!(marks(Target::Held(Drain::No)), [flag, flag, None, None, None]);
    assert_eq!(marks(Target::Stopped), [flag, None, None, None, None]);
}

#[test]
fn a_node_that_is_powering_up_is_never_drained() {
    let node = node("ALLOCATED+POWERING_UP", "", 0);
    assert_eq!(
        update_for(Target::Held(Drain::AndStart), &node, HoldHistory::default()).state,
        None
    );
}

#[test]
fn a_reason_that_cannot_be_repeated_exactly_puts_off_any_write() {
    let node = node("IDLE+REBOOT_REQUESTED", "swap\nDIMM", IN_HOLD);
    assert_eq!(
        update_for(Target::Held(Drain::No), &node, HoldHistory::default()),
        Update::default()
    );
}
