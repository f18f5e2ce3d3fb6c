//! The host's side of the socket to one server, which is a process or a thread.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::thread::JoinHandle;
use std::time::Duration;

use nix::poll::PollFlags;

use super::{FindHandler, launch, server};
use crate::sys::{self, Stopped, TimeLimit};

/// How long a thread that was told to end is given before it is left behind.
const THREAD_EXIT_GRACE: Duration = Duration::from_millis(50);

pub(super) struct Connection {
    socket: UnixStream,
    /// What has come after the last whole line.
    unread: Vec<u8>,
    /// Present when the server is a thread and not a process.
    thread: Option<JoinHandle<()>>,
    is_stopped: bool,
    hostname: String,
}

impl Connection {
    pub(super) fn open(find_handler: FindHandler, time_left: Duration) -> io::Result<Self> {
        let hostname = sys::hostname();
        let process = match launch::take_spare() {
            None => launch::start(Stdio::null(), time_left)?,
            spare => spare,
        };
        let (socket, thread) = match process {
            Some(socket) => (socket, None),
            None => {
                let (socket, far_end) = UnixStream::pair()?;
                // The client sees any failure as the end of the socket.
                let serve = move || drop(server::serve(&far_end, find_handler, false));
                (socket, Some(sys::thread::spawn(serve)?))
            }
        };
        socket.set_nonblocking(true)?;
        Ok(Self { socket, unread: Vec::new(), thread, is_stopped: false, hostname })
    }

    pub(super) fn is_thread(&self) -> bool {
        self.thread.is_some()
    }

    /// Whether an idle server can take another task.
    pub(super) fn is_usable(&self) -> bool {
        let has_ended = || sys::poll_readable(&[self.socket.as_fd()], Duration::ZERO)[0];
        // glibc derives a search domain from the host name once, and keeps it.
        !self.is_stopped && self.hostname == sys::hostname() && !has_ended()
    }

    /// If the server is gone, the next read tells.
    pub(super) fn send(&mut self, mut bytes: &[u8], limit: TimeLimit<'_>) -> Result<(), Stopped> {
        while !bytes.is_empty() {
            limit.wait_for(&self.socket, PollFlags::POLLOUT)?;
            let Ok(sent) = self.socket.write(bytes) else { break };
            bytes = &bytes[sent..];
        }
        Ok(())
    }

    /// `None` once the server is gone.
    pub(super) fn read_line(&mut self, limit: TimeLimit<'_>) -> Result<Option<Vec<u8>>, Stopped> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.unread[searched..].iter().position(|byte| *byte == b'\n') {
                let rest = self.unread.split_off(searched + end + 1);
                return Ok(Some(std::mem::replace(&mut self.unread, rest)));
            }
            searched = self.unread.len();
            limit.wait_for(&self.socket, PollFlags::POLLIN)?;
            let mut buffer = [0; 16 * 1024];
            match self.socket.read(&mut buffer) {
                Ok(length @ 1..) => self.unread.extend(&buffer[..length]),
                _ => return Ok(None),
            }
        }
    }

    pub(super) fn stop(&mut self) {
        self.is_stopped = true;
        // Fails only if the server is gone already.
        let _ = self.socket.shutdown(Shutdown::Write);
    }

    /// Stops the server, and waits until it is really gone.
    pub(super) fn close(&mut self, limit: TimeLimit<'_>) -> Result<(), Stopped> {
        self.stop();
        while self.read_line(limit)?.is_some() {}
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.stop();
        if self.is_thread()
            && let Ok(interrupt) = &sys::Waker::new()
        {
            let _ = self.close(TimeLimit::after(THREAD_EXIT_GRACE, interrupt));
        }
    }
}
