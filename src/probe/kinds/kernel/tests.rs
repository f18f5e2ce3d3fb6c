use std::fs;
use std::io::Write;

use super::findings::{MAX_ALIKE, Usage};
use super::*;
use crate::look::Baseline;
use crate::report::{Cure, State};
use crate::settings::{Origin, Setting, Value};

const LATE: u64 = 700;
const XID: &str = "NVRM: Xid (PCI:0000:9b:00): ";

fn rules(keys: &[(&str, &str)]) -> Result<Rules, String> {
    let mut settings = Settings::default();
    for (key, text) in keys {
        let (key, value) = ((*key).to_owned(), Value::Text((*text).to_owned()));
        settings.insert(Setting { key, value, origin: Origin::Argument(String::new()) });
    }
    Rules::read(&settings).map_err(|error| error.to_string())
}

fn record(sequence: usize, second: u64, message: &str) -> String {
    format!("3,{sequence},{second}000000,-;{message}\n")
}

fn found(keys: &[(&str, &str)], messages: &[&str]) -> Findings {
    let mut findings = Findings::new(rules(keys).unwrap());
    for (sequence, message) in messages.iter().enumerate() {
        findings.take(&record(sequence, LATE, message), Duration::ZERO);
    }
    findings
}

fn judged(findings: &mut Findings, baseline: &Baseline) -> Verdict {
    judge::verdict(findings, baseline, Duration::ZERO)
}

/// Such as `reboot: MESSAGE`, `concern: WARNING`, `note: WARNING`, or nothing.
fn outcome(mut findings: Findings) -> String {
    let verdict = judged(&mut findings, &Baseline::new());
    match (verdict.cure, &verdict.signs.concern, verdict.warnings.first()) {
        (Some(cure), ..) => format!("{cure}: {}", verdict.message),
        (None, Some(line), _) => format!("concern: {line}"),
        (None, None, line) => line.map(|line| format!("note: {line}")).unwrap_or_default(),
    }
}

/// Each case is a line of the file, with what it must come to after a tab.
#[test]
fn every_shape_gives_its_answer() {
    let cases = include_str!("shapes.txt")
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    let wrong = cases.filter_map(|case| {
        let (message, expected) = case.split_once('\t').unwrap_or((case, ""));
        let outcome = outcome(found(&[], &[message]));
        (!outcome.starts_with(expected) || outcome.is_empty() != expected.is_empty())
            .then(|| format!("{case}\n  {outcome}"))
    });
    assert_eq!(Vec::from_iter(wrong).join("\n"), "");
}

#[test]
fn these_xids_and_no_others_are_faults() {
    let with = |start: &str| {
        let has = |code: &u32| {
            outcome(found(&[], &[&format!("{XID}{code}, pid=7, name=x, text")])).starts_with(start)
        };
        Vec::from_iter((0..300).filter(has))
    };
    assert_eq!(with("reboot"), [46, 48, 62, 64, 74, 79, 95, 110, 119, 120, 140, 143]);
    assert_eq!(with("concern"), [54, 63, 78, 92, 94, 109, 136, 142, 151, 155, 156, 158]);
    assert_eq!(with("note").len(), 300 - 24 - [13, 31, 43, 45, 162].len());
}

#[test]
fn only_the_kernels_own_lines_count() {
    let lines = [
        "11,1,5,-;",
        "8,2,5,-;",
        "30,3,5,-;",
        "-1,4,5,-;",
        "",
        " 3,5,5,-;",
        "<3>",
        "12,6,5,-;\\x0a3,7,5,-;",
    ];
    let mut findings = found(&[("match", "Xid")], &[]);
    assert!(
        !lines.iter().any(|start| findings.take(&format!("{start}{XID}79, x\n"), Duration::ZERO))
    );
    assert!(findings.take(&format!("4,8,5,-,caller=T7;{XID}79, x\n"), Duration::ZERO));
}

