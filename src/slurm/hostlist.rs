//! Slurm's host lists, such as `gpu[001-128],rack[1-4]n[1,3]`.

use std::collections::BTreeSet;

/// Slurm's own limit on one range.
const MAX_RANGE: u64 = 65_536;
/// Ours, on a list of nodes in slurm.conf.
const MAX_NAMES: u64 = 1 << 20;

/// A host list, kept unexpanded: a short text can stand for billions of names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct HostList(Vec<Vec<Part>>);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Part {
    Text(String),
    Numbers(Vec<Range>),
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
        let mut in_brackets = false;
        let is_separator = |c| {
            in_brackets = (in_brackets || c == '[') && c != ']';
            !in_brackets && matches!(c, ',' | ' ' | '\t' | '\n')
        };
        let items = text.split(is_separator).filter(|item| !item.is_empty());
        items.map(parse_item).collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|parts| matches(parts, name))
    }

    /// For a list that may have to be walked.
    pub(crate) fn parse_bounded(text: &str) -> Result<Self, String> {
        let list = Some(Self::parse(text)?).filter(|list| list.len() <= MAX_NAMES);
        list.ok_or_else(|| format!("with more names than the limit of {MAX_NAMES}"))
    }

    /// Duplicates count. Saturates.
    pub(crate) fn len(&self) -> u64 {
        self.0.iter().map(|parts| count(parts)).fold(0, u64::saturating_add)
    }

    /// All names, in Slurm's order.
    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        self.0.iter().flat_map(|parts| (0..count(parts)).map(|index| spell(parts, index)))
    }

    pub(crate) fn nth(&self, index: usize) -> Option<String> {
        self.names().nth(index)
    }

    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        self.contains(name).then(|| self.names().position(|own| own == name))?
    }
}

fn count(parts: &[Part]) -> u64 {
    parts.iter().map(Part::len).fold(1, u64::saturating_mul)
}

/// The name at `index`. In Slurm's order the last group of numbers changes fastest, and then the
/// others from the first on.
fn spell(parts: &[Part], mut index: u64) -> String {
    let last_group = parts.len().saturating_sub(2);
    let mut pieces = vec![String::new(); parts.len()];
    for at in (last_group..parts.len()).chain(0..last_group) {
        pieces[at] = parts[at].nth(index % parts[at].len());
        index /= parts[at].len();
    }
    pieces.concat()
}

impl Part {
    fn len(&self) -> u64 {
        match self {
            Self::Text(_) => 1,
            Self::Numbers(ranges) => ranges.iter().map(Range::len).sum(),
        }
    }

    fn nth(&self, mut index: u64) -> String {
        let ranges = match self {
            Self::Text(text) => return text.clone(),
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

fn parse_item(mut item: &str) -> Result<Vec<Part>, String> {
    let mut parts = Vec::new();
    while let Some((text, rest)) = item.split_once('[') {
        let (ranges, rest) = rest.split_once(']').ok_or("in which a \"[\" is never closed")?;
        let ranges = ranges.split(',').map(Range::parse).collect::<Result<_, _>>()?;
        parts.extend([Part::Text(text.to_owned()), Part::Numbers(ranges)]);
        item = rest;
    }
    parts.push(Part::Text(item.to_owned()));
    Ok(parts)
}

/// Follows every way of splitting `name` at once, since adjacent groups can split it in many.
fn matches(parts: &[Part], name: &str) -> bool {
    let mut rests = BTreeSet::from([name]);
    for part in parts {
        rests = match part {
            Part::Text(text) => rests.iter().filter_map(|rest| rest.strip_prefix(text)).collect(),
            Part::Numbers(ranges) => rests
                .iter()
                .flat_map(|rest| {
                    let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
                    (1..=digits).map(|length| rest.split_at(length))
                })
                .filter(|(digits, _)| ranges.iter().any(|range| range.contains(digits)))
                .map(|(_, rest)| rest)
                .collect(),
        };
        if rests.is_empty() {
            return false;
        }
    }
    rests.contains("")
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
                Err(format!("in which the range {text:?} has over {MAX_RANGE} members"))
            }
            _ => Err(format!("in which {text:?} is not a number or a rising range")),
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

    fn contains(&self, digits: &str) -> bool {
        let number = digits.parse().ok();
        number.is_some_and(|n| (self.low..=self.high).contains(&n) && self.spell(n) == digits)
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
                prop_assert_eq!(list.position(name), expected.iter().position(|own| own == name));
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
    fn a_huge_product_is_matched_without_expansion() {
        let list = HostList::parse(&"[0-65535]".repeat(40)).unwrap();
        assert!(list.contains(&"1".repeat(100)));
        assert!(!list.contains(&("1".repeat(100) + "x")));
    }
}
