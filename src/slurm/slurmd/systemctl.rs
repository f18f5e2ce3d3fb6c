//! Asks systemd how slurmd.service stands, and has it started.

use std::path::Path;

use super::unit::NAME;
use crate::sys::TimeLimit;
use crate::worker::Worker;
use crate::worker::program::{Run, RunProgram};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum UnitState {
    /// It has failed, since one of its processes was killed.
    Killed,
    /// It has failed in another way.
    Failed,
    /// It runs, is about to, or was stopped on purpose. Also where there is no systemd.
    Other,
}

impl UnitState {
    pub(crate) fn ask(worker: &mut Worker, limit: TimeLimit<'_>) -> Self {
        let shown = systemctl(&["show", "--property=ActiveState,Result"], worker, limit);
        let has = |line: &str| shown.as_ref().is_some_and(|run| run.output.contains(line));
        match has("ActiveState=failed") {
            true if ["Result=signal", "Result=oom-kill", "Result=core-dump"]
                .into_iter()
                .any(has) =>
            {
                Self::Killed
            }
            true => Self::Failed,
            false => Self::Other,
        }
    }
}

/// Does not wait. Whether it worked shows in the unit's state.
pub(crate) fn start_unit(worker: &mut Worker, limit: TimeLimit<'_>) {
    systemctl(&["start", "--no-block"], worker, limit);
}

fn systemctl(arguments: &[&str], worker: &mut Worker, limit: TimeLimit<'_>) -> Option<Run> {
    if !Path::new("/run/systemd/system").exists() {
        return None;
    }
    let argv = [&["systemctl"], arguments, &[NAME]].concat().into_iter().map(Into::into).collect();
    let task =
        RunProgram { argv, environment: Vec::new(), may_detach: false, timeout: limit.remaining() };
    let run = worker.run(&task, limit);
    worker.restart();
    run.ok()
}
