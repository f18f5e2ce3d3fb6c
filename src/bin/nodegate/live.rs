//! The table that a wait keeps current on a terminal.

use console::{Style, Term, truncate_str};
use nodegate::{Outcome, Report};

use crate::render;

pub(crate) struct LiveView {
    term: Term,
    /// How many lines above the cursor are ours to erase.
    drawn: usize,
}

impl LiveView {
    /// `None` unless stderr is a terminal that can move its cursor.
    pub(crate) fn on_stderr() -> Option<Self> {
        let term = Term::buffered_stderr();
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        (term.is_term() && !is_dumb).then_some(Self { term, drawn: 0 })
    }

    /// Draws the report in place of the last one. A final report stays, and is not cut to fit.
    pub(crate) fn show(&mut self, report: &Report) {
        let mut lines = render::rows(&report.checks, &Style::new().for_stderr());
        let is_final = report.outcome != Outcome::NotReady;
        if !is_final {
            // A line that wraps or scrolls away could not be erased.
            let (height, width) = self.term.size();
            lines.truncate(usize::from(height).saturating_sub(2));
            lines.push(format!("Waiting for {}s", report.elapsed.as_secs()));
            let width = usize::from(width).saturating_sub(1).max(4);
            lines = lines.iter().map(|line| truncate_str(line, width, "...").into()).collect();
        }
        self.replace_with(&lines);
        self.drawn = if is_final { 0 } else { lines.len() };
    }

    /// Prints a line that stays. The table returns below it at the next report.
    pub(crate) fn print(&mut self, line: String) {
        self.replace_with(&[line]);
        self.drawn = 0;
    }

    fn replace_with(&self, lines: &[String]) {
        // A terminal that has gone away must not end the wait.
        let _ = self.term.clear_last_lines(self.drawn);
        let _ = lines.iter().try_for_each(|line| self.term.write_line(line));
        let _ = self.term.flush();
    }
}
