//! What the watches of one boot share besides the status: a lock, and the last good configuration.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};

use crate::config::{Config, Source};
use crate::sys;

/// Closed to other users, who must neither take the lock nor read the configuration.
const FOLDER: &str = "/run/nodegate/watch";
const CONFIG: &str = "/run/nodegate/watch/config.json";
const MAX_CONFIG_MIB: u64 = 16;

fn create() -> io::Result<&'static Path> {
    let folder = Path::new(FOLDER);
    sys::create_folder(&folder.with_file_name(""))?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map(|()| folder)
}

/// `None` while another process follows the node.
pub(super) fn lock() -> io::Result<Option<Flock<File>>> {
    match Flock::lock(File::open(create()?)?, FlockArg::LockExclusiveNonblock) {
        Ok(lock) => Ok(Some(lock)),
        Err((_, Errno::EWOULDBLOCK)) => Ok(None),
        Err((_, error)) => Err(error.into()),
    }
}

/// `file` is the one that was asked for, if that is not the default.
pub(super) fn save_config(file: Option<&Path>, config: &Config) -> io::Result<()> {
    let json = serde_json::to_vec(&(file, &config.sources))?;
    if sys::read_bounded(CONFIG.as_ref(), MAX_CONFIG_MIB).is_ok_and(|saved| saved == json) {
        return Ok(());
    }
    create().and_then(|_| sys::replace_file(CONFIG.as_ref(), &json))
}

pub(super) fn forget_config() {
    // There is none on most nodes.
    let _ = fs::remove_file(CONFIG);
}

pub(super) fn saved_config(file: Option<&Path>) -> Option<Config> {
    let json = sys::read_bounded(CONFIG.as_ref(), MAX_CONFIG_MIB).ok()?;
    let (saved_for, sources): (Option<PathBuf>, Vec<Source>) =
        serde_json::from_slice(&json).ok()?;
    Config::from_sources(sources).ok().filter(|_| saved_for.as_deref() == file)
}
