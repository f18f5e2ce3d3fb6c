//! Tells whether a file has changed, without help from inotify, which NFS does not give.

use std::fs::{File, Metadata};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::sys::wall_clock;

/// The coarsest clock that a filesystem stamps files with.
const TIMESTAMP_GRAIN: Duration = Duration::from_secs(2);

const MAX_LINK_DEPTH: usize = 4;

/// A file as it was at one moment. Times are Unix times.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub(crate) path: PathBuf,
    /// `None` if it could not be opened.
    pub(crate) version: Option<FileVersion>,
    /// A hash of what was read from it.
    pub(crate) content: u64,
    taken_at: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct FileVersion {
    identity: (u64, u64),
    pub(crate) size: u64,
    pub(crate) written_at: Duration,
    /// Unlike `written_at`, also moved by a rename, by `cp -p` and by a new link.
    pub(crate) touched_at: Duration,
}

pub(crate) fn change_time(file: &Metadata) -> Duration {
    since_1970(file.ctime(), file.ctime_nsec())
}

fn since_1970(seconds: i64, nanos: i64) -> Duration {
    Duration::new(seconds.try_into().unwrap_or(0), nanos.try_into().unwrap_or(0))
}

impl Stamp {
    pub(super) fn take(path: &Path) -> Self {
        Self { path: path.to_owned(), taken_at: wall_clock(), version: version(path), content: 0 }
    }

    /// Whether the file is surely as it was. One that was fresh then may have been written again
    /// without getting a new time.
    pub(crate) fn still_holds(&self) -> bool {
        let was_fresh = |old: FileVersion| self.taken_at.abs_diff(old.touched_at) < TIMESTAMP_GRAIN;
        !self.version.is_some_and(was_fresh) && version(&self.path) == self.version
    }
}

fn version(path: &Path) -> Option<FileVersion> {
    // Opening makes NFS ask the server, where `stat` would answer from its cache.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let file = file.inspect_err(crate::sys::trouble::note_shortage).ok()?;
    let file = file.metadata().ok()?;
    Some(FileVersion {
        identity: (file.dev(), file.ino()),
        size: file.len(),
        written_at: since_1970(file.mtime(), file.mtime_nsec()),
        touched_at: change_time(&file).max(newest_link(path, MAX_LINK_DEPTH)),
    })
}

/// When the last of the links on the way to `path` was made.
fn newest_link(path: &Path, depth: usize) -> Duration {
    let made_at = |step: &Path| {
        let target = step.parent()?.join(step.read_link().ok()?);
        let beyond = depth.checked_sub(1).map(|depth| newest_link(&target, depth));
        Some(change_time(&step.symlink_metadata().ok()?).max(beyond.unwrap_or_default()))
    };
    path.ancestors().filter_map(made_at).max().unwrap_or_default()
}
