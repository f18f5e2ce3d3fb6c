//! What to change in the controller's record of the node. Pure.

use super::reason::{self, NOT_RESPONDING, REBOOT_TIMED_OUT};
use super::story::{Sight, Story};
use crate::slurm::{Flag, NewState, Update};

/// What the `drain` policy can do with a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Drainage {
    /// Our drain will keep jobs away.
    Drain,
    /// Somebody else's reason does already, and stays.
    OutOfService,
    /// Only a slurmd that stays away keeps jobs off it. The text says why.
    Impossible(&'static str),
}

pub(super) fn drainage(sight: &Sight, story: &Story) -> Drainage {
    let record = &sight.record;
    let text = record.reason.text.as_str();
    let is_slurms = !record.is(Flag::Drain)
        && (text.is_empty() || text == NOT_RESPONDING || reason::is_default(text));
    // With ReturnToService=2 a registration lifts DOWN, and with it the drain of a late reboot.
    let may_return = record.is(Flag::Down)
        && sight.rules.is_none_or(|rules| rules.returns_any_node)
        && (!record.is(Flag::Drain) || text.contains(REBOOT_TIMED_OUT));
    if record.is(Flag::PowerCycle) {
        Drainage::Impossible("Slurm never powers up a drained node again")
    } else if is_rebooting_drained(sight, story) {
        Drainage::OutOfService
    } else if record.is(Flag::RebootIssued) {
        Drainage::Impossible("a reboot is under way, and its end would erase a drain")
    } else if is_slurms || reason::is_ours(sight, story) {
        Drainage::Drain
    } else if record.is_out_of_service() && !may_return {
        Drainage::OutOfService
    } else {
        Drainage::Impossible("its reason is an operator's, and would not keep jobs away")
    }
}

/// Whether an operator drained the node and then rebooted it. That drain outlasts a registration,
/// but on 22.05 not the reboot's timing out.
pub(super) fn is_rebooting_drained(sight: &Sight, story: &Story) -> bool {
    let record = &sight.record;
    record.is(Flag::RebootIssued)
        && record.is(Flag::Drain)
        && record.next_state.is_none()
        && !reason::is_default(reason::stem(&record.reason.text))
        && !reason::is_ours(sight, story)
}

/// Shows why the node is held, and keeps jobs away from it.
pub(super) fn announce(sight: &Sight, summary: &str) -> Update {
    let record = &sight.record;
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

pub(super) fn drain(sight: &Sight, story: &Story, summary: &str) -> Option<NewState> {
    let reason = reason::for_drain(summary, sight, story);
    let stands = sight.record.is(Flag::Drain) && sight.record.reason.text == reason;
    (!stands).then_some(NewState::Drain { reason })
}

/// Puts the site's comment back.
pub(super) fn withdraw(sight: &Sight) -> Update {
    let comment = &sight.record.comment;
    Update { state: None, comment: changed(reason::site_comment(comment).to_owned(), comment) }
}

/// Whether RESUME would do nothing but return the node to service. It also cancels a reboot.
pub(super) fn can_resume(sight: &Sight) -> bool {
    let record = &sight.record;
    !record.awaits_reboot() && !record.is(Flag::InvalidRegistration) && !record.is(Flag::PowerCycle)
}

/// For a node that has become ready, before slurmd starts.
pub(super) fn release(sight: &Sight, story: &Story, resume_reasons: &[String]) -> Update {
    // `slurmd -b` would be taken for a crash once the node is back in service.
    let lifts = reason::is_ours(sight, story)
        && reason::may_clear(sight, story, resume_reasons)
        && can_resume(sight)
        && !sight.feigns_reboot;
    Update { state: lifts.then_some(NewState::Resume), ..withdraw(sight) }
}

fn changed(new: String, old: &str) -> Option<String> {
    (new != old).then_some(new)
}
