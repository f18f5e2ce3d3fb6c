//! Decides whether the ports that were seen are enough, and says what the others lack.

use super::Wanted;
use super::fabric::{Fabric, Port, Status};
use crate::net::Interface;
use crate::probe::{Verdict, pcie};
use crate::report::{Cure, Fault};
use crate::text;

pub(super) fn verdict(wanted: &Wanted, fabric: &Fabric, interfaces: &[Interface]) -> Verdict {
    match judge(wanted, fabric, interfaces) {
        Err(missing) if needs_repair(wanted, fabric) => {
            Fault::failed(missing).cured_by(Cure::Repair).into()
        }
        result => Verdict::ready_or_waiting(result),
    }
}

/// Ready with what was found, or not yet with what is missing.
pub(super) fn judge(
    wanted: &Wanted,
    fabric: &Fabric,
    interfaces: &[Interface],
) -> Result<String, String> {
    let mut active = Vec::new();
    let mut causes = Vec::new();
    for (port, status) in fabric.selected() {
        match fault(wanted, status, interfaces) {
            Some(fault) => causes.push(format!("{port} {fault}")),
            None => active.push(port),
        }
    }
    if active.len() >= wanted.ports {
        let count = text::counted(active.len(), "port");
        let doubt = match fabric.needs_root {
            true => " (only root can tell whether any is an NVSwitch management port)",
            false => "",
        };
        return Ok(format!("{count} active: {}{doubt}", text::abridged(active, ", ")));
    }
    let selected = active.len() + causes.len();
    let mut parts =
        vec![format!("{} of {} active", active.len(), text::counted(wanted.ports, "port"))];
    parts.extend((!causes.is_empty()).then(|| text::abridged(causes, "; ")));
    parts.extend((selected < wanted.ports).then(|| too_few(wanted, fabric, selected)));
    Err(parts.join("; "))
}

pub(super) fn fault(wanted: &Wanted, status: &Status, interfaces: &[Interface]) -> Option<String> {
    (status.fault.clone())
        .or_else(|| pcie::fault(status.pcie, wanted.min_pcie_width))
        .or_else(|| too_slow(wanted, status))
        .or_else(|| status.needs_address.then(|| unaddressed(status, interfaces)).flatten())
}

/// Whether the ports are all there, and too many have a PCIe link that no wait will widen.
fn needs_repair(wanted: &Wanted, fabric: &Fabric) -> bool {
    let wide = fabric
        .selected()
        .filter(|(_, status)| pcie::fault(status.pcie, wanted.min_pcie_width).is_none());
    fabric.selected().count() >= wanted.ports && wide.count() < wanted.ports
}

fn too_slow(wanted: &Wanted, status: &Status) -> Option<String> {
    let min_rate = wanted.min_rate?;
    match status.rate {
        Some(rate) if rate >= min_rate => None,
        Some(rate) => Some(format!("runs at {rate} Gb/s, expected {min_rate} (check its cable)")),
        None => Some("does not report its rate".to_owned()),
    }
}

/// A RoCE port reads ACTIVE as soon as it has a link, but carries nothing without an IP address.
fn unaddressed(status: &Status, interfaces: &[Interface]) -> Option<String> {
    let interface = interfaces.iter().find(|i| Some(&i.name) == status.interface.as_ref());
    match (interface, &status.interface) {
        (Some(interface), _) if !interface.has_carrier => {
            Some(format!("is active, but {} has no carrier", interface.name))
        }
        (Some(interface), _) if interface.has_address_at_or_above(interfaces) => None,
        (_, Some(name)) => Some(format!("is active, but {name} has no address yet")),
        (_, None) => Some("is active, but has no network interface yet".to_owned()),
    }
}

/// Explains why fewer ports exist than are wanted.
fn too_few(wanted: &Wanted, fabric: &Fabric, selected: usize) -> String {
    let noun = noun(wanted);
    let mut text = match selected {
        0 => format!("found no {noun}"),
        _ => format!("found only {}", text::counted(selected, &noun)),
    };
    if let Some(pattern) = &wanted.device {
        text += &format!(" on {pattern}");
    }
    if let Some(cards) = idle_cards(fabric) {
        text += &format!(", but {cards}");
    } else if fabric.ports.is_empty() {
        text += ": there is no RDMA device (is the driver loaded?)";
    }
    let describe = |port: &Port| match port.is_management {
        true => format!("{} (NVSwitch management)", port.device),
        false if port.is_virtual => format!("{} (virtual function)", port.device),
        false => {
            format!("{} ({})", port.device, port.layer.as_deref().unwrap_or("unknown link layer"))
        }
    };
    let others = fabric.ports.iter().filter(|port| port.status.is_none());
    let mut others: Vec<_> = others.map(describe).collect();
    others.dedup();
    if !others.is_empty() {
        text += &format!("; not counted: {}", text::abridged(others, ", "));
    }
    text
}

pub(super) fn noun(wanted: &Wanted) -> String {
    format!("{} port", wanted.layer.label)
}

/// Names the first cause, and all cards that share it.
pub(super) fn idle_cards(fabric: &Fabric) -> Option<String> {
    let cause = &fabric.idle_cards.first()?.cause;
    let cards = fabric.idle_cards.iter().filter(|card| card.cause == *cause);
    let addresses = text::abridged(cards.map(|card| &card.address), ", ");
    Some(format!("a card is on PCI at {addresses}: {cause}"))
}
