//! The files that a configuration is read from.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use crate::settings::{ConfigError, Origin};
use crate::sys::locality;
use crate::worker::{Entries, ListFolder, OneOffRunner, ReadFile, Task};

pub(super) const MAX_FILE_MIB: u64 = 1;
const MAX_FILES: usize = 256;
pub(super) const MAIN_FILE: &str = "nodegate.toml";
const FOLDER: &str = "conf.d";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Source {
    pub(crate) name: String,
    pub(crate) bytes: Vec<u8>,
    /// Why root must not run a program that the file names.
    pub(crate) distrust: Option<String>,
    /// Why there are no bytes. Such a source may be a folder.
    pub(crate) unread: Option<ConfigError>,
}

/// In the order in which they apply.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Sources {
    pub(crate) files: Vec<Source>,
    pub(crate) warnings: Vec<String>,
    /// The fault of a path that was asked for, and has no files.
    pub(crate) absent: Option<ConfigError>,
}

impl Source {
    pub(crate) fn new(name: &str, bytes: impl Into<Vec<u8>>) -> Self {
        Self { name: name.to_owned(), bytes: bytes.into(), distrust: None, unread: None }
    }

    pub(super) fn unread(path: &Path, error: ConfigError) -> Self {
        Self { unread: Some(error), ..Self::new(&path.display().to_string(), []) }
    }

    pub(crate) fn is_main(&self) -> bool {
        let path = Path::new(&self.name);
        path.ends_with(MAIN_FILE) && !path.with_file_name("").ends_with(FOLDER)
    }
}

impl Sources {
    /// The first fault that keeps a file from being read at all.
    pub(crate) fn unread(&self) -> Option<&ConfigError> {
        self.absent.as_ref().or_else(|| self.files.iter().find_map(|file| file.unread.as_ref()))
    }

    fn of(file: Source) -> Self {
        Self { files: vec![file], ..Self::default() }
    }
}

pub(crate) const DISABLED: &str = "the file `disable` exists";

/// The file with which an operator has turned nodegate off, if there is one.
pub(crate) fn disabling_file() -> Option<PathBuf> {
    // The documented path always works, whatever folder a build reads its config from.
    let mut paths = vec![super::Config::folder().join("disable"), "/etc/nodegate/disable".into()];
    paths.dedup();
    paths.into_iter().find(|path| crate::worker::is_present(path))
}

pub(super) fn fault(path: &Path, problem: impl Into<String>) -> ConfigError {
    ConfigError::new(&Origin::File(path.display().to_string().into()), problem)
}

fn unreadable(path: &Path, cause: &str) -> ConfigError {
    fault(path, format!("cannot read the file: {cause}"))
}

/// Whether a file was probably meant to be read. Others are backups, or were turned off on purpose.
fn looks_meant(name: &str) -> bool {
    let ending = Path::new(name).extension().unwrap_or_default().to_string_lossy().to_lowercase();
    ["toml", "conf", "cfg", "tml", "txt", ""].contains(&&*ending)
}

/// For the folder that has nodegate.toml. A site may keep its programs and notes there, too.
fn is_misplaced(name: &str) -> bool {
    let lower = name.to_lowercase();
    let is_config =
        lower.starts_with("nodegate.") || lower == "nodegate" || lower.contains(".toml");
    !name.starts_with('.') && name != MAIN_FILE && is_config && looks_meant(name)
}

pub(super) struct Reader {
    runner: OneOffRunner,
    /// Each further file on a server that is silent would take as long again.
    has_waited_in_vain: Cell<bool>,
}

impl Reader {
    pub(super) fn new() -> Self {
        Self { runner: OneOffRunner::new(), has_waited_in_vain: Cell::new(false) }
    }

