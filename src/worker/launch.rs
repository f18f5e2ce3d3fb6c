//! Starting a worker process, from both sides.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::{FindHandler, server};
use crate::sys;

/// The argument that makes a program a worker is this, and then a version. An upgrade can replace the
/// program under a running host, whose messages it may not understand.
const ARGUMENT: &str = "--nodegate-worker=";
/// The number after it tells builds between two releases apart. Raise it when a task changes.
pub(crate) const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+0");
const NAME: &CStr = c"nodegate-worker";
/// The first byte that a worker sends.
const GREETING: u8 = b'\n';
/// What a program of another version sends, since a host may take its exit status.
const REFUSAL: u8 = b'!';
/// Most nodes have a fabric and a mount to check. One that goes unused only costs time.
const SPARE_COUNT: usize = 2;
const EXIT_REFUSED: i32 = 1;
const EXIT_FAILED: i32 = 75;
const NO_START: &str = "the worker process did not start";
/// A program that has not shown itself a worker in its caller's time, kept within these, is killed.
const MIN_START_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_START_TIMEOUT: Duration = Duration::from_secs(5);

/// Set once the installed program is known to be absent or of another version. Only an upgrade
/// makes that so in a host that has had workers. No lock, which a fork could leave held.
static LACKS_PROGRAM: AtomicBool = AtomicBool::new(false);
/// Set once the running program has shown that it can be its own worker.
static IS_OWN_WORKER: OnceCell<()> = OnceCell::new();
static SPARES: OnceCell<Mutex<Vec<UnixStream>>> = OnceCell::new();

/// Never returns if `argument`, the program's first, asks for a worker of any version.
pub(crate) fn serve_if_asked(argument: Option<&OsStr>, find_handler: FindHandler) {
    let Some(version) = argument.and_then(|argument| argument.to_str()?.strip_prefix(ARGUMENT))
    else {
        IS_OWN_WORKER.get_or_init(|| ());
        return;
    };
    if version != VERSION {
        sys::process::send_to_starter(&[REFUSAL]);
        sys::process::exit_at_once(EXIT_REFUSED);
    }
    let served = sys::process::detach(NAME).and_then(|()| serve(find_handler));
    sys::process::exit_at_once(served.map_or(EXIT_FAILED, |()| 0));
}

/// Forks workers for the first tasks, which is quicker than starting a program. Only for a program
/// that has opened nothing yet and ends soon, since they are never reaped.
pub(crate) fn fork_spares(find_handler: FindHandler) {
    let fork = || {
        let (socket, far_end) = UnixStream::pair().ok()?;
        let work = || serve(find_handler).map_or(EXIT_FAILED, |()| 0);
        sys::process::fork_worker(NAME, far_end.into(), work).ok().map(|()| socket)
    };
    let spares = Vec::from_iter((0..SPARE_COUNT).map_while(|_| fork()));
    SPARES.get_or_init(|| Mutex::new(spares));
}

/// One that has died is passed over.
pub(super) fn take_spare() -> Option<UnixStream> {
    let mut socket = SPARES.get()?.lock().pop()?;
    socket.set_read_timeout(Some(MIN_START_TIMEOUT)).ok()?;
    socket.read_exact(&mut [0]).ok().map(|()| socket)
}

fn serve(find_handler: FindHandler) -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    server::serve_as_process(&socket, find_handler)
}

pub(super) fn greet(mut socket: &UnixStream) -> io::Result<()> {
    socket.write_all(&[GREETING])
}

/// Gives the socket to a new worker, which has `kept` as its standard output. `None` if this host
/// has no program of its version, and must use threads. A start that fails is no reason for that.
pub(super) fn start(kept: Stdio, time_left: Duration) -> io::Result<Option<UnixStream>> {
    if let Some((program, _open)) = own_program()? {
        let socket = launch(program, kept, time_left)?;
        return socket.map(Some).ok_or_else(|| io::Error::other(NO_START));
    }
    let Some(program) = installed().filter(|_| !LACKS_PROGRAM.load(Ordering::Relaxed)) else {
        return Ok(None);
    };
    let socket = launch(program, kept, time_left)?;
    LACKS_PROGRAM.fetch_or(socket.is_none(), Ordering::Relaxed);
    Ok(socket)
}

