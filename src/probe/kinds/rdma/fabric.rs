//! What the check needs to know about a kind of fabric, and what it learns about each port.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Wanted, slingshot, verbs};
use crate::probe::pcie;
use crate::sys::pci::{self, Function};
use crate::sys::sysfs;
use crate::worker::{Task, TaskContext};

/// The first is the default. Guesses come in this order.
pub(super) const LAYERS: [&Layer; 4] =
    [&verbs::INFINIBAND, &verbs::EFA, &slingshot::LAYER, &verbs::ETHERNET];

/// A value of `link_layer`.
#[derive(Debug)]
pub(super) struct Layer {
    /// The proper name, then others that people use.
    pub(super) names: &'static [&'static str],
    /// In messages.
    pub(super) label: &'static str,
    /// Where its devices are listed, below `/sys`.
    pub(super) devices: &'static str,
    pub(super) is_card: fn(&Function) -> bool,
    /// The module that makes a device of a card which has this driver.
    pub(super) module_for: fn(&str) -> Option<&'static str>,
    /// Whether a device has a port of this layer. It must read only what the kernel has cached.
    pub(super) has_port: fn(&Path) -> bool,
    pub(super) guess: Guess,
    /// Whether a port can stop working while its state stays the same.
    pub(super) fails_silently: bool,
    /// Adds the ports of these devices. It runs in the worker.
    pub(super) read: fn(&ReadPorts, &[(String, PathBuf)], &mut Fabric),
}

/// What any working node with this layer has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Guess {
    /// One active port, and every port that has a link. Others may not be cabled.
    LinkedPorts,
    EveryCard,
    /// Many cards offer it to no purpose, so it is only looked at for warnings.
    Nothing,
}

impl Layer {
    pub(super) fn name(&self) -> &'static str {
        self.names[0]
    }

    pub(super) fn cards<'a>(
        &self,
        functions: &'a [Function],
    ) -> impl Iterator<Item = &'a Function> {
        functions
            .iter()
            .filter(|card| (self.is_card)(card) && !card.is_virtual() && !card.is_passed_through())
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ReadPorts {
    /// Holds `sys` and `dev`.
    pub(super) root: PathBuf,
    pub(super) layer: String,
    pub(super) device: Option<String>,
    pub(super) pkey: Option<u16>,
    /// Whether no table has asked for it.
    pub(super) is_automatic: bool,
    /// Whether all cards count, and not only enough of them.
    pub(super) counts_cards: bool,
    pub(super) lists_pkeys: bool,
    pub(super) memory: Memory,
}

/// What is slow to find out, and is kept from one reading to the next.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Memory {
    /// By PCI function: whether it is marked as one that manages NVSwitches.
    pub(super) marked: BTreeMap<String, bool>,
    /// By port: the file in which the stated P_Key was found.
    pub(super) pkey_files: BTreeMap<String, PathBuf>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Fabric {
    /// Every name in the folder of devices.
    pub(super) devices: Vec<String>,
    pub(super) ports: Vec<Port>,
    /// How many cards are on PCI, where that was needed.
    pub(super) card_count: usize,
    pub(super) idle_cards: Vec<IdleCard>,
    /// Whether this user may not read the data that identifies management ports.
    pub(super) needs_root: bool,
    pub(super) memory: Memory,
}

