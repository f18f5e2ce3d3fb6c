//! Decides whether the ports that were seen are enough, and says what the others lack.

use super::sysfs::{Fabric, Port, STATE_ACTIVE, STATE_ARMED, STATE_INIT, Status};
use super::{LinkLayer, Wanted};
use crate::net::{Family, Interface};
use crate::text;

pub(super) const PHYSICAL_DISABLED: u8 = 3;
pub(super) const PHYSICAL_TRAINING: u8 = 4;
const PHYSICAL_LINK_UP: u8 = 5;
pub(super) const PHYSICAL_RECOVERING: u8 = 6;

/// Ready with what was found, or not yet with what is missing.
pub(super) fn judge(
    wanted: &Wanted,
    fabric: &Fabric,
    interfaces: &[Interface],
) -> Result<String, String> {
    let mut active = Vec::new();
    let mut causes = Vec::new();
    for port in &fabric.ports {
        let Some(status) = &port.status else { continue };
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
    let is_infiniband = wanted.link_layer == LinkLayer::InfiniBand;
    let fault = match (status.state, status.physical_state) {
        (Some(STATE_ACTIVE), _) => {
            let is_roce = wanted.link_layer == LinkLayer::Ethernet;
            let unaddressed = || is_roce.then(|| unaddressed(status, interfaces)).flatten();
            return too_slow(wanted, status).or_else(unaddressed);
        }
        (None, _) => "does not report its state",
        (Some(STATE_INIT), _) if is_infiniband => "has a link but no subnet manager yet (INIT)",
        (Some(STATE_ARMED), _) if is_infiniband => {
            "awaits activation by the subnet manager (ARMED)"
        }
        (_, Some(PHYSICAL_DISABLED)) if is_infiniband => "has no link: the port is disabled",
        (_, Some(PHYSICAL_TRAINING)) => "is training its link",
        (_, Some(PHYSICAL_RECOVERING)) => "is recovering from link errors",
        (_, Some(PHYSICAL_LINK_UP)) => "has a link but is not active yet",
        _ if is_infiniband => "has no link (is the cable in, and the switch up?)",
        _ => "has no link (is its interface up?)",
    };
    Some(fault.to_owned())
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
    let own = interfaces.iter().find(|i| Some(&i.name) == status.interface.as_ref());
    match (own, &status.interface) {
        (Some(own), _) if !own.has_carrier => {
            Some(format!("is active, but {} has no carrier", own.name))
        }
        (Some(own), _) if has_address_at_or_above(own, interfaces) => None,
        (_, Some(name)) => Some(format!("is active, but {name} has no address yet")),
        (_, None) => Some("is active, but has no network interface yet".to_owned()),
    }
}

/// The address may be on a VLAN, bond or bridge over the port's own interface.
fn has_address_at_or_above(own: &Interface, all: &[Interface]) -> bool {
    let mut stack = vec![own];
    let mut next = 0;
    while let Some(&lower) = stack.get(next) {
        if lower.is_up && lower.usable_address(Family::Any).is_some() {
            return true;
        }
        for upper in all {
            // The two ends of a veth pair name each other as parent.
            let is_stacked = upper.parent == Some(lower.index) && lower.parent != Some(upper.index);
            if (is_stacked || lower.master == Some(upper.index)) && !stack.contains(&upper) {
                stack.push(upper);
            }
        }
        next += 1;
    }
    false
}

/// Explains why fewer ports exist than are wanted.
fn too_few(wanted: &Wanted, fabric: &Fabric, selected: usize) -> String {
    let noun = format!("{} port", layer_name(Some(wanted.link_layer)));
    let mut text = match selected {
        0 => format!("found no {noun}"),
        _ => format!("found only {}", text::counted(selected, &noun)),
    };
    if let Some(pattern) = &wanted.device {
        text += &format!(" on {pattern}");
    }
    if !fabric.idle_cards.is_empty() {
        let cards = text::abridged(&fabric.idle_cards, ", ");
        text += &format!(", but a card is on PCI at {cards}: its driver is not loaded yet");
    } else if fabric.ports.is_empty() {
        text += ": there is no RDMA device (is the driver loaded?)";
    }
    let describe = |port: &Port| match port.is_management {
        true => format!("{} (NVSwitch management)", port.device),
        false if port.is_virtual => format!("{} (virtual function)", port.device),
        false => format!("{} ({})", port.device, layer_name(port.link_layer)),
    };
    let others = fabric.ports.iter().filter(|port| port.status.is_none());
    let mut others: Vec<_> = others.map(describe).collect();
    others.dedup();
    if !others.is_empty() {
        text += &format!("; not counted: {}", text::abridged(others, ", "));
    }
    text
}

fn layer_name(layer: Option<LinkLayer>) -> &'static str {
    match layer {
        Some(LinkLayer::InfiniBand) => "InfiniBand",
        Some(LinkLayer::Ethernet) => "Ethernet RDMA",
        Some(LinkLayer::Efa) => "EFA",
        None => "unknown link layer",
    }
}
