//! What a job's hook asks of a watch, and what it is told.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::Invocation;
use crate::look::{FreedGpus, JobEvent};
use crate::report::CheckReport;

/// Tells the hooks apart that one process is serving.
pub(crate) type HookId = u64;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JobRequest {
    pub(crate) event: JobEvent,
    /// Only looks that begin later can vouch for the node. A span since the boot.
    pub(crate) called_at: Duration,
    /// Those of a job that has ended.
    pub(crate) gpus: Option<FreedGpus>,
    /// The hook's own file and arguments.
    pub(crate) invocation: Invocation,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Judgement {
    pub(crate) finding: JobFinding,
    /// Those that are for this boundary, as they were last seen.
    pub(crate) checks: Vec<CheckReport>,
    pub(crate) warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum JobFinding {
    /// Nothing stands against the node, or nothing that was not known and acted on.
    Passed,
    /// With the reason why there is no verdict.
    Unchecked(String),
    Fault {
        cause: String,
        /// Whether the controller keeps further jobs away.
        is_out: bool,
        /// Whether the process that says so will stay, and return the node.
        has_watch: bool,
    },
}

impl Judgement {
    pub(crate) fn unchecked(why: impl Into<String>) -> Self {
        Self {
            finding: JobFinding::Unchecked(why.into()),
            checks: Vec::new(),
            warnings: Vec::new(),
        }
    }
}

#[derive(Debug)]
pub(crate) enum FromHook {
    Request(HookId, Box<JobRequest>),
    /// It has ended without its answer.
    Gone(HookId),
}
