//! The configuration that a hold goes by.

use super::Hold;
use crate::config::Config;
use crate::error::Error;
use crate::store::Store;

impl Hold {
    pub(super) fn config(&self, store: &Store) -> Result<Config, Error> {
        let mut config = self.invocation.config()?;
        if let Some(files) = store.kept_config(self.invocation.portable().file(), &config.sources) {
            config = Config::from_files(files)?;
            config.set_all(self.invocation.settings())?;
        }
        config.add_checks(&self.checks)?;
        Ok(config)
    }
}
