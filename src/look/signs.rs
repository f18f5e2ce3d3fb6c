//! What a look says of faults over time. Only the ledger makes use of it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Baseline, CheckId};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Signs {
    /// Whether all that fails is what a job has left behind. That is held against no hardware.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_jobs_doing: bool,
    /// A warning that the node's comment is to show too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) concern: Option<String>,
    /// The events for which the check fails. No wait ends such a failure, so it has no grace.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) events: Vec<Event>,
    /// For each link that the check needs, how often it has gone down or come up.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) carrier_changes: BTreeMap<String, u64>,
}

/// Something that has happened, and that stays a fault until a person accepts it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Event {
    /// The same for each time that it happens.
    pub(crate) key: String,
    /// Of the last time. It is higher for a later one.
    pub(crate) position: u64,
    /// When that was found, as a span since the boot.
    pub(crate) found_at: Duration,
}

impl Event {
    fn id(&self) -> CheckId {
        CheckId::new("accepted", &self.key)
    }

    /// For all times that it has happened so far.
    pub(crate) fn accept(&self, baseline: &mut Baseline) {
        baseline.insert(self.id(), vec![self.position.to_string()]);
    }

    pub(crate) fn is_accepted(&self, baseline: &Baseline) -> bool {
        let accepted = baseline.get(&self.id()).and_then(|parts| parts.first()?.parse().ok());
        accepted >= Some(self.position)
    }
}