/// The running program, if it can be its own worker. The path holds while the file is open.
fn own_program() -> io::Result<Option<(PathBuf, File)>> {
    if IS_OWN_WORKER.get().is_none() {
        return Ok(None);
    }
    // Never by its path, where an upgrade may have put another program. Valgrind gives its
    // client for the link only when that is opened, and not when it is executed.
    let file = File::options().read(true).custom_flags(libc::O_PATH).open("/proc/self/exe");
    // A copy is never one of the standard descriptors, which the launcher replaces.
    let file = file?.try_clone()?;
    Ok(Some((format!("/proc/self/fd/{}", file.as_raw_fd()).into(), file)))
}

/// Starts the worker's program with another argument, for a process that is to outlast its starter.
/// The program must detach at once.
pub(crate) fn start_detached(argument: &str) -> io::Result<()> {
    let running = own_program()?;
    let program = running.as_ref().map(|(path, _)| path.clone()).or_else(installed);
    let mut launcher = Command::new(program.ok_or_else(|| io::Error::other("there is no worker"))?)
        .arg0("nodegate")
        .arg(argument)
        // Slurm kills a hook's group at its end, which may be before the program has left that.
        .process_group(0)
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    let deadline = Instant::now() + MAX_START_TIMEOUT;
    // An error means that the host has reaped it.
    while matches!(launcher.try_wait(), Ok(None)) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// Has a worker keep a copy of a descriptor until the result is dropped, so that the last close,
/// which may be slow, is not ours.
pub(crate) fn keep_open(descriptor: BorrowedFd<'_>) -> Option<UnixStream> {
    start(descriptor.try_clone_to_owned().ok()?.into(), Duration::ZERO).ok()?
}

/// The link that `make install` puts beside the shared library.
fn installed() -> Option<PathBuf> {
    // For a program, the loader reports argv[0], which says nothing about what is installed.
    let library = sys::process::own_object()?;
    let name = library.file_name()?.as_encoded_bytes();
    let link = library.with_file_name("nodegate/worker");
    (name.starts_with(b"libnodegate.so") && library.is_absolute()).then_some(link)
}

/// `None` if the program is absent, or refuses.
fn launch(program: PathBuf, kept: Stdio, time_left: Duration) -> io::Result<Option<UnixStream>> {
    let (mut socket, far_end) = UnixStream::pair()?;
    let timeout = time_left.clamp(MIN_START_TIMEOUT, MAX_START_TIMEOUT);
    socket.set_read_timeout(Some(timeout))?;
    let launcher = Command::new(program)
        .arg0("nodegate")
        .arg(format!("{ARGUMENT}{VERSION}"))
        .stdin(OwnedFd::from(far_end))
        .stdout(kept)
        .stderr(Stdio::null())
        .spawn();
    let mut launcher = match launcher.inspect_err(sys::trouble::note_failed_start) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        launcher => launcher?,
    };
    let mut greeting = [0];
    let answer = socket.read_exact(&mut greeting);
    if answer.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
        end(&mut launcher);
        // It may be stuck in the kernel. Without a thread to spare, a zombie is the lesser harm.
        let _ = sys::thread::spawn(move || drop(launcher.wait()));
        return Err(io::Error::other(NO_START));
    }
    if greeting != [GREETING] {
        end(&mut launcher);
    }
    // An error means that the host ignores SIGCHLD, or has reaped the launcher itself.
    let status = launcher.wait().ok().and_then(|status| status.code());
    match (greeting, status) {
        ([GREETING], _) => Ok(Some(socket)),
        ([REFUSAL], _) | (_, Some(EXIT_REFUSED)) => Ok(None),
        _ => Err(io::Error::other(NO_START)),
    }
}

fn end(launcher: &mut Child) {
    // One that has exited may have been reaped by the host, and its id given to another process.
    if matches!(launcher.try_wait(), Ok(None)) {
        let _ = launcher.kill();
    }
}
