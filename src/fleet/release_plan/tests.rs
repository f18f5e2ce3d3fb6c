//! What a release does with each kind of record. The command began at second 300.

use super::*;

const HELD: &str = "nodegate: a: b (since 1970-01-01T00:01:00Z)";
const REQUEST: &str = "nodegate: released by ada at 1970-01-01T00:05:00Z";
const WARNING: &str = "nodegate: a: b (only a warning)";

fn node(state: &str, reason: &str, comment: &str) -> NodeRecord {
    let mut record = NodeRecord::sample(state, reason, 100);
    record.comment = comment.into();
    record
}

fn release(return_to_service: u8) -> Release {
    Release { user: "ada".into(), group: None, at: Duration::from_secs(300), return_to_service }
}

fn plan(return_to_service: u8, record: &NodeRecord) -> Plan {
    release(return_to_service).plan(record)
}

fn tell(comment: &str, reason: Option<&str>) -> Plan {
    let write =
        Write { state: None, comment: Some(comment.into()), reason: reason.map(Into::into) };
    Plan::Tell { write, kept_out_by: None }
}

/// Under ReturnToService=0 and 2.
fn outcomes(record: &NodeRecord) -> [&'static str; 2] {
    [0, 2].map(|setting| match plan(setting, record) {
        Plan::Leave => "left",
        Plan::Tell { kept_out_by: None, .. } => "returns",
        Plan::Tell { kept_out_by: Some(reason), .. } if reason == record.reason.text => "out",
        Plan::Refuse(reason) if reason == record.reason.text => "refused",
        other => panic!("another reason in {other:?}"),
    })
}

#[test]
fn the_request_takes_the_place_of_the_cause_alone() {
    let held = node("IDLE+NOT_RESPONDING", "", &format!("{HELD} | rack 4"));
    assert_eq!(plan(0, &held), tell(&format!("{REQUEST} | rack 4"), None));
    assert_eq!(plan(0, &node("MIXED+FAIL", "nodegate: a: b", "")), tell(REQUEST, None));
}

#[test]
fn a_node_with_no_cause_of_ours_is_left() {
    for (state, reason) in [("IDLE", ""), ("DOWN", "fan"), ("IDLE", UNEXPECTED_REBOOT)] {
        assert_eq!(outcomes(&node(state, reason, "rack 4")), ["left"; 2]);
    }
}

#[test]
fn a_held_node_returns_only_from_what_the_hold_has_caused() {
    let cases = [
        ("DOWN", "bad DIMM", ["out", "refused"]),
        ("DOWN", "reboot requested", ["out", "refused"]),
        ("DOWN", "Not responding to IPMI", ["out", "refused"]),
        ("DOWN", "nodegate: a: b : reboot complete", ["out", "refused"]),
        ("DOWN+DRAIN", "BIOS : reboot issued : reboot timed out", ["out", "refused"]),
        ("DOWN+DRAIN", "bad DIMM : Not responding", ["out"; 2]),
        ("IDLE+DRAIN", "bad DIMM", ["out"; 2]),
        ("DOWN+DRAIN+REBOOT_ISSUED", "bad DIMM : reboot issued", ["out"; 2]),
        ("IDLE+DRAIN+INVALID_REG", "Low RealMemory", ["out"; 2]),
        ("DOWN", "Not responding", ["returns"; 2]),
        ("DOWN", "left over : Not responding", ["returns"; 2]),
        ("DOWN", UNEXPECTED_REBOOT, ["returns"; 2]),
        ("DOWN+DRAIN", "nodegate: a: b : Not responding", ["returns"; 2]),
        ("DOWN+REBOOT_ISSUED", "BIOS : reboot issued", ["returns"; 2]),
        ("DOWN", &format!("{RETURNED} : reboot issued : reboot timed out"), ["returns"; 2]),
        ("DOWN+DRAIN", "Reboot ASAP : reboot issued : reboot timed out", ["returns"; 2]),
    ];
    for (state, reason, expected) in cases {
        assert_eq!(outcomes(&node(state, reason, HELD)), expected, "{state} {reason}");
    }
}

#[test]
fn a_reboot_into_down_keeps_the_node_out() {
    let mut record = node("DOWN+REBOOT_ISSUED", "BIOS : reboot issued", HELD);
    record.next_state = Some("DOWN".into());
    assert_eq!(outcomes(&record), ["out"; 2]);
}

#[test]
fn a_silence_from_before_the_hold_is_slurms_to_forgive() {
    let mut record = node("DOWN", NOT_RESPONDING, HELD);
    record.reason.set_at = Some(Duration::from_secs(10));
    assert_eq!(outcomes(&record), ["out", "returns"]);
}

#[test]
fn a_node_whose_slurmd_has_started_is_not_refused() {
    for reason in ["bad DIMM", NOT_RESPONDING] {
        assert_eq!(outcomes(&node("DOWN", reason, "nodegate: a: b")), ["out"; 2]);
    }
}

#[test]
fn the_reason_of_a_pending_reboot_is_repeated_or_the_node_refused() {
    let pending = |reason| node("MIXED+REBOOT_REQUESTED", reason, "nodegate: a: b");
    assert_eq!(plan(0, &pending("BIOS")), tell(REQUEST, Some("BIOS")));
    assert_eq!(outcomes(&pending("BIOS\nand BMC")), ["refused"; 2]);
}

