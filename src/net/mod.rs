//! The node's own network: interfaces, routes and TCP connections.

mod endpoint;
mod interfaces;
pub(crate) mod netlink;
pub(crate) mod unix_sockets;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

pub(crate) use endpoint::{Endpoint, parse_host};
#[cfg(test)]
pub(crate) use interfaces::Address;
#[cfg(any(test, fuzzing))]
pub(crate) use interfaces::fuzz;
pub(crate) use interfaces::{AddressState, Interface, interfaces, route_to};
use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrStorage, sockopt};

use crate::sys::{Stopped, TimeLimit};

/// Which IP versions count.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Family {
    #[default]
    Any,
    V4,
    V6,
}

impl Family {
    pub(crate) fn includes(self, address: IpAddr) -> bool {
        match self {
            Self::Any => true,
            Self::V4 => address.is_ipv4(),
            Self::V6 => address.is_ipv6(),
        }
    }

    /// The word for an address of this family.
    pub(crate) fn address_noun(self) -> &'static str {
        match self {
            Self::Any => "address",
            Self::V4 => "IPv4 address",
            Self::V6 => "IPv6 address",
        }
    }
}

/// Opens a TCP connection and closes it again.
pub(crate) fn try_connect(address: SocketAddr, limit: TimeLimit<'_>) -> io::Result<()> {
    let family = match address {
        SocketAddr::V4(_) => AddressFamily::Inet,
        SocketAddr::V6(_) => AddressFamily::Inet6,
    };
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let stream = socket::socket(family, SockType::Stream, flags, None)?;
    match socket::connect(stream.as_raw_fd(), &SockaddrStorage::from(address)) {
        Err(Errno::EINPROGRESS) => {}
        finished => return Ok(finished?),
    }
    limit.wait_for(&stream, PollFlags::POLLOUT).map_err(|Stopped| Errno::ETIMEDOUT)?;
    match socket::getsockopt(&stream, sockopt::SocketError)? {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}
