//! Remembers that slurmd was released in this boot.
//!
//! The file has the boot's id and, while a later stage may still hold, a second line that says so.

use std::ffi::CString;
use std::path::Path;
use std::{env, fs};

use crate::text;

const MARKER: &str = "/run/nodegate/released";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const NOT_FINAL: &str = "before-start";
/// Takes the marker's place in a slurmd that is started over where the marker cannot be written.
const STAND_IN: &str = "NODEGATE_RELEASED";

/// Says so if slurmd was released. A stage that `adds_checks` is bound only by a final release.
pub(super) fn earlier_release(adds_checks: bool) -> Option<String> {
    if env::var_os(STAND_IN).is_some() {
        return Some("slurmd was already released, and has started over".to_owned());
    }
    let (marker, boot_id) = (fs::read_to_string(MARKER).ok()?, fs::read_to_string(BOOT_ID).ok()?);
    let is_final = !marker.strip_prefix(&boot_id)?.starts_with(NOT_FINAL);
    (is_final || !adds_checks)
        .then(|| format!("slurmd was already released in this boot (see {MARKER})"))
}

/// A torn write matches no boot, so it needs no rename.
pub(super) fn write(is_final: bool) -> Result<(), String> {
    let write = || {
        fs::create_dir_all(Path::new(MARKER).with_file_name(""))?;
        let stage = if is_final { String::new() } else { format!("{NOT_FINAL}\n") };
        fs::write(MARKER, fs::read_to_string(BOOT_ID)? + &stage)
    };
    write().map_err(|error| format!("cannot write {MARKER}: {}", text::cause(&error)))
}

/// An entry for the environment.
pub(super) fn stand_in() -> CString {
    CString::new(format!("{STAND_IN}=1")).expect("the name has no NUL")
}
