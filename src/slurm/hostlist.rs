//! Slurm's host lists, such as `gpu[001-128],rack[1-4]n[1,3]`.

use std::collections::{BTreeMap, BTreeSet};

use crate::text::quoted;

/// Slurm's own limit on one range.
const MAX_RANGE: u64 = 65_536;
/// Ours, on a list of nodes in slurm.conf.
const MAX_NAMES: u64 = 1 << 20;
/// Ours, on all its names together: as many names as that, of the length that Linux allows a host.
pub(super) const MAX_TOTAL_BYTES: u64 = MAX_NAMES * 64;
/// That of DNS.
pub(super) const MAX_NAME_BYTES: u64 = 255;
/// A list may also be one of device files.
const MAX_PATH_BYTES: u64 = 4096;

/// A host list, kept unexpanded: a short text can stand for billions of names.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct HostList(Vec<Vec<Part>>);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Part {
    Text(String),
    Numbers(Vec<Range>),
    /// `*`, in a pattern.
    AnyText,
    /// `?`, in a pattern.
    AnyCharacter,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Range {
    low: u64,
    high: u64,
    /// Numbers are padded with zeroes to the width in which `low` was written.
    width: usize,
}

impl HostList {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        Self::parse_within(text, MAX_PATH_BYTES)
    }

    fn parse_within(text: &str, max_bytes: u64) -> Result<Self, String> {
        items(text).map(|item| parse_item(item, max_bytes)).collect::<Result<_, _>>().map(Self)
    }

    /// One item, in which `*` and `?` stand for any text and any character. With those, only
    /// [`contains`](Self::contains) means anything.
    pub(super) fn pattern(item: &str) -> Result<Self, String> {
        let mut parts = Vec::new();
        for part in parse_item(item, MAX_NAME_BYTES)? {
            let Part::Text(text) = part else {
                parts.push(part);
                continue;
            };
            for piece in text.split_inclusive(['*', '?']) {
                let plain = piece.trim_end_matches(['*', '?']);
                parts.push(Part::Text(plain.to_owned()));
                parts.extend(piece.ends_with('*').then_some(Part::AnyText));
                parts.extend(piece.ends_with('?').then_some(Part::AnyCharacter));
            }
            parts.extend(text.is_empty().then_some(Part::Text(text)));
        }
        Ok(Self(vec![parts]))
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|parts| locate(parts, name).is_some())
    }

    /// For a list of nodes.
    pub(crate) fn parse_bounded(text: &str) -> Result<Self, String> {
        let list = Self::parse_within(text, MAX_NAME_BYTES)?;
        if list.len() > MAX_NAMES {
            return Err(format!("with more names than the limit of {MAX_NAMES}"));
        }
        if list.0.iter().map(|parts| count(parts) * longest(parts)).sum::<u64>() > MAX_TOTAL_BYTES {
            let limit = MAX_TOTAL_BYTES >> 20;
            return Err(format!("whose names together are longer than the limit of {limit} MiB"));
        }
        Ok(list)
    }

    /// Duplicates count. Saturates.
    pub(crate) fn len(&self) -> u64 {
        self.0.iter().map(|parts| count(parts)).fold(0, u64::saturating_add)
    }

    /// All names, in Slurm's order.
    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        self.0.iter().flat_map(|parts| (0..count(parts)).map(|index| spell(parts, index)))
    }

    pub(crate) fn nth(&self, mut index: u64) -> Option<String> {
        for parts in &self.0 {
            match index.checked_sub(count(parts)) {
                Some(rest) => index = rest,
                None => return Some(spell(parts, index)),
            }
        }
        None
    }

    /// Where the name first occurs.
    pub(crate) fn position(&self, name: &str) -> Option<u64> {
        let mut before: u64 = 0;
        for parts in &self.0 {
            if let Some(index) = locate(parts, name) {
                return Some(before.saturating_add(index));
            }
            before = before.saturating_add(count(parts));
        }
        None
    }
}

