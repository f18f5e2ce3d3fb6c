//! Where a lock and its record are kept.

use std::fs::{File, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::unistd::geteuid;

use super::record::Record;
use crate::sys::{self, trouble};

/// Never a folder that others can write to, or they could hold root's checks up.
const FOLDER: &str = "/run/nodegate/locks";
const SPARE_FOLDER: &str = "/var/lib/nodegate/run/locks";
/// Nobody else may open a lock, since reading is enough to take it.
const MODE: u32 = 0o600;
/// A record is padded to this and written in place, so that it never needs more room.
const RECORD_LEN: usize = 512;

/// The files that together are one lock. There are two while `/run` cannot be written, and just
/// after, so that a call which began before the change still counts.
pub(super) fn open_all(task: &str, subject: &str) -> Vec<File> {
    let mut hasher = DefaultHasher::new();
    subject.hash(&mut hasher);
    let name = format!("{task}-{:016x}", hasher.finish());
    if !geteuid().is_root() {
        let base = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
        return Vec::from_iter(
            base.and_then(|base| create(&base.join("nodegate/locks").join(name))),
        );
    }
    let [usual, spare] = [FOLDER, SPARE_FOLDER].map(|folder| Path::new(folder).join(&name));
    let open_spare = |open: fn(&Path) -> Option<File>| {
        sys::locality::is_local(&spare).then(|| open(&spare)).flatten()
    };
    let files = match create(&usual) {
        Some(file) if read(&file).is_some() => [Some(file), None],
        Some(file) => [Some(file), open_spare(open_existing)],
        None => [open_existing(&usual), open_spare(create)],
    };
    files.into_iter().flatten().collect()
}

/// `None` unless it has room for a record.
fn create(path: &Path) -> Option<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(false).mode(MODE);
    let reserve = |file: File| -> io::Result<File> {
        file.set_permissions(Permissions::from_mode(MODE))?;
        match fallocate(&file, FallocateFlags::empty(), 0, RECORD_LEN as libc::off_t) {
            Ok(()) | Err(Errno::EOPNOTSUPP) => Ok(file),
            Err(error) => Err(error.into()),
        }
    };
    let opened = options.open(path).or_else(|_| {
        sys::create_folder(&path.with_file_name("")).and_then(|()| options.open(path))
    });
    opened.and_then(reserve).inspect_err(trouble::note_shortage).ok()
}

fn open_existing(path: &Path) -> Option<File> {
    let opened = File::options().read(true).write(true).open(path).or_else(|_| File::open(path));
    opened.inspect_err(trouble::note_shortage).ok()
}

pub(super) fn read(file: &File) -> Option<Record> {
    let mut bytes = [0; RECORD_LEN];
    file.read_exact_at(&mut bytes, 0).ok()?;
    serde_json::from_slice(&bytes).ok()
}

pub(super) fn write(file: &File, record: &Record) {
    let mut bytes = serde_json::to_vec(record).unwrap_or_default();
    bytes.resize(RECORD_LEN, b' ');
    // Where this fails, the lock's other file has the record.
    let _ = file.write_all_at(&bytes, 0);
}
