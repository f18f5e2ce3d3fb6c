//! What this boot's hold has learnt and done. The status file keeps it for later processes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::reason::{self, REBOOT_TIMED_OUT};
use super::snapshot::{CLOCK_SLACK, NodeSnapshot};
use crate::slurm::{Flag, timeouts};

/// How long a released slurmd may take to register.
const REGISTRATION_TIME: Duration = Duration::from_secs(5);

/// How the node came to start slurmd, as the controller showed it when it was first asked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub(crate) enum StartCause {
    /// Also a first start.
    Restart,
    UnplannedReboot,
    PowerUp,
    /// By `scontrol reboot`.
    Reboot {
        /// Its reason, if the node would have returned to service by registering in time.
        returns_from: Option<String>,
    },
    /// By `scontrol reboot nextstate=DOWN`.
    RebootIntoDown,
}

/// A record that the hold has written to, and the cause that it last wrote there.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MarkedNode {
    pub(super) name: String,
    pub(super) cause: String,
}

/// An administrator's `nodegate release`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Release {
    pub(crate) by: String,
    /// Those that did not pass then.
    pub(super) checks: Vec<String>,
    /// Whether it stands for a ready node. It does not for a later hold, or a later fault.
    pub(crate) is_in_force: bool,
}

/// Times are kept as spans since the boot, which a step of the clock leaves true.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct HoldHistory {
    #[serde(rename = "began_ms", with = "crate::report::millis")]
    pub(crate) began: Duration,
    #[serde(rename = "ended_ms", with = "crate::report::optional_millis")]
    pub(crate) ended: Option<Duration>,
    #[serde(rename = "arrival")]
    pub(crate) start_cause: Option<StartCause>,
    /// Whether the controller's record may have something of ours.
    pub(super) told_controller: bool,
    /// Whether slurmd had to start for a job before the node could be drained.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) needs_drain: bool,
    /// The record's `SlurmdStartTime` when `start_cause` was read from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) slurmd_start_time: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) marked_node: Option<MarkedNode>,
    /// A record that was taken for this node's under a wrong host name, until it is cleaned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) wrong_node: Option<MarkedNode>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) release: Option<Release>,
}

impl HoldHistory {
    pub(crate) fn beginning_at(began: Duration) -> Self {
        Self { began, ..Self::default() }
    }

    /// The checks that a release excuses.
    pub(crate) fn excused(&self) -> &[String] {
        self.release.as_ref().map_or(&[], |own| &own.checks)
    }

    pub(crate) fn is_released(&self) -> bool {
        self.release.as_ref().is_some_and(|own| own.is_in_force)
    }

    pub(crate) fn end_release(&mut self) {
        self.release.iter_mut().for_each(|own| own.is_in_force = false);
    }

    /// For a boot with no hold on record, in which no span of time is ours.
    pub(super) fn none() -> Self {
        Self::beginning_at(Duration::MAX / 4)
    }

    /// Whether the record got its reason while slurmd was being held.
    pub(super) fn covers_reason(&self, node: &NodeSnapshot) -> bool {
        node.record.reason.set_at.is_some_and(|at| {
            at + CLOCK_SLACK >= node.booted_at + self.began
                && self.ended.is_none_or(|end| at <= node.booted_at + end + REGISTRATION_TIME)
        })
    }

    /// If the node has turned out to have another name, forgets what the wrong record said.
    pub(super) fn note_name(&mut self, name: &str) {
        if let Some(wrong) = self.marked_node.take_if(|marked| marked.name != name) {
            (self.wrong_node, self.start_cause) = (Some(wrong), None);
        }
        self.wrong_node.take_if(|wrong| wrong.name == name);
    }

    /// Takes in a full record that a hold has read. If slurmd has registered since an earlier hold
    /// left this history, the history starts again with the present hold, which `began` then.
    pub(super) fn note_record(&mut self, node: &NodeSnapshot, began: Duration) {
        let start_time = node.record.slurmd_started_at.map(|at| at.as_secs());
        if self.start_cause.is_some()
            && start_time.is_some_and(|at| Some(at) != self.slurmd_start_time)
        {
            (self.began, self.start_cause) = (began, None);
        }
        if self.start_cause.is_none() {
            self.start_cause = Some(self.start_cause_in(node));
            self.slurmd_start_time = start_time;
        }
    }

    pub(super) fn start_cause_in(&self, node: &NodeSnapshot) -> StartCause {
        let record = &node.record;
        let stem = reason::stem(&record.reason.text);
        if record.is(Flag::RebootIssued) {
            let returns = match &record.next_state {
                Some(state) if state.starts_with("DOWN") => return StartCause::RebootIntoDown,
                Some(_) => true,
                None => !record.is(Flag::Drain),
            };
            StartCause::Reboot { returns_from: returns.then(|| stem.to_owned()) }
        } else if record.is(Flag::PowerCycle) {
            StartCause::PowerUp
        } else if record.reason.text.contains(REBOOT_TIMED_OUT) && self.covers_reason(node) {
            StartCause::Reboot { returns_from: reason::is_default(stem).then(|| stem.to_owned()) }
        } else if node.has_crashed() {
            StartCause::UnplannedReboot
        } else {
            StartCause::Restart
        }
    }

    /// How long slurmd may still be held if it is to register before Slurm gives up on it. `None`
    /// unless one of Slurm's timeouts is running.
    pub(super) fn time_left(&self, node: &NodeSnapshot) -> Option<Duration> {
        let (record, rules, uptime) = (&node.record, node.rules?, node.uptime);
        let (limit, used) = if record.is(Flag::RebootIssued) {
            let issued_at = record.reason.set_at?;
            (rules.reboot_timeout?, (node.booted_at + uptime).saturating_sub(issued_at))
        } else if record.is(Flag::PowerCycle) {
            let limit = rules.resume_timeout?;
            (limit, timeouts::used_of_boot(limit, self.began, uptime))
        } else {
            let limit = rules.slurmd_timeout.filter(|_| !record.is(Flag::Down))?;
            (limit, uptime.saturating_sub(self.began))
        };
        Some(timeouts::left_for_guesses(limit, used))
    }
}