pub(super) fn items(text: &str) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    let is_separator = move |c| {
        in_brackets = (in_brackets || c == '[') && c != ']';
        !in_brackets && matches!(c, ',' | ' ' | '\t' | '\r' | '\n')
    };
    text.split(is_separator).filter(|item| !item.is_empty())
}

/// The names as a host list, in order, with runs of final numbers as ranges.
pub(crate) fn compress<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut groups: BTreeMap<&str, BTreeSet<(usize, u64)>> = BTreeMap::new();
    let mut items = BTreeSet::new();
    for name in names {
        let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
        match name[prefix.len()..].parse::<u32>() {
            Ok(number) => {
                groups.entry(prefix).or_default().insert((name.len() - prefix.len(), number.into()))
            }
            Err(_) => items.insert(name.to_owned()),
        };
    }
    for (prefix, numbers) in groups {
        let mut ranges: Vec<Range> = Vec::new();
        for &(width, number) in &numbers {
            let goes_on = |last: &&mut Range| {
                number == last.high + 1
                    && last.spell(number).len() == width
                    && last.len() < MAX_RANGE
            };
            match ranges.last_mut().filter(goes_on) {
                Some(last) => last.high = number,
                None => ranges.push(Range { low: number, high: number, width }),
            }
        }
        let spelt = ranges.iter().map(|range| match range.len() {
            1 => range.spell(range.low),
            _ => format!("{}-{}", range.spell(range.low), range.spell(range.high)),
        });
        let spelt = spelt.collect::<Vec<_>>().join(",");
        items.insert(if numbers.len() == 1 {
            format!("{prefix}{spelt}")
        } else {
            format!("{prefix}[{spelt}]")
        });
    }
    Vec::from_iter(items).join(",")
}

fn count(parts: &[Part]) -> u64 {
    parts.iter().map(Part::len).fold(1, u64::saturating_mul)
}

/// The length of the longest name.
fn longest(parts: &[Part]) -> u64 {
    let digits =
        |range: &Range| range.width.max(range.high.checked_ilog10().unwrap_or(0) as usize + 1);
    let bytes = parts.iter().map(|part| match part {
        Part::Text(text) => text.len(),
        Part::Numbers(ranges) => ranges.iter().map(digits).max().unwrap_or(0),
        Part::AnyText | Part::AnyCharacter => 1,
    });
    bytes.sum::<usize>() as u64
}

/// The places of the parts, from the one that changes fastest. In Slurm's order that is the last
/// group of numbers, and then the others from the first on.
fn by_speed(parts: &[Part]) -> impl Iterator<Item = usize> {
    let last_group = parts.len().saturating_sub(2);
    (last_group..parts.len()).chain(0..last_group)
}

fn spell(parts: &[Part], mut index: u64) -> String {
    let mut pieces = vec![String::new(); parts.len()];
    for at in by_speed(parts) {
        pieces[at] = parts[at].nth(index % parts[at].len());
        index /= parts[at].len();
    }
    pieces.concat()
}

impl Part {
    fn len(&self) -> u64 {
        match self {
            Self::Text(_) | Self::AnyText | Self::AnyCharacter => 1,
            Self::Numbers(ranges) => ranges.iter().map(Range::len).sum(),
        }
    }

