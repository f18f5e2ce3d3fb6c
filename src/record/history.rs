//! What this boot's hold has learnt and done. The status file keeps it for later processes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cure::CureHistory;
use super::marks::{PREFIX, READY};
use super::reason::{self, REBOOT_TIMED_OUT, UNSAVED};
use super::snapshot::{CLOCK_SLACK, NodeSnapshot};
use crate::slurm::{Flag, timeouts};

/// How long a released slurmd may take to register.
const REGISTRATION_TIME: Duration = Duration::from_secs(5);
/// How many of our own reasons are remembered. The controller may go back to an earlier one.
const MAX_REASONS: usize = 16;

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
    pub(crate) name: String,
    pub(crate) cause: String,
}

/// An administrator's `nodegate release`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Release {
    pub(crate) by: String,
    /// The names of those that it excused.
    pub(crate) checks: Vec<String>,
    /// In the status file: whether the node has yet to be returned for it.
    pub(crate) is_in_force: bool,
}

/// Times are kept as spans since the boot, which a step of the clock leaves true.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct HoldHistory {
    #[serde(rename = "began_ms", with = "crate::report::Millis")]
    pub(crate) began: Duration,
    #[serde(rename = "ended_ms", with = "crate::report::OptionalMillis")]
    pub(crate) ended: Option<Duration>,
    #[serde(rename = "arrival")]
    pub(crate) start_cause: Option<StartCause>,
    /// Whether the controller's record may have something of ours.
    pub(crate) told_controller: bool,
    /// The record's `SlurmdStartTime` when `start_cause` was read from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) slurmd_start_time: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) marked_node: Option<MarkedNode>,
    /// A record that was taken for this node's under a wrong host name, until it is cleaned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) wrong_node: Option<MarkedNode>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) release: Option<Release>,
    #[serde(default, skip_serializing_if = "Readings::is_empty")]
    pub(crate) readings: Readings,
    #[serde(default, skip_serializing_if = "CureHistory::is_empty")]
    pub(crate) cure: CureHistory,
}

/// What earlier readings of the record have shown. It tells our words and states from another's
/// that look the same.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Readings {
    /// Whether `reasons` has all of ours that the record can have.
    pub(crate) is_complete: bool,
    /// Those that we may have written, and one that was there before.
    reasons: Vec<String>,
    /// A reason that begins like ours, and that the last reading did not know.
    pub(super) lookalike: Option<String>,
    /// Whether slurmd has registered, and the node was not DOWN then. No later DOWN is the hold's doing.
    pub(crate) was_up: bool,
    /// Whether the node has the state FAIL from us.
    pub(super) has_our_fail: bool,
    /// Whether our hook has failed a job's Prolog while the node had no drain, so that Slurm's is our doing.
    pub(crate) has_failed_prolog: bool,
    /// Whether Slurm has taken this boot for a crash.
    pub(crate) has_crashed: bool,
    /// The time in the last request of `nodegate release`, so that it is taken once.
    pub(super) release_at: Option<u64>,
}

impl Readings {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether we may have written this reason, before Slurm added to it.
    pub(super) fn knows(&self, reason: &str) -> bool {
        let words = reason::as_first_written(reason);
        words.strip_prefix(PREFIX).is_some_and(|rest| {
            !self.is_complete
                || rest.trim_start().starts_with(READY)
                || rest.ends_with(UNSAVED)
                || self.reasons.iter().any(|known| known == words)
        })
    }

    fn remember(&mut self, reason: String) {
        if !self.reasons.contains(&reason) {
            // The first is the one that the record has.
            if self.reasons.len() == MAX_REASONS {
                self.reasons.remove(1);
            }
            self.reasons.push(reason);
        }
    }

    /// For those of another process of ours, whose state is otherwise passed over.
    pub(crate) fn add_reasons_of(&mut self, other: &Self) {
        other.reasons.iter().for_each(|reason| self.remember(reason.clone()));
    }

    /// Takes in the reason that the record has now.
    pub(super) fn note_reason(&mut self, reason: &str) {
        let words = reason::as_first_written(reason);
        if !self.is_complete && words.starts_with(PREFIX) {
            self.remember(words.to_owned());
        }
        if let Some(at) = self.reasons.iter().position(|known| known == words) {
            self.reasons[..=at].rotate_right(1);
        }
        self.is_complete = true;
    }
}

impl HoldHistory {
    /// For a hold after slurmd has run. A watch's call may yet write one of the earlier reasons.
    pub(crate) fn begin_again(&mut self, began: Duration) {
        let reasons = std::mem::take(&mut self.readings.reasons);
        *self = Self {
            began,
            readings: Readings { reasons, ..Readings::default() },
            cure: std::mem::take(&mut self.cure),
            ..Self::default()
        };
    }

    /// For a boot with no hold on record, in which no span of time is ours.
    pub(crate) fn none() -> Self {
        Self { ended: Some(Duration::ZERO), ..Self::default() }
    }

    /// For a cause that may be about to become the reason.
    pub(super) fn note_cause(&mut self, cause: &str) {
        if !cause.is_empty() {
            self.readings.remember(reason::for_drain(cause));
        }
    }

    /// Whether the record got its reason while slurmd was being held.
    pub(crate) fn covers_reason(&self, node: &NodeSnapshot) -> bool {
        node.record.reason.set_at.is_some_and(|at| {
            self.ended != Some(Duration::ZERO)
                && at + CLOCK_SLACK >= node.booted_at + self.began
                && self.ended.is_none_or(|end| at <= node.booted_at + end + REGISTRATION_TIME)
        })
    }

    /// If the node has turned out to have another name, forgets what the wrong record said.
    pub(crate) fn note_name(&mut self, name: &str) {
        if let Some(wrong) = self.marked_node.take_if(|marked| marked.name != name) {
            (self.wrong_node, self.start_cause) = (Some(wrong), None);
            (self.readings.is_complete, self.cure) = (false, CureHistory::default());
        }
        self.wrong_node.take_if(|wrong| wrong.name == name);
    }

    /// Takes in a full record that a hold has read. If slurmd has registered since an earlier hold
    /// left this history, the history starts again with the present hold, which `began` then.
    pub(crate) fn note_record(&mut self, node: &NodeSnapshot, began: Duration) {
        let start_time = node.record.slurmd_started_at.map(|at| at.as_secs());
        if self.start_cause.is_some()
            && start_time.is_some_and(|at| Some(at) != self.slurmd_start_time)
        {
            (self.began, self.start_cause, self.readings.was_up) = (began, None, false);
        }
        if self.start_cause.is_none() {
            self.start_cause = Some(self.start_cause_in(node));
            self.slurmd_start_time = start_time;
        }
    }

    /// A later reboot may be into DOWN, which Slurm no longer shows once it has timed out.
    pub(super) fn note_next_state(&mut self, node: &NodeSnapshot) {
        let is_into_down = self.start_cause_in(node) == StartCause::RebootIntoDown;
        if is_into_down && matches!(self.start_cause, Some(StartCause::Reboot { .. })) {
            self.start_cause = Some(StartCause::RebootIntoDown);
        }
    }

    pub(crate) fn start_cause_in(&self, node: &NodeSnapshot) -> StartCause {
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
    pub(crate) fn time_left(&self, node: &NodeSnapshot) -> Option<Duration> {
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
