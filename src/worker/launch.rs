//! Starting a worker process, from both sides.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use once_cell::sync::OnceCell;

use super::{FindHandler, server};
use crate::sys;

/// The argument that makes a program a worker is this, and then a version. An upgrade can replace the
/// program under a running host, whose messages it may not understand.
const ARGUMENT: &str = "--nodegate-worker=";
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The first byte that a worker sends.
const GREETING: u8 = b'\n';
/// A program that has not shown itself a worker by then is killed.
const START_TIMEOUT: Duration = Duration::from_secs(5);

/// After that, none is started for this many seconds, or each call would lose that time.
const PAUSE_SECONDS: u64 = 60;

/// The uptime in seconds at which that pause ends. No lock, which a fork could leave held.
static PAUSED_UNTIL: AtomicU64 = AtomicU64::new(0);
/// Set once the running program has shown that it can be its own worker.
static IS_OWN_WORKER: OnceCell<()> = OnceCell::new();

/// Never returns if `argument`, the program's first, asks for a worker of any version.
pub(crate) fn serve_if_asked(argument: Option<&OsStr>, find_handler: FindHandler) {
    let Some(version) = argument.and_then(|own| own.to_str()?.strip_prefix(ARGUMENT)) else {
        IS_OWN_WORKER.get_or_init(|| ());
        return;
    };
    let has_served = version == VERSION && serve(find_handler).is_ok();
    sys::process::exit_at_once((!has_served).into());
}

fn serve(find_handler: FindHandler) -> io::Result<()> {
    sys::process::detach()?;
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.write_all(&[GREETING])?;
    server::serve_as_process(&socket, find_handler)
}

/// Gives the socket to a new worker, which has `kept` as its standard output. `None` if no program
/// of our version is at hand.
pub(super) fn start(kept: Stdio) -> Option<UnixStream> {
    let is_paused = sys::uptime().as_secs() < PAUSED_UNTIL.load(Ordering::Relaxed);
    let (program, _open_file) = program().filter(|_| !is_paused)?;
    let (mut socket, far_end) = UnixStream::pair().ok()?;
    socket.set_read_timeout(Some(START_TIMEOUT)).ok()?;
    let mut launcher = Command::new(program)
        .arg0("nodegate")
        .arg(format!("{ARGUMENT}{VERSION}"))
        .stdin(OwnedFd::from(far_end))
        .stdout(kept)
        .stderr(Stdio::null())
        .spawn()
        .ok()?;
    let mut greeting = [0];
    let answer = socket.read_exact(&mut greeting);
    let is_worker = answer.is_ok() && greeting == [GREETING];
    // One that has exited may have been reaped by the host, and its id given to another process.
    if !is_worker && matches!(launcher.try_wait(), Ok(None)) {
        let _ = launcher.kill();
    }
    if answer.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
        PAUSED_UNTIL.store(sys::uptime().as_secs() + PAUSE_SECONDS, Ordering::Relaxed);
        // It may be stuck in the kernel. Without a thread to spare, a zombie is the lesser harm.
        let _ = sys::thread::spawn(move || drop(launcher.wait()));
    } else {
        // An error means that the host ignores SIGCHLD, or has reaped the launcher itself.
        let _ = launcher.wait();
    }
    is_worker.then_some(socket)
}

/// Has a worker keep a copy of a descriptor until the result is dropped, so that the last close,
/// which may be slow, is not ours.
pub(crate) fn keep_open(descriptor: BorrowedFd<'_>) -> Option<UnixStream> {
    start(descriptor.try_clone_to_owned().ok()?.into())
}

/// This program, or else the link that `make install` puts beside the library. The path is good
/// while the file is open.
fn program() -> Option<(PathBuf, Option<File>)> {
    if IS_OWN_WORKER.get().is_some() {
        // Never by its path, where an upgrade may have put another program. Valgrind gives its
        // client for the link only when that is opened, and not when it is executed.
        let file = File::options().read(true).custom_flags(libc::O_PATH).open("/proc/self/exe");
        // A copy is never one of the standard descriptors, which the launcher replaces.
        let file = file.and_then(|file| file.try_clone()).ok()?;
        return Some((format!("/proc/self/fd/{}", file.as_raw_fd()).into(), Some(file)));
    }
    // For a program, the loader reports argv[0], which says nothing about what is installed.
    let library = sys::process::own_object()?;
    let name = library.file_name()?.as_encoded_bytes();
    let link = library.with_file_name("nodegate/worker");
    (name.starts_with(b"libnodegate.so") && library.is_absolute()).then_some((link, None))
}
