//! All that nodegate knows of this boot. Times are spans since the boot.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Recall;
use super::past::Past;
use crate::config::{Invocation, WatchPolicy};
use crate::health::{Ledger, SlurmdFault, SlurmdHealth};
use crate::record::{HoldHistory, Release, ReleaseRequest};
use crate::report::{self, CheckReport, Decision, Millis, OptionalMillis};
use crate::slurm::KnownAs;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct State {
    /// The present or last one.
    pub(crate) hold: Option<HoldState>,
    /// The hold's, so that a watch runs the same checks. The file has it at its top level.
    #[serde(skip)]
    pub(crate) invocation: Invocation,
    /// The file has it at its top level.
    #[serde(skip)]
    pub(crate) history: HoldHistory,
    pub(crate) ledger: Ledger,
    /// `None` until the baseline has what earlier boots have left.
    pub(crate) recall: Option<Recall>,
    pub(crate) past: Past,
    pub(crate) record: RecordState,
    pub(crate) slurmd: SlurmdHealth,
    /// `None` until a watch has looked at the node since the hold.
    pub(crate) watch: Option<WatchState>,
    /// Since when a file of the last good configuration has been gone.
    #[serde(with = "OptionalMillis")]
    pub(crate) file_missing_since: Option<Duration>,
}

impl Default for State {
    fn default() -> Self {
        let (hold, invocation, ledger, record, watch, file_missing_since) = Default::default();
        Self {
            hold,
            invocation,
            history: HoldHistory::none(),
            ledger,
            recall: None,
            past: Past::default(),
            record,
            slurmd: SlurmdHealth::default(),
            watch,
            file_missing_since,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct HoldState {
    pub(crate) state: report::State,
    pub(crate) summary: String,
    pub(crate) checks: Vec<CheckReport>,
    pub(crate) warnings: Vec<String>,
    #[serde(with = "Millis")]
    pub(crate) elapsed: Duration,
    /// When `elapsed` was taken.
    #[serde(with = "Millis")]
    pub(crate) updated: Duration,
    /// `None` while the hold lasts, and if it was killed.
    pub(crate) decision: Option<Decision>,
    pub(crate) is_running: bool,
    pub(crate) process: Process,
    /// Whether this is the wait for the fabric, which the hold of slurmd will take up.
    pub(crate) is_for_mounts: bool,
    #[serde(default)]
    pub(crate) has_broken_config: bool,
}

impl HoldState {
    pub(crate) fn new(process: Process, now: Duration) -> Self {
        Self {
            state: report::State::Waiting,
            summary: String::new(),
            checks: Vec::new(),
            warnings: Vec::new(),
            elapsed: Duration::ZERO,
            updated: now,
            decision: None,
            is_running: true,
            process,
            is_for_mounts: false,
            has_broken_config: false,
        }
    }

    pub(crate) fn has_started_slurmd(&self) -> bool {
        self.decision.is_some_and(Decision::starts_slurmd)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Process {
    pub(crate) pid: u32,
    /// Tells it from a later one with the same id. In ticks of the kernel's clock.
    pub(crate) started: Option<u64>,
}

/// What is known of the controller's record.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RecordState {
    pub(crate) known_as: Option<KnownAs>,
    /// The ledger's revision for which the record had nothing of ours, and was right not to.
    pub(crate) clear_at: Option<u64>,
    /// Whether our drain stands.
    pub(crate) is_drained: bool,
    /// Whether all of ours has been taken back since the file `disable` appeared.
    pub(crate) is_withdrawn: bool,
    /// After the boot.
    pub(crate) drains: u64,
    /// Whether its features have had to be changed. slurmd repeats those that it started with in
    /// each registration, so from then on the record must be read after each.
    pub(crate) has_changed_features: bool,
    /// When the node was returned to service after its hold.
    #[serde(with = "OptionalMillis")]
    pub(crate) recovered: Option<Duration>,
    /// `None` unless our drain has shown faults that are events, and the node has stayed drained since.
    pub(crate) shown_events: Option<ShownEvents>,
}

/// An operator's resume is for the events that our drain has shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ShownEvents {
    /// When the record last had our drain.
    pub(crate) shown_at: Duration,
    /// When it last had any.
    pub(crate) out_at: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct WatchState {
    /// `None` unless the watch goes on after the boot.
    pub(crate) policy: Option<WatchPolicy>,
    /// When the outage will end, if all goes on passing.
    #[serde(with = "OptionalMillis")]
    pub(crate) returns_at: Option<Duration>,
    /// When the watch last showed that it is alive.
    #[serde(with = "Millis")]
    pub(crate) updated: Duration,
}

impl State {
    /// The hold of slurmd, if one has begun.
    pub(crate) fn slurmds_hold(&self) -> Option<&HoldState> {
        self.hold.as_ref().filter(|hold| !hold.is_for_mounts)
    }

    pub(crate) fn is_held(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.is_running)
    }

    /// Whether slurmd has been let start, or is started with no hold before it.
    pub(crate) fn expects_slurmd(&self) -> bool {
        !self.is_held() && self.slurmds_hold().is_none_or(HoldState::has_started_slurmd)
    }

    /// The record is compared anew if that is news.
    pub(crate) fn set_slurmd_fault(&mut self, fault: Option<SlurmdFault>) {
        self.ledger.revision += u64::from(self.slurmd.set(fault));
    }

    pub(crate) fn is_record_clear(&self) -> bool {
        self.record.clear_at == Some(self.ledger.revision)
    }

    /// Says whether the request was for anything that is still there.
    pub(crate) fn take_release(&mut self, request: &ReleaseRequest, now: Duration) -> bool {
        let is_taken = self.ledger.release(request.check.as_deref(), request.seen_at, now);
        if is_taken {
            self.history.cure.release();
            let checks = self.ledger.excused().map(|entry| entry.check.name.clone()).collect();
            self.history.release =
                Some(Release { by: request.by.clone(), checks, is_in_force: false });
        }
        is_taken
    }
}
