//! What comes after a hold: its status, recovery and the watch.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::time::Instant;

use super::arguments::Arguments;
use super::context::{control, nodegate_context};
use super::convert::{self, Output};
use super::custom::{self, nodegate_custom_checks};
use super::error::{NODEGATE_CANCELLED, NODEGATE_FAILED, NODEGATE_NOT_READY, nodegate_error};
use super::guard::guard;
use super::report::nodegate_report;
use crate::{Control, Error, HoldStatus, Recovery, RecoveryOutcome, RecoveryReport, State};

/// As `timeout_ms` of nodegate_recover() and nodegate_watch(), no limit.
pub const NODEGATE_NO_TIMEOUT: i64 = -1;

/// Reads how this boot's hold stands, and what the watch has seen since, as `nodegate status` does.
/// If no hold has run, the result is NODEGATE_NOT_READY and there is no report.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_status(
    report: Option<&mut MaybeUninit<*mut nodegate_report>>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    let report = Output::cleared(report);
    guard(error, || {
        let no_hold = || nodegate_error::new(NODEGATE_NOT_READY, "no hold has run in this boot");
        let status = HoldStatus::read()?.ok_or_else(no_hold)?;
        let state = if status.is_ready() { State::Ready } else { status.state };
        let mut found =
            nodegate_report::new(state, &status.summary, &status.to_json(), &status.checks)
                .with(status.elapsed, &status.warnings)
                .with_history(&status.incidents);
        found.waits_for_person = status.waits_for_person;
        (found.decision, found.is_running) = (status.decision, status.is_running);
        report.give(found);
        result_in(state, &status.summary)
    })
}

/// Waits until the node is ready and slurmd has registered, and returns the node to service if its
/// reason is nodegate's to clear, as `nodegate recover` does. NODEGATE_OK means that nothing is left
/// to do. Reports as nodegate_gate_check() does.
///
/// It runs the checks of this boot's hold. `argv` changes them as for nodegate_hold(), and `checks`,
/// which may be NULL, adds the program's own. A `timeout_ms` under 1000 counts as that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nodegate_recover(
    context: Option<&nodegate_context>,
    argc: c_int,
    argv: *const *const c_char,
    checks: Option<&nodegate_custom_checks>,
    timeout_ms: i64,
    report: Option<&mut MaybeUninit<*mut nodegate_report>>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    let report = Output::cleared(report);
    guard(error, || {
        // SAFETY: the header asks for `argc` C strings in `argv`.
        let recovery = recovery(unsafe { Arguments::read(argc, argv) }, checks, timeout_ms)?;
        run(|control| recovery.run(control), context, report)
    })
}

/// Does what `nodegate watch` does, with the arguments of nodegate_recover(). Unless watch=boot is
/// set, it goes on until the timeout or a cancellation, so give it a thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nodegate_watch(
    context: Option<&nodegate_context>,
    argc: c_int,
    argv: *const *const c_char,
    checks: Option<&nodegate_custom_checks>,
    timeout_ms: i64,
    report: Option<&mut MaybeUninit<*mut nodegate_report>>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    let report = Output::cleared(report);
    guard(error, || {
        // SAFETY: the header asks for `argc` C strings in `argv`.
        let recovery = recovery(unsafe { Arguments::read(argc, argv) }, checks, timeout_ms)?;
        run(|control| recovery.watch(control), context, report)
    })
}

/// For a report from nodegate_status(): whether the hold is still going on.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_report_is_running(report: Option<&nodegate_report>) -> bool {
    report.is_some_and(|report| report.is_running)
}

/// For a report from nodegate_recover() or nodegate_watch(): whether the call ended by returning the
/// node to service.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_report_has_resumed(report: Option<&nodegate_report>) -> bool {
    report.is_some_and(|report| report.has_resumed)
}

fn recovery(
    (arguments, fault): (Arguments<'_>, Option<Error>),
    checks: Option<&nodegate_custom_checks>,
    timeout_ms: i64,
) -> Result<Recovery, Error> {
    fault.map_or(Ok(()), Err)?;
    let (file, settings) = arguments.file_and_settings();
    let mut recovery = Recovery::new().arguments(settings).slurmd_options(&arguments.slurmds);
    if let Some(file) = file {
        recovery = recovery.config_file(file);
    }
    if timeout_ms != NODEGATE_NO_TIMEOUT {
        recovery = recovery.timeout(convert::timeout(timeout_ms)?.unwrap_or_default());
    }
    Ok(custom::each(checks).fold(recovery, Recovery::check))
}

fn run(
    call: impl FnOnce(&mut Control<'_>) -> Result<RecoveryReport, Error>,
    context: Option<&nodegate_context>,
    report: Output<'_, nodegate_report>,
) -> Result<(), nodegate_error> {
    let began = Instant::now();
    let done = call(&mut control(context))?;
    let warnings: Vec<_> = done.checks.iter().flat_map(|check| check.named_warnings()).collect();
    let mut found = nodegate_report::new(done.state, &done.summary, &done.to_json(), &done.checks)
        .with(began.elapsed(), &warnings);
    found.has_resumed = done.outcome == RecoveryOutcome::Resumed;
    report.give(found);
    match done.outcome {
        RecoveryOutcome::Cancelled => Err(nodegate_error::new(NODEGATE_CANCELLED, &done.summary)),
        _ => result_in(done.state, &done.summary),
    }
}

pub(super) fn result_in(state: State, summary: &str) -> Result<(), nodegate_error> {
    match state {
        State::Ready | State::Skipped => Ok(()),
        State::Waiting => Err(nodegate_error::new(NODEGATE_NOT_READY, summary)),
        State::Failed => Err(nodegate_error::new(NODEGATE_FAILED, summary)),
    }
}
