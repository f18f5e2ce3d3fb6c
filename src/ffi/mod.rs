//! The C API. It only converts; the conventions are at the top of `cbindgen.toml`.
//!
//! Pointers to objects and outputs are declared as `Option<&T>`, `Option<Box<T>>` and the like,
//! which have the layout of a nullable pointer. So only strings, arrays and callbacks need `unsafe`.
#![allow(unsafe_code, non_camel_case_types, unreachable_pub)]

mod arguments;
mod context;
mod convert;
mod custom;
mod error;
/// cbindgen:ignore
#[cfg(any(test, fuzzing))]
mod fuzz;
mod gate;
mod guard;
mod hold;
mod job;
mod probe;
mod recovery;
mod report;
mod running;
mod srv;
mod validation;
mod watcher;

use std::ffi::{OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

/// The library's version, such as "0.3.0". The string is static.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Lets a program that is linked with libnodegate.a be its own worker. Call it first in main(), with
/// main()'s arguments, before any thread starts.
///
/// Calls that can block for ever then run in a second copy of the program, where this function serves
/// them and never returns. Without it they run on a thread, which is left behind if it gets stuck. The
/// shared library has a worker installed beside it, and needs no such call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nodegate_serve_if_worker(argc: c_int, argv: *const *mut c_char) {
    // SAFETY: main()'s `argv` holds `argc` C strings.
    let first = (argc > 1 && !argv.is_null()).then(|| unsafe { convert::c_str(*argv.add(1)) });
    guard::guard(None, || {
        let first = first.flatten().map(|word| OsStr::from_bytes(word.to_bytes()));
        crate::serve_if_asked(first);
        Ok(())
    });
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_committed_header_is_current() {
        let generated = include_str!(concat!(env!("OUT_DIR"), "/nodegate.h"));
        assert!(
            generated == include_str!("../../include/nodegate.h"),
            "include/nodegate.h is stale; run: cp {}/nodegate.h include/",
            env!("OUT_DIR")
        );
    }
}
