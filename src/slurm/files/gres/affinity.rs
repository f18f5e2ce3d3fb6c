//! The controller's rules for `Cores=` and `Links=`.

use std::collections::BTreeSet;

use crate::slurm::files::node::Hardware;
use crate::slurm::slurmd::version::{GetVersion, SlurmVersion};

/// More than any machine has. Slurm counts cores in 16 bits.
const MAX_CORES: u64 = 1 << 16;

/// Before 24.11 the controller passes over a list that it cannot use.
pub(super) fn check_cores(
    list: &str,
    node: &Hardware,
    version: GetVersion<'_>,
) -> Result<(), String> {
    let total = (node.sockets * node.cores_per_socket).min(MAX_CORES);
    let is_reported = |_: &u64| version().is_some_and(SlurmVersion::reports_the_real_sockets);
    let real = node.real_cores_per_socket.filter(is_reported);
    let per_socket = real.unwrap_or(node.cores_per_socket);
    let (problem, applies): (_, fn(SlurmVersion) -> bool) = match parse_cores(list, total) {
        Err(problem) => (problem, SlurmVersion::wants_whole_sockets),
        Ok(cores) => {
            let sockets: BTreeSet<u64> = cores.iter().map(|core| core / per_socket).collect();
            if cores.len() as u64 != sockets.len() as u64 * per_socket {
                let whose = if real.is_some() { " on this machine" } else { "" };
                (
                    format!("must cover whole sockets, of {per_socket} cores each{whose}"),
                    SlurmVersion::wants_whole_sockets,
                )
            } else if sockets.len() > 1 && cores.len() as u64 != total {
                ("must cover one socket, or all".to_owned(), SlurmVersion::wants_one_socket_or_all)
            } else {
                return Ok(());
            }
        }
    };
    if version().is_some_and(applies) { Err(format!("Cores={list} {problem}")) } else { Ok(()) }
}

fn parse_cores(list: &str, total: u64) -> Result<BTreeSet<u64>, String> {
    let mut cores = BTreeSet::new();
    for range in list.trim_matches(['[', ']']).split(',').filter(|range| !range.is_empty()) {
        let (range, stride) = range.split_once(':').unwrap_or((range, "1"));
        let stride = stride.parse().unwrap_or(1).max(1);
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        match (low.parse::<u64>(), high.parse::<u64>()) {
            (Ok(low), Ok(high)) if high < total => cores.extend((low..=high).step_by(stride)),
            (Ok(_), Ok(_)) => {
                let last = total - 1;
                return Err(format!(
                    "goes past this node's last core, {last}; Slurm counts cores, not threads"
                ));
            }
            _ => return Err("is not a list of cores".to_owned()),
        }
    }
    Ok(cores)
}

pub(super) fn check_links(list: &str, devices: u64) -> Result<(), String> {
    // slurmd drops a list that is malformed, so only a well-formed one can do harm.
    let links: Option<Vec<i64>> = list.split(',').map(|link| link.parse().ok()).collect();
    let links = links.unwrap_or_default();
    let is_well_formed = links.iter().filter(|link| **link == -1).count() == 1;
    match is_well_formed && links.len() as u64 > devices {
        true => {
            Err(format!("Links={list} is for {} devices, and Gres= has {devices}", links.len()))
        }
        false => Ok(()),
    }
}
