//! Asks slurmd whether it can start and read its files. It is ended as soon as it has, long before
//! it would look at the hardware.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::fetch::NO_MUNGED;
use super::launch::{self, Event, LoggedSlurmd, SlurmdCommand};
use crate::text;
use crate::worker::{Task, TaskContext};

pub(super) const VERBOSE: &str = "-vvv";
/// What each release logs once slurm.conf has told it how to log.
const HAS_READ: &str = "Log file re-opened";
/// Words of the errors that may be due to who asks, or where. Other checks speak for those.
const NOT_ABOUT_FILES: &[&str] = &[
    "this slurmd's NodeName",
    "Permission denied",
    "slurm.key",
    "jwks",
    "certificate",
    NO_MUNGED,
    "auth context",
];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Tried {
    Accepted,
    /// In slurmd's words, or the loader's.
    Refused(String),
    Unknown(String),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TryConf {
    pub(super) slurmd: SlurmdCommand,
    pub(super) conf: PathBuf,
}

impl Task for TryConf {
    const NAME: &'static str = "try-conf";
    type Output = Tried;

    fn subject(&self) -> Option<String> {
        Some(format!("{:?} {:?}", self.conf, self.slurmd.arguments))
    }

    fn run(self, context: &TaskContext<'_>) -> Tried {
        let mut command = self.slurmd.gres_listing_of(&self.conf);
        command.arg(VERBOSE);
        let mut slurmd = match LoggedSlurmd::start(command, context) {
            Ok(slurmd) => slurmd,
            Err(error) => return Tried::Unknown(text::cause(&error)),
        };
        let mut log = Log::default();
        loop {
            match slurmd.next() {
                Event::Line(line) if log.is_past_files(&line) => return Tried::Accepted,
                Event::Quiet if context.is_abandoned_within(Duration::ZERO) => {
                    return Tried::Unknown("it did not end".to_owned());
                }
                Event::Line(_) | Event::Quiet => {}
                Event::Exited { has_succeeded: true } => return Tried::Accepted,
                Event::Exited { has_succeeded: false } => return log.judge_failure(),
            }
        }
    }
}

/// Of a slurmd that was given [`VERBOSE`].
#[derive(Default)]
pub(super) struct Log {
    has_read_slurm_conf: bool,
    errors: Vec<String>,
    /// Some errors about that file are only logged.
    has_refused_cgroup_conf: bool,
}

impl Log {
    /// Slurm 26.05 reads cgroup.conf only after [`HAS_READ`].
    pub(super) fn is_past_files(&mut self, line: &str) -> bool {
        if line.ends_with(HAS_READ) {
            *self = Self { has_read_slurm_conf: true, ..Self::default() };
            return false;
        }
        let error = launch::error_in(line);
        self.has_refused_cgroup_conf |= line.contains("fatal: ") && line.contains("cgroup.conf");
        self.errors.extend(error.map(str::to_owned));
        self.has_read_slurm_conf && error.is_none() && !line.contains("cgroup.conf")
    }

    fn judge_failure(self) -> Tried {
        let mut errors = self.errors.iter().map(String::as_str);
        let Some(summary) = launch::summary(errors.clone()) else {
            return Tried::Unknown("it ended without an error".to_owned());
        };
        // The cgroup plugin comes next, and cannot start where it is asked.
        let is_elsewhere = match self.has_read_slurm_conf {
            true => !self.has_refused_cgroup_conf,
            false => errors.any(|error| launch::has_any(error, NOT_ABOUT_FILES)),
        };
        if is_elsewhere { Tried::Accepted } else { Tried::Refused(summary) }
    }
}

#[cfg(any(test, fuzzing))]
pub(super) fn fuzz(text: &str) -> Tried {
    let mut log = Log::default();
    if text.lines().any(|line| log.is_past_files(line)) {
        Tried::Accepted
    } else {
        log.judge_failure()
    }
}

#[cfg(test)]
mod tests {
    use super::{Tried, fuzz as after_failure};

    #[test]
    fn only_an_end_for_its_files_or_libraries_is_a_refusal() {
        for (log, cause) in [
            ("slurmd: fatal: The A option has been removed", "The A option has been removed"),
            (
                "error: key: Foo\nerror: line 3\nfatal: Unable to process",
                "key: Foo; Unable to process",
            ),
            (
                "debug:  Log file re-opened\ndebug:  Reading cgroup.conf\nfatal: bad cgroup.conf",
                "bad cgroup.conf",
            ),
            (
                "slurmd: error while loading shared libraries: a",
                "error while loading shared libraries: a",
            ),
        ] {
            assert_eq!(after_failure(log), Tried::Refused(cause.to_owned()));
        }
        for log in [
            "error: Munge encode failed: no socket\nerror: cannot create auth context",
            "error: A is ignored\nfatal: Unable to determine this slurmd's NodeName",
            "error: A is ignored\ndebug:  Log file re-opened\ndebug2: hwloc\nfatal: gres",
            "debug:  Log file re-opened\nerror: remove A from cgroup.conf\nerror: Unable to initialize cgroup plugin",
        ] {
            assert_eq!(after_failure(log), Tried::Accepted, "{log}");
        }
        assert!(matches!(after_failure("Killed"), Tried::Unknown(_)));
    }
}
