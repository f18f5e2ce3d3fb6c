//! `nodegate release`. It puts a request in each node's comment, which only an administrator of Slurm
//! can change, and the node's hold or watch finds it at its next read.

use std::collections::{BTreeMap, HashSet, VecDeque};

use nix::unistd::{User, getuid};

use super::release_plan::{Plan, Release, Write};
use super::release_report::{Outcome, Outcomes, ReleaseReport};
use crate::error::Error;
use crate::slurm::{HostList, NodeRecord, Scontrol, ScontrolError, Update, compress};
use crate::text;

/// Keeps the time from a read to its write short, and a list of the longest host names within the
/// 128 KiB that Linux allows for one argument.
const MAX_BATCH: usize = 500;

/// Tells the nodes of a Slurm host list to stop holding slurmd, and to lift nodegate's drain. They
/// do so at their next read of their record, for the faults that they showed when this call began.
/// A node that has crashed or is powered down reads nothing, and is resumed by this call. It needs
/// the right to run `scontrol update`.
///
/// After an error, as for a name that the controller does not know, no node has been released. If
/// the controller fails once the writing has begun, the report says how far it got.
///
/// ```no_run
/// let report = nodegate::release("gpu[001-032]")?;
/// println!("{} nodes were told", report.count);
/// if !report.is_complete() {
///     eprintln!("but not all: {}", report.to_json());
/// }
/// # Ok::<(), nodegate::Error>(())
/// ```
pub fn release(nodes: &str) -> Result<ReleaseReport, Error> {
    run(None, Some(&names_in(nodes)?))
}

/// As [`release`], for the nodes of one group of [`Fleet`](crate::Fleet), and for that check alone. A
/// node that also fails another check stays out for that one. `nodes` is a host list that narrows
/// the group.
///
/// ```no_run
/// let report = nodegate::release_check("mount:/scratch", None)?;
/// println!("released {}", report.released);
/// # Ok::<(), nodegate::Error>(())
/// ```
pub fn release_check(check: &str, nodes: Option<&str>) -> Result<ReleaseReport, Error> {
    if check.is_empty() {
        return Err(bad("the name of the check is empty"));
    }
    run(Some(check), nodes.map(names_in).transpose()?.as_ref())
}

fn bad(problem: &str) -> Error {
    Error::InvalidArgument(text::one_line(problem))
}

fn names_in(nodes: &str) -> Result<HashSet<String>, Error> {
    let list = HostList::parse_bounded(nodes).map_err(|problem| {
        bad(&format!("{:?} is a host list {problem}", String::from_iter(nodes.chars().take(200))))
    })?;
    let names: HashSet<_> = list.names().collect();
    if names.is_empty() { Err(bad("the host list is empty")) } else { Ok(names) }
}

/// Without `names`, it is for the whole group.
fn run(group: Option<&str>, names: Option<&HashSet<String>>) -> Result<ReleaseReport, Error> {
    let is_wanted = |name: &str| names.is_none_or(|names| names.contains(name));
    let done = super::with_scontrol("release the nodes", |scontrol| {
        let (at, return_to_service) = scontrol.show_time_and_return_to_service()?;
        let mut records = scontrol.show_all_nodes()?;
        let unlisted = scontrol.show_hidden_nodes(&records, is_wanted)?;
        let hidden = unlisted.iter().map(|record| record.name.clone()).collect();
        records.retain(|record| is_wanted(&record.name));
        records.extend(unlisted);
        let known: HashSet<_> = records.iter().map(|record| &record.name).collect();
        let unknown = names.into_iter().flatten().filter(|name| !known.contains(name));
        let unknown = compress(unknown.map(String::as_str));
        if !unknown.is_empty() {
            return Ok(Err(unknown));
        }
        let release = Release { user: user(), group: group.map(Into::into), at, return_to_service };
        records.retain(|record| names.is_some() || release.plan(record) != Plan::Leave);
        tell_all(&release, &records, &mut Cluster { scontrol, hidden }).map(Ok)
    })?;
    done.map_err(|unknown| {
        bad(&format!("the controller has no node named {unknown}; none was released"))
    })
}

/// The nodes' records at the controller.
trait Records {
    fn read(&mut self, names: &[String]) -> Result<Vec<NodeRecord>, ScontrolError>;

    fn write(&mut self, names: &[String], write: Write) -> Result<(), ScontrolError>;
}

struct Cluster<'a, 'b> {
    scontrol: &'a mut Scontrol<'b>,
    /// The nodes that the controller leaves out of any list.
    hidden: HashSet<String>,
}

