//! What a release does with a node, going by its record. Pure.

use std::time::Duration;

use super::cause;
use super::standing::{self, Marked, Standing};
use crate::health::SlurmdFault;
use crate::record::marks::{self, PREFIX, ReleaseWords, UNEXPECTED_REBOOT};
use crate::record::reason::{self, NOT_RESPONDING, REBOOT_COMPLETE, REBOOT_TIMED_OUT, RETURNED};
use crate::slurm::{Flag, NewState, NodeRecord};
use crate::text;

const SILENT: &str = "it does not respond, so it may never read the release";
const NO_SLURMD: &str = "its slurmd is not running, or has not registered";
const UNREAD: &str = "it has yet to read a release for another check; try again in 10 s";
const REBOOTING: &str = "a reboot is pending, which a resume would cancel";
const POWERING_DOWN: &str = "it is still powering down; try again after SuspendTimeout";

/// One run of `nodegate release`.
#[derive(Debug)]
pub(super) struct Release {
    pub(super) user: String,
    /// The group of `fleet` that it is for. `None` for every cause.
    pub(super) group: Option<String>,
    /// By the controller's clock, from before the first read. A node excuses no later fault.
    pub(super) at: Duration,
    /// The controller's setting. With 2, a registration lifts any DOWN.
    pub(super) return_to_service: u8,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Plan {
    /// There is nothing to release it from.
    Leave,
    /// With somebody else's reason, which must stay, or another cause.
    Refuse(String),
    Tell {
        write: Write,
        /// What the release does not lift.
        kept_out_by: Option<String>,
    },
    /// Nothing on the node would read a request.
    Resume(Write),
}

/// Nodes for which it is the same can share a call.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Write {
    pub(super) state: Option<NewState>,
    pub(super) comment: Option<Vec<u8>>,
    pub(super) reason: Option<String>,
}

impl Release {
    pub(super) fn plan(&self, record: &NodeRecord) -> Plan {
        let (marked, warning) = (Marked::of(record, self.at), Marked::warning(record));
        let is_meant = marked.iter().chain(&warning).any(|marked| self.is_for(record, marked));
        let has_no_reader =
            |marked: &Marked| !marked.is_ours || (is_out(marked) && record.is(Flag::PoweredDown));
        match marked {
            _ if !is_meant => Plan::Leave,
            Some(marked) if has_no_reader(&marked) => self.resume(record, &marked),
            Some(marked)
                if marked.standing == Standing::Warned && SlurmdFault::is_in(&marked.cause) =>
            {
                Plan::Refuse(NO_SLURMD.to_owned())
            }
            Some(marked) if warning.is_none() => self.tell(record, &marked),
            _ if record.is_out_of_service() => Plan::Refuse(record.reason.text.clone()),
            _ => Plan::Leave,
        }
    }

    /// `fleet` prints a name with its control characters escaped.
    fn is_named(&self, name: &str) -> bool {
        self.group.as_ref().is_none_or(|group| group == name || *group == text::one_line(name))
    }

    fn is_for(&self, record: &NodeRecord, marked: &Marked) -> bool {
        // An unread request has taken the place of the cause, which only a drain still shows.
        let may_hide_check = || {
            let drained_for = standing::our_drain(record).and_then(cause::checks);
            let asked_for = marks::release_in(&marked.cause).and_then(|request| request.check);
            let mut names =
                drained_for.into_iter().flat_map(|checks| checks.into_keys()).chain(asked_for);
            marked.standing == Standing::Released && names.any(|name| self.is_named(name))
        };
        marked.groups().keys().any(|name| self.is_named(name)) || may_hide_check()
    }

