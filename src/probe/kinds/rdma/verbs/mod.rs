//! InfiniBand, Omni-Path, RoCE and EFA, which share `/sys/class/infiniband`.
//!
//! It is read sparingly: `state`, `phys_state`, `rate` and each P_Key are a round trip to the card's
//! firmware. A port's counters are never opened, since on some cards that floods the kernel log.

mod connectx3;
mod management;
pub(super) mod pkey;

use std::path::{Path, PathBuf};

use super::fabric::{Fabric, Guess, Layer, Link, Port, ReadPorts, Status};
use crate::sys::sysfs::{entries, read};

pub(super) const INFINIBAND: Layer = Layer {
    names: &["infiniband", "ib", "omni-path", "omnipath", "opa"],
    label: "InfiniBand",
    devices: "class/infiniband",
    is_card: |card| [0x0207, 0x0208, 0x0c06].contains(&card.class) || connectx3::is_awaited(card),
    module_for,
    has_port: |device| has_port(device, &INFINIBAND),
    guess: Guess::LinkedPorts,
    fails_silently: false,
    read: read_ports,
};

pub(super) const ETHERNET: Layer = Layer {
    names: &["ethernet", "roce"],
    label: "Ethernet RDMA",
    is_card: |card| {
        card.class == 0x0200 && card.driver().is_some_and(|driver| module_for(&driver).is_some())
    },
    has_port: |device| has_port(device, &ETHERNET),
    guess: Guess::Nothing,
    ..INFINIBAND
};

pub(super) const EFA: Layer = Layer {
    names: &["efa"],
    label: "EFA",
    is_card: |card| {
        card.class >> 8 == 0x02 && card.is_one_of(0x1d0f, &[0xefa0, 0xefa1, 0xefa2, 0xefa3])
    },
    has_port: |device| has_port(device, &EFA),
    guess: Guess::EveryCard,
    ..INFINIBAND
};

fn module_for(driver: &str) -> Option<&'static str> {
    match driver {
        "mlx5_core" => Some("mlx5_ib"),
        "mlx4_core" => Some("mlx4_ib"),
        "bnxt_en" => Some("bnxt_re"),
        "ice" | "i40e" => Some("irdma"),
        "qede" => Some("qedr"),
        _ => None,
    }
}

fn layer_of(port: &Path) -> Option<&'static str> {
    read(&port.join("link_layer")).map(|text| match text.as_str() {
        "InfiniBand" => INFINIBAND.label,
        "Ethernet" => ETHERNET.label,
        _ => EFA.label,
    })
}

fn has_port(device: &Path, layer: &Layer) -> bool {
    entries(&device.join("ports")).iter().any(|(_, port)| layer_of(port) == Some(layer.label))
}

fn read_ports(request: &ReadPorts, all: &[(String, PathBuf)], fabric: &mut Fabric) {
    let wanted = request.layer().label;
    // From ConnectX-8 on, such a device shows each plane of another's link as a port.
    let devices = all.iter().filter(|(name, _)| !name.starts_with("smi"));
    if wanted == INFINIBAND.label {
        devices.clone().for_each(|(_, device)| management::note_marker(device, fabric));
    }
    let verbs = entries(&request.sysfs().join("class/infiniband_verbs"));
    let verbs: Vec<_> = verbs
        .iter()
        .filter_map(|(file, folder)| Some((read(&folder.join("ibdev"))?, file)))
        .collect();
    for (name, device) in devices {
        let is_management = management::is_management(device, fabric);
        let is_virtual = request.is_virtual(device, all);
        for (number, folder) in entries(&device.join("ports")) {
            let layer = layer_of(&folder);
            let mut port = Port {
                device: name.clone(),
                number: Some(number.clone()),
                layer: layer.map(Into::into),
                is_management,
                is_virtual,
                status: None,
            };
            if request.selects(name, is_virtual) && !is_management && layer == Some(wanted) {
                let mut status = link_status(&folder, wanted == INFINIBAND.label);
                if status.link == Link::Active {
                    let file = verbs
                        .iter()
                        .find(|(owner, _)| owner == name)
                        .map(|(_, file)| file.as_str());
                    status.rate = leading(read(&folder.join("rate")));
                    status.fault = without_verbs(&request.root, file)
                        .or_else(|| pkey::fault(request.pkey?, &port, &folder, &mut fabric.memory));
                    status.pkeys =
                        if request.lists_pkeys { pkey::first_few(&folder) } else { Vec::new() };
                }
                if wanted == ETHERNET.label {
                    (status.needs_address, status.interface) =
                        (true, interface_behind(device, &folder, &number));
                }
                status.carrier_changes = carrier_changes(device, &number);
                port.status = Some(request.with_card(device, &number, status));
            }
            fabric.ports.push(port);
        }
    }
}

