//! The controller's rules for the records that a node registers under one name.

use super::record::Record;
use super::request::Request;
use super::{SHARED, affinity};
use crate::slurm::files::node::Node;
use crate::slurm::slurmd::version::{GetVersion, SlurmVersion};

pub(super) fn check_affinity(
    records: &[Record],
    request: &Request,
    node: &Node,
    version: GetVersion<'_>,
) -> Result<(), String> {
    let devices = || records.iter().filter(|record| !record.files.is_empty());
    // It looks at single records only if cores or types tell them apart, or jobs share them.
    let are_distinct = devices().any(|record| record.cores.is_some() || record.kind.is_some());
    let are_shared = || {
        devices().any(|record| record.name == "gpu" && record.links.is_some())
            && SHARED.iter().any(|name| Request::of(name, &node.gres).total > 0)
            && version().is_some_and(SlurmVersion::checks_the_links_of_shared_gpus)
    };
    if !are_distinct && !are_shared() {
        return Ok(());
    }
    let hardware = node.hardware.filter(|_| !node.is_dynamic);
    for record in devices() {
        if let (Some(cores), Some(hardware)) = (&record.cores, &hardware) {
            affinity::check_cores(cores, hardware, version)?;
        }
        if let Some(links) = &record.links {
            affinity::check_links(links, request.total)?;
        }
    }
    Ok(())
}

/// slurmd matches types in any case, but the controller does not.
pub(super) fn check_types(
    records: &[Record],
    request: &Request,
    node: &Node,
) -> Result<(), String> {
    let wanted = || request.types.iter().map(|(kind, _)| kind);
    let differs_in_case = |kind: &&String| {
        wanted().all(|stated| stated != *kind)
            && wanted().any(|stated| stated.eq_ignore_ascii_case(kind))
    };
    let devices = records.iter().filter(|record| !record.files.is_empty());
    match devices.filter_map(|record| record.kind.as_ref()).find(differs_in_case) {
        Some(kind) => Err(format!("Type={kind} differs in case from Gres={}", node.gres)),
        None => Ok(()),
    }
}
