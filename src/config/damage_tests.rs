//! Files that are broken at random.

use proptest::prelude::*;
use proptest::sample::{Index, subsequence};
use proptest::test_runner::RngSeed;

use super::lenient_tests::{contents, copies_of, read, sources};
use super::*;
use crate::gate::plan::Plan;

const KEYS: [&str; 8] = [
    "timeout = \"10m\"\n",
    "on_timeout = 'hold' # until it is ready\n",
    "watch = \"drain\"\n",
    "auto = true\n",
    "resume_reasons = [\n  \"Not responding\",\n  \"a=b [c]\",\n]\n",
    "only = [\"rdma\", \"mount\", \"gres\", \"command\", \"network\", \"home\"]\n",
    "watch_grace = 5\n",
    "health_program = [\"sh\", \"-c\", \"\"\"\nauto=false\nwatch='boot'\n\"\"\"]\n",
];
const HOME: &str = "[[mount]]\nname = \"home\"\npath = \"/home\"\n";
const TABLES: [&str; 10] = [
    "[[rdma]]\nports = 8\nmin_rate = 400\nnodes = \"gpu[01-16]\"\n",
    "[[rdma]] # The spare rail.\nwatch = \"report\"\ntimeout = 2\nlink_layer = 'ethernet'\n",
    "[[mount]]\npath = \"/scratch\"\nrequired = false\npartition = [\"gpu\", \"mpi\"]\n",
    "[[gres]]\nwatch = \"report\"\nrequired = false\nnodes = \"\"\"\nn1\nn[2-4]\n\"\"\"\n",
    "[[override]]\nauto = false\nwatch = \"boot\"\nnodes = \"login*\"\n",
    "[[override]]\npartition = \"gpu\"\non_timeout = \"proceed\"\ntimeout = \"15m\"\n",
    "[[command]]\nrun = [\"sh\", \"-c\", \"\"\"\n[ -e /a ] || exit\n[[ -e /b ]]\ntimeout=1\n\"\"\"]\nnodes = 'c*'\n",
    "[[command]]\nrun = [\n  \"sh\",\n  \"-c\",\n  \"\"\"\necho \"a\"\n\"\"\",\n]\nwatch = false\n",
    "[[network]]\ninterface = \"ib[01]\"\nnodes = [\n  \"gpu\",\n  \"node\",\n]\n",
    "[[network]]\nname = 'eth'\nsettle = \"2s\"\ninterface = 'eth0'\n",
];

#[derive(Debug, Clone, Copy)]
enum Slip {
    Replace(u8),
    Insert(u8),
    Delete,
    Swap,
    CutLine,
    CutRestOfLine,
    DropBracketOrQuote,
    DropAllBracketsAndQuotes,
}

fn slip() -> impl Strategy<Value = Slip> {
    let byte = || prop::sample::select(&b"ax1 .,=#\"'[]{}\\\n\r\0\xff\xe9"[..]);
    let plain = &[
        Slip::Delete,
        Slip::Swap,
        Slip::CutLine,
        Slip::CutRestOfLine,
        Slip::DropBracketOrQuote,
        Slip::DropAllBracketsAndQuotes,
    ][..];
    prop_oneof![1 => byte().prop_map(Slip::Replace), 1 => byte().prop_map(Slip::Insert), 3 => prop::sample::select(plain)]
}

/// The last byte, which ends the last line, stays.
fn damaged(part: &str, slip: Slip, place: Index) -> Vec<u8> {
    let (mut bytes, at) = (Vec::from(part), place.index(part.len() - 1));
    let start = part[..at].rfind('\n').map_or(0, |end| end + 1);
    let end = at + part[at..].find('\n').unwrap();
    let is_mark = |byte: &u8| b"[]\"'".contains(byte);
    match slip {
        Slip::Replace(byte) => bytes[at] = byte,
        Slip::Insert(byte) => bytes.insert(at, byte),
        Slip::Delete => drop(bytes.remove(at)),
        Slip::Swap => bytes.swap(at, at.saturating_sub(1)),
        Slip::CutLine => drop(bytes.drain(start..=end)),
        Slip::CutRestOfLine => drop(bytes.drain(at..end)),
        Slip::DropBracketOrQuote => {
            if let Some(next) = bytes[at..].iter().position(is_mark) {
                bytes.remove(at + next);
            }
        }
        Slip::DropAllBracketsAndQuotes => {
            drop(bytes.splice(start..end, part[start..end].bytes().filter(|byte| !is_mark(byte))));
        }
    }
    bytes
}

