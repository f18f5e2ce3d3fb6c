//! A node's faults, crashes and reboots, from one boot to the next.

use std::fmt;
use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_with::{As, DurationSeconds};

use super::{State, Store};
use crate::config::MAX_COUNT;
use crate::error::Error;
use crate::record::StartCause;
use crate::{sys, text};

const FILE: &str = "history.json";
pub(super) const FAULT_WINDOW: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_MESSAGE_CHARS: usize = 240;
/// The disk may be slow, or be what has failed. So it waits for the drain, but no longer than this.
const DRAIN_TIME: Duration = Duration::from_secs(10);

/// What has happened to a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum IncidentKind {
    /// It was drained in service for its own hardware. `max_faults` counts these.
    HardwareFault,
    /// It had any other fault.
    Fault,
    /// It has rebooted, and Slurm did not expect that.
    Crash,
    /// nodegate has had it rebooted. `max_reboots` counts these.
    Reboot,
}

impl fmt::Display for IncidentKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::HardwareFault => "hardware_fault",
            Self::Fault => "fault",
            Self::Crash => "crash",
            Self::Reboot => "reboot",
        })
    }
}

/// One entry of a node's history. It displays as a line of `nodegate status`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Incident {
    /// Unix time.
    #[serde(with = "As::<DurationSeconds<u64>>")]
    pub time: Duration,
    /// What has happened.
    pub kind: IncidentKind,
    /// The cause, as one line of plain text.
    pub message: String,
}

impl Incident {
    /// Reads this node's history, oldest first. [`HoldStatus`](crate::HoldStatus) has it too, but only
    /// once a hold or a watch has run in this boot. Until then only root can read it.
    pub fn read_all() -> Result<Vec<Self>, Error> {
        let store = Store::open();
        match store.trouble.filter(|_| !store.is_read) {
            Some(problem) => Err(Error::system("read the history")(io::Error::other(problem))),
            None => Ok(store.state.past.incidents),
        }
    }
}

impl fmt::Display for Incident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.kind.to_string().replace('_', " ");
        write!(f, "{} {kind}: {}", text::time(self.time), text::one_line(&self.message))
    }
}

