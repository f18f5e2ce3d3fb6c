//! Where output goes: results to stdout; progress to stderr, as a live table or as log lines.
//!
//! Write errors are ignored: the exit status is the result, and a full log must not stop slurmd.

use std::cell::RefCell;
use std::io::{self, Write};

use nodegate::{Control, Level};

use crate::line_writer::LineWriter;
use crate::live::LiveView;

pub(crate) struct Reporter {
    live: Option<RefCell<LiveView>>,
    stderr: LineWriter<io::Stderr>,
}

impl Reporter {
    pub(crate) fn new() -> Self {
        Self { live: LiveView::on_stderr().map(RefCell::new), stderr: LineWriter::new(io::stderr) }
    }

    /// Shows decisions, and each check's changes.
    pub(crate) fn control(&self) -> Control<'_> {
        let control = Control::new().on_log(|level, line| self.log(level, line));
        match &self.live {
            Some(live) => control.on_progress(|report| live.borrow_mut().show(report)),
            None => control,
        }
    }

    /// Shows decisions only.
    pub(crate) fn quiet_control(&self) -> Control<'_> {
        self.control().on_progress(|_| {})
    }

    pub(crate) fn log(&self, level: Level, line: &str) {
        let line = match level {
            Level::Error => format!("nodegate: error: {line}"),
            Level::Warning => format!("nodegate: warning: {line}"),
            _ => format!("nodegate: {line}"),
        };
        match &self.live {
            Some(live) => live.borrow_mut().print(line),
            None => self.stderr.write_line(line),
        }
    }

    pub(crate) fn print(&self, result: &str) {
        let _ = writeln!(io::stdout(), "{result}");
    }
}
