//! Logging and cancellation.

use std::ffi::{c_char, c_int, c_void};

use super::convert;
use crate::{CancelToken, Control, Level};

/// A person needs to act. The levels have syslog's numbers.
pub const NODEGATE_LOG_ERROR: c_int = 3;
/// Something is amiss, but the call goes on.
pub const NODEGATE_LOG_WARNING: c_int = 4;
/// Progress.
pub const NODEGATE_LOG_INFO: c_int = 6;

/// Receives one line, without a newline, on the thread that made the call. The line is valid until
/// the function returns, which it must do: no longjmp() and no exception. It may hold `%`, so never
/// use it as a format.
pub type nodegate_log_fn =
    Option<unsafe extern "C" fn(user_data: *mut c_void, level: c_int, line: *const c_char)>;

/// A log callback and a cancellation flag, for the calls that are given it.
pub struct nodegate_context {
    log: nodegate_log_fn,
    user_data: *mut c_void,
    cancel: CancelToken,
}

pub(super) fn control(context: Option<&nodegate_context>) -> Control<'_> {
    let Some(context) = context else {
        return Control::new();
    };
    Control::new().cancel_with(context.cancel.clone()).on_log(|level, line| {
        let level = match level {
            Level::Error => NODEGATE_LOG_ERROR,
            Level::Warning => NODEGATE_LOG_WARNING,
            Level::Info => NODEGATE_LOG_INFO,
        };
        if let Some(log) = context.log {
            let line = convert::c_string(line);
            // SAFETY: the caller gave the callback and its data together, and `line` outlives it.
            unsafe { log(context.user_data, level, line.as_ptr()) };
        }
    })
}

/// Makes a context. `log` is NULL for silence. Never returns NULL.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_context_new(
    log: nodegate_log_fn,
    user_data: *mut c_void,
) -> Box<nodegate_context> {
    Box::new(nodegate_context { log, user_data, cancel: CancelToken::new() })
}

/// Makes every call with this context, now or later, return NODEGATE_CANCELLED. Safe from any
/// thread and from a signal handler.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_context_cancel(context: Option<&nodegate_context>) {
    if let Some(context) = context {
        context.cancel.cancel();
    }
}

/// Frees a context that no call is using.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_context_free(context: Option<Box<nodegate_context>>) {
    drop(context);
}
