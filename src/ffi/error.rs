//! Result codes and the error object.

use std::ffi::{CString, c_char, c_int};

use super::convert;
use crate::{ConfigError, Error};

/// The call did its work, and what it checked is ready.
pub const NODEGATE_OK: c_int = 0;
/// Not ready after one run, or at the deadline.
pub const NODEGATE_NOT_READY: c_int = 1;
/// The configuration is wrong. The message gives the place and the fix.
pub const NODEGATE_BAD_CONFIG: c_int = 2;
/// A check failed in a way that needs a person.
pub const NODEGATE_FAILED: c_int = 3;
/// The call's context was cancelled.
pub const NODEGATE_CANCELLED: c_int = 4;
/// An argument is NULL, not UTF-8, malformed or out of range.
pub const NODEGATE_INVALID_ARGUMENT: c_int = 5;
/// The system refused a thread or a descriptor.
pub const NODEGATE_SYSTEM_ERROR: c_int = 6;
/// A bug in nodegate. The library stays usable.
pub const NODEGATE_INTERNAL_ERROR: c_int = 7;

/// Why a call did not return NODEGATE_OK.
pub struct nodegate_error {
    pub(super) code: c_int,
    message: CString,
}

impl nodegate_error {
    pub(super) fn new(code: c_int, message: &str) -> Self {
        Self { code, message: convert::c_string(message) }
    }
}

impl From<Error> for nodegate_error {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Config(_) => NODEGATE_BAD_CONFIG,
            Error::InvalidArgument(_) => NODEGATE_INVALID_ARGUMENT,
            Error::System { .. } => NODEGATE_SYSTEM_ERROR,
            Error::Internal(_) => NODEGATE_INTERNAL_ERROR,
        };
        Self::new(code, &error.to_string())
    }
}

impl From<ConfigError> for nodegate_error {
    fn from(error: ConfigError) -> Self {
        Error::from(error).into()
    }
}

/// The code that the failed call returned; NODEGATE_OK for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_error_code(error: Option<&nodegate_error>) -> c_int {
    error.map_or(NODEGATE_OK, |error| error.code)
}

/// What went wrong, in one line.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_error_message(error: Option<&nodegate_error>) -> *const c_char {
    convert::borrowed(error.map(|error| &error.message))
}

/// Frees an error.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_error_free(error: Option<Box<nodegate_error>>) {
    drop(error);
}
