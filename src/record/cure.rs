//! Reboots that are to cure a fault, and the drain that only a person ends.
//!
//! The reason lists each reboot before it is asked for, and outlasts it. So a node without a disk
//! knows how many it has had.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::history::HoldHistory;
use super::marks::{CureWords, PREFIX};
use super::reason::{self, REBOOT_TIMED_OUT};
use super::request::Target;
use super::schedule::SAVE_TIME;
use super::snapshot::NodeSnapshot;
use crate::config::MAX_REBOOTS;
use crate::slurm::Flag;

pub(crate) const REBOOT_WINDOW: Duration = Duration::from_secs(24 * 3600);

/// What is to become of a node that is drained.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum Remedy {
    /// It returns once its checks pass.
    #[default]
    None,
    /// `earlier` are the reboots that the disk knows of.
    Reboot {
        max: usize,
        earlier: Vec<u64>,
    },
    Person,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct CureHistory {
    /// The recent ones, in order. Unix time by the controller's clock.
    pub(crate) reboots: Vec<u64>,
    step: Step,
    /// Whether the node waits for a person, as of the last reading.
    pub(crate) waits: bool,
    /// Whether a person has released it since.
    is_released: bool,
}

/// Of the one reboot that a drain may have in a boot.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Step {
    #[default]
    None,
    Listed,
    Asked,
}

impl CureHistory {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn release(&mut self) {
        (self.waits, self.is_released) = (false, true);
    }

    /// Without `has_asked`, the next call asks.
    pub(super) fn note_request(&mut self, has_asked: bool) {
        self.step = if has_asked { Step::Asked } else { Step::Listed };
    }

    /// How each reason is to end.
    pub(super) fn words(&self) -> CureWords {
        CureWords { reboots: self.reboots.clone(), waits: self.waits }
    }

    /// Our words must not make a reboot that has not come look like a node that fell silent.
    pub(super) fn slurms_ending(&self, node: &NodeSnapshot) -> &'static str {
        let is_late =
            self.step == Step::Asked && node.record.reason.text.contains(REBOOT_TIMED_OUT);
        if is_late { REBOOT_TIMED_OUT } else { "" }
    }

    /// A time that is still to come counts too, since a clock may have been set back.
    fn add_reboots(&mut self, more: &[u64], now: u64) {
        self.reboots.extend(more);
        self.reboots.retain(|at| at.saturating_add(REBOOT_WINDOW.as_secs()) > now);
        self.reboots.sort_unstable();
        self.reboots.dedup();
        self.reboots.drain(..self.reboots.len().saturating_sub(MAX_REBOOTS));
    }
}

/// Takes in what the record says, and lists a reboot if one is due. `text` is the reason as it was
/// read, since one that Slurm 24.11 has left on a node in service still has the count.
pub(super) fn note(history: &mut HoldHistory, target: &Target, node: &NodeSnapshot, text: &str) {
    let (record, now) = (&node.record, (node.booted_at + node.uptime).as_secs());
    let is_ours = record.is_out_of_service() && reason::is_written_by_us(node, history);
    let cure = &mut history.cure;
    let words =
        if text.starts_with(PREFIX) { reason::cure_words(text) } else { CureWords::default() };
    cure.add_reboots(&words.reboots, now);
    if !record.is_out_of_service() {
        (cure.step, cure.is_released) = (Step::None, false);
    }
    cure.is_released |= *target == Target::Disabled;
    cure.waits = is_ours && words.waits && !cure.is_released;
    match target.remedy() {
        Remedy::Reboot { max, earlier } if cure.step == Step::None && !cure.waits => {
            cure.add_reboots(earlier, now);
            if cure.reboots.len() >= *max {
                (cure.waits, cure.is_released) = (true, false);
            } else if is_ours && may_reboot(node) {
                cure.reboots.push(cure.reboots.last().map_or(now, |last| now.max(last + 1)));
                cure.step = Step::Listed;
            }
        }
        Remedy::Person => (cure.waits, cure.is_released) = (true, false),
        Remedy::Reboot { .. } | Remedy::None => {}
    }
}

/// How long until a reboot that has been listed is asked for, if the reason stays as it is. The
/// controller must have saved that first. `None` if there is no such reboot.
pub(super) fn time_left(
    history: &HoldHistory,
    target: &Target,
    node: &NodeSnapshot,
) -> Option<Duration> {
    let is_listed = target.wants_reboot()
        && history.cure.step == Step::Listed
        && !history.cure.waits
        && reason::is_written_by_us(node, history)
        && may_reboot(node);
    let saved_at = node.record.reason.set_at.filter(|_| is_listed)? + SAVE_TIME;
    Some(saved_at.saturating_sub(node.booted_at + node.uptime))
}

/// Slurm would wait for the last job too. But a request that waits could come to reboot a node that
/// a person has begun to work on.
fn may_reboot(node: &NodeSnapshot) -> bool {
    let record = &node.record;
    let obstacles = [
        Flag::Busy,
        Flag::Completing,
        Flag::Fail,
        Flag::NotResponding,
        Flag::Maintenance,
        Flag::PowerCycle,
        Flag::PowerDownRequested,
    ];
    record.is(Flag::Drain)
        && !obstacles.iter().any(|flag| record.is(*flag))
        && !record.awaits_reboot()
        && !reason::names_crash(node)
        && node.rules.is_none_or(|rules| rules.can_reboot)
}
