//! What NVML's answers mean for a node. Pure.

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::error::{NvmlError, nvml_try};

use crate::probe::kinds::gpu::vendor::{FabricPolicy, needs_reboot, needs_repair};
use crate::report::{Cure, Fault};
use crate::sys::nvml::FabricInfo;

/// `None` for an error that only says that the question does not apply.
pub(super) fn meaning(error: &NvmlError) -> Option<Fault> {
    use NvmlError as E;
    Some(match error {
        E::NotSupported | E::FunctionNotFound | E::FailedToLoadSymbol(_) | E::NotFound => {
            return None;
        }
        // An old driver's answer to a new field, or ours to a new driver's.
        E::InvalidArg | E::NoData | E::InsufficientSize(_) | E::VgpuEccNotSupported => return None,
        E::Utf8Error(_) | E::IncorrectBits(_) | E::StringTooLong { .. } => return None,
        E::UnexpectedVariant(24..=26) => return None,

        E::GpuLost => needs_reboot("it has fallen off the bus"),
        E::ResetRequired => needs_reboot("it needs a reset"),
        E::InsufficientPower => needs_repair("it lacks power", "connect its power cables"),
        E::IrqIssue => Fault::failed("the kernel found a fault in its interrupts"),
        E::CorruptedInfoROM => needs_repair("its infoROM is corrupt", "have the GPU serviced"),
        E::LibRmVersionMismatch => needs_reboot("the driver and the library differ in version"),
        E::NoPermission => Fault::failed("this user may not use the driver; try as root"),
        E::OperatingSystem => Fault::failed("the system blocks access; see the device cgroup"),

        E::DriverNotLoaded => Fault::waiting("driver not loaded; see dmesg"),
        E::Timeout => Fault::waiting("the driver timed out"),
        E::InUse => Fault::waiting("another program has it in use"),
        E::InsufficientMemory | E::UnexpectedVariant(23) => {
            Fault::waiting("insufficient resources")
        }
        E::UnexpectedVariant(27 | 29) => Fault::waiting("the driver is not ready"),
        E::UnexpectedVariant(28) => Fault::waiting("the driver has found no GPU"),
        E::UnexpectedVariant(code) => Fault::waiting(format!("NVML error {code}")),
        E::Unknown => Fault::waiting("unknown NVML error; see dmesg for an Xid"),
        other => Fault::waiting(format!("NVML error: {other}")),
    })
}

/// For a call without which nothing can be known.
pub(super) fn essential(error: &NvmlError) -> Fault {
    meaning(error).unwrap_or_else(|| Fault::waiting(format!("NVML error: {error}")))
}

pub(super) fn recovery(action: u64) -> Result<(), Fault> {
    Err(match action {
        0 => return Ok(()),
        1 | 4 => needs_reboot("the driver asks for a reset of this GPU"),
        2 => Fault::failed("the driver asks for a reboot").cured_by(Cure::Reboot),
        3 => Fault::waiting("the driver is draining peer-to-peer traffic"),
        5 => Fault::waiting("its IMEX domain is recovering"),
        _ => Fault::failed(format!("the driver asks for recovery action {action}")),
    })
}

pub(super) fn row_remapping((is_pending, has_failed): (bool, bool)) -> Result<(), Fault> {
    match (is_pending, has_failed) {
        (_, true) => Err(needs_repair("remapping a bad memory row failed", "replace the GPU")),
        (true, _) => Err(needs_reboot("remapping a bad memory row awaits a reset of this GPU")),
        (false, false) => Ok(()),
    }
}

pub(super) fn memory(is_retirement_pending: bool, is_sram_worn: bool) -> Result<(), Fault> {
    match (is_retirement_pending, is_sram_worn) {
        (_, true) => {
            Err(needs_repair("its SRAM errors are past NVIDIA's threshold", "replace the GPU"))
        }
        (true, _) => {
            Err(Fault::failed("retiring a bad memory page awaits a reboot").cured_by(Cure::Reboot))
        }
        (false, false) => Ok(()),
    }
}

pub(super) fn uncorrected_errors(count: u64) -> Result<(), Fault> {
    if count == 0 {
        return Ok(());
    }
    let errors = crate::text::counted(count as usize, "uncorrected memory error");
    Err(needs_reboot(&format!("it has had {errors} since the driver was loaded")))
}

