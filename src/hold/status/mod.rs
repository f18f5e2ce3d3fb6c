//! The status file: the current or last hold of this boot.

pub(super) mod marker;
mod metrics;
mod systemd;
#[cfg(test)]
mod tests;
mod timeline;
mod watch;
pub(super) mod writer;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use self::watch::WatchStatus;
use super::Decision;
use super::machine::{HoldHistory, PastHold};
use crate::error::Error;
use crate::report::{CheckReport, History, Report, State, Worked, millis, optional_millis};
use crate::{sys, text};

const PATH: &str = "/run/nodegate/status.json";
const DEFAULT_METRICS_PATH: &str = "/run/nodegate/nodegate.prom";
/// Raised only if a reader of an earlier format would misread the file. A field may be added,
/// with a default, so that a file from before it still opens.
const FORMAT: u32 = 1;
const MAX_MIB: u64 = 16;

/// How a hold was called, so that `watch` and `recover` can run the same checks.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct HoldArguments {
    pub(super) config_file: Option<PathBuf>,
    pub(super) arguments: Vec<String>,
    pub(super) slurmd_options: Vec<String>,
}

/// The current or last hold of this boot, and what the watch has seen since. It displays as
/// `nodegate status` does.
///
/// ```
/// match nodegate::HoldStatus::read()? {
///     Some(status) => println!("{status}"),
///     None => println!("No hold has run in this boot."),
/// }
/// # Ok::<(), nodegate::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HoldStatus {
    format: u32,
    boot_id: String,
    /// The node's state when the hold, or `watch`, last looked. `Skipped` if the hold gave no verdict.
    pub state: State,
    /// One line that names what holds or held the node, if anything does.
    pub summary: String,
    /// How long the hold has lasted.
    #[serde(rename = "elapsed_ms", with = "millis")]
    pub elapsed: Duration,
    /// What each check last found.
    pub checks: Vec<CheckReport>,
    /// The warnings of the hold's last report.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// `None` while the hold lasts, and if it was killed.
    pub decision: Option<Decision>,
    /// Whether the hold is still going on.
    pub is_running: bool,
    /// The process that holds.
    pid: u32,
    /// When `elapsed` was taken, as a span since the boot.
    #[serde(rename = "updated_ms", with = "millis")]
    pub(super) updated: Duration,
    /// When `watch` first found the node ready, as a span since the boot.
    #[serde(rename = "ready_ms", with = "optional_millis")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    first_ready: Option<Duration>,
    /// When `watch` or `recover` returned the node to service, as a span since the boot.
    #[serde(rename = "recovered_ms", with = "optional_millis")]
    pub(super) recovered: Option<Duration>,
    /// Whether this is the wait for the fabric, which the hold of slurmd will take up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_before_mounts: bool,
    #[serde(default, skip_serializing_if = "Worked::is_empty")]
    pub(super) worked: Worked,
    /// While a watch follows the node, `state`, `summary`, `checks` and `warnings` are its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    watch: Option<Box<WatchStatus>>,
    #[serde(flatten)]
    pub(super) history: HoldHistory,
    #[serde(flatten)]
    pub(super) invocation: HoldArguments,
}

impl HoldStatus {
    pub(super) fn new(history: HoldHistory, invocation: HoldArguments) -> Self {
        Self {
            format: FORMAT,
            boot_id: marker::boot_id().unwrap_or_default(),
            state: State::Waiting,
            summary: String::new(),
            elapsed: Duration::ZERO,
            checks: Vec::new(),
            warnings: Vec::new(),
            decision: None,
            is_running: true,
            pid: std::process::id(),
            updated: sys::uptime(),
            first_ready: None,
            recovered: None,
            is_before_mounts: false,
            worked: Worked::new(),
            watch: None,
            history,
            invocation,
        }
    }

    /// Reads `/run/nodegate/status.json`. `None` if no hold has written it in this boot.
    pub fn read() -> Result<Option<Self>, Error> {
        let read = || Self::parse(&sys::read_bounded(Path::new(PATH), MAX_MIB)?);
        let mut status = match read() {
            Ok(status) if marker::boot_id().is_ok_and(|id| id == status.boot_id) => status,
            Err(source) if source.kind() != io::ErrorKind::NotFound => {
                return Err(Error::System { action: "read /run/nodegate/status.json", source });
            }
            Ok(_) | Err(_) => return Ok(None),
        };
        // The file is written only when something changes, and not at all by a hold that is killed.
        let holder = Pid::from_raw(status.pid.cast_signed());
        status.is_running &= nix::unistd::getpgid(Some(holder)) != Err(Errno::ESRCH);
        if status.is_running {
            let now = sys::uptime();
            status.elapsed += now.saturating_sub(status.updated);
            status.updated = now;
        }
        Ok(Some(status))
    }

