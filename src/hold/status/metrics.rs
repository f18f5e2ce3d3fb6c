//! A hold in Prometheus's text format, for node_exporter's textfile collector. Pure.

use std::time::Duration;

use super::HoldStatus;
use crate::hold::Decision;
use crate::report::{CheckReport, State};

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
    pub(crate) fn metrics(&self, booted_at: Duration) -> String {
        let alone = |value: f64| vec![(String::new(), value)];
        let decisions = DECISIONS.map(|(decision, word)| {
            (format!("{{decision=\"{word}\"}}"), f64::from(self.decision == Some(decision)))
        });
        let states = self.checks.iter().flat_map(|check| {
            [State::Ready, State::Waiting, State::Failed, State::Skipped].map(|state| {
                let labels = format!("{{{},state=\"{state}\"}}", labels(check));
                (labels, f64::from(check.state == state))
            })
        });
        let costs = (self.checks.iter())
            .map(|check| (format!("{{{}}}", labels(check)), seconds(self.cost(check))));
        let warnings = (self.checks.iter())
            .map(|check| (format!("{{{}}}", labels(check)), check.warnings.len() as f64));
        let began = booted_at + self.updated.saturating_sub(self.elapsed);
        let has_faulted = self.state == State::Failed && self.checks.is_empty();
        [
            (
                "ready",
                "Whether the hold, or the watch after it, found the node ready.",
                alone(self.is_ready().into()),
            ),
            ("holding", "Whether slurmd is being held.", alone(self.is_running.into())),
            (
                "hold_error",
                "Whether a bad configuration or a fault ended the hold.",
                alone(has_faulted.into()),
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
        ]
        .map(|(name, help, samples)| gauge(name, help, &samples))
        .concat()
    }
}

fn gauge(name: &str, help: &str, samples: &[(String, f64)]) -> String {
    let samples =
        samples.iter().map(|(labels, value)| format!("nodegate_{name}{labels} {value}\n"));
    let samples: String = samples.collect();
    format!("# HELP nodegate_{name} {help}\n# TYPE nodegate_{name} gauge\n{samples}")
}

fn labels(check: &CheckReport) -> String {
    let name = check.name.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!("check=\"{name}\",kind=\"{}\",source=\"{}\"", check.kind, check.source)
}

fn seconds(span: Duration) -> f64 {
    span.as_millis() as f64 / 1000.0
}
