//! Tells systemd why slurmd's start is taking long, and keeps it from giving up.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

const HEARTBEAT: Duration = Duration::from_secs(1);
/// systemd's default start limit, so that a released slurmd still has all of that.
const EXTENSION: Duration = Duration::from_secs(90);

pub(super) struct Notifier {
    socket: UnixDatagram,
    address: SocketAddr,
    status: String,
    next_beat: Duration,
}

impl Notifier {
    /// `None` unless a service manager is listening.
    pub(super) fn open() -> Option<Self> {
        let name = std::env::var_os("NOTIFY_SOCKET")?;
        let address = match name.as_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name),
            None => SocketAddr::from_pathname(&name),
        };
        let socket = UnixDatagram::unbound().ok()?;
        socket.set_nonblocking(true).ok()?;
        Some(Self {
            socket,
            address: address.ok()?,
            status: String::new(),
            next_beat: Duration::ZERO,
        })
    }

    /// `status` is one line.
    pub(super) fn show(&mut self, status: &str, now: Duration) {
        if status != self.status || now >= self.next_beat {
            let message = format!("STATUS={status}\nEXTEND_TIMEOUT_USEC={}", EXTENSION.as_micros());
            // If systemd's queue is full, the next beat says it again.
            let _ = self.socket.send_to_addr(message.as_bytes(), &self.address);
            status.clone_into(&mut self.status);
            self.next_beat = now + HEARTBEAT;
        }
    }
}
