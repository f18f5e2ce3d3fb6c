//! The machine's sockets and cores, and when slurmd reports those in place of its record's.

use std::path::Path;

use super::cluster::Cluster;
use super::node::Hardware;
use crate::sys::sysfs;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Layout {
    sockets: u64,
    cores_per_socket: u64,
    cpus: u64,
}

/// The machine's cores per socket, if slurmd would take them over in a release that does so.
pub(super) fn real_cores_per_socket(
    record: &Hardware,
    cluster: &Cluster,
    sysfs: &Path,
) -> Option<u64> {
    let value = |key| cluster.scalar(key).map(str::to_ascii_lowercase);
    let shares_nodes = value("SelectType").is_none_or(|plugin| plugin == "select/cons_tres")
        || value("PreemptMode").is_some_and(|mode| mode.contains("gang"));
    if !shares_nodes || record.is_trusted {
        return None;
    }
    let machine = read(sysfs, &value("SlurmdParameters").unwrap_or_default())?;
    replaces(machine, record).then_some(machine.cores_per_socket)
}

/// Slurm takes all sockets to be alike, so the first CPU tells of all.
fn read(sysfs: &Path, slurmd_parameters: &str) -> Option<Layout> {
    let folder = sysfs.join("devices/system/cpu");
    let online = sysfs::numbers(&folder.join("online"));
    let first = folder.join(format!("cpu{}", online.first()?));
    let socket = if slurmd_parameters.contains("l3cache_as_socket") {
        first.join("cache/index3/shared_cpu_list")
    } else if slurmd_parameters.contains("numa_node_as_socket") {
        let mut entries = sysfs::entries(&first).into_iter();
        entries.find(|(name, _)| name.starts_with("node"))?.1.join("cpulist")
    } else {
        first.join("topology/core_siblings_list")
    };
    let count = |list: &Path| sysfs::numbers(list).intersection(&online).count() as u64;
    let (cpus, per_socket) = (online.len() as u64, count(&socket));
    let threads = count(&first.join("topology/thread_siblings_list"));
    Some(Layout {
        sockets: cpus.checked_div(per_socket)?,
        cores_per_socket: per_socket.checked_div(threads)?,
        cpus,
    })
}

/// The same cores must be divided otherwise. A record that makes each CPU a socket is left alone.
fn replaces(machine: Layout, record: &Hardware) -> bool {
    machine.sockets != record.sockets
        && machine.sockets * machine.cores_per_socket == record.sockets * record.cores_per_socket
        && machine.cpus != record.sockets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_division_of_the_same_cores_replaces_the_record() {
        for (cpus, keys, is_replaced) in [
            (4, "Sockets=1 CoresPerSocket=4", true),
            (4, "Sockets=2 CoresPerSocket=2", false),
            (4, "Sockets=1 CoresPerSocket=3", false),
            (4, "CPUs=4", false),
            (8, "CPUs=4", true),
            (8, "CPUs=8", false),
        ] {
            let machine = Layout { sockets: 2, cores_per_socket: 2, cpus };
            assert_eq!(replaces(machine, &Hardware::of(keys)), is_replaced, "{cpus} {keys}");
        }
    }

    #[test]
    fn a_socket_is_what_slurmds_parameters_say() {
        let tree = sysfs::Tree::new();
        assert_eq!(read(tree.path(), ""), None);
        for (file, list) in [
            ("online", "0-31"),
            ("cpu0/topology/thread_siblings_list", "0,16"),
            ("cpu0/topology/core_siblings_list", "0-7,16-23"),
            ("cpu0/node0/cpulist", "0-3,16-19"),
            ("cpu0/cache/index3/shared_cpu_list", "0-1,16-17"),
        ] {
            tree.write(&format!("devices/system/cpu/{file}"), list);
        }
        for (parameters, sockets) in
            [("", 2), ("numa_node_as_socket", 4), ("a,l3cache_as_socket", 8)]
        {
            let expected = Layout { sockets, cores_per_socket: 16 / sockets, cpus: 32 };
            assert_eq!(read(tree.path(), parameters), Some(expected));
        }
    }
}
