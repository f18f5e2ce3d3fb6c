//! The words that the controller is given for a node that is not ready.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Change;
use crate::look::{CheckId, JobEvent};
use crate::report::{CheckReport, State};
use crate::settings::value;
use crate::text;

/// How long other words about checks that were named already must be true before they are shown. It
/// grows each time, so that a link which flaps between two bad states costs few writes.
const REWORDING_TIMES: [Duration; 3] =
    [Duration::from_secs(30), Duration::from_secs(120), Duration::from_secs(480)];

/// Begins the end of a cause, as in ` [expects rdma:infiniband=8]`. A node without a disk learns
/// from it after a reboot what it has lost.
const EXPECTS: &str = " [expects ";
const MAX_EXPECTS_BYTES: usize = 160;
/// Begins what may come before that, as in ` [at the start of job 12]`.
const CAUGHT: &str = " [at the ";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Cause {
    pub(crate) text: String,
    /// The names of the checks that it is about.
    pub(crate) checks: Vec<String>,
}

impl Cause {
    /// Such as `a, b: MESSAGE; b: MESSAGE`. The names come first, so that `fleet` finds them
    /// whatever the messages say, and wherever the line is cut.
    pub(crate) fn of<'a>(checks: impl IntoIterator<Item = &'a CheckReport>) -> Self {
        let mut checks: Vec<_> = checks.into_iter().collect();
        checks.sort_by_key(|check| check.state != State::Failed);
        Self::of_messages(
            checks.iter().map(|check| (&*check.name, check.message.clone())).collect(),
        )
    }

    pub(super) fn of_messages(mut checks: Vec<(&str, String)>) -> Self {
        // A line that begins "ready, " is for a node without a fault.
        checks.sort_by_key(|(name, _)| *name == "ready");
        let names: Vec<_> = checks.iter().map(|(name, _)| spelled(name)).collect();
        let messages =
            names.iter().zip(&checks).enumerate().map(|(at, (name, (_, message)))| match at {
                0 => format!("{}: {message}", text::abridged(&names, ", ")),
                _ => format!("{name}: {message}"),
            });
        // A check's own words must not pass for an ending.
        let text = text::abridged(messages, "; ");
        Self {
            text: text.replace(EXPECTS, " [ expects ").replace(CAUGHT, " [ at the "),
            checks: names,
        }
    }

    pub(super) fn caught(mut self, event: Option<JobEvent>) -> Self {
        if let Some(event) = event.filter(|_| !self.text.is_empty()) {
            self.text = format!("{} [{event}]", self.text);
        }
        self
    }

    /// Adds how many parts of each subject are expected, as far as there is room.
    pub(crate) fn expecting<'a>(
        mut self,
        subjects: impl Iterator<Item = (&'a CheckId, usize)>,
    ) -> Self {
        let mut list = String::new();
        for (id, count) in subjects {
            let item = format!("{}={count}", id.as_str());
            let is_plain = item.chars().all(|c| c.is_ascii_graphic() && !"|[".contains(c));
            if is_plain && list.len() + item.len() < MAX_EXPECTS_BYTES {
                list = format!("{list} {item}");
            }
        }
        if !list.is_empty() {
            self.text = format!("{}{EXPECTS}{}]", self.text, list.trim_start());
        }
        self
    }

    pub(crate) fn said(text: impl Into<String>) -> Self {
        Self { text: text.into(), checks: Vec::new() }
    }
}

/// A check's name as a cause has it, where a colon and a space end the names.
pub(super) fn spelled(name: &str) -> String {
    name.replace(": ", ":")
}

/// A cause's words, and the endings that say at which job it was found and what the node is expected
/// to have.
pub(crate) fn split_ending(cause: &str) -> (&str, &str) {
    let (words, _) = split_expected(cause);
    cause.split_at(split_caught(words).map_or(words, |(words, _)| words).len())
}

pub(crate) fn caught_in(cause: &str) -> Option<JobEvent> {
    Some(split_caught(split_expected(cause).0)?.1)
}

fn split_caught(words: &str) -> Option<(&str, JobEvent)> {
    let (words, event) = words.strip_suffix(']')?.rsplit_once(" [")?;
    Some((words, JobEvent::parse(event)?))
}

fn split_expected(cause: &str) -> (&str, &str) {
    let is_an_end =
        |at: &usize| cause.ends_with(']') && cause.len() - at <= EXPECTS.len() + MAX_EXPECTS_BYTES;
    cause.split_at(cause.rfind(EXPECTS).filter(is_an_end).unwrap_or(cause.len()))
}