    /// Each of its members that `text` starts with: its index, and the rest of the text.
    fn starts_of<'a>(&self, text: &'a str) -> Vec<(u64, &'a str)> {
        let ranges = match self {
            Self::Text(start) => {
                return Vec::from_iter(text.strip_prefix(start).map(|rest| (0, rest)));
            }
            Self::AnyText => {
                let rests = (0..=text.len()).filter_map(|at| text.get(at..));
                return rests.map(|rest| (0, rest)).collect();
            }
            Self::AnyCharacter => {
                return Vec::from_iter(text.strip_prefix(|_: char| true).map(|rest| (0, rest)));
            }
            Self::Numbers(ranges) => ranges,
        };
        let index_of = |digits: &str| {
            let mut before = 0;
            ranges.iter().find_map(|range| {
                let index = range.position(digits).map(|within| before + within);
                before += range.len();
                index
            })
        };
        let splits =
            (1..=text.bytes().take_while(u8::is_ascii_digit).count()).map(|n| text.split_at(n));
        splits.filter_map(|(digits, rest)| Some((index_of(digits)?, rest))).collect()
    }

    fn nth(&self, mut index: u64) -> String {
        let ranges = match self {
            Self::Text(text) => return text.clone(),
            Self::AnyText | Self::AnyCharacter => return String::new(),
            Self::Numbers(ranges) => ranges,
        };
        for range in ranges {
            match index.checked_sub(range.len()) {
                Some(rest) => index = rest,
                None => return range.spell(range.low + index),
            }
        }
        String::new()
    }
}

fn parse_item(mut item: &str, max_bytes: u64) -> Result<Vec<Part>, String> {
    let mut parts = Vec::new();
    while let Some((text, rest)) = item.split_once('[') {
        let (ranges, rest) = rest.split_once(']').ok_or("in which a \"[\" is never closed")?;
        let ranges = ranges.split(',').map(Range::parse).collect::<Result<_, _>>()?;
        parts.extend([Part::Text(text.to_owned()), Part::Numbers(ranges)]);
        item = rest;
    }
    parts.push(Part::Text(item.to_owned()));
    match longest(&parts) > max_bytes {
        true => Err(format!("in which a name is longer than the limit of {max_bytes} bytes")),
        false => Ok(parts),
    }
}

/// The least index that spells `name`. Follows every way of splitting it at once, since adjacent
/// groups can split it in many.
fn locate(parts: &[Part], name: &str) -> Option<u64> {
    let (mut strides, mut stride) = (vec![0; parts.len()], 1u64);
    for at in by_speed(parts) {
        (strides[at], stride) = (stride, stride.saturating_mul(parts[at].len()));
    }
    let mut rests = BTreeMap::from([(name, 0u64)]);
    for (part, stride) in parts.iter().zip(strides) {
        let mut next = BTreeMap::new();
        for (rest, so_far) in rests {
            for (within, after) in part.starts_of(rest) {
                let index = so_far.saturating_add(within.saturating_mul(stride));
                next.entry(after).and_modify(|least| *least = index.min(*least)).or_insert(index);
            }
        }
        rests = Some(next).filter(|next| !next.is_empty())?;
    }
    rests.get("").copied()
}

impl Range {
    fn parse(text: &str) -> Result<Self, String> {
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        let number = |digits: &str| digits.trim_start().parse::<u64>().ok();
        let width = low.len();
        match (number(low), number(high)) {
            (Some(low), Some(high)) if low <= high && high - low < MAX_RANGE => {
                Ok(Self { low, high, width })
            }
            (Some(low), Some(high)) if low <= high => {
                Err(format!("in which the range {} has over {MAX_RANGE} members", quoted(text)))
            }
            _ => Err(format!("in which {} is not a number or a rising range", quoted(text))),
        }
    }

    fn len(&self) -> u64 {
        self.high - self.low + 1
    }

    fn spell(&self, number: u64) -> String {
        // Not a format width, which cannot exceed 65535.
        let digits = number.to_string();
        "0".repeat(self.width.saturating_sub(digits.len())) + &digits
    }

