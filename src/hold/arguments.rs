//! The arguments of a hold: `config=`, `on_error=`, and any `key=value` of the configuration.

use std::path::Path;

use crate::config::{Config, split_assignment};
use crate::settings::{ConfigError, Origin, value};

fn last_value<'a>(arguments: &'a [String], key: &str) -> Option<&'a str> {
    let mut assignments = arguments.iter().filter_map(|argument| split_assignment(argument));
    assignments.rfind(|(own, _)| *own == key).map(|(_, value)| value)
}

/// Whether a fault of ours is to stop slurmd. Readable whatever else is wrong.
pub(super) fn fails_on_error(arguments: &[String]) -> Result<bool, ConfigError> {
    let Some(text) = last_value(arguments, "on_error") else {
        return Ok(false);
    };
    value::choice(text, &[("fail", true), ("proceed", false)]).map_err(|hint| {
        let origin = Origin::Argument(format!("on_error={text}"));
        ConfigError::new(&origin, format!("on_error: found {text:?}, {hint}"))
    })
}

/// The file that the arguments name, or else `file`.
pub(super) fn config_file<'a>(file: Option<&'a Path>, arguments: &'a [String]) -> Option<&'a Path> {
    last_value(arguments, "config").map(Path::new).or(file)
}

/// The arguments that are settings of the configuration.
pub(super) fn for_config(arguments: &[String]) -> impl Iterator<Item = &String> {
    let is_ours = |word: &str| matches!(split_assignment(word), Some(("config" | "on_error", _)));
    arguments.iter().filter(move |argument| !is_ours(argument))
}

/// The named file, or else the default one, with the arguments applied.
pub(super) fn config(file: Option<&Path>, arguments: &[String]) -> Result<Config, ConfigError> {
    fails_on_error(arguments)?;
    let mut config = Config::load_from(config_file(file, arguments))?;
    config.set_all(for_config(arguments))?;
    Ok(config)
}
