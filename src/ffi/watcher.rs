//! The GRES watcher.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};

use super::convert::{Output, required};
use super::error::nodegate_error;
use super::gate::nodegate_gate;
use super::guard::{guard, guarded_drop};
use super::report::{conclude, nodegate_report};
use crate::{Config, GresWatcher};

/// Follows slurm.conf, gres.conf and the node's device files, for a host with its own event loop.
/// It keeps threads and descriptors until it is freed, and the host must not close those. In a
/// forked child it can only be freed.
pub struct nodegate_gres_watcher(GresWatcher);

/// Starts watching what the `gres` checks of `gate` name, such as "gres.gres_conf=FILE". With NULL,
/// or a gate without such a check, it watches slurmd's own files. The gate is not kept.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_gres_watcher_new(
    gate: Option<&nodegate_gate>,
    watcher: Option<&mut MaybeUninit<*mut nodegate_gres_watcher>>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    guard(error, || {
        let watcher = Output::cleared(watcher).required("watcher")?;
        let started = GresWatcher::new(gate.map_or(&Config::default(), |gate| &gate.0))?;
        watcher.give(nodegate_gres_watcher(started));
        Ok(())
    })
}

/// A descriptor that is readable while there is a change that nodegate_gres_watcher_report() has
/// not yet given; -1 for NULL. Only poll it: never read or close it.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_gres_watcher_fd(watcher: Option<&nodegate_gres_watcher>) -> c_int {
    watcher.map_or(-1, |watcher| watcher.0.as_fd().as_raw_fd())
}

/// Gives what was last found, without waiting: NODEGATE_OK once GRES is complete and has settled,
/// and otherwise NODEGATE_NOT_READY or NODEGATE_FAILED. Watching goes on in each case.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_gres_watcher_report(
    watcher: Option<&nodegate_gres_watcher>,
    report: Option<&mut MaybeUninit<*mut nodegate_report>>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    let report = Output::cleared(report);
    guard(error, || conclude(&required(watcher, "watcher")?.0.report()?, report))
}

/// Stops watching, and frees the watcher with its threads and descriptors.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_gres_watcher_free(watcher: Option<Box<nodegate_gres_watcher>>) {
    guarded_drop(watcher);
}
