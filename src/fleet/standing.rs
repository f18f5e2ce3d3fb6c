//! What a node's record shows of nodegate. Pure.

use std::time::Duration;

use crate::record::marks::{self, PREFIX, READY, RELEASE_LIFETIME, UNEXPECTED_REBOOT};
use crate::record::reason::REBOOT_COMPLETE;
use crate::slurm::{Flag, NodeRecord};

/// Comes before each thing that Slurm appends to a reason.
pub(super) const APPENDED: &str = " : ";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// slurmd has not been let start.
    Held,
    /// The node is out of service, and slurmd runs.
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
    /// `now` is Unix time.
    pub(super) fn of(record: &NodeRecord, now: Duration) -> Option<Self> {
        // Slurm 24.11 leaves the last reason on a node that is back in service.
        let reason = Some(record.reason.text.as_str()).filter(|_| record.is_out_of_service());
        // An operator who reboots a node into DOWN has made the reason their own.
        let drain = reason.filter(|text| !text.contains(REBOOT_COMPLETE));
        let drain = drain.and_then(|text| text.strip_prefix(PREFIX)?.split(APPENDED).next());
        let drain = drain.map(str::trim);
        let drained_at = drain.and(record.reason.set_at);
        let mut comment = marks::in_comment(&record.comment);
        let released_at = comment.as_ref().and_then(|(cause, _)| Some(marks::release_in(cause)?.1));
        comment.take_if(|_| {
            drain.is_some() && released_at.is_some_and(|at| now > at + RELEASE_LIFETIME)
        });
        let is_silent = [Flag::NotResponding, Flag::PowerCycle, Flag::RebootIssued]
            .iter()
            .any(|flag| record.is(*flag));
        // A hold that was cut short leaves its comment on a node that is off, or back at work.
        let may_be_held = !record.is(Flag::PoweredDown) && (is_silent || reason.is_some());
        let (standing, cause, since) = match (comment, drain) {
            (Some((cause, _)), _) if released_at.is_some() => {
                (Standing::Released, cause, released_at)
            }
            (Some((cause, since @ Some(_))), _) if may_be_held => (Standing::Held, cause, since),
            (Some((cause, None)), Some(_)) => (Standing::Drained, cause, drained_at),
            (Some((cause, _)), _) => (Standing::Warned, cause, None),
            (None, Some(cause)) if cause.starts_with(READY) => {
                (Standing::Ready, cause.to_owned(), drained_at)
            }
            (None, Some(cause)) => (Standing::Drained, cause.to_owned(), drained_at),
            // slurmd has registered, so no hold is left.
            (None, None) if reason == Some(UNEXPECTED_REBOOT) && !is_silent => {
                let (cause, since) = (UNEXPECTED_REBOOT.to_owned(), record.reason.set_at);
                return Some(Self { standing: Standing::Ready, cause, since, is_ours: false });
            }
            (None, None) => return None,
        };
        Some(Self { standing, cause, since, is_ours: true })
    }
}
