//! The keys that say what becomes of a node after its boot.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::settings::{ConfigError, Settings, value};

const POLICIES: [(&str, WatchPolicy); 3] =
    [("boot", WatchPolicy::Boot), ("report", WatchPolicy::Report), ("drain", WatchPolicy::Drain)];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum WatchPolicy {
    /// Nothing, once the node has been ready.
    #[default]
    Boot,
    /// The comment, the status and the metrics follow the node.
    Report,
    /// A node that goes bad is also drained.
    Drain,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct WatchOptions {
    pub(crate) policy: WatchPolicy,
    /// Between two runs of a check that starts a process, or calls a driver or a server.
    pub(crate) interval: Duration,
    /// How long a check must fail before the node is taken for bad.
    pub(crate) grace: Duration,
    /// How long all must pass before it is taken for good again, if this is no relapse.
    pub(crate) settle: Duration,
}

impl Default for WatchOptions {
    fn default() -> Self {
        let [interval, grace, settle] = [30, 10, 60].map(Duration::from_secs);
        Self { policy: WatchPolicy::Boot, interval, grace, settle }
    }
}

impl WatchOptions {
    pub(super) fn read(settings: &Settings) -> Result<Self, ConfigError> {
        let usual = Self::default();
        let interval = settings.get("watch_interval", |text| match value::duration(text)? {
            Duration::ZERO => Err("expected more than zero".to_owned()),
            interval => Ok(interval),
        })?;
        let policy = settings.get("watch", |text| value::choice(text, &POLICIES))?;
        Ok(Self {
            policy: policy.unwrap_or(usual.policy),
            interval: interval.unwrap_or(usual.interval),
            grace: settings.get("watch_grace", value::duration)?.unwrap_or(usual.grace),
            settle: settings.get("watch_settle", value::duration)?.unwrap_or(usual.settle),
        })
    }
}

/// A line that is appended to the file lands in its last check.
pub(super) fn of_check(text: &str) -> Result<bool, String> {
    value::boolean(text).map_err(|hint| match value::choice(text, &POLICIES) {
        Ok(_) => "which is for the whole gate; move it above the first [heading]".to_owned(),
        Err(_) => hint,
    })
}
