//! What is known of a node's health after its boot. The status file keeps it, so that a watch which
//! is started again, and each run of `nodegate-health`, goes on where the last one stopped.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::outage::Outage;
use crate::config::WatchPolicy;
use crate::report::{CheckReport, millis, optional_millis};

const MAX_CHANGES: usize = 32;

/// Times are spans since the boot.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Condition {
    pub(crate) policy: WatchPolicy,
    /// The status file has them at its top level.
    #[serde(skip)]
    pub(crate) checks: Vec<CheckReport>,
    pub(crate) outage: Outage,
    /// When the outage will end, if all goes on passing.
    #[serde(rename = "returns_ms", with = "optional_millis")]
    pub(crate) returns_at: Option<Duration>,
    pub(super) cause: ShownCause,
    /// The checks that an administrator's release excuses, until they have passed once.
    pub(crate) excused: Vec<String>,
    pub(super) features: BTreeMap<String, Feature>,
    /// Whether the record's features have had to be changed. slurmd repeats those that it started
    /// with in each registration, so from then on the record must be read at an interval.
    pub(super) has_changed_features: bool,
    /// slurmd keeps the name that it started with, whatever the host is called later.
    pub(super) node: Option<String>,
    /// Whether the record is known to be as it should, with nothing of ours.
    pub(crate) is_record_clear: bool,
    /// Whether our drain stands.
    pub(crate) is_drained: bool,
    pub(crate) drains: u64,
    pub(crate) relapses: u64,
    /// The last few, oldest first.
    pub(crate) changes: VecDeque<Change>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Change {
    #[serde(rename = "at_ms", with = "millis")]
    pub(crate) at: Duration,
    pub(crate) message: String,
}

/// The words that the controller is given for an outage.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ShownCause {
    pub(super) text: String,
    /// Every check that they have named in this outage.
    pub(super) checks: Vec<String>,
    /// How often they were changed for checks that had been named already.
    pub(super) rewordings: usize,
    /// Other words that are not shown yet, and since when they have been true.
    pub(super) pending: Option<Change>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Feature {
    pub(super) outage: Outage,
    /// `None` while it is to be left as it is.
    pub(super) is_wanted: Option<bool>,
}

impl Condition {
    pub(super) fn note(&mut self, at: Duration, message: String) {
        self.changes.drain(..self.changes.len().saturating_sub(MAX_CHANGES - 1));
        self.changes.push_back(Change { at, message });
    }
}
