//! Asks NVML about every GPU. It runs in the worker, since NVML can hang or crash.
//!
//! NVML is started and shut down in each look. A client that stayed would keep the driver from
//! being reloaded and MIG from being switched on, which is what the gate may be waiting for.

use std::fs;
use std::path::Path;

use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION;
use nvml_wrapper::{Device, Nvml};
use serde::{Deserialize, Serialize};

use super::health::{self, FabricPolicy};
use crate::report::Fault;
use crate::sys;
use crate::worker::{Task, TaskContext};

/// Far above any machine. It bounds the work if a broken driver reports nonsense.
const MAX_DEVICES: u32 = 256;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct AskNvml {
    pub(crate) fabric: FabricPolicy,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Inventory {
    pub(super) gpus: Result<Vec<Gpu>, NoNvml>,
    /// The addresses of NVIDIA's display and 3D controllers.
    pub(super) on_pci: Vec<String>,
    /// How many the kernel module lists.
    pub(super) in_procfs: u64,
    pub(super) has_uvm: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum NoNvml {
    NotInstalled,
    Fault(Fault),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Gpu {
    pub(super) index: u32,
    pub(super) name: String,
    pub(super) address: Option<String>,
    pub(super) device_file: Option<String>,
    /// With MIG on: for each instance, the spellings of its profile.
    pub(super) instances: Option<Vec<Vec<String>>>,
    pub(super) fault: Option<Fault>,
}

impl Task for AskNvml {
    const NAME: &'static str = "ask-nvml";
    type Output = Inventory;

    fn subject(&self) -> Option<String> {
        Some(String::new())
    }

    fn run(self, _: &TaskContext<'_>) -> Inventory {
        // First, because it is what creates the device files.
        let gpus = self.gpus();
        let in_procfs = fs::read_dir("/proc/driver/nvidia/gpus").map_or(0, Iterator::count) as u64;
        Inventory {
            gpus,
            in_procfs,
            on_pci: cards_on_pci(),
            has_uvm: Path::new("/dev/nvidia-uvm").exists(),
        }
    }
}

impl AskNvml {
    fn gpus(&self) -> Result<Vec<Gpu>, NoNvml> {
        let unavailable = |error| match error {
            NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => NoNvml::NotInstalled,
            NvmlError::LibRmVersionMismatch => NoNvml::Fault(version_mismatch()),
            error => NoNvml::Fault(health::essential(&error)),
        };
        let nvml =
            Nvml::builder().lib_path(sys::nvml::LIBRARY.as_ref()).init().map_err(unavailable)?;
        let count = nvml.device_count().map_err(unavailable)?;
        let examine = |index| {
            let mut gpu = Gpu { index, ..Gpu::default() };
            gpu.fault = self.examine(&nvml, &mut gpu).err();
            gpu
        };
        Ok((0..count.min(MAX_DEVICES)).map(examine).collect())
    }

    fn examine(&self, nvml: &Nvml, gpu: &mut Gpu) -> Result<(), Fault> {
        let device = nvml.device_by_index(gpu.index).map_err(|error| health::essential(&error))?;
        gpu.address = optional(device.pci_info())?
            .map(|pci| format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device));
        gpu.device_file =
            optional(device.minor_number())?.map(|minor| format!("/dev/nvidia{minor}"));
        gpu.name = optional(device.name())?.unwrap_or_default();
        let mig = optional(device.mig_mode())?;
        if mig.as_ref().is_some_and(|mode| mode.current != 0) {
            gpu.instances = Some(instances(&device)?);
        }

        optional(recovery_action(&device))?.map_or(Ok(()), health::recovery)?;
        optional(sys::nvml::row_remapping(&device))?.map_or(Ok(()), health::row_remapping)?;
        if self.fabric != FabricPolicy::Ignore {
            let info = optional(sys::nvml::fabric_info(&device))?;
            health::fabric(info.unwrap_or_default(), self.fabric)?;
        }
        if mig.is_some_and(|mode| mode.current != mode.pending) {
            return Err(Fault::waiting("a change of MIG mode awaits a reset"));
        }
        match gpu.device_file.as_ref().filter(|file| !Path::new(file).exists()) {
            Some(file) => Err(Fault::waiting(format!("{file} does not exist yet"))),
            None => Ok(()),
        }
    }
}

/// `None` where the GPU or the driver does not offer the answer.
fn optional<T>(result: Result<T, NvmlError>) -> Result<Option<T>, Fault> {
    match result {
        Ok(answer) => Ok(Some(answer)),
        Err(NvmlError::NoPermission) => Ok(None),
        Err(error) => health::meaning(&error).map_or(Ok(None), Err),
    }
}

fn recovery_action(device: &Device<'_>) -> Result<u64, NvmlError> {
    let samples = device.field_values_for(&[FieldId(NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)])?;
    let sample = samples.into_iter().next().and_then(Result::ok).ok_or(NvmlError::NotSupported)?;
    match sample.value? {
        SampleValue::U32(action) => Ok(action.into()),
        SampleValue::U64(action) => Ok(action),
        SampleValue::I64(action) => Ok(action.unsigned_abs()),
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
}

fn cards_on_pci() -> Vec<String> {
    let functions = sys::pci::functions("/sys".as_ref()).into_iter();
    let gpus = functions.filter(|own| own.vendor == "0x10de" && own.class.starts_with("0x03"));
    gpus.map(|own| own.address).collect()
}