#[test]
fn firmware_says_in_a_later_line_that_its_error_is_in_memory() {
    let report = |severity: &str, section: &str| {
        let lines = [format!("event severity: {severity}"), format!("  section_type: {section}")];
        let [first, second] = lines.map(|line| format!("{{1}}[Hardware Error]: {line}"));
        outcome(found(&[], &[&first, &second]))
    };
    assert!(
        report("recoverable", "memory error").starts_with("repair: memory: an uncorrected error")
    );
    assert!(report("recoverable", "PCIe error").starts_with("note"));
    assert!(report("corrected", "memory error").starts_with("note"));

    let mut findings = found(&[], &[]);
    findings.take("6,0,5,-;[Hardware Error]: event severity: fatal\n", Duration::ZERO);
    findings.take("6,1,5,-;[Hardware Error]:   section_type: memory error\n", Duration::ZERO);
    assert!(outcome(findings).ends_with("an error from before this boot"));
}

#[test]
fn links_are_forgiven_while_they_train_and_nothing_else_is() {
    let is_fault = |(message, second, is_in_service): (&str, u64, bool)| {
        let mut findings = found(&[], &[]);
        findings.is_in_service = is_in_service;
        findings.take(&record(0, second, message), Duration::ZERO);
        judged(&mut findings, &Baseline::new()).state == State::Failed
    };
    let switch = "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 62 LTSSM Fault Up";
    for link in
        [&format!("{XID}74, NVLink: fatal error"), &format!("{XID}149, NETIR Fatal XC0"), switch]
    {
        assert_eq!(
            [(link, 90, false), (link, 90, true), (link, LATE, false)].map(is_fault),
            [false, true, true]
        );
    }
    assert!(is_fault((&format!("{XID}79, x"), 90, false)));
    assert!(is_fault((&switch.replace("20034", "23001"), 90, false)));
}

#[test]
fn a_site_can_ignore_or_fail_an_xid() {
    let with =
        |key, code: u32| outcome(found(&[(key, "13, 79 109")], &[&format!("{XID}{code}, x")]));
    assert_eq!([with("ignore_xids", 79), with("ignore_xids", 109)], ["", ""]);
    assert!(
        with("fail_xids", 109).starts_with("reboot") && with("fail_xids", 13).starts_with("repair")
    );
    assert!(
        rules(&[("fail_xids", "63"), ("ignore_xids", "63")])
            .unwrap_err()
            .contains("ignore_xids too")
    );
    assert!(rules(&[("fail_xids", "63-69")]).unwrap_err().contains("expected numbers"));
}

#[test]
fn a_sites_pattern_is_plain_text_with_stars() {
    let line = "LustreError: 167-0: [client] was evicted by fs-OST0001, in progress";
    let matches = |pattern| outcome(found(&[("match", pattern)], &[line])).starts_with("repair");
    let matching =
        ["was evicted", "^LustreError*evicted", "Lustre.*OST", "[client]", "0001, in", " evicted "];
    assert_eq!(matching.map(matches), [true; 6]);
    assert_eq!(["^evicted", "evicted*Lustre", "[cx]", "WAS"].map(matches), [false; 4]);
    for pattern in ["", "*", "a|b", "\\d+", "end$", "é", &"x".repeat(201)] {
        assert!(rules(&[("match", pattern)]).is_err(), "{pattern}");
    }
}

#[test]
fn no_job_can_match_a_sites_pattern_by_its_name() {
    let lines = [
        "LBUG[12]: segfault at 0 ip 1 sp 2 error 4 in LBUG[400000+1000]",
        "x[12]: segfault at 0 ip 1 sp 2 error 4 in LBUG[400000+1000]",
        "LBUG invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL)",
        "x[12] bad frame in rt_sigreturn frame:1 ip:2 in LBUG[400000+1000]",
        "traps: LBUG[12] trap invalid opcode ip:1",
        "[  4711]  1000  4711   100   20   4096   0   0 LBUG",
        "oom-kill:constraint=CONSTRAINT_MEMCG,task=LBUG,pid=12,uid=1000",
        "Memory cgroup out of memory: Killed process 12 (LBUG) total-vm:1kB",
        "INFO: task LBUG:12 blocked for more than 120 seconds.",
        "CPU: 1 PID: 12 Comm: LBUG Not tainted",
        "audit: type=1400 comm=\"LBUG\"",
        "NVRM: Xid (PCI:0000:9b:00): 13, pid=7, name=LBUG, Graphics Exception",
    ];
    assert_eq!(outcome(found(&[("match", "LBUG")], &lines)), "");
    assert!(outcome(found(&[("match", "blocked for more")], &lines)).starts_with("repair"));
}

