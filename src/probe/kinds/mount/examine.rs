//! Touches one mount, and no other. It runs in the worker, since any step may never return.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::FsFlags;
use serde::{Deserialize, Serialize};

use super::judge::{Place, Room, Seen};
use super::space::MinFree;
use super::{LastAnswer, fstab};
use crate::sys::locality::Locality;
use crate::sys::mounts::{self, Mount};
use crate::worker::{Task, TaskContext};
use crate::{sys, text};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct ExamineMount {
    pub(super) path: PathBuf,
    /// Empty for any.
    pub(super) types: Vec<String>,
    /// `Some(false)` says that jobs need not write there.
    pub(super) writable: Option<bool>,
    pub(super) min_free: Option<MinFree>,
    pub(super) seen: Option<Seen>,
    #[serde(skip)]
    pub(super) last_answer: Option<LastAnswer>,
}

impl ExamineMount {
    pub(super) fn of(path: PathBuf) -> Self {
        Self {
            path,
            types: Vec::new(),
            writable: None,
            min_free: None,
            seen: None,
            last_answer: None,
        }
    }

    pub(super) fn remote_mounts(&self) -> Vec<u64> {
        Locality::read().map(|locality| locality.remote_mounts(&self.path)).unwrap_or_default()
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Missing {
    pub(super) text: String,
    /// As by a server that takes only its users' Kerberos tickets.
    pub(super) is_denied: bool,
}

impl From<String> for Missing {
    fn from(text: String) -> Self {
        Self { text, is_denied: false }
    }
}

impl Task for ExamineMount {
    const NAME: &'static str = "examine-mount";
    const REPLACES_ITS_SUBJECT: bool = true;
    /// What was found or is missing. Either reads on from the path.
    type Output = Result<(String, Seen), Missing>;

    /// A call that is stuck in a mount which has been replaced says nothing of the new one.
    fn subject(&self) -> Option<String> {
        Some(format!("{} {:?}", self.path.display(), self.remote_mounts()))
    }

    fn run(self, _: &TaskContext<'_>) -> Self::Output {
        let root = open(&self.path).map_err(|error| trouble(&error))?;
        let mount = mounts::mount_of(&root).map_err(|error| trouble(&error))?;
        let real_path = fs::read_link(format!("/proc/self/fd/{}", root.as_raw_fd()))
            .map_err(|error| trouble(&error))?;
        let place = Place { mount, real_path, fstab: fstab::read().unwrap_or_default() };
        self.judge_place(&place, || is_in_use(&place.real_path))?;

        let mount = &place.mount;
        let usage = mounts::ask_server(&root).map_err(|error| trouble(&error))?;
        let bytes = |blocks| blocks as f64 * usage.fragment_size() as f64;
        let free = self
            .min_free
            .map(|min| min.judge(bytes(usage.blocks_available()), bytes(usage.blocks())));
        let free = free.transpose()?.map_or(String::new(), |found| format!("{found}, "));

        let is_read_only = usage.flags().contains(FsFlags::ST_RDONLY)
            || mounts::has_stopped_writing(mount).map_err(|error| trouble(&error))?;
        let room = Room {
            is_out_of_blocks: usage.blocks() > 0 && usage.blocks_available() == 0,
            is_out_of_inodes: usage.files() > 0 && usage.files_free() == 0,
        };
        let proof = self.judge_writes(mount, room, || match is_read_only {
            true => Err(io::Error::from_raw_os_error(libc::EROFS)),
            false => sys::prove_write(&self.path),
        })?;
        if is_read_only {
            self.judge_read_only(&place, is_write_protected(mount))?;
        }

        let is_mount_point = mount.point == place.real_path;
        let what = match is_mount_point {
            true => format!("{} from {}", mount.kind, mount.source),
            false => format!("a folder of {} ({})", mount.point.display(), mount.kind),
        };
        Ok((
            format!("is {what}, {free}and {proof}"),
            Seen { is_mount_point, is_read_only, has_inodes: usage.files_free() > 0 },
        ))
    }
}

/// An empty folder that only root may write to is of use only to mount something on.
fn is_in_use(folder: &Path) -> bool {
    let is_empty = || folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    folder.metadata().is_ok_and(|facts| {
        facts.is_dir() && (facts.uid() != 0 || facts.mode() & 0o022 != 0 || !is_empty())
    })
}

fn is_write_protected(mount: &Mount) -> bool {
    let flag = |disk: PathBuf| {
        sys::sysfs::read(&Path::new("/sys/class/block").join(disk.file_name()?).join("ro"))
    };
    mount.source.starts_with("/dev/")
        && fs::canonicalize(&mount.source).ok().and_then(flag).is_some_and(|value| value == "1")
}

/// Asking for a folder triggers an automount, and `O_PATH` needs no permission to read it.
fn open(path: &Path) -> io::Result<File> {
    let with = |flags| File::options().read(true).custom_flags(libc::O_PATH | flags).open(path);
    match with(libc::O_DIRECTORY) {
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => with(0),
        opened => opened,
    }
}

fn trouble(error: &io::Error) -> Missing {
    let text = match error.kind() {
        io::ErrorKind::NotFound => "is not mounted: it does not exist".to_owned(),
        io::ErrorKind::StaleNetworkFileHandle => {
            "is stale: its server no longer knows it; mount it again".to_owned()
        }
        _ => format!("does not work: {}", text::cause(error)),
    };
    Missing { text, is_denied: error.kind() == io::ErrorKind::PermissionDenied }
}