    pub(crate) fn parse(json: &[u8]) -> io::Result<Self> {
        match serde_json::from_slice::<Self>(json)? {
            status if status.format == FORMAT => Ok(status),
            _ => Err(io::Error::other("it is in the format of a later release")),
        }
    }

    /// Whether the hold found the node ready, or `watch` or `recover` has since. While a watch
    /// follows the node, whether it is ready now.
    pub fn is_ready(&self) -> bool {
        self.state == State::Ready || (self.recovered.is_some() && self.watch.is_none())
    }

    /// Who has run `nodegate release` for this node in this boot, by their own account.
    pub fn released_by(&self) -> Option<&str> {
        Some(&self.history.release.as_ref()?.by)
    }

    /// One line of JSON, as `nodegate status --json` prints it.
    pub fn to_json(&self) -> String {
        #[derive(Serialize)]
        struct Json<'a> {
            #[serde(flatten)]
            status: &'a HoldStatus,
            slowest: Option<&'a str>,
        }
        let slowest = self.slowest().map(|check| check.name.as_str());
        serde_json::to_string(&Json { status: self, slowest }).expect("its paths are UTF-8")
    }

    /// `None` for the wait before the mounts.
    pub(super) fn as_past_hold(&self) -> Option<PastHold> {
        (!self.is_before_mounts).then(|| PastHold {
            failing: self
                .checks
                .iter()
                .filter(|own| own.holds())
                .map(|own| own.name.clone())
                .collect(),
            decision: self.decision,
            is_running: self.is_running,
            has_verdict: !self.checks.is_empty(),
            has_been_ready: self.is_ready() || self.first_ready.is_some() || self.watch.is_some(),
            condition: self.condition(),
            summary: self.summary.clone(),
            history: self.history.clone(),
        })
    }

    /// Takes what the checks have found since the hold. The times stay those of the hold.
    pub(super) fn follow(&mut self, report: &Report) {
        // A round that began as the node was released has left out the checks that fail.
        if self.history.is_released() {
            return;
        }
        let is_same = |a: &CheckReport, b: &CheckReport| a.name == b.name && a.source == b.source;
        let is_gone =
            |old: &CheckReport| old.holds() && !report.checks.iter().any(|new| is_same(old, new));
        self.checks.retain(|old| !is_gone(old));
        for new in &report.checks {
            let Some(old) = self.checks.iter_mut().find(|old| is_same(old, new)) else {
                self.checks.push(CheckReport {
                    ready_after: None,
                    history: History::default(),
                    ..new.clone()
                });
                continue;
            };
            if new.state.passes() && !old.state.passes() {
                old.history.waited_for = Some(old.message.clone());
            }
            let ready_after = old.ready_after.filter(|_| new.state == State::Ready);
            *old = CheckReport { ready_after, history: old.history.clone(), ..new.clone() };
        }
        (self.state, self.summary) = (report.state, report.summary.clone());
        self.warnings.clone_from(&report.warnings);
        self.worked.extend(report.worked.clone());
        self.first_ready = self.first_ready.or(report.is_ready().then(sys::uptime));
    }

    /// Changes the status and the metrics of a hold that is over, if there is one.
    pub(super) fn amend(
        metrics_file: Option<&Path>,
        change: impl FnOnce(&mut Self),
    ) -> Result<(), String> {
        let Some(old) = Self::read().ok().flatten().filter(|own| !own.is_running) else {
            return Ok(());
        };
        let mut status = old.clone();
        change(&mut status);
        // The files of a hold that was killed still say that it runs.
        if status == old && old.decision.is_some() {
            return Ok(());
        }
        status.write().and(status.write_metrics(metrics_file))
    }

    pub(super) fn write(&self) -> Result<(), String> {
        publish(Path::new(PATH), serde_json::to_string(self).map(|json| json + "\n"))
    }

    pub(super) fn write_metrics(&self, path: Option<&Path>) -> Result<(), String> {
        if let Some(path) = path.filter(|path| !sys::locality::is_local(path)) {
            let path = path.display();
            return Err(format!("not writing {path}, since a mount that is not local could hang"));
        }
        let booted_at = sys::booted_at();
        publish(path.unwrap_or(Path::new(DEFAULT_METRICS_PATH)), Ok(self.metrics(booted_at)))
    }
}

fn publish(path: &Path, content: serde_json::Result<String>) -> Result<(), String> {
    let write = || {
        sys::create_folder(&path.with_file_name(""))?;
        sys::replace_file(path, content?.as_bytes())
    };
    write().map_err(|error| format!("cannot write {}: {}", path.display(), text::cause(&error)))
}
