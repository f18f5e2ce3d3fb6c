//! The way into the parsers for `fuzz/parsers.c`. Only `make fuzz` builds it into a library.

use std::ffi::{CStr, c_char};

/// # Safety
///
/// `target` is a C string, and `input` is not NULL and has `size` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn nodegate_fuzz(target: *const c_char, input: *const u8, size: usize) {
    // SAFETY: the caller vouches for both.
    let (target, input) =
        unsafe { (CStr::from_ptr(target), std::slice::from_raw_parts(input, size)) };
    crate::fuzz::run(&target.to_string_lossy(), input);
}
