//! The calls to the controller about a job that has been refused.

use std::time::Duration;

use super::requeue::{JobFate, Refusal};
use crate::probe::find_task;
use crate::slurm::{JobChange, JobRecord, Scontrol, ScontrolError, Slurmd};
use crate::store::Store;
use crate::sys::{TimeLimit, Waker};
use crate::watch::Recovery;
use crate::worker::Worker;
use crate::{hold, text};

/// For the calls of one step together. A client of Slurm's gives up on a controller after 10 s.
const TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct Calls(Slurmd);

impl Calls {
    /// With the Slurm that the hold and the watch use.
    pub(super) fn new(recovery: &Recovery) -> Self {
        let store = Store::open();
        let state = store.state();
        let invocation = recovery.invocation_after(&state.invocation);
        let (config, _) = hold::read_config(&invocation, &[], &store).unwrap_or_default();
        let known_as = state.record.known_as.as_ref();
        Self(config.into_slurmd(|| Slurmd::running(&invocation.slurmd_options).known_as(known_as)))
    }

    pub(super) fn node_name(&self) -> String {
        self.0.given_node_name().unwrap_or_else(|| self.0.node_names().swap_remove(0))
    }

    pub(super) fn make<T>(
        &self,
        calls: impl FnOnce(&mut Scontrol<'_>) -> Result<T, ScontrolError>,
    ) -> Result<T, ScontrolError> {
        let interrupt =
            &Waker::new().map_err(|error| ScontrolError::NotMade(text::cause(&error)))?;
        let limit = TimeLimit::after(TIMEOUT, interrupt);
        let (parsed, worker) = (self.0.read_files_once(), &mut Worker::new(find_task));
        calls(&mut Scontrol::new(&self.0, parsed, worker, limit))
    }
}

/// Requeues the job, or tells its user why it fails.
pub(super) fn refuse(
    refusal: &Refusal,
    record: &JobRecord,
    scontrol: &mut Scontrol<'_>,
) -> Result<JobFate, ScontrolError> {
    let plan = refusal.plan(record);
    for change in &plan.changes {
        let result = scontrol.change_job(&record.name, change);
        if matches!(change, JobChange::Requeue | JobChange::RequeueHeld) {
            result?;
        }
    }
    Ok(plan.fate)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_job_is_requeued_with_the_slurm_that_an_override_names() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name).display().to_string();
        fs::create_dir(path("bin")).unwrap();
        let toml = format!("[[override]]\nnodes = 'n1'\nslurmd_path = '{}'", path("bin/slurmd"));
        for (name, text) in [("a.toml", &*toml), ("bin/slurmd", ""), ("bin/scontrol", "")] {
            fs::write(path(name), text).unwrap();
        }
        let options = ["-N", "n1", "-f", &path("slurm.conf")];
        let recovery = Recovery::new().config_file(path("a.toml")).slurmd_options(options);
        let interrupt = &Waker::new().unwrap();
        let limit = TimeLimit::after(TIMEOUT, interrupt);
        let scontrol = Calls::new(&recovery).0.command("scontrol", limit).map(|found| found.path);
        assert_eq!(scontrol, Some(path("bin/scontrol").into()));
    }
}
