//! A configuration as it was written, before its values are read.

use super::schema;
use crate::custom::Callback;
use crate::probe::Kind;
use crate::settings::{ConfigError, Origin, Setting, Settings};

pub(super) const MAX_CHECKS: usize = 128;
const MAX_OVERRIDES: usize = 128;

#[derive(Debug, Clone, Default)]
pub(super) struct Tables {
    pub(super) gate: Settings,
    pub(super) checks: Vec<Table>,
    pub(super) overrides: Vec<(Settings, Origin)>,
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
        later
            .overrides
            .into_iter()
            .try_for_each(|(keys, origin)| self.add_override(keys, origin))?;
        later.checks.into_iter().try_for_each(|check| self.add_check(check))
    }

    pub(super) fn first_program(&self) -> Option<&Setting> {
        let gates = [&self.gate].into_iter().chain(self.overrides.iter().map(|(keys, _)| keys));
        let mut named =
            gates.filter_map(|own| own.find("health_program").or(own.find("slurmd_path")));
        named.next().or_else(|| self.checks.iter().find_map(|check| check.settings.find("run")))
    }

    pub(super) fn add_override(
        &mut self,
        keys: Settings,
        origin: Origin,
    ) -> Result<(), ConfigError> {
        if self.overrides.len() == MAX_OVERRIDES {
            let problem = format!("there are more overrides than the limit of {MAX_OVERRIDES}");
            return Err(ConfigError::new(&origin, problem));
        }
        self.overrides.push((keys, origin));
        Ok(())
    }

    pub(super) fn add_check(&mut self, check: Table) -> Result<(), ConfigError> {
        if self.checks.len() == MAX_CHECKS {
            let problem = format!("there are more checks than the limit of {MAX_CHECKS}");
            return Err(ConfigError::new(&check.origin, problem));
        }
        self.checks.push(check);
        Ok(())
    }
}

impl Table {
    pub(super) fn new(kind: &'static Kind, origin: Origin) -> Self {
        Self { kind, settings: Settings::default(), origin, callback: None }
    }

    pub(super) fn given_name(&self) -> Option<String> {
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
