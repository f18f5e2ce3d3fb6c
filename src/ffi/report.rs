//! Reports, field by field.

use std::ffi::{CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::time::Duration;

use super::convert::{self, Output, borrowed, c_string, c_strings, required};
use super::error::{NODEGATE_CANCELLED, NODEGATE_FAILED, NODEGATE_NOT_READY, nodegate_error};
use super::guard::guard;
use crate::{CheckReport, Decision, Incident, Outcome, Report, State};

/// The condition is met.
pub const NODEGATE_STATE_READY: c_int = 0;
/// The condition is not met yet, but may come to be without help.
pub const NODEGATE_STATE_WAITING: c_int = 1;
/// The condition will not be met until a person acts.
pub const NODEGATE_STATE_FAILED: c_int = 2;
/// The check does not apply to this node.
pub const NODEGATE_STATE_SKIPPED: c_int = 3;

/// What all checks last found.
pub struct nodegate_report {
    state: State,
    summary: CString,
    json: CString,
    elapsed_ms: i64,
    checks: Vec<nodegate_check>,
    warnings: Vec<CString>,
    pub(super) decision: Option<Decision>,
    pub(super) is_running: bool,
    pub(super) has_resumed: bool,
    pub(super) waits_for_person: bool,
    /// The time, kind and message of each.
    incidents: Vec<(i64, CString, CString)>,
}

/// What one check last found. It belongs to its report.
pub struct nodegate_check {
    name: CString,
    kind: CString,
    state: State,
    message: CString,
    cure: CString,
    ready_after_ms: Option<i64>,
    required: bool,
    source: CString,
    feature: CString,
    warnings: Vec<CString>,
}

impl nodegate_report {
    pub(super) fn new(state: State, summary: &str, json: &str, checks: &[CheckReport]) -> Self {
        let check = |check: &CheckReport| nodegate_check {
            name: c_string(&check.name),
            kind: c_string(&check.kind),
            state: check.state,
            message: c_string(&check.message),
            cure: c_string(&check.cure.map(|cure| cure.to_string()).unwrap_or_default()),
            ready_after_ms: check.ready_after.map(convert::millis),
            required: check.required,
            source: c_string(&check.source.to_string()),
            feature: c_string(check.feature.as_deref().unwrap_or_default()),
            warnings: c_strings(&check.warnings),
        };
        Self {
            state,
            summary: c_string(summary),
            json: c_string(json),
            elapsed_ms: 0,
            checks: checks.iter().map(check).collect(),
            warnings: Vec::new(),
            decision: None,
            is_running: false,
            has_resumed: false,
            waits_for_person: false,
            incidents: Vec::new(),
        }
    }

    pub(super) fn of(report: &Report, json: &str) -> Self {
        Self::new(report.state, &report.summary, json, &report.checks)
            .with(report.elapsed, &report.warnings)
    }

    pub(super) fn with_history(self, incidents: &[Incident]) -> Self {
        let incident = |incident: &Incident| {
            let time = incident.time.as_secs().try_into().unwrap_or(i64::MAX);
            (time, c_string(&incident.kind.to_string()), c_string(&incident.message))
        };
        Self { incidents: incidents.iter().map(incident).collect(), ..self }
    }

    pub(super) fn with(self, elapsed: Duration, warnings: &[String]) -> Self {
        Self { elapsed_ms: convert::millis(elapsed), warnings: c_strings(warnings), ..self }
    }
}

/// Hands over the report, and gives the call's result.
pub(super) fn conclude(
    report: &Report,
    output: Output<'_, nodegate_report>,
) -> Result<(), nodegate_error> {
    output.give(nodegate_report::of(report, &report.to_json()));
    result_of(report)
}

pub(super) fn result_of(report: &Report) -> Result<(), nodegate_error> {
    let code = match report.outcome {
        Outcome::Ready => return Ok(()),
        Outcome::NotReady | Outcome::TimedOut => NODEGATE_NOT_READY,
        Outcome::Failed => NODEGATE_FAILED,
        Outcome::Cancelled => NODEGATE_CANCELLED,
    };
    Err(nodegate_error::new(code, &report.to_string()))
}

fn state_number(state: Option<State>) -> c_int {
    match state {
        Some(State::Ready) => NODEGATE_STATE_READY,
        Some(State::Waiting) | None => NODEGATE_STATE_WAITING,
        Some(State::Failed) => NODEGATE_STATE_FAILED,
        Some(State::Skipped) => NODEGATE_STATE_SKIPPED,
    }
}

/// The node's state; NODEGATE_STATE_WAITING for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_report_state(report: Option<&nodegate_report>) -> c_int {
    state_number(report.map(|report| report.state))
}

/// One line that names what holds the node, if anything does.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_report_summary(report: Option<&nodegate_report>) -> *const c_char {
    borrowed(report.map(|report| &report.summary))
}

