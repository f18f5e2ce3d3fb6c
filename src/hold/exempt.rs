//! When not to hold. A held slurmd cannot serve the jobs that it already has, and the controller
//! ends up killing them, so only a first start on an empty node is held.

use crate::config::disabling_file;
use crate::slurm::{Slurmd, live_step};
use crate::store::marker::{self, MARKER, ReleasedStage};

/// Why slurmd must start without waiting, if it must.
pub(super) fn reason(slurmd: &Slurmd, settled_by: ReleasedStage) -> Option<String> {
    if std::env::var_os("SLURMD_RECONF").is_some() {
        return Some("slurmd is reconfiguring".to_owned());
    }
    if slurmd.options.prints_and_exits {
        return Some("slurmd will only print and exit".to_owned());
    }
    if let Some(file) = disabling_file() {
        return Some(format!("{} exists", file.display()));
    }
    if marker::read() >= Some(settled_by) {
        return Some(format!("slurmd was already released in this boot (see {MARKER})"));
    }
    let socket = live_step(slurmd)?;
    Some(format!("a job step is running (see {})", socket.display()))
}
