//! What a hold knows of why slurmd is starting, which `recover` needs later on.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::reason::{self, NOT_RESPONDING, REBOOT_TIMED_OUT};
use crate::slurm::{Flag, NodeRecord, ServiceRules};

/// Slurm's times are whole seconds, and the controller's clock is not ours.
const CLOCK_SLACK: Duration = Duration::from_secs(2);
/// How long a released slurmd may take to register.
const REGISTRATION_TIME: Duration = Duration::from_secs(5);

/// How the node came to start slurmd, as the controller showed it when it was first asked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub(super) enum StartCause {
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

/// Times are kept as spans since the boot, which a step of the clock leaves true.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct HoldHistory {
    #[serde(rename = "began_ms", with = "crate::report::millis")]
    pub(super) began: Duration,
    #[serde(rename = "ended_ms", with = "crate::report::optional_millis")]
    pub(super) ended: Option<Duration>,
    #[serde(rename = "arrival")]
    pub(super) start_cause: Option<StartCause>,
    /// Whether the controller's record may have something of ours.
    pub(super) told_controller: bool,
}

/// The controller's record, and all that is needed to understand it.
#[derive(Debug, Clone)]
pub(super) struct NodeSnapshot {
    pub(super) record: NodeRecord,
    pub(super) rules: Option<ServiceRules>,
    /// Unix time.
    pub(super) booted_at: Duration,
    /// Whether slurmd has `-b`, and so will tell the controller that the node has rebooted.
    pub(super) has_reboot_flag: bool,
    /// Whether the node is in a maintenance in which Slurm takes no reboot for a crash.
    pub(super) may_reboot_freely: bool,
}

impl NodeSnapshot {
    /// Whether slurmd has registered since the node came up.
    fn registered_in_this_boot(&self) -> Option<bool> {
        let started_at = self.record.slurmd_started_at?;
        Some(!self.has_reboot_flag && started_at + CLOCK_SLACK >= self.booted_at)
    }

    /// An allocation without a step leaves no trace on the node, and dies if slurmd stays away.
    pub(super) fn has_live_job(&self) -> bool {
        let record = &self.record;
        let is_booting = record.is(Flag::PowerCycle) || record.is(Flag::RebootIssued);
        record.is(Flag::Busy) && !is_booting && self.registered_in_this_boot() == Some(true)
    }

    fn has_crashed(&self) -> bool {
        let record = &self.record;
        // A controller that has restarted has forgotten the last registration.
        let fell_silent_before_boot = || {
            let timeout = self.rules.unwrap_or_default().slurmd_timeout.unwrap_or_default();
            record.reason.text == NOT_RESPONDING
                && record.reason.set_at.is_some_and(|at| at < self.booted_at + timeout)
        };
        // Slurm, too, lets a node that is out of use reboot freely.
        let is_expected = record.is(Flag::Drain) || self.may_reboot_freely;
        !is_expected
            && self.registered_in_this_boot().map_or_else(fell_silent_before_boot, |has| !has)
    }
}

impl HoldHistory {
    /// Whether the record got its reason while slurmd was being held.
    pub(super) fn covers_reason(&self, node: &NodeSnapshot) -> bool {
        node.record.reason.set_at.is_some_and(|at| {
            at + CLOCK_SLACK >= node.booted_at + self.began
                && self.ended.is_none_or(|end| at <= node.booted_at + end + REGISTRATION_TIME)
        })
    }

    /// Fills in the arrival. A story that slurmd has registered since is over, and the hold that
    /// `began` then starts a new one.
    pub(super) fn updated_from(&self, node: &NodeSnapshot, began: Duration) -> Self {
        let is_later = |at: Duration| at > node.booted_at + self.began + CLOCK_SLACK;
        let mut history = self.clone();
        if began > self.began + CLOCK_SLACK && node.record.slurmd_started_at.is_some_and(is_later) {
            (history.began, history.start_cause) = (began, None);
        }
        Self {
            start_cause: history.start_cause.clone().or_else(|| Some(history.start_cause_in(node))),
            ..history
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
            // What the operator wanted next is gone, so only a reason that nobody typed is safe.
            StartCause::Reboot { returns_from: reason::is_default(stem).then(|| stem.to_owned()) }
        } else if node.has_crashed() {
            StartCause::UnplannedReboot
        } else {
            StartCause::Restart
        }
    }
}
