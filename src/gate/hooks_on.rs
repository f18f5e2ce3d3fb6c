//! Adds to a report whether the job hooks are on.

use std::time::{Duration, Instant};

use crate::report::Report;
use crate::slurm::{SlurmState, hook_status};
use crate::sys::{TimeLimit, Waker};

const TIMEOUT: Duration = Duration::from_secs(4);

/// With `has_tried`, the checks have read Slurm's files if those can be had.
pub(super) fn show_in(report: &mut Report, slurm: &SlurmState, has_tried: bool) {
    let Ok(interrupt) = &Waker::new() else { return };
    let limit = TimeLimit { deadline: Instant::now() + TIMEOUT, interrupt };
    let read = || {
        // Where slurm.conf is depends on where slurmd is.
        let _ = slurm.slurmd.installation(limit);
        Some(slurm.read_without_fetch(limit.at_most(TIMEOUT / 2))?.parsed)
    };
    let parsed = slurm.last_parsed().or_else(|| (!has_tried).then(read)?);
    let (status, warnings) = hook_status(parsed.as_deref(), limit);
    report.job_hooks = Some(status);
    report.warnings.extend(warnings);
}
