//! The NVML calls that nvml-wrapper does not wrap.
//!
//! Each goes through the library's field, since its method of the same name panics if the symbol
//! is absent.

use std::ffi::CStr;
use std::mem;

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::field_id::NVML_FI_DEV_NVLINK_GET_STATE;
use nvml_wrapper_sys::bindings::{
    NVML_NVLINK_STATE_ACTIVE, NVML_NVLINK_STATE_SLEEP, NvmlLib, nvmlEccSramErrorStatus_v1_t,
    nvmlFieldValue_t, nvmlGpuFabricInfo_t, nvmlGpuFabricInfo_v2_t, nvmlGpuFabricInfo_v3_t,
};

pub(crate) const LIBRARY: &str = "libnvidia-ml.so.1";
const ARGUMENT_VERSION_MISMATCH: u32 = 25;

/// Fields that an old driver lacks are zero, which NVML uses for "not supported".
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct FabricInfo {
    pub(crate) state: u8,
    pub(crate) status: u32,
    pub(crate) health_mask: u32,
    pub(crate) health_summary: u8,
}

/// Asks with the newest struct that the driver takes.
pub(crate) fn fabric_info(device: &Device<'_>) -> Result<FabricInfo, NvmlError> {
    let library = device.nvml().lib();
    if let Ok(get) = &library.nvmlDeviceGetGpuFabricInfoV {
        let sizes =
            [(3, size_of::<nvmlGpuFabricInfo_v3_t>()), (2, size_of::<nvmlGpuFabricInfo_v2_t>())];
        for (version, size) in sizes {
            // SAFETY: zeroes are valid for this C struct, and version 2 is a prefix of it. The
            // handle is valid while `device` lives.
            let (result, info) = unsafe {
                let mut info: nvmlGpuFabricInfo_v3_t = mem::zeroed();
                info.version = size as u32 | version << 24;
                (get(device.handle(), &mut info), info)
            };
            if result != ARGUMENT_VERSION_MISMATCH {
                return nvml_try(result).map(|()| FabricInfo {
                    state: info.state,
                    status: info.status,
                    health_mask: info.healthMask,
                    health_summary: info.healthSummary,
                });
            }
        }
    }
    let get = nvml_sym(library.nvmlDeviceGetGpuFabricInfo.as_ref())?;
    // SAFETY: zeroes are valid for this C struct, and the handle is valid while `device` lives.
    unsafe {
        let mut info: nvmlGpuFabricInfo_t = mem::zeroed();
        nvml_try(get(device.handle(), &mut info))?;
        Ok(FabricInfo { state: info.state, status: info.status, ..FabricInfo::default() })
    }
}

/// Whether a remapping of memory rows is pending, and whether one has failed.
pub(crate) fn row_remapping(device: &Device<'_>) -> Result<(bool, bool), NvmlError> {
    let get = nvml_sym(device.nvml().lib().nvmlDeviceGetRemappedRows.as_ref())?;
    let [mut corrected, mut uncorrected, mut pending, mut failed] = [0; 4];
    // SAFETY: the outputs are writable, and the handle is valid while `device` lives.
    nvml_try(unsafe {
        get(device.handle(), &mut corrected, &mut uncorrected, &mut pending, &mut failed)
    })?;
    Ok((pending != 0, failed != 0))
}

pub(crate) fn is_past_sram_threshold(device: &Device<'_>) -> Result<bool, NvmlError> {
    let get = nvml_sym(device.nvml().lib().nvmlDeviceGetSramEccErrorStatus.as_ref())?;
    // SAFETY: zeroes are valid for this C struct, and the handle is valid while `device` lives.
    unsafe {
        let mut status: nvmlEccSramErrorStatus_v1_t = mem::zeroed();
        status.version = size_of_val(&status) as u32 | 1 << 24;
        nvml_try(get(device.handle(), &mut status))?;
        Ok(status.bThresholdExceeded != 0)
    }
}

/// Whether each of the first links is up, in one call. One that sleeps to save power is.
pub(crate) fn nvlinks_up(
    device: &Device<'_>,
    links: u32,
) -> Result<Vec<Result<bool, NvmlError>>, NvmlError> {
    let get = nvml_sym(device.nvml().lib().nvmlDeviceGetFieldValues.as_ref())?;
    // SAFETY: zeroes are valid for this C struct.
    let empty: nvmlFieldValue_t = unsafe { mem::zeroed() };
    let field =
        |link| nvmlFieldValue_t { fieldId: NVML_FI_DEV_NVLINK_GET_STATE, scopeId: link, ..empty };
    let mut fields: Vec<_> = (0..links).map(field).collect();
    // SAFETY: the call writes only so many fields, and the handle is valid while `device` lives.
    nvml_try(unsafe { get(device.handle(), fields.len() as i32, fields.as_mut_ptr()) })?;
    let is_up = |field: &nvmlFieldValue_t| {
        // SAFETY: the union began as zeroes, and any bits are a valid integer.
        let state = nvml_try(field.nvmlReturn).map(|()| unsafe { field.value.uiVal })?;
        Ok(matches!(state, NVML_NVLINK_STATE_ACTIVE | NVML_NVLINK_STATE_SLEEP))
    };
    Ok(fields.iter().map(is_up).collect())
}

/// The driver version that the library belongs to, which it tells even if it cannot start.
pub(crate) fn library_version() -> Option<String> {
    let mut text = [0u8; 80];
    // SAFETY: loading runs only NVIDIA's initialisers, and the call writes at most `text.len()`.
    unsafe {
        let library = NvmlLib::new(LIBRARY).ok()?;
        let get = library.nvmlSystemGetNVMLVersion.as_ref().ok()?;
        nvml_try(get(text.as_mut_ptr().cast(), text.len() as u32)).ok()?;
    }
    let text = CStr::from_bytes_until_nul(&text).ok()?.to_str().ok()?;
    // CUDA's major version, which is far below any driver's, comes first.
    let after_cuda = text.split_once('.').filter(|(cuda, _)| cuda.len() < 3);
    Some(after_cuda.map_or(text, |(_, driver)| driver).to_owned())
}
