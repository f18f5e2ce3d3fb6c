use super::*;

/// The period runs from 100 to 1000. Each row is `NODE START END STATE REASON`.
fn ranking(rows: &[&str]) -> Ranking {
    let event = |row: &&str| {
        let [node, start, end, state, reason] = Vec::from_iter(row.splitn(5, ' '))[..] else {
            panic!("{row}")
        };
        NodeEvent {
            node: node.into(),
            start: Duration::from_secs(start.parse().unwrap()),
            end: end.parse().ok().map(Duration::from_secs),
            is_drained: state.contains("DRAIN"),
            is_rebooting: state.contains("REBOOT"),
            reason: reason.into(),
        }
    };
    // slurmdbd promises no order.
    let events = rows.iter().rev().map(event).collect();
    Ranking::of(events, Duration::from_secs(100), Duration::from_secs(1000))
}

/// Drains, seconds out of service, crashes and reboots.
fn counts(rows: &[&str]) -> [usize; 4] {
    let Ranking { drains, crashes, reboots, nodes, .. } = ranking(rows);
    let seconds = nodes.iter().map(|node| node.out_of_service.as_secs() as usize).sum();
    [drains, seconds, crashes, reboots]
}

#[test]
fn a_drain_counts_once_however_often_its_event_changes() {
    let rows = [
        "n1 200 210 DRAIN nodegate: a: b [at the end of job 7]",
        "n1 210 220 DRAIN nodegate: a, c: d; c: e [expects rdma:infiniband=8]",
        "n1 220 230 DRAIN+REBOOT nodegate: a, c: d; c: e [expects rdma:infiniband=8] : reboot issued",
        "n1 230 240 DRAIN nodegate: ready, but Slurm refuses the registration: Low RealMemory",
    ];
    assert_eq!(counts(&rows), [1, 40, 0, 1]);
    let node = ranking(&rows).nodes.remove(0);
    assert_eq!(node.checks, [("a".into(), 1), ("c".into(), 1)].into());
    assert_eq!((node.last_cause.as_deref(), node.is_drained), (Some("a, c: d; c: e"), false));
}

#[test]
fn a_return_to_service_ends_a_drain() {
    let rows = ["n1 200 210 DRAIN nodegate: a: b", "n1 211 - DRAIN nodegate: a: c"];
    assert_eq!(counts(&rows), [2, 799, 0, 0]);
    let node = ranking(&rows).nodes.remove(0);
    assert_eq!(
        (node.checks["a"], node.last_cause.as_deref(), node.is_drained),
        (2, Some("a: c"), true)
    );
}

#[test]
fn the_reasons_of_others_do_not_count() {
    let others = [
        "n1 200 210 DRAIN fan; see nodegate: a: b",
        "n1 210 220 DRAIN+REBOOT fan : reboot issued",
        "n2 200 - DOWN Not responding",
        "n3 200 - DRAIN fan; unexpectedly rebooted",
        "n4 200 - DRAIN Powered down after SuspendTimeout",
        " 200 - - nodegate: a: b",
    ];
    assert_eq!(ranking(&others).nodes, []);
    for taken_over in ["n1 210 - DRAIN fan", "n1 210 - DOWN nodegate: a: b : reboot complete"] {
        let rows = ["n1 200 210 DRAIN nodegate: a: b", taken_over];
        assert_eq!((counts(&rows), ranking(&rows).nodes[0].is_drained), ([1, 10, 0, 0], false));
    }
}

#[test]
fn a_node_that_is_powered_down_is_out_only_while_it_keeps_the_drain() {
    let seconds = |off| counts(&["n1 200 210 DRAIN nodegate: a: b", off])[1];
    assert_eq!(seconds("n1 210 300 DRAIN Powered down after SuspendTimeout"), 100);
    assert_eq!(seconds("n1 210 300 IDLE Powered down after SuspendTimeout"), 10);
}

