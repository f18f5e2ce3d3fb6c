//! The process that a hook leaves behind on a bad node. Slurm sets a requeued job's delay only once
//! all of its hooks have ended, and without a watch nothing else would return the node.

use std::ffi::OsStr;
use std::time::{Duration, Instant};
use std::{io, thread};

use serde::{Deserialize, Serialize};

use super::calls::{self, Calls};
use super::requeue::{JobFate, Refusal};
use crate::config::Invocation;
use crate::control::Control;
use crate::slurm::{Scontrol, ScontrolError};
use crate::store::Store;
use crate::watch::Recovery;
use crate::{sys, worker};

/// The argument that makes a program such a process is this, and then its task as JSON.
const ARGUMENT: &str = "--nodegate-after-job=";
/// The job's other nodes refuse a credential from the second in which the last one was revoked.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// How long the job is followed, as through an outage of the controller.
const TIMEOUT: Duration = Duration::from_secs(3600);
/// An earlier recovery may be just about to end.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct FollowUp {
    pub(super) invocation: Invocation,
    pub(super) refusal: Option<Refusal>,
    /// Whether the hook has been able to do all that it had to with the job.
    pub(super) is_settled: bool,
    pub(super) returns_node: bool,
}

/// Never returns if `argument`, the program's first, asks for such a process.
pub(crate) fn serve_if_asked(argument: Option<&OsStr>) {
    let Some(json) = argument.and_then(|word| word.to_str()?.strip_prefix(ARGUMENT)) else {
        return;
    };
    let task = serde_json::from_str::<FollowUp>(json).ok();
    let task = task.filter(|_| sys::process::detach(c"nodegate-job").is_ok());
    sys::process::exit_at_once(task.map(FollowUp::run).map_or(1, |()| 0));
}

impl FollowUp {
    pub(super) fn start(&self) -> io::Result<()> {
        worker::start_detached(&format!("{ARGUMENT}{}", serde_json::to_string(self)?))
    }

    fn run(mut self) {
        let recovery = Recovery::of(self.invocation.clone());
        if let Some(refusal) = self.refusal.take() {
            let (calls, began) = (Calls::new(&recovery), Instant::now());
            while began.elapsed() < TIMEOUT {
                thread::sleep((began.elapsed() / 4).clamp(FIRST_PAUSE, MAX_PAUSE));
                if calls.make(|scontrol| self.step(&refusal, scontrol)) == Ok(true) {
                    break;
                }
            }
        }
        let lock = self.returns_node.then(|| Store::open().lock_recovery(LOCK_PATIENCE));
        if let Some(Ok(Some(_)) | Err(_)) = &lock {
            // It has nobody to tell, and the status shows how the node stands.
            let _ = recovery.run(&mut Control::new());
        }
    }

    /// Says whether nothing is left to do for the job. A requeue that is made here settles nothing, since
    /// slurmd's own, which holds the job, may get to the controller first.
    fn step(&self, refusal: &Refusal, scontrol: &mut Scontrol<'_>) -> Result<bool, ScontrolError> {
        let Some(record) = scontrol.show_job(refusal.job)? else {
            return Ok(true);
        };
        if !self.is_settled && refusal.is_this_run(&record) {
            return Ok(calls::refuse(refusal, &record, scontrol)? == JobFate::NotRequeued);
        }
        let Some(changes) = refusal.next_changes(&record, self.is_settled) else {
            return Ok(false);
        };
        if !changes.is_empty() {
            thread::sleep(FIRST_PAUSE);
        }
        changes.iter().try_for_each(|change| scontrol.change_job(&record.name, change))?;
        Ok(true)
    }
}

/// Reads any text as such a process's task, and as what squeue prints.
#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz(text: &str) {
    let _ = serde_json::from_str::<FollowUp>(text);
    if let Some(record) = crate::slurm::JobRecord::parse(text, 1) {
        let refusal = Refusal { job: 1, restarts: None, node: "n1".into(), cause: text.into() };
        let _ = (refusal.plan(&record), refusal.next_changes(&record, false));
    }
}