pub(crate) fn expected_in(cause: &str) -> Vec<(CheckId, usize)> {
    let list =
        split_expected(cause).1.strip_prefix(EXPECTS).and_then(|list| list.strip_suffix(']'));
    let read = |item: &str| {
        let (id, count) = item.rsplit_once('=')?;
        let (kind, subject) = id.split_once(':')?;
        Some((CheckId::new(kind, subject), value::count(count).ok()?))
    };
    list.unwrap_or_default().split(' ').filter_map(read).collect()
}

/// The cause of an outage after the boot, which changes seldom.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ShownCause {
    /// With every check that has been named in this outage.
    #[serde(flatten)]
    pub(super) cause: Cause,
    /// The checks that the present words name.
    named: Vec<String>,
    /// How often it was changed for checks that had been named already.
    rewordings: usize,
    /// Other words that are not shown yet, and since when they have been true.
    pending: Option<Change>,
}

impl ShownCause {
    pub(super) fn begin(&mut self, is_relapse: bool) {
        *self =
            Self { rewordings: if is_relapse { self.rewordings } else { 0 }, ..Self::default() };
    }

    /// The next words about this check are shown without waiting.
    pub(super) fn renew(&mut self, name: &str) {
        self.cause.checks.retain(|named| *named != spelled(name));
    }

    /// Shows the words without waiting.
    pub(super) fn replace(&mut self, cause: Cause, now: Duration) {
        self.cause.checks.retain(|name| !cause.checks.contains(name));
        self.update(cause, now);
    }

    pub(super) fn update(&mut self, Cause { text, checks }: Cause, now: Duration) {
        let earlier = self.pending.take().filter(|pending| pending.message == text);
        let at = earlier.map_or(now, |pending| pending.at);
        let new =
            Vec::from_iter(checks.iter().filter(|name| !self.cause.checks.contains(name)).cloned());
        if !new.is_empty() {
            self.cause.checks.extend(new);
            (self.cause.text, self.named) = (text, checks);
        } else if !text.is_empty() && text != self.cause.text {
            // A fault that the words lack is hidden from `fleet`, so its wait does not grow.
            let is_hidden = checks.iter().any(|name| !self.named.contains(name));
            let step = if is_hidden { 0 } else { self.rewordings.min(REWORDING_TIMES.len() - 1) };
            match now >= at + REWORDING_TIMES[step] {
                true => {
                    (self.cause.text, self.named) = (text, checks);
                    self.rewordings += 1;
                }
                false => self.pending = Some(Change { at, message: text }),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::look::job::JobBoundary;

    const START: JobEvent = JobEvent { job: Some(12), boundary: JobBoundary::Start };

    #[test]
    fn the_job_reads_back_with_or_without_what_is_expected() {
        let by_hand = JobEvent { job: None, boundary: JobBoundary::End };
        let id = CheckId::new("rdma", "infiniband");
        for (event, ending) in
            [(START, " [at the start of job 12]"), (by_hand, " [at the end of a job]")]
        {
            let cause = Cause::said("a: b [c]").caught(Some(event));
            assert_eq!(split_ending(&cause.text), ("a: b [c]", ending));
            assert_eq!(caught_in(&cause.text), Some(event));

            let text = cause.expecting([(&id, 8)].into_iter()).text;
            let endings = format!("{ending} [expects rdma:infiniband=8]");
            assert_eq!(split_ending(&text), ("a: b [c]", &*endings));
            assert_eq!(
                (caught_in(&text), expected_in(&text)),
                (Some(event), vec![(id.clone(), 8)])
            );
        }
    }

    #[test]
    fn a_checks_own_words_do_not_pass_for_a_job() {
        let cause = Cause::of_messages(vec![("a", "b [at the end of job 7]".to_owned())]);
        assert_eq!(caught_in(&cause.text), None);
        assert_eq!(caught_in(&cause.caught(Some(START)).text), Some(START));
        for text in ["a [at the start of job x]", "a [at the start of job 1] b", "a [at noon]"] {
            assert_eq!((split_ending(text), caught_in(text)), ((text, ""), None));
        }
    }

    #[test]
    fn a_cause_without_words_names_no_job() {
        assert_eq!(Cause::default().caught(Some(START)).text, "");
    }
}