impl Records for Cluster<'_, '_> {
    fn read(&mut self, names: &[String]) -> Result<Vec<NodeRecord>, ScontrolError> {
        // For a list, scontrol fetches the records of the whole cluster.
        let (single, listed): (Vec<_>, Vec<_>) =
            names.iter().cloned().partition(|name| names.len() == 1 || self.hidden.contains(name));
        let mut records = self.scontrol.show_each_node(&single)?;
        if !listed.is_empty() {
            records.extend(self.scontrol.show_nodes(&host_list(&listed))?);
        }
        Ok(records)
    }

    fn write(&mut self, names: &[String], write: Write) -> Result<(), ScontrolError> {
        let Write { state, comment, reason } = write;
        self.scontrol.update(&host_list(names), &Update { state, comment, reason, features: None })
    }
}

fn host_list(names: &[String]) -> String {
    compress(names.iter().map(String::as_str))
}

/// `seen` is the first read. A node that showed no cause then is not released for a later one.
fn tell_all(
    release: &Release,
    seen: &[NodeRecord],
    controller: &mut impl Records,
) -> Result<ReleaseReport, ScontrolError> {
    let (mut outcomes, mut marked) = (Outcomes::new(), Vec::new());
    for record in seen {
        let is_marked = release.plan(record) != Plan::Leave;
        marked.extend(is_marked.then(|| record.name.clone()));
        let outcome = if is_marked { Outcome::Remaining } else { Outcome::Untouched };
        outcomes.insert(record.name.clone(), outcome);
    }
    let mut batches: VecDeque<_> = marked.chunks(MAX_BATCH).map(<[_]>::to_vec).collect();
    let mut error = None;
    while let Some(batch) = batches.pop_front() {
        match tell_some(release, &batch, &mut outcomes, controller) {
            Ok(later) => batches.extend(later),
            Err(failure) => {
                error = Some(failure.to_string());
                break;
            }
        }
    }
    let report = ReleaseReport::new(&outcomes, error);
    match report.error.as_deref() {
        Some(words) if report.count == 0 && is_denial(words) => {
            Err(ScontrolError::Failed(format!(
                "permission denied: only root, SlurmUser or an administrator of Slurm may do this ({words})"
            )))
        }
        _ => Ok(report),
    }
}

/// Reads the nodes and makes one write at once, since Slurm has no compare-and-set. Returns the
/// nodes that need other writes, in a batch for each.
fn tell_some(
    release: &Release,
    batch: &[String],
    outcomes: &mut Outcomes,
    controller: &mut impl Records,
) -> Result<Vec<Vec<String>>, ScontrolError> {
    let mut writes: BTreeMap<Write, (Vec<String>, Vec<Outcome>)> = BTreeMap::new();
    // A comment can have lines that pass for another node's record.
    for record in controller.read(batch)?.iter().filter(|record| batch.contains(&record.name)) {
        let name = record.name.clone();
        let (write, outcome) = match release.plan(record) {
            Plan::Leave => (None, Outcome::Untouched),
            Plan::Refuse(reason) => (None, Outcome::Refused(reason)),
            Plan::Tell { write, kept_out_by } => (Some(write), Outcome::Released { kept_out_by }),
            Plan::Resume(write) => (Some(write), Outcome::Resumed),
        };
        match write.map(|write| writes.entry(write).or_default()) {
            Some((names, if_written)) => {
                names.push(name);
                if_written.push(outcome);
            }
            None => outcomes.extend([(name, outcome)]),
        }
    }
    if let Some((write, (names, if_written))) = writes.pop_first() {
        outcomes.extend(names.iter().map(|name| (name.clone(), Outcome::Unconfirmed)));
        controller.write(&names, write)?;
        outcomes.extend(names.into_iter().zip(if_written));
    }
    Ok(writes.into_values().map(|(names, _)| names).collect())
}

fn is_denial(error: &str) -> bool {
    ["Invalid user id", "permission denied"].iter().any(|words| error.contains(words))
}

