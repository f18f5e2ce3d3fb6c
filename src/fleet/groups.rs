//! The nodes that nodegate keeps out of service or warns of, by check.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use serde::Serialize;

use super::standing::{Marked, Standing};
use crate::error::Error;
use crate::probe::Kind;
use crate::record::marks::AFTER_CRASH;
use crate::report::OptionalMillis;
use crate::slurm::{NodeRecord, compress};
use crate::{sys, text};

const SEPARATOR: &str = "; ";

/// What `nodegate fleet` shows.
///
/// ```no_run
/// for group in nodegate::Fleet::read()?.groups {
///     println!("{}: {}", group.check, group.nodes);
/// }
/// # Ok::<(), nodegate::Error>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Fleet {
    /// How many nodes the cluster has.
    pub total: usize,
    /// How many have a slurmd that has not been let start.
    pub held: usize,
    /// How many others nodegate has drained for a check.
    pub drained: usize,
    /// How many have a cause only in their comment.
    pub warned: usize,
    /// How many are ready, but wait for a person to return them.
    pub ready: usize,
    /// Largest first. A node that fails several checks is in several.
    pub groups: Vec<FleetGroup>,
}

/// The nodes that fail one check.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FleetGroup {
    /// The check's name. It is `ready` for nodes that wait for a person, `released` for those that
    /// have yet to read their release, and `other` for words that name no check.
    pub check: String,
    /// A Slurm host list.
    pub nodes: String,
    /// How many nodes that is.
    pub count: usize,
    /// How many of them are held.
    pub held: usize,
    /// How many of them are drained.
    pub drained: usize,
    /// How many of them are only warned of.
    pub warned: usize,
    /// `None` if no record says when its wait began.
    #[serde(rename = "longest_wait_ms", with = "OptionalMillis")]
    pub longest_wait: Option<Duration>,
    /// The commonest message, as one line of plain text.
    pub example: String,
}

impl Fleet {
    /// Asks the controller once. Any user may.
    pub fn read() -> Result<Self, Error> {
        let records = super::with_scontrol("read the nodes' records", |own| own.show_all_nodes())?;
        Ok(Self::of(&records, sys::wall_clock()))
    }

    /// One line of JSON, as `nodegate fleet --json` prints it.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it has only string keys")
    }

    pub(crate) fn of(records: &[NodeRecord], now: Duration) -> Self {
        let nodes: Vec<_> =
            records.iter().filter_map(|own| Some((&*own.name, Marked::of(own, now)?))).collect();
        let known: HashSet<_> =
            nodes.iter().filter_map(|(_, own)| Some(own.cause.split_once(": ")?.0)).collect();
        let mut members: BTreeMap<&str, Vec<Member<'_>>> = BTreeMap::new();
        for (name, marked) in &nodes {
            for (check, message) in faults(marked, &known) {
                members.entry(check).or_default().push(Member { name, marked, message });
            }
        }
        let mut groups: Vec<_> =
            members.iter().map(|(check, own)| group(check, own, now)).collect();
        groups.sort_by_key(|own| std::cmp::Reverse(own.count));
        let count = |standing| nodes.iter().filter(|(_, own)| own.standing == standing).count();
        let [held, drained, warned, ready] =
            [Standing::Held, Standing::Drained, Standing::Warned, Standing::Ready].map(count);
        Self { total: records.len(), held, drained, warned, ready, groups }
    }
}

struct Member<'a> {
    name: &'a str,
    marked: &'a Marked,
    message: &'a str,
}

/// Each check that a cause names, with its message. A message may have the same punctuation as the
/// cause. So a later name counts only if another node's cause begins with it, if it is a kind's, or
/// if it is one word in lower case, which none of our own messages has in that place.
fn faults<'a>(marked: &'a Marked, known: &HashSet<&str>) -> BTreeMap<&'a str, &'a str> {
    let cause = marked.cause.as_str();
    match marked.standing {
        Standing::Ready => return [("ready", cause)].into(),
        Standing::Released => return [("released", cause)].into(),
        Standing::Held | Standing::Drained | Standing::Warned => {}
    }
    let cause = cause.strip_suffix(AFTER_CRASH).unwrap_or(cause);
    let is_check = |name: &str| {
        let kind = name.rsplit_once('-').filter(|(_, own)| own.parse::<u32>().is_ok());
        known.contains(name) || Kind::named(kind.map_or(name, |(kind, _)| kind)).is_some()
    };
    let is_word = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    };
    let begins_fault = |at: &usize| {
        let may_be_quoted = cause[..*at].contains("its last output: ");
        let name = cause[at + SEPARATOR.len()..].split_once(": ").map(|(name, _)| name);
        name.is_some_and(|name| is_check(name) || (is_word(name) && !may_be_quoted))
    };
    let ends =
        cause.match_indices(SEPARATOR).map(|(at, _)| at).filter(begins_fault).chain([cause.len()]);
    let mut start = 0;
    let parts = ends.map(|end| &cause[std::mem::replace(&mut start, end + SEPARATOR.len())..end]);
    let parts: Vec<_> =
        parts.map(|part| part.split_once(": ").unwrap_or(("other", part))).collect();
    // Of two parts with one name, the first is the check's own.
    parts.into_iter().rev().collect()
}

