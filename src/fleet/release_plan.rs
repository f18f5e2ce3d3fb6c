//! What a release does with a node, going by its record. Pure.

use std::time::Duration;

use super::standing::{APPENDED, Marked, Standing};
use crate::record::marks::{self, PREFIX, UNEXPECTED_REBOOT};
use crate::slurm::{Flag, NodeRecord};

const NOT_RESPONDING: &str = "Not responding";
const REBOOT_TIMED_OUT: &str = "reboot timed out";
/// Slurm appends it where the operator asked for the node to stay down.
const REBOOT_COMPLETE: &str = "reboot complete";
/// How the reason of a reboot begins if the operator gave none.
const REBOOT_DEFAULTS: [&str; 4] =
    ["reboot requested", "Reboot ASAP", "reboot issued", REBOOT_TIMED_OUT];

/// One run of `nodegate release`.
#[derive(Debug)]
pub(super) struct Release {
    pub(super) user: String,
    /// By the controller's clock, from before the first read. A node excuses no later fault.
    pub(super) at: Duration,
    /// The controller's setting. With 2, a registration lifts any DOWN.
    pub(super) return_to_service: u8,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Plan {
    /// nodegate shows no cause.
    Leave,
    /// Slurm would drop this reason, which is somebody else's.
    Refuse(String),
    Tell {
        write: Write,
        /// A reason that the release does not lift.
        kept_out_by: Option<String>,
    },
}

/// Nodes for which it is the same can share a call.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Write {
    pub(super) comment: Vec<u8>,
    /// Slurm erases the reason of a pending reboot unless an update repeats it exactly.
    pub(super) reason: Option<String>,
}

impl Release {
    pub(super) fn plan(&self, record: &NodeRecord) -> Plan {
        let Some(marked) = Marked::of(record, self.at).filter(|marked| marked.is_ours) else {
            return Plan::Leave;
        };
        let reason = &record.reason;
        let is_erasable =
            record.awaits_reboot() && !record.is_out_of_service() && !reason.text.is_empty();
        let stays = record.is_out_of_service() && !self.lifts_reason(record, &marked);
        if (is_erasable && !reason.is_exact) || (stays && self.start_would_return(record, &marked))
        {
            return Plan::Refuse(reason.text.clone());
        }
        // An earlier time in its place would take back a part of somebody's later release.
        let is_later = marked.standing == Standing::Released && marked.since > Some(self.at);
        let request = if is_later { marked.cause } else { marks::release(&self.user, self.at) };
        let write = Write {
            comment: marks::comment(&request, None, &record.comment),
            reason: is_erasable.then(|| reason.text.clone()),
        };
        Plan::Tell { write, kept_out_by: stays.then(|| reason.text.clone()) }
    }

    /// Whether the reason is nodegate's own, or what Slurm says of a node whose slurmd is late.
    fn lifts_reason(&self, record: &NodeRecord, marked: &Marked) -> bool {
        let text = record.reason.text.as_str();
        let has_part = |part| text.split(APPENDED).any(|found| found == part);
        let is_default_reboot =
            text.split(APPENDED).next().is_some_and(|first| REBOOT_DEFAULTS.contains(&first));
        // Slurm 24.11 appends it to a reason that is left over from an earlier time out of service.
        let is_silence =
            !record.is(Flag::Drain) && text.rsplit(APPENDED).next() == Some(NOT_RESPONDING);
        if record.is(Flag::InvalidRegistration)
            || has_part(REBOOT_COMPLETE)
            || record.next_state.as_deref() == Some("DOWN")
        {
            false
        } else if text.starts_with(PREFIX) || text == UNEXPECTED_REBOOT {
            true
        } else if is_silence {
            may_be_held(marked)
                && (self.return_to_service > 0 || record.reason.set_at >= marked.since)
        } else if record.is(Flag::RebootIssued) {
            is_default_reboot || !record.is(Flag::Drain) || record.next_state.is_some()
        } else {
            is_default_reboot && has_part(REBOOT_TIMED_OUT)
        }
    }

    /// Whether Slurm would put the node in service as soon as its slurmd registers.
    fn start_would_return(&self, record: &NodeRecord, marked: &Marked) -> bool {
        // A drain outlasts a registration, unless it is that of a late reboot.
        let stays_drained =
            record.is(Flag::Drain) && !record.reason.text.contains(REBOOT_TIMED_OUT);
        self.return_to_service == 2
            && may_be_held(marked)
            && record.is(Flag::Down)
            && !record.is(Flag::RebootIssued)
            && !stays_drained
    }
}

