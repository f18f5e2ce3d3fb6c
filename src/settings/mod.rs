//! Keys and values as the user gave them, each with its place, and their conversion to types.
//!
//! Files and `key=value` arguments both end up here as text, so a value means the same in either.

mod error;
mod toml;
pub(crate) mod value;

use std::sync::Arc;

pub use error::ConfigError;
pub(crate) use error::did_you_mean;
pub(crate) use toml::TomlWriter;

use crate::text::quoted;

/// Where a setting came from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Origin {
    File(Arc<str>),
    Line { file: Arc<str>, line: usize, column: usize },
    Argument(String),
}

impl Origin {
    pub(crate) fn line(&self) -> Option<usize> {
        match self {
            Self::Line { line, .. } => Some(*line),
            Self::File(_) | Self::Argument(_) => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Value {
    Text(String),
    List(Vec<String>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Setting {
    pub(crate) key: String,
    pub(crate) value: Value,
    pub(crate) origin: Origin,
}

impl Setting {
    pub(crate) fn error(&self, problem: impl std::fmt::Display) -> ConfigError {
        ConfigError::new(&self.origin, format!("{}: {problem}", self.key))
    }
}

/// The settings of one check, or those of the gate as a whole. Copies share them, since a list of
/// nodes can be long.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Settings(Vec<Arc<Setting>>);

impl Settings {
    /// Adds a setting, in place of any with the same key.
    pub(crate) fn insert(&mut self, setting: Setting) {
        self.0.retain(|other| other.key != setting.key);
        self.0.push(Arc::new(setting));
    }

    /// Removes the setting that was written there, and gives its key.
    pub(crate) fn remove_from(&mut self, origin: &Origin) -> Option<String> {
        let at = self.iter().position(|setting| setting.origin == *origin)?;
        Some(self.0.remove(at).key.clone())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Setting> {
        self.0.iter().map(|setting| &**setting)
    }

    pub(crate) fn find(&self, key: &str) -> Option<&Setting> {
        self.iter().find(|setting| setting.key == key)
    }

    /// Reads a single value. `parse` says what was expected when it refuses the text.
    pub(crate) fn get<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, ConfigError> {
        let Some(setting) = self.find(key) else {
            return Ok(None);
        };
        match &setting.value {
            Value::List(_) => Err(setting.error("expected one value, found a list")),
            Value::Text(text) if text.trim().is_empty() => {
                Err(setting.error("the value is empty; give one, or leave the key out"))
            }
            Value::Text(text) => parse(text.trim())
                .map(Some)
                .map_err(|problem| setting.error(format!("found {}, {problem}", quoted(text)))),
        }
    }

    /// Reads a list, or text whose items are separated by commas.
    pub(crate) fn list(&self, key: &str) -> Option<Vec<String>> {
        Some(match &self.find(key)?.value {
            Value::List(items) => items.clone(),
            Value::Text(text) => {
                let items = text.split(',').map(str::trim);
                items.filter(|item| !item.is_empty()).map(Into::into).collect()
            }
        })
    }

    /// Reads a program and its arguments: a list, or plain words between spaces or else commas.
    pub(crate) fn argv(&self, key: &str) -> Result<Option<Vec<String>>, ConfigError> {
        let Some(setting) = self.find(key) else {
            return Ok(None);
        };
        let argv: Vec<String> = match &setting.value {
            Value::Text(text) if text.contains(|c| "\"'\\|&;<>$`*".contains(c)) => {
                return Err(setting.error(
                    "no shell reads this; write a list, such as [\"sh\", \"-c\", \"a | b\"]",
                ));
            }
            Value::Text(text) if text.trim().contains(char::is_whitespace) => {
                text.split_whitespace().map(Into::into).collect()
            }
            _ => self.list(key).unwrap_or_default(),
        };
        let is_findable =
            |name: &String| name.starts_with('/') || !(name.is_empty() || name.contains('/'));
        if !argv.first().is_some_and(is_findable) || argv.iter().any(|word| word.contains('\0')) {
            return Err(setting.error("expected a program's absolute path, then its arguments"));
        }
        Ok(Some(argv))
    }

    /// Refuses a table that gives both of two keys.
    pub(crate) fn at_most_one_of(&self, first: &str, second: &str) -> Result<(), ConfigError> {
        match (self.find(first), self.find(second)) {
            (Some(_), Some(setting)) => Err(setting
                .error(format!("cannot be combined with {first}; remove one, or make two checks"))),
            _ => Ok(()),
        }
    }
}
