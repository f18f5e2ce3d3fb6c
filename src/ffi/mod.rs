//! The C API. It only converts; the conventions are at the top of `cbindgen.toml`.
//!
//! Pointers to objects and outputs are declared as `Option<&T>`, `Option<Box<T>>` and the like,
//! which have the layout of a nullable pointer. So only strings, arrays and callbacks need `unsafe`.
#![allow(unsafe_code, non_camel_case_types, unreachable_pub)]

mod context;
mod convert;
mod error;
/// cbindgen:ignore
#[cfg(any(test, fuzzing))]
mod fuzz;
mod gate;
mod guard;
mod hold;
mod probe;
mod report;
mod srv;
mod watcher;

use std::ffi::c_char;

/// The library's version, such as "0.1.0". The string is static.
#[unsafe(no_mangle)]
pub extern "C" fn nodegate_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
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
