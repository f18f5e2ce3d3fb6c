//! HPE Slingshot, on Cassini 1 and 2. Each card is one port.

use std::path::{Path, PathBuf};

use super::fabric::{Fabric, Guess, Layer, Link, Port, ReadPorts, Status};
use crate::sys::sysfs::{entries, read};

pub(super) const LAYER: Layer = Layer {
    names: &["slingshot", "cxi"],
    label: "Slingshot",
    devices: "class/cxi",
    is_card: |card| {
        card.class >> 8 == 0x02
            && (card.is_one_of(0x17db, &[0x0501]) || card.is_one_of(0x1590, &[0x0371]))
    },
    module_for: |_| None,
    has_port: |_| true,
    guess: Guess::EveryCard,
    // Its retry handler may end.
    fails_silently: true,
    read: read_ports,
};

fn read_ports(request: &ReadPorts, devices: &[(String, PathBuf)], fabric: &mut Fabric) {
    for (name, device) in devices {
        let is_virtual = request.is_virtual(device, devices);
        let status =
            || request.with_card(device, "", status(&request.root, name, &device.join("device")));
        fabric.ports.push(Port {
            device: name.clone(),
            number: None,
            layer: Some(LAYER.label.to_owned()),
            is_management: false,
            is_virtual,
            status: request.selects(name, is_virtual).then(status),
        });
    }
}

fn status(root: &Path, name: &str, card: &Path) -> Status {
    // `properties/speed` would be the configured mode, and not what the link runs at.
    let (state, speed) = match card.join("port/0/link").is_dir() {
        true => ("port/0/link/state", "port/0/link/speed"),
        false => ("port/link", "port/speed"),
    };
    let file = card.join(state);
    let text = read(&file);
    let (link, fault) = match text.as_deref() {
        Some("up") => (Link::Active, unusable(root, name, card)),
        Some(state @ ("starting" | "autoneg" | "resetting")) => {
            (Link::ComingUp, Some(format!("is bringing its link up ({state})")))
        }
        Some(state) => (
            Link::Down,
            Some(format!("has no link: it is {state} (is its interface up, and the switch?)")),
        ),
        None => (Link::Down, Some("does not report its state".to_owned())),
    };
    let rate = read(&card.join(speed)).as_deref().and_then(rate);
    Status { state: (file, text), link, fault, rate, ..Status::default() }
}

/// What a card with a link still lacks.
fn unusable(root: &Path, name: &str, card: &Path) -> Option<String> {
    let interface = entries(&card.join("net")).into_iter().next();
    let has_retry_handler =
        || read(&card.join("properties/pct_eq")).is_none_or(|queue| queue != "0");
    Some(match interface {
        _ if !root.join("dev").join(name).exists() => {
            format!("is up, but /dev/{name} does not exist (is the module cxi_user loaded?)")
        }
        None => "is up, but has no network interface (is the module cxi_eth loaded?)".to_owned(),
        // The card's address on the fabric comes from the MAC address that the switch gives it.
        Some((interface, folder))
            if !read(&folder.join("address")).is_some_and(|mac| mac.starts_with("02:")) =>
        {
            format!(
                "is up, but {interface} has not got its address from the switch yet (is lldpad running?)"
            )
        }
        Some(_) if has_retry_handler() => return None,
        Some(_) => format!("is up, but has no retry handler; see `systemctl status cxi_rh@{name}`"),
    })
}

/// The 200 in `BS_200G` or `ck200G`.
fn rate(speed: &str) -> Option<f64> {
    let before_unit = speed.strip_suffix('G')?;
    before_unit.rsplit(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(any(test, fuzzing))]
pub(super) fn fuzz(text: &str) {
    rate(text);
}
