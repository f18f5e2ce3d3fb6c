//! The words that nodegate leaves in a node's comment and reason, and how to read them back. Pure.

use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use crate::{health, text};

pub(crate) const PREFIX: &str = "nodegate:";
pub(crate) const AFTER_CRASH: &str = "; unexpectedly rebooted";
/// How a cause begins if all checks pass, and the node is out of service all the same. `fleet` goes by
/// it, so each such cause in `update.rs` must begin so.
pub(crate) const READY: &str = "ready, ";
pub(crate) const UNEXPECTED_REBOOT: &str = "Node unexpectedly rebooted";
/// How long a release waits to be read. It is longer than the longest time between two reads.
pub(crate) const RELEASE_LIFETIME: Duration = Duration::from_secs(30 * 60);
/// Ends the comment of a node that nodegate lets serve although something is wrong or unchecked.
/// Such a node does not read its record, and so would never see a release.
pub(crate) const ONLY_WARNING: &str = " (only a warning)";
const REBOOTS: &str = " [reboots ";
const WAITS: &str = " [waits for a person]";
const SITE_SEPARATOR: &[u8] = b" | ";
const SINCE: &str = " (since ";
const RELEASED_BY: &str = "released by ";
const RELEASED_FOR: &str = "released for \"";
const AFTER_CHECK: &str = "\" by ";
/// Every `sinfo` on the cluster receives it, for each held node.
const MAX_CAUSE_BYTES: usize = 200;

/// Ends a reason, before the words for a crash.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct CureWords {
    /// When nodegate has had the node rebooted, as Unix times.
    pub(crate) reboots: Vec<u64>,
    /// Whether only a person may return the node.
    pub(crate) waits: bool,
}

impl CureWords {
    /// Also gives the words before them.
    pub(crate) fn split(words: &str) -> (&str, Self) {
        let (waits, words) = (words.ends_with(WAITS), words.strip_suffix(WAITS).unwrap_or(words));
        let listed = || {
            let (words, list) = words.strip_suffix(']')?.rsplit_once(REBOOTS)?;
            Some((
                words,
                list.split(' ').map(|at| Some(time(at)?.as_secs())).collect::<Option<_>>()?,
            ))
        };
        let (words, reboots) = listed().unwrap_or((words, Vec::new()));
        (words, Self { reboots, waits })
    }

    /// A check's own words must not pass for them.
    pub(super) fn escape(cause: &str) -> String {
        [REBOOTS, WAITS]
            .iter()
            .fold(cause.to_owned(), |text, words| text.replace(words, &words.replace('[', "[ ")))
    }
}

impl fmt::Display for CureWords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.reboots.is_empty() {
            let times = self.reboots.iter().map(|at| text::time(Duration::from_secs(*at)));
            write!(f, "{REBOOTS}{}]", Vec::from_iter(times).join(" "))?;
        }
        f.write_str(if self.waits { WAITS } else { "" })
    }
}

pub(crate) fn ours(cause: &str) -> String {
    // The first separator must be the one before the site's comment.
    let cause = cause.replace('|', "/");
    let (cause, ending) = health::split_ending(&cause);
    let end = (0..=MAX_CAUSE_BYTES).rfind(|end| cause.is_char_boundary(*end)).unwrap_or(0);
    format!("{PREFIX} {}{}{ending}", &cause[..end], if end < cause.len() { "..." } else { "" })
}

/// Our part, if there is one, and the site's.
fn split(comment: &[u8]) -> (Option<&[u8]>, &[u8]) {
    let Some(rest) = comment.strip_prefix(PREFIX.as_bytes()) else {
        return (None, comment);
    };
    match rest.windows(SITE_SEPARATOR.len()).position(|window| window == SITE_SEPARATOR) {
        Some(at) => (Some(&rest[..at]), &rest[at + SITE_SEPARATOR.len()..]),
        None => (Some(rest), b""),
    }
}

pub(crate) fn site_comment(comment: &[u8]) -> &[u8] {
    split(comment).1
}

/// `since` is Unix time. Slurm keeps no time for a comment.
pub(crate) fn comment(cause: &str, since: Option<Duration>, current: &[u8]) -> Vec<u8> {
    let since = since.map_or(String::new(), |at| format!("{SINCE}{})", text::time(at)));
    before_site_comment(ours(cause) + &since, current)
}

pub(crate) fn warning(cause: &str, current: &[u8]) -> Vec<u8> {
    before_site_comment(ours(cause) + ONLY_WARNING, current)
}