    /// The one check that the release is for, as the cause spells it, and the node's other faults.
    fn check_in<'a>(&self, marked: &'a Marked) -> (Option<&'a str>, Option<String>) {
        let names = marked.checks().filter(|_| self.group.is_some()).unwrap_or_default();
        let (named, others): (Vec<_>, Vec<_>) =
            names.into_keys().partition(|name| self.is_named(name));
        let others = (!others.is_empty()).then(|| format!("it also fails {}", others.join(", ")));
        (named.first().copied(), others)
    }

    fn tell(&self, record: &NodeRecord, marked: &Marked) -> Plan {
        let reason = &record.reason;
        // Slurm erases the reason of a pending reboot unless an update repeats it exactly.
        let is_erasable =
            record.awaits_reboot() && !record.is_out_of_service() && !reason.text.is_empty();
        let stays = record.is_out_of_service() && !self.lifts_reason(record, marked);
        if (is_erasable && !reason.is_exact) || (stays && self.start_would_return(record, marked)) {
            return Plan::Refuse(reason.text.clone());
        }
        let (check, other_faults) = self.check_in(marked);
        let ours = ReleaseWords { user: &self.user, check, at: self.at };
        let request = match marks::release_in(&marked.cause) {
            None => ours,
            Some(unread) if self.group.is_some() => match unread.check {
                Some(name) if !self.is_named(name) => return Plan::Refuse(UNREAD.to_owned()),
                _ => unread,
            },
            // An earlier time in its place would take back a part of somebody's later release.
            Some(unread) if unread.at > self.at && unread.check.is_none() => unread,
            Some(_) => ours,
        };
        let write = Write {
            state: None,
            comment: Some(marks::release(request, &record.comment)),
            reason: is_erasable.then(|| reason.text.clone()),
        };
        let is_silent = record.is(Flag::NotResponding) && is_out(marked);
        let kept_out_by = (stays.then(|| reason.text.clone()).or(other_faults))
            .or(is_silent.then(|| SILENT.to_owned()));
        Plan::Tell { write, kept_out_by }
    }

    /// For a node that has crashed and is ready, or is powered down.
    fn resume(&self, record: &NodeRecord, marked: &Marked) -> Plan {
        let reason = &record.reason;
        let has_our_drain = standing::our_drain(record).is_some();
        let is_anothers =
            record.is(Flag::InvalidRegistration) || (record.is(Flag::Drain) && !has_our_drain);
        let is_plain_drain = !record.is(Flag::Down) && !record.is(Flag::Fail);
        let state = match self.check_in(marked) {
            (_, Some(other_faults)) => return Plan::Refuse(other_faults),
            _ if reason.set_at > Some(self.at) => return Plan::Leave,
            _ if is_anothers => return Plan::Refuse(reason.text.clone()),
            _ if record.awaits_reboot() => return Plan::Refuse(REBOOTING.to_owned()),
            _ if !record.is(Flag::PoweredDown) => NewState::Resume,
            _ if !record.is(Flag::PoweringDown) => NewState::Idle,
            _ if is_plain_drain => NewState::Undrain,
            // Any other state would let a job power it up before it is off.
            _ => return Plan::Refuse(POWERING_DOWN.to_owned()),
        };
        let site = marks::site_comment(&record.comment);
        let has_cause = site != record.comment && Marked::warning(record).is_none();
        let comment = has_cause.then(|| site.to_vec());
        Plan::Resume(Write {
            state: Some(state),
            comment,
            reason: has_our_drain.then(|| RETURNED.to_owned()),
        })
    }

    /// Whether the reason is nodegate's own, or what Slurm says of a node whose slurmd is late.
    fn lifts_reason(&self, record: &NodeRecord, marked: &Marked) -> bool {
        let text = record.reason.text.as_str();
        let is_silence = !record.is(Flag::Drain) && reason::ends_in(text, NOT_RESPONDING);
        if record.is(Flag::InvalidRegistration)
            || reason::has_appended(text, REBOOT_COMPLETE)
            || record.next_state.as_deref() == Some("DOWN")
        {
            false
        } else if text.starts_with(PREFIX) || text == UNEXPECTED_REBOOT {
            true
        } else if is_silence {
            may_be_held(marked)
                && (self.return_to_service > 0 || record.reason.set_at >= marked.since)
        } else if record.is(Flag::RebootIssued) {
            reason::is_of_plain_reboot(text)
                || !record.is(Flag::Drain)
                || record.next_state.is_some()
        } else {
            reason::is_of_plain_reboot(text) && reason::has_appended(text, REBOOT_TIMED_OUT)
        }
    }

    /// Whether Slurm would put the node in service as soon as its slurmd registers.
    fn start_would_return(&self, record: &NodeRecord, marked: &Marked) -> bool {
        // A drain outlasts a registration, unless it is that of a late reboot.
        let stays_drained =
            record.is(Flag::Drain) && !reason::has_appended(&record.reason.text, REBOOT_TIMED_OUT);
        self.return_to_service == 2
            && may_be_held(marked)
            && record.is(Flag::Down)
            && !record.is(Flag::RebootIssued)
            && !stays_drained
    }
}

fn is_out(marked: &Marked) -> bool {
    matches!(marked.standing, Standing::Drained | Standing::Ready)
}

/// An unread request hides whether a hold is under way.
fn may_be_held(marked: &Marked) -> bool {
    matches!(marked.standing, Standing::Held | Standing::Released)
}

#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz(record: &NodeRecord) {
    for group in [None, Some("rails".to_owned())] {
        Release { user: "ada".into(), group, at: Duration::from_secs(200), return_to_service: 2 }
            .plan(record);
    }
}

#[cfg(test)]
mod tests;
