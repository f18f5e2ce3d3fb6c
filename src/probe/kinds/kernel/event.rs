//! What one line of the kernel's says has happened.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::report::Cure;

/// A card goes by its address on PCI.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Device {
    Gpu(String),
    NvSwitch(String),
    NetworkCard(String),
    /// Anything on PCI, a bridge included.
    Function(String),
    /// With the label of its module, which may be empty.
    Memory(String),
    /// Firmware does not say which part of it.
    Board,
    /// Such as `sda1`, or a controller such as `nvme0`.
    Disk(String),
    /// Whatever this entry of the key `match` is about.
    Matched(String),
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gpu(address) => write!(f, "GPU {address}"),
            Self::NvSwitch(address) => write!(f, "NVSwitch {address}"),
            Self::NetworkCard(address) => write!(f, "network card {address}"),
            Self::Function(address) => write!(f, "PCI device {address}"),
            Self::Memory(label) if label.is_empty() => f.write_str("memory"),
            Self::Memory(label) => write!(f, "memory {label}"),
            Self::Board => f.write_str("system board"),
            Self::Disk(name) => write!(f, "disk {name}"),
            Self::Matched(pattern) => write!(f, "a line matches \"{pattern}\""),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Severity {
    /// A job's own error.
    Ignored,
    /// A warning.
    Note,
    /// A warning that the node's comment shows too.
    Concern,
    Fault,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct KernelEvent {
    pub(super) device: Device,
    /// Our own words, which no job can choose.
    pub(super) what: String,
    /// Unless the configuration says otherwise.
    pub(super) severity: Severity,
    /// If it counts as a fault.
    pub(super) cure: Cure,
    /// NVIDIA's Xid or SXid.
    pub(super) code: Option<u32>,
    /// Whether an NVLink that is still training can cause it.
    #[serde(skip)]
    pub(super) is_of_link: bool,
}

impl KernelEvent {
    pub(super) fn warning(device: Device, severity: Severity, what: impl Into<String>) -> Self {
        let what = what.into();
        Self { device, what, severity, cure: Cure::Repair, code: None, is_of_link: false }
    }

    pub(super) fn fault(device: Device, cure: Cure, what: impl Into<String>) -> Self {
        Self { cure, ..Self::warning(device, Severity::Fault, what) }
    }

    /// The same for each time that it happens.
    pub(super) fn key(&self) -> String {
        match (&self.device, self.code) {
            (Device::Matched(_), _) => self.device.to_string(),
            (device, Some(code)) => format!("{device} {code} {:?}", self.severity),
            (device, None) => format!("{device} {}", self.what),
        }
    }

    /// With what cures it.
    pub(super) fn as_fault(&self) -> String {
        let advice = match (&self.device, self.cure) {
            (Device::Disk(_), _) => "check the disk, and reboot the node",
            (_, Cure::Reboot) => "reboot the node",
            (Device::Memory(_), _) => "replace the module",
            (Device::Matched(_), _) => "resume the node once that is mended",
            (_, Cure::Repair) => "have it repaired",
        };
        format!("{self}; {advice}")
    }
}

impl fmt::Display for KernelEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.device, self.what)
    }
}

/// As sysfs spells it. NVIDIA's driver leaves the function out.
pub(super) fn pci_address(text: &str) -> Option<String> {
    let (slot, function) = text.split_once('.').unwrap_or((text, "0"));
    let mut numbers =
        slot.split(':').chain([function]).map(|digits| u32::from_str_radix(digits, 16).ok());
    let mut next = || numbers.next().flatten();
    let address = format!("{:04x}:{:02x}:{:02x}.{:x}", next()?, next()?, next()?, next()?);
    numbers.next().is_none().then_some(address)
}
