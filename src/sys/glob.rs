//! File patterns, expanded by the C library as Slurm's are.

use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{mem, slice};

/// What matches, in order of name. A folder that cannot be read has no matches.
pub(crate) fn glob(pattern: &Path) -> Vec<PathBuf> {
    let Ok(pattern) = CString::new(pattern.as_os_str().as_bytes()) else {
        return Vec::new();
    };
    // SAFETY: zeroes are a valid empty result. After a call that succeeds, `gl_pathv` holds
    // `gl_pathc` C strings, which are copied before they are freed.
    unsafe {
        let mut found: libc::glob_t = mem::zeroed();
        let names = match libc::glob(pattern.as_ptr(), 0, None, &mut found) {
            0 => slice::from_raw_parts(found.gl_pathv, found.gl_pathc),
            _ => &[],
        };
        let path = |name: &*mut _| OsStr::from_bytes(CStr::from_ptr(*name).to_bytes()).into();
        let paths = names.iter().map(path).collect();
        libc::globfree(&mut found);
        paths
    }
}

/// The longest start of a pattern that is an ordinary path.
pub(crate) fn fixed_part(pattern: &Path) -> &Path {
    let is_fixed = |path: &&Path| !path.as_os_str().as_bytes().iter().any(|c| b"*?[\\".contains(c));
    pattern.ancestors().find(is_fixed).unwrap_or(pattern)
}
