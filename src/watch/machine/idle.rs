//! When the checks with `only_idle` may run, apart from the boot.

use std::time::Duration;

use super::{Action, Machine, Settings, job_looks};
use crate::controller::NodeUse;
use crate::look::{Look, Occasion};
use crate::report::Report;
use crate::store::State;
use crate::watch::Duty;

/// How often a drained node that has a test to run asks whether it is still drained and empty.
const ASK_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Idleness {
    /// When the question that is under way was put.
    asked_at: Option<Duration>,
    /// The last answer, and when its question was put.
    answer: Option<(NodeUse, Duration)>,
}

impl Machine {
    pub(super) fn take_use(&mut self, found: NodeUse) {
        let asked_at = self.idleness.asked_at.take().unwrap_or_default();
        if self.idleness.answer.is_none_or(|(_, at)| at < asked_at) {
            self.idleness.answer = Some((found, asked_at));
        }
    }

    /// A job is starting, whatever the controller has said.
    pub(super) fn note_job(&mut self) {
        self.idleness.answer = Some((NodeUse::MayHaveJob, self.now));
    }

    /// `None` until there is an answer from `since` or later.
    pub(super) fn node_use(&mut self, since: Duration) -> Option<NodeUse> {
        let known = self.idleness.answer.filter(|(_, at)| *at >= since);
        if known.is_none() && self.idleness.asked_at.is_none() {
            self.idleness.asked_at = Some(self.now);
            self.actions.push(Action::AskUse);
        }
        Some(known?.0)
    }

    /// A round of `nodegate-health` is too short for a load test, and a hook's own loop is for its job.
    pub(super) fn test_while_drained(
        &mut self,
        report: &Report,
        settings: &Settings,
        state: &State,
    ) {
        let is_out = state.ledger.outage.is_open && self.occasion() == Some(Occasion::Service);
        if !is_out || ![Duty::WATCH, Duty::RECOVER].contains(&self.duty) {
            return;
        }
        let (usual, now) = (settings.policy.watch.interval, self.now);
        let demand = |look: &Look| {
            let (entry, interval) =
                (state.ledger.entry(&look.id), look.job.interval.unwrap_or(usual));
            let since = look.at.map_or(Duration::ZERO, |at| at + interval.min(usual));
            let is_due =
                look.job.only_idle && now >= since && job_looks::is_due(entry, interval, now);
            is_due.then(|| job_looks::demand(look, entry, since))
        };
        let demands = Vec::from_iter(report.looks.iter().filter_map(demand));
        if demands.is_empty() {
            return;
        }
        // A test that is running goes on while the question is put again.
        let is_running = report.looks.iter().any(|look| look.job.only_idle && look.is_running);
        let earlier = self.idleness.answer.map(|(found, _)| found).filter(|_| is_running);
        if self.node_use(now.saturating_sub(ASK_INTERVAL)).or(earlier) == Some(NodeUse::Drained) {
            self.demands.extend(demands);
        }
    }
}
