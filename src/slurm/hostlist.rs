//! Slurm's host lists, such as `gpu[001-128],rack[1-4]n[1,3]`.

use std::collections::BTreeSet;

/// Slurm's own limit on one range.
const MAX_RANGE: u64 = 65_536;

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
    use super::*;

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
