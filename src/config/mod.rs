//! What the user asked for: from a file, from text, or as `key=value`.

mod argument;
mod copies;
mod custom;
#[cfg(test)]
mod damage_tests;
mod file;
mod in_force;
mod invocation;
mod lenient;
#[cfg(test)]
mod lenient_tests;
#[cfg(all(test, feature = "nvml"))]
mod manual_tests;
mod overrides;
mod pieces;
mod salvage;
mod schema;
mod selection;
mod sources;
mod tables;
#[cfg(test)]
mod tests;
mod watch;

use std::path::Path;
use std::sync::Arc;

pub(crate) use argument::split_assignment;
pub(crate) use copies::{Copies, FileCopy};
pub(crate) use in_force::{Effect, Fault};
pub(crate) use invocation::Invocation;
pub(crate) use lenient::Lenient;
use overrides::Override;
pub(crate) use schema::{CheckOptions, GATE_DEFAULTS, GateOptions, OnTimeout};
pub(crate) use selection::Selection;
pub(crate) use sources::{DISABLED, Source, Sources, disabling_file};
use sources::{MAIN_FILE, MAX_FILE_MIB, Reader};
pub(crate) use tables::unused_name;
use tables::{Table, Tables};
pub(crate) use watch::{CheckWatch, MAX_COUNT, MAX_REBOOTS, WatchOptions, WatchPolicy};

use crate::custom::CustomCheck;
use crate::probe::{Kind, ProbeFactory};
use crate::settings::{ConfigError, Origin, Settings};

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
    /// The text that it was read from: of each file, or of the copy that stands in for it.
    pub(crate) sources: Arc<[FileCopy]>,
    /// The keys of the gate that are in force, as they were written.
    pub(crate) gate: Settings,
    pub(crate) options: GateOptions,
    pub(crate) checks: Vec<CheckConfig>,
    pub(crate) overrides: Vec<Override>,
    /// Whether it comes from the default files, and so speaks for the whole node.
    pub(crate) is_the_nodes: bool,
    /// About the folders that it was read from.
    source_warnings: Vec<String>,
    /// What is broken in the files or arguments, and so is not in force. One line each.
    pub(crate) faults: Vec<String>,
    /// Whether a table may be missing for those, and not because an edit has taken it out.
    pub(crate) has_lost_table: bool,
    /// Whether a copy stands in for a file that has gone or become empty.
    pub(crate) has_lost_file: bool,
}

/// One check's table, read.
#[derive(Debug, Clone)]
pub(crate) struct CheckConfig {
    pub(crate) name: String,
    pub(crate) kind: &'static Kind,
    pub(crate) origin: Origin,
    pub(crate) settings: Settings,
    pub(crate) options: CheckOptions,
    /// An error while the table lacks a key that it needs.
    pub(crate) probe: Result<ProbeFactory, ConfigError>,
}

impl Config {
    /// The first file that [`load_default`](Self::load_default) reads: `/etc/nodegate/nodegate.toml`,
    /// unless `NODEGATE_SYSCONFDIR` named another folder than `/etc` at build time.
    pub fn default_path() -> std::path::PathBuf {
        Self::folder().join(MAIN_FILE)
    }

    pub(crate) fn folder() -> std::path::PathBuf {
        Path::new(option_env!("NODEGATE_SYSCONFDIR").unwrap_or("/etc")).join("nodegate")
    }

    /// Reads the default file, and then `conf.d/*.toml` beside it in order of name, as far as they
    /// exist.
    pub fn load_default() -> Result<Self, ConfigError> {
        Self::load_from(None)
    }

