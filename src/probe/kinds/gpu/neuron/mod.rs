//! AWS Trainium and Inferentia, which Slurm counts as GPUs.

use std::fs;
use std::path::Path;

use super::expectation::{Claim, Evidence};
use super::vendor::{self, Gpu, NoDriver, Request, Vendor};
use crate::report::Fault;
use crate::slurm::AutoDetect;
use crate::sys::sysfs;

const PCI_VENDOR: u32 = 0x1d0f;
const PCI_DEVICES: [u32; 7] = [0x7064, 0x7065, 0x7066, 0x7067, 0x7164, 0x7264, 0x7364];

pub(super) const VENDOR: Vendor = Vendor {
    name: "neuron",
    label: "Neuron",
    source: "the neuron driver",
    not_installed: "there is no Neuron device; is the neuron module loaded?",
    is_card: |function| function.is_one_of(PCI_VENDOR, &PCI_DEVICES),
    narrows_when_idle: false,
    has_spare_files: false,
    expect: |slurms| slurms.counted(AutoDetect::Nrt, Evidence::FileNames, claim),
    list: |request| list(request).into(),
};

fn number(name: &str) -> Option<u32> {
    name.strip_prefix("neuron")?.parse().ok()
}

fn claim(file: &Path) -> Option<Claim> {
    Some(Claim::Gpu(format!("/dev/neuron{}", number(file.strip_prefix("/dev").ok()?.to_str()?)?)))
}

fn list(Request { root, .. }: &Request<'_>) -> Result<Vec<Gpu>, NoDriver> {
    let devices = sysfs::entries(&root.join("sys/devices/virtual/neuron_device"));
    let gpu = |(name, folder): &(String, std::path::PathBuf)| {
        let file = format!("/dev/{name}");
        // Only root may read it. Writing to it would reset the chip.
        let state = fs::read_to_string(folder.join("reset")).unwrap_or_default();
        let fault = match state.trim() {
            "0" => Some(Fault::waiting("it is being reset")),
            "2" => Some(vendor::needs_reboot("its reset has failed (see dmesg)")),
            _ => vendor::absent(root, &file),
        };
        Some(Gpu { index: number(name)?, fault, device_file: Some(file), ..Gpu::default() })
    };
    let gpus: Vec<_> = devices.iter().filter_map(gpu).collect();
    if gpus.is_empty() { Err(NoDriver::NotInstalled) } else { Ok(gpus) }
}

#[cfg(any(test, fuzzing))]
pub(super) fn fuzz(text: &str) {
    number(text);
}
