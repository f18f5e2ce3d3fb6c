//! Remembers that slurmd was released in this boot.
//!
//! The file has the boot's id and, while a later stage may still hold, a second line that says so.

use std::ffi::CString;
use std::path::Path;
use std::{env, fs};

use super::disk::{Disk, RealDisk};
use crate::text;

pub(crate) const MARKER: &str = "/run/nodegate/released";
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

pub(crate) fn read() -> Option<ReleasedStage> {
    if env::var_os(VARIABLE).is_some() {
        return Some(ReleasedStage::Final);
    }
    let marker = fs::read_to_string(MARKER).ok()?;
    let rest = marker.strip_prefix(&RealDisk.boot_id().ok()?)?.trim_start();
    let mut earlier = [ReleasedStage::BeforeStart, ReleasedStage::BeforeGres].into_iter();
    Some(earlier.find(|release| rest == release.line()).unwrap_or(ReleasedStage::Final))
}

pub(crate) fn write(release: ReleasedStage) -> Result<(), String> {
    let write = || {
        let content = format!("{}\n{}", RealDisk.boot_id()?, release.line());
        RealDisk.replace(Path::new(MARKER), content.as_bytes())
    };
    write().map_err(|error| format!("cannot write {MARKER}: {}", text::cause(&error)))
}

/// An entry for the environment.
pub(crate) fn as_variable() -> CString {
    CString::new(format!("{VARIABLE}=1")).expect("the name has no NUL")
}
