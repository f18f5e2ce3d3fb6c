//! The nodes' events in Slurm's accounting, from `sacctmgr show event`.

use std::time::Duration;

use super::{CallController, Scontrol, ScontrolError};
use crate::{jitter, text};

/// sacctmgr itself would wait a quarter of an hour for a slurmdbd that hangs.
const TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// sacctmgr takes no earlier Unix time.
const EARLIEST: u64 = 1_000_000;

/// Bits of `StateRaw`, as in slurm.h.
const DRAIN: u32 = 1 << 9;
const FAIL: u32 = 1 << 13;
const REBOOT_ISSUED: u32 = 1 << 20;

/// A span in which a node was out of service with one state and one reason.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct NodeEvent {
    /// Empty for an event of the cluster itself.
    pub(crate) node: String,
    /// Unix time.
    pub(crate) start: Duration,
    /// `None` while it lasts.
    pub(crate) end: Option<Duration>,
    pub(crate) is_drained: bool,
    pub(crate) is_rebooting: bool,
    /// The database keeps its first 255 bytes.
    pub(crate) reason: String,
}

impl NodeEvent {
    /// Each time in the output follows the `mark`. sacctmgr escapes nothing, so only that tells a
    /// row from a further line of a reason.
    pub(crate) fn parse_all(output: &str, mark: &str) -> Result<Vec<Self>, String> {
        let Some(output) = output.strip_suffix('\n') else {
            return if output.is_empty() { Ok(Vec::new()) } else { Err(unreadable(output)) };
        };
        let rows = output.strip_prefix(mark).ok_or_else(|| unreadable(output))?;
        let parse = |row| Self::parse(row, mark).ok_or_else(|| unreadable(row));
        rows.split(&format!("\n{mark}")).map(parse).collect()
    }

    fn parse(row: &str, mark: &str) -> Option<Self> {
        let time =
            |text: &str| text.parse().ok().map(|seconds: u32| Duration::from_secs(seconds.into()));
        let mut fields = row.splitn(5, '|');
        let start = time(fields.next()?)?;
        let end = match fields.next()? {
            "Unknown" => None,
            end => Some(time(end.strip_prefix(mark)?)?),
        };
        let node = fields.next()?.to_owned();
        let state: u32 = fields.next()?.parse().ok()?;
        Some(Self {
            node,
            start,
            end,
            is_drained: state & (DRAIN | FAIL) != 0,
            is_rebooting: state & REBOOT_ISSUED != 0,
            reason: fields.next()?.to_owned(),
        })
    }
}

fn unreadable(output: &str) -> String {
    format!("sacctmgr printed what is no event: {}", text::quoted(output))
}

impl Scontrol<'_> {
    /// This cluster's events that had not ended by `start`, which is Unix time.
    pub(crate) fn events_since(
        &mut self,
        start: Duration,
    ) -> Result<Vec<NodeEvent>, ScontrolError> {
        // Slurm 22.05 has room for 19 characters of a time.
        let mark = format!("{:08x}", jitter::generator().u32(..));
        let arguments = [
            "--noheader",
            "--parsable2",
            "show",
            "event",
            &format!("Start=uts{}", start.as_secs().max(EARLIEST)),
            // Otherwise it leaves out what began in this second, by slurmdbd's clock.
            &format!("End=uts{}", u32::MAX - 2),
            "Format=Start,End,NodeName,StateRaw,Reason",
        ];
        let task = self.task(self.command("sacctmgr", arguments)?, self.conf());
        let task = CallController { time_format: format!("{mark}%s"), ..task };
        let output =
            self.call(&task, "slurmdbd", self.limit.at_most(TIMEOUT)).map_err(explained)?;
        let events = NodeEvent::parse_all(&String::from_utf8_lossy(&output), &mark);
        // A cluster that has registered always has an open event of its own.
        match events.map_err(ScontrolError::Failed)? {
            events if events.is_empty() => Err(ScontrolError::Failed(
                "slurmdbd has no record of this cluster, so its controller has not reported there"
                    .to_owned(),
            )),
            events => Ok(events),
        }
    }
}

fn explained(error: ScontrolError) -> ScontrolError {
    let ScontrolError::Failed(problem) = error else {
        return error;
    };
    let has = |words| problem.contains(words);
    ScontrolError::Failed(if has("not running a supported accounting_storage") {
        "this cluster has no accounting, so Slurm keeps no record of past drains; that needs \
         slurmdbd, and AccountingStorageType=accounting_storage/slurmdbd in slurm.conf"
            .to_owned()
    } else if has("Access/permission denied") {
        "permission denied: with PrivateData=events in slurmdbd.conf, only root, SlurmUser and \
         Slurm's operators may read events"
            .to_owned()
    } else if has("Unable to connect to database") {
        "slurmdbd cannot reach its database".to_owned()
    } else if has("persistent connection") || has("No response to persist_init") {
        format!("slurmdbd cannot be reached: {}", problem.trim())
    } else {
        problem.trim().to_owned()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_cannot_add_a_field_or_a_row() {
        let reason = "a|b\n10|20|n2|514|nodegate: c\n";
        let output =
            format!("@10|@20|n1|1049089|{reason}\n@5|Unknown||0|Cluster Registered TRES\n");
        let [first, second] = &NodeEvent::parse_all(&output, "@").unwrap()[..] else { panic!() };
        let expected = NodeEvent {
            node: "n1".into(),
            start: Duration::from_secs(10),
            end: Some(Duration::from_secs(20)),
            is_drained: true,
            is_rebooting: true,
            reason: reason.into(),
        };
        assert_eq!(*first, expected);
        assert_eq!((&*second.node, second.end, second.is_drained), ("", None, false));
    }

    #[test]
    fn other_output_is_not_taken_for_no_events() {
        assert_eq!(NodeEvent::parse_all("", "@"), Ok(Vec::new()));
        for output in [
            "\n",
            "2026-01-01T00:00:00|Unknown|n1|514|a\n",
            "@10|20|n1|514|a\n",
            "@10|Unknown|n1|DRAIN|a\n",
            "@10|Unknown|n1|514\n",
            "@10|Unknown|n1|514|cut",
        ] {
            assert!(NodeEvent::parse_all(output, "@").is_err(), "{output}");
        }
    }
}
