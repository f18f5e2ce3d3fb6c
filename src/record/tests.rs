//! What is done to each kind of record. The node booted at second 1000, and was held from 1100 on.

use std::time::Duration;

use super::history::{HoldHistory, StartCause};
use super::marks;
use super::request::{Drain, Health, KeepOut, Request, Started, Target};
use super::update::{self, Change, Effect};
use super::{NodeSnapshot, reason};
use crate::health::Cause;
use crate::look::CheckId;
use crate::slurm::{Daemon, NewState, NodeRecord, ServiceRules, Sizes, Update};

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
        is_spared: false,
        controller_started_at: None,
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
    change_for(target, node, history).update
}

fn change_for(target: Target, node: &NodeSnapshot, history: HoldHistory) -> Change {
    let request = Request {
        node: None,
        target,
        cause: "x".to_owned(),
        history,
        first_read: None,
        out_at: None,
        is_saved: true,
    };
    update::for_request(&request, node)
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
fn a_later_reboot_into_down_is_remembered_past_its_timeout() {
    let mut issued = node("DOWN+REBOOT_ISSUED", "upgrade : reboot issued", IN_HOLD);
    issued.record.next_state = Some("DOWN".into());
    let late = node("DOWN", "upgrade : reboot issued : reboot timed out", IN_HOLD);
    let before = history(reboot(Some("upgrade")));
    let after = change_for(Target::Withdrawn, &issued, before.clone()).history;
    assert_eq!(
        [before, after].map(|history| reason::may_clear(&late, &history, &[])),
        [true, false]
    );
}

#[test]
fn a_prolog_error_is_ours_only_after_a_refusal_also_under_the_reason_that_we_have_left() {
    let mut refused = history(StartCause::Restart);
    refused.readings.has_failed_prolog = true;
    for text in ["Prolog error", reason::RETURNED] {
        let drained = node("IDLE+DRAIN", text, IN_HOLD);
        let is_ours = |history| reason::may_clear(&drained, history, &[]);
        assert_eq!([is_ours(&refused), is_ours(&history(StartCause::Restart))], [true, false]);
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
    let state = |state| {
        let target = Target::Released { resume_reasons: Vec::new() };
        update_for(target, &node(state, "nodegate: x", 0), HoldHistory::default()).state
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
        states.map(|state| {
            update_for(target.clone(), &node(state, "", 0), HoldHistory::default()).state
        })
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

fn after_start(health: Health, warning: Option<&str>) -> Target {
    let started_at = Duration::from_secs(IN_HOLD);
    Target::Started(Started {
        slurmd_fault: None,
        remedy: Default::default(),
        health,
        daemon: Some(Daemon { pid: 1, started_at, sizes: Sizes::default() }),
        resume_reasons: Vec::new(),
        features: Vec::new(),
        warning: warning.map(Into::into),
    })
}

const READY: Health = Health::Ready { was_reloaded: false };

#[test]
fn a_later_start_is_no_registration_if_it_is_from_the_last_boot() {
    let effect = |started_at, booted_at| {
        let mut node = started(node("IDLE+DRAIN", "nodegate: x", IN_HOLD), started_at);
        node.record.booted_at = Some(Duration::from_secs(booted_at));
        change_for(after_start(READY, None), &node, HoldHistory::default()).effect
    };
    // The node has booted with its clock behind, which may have been set right since.
    assert_eq!(effect(IN_HOLD + 3600, LAST_BOOT), Effect::NotRegistered);
    assert_eq!(effect(IN_HOLD + 3600, 1000), Effect::Resumed);
    // Only the controller's clock has been put forward.
    assert_eq!(effect(IN_HOLD + 5, LAST_BOOT), Effect::Resumed);
}

#[test]
fn the_reboots_in_a_reason_count_even_if_the_node_has_been_resumed() {
    let reason = "nodegate: x [reboots 1970-01-01T00:15:00Z] : reboot issued";
    for state in ["IDLE+DRAIN", "IDLE"] {
        let node = started(node(state, reason, LAST_BOOT), IN_HOLD);
        let change = change_for(after_start(READY, None), &node, HoldHistory::default());
        assert_eq!(change.history.cure.reboots, [900], "{state}");
    }
}

#[test]
fn a_warning_is_written_once_and_gives_way_to_a_cause() {
    let warning = "nodegate: a: b (only a warning) | rack";
    let comment = |health, words, (state, reason), present: &str| {
        let mut node = started(node(state, reason, IN_HOLD), IN_HOLD);
        node.record.comment = present.into();
        let update = update_for(after_start(health, words), &node, HoldHistory::default());
        update.comment.map(|bytes| String::from_utf8(bytes).unwrap())
    };
    let (idle, drained) = (("IDLE", ""), ("IDLE+DRAIN", "nodegate: x"));
    for record in [idle, drained, ("IDLE+DRAIN", "fan"), ("IDLE+DRAIN+INVALID_REG", "gres/gpu")] {
        assert_eq!(comment(READY, Some("a: b"), record, "rack").unwrap(), warning);
        assert_eq!(comment(READY, Some("a: b"), record, warning), None);
        assert_eq!(comment(READY, None, record, warning).unwrap(), "rack");
    }
    let unready =
        |keep_out, record| comment(Health::Unready(keep_out), Some("a: b"), record, warning);
    assert_eq!(unready(KeepOut::Yes, idle).unwrap(), "rack");
    assert_eq!(unready(KeepOut::No, drained).unwrap(), "rack");
    assert_eq!(unready(KeepOut::OnlyComment, idle).unwrap(), "nodegate: x | rack");
}

#[test]
fn disabling_leaves_no_drain_of_ours_and_cancels_no_reboot() {
    use NewState::{Drain, Idle, Resume, Undrain};
    let (returned, plain) = (Some(reason::RETURNED), Some("reboot requested"));
    let issued = "nodegate: x : reboot issued";
    let refused = "Slurm refuses the registration; see slurmctld's log";
    let cases = [
        ("IDLE+DRAIN", "nodegate: x", None, Some(Undrain), returned),
        ("MIXED+FAIL", "nodegate: x", None, Some(Resume), returned),
        ("IDLE+DRAIN+POWERING_UP", "nodegate: x", None, Some(Undrain), returned),
        ("IDLE+DRAIN+POWERED_DOWN", "nodegate: x", None, Some(Idle), None),
        ("IDLE+DRAIN", "fan", None, None, None),
        ("IDLE+DRAIN+INVALID_REG", "nodegate: x", None, None, Some(refused)),
        (
            "IDLE+DRAIN",
            "nodegate: x; unexpectedly rebooted",
            None,
            None,
            Some(marks::UNEXPECTED_REBOOT),
        ),
        ("IDLE+DRAIN+REBOOT_REQUESTED", "nodegate: x", None, Some(Undrain), plain),
        ("MIXED+FAIL+REBOOT_REQUESTED", "nodegate: x", None, Some(Drain), Some("nodegate: x")),
        ("MIXED+DRAIN+FAIL+REBOOT_REQUESTED", "nodegate: x", Some("RESUME"), Some(Drain), plain),
        ("MIXED+DRAIN+REBOOT_REQUESTED", "nodegate: x", Some("RESUME"), None, plain),
        (
            "DOWN+DRAIN+REBOOT_ISSUED",
            issued,
            None,
            Some(Undrain),
            Some("reboot requested : reboot issued"),
        ),
    ];
    for (present, words, next_state, state, reason) in cases {
        let mut node = node(present, words, IN_HOLD);
        node.record.next_state = next_state.map(Into::into);
        node.record.comment = b"nodegate: x (only a warning) | rack".to_vec();
        let (reason, comment) = (reason.map(Into::into), Some(b"rack".to_vec()));
        let update = update_for(Target::Disabled, &node, HoldHistory::default());
        assert_eq!(update, Update { state, reason, comment, features: None }, "{present} {words}");
    }
}

#[test]
fn what_an_earlier_boot_expected_is_read_from_any_reason_before_the_node_returns() {
    let rails = CheckId::new("rdma", "infiniband");
    let long = format!("rails: {}", "é | x : ".repeat(90));
    for (words, ending) in [
        ("rails: 7 of 8", ""),
        (&*long, ""),
        (&*long, "; unexpectedly rebooted : Not responding"),
        (&*long, reason::UNSAVED),
    ] {
        let cause = Cause::said(words).expecting([(&rails, 8)].into_iter());
        let text = reason::for_drain(&cause.text) + ending;
        assert!(text.len() < 300, "{text}");
        let node = started(node("IDLE+DRAIN", &text, LAST_BOOT), IN_HOLD);
        let first = change_for(after_start(READY, None), &node, HoldHistory::default());
        assert_eq!(first.expected, [(rails.clone(), 8)], "{text}");
        assert!(first.is_empty());
        assert_eq!(change_for(after_start(READY, None), &node, first.history).expected, []);
    }
}

#[test]
fn what_is_expected_outlasts_a_power_down_and_is_not_taken_from_a_leftover() {
    let words = "nodegate: rails: 7 of 8 [expects rdma:infiniband=8]";
    let first = |target, node: &NodeSnapshot| change_for(target, node, HoldHistory::default());
    let lifted = first(Target::Stopped, &node("IDLE+DRAIN+POWERING_DOWN", words, IN_HOLD)).update;
    assert_eq!(lifted.state, Some(NewState::Undrain));
    let mut woken = node("ALLOCATED+POWERING_UP", words, LAST_BOOT);
    assert_eq!(first(Target::Held(Drain::No), &woken).expected, []);
    woken.record.comment = lifted.comment.unwrap();
    let expected = first(Target::Held(Drain::No), &woken).expected;
    assert_eq!(expected, [(CheckId::new("rdma", "infiniband"), 8)]);
}

#[test]
fn a_request_carries_its_check() {
    for check in [None, Some("mount:/scratch")] {
        let mut node = node("IDLE+DRAIN", "nodegate: x", IN_HOLD);
        let request = marks::ReleaseWords { user: "ada", check, at: Duration::from_secs(1190) };
        node.record.comment = marks::release(request, b"rack");
        let change = change_for(after_start(Health::Unknown, None), &node, HoldHistory::default());
        assert_eq!(change.release.unwrap().check.as_deref(), check);
    }
}
