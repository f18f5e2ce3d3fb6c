//! What is done to each kind of record. The node booted at second 1000, and was held from 1100 on.

use std::time::Duration;

use super::reason;
use super::remedy::{self, Drainage};
use super::story::{Arrival, Sight, Story};
use crate::slurm::{NewState, NodeRecord, ServiceRules};

const LAST_BOOT: u64 = 500;
const BEFORE_HOLD: u64 = 1050;
const IN_HOLD: u64 = 1150;

fn sight(state: &str, reason: &str, set_at: u64) -> Sight {
    Sight {
        record: NodeRecord::sample(state, reason, set_at),
        rules: Some(ServiceRules::default()),
        booted_at: Duration::from_secs(1000),
        feigns_reboot: false,
        may_reboot_freely: false,
    }
}

fn started(mut sight: Sight, at: u64) -> Sight {
    sight.record.slurmd_started_at = Some(Duration::from_secs(at));
    sight
}

fn returning_any_node(sight: Sight) -> Sight {
    let rules = ServiceRules { returns_any_node: true, ..ServiceRules::default() };
    Sight { rules: Some(rules), ..sight }
}

fn story(arrival: Arrival) -> Story {
    let [began, ended] = [100, 200].map(Duration::from_secs);
    Story { began, ended: Some(ended), arrival: Some(arrival), told_controller: true }
}

fn reboot(reason: Option<&str>) -> Arrival {
    Arrival::Reboot { returns_from: reason.map(Into::into) }
}

#[test]
fn arrivals_are_told_apart() {
    let issued = |state, next: Option<&str>| {
        let mut sight = sight(state, "upgrade : reboot issued", LAST_BOOT);
        sight.record.next_state = next.map(Into::into);
        sight
    };
    let late = |stem| sight("DOWN", &format!("{stem} : reboot issued : reboot timed out"), IN_HOLD);
    let in_maintenance = |may_reboot_freely| Sight {
        may_reboot_freely,
        ..started(sight("IDLE+MAINTENANCE", "", 0), LAST_BOOT)
    };
    let cases = [
        (sight("UNKNOWN", "", 0), Arrival::Restart),
        (started(sight("IDLE", "", 0), BEFORE_HOLD), Arrival::Restart),
        (started(sight("ALLOCATED", "", 0), LAST_BOOT), Arrival::UnplannedReboot),
        (sight("DOWN", "Not responding", BEFORE_HOLD), Arrival::UnplannedReboot),
        (started(sight("IDLE+DRAIN", "nodegate: x", 0), LAST_BOOT), Arrival::Restart),
        (in_maintenance(true), Arrival::Restart),
        (in_maintenance(false), Arrival::UnplannedReboot),
        (started(sight("ALLOCATED+CLOUD+POWERING_UP", "", 0), LAST_BOOT), Arrival::PowerUp),
        (issued("DOWN+REBOOT_ISSUED", None), reboot(Some("upgrade"))),
        (issued("DOWN+DRAIN+REBOOT_ISSUED", Some("RESUME")), reboot(Some("upgrade"))),
        (issued("DOWN+DRAIN+REBOOT_ISSUED", None), reboot(None)),
        (issued("DOWN+REBOOT_ISSUED", Some("DOWN")), Arrival::RebootIntoDown),
        (late("Reboot ASAP"), reboot(Some("Reboot ASAP"))),
        (late("bad DIMM"), reboot(None)),
    ];
    for (sight, expected) in cases {
        assert_eq!(story(Arrival::Restart).arrival_in(&sight), expected, "{sight:?}");
    }
}

#[test]
fn a_story_ends_when_slurmd_registers() {
    let (earlier, now) = (story(Arrival::UnplannedReboot), Duration::from_secs(400));
    let after = |at| earlier.in_light_of(&started(sight("IDLE", "", 0), at), now);
    assert_eq!(after(LAST_BOOT), earlier);
    assert_eq!((after(1300).began, after(1300).arrival), (now, Some(Arrival::Restart)));
}

#[test]
fn only_a_job_from_this_boot_is_alive() {
    let has_job = |state, at| started(sight(state, "", 0), at).has_live_job();
    assert!(has_job("MIXED", BEFORE_HOLD));
    assert!(!has_job("IDLE", BEFORE_HOLD));
    assert!(!has_job("ALLOCATED", LAST_BOOT));
    assert!(!has_job("ALLOCATED+POWERING_UP", BEFORE_HOLD));
}

