//! The status in Prometheus's text format, for node_exporter's textfile collector. Pure.

use std::time::Duration;

use super::HoldStatus;
use super::past::{self, FAULT_WINDOW, IncidentKind};
use super::watch_status::WatchStatus;
use crate::record::REBOOT_WINDOW;
use crate::report::{CheckReport, Cure, Decision, State};

const DECISIONS: [(Decision, &str); 6] = [
    (Decision::Released, "released"),
    (Decision::Exempt, "exempt"),
    (Decision::Drained, "drained"),
    (Decision::Proceeded, "proceeded"),
    (Decision::Refused, "refused"),
    (Decision::Cancelled, "cancelled"),
];

impl HoldStatus {
    /// `booted_at` is Unix time. Messages are left out: each would be a new series.
    pub(crate) fn metrics(&self, booted_at: Duration, uptime: Duration) -> String {
        let hold = &self.hold;
        let decisions = DECISIONS.map(|(decision, word)| {
            (format!("{{decision=\"{word}\"}}"), f64::from(self.decision == Some(decision)))
        });
        let states = self.checks.iter().flat_map(|check| {
            [State::Ready, State::Waiting, State::Failed, State::Skipped].map(|state| {
                let labels = format!("{{{},state=\"{state}\"}}", labels(check));
                (labels, f64::from(check.state == state))
            })
        });
        let costs = (hold.checks.iter())
            .map(|check| (format!("{{{}}}", labels(check)), seconds(hold.cost(check))));
        let warnings = (self.checks.iter())
            .map(|check| (format!("{{{}}}", labels(check)), check.warnings.len() as f64));
        let (at_start, at_end) =
            self.jobs.as_ref().map_or((0, 0), |jobs| (jobs.at_start, jobs.at_end));
        let catches = [("start", at_start), ("end", at_end)]
            .map(|(boundary, count)| (format!("{{boundary=\"{boundary}\"}}"), count as f64));
        let began = booted_at + self.updated.saturating_sub(self.elapsed);
        let has_faulted = hold.state == State::Failed && hold.checks.is_empty();
        [
            (
                "ready",
                "Whether the node was ready when the hold, or the watch after it, last looked.",
                alone(self.is_ready().into()),
            ),
            ("holding", "Whether slurmd is being held.", alone(self.is_running.into())),
            (
                "hold_error",
                "Whether the hold had a broken configuration, or was ended by a fault.",
                alone((has_faulted || self.hold.has_broken_config).into()),
            ),
            (
                "hold_start_time_seconds",
                "When the hold began, as Unix time.",
                alone(seconds(began)),
            ),
            (
                "hold_duration_seconds",
                "How long the hold lasted, or had at its last change.",
                alone(seconds(self.elapsed)),
            ),
            ("hold_decision", "How the hold ended.", decisions.into()),
            ("check_state", "What each check last found.", states.collect()),
            ("check_held_seconds", "How long each check held the node.", costs.collect()),
            ("warnings", "How many warnings the hold has.", alone(self.warnings.len() as f64)),
            ("check_warnings", "How many of them each check gave.", warnings.collect()),
            ("job_faults_total", "How often a job's start or end met a fault.", catches.into()),
        ]
        .into_iter()
        .chain(self.fault_metrics(booted_at.saturating_add(uptime)))
        .chain(self.watch.iter().flat_map(|watch| self.watch_metrics(watch, booted_at)))
        .map(|(name, help, samples)| family(name, help, &samples))
        .collect()
    }

    fn fault_metrics(&self, now: Duration) -> [Family; 5] {
        let recent = |kind, window| alone(past::count(&self.incidents, kind, window, now) as f64);
        let cures = [Cure::Reboot, Cure::Repair].map(|cure| {
            let needing =
                self.checks.iter().filter(|check| check.holds() && check.cure == Some(cure));
            (format!("{{cure=\"{cure}\"}}"), needing.count() as f64)
        });
        [
            (
                "cure_needed",
                "How many required checks fail for a fault with this cure.",
                cures.into(),
            ),
            (
                "waits_for_person",
                "Whether the node stays drained until a person returns it.",
                alone(self.waits_for_person.into()),
            ),
            (
                "recent_hardware_faults",
                "How often the node was drained for its own hardware in 7 days.",
                recent(IncidentKind::HardwareFault, FAULT_WINDOW),
            ),
            (
                "recent_crashes",
                "How often it has rebooted unexpectedly in 7 days.",
                recent(IncidentKind::Crash, FAULT_WINDOW),
            ),
            (
                "recent_reboots",
                "How often nodegate has had it rebooted in 24 hours.",
                recent(IncidentKind::Reboot, REBOOT_WINDOW),
            ),
        ]
    }

    fn watch_metrics(&self, watch: &WatchStatus, booted_at: Duration) -> [Family; 6] {
        let WatchStatus { is_drained, drains, relapses, .. } = *watch;
        let since = self.checks.iter().filter_map(|check| {
            let since = booted_at.saturating_add(check.history.since?);
            Some((format!("{{{}}}", labels(check)), seconds(since)))
        });
        let failures = self.checks.iter().map(|check| {
            (format!("{{{}}}", labels(check)), check.history.recent_failures.unwrap_or(0) as f64)
        });
        [
            (
                "check_recent_failures",
                "How often each check has begun to fail in 10 minutes.",
                failures.collect(),
            ),
            (
                "watch_time_seconds",
                "When the watch last wrote this, as Unix time.",
                alone(seconds(booted_at.saturating_add(watch.updated))),
            ),
            ("drained", "Whether the watch keeps the node drained.", alone(is_drained.into())),
            ("drains_total", "How often the watch has drained the node.", alone(drains as f64)),
            (
                "relapses_total",
                "How often the node went bad within an hour of its return.",
                alone(relapses as f64),
            ),
            (
                "check_since_time_seconds",
                "Since when each check has been in its state, as Unix time.",
                since.collect(),
            ),
        ]
    }
}

/// A name, its help, and each sample's labels and value.
type Family = (&'static str, &'static str, Vec<(String, f64)>);

fn alone(value: f64) -> Vec<(String, f64)> {
    vec![(String::new(), value)]
}

fn family(name: &str, help: &str, samples: &[(String, f64)]) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let samples =
        samples.iter().map(|(labels, value)| format!("nodegate_{name}{labels} {value}\n"));
    let samples: String = samples.collect();
    format!("# HELP nodegate_{name} {help}\n# TYPE nodegate_{name} {kind}\n{samples}")
}

fn labels(check: &CheckReport) -> String {
    let name = check.name.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!("check=\"{name}\",kind=\"{}\",source=\"{}\"", check.kind, check.source)
}

fn seconds(span: Duration) -> f64 {
    span.as_millis() as f64 / 1000.0
}
