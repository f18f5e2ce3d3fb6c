use serde_json::Value;

use super::*;
use crate::look::{Baseline, CheckId};
use crate::report::History;

/// What each release wrote. They never change, and every later release must open them whole.
const OF_0_1: &str = include_str!("../../tests/frozen/status-1.json");
const OF_0_2: &str = include_str!("../../tests/frozen/0.2/status-1.json");
const OF_0_3: &str = include_str!("../../tests/frozen/0.3/status-1.json");

fn stored(json: &str) -> Stored {
    Stored::parse(json.as_bytes()).unwrap()
}

fn shown(json: &str) -> HoldStatus {
    let Stored { state, boot_id, .. } = stored(json);
    HoldStatus::of(&state, boot_id, Duration::from_millis(1_798_549_621_978))
}

fn changed(change: impl FnOnce(&mut HoldState)) -> HoldStatus {
    let mut state = stored(OF_0_1).state;
    change(state.hold.as_mut().unwrap());
    HoldStatus::of(&state, String::new(), Duration::ZERO)
}

fn drained() -> HoldStatus {
    changed(|_| {})
}

/// The paths in `old` whose values `new` lacks.
fn lost(path: &str, old: &Value, new: &Value) -> Vec<String> {
    match old {
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(key, old)| lost(&format!("{path}.{key}"), old, &new[key]))
            .collect(),
        Value::Array(items) if new.as_array().is_some_and(|new| new.len() == items.len()) => {
            items.iter().enumerate().flat_map(|(at, old)| lost(path, old, &new[at])).collect()
        }
        _ => Vec::from_iter((old != new).then(|| path.to_owned())),
    }
}

fn lost_from(json: &str) -> Vec<String> {
    lost("", &serde_json::from_str(json).unwrap(), &serde_json::to_value(shown(json)).unwrap())
}

#[test]
fn the_file_of_release_0_1_opens_whole() {
    assert_eq!(lost_from(OF_0_1), [""; 0]);
    assert!(shown(OF_0_1).is_ready());
}

#[test]
fn the_file_of_release_0_2_opens_whole() {
    let moved = [
        ".release.is_in_force",
        ".watch.cause.checks",
        ".watch.cause.rewordings",
        ".watch.cause.text",
        ".watch.has_changed_features",
        ".watch.node",
        ".watch.outage.is_open",
        ".watch.outage.relapses_in_a_row",
        ".worked.gres",
    ];
    assert_eq!(lost_from(OF_0_2), moved);
    let State { ledger, record, .. } = stored(OF_0_2).state;
    assert!(ledger.baseline.contains_key(&CheckId::new("gres", "")));
    assert_eq!(ledger.cause().text, "file: cannot find /tmp/marker: no such file or directory");
    assert_eq!(Vec::from_iter(ledger.open_faults().map(|entry| &*entry.check.name)), ["file"]);
    assert_eq!(record.known_as.unwrap().node, "n1");
}

#[test]
fn the_file_of_release_0_3_opens_whole() {
    let old: Value = serde_json::from_str(OF_0_3).unwrap();
    let booted_at = Duration::from_millis(old["watch"]["boot_time_ms"].as_u64().unwrap());
    let Stored { state, boot_id, written } = stored(OF_0_3);
    let new = file::text(&HoldStatus::of(&state, boot_id, booted_at), &state, written).unwrap();
    assert_eq!(lost("", &old, &serde_json::from_slice(&new).unwrap()), [""; 0]);
    assert!(state.history.cure.waits && state.ledger.has_open_event());
}

#[test]
fn the_state_of_each_release_survives_being_written() {
    for json in [OF_0_1, OF_0_2, OF_0_3] {
        let state = stored(json).state;
        let written = file::text(&shown(json), &state, Duration::ZERO).unwrap();
        let read = Stored::parse(&written).unwrap().state;
        assert_eq!(
            (&read.hold, &read.ledger, &read.record),
            (&state.hold, &state.ledger, &state.record)
        );
        assert_eq!(
            HoldStatus::of(&read, String::new(), Duration::ZERO),
            HoldStatus::of(&state, String::new(), Duration::ZERO)
        );
    }
}

#[test]
fn a_hold_whose_process_id_has_been_reused_is_over() {
    let (disk, process) = (disk::RealDisk, disk::RealDisk.this_process());
    assert!(disk.is_running(process));
    assert!(!disk.is_running(Process { started: process.started.map(|at| at + 500), ..process }));
}

