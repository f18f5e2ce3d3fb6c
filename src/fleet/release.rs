//! `nodegate release`. It puts a request in each node's comment, which only an administrator of Slurm
//! can change, and the node's hold or watch finds it at its next read.

use std::collections::{BTreeMap, HashSet};

use nix::unistd::{User, getuid};
use serde::Serialize;

use super::standing::Marked;
use crate::error::Error;
use crate::record::marks;
use crate::slurm::{HostList, NodeRecord, Scontrol, ScontrolError, Update, compress};
use crate::{sys, text};

/// What [`release`] has done.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ReleaseReport {
    /// The nodes that have been told, as a Slurm host list.
    pub released: String,
    /// How many those are.
    pub count: usize,
    /// The nodes that show no cause of nodegate's, as a Slurm host list.
    pub untouched: String,
}

impl ReleaseReport {
    /// One line of JSON, as `nodegate release --json` prints it.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it has only string keys")
    }
}

/// Tells the nodes of a Slurm host list to stop holding slurmd, and to lift nodegate's drain. They
/// do so at their next read of their record, and are not drained again for a check until it has
/// passed once. It needs the right to run `scontrol update`.
///
/// If a name is unknown to the controller, no node is released.
///
/// ```no_run
/// let report = nodegate::release("gpu[001-032]")?;
/// println!("{} nodes were told", report.count);
/// # Ok::<(), nodegate::Error>(())
/// ```
pub fn release(nodes: &str) -> Result<ReleaseReport, Error> {
    let bad = |problem: String| Error::InvalidArgument(text::one_line(&problem));
    let list = HostList::parse_bounded(nodes)
        .map_err(|own| bad(format!("{nodes:?} is a host list {own}")))?;
    let names: HashSet<_> = list.names().collect();
    if names.is_empty() {
        return Err(bad("the host list is empty".to_owned()));
    }
    let done = super::with_scontrol("release the nodes", |scontrol| {
        let mut records = scontrol.show_all_nodes()?;
        records.retain(|own| names.contains(&own.name));
        let known: HashSet<_> = records.iter().map(|own| &own.name).collect();
        let unknown = compress(names.iter().filter(|own| !known.contains(own)).map(String::as_str));
        if !unknown.is_empty() {
            return Ok(Err(unknown));
        }
        let (marked, others): (Vec<_>, Vec<_>) = (records.iter()).partition(|own| {
            !would_lose_reason(own)
                && Marked::of(own, sys::wall_clock()).is_some_and(|own| own.is_ours)
        });
        let [released, untouched] =
            [&marked, &others].map(|all| compress(all.iter().map(|own| &*own.name)));
        if !marked.is_empty() {
            tell(&released, scontrol).map_err(explained)?;
        }
        Ok(Ok(ReleaseReport { released, count: marked.len(), untouched }))
    })?;
    done.map_err(|unknown| {
        bad(format!("the controller has no node named {unknown}; none was released"))
    })
}

/// Slurm erases the reason of a pending reboot unless an update repeats it exactly.
fn has_erasable_reason(record: &NodeRecord) -> bool {
    record.awaits_reboot() && !record.is_out_of_service() && !record.reason.text.is_empty()
}

fn would_lose_reason(record: &NodeRecord) -> bool {
    has_erasable_reason(record) && !record.reason.is_exact
}

/// Nodes whose sites' comments are the same share a call.
fn tell(nodes: &str, scontrol: &mut Scontrol<'_>) -> Result<(), ScontrolError> {
    let request = marks::release(&user(), sys::wall_clock());
    let records = scontrol.show_nodes(nodes)?;
    let mut calls: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for record in &records {
        let reason = has_erasable_reason(record).then(|| record.reason.text.clone());
        let comment = marks::comment(&request, None, &record.comment);
        calls.entry((comment, reason)).or_default().push(&record.name);
    }
    calls.into_iter().try_for_each(|((comment, reason), names)| {
        scontrol.update(
            &compress(names),
            &Update { comment: Some(comment), reason, ..Update::default() },
        )
    })
}

fn explained(error: ScontrolError) -> ScontrolError {
    let words = error.to_string();
    match ["Invalid user id", "permission denied"].iter().any(|own| words.contains(own)) {
        true => ScontrolError::Failed(format!(
            "permission denied: only root, SlurmUser or an administrator of Slurm may do this ({words})"
        )),
        false => error,
    }
}

/// Whoever ran sudo, if anybody did.
fn user() -> String {
    let own = || User::from_uid(getuid()).ok().flatten().map(|own| own.name);
    let name =
        std::env::var("SUDO_USER").ok().or_else(own).unwrap_or_else(|| format!("uid {}", getuid()));
    name.chars().filter(|c| c.is_alphanumeric() || " ._-@".contains(*c)).take(64).collect()
}
