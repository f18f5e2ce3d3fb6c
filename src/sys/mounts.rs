//! The table of mounts, which never blocks; a call to a mount's server, which may; and private mounts.

use std::ffi::{CStr, OsString};
use std::fs::{self, File};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

/// Reports `POLLPRI` after each mount and unmount.
pub(crate) const TABLE: &str = "/proc/self/mountinfo";

/// Filesystems that need no server. Any other may hang.
pub(crate) const LOCAL_TYPES: [&str; 19] = [
    "btrfs", "cgroup", "cgroup2", "devtmpfs", "erofs", "ext2", "ext3", "ext4", "f2fs", "overlay",
    "proc", "ramfs", "rootfs", "squashfs", "sysfs", "tmpfs", "vfat", "xfs", "zfs",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Mount {
    pub(crate) id: u64,
    /// Such as `8:1`.
    pub(crate) device: String,
    pub(crate) point: PathBuf,
    pub(crate) kind: String,
    pub(crate) source: String,
}

impl Mount {
    /// The root filesystem counts as local: if it hangs, so does every program.
    pub(crate) fn is_local(&self) -> bool {
        LOCAL_TYPES.contains(&self.kind.as_str()) || self.point.parent().is_none()
    }
}

/// In the order of mounting.
pub(crate) fn table() -> io::Result<Vec<Mount>> {
    let table = super::sysfs::read_bytes(TABLE.as_ref())?;
    Ok(table.split(|byte| *byte == b'\n').filter_map(parse_mount).collect())
}

pub(crate) fn parse_mount(line: &[u8]) -> Option<Mount> {
    let mut fields = line.split(|byte| *byte == b' ');
    let id = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
    let device = str::from_utf8(fields.nth(1)?).ok()?.to_owned();
    let point = unescaped(fields.nth(1)?).into();
    let mut tail = fields.skip_while(|field| *field != b"-").skip(1);
    let mut text = || Some(unescaped(tail.next()?).to_string_lossy().into_owned());
    Some(Mount { id, device, point, kind: text()?, source: text()? })
}

/// The kernel's table and fstab both write a space as `\040`.
pub(crate) fn unescaped(mut field: &[u8]) -> OsString {
    let mut bytes = Vec::new();
    while let Some((&first, rest)) = field.split_first() {
        let digits = rest.get(..3).filter(|_| first == b'\\').and_then(|d| str::from_utf8(d).ok());
        let escaped = digits.and_then(|digits| u8::from_str_radix(digits, 8).ok());
        bytes.push(escaped.unwrap_or(first));
        field = &rest[if escaped.is_some() { 3 } else { 0 }..];
    }
    OsString::from_vec(bytes)
}

/// The mount that an open file is on.
pub(crate) fn mount_of(file: &File) -> io::Result<Mount> {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd()))?;
    let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok());
    let mount = table()?.into_iter().find(|mount| Some(mount.id) == id);
    mount.ok_or_else(|| io::Error::other("it is not in the table of mounts"))
}

/// Whether ext4 has stopped writing after an error. Newer kernels do not flag it as read-only then.
pub(crate) fn has_stopped_writing(mount: &Mount) -> io::Result<bool> {
    Ok(mount.kind.starts_with("ext") && is_in_emergency(&fs::read(TABLE)?, mount.id))
}

pub(super) fn is_in_emergency(table: &[u8], id: u64) -> bool {
    let (table, start) = (String::from_utf8_lossy(table), format!("{id} "));
    let options = table
        .lines()
        .find(|line| line.starts_with(&start))
        .and_then(|line| line.rsplit(' ').next());
    options.is_some_and(|options| options.split(',').any(|option| option == "emergency_ro"))
}

/// Makes the filesystem's server answer, where `stat` would be served from a cache.
pub(crate) fn ask_server(file: &File) -> io::Result<nix::sys::statvfs::Statvfs> {
    let usage = nix::sys::statvfs::fstatvfs(file.as_fd())?;
    let mut facts = MaybeUninit::uninit();
    let flags = libc::AT_EMPTY_PATH | libc::AT_STATX_FORCE_SYNC;
    // SAFETY: the path is a C string, and `facts` has room for what the call writes.
    let status = unsafe {
        libc::statx(
            file.as_raw_fd(),
            c"".as_ptr(),
            flags,
            libc::STATX_BASIC_STATS,
            facts.as_mut_ptr(),
        )
    };
    Ok(nix::Error::result(status).map(|_| usage)?)
}

/// Puts an empty filesystem over a folder, for this thread and what it starts alone.
pub(crate) fn cover_privately(folder: &Path) -> io::Result<()> {
    super::create_folder(folder)?;
    keep_mounts_private()?;
    Ok(mount(Some("tmpfs"), folder, Some("tmpfs"), MsFlags::empty(), Some("mode=0755"))?)
}

/// Shows this thread, and what it starts, a folder with one file of ours in it, and links to all
/// the others. They last as long as the result.
pub(crate) fn with_private_file(path: &Path, content: &str) -> io::Result<File> {
    let folder = path.with_file_name("");
    let covered = File::open(&folder)?;
    let way_back = fs::canonicalize("/proc/self")?.join(format!("fd/{}", covered.as_raw_fd()));
    let entries = folder.read_dir()?.collect::<io::Result<Vec<_>>>()?;
    cover_privately(&folder)?;
    for entry in entries.iter().filter(|entry| entry.path() != path) {
        symlink(way_back.join(entry.file_name()), entry.path())?;
    }
    super::replace_file(path, content.as_bytes()).map(|()| covered)
}

/// Hides the system log and the control groups from a program, where we may make mounts.
pub(crate) fn confined(command: &mut Command) -> &mut Command {
    let hide = || {
        if keep_mounts_private().is_ok() {
            let _ = mount(Some(c"/dev/null"), c"/dev/log", NONE, MsFlags::MS_BIND, NONE);
            let _ = mount(NONE, c"/sys/fs/cgroup", Some(c"tmpfs"), MsFlags::MS_RDONLY, NONE);
        }
        Ok(())
    };
    // SAFETY: `hide` makes only system calls, with constant strings, and does not allocate.
    unsafe { command.pre_exec(hide) }
}

const NONE: Option<&CStr> = None;

/// From now on this thread still sees the machine's new mounts, and the machine none of its.
fn keep_mounts_private() -> nix::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(NONE, c"/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_emergency_shows_only_in_the_filesystems_own_options() {
        let table = b"61 25 8:1 / /a rw - ext4 /dev/sda1 rw,errors=remount-ro,emergency_ro\n\
                      6 25 8:2 / /emergency_ro rw - ext4 /dev/sda2 rw,errors=remount-ro\n";
        assert_eq!([61, 6, 7].map(|id| is_in_emergency(table, id)), [true, false, false]);
    }

    #[test]
    fn a_line_with_optional_fields_and_escapes() {
        let line =
            br"61 25 0:52 / /my\040data\134x rw shared:3 master:1 - fuse.sshfs me@h:/a\040b rw";
        let mount = parse_mount(line).unwrap();
        assert_eq!((mount.id, &*mount.point), (61, Path::new(r"/my data\x")));
        assert_eq!((&*mount.kind, &*mount.source), ("fuse.sshfs", "me@h:/a b"));
    }
}
