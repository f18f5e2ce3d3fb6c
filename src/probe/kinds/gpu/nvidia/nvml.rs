//! Asks NVML about every GPU. It runs in the worker, since NVML can hang or crash.
//!
//! NVML is started and shut down in each look. A client that stayed would keep the driver from
//! being reloaded and MIG from being switched on, which is what the gate may be waiting for.

use std::fs;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::{
    NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, NVML_FI_DEV_NVLINK_LINK_COUNT,
};
use nvml_wrapper::{Device, Nvml};

use super::nvlinks::NvLinks;
use super::{Extras, health, usage};
use crate::probe::kinds::gpu::leftovers::Freed;
use crate::probe::kinds::gpu::vendor::{self, FabricPolicy, Gpu, Inventory, NoDriver};
use crate::report::{Cure, Fault};
use crate::sys;

/// Far above any machine. It bounds the work if a broken driver reports nonsense.
pub(super) const MAX_DEVICES: u32 = 256;
/// The same for one card's NVLinks.
const MAX_LINKS: u32 = 128;
/// The most that a card has whose driver does not say how many.
const MAX_UNCOUNTED_LINKS: u32 = 18;

pub(super) fn inventory(fabric: FabricPolicy, freed: &Freed) -> Result<Inventory, NoDriver> {
    let unavailable = |error| match error {
        NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => NoDriver::NotInstalled,
        NvmlError::LibRmVersionMismatch => NoDriver::Fault(version_mismatch()),
        error => NoDriver::Fault(health::essential(&error)),
    };
    let nvml = Nvml::builder().lib_path(sys::nvml::LIBRARY.as_ref()).init().map_err(unavailable)?;
    let count = nvml.device_count().map_err(unavailable)?;
    let mut nvidia = Extras::default();
    let gpu = |index| {
        let mut gpu = Gpu { index, ..Gpu::default() };
        if let Err(fault) = examine(&nvml, &mut gpu, fabric, &mut nvidia) {
            gpu.add_fault(fault);
        }
        gpu
    };
    let mut gpus: Vec<Gpu> = (0..count.min(MAX_DEVICES)).map(gpu).collect();
    // Only now are all cards started, and a link needs both its ends.
    let has_links = |gpu: &&mut Gpu| gpu.fault.is_none() && gpu.instances.is_none();
    for gpu in gpus.iter_mut().filter(has_links).filter(|_| fabric != FabricPolicy::Ignore) {
        let links = nvml.device_by_index(gpu.index).ok().and_then(|device| nvlinks(&device).ok());
        gpu.nvlinks = links.unwrap_or(NvLinks::NoAnswer);
    }
    let freed = (!freed.is_empty()).then(|| usage::ask(&nvml, &gpus, freed));
    Ok(Inventory { freed, nvidia, ..Ok(gpus).into() })
}

fn examine(
    nvml: &Nvml,
    gpu: &mut Gpu,
    fabric: FabricPolicy,
    extras: &mut Extras,
) -> Result<(), Fault> {
    let device = nvml.device_by_index(gpu.index).map_err(|error| health::essential(&error))?;
    gpu.address = optional(device.pci_info())?
        .map(|pci| format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device));
    gpu.device_file = optional(device.minor_number())?.map(|minor| format!("/dev/nvidia{minor}"));
    gpu.name = optional(device.name())?.unwrap_or_default();
    let mig = optional(device.mig_mode())?;
    if mig.as_ref().is_some_and(|mode| mode.current != 0) {
        gpu.instances = Some(instances(&device)?);
    }

    // These come first, since a card that is lost may stall each further question for seconds.
    let recovery = optional(field(&device, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION))?;
    let remapping = optional(sys::nvml::row_remapping(&device))?;
    let slowdown = device.current_throttle_reasons().unwrap_or(ThrottleReasons::NONE);
    gpu.is_braked = slowdown.contains(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN);
    gpu.warnings.extend(health::slowdown(slowdown));
    // A question that goes wrong is no sign of bad memory.
    let is_pending = device.are_pages_pending_retired().unwrap_or(false);
    let is_worn = sys::nvml::is_past_sram_threshold(&device).unwrap_or(false);
    let errors = device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile);
    // One bad cell brings several of these, and the last may be the one that no reboot cures.
    let findings = [
        health::uncorrected_errors(errors.unwrap_or(0)),
        recovery.map_or(Ok(()), health::recovery),
        remapping.map_or(Ok(()), health::row_remapping),
        health::memory(is_pending, is_worn),
    ];
    findings.into_iter().filter_map(Result::err).for_each(|fault| gpu.add_fault(fault));
    if fabric != FabricPolicy::Ignore {
        let info = optional(sys::nvml::fabric_info(&device))?.unwrap_or_default();
        extras.has_switches |= info.state != 0;
        health::fabric(info, fabric)?;
    }
    if mig.is_some_and(|mode| mode.current != mode.pending) {
        return Err(Fault::waiting("a change of MIG mode awaits a reset"));
    }
    gpu.device_file.as_ref().and_then(|file| vendor::absent("/".as_ref(), file)).map_or(Ok(()), Err)
}

