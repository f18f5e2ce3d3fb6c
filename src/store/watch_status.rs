//! The part of the status that follows a node after its boot.

use std::collections::VecDeque;
use std::time::Duration;

use serde::Serialize;

use super::{HoldState, HoldStatus, WatchState};
use crate::config::WatchPolicy;
use crate::health::Change;
use crate::report::{CheckReport, Millis, OptionalMillis, State};
use crate::text;

/// Times are spans since the boot.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(super) struct WatchStatus {
    policy: WatchPolicy,
    #[serde(rename = "updated_ms", with = "Millis")]
    pub(super) updated: Duration,
    pub(super) is_drained: bool,
    #[serde(rename = "returns_ms", with = "OptionalMillis")]
    returns_at: Option<Duration>,
    is_record_clear: bool,
    excused: Vec<String>,
    pub(super) drains: u64,
    pub(super) relapses: u64,
    changes: VecDeque<Change>,
    /// Unix time.
    #[serde(rename = "boot_time_ms", with = "Millis")]
    booted_at: Duration,
    boot: Boot,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
struct Boot {
    state: State,
    summary: String,
    checks: Vec<CheckReport>,
}

impl WatchStatus {
    /// `None` unless the watch goes on after the boot.
    pub(super) fn of(state: &super::State, hold: &HoldState, booted_at: Duration) -> Option<Self> {
        let (WatchState { policy, returns_at, updated }, ledger) = (state.watch?, &state.ledger);
        Some(Self {
            policy: policy?,
            updated,
            is_drained: state.record.is_drained,
            returns_at,
            is_record_clear: state.is_record_clear(),
            excused: ledger.excused().map(|entry| entry.check.name.clone()).collect(),
            drains: state.record.drains,
            relapses: ledger.relapses,
            changes: ledger.changes.clone(),
            booted_at,
            boot: Boot {
                state: hold.state,
                summary: hold.summary.clone(),
                checks: hold.checks.clone(),
            },
        })
    }

    /// What `nodegate status` shows before the hold.
    pub(super) fn paragraphs(&self, status: &HoldStatus) -> [Vec<String>; 3] {
        let Self { policy, is_drained, drains, relapses, changes, .. } = self;
        let mut opening = vec![match status.is_ready() {
            true => format!("The node is ready, as of {}.", self.time(self.updated)),
            false => format!("The node is NOT ready, as of {}.", self.time(self.updated)),
        }];
        opening.extend(match (is_drained, self.returns_at) {
            (true, Some(at)) => {
                Some(format!("It is drained until {}, if it stays ready.", self.time(at)))
            }
            (true, None) => Some("It is drained.".to_owned()),
            (false, _) => None,
        });
        opening.push(match policy {
            WatchPolicy::Drain => format!("Drains since the boot: {drains}. Relapses: {relapses}."),
            _ => format!("The watch only reports. Relapses since the boot: {relapses}."),
        });
        opening.extend(
            self.excused
                .first()
                .map(|_| format!("Released, and so not drained for: {}.", self.excused.join(", "))),
        );
        let width = status.checks.iter().map(|check| check.name.chars().count()).max().unwrap_or(0);
        let row = |check: &CheckReport| {
            let since = self.time(check.history.since.unwrap_or_default());
            let optional = if check.required { "" } else { "(optional) " };
            format!(
                "{:7} {:width$} since {since}: {optional}{}",
                check.state, check.name, check.message
            )
        };
        let heading = changes.front().map(|_| "Recent changes:".to_owned());
        let changes =
            changes.iter().map(|change| format!("{} {}", self.time(change.at), change.message));
        [
            opening,
            status.checks.iter().map(row).collect(),
            heading.into_iter().chain(changes).collect(),
        ]
    }

    fn time(&self, since_boot: Duration) -> String {
        text::time(self.booted_at.saturating_add(since_boot))
    }
}