fn link_status(port: &Path, is_infiniband: bool) -> Status {
    let file = port.join("state");
    let text = read(&file);
    let physical = || leading(read(&port.join("phys_state")));
    let (link, fault) = match leading(text.clone()) {
        Some(STATE_ACTIVE) => (Link::Active, None),
        state => {
            let (link, fault) = inactive(state, physical(), is_infiniband);
            (link, Some(fault.to_owned()))
        }
    };
    Status { state: (file, text), link, fault, ..Status::default() }
}

const STATE_INIT: u8 = 2;
const STATE_ARMED: u8 = 3;
const STATE_ACTIVE: u8 = 4;
const PHYSICAL_DISABLED: u8 = 3;
const PHYSICAL_TRAINING: u8 = 4;
const PHYSICAL_LINK_UP: u8 = 5;
const PHYSICAL_RECOVERING: u8 = 6;

fn inactive(state: Option<u8>, physical: Option<u8>, is_infiniband: bool) -> (Link, &'static str) {
    match (state, physical) {
        (None, _) => (Link::Down, "does not report its state"),
        (Some(STATE_INIT), _) if is_infiniband => {
            (Link::ComingUp, "has a link but no subnet manager yet (INIT)")
        }
        (Some(STATE_ARMED), _) if is_infiniband => {
            (Link::ComingUp, "awaits activation by the subnet manager (ARMED)")
        }
        // A RoCE port says so whenever it has no link.
        (_, Some(PHYSICAL_DISABLED)) if is_infiniband => {
            (Link::Disabled, "has no link: the port is disabled")
        }
        (_, Some(PHYSICAL_TRAINING)) => (Link::ComingUp, "is training its link"),
        (_, Some(PHYSICAL_RECOVERING)) => (Link::ComingUp, "is recovering from link errors"),
        (_, Some(PHYSICAL_LINK_UP)) => (Link::Down, "has a link but is not active yet"),
        _ if is_infiniband => (Link::Down, "has no link (is the cable in, and the switch up?)"),
        _ => (Link::Down, "has no link (is its interface up?)"),
    }
}

/// Jobs reach a card through its file in `/dev/infiniband`, which another module makes.
fn without_verbs(root: &Path, file: Option<&str>) -> Option<String> {
    match file {
        None => {
            Some("is active, but has no verbs device (is the module ib_uverbs loaded?)".to_owned())
        }
        Some(file) if root.join("dev/infiniband").join(file).exists() => None,
        Some(file) => Some(format!("is active, but /dev/infiniband/{file} does not exist")),
    }
}

fn interface_behind(device: &Path, port: &Path, number: &str) -> Option<String> {
    // The first GID names it, bonds included, but a port that is down may have no GIDs.
    read(&port.join("gid_attrs/ndevs/0")).or_else(|| Some(own_interface(device, number)?.0))
}

fn own_interface(device: &Path, number: &str) -> Option<(String, PathBuf)> {
    let index = number.parse::<usize>().ok()?.checked_sub(1)?;
    entries(&device.join("device/net")).into_iter().nth(index)
}

fn carrier_changes(device: &Path, number: &str) -> Option<u64> {
    read(&own_interface(device, number)?.1.join("carrier_changes"))?.parse().ok()
}

/// The number that starts `4: ACTIVE` or `2.5 Gb/sec (1X)`. The words after it vary by kernel.
fn leading<T: std::str::FromStr>(text: Option<String>) -> Option<T> {
    text?.split([':', ' ']).next()?.parse().ok()
}
