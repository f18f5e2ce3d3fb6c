//! The configuration that a watch goes by: the one on disk, or else the last good one.

use super::Recovery;
use super::changes::{Changes, Reading};
use super::runner::Surroundings;
use crate::config::{Config, Invocation, Sources};
use crate::gate::plan::Plan;
use crate::settings::ConfigError;
use crate::slurm::NodeIdentity;
use crate::store::Store;

/// It is made anew after each hold, which may have had other arguments and later files.
#[derive(Default)]
pub(super) struct CurrentConfig {
    /// `None` until there has been a good one.
    pub(super) config: Option<Config>,
    /// The hold's, and then the watch's own.
    pub(super) invocation: Invocation,
    /// What is wrong with the one on disk, or with keeping it.
    pub(super) fault: Option<String>,
    /// Whether the files have only just changed.
    pub(super) is_changing: bool,
    /// Whether it is the node's watch, which keeps a copy of the files and outlasts a fault in them.
    keeps_copy: bool,
    /// The hold's arguments are applied apart, so that the watch's may set the same keys.
    holds_arguments: usize,
    /// For the overrides.
    node: Option<NodeIdentity>,
    changes: Changes,
}

impl CurrentConfig {
    pub(super) fn new(recovery: &Recovery, held: &Invocation, keeps_copy: bool) -> Self {
        let own = recovery.invocation.portable();
        let options = if own.slurmd_options.is_empty() { held } else { &own };
        let invocation = Invocation {
            slurmd_options: options.slurmd_options.clone(),
            config_file: own.config_file.or(held.config_file.clone()),
            arguments: [&held.arguments[..], &own.arguments].concat(),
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
        let mut is_new = false;
        if self.config.is_none()
            && let Some(files) = store.saved_config(self.invocation.file())
        {
            self.config =
                self.build(Sources { files, warnings: Vec::new() }, recovery, around).ok();
            is_new = self.config.is_some();
        }
        self.is_changing = false;
        let is_named = recovery.invocation.file().is_some();
        let problem = match around.read_config(self.invocation.file()) {
            // A mistyped path is not corrected in any file.
            Err(error) if is_named && self.config.is_none() => return Err(error),
            Err(error) => error,
            Ok(files) => match self.take(files, recovery, store, around) {
                Ok(has_changed) => return Ok(is_new || has_changed),
                Err(error) => error,
            },
        };
        let is_in_own_words = problem.is_in_argument() && !recovery.invocation.arguments.is_empty();
        self.fault = Some(match self.config {
            _ if !self.keeps_copy => return Err(problem),
            Some(_) => format!("{problem}; the last good configuration stays in force"),
            None if is_in_own_words => return Err(problem),
            None => format!("{problem}; waiting for it to be corrected"),
        });
        Ok(is_new)
    }

    fn take(
        &mut self,
        files: Sources,
        recovery: &Recovery,
        store: &mut Store,
        around: &impl Surroundings,
    ) -> Result<bool, ConfigError> {
        let old = self.config.as_ref().map_or(&[][..], |config| &config.sources);
        let mut missing_since = store.state().file_missing_since;
        let reading = self.changes.judge(&files, old, &mut missing_since, store.now());
        if missing_since != store.state().file_missing_since {
            store.update(|state| state.file_missing_since = missing_since);
        }
        // Overrides are chosen anew until slurm.conf has been read. An edit of it changes nothing here.
        let is_known = self.node.as_ref().is_none_or(|node| node.record.is_some());
        let is_same = self.config.as_ref().is_some_and(|config| config.is_from(&files));
        match reading {
            Reading::Doubtful(problem) => {
                self.fault = Some(format!("{problem}; the last good configuration stays in force"));
                return Ok(false);
            }
            Reading::Changing => {
                self.build(files, recovery, around)?;
                self.is_changing = true;
                return Ok(false);
            }
            Reading::Whole if is_same && is_known && self.fault.is_none() => return Ok(false),
            Reading::Whole => {}
        }
        let config = self.build(files, recovery, around)?;
        let has_changed =
            !is_same || self.config.as_ref().is_some_and(|old| old.gate != config.gate);
        self.fault = match self.keeps_copy {
            true => store.save_config(self.invocation.file(), &config.sources).err(),
            false => None,
        };
        self.config = Some(config);
        Ok(has_changed)
    }

    fn build(
        &mut self,
        files: Sources,
        recovery: &Recovery,
        around: &impl Surroundings,
    ) -> Result<Config, ConfigError> {
        let mut config = Config::from_files(files)?;
        let (of_hold, own) = self.invocation.arguments.split_at(self.holds_arguments);
        for arguments in [of_hold, own].into_iter().filter(|arguments| !arguments.is_empty()) {
            config.set_all(arguments)?;
        }
        config.add_checks(&recovery.checks)?;
        self.node = self
            .node
            .take()
            .filter(|node| node.record.is_some())
            .or_else(|| around.identify(&config));
        let config = self.node.as_ref().map(|node| config.on_node(node)).unwrap_or(config);
        Plan::validate(&config).map(|()| config)
    }
}
