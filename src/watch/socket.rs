//! The socket on which hooks ask for a look, from both sides.
//!
//! A hook sends one line of JSON. It gets empty lines for as long as it is being served, and then
//! one with its answer.

use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use nix::sys::socket::sockopt::PeerCredentials;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr};
use nix::unistd::geteuid;

use super::{FromHook, HookId, JobRequest, Judgement};
use crate::control::Control;
use crate::gate::CANCEL_POLL;
use crate::store::{self, Lock};
use crate::{sys, worker};

/// Its folder is closed to other users, and is locked by whoever listens.
const PATH: &str = "/run/nodegate/jobs/socket";
const HEARTBEAT: Duration = Duration::from_millis(250);
/// A process that has not been heard from for this long is stopped, or stuck.
const MAX_SILENCE: Duration = Duration::from_secs(2);
/// Leaves half of the usual limit on descriptors to the checks. Any more hooks look for themselves.
const MAX_HOOKS: usize = 512;
const MAX_LINE_BYTES: u64 = 1 << 20;

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

pub(crate) struct Listener {
    socket: UnixListener,
    /// Whether a hook is left waiting at the socket, which must then not be polled.
    is_full: bool,
    hooks: Vec<Connection>,
    last_heartbeat: Instant,
    _lock: Lock,
}

struct Connection {
    id: HookId,
    stream: UnixStream,
    /// `None` once the request is whole.
    line: Option<Vec<u8>>,
}

/// Never waits, and raises no signal in the host.
fn send(stream: &UnixStream, bytes: &[u8]) -> io::Result<()> {
    match socket::send(stream.as_raw_fd(), bytes, MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT)?
    {
        sent if sent == bytes.len() => Ok(()),
        _ => Err(io::ErrorKind::WriteZero.into()),
    }
}

fn send_line(stream: &UnixStream, message: &impl serde::Serialize) -> io::Result<()> {
    send(stream, &[serde_json::to_vec(message)?, vec![b'\n']].concat())
}

/// Adds what has arrived. False once nothing more will.
fn read_more(stream: &UnixStream, bytes: &mut Vec<u8>) -> bool {
    let room = MAX_LINE_BYTES.saturating_sub(bytes.len() as u64);
    stream
        .take(room)
        .read_to_end(bytes)
        .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

fn is_trusted(stream: &UnixStream) -> bool {
    let peer = socket::getsockopt(stream, PeerCredentials);
    peer.is_ok_and(|peer| [0, geteuid().as_raw()].contains(&peer.uid()))
}

impl Listener {
    /// `None` while another process listens.
    pub(crate) fn open() -> io::Result<Option<Self>> {
        let Some(lock) = store::lock_folder(&Path::new(PATH).with_file_name(""))? else {
            return Ok(None);
        };
        // That of the last process is left over.
        let _ = std::fs::remove_file(PATH);
        let socket = UnixListener::bind(PATH)?;
        socket.set_nonblocking(true)?;
        let (hooks, last_heartbeat) = (Vec::new(), Instant::now());
        Ok(Some(Self { socket, is_full: false, hooks, last_heartbeat, _lock: lock }))
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let socket = (!self.is_full).then(|| self.socket.as_fd());
        socket.into_iter().chain(self.hooks.iter().map(|hook| hook.stream.as_fd()))
    }

    pub(super) fn hooks(&self) -> impl Iterator<Item = HookId> {
        self.hooks.iter().map(|hook| hook.id)
    }

    fn accept(&mut self) {
        self.is_full = loop {
            let stream = match (self.hooks.len() < MAX_HOOKS).then(|| self.socket.accept()) {
                Some(Ok((stream, _))) => stream,
                Some(Err(error)) => break error.kind() != io::ErrorKind::WouldBlock,
                None => break true,
            };
            if is_trusted(&stream) && stream.set_nonblocking(true).is_ok() {
                let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
                self.hooks.push(Connection { id, stream, line: Some(Vec::new()) });
            }
        };
    }

    pub(super) fn receive(&mut self) -> Vec<FromHook> {
        if self.hooks.is_empty() || self.last_heartbeat.elapsed() >= HEARTBEAT {
            self.last_heartbeat = Instant::now();
            // One that has gone shows at the read.
            self.hooks.iter().for_each(|hook| drop(send(&hook.stream, b"\n")));
        }
        self.accept();
        let mut news = Vec::new();
        self.hooks.retain_mut(|Connection { id, stream, line }| {
            if !read_more(stream, line.as_mut().unwrap_or(&mut Vec::new())) {
                news.push(FromHook::Gone(*id));
                return false;
            }
            let Some(whole) = line.take_if(|line| line.ends_with(b"\n")) else {
                return true;
            };
            // An upgrade replaces the hook before it restarts the watch.
            let request = serde_json::from_slice::<(String, JobRequest)>(&whole).ok();
            let Some((_, request)) = request.filter(|(version, _)| version == worker::VERSION)
            else {
                let _ = send_line(stream, &None::<Judgement>);
                return false;
            };
            news.push(FromHook::Request(*id, Box::new(request)));
            true
        });
        news
    }

    pub(super) fn answer(&mut self, id: HookId, judgement: Option<&Judgement>) {
        if let Some(at) = self.hooks.iter().position(|hook| hook.id == id) {
            // A hook that gets no whole answer asks again.
            let _ = send_line(&self.hooks.swap_remove(at).stream, &judgement);
        }
    }
}

#[derive(Debug)]
pub(crate) enum Reply {
    Judged(Judgement),
    /// No process listens, or the one that did has ended.
    Nobody,
    /// One does, and has other checks, or is stuck. Or the call was cancelled.
    NotServed,
}

/// A listener that is stopped, and whose queue is full, must not block the caller.
fn connect() -> io::Result<UnixStream> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let stream = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    socket::connect(stream.as_raw_fd(), &UnixAddr::new(PATH)?)?;
    Ok(stream.into())
}

pub(crate) fn ask(request: &JobRequest, control: &Control<'_>) -> Reply {
    let sent = connect()
        .and_then(|stream| send_line(&stream, &(worker::VERSION, request)).map(|()| stream));
    let Some(stream) = sent.ok().filter(is_trusted) else {
        return Reply::Nobody;
    };
    let (mut bytes, mut heard_at) = (Vec::new(), Instant::now());
    loop {
        // Read before it is judged silent, since this process may be the one that was kept waiting.
        let is_late = heard_at.elapsed() >= MAX_SILENCE;
        if sys::poll_readable(&[stream.as_fd()], CANCEL_POLL)[0] {
            heard_at = Instant::now();
            let is_open = read_more(&stream, &mut bytes);
            bytes.drain(..bytes.len() - bytes.trim_ascii_start().len());
            if bytes.ends_with(b"\n") {
                let judgement = serde_json::from_slice(&bytes).ok().flatten();
                return judgement.map_or(Reply::NotServed, Reply::Judged);
            }
            if !is_open {
                return Reply::Nobody;
            }
        } else if is_late {
            return Reply::NotServed;
        }
        if control.is_cancelled() {
            return Reply::NotServed;
        }
    }
}

/// Reads any line as a request, and as an answer.
#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz(line: &[u8]) {
    if let Ok((_, request)) = serde_json::from_slice::<(String, JobRequest)>(line) {
        request.invocation.portable().choice_of_checks(false);
    }
    if let Ok(Some(Judgement { checks, warnings, .. })) = serde_json::from_slice(line) {
        crate::report::Report::of(checks, warnings, Duration::ZERO).to_json();
    }
}
