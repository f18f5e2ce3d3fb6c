//! How a hold ended.

use serde::Serialize;

use crate::error::Error;
use crate::report::{CheckReport, Report, State};

/// What a hold decided.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decision {
    /// The node is ready. slurmd starts.
    Released,
    /// A rule forbids holding, so nothing was checked. slurmd starts.
    Exempt,
    /// The node is not ready or the hold had a fault, and the policy is `proceed`. slurmd starts.
    Proceeded,
    /// The node is not ready or the hold had a fault, and the policy is `fail`.
    Refused,
    /// The caller cancelled the hold.
    Cancelled,
}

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
    /// Whether slurmd is to start.
    pub fn starts_slurmd(&self) -> bool {
        matches!(self.decision, Decision::Released | Decision::Exempt | Decision::Proceeded)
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
        }
        let decision = self.decision;
        let json = match &self.report {
            Some(report) => serde_json::to_string(&Json { report, decision }),
            None => {
                let report = Unchecked {
                    state: if self.error.is_some() { State::Failed } else { State::Skipped },
                    summary: &self.summary,
                    checks: [],
                };
                serde_json::to_string(&Json { report, decision })
            }
        };
        json.expect("a report has only string keys")
    }
}
