//! The keys of a program's own check, which are judged as those of any table are.

use super::{Config, split_assignment};
use crate::custom::CustomCheck;
use crate::settings::{ConfigError, Origin};

impl CustomCheck {
    /// Applies `key=value`, for `interval` or any key that all checks take, such as `nodes`. After an
    /// error, nothing has changed.
    pub fn set(&mut self, assignment: &str) -> Result<(), ConfigError> {
        let parts = split_assignment(assignment).filter(|(key, _)| *key != "name");
        let (key, value) = parts.ok_or_else(|| {
            let problem = "expected KEY=VALUE, such as timeout=5s; the name cannot change";
            ConfigError::new(&Origin::Argument(assignment.to_owned()), problem)
        })?;
        let changed = self.clone().with(key, value);
        Config::default().add_check(changed.clone())?;
        *self = changed;
        Ok(())
    }
}
