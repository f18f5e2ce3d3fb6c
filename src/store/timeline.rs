//! A hold as a chart in ASCII, for a serial console, with its causes below it. Pure.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use super::{HoldState, HoldStatus};
use crate::health::Catches;
use crate::report::{CheckReport, CheckSource, Decision, State};
use crate::text;

const BAR_WIDTH: usize = 36;
/// A hold that is over sooner has not cost the boot anything worth a name.
const SLOW: Duration = Duration::from_millis(250);

impl HoldStatus {
    /// The check that cost the hold its time. `None` if the hold was brief.
    pub fn slowest(&self) -> Option<&CheckReport> {
        self.hold.slowest()
    }

    fn catches(&self) -> Vec<String> {
        let Some(Catches { at_start, at_end, last: Some(last) }) = self.jobs.as_deref() else {
            return Vec::new();
        };
        let (after, event) = (text::duration(last.at), last.event);
        vec![
            format!("Jobs that were not let start: {at_start}. Faults at a job's end: {at_end}."),
            format!("The last was {event}, {after} after the boot: {}", last.cause),
        ]
    }

    fn past(&self) -> Vec<String> {
        let heading = self.incidents.first().map(|_| "History:".to_owned());
        heading.into_iter().chain(self.incidents.iter().map(ToString::to_string)).collect()
    }

    fn unready(&self) -> String {
        let unready = self.checks.iter().filter(|check| check.holds());
        text::abridged(unready.map(|check| &check.message), "; ")
    }
}

impl HoldState {
    fn slowest(&self) -> Option<&CheckReport> {
        let checks = self.checks.iter();
        let costliest = checks.max_by_key(|check| (self.cost(check), check.state == State::Failed));
        costliest.filter(|check| self.cost(check) >= SLOW)
    }

    /// How long a check was holding the node on its own account.
    pub(super) fn cost(&self, check: &CheckReport) -> Duration {
        let span = self.span(check);
        let spared = passing_spans(check)
            .map(|passing| passing.end.min(span.end).saturating_sub(passing.start));
        spared.fold(span.end - span.start, Duration::saturating_sub)
    }

    /// From a check's first look until it last stopped holding the node.
    fn span(&self, check: &CheckReport) -> Range<Duration> {
        let end = check.history.held_until.map_or(self.elapsed, |at| at.min(self.elapsed));
        check.history.first_run.map_or(end, |at| at.min(end))..end
    }

    fn headline(&self) -> String {
        let after = text::duration(self.elapsed);
        match self.decision {
            None if self.is_for_mounts && self.is_running => {
                format!("The mounts and slurmd are waiting for the fabric, for {after} so far.")
            }
            None if self.is_for_mounts => {
                format!(
                    "The wait for the fabric ended after {after}. The hold of slurmd has not begun."
                )
            }
            None if self.is_running => format!("slurmd is being held, for {after} so far."),
            None => format!("The hold was killed, after {after} or more."),
            Some(Decision::Released) => format!("slurmd was released after {after}."),
            Some(Decision::Exempt) => format!("slurmd was not held: {}.", self.summary),
            Some(Decision::Cancelled) => format!("The hold was cancelled after {after}."),
            Some(Decision::Drained) => {
                format!("slurmd started after {after}, with the node out of service.")
            }
            Some(Decision::Proceeded) if self.checks.is_empty() => {
                format!("slurmd started UNCHECKED: {}", self.summary)
            }
            Some(Decision::Proceeded) => {
                format!("slurmd started after {after}, though the node was not ready.")
            }
            Some(Decision::Refused) if self.checks.is_empty() => {
                format!("slurmd was not let start: {}", self.summary)
            }
            Some(Decision::Refused) => format!("slurmd was not let start, after {after}."),
        }
    }

