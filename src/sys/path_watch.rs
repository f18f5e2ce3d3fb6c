//! Notices changes to files that may not exist yet, or that are reached through links.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use nix::sys::inotify::{AddWatchFlags as On, InitFlags, Inotify, InotifyEvent, WatchDescriptor};

const MAX_LINKS: usize = 8;

/// One place at which a change to a path would show.
struct Point {
    path: PathBuf,
    watch: WatchDescriptor,
    /// The folder entry that matters, or `None` where the file itself is watched.
    entry: Option<OsString>,
}

impl Point {
    fn is_touched_by(&self, event: &InotifyEvent) -> bool {
        let about_us = event.name.is_none() || event.name == self.entry;
        (event.wd == self.watch && about_us) || event.mask.contains(On::IN_Q_OVERFLOW)
    }
}

/// Readable when one of its paths may have changed.
pub(crate) struct PathWatch {
    inotify: Inotify,
    paths: Vec<PathBuf>,
    points: Vec<Point>,
}

impl PathWatch {
    pub(crate) fn new(mut paths: Vec<PathBuf>) -> io::Result<Self> {
        paths.sort();
        paths.dedup();
        let mut watch = Self {
            inotify: Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?,
            paths,
            points: Vec::new(),
        };
        watch.arm();
        Ok(watch)
    }

    /// The paths that changed since the last call. Never blocks.
    pub(crate) fn changed(&mut self) -> Vec<PathBuf> {
        let events = self.inotify.read_events().unwrap_or_default();
        let touched = |point: &&Point| events.iter().any(|event| point.is_touched_by(event));
        let mut changed: Vec<_> =
            self.points.iter().filter(touched).map(|p| p.path.clone()).collect();
        changed.dedup();
        if !changed.is_empty() {
            // A folder or a link may have appeared, or the file been replaced.
            self.arm();
        }
        changed
    }

    fn arm(&mut self) {
        let changes = On::IN_CREATE | On::IN_DELETE | On::IN_MOVE | On::IN_MODIFY | On::IN_ATTRIB;
        self.points.clear();
        // Looking up any other could hang, and inotify misses what other machines write there.
        let locality = super::locality::Locality::read();
        let is_local =
            |path: &&PathBuf| locality.as_ref().is_ok_and(|locality| locality.is_local(path));
        for path in self.paths.iter().filter(is_local) {
            // The file itself too: a write through a bind mount shows in none of our folders.
            let itself = (path.clone(), None);
            let links = std::iter::successors(Some(path.clone()), |link| follow(link));
            let entries = links.take(MAX_LINKS).filter_map(|link| deepest_entry(&link));
            for (place, entry) in entries.chain([itself]) {
                if let Ok(watch) = self.inotify.add_watch(&place, changes) {
                    let path = path.clone();
                    self.points.push(Point { path, watch, entry });
                }
            }
        }
    }
}

impl AsFd for PathWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}

fn follow(link: &Path) -> Option<PathBuf> {
    Some(link.parent()?.join(link.read_link().ok()?))
}

/// The last folder on the way to `path` that exists, and the entry in it that leads on.
fn deepest_entry(path: &Path) -> Option<(PathBuf, Option<OsString>)> {
    path.ancestors().find_map(|step| {
        let folder = step.parent().filter(|folder| folder.is_dir())?;
        Some((folder.to_owned(), Some(step.file_name()?.to_owned())))
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_file_is_followed_through_a_link_into_a_folder_made_later() {
        let root = tempfile::tempdir().unwrap();
        let at = |name: &str| root.path().join(name);
        std::os::unix::fs::symlink("run/resolve/stub.conf", at("resolv.conf")).unwrap();
        let mut watch = PathWatch::new(vec![at("resolv.conf")]).unwrap();

        fs::write(at("unrelated"), "").unwrap();
        assert!(watch.changed().is_empty());

        fs::create_dir_all(at("run/resolve")).unwrap();
        assert_eq!(watch.changed(), [at("resolv.conf")]);
        fs::write(at("run/resolve/new"), "nameserver ::1").unwrap();
        assert!(watch.changed().is_empty());
        fs::rename(at("run/resolve/new"), at("run/resolve/stub.conf")).unwrap();
        assert_eq!(watch.changed(), [at("resolv.conf")]);
        fs::write(at("resolv.conf"), "").unwrap();
        assert_eq!(watch.changed(), [at("resolv.conf")]);
    }
}
