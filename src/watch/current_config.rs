//! The configuration that a watch goes by: all that is not broken of the one on disk.

use super::Recovery;
use super::changes::{self, Changes, Reading};
use super::runner::Surroundings;
use crate::config::{Config, Copies, Invocation, Lenient, Sources};
use crate::gate::plan::Plan;
use crate::settings::ConfigError;
use crate::slurm::NodeIdentity;
use crate::store::Store;

/// It is made anew after each hold, which may have had other arguments and later files.
#[derive(Default)]
pub(super) struct CurrentConfig {
    /// `None` until the files have been read. Its `faults` are those that they have now.
    pub(super) config: Option<Config>,
    /// The hold's, and then the watch's own.
    pub(super) invocation: Invocation,
    /// What keeps it from following the files, or from keeping a copy of them.
    pub(super) fault: Option<String>,
    /// Whether the files have only just changed.
    pub(super) is_changing: bool,
    /// Whether it is the node's watch, which keeps a copy of the files and outlasts trouble.
    keeps_copy: bool,
    /// The hold's arguments are applied apart, so that the watch's may set the same keys.
    holds_arguments: usize,
    /// For the overrides.
    node: Option<NodeIdentity>,
    changes: Changes,
    /// `None` until the store's have been read.
    copies: Option<Copies>,
    /// The latest reading that has been taken, before the overrides are chosen.
    general: Option<Config>,
    /// Why that reading is not in force.
    misfit: Option<ConfigError>,
    is_saved: bool,
}

impl CurrentConfig {
    pub(super) fn new(recovery: &Recovery, held: &Invocation, keeps_copy: bool) -> Self {
        let given = recovery.invocation.portable();
        let options = if given.slurmd_options.is_empty() { held } else { &given };
        let invocation = Invocation {
            slurmd_options: options.slurmd_options.clone(),
            config_file: given.config_file.or(held.config_file.clone()),
            arguments: [&held.arguments[..], &given.arguments].concat(),
        };
        Self { invocation, keeps_copy, holds_arguments: held.arguments.len(), ..Self::default() }
    }

    /// Says whether another one is now in force. An error will not be corrected by an edit.
    pub(super) fn reread(
        &mut self,
        recovery: &Recovery,
        store: &mut Store,
        around: &impl Surroundings,
    ) -> Result<bool, ConfigError> {
        self.is_changing = false;
        let path = self.invocation.file();
        let copies = self.copies.take().map_or_else(|| store.config_copies(path), Ok);
        let (files, copies) = match (around.read_config(path), copies) {
            (Ok(files), Ok(copies)) => (files, copies),
            (Err(trouble), _) if !self.keeps_copy && self.config.is_none() => return Err(trouble),
            (files, copies) => {
                self.fault = files.err().map(|error| error.to_string()).or(copies.clone().err());
                self.copies = copies.ok();
                return Ok(false);
            }
        };
        // A mistyped path is not corrected in any file.
        let is_unknown = recovery.invocation.file().is_some() && self.config.is_none();
        let has_nothing =
            copies.files.is_empty() && files.files.iter().all(|file| file.unread.is_some());
        if let Some(error) = files.unread().filter(|_| is_unknown && has_nothing) {
            return Err(error.clone());
        }
        let (is_new, removal) = self.take(files, copies, recovery, store);
        let has_changed = self.choose_overrides(is_new, around);
        if let Some(error) = self.misfit.as_ref().filter(|_| self.config.is_none()) {
            return Err(error.clone());
        }
        let misfit = self.misfit.as_ref().map(|error| format!("{error}; the edit is not in force"));
        self.fault = self.save(store).err().or(misfit).or(removal);
        Ok(has_changed)
    }

    /// Says whether `general` is new, and gives the warning about a file that has just gone.
    fn take(
        &mut self,
        mut files: Sources,
        copies: Copies,
        recovery: &Recovery,
        store: &mut Store,
    ) -> (bool, Option<String>) {
        let (copies, now) = (self.copies.insert(copies), store.now());
        let mut missing_since = store.state().file_missing_since;
        let removal = changes::bridge_removal(&mut files, copies, &mut missing_since, now);
        if missing_since != store.state().file_missing_since {
            store.update(|state| state.file_missing_since = missing_since);
        }
        let reading = self.changes.judge(&files, copies, now);
        self.is_changing = reading == Reading::Changing;
        if reading != Reading::New {
            return (false, removal);
        }
        let (arguments, own_arguments) = self.invocation.arguments.split_at(self.holds_arguments);
        let checks = &recovery.checks;
        let lenient = Lenient { arguments, own_arguments, checks, validate: Plan::validate };
        let read = lenient.read(&files, copies);
        self.misfit = read.as_ref().err().cloned();
        if let Ok((general, _)) = read {
            let files = general.sources.to_vec();
            *copies = Copies { files, are_of_this_boot: true, warning: None };
            (self.general, self.is_saved) = (Some(general), false);
        }
        (self.misfit.is_none(), removal)
    }

    /// Says whether another configuration is now in force.
    fn choose_overrides(&mut self, is_new: bool, around: &impl Surroundings) -> bool {
        // They are chosen anew until slurm.conf has been read. An edit of it changes nothing here.
        let is_known = self.node.as_ref().is_none_or(|node| node.record.is_some());
        let Some(general) = self.general.as_ref().filter(|_| is_new || !is_known) else {
            return false;
        };
        let known = self.node.take().filter(|node| node.record.is_some());
        self.node = known.or_else(|| around.identify(general));
        let new = self.node.as_ref().map_or_else(|| general.clone(), |node| general.on_node(node));
        let new = new.without_bad_only(Plan::validate);
        let is_same = |old: &Config| {
            old.sources == new.sources && old.gate == new.gate && old.warnings() == new.warnings()
        };
        let has_changed = !self.config.as_ref().is_some_and(is_same);
        self.config = Some(new);
        has_changed
    }

    /// It is tried again at each reading until it works.
    fn save(&mut self, store: &Store) -> Result<(), String> {
        if let Some(config) = self.config.as_ref().filter(|_| self.keeps_copy && !self.is_saved) {
            store.save_config(self.invocation.file(), &config.sources)?;
            self.is_saved = true;
        }
        Ok(())
    }
}
