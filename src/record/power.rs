//! Keeps our drain from outlasting a suspension. Slurm suspends a drained node like any idle one,
//! and then never powers it up.
//!
//! It does take the drain off a node that it was asked to power down. So we ask for that just before
//! `SuspendTime` ends, which needs nothing of the node once its power is cut. A suspension that
//! comes first is mended for as long as the node still runs.

use std::time::Duration;

use super::history::HoldHistory;
use super::marks::{self, PREFIX};
use super::reason;
use super::request::Target;
use super::snapshot::NodeSnapshot;
use crate::slurm::{Flag, NewState, Update};

/// Leaves time for one call that the controller does not answer.
const LEAD: Duration = Duration::from_secs(15);
/// A node that is still on so long after its time is one that Slurm leaves on.
const OVERDUE: Duration = Duration::from_secs(60);

/// Adds the next step to `update`. Gives the time within which the record must be read again.
pub(super) fn amend(
    update: &mut Update,
    target: &Target,
    node: &NodeSnapshot,
    history: &HoldHistory,
) -> Option<Duration> {
    let record = &node.record;
    let is_off = record.is(Flag::PoweredDown);
    let listed = match target {
        Target::Started(started) => &started.resume_reasons[..],
        Target::Held(_) => &[],
        Target::Stopped | Target::Disabled if is_off => &[],
        _ => return None,
    };
    if let Some(state) = update.state {
        let drains = matches!(state, NewState::Drain | NewState::Fail);
        return (drains && (is_off || suspend_time(node).is_some())).then_some(Duration::ZERO);
    }
    if !is_only_ours(node, history, listed) {
        return None;
    }
    let state = match is_off {
        true => lifting_state(node, history)?,
        false if is_due(node) => NewState::PowerDown,
        // A power-down would leave FAIL.
        false if record.is(Flag::Fail) && time_left(node) == Some(Duration::ZERO) => {
            (update.state, update.reason) =
                (Some(NewState::Drain), Some(record.reason.text.clone()));
            return Some(Duration::ZERO);
        }
        false => return time_left(node),
    };
    update.state = Some(state);
    let comment = update.comment.as_ref().unwrap_or(&record.comment);
    // `fleet` goes on showing the cause, and the next boot learns from it what the node had.
    if *target != Target::Disabled && marks::in_comment(comment).is_none() {
        let words = reason::as_first_written(&record.reason.text);
        let cause = words.trim_end_matches(reason::UNSAVED).trim_start_matches(PREFIX);
        update.comment = Some(marks::comment(cause.trim_start(), None, comment));
    }
    (state == NewState::NotResponding).then_some(Duration::ZERO)
}

/// Whether the drain stands for nothing that a person must see: no crash, reboot or refusal.
fn is_only_ours(node: &NodeSnapshot, history: &HoldHistory, listed: &[String]) -> bool {
    let record = &node.record;
    record.is(Flag::Drain)
        && reason::is_written_by_us(node, history)
        && reason::may_clear(node, history, listed)
        && !record.awaits_reboot()
        && !record.is(Flag::InvalidRegistration)
}

/// RESUME would end `SuspendTimeout`, so that a job could power the node up while it is still going
/// down. IDLE offers it to jobs at once too, unless it is marked as not responding.
fn lifting_state(node: &NodeSnapshot, history: &HoldHistory) -> Option<NewState> {
    let record = &node.record;
    let would_stay_down = node.rules.is_some_and(|rules| !rules.returns_silent_node);
    match record.is(Flag::Down) {
        true if history.readings.was_up && would_stay_down => None,
        _ if !record.is(Flag::PoweringDown) => Some(NewState::Idle),
        false => Some(NewState::Undrain),
        true if record.is(Flag::NotResponding) => Some(NewState::Idle),
        true => Some(NewState::NotResponding),
    }
}

/// Whether it is time to ask for the power-down, unless the controller spares the node.
pub(super) fn is_due(node: &NodeSnapshot) -> bool {
    let record = &node.record;
    record.is(Flag::Drain)
        && record.reason.text.starts_with(PREFIX)
        && ![Flag::Busy, Flag::Completing, Flag::Fail].iter().any(|flag| record.is(*flag))
        && time_left(node) == Some(Duration::ZERO)
}

/// Until the power-down is to be asked for. `None` if it never is.
fn time_left(node: &NodeSnapshot) -> Option<Duration> {
    let (record, limit) = (&node.record, suspend_time(node)?);
    // A power-down would leave DOWN, and take away the drain that shows whose that is.
    if [Flag::Down, Flag::PowerCycle, Flag::PowerDownRequested].iter().any(|flag| record.is(*flag))
    {
        return None;
    }
    let now = node.booted_at + node.uptime;
    let has_jobs = record.is(Flag::Busy) || record.is(Flag::Completing);
    let suspends_at = if has_jobs { now } else { record.last_busy? } + limit;
    (now <= suspends_at + OVERDUE).then(|| suspends_at.saturating_sub(now + LEAD.min(limit / 2)))
}

fn suspend_time(node: &NodeSnapshot) -> Option<Duration> {
    let rules = node.rules.filter(|rules| rules.saves_power && !node.is_spared)?;
    node.record.suspend_time.unwrap_or(rules.suspend_time)
}
