//! The node's record at one moment, and what can be concluded from it alone.

use std::time::Duration;

use super::marks::{self, UNEXPECTED_REBOOT};
use super::reason::{self, AND_NOT_RESPONDING, NOT_RESPONDING, REBOOT_REQUESTED};
use crate::slurm::{Flag, NodeRecord, ServiceRules};

/// Slurm's times are whole seconds, and a reply takes a moment.
pub(crate) const CLOCK_SLACK: Duration = Duration::from_secs(2);

const REST_OF_SECOND: Duration = Duration::from_millis(999);

/// A request of `nodegate release`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ReleaseRequest {
    pub(crate) by: String,
    /// The only check that it is for, as a cause spells its name. `None` for all.
    pub(crate) check: Option<String>,
    /// By the controller's clock.
    pub(super) at: u64,
    /// The latest that the administrator can have seen the record, as a span since the boot.
    pub(crate) seen_at: Duration,
}

#[derive(Debug, Clone)]
pub(crate) struct NodeSnapshot {
    pub(crate) record: NodeRecord,
    /// What the host was called at that moment.
    pub(crate) host_names: Vec<String>,
    pub(crate) rules: Option<ServiceRules>,
    /// When this node booted, by the controller's clock, which the record's times are from.
    pub(crate) booted_at: Duration,
    pub(crate) uptime: Duration,
    /// The node's own clock, which only `slurmd_started_at` may be compared with.
    pub(crate) local_time: Duration,
    /// Whether slurmd has `-b`, and so will tell the controller that the node has rebooted.
    pub(crate) has_reboot_flag: bool,
    /// Whether the node is in a maintenance in which Slurm takes no reboot for a crash.
    pub(crate) may_reboot_freely: bool,
    /// Whether the controller has been asked, and may never suspend the node.
    pub(crate) is_spared: bool,
    /// By its own clock, if it has been asked.
    pub(crate) controller_started_at: Option<Duration>,
}

impl NodeSnapshot {
    /// Whether the node is in service, and still has a reason of ours.
    pub(super) fn has_our_leftover(&self) -> bool {
        let record = &self.record;
        !record.is_out_of_service()
            && !record.awaits_reboot()
            && record.reason.text.starts_with(marks::PREFIX)
    }

    /// Gives the reason the form that the rules expect.
    ///
    /// Without accounting, Slurm 24.11 leaves the reason on a node that returns to service, and
    /// later adds to it or lets it stand for its own. And any update erases the reason that Slurm
    /// made up for a reboot, so that what it appends stands alone.
    pub(crate) fn normalised(mut self) -> Self {
        let (record, text) = (&self.record, self.record.reason.text.as_str());
        let is_from_last_boot = record.reason.set_at.is_some_and(|at| at < self.booted_at);
        let meant = match record.is(Flag::Down) {
            _ if reason::is_only_appended(text) => &format!("{REBOOT_REQUESTED} : {text}"),
            _ if record.is(Flag::Drain) || record.is(Flag::RebootRequested) => return self,
            false => "",
            true if record.is(Flag::RebootIssued) => return self,
            true if text.ends_with(AND_NOT_RESPONDING) => NOT_RESPONDING,
            true if is_from_last_boot && reason::is_plainly_ours(text) => UNEXPECTED_REBOOT,
            true => return self,
        };
        self.record.reason.text = meant.to_owned();
        self
    }

    /// A request that nothing answered at the time must not release a later boot.
    pub(super) fn release_request(&self) -> Option<ReleaseRequest> {
        let (cause, _) = marks::in_comment(&self.record.comment)?;
        let marks::ReleaseWords { user, check, at } = marks::release_in(&cause)?;
        let seen_at = (at + REST_OF_SECOND).checked_sub(self.booted_at)?;
        let is_current = seen_at + marks::RELEASE_LIFETIME >= self.uptime;
        is_current.then(|| ReleaseRequest {
            by: crate::text::one_line(user),
            check: check.map(Into::into),
            at: at.as_secs(),
            seen_at,
        })
    }

    /// Whether slurmd last registered in an earlier boot. `None` if the controller does not know,
    /// as after its restart.
    pub(crate) fn has_rebooted(&self) -> Option<bool> {
        Some(self.is_from_earlier_boot()? || self.has_reboot_flag)
    }

    /// By the controller's clock alone.
    pub(super) fn is_from_earlier_boot(&self) -> Option<bool> {
        Some(self.record.booted_at? + CLOCK_SLACK < self.booted_at)
    }

    /// An allocation without a step leaves no trace on the node, and dies if slurmd stays away. So
    /// a job counts as live unless a reboot has surely ended it.
    pub(crate) fn may_have_live_job(&self) -> bool {
        let record = &self.record;
        let is_booting = record.is(Flag::PowerCycle) || record.is(Flag::RebootIssued);
        // A step of the controller's clock looks like a reboot, but not by the node's own clock.
        let this_boot = self.local_time.saturating_sub(self.uptime)..=self.local_time;
        let started_in_this_boot = !self.has_reboot_flag
            && record.slurmd_started_at.is_some_and(|at| this_boot.contains(&at));
        let is_dead = self.has_rebooted() == Some(true) && !started_in_this_boot;
        record.is(Flag::Busy) && !is_booting && !is_dead
    }

    pub(crate) fn has_crashed(&self) -> bool {
        let record = &self.record;
        let fell_silent_before_boot = || {
            let timeout = self.rules.unwrap_or_default().slurmd_timeout.unwrap_or_default();
            record.reason.text == NOT_RESPONDING
                && record.reason.set_at.is_some_and(|at| at < self.booted_at + timeout)
        };
        // Slurm, too, lets a node that is out of use reboot freely. With FAIL it still had jobs.
        let is_expected =
            (record.is(Flag::Drain) && !record.is(Flag::Fail)) || self.may_reboot_freely;
        !is_expected && self.has_rebooted().unwrap_or_else(fell_silent_before_boot)
    }

    /// Whether Slurm has set the node DOWN for this boot. Slurm 24.11 may leave an old reason then.
    pub(super) fn is_down_for_crash(&self) -> bool {
        let reason = &self.record.reason;
        let is_new = reason.set_at.is_some_and(|at| at + CLOCK_SLACK >= self.booted_at);
        let is_meant = || self.clone().normalised().record.reason.text == UNEXPECTED_REBOOT;
        self.record.is(Flag::Down)
            && if reason.text == UNEXPECTED_REBOOT { is_new } else { is_meant() }
    }

    /// Whether neither a drain nor a boot that Slurm has ordered keeps jobs away.
    pub(super) fn is_offered(&self) -> bool {
        let record = &self.record;
        !record.is_out_of_service() && !record.is(Flag::PowerCycle) && !record.awaits_reboot()
    }

    /// For a node that was out of service at that uptime. A controller that has started since may
    /// have lost the drain.
    pub(super) fn was_resumed_since(&self, out_at: Duration) -> bool {
        self.is_offered()
            && self
                .controller_started_at
                .is_some_and(|at| at + REST_OF_SECOND < self.booted_at + out_at)
    }

    /// Whether an operator gave a reason for a reboot of a node that is still in service. Slurm
    /// erases it at any change of state.
    pub(crate) fn has_erasable_reason(&self) -> bool {
        let (record, text) = (&self.record, &self.record.reason.text);
        record.is(Flag::RebootRequested)
            && !record.is_out_of_service()
            && !text.is_empty()
            && !reason::is_default(text)
    }
}
