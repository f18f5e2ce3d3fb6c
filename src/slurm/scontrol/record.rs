//! A node as `scontrol show node` prints it. Times are Unix times.

use std::time::Duration;

/// For sinfo. A width of 0 is no limit, and the free text comes last.
pub(super) const BRIEF_FORMAT: &str = "NodeList:0|,StateComplete:0|,Gres:0|,Comment:0";
const INDENT: &str = "\n   ";

/// The parts of a node's state that matter here.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flag {
    Busy,
    Down,
    Drain,
    NotResponding,
    InvalidRegistration,
    Maintenance,
    /// Off, or on its way up or down, under Slurm's power saving.
    PowerCycle,
    RebootRequested,
    RebootIssued,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Reason {
    pub(crate) text: String,
    pub(crate) set_at: Option<Duration>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct NodeRecord {
    pub(crate) name: String,
    flags: Vec<Flag>,
    /// The state that a pending reboot is to end in.
    pub(crate) next_state: Option<String>,
    pub(crate) has_gpus: bool,
    pub(crate) slurmd_started_at: Option<Duration>,
    /// Empty if there is none.
    pub(crate) reason: Reason,
    pub(crate) comment: String,
}

impl NodeRecord {
    pub(crate) fn parse(output: &str) -> Option<Self> {
        let output = output.strip_suffix("\n\n").unwrap_or(output);
        // Free text comes last. Splitting it off first keeps what it says from passing for a field.
        let (output, comment) = output.split_once("\n   Comment=").unwrap_or((output, ""));
        let (fields, reason) = output.split_once("\n   Reason=").unwrap_or((output, ""));
        let value = |key: &str| {
            let mut lines = fields.split(INDENT);
            lines.find_map(|line| line.strip_prefix(key)?.split_whitespace().next())
        };
        let started_at = fields.split_once(" SlurmdStartTime=").map(|(_, rest)| rest);
        Some(Self {
            name: value("NodeName=")?.to_owned(),
            flags: value("State=")?.split('+').filter_map(flag).collect(),
            next_state: value("NextState=").map(Into::into),
            has_gpus: value("Gres=").is_some_and(has_gpus),
            slurmd_started_at: started_at.and_then(|rest| time(rest.split_whitespace().next()?)),
            reason: parse_reason(reason.lines().next().unwrap_or_default()),
            comment: before_later_fields(comment).to_owned(),
        })
    }

    /// Reads what sinfo prints in [`BRIEF_FORMAT`], which has no reason and no times.
    pub(crate) fn parse_brief(output: &str) -> Option<Self> {
        let mut fields = output.strip_suffix('\n')?.splitn(4, '|');
        Some(Self {
            name: fields.next()?.to_owned(),
            flags: fields.next()?.to_ascii_uppercase().split('+').filter_map(flag).collect(),
            has_gpus: has_gpus(fields.next()?),
            comment: Some(fields.next()?).filter(|text| *text != "(null)").unwrap_or("").to_owned(),
            ..Self::default()
        })
    }

    pub(crate) fn is(&self, flag: Flag) -> bool {
        self.flags.contains(&flag)
    }

    pub(crate) fn is_out_of_service(&self) -> bool {
        self.is(Flag::Down) || self.is(Flag::Drain)
    }

    pub(crate) fn awaits_reboot(&self) -> bool {
        self.is(Flag::RebootRequested) || self.is(Flag::RebootIssued)
    }
}

fn has_gpus(gres: &str) -> bool {
    gres.split(',').any(|item| item.starts_with("gpu"))
}

fn flag(word: &str) -> Option<Flag> {
    Some(match word.trim_end_matches(|c: char| c.is_ascii_punctuation()) {
        "ALLOCATED" | "MIXED" => Flag::Busy,
        "DOWN" => Flag::Down,
        "DRAIN" | "FAIL" => Flag::Drain,
        "NOT_RESPONDING" => Flag::NotResponding,
        "INVALID_REG" => Flag::InvalidRegistration,
        "MAINTENANCE" => Flag::Maintenance,
        "POWERING_UP" | "POWERING_DOWN" | "POWERED_DOWN" => Flag::PowerCycle,
        "REBOOT_REQUESTED" => Flag::RebootRequested,
        "REBOOT_ISSUED" => Flag::RebootIssued,
        _ => return None,
    })
}

fn time(seconds: &str) -> Option<Duration> {
    seconds.parse().ok().map(Duration::from_secs)
}

/// Reads `text [user@time]`.
fn parse_reason(line: &str) -> Reason {
    let stamped = || {
        let (text, stamp) = line.strip_suffix(']')?.rsplit_once(" [")?;
        Some((text, Some(time(stamp.rsplit_once('@')?.1)?)))
    };
    let (text, set_at) = stamped().unwrap_or((line, None));
    Reason { text: text.to_owned(), set_at }
}

/// A comment may have several lines, and is printed as it is.
fn before_later_fields(text: &str) -> &str {
    let is_field = |at: &usize| {
        let key = text[at + INDENT.len()..].split_once('=').map_or("", |(key, _)| key);
        key.starts_with(|c: char| c.is_ascii_uppercase()) && key.chars().all(char::is_alphabetic)
    };
    &text[..text.match_indices(INDENT).map(|(at, _)| at).find(is_field).unwrap_or(text.len())]
}

#[cfg(test)]
impl NodeRecord {
    /// The node `n1`, with a state such as `DOWN+DRAIN`, and a reason set at second `set_at`.
    pub(crate) fn sample(state: &str, reason: &str, set_at: u64) -> Self {
        let output =
            format!("NodeName=n1\n   State={state}\n   Reason={reason} [root@{set_at}]\n\n");
        Self::parse(&output).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn free_text_stays_text() {
        let record = NodeRecord::parse(
            "NodeName=n1 Arch=x86_64 \n   Gres=nic:1,gpu:a100:2(S:0)\n   \
             State=DOWN+DRAIN+REBOOT_ISSUED ThreadsPerCore=1\n   NextState=RESUME\n   \
             BootTime=5 SlurmdStartTime=17\n   Reason=State=IDLE [x] [a@b@20]\n          more\n   \
             Comment=\"rack\" 4\n   and State=IDLE\n   Extra=1\n\n",
        );
        let expected = NodeRecord {
            name: "n1".into(),
            flags: vec![Flag::Down, Flag::Drain, Flag::RebootIssued],
            next_state: Some("RESUME".into()),
            has_gpus: true,
            slurmd_started_at: time("17"),
            reason: Reason { text: "State=IDLE [x]".into(), set_at: time("20") },
            comment: "\"rack\" 4\n   and State=IDLE".into(),
        };
        assert_eq!(record, Some(expected));
    }

    #[test]
    fn a_brief_record_keeps_its_comment_whole() {
        let record = NodeRecord::parse_brief("n1|idle+not_responding|gpu:2|a | b\n c \n").unwrap();
        assert!(record.has_gpus && record.flags == [Flag::NotResponding]);
        assert_eq!(record.comment, "a | b\n c ");
        assert_eq!(NodeRecord::parse_brief("n1|idle|(null)|(null)\n").unwrap().comment, "");
        assert_eq!(NodeRecord::parse_brief(""), None);
    }

    #[test]
    fn a_node_that_never_registered() {
        let output = "NodeName=n1\n   State=UNKNOWN\n   BootTime=None SlurmdStartTime=None\n\n";
        let expected = NodeRecord { name: "n1".into(), ..NodeRecord::default() };
        assert_eq!(NodeRecord::parse(output), Some(expected));
        assert_eq!(NodeRecord::parse("No nodes in the system\n"), None);
    }
}
