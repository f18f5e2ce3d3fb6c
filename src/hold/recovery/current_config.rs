//! The configuration that a watch goes by: the one on disk, or else the last good one.

use std::cell::Cell;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use super::{Recovery, folder};
use crate::config::{Config, WatchPolicy};
use crate::gate::plan::Plan;
use crate::hold::arguments;
use crate::hold::status::HoldArguments;
use crate::settings::ConfigError;
use crate::slurm::{NodeIdentity, Slurmd};
use crate::text;

/// How long a changed file must stay as it is.
const WRITE_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct CurrentConfig {
    /// `None` until there has been a good one.
    pub(super) config: Option<Config>,
    /// The hold's, which were applied to it.
    arguments: Vec<String>,
    /// For the overrides.
    node: Rc<Cell<Option<NodeIdentity>>>,
    /// What is wrong with the one on disk, or with keeping it.
    pub(super) fault: Option<String>,
}

impl CurrentConfig {
    /// Says whether another one is now in force.
    pub(super) fn reread(
        &mut self,
        recovery: &Recovery,
        held: &HoldArguments,
        is_watch: bool,
    ) -> Result<bool, ConfigError> {
        let own = &recovery.invocation;
        let file = own.config_file.as_deref().or(held.config_file.as_deref());
        let options = if own.slurmd_options.is_empty() { held } else { own };
        let node = self.node.clone();
        let complete = |mut config: Config| {
            config.set_all(arguments::for_config(&own.arguments))?;
            config.add_checks(&recovery.checks)?;
            // Once slurm.conf has been read, an edit of it changes nothing here.
            let known = node.take().filter(|own| own.record.is_some());
            let found =
                known.or_else(|| config.identify(|| Slurmd::running(&options.slurmd_options)));
            let config = found.as_ref().map(|own| config.on_node(own)).unwrap_or(config);
            node.set(found);
            Plan::validate(&config).map(|()| config)
        };
        let read = || arguments::config(file, &held.arguments).and_then(complete);
        if !is_watch {
            return read().map(|config| self.take(config, held));
        }
        let mut is_new = false;
        if self.config.is_none()
            && let Some(mut saved) = folder::saved_config(file)
            && saved.set_all(arguments::for_config(&held.arguments)).is_ok()
            && let Ok(saved) = complete(saved)
        {
            is_new = self.take(saved, held);
        }
        match self.read_steadily(read) {
            Ok(Some(config)) => {
                let has_changed = self.take(config, held);
                if has_changed || self.fault.is_some() {
                    self.fault = self.keep(file).err();
                }
                is_new |= has_changed;
            }
            Ok(None) => {}
            Err(error) if self.config.is_some() => {
                self.fault = Some(format!("{error}; the last good configuration stays in force"));
            }
            Err(error) if own.config_file.is_none() && own.arguments.is_empty() => {
                self.fault = Some(format!("{error}; waiting for it to be corrected"));
            }
            // A fault in the watch's own arguments will not be corrected.
            Err(error) => return Err(error),
        }
        Ok(is_new)
    }

    /// `None` while the file is being written. Half of a file, or none, is a good configuration too,
    /// and would end the watch of a node in service.
    fn read_steadily(
        &self,
        read: impl Fn() -> Result<Config, ConfigError>,
    ) -> Result<Option<Config>, ConfigError> {
        let new = read()?;
        let is_at_stake = |old: &Config| {
            old.options.watch.policy != WatchPolicy::Boot && old.sources != new.sources
        };
        let Some(old) = self.config.as_ref().filter(|old| is_at_stake(old)) else {
            return Ok(Some(new));
        };
        new.refuse_if_emptied(old)?;
        std::thread::sleep(WRITE_TIME);
        Ok((read()?.sources == new.sources).then_some(new))
    }

    fn take(&mut self, config: Config, held: &HoldArguments) -> bool {
        let is_same = |old: &Config| {
            old.sources == config.sources
                && old.gate == config.gate
                && self.arguments == held.arguments
        };
        let is_new = !self.config.as_ref().is_some_and(is_same);
        (self.config, self.arguments) = (Some(config), held.arguments.clone());
        is_new
    }

    fn keep(&self, file: Option<&Path>) -> Result<(), String> {
        let Some(config) =
            self.config.as_ref().filter(|own| own.options.watch.policy != WatchPolicy::Boot)
        else {
            folder::forget_config();
            return Ok(());
        };
        folder::save_config(file, config).map_err(|error| {
            format!("cannot keep a copy of the configuration: {}", text::cause(&error))
        })
    }
}
