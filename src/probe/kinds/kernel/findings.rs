//! Each event of this boot, once however often it has happened. Pure.
//!
//! The baseline has them too, so they outlast the reader and the kernel's own memory of them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::event::{KernelEvent, Severity};
use super::record::Record;
use super::rules::Rules;
use super::shapes::Shapes;
use crate::look::{Baseline, CheckId, Event};

/// Warnings are counted apart, so that jobs cannot crowd a fault out.
pub(super) const MAX_FAULTS: usize = 256;
pub(super) const MAX_WARNINGS: usize = 32;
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
    /// Whether the node has been seen to use the device. A device that then goes away ends no fault.
    pub(super) is_in_use: bool,
}

impl Finding {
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
        let missed = expected.map_or(0, |own| record.sequence.saturating_sub(own));
        self.lost = self.lost.saturating_add(missed);
        let is_training = !self.is_in_service && record.time < TRAINING_TIME;
        let known = self.shapes.parse(&record).filter(|event| !(event.is_of_link && is_training));
        let mut is_news = false;
        for event in known.into_iter().chain(self.rules.matches(&record)) {
            let (first, last) = (record.sequence, record.sequence);
            if self.rules.severity(&event) != Severity::Ignored {
                is_news |=
                    self.add(Finding { event, first, last, found_at: now, is_in_use: false });
            }
        }
        is_news
    }

    fn add(&mut self, new: Finding) -> bool {
        let key = new.event.key();
        let is_news = !self.reported.contains(&key);
        if let Some(old) = self.all.get_mut(&key) {
            // Of two readings of one record, the earlier has the better time.
            old.found_at = match new.last.cmp(&old.last) {
                std::cmp::Ordering::Less => old.found_at,
                std::cmp::Ordering::Equal => old.found_at.min(new.found_at),
                std::cmp::Ordering::Greater => new.found_at,
            };
            (old.first, old.last) = (old.first.min(new.first), old.last.max(new.last));
            old.is_in_use |= new.is_in_use;
            if new.event.code.is_some() && new.event.what.len() > old.event.what.len() {
                old.event.what = new.event.what;
            }
            return is_news;
        }
        let is_fault = |own: &Finding| self.rules.severity(&own.event) == Severity::Fault;
        let alike = self.all.values().filter(|own| is_fault(own) == is_fault(&new)).count();
        let has_room = alike < if is_fault(&new) { MAX_FAULTS } else { MAX_WARNINGS };
        has_room && self.all.insert(key, new).is_none()
    }

    /// Takes in what other readers have found in this boot.
    pub(super) fn recall(&mut self, baseline: &Baseline) {
        let own = baseline.iter().filter(|(id, _)| id.subject_as(KIND_IN_BASELINE).is_some());
        for finding in own.filter_map(|(_, parts)| serde_json::from_str(parts.first()?).ok()) {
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
