//! The ports that jobs depend on, for what is counted or logged about them elsewhere.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::fabric::{Fabric, Link, Port, ReadPorts, Status};
use super::{Wanted, verbs};
use crate::probe::{ProbeContext, Verdict};

/// None of a port that the check could do without.
pub(super) fn carrier_changes(
    wanted: &Wanted,
    verdict: &Verdict,
    fabric: &Fabric,
) -> BTreeMap<String, u64> {
    let is_needed = |(port, status): &(&Port, &Status)| match verdict.worked.get(&wanted.id()) {
        Some(expected) => expected.contains(&port.to_string()),
        None => status.link == Link::Active && verdict.working_parts <= wanted.ports,
    };
    let counter =
        |(port, status): (&Port, &Status)| Some((port.to_string(), status.carrier_changes?));
    fabric.selected().filter(is_needed).filter_map(counter).collect()
}

/// The places in sysfs of the InfiniBand cards that have worked. The cards themselves are asked only
/// if none is known to have, since one that has just failed may not answer.
pub(crate) fn devices_in_use(context: &mut ProbeContext<'_>) -> Vec<PathBuf> {
    let wanted = Wanted::automatic(&verbs::INFINIBAND);
    let request = ReadPorts::new("/".as_ref(), &wanted);
    let mut ports = context.worked(&wanted.id()).unwrap_or_default().to_vec();
    // A drain's reason gives their number, and no names.
    if ports.iter().all(String::is_empty) {
        let fabric = context.run_in_worker(&request).unwrap_or_default();
        let linked = fabric.selected().filter(|(_, status)| status.has_link());
        ports = linked.map(|(port, _)| port.to_string()).collect();
    }
    let devices = ports.iter().filter_map(|port| port.split('/').next());
    devices.map(|name| request.devices_folder().join(name).join("device")).collect()
}
