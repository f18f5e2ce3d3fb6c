//! Logs each change in a check, and calls the progress callback.

use std::collections::HashSet;
use std::time::Duration;

use crate::control::{Control, Level};
use crate::report::{CheckReport, Outcome, Report, State};

const HEARTBEAT: Duration = Duration::from_millis(250);
/// A warning may hold a count that rises for months.
const MAX_WARNINGS: usize = 256;

pub(super) struct ProgressLog {
    logged: Vec<CheckReport>,
    logged_at: Duration,
    /// Every warning so far, so that one that comes and goes is logged once.
    warnings: HashSet<String>,
}

impl ProgressLog {
    /// `checks` is the state before any probe has run, which is not logged.
    pub(super) fn new(checks: Vec<CheckReport>) -> Self {
        Self { logged: checks, logged_at: Duration::ZERO, warnings: HashSet::new() }
    }

    pub(super) fn update(&mut self, report: &Report, control: &mut Control<'_>) {
        if self.warnings.len() > MAX_WARNINGS {
            self.warnings.retain(|line| report.warnings.contains(line));
        }
        for line in &report.warnings {
            if !self.warnings.contains(line) {
                self.warnings.insert(line.clone());
                control.log(Level::Warning, line);
            }
        }
        let is_news = report.checks != self.logged || report.outcome != Outcome::NotReady;
        if !is_news && report.elapsed < self.logged_at + HEARTBEAT {
            return;
        }
        let earlier = |new: &CheckReport| {
            self.logged.iter().find(|old| old.name == new.name && old.source == new.source)
        };
        if let Some(progress) = control.progress() {
            progress(report);
        } else {
            for new in &report.checks {
                if earlier(new)
                    .is_none_or(|old| (new.state, &new.message) != (old.state, &old.message))
                {
                    let line = format_args!("{} {}: {}", new.name, new.state, new.message);
                    control.log(level(new), line);
                }
            }
        }
        self.logged.clone_from(&report.checks);
        self.logged_at = report.elapsed;
    }
}

fn level(check: &CheckReport) -> Level {
    match check.state {
        State::Failed if check.required => Level::Error,
        State::Failed => Level::Warning,
        State::Ready | State::Waiting | State::Skipped => Level::Info,
    }
}
