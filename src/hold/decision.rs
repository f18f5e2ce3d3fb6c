//! How a hold ended.

use serde::Serialize;

use crate::error::Error;
use crate::report::{CheckReport, Decision, Outcome, Report, State};
use crate::text;

pub(super) const LIVE_JOB: &str = "a job holds the node, and may still be alive";

/// The end of a hold.
#[derive(Debug)]
#[non_exhaustive]
pub struct HoldReport {
    /// What was decided.
    pub decision: Decision,
    /// Why, in one line.
    pub summary: String,
    /// What the checks last found, if they ran.
    pub report: Option<Report>,
    /// The bad configuration or internal fault that ended the hold, if one did.
    pub error: Option<Error>,
}

impl HoldReport {
    pub(super) fn exempt(reason: &str) -> Self {
        Self {
            decision: Decision::Exempt,
            summary: text::one_line(reason),
            report: None,
            error: None,
        }
    }

    pub(super) fn checked(decision: Decision, report: Report) -> Self {
        let report = match report.outcome {
            // A hold that drains ends in the middle of a wait.
            Outcome::NotReady => {
                let has_failed = report.checks.iter().any(CheckReport::has_failed);
                let outcome = if has_failed { Outcome::Failed } else { Outcome::TimedOut };
                Report {
                    warnings: report.warnings,
                    ..Report::new(outcome, report.elapsed, report.checks)
                }
            }
            _ => report,
        };
        Self { decision, summary: report.summary.clone(), report: Some(report), error: None }
    }

    /// Whether slurmd is to start.
    pub fn starts_slurmd(&self) -> bool {
        self.decision.starts_slurmd()
    }

    /// The state that is shown if no check ran.
    pub(crate) fn unchecked_state(&self) -> State {
        if self.error.is_some() { State::Failed } else { State::Skipped }
    }

    /// One line of JSON, as `nodegate hold --json` prints it: a [`Report`] with a `decision`.
    pub fn to_json(&self) -> String {
        #[derive(Serialize)]
        struct Json<T> {
            #[serde(flatten)]
            report: T,
            decision: Decision,
        }
        #[derive(Serialize)]
        struct Unchecked<'a> {
            state: State,
            summary: &'a str,
            checks: [CheckReport; 0],
            warnings: [String; 0],
        }
        let decision = self.decision;
        let json = match &self.report {
            Some(report) => serde_json::to_string(&Json { report, decision }),
            None => {
                let report = Unchecked {
                    state: self.unchecked_state(),
                    summary: &self.summary,
                    checks: [],
                    warnings: [],
                };
                serde_json::to_string(&Json { report, decision })
            }
        };
        json.expect("a report has only string keys")
    }
}
