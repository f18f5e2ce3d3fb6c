//! Whose a node's reason is, and whether it may be cleared.

use super::history::{HoldHistory, StartCause};
use super::marks::{AFTER_CRASH, CureWords, PREFIX, UNEXPECTED_REBOOT, ours};
use super::snapshot::NodeSnapshot;
use crate::slurm::Flag;

/// Comes before each thing that Slurm appends to a reason.
pub(crate) const APPENDED: &str = " : ";
pub(crate) const NOT_RESPONDING: &str = "Not responding";
const PROLOG_ERROR: &str = "Prolog error";
/// From 23.02, Slurm appends it to the reason of a node that it sets DOWN.
pub(super) const AND_NOT_RESPONDING: &str = " : Not responding";
pub(crate) const REBOOT_TIMED_OUT: &str = " : reboot timed out";
pub(super) const REBOOT_REQUESTED: &str = "reboot requested";
const REBOOT_ISSUED: &str = " : reboot issued";
/// Slurm adds it where the operator asked for the node to stay down.
pub(crate) const REBOOT_COMPLETE: &str = " : reboot complete";
/// Slurm sets a node DOWN with it if slurmd is late after a power-up.
pub(crate) const POWER_UP_TIMED_OUT: &str = "ResumeTimeout reached";
/// Slurm 24.11 without accounting leaves the last reason on a node that returns, and keeps it for a
/// drain or DOWN of its own. So that must not be one of ours.
pub(crate) const RETURNED: &str = "none; an earlier one was nodegate's";
/// Ends a reason of which the store has no note, so that a later process still knows it for ours.
pub(crate) const UNSAVED: &str = " (nodegate cannot save its state)";

/// One of ours without what we or Slurm may have added to it later.
pub(super) fn as_first_written(reason: &str) -> &str {
    split(reason).0
}

pub(super) fn cure_words(reason: &str) -> CureWords {
    split(reason).1
}

fn split(reason: &str) -> (&str, CureWords) {
    let words = reason.split_once(APPENDED).map_or(reason, |(words, _)| words);
    CureWords::split(words.strip_suffix(AFTER_CRASH).unwrap_or(words))
}

/// A reason without what Slurm has appended to it.
pub(super) fn stem(reason: &str) -> &str {
    let appended = [REBOOT_ISSUED, REBOOT_TIMED_OUT, AND_NOT_RESPONDING];
    appended.iter().find_map(|tail| reason.strip_suffix(tail)).map_or(reason, stem)
}

/// Whether it is what a reboot gets that was given no reason.
pub(crate) fn is_default(reason: &str) -> bool {
    [REBOOT_REQUESTED, "Reboot ASAP", RETURNED].contains(&reason)
}

/// Whether it is that of a reboot which was given no reason, with whatever Slurm has appended.
pub(crate) fn is_of_plain_reboot(reason: &str) -> bool {
    is_only_appended(reason) || reason.split(APPENDED).next().is_some_and(is_default)
}

/// Whether Slurm's last words in it are these. 24.11 appends them to a reason that is left over.
pub(crate) fn ends_in(reason: &str, words: &str) -> bool {
    reason.rsplit(APPENDED).next() == Some(words)
}

/// Whether Slurm has added this `tail` to it, or to an erased one.
pub(crate) fn has_appended(reason: &str, tail: &str) -> bool {
    reason.split(APPENDED).any(|part| tail.strip_prefix(APPENDED) == Some(part))
}

/// Whether it starts with what Slurm appends to the reason of a reboot.
pub(super) fn is_only_appended(reason: &str) -> bool {
    [REBOOT_ISSUED, REBOOT_TIMED_OUT].iter().any(|tail| reason.starts_with(&tail[APPENDED.len()..]))
}

pub(super) fn for_drain(cause: &str) -> String {
    // A check's words must not be able to pass for an ending, so no colon follows a space.
    let reason = ours(&CureWords::escape(&cause.replace(AFTER_CRASH, ", unexpectedly rebooted")));
    let parts: Vec<_> = reason
        .split_inclusive(':')
        .map(|part| match part.strip_suffix(':') {
            Some(before) => format!("{}:", before.trim_end()),
            None => part.trim_end().to_owned(),
        })
        .collect();
    parts.concat()
}

