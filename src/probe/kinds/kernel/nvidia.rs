//! The lines of NVIDIA's driver. Pure.
//!
//! A code is a fault only where NVIDIA's catalogue and the health checkers that are in use agree.

use super::event::{Device, KernelEvent, Severity, pci_address};
use crate::report::Cure;

const LOST: u32 = 79;
const IS_LOST: &str = "it has fallen off the bus";
const RECOVERY_ACTION: u32 = 154;

pub(super) fn parse(message: &str) -> Option<KernelEvent> {
    match message.strip_prefix("NVRM: ") {
        Some(rest) => rest.strip_prefix("Xid (").map_or_else(|| lost_gpu(rest), xid),
        None => {
            let rest = message.strip_prefix("nvidia-nvswitch")?;
            sxid(rest.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix(": SXid (")?)
        }
    }
}

/// From `PCI:0000:9b:00 GPU-I:05): 119, TEXT`.
fn address_and_code(rest: &str) -> Option<(String, u32, &str)> {
    let (place, rest) = rest.split_once("): ")?;
    let address = pci_address(place.trim_start_matches("PCI:").split(' ').next()?)?;
    let (code, text) = rest.split_once(',').unwrap_or((rest, ""));
    Some((address, code.parse().ok()?, text.trim_start()))
}

/// A job's name may come first in the text, so only its end is gone by.
fn xid(rest: &str) -> Option<KernelEvent> {
    use Severity::{Concern, Fault, Ignored, Note};
    let (address, code, text) = address_and_code(rest)?;
    let is_fatal = || text.rsplit(' ').find(|word| ["Fatal", "Nonfatal"].contains(word));
    let asks_for = |action| text.strip_suffix(')').is_some_and(|start| start.ends_with(action));
    let (severity, cure, meaning) = match code {
        13 | 31 | 43 | 45 => (Ignored, Cure::Repair, "an error of a job's"),
        // It only says that an earlier 163 is over.
        162 => (Ignored, Cure::Repair, ""),
        46 => (Fault, Cure::Reboot, "it has stopped working"),
        48 => (Fault, Cure::Reboot, "a double-bit memory error"),
        62 => (Fault, Cure::Reboot, "its microcontroller has halted"),
        64 => (Fault, Cure::Reboot, "it could not set bad memory aside"),
        74 => (Fault, Cure::Reboot, "an NVLink error"),
        LOST => (Fault, Cure::Reboot, IS_LOST),
        95 => (Fault, Cure::Reboot, "a memory error that was not contained"),
        110 => (Fault, Cure::Reboot, "a security fault"),
        119 => (Fault, Cure::Reboot, "its firmware does not answer"),
        120 => (Fault, Cure::Reboot, "an error in its firmware"),
        140 => (Fault, Cure::Reboot, "a memory error that it could not recover from"),
        143 => (Fault, Cure::Reboot, "it could not start"),
        144..=150 if is_fatal() == Some("Fatal") => (Fault, Cure::Reboot, "a fatal NVLink error"),
        144..=150 => (Note, Cure::Reboot, "an NVLink error that was not fatal"),
        RECOVERY_ACTION if asks_for("(Node Reboot Required") => {
            (Fault, Cure::Reboot, "the driver asks for a reboot")
        }
        RECOVERY_ACTION if asks_for("(GPU Reset Required") || asks_for("(Drain and Reset") => {
            (Fault, Cure::Reboot, "the driver asks for a reset")
        }
        RECOVERY_ACTION if asks_for("(None") => return None,
        RECOVERY_ACTION => (Note, Cure::Reboot, "the driver is recovering"),
        54 => (Concern, Cure::Repair, "its power cables are not connected"),
        63 => (Concern, Cure::Reboot, "it has set bad memory aside"),
        78 | 142 => (Concern, Cure::Repair, ""),
        92 => (Concern, Cure::Repair, "many corrected memory errors"),
        94 => (Concern, Cure::Reboot, "a memory error that was contained"),
        109 | 136 | 151 | 155 | 156 | 158 => (Concern, Cure::Reboot, "it may need a reset"),
        _ => (Note, Cure::Repair, ""),
    };
    let what = format!("Xid {code}{}{meaning}", if meaning.is_empty() { "" } else { ", " });
    Some(KernelEvent {
        cure,
        code: Some(code),
        is_of_link: matches!(code, 74 | 144..=150),
        ..KernelEvent::warning(Device::Gpu(address), severity, what)
    })
}

/// The driver has three wordings without an Xid, one of them in several lines.
fn lost_gpu(rest: &str) -> Option<KernelEvent> {
    let starts = ["GPU at ", "GPU ", "The NVIDIA GPU "];
    let rest = starts.iter().find_map(|start| rest.strip_prefix(start))?;
    let (address, text) = rest.split_at(rest.find([' ', '\\'])?);
    let address = pci_address(address.trim_end_matches(':'))?;
    let is_lost = [" GPU has fallen off the bus.", " has fallen off the bus."].contains(&text)
        || text.ends_with(" fallen off the bus and is not responding to commands.");
    let event = KernelEvent::fault(Device::Gpu(address), Cure::Reboot, IS_LOST);
    is_lost.then_some(KernelEvent { code: Some(LOST), ..event })
}

/// The lines that begin with `Severity` and `Data` only repeat the code.
fn sxid(rest: &str) -> Option<KernelEvent> {
    let (address, code, text) = address_and_code(rest)?;
    let is_always_fatal = matches!(code, 10003 | 12020 | 22003 | 22011 | 23001..=23017);
    let (severity, meaning) = match text.split(',').next()? {
        "Fatal" => (Severity::Fault, "a fatal error"),
        "Non-fatal" if is_always_fatal => (Severity::Fault, "a fatal error"),
        "Non-fatal" => (Severity::Note, "an error that was not fatal"),
        _ => return None,
    };
    let what = format!("SXid {code}, {meaning}");
    Some(KernelEvent {
        cure: Cure::Reboot,
        code: Some(code),
        is_of_link: !is_always_fatal,
        ..KernelEvent::warning(Device::NvSwitch(address), severity, what)
    })
}