#[test]
fn only_what_falls_in_the_period_counts() {
    let old = "nodegate: a: b; unexpectedly rebooted : reboot issued";
    let [before, within] = ["50 150", "150 -"].map(|span| format!("n1 {span} DRAIN+REBOOT {old}"));
    assert_eq!(counts(&[&before, &within]), [1, 900, 0, 0]);
    assert_eq!(counts(&["n1 50 100 DRAIN nodegate: a: b"]), [0; 4]);
    // The controller's clock is ahead of this machine's.
    assert_eq!(
        counts(&["n1 990 1005 DRAIN nodegate: a: b", "n1 1010 - DRAIN nodegate: a: b"]),
        [2, 10, 0, 0]
    );
}

#[test]
fn a_crash_counts_once_whoever_words_it() {
    let slurms = "n1 200 210 DOWN Node unexpectedly rebooted";
    let ours = "n1 210 220 DRAIN nodegate: a: b; unexpectedly rebooted : Not responding";
    assert_eq!(counts(&[slurms]), [0, 0, 1, 0]);
    assert_eq!([counts(&[ours]), counts(&[slurms, ours])], [[1, 10, 1, 0]; 2]);
    assert_eq!(
        counts(&[slurms, "n1 300 - DOWN Not responding : Node unexpectedly rebooted"])[2],
        2
    );
    assert_eq!(ranking(&[ours]).nodes[0].last_cause.as_deref(), Some("a: b"));
}

#[test]
fn each_reboot_counts_once() {
    let reboots = |events: &[&str]| {
        let row = |(event, at): (&&str, u32)| format!("n1 {at} {} {event}", at + 1);
        let rows = Vec::from_iter(events.iter().zip(200..).map(row));
        counts(&Vec::from_iter(rows.iter().map(String::as_str)))[3]
    };
    let issued = "DRAIN+REBOOT nodegate: a: b : reboot issued";
    let cut_or_reworded = "DRAIN+REBOOT nodegate: a: c";
    let with_old_state = "DRAIN nodegate: a: b : reboot issued";
    assert_eq!([reboots(&[cut_or_reworded]), reboots(&[with_old_state])], [1, 1]);
    for later in [issued, cut_or_reworded, with_old_state] {
        assert_eq!([reboots(&[issued, later]), reboots(&[with_old_state, later])], [1, 1]);
    }
    for between in
        ["DRAIN nodegate: a: c", "DOWN nodegate: a: b : reboot issued : reboot timed out"]
    {
        assert_eq!([reboots(&[issued, between]), reboots(&[issued, between, issued])], [1, 2]);
    }
    assert_eq!(reboots(&[issued, "DRAIN nodegate: a: c : reboot issued"]), 2);
}

#[test]
fn the_most_drains_come_first_and_then_the_longest() {
    let ranking = ranking(&[
        "a 200 210 DOWN Node unexpectedly rebooted",
        "b 200 210 DRAIN nodegate: a: b",
        "c 200 900 DRAIN nodegate: a: b",
        "d 200 201 DRAIN nodegate: a: b",
        "d 300 301 DRAIN nodegate: a: b",
        "e 200 210 DRAIN nodegate: a: b",
    ]);
    assert_eq!(String::from_iter(ranking.nodes.iter().map(|ranked| &*ranked.node)), "dcbea");
}

#[test]
fn a_reason_stays_text() {
    let node = ranking(&["n1 200 - DRAIN nodegate: a\x1b[2J: b|\nc"]).nodes.remove(0);
    assert_eq!(node.last_cause.as_deref(), Some("a\\u{1b}[2J: b|\\nc"));
    assert_eq!(Vec::from_iter(node.checks.keys()), ["a\\u{1b}[2J"]);
}

#[test]
fn a_period_may_be_longer_than_a_week() {
    for text in ["28d", "4w", "4 Weeks", "2419200"] {
        assert_eq!(Ranking::parse_period(text).unwrap(), Duration::from_secs(28 * 86_400));
    }
    for text in ["1M", "-1d", "2026-01-01", ""] {
        assert!(matches!(Ranking::parse_period(text), Err(Error::InvalidArgument(_))), "{text}");
    }
}