#[test]
fn a_drain_never_replaces_an_operators_reason_and_never_lets_a_job_in() {
    let late = "upgrade : reboot issued : reboot timed out";
    let (drain, out) = (Some(Drainage::Drain), Some(Drainage::OutOfService));
    let cases = [
        (sight("IDLE", "", 0), drain),
        (sight("DOWN", "Not responding", BEFORE_HOLD), drain),
        (sight("IDLE+DRAIN", "nodegate: older", LAST_BOOT), drain),
        (sight("IDLE+DRAIN", "bad DIMM", IN_HOLD), out),
        (sight("IDLE+FAIL", "bad DIMM", IN_HOLD), out),
        (sight("IDLE+DRAIN+REBOOT_REQUESTED", "Reboot ASAP", IN_HOLD), out),
        (sight("DOWN", "bad DIMM", IN_HOLD), out),
        (sight("DOWN+DRAIN+REBOOT_ISSUED", "bad DIMM : reboot issued", IN_HOLD), out),
        (returning_any_node(sight("DOWN+DRAIN", "bad DIMM", IN_HOLD)), out),
        (returning_any_node(sight("DOWN", "bad DIMM", IN_HOLD)), None),
        (returning_any_node(sight("DOWN+DRAIN", late, LAST_BOOT)), None),
        (sight("IDLE+REBOOT_REQUESTED", "upgrade", IN_HOLD), None),
        (sight("DOWN+DRAIN+REBOOT_ISSUED", "Reboot ASAP : reboot issued", IN_HOLD), None),
        (sight("ALLOCATED+POWERING_UP", "", 0), None),
        (sight("DOWN+POWERED_DOWN", "ResumeTimeout reached", IN_HOLD), None),
    ];
    for (sight, expected) in cases {
        let found = remedy::drainage(&sight, &story(Arrival::Restart));
        let found = Some(found).filter(|found| !matches!(found, Drainage::Impossible(_)));
        assert_eq!(found, expected, "{sight:?}");
    }
}

#[test]
fn only_what_the_hold_caused_is_cleared() {
    let late = "upgrade : reboot issued : reboot timed out";
    let cases = [
        (sight("IDLE+DRAIN", "nodegate: x", LAST_BOOT), Arrival::Restart, true),
        (
            sight("DOWN", "nodegate: x : reboot issued : reboot complete", 0),
            Arrival::Restart,
            false,
        ),
        (sight("IDLE+DRAIN", "not nodegate: x", IN_HOLD), Arrival::Restart, false),
        (sight("DOWN", "Not responding", IN_HOLD), Arrival::Restart, true),
        (sight("DOWN", "Not responding", BEFORE_HOLD), Arrival::Restart, false),
        (sight("DOWN", "Not responding", 1300), Arrival::Restart, false),
        (sight("DOWN+DRAIN", "Not responding", IN_HOLD), Arrival::Restart, false),
        (sight("DOWN", "Not responding", IN_HOLD), Arrival::UnplannedReboot, false),
        (sight("DOWN", late, IN_HOLD), reboot(Some("upgrade")), true),
        (sight("DOWN", late, IN_HOLD), reboot(None), false),
        (sight("DOWN", &format!("nodegate: {late}"), IN_HOLD), reboot(None), true),
        (sight("DOWN", &format!("nodegate: {late}"), IN_HOLD), Arrival::RebootIntoDown, false),
        (sight("DOWN", "upgrade", IN_HOLD), reboot(Some("upgrade")), false),
    ];
    for (sight, arrival, expected) in cases {
        assert_eq!(reason::may_clear(&sight, &story(arrival), &[]), expected, "{sight:?}");
    }
}

#[test]
fn a_crash_stays_on_record_unless_the_site_forgives_it() {
    let text = reason::for_drain("x", &sight("IDLE", "", 0), &story(Arrival::UnplannedReboot));
    let (crashed, later) = (sight("IDLE+DRAIN", &text, IN_HOLD), story(Arrival::Restart));
    assert_eq!(reason::for_drain("y", &crashed, &later), "nodegate: y; unexpectedly rebooted");
    assert!(!reason::may_clear(&crashed, &later, &["bad".into()]));
    assert!(reason::may_clear(&crashed, &later, &["node unexpectedly".into()]));
    assert!(reason::may_clear(&returning_any_node(crashed), &later, &[]));

    let feigned = reason::for_drain("x; unexpectedly rebooted", &sight("IDLE", "", 0), &later);
    assert!(reason::may_clear(&sight("IDLE+DRAIN", &feigned, IN_HOLD), &later, &[]));
}

#[test]
fn a_release_does_not_cancel_a_reboot() {
    let state = |own| remedy::release(&sight(own, "nodegate: x", 0), &Story::default(), &[]).state;
    assert_eq!(state("IDLE+DRAIN"), Some(NewState::Resume));
    assert_eq!(state("IDLE+DRAIN+REBOOT_REQUESTED"), None);
}

#[test]
fn the_sites_comment_survives_any_summary() {
    for site in ["", "rack 4", "a | b", " \"quoted\"\nand more "] {
        for summary in ["x", "a | b |", &"é".repeat(900)] {
            let twice = reason::comment("again", &reason::comment(summary, site));
            assert_eq!(reason::site_comment(&twice), site);
            assert!(reason::comment(summary, "").len() < 220);
        }
    }
}

#[test]
fn the_state_of_a_node_that_is_out_of_service_is_not_touched() {
    let flag = |state| remedy::announce(&sight(state, "bad DIMM", BEFORE_HOLD), "x").state;
    assert_eq!(
        ["IDLE", "IDLE+DRAIN", "DOWN"].map(flag),
        [Some(NewState::NotResponding), None, None]
    );
}