    /// nodegate.toml and then conf.d, as far as they exist.
    pub(super) fn default(&self, folder: &Path) -> Sources {
        let (main, extra) = (folder.join(MAIN_FILE), folder.join(FOLDER));
        let mut sources = Sources::default();
        match self.list(folder) {
            Err(cause) => return Sources::of(Source::unread(folder, unreadable(&main, &cause))),
            Ok(Entries::Absent) => return sources,
            Ok(Entries::NoFolder(_)) => {}
            Ok(Entries::Names(names)) => {
                sources.warnings.extend(names.iter().filter(|name| is_misplaced(name)).map(
                    |name| {
                        let path = folder.join(name);
                        format!(
                            "{} is not read; name it {MAIN_FILE}, or {FOLDER}/NAME.toml",
                            path.display()
                        )
                    },
                ));
            }
        }
        match self.list(&main) {
            Ok(Entries::Absent) => {}
            // A link to nowhere is a fault, not an absent file.
            Ok(_) => sources.files.push(self.file(&main)),
            Err(cause) => sources.files.push(Source::unread(&main, unreadable(&main, &cause))),
        }
        match self.list(&extra) {
            Ok(Entries::Absent) => {}
            Ok(Entries::Names(names)) => self.add_files(&extra, &names, &mut sources),
            Ok(Entries::NoFolder(cause)) | Err(cause) => {
                let error = fault(&extra, format!("cannot read the folder: {cause}"));
                sources.files.push(Source::unread(&extra, error));
            }
        }
        sources
    }

    /// A file alone, a folder like the default one, or a folder like conf.d.
    pub(super) fn named(&self, path: &Path) -> Sources {
        let mut sources = Sources::default();
        match self.list(path) {
            Ok(Entries::Names(names))
                if names.iter().any(|name| name == MAIN_FILE || name == FOLDER) =>
            {
                return self.default(path);
            }
            Ok(Entries::Names(names)) => {
                self.add_files(path, &names, &mut sources);
                // The wrong folder was named, or all its files are misnamed.
                if sources.files.is_empty() && !sources.warnings.is_empty() {
                    let problem = "it is a directory in which no name ends in .toml";
                    sources.absent = Some(fault(path, problem));
                }
            }
            Ok(Entries::Absent) => {
                sources.absent = Some(unreadable(path, "no such file or directory"));
            }
            Ok(Entries::NoFolder(_)) => sources.files.push(self.file(path)),
            Err(cause) => sources.files.push(Source::unread(path, unreadable(path, &cause))),
        }
        sources
    }

    fn add_files(&self, folder: &Path, names: &[String], sources: &mut Sources) {
        // Editors and Kubernetes keep hidden files there.
        for name in names.iter().filter(|name| !name.starts_with('.') && looks_meant(name)) {
            let path = folder.join(name);
            if !name.ends_with(".toml") {
                let path = path.display();
                sources
                    .warnings
                    .push(format!("{path} is not read, since its name does not end in .toml"));
            } else if sources.files.len() < MAX_FILES {
                sources.files.push(self.file(&path));
            } else {
                let problem = format!("there are more files than the limit of {MAX_FILES}");
                return sources.files.push(Source::unread(folder, fault(&path, problem)));
            }
        }
    }

    /// The error is the cause.
    fn run<T: Task>(&self, task: T, path: &Path) -> Result<T::Output, String> {
        if self.has_waited_in_vain.get() && !locality::is_local(path) {
            return Err("it is not local, and another such file did not answer".to_owned());
        }
        self.runner.run(task, [path]).map_err(|no_answer| {
            self.has_waited_in_vain.set(true);
            format!("it {no_answer}")
        })
    }

    fn list(&self, path: &Path) -> Result<Entries, String> {
        self.run(ListFolder(path.to_owned()), path)
    }

    fn file(&self, path: &Path) -> Source {
        let read = self.run(ReadFile { path: path.to_owned(), max_mib: MAX_FILE_MIB }, path);
        match read.and_then(|read| read) {
            Ok(content) => Source {
                distrust: content.distrust,
                ..Source::new(&path.display().to_string(), content.bytes)
            },
            Err(cause) => Source::unread(path, unreadable(path, &cause)),
        }
    }
}