fn group(check: &str, members: &[Member<'_>], now: Duration) -> FleetGroup {
    let count = |standing| members.iter().filter(|own| own.marked.standing == standing).count();
    let mut messages: BTreeMap<&str, usize> = BTreeMap::new();
    members.iter().for_each(|own| *messages.entry(own.message).or_default() += 1);
    let example = messages.into_iter().rev().max_by_key(|(_, count)| *count).unwrap_or_default().0;
    let earliest = members.iter().filter_map(|own| own.marked.since).min();
    FleetGroup {
        check: text::one_line(check),
        nodes: compress(members.iter().map(|own| own.name)).escape_debug().to_string(),
        count: members.len(),
        held: count(Standing::Held),
        drained: count(Standing::Drained),
        warned: count(Standing::Warned),
        longest_wait: earliest.map(|at| Duration::from_secs(now.saturating_sub(at).as_secs())),
        example: text::one_line(example),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each node from n1 on: its state, reason and comment.
    fn fleet(nodes: &[[&str; 3]]) -> Fleet {
        let record = |([state, reason, comment], number): (&[&str; 3], u32)| {
            let reason = if reason.is_empty() {
                String::new()
            } else {
                format!("\n   Reason={reason} [root@{number}00]")
            };
            format!(
                "NodeName=n{number} Arch=x\n   State={state} X=1{reason}\n   Comment={comment}\n   Extra=x\n\n"
            )
        };
        let output: String = nodes.iter().zip(1..).map(record).collect();
        Fleet::of(&NodeRecord::parse_all(output.as_bytes()), Duration::from_secs(1000))
    }

    fn outline(fleet: &Fleet) -> Vec<(&str, &str, &str)> {
        fleet.groups.iter().map(|own| (&*own.check, &*own.nodes, &*own.example)).collect()
    }

    #[test]
    fn nodes_are_grouped_by_each_check_that_they_name() {
        let fleet = fleet(&[
            [
                "IDLE+NOT_RESPONDING",
                "",
                "nodegate: rails: 7 of 8; not counted: mlx5_0 (since 1970-01-01T00:01:00Z) | rack",
            ],
            // As the first release writes it.
            ["DOWN+NOT_RESPONDING", "Not responding", "nodegate: rails: 0 of 8 | rack: 4"],
            [
                "IDLE+DRAIN",
                "nodegate: mount-2: hung; see dmesg; rails: 0 of 8; unexpectedly rebooted",
                "x",
            ],
            ["MIXED", "", "nodegate: gpu: 7 of 8"],
            ["IDLE+DRAIN", "nodegate: ready, and left for an operator to resume", ""],
            ["DOWN", "Node unexpectedly rebooted", ""],
            ["IDLE", "nodegate: gpu: left over by 24.11", "rack | nodegate: gpu: quoted"],
            ["IDLE+DRAIN", "fan", ""],
        ]);
        assert_eq!(
            outline(&fleet),
            [
                ("rails", "n[1-3]", "0 of 8"),
                ("ready", "n[5-6]", "Node unexpectedly rebooted"),
                ("gpu", "n4", "7 of 8"),
                ("mount-2", "n3", "hung; see dmesg"),
            ]
        );
        assert_eq!(
            [fleet.total, fleet.held, fleet.drained, fleet.warned, fleet.ready],
            [8, 2, 1, 1, 2]
        );
        let waits = fleet.groups.iter().map(|own| own.longest_wait.map(|wait| wait.as_secs()));
        assert_eq!(Vec::from_iter(waits), [Some(940), Some(500), None, Some(700)]);
    }

    #[test]
    fn a_check_that_never_comes_first_has_its_group_too() {
        let cause =
            "nodegate: slurmd: a; Epilog: b; scratch: c; nhc: x; its last output: d; error: e";
        let fleet = fleet(&[["IDLE+DRAIN", cause, ""]]);
        assert_eq!(
            Vec::from_iter(fleet.groups.iter().map(|own| &own.check)),
            ["nhc", "scratch", "slurmd"]
        );
    }

    #[test]
    fn what_a_hold_has_left_behind_is_no_hold() {
        let comment = "nodegate: a: b (since 1970-01-01T00:01:00Z)";
        let left = fleet(&[["ALLOCATED", "", comment], ["IDLE+CLOUD+POWERED_DOWN", "", comment]]);
        assert_eq!((left.held, left.warned), (0, 2));

        let mut record = NodeRecord::sample("IDLE+DRAIN", "nodegate: a: b", 1);
        record.comment = b"nodegate: released by ada at 1970-01-01T00:01:00Z".to_vec();
        let check =
            |now| Fleet::of(&[record.clone()], Duration::from_secs(now)).groups.remove(0).check;
        assert_eq!([100, 2000].map(check), ["released", "a"]);
    }

    #[test]
    fn a_comment_stays_text() {
        let fleet =
            fleet(&[["IDLE", "", "nodegate: a\x1b[2J: \"b\"\r\x07"], ["IDLE", "", "nodegate:"]]);
        assert_eq!(outline(&fleet), [("a\\u{1b}[2J", "n1", "\"b\"\\r\\u{7}"), ("other", "n2", "")]);
    }
}
