//! The controller's rules for `Cores=` and `Links=`.

use std::collections::BTreeSet;

use crate::slurm::install::{AskRelease, Release};
use crate::slurm::node::Hardware;

/// More than any machine has. Slurm counts cores in 16 bits.
const MAX_CORES: u64 = 1 << 16;

pub(super) fn check_cores(
    list: &str,
    node: &Hardware,
    release: AskRelease<'_>,
) -> Result<(), String> {
    let total = (node.sockets * node.cores_per_socket).min(MAX_CORES);
    let mut cores = BTreeSet::new();
    for range in list.trim_matches(['[', ']']).split(',').filter(|range| !range.is_empty()) {
        let (range, stride) = range.split_once(':').unwrap_or((range, "1"));
        let stride = stride.parse().unwrap_or(1).max(1);
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        match (low.parse::<u64>(), high.parse::<u64>()) {
            (Ok(low), Ok(high)) if high < total => cores.extend((low..=high).step_by(stride)),
            (Ok(_), Ok(_)) => {
                return Err(format!(
                    "Cores={list} goes past this node's last core, {}; Slurm counts cores, not threads",
                    total - 1
                ));
            }
            _ => return Err(format!("Cores={list} is not a list of cores")),
        }
    }
    let sockets: BTreeSet<u64> = cores.iter().map(|core| core / node.cores_per_socket).collect();
    let are_whole_sockets = cores.len() as u64 == sockets.len() as u64 * node.cores_per_socket;
    if !are_whole_sockets && release().is_some_and(Release::wants_whole_sockets) {
        let per_socket = node.cores_per_socket;
        return Err(format!("Cores={list} must cover whole sockets, of {per_socket} cores each"));
    }
    Ok(())
}

pub(super) fn check_links(list: &str, devices: u64) -> Result<(), String> {
    // slurmd drops a list that is malformed, so only a well-formed one can do harm.
    let links: Option<Vec<i64>> = list.split(',').map(|link| link.parse().ok()).collect();
    let links = links.unwrap_or_default();
    let is_well_formed = links.iter().filter(|link| **link == -1).count() == 1;
    match is_well_formed && links.len() as u64 > devices {
        true => Err(format!("Links={list} has more entries than there are devices, {devices}")),
        false => Ok(()),
    }
}
