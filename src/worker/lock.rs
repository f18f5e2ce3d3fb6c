//! Keeps one stuck call from being joined by another, also from other processes and later runs.
//!
//! A worker holds a file lock during a task. The kernel drops it only when the process is really
//! gone, which a killed one that is stuck is not. A program that a task started is remembered in
//! the file, since it can stay stuck after its worker has gone.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};
use nix::unistd::{Pid, geteuid};

use crate::sys;

/// The same call is under way, or stuck, elsewhere.
pub(super) struct Busy;

/// Holds nothing where there is nowhere to keep locks, as for a user without a login session.
#[derive(Default)]
pub(super) struct Lock(Option<Flock<File>>);

impl Lock {
    pub(super) fn take(task: &str, subject: Option<&str>) -> Result<Self, Busy> {
        let Some(Ok(file)) = subject.map(|subject| open(task, subject)) else {
            return Ok(Self(None));
        };
        let lock = match Flock::lock(file, FlockArg::LockExclusiveNonblock) {
            Ok(lock) => lock,
            Err((_, Errno::EWOULDBLOCK)) => return Err(Busy),
            Err(_) => return Ok(Self(None)),
        };
        let mut leader = [0; size_of::<i32>()];
        if lock.read_exact_at(&mut leader, 0).is_ok() {
            let leader = Pid::from_raw(i32::from_ne_bytes(leader));
            if sys::session::members(leader).any(|process| process.is_stuck) {
                return Err(Busy);
            }
            let _ = lock.set_len(0);
        }
        Ok(Self(Some(lock)))
    }

    /// Makes later takers wait while a process of this session or group is stuck.
    pub(super) fn remember(&self, leader: Pid) {
        if let Some(lock) = &self.0 {
            // On a full /run, only the guard against a second stuck program is lost.
            let _ = lock.write_all_at(&leader.as_raw().to_ne_bytes(), 0);
        }
    }
}

fn open(task: &str, subject: &str) -> io::Result<File> {
    // Never a folder that others can write to, or they could hold root's checks up.
    let base = match geteuid().is_root() {
        true => PathBuf::from("/run"),
        false => std::env::var_os("XDG_RUNTIME_DIR").ok_or(io::ErrorKind::NotFound)?.into(),
    };
    let mut hasher = DefaultHasher::new();
    subject.hash(&mut hasher);
    let path = base.join(format!("nodegate/locks/{task}-{:016x}", hasher.finish()));
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(false).mode(0o600);
    (options.open(&path)).or_else(|_| {
        sys::create_folder(&path.with_file_name("")).and_then(|()| options.open(&path))
    })
}
