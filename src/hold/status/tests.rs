use serde_json::Value;

use super::*;

/// What the first release writes. It never changes, and every later release must open it whole.
const FORMAT_1: &str = include_str!("../../../tests/frozen/status-1.json");

fn drained() -> HoldStatus {
    HoldStatus::parse(FORMAT_1.as_bytes()).unwrap()
}

#[test]
fn the_file_of_release_0_2_opens_whole() {
    let stored = include_str!("../../../tests/frozen/0.2/status-1.json");
    let opened = HoldStatus::parse(stored.as_bytes()).unwrap();
    assert_eq!(
        serde_json::to_value(opened).unwrap(),
        serde_json::from_str::<Value>(stored).unwrap()
    );
}

#[test]
fn the_first_format_opens_whole() {
    let mut stored: Value = serde_json::from_str(FORMAT_1).unwrap();
    // The one field that has been added opens empty.
    stored["warnings"] = Value::Array(Vec::new());
    for check in stored["checks"].as_array_mut().unwrap() {
        check["warnings"] = Value::Array(Vec::new());
    }
    assert_eq!(serde_json::to_value(drained()).unwrap(), stored);
}

#[test]
fn a_released_node_is_not_shown_ready_for_want_of_its_excused_checks() {
    for is_in_force in [true, false] {
        let mut status = HoldStatus { recovered: None, ..drained() };
        let release = serde_json::json!({ "by": "ada", "checks": [], "is_in_force": is_in_force });
        status.history.release = serde_json::from_value(release).unwrap();
        let passing = status.checks[..2].to_vec();
        status.follow(&Report::new(crate::report::Outcome::of(&passing), Duration::ZERO, passing));
        assert_eq!(status.is_ready(), !is_in_force);
    }
}

#[test]
fn every_kind_of_arrival_opens() {
    for kind in ["restart", "unplanned_reboot", "power_up", "reboot", "reboot_into_down"] {
        let stored = FORMAT_1.replace(r#""reboot""#, &format!("{kind:?}"));
        let status = serde_json::to_value(HoldStatus::parse(stored.as_bytes()).unwrap()).unwrap();
        assert_eq!(status["arrival"]["kind"], kind);
    }
}

#[test]
fn added_fields_are_passed_over_and_a_later_format_is_named() {
    let changed = |new| HoldStatus::parse(FORMAT_1.replace(r#""format": 1"#, new).as_bytes());
    assert_eq!(changed(r#""format": 1, "new": []"#).unwrap(), drained());
    assert!(changed(r#""format": 2"#).unwrap_err().to_string().contains("a later release"));
}

#[test]
fn the_timeline_shows_each_check_and_names_the_costliest() {
    let expected = "\
slurmd started after 12s, with the node out of service.
The hold began 8s after the boot.
The node was returned to service 1m 35s after the boot.

           0                                  12s
controller |############                        | ready after 4s
gres       |............###                     | ready after 5s
mount      |###   ###                           | given up after 3s
rails      |####################################| waiting
           # holding   . waiting for slurmd's configuration

rails cost the most time: 12s.
mount: /old is not mounted
rails: 7 of 8 ports active";
    assert_eq!(drained().to_string(), expected);
}

#[test]
fn a_check_that_only_queued_or_flapped_is_not_blamed() {
    let mut status = drained();
    status.checks.truncate(3);
    assert!(
        status.to_string().contains("controller cost the most time: 4s.\nIt last said: no SRV")
    );
    status.checks[1].history.held_until = Some(Duration::from_secs(9));
    assert_eq!(status.slowest().unwrap().name, "gres");
    status.checks[1].history.respites_ms = vec![[5000, 8000]];
    assert_eq!(status.slowest().unwrap().name, "controller");
}

#[test]
fn a_brief_hold_blames_nothing() {
    let status = HoldStatus { elapsed: Duration::ZERO, ..drained() };
    assert!(status.to_json().ends_with(r#""slowest":null}"#));
    assert!(!status.to_string().contains("cost"));
}

#[test]
fn metrics_have_the_holds_figures_and_a_name_stays_a_label() {
    let mut status = drained();
    status.checks[1].name = r#"a"} 1 \"#.to_owned();
    let metrics = status.metrics(Duration::from_secs(1000));
    for line in [
        "nodegate_ready 1",
        "nodegate_holding 0",
        "nodegate_hold_error 0",
        "nodegate_hold_start_time_seconds 1008",
        "nodegate_hold_duration_seconds 12",
        r#"nodegate_hold_decision{decision="drained"} 1"#,
        r#"nodegate_check_state{check="rails",kind="rdma",source="config",state="waiting"} 1"#,
        r#"nodegate_check_held_seconds{check="a\"} 1 \\",kind="gres",source="slurm"} 1"#,
    ] {
        assert!(metrics.lines().any(|own| own == line), "{line} is not in {metrics}");
    }
}

#[test]
fn warnings_show_in_the_timeline_and_the_metrics() {
    let mut status = HoldStatus { warnings: vec!["a\nb".into(), "gres: c".into()], ..drained() };
    status.checks[1].warnings = vec!["c".into()];
    assert!(status.to_string().ends_with("\n\nwarning: a\\nb\nwarning: gres: c"));
    let metrics = status.metrics(Duration::ZERO);
    assert!(metrics.contains("\nnodegate_warnings 2\n"));
    assert!(metrics.contains(r#"check_warnings{check="gres",kind="gres",source="slurm"} 1"#));
}

#[test]
fn a_followed_node_shows_its_present_state_before_the_hold() {
    let (mut status, seconds) = (drained(), Duration::from_secs);
    let mut rails = CheckReport { message: "6 of 8".into(), ..status.checks[3].clone() };
    rails.history = History { since: Some(seconds(3600)), ..History::default() };
    let stored = r#"{"policy": "drain", "is_drained": true, "drains": 3, "relapses": 2,
        "changes": [{"at_ms": 3610000, "message": "drained the node:\nrails"}]}"#;
    let mut condition: crate::hold::machine::Condition = serde_json::from_str(stored).unwrap();
    condition.checks = vec![rails];
    status.take_condition(condition.clone(), Report::empty(), seconds(3660), seconds(86_400));

    let present = "\
The node is NOT ready, as of 1970-01-02T01:01:00Z.
It is drained.
Drains since the boot: 3. Relapses: 2.

waiting rails since 1970-01-02T01:00:00Z: 6 of 8

Recent changes:
1970-01-02T01:00:10Z drained the node:\\nrails";
    assert_eq!(status.to_string(), format!("{present}\n\n{}", drained()));
    let metrics = status.metrics(seconds(86_400));
    for line in [
        "nodegate_ready 0",
        "nodegate_drained 1",
        "# TYPE nodegate_drains_total counter",
        "nodegate_drains_total 3",
        "nodegate_relapses_total 2",
        "nodegate_watch_time_seconds 90060",
        r#"nodegate_check_since_time_seconds{check="rails",kind="rdma",source="config"} 90000"#,
        r#"nodegate_check_held_seconds{check="gres",kind="gres",source="slurm"} 1"#,
    ] {
        assert!(metrics.lines().any(|own| own == line), "{line} is not in {metrics}");
    }

    let mut reread = HoldStatus::parse(&serde_json::to_vec(&status).unwrap()).unwrap();
    assert_eq!(reread.condition(), Some(condition));
    reread.stop_following();
    assert_eq!(reread, drained());
}
