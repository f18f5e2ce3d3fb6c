//! Remembers that slurmd was released in this boot.
//!
//! The file has the boot's id and, while a later stage may still hold, a line that says so. A container
//! has its host's boot id, so another line says when PID 1 started.

use std::ffi::CString;
use std::path::Path;
use std::{env, fs};

use super::Process;
use super::disk::{Disk, RealDisk};
use crate::{sys, text};

pub(crate) const MARKER: &str = "/run/nodegate/released";
/// Takes the marker's place in a slurmd that is started over where the marker cannot be written.
const VARIABLE: &str = "NODEGATE_RELEASED";

const INIT_STARTED: &str = "init-started ";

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
            Self::BeforeStart => "before-start",
            Self::BeforeGres => "before-gres",
            Self::Final => "final",
        }
    }
}

pub(crate) fn read() -> Option<ReleasedStage> {
    if env::var_os(VARIABLE).is_some() {
        return Some(ReleasedStage::Final);
    }
    let marker = fs::read_to_string(MARKER).ok()?;
    let (stage, started) = parse(&marker, &RealDisk.boot_id().ok()?)?;
    RealDisk.is_running(Process { pid: 1, started }).then_some(stage)
}

/// The stage, and when PID 1 started. `None` for the marker of another boot.
pub(crate) fn parse(marker: &str, boot_id: &str) -> Option<(ReleasedStage, Option<u64>)> {
    let lines = marker.strip_prefix(boot_id)?.lines();
    let started = lines.clone().find_map(|line| line.strip_prefix(INIT_STARTED)?.parse().ok());
    let mut earlier = [ReleasedStage::BeforeStart, ReleasedStage::BeforeGres].into_iter();
    let has_line = |stage: &ReleasedStage| lines.clone().any(|line| line == stage.line());
    Some((earlier.find(has_line).unwrap_or(ReleasedStage::Final), started))
}

pub(crate) fn write(release: ReleasedStage) -> Result<(), String> {
    let write = || {
        let started = sys::start_ticks(1).map(|ticks| format!("{INIT_STARTED}{ticks}\n"));
        let content =
            format!("{}\n{}\n{}", RealDisk.boot_id()?, release.line(), started.unwrap_or_default());
        RealDisk.replace(Path::new(MARKER), content.as_bytes())
    };
    write().map_err(|error| format!("cannot write {MARKER}: {}", text::cause(&error)))
}

/// An entry for the environment.
pub(crate) fn as_variable() -> CString {
    CString::new(format!("{VARIABLE}=1")).expect("the name has no NUL")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_counts_in_its_own_boot_and_is_final_unless_it_names_a_stage() {
        let marker = "b1\nbefore-gres\ninit-started 7\n";
        assert_eq!(parse(marker, "b1"), Some((ReleasedStage::BeforeGres, Some(7))));
        assert_eq!(parse(marker, "b2"), None);
        assert_eq!(parse("b1\n", "b1"), Some((ReleasedStage::Final, None)));
    }
}
