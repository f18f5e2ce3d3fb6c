//! How a command or a library call was asked for its configuration.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::split_assignment;
use crate::settings::{ConfigError, Origin, value};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Invocation {
    /// `None` for the default one.
    pub(crate) config_file: Option<PathBuf>,
    /// `config=FILE`, `on_error=fail`, or whatever [`Config::set`](super::Config::set) takes.
    pub(crate) arguments: Vec<String>,
    pub(crate) slurmd_options: Vec<String>,
}

impl Invocation {
    fn last_value(&self, key: &str) -> Option<&str> {
        let mut assignments = self.arguments.iter().filter_map(|word| split_assignment(word));
        assignments.rfind(|(other, _)| *other == key).map(|(_, value)| value)
    }

    /// Whether a fault of ours is to stop slurmd. Readable whatever else is wrong.
    pub(crate) fn fails_on_error(&self) -> Result<bool, ConfigError> {
        let Some(text) = self.last_value("on_error") else {
            return Ok(false);
        };
        value::choice(text, &[("fail", true), ("proceed", false)]).map_err(|hint| {
            let origin = Origin::Argument(format!("on_error={text}"));
            ConfigError::new(&origin, format!("on_error: found {text:?}, {hint}"))
        })
    }

    pub(crate) fn file(&self) -> Option<&Path> {
        self.last_value("config").map(Path::new).or(self.config_file.as_deref())
    }

    /// The arguments that are settings of the configuration.
    pub(crate) fn settings(&self) -> impl Iterator<Item = &String> {
        let is_ours =
            |word: &str| matches!(split_assignment(word), Some(("config" | "on_error", _)));
        self.arguments.iter().filter(move |word| !is_ours(word))
    }

    /// In the form in which another process, in another folder, can repeat it.
    pub(crate) fn portable(&self) -> Self {
        Self {
            config_file: self.file().and_then(|path| std::path::absolute(path).ok()),
            arguments: self.settings().cloned().collect(),
            slurmd_options: self.slurmd_options.clone(),
        }
    }

    /// Without the argument that the error is in, or else without its own file. `None` if it has neither.
    pub(crate) fn without_cause_of(&self, error: &ConfigError) -> Option<Self> {
        let mut rest = self.portable();
        match rest
            .arguments
            .iter()
            .position(|word| super::argument::origin(word) == *error.origin())
        {
            Some(bad) => drop(rest.arguments.remove(bad)),
            None => drop(rest.config_file.take()?),
        }
        Some(rest)
    }

    /// Is the same for two calls that would run the same checks from the same files.
    pub(crate) fn choice_of_checks(&self, has_custom_checks: bool) -> String {
        let chooses = |word: &&String| {
            split_assignment(word)
                .is_some_and(|(key, _)| key.contains('.') || ["only", "auto"].contains(&key))
        };
        let mut words = Vec::from_iter(self.file().map(|path| path.display().to_string()));
        words.extend(self.settings().filter(chooses).cloned());
        words.extend(has_custom_checks.then(|| "custom".to_owned()));
        words.join(" ")
    }
}