/// An idle or power-capped GPU is slow for no fault.
pub(super) fn slowdown(reasons: ThrottleReasons) -> Option<String> {
    let causes = [
        (
            ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN,
            "the power brake slows it down; check the power supplies",
        ),
        (
            ThrottleReasons::HW_THERMAL_SLOWDOWN,
            "its hardware slows it down for heat; check the cooling",
        ),
        (ThrottleReasons::HW_SLOWDOWN, "its hardware slows it down; check power and cooling"),
    ];
    causes.into_iter().find(|(flag, _)| reasons.contains(*flag)).map(|(_, text)| text.to_owned())
}

pub(super) fn fabric(info: FabricInfo, policy: FabricPolicy) -> Result<(), Fault> {
    const UNSUPPORTED: u8 = 0;
    const NOT_STARTED: u8 = 1;
    const COMPLETED: u8 = 3;
    match (info.state, nvml_try(info.status)) {
        (UNSUPPORTED, _) if policy != FabricPolicy::Required => Ok(()),
        (UNSUPPORTED, _) => Err(Fault::waiting("it reports no NVLink fabric, and one is required")),
        (NOT_STARTED, _) => {
            Err(Fault::waiting("NVLink fabric set-up has not started; is Fabric Manager running?"))
        }
        (COMPLETED, Ok(())) => fabric_health(info),
        (COMPLETED, Err(error)) => Err(Fault::failed(format!(
            "NVLink fabric set-up ended with an error ({}); see Fabric Manager's log",
            essential(&error).message
        ))),
        _ => Err(Fault::waiting("NVLink fabric set-up is in progress")),
    }
}

/// A field of the mask is 0 for unsupported, 1 for true and 2 for false, so healthy is not zero.
fn fabric_health(info: FabricInfo) -> Result<(), Fault> {
    const SUMMARY_UNHEALTHY: u8 = 2;
    const NO_PARTITION: u32 = 4;
    let flag = |shift: u32| (info.health_mask >> shift) & 0b11;
    let configuration = (info.health_mask >> 8) & 0xf;
    if flag(2) == 1 || flag(6) == 1 {
        Err(Fault::waiting("the NVLink fabric is recovering"))
    } else if flag(12) == 2 || configuration == NO_PARTITION {
        Err(Fault::waiting("it is in no NVLink partition yet"))
    } else if configuration >= 2 {
        Err(Fault::failed(format!("the NVLink fabric is misconfigured (code {configuration})")))
    } else if flag(4) == 1 || info.health_summary == SUMMARY_UNHEALTHY {
        Err(Fault::failed("the NVLink fabric is unhealthy"))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::State::{self, Failed, Skipped, Waiting};

    #[test]
    fn every_result_code_is_waiting_failed_or_skipped() {
        let state = |code| meaning(&nvml_try(code).unwrap_err()).map_or(Skipped, |f| f.state());
        let with = |wanted: State| (1..=31).chain([999]).filter(move |code| state(*code) == wanted);
        assert_eq!(with(Failed).collect::<Vec<_>>(), [4, 8, 11, 14, 15, 16, 17, 18]);
        assert_eq!(with(Skipped).collect::<Vec<_>>(), [2, 3, 6, 7, 13, 21, 22, 24, 25, 26]);
        assert_eq!(with(Waiting).count(), 32 - 8 - 10);
    }

    #[test]
    fn a_fault_names_its_cure_only_where_that_is_known() {
        let cure = |code| meaning(&nvml_try(code).unwrap_err())?.cure;
        let with =
            |wanted| Vec::from_iter((1..=31).chain([999]).filter(|code| cure(*code) == wanted));
        assert_eq!(with(Some(Cure::Reboot)), [15, 16, 18]);
        assert_eq!(with(Some(Cure::Repair)), [8, 14]);

        let (reboot, repair) = (Some(Cure::Reboot), Some(Cure::Repair));
        let cure = |result: Result<(), Fault>| result.unwrap_err().cure;
        assert_eq!([1, 2, 3, 4, 7].map(recovery).map(cure), [reboot, reboot, None, reboot, None]);
        assert_eq!([(true, false), (true, true)].map(row_remapping).map(cure), [reboot, repair]);
        assert_eq!([memory(true, false), memory(true, true)].map(cure), [reboot, repair]);
    }

    #[test]
    fn one_uncorrected_error_fails() {
        assert_eq!(uncorrected_errors(0), Ok(()));
        let fault = uncorrected_errors(1).unwrap_err();
        assert_eq!((fault.state(), fault.cure), (Failed, Some(Cure::Reboot)));
    }
}
