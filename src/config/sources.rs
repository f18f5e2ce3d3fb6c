//! The files that a configuration is read from.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::settings::{ConfigError, Origin};
use crate::worker::{Entries, ListFolder, OneOffRunner, ReadFile};

pub(super) const MAX_FILE_MIB: u64 = 1;
const MAX_FILES: usize = 256;
pub(super) const MAIN_FILE: &str = "nodegate.toml";
const FOLDER: &str = "conf.d";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Source {
    pub(crate) name: String,
    pub(crate) bytes: Vec<u8>,
    /// Why root must not run a program that the file names.
    pub(crate) distrust: Option<String>,
}

/// In the order in which they apply.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Sources {
    pub(crate) files: Vec<Source>,
    pub(crate) warnings: Vec<String>,
}

impl Source {
    pub(crate) fn is_blank(&self) -> bool {
        self.bytes.trim_ascii().is_empty()
    }
}

/// What `new` lacks of `old`, if that looks more like an accident than an edit.
pub(crate) fn loss(old: &[Source], new: &[Source]) -> Option<String> {
    old.iter().filter(|file| !file.is_blank()).find_map(|Source { name, .. }| {
        let problem = match new.iter().find(|file| file.name == *name) {
            Some(file) if file.is_blank() => "become empty; if that is meant, put a comment in it",
            None if new.is_empty() => "gone; if that is meant, leave one with only a comment",
            _ => return None,
        };
        Some(format!("{name}: the file has {problem}"))
    })
}

pub(crate) const DISABLED: &str = "the file `disable` exists";

/// The file with which an operator has turned nodegate off, if there is one.
pub(crate) fn disabling_file() -> Option<PathBuf> {
    // The documented path always works, whatever folder a build reads its config from.
    let mut paths = vec![super::Config::folder().join("disable"), "/etc/nodegate/disable".into()];
    paths.dedup();
    paths.into_iter().find(|path| crate::worker::is_present(path))
}

fn fault(path: &Path, problem: impl Into<String>) -> ConfigError {
    ConfigError::new(&Origin::File(path.display().to_string().into()), problem)
}

pub(super) struct Reader(OneOffRunner);

impl Reader {
    pub(super) fn new() -> Self {
        Self(OneOffRunner::new())
    }

    /// nodegate.toml and then conf.d, as far as they exist.
    pub(super) fn default(&self, folder: &Path) -> Result<Sources, ConfigError> {
        let (main, extra) = (folder.join(MAIN_FILE), folder.join(FOLDER));
        let mut sources = Sources::default();
        // A link to nowhere is a fault, not an absent file.
        if self.list(&main)? != Entries::Absent {
            sources.files.push(self.file(&main)?);
        }
        match self.list(&extra)? {
            Entries::Absent => Ok(sources),
            Entries::Names(names) => self.add_files(&extra, names, sources),
            Entries::NoFolder(cause) => {
                Err(fault(&extra, format!("cannot read the folder: {cause}")))
            }
        }
    }

    /// A file alone, a folder like the default one, or a folder like conf.d.
    pub(super) fn named(&self, path: &Path) -> Result<Sources, ConfigError> {
        match self.list(path)? {
            Entries::Names(names) if names.iter().any(|own| own == MAIN_FILE || own == FOLDER) => {
                self.default(path)
            }
            Entries::Names(names) => match self.add_files(path, names, Sources::default())? {
                // The wrong folder was named, or all its files are misnamed.
                own if own.files.is_empty() && !own.warnings.is_empty() => {
                    Err(fault(path, "it is a directory in which no name ends in .toml"))
                }
                own => Ok(own),
            },
            Entries::Absent | Entries::NoFolder(_) => {
                Ok(Sources { files: vec![self.file(path)?], warnings: Vec::new() })
            }
        }
    }

    fn add_files(
        &self,
        folder: &Path,
        names: Vec<String>,
        mut sources: Sources,
    ) -> Result<Sources, ConfigError> {
        // Editors and Kubernetes keep hidden files there.
        let paths: Vec<PathBuf> =
            names.iter().filter(|own| !own.starts_with('.')).map(|own| folder.join(own)).collect();
        for path in paths {
            match path.extension().unwrap_or_default().to_string_lossy().as_ref() {
                "toml" if sources.files.len() == MAX_FILES => {
                    return Err(fault(
                        folder,
                        format!("there are more files than the limit of {MAX_FILES}"),
                    ));
                }
                "toml" => sources.files.push(self.file(&path)?),
                ending if ["toml", "conf", "tml", "txt", ""].contains(&&*ending.to_lowercase()) => {
                    sources.warnings.push(format!(
                        "{} is not read, since its name does not end in .toml",
                        path.display()
                    ));
                }
                // A backup, or a file that was turned off on purpose.
                _ => {}
            }
        }
        Ok(sources)
    }

    fn list(&self, path: &Path) -> Result<Entries, ConfigError> {
        let entries = self.0.run(ListFolder(path.to_owned()), [path]);
        entries.map_err(|no_answer| fault(path, format!("cannot read the file: it {no_answer}")))
    }

    fn file(&self, path: &Path) -> Result<Source, ConfigError> {
        let read = self.0.run(ReadFile { path: path.to_owned(), max_mib: MAX_FILE_MIB }, [path]);
        let content = (read.unwrap_or_else(|no_answer| Err(format!("it {no_answer}"))))
            .map_err(|cause| fault(path, format!("cannot read the file: {cause}")))?;
        Ok(Source {
            name: path.display().to_string(),
            bytes: content.bytes,
            distrust: content.distrust,
        })
    }
}
