//! The words that nodegate leaves on the controller, and whose a node's reason is.

use super::history::{HoldHistory, NodeSnapshot, StartCause};
use crate::slurm::Flag;

const PREFIX: &str = "nodegate:";
const SITE_SEPARATOR: &str = " | ";
const AFTER_CRASH: &str = "; unexpectedly rebooted";
/// Every `sinfo` on the cluster receives it, for each held node.
const MAX_SUMMARY_BYTES: usize = 200;

pub(super) const NOT_RESPONDING: &str = "Not responding";
pub(super) const REBOOT_TIMED_OUT: &str = " : reboot timed out";
const REBOOT_ISSUED: &str = " : reboot issued";
/// Slurm adds it where the operator asked for the node to stay down.
const REBOOT_COMPLETE: &str = " : reboot complete";
const UNEXPECTED_REBOOT: &str = "Node unexpectedly rebooted";

/// A reason without what Slurm has appended to it.
pub(super) fn stem(reason: &str) -> &str {
    let appended = [REBOOT_ISSUED, REBOOT_TIMED_OUT, " : Not responding"];
    appended.iter().find_map(|tail| reason.strip_suffix(tail)).map_or(reason, stem)
}

/// Whether Slurm made this reason up, for a reboot that was given none.
pub(super) fn is_default(reason: &str) -> bool {
    ["reboot requested", "Reboot ASAP"].contains(&reason)
}

fn ours(summary: &str) -> String {
    // The first separator must be the one before the site's comment.
    let summary = summary.replace('|', "/");
    let end = (0..=MAX_SUMMARY_BYTES).rfind(|end| summary.is_char_boundary(*end)).unwrap_or(0);
    format!("{PREFIX} {}{}", &summary[..end], if end < summary.len() { "..." } else { "" })
}

pub(super) fn site_comment(comment: &str) -> &str {
    match comment.starts_with(PREFIX) {
        true => comment.split_once(SITE_SEPARATOR).map_or("", |(_, site)| site),
        false => comment,
    }
}

pub(super) fn comment(summary: &str, current: &str) -> String {
    match site_comment(current) {
        "" => ours(summary),
        site => ours(summary) + SITE_SEPARATOR + site,
    }
}

/// A drain and a resume would hide a crash, so the reason keeps it on record.
pub(super) fn for_drain(summary: &str, node: &NodeSnapshot, history: &HoldHistory) -> String {
    let has_crashed = history.start_cause == Some(StartCause::UnplannedReboot) || names_crash(node);
    // A check's message must not be able to pass for either ending.
    let summary = summary.replace(AFTER_CRASH, ", unexpectedly rebooted").replace(" : ", ": ");
    ours(&summary) + if has_crashed { AFTER_CRASH } else { "" }
}

fn names_crash(node: &NodeSnapshot) -> bool {
    stem(&node.record.reason.text).ends_with(AFTER_CRASH)
}

/// Whether nodegate wrote the reason, or caused it by holding slurmd.
pub(super) fn is_ours(node: &NodeSnapshot, history: &HoldHistory) -> bool {
    let reason = node.record.reason.text.as_str();
    let is_to_stay_down = reason.contains(REBOOT_COMPLETE)
        || (reason.contains(REBOOT_TIMED_OUT)
            && history.start_cause == Some(StartCause::RebootIntoDown));
    let is_written = reason.starts_with(PREFIX) && !is_to_stay_down;
    let was_silent =
        reason == NOT_RESPONDING && !node.record.is(Flag::Drain) && history.covers_reason(node);
    let was_late = matches!(&history.start_cause, Some(StartCause::Reboot { returns_from: Some(own) })
        if own == stem(reason) && reason.contains(REBOOT_TIMED_OUT));
    is_written || was_silent || was_late
}

/// Whether a ready node may be returned to service from its reason, reboots aside.
pub(super) fn may_clear(
    node: &NodeSnapshot,
    history: &HoldHistory,
    resume_reasons: &[String],
) -> bool {
    let is_listed = |reason: &str| {
        resume_reasons
            .iter()
            .any(|listed| reason.to_lowercase().starts_with(&listed.to_lowercase()))
    };
    let reason = node.record.reason.text.as_str();
    let hides_crash = names_crash(node)
        || (reason == NOT_RESPONDING && history.start_cause == Some(StartCause::UnplannedReboot));
    let forgives_crash =
        is_listed(UNEXPECTED_REBOOT) || node.rules.is_some_and(|rules| rules.returns_any_node);
    node.record.is_out_of_service()
        && (is_listed(reason) || (is_ours(node, history) && (!hides_crash || forgives_crash)))
}
