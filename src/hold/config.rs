//! The configuration that a hold goes by.

use super::Hold;
use crate::config::{self, Config, Invocation, Lenient};
use crate::control::Control;
use crate::custom::CustomCheck;
use crate::error::Error;
use crate::gate::plan::Plan;
use crate::settings::ConfigError;
use crate::store::Store;

impl Hold {
    /// All of it that is not broken.
    pub(super) fn config(&self, store: &Store) -> Result<Config, Error> {
        Ok(read(&self.invocation, &self.checks, store)?.0)
    }

    /// The same with its faults logged. Under `on_error=fail` the first is an error.
    pub(super) fn config_to_hold_by(
        &self,
        store: &Store,
        control: &mut Control<'_>,
    ) -> Result<Config, Error> {
        let (mut config, fault) = read(&self.invocation, &self.checks, store)?;
        match (self.invocation.fails_on_error(), fault) {
            (Ok(true), Some(fault)) => return Err(fault.into()),
            (Err(error), _) => config.faults.push(config::Fault::of_argument(error).line()),
            (Ok(_), _) => {}
        }
        // The caller may have used `control` for another hold.
        control.log_faults(&[]);
        control.log_faults(&config.faults);
        Ok(config)
    }
}

/// All of the configuration that is not broken, and its first fault.
pub(crate) fn read(
    invocation: &Invocation,
    checks: &[CustomCheck],
    store: &Store,
) -> Result<(Config, Option<ConfigError>), ConfigError> {
    // The watch finds a file's copy by its name, from another folder.
    let Invocation { config_file, arguments, .. } = &invocation.portable();
    let path = config_file.as_deref().or(invocation.file());
    let (sources, copies) = (config::read_sources(path)?, store.config_copies(path));
    let lenient = Lenient { arguments, checks, ..Lenient::new(Plan::validate) };
    let (config, faults) = lenient.read(&sources, &copies.unwrap_or_default())?;
    Ok((config, faults.into_iter().next().map(|fault| fault.error)))
}
