//! Each event of this boot, once however often it has happened. Pure.
//!
//! The baseline has them too, so they outlast the reader and the kernel's own memory of them.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::event::{Device, KernelEvent, Severity};
use super::record::Record;
use super::rules::Rules;
use super::shapes::Shapes;
use crate::look::{Baseline, CheckId, Event};

/// Each severity has its own room, so that jobs cannot crowd a fault out with notes.
pub(super) const MAX_ALIKE: usize = 128;
/// NVLinks report errors while they train, which they do within this time of the kernel's start.
const TRAINING_TIME: Duration = Duration::from_secs(600);
const KIND_IN_BASELINE: &str = "kernel-event";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Finding {
    pub(super) event: KernelEvent,
    /// The sequence numbers of its first record and of its last.
    pub(super) first: u64,
    last: u64,
    /// When the last one was read, as a span since the boot.
    pub(super) found_at: Duration,
    /// `None` while it is not known.
    pub(super) usage: Option<Usage>,
}

/// What a device is to the node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Usage {
    Unused,
    /// A disk that its RAID can do without.
    Redundant,
    Needed,
}

impl Finding {
    /// A device that goes away ends no fault. A disk that comes may only have the name of an earlier one.
    pub(super) fn has_final_usage(&self) -> bool {
        self.usage == Some(Usage::Needed)
            || (self.usage.is_some() && matches!(self.event.device, Device::Disk(_)))
    }

    pub(super) fn as_event(&self) -> Event {
        Event { key: self.event.key(), position: self.last, found_at: self.found_at }
    }
}

#[derive(Debug, Default)]
pub(super) struct Findings {
    pub(super) rules: Rules,
    pub(super) all: BTreeMap<String, Finding>,
    /// The keys of those whose repetition would change no verdict.
    pub(super) reported: BTreeSet<String>,
    /// Whether a record that comes now is from a node in service, whose links have been trained.
    pub(super) is_in_service: bool,
    /// How many records the kernel has dropped before they could be read.
    pub(super) lost: u64,
    next_sequence: Option<u64>,
    shapes: Shapes,
}

impl Findings {
    pub(super) fn new(rules: Rules) -> Self {
        Self { rules, ..Self::default() }
    }

    /// Says whether the line may change the verdict.
    pub(super) fn take(&mut self, line: &str, now: Duration) -> bool {
        let Some(record) = Record::parse(line) else {
            return false;
        };
        let expected = self.next_sequence.replace(record.sequence.saturating_add(1));
        let missed = expected.map_or(0, |next| record.sequence.saturating_sub(next));
        self.lost = self.lost.saturating_add(missed);
        let is_training = !self.is_in_service && record.time < TRAINING_TIME;
        let known = self.shapes.parse(&record).filter(|event| !(event.is_of_link && is_training));
        let mut is_news = false;
        for event in known.into_iter().chain(self.rules.matches(&record)) {
            let (first, last) = (record.sequence, record.sequence);
            if self.rules.severity(&event) != Severity::Ignored {
                is_news |= self.add(Finding { event, first, last, found_at: now, usage: None });
            }
        }
        is_news
    }

    fn add(&mut self, new: Finding) -> bool {
        let key = new.event.key();
        let is_news = !self.reported.contains(&key);
        if let Some(old) = self.all.get_mut(&key) {
            // Of two readings of one record, the earlier has the better time.
            (old.found_at, old.usage) = match new.last.cmp(&old.last) {
                Ordering::Less => (old.found_at, old.usage),
                Ordering::Equal => (old.found_at.min(new.found_at), old.usage.max(new.usage)),
                Ordering::Greater => {
                    (new.found_at, new.usage.max(old.usage.filter(|usage| *usage == Usage::Needed)))
                }
            };
            (old.first, old.last) = (old.first.min(new.first), old.last.max(new.last));
            if new.event.code.is_some() && new.event.what.len() > old.event.what.len() {
                old.event.what = new.event.what;
            }
            return is_news;
        }
        let severity = self.rules.severity(&new.event);
        let alike =
            self.all.values().filter(|finding| self.rules.severity(&finding.event) == severity);
        alike.count() < MAX_ALIKE && self.all.insert(key, new).is_none()
    }

    /// Takes in what other readers have found in this boot.
    pub(super) fn recall(&mut self, baseline: &Baseline) {
        let stored = baseline.iter().filter(|(id, _)| id.subject_as(KIND_IN_BASELINE).is_some());
        for finding in stored.filter_map(|(_, parts)| serde_json::from_str(parts.first()?).ok()) {
            self.add(finding);
        }
    }

    pub(super) fn for_baseline(&self) -> Baseline {
        let entry = |(key, finding): (&String, &Finding)| {
            Some((CheckId::new(KIND_IN_BASELINE, key), vec![serde_json::to_string(finding).ok()?]))
        };
        self.all.iter().filter_map(entry).collect()
    }
}
