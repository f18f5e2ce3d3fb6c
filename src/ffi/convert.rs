//! C's values to Rust's, and back.

use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::time::Duration;

use crate::Error;
use crate::settings::value::MAX_DURATION;

/// Where a caller wants a new object, if it does.
pub(super) struct Output<'a, T>(Option<&'a mut *mut T>);

impl<'a, T> Output<'a, T> {
    pub(super) fn cleared(place: Option<&'a mut MaybeUninit<*mut T>>) -> Self {
        Self(place.map(|place| place.write(std::ptr::null_mut())))
    }

    pub(super) fn required(self, name: &str) -> Result<Self, Error> {
        Ok(Self(Some(required(self.0, name)?)))
    }

    pub(super) fn give(self, object: T) {
        if let Some(place) = self.0 {
            *place = Box::into_raw(Box::new(object));
        }
    }
}

pub(super) fn required<T>(argument: Option<T>, name: &str) -> Result<T, Error> {
    argument.ok_or_else(|| Error::InvalidArgument(format!("{name} is NULL")))
}

/// # Safety
///
/// `pointer` is NULL, or a C string that outlives `'a`.
pub(super) unsafe fn c_str<'a>(pointer: *const c_char) -> Option<&'a CStr> {
    // SAFETY: it is not NULL, and the caller vouches for the rest.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })
}

pub(super) fn utf8<'a>(text: &'a CStr, name: &str) -> Result<&'a str, Error> {
    text.to_str().map_err(|error| {
        Error::InvalidArgument(format!("{name} is not UTF-8 at byte {}", error.valid_up_to()))
    })
}

/// `None` for one look.
pub(super) fn timeout(millis: i64) -> Result<Option<Duration>, Error> {
    match u64::try_from(millis).map(Duration::from_millis) {
        Ok(timeout) if timeout <= MAX_DURATION => Ok((millis > 0).then_some(timeout)),
        _ => Err(Error::InvalidArgument(format!(
            "timeout_ms is {millis}, expected 0 to {} (7 days)",
            MAX_DURATION.as_millis()
        ))),
    }
}

pub(super) fn item<T>(items: &[T], index: usize) -> Result<&T, Error> {
    items.get(index).ok_or_else(|| {
        Error::InvalidArgument(format!("index is {index}, expected less than {}", items.len()))
    })
}

pub(super) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

pub(super) fn c_strings(lines: &[String]) -> Vec<CString> {
    lines.iter().map(|line| c_string(line)).collect()
}

pub(super) fn borrowed(text: Option<&CString>) -> *const c_char {
    text.map_or(c"".as_ptr(), |text| text.as_ptr())
}

pub(super) fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
