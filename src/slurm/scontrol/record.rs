//! A node as `scontrol show node` prints it. Times are Unix times.

use std::collections::HashMap;
use std::time::Duration;

/// For sinfo. A width of 0 is no limit, and the free text comes last.
pub(super) const BRIEF_FORMAT: &str = "NodeList:0\x1f,NodeHost:0\x1f,StateComplete:0\x1f,Gres:0\x1f,TimeStamp:0\x1f,Reason:0\x1f,Comment:0";
const BRIEF_SEPARATOR: u8 = 0x1f;
const INDENT: &str = "\n   ";
const COMMENT: &[u8] = b"\n   Comment=";

/// The parts of a node's state that matter here.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flag {
    Busy,
    /// A job has ended, and its Epilog may still be running.
    Completing,
    Down,
    /// `FAIL` sets it too.
    Drain,
    Fail,
    /// Both `DRAIN` and `FAIL`. No update sets that, since each takes the other away.
    DrainOnFail,
    NotResponding,
    InvalidRegistration,
    Maintenance,
    /// It has been given to a `slurmd -F`.
    DynamicFuture,
    /// Off, or on its way up or down, under Slurm's power saving.
    PowerCycle,
    /// Off, or on its way down.
    PoweredDown,
    /// On its way down, until `SuspendTimeout` has passed.
    PoweringDown,
    /// To be powered down once its jobs have ended.
    PowerDownRequested,
    RebootRequested,
    RebootIssued,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Reason {
    /// Its first line.
    pub(crate) text: String,
    /// Whether `text` is all of it, byte for byte.
    pub(crate) is_exact: bool,
    /// By the controller's clock.
    pub(crate) set_at: Option<Duration>,
}

