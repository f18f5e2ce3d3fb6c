//! How a check at a job's start or end has ended.

use std::time::Duration;

use serde::Serialize;

use super::JobFate;
use crate::error::Error;
use crate::look::job::JobBoundary;
use crate::report::{CheckReport, Millis, State};

/// What a hook has found.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobOutcome {
    /// No required check fails, or none that nodegate is to act on now.
    Passed,
    /// There is no verdict, as when nodegate is disabled or has trouble of its own. The job goes on.
    Unchecked,
    /// A required check still failed after `job_wait`. The node is drained, if that could be done.
    Fault,
}

/// The end of a [`JobCheck`](super::JobCheck).
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct JobReport {
    /// The node's state by these checks. `Skipped` if there is no verdict.
    pub state: State,
    /// What was found.
    pub outcome: JobOutcome,
    /// The moment that it was about.
    pub boundary: JobBoundary,
    /// The job's id, if that is known.
    pub job: Option<u32>,
    /// What became of a job that was not let start.
    pub fate: Option<JobFate>,
    /// What was found and done, in one line.
    pub summary: String,
    /// How long the call took.
    #[serde(rename = "elapsed_ms", with = "Millis")]
    pub elapsed: Duration,
    /// The checks that are for this moment.
    pub checks: Vec<CheckReport>,
    /// Every warning, one line each.
    pub warnings: Vec<String>,
    /// What kept the checks from running, if anything did. It has been logged.
    #[serde(skip)]
    pub error: Option<Error>,
}

impl JobReport {
    /// Whether the hook must fail, so that the job does not start. It never must at a job's end, where
    /// Slurm's own drain would keep the node out for good.
    pub fn refuses_job(&self) -> bool {
        self.outcome == JobOutcome::Fault && self.boundary == JobBoundary::Start
    }

    /// One line of JSON, as `nodegate-prolog --json` prints it.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a report has only string keys")
    }
}
