//! Asks systemd how slurmd.service stands, and has it started.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::launch::output_of;
use super::unit::NAME;
use crate::sys::TimeLimit;
use crate::text;
use crate::worker::program::PATH;
use crate::worker::{Task, TaskContext, Worker};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum UnitState {
    /// It has failed, since one of its processes was killed.
    Killed,
    /// It has failed in another way.
    Failed,
    /// It runs, is about to, or was stopped on purpose. Also where there is no systemd.
    #[default]
    Other,
}

/// The default is for a machine without systemd.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct UnitStatus {
    pub(super) state: UnitState,
    /// Whether it is being started, be it by a command before slurmd or after `RestartSec=`.
    pub(super) is_starting: bool,
    /// How it last failed, such as "exited with status 1".
    pub(super) failure: Option<String>,
    /// When slurmd was last started, as a span since the boot.
    pub(super) started: Duration,
    /// Tells the journal's lines of that start from those of earlier ones.
    invocation: String,
}

impl UnitStatus {
    pub(super) fn ask(worker: &mut Worker, limit: TimeLimit<'_>) -> Self {
        const PROPERTIES: &str = "--property=ActiveState,Result,ExecMainStatus,ExecMainStartTimestampMonotonic,InvocationID";
        Self::parse(&run(&["systemctl", "show", PROPERTIES, NAME], worker, limit))
    }

    pub(super) fn parse(shown: &str) -> Self {
        let value = |key: &str| {
            shown
                .lines()
                .find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
                .unwrap_or_default()
        };
        let (result, status) = (value("Result"), value("ExecMainStatus"));
        let was_killed = ["signal", "oom-kill", "core-dump"].contains(&result);
        let started = value("ExecMainStartTimestampMonotonic").parse().unwrap_or_default();
        Self {
            state: match value("ActiveState") {
                "failed" if was_killed => UnitState::Killed,
                "failed" => UnitState::Failed,
                _ => UnitState::Other,
            },
            is_starting: value("ActiveState") == "activating",
            failure: match result {
                "" | "success" => None,
                "exit-code" if status != "0" => Some(format!("exited with status {status}")),
                "signal" | "core-dump" if status != "0" => {
                    Some(format!("was killed by signal {status}"))
                }
                _ => Some(format!("has failed ({NAME}: {result})")),
            },
            started: Duration::from_micros(started),
            invocation: value("InvocationID").to_owned(),
        }
    }

    /// The last lines that were logged in its last start.
    pub(super) fn journal(&self, worker: &mut Worker, limit: TimeLimit<'_>) -> String {
        if self.invocation.is_empty() {
            return String::new();
        }
        let filter = format!("_SYSTEMD_INVOCATION_ID={}", self.invocation);
        run(&["journalctl", "--boot", "--lines=40", "--output=cat", &filter], worker, limit)
    }
}

/// Does not wait. Whether it worked shows in the unit's state.
pub(crate) fn start_unit(worker: &mut Worker, limit: TimeLimit<'_>) {
    run(&["systemctl", "start", "--no-block", NAME], worker, limit);
}

/// Whether systemd manages this machine.
pub(super) fn is_running() -> bool {
    Path::new("/run/systemd/system").exists()
}

/// The output, which is empty without systemd or an answer.
fn run(argv: &[&str], worker: &mut Worker, limit: TimeLimit<'_>) -> String {
    if !is_running() {
        return String::new();
    }
    let output = worker.run(&CallSystemd(text::owned(argv).collect()), limit);
    worker.restart();
    output.ok().flatten().unwrap_or_default()
}

/// One of its commands, with the arguments.
#[derive(Serialize, Deserialize)]
pub(crate) struct CallSystemd(Vec<String>);

impl Task for CallSystemd {
    const NAME: &'static str = "call-systemd";
    type Output = Option<String>;

    fn subject(&self) -> Option<String> {
        Some(format!("{:?}", self.0))
    }

    fn run(self, context: &TaskContext<'_>) -> Option<String> {
        let (program, arguments) = self.0.split_first()?;
        let mut command = Command::new(program);
        command.args(arguments).env_clear().env("PATH", PATH);
        output_of(command.stdin(Stdio::null()).stderr(Stdio::null()), context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_slurmds_own_only_if_it_has_a_status() {
        let of = |state, result, status| {
            let unit = UnitStatus::parse(&format!(
                "Result={result}\nExecMainStatus={status}\nActiveState={state}"
            ));
            (unit.state, unit.failure.unwrap_or_default())
        };
        assert_eq!(
            of("failed", "exit-code", 1),
            (UnitState::Failed, "exited with status 1".into())
        );
        assert_eq!(of("failed", "signal", 9), (UnitState::Killed, "was killed by signal 9".into()));
        assert_eq!(of("failed", "exit-code", 0).1, "has failed (slurmd.service: exit-code)");
        assert_eq!(of("inactive", "success", 0), (UnitState::Other, String::new()));
    }
}
