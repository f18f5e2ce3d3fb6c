//! The only writer of nodegate's state, and of the status and the metrics that show it.
//!
//! Each change is made under a lock, to the latest state. If no file can be written, the process
//! goes on from memory and tries again.

mod config_copy;
mod disk;
mod file;
mod lasting;
pub(crate) mod marker;
mod memory;
mod metrics;
mod past;
mod state;
mod status;
#[cfg(test)]
mod tests;
mod timeline;
mod upgrade;
mod watch_status;

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

pub(crate) use disk::{Disk, Lock};
use file::Stored;
#[cfg(any(test, fuzzing))]
pub(crate) use file::fuzz;
#[cfg(any(test, fuzzing))]
pub(crate) use lasting::fuzz_lasting;
use memory::Memory;
pub(crate) use memory::Recall;
pub use past::{Incident, IncidentKind};
pub(crate) use state::{HoldState, Process, ShownEvents, State, WatchState};
pub use status::HoldStatus;

use crate::text;

/// The second is used only while the first cannot be, and only if it is local.
const FOLDERS: [&str; 2] = ["/run/nodegate", "/var/lib/nodegate/run"];
const STATUS: &str = "status.json";
const METRICS: &str = "/run/nodegate/nodegate.prom";
/// Closed to other users, who must neither take a lock nor read the configuration.
const STATE_LOCK: &str = "state";
const WATCH_LOCK: &str = "watch";
const RECOVERY_LOCK: &str = "recovery";
/// A change takes far less. A process that was stopped in one must not stop the others.
const LOCK_PATIENCE: Duration = Duration::from_millis(500);

pub(crate) struct Store {
    disk: Rc<dyn Disk>,
    state: State,
    /// What was last read or written.
    saved: State,
    /// The content of each folder's file then.
    seen: [Option<Vec<u8>>; 2],
    /// Whether the files have ever been read. Until then nothing is known, not even that.
    is_read: bool,
    /// Whether the files lack what `saved` has.
    is_lost: bool,
    boot_id: Option<String>,
    /// `None` until it has been needed.
    memory: Option<Memory>,
    /// `None` for the default.
    pub(crate) metrics_file: Option<PathBuf>,
    /// What went wrong with the last reading or writing.
    trouble: Option<String>,
    metrics_trouble: Option<String>,
    warned_of: Vec<String>,
}

impl Store {
    pub(crate) fn open() -> Self {
        Self::on(Rc::new(disk::RealDisk))
    }

