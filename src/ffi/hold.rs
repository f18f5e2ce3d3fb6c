//! Holding slurmd.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use super::arguments::Arguments;
use super::context::{control, nodegate_context};
use super::convert::{Output, c_string, required};
use super::custom::{self, nodegate_custom_checks};
use super::error::nodegate_error;
use super::guard::guard;
use super::report::{conclude, nodegate_report, result_of};
use crate::{Decision, Error, Hold, HoldReport, NodeFeature};

/// The caller is about to start slurmd. slurmd's options may follow a "--" in `argv`.
pub const NODEGATE_STAGE_BEFORE_START: c_int = 1;
/// The caller is a plugin that slurmd has loaded. If slurmd's GRES changes during the hold, the call
/// does not return: it executes slurmd anew, once at most, as it was first started.
pub const NODEGATE_STAGE_PLUGIN: c_int = 2;
/// The caller is slurmd, before it finds or fetches its configuration.
pub const NODEGATE_STAGE_BEFORE_FETCH: c_int = 3;
/// The caller is slurmd, with slurm.conf loaded and GRES not yet read. Only the node, gres and gpu
/// checks run. slurmd may be executed anew, as at NODEGATE_STAGE_PLUGIN.
pub const NODEGATE_STAGE_BEFORE_GRES: c_int = 4;

/// A buffer of this size holds any list from nodegate_node_features().
#[expect(dead_code, reason = "only the header uses it")]
pub const NODEGATE_FEATURES_SIZE: usize = 16384;

/// The report is not a hold's, or that hold is still going on or was killed.
pub const NODEGATE_DECISION_NONE: c_int = 0;
/// The node is ready. slurmd starts.
pub const NODEGATE_DECISION_RELEASED: c_int = 1;
/// A rule forbids holding, so there is no verdict on the node. slurmd starts.
pub const NODEGATE_DECISION_EXEMPT: c_int = 2;
/// The node is not ready, and the controller will give it no job. slurmd starts.
pub const NODEGATE_DECISION_DRAINED: c_int = 3;
/// The node is not ready, or could not be checked. slurmd starts all the same.
pub const NODEGATE_DECISION_PROCEEDED: c_int = 4;
/// The node is not ready, or could not be checked. slurmd must not start.
pub const NODEGATE_DECISION_REFUSED: c_int = 5;
/// The hold was cancelled. slurmd must not start.
pub const NODEGATE_DECISION_CANCELLED: c_int = 6;

/// Holds slurmd until the node is ready, unless a rule forbids holding, and applies `on_timeout`.
///
/// `argv` holds `argc` strings, at most 4096: "config=FILE", "on_error=fail", and whatever
/// nodegate_gate_set() takes. It may be NULL if `argc` is 0.
///
/// Act on `*start_slurmd`, which is set whatever the result: it is true also for a node that is not
/// ready but drained or under on_timeout=proceed. A bad configuration or argument loses only what is
/// broken, and the other checks decide, unless "on_error=fail" was given. The result says what was
/// found, and all of it has been logged already. There is a report if checks gave a verdict.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nodegate_hold(
    context: Option<&nodegate_context>,
    stage: c_int,
    argc: c_int,
    argv: *const *const c_char,
    start_slurmd: Option<&mut MaybeUninit<bool>>,
    report: Option<&mut MaybeUninit<*mut nodegate_report>>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    let start_slurmd = start_slurmd.map(|place| place.write(true));
    let report = Output::cleared(report);
    guard(error, || {
        let start_slurmd = required(start_slurmd, "start_slurmd")?;
        // SAFETY: the header asks for `argc` C strings in `argv`.
        let held = hold(context, stage, unsafe { Arguments::read(argc, argv) }, None);
        *start_slurmd = held.starts_slurmd();
        match (held.error, held.report) {
            (Some(error), _) => Err(error.into()),
            (None, Some(found)) => conclude(&found, report),
            (None, None) => Ok(()),
        }
    })
}

