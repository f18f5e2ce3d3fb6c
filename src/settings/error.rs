//! Configuration errors that say where the fault is and how to fix it.

use std::fmt;

use super::Origin;
use crate::text;

/// A fault in the configuration. Its text is one line: the place, the fault and the fix.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", text::one_line(&format!("{origin}: {problem}")))]
pub struct ConfigError {
    origin: Origin,
    problem: String,
}

impl ConfigError {
    pub(crate) fn new(origin: &Origin, problem: impl Into<String>) -> Self {
        // The fault and the fix are at its two ends, and a line has a limit.
        const MAX_CHARS: usize = 600;
        Self { origin: origin.clone(), problem: text::shortened(&problem.into(), MAX_CHARS) }
    }

    pub(crate) fn origin(&self) -> &Origin {
        &self.origin
    }

    /// The line of the fault, counted from 1, if it is in a file or in TOML text.
    pub fn line(&self) -> Option<usize> {
        self.origin.line()
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(file) => f.write_str(file),
            Self::Line { file, line, column } => write!(f, "{file}:{line}:{column}"),
            Self::Argument(argument) => write!(f, "argument {argument:?}"),
        }
    }
}

/// Offers the one choice that is close to `word`, or else all of them.
pub(crate) fn did_you_mean(word: &str, choices: &[&str]) -> String {
    const CLOSE_ENOUGH: f64 = 0.6;
    let word: String = word.to_lowercase().chars().take(64).collect();
    let closest = choices
        .iter()
        .map(|choice| (strsim::normalized_damerau_levenshtein(&word, choice), choice))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match closest {
        Some((likeness, choice)) if likeness >= CLOSE_ENOUGH => format!("did you mean {choice:?}?"),
        _ => format!("expected one of {}", choices.join(", ")),
    }
}
