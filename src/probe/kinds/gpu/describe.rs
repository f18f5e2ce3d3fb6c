//! The `gpu` check of `nodegate init`.

use std::collections::BTreeMap;
use std::io;

use super::health::FabricPolicy;
use super::nvml::{AskNvml, Gpu, Inventory, NoNvml};
use super::{KIND, judge};
use crate::config::raw::TomlWriter;
use crate::sys::TimeLimit;
use crate::text;
use crate::worker::Worker;

pub(super) fn describe(
    toml: &mut TomlWriter,
    worker: &mut Worker,
    limit: TimeLimit<'_>,
) -> io::Result<()> {
    let inventory = (worker.run(&AskNvml { fabric: FabricPolicy::Auto }, limit))
        .map_err(|no_answer| io::Error::other(format!("NVML {no_answer}")))?;
    let mut left_out = Vec::new();
    match &inventory.gpus {
        Ok(gpus) => {
            write_table(toml, &inventory, gpus);
            let fault =
                |gpu: &Gpu| Some(format!("GPU {}: {}", gpu.index, gpu.fault.as_ref()?.message));
            left_out.extend(gpus.iter().filter_map(fault));
            let silent = judge::silent_cards(gpus, &inventory.on_pci);
            left_out.extend(silent.map(|address| format!("the GPU at {address} does not answer")));
        }
        // Many images carry the driver on nodes that have no GPU.
        Err(_) if inventory.on_pci.is_empty() => {}
        Err(NoNvml::NotInstalled) => left_out.push("NVIDIA's GPUs: there is no NVML".to_owned()),
        Err(NoNvml::Fault(fault)) => left_out.push(format!("NVIDIA's GPUs: {}", fault.message)),
    }
    toml.left_out(left_out);
    Ok(())
}

fn write_table(toml: &mut TomlWriter, inventory: &Inventory, gpus: &[Gpu]) {
    let healthy: Vec<&Gpu> = gpus.iter().filter(|gpu| gpu.fault.is_none()).collect();
    if healthy.is_empty() {
        return;
    }
    let models = tally(healthy.iter().map(|gpu| gpu.name.as_str()));
    let models = models.iter().map(|(name, count)| format!("{count} x {name}"));
    toml.paragraph();
    toml.comment(format_args!("Healthy now: {}", text::abridged(models, ", ")));
    toml.comment("What Slurm's files ask for is checked as well.");
    toml.table(KIND.name);
    toml.number("count", healthy.len());

    let instances = healthy.iter().flat_map(|gpu| gpu.instances.iter().flatten());
    let profiles = tally(instances.filter_map(|names| judge::mig_profile(names.first()?)));
    if !profiles.is_empty() {
        let items = profiles.iter().map(|(profile, count)| format!("{profile}:{count}"));
        toml.comment("Remove the next line if the instances are not made at boot.");
        toml.text("mig", &items.collect::<Vec<_>>().join(","));
    }
    if inventory.has_uvm {
        toml.comment("Only if /dev/nvidia-uvm is made at boot, and not by the first job:");
        toml.suggest("uvm", true);
    }
}

fn tally<'a>(names: impl Iterator<Item = &'a str>) -> BTreeMap<&'a str, usize> {
    let mut counts = BTreeMap::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    counts
}
