//! The nodes that nodegate keeps out of service or warns of, by check.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::standing::{Marked, Standing};
use crate::error::Error;
use crate::look::JobEvent;
use crate::look::job::JobBoundary;
use crate::report::OptionalMillis;
use crate::slurm::{NodeRecord, compress};
use crate::{sys, text};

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
    /// How many others are out of service for a check, powered-down ones included.
    pub drained: usize,
    /// How many have a cause only in their comment. One that has crashed is in `ready` too.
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
    /// The commonest message, as one line of plain text. Empty if no cause had room for it.
    pub example: String,
    /// The jobs at whose start or end the fault was found, those with the most nodes first.
    pub jobs: Vec<FleetJob>,
}

/// The nodes of a group whose fault was found at one job's start or end.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FleetJob {
    /// The job's id.
    pub job: u32,
    /// Which of the two it was.
    pub boundary: JobBoundary,
    /// A Slurm host list.
    pub nodes: String,
    /// How many nodes that is.
    pub count: usize,
}

impl Fleet {
    /// Asks the controller. Any user may.
    pub fn read() -> Result<Self, Error> {
        let records = super::with_scontrol("read the nodes' records", |scontrol| {
            let listed = scontrol.show_all_nodes()?;
            Ok([scontrol.show_hidden_nodes(&listed, |_| true)?, listed].concat())
        })?;
        Ok(Self::of(&records, sys::wall_clock()))
    }

    /// One line of JSON, as `nodegate fleet --json` prints it.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it has only string keys")
    }

    pub(crate) fn of(records: &[NodeRecord], now: Duration) -> Self {
        let mut nodes = Vec::new();
        for record in records {
            let both = Marked::of(record, now).into_iter().chain(Marked::warning(record));
            nodes.extend(both.map(|marked| (&*record.name, marked)));
        }
        let mut members: BTreeMap<&str, Vec<Member<'_>>> = BTreeMap::new();
        for (name, marked) in &nodes {
            for (check, message) in marked.groups() {
                let group = members.entry(check).or_default();
                if group.last().is_none_or(|last| last.name != *name) {
                    group.push(Member { name, marked, message });
                }
            }
        }
        let mut groups: Vec<_> =
            members.iter().map(|(check, nodes)| group(check, nodes, now)).collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.count));
        let count =
            |standing| nodes.iter().filter(|(_, marked)| marked.standing == standing).count();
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

fn group(check: &str, members: &[Member<'_>], now: Duration) -> FleetGroup {
    let count =
        |standing| members.iter().filter(|member| member.marked.standing == standing).count();
    let mut messages: BTreeMap<&str, usize> = BTreeMap::new();
    for member in members.iter().filter(|member| !member.message.is_empty()) {
        *messages.entry(member.message).or_default() += 1;
    }
    let example = messages.into_iter().rev().max_by_key(|(_, count)| *count).unwrap_or_default().0;
    let earliest = members.iter().filter_map(|member| member.marked.since).min();
    FleetGroup {
        check: text::one_line(check),
        nodes: host_list(members.iter().map(|member| member.name)),
        count: members.len(),
        held: count(Standing::Held),
        drained: count(Standing::Drained),
        warned: count(Standing::Warned),
        longest_wait: earliest.map(|at| Duration::from_secs(now.saturating_sub(at).as_secs())),
        example: text::one_line(example),
        jobs: jobs(members),
    }
}

fn host_list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    compress(names).escape_debug().to_string()
}