/// As nodegate_hold(), with the program's own `checks`, which may be NULL. There is a report whenever
/// `start_slurmd` is given: it has the decision, and the JSON of `nodegate hold --json`.
///
/// `nodegate watch` cannot run those checks. So if one has not passed at the deadline, the drain
/// policy drains the node and goes on holding slurmd.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nodegate_hold_with(
    context: Option<&nodegate_context>,
    stage: c_int,
    argc: c_int,
    argv: *const *const c_char,
    checks: Option<&nodegate_custom_checks>,
    start_slurmd: Option<&mut MaybeUninit<bool>>,
    report: Option<&mut MaybeUninit<*mut nodegate_report>>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    let start_slurmd = start_slurmd.map(|place| place.write(true));
    let report = Output::cleared(report);
    guard(error, || {
        let start_slurmd = required(start_slurmd, "start_slurmd")?;
        // SAFETY: the header asks for `argc` C strings in `argv`.
        let held = hold(context, stage, unsafe { Arguments::read(argc, argv) }, checks);
        *start_slurmd = held.starts_slurmd();
        let mut found = match &held.report {
            Some(report) => nodegate_report::of(report, &held.to_json()),
            None => {
                nodegate_report::new(held.unchecked_state(), &held.summary, &held.to_json(), &[])
            }
        };
        found.decision = Some(held.decision);
        report.give(found);
        held.error.map_or(Ok(()), Err)?;
        held.report.as_ref().map_or(Ok(()), result_of)
    })
}

fn hold(
    context: Option<&nodegate_context>,
    stage: c_int,
    (Arguments { ours, slurmds }, fault): (Arguments<'_>, Option<Error>),
    checks: Option<&nodegate_custom_checks>,
) -> HoldReport {
    let (hold, fault) = match stage {
        NODEGATE_STAGE_BEFORE_START => (Hold::before_start(slurmds), fault),
        NODEGATE_STAGE_BEFORE_FETCH => (Hold::before_fetch(), fault),
        NODEGATE_STAGE_BEFORE_GRES => (Hold::before_gres(), fault),
        NODEGATE_STAGE_PLUGIN => (Hold::in_plugin(), fault),
        _ => {
            let problem = format!("stage is {stage}, expected a NODEGATE_STAGE_ constant");
            (Hold::in_plugin(), Some(Error::InvalidArgument(problem)))
        }
    };
    custom::each(checks)
        .fold(hold.arguments(ours), Hold::check)
        .run_unless(fault, &mut control(context))
}

/// What the hold decided, for a report from nodegate_hold_with() or nodegate_status().
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_report_decision(report: Option<&nodegate_report>) -> c_int {
    match report.and_then(|report| report.decision) {
        None => NODEGATE_DECISION_NONE,
        Some(Decision::Released) => NODEGATE_DECISION_RELEASED,
        Some(Decision::Exempt) => NODEGATE_DECISION_EXEMPT,
        Some(Decision::Drained) => NODEGATE_DECISION_DRAINED,
        Some(Decision::Proceeded) => NODEGATE_DECISION_PROCEEDED,
        Some(Decision::Refused) => NODEGATE_DECISION_REFUSED,
        Some(Decision::Cancelled) => NODEGATE_DECISION_CANCELLED,
    }
}

/// For a plugin in slurmd: runs once, for at most five seconds, the checks that have a
/// `feature` in the default file. Writes a list such as "ib_ready,!gpu_ready" to `list`, which has
/// room for `size` bytes; "!" marks a feature that is not ready. After an error the list is empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nodegate_node_features(
    context: Option<&nodegate_context>,
    list: *mut c_char,
    size: usize,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    // SAFETY: the header asks the same of both.
    unsafe { nodegate_node_features_with(context, None, list, size, error) }
}

/// As nodegate_node_features(), with the program's own `checks`, which may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nodegate_node_features_with(
    context: Option<&nodegate_context>,
    checks: Option<&nodegate_custom_checks>,
    list: *mut c_char,
    size: usize,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    guard(error, || {
        let list = required(NonNull::new(list), "list")?.cast::<u8>();
        let write = |text: &str| {
            let bytes = c_string(text).into_bytes_with_nul();
            if bytes.len() > size {
                let problem = format!("size is {size}, expected {} or more", bytes.len());
                return Err(Error::InvalidArgument(problem));
            }
            // SAFETY: the header asks for `size` writable bytes, and these are no more.
            unsafe { list.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
            Ok(())
        };
        write("")?;
        let features = custom::each(checks)
            .fold(Hold::in_plugin(), Hold::check)
            .features(&mut control(context))?;
        let word = |feature: &NodeFeature| {
            format!("{}{}", if feature.is_ready { "" } else { "!" }, feature.name)
        };
        Ok(write(&features.iter().map(word).collect::<Vec<_>>().join(","))?)
    })
}
