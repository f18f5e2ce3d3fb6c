//! When something that goes bad is taken out of use, and when it is put back.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::look::JobEvent;
use crate::report::OptionalMillis;

/// The most that relapses lengthen the settle time to, and how long after a return a fault still counts as a relapse.
const HOUR: Duration = Duration::from_secs(3600);

/// What the checks of a node, or of a feature, say together. The worst comes last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Finding {
    Passing,
    /// One has yet to answer in this process, or cannot be run.
    Unknown,
    /// One has not passed, for less than the grace.
    Suspect,
    /// All that fails is what a server gives to every node.
    SharedFault,
    Faulty,
}

impl Finding {
    pub(super) fn is_fault(self) -> bool {
        self >= Self::SharedFault
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Transition {
    Began { is_relapse: bool },
    Ended,
}

/// The present or last time out of use. Times are spans since the boot.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Outage {
    pub(crate) is_open: bool,
    /// Whether it began before the node had been ready. It then ends as soon as the node is.
    pub(crate) is_from_boot: bool,
    #[serde(rename = "passing_since_ms", with = "OptionalMillis")]
    passing_since: Option<Duration>,
    #[serde(rename = "ended_ms", with = "OptionalMillis")]
    ended: Option<Duration>,
    relapses_in_a_row: u32,
    /// Whether it has had no fault of the node's own. It then neither is a relapse nor leads to one.
    is_shared: bool,
    /// The job whose hook has found its fault, if one has.
    pub(crate) caught: Option<JobEvent>,
}

impl Outage {
    pub(super) fn step(
        &mut self,
        finding: Finding,
        settle: Duration,
        now: Duration,
    ) -> Option<Transition> {
        match (finding, self.is_open) {
            (Finding::SharedFault, false) => {
                (self.is_open, self.is_from_boot, self.is_shared) = (true, false, true);
                return Some(Transition::Began { is_relapse: false });
            }
            (Finding::Faulty, false) => {
                (self.is_open, self.is_from_boot) = (true, false);
                return Some(Transition::Began { is_relapse: self.blame_node(now) });
            }
            (Finding::Faulty, true) if self.is_shared => {
                self.passing_since = None;
                self.blame_node(now);
            }
            (Finding::Faulty | Finding::SharedFault | Finding::Suspect, true) => {
                self.passing_since = None
            }
            (Finding::Passing, true) => {
                self.passing_since.get_or_insert(now);
                if self.ends_at(settle).is_some_and(|at| at <= now) {
                    self.end(now);
                    return Some(Transition::Ended);
                }
            }
            _ => {}
        }
        None
    }

    /// Says whether that is a relapse.
    fn blame_node(&mut self, now: Duration) -> bool {
        let is_relapse = self.ended.is_some_and(|at| now < at + HOUR);
        self.relapses_in_a_row = if is_relapse { self.relapses_in_a_row + 1 } else { 0 };
        self.is_shared = false;
        is_relapse
    }

    pub(super) fn end(&mut self, now: Duration) {
        if !self.is_shared {
            self.ended = (!self.is_from_boot).then_some(now);
        }
        (self.is_open, self.passing_since, self.is_shared) = (false, None, false);
        self.caught = None;
    }

    /// If all goes on passing.
    pub(crate) fn ends_at(&self, settle: Duration) -> Option<Duration> {
        let settle = if self.is_from_boot { Duration::ZERO } else { settle };
        let relapses = if self.is_shared { 0 } else { self.relapses_in_a_row };
        let doubled = settle.saturating_mul(2_u32.saturating_pow(relapses));
        Some(self.passing_since?.saturating_add(doubled.min(HOUR).max(settle)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_settle_time_doubles_up_to_an_hour_and_an_hour_of_health_resets_it() {
        let (mut outage, mut now) = (Outage::default(), Duration::ZERO);
        let settle = Duration::from_secs(60);
        let minutes = [0, 1, 1, 1, 1, 1, 1, 59, 60].map(|healthy_for| {
            now += 60 * healthy_for * Duration::from_secs(1);
            outage.step(Finding::Faulty, settle, now);
            let began = now;
            while outage.step(Finding::Passing, settle, now).is_none() {
                now += settle;
            }
            (now - began).as_secs() / 60
        });
        assert_eq!(minutes, [1, 2, 4, 8, 16, 32, 60, 60, 1]);
    }
}
