//! Reads the checks out of a cause: `NAME1, NAME2: MESSAGE1; NAME2: MESSAGE2`. Pure.

use std::collections::BTreeMap;

/// Ends a cause that was too long.
const CUT: &str = "...";

/// Each check's name with its message, which is empty if it was cut off. `None` if the words name
/// no check.
pub(super) fn checks(cause: &str) -> Option<BTreeMap<&str, &str>> {
    let (list, mut rest) = match cause.split_once(": ") {
        Some((list, messages)) => (without_count(list), messages),
        None => (whole_names(cause.strip_suffix(CUT)?)?, ""),
    };
    let mut checks = BTreeMap::new();
    let mut names = list.split(", ").peekable();
    while let Some(name) = names.next() {
        let (message, later) = names.peek().map_or((rest, ""), |next| split_before(next, rest));
        checks.entry(name).or_insert(if message == CUT { "" } else { message });
        rest = later;
    }
    Some(checks)
}

/// Takes off ` and 3 more`.
fn without_count(list: &str) -> &str {
    let names = || {
        let (names, count) = list.strip_suffix(" more")?.rsplit_once(" and ")?;
        (names.contains(", ") && count.parse::<usize>().is_ok()).then_some(names)
    };
    names().unwrap_or(list)
}

/// Of a list that was cut. Its last name counts only if something shows that it has ended.
fn whole_names(list: &str) -> Option<&str> {
    let ended = list.strip_suffix(',').or(Some(without_count(list)).filter(|names| *names != list));
    ended.or_else(|| Some(list.rsplit_once(", ")?.0))
}

/// The first message, and those from the check `next` on.
fn split_before<'a>(next: &str, messages: &'a str) -> (&'a str, &'a str) {
    let label = format!("{next}: ");
    let cut_in_label = || {
        let (message, tail) = messages.strip_suffix(CUT)?.rsplit_once("; ")?;
        label.starts_with(tail).then_some((message, ""))
    };
    messages.split_once(&format!("; {label}")).or_else(cut_in_label).unwrap_or((messages, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(cause: &str) -> Vec<(&str, &str)> {
        checks(cause).into_iter().flatten().collect()
    }

    fn names(cause: &str) -> String {
        Vec::from_iter(read(cause).into_iter().map(|(name, _)| name)).join("+")
    }

    #[test]
    fn each_name_gets_its_message() {
        assert_eq!(read("mount:/my data: hung"), [("mount:/my data", "hung")]);
        assert_eq!(
            read("a, mount:/b, c: one; two; mount:/b: x: y; c: z"),
            [("a", "one; two"), ("c", "z"), ("mount:/b", "x: y")]
        );
    }

    #[test]
    fn a_message_cannot_add_a_check() {
        assert_eq!(read("nhc: a, b: c; gpu: d"), [("nhc", "a, b: c; gpu: d")]);
    }

    #[test]
    fn the_count_of_further_checks_is_no_part_of_a_name() {
        assert_eq!(names("a, b and 12 more: x"), "a+b");
        assert_eq!(names("a, b and c more: x"), "a+b and c more");
        assert_eq!(names("this and 2 more: x"), "this and 2 more");
    }

    #[test]
    fn a_cut_loses_messages_and_keeps_names() {
        assert_eq!(read("a, bb, c: one; bb: tw..."), [("a", "one"), ("bb", "tw..."), ("c", "")]);
        assert_eq!(read("a, bb: one; b..."), [("a", "one"), ("bb", "")]);
        assert_eq!(read("a, bb: one; mor..."), [("a", "one; mor..."), ("bb", "")]);
        assert_eq!(read("a, bb: ..."), [("a", ""), ("bb", "")]);
    }

    #[test]
    fn no_cut_makes_up_a_name() {
        let cause = "alpha, mount:/b, gamma and 2 more: one; mount:/b: two";
        for end in 0..cause.len() {
            let cut = format!("{}{CUT}", &cause[..end]);
            let found = names(&cut);
            let expected = match end {
                ..6 => "",
                6..16 => "alpha",
                // A colon at the very end may be a part of a name.
                16..=32 | 34 => "alpha+mount:/b",
                _ => "alpha+gamma+mount:/b",
            };
            assert_eq!(found, expected, "{cut}");
        }
    }

    #[test]
    fn other_words_name_no_check() {
        assert_eq!([checks(""), checks("starting, slowly")], [None, None]);
    }
}
