//! What is left of our drain once nodegate has been turned off.

use super::history::HoldHistory;
use super::marks::UNEXPECTED_REBOOT;
use super::reason::{self, APPENDED, REBOOT_REQUESTED};
use super::snapshot::NodeSnapshot;
use super::update::{self, Effect, Wait};
use crate::slurm::{Flag, NewState, Update};

/// A drain that cannot be lifted gets the reason that Slurm would have given the node. The effect is
/// `Waits` if a later call has more to do.
pub(super) fn update(node: &NodeSnapshot, history: &HoldHistory) -> (Update, Effect) {
    let record = &node.record;
    let (rest, effect) = update::released(&[], node, history);
    let has_our_drain = record.is(Flag::Drain) && reason::is_written_by_us(node, history);
    if effect == Effect::Resumed || !has_our_drain {
        return (rest, effect);
    }
    let left_out =
        |reason: &str, rest| (Update { reason: Some(reason.to_owned()), ..rest }, Effect::LeftOut);
    if record.is(Flag::InvalidRegistration) {
        left_out("Slurm refuses the registration; see slurmctld's log", rest)
    } else if !reason::may_clear(node, history, &[]) {
        left_out(UNEXPECTED_REBOOT, rest)
    } else if record.awaits_reboot() {
        before_reboot(node, rest)
    } else if record.is(Flag::PoweredDown) || record.is(Flag::PowerDownRequested) {
        // The power-down takes it away.
        (rest, Effect::None)
    } else if node.has_reboot_flag && record.is(Flag::NotResponding) {
        (rest, Effect::Waits(Wait::Reboot))
    } else {
        update::resumed(node)
    }
}

/// RESUME would cancel the reboot, and UNDRAIN leaves FAIL.
fn before_reboot(node: &NodeSnapshot, rest: Update) -> (Update, Effect) {
    let (record, text) = (&node.record, &node.record.reason.text);
    let appended = text.find(APPENDED).map_or("", |at| &text[at..]);
    let slurms = format!("{REBOOT_REQUESTED}{appended}");
    // `scontrol reboot ASAP` needs the drain, and the reboot's end takes it away.
    let (state, reason, effect) = match (record.next_state.is_some(), record.is(Flag::Fail)) {
        (true, has_fail) => (has_fail.then_some(NewState::Drain), slurms, Effect::LeftOut),
        (false, true) => (Some(NewState::Drain), text.clone(), Effect::Waits(Wait::Reboot)),
        (false, false) => (Some(NewState::Undrain), slurms, Effect::Resumed),
    };
    (Update { state, reason: Some(reason), ..rest }, effect)
}
