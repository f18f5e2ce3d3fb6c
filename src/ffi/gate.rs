//! The gate.

use std::ffi::{OsStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;

use super::context::{control, nodegate_context};
use super::convert::{Output, c_str, required, utf8};
use super::error::nodegate_error;
use super::guard::{guard, guarded_drop};
use super::report::{conclude, nodegate_report};
use crate::{Config, Gate};

/// A set of checks, to be run once or waited for. It changes nothing in Slurm.
pub struct nodegate_gate(pub(super) Config);

/// Makes a gate with no checks but the automatic ones. Reads no file.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_gate_new(
    gate: Option<&mut MaybeUninit<*mut nodegate_gate>>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    guard(error, || {
        Output::cleared(gate).required("gate")?.give(nodegate_gate(Config::default()));
        Ok(())
    })
}

/// Makes a gate from a TOML file. `path` need not be UTF-8. NULL means the default file, which
/// need not exist.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nodegate_gate_from_file(
    path: *const c_char,
    gate: Option<&mut MaybeUninit<*mut nodegate_gate>>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    // SAFETY: the header asks for NULL or a C string.
    let path = unsafe { c_str(path) };
    guard(error, || {
        Output::cleared(gate).required("gate")?.give(nodegate_gate(match path {
            Some(path) => Config::load(OsStr::from_bytes(path.to_bytes()))?,
            None => Config::load_default()?,
        }));
        Ok(())
    })
}

/// Makes a gate from TOML text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nodegate_gate_from_text(
    text: *const c_char,
    gate: Option<&mut MaybeUninit<*mut nodegate_gate>>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    // SAFETY: the header asks for NULL or a C string.
    let text = unsafe { c_str(text) };
    guard(error, || {
        let gate = Output::cleared(gate).required("gate")?;
        gate.give(nodegate_gate(Config::from_toml(utf8(required(text, "text")?, "text")?)?));
        Ok(())
    })
}

/// Applies "key=value", "kind.key=value" or "kind.name.key=value", adding a check if there is none
/// to change. After an error the gate is as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nodegate_gate_set(
    gate: Option<&mut nodegate_gate>,
    assignment: *const c_char,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    // SAFETY: the header asks for NULL or a C string.
    let assignment = unsafe { c_str(assignment) };
    guard(error, || {
        let gate = required(gate, "gate")?;
        Ok(gate.0.set(utf8(required(assignment, "assignment")?, "assignment")?)?)
    })
}

/// Runs each check once. There is a report with NODEGATE_OK, NODEGATE_NOT_READY,
/// NODEGATE_FAILED and NODEGATE_CANCELLED.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_gate_check(
    gate: Option<&nodegate_gate>,
    context: Option<&nodegate_context>,
    report: Option<&mut MaybeUninit<*mut nodegate_report>>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    let report = Output::cleared(report);
    guard(error, || {
        let gate = Gate::new(&required(gate, "gate")?.0)?;
        conclude(&gate.check_with(&mut control(context))?, report)
    })
}

/// Waits until all required checks pass together, one fails, or the gate's `timeout` passes.
/// Reports as nodegate_gate_check() does.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_gate_wait(
    gate: Option<&nodegate_gate>,
    context: Option<&nodegate_context>,
    report: Option<&mut MaybeUninit<*mut nodegate_report>>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    let report = Output::cleared(report);
    guard(error, || {
        let gate = Gate::new(&required(gate, "gate")?.0)?;
        conclude(&gate.wait_with(&mut control(context))?, report)
    })
}

/// Frees a gate that no call is using.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_gate_free(gate: Option<Box<nodegate_gate>>) {
    guarded_drop(gate);
}
