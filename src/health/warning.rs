//! What the comment says of a node that serves although something is wrong or unchecked.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Cause, Entry, Ledger, Policy};
use crate::look::{Need, Occasion};
use crate::report::Millis;

/// The least time from one change to the next that only drops a check, so that a flap costs few
/// writes. A shorter `watch_settle` takes its place.
const SHRINK_TIME: Duration = Duration::from_secs(30);
/// The same for other words about the same checks, in units of that.
const REWORD_FACTOR: u32 = 16;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Warning {
    cause: Cause,
    #[serde(rename = "changed_ms", with = "Millis")]
    changed: Duration,
}

impl Warning {
    pub(crate) fn text(&self) -> Option<String> {
        self.cause.checks.first().map(|_| self.cause.text.clone())
    }

    /// Says whether it has changed.
    fn update(&mut self, new: Cause, settle: Duration, now: Duration) -> bool {
        let wait = match new.checks.iter().all(|name| self.cause.checks.contains(name)) {
            false => Duration::ZERO,
            true if new.checks.len() < self.cause.checks.len() => SHRINK_TIME.min(settle),
            true => REWORD_FACTOR * SHRINK_TIME.min(settle),
        };
        let is_due = new != self.cause && now >= self.changed + wait;
        if is_due {
            *self = Self { cause: new, changed: now };
        }
        is_due
    }
}

impl Ledger {
    /// `own` are the names and messages of nodegate's own faults, such as a broken config.
    pub(crate) fn update_warning(
        &mut self,
        own_faults: Vec<(&str, String)>,
        policy: &Policy,
        now: Duration,
    ) {
        let of_checks = self.entries.iter().filter_map(|entry| {
            Some((entry.check.name.as_str(), self.warning_of(entry, policy, now)?))
        });
        let cause = Cause::of_messages(own_faults.into_iter().chain(of_checks).collect());
        let settle = self.settle(policy);
        self.revision += u64::from(self.warning.update(cause, settle, now));
    }

    /// A site that has made a check optional is not told of it here.
    fn warning_of(&self, entry: &Entry, policy: &Policy, now: Duration) -> Option<String> {
        let (check, is_booting) = (&entry.check, self.occasion == Occasion::Boot);
        if entry.unknown_since.is_some_and(|since| now >= since + policy.watch.grace) {
            return check.warnings.first().filter(|_| check.required).cloned();
        }
        let is_lasting =
            entry.fault_since.is_some() || self.warning.cause.checks.contains(&check.name);
        let lead = match entry.is_failing() {
            false if check.required => return entry.signs.concern.clone(),
            // Its next look passes.
            true if entry.is_excused && !entry.signs.events.is_empty() => return None,
            true if entry.need == Need::Guessed && !check.required && is_lasting => "",
            true if !check.required => return None,
            true if entry.is_excused || (is_booting && !self.outage.is_open) => "let through: ",
            true if self.trials.has(&entry.id) && is_lasting => "on trial: ",
            true if entry.only_reports && is_lasting => "",
            _ => return None,
        };
        Some(format!("{lead}{}", check.message))
    }
}
