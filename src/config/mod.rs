//! What the user asked for: from a file, from text, or as `key=value`.

mod argument;
mod file;
#[cfg(all(test, feature = "nvml"))]
mod manual_tests;
pub(crate) mod raw;
mod schema;
mod tables;
#[cfg(test)]
mod tests;
mod watch;

use std::path::Path;

pub(crate) use argument::split_assignment;
pub(crate) use schema::{CheckOptions, GateOptions, OnTimeout};
use serde::{Deserialize, Serialize};
pub(crate) use tables::unused_name;
use tables::{Table, Tables};
pub(crate) use watch::{WatchOptions, WatchPolicy};

use crate::config::raw::{ConfigError, Origin, Setting};
use crate::probe::{Kind, ProbeFactory};
use crate::worker::{self, ReadFile};

const MAX_FILE_MIB: u64 = 1;

/// A gate's settings and checks. The default has no checks but the automatic ones.
///
/// ```
/// use nodegate::Config;
///
/// let mut config = Config::from_toml("[rdma]\nports = 8")?;
/// config.set("timeout=90s")?;
///
/// let error = config.set("rdma.prots=4").unwrap_err();
/// assert!(error.to_string().ends_with(r#"did you mean "ports"?"#));
/// # Ok::<(), nodegate::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct Config {
    /// Kept so that further assignments can be applied.
    tables: Tables,
    /// The files that it was read from.
    pub(crate) sources: Vec<Source>,
    pub(crate) options: GateOptions,
    pub(crate) checks: Vec<CheckConfig>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Source {
    name: String,
    bytes: Vec<u8>,
}

/// One check's table, read.
#[derive(Debug, Clone)]
pub(crate) struct CheckConfig {
    pub(crate) name: String,
    pub(crate) kind: &'static Kind,
    pub(crate) options: CheckOptions,
    /// An error while the table lacks a key that it needs.
    pub(crate) probe: Result<ProbeFactory, ConfigError>,
}

impl Config {
    /// The file that [`load_default`](Self::load_default) reads: `/etc/nodegate/nodegate.toml`,
    /// unless `NODEGATE_SYSCONFDIR` named another folder than `/etc` at build time.
    pub fn default_path() -> std::path::PathBuf {
        Self::folder().join("nodegate.toml")
    }

    pub(crate) fn folder() -> std::path::PathBuf {
        Path::new(option_env!("NODEGATE_SYSCONFDIR").unwrap_or("/etc")).join("nodegate")
    }

    /// Reads the default file, if there is one.
    pub fn load_default() -> Result<Self, ConfigError> {
        let path = Self::default_path();
        // A link to nowhere is a fault, not an absent file.
        match worker::has_entry(&path) {
            Ok(false) => Ok(Self::default()),
            Ok(true) => Self::load(path),
            Err(no_answer) => Err(ConfigError::new(
                &Origin::File(path.display().to_string().into()),
                format!("cannot read the file: it {no_answer}"),
            )),
        }
    }

