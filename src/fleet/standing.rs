//! What a node's record shows of nodegate. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use super::cause;
use crate::health;
use crate::look::JobEvent;
use crate::record::marks::{
    self, AFTER_CRASH, CureWords, PREFIX, READY, RELEASE_LIFETIME, UNEXPECTED_REBOOT,
};
use crate::record::reason::{
    self, APPENDED, NOT_RESPONDING, POWER_UP_TIMED_OUT, REBOOT_COMPLETE, RETURNED, UNSAVED,
};
use crate::slurm::{Flag, NodeRecord};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// slurmd has not been let start.
    Held,
    /// The node is out of service, and slurmd runs or the node is powered down.
    Drained,
    /// The cause is only in the comment, and no hold is under way.
    Warned,
    /// The checks pass, and only a person can return the node.
    Ready,
    /// `nodegate release` has been run, and the node has not read that yet.
    Released,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Marked {
    pub(super) standing: Standing,
    pub(super) cause: String,
    /// Unix time.
    pub(super) since: Option<Duration>,
    /// Whether the words are nodegate's, and not Slurm's.
    pub(super) is_ours: bool,
}

impl Marked {
    /// All but a [`warning`](Self::warning). `now` is Unix time.
    pub(super) fn of(record: &NodeRecord, now: Duration) -> Option<Self> {
        let (drain, is_off) = (our_drain(record), record.is(Flag::PoweredDown));
        let set_at = record.reason.set_at;
        let mut comment = marks::in_comment(&record.comment);
        comment.take_if(|(cause, _)| marks::warning_in(cause).is_some());
        let mut released_at =
            comment.as_ref().and_then(|(cause, _)| Some(marks::release_in(cause)?.at));
        let is_out = drain.is_some() || is_down_for_crash(record);
        let is_expired = released_at.is_some_and(|at| now > at + RELEASE_LIFETIME);
        let stays_unread = if is_out { is_off || is_expired } else { is_off && is_expired };
        if released_at.take_if(|_| stays_unread).is_some() {
            comment = None;
        }
        let is_silent = [Flag::NotResponding, Flag::PowerCycle, Flag::RebootIssued]
            .iter()
            .any(|flag| record.is(*flag));
        // A hold that was cut short leaves its comment on a node that is off, or back at work.
        let may_be_held = !is_off && (is_silent || record.is_out_of_service());
        let (standing, cause, since) = match (comment, drain) {
            (Some((cause, _)), _) if released_at.is_some() => {
                (Standing::Released, cause, released_at)
            }
            (Some((cause, since @ Some(_))), _) if may_be_held => (Standing::Held, cause, since),
            (Some((cause, _)), Some(_)) => (Standing::Drained, cause, set_at),
            (Some((cause, since)), None)
                if is_off && (is_out || is_down_for_hold(record, since)) =>
            {
                (Standing::Drained, cause, set_at)
            }
            (Some((cause, _)), None) => (Standing::Warned, cause, None),
            (None, Some(cause)) if cause.starts_with(READY) => {
                (Standing::Ready, cause.to_owned(), set_at)
            }
            (None, Some(cause)) => (Standing::Drained, cause.to_owned(), set_at),
            // slurmd has registered, or the node is off, so no hold is left.
            (None, None) if is_down_for_crash(record) && (is_off || !is_silent) => {
                let (standing, cause) = (Standing::Ready, UNEXPECTED_REBOOT.to_owned());
                return Some(Self { standing, cause, since: set_at, is_ours: false });
            }
            (None, None) => return None,
        };
        Some(Self { standing, cause, since, is_ours: true })
    }

    /// Of a node that was out of service with this reason.
    pub(super) fn of_reason(reason: &str) -> Option<Self> {
        let cause = our_cause(reason)?;
        let standing = if cause.starts_with(READY) { Standing::Ready } else { Standing::Drained };
        Some(Self { standing, cause: cause.to_owned(), since: None, is_ours: true })
    }

    /// Of a node that nodegate lets serve. Such a node does not read its record.
    pub(super) fn warning(record: &NodeRecord) -> Option<Self> {
        let (words, _) = marks::in_comment(&record.comment)?;
        let cause = marks::warning_in(&words)?.to_owned();
        Some(Self { standing: Standing::Warned, cause, since: None, is_ours: true })
    }

    /// The checks that the cause names, each with its message.
    pub(super) fn checks(&self) -> Option<BTreeMap<&str, &str>> {
        let names_checks = !matches!(self.standing, Standing::Ready | Standing::Released);
        names_checks.then(|| cause::checks(self.words())).flatten()
    }

    /// The groups that the node is in, each with its message.
    pub(super) fn groups(&self) -> BTreeMap<&str, &str> {
        self.checks().unwrap_or_else(|| match self.standing {
            Standing::Ready => [("ready", &*self.cause)].into(),
            Standing::Released => [("released", &*self.cause)].into(),
            Standing::Held | Standing::Drained | Standing::Warned => {
                [("other", self.words())].into()
            }
        })
    }

    /// The job at whose start or end the fault was found.
    pub(super) fn caught(&self) -> Option<JobEvent> {
        health::caught_in(self.without_last_endings().trim_end_matches(UNSAVED))
    }

    fn without_last_endings(&self) -> &str {
        CureWords::split(self.cause.strip_suffix(AFTER_CRASH).unwrap_or(&self.cause)).0
    }

    /// The cause without its endings.
    pub(super) fn words(&self) -> &str {
        let cause = self.without_last_endings();
        match health::split_ending(cause.strip_suffix(UNSAVED).unwrap_or(cause)) {
            (_, "") => cause,
            (words, _) => words,
        }
    }
}

/// The cause in a reason of ours.
pub(super) fn our_drain(record: &NodeRecord) -> Option<&str> {
    // Slurm 24.11 leaves the last reason on a node that is back in service.
    our_cause(&record.reason.text).filter(|_| record.is_out_of_service())
}

fn our_cause(text: &str) -> Option<&str> {
    // An operator who reboots a node into DOWN has made the reason their own.
    let is_ours = !text.contains(REBOOT_COMPLETE);
    Some(text.strip_prefix(PREFIX).filter(|_| is_ours)?.split(APPENDED).next()?.trim())
}

/// Slurm 24.11 keeps the reason that we left at the last return, in place of its own.
fn is_down_for_crash(record: &NodeRecord) -> bool {
    let text = &record.reason.text;
    record.is(Flag::Down)
        && (text == UNEXPECTED_REBOOT || (text == RETURNED && !record.is(Flag::Drain)))
}

/// Whether Slurm gave up on slurmd during the hold that began at `since`.
fn is_down_for_hold(record: &NodeRecord, since: Option<Duration>) -> bool {
    let is_late = |words| reason::ends_in(&record.reason.text, words);
    record.is(Flag::Down)
        && !record.is(Flag::Drain)
        && (is_late(POWER_UP_TIMED_OUT) || is_late(NOT_RESPONDING))
        && since.is_some_and(|since| record.reason.set_at >= Some(since))
}
