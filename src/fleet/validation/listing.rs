//! What one node would check, and where each part of that is written. Pure.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Validation;
use crate::config::{Config, GATE_DEFAULTS, WatchPolicy};
use crate::gate::plan::{CheckSpec, Plan};
use crate::probe::{Automatic, KINDS, Kind};
use crate::report::CheckSource;
use crate::settings::{Origin, Setting, Value};
use crate::slurm::NodeIdentity;
use crate::text;

/// A check that a node would run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NodeCheck {
    /// Its name in reports.
    pub name: String,
    /// The kind of check, such as `rdma`.
    pub kind: String,
    /// Why it is run.
    pub source: CheckSource,
    /// Whether it can hold the node.
    pub required: bool,
    /// The keys of its table, as they were written.
    pub keys: BTreeMap<String, String>,
    /// Where its table is. `None` for an automatic check, or one from an argument.
    pub file: Option<String>,
    /// Counted from 1.
    pub line: Option<usize>,
}

/// A key of the gate.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ConfigEntry {
    /// Such as `timeout`.
    pub key: String,
    /// As it was written.
    pub value: String,
    /// Whether nothing sets it.
    pub is_default: bool,
    /// Where it is set. `None` for a default, or an argument.
    pub file: Option<String>,
    /// Counted from 1.
    pub line: Option<usize>,
}

pub(super) fn fill_in(
    found: &mut Validation,
    config: &Config,
    plan: &Plan,
    node: Option<&NodeIdentity>,
) {
    let is_shown = |spec: &&CheckSpec| match node {
        Some(node) => spec.source != CheckSource::Guess && spec.scope.has(node),
        None => spec.source == CheckSource::Config,
    };
    let specs = plan.checks.iter().map(|check| &check.spec).filter(is_shown);
    found.checks = specs.map(|spec| check(spec, config)).collect();
    found.guesses = node.map(|_| guesses(config)).unwrap_or_default();

    let unset = GATE_DEFAULTS.iter().filter(|(key, _)| config.gate.find(key).is_none());
    // Under on_timeout = "proceed" the watch has another default.
    let only_reports = config.options.watch.policy == WatchPolicy::Report;
    let unset = unset.map(|&(key, value)| ConfigEntry {
        key: key.to_owned(),
        value: if key == "watch" && only_reports { "report" } else { value }.to_owned(),
        is_default: true,
        file: None,
        line: None,
    });
    let set = config.gate.iter().map(|setting| {
        let (file, line) = place(&setting.origin);
        ConfigEntry {
            key: setting.key.clone(),
            value: written(setting),
            is_default: false,
            file,
            line,
        }
    });
    found.gate = set.chain(unset).collect();
}

fn check(spec: &CheckSpec, config: &Config) -> NodeCheck {
    let table = config
        .checks
        .iter()
        .find(|table| spec.source == CheckSource::Config && table.name == spec.name);
    let (file, line) = table.map(|table| place(&table.origin)).unwrap_or_default();
    let settings = table.into_iter().flat_map(|table| table.settings.iter());
    NodeCheck {
        name: spec.name.clone(),
        kind: spec.kind.name.to_owned(),
        source: spec.source,
        required: spec.required,
        keys: settings.map(|setting| (setting.key.clone(), written(setting))).collect(),
        file,
        line,
    }
}

fn guesses(config: &Config) -> Vec<String> {
    let is_guessed = |kind: &&Kind| {
        config.options.auto
            && kind.automatic.iter().any(|check| matches!(check, Automatic::Guessed(_)))
            && config
                .options
                .only
                .as_ref()
                .is_none_or(|(words, _)| words.iter().any(|word| word == kind.name))
    };
    KINDS.iter().filter(is_guessed).map(|kind| kind.name.to_owned()).collect()
}

fn place(origin: &Origin) -> (Option<String>, Option<usize>) {
    match origin {
        Origin::Line { file, line, .. } => (Some(text::one_line(file)), Some(*line)),
        Origin::File(_) | Origin::Argument(_) => (None, None),
    }
}

fn written(setting: &Setting) -> String {
    text::one_line(&match &setting.value {
        Value::Text(text) => text.clone(),
        Value::List(items) => format!("{items:?}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_defaults_that_are_shown_are_the_real_ones() {
        for toml in ["", "on_timeout = 'proceed'"] {
            let (mut config, mut found) = (Config::from_toml(toml).unwrap(), Validation::default());
            let usual = format!("{:?}", config.options);
            fill_in(&mut found, &config, &Plan::new(&config).unwrap(), None);
            assert_eq!(found.gate.len(), GATE_DEFAULTS.len());
            let shown = found.gate.iter().map(|entry| format!("{}={}", entry.key, entry.value));
            config.set_all(shown).unwrap();
            assert_eq!(format!("{:?}", config.options), usual, "{toml}");
        }
    }
}
