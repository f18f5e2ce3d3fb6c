//! The operating system. With `ffi`, the only place where `unsafe` is allowed.
#![allow(unsafe_code)]

mod aliases;
mod clock;
pub(crate) mod glob;
pub(crate) mod launch;
pub(crate) mod libslurm;
pub(crate) mod locality;
pub(crate) mod mounts;
#[cfg(feature = "nvml")]
pub(crate) mod nvml;
mod path_watch;
pub(crate) mod pci;
pub(crate) mod process;
pub(crate) mod session;
pub(crate) mod sysfs;
pub(crate) mod thread;
mod trust;
mod wait;

use std::ffi::{CString, c_char, c_int};
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::net::Ipv4Addr;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

pub(crate) use aliases::host_aliases;
pub(crate) use clock::{ClockError, booted_at, clock_error, start_ticks, uptime, wall_clock};
pub(crate) use path_watch::PathWatch;
pub(crate) use trust::reason_to_distrust;
pub(crate) use wait::{Stopped, TimeLimit, Waker, poll, poll_readable};

unsafe extern "C" {
    fn inet_aton(text: *const c_char, address: *mut libc::in_addr) -> c_int;
}

/// Parses IPv4 as glibc does, which also takes `127.1` and reads `010` as octal.
pub(crate) fn parse_ipv4_like_libc(text: &str) -> Option<Ipv4Addr> {
    // inet_aton stops at white space; the resolver's private variant refuses it.
    if text.contains(char::is_whitespace) {
        return None;
    }
    let text = CString::new(text).ok()?;
    let mut address = libc::in_addr { s_addr: 0 };
    // SAFETY: `text` is NUL-terminated and `address` is writable; neither is kept.
    let parsed = unsafe { inet_aton(text.as_ptr(), &mut address) } != 0;
    parsed.then(|| Ipv4Addr::from(u32::from_be(address.s_addr)))
}

/// The kernel's host name, as it is now.
pub(crate) fn hostname() -> String {
    let name = nix::unistd::gethostname().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

/// Reads a whole file, refusing one of more than `max_mib` MiB.
pub(crate) fn read_bounded(path: &Path, max_mib: u64) -> io::Result<Vec<u8>> {
    let max = max_mib << 20;
    // Opening a FIFO that has no writer would otherwise never return.
    let mut options = File::options();
    let file = options.read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    nix::fcntl::fcntl(&file, nix::fcntl::F_SETFL(nix::fcntl::OFlag::empty()))?;
    let mut bytes = Vec::new();
    file.take(max + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max {
        let message = format!("it is larger than the limit of {max_mib} MiB");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}

/// Makes a folder and its parents, which anyone may read whatever the host's umask.
pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|folder| !folder.exists()).collect();
    fs::DirBuilder::new().recursive(true).mode(0o755).create(path)?;
    missing.into_iter().try_for_each(|own| fs::set_permissions(own, Permissions::from_mode(0o755)))
}

/// Makes, removes, writes and syncs a file in a folder.
pub(crate) fn prove_write(folder: &Path) -> io::Result<()> {
    let path = folder.join(format!(".nodegate-{:016x}", crate::jitter::generator().u64(..)));
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
    // Before the write, so that nothing is left if that hangs and the worker is killed.
    fs::remove_file(&path)?;
    file.write_all(b"nodegate\n")?;
    file.sync_all()
}

/// Gives a file new content that anyone may read. A reader sees the old or the new, never a part.
pub(crate) fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_extension(format!("{:016x}", crate::jitter::generator().u64(..)));
    let mut file = File::create_new(&draft)?;
    let written = (file.set_permissions(Permissions::from_mode(0o644)))
        .and_then(|()| file.write_all(content))
        .and_then(|()| fs::rename(&draft, path));
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}
