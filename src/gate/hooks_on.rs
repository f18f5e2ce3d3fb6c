//! Adds to a report whether the job hooks are on.

use std::time::Duration;

use crate::report::Report;
use crate::slurm::{SlurmState, hook_status};
use crate::sys::{TimeLimit, Waker};

/// The answer decides nothing, so it is not worth a long wait.
const TIMEOUT: Duration = Duration::from_secs(2);

/// It goes by what the checks have read. Reading Slurm's files only for this would double a look's time.
pub(super) fn show_in(report: &mut Report, slurm: &SlurmState) {
    let Ok(interrupt) = &Waker::new() else { return };
    let limit = TimeLimit::after(TIMEOUT, interrupt);
    let (status, warnings) = hook_status(slurm.last_parsed().as_deref(), limit);
    report.job_hooks = Some(status);
    report.warnings.extend(warnings);
}
