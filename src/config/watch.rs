//! The keys that say what becomes of a node after its boot.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::look::AtJob;
use crate::look::job::JobBoundary;
use crate::settings::{ConfigError, Settings, value};

const POLICIES: [(&str, WatchPolicy); 3] =
    [("boot", WatchPolicy::Boot), ("report", WatchPolicy::Report), ("drain", WatchPolicy::Drain)];
const CURES: [(&str, bool); 2] = [("none", false), ("reboot", true)];
/// The most failures or faults that a key may count. So many are remembered.
pub(crate) const MAX_COUNT: usize = 32;
/// A node's reason lists the time of each.
pub(crate) const MAX_REBOOTS: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum WatchPolicy {
    /// Nothing, once the node has been ready.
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
    /// How long a check that an edit has brought only reports, unless it passes.
    pub(crate) trial: Duration,
    /// How long a job's start or end waits for a failing check to pass.
    pub(crate) job_wait: Duration,
    /// How many failures of one check in ten minutes are a fault, however short. Zero for none.
    pub(crate) flaps: usize,
    /// The key `cure`.
    pub(crate) cures_by_reboot: bool,
    /// In 24 hours.
    pub(crate) max_reboots: usize,
    /// How many drains for the node's own hardware in seven days leave it for a person.
    pub(crate) max_faults: Option<usize>,
}

/// The key `watch` of one check.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CheckWatch {
    No,
    /// It never drains a running node.
    Report,
    Yes,
}

impl Default for WatchOptions {
    fn default() -> Self {
        let [interval, grace, settle, trial, job_wait] =
            [30, 10, 60, 600, 5].map(Duration::from_secs);
        Self {
            policy: WatchPolicy::Drain,
            interval,
            grace,
            settle,
            trial,
            job_wait,
            flaps: 3,
            cures_by_reboot: false,
            max_reboots: 2,
            max_faults: None,
        }
    }
}

impl WatchOptions {
    /// A site that lets an unready node start does not want a running one drained either.
    pub(super) fn read(settings: &Settings, proceeds: bool) -> Result<Self, ConfigError> {
        let usual = Self::default();
        let interval = settings.get("watch_interval", interval)?;
        let policy = settings.get("watch", |text| value::choice(text, &POLICIES))?;
        let flaps = settings.get("watch_flaps", |text| value::number(text, 0..=MAX_COUNT))?;
        let cure = settings.get("cure", |text| value::choice(text, &CURES))?;
        let max_reboots =
            settings.get("max_reboots", |text| value::number(text, 0..=MAX_REBOOTS))?;
        Ok(Self {
            policy: policy.unwrap_or(if proceeds { WatchPolicy::Report } else { usual.policy }),
            interval: interval.unwrap_or(usual.interval),
            grace: settings.get("watch_grace", value::duration)?.unwrap_or(usual.grace),
            settle: settings.get("watch_settle", value::duration)?.unwrap_or(usual.settle),
            trial: settings.get("watch_trial", value::duration)?.unwrap_or(usual.trial),
            job_wait: settings.get("job_wait", value::duration)?.unwrap_or(usual.job_wait),
            flaps: flaps.unwrap_or(usual.flaps),
            cures_by_reboot: cure.unwrap_or(usual.cures_by_reboot),
            max_reboots: max_reboots.unwrap_or(usual.max_reboots),
            max_faults: settings.get("max_faults", max_faults)?.flatten(),
        })
    }
}

/// Zero could mean no limit, or no fault at all.
fn max_faults(text: &str) -> Result<Option<usize>, String> {
    match text.eq_ignore_ascii_case("none") {
        true => Ok(None),
        false => value::number(text, 1..=MAX_COUNT)
            .map(Some)
            .map_err(|problem| problem + ", or \"none\""),
    }
}

pub(super) fn interval(text: &str) -> Result<Duration, String> {
    let interval = Some(value::duration(text)?).filter(|interval| !interval.is_zero());
    interval.ok_or_else(|| "expected more than zero".to_owned())
}

pub(super) fn at_job(text: &str) -> Result<AtJob, String> {
    let choices = [
        ("both", AtJob::Both),
        ("start", AtJob::Only(JobBoundary::Start)),
        ("end", AtJob::Only(JobBoundary::End)),
        ("never", AtJob::Never),
    ];
    value::choice(text, &choices)
}

/// A line that is appended to the file lands in its last check.
pub(super) fn of_check(text: &str) -> Result<CheckWatch, String> {
    match (value::boolean(text), value::choice(text, &POLICIES)) {
        (Ok(true), _) => Ok(CheckWatch::Yes),
        (Ok(false), _) => Ok(CheckWatch::No),
        (_, Ok(WatchPolicy::Report)) => Ok(CheckWatch::Report),
        (_, Ok(_)) => {
            Err("which is for the whole gate; move it above the first [heading]".to_owned())
        }
        (_, Err(_)) => Err("expected true, false or \"report\"".to_owned()),
    }
}