#[test]
fn every_kind_of_arrival_opens() {
    for kind in ["restart", "unplanned_reboot", "power_up", "reboot", "reboot_into_down"] {
        let json = OF_0_1.replace(r#""reboot""#, &format!("{kind:?}"));
        let status = serde_json::to_value(shown(&json)).unwrap();
        assert_eq!(status["arrival"]["kind"], kind);
    }
}

#[test]
fn added_fields_are_passed_over_and_a_later_format_is_named() {
    let changed = |new| {
        Stored::parse(OF_0_1.replace(r#""format": 1"#, new).as_bytes()).map(|file| file.state)
    };
    assert_eq!(changed(r#""format": 1, "new": []"#).unwrap(), stored(OF_0_1).state);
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
    let mut status = changed(|hold| hold.checks.truncate(3));
    assert!(
        status.to_string().contains("controller cost the most time: 4s.\nIt last said: no SRV")
    );
    status.hold.checks[1].history.held_until = Some(Duration::from_secs(9));
    assert_eq!(status.slowest().unwrap().name, "gres");
    status.hold.checks[1].history.respites_ms = vec![[5000, 8000]];
    assert_eq!(status.slowest().unwrap().name, "controller");
}

#[test]
fn a_brief_hold_blames_nothing() {
    let status = changed(|hold| hold.elapsed = Duration::ZERO);
    assert!(status.to_json().ends_with(r#""slowest":null}"#));
    assert!(!status.to_string().contains("cost"));
}

#[test]
fn metrics_have_the_holds_figures_and_a_name_stays_a_label() {
    let status = changed(|hold| hold.checks[1].name = r#"a"} 1 \"#.to_owned());
    let metrics = status.metrics(Duration::from_secs(1000), Duration::ZERO);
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
        assert!(metrics.lines().any(|metric| metric == line), "{line} is not in {metrics}");
    }
}

#[test]
fn warnings_show_in_the_timeline_and_the_metrics() {
    let mut status = changed(|hold| hold.warnings = vec!["a\nb".into(), "gres: c".into()]);
    status.checks[1].warnings = vec!["c".into()];
    assert!(status.to_string().ends_with("\n\nwarning: a\\nb\nwarning: gres: c"));
    let metrics = status.metrics(Duration::ZERO, Duration::ZERO);
    assert!(metrics.contains("\nnodegate_warnings 2\n"));
    assert!(metrics.contains(r#"check_warnings{check="gres",kind="gres",source="slurm"} 1"#));
}

#[test]
fn a_watched_node_shows_its_present_state_before_the_hold() {
    let (mut state, seconds) = (stored(OF_0_1).state, Duration::from_secs);
    let mut rails = crate::CheckReport { message: "6 of 8".into(), ..drained().checks[3].clone() };
    rails.history = History { since: Some(seconds(3600)), ..History::default() };
    state.ledger.entries = vec![crate::health::Entry::new(CheckId::new("rdma", ""), rails)];
    state.ledger.note(seconds(3610), "drained the node:\nrails".into());
    (state.record.is_drained, state.record.drains, state.ledger.relapses) = (true, 3, 2);
    let policy = Some(crate::config::WatchPolicy::Drain);
    state.watch = Some(WatchState { policy, returns_at: None, updated: seconds(3660) });
    let status = HoldStatus::of(&state, String::new(), seconds(86_400));

    let present = "\
The node is NOT ready, as of 1970-01-02T01:01:00Z.
It is drained.
Drains since the boot: 3. Relapses: 2.

waiting rails since 1970-01-02T01:00:00Z: 6 of 8

Recent changes:
1970-01-02T01:00:10Z drained the node:\\nrails";
    assert_eq!(status.to_string(), format!("{present}\n\n{}", drained()));
    let metrics = status.metrics(seconds(86_400), Duration::ZERO);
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
        assert!(metrics.lines().any(|metric| metric == line), "{line} is not in {metrics}");
    }
}

#[test]
fn what_a_machine_remembers_opens_whole_and_only_there() {
    let json = include_str!("../../tests/frozen/0.3/baseline-1.json");
    let machine =
        serde_json::from_value(serde_json::from_str::<Value>(json).unwrap()["machine"].take());
    let machine = machine.unwrap();
    let read = |json: &str, machine| lasting::parse::<Baseline>(json.as_bytes(), machine);
    let baseline = read(json, &machine).unwrap();
    assert_eq!(baseline[&CheckId::new("rdma", "infiniband")], ["mlx5_0/1", "mlx5_1/1"]);
    assert!(baseline.contains_key(&CheckId::new("mount", "/gpfs").of_guess()));
    assert!(baseline.len() == 4 && baseline.keys().all(crate::probe::outlasts_boot));

    let other = Default::default();
    assert_eq!(read(json, &other).unwrap_err(), "it is from another machine");
    assert!(
        read(&json.replace(r#""format":1"#, r#""format":2"#), &machine)
            .unwrap_err()
            .contains("later")
    );
    for end in 0..json.trim_end().len() {
        assert!(read(&json[..end], &machine).unwrap_err().starts_with("it is damaged"));
    }
}

#[test]
fn a_history_opens_whole() {
    let json = include_str!("../../tests/frozen/0.3/history-1.json");
    let mut file: Value = serde_json::from_str(json).unwrap();
    let machine = serde_json::from_value(file["machine"].take()).unwrap();
    let history: Vec<Incident> = lasting::parse(json.as_bytes(), &machine).unwrap();
    assert_eq!(serde_json::to_value(&history).unwrap(), file["content"]);
    assert_eq!(
        history[0].to_string(),
        "2026-12-29T17:02:11Z crash: the node has rebooted unexpectedly"
    );
}
