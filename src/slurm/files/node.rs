//! A node's record in slurm.conf, completed as Slurm completes it.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::conf::Pairs;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Node {
    pub(crate) name: String,
    /// Its `NodeHostname`.
    pub(crate) hostname: String,
    /// Its `Gres=`, as written.
    pub(crate) gres: String,
    pub(super) is_cloud: bool,
    pub(crate) node_sets: Vec<String>,
    pub(crate) partitions: Vec<String>,
    /// Whether slurmd makes the record itself, with `-Z`.
    pub(crate) is_dynamic: bool,
    /// `None` for a dynamic node that states no size, and so reports whatever it has.
    pub(crate) hardware: Option<Hardware>,
}

impl Node {
    /// slurmd reports the CPUs that `--conf` states, but the memory and TmpFS that it finds.
    pub(super) fn into_dynamic(self) -> Self {
        let sized = self.hardware.filter(|stated| stated.memory_mib > 1 || stated.tmp_disk_mib > 0);
        let hardware = sized.map(|stated| Hardware { claims_cpus: true, ..stated });
        Self { is_dynamic: true, hardware, ..self }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hardware {
    pub(crate) cpus: u64,
    pub(crate) sockets: u64,
    pub(crate) cores_per_socket: u64,
    /// The machine's own, where some releases report that in place of the record's.
    pub(crate) real_cores_per_socket: Option<u64>,
    pub(crate) memory_mib: u64,
    pub(crate) tmp_disk_mib: u64,
    /// How much of `memory_mib` the controller insists on.
    pub(crate) memory_percent: f64,
    /// Whether `config_overrides` makes the controller take the record on trust.
    pub(crate) is_trusted: bool,
    /// Whether slurmd reports the record's CPUs, as with the node's own `config_overrides`.
    pub(crate) claims_cpus: bool,
}

#[cfg(test)]
impl Hardware {
    pub(crate) fn of(keys: &str) -> Self {
        let keys = NodeKeys::default().overridden_by(&Pairs::of(keys));
        keys.node(String::new(), false, None).hardware.unwrap()
    }
}

/// The keys of a `NodeName=` line that matter here.
#[derive(Debug, Clone, Default)]
pub(super) struct NodeKeys {
    /// Shared, since one long default may serve thousands of lines.
    gres: Option<Rc<str>>,
    features: Option<Rc<str>>,
    pub(super) is_cloud: bool,
    claims_cpus: bool,
    cpus: Option<u16>,
    boards: Option<u16>,
    sockets: Option<u16>,
    sockets_per_board: Option<u16>,
    cores: Option<u16>,
    threads: Option<u16>,
    memory_mib: Option<u64>,
    tmp_disk_mib: Option<u64>,
}

impl NodeKeys {
    pub(super) fn overridden_by(&self, pairs: &Pairs<'_>) -> Self {
        let count = |key| pairs.get(key)?.parse::<u16>().ok().map(|count| count.max(1));
        // A size that we cannot read must not leave a larger default in force.
        let size = |key| pairs.get(key).map(|mib| mib.parse().unwrap_or(0));
        let is_cloud = |state: &str| state.eq_ignore_ascii_case("CLOUD");
        Self {
            gres: pairs.get("Gres").map(Into::into).or(self.gres.clone()),
            features: (pairs.get("Features").or(pairs.get("Feature")).map(Into::into))
                .or(self.features.clone()),
            claims_cpus: pairs.get("Parameters").map_or(self.claims_cpus, has_config_overrides),
            is_cloud: pairs.get("State").map_or(self.is_cloud, is_cloud),
            cpus: count("CPUs").or(self.cpus).or(count("Procs")),
            boards: count("Boards").or(self.boards),
            sockets: count("Sockets").or(self.sockets),
            sockets_per_board: count("SocketsPerBoard").or(self.sockets_per_board),
            cores: count("CoresPerSocket").or(self.cores),
            threads: count("ThreadsPerCore").or(self.threads),
            memory_mib: size("RealMemory").or(self.memory_mib),
            tmp_disk_mib: size("TmpDisk").or(self.tmp_disk_mib),
        }
    }

    pub(super) fn has_feature(&self, wanted: &str) -> bool {
        self.features.iter().flat_map(|list| list.split(',')).any(|feature| feature == wanted)
    }

    pub(super) fn node(&self, name: String, is_trusted: bool, memory_percent: Option<f64>) -> Node {
        let [boards, cores, threads] =
            [self.boards, self.cores, self.threads].map(|count| u64::from(count.unwrap_or(1)));
        let stated_cpus = self.cpus.map(u64::from);
        let sockets = match (self.sockets_per_board, self.sockets, stated_cpus) {
            (Some(per_board), ..) => boards * u64::from(per_board),
            (None, Some(sockets), _) => sockets.into(),
            (None, None, Some(cpus)) if cpus % (cores * threads) == 0 => cpus / (cores * threads),
            (None, None, _) => boards,
        };
        // A count that fits neither sockets, cores nor threads is replaced.
        let fits = |cpus: &u64| [sockets, sockets * cores].contains(cpus);
        let hardware = Hardware {
            cpus: stated_cpus.filter(fits).unwrap_or(sockets * cores * threads),
            sockets,
            cores_per_socket: cores,
            real_cores_per_socket: None,
            memory_mib: self.memory_mib.unwrap_or(1).max(1),
            tmp_disk_mib: self.tmp_disk_mib.unwrap_or(0),
            memory_percent: memory_percent.unwrap_or(if self.is_cloud { 90.0 } else { 100.0 }),
            is_trusted,
            claims_cpus: self.claims_cpus,
        };
        let gres = self.gres.as_deref().unwrap_or_default().to_owned();
        Node {
            hostname: name.clone(),
            name,
            gres,
            is_cloud: self.is_cloud,
            node_sets: Vec::new(),
            partitions: Vec::new(),
            is_dynamic: false,
            hardware: Some(hardware),
        }
    }
}

/// Slurm looks for the word in any case, and without its last letter.
pub(crate) fn has_config_overrides(parameters: &str) -> bool {
    parameters.to_ascii_lowercase().contains("config_override")
}
