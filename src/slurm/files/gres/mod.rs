//! gres.conf, and whether it is complete for one node.

mod affinity;
mod listing;
mod merge;
mod print;
mod record;
mod registration;
mod request;

use std::path::Path;

pub(crate) use listing::Printed;
pub(crate) use print::PrintGres;
pub(crate) use record::AutoDetect;
use serde::{Deserialize, Serialize};

use super::conf::Reader;
use super::node::Node;
use crate::report::Fault;
use crate::slurm::slurmd::version::GetVersion;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Gres {
    /// Whether slurm.conf gives the node any.
    pub(crate) is_wanted: bool,
    /// Why the node would not register validly, even with all its device files.
    pub(crate) fault: Option<Fault>,
    /// The files without which slurmd does not start.
    pub(crate) devices: Vec<String>,
    pub(crate) gpus: Gpus,
    /// Whether gres.conf has a GPU for the node, be it wanted or not.
    pub(crate) has_gpu_record: bool,
    /// How a `slurmd -Z` that adds GPUs to its own `Gres=` would look for them. `None` if it would not.
    pub(crate) adds_gpus_by: Option<AutoDetect>,
    /// From `GresTypes`.
    names: Vec<String>,
}

/// What Slurm's files say about the node's GPUs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Gpus {
    /// From `Gres=`: each type with its count.
    pub(crate) wanted: Vec<(Option<String>, u64)>,
    /// From gres.conf: the files of each device that is used.
    pub(crate) listed: Vec<Vec<String>>,
    pub(crate) detection: AutoDetect,
}

impl Gpus {
    /// Whether gres.conf itself says so.
    pub(super) fn are_nvidias(&self) -> bool {
        matches!(self.detection, AutoDetect::Nvml | AutoDetect::Nvidia)
            || self.listed.iter().flatten().any(|file| file.contains("/nvidia"))
    }

    #[cfg(feature = "nvml")]
    pub(crate) fn total_wanted(&self) -> u64 {
        self.wanted.iter().map(|(_, count)| *count).fold(0, u64::saturating_add)
    }
}

/// The names that stand for shares of a GPU, and not for devices.
const SHARED: [&str; 2] = ["mps", "shard"];

fn is_shared(name: &str) -> bool {
    SHARED.contains(&name)
}

pub(super) fn read(
    reader: &mut Reader<'_>,
    path: &Path,
    node: &Node,
    gres_types: &[String],
    version: GetVersion<'_>,
) -> Gres {
    let mut conf = record::GresConf::new(&node.name, version);
    let mut ends_open = false;
    // Without GresTypes, slurmd never opens the file.
    let exists = match gres_types.is_empty() {
        true => Ok(false),
        false => reader.read_optional(path, &mut |line| {
            ends_open = line.is_open;
            conf.take(line)
        }),
    };
    let unknown_detection = conf.unknown_detection.take();
    let (records, stated_detection) = conf.finish();
    let detection = stated_detection.unwrap_or(AutoDetect::Off);
    let adds_gpus = node.is_dynamic
        && gres_types.iter().any(|name| name == "gpu")
        && !node.gres.to_ascii_lowercase().contains("gpu:")
        && records.iter().all(|record| record.name != "gpu")
        && stated_detection != Some(AutoDetect::Off);
    let adds_gpus_by = adds_gpus.then(|| stated_detection.unwrap_or(AutoDetect::AnyVendor));
    let absence = if exists == Ok(false) { ", which does not exist," } else { "" };
    let source = &format!("{}{absence}", path.display());
    let merge = merge::Merge { node, gres_types, records: &records, detection, version, source };
    let mut fault = exists.err().or(merge.fault(ends_open));
    if let Some((fault, value)) = fault.as_mut().zip(unknown_detection) {
        fault.message =
            format!("this Slurm does not know AutoDetect={value}, so {}", fault.message);
    }
    Gres { fault, adds_gpus_by, ..merge.outline() }
}