    fn chart(&self) -> Vec<String> {
        let width = self.checks.iter().map(|check| check.name.chars().count()).max().unwrap_or(0);
        let column = |time: Duration| {
            let share = time.as_secs_f64() / self.elapsed.max(SLOW).as_secs_f64();
            (share * BAR_WIDTH as f64).round() as usize
        };
        let row = |check: &CheckReport| {
            let Range { start, end } = self.span(check);
            let mark = |at: usize| match at {
                _ if at < column(start) => '.',
                _ if passing_spans(check)
                    .any(|span| (column(span.start)..column(span.end)).contains(&at)) =>
                {
                    ' '
                }
                _ => '#',
            };
            let bar: String = (0..column(end)).map(mark).collect();
            let ending = match (check.ready_after, check.source) {
                (Some(at), _) => format!("ready after {}", text::duration(at)),
                _ if check.state.passes() || check.required => check.state.to_string(),
                (None, CheckSource::Guess) => format!("given up after {}", text::duration(end)),
                (None, _) => format!("{} (optional)", check.state),
            };
            format!("{:width$} |{bar:BAR_WIDTH$}| {ending}", check.name)
        };
        let scale = text::duration(self.elapsed.max(SLOW));
        let mut lines = vec![format!("{:width$} 0 {scale:>BAR_WIDTH$}", "")];
        lines.extend(self.checks.iter().map(row));
        lines.push(format!("{:width$} # holding   . waiting for slurmd's configuration", ""));
        lines
    }

    fn causes(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(check) = self.slowest() {
            let cost = text::duration(self.cost(check));
            lines.push(format!("{} cost the most time: {cost}.", check.name));
            lines.extend(check.history.waited_for.iter().map(|why| format!("It last said: {why}")));
        }
        let unready = self
            .checks
            .iter()
            .filter(|check| !check.state.passes() && check.history.first_run.is_some());
        lines.extend(unready.map(|check| format!("{}: {}", check.name, check.message)));
        lines
    }
}

fn passing_spans(check: &CheckReport) -> impl Iterator<Item = Range<Duration>> {
    let spans = check.history.respites_ms.iter();
    spans.map(|&[from, until]| Duration::from_millis(from)..Duration::from_millis(until))
}

impl fmt::Display for HoldStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let began = text::duration(self.updated.saturating_sub(self.elapsed));
        // Until a watch has a list of its own, the chart shows what has been found since.
        let fault = self.slurmd_fault.as_ref().filter(|_| self.watch.is_none());
        let is_past = self.watch.is_some() || fault.is_some();
        let checks = if is_past { &self.hold.checks } else { &self.checks };
        let hold = HoldState { checks: checks.clone(), ..*self.hold.clone() };
        let mut opening =
            vec![self.hold.headline(), format!("The hold began {began} after the boot.")];
        opening.extend(
            self.first_ready
                .map(|at| format!("The node became ready {} after the boot.", text::duration(at))),
        );
        opening.extend(self.released_by().map(|user| format!("The node was released by {user}.")));
        opening.extend(self.recovered.map(|at| {
            format!("The node was returned to service {} after the boot.", text::duration(at))
        }));
        let chart = if hold.checks.is_empty() { Vec::new() } else { hold.chart() };
        let warnings = self.warnings.iter().map(|line| format!("warning: {line}")).collect();
        let watch = self.watch.iter().flat_map(|watch| watch.paragraphs(self));
        let fault = fault.map(|_| vec![format!("The node is NOT ready: {}", self.unready())]);
        let waits = "The node stays drained until a person resumes or releases it.";
        let paragraphs = (self.waits_for_person.then(|| vec![waits.to_owned()]).into_iter())
            .chain(fault)
            .chain(watch)
            .chain([self.catches(), opening, chart, hold.causes(), warnings, self.past()])
            .filter(|p| !p.is_empty());
        let paragraphs = paragraphs.map(|lines| {
            lines.iter().map(|line| text::one_line(line)).collect::<Vec<_>>().join("\n")
        });
        f.write_str(&paragraphs.collect::<Vec<_>>().join("\n\n"))
    }
}