/// How many of a kind there are in the `window` before `now`. Later ones count too, since a clock
/// may have been set back.
pub(super) fn count(
    all: &[Incident],
    kind: IncidentKind,
    window: Duration,
    now: Duration,
) -> usize {
    all.iter()
        .filter(|incident| incident.kind == kind && incident.time.saturating_add(window) > now)
        .count()
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Past {
    /// Oldest first.
    pub(super) incidents: Vec<Incident>,
    is_recalled: bool,
    /// Why the file was passed over.
    pub(super) warning: Option<String>,
    /// Whether the file lacks any of them.
    has_news: bool,
    has_crash_of_boot: bool,
    /// The entry for the present outage.
    outage: Option<Incident>,
}

impl Past {
    /// Each kind has its own room, so that a server's outages push out nothing that a limit counts.
    fn add(&mut self, time: Duration, kind: IncidentKind, message: &str) -> Incident {
        let is_alike = |incident: &Incident| incident.kind == kind;
        if self.incidents.iter().filter(|incident| is_alike(incident)).count() >= MAX_COUNT {
            self.incidents.iter().position(is_alike).map(|oldest| self.incidents.remove(oldest));
        }
        let message = text::shortened(message, MAX_MESSAGE_CHARS);
        let incident = Incident { time: Duration::from_secs(time.as_secs()), kind, message };
        self.incidents.push(incident.clone());
        self.has_news = true;
        incident
    }

    fn has_fresh_outage(&self, now: Duration) -> bool {
        let age = self.outage.as_ref().and_then(|outage| now.checked_sub(outage.time));
        age.is_some_and(|age| age < DRAIN_TIME)
    }

    /// In Unix time.
    pub(crate) fn reboots(&self) -> Vec<u64> {
        let reboots =
            self.incidents.iter().filter(|incident| incident.kind == IncidentKind::Reboot);
        reboots.map(|incident| incident.time.as_secs()).collect()
    }

    /// The recent drains for the node's own hardware, if the present outage is one too.
    pub(crate) fn hardware_faults_with_present(&self, now: Duration) -> usize {
        let is_counted = self
            .outage
            .as_ref()
            .is_some_and(|incident| incident.kind == IncidentKind::HardwareFault);
        count(&self.incidents, IncidentKind::HardwareFault, FAULT_WINDOW, now)
            + usize::from(!is_counted)
    }
}

impl State {
    /// Adds what the rest of the state shows, and the history lacks. Both times are Unix time.
    fn note_incidents(&mut self, booted_at: Duration, now: Duration) {
        let Self { past, history, ledger, record, .. } = self;
        let has_crashed = history.start_cause == Some(StartCause::UnplannedReboot)
            || history.readings.has_crashed;
        if has_crashed && !std::mem::replace(&mut past.has_crash_of_boot, true) {
            past.add(booted_at, IncidentKind::Crash, "the node has rebooted unexpectedly");
        }

        past.outage.take_if(|_| !ledger.outage.is_open);
        let is_hardware = record.is_drained && ledger.has_hardware_fault();
        let kind = if is_hardware { IncidentKind::HardwareFault } else { IncidentKind::Fault };
        let is_news = past.outage.as_ref().is_none_or(|noted| is_hardware && noted.kind != kind);
        if is_news && ledger.open_faults().next().is_some() {
            let noted = past.outage.take();
            let at = past.incidents.iter().rposition(|incident| Some(incident) == noted.as_ref());
            let time = at.map_or(now, |at| past.incidents.remove(at).time);
            past.outage = Some(past.add(time, kind, &ledger.cause().text));
        }

        let known = past.reboots();
        for at in history.cure.reboots.iter().filter(|at| !known.contains(at)) {
            let is_of_this_boot = ledger.outage.is_open && Duration::from_secs(*at) > booted_at;
            let cause =
                if is_of_this_boot { ledger.cause().text } else { "to cure a fault".into() };
            past.add(Duration::from_secs(*at), IncidentKind::Reboot, &cause);
        }
    }
}

impl Store {
    /// Begins a boot's history with that of the last one. That alone is no reason to write.
    pub(super) fn recall_past(&mut self) {
        if self.state.past.is_recalled {
            return;
        }
        let (read, trouble) = sys::trouble::during(|| self.read_lasting::<Vec<Incident>>(FILE));
        // A lack of descriptors says nothing of the file.
        if trouble.is_none() {
            let (warning, incidents) =
                (read.clone().err(), read.ok().flatten().unwrap_or_default());
            self.state.past = Past { incidents, warning, is_recalled: true, ..Past::default() };
            self.saved.past.clone_from(&self.state.past);
        }
    }

    pub(super) fn note_incidents(&mut self) {
        if self.state.past.is_recalled {
            let booted_at = self.disk.booted_at();
            self.state.note_incidents(booted_at, booted_at + self.now());
        }
    }

    /// Writes the file if it lacks anything, and else tries again with the next status.
    pub(super) fn remember_past(&mut self) {
        let (past, now) = (&self.state.past, self.disk.booted_at() + self.now());
        let is_draining = !self.state.record.is_drained && past.has_fresh_outage(now);
        if past.has_news && !is_draining && self.write_lasting(FILE, &past.incidents).is_ok() {
            self.state.past.has_news = false;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_is_fresh_for_a_moment_whatever_time_a_file_gives_it() {
        let is_fresh = |time| {
            let mut past = Past::default();
            past.outage = Some(past.add(Duration::from_secs(time), IncidentKind::Fault, ""));
            past.has_fresh_outage(Duration::from_secs(100))
        };
        assert_eq!([90, 91, 100, 101, u64::MAX].map(is_fresh), [false, true, true, false, false]);
    }

    #[test]
    fn other_faults_push_out_nothing_that_a_limit_counts() {
        let (mut past, day) = (Past::default(), Duration::from_secs(24 * 3600));
        past.add(day, IncidentKind::HardwareFault, "gpu");
        past.add(day, IncidentKind::Reboot, "gpu");
        (0..1000).for_each(|_| drop(past.add(2 * day, IncidentKind::Fault, &"x".repeat(5000))));
        assert!(serde_json::to_vec(&past.incidents).unwrap().len() < 10_000);
        assert_eq!(past.reboots(), [day.as_secs()]);
        let faults = [0, 7, 8].map(|days| past.hardware_faults_with_present(day * days));
        assert_eq!(faults, [2, 2, 1]);
    }
}