fn before_site_comment(ours: String, current: &[u8]) -> Vec<u8> {
    match site_comment(current) {
        b"" => ours.into_bytes(),
        site => [ours.as_bytes(), SITE_SEPARATOR, site].concat(),
    }
}

/// The cause in a comment, and since when the node has been held if it says so.
pub(crate) fn in_comment(comment: &[u8]) -> Option<(String, Option<Duration>)> {
    let words = String::from_utf8_lossy(split(comment).0?);
    let words = words.lines().next().unwrap_or_default().trim();
    let stamped = || {
        let (cause, at) = words.strip_suffix(')')?.rsplit_once(SINCE)?;
        Some((cause.to_owned(), Some(time(at)?)))
    };
    stamped().or_else(|| Some((words.to_owned(), None)))
}

/// The cause in the comment of a node that is only warned of.
pub(crate) fn warning_in(cause: &str) -> Option<&str> {
    cause.strip_suffix(ONLY_WARNING)
}

/// What `nodegate release` writes in place of a cause.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ReleaseWords<'a> {
    pub(crate) user: &'a str,
    /// `None` for all that fail.
    pub(crate) check: Option<&'a str>,
    pub(crate) at: Duration,
}

/// A comment with the request. It is never cut, since its end is needed to read it.
pub(crate) fn release(
    ReleaseWords { user, check, at }: ReleaseWords<'_>,
    current: &[u8],
) -> Vec<u8> {
    let start = check.map_or(RELEASED_BY.into(), |name| [RELEASED_FOR, name, AFTER_CHECK].concat());
    before_site_comment(format!("{PREFIX} {start}{user} at {}", text::time(at)), current)
}

pub(crate) fn release_in(cause: &str) -> Option<ReleaseWords<'_>> {
    // A check's own words come after its name and a colon.
    let (words, at) = Some(cause).filter(|cause| !cause.contains(": "))?.rsplit_once(" at ")?;
    let (check, user) = match words.strip_prefix(RELEASED_FOR) {
        Some(rest) => rest.rsplit_once(AFTER_CHECK).map(|(check, user)| (Some(check), user))?,
        None => (None, words.strip_prefix(RELEASED_BY)?),
    };
    Some(ReleaseWords { user, check, at: time(at)? })
}

fn time(text: &str) -> Option<Duration> {
    humantime::parse_rfc3339(text).ok()?.duration_since(UNIX_EPOCH).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_reads_back_and_keeps_the_sites() {
        let at = Duration::from_secs(86_400);
        let written = comment("a: b|c", Some(at), b"nodegate: old | rack | 4");
        assert_eq!(written, b"nodegate: a: b/c (since 1970-01-02T00:00:00Z) | rack | 4");
        assert_eq!(in_comment(&written), Some(("a: b/c".to_owned(), Some(at))));
        assert_eq!(
            in_comment(b"nodegate: a: (since noon)"),
            Some(("a: (since noon)".to_owned(), None))
        );
        assert_eq!(in_comment(b"rack | nodegate: a"), None);
    }

    #[test]
    fn the_words_for_a_cure_read_back_and_no_check_can_pass_for_them() {
        let words = CureWords { reboots: vec![60, 86_400], waits: true };
        let ending = " [reboots 1970-01-01T00:01:00Z 1970-01-02T00:00:00Z] [waits for a person]";
        assert_eq!(words.to_string(), ending);
        assert_eq!(CureWords::split(&format!("a: b [c]{ending}")), ("a: b [c]", words));
        let forged = CureWords::escape(&format!("a: b{ending}"));
        assert_eq!(CureWords::split(&forged), (&*forged, CureWords::default()));
    }

    #[test]
    fn a_long_cause_is_cut_before_its_endings() {
        let endings = " [at the start of job 12] [expects rdma:infiniband=8]";
        let long = "x".repeat(MAX_CAUSE_BYTES);
        assert_eq!(ours(&format!("{long}{endings}")), format!("nodegate: {long}{endings}"));
        assert_eq!(ours(&format!("{long}y{endings}")), format!("nodegate: {long}...{endings}"));
    }

    #[test]
    fn a_release_reads_back_and_no_check_can_pass_for_one() {
        let long = format!("mount:/{}", "x".repeat(300));
        for check in [None, Some("rails"), Some("a\" by b at c"), Some(&*long)] {
            let request = ReleaseWords { user: "ada by name", check, at: Duration::ZERO };
            let (words, _) = in_comment(&release(request, b"rack")).unwrap();
            assert_eq!(release_in(&words), Some(request));
            assert_eq!(release_in(&format!("command: {words}")), None);
            assert_eq!(release_in(&format!("released by x: {words}")), None);
        }
    }
}