/// The whole report, as the command for the same call prints it with --json.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_report_json(report: Option<&nodegate_report>) -> *const c_char {
    borrowed(report.map(|report| &report.json))
}

/// How long the call took.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_report_elapsed_ms(report: Option<&nodegate_report>) -> i64 {
    report.map_or(0, |report| report.elapsed_ms)
}

/// The number of checks.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_report_count(report: Option<&nodegate_report>) -> usize {
    report.map_or(0, |report| report.checks.len())
}

/// Finds a check by its index, counted from 0. `report` must not be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_report_check(
    report: Option<&nodegate_report>,
    index: usize,
    check: Option<&mut MaybeUninit<*const nodegate_check>>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    guard(error, || {
        let check = required(check, "check")?.write(std::ptr::null());
        *check = convert::item(&required(report, "report")?.checks, index)?;
        Ok(())
    })
}

/// The number of warnings: those about the whole gate, and those of all checks. A warning changes
/// no state and no result.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_report_warning_count(report: Option<&nodegate_report>) -> usize {
    report.map_or(0, |report| report.warnings.len())
}

/// A warning, in one line, by its index counted from 0; "" past the last.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_report_warning(
    report: Option<&nodegate_report>,
    index: usize,
) -> *const c_char {
    borrowed(report.and_then(|report| report.warnings.get(index)))
}

/// For a report of nodegate_status(): whether the node stays drained until a person returns it.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_report_waits_for_person(report: Option<&nodegate_report>) -> bool {
    report.is_some_and(|report| report.waits_for_person)
}

/// For a report of nodegate_status(): the number of faults, crashes and reboots in the node's history.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_report_incident_count(report: Option<&nodegate_report>) -> usize {
    report.map_or(0, |report| report.incidents.len())
}

/// The Unix time of one, by its index counted from 0 for the oldest; -1 past the last.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_report_incident_time(
    report: Option<&nodegate_report>,
    index: usize,
) -> i64 {
    report.and_then(|report| report.incidents.get(index)).map_or(-1, |(time, ..)| *time)
}

/// Its kind: "hardware_fault", "fault", "crash" or "reboot"; "" past the last.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_report_incident_kind(
    report: Option<&nodegate_report>,
    index: usize,
) -> *const c_char {
    borrowed(report.and_then(|report| report.incidents.get(index)).map(|(_, kind, _)| kind))
}

/// Its cause, in one line; "" past the last.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_report_incident_message(
    report: Option<&nodegate_report>,
    index: usize,
) -> *const c_char {
    borrowed(report.and_then(|report| report.incidents.get(index)).map(|(.., message)| message))
}

/// Frees a report and its checks.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_report_free(report: Option<Box<nodegate_report>>) {
    drop(report);
}

/// The check's name, unique in its report.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_check_name(check: Option<&nodegate_check>) -> *const c_char {
    borrowed(check.map(|check| &check.name))
}

/// The kind of check, such as "rdma".
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_check_kind(check: Option<&nodegate_check>) -> *const c_char {
    borrowed(check.map(|check| &check.kind))
}

/// The check's state; NODEGATE_STATE_WAITING for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_check_state(check: Option<&nodegate_check>) -> c_int {
    state_number(check.map(|check| check.state))
}

/// What was expected and what was found, in one line.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_check_message(check: Option<&nodegate_check>) -> *const c_char {
    borrowed(check.map(|check| &check.message))
}

/// What it takes to end the check's fault: "reboot", "repair", or "" if it has none or cannot tell.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_check_cure(check: Option<&nodegate_check>) -> *const c_char {
    borrowed(check.map(|check| &check.cure))
}

/// How long after the start of the call the check became ready; -1 if it is not, and for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_check_ready_after_ms(check: Option<&nodegate_check>) -> i64 {
    check.and_then(|check| check.ready_after_ms).unwrap_or(-1)
}

/// Whether the check can hold the gate.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_check_required(check: Option<&nodegate_check>) -> bool {
    check.is_some_and(|check| check.required)
}

/// Why the check is run: "config", "slurm" (Slurm's files state it) or "guess" (it follows from
/// the machine).
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_check_source(check: Option<&nodegate_check>) -> *const c_char {
    borrowed(check.map(|check| &check.source))
}

/// The node feature that the configuration ties to the check, or "".
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_check_feature(check: Option<&nodegate_check>) -> *const c_char {
    borrowed(check.map(|check| &check.feature))
}

/// The number of the check's own warnings.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_check_warning_count(check: Option<&nodegate_check>) -> usize {
    check.map_or(0, |check| check.warnings.len())
}

/// One of them, by its index counted from 0; "" past the last.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_check_warning(
    check: Option<&nodegate_check>,
    index: usize,
) -> *const c_char {
    borrowed(check.and_then(|check| check.warnings.get(index)))
}