    /// Reads a TOML file of at most 1 MiB, or a folder. That may be laid out as the default one, or
    /// have only `*.toml` files.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::load_from(Some(path.as_ref()))
    }

    fn load_from(path: Option<&Path>) -> Result<Self, ConfigError> {
        Ok(Self { is_the_nodes: path.is_none(), ..Self::from_files(read_sources(path)?)? })
    }

    pub(crate) fn from_files(sources: Sources) -> Result<Self, ConfigError> {
        sources.unread().cloned().map_or(Ok(()), Err)?;
        let mut tables = Tables::default();
        for source in &sources.files {
            let of_file = file::parse(&source.name.as_str().into(), &source.bytes)?;
            // A later file must not hide a fault.
            GateOptions::read(&of_file.gate)?;
            tables.append(trusted(of_file, source.distrust.as_deref())?)?;
        }
        let copies = sources.files.iter().map(|source| FileCopy::of(source, true)).collect();
        Ok(Self { sources: copies, source_warnings: sources.warnings, ..Self::read(tables)? })
    }

    pub(crate) fn selections(&self) -> impl Iterator<Item = &Selection> {
        let of_checks = self.checks.iter().filter_map(|check| check.options.selection.as_ref());
        of_checks.chain(self.overrides.iter().map(|table| &table.selection))
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let of_lists = self.selections().flat_map(|selection| &selection.warnings);
        self.faults.iter().chain(&self.source_warnings).chain(of_lists).cloned().collect()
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
        self.replace_tables(tables)
    }

    /// Adds a check of the program's own. After an error, nothing has changed.
    pub fn add_check(&mut self, check: CustomCheck) -> Result<(), ConfigError> {
        let mut tables = self.tables.clone();
        tables.add_check(Table::custom(check))?;
        self.replace_tables(tables)
    }

    pub(crate) fn add_checks(&mut self, checks: &[CustomCheck]) -> Result<(), ConfigError> {
        checks.iter().try_for_each(|check| self.add_check(check.clone()))
    }

    fn replace_tables(&mut self, tables: Tables) -> Result<(), ConfigError> {
        let Self { tables, gate, options, checks, overrides, .. } = Self::read(tables)?;
        *self = Self { tables, gate, options, checks, overrides, ..std::mem::take(self) };
        Ok(())
    }

    pub(crate) fn sets_timeout(&self) -> bool {
        self.gate.find("timeout").is_some()
    }

    /// Finds every fault but a missing key, which a later assignment may still supply.
    fn read(tables: Tables) -> Result<Self, ConfigError> {
        let options = GateOptions::read(&tables.gate)?;
        let mut checks: Vec<CheckConfig> = Vec::new();
        for (name, table) in tables.named_checks() {
            let check = CheckConfig::read(name, table)?;
            if let Some(setting) = table.settings.find("name")
                && let Some(other) = checks.iter().find(|other| other.name == check.name)
            {
                return Err(tables::clash(setting, &other.origin));
            }
            checks.push(check);
        }
        let overrides = tables.overrides.clone();
        Ok(Self {
            gate: tables.gate.clone(),
            tables,
            options,
            checks,
            overrides,
            ..Self::default()
        })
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

/// A file that cannot be read is part of the result. The error is for one that trouble of our own,
/// such as a lack of descriptors, has kept from us.
pub(crate) fn read_sources(path: Option<&Path>) -> Result<Sources, ConfigError> {
    let (sources, trouble) = crate::sys::trouble::during(|| {
        let reader = Reader::new();
        path.map_or_else(|| reader.default(&Config::folder()), |path| reader.named(path))
    });
    match trouble.and(sources.unread()) {
        Some(error) => Err(error.clone()),
        None => Ok(sources),
    }
}

fn trusted(tables: Tables, distrust: Option<&str>) -> Result<Tables, ConfigError> {
    match tables.first_program().zip(distrust) {
        Some((program, reason)) => Err(program.error(format!(
            "refusing to run a program as root from this file: {reason}; let only root write to it"
        ))),
        None => Ok(tables),
    }
}

impl CheckConfig {
    fn read(name: String, table: &Table) -> Result<Self, ConfigError> {
        let Table { kind, settings, origin, callback } = table;
        let options = CheckOptions::read(table)?;
        let probe = match callback {
            Some(callback) => callback.build(settings)?,
            None => (kind.build)(settings)?,
        };
        let needed = kind.needs_one_of;
        let is_whole = needed.is_empty() || needed.iter().any(|key| settings.find(key).is_some());
        let probe = is_whole.then_some(probe).ok_or_else(|| {
            let keys = needed.join(" or ");
            ConfigError::new(origin, format!("{} has nothing to check; add {keys}", kind.name))
        });
        Ok(Self { name, kind, origin: origin.clone(), settings: settings.clone(), options, probe })
    }
}
