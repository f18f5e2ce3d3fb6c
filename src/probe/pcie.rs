//! The width of a card's PCIe link. Its speed tells nothing, since an idle card lowers that.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::sys::pci::{self, Function};

/// In the machine's vendor or product. The CPU's flag would be slow to read on a large machine.
const HYPERVISORS: [&str; 11] = [
    "Amazon EC2",
    "Google",
    "HVM domU",
    "KVM",
    "Nutanix",
    "OpenStack",
    "QEMU",
    "VMware",
    "Virtual Machine",
    "VirtualBox",
    "oVirt",
];
/// Red Hat's and VMware's, whose ports are invented.
const EMULATED_PORT_VENDORS: [u32; 2] = [0x1b36, 0x15ad];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Link {
    pub(crate) width: u8,
    /// The smaller of what both ends can do. `None` where that would be no fair measure.
    pub(crate) possible: Option<u8>,
    /// Whether the card may have dropped lanes to save power, so that `width` tells nothing.
    pub(crate) is_idle: bool,
}

/// Reads `min_pcie_width`.
pub(crate) fn parse_width(text: &str) -> Result<u8, String> {
    let lanes = text.trim_start_matches(['x', 'X']).parse().ok();
    (lanes.filter(|lanes| [1, 2, 4, 8, 12, 16, 32].contains(lanes)))
        .ok_or_else(|| "expected a number of lanes, such as 16 or \"x16\"".to_owned())
}

/// Why the link is not enough. It reads on from the card's name.
pub(crate) fn fault(link: Option<Link>, min_width: Option<u8>) -> Option<String> {
    let (width, min) = (link.filter(|link| !link.is_idle)?.width, min_width?);
    (width < min).then(|| format!("has a PCIe link of x{width}, expected x{min} (reseat the card)"))
}

/// A slot may be wired narrower than both ends claim, so only a stated width can hold a node.
pub(crate) fn warning(link: Option<Link>, min_width: Option<u8>) -> Option<String> {
    match (link, min_width) {
        (None, Some(_)) => Some("does not show its PCIe width, so that is not verified".to_owned()),
        (Some(Link { width, possible: Some(possible), is_idle: false }), None)
            if width < possible =>
        {
            Some(format!("has a PCIe link of x{width}, and both ends can do x{possible}"))
        }
        _ => None,
    }
}

/// The width that `nodegate init` demands of these cards, if it can be known of all.
pub(crate) fn usual_width(links: impl IntoIterator<Item = Option<Link>>) -> Option<u8> {
    let widths =
        links.into_iter().map(|link| link.filter(|link| link.possible.is_some() && !link.is_idle));
    widths.map(|link| Some(link?.width)).min().flatten()
}

impl Link {
    /// Reads configuration space, so it belongs in the worker. Some GPUs drop lanes when idle.
    pub(crate) fn of(sysfs: &Path, card: &Function, narrows_when_idle: bool) -> Option<Self> {
        // Reading the link would wake it.
        if card.is_virtual() || read(&card.path.join("power/runtime_status")) == "suspended" {
            return None;
        }
        let (end, vendor) = (outer_end(card), card.vendor());
        let lanes = |function: &Function, name| {
            read(&function.path.join(name))
                .parse::<u8>()
                .ok()
                .filter(|lanes| (1..=32).contains(lanes))
        };
        let (width, own_max) = (lanes(&end, "current_link_width")?, lanes(&end, "max_link_width"));
        let is_fair = |port: &Function| match port.vendor() {
            // Grace has a faster way to its GPU, and leaves PCIe narrow.
            Some(pci::NVIDIA) if vendor == Some(pci::NVIDIA) => false,
            Some(maker) if EMULATED_PORT_VENDORS.contains(&maker) => false,
            _ => !is_virtual_machine(sysfs),
        };
        let port_max = end.parent().filter(is_fair).and_then(|port| lanes(&port, "max_link_width"));
        let possible = own_max.zip(port_max).map(|(card, port)| card.min(port));
        let is_narrow = possible.or(own_max).is_some_and(|max| width < max);
        Some(Self { width, possible, is_idle: narrows_when_idle && is_narrow && is_slowed(&end) })
    }
}

/// A card that saves power lowers its speed along with its width, and not always to the lowest.
fn is_slowed(end: &Function) -> bool {
    const LOWEST: f64 = 2.5;
    let speed = |function: &Function, name| -> Option<f64> {
        read(&function.path.join(name)).split(' ').next()?.parse().ok()
    };
    let top = || Some(speed(end, "max_link_speed")?.min(speed(&end.parent()?, "max_link_speed")?));
    speed(end, "current_link_speed")
        .is_some_and(|now| now <= LOWEST || top().is_some_and(|top| now < top))
}

/// Some cards contain a switch, below which the link is only notional.
fn outer_end(card: &Function) -> Function {
    let own_parent =
        |function: &Function| function.parent().filter(|parent| parent.vendor() == card.vendor());
    let upstream = own_parent(card).as_ref().and_then(own_parent);
    upstream
        .filter(|switch| switch.parent().is_some())
        .map_or_else(|| card.clone(), |switch| outer_end(&switch))
}

