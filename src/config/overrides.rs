//! `[[override]]`: keys of the gate for some nodes only.

use super::schema::GateOptions;
use super::selection::{SELECTOR_KEYS, Selection};
use super::{Config, Fault};
use crate::settings::{ConfigError, Origin, Settings};
use crate::slurm::{NodeIdentity, Slurmd};

pub(super) const HEADING: &str = "override";

#[derive(Debug, Clone)]
pub(crate) struct Override {
    pub(crate) selection: Selection,
    pub(crate) keys: Settings,
    pub(super) origin: Origin,
}

impl Override {
    pub(super) fn read(table: &Settings, origin: &Origin) -> Result<Self, ConfigError> {
        let selection = Selection::read(table)?.ok_or_else(|| {
            ConfigError::new(
                origin,
                "an override needs nodes or partition, to say where it applies",
            )
        })?;
        let mut keys = Settings::default();
        for setting in table.iter().filter(|setting| !SELECTOR_KEYS.contains(&&*setting.key)) {
            keys.insert(setting.clone());
        }
        GateOptions::read(&keys)?;
        Ok(Self { selection, keys, origin: origin.clone() })
    }
}

impl Config {
    /// With the overrides for this node. A later one outranks an earlier, and an argument outranks all.
    pub(crate) fn on_node(&self, node: &NodeIdentity) -> Self {
        self.with_overrides(
            self.overrides.iter().filter(|table| table.selection.selector.matches(node)),
        )
    }

    pub(crate) fn with_overrides<'a>(
        &self,
        overrides: impl IntoIterator<Item = &'a Override>,
    ) -> Self {
        let mut gate = self.tables.gate.clone();
        for setting in overrides.into_iter().flat_map(|table| table.keys.iter()) {
            if !gate
                .find(&setting.key)
                .is_some_and(|present| matches!(present.origin, Origin::Argument(_)))
            {
                gate.insert(setting.clone());
            }
        }
        let options = GateOptions::read(&gate).expect("each key has been read on its own");
        Self { gate, options, ..self.clone() }
    }

    /// Each override is validated alone. Of several together, one may turn off a check that another
    /// names in `only`, which is then left out.
    pub(crate) fn without_bad_only(
        mut self,
        validate: fn(&Self) -> Result<(), ConfigError>,
    ) -> Self {
        // With its overrides, each of them would be validated again.
        let alone = || Self { overrides: Vec::new(), ..self.clone() };
        if self.overrides.len() > 1
            && let Err(error) = validate(&alone())
        {
            self.options.only = None;
            self.faults.push(Fault::lost(error, "the key only").line());
        }
        self
    }

    /// What the node goes by now, if any override asks. It fetches nothing.
    pub(crate) fn identify(&self, slurmd: impl FnOnce() -> Slurmd) -> Option<NodeIdentity> {
        let path = self.options.slurmd_path.clone();
        self.overrides.first().map(|_| slurmd().at(path).identify())
    }

    /// The slurmd that `describe` gives, at this node's `slurmd_path`.
    pub(crate) fn into_slurmd(self, describe: impl Fn() -> Slurmd) -> Slurmd {
        describe().at(self.on_this_node(&describe).options.slurmd_path)
    }

    pub(crate) fn on_this_node(self, slurmd: impl FnOnce() -> Slurmd) -> Self {
        self.identify(slurmd).map(|node| self.on_node(&node)).unwrap_or(self)
    }
}
