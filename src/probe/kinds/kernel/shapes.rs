//! The lines that tell of a fault in hardware. Pure.
//!
//! The kernel prints names that jobs choose, also at the start of a line. So each shape is matched from
//! the start, and for longer than the 15 bytes of a process's name.
//!
//! The cure is a reboot where a device has stopped and a new start may bring it back. It is repair for
//! memory and for firmware's fatal errors: the part will fail again, and a reboot would only hide that.
//! What a device has recovered from is a concern, since it may be failing. What lost no data, or what
//! a job can cause, is a note.

use super::event::{Device, KernelEvent, Severity, pci_address};
use super::record::{INFO, Record};
use super::{job_names, nvidia};
use crate::report::Cure;
use crate::text;

const MAX_LABEL_CHARS: usize = 64;
const UNCORRECTED: &str = "an uncorrected error";

#[derive(Debug, Default)]
pub(super) struct Shapes {
    /// Firmware says in a later line what its report is about.
    is_in_uncorrected_report: bool,
}

impl Shapes {
    pub(super) fn parse(&mut self, record: &Record<'_>) -> Option<KernelEvent> {
        let (level, message) = (record.level()?, record.message);
        let event = nvidia::parse(message)
            .or_else(|| of_pci_driver(message))
            .or_else(|| memory(message))
            .or_else(|| self.firmware_report(message, level))
            .or_else(|| filesystem(message))
            .or_else(|| nvme(message))?;
        (!job_names::begins(message)).then_some(event)
    }

    fn firmware_report(&mut self, message: &str, level: u32) -> Option<KernelEvent> {
        let numbered = after_report_number(message);
        let line = numbered.unwrap_or(message).strip_prefix("[Hardware Error]: ")?.trim_start();
        let memory = || Device::Memory(String::new());
        if line == "section_type: memory error" && self.is_in_uncorrected_report {
            return Some(KernelEvent::fault(memory(), Cure::Repair, UNCORRECTED));
        }
        let severity = line.strip_prefix("event severity: ")?;
        // At each boot, the kernel repeats what has ended the last one.
        let is_old = numbered.is_none() && level >= INFO;
        self.is_in_uncorrected_report = severity == "recoverable" && !is_old;
        let (severity, what) = match severity {
            "corrected" => (Severity::Note, "firmware reports a corrected error"),
            "recoverable" | "fatal" if is_old => {
                (Severity::Concern, "firmware reports an error from before this boot")
            }
            "recoverable" => (Severity::Note, "firmware reports an error that was survived"),
            "fatal" => (Severity::Fault, "firmware reports a fatal error"),
            _ => return None,
        };
        Some(KernelEvent::warning(Device::Board, severity, what))
    }
}

fn after_digits(text: &str) -> &str {
    text.trim_start_matches(|c: char| c.is_ascii_digit())
}

/// What follows `{1}`.
fn after_report_number(text: &str) -> Option<&str> {
    after_digits(text.strip_prefix('{')?).strip_prefix('}')
}

/// What follows a count of one or more.
fn after_count(text: &str) -> Option<&str> {
    let (count, rest) = text.split_once(' ')?;
    (count.parse::<u64>().ok()? > 0).then_some(rest)
}

/// `DRIVER ADDRESS: TEXT`.
fn of_pci_driver(message: &str) -> Option<KernelEvent> {
    let (driver, rest) = message.split_once(' ')?;
    let (address, text) = rest.split_once(' ')?;
    let address = pci_address(address.strip_suffix(':')?)?;
    match (text.trim_start_matches("AER: ").strip_prefix("PCIe Bus Error: severity="), driver) {
        (Some(severity), _) => pcie_error(Device::Function(address), severity),
        (None, "amdgpu") => amdgpu(Device::Gpu(address), text.trim_start_matches("amdgpu: ")),
        (None, "mlx5_core") => mlx5(Device::NetworkCard(address), text),
        (None, _) => None,
    }
}

/// Older kernels say `Corrected` and `Uncorrected`.
fn pcie_error(device: Device, text: &str) -> Option<KernelEvent> {
    Some(match text.split(',').next()? {
        "Uncorrectable (Fatal)" | "Uncorrected (Fatal)" => {
            // The link was reset under its device.
            KernelEvent::fault(device, Cure::Reboot, "a fatal PCIe error")
        }
        "Uncorrectable (Non-Fatal)" | "Uncorrected (Non-Fatal)" => {
            KernelEvent::warning(device, Severity::Concern, "a PCIe error that was not fatal")
        }
        "Correctable" | "Corrected" => {
            KernelEvent::warning(device, Severity::Note, "a corrected PCIe error")
        }
        _ => return None,
    })
}

fn amdgpu(device: Device, text: &str) -> Option<KernelEvent> {
    let reset =
        text.strip_prefix("GPU reset(").and_then(|rest| after_digits(rest).strip_prefix(") "));
    let what = match reset {
        // A job can cause that.
        Some("succeeded!") => {
            return Some(KernelEvent::warning(device, Severity::Note, "it has been reset"));
        }
        Some(outcome) if outcome.starts_with("failed") => "a reset has failed",
        _ if text.starts_with("GPU Recovery Failed: ") => "a reset has failed",
        _ if text.starts_with("device lost from bus") => "it has fallen off the bus",
        _ if is_new_uncorrectable(text) => "an uncorrectable error",
        _ => return None,
    };
    // Until it is reset, the GPU runs no job or gives wrong results.
    Some(KernelEvent::fault(device, Cure::Reboot, what))
}

