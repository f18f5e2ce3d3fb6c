//! Shows a hold on the node itself: in the status file, as metrics, and to systemd.

use std::path::PathBuf;
use std::time::Duration;

use super::marker::{self, ReleasedStage};
use super::systemd::Notifier;
use super::{HoldArguments, HoldStatus};
use crate::control::{Control, Level};
use crate::hold::machine::HoldHistory;
use crate::hold::{Decision, HoldReport};
use crate::report::{CheckReport, Report, State, Worked};
use crate::sys;

/// A later stage that ends sooner leaves the file to the stage that did the waiting.
const LATER_STAGE_DELAY: Duration = Duration::from_secs(1);
/// Spares a ready node all writes but the last.
const WRITE_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct StatusWriter {
    status: HoldStatus,
    /// What a watch has seen working before this hold. A guess that is content with less must not
    /// lower it.
    watched: Worked,
    /// `None` for the default.
    pub(crate) metrics_file: Option<PathBuf>,
    notifier: Option<Notifier>,
    is_later_stage: bool,
    /// How long the wait for the fabric took, if that came just before.
    pub(crate) fabric_wait: Duration,
    next_write: Duration,
    /// `None` before the first try.
    is_written: Option<bool>,
    has_warned_of_metrics: bool,
}

impl StatusWriter {
    /// Takes up the history of an earlier hold, unless slurmd has been running since.
    pub(crate) fn new(invocation: HoldArguments, is_before_mounts: bool) -> Self {
        let is_later_stage = marker::read().is_some_and(|release| release < ReleasedStage::Final);
        let was_cut_short =
            |earlier: &HoldStatus| !earlier.decision.is_some_and(Decision::starts_slurmd);
        let earlier = HoldStatus::read().ok().flatten();
        let worked = |is_kept: fn(&HoldStatus) -> bool| {
            earlier.as_ref().filter(|own| is_kept(own)).map(|own| own.worked.clone())
        };
        let watched = worked(|own| own.watch.is_some()).unwrap_or_default();
        let worked = worked(|_| true).filter(|_| is_later_stage).unwrap_or_else(|| watched.clone());
        let fabric_wait = earlier.as_ref().filter(|own| own.is_before_mounts && !is_before_mounts);
        let fabric_wait = fabric_wait.map(|own| own.elapsed).unwrap_or_default();
        let mut history = match earlier.filter(|own| is_later_stage || was_cut_short(own)) {
            Some(earlier) => earlier.history,
            None => HoldHistory::beginning_at(sys::uptime()),
        };
        history.ended = None;
        history.end_release();
        Self {
            status: HoldStatus { worked, is_before_mounts, ..HoldStatus::new(history, invocation) },
            watched,
            metrics_file: None,
            notifier: Notifier::open(),
            is_later_stage,
            fabric_wait,
            next_write: if is_later_stage { LATER_STAGE_DELAY } else { WRITE_INTERVAL },
            is_written: None,
            has_warned_of_metrics: false,
        }
    }

    pub(crate) fn history(&self) -> &HoldHistory {
        &self.status.history
    }

    /// Whether `watch` will learn this hold's arguments, and so run the same checks.
    pub(crate) fn can_hand_over(&self) -> bool {
        let HoldArguments { config_file, arguments, .. } = &self.status.invocation;
        self.is_written != Some(false) || (config_file.is_none() && arguments.is_empty())
    }

    pub(crate) fn show(
        &mut self,
        report: &Report,
        history: &HoldHistory,
        control: &mut Control<'_>,
    ) {
        if let Some(notifier) = &mut self.notifier {
            let is_held = report.checks.iter().any(CheckReport::holds);
            let line =
                if is_held { format!("nodegate: {}", report.summary) } else { String::new() };
            notifier.show(&line, report.elapsed);
        }
        let is_urgent = *history != self.status.history;
        let differs =
            report.checks != self.status.checks || report.warnings != self.status.warnings;
        let is_news = differs && report.elapsed >= self.next_write;
        if is_urgent || is_news {
            self.status.history = history.clone();
            self.take(report);
            self.write(control);
            self.next_write = report.elapsed + WRITE_INTERVAL;
        }
    }

    pub(crate) fn close(mut self, held: &HoldReport, control: &mut Control<'_>) {
        match &held.report {
            Some(report) => self.take(report),
            None => {
                self.status.state = held.unchecked_state();
                self.status.summary.clone_from(&held.summary);
                self.status.checks.clear();
            }
        }
        (self.status.decision, self.status.is_running) = (Some(held.decision), false);
        self.status.history.ended = Some(sys::uptime());
        if self.status.is_before_mounts {
            (self.status.decision, self.status.state) = (None, State::Waiting);
        }
        if !self.is_later_stage || self.is_written.is_some() || held.decision != Decision::Released
        {
            self.write(control);
        }
        if let Some(notifier) = self.notifier.as_mut().filter(|_| held.starts_slurmd()) {
            notifier.show("", self.status.elapsed);
        }
    }

    fn take(&mut self, report: &Report) {
        (self.status.state, self.status.elapsed) = (report.state, report.elapsed);
        self.status.summary.clone_from(&report.summary);
        self.status.checks.clone_from(&report.checks);
        self.status.warnings.clone_from(&report.warnings);
        self.status.worked.extend(report.worked.clone().into_iter().chain(self.watched.clone()));
        self.status.updated = sys::uptime();
    }

    fn write(&mut self, control: &mut Control<'_>) {
        let written = self.status.write();
        if let (Err(problem), None | Some(true)) = (&written, self.is_written) {
            control.log(Level::Warning, problem);
        }
        self.is_written = Some(written.is_ok());
        if let Err(problem) = self.status.write_metrics(self.metrics_file.as_deref())
            && !std::mem::replace(&mut self.has_warned_of_metrics, true)
        {
            control.log(Level::Warning, problem);
        }
    }
}
