//! A configuration as it was written, before its values are read.

use super::overrides::Override;
use super::schema;
use crate::custom::{self, Callback, CustomCheck};
use crate::probe::Kind;
use crate::settings::{ConfigError, Origin, Setting, Settings};

pub(super) const MAX_CHECKS: usize = 128;
pub(super) const MAX_OVERRIDES: usize = 128;

#[derive(Debug, Clone, Default)]
pub(super) struct Tables {
    pub(super) gate: Settings,
    pub(super) checks: Vec<Table>,
    pub(super) overrides: Vec<Override>,
}

/// One check's table.
#[derive(Debug, Clone)]
pub(super) struct Table {
    pub(super) kind: &'static Kind,
    pub(super) settings: Settings,
    pub(super) origin: Origin,
    /// Only a custom check has one.
    pub(super) callback: Option<Callback>,
}

impl Tables {
    /// Each check with its name: the one it was given, or else its kind, numbered from the second.
    pub(super) fn named_checks(&self) -> Vec<(String, &Table)> {
        let given = self.checks.iter().filter_map(Table::given_name);
        let mut taken: Vec<String> = given.collect();
        let name = |check: &Table| {
            check.given_name().unwrap_or_else(|| {
                let name = unused_name(check.kind, &taken);
                taken.push(name.clone());
                name
            })
        };
        self.checks.iter().map(name).zip(&self.checks).collect()
    }

    /// Takes a later file, whose keys of the gate outrank ours.
    pub(super) fn append(&mut self, later: Self) -> Result<(), ConfigError> {
        later.gate.iter().for_each(|setting| self.gate.insert(setting.clone()));
        later.overrides.into_iter().try_for_each(|table| self.add_override(table))?;
        later.checks.into_iter().try_for_each(|check| self.add_check(check))
    }

    pub(super) fn first_program(&self) -> Option<&Setting> {
        let gates = [&self.gate].into_iter().chain(self.overrides.iter().map(|table| &table.keys));
        let mut named =
            gates.filter_map(|keys| keys.find("health_program").or(keys.find("slurmd_path")));
        named.next().or_else(|| self.checks.iter().find_map(|check| check.settings.find("run")))
    }

    pub(super) fn add_override(&mut self, table: Override) -> Result<(), ConfigError> {
        if self.overrides.len() == MAX_OVERRIDES {
            return Err(too_many("overrides", MAX_OVERRIDES, &table.origin));
        }
        self.overrides.push(table);
        Ok(())
    }

    pub(super) fn add_check(&mut self, check: Table) -> Result<(), ConfigError> {
        if self.checks.len() == MAX_CHECKS {
            return Err(too_many("checks", MAX_CHECKS, &check.origin));
        }
        self.checks.push(check);
        Ok(())
    }
}

impl Table {
    pub(super) fn new(kind: &'static Kind, origin: Origin) -> Self {
        Self { kind, settings: Settings::default(), origin, callback: None }
    }

    pub(super) fn custom(CustomCheck { settings, callback }: CustomCheck) -> Self {
        let origin = Origin::File("<custom check>".into());
        Self { kind: &custom::KIND, settings, origin, callback: Some(callback) }
    }

    pub(super) fn given_name(&self) -> Option<String> {
        self.settings.get("name", schema::name).ok().flatten()
    }
}

pub(super) fn clash(name: &Setting, other: &Origin) -> ConfigError {
    name.error(format!("another check has this name, at {other}; give each its own"))
}

pub(super) fn too_many(what: &str, limit: usize, origin: &Origin) -> ConfigError {
    ConfigError::new(origin, format!("there are more {what} than the limit of {limit}"))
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
