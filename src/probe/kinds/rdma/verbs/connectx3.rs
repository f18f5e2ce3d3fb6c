//! A ConnectX-3 that can serve InfiniBand or Ethernet, and whose PCI class does not tell which.

use crate::sys::pci::{self, Function};
use crate::sys::sysfs;

const OTHER_NETWORK_CONTROLLER: u32 = 0x0280;

/// Whether an InfiniBand device is still to come of it. Once it has one, its ports speak for it.
pub(super) fn is_awaited(card: &Function) -> bool {
    let port_types = ["mlx4_port1", "mlx4_port2"]
        .into_iter()
        .filter_map(|file| sysfs::read(&card.path.join(file)));
    card.class == OTHER_NETWORK_CONTROLLER
        && card.vendor() == Some(pci::MELLANOX)
        && !card.path.join("infiniband").exists()
        && may_be_infiniband(&Vec::from_iter(port_types))
}

/// There are no types until the driver has set the card up. A port that senses its type says
/// `auto (ib)` also without a cable, so that does not count beside an Ethernet port.
fn may_be_infiniband(port_types: &[String]) -> bool {
    port_types.iter().any(|kind| kind == "ib") || port_types.iter().all(|kind| kind == "auto (ib)")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_card_that_shows_that_it_is_for_ethernet_is_passed_over() {
        let is_awaited = |types: &[&str]| {
            may_be_infiniband(&Vec::from_iter(types.iter().map(|kind| (*kind).to_owned())))
        };
        for types in [&[][..], &["ib"], &["eth", "ib"], &["auto (ib)", "auto (ib)"]] {
            assert!(is_awaited(types), "{types:?}");
        }
        for types in [&["eth"][..], &["eth", "eth"], &["auto (eth)", "auto (ib)"]] {
            assert!(!is_awaited(types), "{types:?}");
        }
    }
}
