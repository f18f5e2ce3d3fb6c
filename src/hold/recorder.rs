//! A hold's copy of the state, and when it goes to the store. While a hold runs, no other process
//! changes the state.

use std::time::Duration;

use super::HoldReport;
use super::policy::Held;
use crate::config::{Config, Invocation};
use crate::control::{Control, Level};
use crate::health::Ledger;
use crate::look::Baseline;
use crate::probe::kinds::controller;
use crate::record::HoldHistory;
use crate::report::{self, Decision, Report};
use crate::store::{HoldState, State, Store};

/// A later stage that ends sooner leaves the status to the stage that did the waiting.
const LATER_STAGE_DELAY: Duration = Duration::from_secs(1);
/// Spares a ready node all writes but the last.
const WRITE_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Recorder {
    pub(super) store: Store,
    pub(crate) state: State,
    hold: HoldState,
    /// It becomes the baseline only once slurmd starts.
    worked: Baseline,
    is_later_stage: bool,
    /// How long the wait for the fabric took, if that came just before.
    pub(super) fabric_wait: Duration,
    next_write: Duration,
    /// The history as it was last written, or as the hold found it.
    written: HoldHistory,
    has_written: bool,
    pub(super) has_lost_table: bool,
}

impl Recorder {
    /// Takes up the history of an earlier hold, unless slurmd has been running since.
    pub(crate) fn new(
        store: Store,
        invocation: Invocation,
        held: Held,
        is_later_stage: bool,
    ) -> Self {
        let (mut state, now) = (store.state().clone(), store.now());
        let earlier = state.hold.take();
        let fabric_wait =
            earlier.as_ref().filter(|hold| hold.is_for_mounts && held == Held::Slurmd);
        let fabric_wait = fabric_wait.map(|hold| hold.elapsed).unwrap_or_default();
        if !earlier.is_some_and(|hold| is_later_stage || !hold.has_started_slurmd()) {
            state.history.begin_again(now);
        }
        (state.invocation, state.watch, state.history.ended) = (invocation, None, None);
        (state.ledger.first_ready, state.ledger.is_released) = (None, false);
        (state.ledger.warning, state.slurmd) = Default::default();
        (state.record.known_as, state.record.clear_at, state.record.recovered) = (None, None, None);
        Self {
            hold: HoldState {
                is_for_mounts: held == Held::Mounts,
                ..HoldState::new(store.this_process(), now)
            },
            written: state.history.clone(),
            store,
            state,
            worked: Baseline::new(),
            is_later_stage,
            fabric_wait,
            next_write: if is_later_stage { LATER_STAGE_DELAY } else { WRITE_INTERVAL },
            has_written: false,
            has_lost_table: false,
        }
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.state.ledger
    }

    pub(super) fn now(&self) -> Duration {
        self.store.now()
    }

    /// Keeps a copy for the watch, which may find the files broken or gone.
    pub(crate) fn take_config(&mut self, config: &Config) {
        self.has_lost_table = config.has_lost_table;
        self.hold.has_broken_config = !config.faults.is_empty();
        self.store.metrics_file.clone_from(&config.options.metrics_file);
        // The status cannot be written either then, and that is warned of.
        let _ = self.store.save_config(self.state.invocation.file(), &config.sources);
    }

    pub(super) fn is_saved(&self) -> bool {
        !self.has_written || self.store.is_saved()
    }

    /// Whether `watch` will learn this hold's arguments, and so run the same checks.
    pub(super) fn can_hand_over(&self) -> bool {
        let Invocation { config_file, arguments, .. } = &self.state.invocation;
        self.is_saved() || (config_file.is_none() && arguments.is_empty())
    }

    pub(super) fn note_worked(&mut self, report: &Report) {
        self.worked.extend(report.worked.clone());
    }

    pub(super) fn show(&mut self, report: &Report, control: &mut Control<'_>) {
        let differs = report.checks != self.hold.checks
            || report.warnings != self.hold.warnings
            || self.state.ledger.revision != self.store.state().ledger.revision;
        if self.state.history != self.written || (differs && report.elapsed >= self.next_write) {
            self.take(report);
            self.write(control);
            self.next_write = report.elapsed + WRITE_INTERVAL;
        }
    }

    pub(crate) fn close(mut self, held: &HoldReport, control: &mut Control<'_>) {
        match &held.report {
            Some(report) => self.take(report),
            None => {
                (self.hold.state, self.hold.summary) =
                    (held.unchecked_state(), held.summary.clone());
                self.hold.checks.clear();
            }
        }
        (self.hold.decision, self.hold.is_running) = (Some(held.decision), false);
        self.state.history.ended = Some(self.now());
        let ledger = &mut self.state.ledger;
        // An outage of the controller is not the node's fault.
        ledger.entries.retain(|entry| entry.check.kind != controller::KIND.name);
        ledger.confirm_failures();
        if self.hold.is_for_mounts {
            (self.hold.decision, self.hold.state) = (None, report::State::Waiting);
        } else if held.starts_slurmd() {
            ledger.learn(std::mem::take(&mut self.worked));
            held.report.iter().for_each(|report| ledger.learn_guesses(report));
        }
        let has_news = ledger.baseline != self.store.state().ledger.baseline;
        if !self.is_later_stage || self.has_written || held.decision != Decision::Released {
            self.write(control);
        } else if has_news {
            self.store.update(|state| state.ledger.baseline.clone_from(&ledger.baseline));
        }
    }

    fn take(&mut self, report: &Report) {
        (self.hold.state, self.hold.elapsed) = (report.state, report.elapsed);
        self.hold.summary.clone_from(&report.summary);
        self.hold.checks.clone_from(&report.checks);
        self.hold.warnings.clone_from(&report.warnings);
        self.hold.updated = self.now();
    }

    fn write(&mut self, control: &mut Control<'_>) {
        let was_saved = self.is_saved();
        self.store.update(|state| {
            // A watch that could not know of this hold may have written reasons of its own.
            if !was_saved {
                self.state.history.readings.add_reasons_of(&state.history.readings);
            }
            // The store itself adds to that.
            let past = std::mem::take(&mut state.past);
            *state = State { hold: Some(self.hold.clone()), past, ..self.state.clone() };
        });
        self.written.clone_from(&self.state.history);
        self.has_written = true;
        self.store.new_warnings().into_iter().for_each(|line| control.log(Level::Warning, line));
    }
}