fn jobs(members: &[Member<'_>]) -> Vec<FleetJob> {
    let mut nodes: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for Member { name, marked, .. } in members {
        if let Some(JobEvent { job: Some(job), boundary }) = marked.caught() {
            nodes.entry((job, boundary)).or_default().push(name);
        }
    }
    let mut jobs = Vec::from_iter(nodes.into_iter().map(|((job, boundary), names)| FleetJob {
        job,
        boundary,
        count: names.len(),
        nodes: host_list(names.into_iter()),
    }));
    jobs.sort_by_key(|job| std::cmp::Reverse(job.count));
    jobs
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
        fleet.groups.iter().map(|group| (&*group.check, &*group.nodes, &*group.example)).collect()
    }

    #[test]
    fn nodes_are_grouped_by_each_check_that_they_name() {
        let fleet = fleet(&[
            [
                "IDLE+NOT_RESPONDING",
                "",
                "nodegate: rails: 7 of 8; not counted: mlx5_0 (since 1970-01-01T00:01:00Z) | rack",
            ],
            [
                "DOWN+NOT_RESPONDING",
                "Not responding",
                "nodegate: rails: 0 of 8 (since 1970-01-01T00:02:00Z) | rack: 4",
            ],
            [
                "IDLE+DRAIN",
                "nodegate: mount:/a, rails: hung; see dmesg; rails: 0 of 8; unexpectedly rebooted",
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
                ("mount:/a", "n3", "hung; see dmesg"),
            ]
        );
        assert_eq!(
            [fleet.total, fleet.held, fleet.drained, fleet.warned, fleet.ready],
            [8, 2, 1, 1, 2]
        );
        let waits = fleet.groups.iter().map(|group| group.longest_wait.map(|wait| wait.as_secs()));
        assert_eq!(Vec::from_iter(waits), [Some(940), Some(500), None, Some(700)]);
    }

    #[test]
    fn a_message_that_was_cut_off_is_no_example() {
        let [cut, whole] = ["nodegate: a, b: long...", "nodegate: b: gone"];
        let fleet = fleet(&[cut, cut, whole].map(|reason| ["IDLE+DRAIN", reason, ""]));
        assert_eq!(outline(&fleet), [("b", "n[1-3]", "gone"), ("a", "n[1-2]", "long...")]);
    }

    #[test]
    fn a_drain_is_known_in_each_of_its_states() {
        let fleet = fleet(&[
            ["ALLOCATED+FAIL", "nodegate: a: b", ""],
            ["DOWN+DRAIN+NOT_RESPONDING", "nodegate: a: b : Not responding", ""],
            ["DOWN+DRAIN+REBOOT_ISSUED", "nodegate: a: c : reboot issued", "nodegate: a: b"],
        ]);
        assert_eq!((fleet.drained, outline(&fleet)), (3, vec![("a", "n[1-3]", "b")]));
    }

    #[test]
    fn a_warning_on_a_silent_node_is_no_hold() {
        let fleet = fleet(&[["DOWN+NOT_RESPONDING", "Not responding", "nodegate: a: b"]]);
        assert_eq!((fleet.held, fleet.warned), (0, 1));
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
    fn a_warning_is_shown_whoever_keeps_the_node_out() {
        let warning = "nodegate: gpu: 7 of 8 [expects gpu:nvidia=8] (only a warning) | rack";
        let fleet = fleet(&[
            ["IDLE", "", warning],
            ["IDLE+DRAIN+INVALID_REG", "gres/gpu count reported lower", warning],
            ["DOWN+NOT_RESPONDING", "fan", warning],
            ["DOWN", "Node unexpectedly rebooted", warning],
        ]);
        let groups = [("gpu", "n[1-4]", "7 of 8"), ("ready", "n4", "Node unexpectedly rebooted")];
        assert_eq!(outline(&fleet), groups);
        assert_eq!([fleet.held, fleet.drained, fleet.warned, fleet.ready], [0, 0, 4, 1]);
    }

    #[test]
    fn what_a_node_expects_is_no_part_of_a_message() {
        let reason = "nodegate: a: b [expects rdma:infiniband=8]; unexpectedly rebooted";
        let fleet = fleet(&[
            ["IDLE+DRAIN", reason, ""],
            ["IDLE+DRAIN", "nodegate: c, dd... [expects rdma:infiniband=8]", ""],
        ]);
        assert_eq!(outline(&fleet), [("a", "n1", "b"), ("c", "n2", "")]);
    }

    #[test]
    fn the_job_that_a_reason_names_is_shown_apart_from_its_message() {
        let reasons = [
            "nodegate: a: b [at the start of job 3]",
            "nodegate: a: b [at the end of job 7] [expects rdma:infiniband=8]",
            "nodegate: a: b [at the end of job 7]; unexpectedly rebooted",
            "nodegate: a: c [at the end of time]",
        ];
        let fleet = fleet(&reasons.map(|reason| ["IDLE+DRAIN", reason, ""]));
        assert_eq!(outline(&fleet), [("a", "n[1-4]", "b")]);
        let jobs = fleet.groups[0].jobs.iter().map(|job| (job.job, job.boundary, &*job.nodes));
        let expected = [(7, JobBoundary::End, "n[2-3]"), (3, JobBoundary::Start, "n1")];
        assert_eq!(Vec::from_iter(jobs), expected);
    }

    #[test]
    fn a_node_that_is_off_is_listed_if_it_is_out_for_our_sake() {
        let held = "nodegate: a: b (since 1970-01-01T00:01:00Z)";
        let request = "nodegate: released by ada at 1970-01-01T00:16:00Z";
        let fleet = fleet(&[
            ["IDLE+DRAIN+POWERED_DOWN", "nodegate: a: b", ""],
            ["IDLE+DRAIN+POWERING_DOWN", "nodegate: a: b", held],
            ["IDLE+DRAIN+POWERED_DOWN", "nodegate: a: b", request],
            ["DOWN+POWERED_DOWN", "ResumeTimeout reached", held],
            ["DOWN+POWERED_DOWN", "Node unexpectedly rebooted", ""],
            ["DOWN+POWERED_DOWN", "ResumeTimeout reached", ""],
        ]);
        assert_eq!((fleet.drained, fleet.ready), (4, 1));
        assert_eq!(outline(&fleet)[0], ("a", "n[1-4]", "b"));
    }

    #[test]
    fn a_comment_stays_text() {
        let fleet =
            fleet(&[["IDLE", "", "nodegate: a\x1b[2J: \"b\"\r\x07"], ["IDLE", "", "nodegate:"]]);
        assert_eq!(outline(&fleet), [("a\\u{1b}[2J", "n1", "\"b\"\\r\\u{7}"), ("other", "n2", "")]);
    }
}