/// The keys and then the tables of two files.
fn files() -> impl Strategy<Value = [Vec<&'static str>; 2]> {
    let some = |all: &'static [&'static str]| subsequence(all, 2..=all.len()).prop_shuffle();
    (some(&KEYS), some(&TABLES), any::<[Index; 2]>()).prop_map(
        |(keys, tables, [at_key, at_table])| {
            let keys = keys.split_at(at_key.index(keys.len() + 1));
            let tables = tables.split_at(at_table.index(tables.len()));
            [[keys.0, &[HOME], tables.0].concat(), [keys.1, tables.1].concat()]
        },
    )
}

fn contents_of(part: &str) -> Vec<String> {
    contents(&Config::from_toml(part).unwrap())
}

/// The part that is damaged, and those that can no longer be told from it.
fn at_risk<'a>(file: &[&'a str], at: usize, bytes: &[u8]) -> Vec<&'a str> {
    let (part, before, text) = (file[at], &file[..at], String::from_utf8_lossy(bytes));
    let is_key = |part: &&str| !part.starts_with('[');
    let line = text.lines().next().unwrap_or_default();
    let has_heading = line.starts_with("[[") && !line.contains(['=', ',', '"', '\''])
        || part.starts_with("[[") && {
            let kind = part[2..].split(']').next().unwrap();
            line.trim_matches(['[', ']']) == kind && line != kind
        };
    let mut parts = vec![part];
    match before.last() {
        // A string that does not end may have any of the later keys in it.
        _ if is_key(&part) && (part.contains("\"\"\"") || text.contains("\"\"\"")) => {
            parts.extend(file[at..].iter().copied().filter(is_key));
        }
        _ if is_key(&part) || has_heading => {}
        // Without its heading, it runs on from what is above it.
        Some(last) if is_key(last) => parts.extend(before.iter().filter(|key| {
            let is_for_some = part.contains("nodes") || part.contains("partition");
            is_for_some || key.starts_with("timeout") || key.starts_with("watch =")
        })),
        last => parts.extend(last),
    }
    parts
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000, rng_seed: RngSeed::Fixed(6818), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_broken_file_loses_only_what_is_broken_and_with_a_good_copy_nothing(
        files in files(),
        slips in [(slip(), any::<[Index; 2]>()), (slip(), any::<[Index; 2]>())],
        gap in prop::sample::select(&["", "\n", "\n# A comment.\n"][..]),
    ) {
        let good = files.each_ref().map(|parts| parts.join(gap).into_bytes());
        let (whole, copies) = (read(&good, &Copies::default()), copies_of(&good));
        prop_assert_eq!(&whole.faults, &[""; 0]);
        let (mut broken, mut may_go) = (good.clone(), contents_of(KEYS[5]));
        for (index, (slip, [part, place])) in slips.into_iter().enumerate() {
            let (file, mut alone) = (&files[index], good.clone());
            let at = part.index(file.len());
            let mut parts = Vec::from_iter(file.iter().map(|part| Vec::from(*part)));
            parts[at] = damaged(file[at], slip, place);
            alone[index] = parts.join(gap.as_bytes());
            // A slip that leaves a good file is an edit.
            if Config::from_files(sources(&alone)).and_then(|config| Plan::validate(&config)).is_err() {
                may_go.extend(at_risk(file, at, &parts[at]).into_iter().flat_map(contents_of));
                broken[index] = alone[index].clone();
            }
        }
        let shown = broken.each_ref().map(|bytes| String::from_utf8_lossy(bytes)).join("\n-----\n");

        let kept = read(&broken, &copies);
        prop_assert_eq!(contents(&kept), contents(&whole), "{}", shown);
        prop_assert_eq!(kept.faults.is_empty(), broken == good);

        let salvaged = read(&broken, &Copies::default());
        prop_assert_eq!(salvaged.faults.is_empty(), broken == good);
        let (before, after) = (contents(&whole), contents(&salvaged));
        for lost in before.iter().filter(|part| !after.contains(part)) {
            prop_assert!(may_go.contains(lost), "lost {}:\n{}", lost, shown);
        }
        // With its name mistyped, that table is good, and `only` is what is broken.
        let is_renamed = |part: &str| part.starts_with("mount(") && part.contains("path=/home");
        for new in after.iter().filter(|part| !before.contains(part)) {
            prop_assert!(is_renamed(new), "misread {}:\n{}", new, shown);
        }
    }
}
