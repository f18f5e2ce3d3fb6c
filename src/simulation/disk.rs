//! A node's files, locks and processes, in memory.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use crate::store::{Disk, Lock, Process, Store};
use crate::sys::machine::MachineId;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Room {
    #[default]
    Free,
    Full,
    ReadOnly,
}

#[derive(Default)]
pub(super) struct Machine {
    files: RefCell<BTreeMap<PathBuf, Vec<u8>>>,
    /// The folders that exist, each with whether it is locked.
    folders: RefCell<BTreeMap<PathBuf, bool>>,
    running: RefCell<BTreeSet<u32>>,
    last_pid: Cell<u32>,
    boots: Cell<u32>,
    pub(super) uptime: Cell<Duration>,
    pub(super) booted_at: Cell<Duration>,
    pub(super) run: Cell<Room>,
    pub(super) var: Cell<Room>,
    /// Whether nothing can be opened, for lack of descriptors.
    pub(super) is_exhausted: Cell<bool>,
}

impl Machine {
    /// The store of a new process, which runs until that is dropped.
    pub(super) fn spawn(self: &Rc<Self>) -> Store {
        let pid = self.last_pid.get() + 1;
        self.last_pid.set(pid);
        self.running.borrow_mut().insert(pid);
        Store::on(Rc::new(View { machine: self.clone(), pid }))
    }

    pub(super) fn reboot(&self) {
        self.boots.set(self.boots.get() + 1);
        self.empty_run();
        self.folders.borrow_mut().retain(|path, _| !path.starts_with("/run"));
    }

    pub(super) fn empty_run(&self) {
        self.files.borrow_mut().retain(|path, _| !path.starts_with("/run"));
    }

    pub(super) fn empty_var(&self) {
        self.files.borrow_mut().retain(|path, _| !path.starts_with("/var"));
    }

    pub(super) fn text(&self, path: &str) -> String {
        let files = self.files.borrow();
        String::from_utf8_lossy(files.get(Path::new(path)).map_or(&[][..], Vec::as_slice)).into()
    }

    pub(super) fn put(&self, path: &str, text: &str) {
        self.files.borrow_mut().insert(path.into(), text.into());
    }

    pub(super) fn can_save(&self) -> bool {
        !self.is_exhausted.get() && (self.run.get() == Room::Free || self.var.get() == Room::Free)
    }

    fn room(&self, path: &Path) -> io::Result<Room> {
        match self.is_exhausted.get() {
            true => Err(io::Error::from_raw_os_error(libc::EMFILE)),
            false if path.starts_with("/run") => Ok(self.run.get()),
            false => Ok(self.var.get()),
        }
    }
}

struct View {
    machine: Rc<Machine>,
    pid: u32,
}

impl Drop for View {
    fn drop(&mut self) {
        self.machine.running.borrow_mut().remove(&self.pid);
    }
}

struct Locked(Rc<Machine>, PathBuf);

impl Drop for Locked {
    fn drop(&mut self) {
        self.0.folders.borrow_mut().get_mut(&self.1).into_iter().for_each(|held| *held = false);
    }
}

impl Disk for View {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.machine.room(path)?;
        self.machine.files.borrow().get(path).cloned().ok_or(io::ErrorKind::NotFound.into())
    }

    fn replace(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        match self.machine.room(path)? {
            Room::Free => drop(self.machine.files.borrow_mut().insert(path.into(), content.into())),
            Room::Full => return Err(io::Error::from_raw_os_error(libc::ENOSPC)),
            Room::ReadOnly => return Err(io::Error::from_raw_os_error(libc::EROFS)),
        }
        Ok(())
    }

    fn replace_durably(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        self.replace(path, content)
    }

    fn remove(&self, path: &Path) {
        if self.machine.room(path).is_ok_and(|room| room != Room::ReadOnly) {
            self.machine.files.borrow_mut().remove(path);
        }
    }

    fn lock(&self, folder: &Path, _: Duration) -> io::Result<Option<Lock>> {
        let (room, mut folders) = (self.machine.room(folder)?, self.machine.folders.borrow_mut());
        match folders.get(folder) {
            Some(true) => return Ok(None),
            None if room == Room::ReadOnly => {
                return Err(io::Error::from_raw_os_error(libc::EROFS));
            }
            Some(false) | None => folders.insert(folder.into(), true),
        };
        Ok(Some(Box::new(Locked(self.machine.clone(), folder.into()))))
    }

    fn is_local(&self, _: &Path) -> bool {
        true
    }

    fn machine(&self) -> MachineId {
        MachineId::default()
    }

    fn boot_id(&self) -> io::Result<String> {
        Ok(self.machine.boots.get().to_string())
    }

    fn uptime(&self) -> Duration {
        self.machine.uptime.get()
    }

    fn booted_at(&self) -> Duration {
        self.machine.booted_at.get()
    }

    fn this_process(&self) -> Process {
        Process { pid: self.pid, started: None }
    }

    fn is_running(&self, process: Process) -> bool {
        self.machine.running.borrow().contains(&process.pid)
    }
}
