//! Interfaces, addresses and routes, from the kernel. `getifaddrs` would not do: it cannot tell a
//! tentative IPv6 address from a usable one.

use std::collections::HashMap;
use std::ffi::CStr;
use std::io;
use std::net::IpAddr;

use super::Family;
use super::netlink::{Netlink, attribute, push_attribute, u32_at};

// The sizes of struct ifinfomsg, ifaddrmsg and rtmsg.
const LINK_LEN: usize = 16;
const ADDRESS_LEN: usize = 8;
const ROUTE_LEN: usize = 12;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Interface {
    pub(crate) index: u32,
    pub(crate) name: String,
    pub(crate) is_up: bool,
    pub(crate) has_carrier: bool,
    pub(crate) is_loopback: bool,
    pub(crate) carrier_changes: Option<u32>,
    /// The interface that this one is stacked on, as a VLAN is.
    pub(crate) parent: Option<u32>,
    /// The bond or bridge that this interface is part of.
    pub(crate) master: Option<u32>,
    pub(crate) addresses: Vec<Address>,
}

impl Interface {
    pub(crate) fn usable_address(&self, family: Family) -> Option<IpAddr> {
        let usable = self.addresses.iter().filter(|a| a.state == AddressState::Usable);
        usable.map(|address| address.ip).find(|ip| family.includes(*ip))
    }

    /// The address may be on a VLAN, bond or bridge over it.
    pub(crate) fn has_address_at_or_above(&self, all: &[Self]) -> bool {
        let mut stack = vec![self];
        let mut next = 0;
        while let Some(&lower) = stack.get(next) {
            if lower.is_up && lower.usable_address(Family::Any).is_some() {
                return true;
            }
            for upper in all {
                // The two ends of a veth pair name each other as parent.
                let is_stacked =
                    upper.parent == Some(lower.index) && lower.parent != Some(upper.index);
                if (is_stacked || lower.master == Some(upper.index)) && !stack.contains(&upper) {
                    stack.push(upper);
                }
            }
            next += 1;
        }
        false
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Address {
    pub(crate) ip: IpAddr,
    pub(crate) state: AddressState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum AddressState {
    Usable,
    /// Duplicate address detection has not finished, so nothing can bind to it.
    Tentative,
    Duplicate,
    /// Self-assigned, which says nothing about the site's network being configured.
    LinkLocal,
}

pub(crate) fn interfaces() -> io::Result<Vec<Interface>> {
    let netlink = Netlink::open()?;
    let links = netlink.request(libc::RTM_GETLINK, libc::NLM_F_DUMP, &[0; LINK_LEN])?;
    let addresses = netlink.request(libc::RTM_GETADDR, libc::NLM_F_DUMP, &[0; ADDRESS_LEN])?;
    let mut interfaces: Vec<_> = links.iter().filter_map(|body| parse_link(body)).collect();
    let places: HashMap<u32, usize> =
        interfaces.iter().map(|interface| interface.index).zip(0..).collect();
    for (index, address) in addresses.iter().filter_map(|body| parse_address(body)) {
        if let Some(place) = places.get(&index) {
            interfaces[*place].addresses.push(address);
        }
    }
    Ok(interfaces)
}

/// The index of the interface by which a packet to `destination` would leave. Nothing is sent.
pub(crate) fn route_to(destination: IpAddr) -> io::Result<u32> {
    let (family, octets) = match destination {
        IpAddr::V4(ip) => (libc::AF_INET, ip.octets().to_vec()),
        IpAddr::V6(ip) => (libc::AF_INET6, ip.octets().to_vec()),
    };
    let mut request = vec![family as u8, octets.len() as u8 * 8];
    request.resize(ROUTE_LEN, 0);
    push_attribute(&mut request, libc::RTA_DST, &octets);
    let routes = Netlink::open()?.request(libc::RTM_GETROUTE, 0, &request)?;
    let index = |route: &Vec<u8>| u32_at(attribute(route, ROUTE_LEN, libc::RTA_OIF)?, 0);
    let unreachable = || io::Error::from_raw_os_error(libc::ENETUNREACH);
    routes.first().and_then(index).ok_or_else(unreachable)
}

fn parse_link(body: &[u8]) -> Option<Interface> {
    let flags = u32_at(body, 8)?.cast_signed();
    let name = CStr::from_bytes_until_nul(attribute(body, LINK_LEN, libc::IFLA_IFNAME)?).ok()?;
    let number_in = |kind| u32_at(attribute(body, LINK_LEN, kind)?, 0);
    let parent_is_elsewhere = number_in(libc::IFLA_LINK_NETNSID).is_some();
    Some(Interface {
        index: u32_at(body, 4)?,
        name: name.to_string_lossy().into_owned(),
        is_up: flags & libc::IFF_UP != 0,
        has_carrier: flags & libc::IFF_LOWER_UP != 0 && flags & libc::IFF_DORMANT == 0,
        is_loopback: flags & libc::IFF_LOOPBACK != 0,
        carrier_changes: number_in(libc::IFLA_CARRIER_CHANGES),
        parent: number_in(libc::IFLA_LINK).filter(|_| !parent_is_elsewhere),
        master: number_in(libc::IFLA_MASTER),
        addresses: Vec::new(),
    })
}

fn parse_address(body: &[u8]) -> Option<(u32, Address)> {
    // On a point-to-point link IFA_ADDRESS is the peer's.
    let octets = attribute(body, ADDRESS_LEN, libc::IFA_LOCAL)
        .or_else(|| attribute(body, ADDRESS_LEN, libc::IFA_ADDRESS))?;
    let ip = match i32::from(*body.first()?) {
        libc::AF_INET => IpAddr::from(*octets.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*octets.first_chunk::<16>()?),
        _ => return None,
    };
    let flags = u32::from(*body.get(2)?);
    let state = match ip {
        IpAddr::V4(ip) if ip.is_link_local() => AddressState::LinkLocal,
        IpAddr::V6(ip) if ip.is_unicast_link_local() => AddressState::LinkLocal,
        _ if flags & libc::IFA_F_DADFAILED != 0 => AddressState::Duplicate,
        _ if flags & libc::IFA_F_TENTATIVE != 0 => AddressState::Tentative,
        _ => AddressState::Usable,
    };
    Some((u32_at(body, 4)?, Address { ip, state }))
}

#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz(body: &[u8]) {
    parse_link(body);
    parse_address(body);
}
