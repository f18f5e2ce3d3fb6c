//! What has become of a slurmd that does not answer, and what it last complained of.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::systemctl::{UnitState, UnitStatus};
use super::{Slurmd, launch};
use crate::slurm::ParsedConf;
use crate::sys::{self, TimeLimit};
use crate::worker::{Task, TaskContext, Worker};

/// The log may be on a dead mount.
const LOG_TIMEOUT: Duration = Duration::from_secs(2);
const TAIL_BYTES: u64 = 16 << 10;
/// An error that more lines have followed did not stop slurmd.
const LAST_LINES: usize = 12;
/// A file's times come from a coarse clock.
const TIME_SLACK: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Presence {
    /// In words that follow "slurmd", with its last error.
    Gone(String),
    Running,
    /// It is about to start, or we cannot tell.
    Unknown,
}

/// Asks the system, and not slurmd.
pub(crate) struct Absence<'a> {
    pub(crate) slurmd: &'a Slurmd,
    pub(crate) parsed: Option<&'a ParsedConf>,
    pub(crate) worker: &'a mut Worker,
    pub(crate) limit: TimeLimit<'a>,
}

impl Absence<'_> {
    pub(crate) fn examine(&mut self) -> (UnitState, Presence) {
        let unit = UnitStatus::ask(self.worker, self.limit);
        let presence = match sys::process::any_runs("slurmd") {
            _ if unit.state != UnitState::Other => Presence::Gone(self.describe(&unit)),
            Ok(true) => Presence::Running,
            Ok(false) if !unit.is_starting => Presence::Gone(self.describe(&unit)),
            Ok(false) | Err(_) => Presence::Unknown,
        };
        (unit.state, presence)
    }

    /// For a slurmd that is known to have ended.
    pub(crate) fn ending(&mut self) -> String {
        let unit = UnitStatus::ask(self.worker, self.limit);
        self.describe(&unit)
    }

    pub(crate) fn last_error(&mut self) -> Option<String> {
        let unit = UnitStatus::ask(self.worker, self.limit);
        self.last_error_of(&unit)
    }

    fn describe(&mut self, unit: &UnitStatus) -> String {
        with_error(
            unit.failure.as_deref().unwrap_or("is not running"),
            self.last_error_of(unit).as_deref(),
        )
    }

    /// Once slurmd has opened its file, it may leave the journal without its errors.
    fn last_error_of(&mut self, unit: &UnitStatus) -> Option<String> {
        let file = self.slurmd.options.log_file.clone().or_else(|| self.parsed?.log_file.clone());
        let since = (sys::booted_at() + unit.started).saturating_sub(TIME_SLACK);
        let read =
            |path| self.worker.run(&ReadLog { path, since }, self.limit.at_most(LOG_TIMEOUT));
        let logged = file.map(read).and_then(Result::ok).flatten();
        logged.or_else(|| last_error_in(&unit.journal(self.worker, self.limit)))
    }
}

pub(crate) fn with_error(words: &str, error: Option<&str>) -> String {
    error.map_or(words.to_owned(), |error| format!("{words}; its last error: {error}"))
}

/// From the last unbroken run of errors.
pub(super) fn last_error_in(log: &str) -> Option<String> {
    let lines = log.lines().rev().filter(|line| !line.contains("debug")).map(launch::error_in);
    let quiet = lines.clone().take(LAST_LINES).position(|error| error.is_some())?;
    let errors: Vec<_> = lines.skip(quiet).map_while(|error| error).collect();
    launch::summary(errors.into_iter().rev())
}

/// Gives the last error in slurmd's log, unless that has not been written `since` this Unix time.
#[derive(Serialize, Deserialize)]
pub(crate) struct ReadLog {
    path: PathBuf,
    since: Duration,
}

impl Task for ReadLog {
    const NAME: &'static str = "read-log";
    type Output = Option<String>;

    fn subject(&self) -> Option<String> {
        Some(self.path.display().to_string())
    }

    fn run(self, _: &TaskContext<'_>) -> Option<String> {
        let facts = self.path.metadata().ok().filter(|facts| facts.is_file())?;
        facts.modified().ok().filter(|at| *at >= UNIX_EPOCH + self.since)?;
        let (mut file, mut tail) = (File::open(&self.path).ok()?, Vec::new());
        file.seek(SeekFrom::Start(facts.len().saturating_sub(TAIL_BYTES))).ok()?;
        file.take(TAIL_BYTES).read_to_end(&mut tail).ok()?;
        last_error_in(&String::from_utf8_lossy(&tail))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_errors_give_the_cause_and_its_effect() {
        let log = "error: old\nslurmd version 1 started\nerror: no freezer\ndebug:  x\nerror: no plugin\n\
                   error: no proctrack\nerror: slurmd initialization failed\nbye\n";
        assert_eq!(last_error_in(log).unwrap(), "no freezer; no proctrack");
        assert_eq!(last_error_in("error: a\nerror: a\n").unwrap(), "a");
        assert_eq!(last_error_in(&format!("{log}{}", "Launching job\n".repeat(20))), None);
    }
}
