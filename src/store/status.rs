//! The state as users see it. Pure, but for `read`.

use std::io;
use std::time::Duration;

use serde::Serialize;

use super::file::FORMAT;
use super::watch_status::WatchStatus;
use super::{HoldState, Incident, Process, Store};
use crate::config::Invocation;
use crate::error::Error;
use crate::health::Catches;
use crate::record::HoldHistory;
use crate::report::{CheckReport, Decision, History, Millis, OptionalMillis, Report, State};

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
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct HoldStatus {
    format: u32,
    boot_id: String,
    /// The node's state when the hold, or `watch`, last looked. `Skipped` if the hold gave no verdict.
    pub state: State,
    /// One line that names what holds or held the node, if anything does.
    pub summary: String,
    /// How long the hold has lasted.
    #[serde(rename = "elapsed_ms", with = "Millis")]
    pub elapsed: Duration,
    /// What each check last found.
    pub checks: Vec<CheckReport>,
    /// The warnings of the last report.
    pub warnings: Vec<String>,
    /// `None` while the hold lasts, and if it was killed.
    pub decision: Option<Decision>,
    /// Whether the hold is still going on.
    pub is_running: bool,
    /// Whether the node stays drained until a person resumes or releases it, for `max_reboots` or `max_faults`.
    pub waits_for_person: bool,
    /// The node's faults, crashes and reboots in this boot and earlier ones, oldest first.
    #[serde(rename = "history")]
    pub incidents: Vec<Incident>,
    /// The process that holds.
    pid: u32,
    /// When `elapsed` was taken, as a span since the boot.
    #[serde(rename = "updated_ms", with = "Millis")]
    pub(super) updated: Duration,
    /// When `watch` first found the node ready, as a span since the boot.
    #[serde(rename = "ready_ms", with = "OptionalMillis", skip_serializing_if = "Option::is_none")]
    pub(super) first_ready: Option<Duration>,
    /// When `watch` or `recover` returned the node to service, as a span since the boot.
    #[serde(rename = "recovered_ms", with = "OptionalMillis")]
    pub(super) recovered: Option<Duration>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_before_mounts: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) watch: Option<Box<WatchStatus>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) jobs: Option<Box<Catches>>,
    #[serde(flatten)]
    history: HoldHistory,
    #[serde(flatten)]
    invocation: Invocation,
    /// As the hold itself left it.
    #[serde(skip)]
    pub(super) hold: Box<HoldState>,
    #[serde(skip)]
    is_ready: bool,
    #[serde(skip)]
    pub(super) slurmd_fault: Option<String>,
}

impl super::State {
    /// Whether a hold or a watch has anything to show.
    pub(super) fn is_shown(&self) -> bool {
        self.hold.is_some() || self.watch.is_some() || self.slurmd.fault.is_some()
    }
}

impl HoldStatus {
    /// `booted_at` is Unix time.
    pub(super) fn of(state: &super::State, boot_id: String, booted_at: Duration) -> Self {
        let ledger = &state.ledger;
        let hold = state.hold.clone().filter(|hold| !hold.is_for_mounts || state.watch.is_none());
        let hold = hold.unwrap_or_else(|| HoldState {
            state: State::Skipped,
            summary: "no hold has run in this boot".to_owned(),
            decision: Some(Decision::Exempt),
            is_running: false,
            ..HoldState::new(Process::default(), Duration::ZERO)
        });
        let watch = WatchStatus::of(state, &hold, booted_at).map(Box::new);
        let present = match (&state.watch, &watch) {
            (None, _) => None,
            (_, Some(_)) => Some(ledger.report(hold.elapsed)),
            (_, None) => Some(with_times_of(&hold, ledger.report(hold.elapsed))),
        };
        let fault = state.slurmd.fault.as_ref().filter(|_| !hold.is_running);
        let present = match (fault, present) {
            (Some(fault), Some(report)) => Some(fault.added_to(report.checks, report.warnings)),
            (Some(fault), None) => Some(fault.added_to(hold.checks.clone(), hold.warnings.clone())),
            (None, present) => present,
        };
        let (present, summary, checks, warnings) = match present {
            Some(Report { state, summary, checks, warnings, .. }) => {
                (state, summary, checks, warnings)
            }
            None => (hold.state, hold.summary.clone(), hold.checks.clone(), hold.warnings.clone()),
        };
        let mut history = state.history.clone();
        history.release.iter_mut().for_each(|release| release.is_in_force = ledger.is_released);
        Self {
            format: FORMAT,
            boot_id,
            state: present,
            summary,
            elapsed: hold.elapsed,
            checks,
            warnings,
            decision: hold.decision,
            is_running: hold.is_running,
            waits_for_person: state.history.cure.waits,
            incidents: state.past.incidents.clone(),
            pid: hold.process.pid,
            updated: hold.updated,
            first_ready: ledger
                .first_ready
                .filter(|at| *at > hold.updated && hold.state != State::Ready),
            recovered: state.record.recovered,
            is_before_mounts: hold.is_for_mounts,
            watch,
            jobs: ledger.catches.last.as_ref().map(|_| Box::new(ledger.catches.clone())),
            history,
            invocation: state.invocation.clone(),
            // Release 0.1 noted a return, and not the looks that led to it.
            is_ready: present == State::Ready
                || (state.watch.is_none() && fault.is_none() && state.record.recovered.is_some()),
            slurmd_fault: fault.map(|fault| fault.message.clone()),
            hold: Box::new(hold),
        }
    }

    /// Reads `/run/nodegate/status.json`. `None` if no hold has written it in this boot.
    pub fn read() -> Result<Option<Self>, Error> {
        let unknown = |problem| Error::system("tell the status")(io::Error::other(problem));
        Store::open().status().map_err(unknown)
    }

    /// Whether the node was ready when the hold, or the watch after it, last looked.
    pub fn is_ready(&self) -> bool {
        self.is_ready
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
}

/// The hold's checks with what has been found since. The times stay those of the hold.
fn with_times_of(hold: &HoldState, present: Report) -> Report {
    let is_same = |a: &CheckReport, b: &CheckReport| a.name == b.name && a.source == b.source;
    let is_gone =
        |old: &CheckReport| old.holds() && !present.checks.iter().any(|new| is_same(old, new));
    let mut checks = hold.checks.clone();
    checks.retain(|old| !is_gone(old));
    for new in &present.checks {
        let Some(old) = checks.iter_mut().find(|old| is_same(old, new)) else {
            checks.push(CheckReport { history: History::default(), ..new.clone() });
            continue;
        };
        if new.state.passes() && !old.state.passes() {
            old.history.waited_for = Some(old.message.clone());
        }
        let ready_after = old.ready_after.filter(|_| new.state == State::Ready);
        *old = CheckReport { ready_after, history: old.history.clone(), ..new.clone() };
    }
    Report { checks, ..present }
}