/// An unread request hides whether a hold is under way.
fn may_be_held(marked: &Marked) -> bool {
    matches!(marked.standing, Standing::Held | Standing::Released)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELD: &str = "nodegate: a: b (since 1970-01-01T00:01:00Z)";
    const REQUEST: &str = "nodegate: released by ada at 1970-01-01T00:05:00Z";

    fn node(state: &str, reason: &str, comment: &str) -> NodeRecord {
        let mut record = NodeRecord::sample(state, reason, 100);
        record.comment = comment.into();
        record
    }

    fn plan(return_to_service: u8, record: &NodeRecord) -> Plan {
        Release { user: "ada".into(), at: Duration::from_secs(300), return_to_service }.plan(record)
    }

    fn tell(comment: &str, reason: Option<&str>) -> Plan {
        let write = Write { comment: comment.into(), reason: reason.map(Into::into) };
        Plan::Tell { write, kept_out_by: None }
    }

    /// Under ReturnToService=0 and 2.
    fn outcomes(record: &NodeRecord) -> [&'static str; 2] {
        [0, 2].map(|setting| match plan(setting, record) {
            Plan::Leave => "left",
            Plan::Tell { kept_out_by: None, .. } => "returns",
            Plan::Tell { kept_out_by: Some(reason), .. } if reason == record.reason.text => "out",
            Plan::Refuse(reason) if reason == record.reason.text => "refused",
            other => panic!("another reason in {other:?}"),
        })
    }

    #[test]
    fn the_request_takes_the_place_of_the_cause_alone() {
        let held = node("IDLE+NOT_RESPONDING", "", &format!("{HELD} | rack 4"));
        assert_eq!(plan(0, &held), tell(&format!("{REQUEST} | rack 4"), None));
        assert_eq!(plan(0, &node("MIXED+FAIL", "nodegate: a: b", "")), tell(REQUEST, None));
    }

    #[test]
    fn a_node_with_no_cause_of_ours_is_left() {
        for (state, reason) in [("IDLE", ""), ("DOWN", "fan"), ("DOWN", UNEXPECTED_REBOOT)] {
            assert_eq!(outcomes(&node(state, reason, "rack 4")), ["left"; 2]);
        }
    }

    #[test]
    fn a_held_node_returns_only_from_what_the_hold_has_caused() {
        let cases = [
            ("DOWN", "bad DIMM", ["out", "refused"]),
            ("DOWN", "reboot requested", ["out", "refused"]),
            ("DOWN", "Not responding to IPMI", ["out", "refused"]),
            ("DOWN", "nodegate: a: b : reboot complete", ["out", "refused"]),
            ("DOWN+DRAIN", "BIOS : reboot issued : reboot timed out", ["out", "refused"]),
            ("DOWN+DRAIN", "bad DIMM : Not responding", ["out"; 2]),
            ("IDLE+DRAIN", "bad DIMM", ["out"; 2]),
            ("DOWN+DRAIN+REBOOT_ISSUED", "bad DIMM : reboot issued", ["out"; 2]),
            ("IDLE+DRAIN+INVALID_REG", "Low RealMemory", ["out"; 2]),
            ("DOWN", "Not responding", ["returns"; 2]),
            ("DOWN", "left over : Not responding", ["returns"; 2]),
            ("DOWN", UNEXPECTED_REBOOT, ["returns"; 2]),
            ("DOWN+DRAIN", "nodegate: a: b : Not responding", ["returns"; 2]),
            ("DOWN+REBOOT_ISSUED", "BIOS : reboot issued", ["returns"; 2]),
            ("DOWN+DRAIN", "Reboot ASAP : reboot issued : reboot timed out", ["returns"; 2]),
        ];
        for (state, reason, expected) in cases {
            assert_eq!(outcomes(&node(state, reason, HELD)), expected, "{state} {reason}");
        }
    }

    #[test]
    fn a_reboot_into_down_keeps_the_node_out() {
        let mut record = node("DOWN+REBOOT_ISSUED", "BIOS : reboot issued", HELD);
        record.next_state = Some("DOWN".into());
        assert_eq!(outcomes(&record), ["out"; 2]);
    }

    #[test]
    fn a_silence_from_before_the_hold_is_slurms_to_forgive() {
        let mut record = node("DOWN", NOT_RESPONDING, HELD);
        record.reason.set_at = Some(Duration::from_secs(10));
        assert_eq!(outcomes(&record), ["out", "returns"]);
    }

    #[test]
    fn a_node_whose_slurmd_has_started_is_not_refused() {
        for reason in ["bad DIMM", NOT_RESPONDING] {
            assert_eq!(outcomes(&node("DOWN", reason, "nodegate: a: b")), ["out"; 2]);
        }
    }

    #[test]
    fn the_reason_of_a_pending_reboot_is_repeated_or_the_node_refused() {
        let pending = |reason| node("MIXED+REBOOT_REQUESTED", reason, "nodegate: a: b");
        assert_eq!(plan(0, &pending("BIOS")), tell(REQUEST, Some("BIOS")));
        assert_eq!(outcomes(&pending("BIOS\nand BMC")), ["refused"; 2]);
    }

    #[test]
    fn of_two_requests_the_later_stays() {
        let [earlier, later] =
            [4, 6].map(|minute| format!("nodegate: released by bo at 1970-01-01T00:0{minute}:00Z"));
        assert_eq!(plan(0, &node("IDLE", "", &earlier)), tell(REQUEST, None));
        assert_eq!(plan(0, &node("IDLE", "", &later)), tell(&later, None));
    }
}