/// `None` where the GPU or the driver does not offer the answer.
fn optional<T>(result: Result<T, NvmlError>) -> Result<Option<T>, Fault> {
    match result {
        Ok(answer) => Ok(Some(answer)),
        Err(NvmlError::NoPermission) => Ok(None),
        Err(error) => health::meaning(&error).map_or(Ok(None), Err),
    }
}

/// Two calls, or one for a card that has no links. Only an old driver is asked link by link.
fn nvlinks(device: &Device<'_>) -> Result<NvLinks, Fault> {
    let links = match optional(field(device, NVML_FI_DEV_NVLINK_LINK_COUNT))? {
        Some(0) => return Ok(NvLinks::Up(0)),
        Some(count) => count.min(MAX_LINKS.into()) as u32,
        None => MAX_UNCOUNTED_LINKS,
    };
    let told = |answers: Vec<Result<bool, NvmlError>>| -> Result<Vec<bool>, Fault> {
        answers.into_iter().filter_map(|answer| optional(answer).transpose()).collect()
    };
    let mut states = told(optional(sys::nvml::nvlinks_up(device, links))?.unwrap_or_default())?;
    if states.is_empty() {
        states = told((0..links).map(|link| device.link_wrapper_for(link).is_active()).collect())?;
    }
    let up = states.iter().filter(|is_up| **is_up).count();
    Ok(if states.is_empty() { NvLinks::Untold } else { NvLinks::Up(up) })
}

fn field(device: &Device<'_>, id: u32) -> Result<u64, NvmlError> {
    let samples = device.field_values_for(&[FieldId(id)])?;
    let sample = samples.into_iter().next().and_then(Result::ok).ok_or(NvmlError::NotSupported)?;
    match sample.value? {
        SampleValue::U32(value) => Ok(value.into()),
        SampleValue::U64(value) => Ok(value),
        SampleValue::I64(value) => Ok(value.unsigned_abs()),
        SampleValue::F64(_) => Err(NvmlError::NotSupported),
    }
}

fn instances(device: &Device<'_>) -> Result<Vec<Vec<String>>, Fault> {
    let slots = optional(device.mig_device_count())?.unwrap_or(0);
    let mut instances = Vec::new();
    for slot in 0..slots.min(MAX_DEVICES) {
        let Some(instance) = optional(device.mig_device_by_index(slot))? else {
            continue;
        };
        let name = optional(instance.name())?.unwrap_or_default();
        let named = name.rsplit_once("MIG ").map(|(_, profile)| profile.to_ascii_lowercase());
        // Older Slurm works the profile out so, and may round differently: 7g.79gb for 7g.80gb.
        let computed = optional(instance.attributes())?.map(|size| {
            format!("{}g.{}gb", size.gpu_instance_slice_count, (size.memory_size_mb + 512) / 1024)
        });
        instances.push(named.into_iter().chain(computed).collect());
    }
    Ok(instances)
}

fn version_mismatch() -> Fault {
    let is_version =
        |word: &&str| word.contains('.') && word.starts_with(|c: char| c.is_ascii_digit());
    let module =
        ["/sys/module/nvidia/version", "/proc/driver/nvidia/version"].iter().find_map(|path| {
            Some(fs::read_to_string(path).ok()?.split_whitespace().find(is_version)?.to_owned())
        });
    let [module, library] =
        [module, sys::nvml::library_version()].map(|v| v.unwrap_or("unknown".into()));
    Fault::failed(format!(
        "the kernel module is version {module} and the library {library}; reload the module or reboot"
    ))
    .cured_by(Cure::Reboot)
}