    fn position(&self, digits: &str) -> Option<u64> {
        let is_own = |n: &u64| (self.low..=self.high).contains(n) && self.spell(*n) == digits;
        digits.parse().ok().filter(is_own).map(|number| number - self.low)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// A group in brackets, and the numbers that it stands for.
    fn group() -> impl Strategy<Value = (String, Vec<String>)> {
        prop::collection::vec((0..120u64, 0..4u64, 0..5usize), 1..3).prop_map(|ranges| {
            let written =
                ranges.iter().map(|(low, more, width)| format!("{low:0width$}-{}", low + more));
            let numbers = ranges.iter().flat_map(|&(low, more, width)| {
                (low..=low + more).map(move |n| format!("{n:0width$}"))
            });
            (format!("[{}]", written.collect::<Vec<_>>().join(",")), numbers.collect())
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(6817), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn a_list_has_exactly_the_names_of_its_product(
            (first, second) in (group(), group()),
            between in "[a-z0-9-]{0,2}",
            stranger in "n[0-9]{1,3}[a-z]?[0-9]{1,3}",
        ) {
            let list = HostList::parse(&format!("n{}{between}{},login", first.0, second.0)).unwrap();
            let pairs = first.1.iter().flat_map(|a| second.1.iter().map(move |b| (a, b)));
            let mut expected: Vec<_> = pairs.map(|(a, b)| format!("n{a}{between}{b}")).collect();
            expected.push("login".to_owned());
            prop_assert_eq!(&list.names().collect::<Vec<_>>(), &expected);
            prop_assert_eq!(list.len(), expected.len() as u64);
            for name in expected.iter().step_by(7).chain([&stranger]) {
                let index = expected.iter().position(|other| other == name).map(|at| at as u64);
                prop_assert_eq!(list.position(name), index);
                prop_assert_eq!(index.and_then(|at| list.nth(at)), index.map(|_| name.clone()));
                prop_assert_eq!(list.contains(name), expected.contains(name));
            }
        }

        #[test]
        fn any_text_is_refused_or_contains_its_own_names(text in "[n0-9,\\[\\] -]{0,16}") {
            if let Ok(list) = HostList::parse(&text) {
                prop_assert!(list.names().take(50).all(|name| list.contains(&name)));
            }
        }
    }

    #[test]
    fn membership_respects_padding_groups_and_suffixes() {
        let list = HostList::parse("gpu[001-128], login r[1-2]n[8-10,15]-ib,[1-12][1-2]").unwrap();
        for name in ["gpu001", "gpu128", "login", "r2n10-ib", "r1n15-ib", "11", "112"] {
            assert!(list.contains(name), "{name}");
        }
        for name in ["gpu1", "gpu129", "gpu0001", "Login", "r1n08-ib", "r1n8", "113", ""] {
            assert!(!list.contains(name), "{name}");
        }
    }

    #[test]
    fn malformed_lists_are_refused() {
        for text in ["n[1-3", "n[3-1]", "n[a-c]", "n[]", "n[1,,2]", "n[0-65536]"] {
            assert!(HostList::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_list_of_overlong_names_is_refused_before_it_is_spelt_out() {
        let million = |prefix: usize| format!("{}[0-999][0-999]", "n".repeat(prefix));
        let padded = format!("n[{}-9]", "0".repeat(20_000));
        for text in [million(20_000), padded] {
            for parse in [HostList::parse, HostList::parse_bounded, HostList::pattern] {
                assert!(parse(&text).unwrap_err().contains("a name is longer than the limit"));
            }
        }
        assert!(HostList::parse_bounded(&million(200)).unwrap_err().ends_with("limit of 64 MiB"));
        assert_eq!(HostList::parse_bounded(&million(58)).unwrap().len(), 1_000_000);
    }

    #[test]
    fn a_huge_product_is_matched_without_expansion() {
        let list = HostList::parse(&"[0-65535]".repeat(40)).unwrap();
        assert!(list.contains(&"1".repeat(100)));
        assert!(!list.contains(&("1".repeat(100) + "x")));
    }

    #[test]
    fn compressed_names_expand_to_the_same() {
        let names = ["n10", "n9", "n8", "n01", "n02", "login", "gpu099", "gpu100", "r1n3", "n12"];
        let list = compress(names);
        assert_eq!(list, "gpu[099-100],login,n[8-9,01-02,10,12],r1n3");
        let expanded: BTreeSet<_> = HostList::parse(&list).unwrap().names().collect();
        assert_eq!(expanded, names.map(String::from).into());
        assert_eq!(compress(["n10", "n9", "n11"]), "n[9-11]");
    }
}
