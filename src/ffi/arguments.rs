//! The `argc` and `argv` of a hold, a recovery or a validation.

use std::ffi::{CStr, c_char, c_int};

use super::convert::{c_str, required, utf8};
use crate::Error;
use crate::config::split_assignment;

const MAX_ARGUMENTS: usize = 4096;

#[derive(Default)]
pub(super) struct Arguments<'a> {
    pub(super) ours: Vec<&'a str>,
    /// Those after "--".
    pub(super) slurmds: Vec<&'a str>,
}

impl Arguments<'_> {
    /// Gives the words that can be read, among which `on_error` may be, and the first fault.
    ///
    /// # Safety
    ///
    /// `argv` is NULL, or holds `argc` pointers that are NULL or C strings which outlive the result.
    pub(super) unsafe fn read(argc: c_int, argv: *const *const c_char) -> (Self, Option<Error>) {
        // SAFETY: the caller vouches for it.
        let (words, fault) = match unsafe { array(argc, argv) } {
            Ok(words) => readable(&words),
            Err(fault) => (Vec::new(), Some(fault)),
        };
        let mut words = words.into_iter();
        let ours = words.by_ref().take_while(|word| *word != "--").collect();
        (Self { ours, slurmds: words.collect() }, fault)
    }

    /// The value of "config=", and the other words of ours.
    pub(super) fn file_and_settings(&self) -> (Option<&str>, Vec<&str>) {
        let file = |word| split_assignment(word).filter(|(key, _)| *key == "config");
        let settings = self.ours.iter().copied().filter(|word| file(word).is_none());
        (self.ours.iter().rev().find_map(|word| Some(file(word)?.1)), settings.collect())
    }
}

/// # Safety
///
/// `argv` is NULL, or holds `argc` pointers that are NULL or C strings which outlive `'a`.
unsafe fn array<'a>(
    argc: c_int,
    argv: *const *const c_char,
) -> Result<Vec<Option<&'a CStr>>, Error> {
    let count = usize::try_from(argc).ok().filter(|count| *count <= MAX_ARGUMENTS);
    let count = count.ok_or_else(|| {
        Error::InvalidArgument(format!("argc is {argc}, expected 0 to {MAX_ARGUMENTS}"))
    })?;
    required((count == 0 || !argv.is_null()).then_some(()), "argv")?;
    // SAFETY: `argv` is not NULL, and the caller vouches for its first `count` elements.
    Ok((0..count).map(|index| unsafe { c_str(*argv.add(index)) }).collect())
}

fn readable<'a>(words: &[Option<&'a CStr>]) -> (Vec<&'a str>, Option<Error>) {
    let mut first_fault = None;
    let read = |(index, word): (usize, &Option<&'a CStr>)| {
        let name = format!("argv[{index}]");
        let word = required(*word, &name).and_then(|word| utf8(word, &name));
        word.map_err(|fault| first_fault = first_fault.take().or(Some(fault))).ok()
    };
    (words.iter().enumerate().filter_map(read).collect(), first_fault)
}
