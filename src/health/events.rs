//! The faults that are events. No look ends one, so a person must.

use std::time::Duration;

use super::{Entry, Ledger, Sight};
use crate::probe;
use crate::report::Cure;

impl Entry {
    /// Whether a person who saw the node at that time can have meant all of its events.
    pub(super) fn had_all_events_by(&self, seen_at: Duration) -> bool {
        self.signs.events.iter().all(|event| event.found_at <= seen_at)
    }

    pub(super) fn has_event_unknown_to(&self, old: Option<&Self>) -> bool {
        let is_known = |key: &String| {
            old.is_some_and(|old| old.signs.events.iter().any(|event| event.key == *key))
        };
        self.counts() && !self.signs.events.iter().map(|event| &event.key).all(is_known)
    }

    fn has_open_event(&self) -> bool {
        self.counts() && !self.signs.events.is_empty()
    }
}

impl Ledger {
    pub(crate) fn has_open_event(&self) -> bool {
        self.entries.iter().any(Entry::has_open_event)
    }

    /// The next look at an excused check passes, unless something has happened again.
    pub(super) fn accept_excused_events(&mut self) {
        let excused = self.entries.iter().filter(|entry| entry.is_excused);
        excused
            .flat_map(|entry| &entry.signs.events)
            .for_each(|event| event.accept(&mut self.baseline));
    }

    /// For an operator's resume of a drain that had last shown at `seen_at`. Says whether that ends any fault.
    pub(crate) fn accept_events(&mut self, seen_at: Duration, now: Duration) -> bool {
        let is_meant =
            |entry: &&mut Entry| entry.has_open_event() && entry.had_all_events_by(seen_at);
        let mut has_excused = false;
        for entry in self.entries.iter_mut().filter(is_meant) {
            (entry.is_excused, has_excused) = (true, true);
        }
        self.accept_excused_events();
        if has_excused && self.faults().next().is_none() {
            self.end_outage(now);
        }
        has_excused
    }

    /// Whether the node is out for a fault of its own hardware, which it has had in service.
    pub(crate) fn has_hardware_fault(&self) -> bool {
        let is_hardware =
            |entry: &Entry| probe::is_hardware(&entry.id) && !entry.signs.is_jobs_doing;
        !self.outage.is_from_boot && self.open_faults().any(is_hardware)
    }

    /// Whether the caller has itself seen a fault that a reboot cures, and none that one would hide.
    pub(crate) fn needs_reboot(&self, sight: &Sight) -> bool {
        let needs_repair = |entry: &Entry| entry.counts() && entry.check.cure == Some(Cure::Repair);
        let needs_reboot =
            |entry: &Entry| entry.check.cure == Some(Cure::Reboot) && sight.covers(&entry.id);
        sight.is_complete
            && self.open_faults().any(needs_reboot)
            && !self.entries.iter().any(needs_repair)
    }
}
