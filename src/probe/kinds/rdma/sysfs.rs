//! Reads RDMA ports from sysfs, sparingly: `state`, `phys_state` and `rate` are each a round trip
//! to the card's firmware. Counters are never opened, since on some cards that floods the kernel
//! log.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use glob::Pattern;
use serde::{Deserialize, Serialize};

use super::{LinkLayer, Wanted};
use crate::sys;
use crate::worker::{Task, TaskContext};

pub(super) const STATE_INIT: u8 = 2;
pub(super) const STATE_ARMED: u8 = 3;
pub(super) const STATE_ACTIVE: u8 = 4;

/// In the vital product data of the functions that manage NVSwitches on B200 and B300 systems.
const MANAGEMENT_MARKER: &[u8] = b"SW_MNG";

/// PCI classes of InfiniBand and Omni-Path controllers.
const FABRIC_CLASSES: [&str; 3] = ["0x0207", "0x0208", "0x0c06"];

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ReadPorts {
    sysfs: PathBuf,
    device: Option<String>,
    link_layer: LinkLayer,
    with_rate: bool,
    /// Whether to look for cards without a driver even when others have ports.
    with_all_cards: bool,
    /// By PCI address. Vital product data is slow to read and never changes.
    marked: BTreeMap<String, bool>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Fabric {
    /// Every name in the folder of devices.
    pub(super) devices: Vec<String>,
    pub(super) ports: Vec<Port>,
    /// PCI addresses of fabric cards, listed only when there are no ports to show for them.
    pub(super) idle_cards: Vec<String>,
    /// PCI addresses of fabric cards that lack a driver while another has one.
    pub(super) driverless_cards: Vec<String>,
    /// Whether this user may not read the data that identifies management ports.
    pub(super) needs_root: bool,
    pub(super) marked: BTreeMap<String, bool>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Port {
    pub(super) device: String,
    pub(super) number: String,
    pub(super) link_layer: Option<LinkLayer>,
    pub(super) is_management: bool,
    /// A virtual function, seen from its host, where it only repeats another port's link.
    pub(super) is_virtual: bool,
    /// Read only for the ports that the check selects.
    pub(super) status: Option<Status>,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.device, self.number)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Status {
    pub(super) state_file: PathBuf,
    pub(super) state: Option<u8>,
    pub(super) physical_state: Option<u8>,
    pub(super) rate: Option<f64>,
    /// For RoCE, the network interface behind the port.
    pub(super) interface: Option<String>,
}

impl ReadPorts {
    pub(super) fn new(sysfs: PathBuf, wanted: &Wanted) -> Self {
        Self {
            sysfs,
            device: wanted.device.as_ref().map(ToString::to_string),
            link_layer: wanted.link_layer,
            with_rate: wanted.min_rate.is_some(),
            with_all_cards: false,
            marked: BTreeMap::new(),
        }
    }

    pub(super) fn with_all_cards(self) -> Self {
        Self { with_all_cards: true, ..self }
    }

    pub(super) fn with_rates(self) -> Self {
        Self { with_rate: true, ..self }
    }

    pub(super) fn devices_folder(&self) -> PathBuf {
        self.sysfs.join("class/infiniband")
    }

    pub(super) fn remember(&mut self, fabric: &Fabric) {
        self.marked.clone_from(&fabric.marked);
    }

    fn status(&self, device: &Path, port: &Path, number: &str) -> Status {
        let state_file = port.join("state");
        let state = leading(&state_file);
        let is_active = state == Some(STATE_ACTIVE);
        let is_roce = self.link_layer == LinkLayer::Ethernet;
        Status {
            state_file,
            state,
            physical_state: (!is_active).then(|| leading(&port.join("phys_state"))).flatten(),
            rate: (is_active && self.with_rate).then(|| leading(&port.join("rate"))).flatten(),
            interface: is_roce.then(|| interface_behind(device, port, number)).flatten(),
        }
    }
}

impl Task for ReadPorts {
    const NAME: &'static str = "read-rdma-ports";
    type Output = Fabric;

    fn subject(&self) -> Option<String> {
        Some(format!("{:?} {:?}", self.device, self.link_layer))
    }

    fn run(self, _: &TaskContext<'_>) -> Fabric {
        let mut fabric = Fabric { marked: self.marked.clone(), ..Fabric::default() };
        // Listed afresh each time, because udev renames devices during boot.
        let mut devices = entries(&self.devices_folder());
        fabric.devices = devices.iter().map(|(name, _)| name.clone()).collect();
        // From ConnectX-8 on, such a device shows each plane of another's link as a port.
        devices.retain(|(name, _)| !name.starts_with("smi"));
        if self.link_layer == LinkLayer::InfiniBand {
            devices.iter().for_each(|(_, device)| fabric.note_marker(device));
        }
        let pattern = self.device.as_deref().and_then(|text| Pattern::new(text).ok());
        let functions = LazyCell::new(|| {
            devices.iter().filter_map(|(_, device)| pci_address(device)).collect::<Vec<_>>()
        });
        for (name, device) in &devices {
            let is_management = fabric.is_management(device);
            let physical = device.join("device/physfn");
            let is_virtual = physical.exists()
                && physical.canonicalize().is_ok_and(|own| {
                    self.with_all_cards || functions.contains(&own.to_string_lossy().into_owned())
                });
            let is_named = pattern.as_ref().map_or(!is_virtual, |pattern| pattern.matches(name));
            for (number, port) in entries(&device.join("ports")) {
                let link_layer = read(&port.join("link_layer")).map(|text| match text.as_str() {
                    "InfiniBand" => LinkLayer::InfiniBand,
                    "Ethernet" => LinkLayer::Ethernet,
                    _ => LinkLayer::Efa,
                });
                let is_selected = is_named && !is_management && link_layer == Some(self.link_layer);
                fabric.ports.push(Port {
                    status: is_selected.then(|| self.status(device, &port, &number)),
                    device: name.clone(),
                    number,
                    link_layer,
                    is_management,
                    is_virtual,
                });
            }
        }
        let is_wanted_layer = |port: &Port| port.link_layer == Some(self.link_layer);
        if self.link_layer == LinkLayer::InfiniBand && !fabric.ports.iter().any(is_wanted_layer) {
            fabric.idle_cards = fabric_cards(&self.sysfs);
        } else if self.with_all_cards {
            let is_bound = |card: &String| {
                self.sysfs.join("bus/pci/devices").join(card).join("driver").exists()
            };
            let (bound, driverless): (Vec<_>, _) =
                fabric_cards(&self.sysfs).into_iter().partition(is_bound);
            fabric.driverless_cards = if bound.is_empty() { Vec::new() } else { driverless };
        }
        fabric
    }
}

impl Fabric {
    fn note_marker(&mut self, device: &Path) {
        let Some(address) = pci_address(device).filter(|a| !self.marked.contains_key(a)) else {
            return;
        };
        match sys::read_bounded(&device.join("device/vpd"), 1) {
            Ok(vpd) => {
                let is_marked =
                    vpd.windows(MANAGEMENT_MARKER.len()).any(|w| w == MANAGEMENT_MARKER);
                self.marked.insert(address, is_marked);
            }
            Err(error) => self.needs_root |= error.kind() == ErrorKind::PermissionDenied,
        }
    }

    /// Only some functions of a management card carry the marker, so it covers the whole slot.
    fn is_management(&self, device: &Path) -> bool {
        fn slot(address: &str) -> &str {
            address.rsplit_once('.').map_or(address, |(slot, _)| slot)
        }
        let mut marked = self.marked.iter().filter(|(_, is_marked)| **is_marked).peekable();
        marked.peek().is_some()
            && pci_address(device)
                .is_some_and(|own| marked.any(|(other, _)| slot(other) == slot(&own)))
    }
}

/// The folder of the device's PCI function, whose name ends in `slot.function`.
fn pci_address(device: &Path) -> Option<String> {
    let function = device.join("device").canonicalize().ok()?;
    Some(function.to_string_lossy().into_owned())
}

fn interface_behind(device: &Path, port: &Path, number: &str) -> Option<String> {
    // The first GID names it, bonds included, but a port that is down may have no GIDs.
    read(&port.join("gid_attrs/ndevs/0")).or_else(|| {
        let index = number.parse::<usize>().ok()?.checked_sub(1)?;
        let (name, _) = entries(&device.join("device/net")).into_iter().nth(index)?;
        Some(name)
    })
}

/// Reads only what the kernel has cached, so it is safe outside the worker.
pub(super) fn fabric_cards(sysfs: &Path) -> Vec<String> {
    let is_fabric = |class: &str| FABRIC_CLASSES.iter().any(|prefix| class.starts_with(prefix));
    let functions = crate::sys::pci::functions(sysfs).into_iter();
    let cards = functions.filter(|own| is_fabric(&own.class) && !own.is_virtual);
    cards.map(|own| own.address).collect()
}

/// Names and paths in a folder, with `mlx5_2` before `mlx5_10`. A missing folder is empty.
pub(super) fn entries(folder: &Path) -> Vec<(String, PathBuf)> {
    let listed = fs::read_dir(folder).into_iter().flatten().flatten();
    let named =
        listed.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()));
    let mut entries: Vec<_> = named.collect();
    entries.sort_by(|(a, _), (b, _)| (a.len(), a).cmp(&(b.len(), b)));
    entries
}

fn read(path: &Path) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// The number that starts `4: ACTIVE` or `2.5 Gb/sec (1X)`. The words after it vary by kernel.
pub(super) fn leading<T: std::str::FromStr>(path: &Path) -> Option<T> {
    read(path)?.split([':', ' ']).next()?.parse().ok()
}
