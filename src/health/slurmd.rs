//! What is known against slurmd itself.
//!
//! It is no check. A hold must not wait for it, and it needs no drain: the controller gives no job to
//! a node whose slurmd is away, and takes the node back as soon as slurmd registers.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Cause;
use crate::report::{CheckReport, CheckSource, History, Millis, Report, State};
use crate::text;

/// The name under which it is shown, which is that of the check of what slurmd needs.
const NAME: &str = "slurmd";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SlurmdHealth {
    pub(crate) fault: Option<SlurmdFault>,
    /// Whether a watch has run since the hold, so that one will see slurmd's next start too.
    pub(crate) is_followed: bool,
    /// Whether slurmd has been gone since it was last seen to have registered.
    pub(crate) must_register: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SlurmdFault {
    pub(crate) stage: Stage,
    pub(crate) message: String,
    #[serde(rename = "since_ms", with = "Millis")]
    pub(crate) since: Duration,
}

/// How far slurmd has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    Gone,
    Silent,
    Unregistered,
}

impl SlurmdFault {
    pub(crate) const STOPPED: &str = "has been stopped";

    /// `words` follow "slurmd".
    pub(crate) fn new(stage: Stage, words: &str, since: Duration) -> Self {
        Self { stage, message: text::one_line(&format!("slurmd {words}")), since }
    }

    pub(crate) fn cause(&self) -> Cause {
        Cause::of_messages(vec![(NAME, self.message.clone())])
    }

    /// Whether a cause is one of these. The check's own messages begin otherwise, or with `slurmd -d`.
    pub(crate) fn is_in(cause: &str) -> bool {
        cause.strip_prefix("slurmd: slurmd ").is_some_and(|words| !words.starts_with('-'))
    }

    /// The report with this as a check that does not pass.
    pub(crate) fn added_to(&self, mut checks: Vec<CheckReport>, warnings: Vec<String>) -> Report {
        let mut check = CheckReport {
            name: NAME.to_owned(),
            kind: NAME.to_owned(),
            state: State::Waiting,
            message: self.message.clone(),
            cure: None,
            ready_after: None,
            required: true,
            feature: None,
            source: CheckSource::Slurm,
            warnings: Vec::new(),
            history: History::default(),
        };
        let place = checks.iter().position(|other| other.name == NAME);
        if let Some(real) = place.map(|place| checks.remove(place)) {
            if real.holds() {
                check.message = text::one_line(&format!("{}; {}", self.message, real.message));
            }
            (check.warnings, check.history) = (real.warnings, real.history);
        }
        (check.history.since, check.history.failing_since) = (Some(self.since), Some(self.since));
        checks.insert(place.unwrap_or(checks.len()), check);
        Report::of(checks, warnings, Duration::ZERO)
    }
}

impl SlurmdHealth {
    pub(crate) fn is_gone(&self) -> bool {
        self.fault.as_ref().is_some_and(|fault| fault.stage == Stage::Gone)
    }

    /// Whether the fault ends as soon as slurmd is started again. One that has failed may fail again,
    /// so that fault is left to a watch if there is one.
    pub(crate) fn ends_with_start(&self) -> bool {
        let is_stop = |fault: &SlurmdFault| fault.message.ends_with(SlurmdFault::STOPPED);
        self.fault.as_ref().is_some_and(|fault| is_stop(fault) || !self.is_followed)
    }

    /// Says whether that changes anything that is shown. A fault that follows another keeps its time.
    pub(crate) fn set(&mut self, fault: Option<SlurmdFault>) -> bool {
        let since = self.fault.as_ref().map(|old| old.since);
        let fault = fault.map(|new| SlurmdFault { since: since.unwrap_or(new.since), ..new });
        let old = std::mem::replace(&mut self.fault, fault);
        self.must_register |= self.is_gone();
        old != self.fault
    }
}
