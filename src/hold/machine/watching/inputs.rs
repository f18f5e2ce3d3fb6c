//! What a watch is told of its configuration, of the hold, and of slurmd.

use crate::config::{OnTimeout, WatchOptions};
use crate::hold::Decision;
use crate::hold::machine::{Condition, HoldHistory};
use crate::slurm::{Daemon, UnitState};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Only takes back what is ours, once the node is ready.
    Recover,
    /// Also keeps the node out of service and its cause true until then.
    Watch,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Settings {
    pub(crate) on_timeout: OnTimeout,
    pub(crate) resume_reasons: Vec<String>,
    pub(crate) is_disabled: bool,
    pub(crate) watch: WatchOptions,
    /// Whether this process will end after one round, and another take the next.
    pub(crate) is_one_round: bool,
    /// `None` if the status file has no hold of this boot.
    pub(crate) hold: Option<PastHold>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct PastHold {
    pub(crate) decision: Option<Decision>,
    pub(crate) is_running: bool,
    /// Whether it ran its checks, which a bad configuration or an exemption prevents.
    pub(crate) has_verdict: bool,
    pub(crate) has_been_ready: bool,
    pub(crate) summary: String,
    /// The names of the checks that held the node.
    pub(crate) failing: Vec<String>,
    pub(crate) history: HoldHistory,
    /// If a watch has followed the node since.
    pub(crate) condition: Option<Condition>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum SlurmdState {
    Running(Daemon),
    Absent { cause: String, unit: UnitState },
}