/// The total is printed again with each corrected error.
fn is_new_uncorrectable(text: &str) -> bool {
    let numbered = after_report_number(text);
    let mut text = numbered.unwrap_or(text).trim_start();
    for place in ["socket: ", "die: "] {
        text = text
            .strip_prefix(place)
            .map_or(text, |rest| after_digits(rest).trim_start_matches([',', ' ']));
    }
    let rest = after_count(text).map(|words| words.trim_start_matches("new "));
    rest.and_then(|words| words.strip_prefix("uncorrectable hardware error"))
        .is_some_and(|tail| !tail.contains(" in total"))
}

/// `FUNCTION:LINE:(pid 0): TEXT`.
fn mlx5(device: Device, text: &str) -> Option<KernelEvent> {
    let (place, text) = text.split_once("): ")?;
    let is_fatal =
        text.strip_prefix("Fatal error ").is_some_and(|rest| after_digits(rest) == " detected");
    Some(match text {
        _ if !place.contains(":(pid ") => return None,
        _ if is_fatal => KernelEvent::fault(device, Cure::Reboot, "a fatal error in its firmware"),
        _ if text.starts_with("device's health compromised") => {
            KernelEvent::fault(device, Cure::Reboot, "its firmware has stopped")
        }
        _ if text.ends_with("Will cause a leak of a command resource") => KernelEvent::warning(
            device,
            Severity::Concern,
            "its firmware has not answered a command",
        ),
        _ => return None,
    })
}

/// `EDAC MC3: 1 UE WORDS on LABEL (DETAILS)`, or the line for a process that has read such memory.
fn memory(message: &str) -> Option<KernelEvent> {
    if message.starts_with("mce: Uncorrected hardware memory error in user-access") {
        return Some(KernelEvent::fault(Device::Memory(String::new()), Cure::Repair, UNCORRECTED));
    }
    let (controller, rest) = message.strip_prefix("EDAC MC")?.split_once(": ")?;
    let rest = controller.parse::<u32>().ok().and(after_count(rest))?;
    let (kind, rest) = rest.split_at_checked(2)?;
    rest.strip_prefix(' ').filter(|words| words.starts_with(|c: char| c.is_ascii_alphabetic()))?;
    let label = rest.split(" (").next()?.rsplit_once(" on ")?.1;
    let device = Device::Memory(text::shortened(label, MAX_LABEL_CHARS));
    match kind {
        "UE" => Some(KernelEvent::fault(device, Cure::Repair, UNCORRECTED)),
        "CE" => Some(KernelEvent::warning(device, Severity::Note, "a corrected error")),
        _ => None,
    }
}

/// Jobs cannot write until the filesystem is mounted anew.
fn filesystem(message: &str) -> Option<KernelEvent> {
    let (kind, rest) = message.split_once(" (")?;
    let (name, text) = rest.split_once("): ")?;
    let (name, is_shut_down) = match kind {
        "XFS" => (name, is_xfs_shutdown(text)),
        "EXT4-fs" => (
            name,
            text == "Remounting filesystem read-only" || text.starts_with("shut down requested"),
        ),
        "BTRFS info" => {
            (name.strip_prefix("device ")?.split([':', ' ']).next()?, text == "forced readonly")
        }
        _ => return None,
    };
    // These are images and servers' volumes, which jobs may bring with them.
    let is_disk = !["loop", "nbd", "rbd"].iter().any(|start| name.starts_with(start));
    let device = Device::Disk(text::shortened(name, MAX_LABEL_CHARS));
    (is_shut_down && is_disk)
        .then(|| KernelEvent::fault(device, Cure::Reboot, "its filesystem has been shut down"))
}

fn is_xfs_shutdown(text: &str) -> bool {
    let causes =
        ["Metadata I/O Error", "Log I/O Error", "I/O Error", "Corruption of", "Block device"];
    [
        "User initiated shutdown received",
        "Filesystem has been shut down",
        "Shutting down filesystem",
    ]
    .iter()
    .any(|start| text.starts_with(start))
        || (causes.iter().any(|start| text.starts_with(start))
            && text.trim_end_matches('.').ends_with("Shutting down filesystem"))
}

fn nvme(message: &str) -> Option<KernelEvent> {
    let rest = message.strip_prefix("nvme nvme")?;
    let text = after_digits(rest).strip_prefix(": ")?;
    let device = Device::Disk(format!("nvme{}", rest.split(':').next()?.parse::<u16>().ok()?));
    let gone = ["Disabling device after reset failure", "Removing after probe failure"];
    if gone.iter().any(|start| text.starts_with(start)) {
        return Some(KernelEvent::fault(device, Cure::Reboot, "the kernel has given it up"));
    }
    let is_reset = text.starts_with("controller is down")
        || (text.starts_with("I/O ") && text.ends_with(" timeout, reset controller"));
    is_reset.then(|| KernelEvent::warning(device, Severity::Concern, "it had to be reset"))
}
