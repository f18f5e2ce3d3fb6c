//! Remembers that slurmd was released in this boot.
//!
//! The file has the boot's id and, while a later stage may still hold, a second line that says so.

use std::ffi::CString;
use std::path::Path;
use std::{env, fs, io};

use crate::{sys, text};

pub(crate) const MARKER: &str = "/run/nodegate/released";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
/// Takes the marker's place in a slurmd that is started over where the marker cannot be written.
const VARIABLE: &str = "NODEGATE_RELEASED";

/// How far into its start slurmd has been let.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ReleasedStage {
    BeforeStart,
    BeforeGres,
    Final,
}

impl ReleasedStage {
    fn line(self) -> &'static str {
        match self {
            Self::BeforeStart => "before-start\n",
            Self::BeforeGres => "before-gres\n",
            Self::Final => "",
        }
    }
}

pub(crate) fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string(BOOT_ID)?.trim_end().to_owned())
}

pub(crate) fn read() -> Option<ReleasedStage> {
    if env::var_os(VARIABLE).is_some() {
        return Some(ReleasedStage::Final);
    }
    let marker = fs::read_to_string(MARKER).ok()?;
    let rest = marker.strip_prefix(&boot_id().ok()?)?.trim_start();
    let mut earlier = [ReleasedStage::BeforeStart, ReleasedStage::BeforeGres].into_iter();
    Some(earlier.find(|release| rest == release.line()).unwrap_or(ReleasedStage::Final))
}

/// A torn write matches no boot, so it needs no rename.
pub(crate) fn write(release: ReleasedStage) -> Result<(), String> {
    let write = || {
        sys::create_folder(&Path::new(MARKER).with_file_name(""))?;
        fs::write(MARKER, format!("{}\n{}", boot_id()?, release.line()))
    };
    write().map_err(|error| format!("cannot write {MARKER}: {}", text::cause(&error)))
}

/// An entry for the environment.
pub(crate) fn as_variable() -> CString {
    CString::new(format!("{VARIABLE}=1")).expect("the name has no NUL")
}
