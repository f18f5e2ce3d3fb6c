//! The framing of netlink: requests, replies, attributes and change notices.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{
    self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType,
};

const HEADER_LEN: usize = 16;
const ATTRIBUTE_HEADER_LEN: usize = 4;

/// Never blocks: the kernel queues each part of a reply before the call that asks for it returns.
#[derive(Debug)]
pub(crate) struct Netlink(OwnedFd);

impl Netlink {
    pub(super) fn open() -> io::Result<Self> {
        Self::open_for(SockProtocol::NetlinkRoute)
    }

    pub(super) fn open_for(protocol: SockProtocol) -> io::Result<Self> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let opened = socket::socket(AddressFamily::Netlink, SockType::Raw, flags, protocol);
        opened.map(Self).map_err(io::Error::from).inspect_err(crate::sys::trouble::note_shortage)
    }

    /// A socket that becomes readable when a link, an address or a route changes.
    pub(crate) fn watch_changes() -> io::Result<Self> {
        let groups = libc::RTMGRP_LINK
            | libc::RTMGRP_IPV4_IFADDR
            | libc::RTMGRP_IPV6_IFADDR
            | libc::RTMGRP_IPV4_ROUTE
            | libc::RTMGRP_IPV6_ROUTE;
        let netlink = Self::open()?;
        socket::bind(netlink.0.as_raw_fd(), &NetlinkAddr::new(0, groups.cast_unsigned()))?;
        Ok(netlink)
    }

    /// Throws away a bounded number of notices. They only say that it is time to look again.
    pub(crate) fn discard_notices(&self) {
        for _ in 0..1024 {
            if self.receive(&mut [0]) == Err(Errno::EAGAIN) {
                break;
            }
        }
    }

    /// Sends one request and returns the body of each message in the reply.
    pub(super) fn request(&self, kind: u16, flags: i32, body: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let mut request = ((HEADER_LEN + body.len()) as u32).to_ne_bytes().to_vec();
        request.extend(kind.to_ne_bytes());
        // With an acknowledgement, replies that are not dumps have an end marker too.
        request.extend(((flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16).to_ne_bytes());
        request.resize(HEADER_LEN, 0);
        request.extend(body);
        socket::send(self.0.as_raw_fd(), &request, MsgFlags::MSG_NOSIGNAL)?;

        let mut bodies = Vec::new();
        let mut buffer = vec![0; 64 * 1024];
        loop {
            let received = self.receive(&mut buffer)?;
            let length = |message: &[u8]| Some(u32_at(message, 0)? as usize);
            for message in records(&buffer[..received], HEADER_LEN, length) {
                let body = &message[HEADER_LEN..];
                match u16_at(message, 4).map(i32::from) {
                    Some(libc::NLMSG_DONE | libc::NLMSG_ERROR) => {
                        return match u32_at(body, 0).unwrap_or(0).cast_signed() {
                            0 => Ok(bodies),
                            code => Err(io::Error::from_raw_os_error(code.wrapping_neg())),
                        };
                    }
                    _ => bodies.push(body.to_vec()),
                }
            }
        }
    }

    fn receive(&self, buffer: &mut [u8]) -> nix::Result<usize> {
        socket::recv(self.0.as_raw_fd(), buffer, MsgFlags::empty())
    }
}

impl AsFd for Netlink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The value of attribute `kind` in a message body whose fixed part is `fixed_len` long.
pub(super) fn attribute(body: &[u8], fixed_len: usize, kind: u16) -> Option<&[u8]> {
    let length = |attribute: &[u8]| u16_at(attribute, 0).map(usize::from);
    records(body.get(fixed_len..)?, ATTRIBUTE_HEADER_LEN, length)
        .find(|attribute| u16_at(attribute, 2) == Some(kind))
        .map(|attribute| &attribute[ATTRIBUTE_HEADER_LEN..])
}

pub(super) fn push_attribute(body: &mut Vec<u8>, kind: u16, value: &[u8]) {
    body.extend(((ATTRIBUTE_HEADER_LEN + value.len()) as u16).to_ne_bytes());
    body.extend(kind.to_ne_bytes());
    body.extend(value);
}

/// Splits records that begin with their own length and are aligned to four bytes.
fn records(
    mut bytes: &[u8],
    header_len: usize,
    length: impl Fn(&[u8]) -> Option<usize>,
) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = length(bytes).filter(|length| *length >= header_len)?;
        let record = bytes.get(..length)?;
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(record)
    })
}

fn u16_at(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub(super) fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}