/// Whether it is as nodegate wrote it, with nothing appended.
pub(super) fn is_plainly_ours(reason: &str) -> bool {
    reason == RETURNED || (reason.starts_with(PREFIX) && !reason.contains(APPENDED))
}

/// Whether Slurm has added to it for a reboot that somebody asked for.
pub(super) fn names_reboot(reason: &str) -> bool {
    [REBOOT_ISSUED, REBOOT_TIMED_OUT, REBOOT_COMPLETE].iter().any(|tail| reason.contains(tail))
}

/// Slurm also sets a node DOWN, and keeps our reason, if it crashes while it still has jobs.
pub(super) fn names_crash(node: &NodeSnapshot) -> bool {
    let (record, reason) = (&node.record, &node.record.reason);
    let went_down_with_jobs = record.is(Flag::Down)
        && record.is(Flag::Fail)
        && reason.text.starts_with(PREFIX)
        && !names_reboot(&reason.text)
        && reason.set_at.is_some_and(|at| at < node.booted_at);
    went_down_with_jobs || stem(&reason.text).ends_with(AFTER_CRASH)
}

/// Whether nodegate wrote the reason, and no operator has made it their own by a reboot into DOWN.
pub(super) fn is_written_by_us(node: &NodeSnapshot, history: &HoldHistory) -> bool {
    let reason = node.record.reason.text.as_str();
    let is_to_stay_down = reason.contains(REBOOT_COMPLETE)
        || (reason.contains(REBOOT_TIMED_OUT)
            && history.start_cause == Some(StartCause::RebootIntoDown));
    history.readings.knows(reason) && !is_to_stay_down
}

/// Whether it is what a drain for a failed Prolog shows.
pub(super) fn may_be_for_prolog(reason: &str) -> bool {
    [PROLOG_ERROR, RETURNED].contains(&reason)
}

/// Whether nodegate wrote the reason, or caused it by holding slurmd or by refusing a job.
pub(super) fn is_ours(node: &NodeSnapshot, history: &HoldHistory) -> bool {
    let reason = node.record.reason.text.as_str();
    let was_silent =
        reason == NOT_RESPONDING && !node.record.is(Flag::Drain) && history.covers_reason(node);
    let would_have_returned = match &history.start_cause {
        Some(StartCause::Reboot { returns_from: Some(earlier) }) if earlier == stem(reason) => true,
        Some(StartCause::RebootIntoDown) => false,
        // What the operator wanted next is gone, so only a reason that nobody typed is safe.
        _ => is_default(stem(reason)),
    };
    // A later reboot may have been given the same reason.
    let was_late =
        would_have_returned && reason.contains(REBOOT_TIMED_OUT) && history.covers_reason(node);
    let was_refusal = may_be_for_prolog(reason) && history.readings.has_failed_prolog;
    is_written_by_us(node, history) || was_silent || was_late || was_refusal
}

pub(crate) fn is_listed(reason: &str, resume_reasons: &[String]) -> bool {
    resume_reasons.iter().any(|start| reason.to_lowercase().starts_with(&start.to_lowercase()))
}

/// Whether a ready node may be returned to service from its reason, reboots aside.
pub(super) fn may_clear(node: &NodeSnapshot, history: &HoldHistory, listed: &[String]) -> bool {
    let reason = node.record.reason.text.as_str();
    let hides_crash = names_crash(node)
        || (reason == NOT_RESPONDING && history.start_cause == Some(StartCause::UnplannedReboot));
    let forgives_crash = is_listed(UNEXPECTED_REBOOT, listed)
        || history.release.is_some()
        || node.rules.is_some_and(|rules| rules.returns_any_node);
    node.record.is_out_of_service()
        && !history.cure.waits
        && (is_listed(reason, listed)
            || (history.release.is_some() && reason == UNEXPECTED_REBOOT)
            || (is_ours(node, history) && (!hides_crash || forgives_crash)))
}
