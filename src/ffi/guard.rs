//! What stands between C and any code that can fail or panic.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::panic;

use once_cell::sync::OnceCell;

use super::convert::Output;
use super::error::{NODEGATE_OK, nodegate_error};
use crate::Error;
use crate::sys::thread::{IS_GUARDED, NoCancellation};

/// Runs `work`, and turns its failure or panic into a code and an error object.
pub(super) fn guard(
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
    work: impl FnOnce() -> Result<(), nodegate_error>,
) -> c_int {
    let error = Output::cleared(error);
    let _no_cancellation = NoCancellation::new();
    let was_guarded = IS_GUARDED.replace(true);
    let result = Error::catching(|| {
        silence_our_panics();
        Ok(work())
    });
    IS_GUARDED.set(was_guarded);
    match result.unwrap_or_else(|panic| Err(panic.into())) {
        Ok(()) => NODEGATE_OK,
        Err(failure) => {
            let code = failure.code;
            error.give(failure);
            code
        }
    }
}

/// Rust prints a panic to stderr, which is the host's. Other Rust code that shares our standard
/// library keeps the hook that it had.
fn silence_our_panics() {
    static INSTALLED: OnceCell<()> = OnceCell::new();
    INSTALLED.get_or_init(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_GUARDED.get() {
                previous(info);
            }
        }));
    });
}

/// For an object whose drop joins a thread or calls the host.
pub(super) fn guarded_drop<T>(object: T) {
    guard(None, || {
        drop(object);
        Ok(())
    });
}