fn is_virtual_machine(sysfs: &Path) -> bool {
    let names =
        ["sys_vendor", "product_name"].map(|name| read(&sysfs.join("class/dmi/id").join(name)));
    names.iter().any(|name| HYPERVISORS.iter().any(|known| name.contains(known)))
}

fn read(path: &Path) -> String {
    crate::sys::sysfs::read(path).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Each hop from the root port down to the card: its vendor, width and greatest width.
    fn link(
        hops: &[(u32, u8, u8)],
        files: &[(&str, &str)],
        narrows_when_idle: bool,
    ) -> Option<Link> {
        let sysfs = tempfile::tempdir().unwrap();
        let write = |path: &Path, text: String| {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text + "\n").unwrap();
        };
        let mut path = sysfs.path().join("devices/pci0000:00");
        for (bus, (vendor, width, max)) in hops.iter().enumerate() {
            path.push(format!("0000:0{bus}:00.0"));
            write(&path.join("vendor"), format!("{vendor:#06x}"));
            write(&path.join("current_link_width"), width.to_string());
            write(&path.join("max_link_width"), max.to_string());
        }
        for (name, text) in files {
            let folder = if name.starts_with("class/") { sysfs.path() } else { &path };
            write(&folder.join(name), (*text).to_owned());
        }
        Link::of(sysfs.path(), &Function::behind(&path).unwrap(), narrows_when_idle)
    }

    const TRAINED_AT_4: [(u32, u8, u8); 2] = [(0x8086, 4, 16), (0x15b3, 4, 16)];

    #[test]
    fn a_link_narrower_than_both_ends_is_a_warning_and_a_fault_only_if_stated() {
        let link = link(&TRAINED_AT_4, &[], false);
        assert_eq!(warning(link, None).unwrap(), "has a PCIe link of x4, and both ends can do x16");
        assert_eq!(
            (fault(link, None), fault(link, Some(4)), warning(link, Some(4))),
            (None, None, None)
        );
        assert!(fault(link, Some(16)).unwrap().contains("x4, expected x16"));
    }

    #[test]
    fn a_healthy_machine_draws_no_warning() {
        let cases = [
            link(&[(0x8086, 8, 8), (0x15b3, 8, 16)], &[], false),
            link(&[(0x8086, 4, 255), (0x15b3, 4, 16)], &[], false),
            link(&[(0x15b3, 4, 16)], &[], false),
            link(&[(0x8086, 0, 16), (0x15b3, 0, 16)], &[], false),
            link(&[(0x1b36, 1, 32), (0x15b3, 1, 16)], &[], false),
            link(&[(0x10de, 1, 16), (0x10de, 1, 16)], &[], false),
            link(
                &[(0x8086, 16, 16), (0x10de, 16, 16)],
                &[("current_link_speed", "2.5 GT/s PCIe")],
                false,
            ),
            link(&TRAINED_AT_4, &[("current_link_speed", "2.5 GT/s PCIe")], true),
            link(&TRAINED_AT_4, &[("class/dmi/id/product_name", "Virtual Machine")], false),
            link(&TRAINED_AT_4, &[("power/runtime_status", "suspended")], false),
            link(&TRAINED_AT_4, &[("physfn", "")], false),
        ];
        assert_eq!(cases.map(|link| warning(link, None)), [const { None }; 11]);
    }

    #[test]
    fn the_link_that_counts_is_above_a_cards_own_switch() {
        let amd = link(
            &[(0x1022, 8, 16), (0x1002, 8, 16), (0x1002, 16, 16), (0x1002, 16, 16)],
            &[],
            true,
        );
        assert_eq!(amd, Some(Link { width: 8, possible: Some(16), is_idle: false }));
        let intel =
            link(&[(0x8086, 16, 16), (0x8086, 16, 16), (0x8086, 1, 1), (0x8086, 1, 1)], &[], true);
        assert_eq!(intel, Some(Link { width: 16, possible: Some(16), is_idle: false }));
    }

    #[test]
    fn a_narrow_link_is_judged_only_at_the_top_speed_of_both_ends() {
        let at = |now, port_max| {
            let files = [
                ("current_link_speed", now),
                ("max_link_speed", "32.0 GT/s PCIe"),
                ("../max_link_speed", port_max),
            ];
            link(&TRAINED_AT_4, &files, true)
        };
        for idle in [at("2.5 GT/s PCIe", "Unknown"), at("5 GT/s", "16 GT/s")] {
            assert_eq!((fault(idle, Some(16)), warning(idle, Some(16))), (None, None));
            assert_eq!(usual_width([idle]), None);
        }
        for busy in [at("16.0 GT/s PCIe", "16.0 GT/s PCIe"), at("8.0 GT/s PCIe", "Unknown")] {
            assert!(fault(busy, Some(16)).is_some());
        }
    }

    #[test]
    fn a_width_that_cannot_be_read_holds_nothing() {
        assert_eq!(fault(None, Some(16)), None);
        assert!(warning(None, Some(16)).unwrap().contains("not verified"));
    }
}
