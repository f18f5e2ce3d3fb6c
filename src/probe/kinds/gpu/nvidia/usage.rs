//! Asks NVML what is on the freed GPUs, and on no others. A question that goes wrong finds nothing.

use std::collections::{BTreeMap, BTreeSet};

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device as Handle, Nvml};

use super::numbering;
use super::nvml::MAX_DEVICES;
use crate::probe::kinds::gpu::leftovers::{Answer, Device, Freed, Usage};
use crate::probe::kinds::gpu::vendor::Gpu;

/// A card's index, and the slot of one of its MIG instances.
type Place = (u32, Option<u32>);

pub(super) fn ask(nvml: &Nvml, gpus: &[Gpu], freed: &Freed) -> Answer {
    let by_uuid = std::cell::LazyCell::new(|| uuids(nvml, gpus));
    let locate = |devices: &[Device]| {
        let (mut indexes, mut places) = (BTreeSet::new(), Vec::new());
        for device in devices {
            match device {
                Device::Index(index) => drop(indexes.insert(*index)),
                Device::Uuid(uuid) => places.extend(by_uuid.get(uuid)),
            }
        }
        let cards = numbering::cards(&indexes, &freed.numbering, gpus);
        places.extend(cards.into_iter().map(|card| (card, None)));
        places
    };
    freed.answer(locate, |place| usage(nvml, place, freed))
}

/// Of each whole card and each instance.
fn uuids(nvml: &Nvml, gpus: &[Gpu]) -> BTreeMap<String, Place> {
    let mut places = BTreeMap::new();
    for gpu in gpus {
        let Ok(card) = nvml.device_by_index(gpu.index) else {
            continue;
        };
        if gpu.instances.is_none() {
            places.extend(card.uuid().map(|uuid| (uuid, (gpu.index, None))));
            continue;
        }
        for slot in 0..card.mig_device_count().unwrap_or(0).min(MAX_DEVICES) {
            let uuid = card.mig_device_by_index(slot).and_then(|instance| instance.uuid());
            places.extend(uuid.map(|uuid| (uuid, (gpu.index, Some(slot)))));
        }
    }
    places
}

fn usage(nvml: &Nvml, (gpu, slot): Place, freed: &Freed) -> Option<Usage> {
    let card = nvml.device_by_index(gpu).ok()?;
    let instance = slot.map(|slot| card.mig_device_by_index(slot)).transpose().ok()?;
    let listed = instance.as_ref().unwrap_or(&card).running_compute_processes().ok()?;
    let pids: BTreeSet<u32> = listed.iter().map(|process| process.pid).collect();
    // Instances may share their memory.
    let used_mib = (pids.is_empty() && slot.is_none()).then(|| unclaimed_mib(&card)).flatten();
    Some(Usage { gpu, is_instance: slot.is_some(), processes: freed.origins(pids), used_mib })
}

/// The memory in use on a card that has no compute process.
fn unclaimed_mib(card: &Handle<'_>) -> Option<u64> {
    let may_have_graphics =
        !matches!(card.running_graphics_processes_count(), Ok(0) | Err(NvmlError::NotSupported));
    // The host keeps its page cache in a card that is a NUMA node. An old driver cannot tell, but no
    // x86 machine has such cards.
    let may_be_hosts = match card.numa_node_id() {
        Ok(_) => true,
        Err(NvmlError::NotSupported) => false,
        Err(_) => !cfg!(target_arch = "x86_64"),
    };
    // This is the second version of the call, which leaves out what the driver reserves.
    let memory = (!may_have_graphics && !may_be_hosts).then(|| card.memory_info())?.ok()?;
    (memory.used <= memory.total).then_some(memory.used >> 20)
}
