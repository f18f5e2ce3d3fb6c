//! Reads the state out of a status file of release 0.1 or 0.2, which had no other.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use serde::Deserialize;

use super::state::RecordState;
use super::{HoldState, Process, State, WatchState};
use crate::config::{Invocation, WatchPolicy};
use crate::custom;
use crate::health::{Entry, Ledger, Trials};
use crate::look::{Baseline, CheckId, Occasion};
use crate::record::HoldHistory;
use crate::report::{self, CheckReport, CheckSource, Decision, History, Millis, OptionalMillis};
use crate::slurm::KnownAs;

#[derive(Deserialize)]
struct Status {
    #[serde(flatten)]
    present: Findings,
    #[serde(default)]
    warnings: Vec<String>,
    #[serde(with = "Millis")]
    elapsed_ms: Duration,
    #[serde(with = "Millis")]
    updated_ms: Duration,
    #[serde(default, with = "OptionalMillis")]
    ready_ms: Option<Duration>,
    #[serde(with = "OptionalMillis")]
    recovered_ms: Option<Duration>,
    decision: Option<Decision>,
    is_running: bool,
    pid: u32,
    #[serde(default)]
    is_before_mounts: bool,
    #[serde(default)]
    needs_drain: bool,
    #[serde(default)]
    worked: BTreeMap<String, Vec<String>>,
    watch: Option<Watch>,
}

#[derive(Clone, Deserialize)]
struct Findings {
    state: report::State,
    summary: String,
    checks: Vec<CheckReport>,
}

#[derive(Deserialize)]
struct Watch {
    policy: WatchPolicy,
    boot: Findings,
    #[serde(with = "Millis")]
    updated_ms: Duration,
    #[serde(with = "OptionalMillis")]
    returns_ms: Option<Duration>,
    cause: crate::health::ShownCause,
    excused: Vec<String>,
    node: Option<String>,
    is_record_clear: bool,
    #[serde(flatten)]
    record: RecordState,
    #[serde(flatten)]
    ledger: Ledger,
}

fn baseline(worked: BTreeMap<String, Vec<String>>) -> Baseline {
    let subject = |(key, parts): (String, Vec<String>)| match key.split_once(' ') {
        Some(("mount", path)) => (CheckId::new("mount", path), vec![path.to_owned()]),
        Some((kind, subject)) => (CheckId::new(kind, subject), parts),
        None if key == "fabric-manager" => (CheckId::new("gpu", &key), vec![key]),
        None => (CheckId::new(&key, ""), parts),
    };
    worked.into_iter().map(subject).collect()
}

/// A mount of fstab had no name of its own, but its message begins with its path.
fn id(check: &CheckReport, baseline: &Baseline) -> CheckId {
    let is_about = |id: &&CheckId| {
        let rest = id.subject_as("mount").and_then(|path| check.message.strip_prefix(path));
        check.source == CheckSource::Guess && rest.is_some_and(|rest| rest.starts_with(' '))
    };
    baseline.keys().find(is_about).cloned().unwrap_or_else(|| CheckId::unknown(&check.name))
}

pub(super) fn state_of(
    json: &[u8],
    history: HoldHistory,
    invocation: Invocation,
) -> io::Result<State> {
    let old: Status = serde_json::from_slice(json)?;
    let Findings { state, summary, checks } =
        old.watch.as_ref().map_or(&old.present, |watch| &watch.boot).clone();
    let hold = HoldState {
        state,
        summary,
        checks,
        warnings: old.warnings.clone(),
        elapsed: old.elapsed_ms,
        updated: old.updated_ms,
        decision: old.decision,
        is_running: old.is_running,
        process: Process { pid: old.pid, started: None },
        is_for_mounts: old.is_before_mounts,
        has_broken_config: false,
    };
    let was_drained = old.decision == Some(Decision::Drained) || old.needs_drain;
    let marked = history.marked_node.as_ref().filter(|_| was_drained).map(|node| node.name.clone());
    let excused =
        history.release.as_ref().map(|release| release.checks.clone()).unwrap_or_default();
    let (mut ledger, mut record, excused, node, watch) = match old.watch {
        Some(Watch {
            policy,
            updated_ms: updated,
            returns_ms: returns_at,
            is_record_clear,
            cause,
            excused,
            node,
            record,
            ledger,
            ..
        }) => (
            Ledger { occasion: Occasion::Service, shown: cause, ..ledger },
            RecordState { clear_at: is_record_clear.then_some(0), ..record },
            excused,
            node,
            Some(WatchState { policy: Some(policy), returns_at, updated }),
        ),
        None => (Ledger::default(), RecordState::default(), excused, marked, None),
    };
    record.known_as = node.map(|node| KnownAs { node, hosts: Vec::new() });
    record.recovered = old.recovered_ms;
    (ledger.baseline, ledger.warnings) = (baseline(old.worked), old.warnings);
    ledger.trials = Trials::for_all_checks();
    let is_back = watch.is_none() && old.recovered_ms.is_some();
    let was_ready = is_back || watch.is_some() || old.present.state == report::State::Ready;
    ledger.first_ready = old.ready_ms.or(was_ready.then_some(old.updated_ms));
    for check in old.present.checks.into_iter().filter(|_| !is_back) {
        let since = check.history.since.or(Some(history.began));
        let failing_since = check.history.failing_since.or(since).filter(|_| !check.state.passes());
        let history = History { since, failing_since, ..History::default() };
        ledger.entries.push(Entry {
            config: Some(invocation.choice_of_checks(check.kind == custom::KIND.name)),
            fault_since: failing_since.filter(|_| ledger.outage.is_open),
            is_excused: failing_since.is_some() && excused.contains(&check.name),
            ..Entry::new(id(&check, &ledger.baseline), CheckReport { history, ..check })
        });
    }
    if was_drained && !was_ready && history.release.is_none() {
        ledger.keep_out();
    }
    ledger.is_released = !ledger.outage.is_open
        && history.release.as_ref().is_some_and(|release| release.is_in_force);
    Ok(State {
        past: Default::default(),
        slurmd: Default::default(),
        hold: Some(hold),
        invocation,
        history,
        ledger,
        recall: None,
        record,
        watch,
        file_missing_since: None,
    })
}
