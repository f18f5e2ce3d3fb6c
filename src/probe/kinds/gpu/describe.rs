//! The `gpu` check of `nodegate init`.

use std::collections::BTreeMap;
use std::io;

use super::nvidia::mig;
use super::vendor::{FabricPolicy, Gpu, Inventory, ListGpus, NoDriver, VENDORS, Vendor};
use super::{KIND, judge};
use crate::probe::pcie;
use crate::settings::TomlWriter;
use crate::sys::TimeLimit;
use crate::text;
use crate::worker::Worker;

pub(super) fn describe(
    toml: &mut TomlWriter,
    worker: &mut Worker,
    limit: TimeLimit<'_>,
) -> io::Result<()> {
    for vendor in VENDORS {
        let inventory = (worker.run(&ListGpus::of(vendor, FabricPolicy::Auto), limit))
            .map_err(|no_answer| io::Error::other(format!("{} {no_answer}", vendor.source)))?;
        // Another vendor's driver may serve only a processor's own graphics.
        if vendor.name == VENDORS[0].name || !inventory.on_pci.is_empty() {
            write_vendor(toml, vendor, &inventory);
        }
    }
    Ok(())
}

fn write_vendor(toml: &mut TomlWriter, vendor: &Vendor, inventory: &Inventory) {
    let mut left_out = inventory.warnings.clone();
    match &inventory.gpus {
        Ok(gpus) => {
            write_table(toml, vendor, inventory, gpus);
            let fault =
                |gpu: &Gpu| Some(format!("GPU {}: {}", gpu.index, gpu.fault.as_ref()?.message));
            left_out.extend(gpus.iter().filter_map(fault));
            let silent = judge::silent_cards(gpus, &inventory.on_pci);
            left_out.extend(silent.map(|address| format!("the GPU at {address} does not answer")));
        }
        // Many images carry the driver on nodes that have no GPU.
        Err(_) if inventory.on_pci.is_empty() => {}
        Err(NoDriver::NotInstalled) => {
            left_out.push(format!("{} GPUs: {}", vendor.label, vendor.not_installed))
        }
        Err(NoDriver::Fault(fault)) => {
            left_out.push(format!("{} GPUs: {}", vendor.label, fault.message))
        }
    }
    left_out.dedup();
    toml.left_out(left_out);
}

fn write_table(toml: &mut TomlWriter, vendor: &Vendor, inventory: &Inventory, gpus: &[Gpu]) {
    let healthy: Vec<&Gpu> = gpus.iter().filter(|gpu| gpu.fault.is_none()).collect();
    if healthy.is_empty() {
        return;
    }
    let models =
        tally(healthy.iter().map(|gpu| if gpu.name.is_empty() { vendor.label } else { &gpu.name }));
    let models = models.iter().map(|(name, count)| format!("{count} x {name}"));
    let partitioning = judge::partitioning(&healthy).unwrap_or_default();
    toml.paragraph();
    toml.comment(format_args!("Healthy now: {}{partitioning}", text::abridged(models, ", ")));
    toml.comment("What Slurm's files ask for is checked as well.");
    toml.table(KIND.name);
    toml.text("vendor", vendor.name);
    toml.number("count", healthy.len());

    let narrow = |gpu: &&Gpu| Some(gpu.remark(&format!("it {}", pcie::warning(gpu.link, None)?)));
    let mut narrow: Vec<_> = healthy.iter().filter_map(narrow).collect();
    narrow.dedup();
    narrow.iter().for_each(|line| toml.degraded(line));
    if let Some(width) =
        pcie::usual_width(healthy.iter().map(|gpu| gpu.link)).filter(|_| narrow.is_empty())
    {
        toml.number("min_pcie_width", width);
    }
    if inventory.nvidia.has_fabric_manager {
        toml.text("fabric", "required");
    }

    let instances = healthy.iter().flat_map(|gpu| gpu.instances.iter().flatten());
    let profiles = tally(instances.filter_map(|names| mig::profile(names.first()?)));
    if !profiles.is_empty() {
        let items = profiles.iter().map(|(profile, count)| format!("{profile}:{count}"));
        toml.comment("Remove the next line if the instances are not made at boot.");
        toml.text("mig", &items.collect::<Vec<_>>().join(","));
    }
    if inventory.nvidia.has_uvm {
        toml.comment("Only if /dev/nvidia-uvm is made at boot, and not by the first job:");
        toml.suggest("uvm", true);
    }
}

fn tally<'a>(names: impl Iterator<Item = &'a str>) -> BTreeMap<&'a str, usize> {
    let mut counts = BTreeMap::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    counts
}
