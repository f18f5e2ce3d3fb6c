//! NVIDIA's GPUs, through NVML.

pub(super) mod brake;
mod expectation;
pub(super) mod fabric_manager;
mod health;
pub(super) mod mig;
mod numbering;
pub(super) mod nvlinks;
mod nvml;
mod usage;

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::vendor::{FabricPolicy, Inventory, ListGpus, Request, Vendor};
use crate::probe::ProbeContext;
use crate::report::Fault;
use crate::sys::pci;

pub(super) const VENDOR: Vendor = Vendor {
    name: "nvidia",
    label: "NVIDIA",
    source: "NVML",
    not_installed: "cannot load libnvidia-ml.so.1; is NVIDIA's driver installed?",
    is_card: |function| function.is_display() && function.vendor() == Some(pci::NVIDIA),
    narrows_when_idle: true,
    has_spare_files: false,
    expect: expectation::from_slurm,
    list,
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Extras {
    /// How many GPUs the kernel module lists.
    pub(super) in_procfs: u64,
    pub(super) has_uvm: bool,
    /// Whether Fabric Manager answers, where NVML cannot tell that it is needed.
    pub(super) has_fabric_manager: bool,
    /// Whether NVLinks lead to switches, and not from card to card.
    pub(super) has_switches: bool,
}

fn list(Request { functions, fabric, freed, .. }: &Request<'_>) -> Inventory {
    let is_managed = matches!(fabric, FabricPolicy::Auto | FabricPolicy::Required)
        && fabric_manager::is_needed(functions);
    let mut inventory =
        nvml::inventory(if is_managed { FabricPolicy::Auto } else { *fabric }, freed)
            .unwrap_or_else(|absence| Err(absence).into());
    match is_managed.then(fabric_manager::answers) {
        Some(Err(cause)) if *fabric == FabricPolicy::Required => {
            let healthy = inventory.gpus.iter_mut().flatten().filter(|gpu| gpu.fault.is_none());
            healthy.for_each(|gpu| gpu.fault = Some(Fault::waiting(cause.clone())));
        }
        Some(Err(cause)) => inventory.warnings.push(cause),
        Some(Ok(_)) => inventory.nvidia.has_fabric_manager = true,
        None => {}
    }
    inventory.nvidia.has_switches |= fabric_manager::is_needed(functions);
    // After NVML, which is what loads the module and creates the device files.
    inventory.nvidia.in_procfs =
        fs::read_dir("/proc/driver/nvidia/gpus").map_or(0, Iterator::count) as u64;
    inventory.nvidia.has_uvm = Path::new("/dev/nvidia-uvm").exists();
    inventory
}

/// What follows `/dev/nvidia` in a path, however that is spelt.
pub(crate) fn device_name(path: &str) -> Option<&str> {
    Path::new(path).strip_prefix("/dev").ok()?.to_str()?.strip_prefix("nvidia")
}

/// Makes the driver create its device files, which it does only when first used.
pub(crate) fn wake_driver(context: &mut ProbeContext<'_>) {
    // Whether it worked shows in the files.
    let _ = context.run_in_worker(&ListGpus::of(&VENDOR, FabricPolicy::Ignore));
}
