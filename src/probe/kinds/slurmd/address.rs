//! Whether the node has the address by which the controller and other nodes call it.

use std::net::{IpAddr, ToSocketAddrs};

use super::files::{Files, Unmet};
use crate::net::{self, AddressState, Interface};
use crate::text;

pub(super) fn examine(name: &str, files: &Files<'_>) -> Result<(), Unmet> {
    let wanted: Vec<IpAddr> = match name.parse() {
        Ok(address) => vec![address],
        Err(_) => {
            files.admit_anything()?;
            (name, 0).to_socket_addrs().into_iter().flatten().map(|found| found.ip()).collect()
        }
    };
    let interfaces = net::interfaces().map_err(|error| Unmet::Unverified(text::cause(&error)))?;
    judge(name, &wanted, &interfaces)
}

/// Behind NAT the address is a router's, and only other machines need know the name.
fn judge(name: &str, wanted: &[IpAddr], interfaces: &[Interface]) -> Result<(), Unmet> {
    let has_it = |interface: &&Interface| {
        interface.addresses.iter().any(|address| wanted.contains(&address.ip))
    };
    let is_up = |interface: &Interface| {
        let mut named = interface.addresses.iter().filter(|address| wanted.contains(&address.ip));
        let is_usable = |state| !matches!(state, AddressState::Tentative | AddressState::Duplicate);
        interface.is_up && interface.has_carrier && named.any(|address| is_usable(address.state))
    };
    if wanted.iter().any(IpAddr::is_loopback) || interfaces.iter().any(is_up) {
        return Ok(());
    }
    Err(match interfaces.iter().find(has_it) {
        Some(interface) => {
            Unmet::Missing(format!("{name} is on {}, and is not up", interface.name))
        }
        None if wanted.is_empty() => Unmet::Doubtful(format!("{name} does not resolve")),
        None => Unmet::Doubtful(format!("no interface has the address {name}")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::Address;

    #[test]
    fn only_an_address_that_is_ours_and_down_is_surely_missing() {
        let ip = IpAddr::from([192, 0, 2, 1]);
        let with = |has_carrier, state| {
            let addresses = vec![Address { ip, state }];
            judge(
                "a",
                &[ip],
                &[Interface { is_up: true, has_carrier, addresses, ..Default::default() }],
            )
        };
        assert_eq!(with(true, AddressState::Usable), Ok(()));
        assert!(matches!(with(false, AddressState::Usable), Err(Unmet::Missing(_))));
        assert!(matches!(with(true, AddressState::Tentative), Err(Unmet::Missing(_))));
        assert!(matches!(judge("a", &[ip], &[]), Err(Unmet::Doubtful(_))));
        assert!(matches!(judge("a", &[], &[]), Err(Unmet::Doubtful(_))));
        assert_eq!(judge("a", &[[127, 0, 1, 1].into()], &[]), Ok(()));
    }
}
