//! The part of the status that follows a node after its boot.

use std::borrow::Cow;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{HoldArguments, HoldStatus};
use crate::config::WatchPolicy;
use crate::hold::Decision;
use crate::hold::machine::{Condition, HoldHistory};
use crate::report::{CheckReport, Outcome, Report, State, millis};
use crate::{sys, text};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct WatchStatus {
    #[serde(flatten)]
    pub(super) condition: Condition,
    /// When this was written, as a span since the boot.
    #[serde(rename = "updated_ms", with = "millis")]
    pub(super) updated: Duration,
    /// Unix time, as the clock had it then.
    #[serde(rename = "boot_time_ms", with = "millis")]
    booted_at: Duration,
    /// What the top level said before the watch took it over.
    pub(super) boot: BootResult,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct BootResult {
    state: State,
    summary: String,
    pub(super) checks: Vec<CheckReport>,
}

impl HoldStatus {
    pub(super) fn condition(&self) -> Option<Condition> {
        let mut condition = self.watch.as_ref()?.condition.clone();
        condition.checks.clone_from(&self.checks);
        Some(condition)
    }

    /// The status as the boot left it.
    pub(super) fn of_boot(&self) -> Cow<'_, Self> {
        let Some(watch) = &self.watch else {
            return Cow::Borrowed(self);
        };
        let BootResult { state, summary, checks } = watch.boot.clone();
        Cow::Owned(Self { state, summary, checks, watch: None, ..self.clone() })
    }

    pub(in crate::hold) fn stop_following(&mut self) {
        *self = self.of_boot().into_owned();
    }

    /// Writes the status and the metrics, unless a hold has begun meanwhile.
    pub(in crate::hold) fn show_condition(
        metrics_file: Option<&Path>,
        condition: Condition,
        report: Report,
    ) -> Result<(), String> {
        let now = sys::uptime();
        let mut status = Self::read()
            .ok()
            .flatten()
            .filter(|own| own.is_running || !own.is_before_mounts)
            .unwrap_or_else(|| Self::without_hold(now));
        if status.is_running {
            return Ok(());
        }
        status.take_condition(condition, report, now, sys::booted_at());
        status.write().and(status.write_metrics(metrics_file))
    }

    fn without_hold(now: Duration) -> Self {
        let mut history = HoldHistory::beginning_at(now);
        history.ended = Some(now);
        Self {
            state: State::Skipped,
            summary: "no hold has run in this boot".to_owned(),
            decision: Some(Decision::Exempt),
            is_running: false,
            ..Self::new(history, HoldArguments::default())
        }
    }

    pub(super) fn take_condition(
        &mut self,
        mut condition: Condition,
        report: Report,
        updated: Duration,
        booted_at: Duration,
    ) {
        let Self { state, summary, checks, .. } = self.of_boot().into_owned();
        if condition.is_record_clear {
            self.history.end_release();
        }
        let present = std::mem::take(&mut condition.checks);
        let present = Report::new(Outcome::of(&present), Duration::ZERO, present);
        (self.state, self.summary, self.checks) = (present.state, present.summary, present.checks);
        (self.warnings, self.worked) = (report.warnings, report.worked);
        let boot = BootResult { state, summary, checks };
        self.watch = Some(Box::new(WatchStatus { condition, updated, booted_at, boot }));
    }
}

impl WatchStatus {
    /// What `nodegate status` shows before the hold.
    pub(super) fn paragraphs(&self, status: &HoldStatus) -> [Vec<String>; 3] {
        let Condition { policy, is_drained, drains, relapses, changes, .. } = &self.condition;
        let mut opening = vec![match status.is_ready() {
            true => format!("The node is ready, as of {}.", self.time(self.updated)),
            false => format!("The node is NOT ready, as of {}.", self.time(self.updated)),
        }];
        opening.extend(match (is_drained, self.condition.returns_at) {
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
        opening.extend(self.condition.excused.first().map(|_| {
            format!("Released, and so not drained for: {}.", self.condition.excused.join(", "))
        }));
        let width = status.checks.iter().map(|own| own.name.chars().count()).max().unwrap_or(0);
        let row = |own: &CheckReport| {
            let since = self.time(own.history.since.unwrap_or_default());
            let optional = if own.required { "" } else { "(optional) " };
            format!("{:7} {:width$} since {since}: {optional}{}", own.state, own.name, own.message)
        };
        let heading = changes.front().map(|_| "Recent changes:".to_owned());
        let changes = changes.iter().map(|own| format!("{} {}", self.time(own.at), own.message));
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
