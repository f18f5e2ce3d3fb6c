//! One time that a node was out of service, from the events that Slurm made of it. Pure.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::fleet::standing::Marked;
use crate::record::marks::{AFTER_CRASH, UNEXPECTED_REBOOT};
use crate::record::reason::{self, APPENDED};
use crate::slurm::NodeEvent;
use crate::text;

/// Slurm gives a node's event a reason that begins so, whatever reason the node has.
const POWERED_DOWN: &str = "Powered down";
const REBOOT_ISSUED: &str = "reboot issued";

/// As far as it falls in the period.
pub(super) struct Absence {
    pub(super) drain: Option<Drain>,
    /// The reason keeps a crash until the node returns, so a second one would not show.
    pub(super) has_crashed: bool,
}

/// The part of an absence under nodegate's reasons.
#[derive(Default)]
pub(super) struct Drain {
    pub(super) time: Duration,
    pub(super) lasts: bool,
    pub(super) reboots: usize,
    pub(super) checks: BTreeSet<String>,
    pub(super) cause: String,
}

impl Absence {
    /// From one node's events, in order. A new state or reason ends one event and begins the next in
    /// the same second, and only a return to service leaves a gap.
    pub(super) fn all(
        events: &[NodeEvent],
        start: Duration,
        now: Duration,
    ) -> impl Iterator<Item = Self> {
        let absences = events.chunk_by(|a, b| a.end.is_none_or(|end| b.start <= end));
        absences.map(move |events| Self::of(events, start, now))
    }

    fn of(events: &[NodeEvent], start: Duration, now: Duration) -> Self {
        let (mut drain, mut ours) = (None::<Drain>, None);
        for (at, event) in events.iter().enumerate() {
            if !(event.is_drained && event.reason.starts_with(POWERED_DOWN)) {
                ours = Marked::of_reason(&event.reason);
            }
            let end = events.get(at + 1).map(|next| next.start).or(event.end);
            let is_in_period = event.start >= start || end.is_none_or(|end| end > start);
            let Some(marked) = ours.as_ref().filter(|_| is_in_period) else {
                continue;
            };
            let drain = drain.get_or_insert_default();
            drain.time += end.unwrap_or(now).min(now).saturating_sub(event.start.max(start));
            drain.lasts = end.is_none();
            let is_reboot = event.start >= start && begins_reboot(event, events[..at].last());
            drain.reboots += usize::from(is_reboot);
            let checks = marked.checks().unwrap_or_default();
            // That the node is ready again says less than what it was drained for.
            if !checks.is_empty() || drain.checks.is_empty() {
                drain.cause = text::one_line(marked.words());
            }
            drain.checks.extend(checks.into_keys().map(text::one_line));
        }
        let crash = events.iter().find(|event| shows_crash(&event.reason));
        Self { drain, has_crashed: crash.is_some_and(|event| event.start >= start) }
    }
}

fn shows_crash(reason: &str) -> bool {
    reason.split(APPENDED).any(|part| part == UNEXPECTED_REBOOT)
        || Marked::of_reason(reason).is_some_and(|marked| marked.cause.ends_with(AFTER_CRASH))
}

/// Either sign of a reboot can be missing. The database cuts a long reason, and it keeps the old state
/// of an event that changes within its first second.
fn begins_reboot(event: &NodeEvent, before: Option<&NodeEvent>) -> bool {
    let shows_reboot =
        |event: &NodeEvent| event.is_rebooting || reason::ends_in(&event.reason, REBOOT_ISSUED);
    let goes_on = |before: &NodeEvent| {
        shows_reboot(before) && (event.is_rebooting || event.reason == before.reason)
    };
    shows_reboot(event) && !before.is_some_and(goes_on)
}
