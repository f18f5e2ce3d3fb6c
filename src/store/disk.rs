//! The files and locks that the store is made of.

use std::any::Any;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};

use super::Process;
use crate::sys;
use crate::sys::machine::MachineId;

const MAX_MIB: u64 = 16;
const LOCK_POLL: Duration = Duration::from_millis(1);

/// Held until it is dropped, or its process ends.
pub(crate) type Lock = Box<dyn Any>;

/// The simulation has one of its own.
pub(crate) trait Disk {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;
    /// A reader sees the old content or the new, never a part.
    fn replace(&self, path: &Path, content: &[u8]) -> io::Result<()>;
    /// The same for a file that is closed to other users, and is whole after a power cut.
    fn replace_durably(&self, path: &Path, content: &[u8]) -> io::Result<()>;
    fn remove(&self, path: &Path);
    /// Makes a folder that is closed to other users, and locks it. `None` if another process has it
    /// for longer than `patience`.
    fn lock(&self, folder: &Path, patience: Duration) -> io::Result<Option<Lock>>;
    /// Whether a path can be used without asking a server.
    fn is_local(&self, path: &Path) -> bool;
    fn machine(&self) -> MachineId;
    fn boot_id(&self) -> io::Result<String>;
    fn uptime(&self) -> Duration;
    /// Unix time.
    fn booted_at(&self) -> Duration;
    fn this_process(&self) -> Process;
    fn is_running(&self, process: Process) -> bool;
}

pub(super) struct RealDisk;

impl Disk for RealDisk {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        sys::read_bounded(path, MAX_MIB)
    }

    fn replace(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        sys::create_folder(&path.with_file_name(""))?;
        sys::replace_file(path, content)
    }

    fn replace_durably(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        sys::create_folder(&path.with_file_name(""))?;
        sys::replace_file_durably(path, content)
    }

    fn remove(&self, path: &Path) {
        // The later of two files counts in any case.
        let _ = fs::remove_file(path);
    }

    fn lock(&self, folder: &Path, patience: Duration) -> io::Result<Option<Lock>> {
        let mut file = File::open(folder).or_else(|_| {
            sys::create_folder(&folder.with_file_name(""))?;
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            File::open(folder)
        })?;
        let began = Instant::now();
        loop {
            file = match Flock::lock(file, FlockArg::LockExclusiveNonblock) {
                Ok(lock) => return Ok(Some(Box::new(lock))),
                Err((file, Errno::EWOULDBLOCK)) if began.elapsed() < patience => file,
                Err((_, Errno::EWOULDBLOCK)) => return Ok(None),
                Err((_, error)) => return Err(error.into()),
            };
            std::thread::sleep(LOCK_POLL);
        }
    }

    fn is_local(&self, path: &Path) -> bool {
        sys::locality::is_local(path)
    }

    fn machine(&self) -> MachineId {
        MachineId::read()
    }

    fn boot_id(&self) -> io::Result<String> {
        Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim_end().to_owned())
    }

    fn uptime(&self) -> Duration {
        sys::uptime()
    }

    fn booted_at(&self) -> Duration {
        sys::booted_at()
    }

    fn this_process(&self) -> Process {
        let pid = std::process::id();
        Process { pid, started: sys::start_ticks(pid) }
    }

    fn is_running(&self, Process { pid, started }: Process) -> bool {
        let id = nix::unistd::Pid::from_raw(pid.cast_signed());
        // With hidepid, another user cannot read when it started.
        nix::unistd::getpgid(Some(id)) != Err(Errno::ESRCH)
            && started.zip(sys::start_ticks(pid)).is_none_or(|(then, now)| then.abs_diff(now) <= 1)
    }
}