/// The sizes that the controller compares at a registration, in MiB.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Sizes {
    pub(crate) real_memory: u64,
    pub(crate) tmp_disk: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Features {
    pub(crate) available: Vec<String>,
    pub(crate) active: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct NodeRecord {
    pub(crate) name: String,
    /// Its `NodeHostName`.
    pub(crate) host: String,
    /// Such as `IDLE+DRAIN`.
    pub(super) state: String,
    flags: Vec<Flag>,
    /// The state that a pending reboot is to end in.
    pub(crate) next_state: Option<String>,
    pub(crate) has_gpus: bool,
    /// `None` in a brief record.
    pub(crate) features: Option<Features>,
    pub(crate) sizes: Sizes,
    /// Of the boot in which slurmd last registered, by the controller's clock.
    pub(crate) booted_at: Option<Duration>,
    /// By the node's clock, as that was then.
    pub(crate) slurmd_started_at: Option<Duration>,
    /// By the controller's clock. `SuspendTime` counts from it.
    pub(crate) last_busy: Option<Duration>,
    /// If the record gives it, as from Slurm 26.05. `Some(None)` is no limit.
    pub(crate) suspend_time: Option<Option<Duration>>,
    /// Empty if there is none.
    pub(crate) reason: Reason,
    /// In whatever encoding the site wrote it.
    pub(crate) comment: Vec<u8>,
}

impl NodeRecord {
    /// `one_liner` is the same record as `--oneliner` prints it. Without it, the fields after a
    /// comment pass for lines of the comment.
    pub(crate) fn parse(output: &[u8], one_liner: Option<&[u8]>) -> Option<Self> {
        // Free text comes last. Splitting it off first keeps what it says from passing for a field.
        let (output, comment) = split_at_comment(output);
        let output = String::from_utf8_lossy(output);
        let (fields, reason) = output.split_once("\n   Reason=").unwrap_or((&output, ""));
        let value = |key: &str| {
            let mut lines = fields.split(INDENT);
            lines.find_map(|line| line.strip_prefix(key)?.split_whitespace().next())
        };
        let word = |key: &str| fields.split_whitespace().find_map(|word| word.strip_prefix(key));
        let number = |key: &str| {
            fields.split_whitespace().find_map(|word| word.strip_prefix(key)?.parse().ok())
        };
        let list = |key| {
            let names = value(key).filter(|list| *list != "(null)").into_iter();
            names.flat_map(|list| list.split(',')).map(Into::into).collect()
        };
        let state = value("State=")?.to_owned();
        let mut flags = flags(&state);
        // A controller that has restarted shows UNKNOWN until the node answers, jobs or not.
        flags.extend(number("CPUAlloc=").filter(|cpus| *cpus > 0).map(|_| Flag::Busy));
        Some(Self {
            name: value("NodeName=")?.to_owned(),
            host: word("NodeHostName=").unwrap_or_default().to_owned(),
            state,
            flags,
            next_state: value("NextState=").map(Into::into),
            has_gpus: value("Gres=").is_some_and(has_gpus),
            features: fields.contains("AvailableFeatures=").then(|| Features {
                available: list("AvailableFeatures="),
                active: list("ActiveFeatures="),
            }),
            sizes: Sizes {
                real_memory: number("RealMemory=").unwrap_or(0),
                tmp_disk: number("TmpDisk=").unwrap_or(0),
            },
            booted_at: word("BootTime=").and_then(time),
            slurmd_started_at: word("SlurmdStartTime=").and_then(time),
            last_busy: word("LastBusyTime=").and_then(time),
            suspend_time: word("SuspendTime=").map(time),
            reason: parse_reason(reason),
            comment: one_liner.map_or(comment, |line| before_later_fields(comment, line)).to_vec(),
        })
    }

    pub(crate) fn parse_all(output: &[u8]) -> Vec<Self> {
        records(output, b"\n\n").filter_map(|record| Self::parse(record, None)).collect()
    }

    /// `one_liners` are the same records as `--oneliner` prints them. One that is not there is left out.
    pub(crate) fn parse_all_exactly(output: &[u8], one_liners: &[u8]) -> Vec<Self> {
        fn name(record: &[u8]) -> Option<&[u8]> {
            record.split(u8::is_ascii_whitespace).next()
        }
        let lines: HashMap<_, _> =
            records(one_liners, b"\n").map(|record| (name(record), record)).collect();
        records(output, b"\n\n")
            .filter_map(|record| Self::parse(record, Some(lines.get(&name(record))?)))
            .collect()
    }

    /// Whether [`parse`](Self::parse) needs the one-liner to tell where the comment ends.
    pub(super) fn is_ambiguous(output: &[u8]) -> bool {
        split_at_comment(output).1.contains(&b'\n')
    }

    /// Reads what sinfo prints in [`BRIEF_FORMAT`], which lacks what a registration leaves, and the
    /// next state.
    pub(crate) fn parse_brief(output: &[u8]) -> Option<Self> {
        let mut fields = output.strip_suffix(b"\n")?.splitn(7, |byte| *byte == BRIEF_SEPARATOR);
        let mut text = || fields.next().map(String::from_utf8_lossy);
        let (name, host, state) = (text()?, text()?, text()?.to_ascii_uppercase());
        let (gres, set_at, reason) = (text()?, text()?, text()?);
        let reason = time(&set_at).map(|at| Reason::new(&reason, Some(at)));
        Some(Self {
            name: name.into_owned(),
            host: host.into_owned(),
            flags: flags(&state),
            state,
            has_gpus: has_gpus(&gres),
            reason: reason.unwrap_or_default(),
            comment: Some(fields.next()?)
                .filter(|comment| *comment != b"(null)")
                .unwrap_or(b"")
                .to_vec(),
            ..Self::default()
        })
    }

    pub(crate) fn is(&self, flag: Flag) -> bool {
        self.flags.contains(&flag)
    }

    pub(crate) fn clear(&mut self, flags: &[Flag]) {
        self.flags.retain(|flag| !flags.contains(flag));
    }

    pub(crate) fn is_out_of_service(&self) -> bool {
        self.is(Flag::Down) || self.is(Flag::Drain)
    }

    pub(crate) fn awaits_reboot(&self) -> bool {
        self.is(Flag::RebootRequested) || self.is(Flag::RebootIssued)
    }
}

impl Reason {
    fn new(whole: &str, set_at: Option<Duration>) -> Self {
        Self {
            text: whole.lines().next().unwrap_or_default().to_owned(),
            is_exact: !whole.contains(['\n', char::REPLACEMENT_CHARACTER]),
            set_at,
        }
    }
}

/// The controller's time, from the line `... data as of TIME` that heads a list.
pub(super) fn time_of_heading(heading: &[u8]) -> Option<Duration> {
    let heading = String::from_utf8_lossy(heading);
    time(heading.split_once(" as of ")?.1.split([',', '\n']).next()?)
}

/// Each with its ending.
fn records<'a>(output: &'a [u8], ending: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let is_start = move |at: &usize| {
        output[*at] == b'N'
            && output[*at..].starts_with(b"NodeName=")
            && output[..*at].ends_with(ending)
    };
    let mut start = 0;
    let ends = (0..output.len()).filter(is_start).chain([output.len()]);
    ends.map(move |end| &output[std::mem::replace(&mut start, end)..end])
}