/// Whoever ran sudo, if anybody did.
fn user() -> String {
    let account = || User::from_uid(getuid()).ok().flatten().map(|user| user.name);
    let name = std::env::var("SUDO_USER")
        .ok()
        .or_else(account)
        .unwrap_or_else(|| format!("uid {}", getuid()));
    name.chars().filter(|c| c.is_alphanumeric() || " ._-@".contains(*c)).take(64).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const REQUEST: &str = "nodegate: released by ada at 1970-01-01T00:00:00Z";

    type Nodes = BTreeMap<String, NodeRecord>;

    /// `before_call` gets the number of the call, and may change the nodes or fail it.
    struct Controller<F> {
        nodes: Nodes,
        calls: Vec<usize>,
        before_call: F,
    }

    impl<F: FnMut(usize, &mut Nodes) -> Result<(), &'static str>> Controller<F> {
        fn call(&mut self, names: &[String]) -> Result<(), ScontrolError> {
            self.calls.push(names.len());
            let result = (self.before_call)(self.calls.len(), &mut self.nodes);
            result.map_err(|words| ScontrolError::Failed(words.into()))
        }

        /// The nodes from n1 on, with these comments.
        fn new(comments: &[&str], before_call: F) -> Self {
            let nodes = comments.iter().zip(1..).map(|(comment, number)| {
                let mut record = NodeRecord::sample("IDLE", "", 0);
                (record.name, record.comment) = (format!("n{number}"), (*comment).into());
                (record.name.clone(), record)
            });
            Self { nodes: nodes.collect(), calls: Vec::new(), before_call }
        }

        fn release(&mut self) -> Result<ReleaseReport, ScontrolError> {
            let release = Release {
                user: "ada".into(),
                group: None,
                at: Duration::ZERO,
                return_to_service: 0,
            };
            tell_all(&release, &Vec::from_iter(self.nodes.values().cloned()), self)
        }
    }

    impl<F: FnMut(usize, &mut Nodes) -> Result<(), &'static str>> Records for Controller<F> {
        fn read(&mut self, names: &[String]) -> Result<Vec<NodeRecord>, ScontrolError> {
            self.call(names)?;
            Ok(names.iter().map(|name| self.nodes[name].clone()).collect())
        }

        fn write(&mut self, names: &[String], write: Write) -> Result<(), ScontrolError> {
            self.call(names)?;
            for name in names {
                self.nodes.get_mut(name).unwrap().comment = write.comment.clone().unwrap();
            }
            Ok(())
        }
    }

    const THREE_RACKS: [&str; 4] =
        ["nodegate: a: b | 1", "nodegate: a: b | 2", "nodegate: a: b | 3", "4"];

    #[test]
    fn what_changes_during_one_write_counts_for_the_next() {
        let mut controller = Controller::new(&THREE_RACKS, |call, nodes| {
            let changes = [("n2", "nodegate: a: b | moved"), ("n3", "3"), ("n4", "nodegate: c: d")];
            for (name, comment) in changes.into_iter().filter(|_| call == 2) {
                nodes.get_mut(name).unwrap().comment = comment.into();
            }
            Ok(())
        });
        let report = controller.release().unwrap();
        assert_eq!([&report.released, &report.untouched], ["n[1-2]", "n[3-4]"]);
        assert!(report.is_complete());
        let comments = controller.nodes.values().map(|node| String::from_utf8_lossy(&node.comment));
        assert_eq!(
            Vec::from_iter(comments),
            [&format!("{REQUEST} | 1"), &format!("{REQUEST} | moved"), "3", "nodegate: c: d"]
        );
    }

    #[test]
    fn a_failure_at_any_call_accounts_for_every_node() {
        let expected = [
            ["", "", "n[1-3]"],
            ["", "n1", "n[2-3]"],
            ["n1", "", "n[2-3]"],
            ["n1", "n2", "n3"],
            ["n[1-2]", "", "n3"],
            ["n[1-2]", "n3", ""],
        ];
        for (lists, failing) in expected.into_iter().zip(1..) {
            let fail =
                |call, _: &mut Nodes| if call == failing { Err("timed out") } else { Ok(()) };
            let report = Controller::new(&THREE_RACKS, fail).release().unwrap();
            assert_eq!([&report.released, &report.unconfirmed, &report.remaining], lists);
            assert_eq!(report.error.as_deref(), Some("timed out"));
            assert!(!report.is_complete());
        }
    }

    #[test]
    fn a_denial_is_an_error_only_while_nothing_has_been_done() {
        let denied_at = |failing| {
            let deny =
                |call, _: &mut Nodes| if call == failing { Err("Invalid user id") } else { Ok(()) };
            Controller::new(&THREE_RACKS, deny).release()
        };
        assert!(denied_at(2).unwrap_err().to_string().starts_with("permission denied"));
        assert_eq!(denied_at(4).unwrap().released, "n1");
    }

    #[test]
    fn nodes_with_one_comment_share_calls_of_bounded_size() {
        let mut controller = Controller::new(&["nodegate: a: b"; 2 * MAX_BATCH + 1], |_, _| Ok(()));
        assert_eq!(controller.release().unwrap().count, 2 * MAX_BATCH + 1);
        assert_eq!(controller.calls, [MAX_BATCH, MAX_BATCH, MAX_BATCH, MAX_BATCH, 1, 1]);
    }
}
