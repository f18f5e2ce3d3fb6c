//! Keeps one stuck call from being joined by another, also from other processes and later runs.
//!
//! A worker holds a file lock during a task. The kernel drops it only when the process is really
//! gone, which a killed one that is stuck is not. The file records the call's time limit, and the
//! programs that it started, since these can stay after their worker has gone.

mod file;
mod record;

use std::cell::RefCell;
use std::fs::{self, File};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};
use nix::unistd::{Pid, getpid};

pub(super) use self::record::Busy;
use self::record::Record;
#[cfg(any(test, fuzzing))]
pub(crate) use self::record::fuzz;
use crate::sys::{self, session, trouble};

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// Holds nothing where there is nowhere to keep locks, as for a user without a login session.
#[derive(Default)]
pub(super) struct Lock {
    files: Vec<Flock<File>>,
    record: RefCell<Record>,
}

impl Lock {
    /// For a call whose caller waits for `time_left` more.
    pub(super) fn take(task: &str, subject: &str, time_left: Duration) -> Result<Self, Busy> {
        let boot = fs::read_to_string(BOOT_ID).inspect_err(trouble::note_shortage);
        let boot = boot.unwrap_or_default();
        let (mut files, mut records, mut is_held) = (Vec::new(), Vec::new(), false);
        for file in file::open_all(task, subject) {
            match Flock::lock(file, FlockArg::LockExclusiveNonblock) {
                Ok(lock) => {
                    records.extend(file::read(&lock));
                    files.push(lock);
                }
                Err((file, error)) => {
                    records.extend(file::read(&file));
                    is_held |= error == Errno::EWOULDBLOCK;
                }
            }
        }
        let of_this_boot = records.into_iter().filter(|record| record.boot == boot);
        let last = of_this_boot.max_by_key(|record| record.began).unwrap_or_default();
        let now = sys::uptime();
        if is_held {
            return Err(last.judge_holder(session::is_killed(Pid::from_raw(last.worker)), now));
        }
        let left = last.leader.into_iter().flat_map(|id| session::members(Pid::from_raw(id)));
        if let Some(busy) = last.judge_programs(&Vec::from_iter(left), now) {
            return Err(busy);
        }
        let lock = Self { files, record: RefCell::default() };
        lock.update(|record| {
            *record = Record {
                boot,
                worker: getpid().as_raw(),
                leader: None,
                began: now,
                due: Some(now.saturating_add(time_left)),
                tried_before: last.tried_in_vain(now),
            }
        });
        Ok(lock)
    }

    /// The longest time that a call before this one has had and run out of, since the last answer.
    pub(super) fn tried_in_vain(&self) -> Duration {
        self.record.borrow().tried_before
    }

    /// Makes later takers wait while a process of this session or group is stuck.
    pub(super) fn remember(&self, leader: Pid) {
        self.update(|record| record.leader = Some(leader.as_raw()));
    }

    pub(super) fn release(self, has_run_out: bool) {
        self.update(|record| record.due = has_run_out.then(sys::uptime));
    }

    fn update(&self, change: impl FnOnce(&mut Record)) {
        let record = &mut *self.record.borrow_mut();
        change(record);
        self.files.iter().for_each(|lock| file::write(lock, record));
    }
}