fn has_gpus(gres: &str) -> bool {
    gres.split(',').any(|item| item.starts_with("gpu"))
}

fn flags(state: &str) -> Vec<Flag> {
    let flags_of = |word: &str| match word.trim_end_matches(|c: char| c.is_ascii_punctuation()) {
        "ALLOCATED" | "MIXED" => &[Flag::Busy][..],
        "COMPLETING" => &[Flag::Completing],
        "DOWN" => &[Flag::Down],
        "DRAIN" => &[Flag::Drain],
        "FAIL" => &[Flag::Drain, Flag::Fail],
        "NOT_RESPONDING" => &[Flag::NotResponding],
        "INVALID_REG" => &[Flag::InvalidRegistration],
        "MAINTENANCE" => &[Flag::Maintenance],
        "DYNAMIC_FUTURE" => &[Flag::DynamicFuture],
        "POWERING_UP" => &[Flag::PowerCycle],
        "POWERING_DOWN" => &[Flag::PowerCycle, Flag::PoweredDown, Flag::PoweringDown],
        "POWERED_DOWN" => &[Flag::PowerCycle, Flag::PoweredDown],
        "POWER_DOWN" => &[Flag::PowerDownRequested],
        "REBOOT_REQUESTED" => &[Flag::RebootRequested],
        "REBOOT_ISSUED" => &[Flag::RebootIssued],
        _ => &[],
    };
    let mut flags: Vec<_> = state.split('+').flat_map(flags_of).copied().collect();
    let drains = flags.iter().filter(|flag| **flag == Flag::Drain).count();
    flags.extend((drains > 1).then_some(Flag::DrainOnFail));
    flags
}

/// Times are added to each other, so one that no clock shows is refused.
fn time(seconds: &str) -> Option<Duration> {
    const LAST: u64 = 1 << 40;
    seconds.parse().ok().filter(|seconds| *seconds <= LAST).map(Duration::from_secs)
}

/// Reads `text [user@time]`, and what follows that line.
fn parse_reason(text: &str) -> Reason {
    const MORE_OF_IT: &str = "          ";
    let (line, later) = text.split_once('\n').unwrap_or((text, ""));
    let stamped = || {
        let (text, stamp) = line.strip_suffix(']')?.rsplit_once(" [")?;
        Some(Reason::new(text, Some(time(stamp.rsplit_once('@')?.1)?)))
    };
    let reason = stamped().unwrap_or_else(|| Reason::new(line, None));
    Reason { is_exact: reason.is_exact && !later.starts_with(MORE_OF_IT), ..reason }
}

/// What comes before the comment, and all from its first byte on.
fn split_at_comment(output: &[u8]) -> (&[u8], &[u8]) {
    let output = output.strip_suffix(b"\n\n").unwrap_or(output);
    let start = output.windows(COMMENT.len()).position(|window| window == COMMENT);
    start.map_or((output, b""), |at| (&output[..at], &output[at + COMMENT.len()..]))
}

/// Both forms print a comment as it is, and differ only in what they put between two fields.
fn before_later_fields<'a>(text: &'a [u8], one_liner: &[u8]) -> &'a [u8] {
    const KEY: &[u8] = b" Comment=";
    let one_liner = one_liner.strip_suffix(b"\n").unwrap_or(one_liner);
    let tails = (0..one_liner.len()).filter_map(|at| one_liner[at..].strip_prefix(KEY));
    let lengths = tails.map(|tail| tail.iter().zip(text).take_while(|(a, b)| a == b).count());
    let is_an_end = |at: &usize| *at == text.len() || text[*at..].starts_with(INDENT.as_bytes());
    &text[..lengths.filter(is_an_end).max().unwrap_or(text.len())]
}

