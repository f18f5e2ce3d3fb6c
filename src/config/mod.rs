//! What the user asked for: from a file, from text, or as `key=value`.

mod argument;
mod file;
#[cfg(all(test, feature = "nvml"))]
mod manual_tests;
pub(crate) mod raw;
mod schema;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;

pub(crate) use argument::split_assignment;
pub(crate) use schema::{CheckOptions, GateOptions, OnTimeout};

use crate::config::raw::{ConfigError, Origin, Setting, Settings};
use crate::error::Error;
use crate::probe::{self, Kind};
use crate::worker::{self, ReadFile};

const MAX_FILE_MIB: u64 = 1;
const MAX_CHECKS: usize = 128;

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
    gate: Settings,
    checks: Vec<CheckConfig>,
}

/// One check's table.
#[derive(Debug, Clone)]
pub(crate) struct CheckConfig {
    pub(crate) kind: &'static Kind,
    pub(crate) settings: Settings,
    pub(crate) origin: Origin,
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
        let path = path.as_ref();
        let name: Arc<str> = path.display().to_string().into();
        let read =
            worker::run_once(ReadFile { path: path.to_owned(), max_mib: MAX_FILE_MIB }, path);
        let content =
            read.unwrap_or_else(|no_answer| Err(format!("it {no_answer}"))).map_err(|cause| {
                ConfigError::new(
                    &Origin::File(Arc::clone(&name)),
                    format!("cannot read the file: {cause}"),
                )
            })?;
        let config = file::parse(&name, &content.bytes)?;
        match config.first_program().zip(content.distrust) {
            Some((program, reason)) => Err(program.error(format!(
                "refusing to run a program as root from this file: {reason}; let only root write to it"
            ))),
            None => Ok(config),
        }
    }

    fn first_program(&self) -> Option<&Setting> {
        let mut commands = self.checks.iter().filter_map(|check| check.settings.find("run"));
        self.gate.find("health_program").or(self.gate.find("slurmd_path")).or(commands.next())
    }

    /// Reads TOML text of at most 1 MiB.
    pub fn from_toml(text: &str) -> Result<Self, ConfigError> {
        let name = "<text>".into();
        if text.len() as u64 > MAX_FILE_MIB << 20 {
            let problem = format!("it is larger than the limit of {MAX_FILE_MIB} MiB");
            return Err(ConfigError::new(&Origin::File(name), problem));
        }
        file::parse(&name, text.as_bytes())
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
        let mut changed = self.clone();
        argument::apply(&mut changed, assignments)?;
        changed.validate()?;
        *self = changed;
        Ok(())
    }

    /// A configuration whose only check runs this one's `health_program`.
    pub(crate) fn for_health_program(&self) -> Result<Self, Error> {
        let program = self.gate.find("health_program").ok_or_else(|| {
            let path = Self::default_path();
            Error::InvalidArgument(format!(
                "no health_program is set; add it to {}",
                path.display()
            ))
        })?;
        let mut check = CheckConfig::new(&probe::kinds::command::KIND, program.origin.clone());
        check.settings.insert(Setting { key: "run".to_owned(), ..program.clone() });
        let mut config = Self { checks: vec![check], ..Self::default() };
        if let Some(slurmd) = self.gate.find("slurmd_path") {
            config.gate.insert(slurmd.clone());
        }
        let timeout = self.options()?.health_timeout.as_secs_f64();
        let limits = [format!("timeout={timeout}"), format!("command.timeout={timeout}")];
        config.set_all(
            limits.iter().map(String::as_str).chain(["auto=false", "command.name=health"]),
        )?;
        Ok(config)
    }

    pub(crate) fn sets_timeout(&self) -> bool {
        self.gate.find("timeout").is_some()
    }

    pub(crate) fn options(&self) -> Result<GateOptions, ConfigError> {
        GateOptions::read(&self.gate)
    }

    /// Each check with its name: the one it was given, or else its kind, numbered from the second.
    pub(crate) fn named_checks(&self) -> Vec<(String, &CheckConfig)> {
        let given = self.checks.iter().filter_map(CheckConfig::given_name);
        let mut taken: Vec<String> = given.collect();
        let name = |check: &CheckConfig| {
            check.given_name().unwrap_or_else(|| {
                let name = unused_name(check.kind, &taken);
                taken.push(name.clone());
                name
            })
        };
        self.checks.iter().map(name).zip(&self.checks).collect()
    }

    fn add_check(&mut self, check: CheckConfig) -> Result<(), ConfigError> {
        if self.checks.len() == MAX_CHECKS {
            let problem = format!("there are more checks than the limit of {MAX_CHECKS}");
            return Err(ConfigError::new(&check.origin, problem));
        }
        self.checks.push(check);
        Ok(())
    }

    /// Finds every fault but a missing key, which a later assignment may still supply.
    fn validate(&self) -> Result<(), ConfigError> {
        self.options()?;
        let mut names = Vec::new();
        for check in &self.checks {
            CheckOptions::read(check)?;
            (check.kind.build)(&check.settings)?;
            if let Some(setting) = check.settings.find("name") {
                if names.contains(&check.given_name()) {
                    return Err(setting.error("another check has this name; give each its own"));
                }
                names.push(check.given_name());
            }
        }
        Ok(())
    }
}

impl CheckConfig {
    fn new(kind: &'static Kind, origin: Origin) -> Self {
        Self { kind, settings: Settings::default(), origin }
    }

    fn given_name(&self) -> Option<String> {
        self.settings.get("name", schema::name).ok().flatten()
    }
}

/// `rdma`, or else the first of `rdma-2`, `rdma-3` and so on that is free.
pub(crate) fn unused_name(kind: &Kind, taken: &[String]) -> String {
    let mut name = kind.name.to_owned();
    let mut number = 1;
    while taken.contains(&name) {
        number += 1;
        name = format!("{}-{number}", kind.name);
    }
    name
}
