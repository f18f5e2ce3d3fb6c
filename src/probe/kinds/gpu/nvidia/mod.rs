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

use fabric_manager::Switches;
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
    /// Whether Fabric Manager was asked, and answers.
    pub(super) has_fabric_manager: bool,
    /// Whether NVLinks lead to switches, and not from card to card.
    pub(super) has_switches: bool,
}

fn list(Request { functions, fabric, freed, .. }: &Request<'_>) -> Inventory {
    let switches = Switches::among(functions);
    let is_required = *fabric == FabricPolicy::Required;
    let is_silent = is_required && switches == Some(Switches::Silent);
    let mut inventory =
        nvml::inventory(if is_silent { FabricPolicy::Auto } else { *fabric }, freed)
            .unwrap_or_else(|absence| Err(absence).into());
    let is_on_pci = switches.is_some_and(Switches::are_on_pci);
    let asks = is_required || (*fabric == FabricPolicy::Auto && is_on_pci);
    match switches
        .filter(|_| asks)
        .map(|switches| (switches, fabric_manager::answers(is_on_pci, false)))
    {
        Some((_, Ok(_))) => inventory.nvidia.has_fabric_manager = true,
        Some((_, Err(cause))) if !is_required => inventory.warnings.push(cause),
        Some((switches, Err(cause))) if switches.are_there(functions) => {
            let gpus = inventory.gpus.iter_mut().flatten();
            gpus.for_each(|gpu| gpu.add_fault(Fault::waiting(cause.clone())));
        }
        _ => {}
    }
    inventory.nvidia.has_switches |= is_on_pci;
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
