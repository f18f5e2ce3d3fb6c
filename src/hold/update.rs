//! What to change in the controller's record of the node. Pure.

use super::history::{HoldHistory, NodeSnapshot};
use super::reason::{self, NOT_RESPONDING, REBOOT_TIMED_OUT};
use crate::slurm::{Flag, NewState, Update};

/// What the `drain` policy can do with a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DrainOption {
    /// Our drain will keep jobs away.
    Drain,
    /// Somebody else's reason does already, and stays.
    OutOfService,
    /// Only a slurmd that stays away keeps jobs off it. The text says why.
    Impossible(&'static str),
}

pub(super) fn drain_option(node: &NodeSnapshot, history: &HoldHistory) -> DrainOption {
    let record = &node.record;
    let text = record.reason.text.as_str();
    let is_slurms = !record.is(Flag::Drain)
        && (text.is_empty() || text == NOT_RESPONDING || reason::is_default(text));
    // With ReturnToService=2 a registration lifts DOWN, and with it the drain of a late reboot.
    let may_return = record.is(Flag::Down)
        && node.rules.is_none_or(|rules| rules.returns_any_node)
        && (!record.is(Flag::Drain) || text.contains(REBOOT_TIMED_OUT));
    if record.is(Flag::PowerCycle) {
        DrainOption::Impossible("Slurm never powers up a drained node again")
    } else if is_rebooting_drained(node, history) {
        DrainOption::OutOfService
    } else if record.is(Flag::RebootIssued) {
        DrainOption::Impossible("a reboot is under way, and its end would erase a drain")
    } else if is_slurms || reason::is_ours(node, history) {
        DrainOption::Drain
    } else if record.is_out_of_service() && !may_return {
        DrainOption::OutOfService
    } else {
        DrainOption::Impossible("its reason is an operator's, and would not keep jobs away")
    }
}

/// Whether an operator drained the node and then rebooted it. That drain outlasts a registration,
/// but on 22.05 not the reboot's timing out.
pub(super) fn is_rebooting_drained(node: &NodeSnapshot, history: &HoldHistory) -> bool {
    let record = &node.record;
    record.is(Flag::RebootIssued)
        && record.is(Flag::Drain)
        && record.next_state.is_none()
        && !reason::is_default(reason::stem(&record.reason.text))
        && !reason::is_ours(node, history)
}

/// Shows why the node is held, and keeps jobs away from it.
pub(super) fn announce(node: &NodeSnapshot, summary: &str) -> Update {
    let record = &node.record;
    // Nothing would take the flag off a node that is powered down again. On one that is out of
    // service, setting it would cancel a ResumeAfter, or the next state of a late reboot.
    let needs_flag = !record.is(Flag::NotResponding)
        && !record.is(Flag::PowerCycle)
        && !record.is_out_of_service();
    Update {
        state: needs_flag.then_some(NewState::NotResponding),
        comment: changed(reason::comment(summary, &record.comment), &record.comment),
    }
}

pub(super) fn drain(node: &NodeSnapshot, history: &HoldHistory, summary: &str) -> Option<NewState> {
    let reason = reason::for_drain(summary, node, history);
    let stands = node.record.is(Flag::Drain) && node.record.reason.text == reason;
    (!stands).then_some(NewState::Drain { reason })
}

/// Puts the site's comment back.
pub(super) fn withdraw(node: &NodeSnapshot) -> Update {
    let comment = &node.record.comment;
    Update { state: None, comment: changed(reason::site_comment(comment).to_owned(), comment) }
}

/// Whether RESUME would do nothing but return the node to service. It also cancels a reboot.
pub(super) fn can_resume(node: &NodeSnapshot) -> bool {
    let record = &node.record;
    !record.awaits_reboot() && !record.is(Flag::InvalidRegistration) && !record.is(Flag::PowerCycle)
}

/// For a node that has become ready, before slurmd starts.
pub(super) fn release(
    node: &NodeSnapshot,
    history: &HoldHistory,
    resume_reasons: &[String],
) -> Update {
    // `slurmd -b` would be taken for a crash once the node is back in service.
    let lifts = reason::is_ours(node, history)
        && reason::may_clear(node, history, resume_reasons)
        && can_resume(node)
        && !node.has_reboot_flag;
    Update { state: lifts.then_some(NewState::Resume), ..withdraw(node) }
}

fn changed(new: String, old: &str) -> Option<String> {
    (new != old).then_some(new)
}
