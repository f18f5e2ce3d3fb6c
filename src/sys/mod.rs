//! The operating system. With `ffi`, the only place where `unsafe` is allowed.
#![allow(unsafe_code)]

mod aliases;
mod clock;
pub(crate) mod elf;
pub(crate) mod glob;
pub(crate) mod last_words;
pub(crate) mod launch;
pub(crate) mod libslurm;
mod listing_watch;
pub(crate) mod locality;
pub(crate) mod machine;
pub(crate) mod mounts;
#[cfg(feature = "nvml")]
pub(crate) mod nvml;
mod path_watch;
pub(crate) mod pci;
pub(crate) mod process;
pub(crate) mod session;
pub(crate) mod sysfs;
pub(crate) mod thread;
pub(crate) mod trouble;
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
pub(crate) use listing_watch::ListingWatch;
pub(crate) use path_watch::PathWatch;
use tempfile::{NamedTempFile, TempPath};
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
    let file = options.read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let file = file.inspect_err(trouble::note_shortage)?;
    nix::fcntl::fcntl(&file, nix::fcntl::F_SETFL(nix::fcntl::OFlag::empty()))?;
    // With no room to begin with, the status alone would take ten reads.
    let mut bytes = Vec::with_capacity(16 << 10);
    file.take(max + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max {
        let message = format!("it is larger than the limit of {max_mib} MiB");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}

/// Makes a folder and its parents, which anyone may read whatever the host's umask.
pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    let is_missing = |folder: &&Path| !folder.as_os_str().is_empty() && !folder.exists();
    let missing: Vec<_> = path.ancestors().take_while(is_missing).collect();
    fs::DirBuilder::new().recursive(true).mode(0o755).create(path)?;
    missing
        .into_iter()
        .try_for_each(|folder| fs::set_permissions(folder, Permissions::from_mode(0o755)))
}

/// Makes, removes, writes and syncs a file in a folder.
pub(crate) fn prove_write(folder: &Path) -> io::Result<()> {
    let (mut file, name) = draft_in(folder)?.into_parts();
    // Before the write, so that nothing is left if that hangs and the worker is killed.
    name.close()?;
    file.write_all(b"nodegate\n")?;
    file.sync_all()
}

/// Gives a file new content that anyone may read. A reader sees the old or the new, never a part.
pub(crate) fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut draft = draft_in(&path.with_file_name(""))?;
    draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
    draft.as_file_mut().write_all(content)?;
    draft.persist(path).map(drop).map_err(|refusal| refusal.error)
}

/// The same for content that only its owner may read, and that a power cut must not spoil.
pub(crate) fn replace_file_durably(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut draft = draft_in(&path.with_file_name(""))?;
    draft.as_file_mut().write_all(content)?;
    draft.as_file().sync_data()?;
    draft.persist(path).map(drop).map_err(|refusal| refusal.error)
}

/// Named and opened here: tempfile's generator leaves memory behind in a host's thread, and its
/// errors hide the system's code.
fn draft_in(folder: &Path) -> io::Result<NamedTempFile> {
    let name = format!(".nodegate-{:016x}", crate::jitter::generator().u64(..));
    let path = std::path::absolute(folder.join(name))?;
    let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
    Ok(NamedTempFile::from_parts(file, TempPath::try_from_path(path)?))
}

/// Reads any input as the small files of /proc and /sys.
#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz(input: &[u8], text: &str) {
    clock::start_ticks_in(text, text);
    mounts::is_in_emergency(input, 61);
    process::has_one_thread(text);
    process::is_alive_as(text, "slurmd");
    session::shows_kill(input);
    sysfs::numbers_in(text).last();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_replaced_and_no_draft_is_left() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("status.json");
        fs::write(&path, "old").unwrap();
        replace_file(&path, b"new").unwrap();
        prove_write(folder.path()).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o644);
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }

    #[test]
    fn a_failed_write_keeps_the_systems_code() {
        let folder = tempfile::tempdir().unwrap();
        let error = prove_write(&folder.path().join("absent")).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::ENOENT));
    }
}