/// A card on PCI that shows no port.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct IdleCard {
    pub(super) address: String,
    pub(super) cause: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Port {
    pub(super) device: String,
    /// `None` where a device is one port.
    pub(super) number: Option<String>,
    /// The label of its own layer.
    pub(super) layer: Option<String>,
    pub(super) is_management: bool,
    /// A virtual function, seen from its host, where it only repeats another port's link.
    pub(super) is_virtual: bool,
    /// Read only for the ports that the check selects.
    pub(super) status: Option<Status>,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.device)?;
        self.number.iter().try_for_each(|number| write!(f, "/{number}"))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Link {
    Active,
    ComingUp,
    #[default]
    Down,
    /// On purpose.
    Disabled,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Status {
    /// The file that changes with the link, and what it held.
    pub(super) state: (PathBuf, Option<String>),
    pub(super) link: Link,
    /// Why jobs cannot use the port. It reads on from the port's name.
    pub(super) fault: Option<String>,
    pub(super) rate: Option<f64>,
    pub(super) pcie: Option<pcie::Link>,
    /// Equal for the same port of the same model of card.
    pub(super) model: String,
    /// Whether it carries nothing until `interface` has an IP address.
    pub(super) needs_address: bool,
    pub(super) interface: Option<String>,
    /// How often that interface has gone down or come up. The kernel counts this without the card.
    pub(super) carrier_changes: Option<u64>,
    /// The first of its P_Keys, if they were asked for.
    pub(super) pkeys: Vec<u16>,
}

impl Status {
    pub(super) fn has_link(&self) -> bool {
        matches!(self.link, Link::Active | Link::ComingUp)
    }
}

impl Fabric {
    /// The ports that the check selects.
    pub(super) fn selected(&self) -> impl Iterator<Item = (&Port, &Status)> + Clone {
        self.ports.iter().filter_map(|port| Some((port, port.status.as_ref()?)))
    }
}

impl ReadPorts {
    pub(super) fn new(root: &Path, wanted: &Wanted) -> Self {
        Self {
            root: root.to_owned(),
            layer: wanted.layer.name().to_owned(),
            device: wanted.device.as_ref().map(ToString::to_string),
            pkey: wanted.pkey,
            is_automatic: wanted.is_automatic(),
            counts_cards: !wanted.is_count_stated && wanted.device.is_none(),
            lists_pkeys: false,
            memory: Memory::default(),
        }
    }

    pub(super) fn layer(&self) -> &'static Layer {
        LAYERS.into_iter().find(|layer| layer.name() == self.layer).unwrap_or(LAYERS[0])
    }

    pub(super) fn sysfs(&self) -> PathBuf {
        self.root.join("sys")
    }

    pub(super) fn devices_folder(&self) -> PathBuf {
        self.sysfs().join(self.layer().devices)
    }

    /// Without a pattern, all but virtual functions are selected.
    pub(super) fn selects(&self, name: &str, is_virtual: bool) -> bool {
        let pattern = self.device.as_deref().and_then(|text| glob::Pattern::new(text).ok());
        pattern.map_or(!is_virtual, |pattern| pattern.matches(name))
    }

    /// A container may have been given the virtual function alone, and then it counts.
    pub(super) fn is_virtual(&self, device: &Path, all: &[(String, PathBuf)]) -> bool {
        let Some(physical) = Function::behind(&device.join("device/physfn")) else {
            return false;
        };
        let mut functions =
            all.iter().filter_map(|(_, other)| Function::behind(&other.join("device")));
        self.is_automatic || functions.any(|function| function.path == physical.path)
    }

    /// Fills in what is found in the same way for every layer.
    pub(super) fn with_card(&self, device: &Path, number: &str, status: Status) -> Status {
        let card = Function::behind(&device.join("device"));
        let ids = ["device/vendor", "device/device", "device/subsystem_device", "board_id"];
        let ids = ids.map(|file| sysfs::read(&device.join(file)).unwrap_or_default()).join(" ");
        let function =
            card.as_ref().and_then(|card| card.address.rsplit('.').next()).unwrap_or("0");
        let pcie = card.as_ref().filter(|_| status.link == Link::Active);
        Status {
            model: format!("{ids} {function} {number}"),
            pcie: pcie.and_then(|card| pcie::Link::of(&self.sysfs(), card, false)),
            ..status
        }
    }

    fn idle(&self, card: &Function) -> IdleCard {
        let is_loaded = |module: &&str| self.sysfs().join("module").join(module).exists();
        let cause = match card.driver() {
            None => "its driver is not loaded yet".to_owned(),
            Some(driver) => {
                match (self.layer().module_for)(&driver).filter(|module| !is_loaded(module)) {
                    Some(module) => {
                        format!("it has {driver}, but the module {module} is not loaded")
                    }
                    None => format!("{driver} has given it no port yet; see dmesg"),
                }
            }
        };
        IdleCard { address: card.address.clone(), cause }
    }
}

impl Task for ReadPorts {
    const NAME: &'static str = "read-ports";
    type Output = Fabric;

    fn subject(&self) -> Option<String> {
        Some(format!("{:?} {}", self.device, self.layer))
    }

    fn run(self, _: &TaskContext<'_>) -> Fabric {
        let layer = self.layer();
        // Listed afresh each time, because udev renames devices during boot.
        let devices = sysfs::entries(&self.devices_folder());
        let mut fabric = Fabric {
            devices: devices.iter().map(|(name, _)| name.clone()).collect(),
            memory: self.memory.clone(),
            ..Fabric::default()
        };
        (layer.read)(&self, &devices, &mut fabric);
        let has_ports = fabric.ports.iter().any(|port| port.layer.as_deref() == Some(layer.label));
        if !has_ports || (self.counts_cards && layer.guess != Guess::Nothing) {
            let functions = pci::functions(&self.sysfs());
            let cards: Vec<_> = layer.cards(&functions).collect();
            let has_any_driver = cards.iter().any(|card| card.driver().is_some());
            let is_idle =
                |card: &&&Function| !has_ports || (has_any_driver && card.driver().is_none());
            fabric.card_count = cards.len();
            fabric.idle_cards = cards.iter().filter(is_idle).map(|card| self.idle(card)).collect();
        }
        fabric
    }
}
