//! Whether a path can be used without asking a server. Finds out without touching any other mount.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use nix::poll::PollFlags;

use super::mounts::{self, Mount};

const MAX_LINKS: usize = 40;

thread_local! {
    static MAY_KEEP: Cell<bool> = const { Cell::new(false) };
    static KEPT: Cell<Option<Kept>> = const { Cell::new(None) };
}

/// The last reading, and the descriptor by which the kernel tells that it is out of date.
struct Kept {
    changes: File,
    locality: Locality,
}

/// The mount points at which a filesystem may hang, each with the id of its topmost mount.
#[derive(Debug, Clone, Default)]
pub(crate) struct Locality(Rc<HashMap<PathBuf, u64>>);

/// While it lives, this thread reads the table again only after a change, since reading thousands of
/// mounts takes milliseconds. That takes a descriptor.
pub(crate) struct ThreadCache {
    was_on: bool,
}

impl ThreadCache {
    pub(crate) fn enable() -> Self {
        Self { was_on: MAY_KEEP.replace(true) }
    }
}

impl Drop for ThreadCache {
    fn drop(&mut self) {
        MAY_KEEP.set(self.was_on);
        if !self.was_on {
            KEPT.take();
        }
    }
}

/// False also if the table cannot be read.
pub(crate) fn is_local(path: &Path) -> bool {
    Locality::read().is_ok_and(|locality| locality.is_local(path))
}

impl Locality {
    pub(crate) fn read() -> io::Result<Self> {
        if !MAY_KEEP.get() {
            return Ok(Self::of(&mounts::table()?));
        }
        let is_current = |kept: &Kept| {
            !super::poll([(kept.changes.as_fd(), PollFlags::POLLPRI)], Duration::ZERO)[0]
        };
        let kept = match KEPT.take().filter(is_current) {
            Some(kept) => kept,
            // Opened first, so that it tells of any change that the reading misses.
            None => {
                let changes =
                    File::open(mounts::TABLE).inspect_err(super::trouble::note_shortage)?;
                Kept { changes, locality: Self::of(&mounts::table()?) }
            }
        };
        let locality = kept.locality.clone();
        KEPT.set(Some(kept));
        Ok(locality)
    }

    pub(crate) fn of(table: &[Mount]) -> Self {
        let remote = table.iter().filter(|mount| !mount.is_local());
        Self(Rc::new(remote.map(|mount| (mount.point.clone(), mount.id)).collect()))
    }

    pub(crate) fn is_local(&self, path: &Path) -> bool {
        self.resolve(path).is_ok()
    }

    /// The ids of the mounts on the way to a path that may hang, as far as they can be told.
    pub(crate) fn remote_mounts(&self, path: &Path) -> Vec<u64> {
        let reached = self.resolve(path).unwrap_or_else(|reached| reached);
        reached.ancestors().filter_map(|point| self.0.get(point).copied()).collect()
    }

    /// Follows links. It fails at the first mount that may hang, with the path as far as it is known.
    fn resolve(&self, path: &Path) -> Result<PathBuf, PathBuf> {
        let path = std::path::absolute(path).map_err(|_| PathBuf::new())?;
        let steps = |path: &Path| -> VecDeque<OsString> {
            path.components().map(|step| step.as_os_str().to_owned()).collect()
        };
        let (mut reached, mut ahead, mut links) = (PathBuf::from("/"), steps(&path), 0);
        while let Some(step) = ahead.pop_front() {
            if step == Component::ParentDir.as_os_str() {
                reached.pop();
                continue;
            }
            reached.push(step);
            if self.0.contains_key(&reached) || links > MAX_LINKS {
                reached.extend(ahead);
                return Err(reached);
            }
            // The root is no link, which saves a call.
            if let Some(target) = reached.parent().and_then(|_| reached.read_link().ok()) {
                reached.pop();
                ahead = steps(&target).into_iter().chain(ahead).collect();
                links += 1;
            }
        }
        Ok(reached)
    }
}