    /// Reads a TOML file of at most 1 MiB.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::load_with(path.as_ref(), |source| Self::from_sources(vec![source]))
    }

    /// The keys of `nodegate-health` alone, from a file that has a fault elsewhere.
    pub(crate) fn load_health_keys(path: &Path) -> Result<Self, ConfigError> {
        Self::load_with(path, |Source { name, bytes }| {
            let keys = ["health_program", "health_timeout"];
            Self::read(file::parse_only(&keys, &name.into(), &bytes)?)
        })
    }

    fn load_with(
        path: &Path,
        parse: impl FnOnce(Source) -> Result<Self, ConfigError>,
    ) -> Result<Self, ConfigError> {
        let name = path.display().to_string();
        let read =
            worker::run_once(ReadFile { path: path.to_owned(), max_mib: MAX_FILE_MIB }, path);
        let content =
            read.unwrap_or_else(|no_answer| Err(format!("it {no_answer}"))).map_err(|cause| {
                let origin = Origin::File(name.as_str().into());
                ConfigError::new(&origin, format!("cannot read the file: {cause}"))
            })?;
        let config = parse(Source { name, bytes: content.bytes })?;
        match config.first_program().zip(content.distrust) {
            Some((program, reason)) => Err(program.error(format!(
                "refusing to run a program as root from this file: {reason}; let only root write to it"
            ))),
            None => Ok(config),
        }
    }

    /// For files that have been read, and may name programs.
    pub(crate) fn from_sources(sources: Vec<Source>) -> Result<Self, ConfigError> {
        let tables = sources.first().map(|own| file::parse(&own.name.as_str().into(), &own.bytes));
        Ok(Self { sources, ..Self::read(tables.transpose()?.unwrap_or_default())? })
    }

    /// For a file that had settings a moment ago.
    pub(crate) fn refuse_if_blank(&self) -> Result<(), ConfigError> {
        match self.sources.first().filter(|own| own.bytes.trim_ascii().is_empty()) {
            Some(Source { name, .. }) => Err(ConfigError::new(
                &Origin::File(name.as_str().into()),
                "the file has become empty; if that is meant, remove it",
            )),
            None => Ok(()),
        }
    }

    fn first_program(&self) -> Option<&Setting> {
        let Tables { gate, checks } = &self.tables;
        let mut commands = checks.iter().filter_map(|check| check.settings.find("run"));
        gate.find("health_program").or(gate.find("slurmd_path")).or(commands.next())
    }

    /// Reads TOML text of at most 1 MiB.
    pub fn from_toml(text: &str) -> Result<Self, ConfigError> {
        let name = "<text>".into();
        if text.len() as u64 > MAX_FILE_MIB << 20 {
            let problem = format!("it is larger than the limit of {MAX_FILE_MIB} MiB");
            return Err(ConfigError::new(&Origin::File(name), problem));
        }
        Self::read(file::parse(&name, text.as_bytes())?)
    }

    /// Applies `key=value`, `kind.key=value` or `kind.name.key=value`.
    ///
    /// `kind.key` changes every check of that kind, and `kind.name.key` the one with that name.
    /// Either adds a check if there is none to change. After an error, nothing has changed.
    pub fn set(&mut self, assignment: &str) -> Result<(), ConfigError> {
        self.set_all([assignment])
    }

    /// Applies the assignments of one command line, as [`set`](Self::set) does. Giving one key of
    /// a check two values is an error here, since two checks were probably meant.
    pub fn set_all(
        &mut self,
        assignments: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<(), ConfigError> {
        let mut tables = self.tables.clone();
        argument::apply(&mut tables, assignments)?;
        let read = Self::read(tables)?;
        *self = Self { sources: std::mem::take(&mut self.sources), ..read };
        Ok(())
    }

    pub(crate) fn sets_timeout(&self) -> bool {
        self.tables.gate.find("timeout").is_some()
    }

    /// Finds every fault but a missing key, which a later assignment may still supply.
    fn read(tables: Tables) -> Result<Self, ConfigError> {
        let options = GateOptions::read(&tables.gate)?;
        let mut checks: Vec<CheckConfig> = Vec::new();
        for (name, table) in tables.named_checks() {
            let check = CheckConfig::read(name, table)?;
            if let Some(setting) = table.settings.find("name")
                && checks.iter().any(|other| other.name == check.name)
            {
                return Err(setting.error("another check has this name; give each its own"));
            }
            checks.push(check);
        }
        Ok(Self { tables, sources: Vec::new(), options, checks })
    }

    /// The same with only the checks of one kind, all required, and at least one of them.
    pub(crate) fn only_of_kind(&self, kind: &'static Kind) -> Result<Self, ConfigError> {
        let mut config = self.clone();
        config.checks.retain(|check| check.kind.name == kind.name);
        if config.checks.is_empty() {
            let table = Table::new(kind, Origin::Argument(kind.name.to_owned()));
            config.checks.push(CheckConfig::read(kind.name.to_owned(), &table)?);
        }
        config.checks.iter_mut().for_each(|check| check.options.required = true);
        config.options.only = None;
        Ok(config)
    }
}

impl CheckConfig {
    fn read(name: String, table: &Table) -> Result<Self, ConfigError> {
        let Table { kind, settings, origin } = table;
        let (options, probe) = (CheckOptions::read(table)?, (kind.build)(settings)?);
        let needed = kind.needs_one_of;
        let is_whole = needed.is_empty() || needed.iter().any(|key| settings.find(key).is_some());
        let probe = is_whole.then_some(probe).ok_or_else(|| {
            let keys = needed.join(" or ");
            ConfigError::new(origin, format!("{} has nothing to check; add {keys}", kind.name))
        });
        Ok(Self { name, kind, options, probe })
    }
}
