//! A wait that a host's event loop drives.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};

use super::convert::{Output, required};
use super::error::nodegate_error;
use super::gate::nodegate_gate;
use super::guard::{guard, guarded_drop};
use super::report::{conclude, nodegate_report};
use crate::{Gate, Outcome, RunningGate};

/// A wait that is under way, for a host with its own event loop. It keeps threads and descriptors,
/// and the host must not close those. In a forked child it can only be freed.
pub struct nodegate_running_gate(RunningGate);

/// Starts what nodegate_gate_wait() does, and returns at once. The gate is not kept.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_gate_start(
    gate: Option<&nodegate_gate>,
    running: Option<&mut MaybeUninit<*mut nodegate_running_gate>>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    guard(error, || {
        let running = Output::cleared(running).required("running")?;
        running.give(nodegate_running_gate(Gate::new(&required(gate, "gate")?.0)?.start()?));
        Ok(())
    })
}

/// A descriptor that is readable while there is a change that nodegate_running_gate_report() has not
/// yet given; -1 for NULL. Only poll it: never read or close it.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_running_gate_fd(running: Option<&nodegate_running_gate>) -> c_int {
    running.map_or(-1, |running| running.0.as_fd().as_raw_fd())
}

/// Gives what was last found, without waiting. Until the wait is over, that is NODEGATE_NOT_READY with
/// `*has_ended` false. From then on it is the result of nodegate_gate_wait().
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_running_gate_report(
    running: Option<&nodegate_running_gate>,
    has_ended: Option<&mut MaybeUninit<bool>>,
    report: Option<&mut MaybeUninit<*mut nodegate_report>>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    let has_ended = has_ended.map(|place| place.write(true));
    let report = Output::cleared(report);
    guard(error, || {
        let has_ended = required(has_ended, "has_ended")?;
        let found = required(running, "running")?.0.report()?;
        *has_ended = found.outcome != Outcome::NotReady;
        conclude(&found, report)
    })
}

/// Cancels the wait if it is not over, and frees it. That takes up to 100 ms, and a second more if a
/// custom check's function does not return.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_running_gate_free(running: Option<Box<nodegate_running_gate>>) {
    guarded_drop(running);
}
