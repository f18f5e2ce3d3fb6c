//! Notices that some process lists a folder.

use std::io;
use std::path::Path;

use nix::sys::inotify::{AddWatchFlags as On, InitFlags, Inotify, WatchDescriptor};

pub(crate) struct ListingWatch {
    inotify: Inotify,
    watch: Option<WatchDescriptor>,
}

impl ListingWatch {
    pub(crate) fn new() -> io::Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?;
        Ok(Self { inotify, watch: None })
    }

    /// Since the last call. True also if this very folder was not watched all that time. Never blocks.
    pub(crate) fn may_have_been_listed(&mut self, folder: &Path) -> bool {
        let add = || self.inotify.add_watch(folder, On::IN_OPEN | On::IN_ONLYDIR).ok();
        // Looking up any other could hang.
        let watch = super::locality::is_local(folder).then(add).flatten();
        let mut is_listed = std::mem::replace(&mut self.watch, watch) != watch || watch.is_none();
        while let Ok(events) = self.inotify.read_events() {
            // The others are about what is in the folder. An overflow has no name either.
            is_listed |= events.iter().any(|event| event.name.is_none());
        }
        is_listed
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_a_listing_or_another_folder_counts() {
        let root = tempfile::tempdir().unwrap();
        let (folder, mut watch) = (root.path().join("spool"), ListingWatch::new().unwrap());
        let mut twice = || [(); 2].map(|()| watch.may_have_been_listed(&folder));
        assert_eq!(twice(), [true, true]);
        fs::create_dir(&folder).unwrap();
        assert_eq!(twice(), [true, false]);
        fs::write(folder.join("cred_state"), "").unwrap();
        assert_eq!(twice(), [false, false]);
        assert_eq!(folder.read_dir().unwrap().count(), 1);
        assert_eq!(twice(), [true, false]);
        fs::rename(&folder, root.path().join("old")).unwrap();
        fs::create_dir(&folder).unwrap();
        assert_eq!(twice(), [true, false]);
    }
}
