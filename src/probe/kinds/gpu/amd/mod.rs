//! AMD Instinct, through the topology that the kernel's KFD driver publishes.
//!
//! Only what is harmless is read. Opening `/dev/kfd` would block a change of partitions, telemetry
//! wakes a card, and its error counts are cleared by reading them.

mod topology;
mod usage;

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use super::expectation::{Evidence, claim_in_dri};
use super::vendor::{self, Gpu, Inventory, NoDriver, Request, Vendor};
use crate::report::Fault;
use crate::slurm::AutoDetect;
use crate::sys::pci::Function;
use crate::sys::sysfs;

const PCI_VENDOR: u32 = 0x1002;
/// All that amdgpu lists for Arcturus (MI100) and Aldebaran (MI200). Later ones have the class of a
/// processing accelerator, and earlier ones share their ids with graphics cards.
const DISPLAY_CLASS_INSTINCTS: [u32; 8] =
    [0x7388, 0x738c, 0x738e, 0x7390, 0x7408, 0x740c, 0x740f, 0x7410];

pub(super) const VENDOR: Vendor = Vendor {
    name: "amd",
    label: "AMD",
    source: "amdgpu",
    not_installed: "there is no /sys/class/kfd; is the amdgpu module loaded?",
    is_card,
    narrows_when_idle: true,
    has_spare_files: true,
    expect: |slurms| {
        slurms.counted(AutoDetect::Rsmi, Evidence::None, |file| claim_in_dri(file, PCI_VENDOR))
    },
    list: |request| list(request).unwrap_or_else(|absence| Err(absence).into()),
};

fn is_card(function: &Function) -> bool {
    match function.class {
        0x1200 => function.vendor() == Some(PCI_VENDOR),
        _ => function.is_display() && function.is_one_of(PCI_VENDOR, &DISPLAY_CLASS_INSTINCTS),
    }
}

fn list(Request { root, freed, .. }: &Request<'_>) -> Result<Inventory, NoDriver> {
    let nodes = topology::gpu_nodes(&root.join("sys/class/kfd/kfd/topology"))?;
    if let Some(fault) = vendor::absent(root, "/dev/kfd") {
        return Err(NoDriver::Fault(fault));
    }
    let mut cards = BTreeMap::new();
    let gpu = |node: &topology::Node| {
        let (index, folder) =
            (cards.len() as u32, root.join("sys/bus/pci/devices").join(&node.address));
        let (index, fault) = cards
            .entry(node.address.clone())
            .or_insert_with(|| (index, card_fault(&folder)))
            .clone();
        let file = format!("/dev/dri/renderD{}", node.render_minor);
        Gpu {
            index,
            address: Some(node.address.clone()),
            fault: fault.or_else(|| vendor::absent(root, &file)),
            device_file: Some(file),
            ..Gpu::default()
        }
    };
    let gpus: Vec<Gpu> = nodes.iter().map(gpu).collect();
    let ids =
        || nodes.iter().map(|node| sysfs::read(&node.folder.join("gpu_id"))).collect::<Vec<_>>();
    let freed = (!freed.is_empty()).then(|| usage::ask(root, &gpus, &ids(), freed));
    Ok(Inventory { freed, ..Ok(gpus).into() })
}

fn card_fault(folder: &Path) -> Option<Fault> {
    // The list of pages takes a lock that a reset holds, so it comes second.
    if is_being_reset(|file| fs::read_to_string(folder.join(file))) {
        return Some(Fault::waiting("it is being reset"));
    }
    bad_pages(&fs::read_to_string(folder.join("ras/gpu_vram_bad_pages")).ok()?)
}

/// No file states a reset, but the driver refuses some during one.
fn is_being_reset(read: impl Fn(&str) -> io::Result<String>) -> bool {
    let refuses = |file| {
        read(file)
            .is_err_and(|error| matches!(error.raw_os_error(), Some(libc::EPERM | libc::EBUSY)))
    };
    let sleeps = || {
        read("power/runtime_status")
            .is_ok_and(|status| ["suspending", "suspended", "resuming"].contains(&status.trim()))
    };
    // Newer kernels always tell the id. They refuse the level also for a card that sleeps or has
    // just begun to, and older ones would wake the card for it.
    refuses("unique_id") || (!sleeps() && refuses("power_dpm_force_performance_level") && !sleeps())
}

/// Lines are `page : size : flag`, with R for retired, P for pending and F for failed.
fn bad_pages(list: &str) -> Option<Fault> {
    let count =
        list.lines().filter(|line| line.rsplit(':').next().map(str::trim) == Some("F")).count();
    let pages = crate::text::counted(count, "bad memory page");
    (count > 0)
        .then(|| vendor::needs_repair(&format!("{pages} cannot be retired"), "replace the GPU"))
}

#[cfg(any(test, fuzzing))]
pub(super) fn fuzz(text: &str) {
    topology::fuzz(text);
}

#[cfg(test)]
mod tests;
