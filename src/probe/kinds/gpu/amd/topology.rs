//! The GPUs in KFD's topology. Render nodes would not do: each card registers spare ones.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::probe::kinds::gpu::vendor::NoDriver;
use crate::report::Fault;
use crate::{sys, text};

/// A whole card, or one partition of it.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Node {
    pub(super) address: String,
    pub(super) render_minor: u64,
    pub(super) folder: PathBuf,
}

pub(super) fn gpu_nodes(topology: &Path) -> Result<Vec<Node>, NoDriver> {
    if !topology.exists() {
        return Err(NoDriver::NotInstalled);
    }
    // The driver builds the whole tree anew for each GPU that it adds.
    let changing = || NoDriver::Fault(Fault::waiting("the driver is still adding GPUs"));
    let generation = || fs::read(topology.join("generation_id")).ok();
    let before = generation();
    let mut nodes = Vec::new();
    for (_, folder) in sys::sysfs::entries(&topology.join("nodes")) {
        match fs::read_to_string(folder.join("properties")) {
            Ok(properties) => nodes.extend(Node::parse(&properties, folder)),
            // A device cgroup keeps this GPU from us.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(changing()),
            Err(error) => {
                let message = format!("cannot read {}: {}", folder.display(), text::cause(&error));
                return Err(NoDriver::Fault(Fault::waiting(message)));
            }
        }
    }
    if generation() == before { Ok(nodes) } else { Err(changing()) }
}

impl Node {
    /// `None` for a CPU, and for a GPU that has no render node yet.
    fn parse(properties: &str, folder: PathBuf) -> Option<Self> {
        let pairs = properties.lines().filter_map(|line| line.split_once(' '));
        let values: HashMap<&str, u64> =
            pairs.filter_map(|(name, value)| Some((name, value.trim().parse().ok()?))).collect();
        let value = |name| values.get(name).copied().unwrap_or(0);
        let (location, render_minor) = (value("location_id"), value("drm_render_minor"));
        // Where the function would be, the partition is.
        let address = format!(
            "{:04x}:{:02x}:{:02x}.0",
            value("domain"),
            location >> 8,
            (location >> 3) & 0x1f
        );
        (value("simd_count") > 0 && render_minor > 0).then_some(Self {
            address,
            render_minor,
            folder,
        })
    }
}

#[cfg(any(test, fuzzing))]
pub(super) fn fuzz(text: &str) {
    Node::parse(text, PathBuf::new());
}