    pub(crate) fn on(disk: Rc<dyn Disk>) -> Self {
        let mut store = Self {
            disk,
            state: State::default(),
            saved: State::default(),
            seen: [None, None],
            is_read: false,
            is_lost: false,
            boot_id: None,
            memory: None,
            metrics_file: None,
            trouble: None,
            metrics_trouble: None,
            warned_of: Vec::new(),
        };
        store.refresh();
        store
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    pub(crate) fn now(&self) -> Duration {
        self.disk.uptime()
    }

    /// Unix time.
    pub(crate) fn booted_at(&self) -> Duration {
        self.disk.booted_at()
    }

    pub(crate) fn this_process(&self) -> Process {
        self.disk.this_process()
    }

    pub(crate) fn is_read(&self) -> bool {
        self.is_read
    }

    /// Whether another process would find all that this one knows.
    pub(crate) fn is_saved(&self) -> bool {
        !self.is_lost && self.state == self.saved
    }

    /// The troubles that have not been given out before.
    pub(crate) fn new_warnings(&mut self) -> Vec<String> {
        let present: Vec<_> = self.trouble.iter().chain(&self.metrics_trouble).cloned().collect();
        let old = std::mem::replace(&mut self.warned_of, present.clone());
        present.into_iter().filter(|line| !old.contains(line)).collect()
    }

    fn folders(&self) -> impl Iterator<Item = (usize, &'static Path)> + use<'_> {
        let folders = FOLDERS.iter().map(Path::new).enumerate();
        folders.filter(|(index, folder)| *index == 0 || self.disk.is_local(folder))
    }

    /// Takes in what other processes have written.
    pub(crate) fn refresh(&mut self) {
        if let Err(error) = self.load() {
            self.trouble =
                Some(format!("cannot read {}/{STATUS}: {}", FOLDERS[0], text::cause(&error)));
        }
    }

    fn load(&mut self) -> io::Result<()> {
        if self.boot_id.is_none() {
            self.boot_id = Some(self.disk.boot_id()?);
        }
        let mut found = [None, None];
        for (index, folder) in self.folders() {
            found[index] = match self.disk.read(&folder.join(STATUS)) {
                Err(error) if is_absent(&error) => None,
                read => Some(read?),
            };
        }
        self.is_read = true;
        let result = if found == self.seen { Ok(()) } else { self.take(&found) };
        self.seen = found;
        self.recall();
        self.recall_past();
        // A hold that is killed writes nothing.
        if let Some(hold) = self.state.hold.as_mut().filter(|hold| hold.is_running) {
            hold.is_running = self.disk.is_running(hold.process);
        }
        result
    }

    fn take(&mut self, files: &[Option<Vec<u8>>; 2]) -> io::Result<()> {
        let (read, damaged): (Vec<_>, Vec<_>) =
            files.iter().flatten().map(|json| Stored::parse(json)).partition(Result::is_ok);
        let of_this_boot =
            read.into_iter().flatten().filter(|file| Some(&file.boot_id) == self.boot_id.as_ref());
        let Some(Stored { state, .. }) = of_this_boot.max_by_key(|file| file.written) else {
            self.is_lost = self.saved != State::default();
            return damaged.into_iter().try_for_each(|result| result.map(drop));
        };
        // What could not be saved is still the latest, unless a hold has begun since.
        if self.state == self.saved || state.hold != self.saved.hold {
            self.state.clone_from(&state);
        } else {
            self.state.history.readings.add_reasons_of(&state.history.readings);
        }
        (self.saved, self.is_lost) = (state, false);
        Ok(())
    }

    /// Makes a change to the latest state, and writes the result if it differs.
    pub(crate) fn update<T>(&mut self, change: impl FnOnce(&mut State) -> T) -> T {
        let lock = self.lock(STATE_LOCK, LOCK_PATIENCE);
        self.refresh();
        let result = change(&mut self.state);
        self.note_incidents();
        if !self.is_saved() && self.is_read {
            self.trouble = match lock {
                Ok(Some(_lock)) => self.write().err(),
                Ok(None) => Some(format!(
                    "cannot write {}/{STATUS}: another process has it locked",
                    FOLDERS[0]
                )),
                Err(error) => Some(cannot_write(&Path::new(FOLDERS[0]).join(STATUS), &error)),
            };
        }
        result
    }

    fn write(&mut self) -> Result<(), String> {
        let (now, booted_at) = (self.disk.uptime(), self.disk.booted_at());
        self.state.watch.iter_mut().for_each(|watch| watch.updated = now);
        let status =
            HoldStatus::of(&self.state, self.boot_id.clone().unwrap_or_default(), booted_at);
        if self.state.is_shown() {
            self.metrics_trouble = self.write_metrics(&status.metrics(booted_at, now)).err();
        }
        self.remember();
        self.remember_past();
        let json = file::text(&status, &self.state, now).map_err(|error| error.to_string())?;
        let index = self.replace(STATUS, &json)?;
        if index == 0 && self.seen[1].take().is_some() {
            self.disk.remove(&Path::new(FOLDERS[1]).join(STATUS));
        }
        self.seen[index] = Some(json);
        self.saved.clone_from(&self.state);
        self.is_lost = false;
        Ok(())
    }

    fn write_metrics(&self, metrics: &str) -> Result<(), String> {
        if let Some(path) = self.metrics_file.as_ref().filter(|path| !self.disk.is_local(path)) {
            let path = path.display();
            return Err(format!("not writing {path}, since a mount that is not local could hang"));
        }
        let path = self.metrics_file.as_deref().unwrap_or(Path::new(METRICS));
        self.disk.replace(path, metrics.as_bytes()).map_err(|error| cannot_write(path, &error))
    }

    /// Tries each folder in turn. Gives the first one's error if none will do.
    fn in_any_folder<T>(
        &self,
        name: &str,
        action: impl Fn(&Path) -> io::Result<T>,
    ) -> io::Result<(usize, T)> {
        let mut results =
            self.folders().map(|(index, folder)| Ok((index, action(&folder.join(name))?)));
        let first = results.next().expect("the first folder is always tried");
        first.or_else(|error| results.find(Result::is_ok).unwrap_or(Err(error)))
    }

    /// Gives the folder that took it.
    fn replace(&self, name: &str, content: &[u8]) -> Result<usize, String> {
        let written = self.in_any_folder(name, |path| self.disk.replace(path, content));
        written
            .map(|(index, ())| index)
            .map_err(|error| cannot_write(&Path::new(FOLDERS[0]).join(name), &error))
    }

    fn lock(&self, name: &str, patience: Duration) -> io::Result<Option<Lock>> {
        Ok(self.in_any_folder(name, |folder| self.disk.lock(folder, patience))?.1)
    }

    /// `None` while another process watches the node.
    pub(crate) fn lock_watch(&self) -> io::Result<Option<Lock>> {
        self.lock(WATCH_LOCK, Duration::ZERO)
    }

    /// `None` if another process that a hook has left is returning the node, and goes on doing so.
    pub(crate) fn lock_recovery(&self, patience: Duration) -> io::Result<Option<Lock>> {
        self.lock(RECOVERY_LOCK, patience)
    }

    /// `None` if neither a hold nor a watch has anything to show.
    pub(crate) fn status(&self) -> Result<Option<HoldStatus>, String> {
        if let Some(trouble) = self.trouble.clone().filter(|_| !self.state.is_shown()) {
            return Err(trouble);
        }
        let mut state = self.state.clone();
        // The file is written only when something changes.
        if let Some(hold) = state.hold.as_mut().filter(|hold| hold.is_running) {
            hold.elapsed += self.now().saturating_sub(hold.updated);
            hold.updated = self.now();
        }
        let boot_id = self.boot_id.clone().unwrap_or_default();
        Ok(state.is_shown().then(|| HoldStatus::of(&state, boot_id, self.disk.booted_at())))
    }
}

/// Makes a folder that is closed to other users, and locks it. `None` while another process has it.
pub(crate) fn lock_folder(folder: &Path) -> io::Result<Option<Lock>> {
    disk::RealDisk.lock(folder, Duration::ZERO)
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {}", path.display(), text::cause(error))
}