#[test]
fn of_two_requests_the_later_stays() {
    let [earlier, later] =
        [4, 6].map(|minute| format!("nodegate: released by bo at 1970-01-01T00:0{minute}:00Z"));
    assert_eq!(plan(0, &node("IDLE", "", &earlier)), tell(REQUEST, None));
    assert_eq!(plan(0, &node("IDLE", "", &later)), tell(&later, None));
}

fn plan_for(group: &str, record: &NodeRecord) -> Plan {
    Release { group: Some(group.into()), ..release(0) }.plan(record)
}

fn resumes(state: NewState, comment: Option<&str>, reason: Option<&str>) -> Plan {
    let (comment, reason) = (comment.map(Into::into), reason.map(Into::into));
    Plan::Resume(Write { state: Some(state), comment, reason })
}

#[test]
fn a_crashed_node_is_resumed_unless_more_keeps_it_out() {
    let resumed = resumes(NewState::Resume, None, None);
    for (reason, comment) in
        [(UNEXPECTED_REBOOT, "4"), (RETURNED, ""), (UNEXPECTED_REBOOT, WARNING)]
    {
        assert_eq!(plan(0, &node("DOWN", reason, comment)), resumed);
    }
    let crashed = |state| node(state, UNEXPECTED_REBOOT, "");
    assert_eq!(plan_for("ready", &crashed("DOWN")), resumed);
    assert_eq!(plan_for("a", &crashed("DOWN")), Plan::Leave);
    assert_eq!(outcomes(&crashed("DOWN+DRAIN")), ["refused"; 2]);
    assert_eq!(plan(0, &crashed("DOWN+REBOOT_REQUESTED")), Plan::Refuse(REBOOTING.into()));
    let later = NodeRecord::sample("DOWN", UNEXPECTED_REBOOT, 301);
    assert_eq!(plan(0, &later), Plan::Leave);
}

#[test]
fn a_node_that_is_off_is_returned_from_what_is_ours_alone() {
    let drained = |state| plan(0, &node(state, "nodegate: a: b", &format!("{REQUEST} | 4")));
    let by = |state| resumes(state, Some("4"), Some(RETURNED));
    assert_eq!(drained("DOWN+FAIL+POWERED_DOWN"), by(NewState::Idle));
    assert_eq!(drained("IDLE+DRAIN+POWERING_DOWN"), by(NewState::Undrain));
    assert_eq!(drained("IDLE+FAIL+POWERING_DOWN"), Plan::Refuse(POWERING_DOWN.into()));
    let late = node("DOWN+POWERED_DOWN", "ResumeTimeout reached", HELD);
    assert_eq!(plan(0, &late), resumes(NewState::Idle, Some(""), None));
    for state in ["IDLE+DRAIN+POWERED_DOWN", "DOWN+POWERED_DOWN"] {
        assert_eq!(outcomes(&node(state, "bad DIMM", HELD)), ["out"; 2]);
    }
}

#[test]
fn a_warning_is_never_overwritten() {
    assert_eq!(outcomes(&node("MIXED", "", WARNING)), ["left"; 2]);
    for (state, reason) in [("IDLE+DRAIN+INVALID_REG", "gres/gpu count"), ("DOWN", "fan")] {
        assert_eq!(outcomes(&node(state, reason, WARNING)), ["refused"; 2]);
    }
    let off = node("IDLE+DRAIN+POWERED_DOWN", "nodegate: a: b", WARNING);
    assert_eq!(plan(0, &off), resumes(NewState::Idle, None, Some(RETURNED)));
}

#[test]
fn a_release_for_one_check_names_it_and_lifts_no_other() {
    let request = "nodegate: released for \"a\" by ada at 1970-01-01T00:05:00Z";
    let [one, both] = ["nodegate: a: x", "nodegate: b, a: y; a: x"];
    assert_eq!(plan_for("a", &node("IDLE+DRAIN", one, "")), tell(request, None));
    assert_eq!(plan_for("b", &node("IDLE+DRAIN", one, "")), Plan::Leave);
    let write = Write { comment: Some(request.into()), ..Write::default() };
    assert_eq!(
        plan_for("a", &node("IDLE+DRAIN", both, "")),
        Plan::Tell { write, kept_out_by: Some("it also fails b".into()) }
    );
    let off = node("IDLE+DRAIN+POWERED_DOWN", both, "");
    assert_eq!(plan_for("a", &off), Plan::Refuse("it also fails b".into()));

    let told = node("IDLE+DRAIN", both, request);
    assert_eq!(plan_for("a", &told), tell(request, None));
    assert_eq!(plan_for("b", &told), Plan::Refuse(UNREAD.into()));
    assert_eq!(plan(0, &told), tell(REQUEST, None));
}

#[test]
fn a_drained_node_that_does_not_respond_is_told_and_named() {
    let dead = node("DOWN+DRAIN+NOT_RESPONDING", "nodegate: a: b : Not responding", "");
    let write = Write { comment: Some(REQUEST.into()), ..Write::default() };
    assert_eq!(plan(0, &dead), Plan::Tell { write, kept_out_by: Some(SILENT.into()) });
}

#[test]
fn no_release_can_stand_in_for_slurmd() {
    let with =
        |cause| plan(0, &node("IDLE+NOT_RESPONDING", "", &format!("nodegate: slurmd: {cause}")));
    assert_eq!(with("slurmd exited with status 1"), Plan::Refuse(NO_SLURMD.to_owned()));
    assert_eq!(with("slurmd -d: /a does not exist"), tell(REQUEST, None));
}