#[test]
fn another_reader_neither_loses_an_event_nor_repeats_one() {
    let xid = format!("{XID}79, x");
    let first = judged(&mut found(&[], &[&xid]), &Baseline::new());
    let mut baseline = first.worked.clone();
    let again = |messages: &[&str], baseline: &Baseline| {
        let mut findings = found(&[], messages);
        findings.recall(baseline);
        judged(&mut findings, baseline).signs.events
    };
    assert_eq!(again(&[], &baseline), first.signs.events, "the kernel has dropped the line");
    assert_eq!(again(&[&xid], &baseline), first.signs.events);
    first.signs.events[0].accept(&mut baseline);
    assert_eq!(again(&[&xid], &baseline), []);
    assert_eq!(again(&[&xid, &xid], &baseline)[0].position, 1);
}

#[test]
fn a_repetition_is_news_only_once_the_event_has_been_accepted() {
    let xid = format!("{XID}95, x");
    let (mut findings, mut baseline) = (found(&[], &[&xid]), Baseline::new());
    judged(&mut findings, &baseline);
    assert!(!findings.take(&record(1, LATE, &xid), Duration::ZERO));
    judged(&mut findings, &baseline).signs.events[0].accept(&mut baseline);
    assert_eq!(judged(&mut findings, &baseline).state, State::Ready);
    assert!(findings.take(&record(2, LATE, &xid), Duration::ZERO));
}

#[test]
fn a_device_that_is_not_used_only_warns_and_warnings_lapse() {
    let mut findings = found(&[], &[&format!("{XID}79, x"), &format!("{XID}63, x")]);
    findings.all.values_mut().for_each(|finding| finding.usage = Some(Usage::Unused));
    let mut after = |hours: u64| {
        judge::verdict(&mut findings, &Baseline::new(), Duration::from_secs(hours * 3600))
    };
    let verdict = after(23);
    assert_eq!(
        (verdict.state, verdict.signs.concern, verdict.warnings.len()),
        (State::Ready, None, 2)
    );
    assert!(verdict.warnings[0].ends_with("; the node does not use it"));
    assert_eq!(after(24).warnings, [""; 0]);
}

#[test]
fn the_worst_cure_counts_and_the_first_event_leads() {
    let verdict = judged(
        &mut found(&[], &["EDAC MC0: 1 UE on A1 (page:0x1)", &format!("{XID}79, x")]),
        &Baseline::new(),
    );
    assert_eq!(verdict.cure, Some(Cure::Repair));
    assert!(
        verdict.message.starts_with("memory A1: an uncorrected error; replace the module; GPU")
    );
}

#[test]
fn a_flood_of_warnings_is_bounded_and_crowds_no_fault_out() {
    let lines = (1000..3000).map(|code| format!("{XID}{code}, x"));
    let lines = Vec::from_iter(
        lines.chain((0..2000).map(|bus| format!("NVRM: Xid (PCI:{bus:04x}:01:00): 79, x"))),
    );
    let findings = found(&[], &Vec::from_iter(lines.iter().map(String::as_str)));
    assert_eq!(findings.all.len(), 2 * MAX_ALIKE);
}

#[test]
fn a_file_is_read_in_whole_lines_and_anew_once_it_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("kmsg");
    let log = Log::new(path.clone(), Findings::default());
    let count_after = |text: &str| {
        let mut file = fs::File::options().create(true).append(true).open(&path).unwrap();
        file.write_all(text.as_bytes()).unwrap();
        while !log.read_batch().unwrap().is_last {}
        log.findings.lock().all.len()
    };
    assert!(log.read_batch().is_err());
    assert_eq!(count_after(&format!("3,0,5,-;{XID}7")), 0);
    assert_eq!(count_after("9, x\n SUBSYSTEM=pci\n"), 1);
    assert_eq!(count_after(&record(1, LATE, &format!("{XID}48, {}", "x".repeat(100_000)))), 2);
    assert_eq!(log.findings.lock().lost, 0);
    fs::remove_file(&path).unwrap();
    assert_eq!(count_after(&record(9, LATE, &format!("{XID}62, x"))), 3);
    assert_eq!(log.findings.lock().lost, 7);
}

#[test]
fn another_device_is_not_read() {
    let error = Log::new("/dev/zero".into(), Findings::default()).read_batch().unwrap_err();
    assert_eq!(error.to_string(), "it is not the kernel's log");
}
