//! A drain or DOWN that has arrived on top of ours. Slurm keeps our reason then, so we give the
//! record the other's. No later run of nodegate, in this boot or another, takes it for ours.

use super::history::HoldHistory;
use super::marks::PREFIX;
use super::reason::{self, NOT_RESPONDING};
use super::snapshot::NodeSnapshot;
use crate::slurm::{Flag, NewState, Update};

/// Slurm has thrown its own reason away.
const SLURMS_DRAIN: &str =
    "Drained by Slurm while nodegate had it out, as for a failed Epilog; see slurmctld's log";

/// Goes before an operator's reason that begins like one of ours.
const OPERATORS: &str = "operator: ";

/// The update that makes the record the other's, if it needs one. `node` then shows the record as
/// it will be.
pub(super) fn concede(node: &mut NodeSnapshot, history: &mut HoldHistory) -> Option<Update> {
    let Some((state, text)) = difference(node, history) else {
        let text = disowned_reason(node, history)?;
        node.record.reason.text.clone_from(&text);
        return Some(Update { reason: Some(text), ..Update::default() });
    };
    node.record.clear(&[Flag::Fail, Flag::DrainOnFail]);
    if state == NewState::Undrain {
        node.record.clear(&[Flag::Drain]);
    }
    node.record.reason.text.clone_from(&text);
    node.record.reason.set_at = Some(node.booted_at + node.uptime);
    Some(Update { state: Some(state), reason: Some(text), ..Update::default() })
}

/// Only this boot knows that the words are not ours. It takes two readings to be sure, since
/// another process of ours may have written them during the first.
fn disowned_reason(node: &NodeSnapshot, history: &mut HoldHistory) -> Option<String> {
    let (record, text, readings) = (&node.record, &node.record.reason.text, &mut history.readings);
    let lookalike = (text.starts_with(PREFIX) && !readings.knows(text)).then(|| text.clone());
    let earlier = std::mem::replace(&mut readings.lookalike, lookalike);
    let is_lookalike = earlier.is_some() && earlier == readings.lookalike;
    // The time of the reason says how long a reboot has left.
    let may_change = record.reason.is_exact && !record.is(Flag::RebootIssued);
    (is_lookalike && record.is_out_of_service() && may_change).then(|| format!("{OPERATORS}{text}"))
}

fn difference(node: &NodeSnapshot, history: &HoldHistory) -> Option<(NewState, String)> {
    let (record, text) = (&node.record, &node.record.reason.text);
    let is_ours = reason::is_written_by_us(node, history);
    let has_our_fail = record.is(Flag::Fail) && (is_ours || history.readings.has_our_fail);
    let is_powering_down = record.is(Flag::PowerDownRequested) || record.is(Flag::PowerCycle);
    // Their end takes a drain away, and would leave our FAIL under words that are not ours.
    if has_our_fail && (is_powering_down || (record.awaits_reboot() && !is_ours)) {
        // Slurm passes over an update that repeats both the reason and a flag.
        let mark = if record.is(Flag::DrainOnFail) { " " } else { "" };
        return record.reason.is_exact.then(|| (NewState::Drain, format!("{text}{mark}")));
    }
    // `scontrol reboot ASAP` drains too, and a reboot sets DOWN.
    let is_for_reboot = record.next_state.is_some() || reason::names_reboot(text);
    if !is_ours || is_for_reboot || is_powering_down {
        return None;
    }
    let would_stay_down = node.rules.is_some_and(|rules| !rules.returns_silent_node);
    if record.is(Flag::DrainOnFail) {
        Some((NewState::Drain, SLURMS_DRAIN.to_owned()))
    } else if record.is(Flag::Down) && history.readings.was_up && would_stay_down {
        // Only RESUME and DRAIN take FAIL away.
        let state = if record.is(Flag::Fail) { NewState::Drain } else { NewState::Undrain };
        Some((state, NOT_RESPONDING.to_owned()))
    } else {
        None
    }
}