#[cfg(test)]
impl NodeRecord {
    /// The node `n1`, with a state such as `DOWN+DRAIN`, and a reason set at second `set_at`.
    pub(crate) fn sample(state: &str, reason: &str, set_at: u64) -> Self {
        let set_at = (!reason.is_empty()).then(|| Duration::from_secs(set_at));
        let reason = Reason::new(reason, set_at);
        Self {
            name: "n1".into(),
            state: state.into(),
            flags: flags(state),
            reason,
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Prints the fields in both of Slurm's forms, and reads them.
    fn parse(fields: &[&[u8]]) -> Option<NodeRecord> {
        let output = [fields.join(INDENT.as_bytes()), b"\n\n".to_vec()].concat();
        NodeRecord::parse(&output, Some(&[fields.join(&b' '), b"\n".to_vec()].concat()))
    }

    #[test]
    fn free_text_stays_text() {
        let record = parse(&[
            b"NodeName=n1 Arch=x86_64 ",
            b"AvailableFeatures=ib,rack4",
            b"ActiveFeatures=(null)",
            b"Gres=nic:1,gpu:a100:2(S:0)",
            b"NodeAddr=192.0.2.11 NodeHostName=h1",
            b"RealMemory=64 AllocMem=0",
            b"State=DOWN+DRAIN+REBOOT_ISSUED ThreadsPerCore=1 TmpDisk=9",
            b"NextState=RESUME",
            b"BootTime=5 SlurmdStartTime=17",
            b"LastBusyTime=18 SuspendTime=INFINITE",
            b"Reason=State=IDLE Comment=x [x] [a@b@20]",
            b"       more",
            b"Comment=\"rack\" 4\n   and State=IDLE",
            b"Extra=1",
        ]);
        let text = "State=IDLE Comment=x [x]".into();
        let expected = NodeRecord {
            name: "n1".into(),
            host: "h1".into(),
            state: "DOWN+DRAIN+REBOOT_ISSUED".into(),
            flags: vec![Flag::Down, Flag::Drain, Flag::RebootIssued],
            next_state: Some("RESUME".into()),
            has_gpus: true,
            features: Some(Features {
                available: vec!["ib".into(), "rack4".into()],
                active: vec![],
            }),
            sizes: Sizes { real_memory: 64, tmp_disk: 9 },
            booted_at: time("5"),
            slurmd_started_at: time("17"),
            last_busy: time("18"),
            suspend_time: Some(None),
            reason: Reason { text, is_exact: false, set_at: time("20") },
            comment: b"\"rack\" 4\n   and State=IDLE".into(),
        };
        assert_eq!(record, Some(expected));
    }

    #[test]
    fn a_comment_is_read_byte_for_byte_whatever_follows_it() {
        let comments: [&[u8]; 5] =
            [b"caf\xe9", b"a\n   Owner=x", b"a\n   Extra=1", b"a\n\n", b" Comment=a\n   Comment="];
        for comment in comments {
            let field = [b"Comment=", comment].concat();
            let fields: [&[u8]; 4] = [b"NodeName=n1", b"State=IDLE", &field, b"NewField=1"];
            assert_eq!(parse(&fields).unwrap().comment, comment);
            assert_eq!(parse(&fields[..3]).unwrap().comment, comment);
        }
    }

    #[test]
    fn a_brief_record_keeps_its_comment_whole() {
        let parse = |line: &str| NodeRecord::parse_brief(line.replace('~', "\x1f").as_bytes());
        let record = parse("n1~h1~idle+not_responding~gpu:2~Unknown~none~a | b\n c \n").unwrap();
        assert!(record.has_gpus && record.host == "h1" && record.flags == [Flag::NotResponding]);
        assert_eq!((&*record.reason.text, &*record.comment), ("", &b"a | b\n c "[..]));
        let record = parse("n1~h1~idle+drain~(null)~20~none~(null)\n").unwrap();
        assert_eq!((&*record.reason.text, &*record.comment), ("none", &b""[..]));
        assert_eq!(parse(""), None);
    }

    #[test]
    fn a_node_that_never_registered() {
        let record =
            parse(&[b"NodeName=n1", b"State=UNKNOWN", b"BootTime=None SlurmdStartTime=None"]);
        assert_eq!(record, Some(NodeRecord::sample("UNKNOWN", "", 0)));
        assert_eq!(parse(&[b"No nodes in the system"]), None);
    }

    #[test]
    fn a_time_that_would_overflow_a_sum_is_none() {
        let never = u64::MAX;
        let [times, reason] = [format!("BootTime={never}"), format!("Reason=a [b@{never}]")];
        let record =
            parse(&[b"NodeName=n1", b"State=DOWN", times.as_bytes(), reason.as_bytes()]).unwrap();
        assert_eq!((record.booted_at, record.reason.set_at), (None, None));
    }

    #[test]
    fn a_job_shows_even_in_an_unknown_state() {
        let is_busy =
            |cpus| parse(&[b"NodeName=n1", cpus, b"State=UNKNOWN"]).unwrap().is(Flag::Busy);
        assert!(is_busy(b"CPUAlloc=1 CPUTot=2") && !is_busy(b"CPUAlloc=0 CPUTot=2"));
    }

    #[test]
    fn a_heading_gives_the_controllers_time() {
        assert_eq!(time_of_heading(b"Node data as of 17, record count 1\n"), time("17"));
        assert_eq!(time_of_heading(b"Configuration data as of 17\nA = b, c\n"), time("17"));
    }
}
