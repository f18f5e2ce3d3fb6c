//! Wording shared by all messages.

use std::fmt::Display;
use std::io;
use std::time::Duration;

const MAX_LINE_CHARS: usize = 1000;
const MAX_QUOTED_CHARS: usize = 100;
const MAX_LISTED: usize = 8;

/// Makes text from outside safe for a log, a terminal or Slurm: one bounded line, in which
/// control characters are spelled out.
pub(crate) fn one_line(text: &str) -> String {
    let mut line = String::new();
    let mut chars = text.chars();
    for c in chars.by_ref().take(MAX_LINE_CHARS) {
        let breaks_or_reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || breaks_or_reorders {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    if chars.next().is_some() {
        line.push_str("...");
    }
    line
}

/// The start and the end of a long text, with at most `max_chars` of its characters.
pub(crate) fn shortened(text: &str, max_chars: usize) -> String {
    let starts = || text.char_indices().map(|(at, _)| at);
    match starts()
        .nth(max_chars)
        .and(starts().nth(max_chars / 2).zip(starts().nth_back(max_chars / 2 - 1)))
    {
        Some((head, tail)) => format!("{}...{}", &text[..head], &text[tail..]),
        None => text.to_owned(),
    }
}

/// A value in quotes, short enough to leave room in the line for what is wrong with it.
pub(crate) fn quoted(text: &str) -> String {
    format!("{:?}", shortened(text, MAX_QUOTED_CHARS))
}

/// Joins the first few items and counts the rest.
pub(crate) fn abridged<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    let mut items = items.into_iter();
    let listed = items.by_ref().take(MAX_LISTED);
    let listed: Vec<String> = listed.map(|item| item.to_string()).collect();
    match items.count() {
        0 => listed.join(separator),
        more => format!("{} and {more} more", listed.join(separator)),
    }
}

/// "1 port", "2 ports".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A duration to the precision that a person cares about.
pub(crate) fn duration(duration: Duration) -> String {
    match duration.as_millis() {
        millis @ ..1000 => format!("{millis}ms"),
        ..60_000 => format!("{}s", (duration.as_secs_f64() * 10.0).round() / 10.0),
        _ => humantime::format_duration(Duration::from_secs(duration.as_secs())).to_string(),
    }
}

pub(crate) fn owned(
    words: impl IntoIterator<Item = impl AsRef<str>>,
) -> impl Iterator<Item = String> {
    words.into_iter().map(|word| word.as_ref().to_owned())
}

/// Unix time, as RFC 3339 in UTC.
pub(crate) fn time(since_epoch: Duration) -> String {
    /// The last second that it can write.
    const LAST: Duration = Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + since_epoch.min(LAST)).to_string()
}

/// An I/O error without Rust's "(os error N)". Once it is words, nothing could tell a shortage of
/// our own from the node's fault, so that is noted here.
pub(crate) fn cause(error: &io::Error) -> String {
    crate::sys::trouble::note_shortage(error);
    match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) if !nix::unistd::geteuid().is_root() => {
            "permission denied; this needs root".to_owned()
        }
        Some(code) => nix::Error::from_raw(code).desc().to_lowercase(),
        None => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(one_line("a\nb\x1b[2J\0é"), "a\\nb\\u{1b}[2J\\u{0}é");
        assert_eq!(one_line("a\u{202e}b"), "a\\u{202e}b");
    }

    #[test]
    fn long_lines_and_lists_are_cut() {
        assert_eq!(one_line(&"é".repeat(5000)), "é".repeat(1000) + "...");
        assert_eq!([shortened("ébcdé", 4), shortened("ébcd", 4)], ["éb...dé", "ébcd"]);
        assert_eq!(abridged(1..=10, ","), "1,2,3,4,5,6,7,8 and 2 more");
    }

    #[test]
    fn durations_are_short() {
        let shown = [250, 2000, 2540, 90_400].map(|ms| duration(Duration::from_millis(ms)));
        assert_eq!(shown, ["250ms", "2s", "2.5s", "1m 30s"]);
    }
}
