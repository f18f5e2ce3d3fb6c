//! Which checks a watch wants to run, and what it wants the record to say.

use super::{Checks, FIRST_ANSWERS, Machine, Record, Settings};
use crate::config::WatchPolicy;
use crate::controller::SlurmdState;
use crate::health::{Cause, Intent, decide};
use crate::look::Occasion;
use crate::record::{Effect, Health, KeepOut, Started, Target, Wait, Wanted};
use crate::store::{HoldState, State};
use crate::watch::Duty;

impl Machine {
    pub(super) fn wanted_checks(&self, settings: &Settings, state: &State) -> Option<Checks> {
        let occasion = self.wanted_occasion(settings, state).filter(|_| self.is_active(state))?;
        let is_boot = occasion == Occasion::Boot;
        let excused = state.ledger.excused().filter(|_| is_boot).map(|entry| entry.id.clone());
        Some(Checks {
            occasion,
            may_fetch: is_boot && self.slurmd.has_failed(),
            excused: excused.collect(),
            unmet: if is_boot { Vec::new() } else { state.ledger.unmet() },
            are_on_demand: self.duty == Duty::HOOK,
            recalls: state.ledger.recalls,
        })
    }

    fn wanted_occasion(&self, settings: &Settings, state: &State) -> Option<Occasion> {
        let (ledger, outage) = (&state.ledger, &state.ledger.outage);
        let is_in_service = ledger.occasion == Occasion::Service
            && settings.policy.watch.policy != WatchPolicy::Boot;
        // The first read gives the node's name, and shows whether an earlier boot has drained it.
        let has_tried_record = state.record.known_as.is_some()
            || !matches!(self.record, Record::Unread)
            || self.now >= self.since + FIRST_ANSWERS;
        let must_end_outage = outage.is_open && self.recovers_for_hook(state);
        if !self.duty.may_drain && !self.has_reason_to_clear && !must_end_outage {
            None
        } else if outage.is_open {
            Some(if outage.is_from_boot { Occasion::Boot } else { Occasion::Service })
        } else if is_in_service || self.duty == Duty::HOOK {
            Some(Occasion::Service)
        } else if self.goes_on(settings) && self.slurmd.daemon().is_some() {
            has_tried_record.then_some(Occasion::Service)
        } else if ledger.is_released {
            None
        } else {
            let is_needed = self.has_reason_to_clear
                || self.must_become_ready(settings, state)
                || self.must_start_slurmd(state);
            is_needed.then_some(Occasion::Boot)
        }
    }

    /// Whether the record may be changed. While slurmd does not answer, a plugin may be holding it,
    /// so that needs a status which shows that the hold has ended.
    fn is_active(&self, state: &State) -> bool {
        let (ledger, outage) = (&state.ledger, &state.ledger.outage);
        let was_let_start = state.slurmds_hold().is_some_and(HoldState::has_started_slurmd);
        let is_awaited = outage.is_open || (self.slurmd.has_failed() && self.was_marked);
        let has_work_without_slurmd = self.duty == Duty::HOOK
            || ledger.occasion == Occasion::Service
            || (outage.is_open && !outage.is_from_boot)
            || (was_let_start && self.slurmd.state.is_some() && is_awaited)
            || state.slurmd.fault.is_some()
            || self.must_start_slurmd(state);
        self.slurmd.daemon().is_some() || (self.duty.may_drain && has_work_without_slurmd)
    }

    /// `None` while there is nothing to compare the record with.
    pub(super) fn wanted(&self, settings: &Settings, state: &State) -> Option<Wanted> {
        let is_due = self.is_active(state) && !self.must_ask_slurmd_first(state);
        let (health, cause) = self.health(settings, state).filter(|_| is_due)?;
        let has_features = self.duty.may_drain && self.occasion() == Some(Occasion::Service);
        let started = Started {
            health,
            remedy: self.remedy(health, settings, state),
            daemon: self.slurmd.daemon(),
            resume_reasons: settings.resume_reasons.clone(),
            warning: state.ledger.warning.text(),
            slurmd_fault: state.slurmd.fault.clone(),
            features: if has_features { state.ledger.features() } else { Vec::new() },
        };
        let shown = state.record.shown_events.filter(|_| state.ledger.has_open_event());
        let out_at = shown.map(|shown| shown.out_at);
        Some(Wanted { cause, out_at, ..Wanted::of(Target::Started(started)) })
    }

    fn health(&self, settings: &Settings, state: &State) -> Option<(Health, Cause)> {
        let (ledger, has_slurmd) = (&state.ledger, self.slurmd.daemon().is_some());
        let fault = state.slurmd.fault.as_ref();
        let unknown =
            || (has_slurmd || fault.is_some()).then(|| (Health::Unknown, Cause::default()));
        let as_it_is = Some((Health::Unready(KeepOut::AsItIs), Cause::default()));
        let is_clear = matches!(self.record, Record::Read { clear_since: Some(_), .. });
        let (keep_out, cause) = match decide(ledger, &settings.policy, &self.sight) {
            // A record that is clear is read for its features alone.
            _ if state.is_record_clear() && self.duty.may_drain => return unknown(),
            _ if self.must_read_first(state) && !ledger.outage.is_open => return unknown(),
            Intent::Serve if has_slurmd => {
                let was_reloaded = self.slurmd.was_reloaded(self.now);
                return Some((Health::Ready { was_reloaded }, Cause::default()));
            }
            Intent::Serve if fault.is_some() => {
                return fault.map(|fault| (Health::Unready(KeepOut::No), fault.cause()));
            }
            Intent::Serve if ledger.occasion == Occasion::Service || ledger.is_released => {
                return None;
            }
            Intent::Serve => (KeepOut::No, Cause::said("ready, but slurmd is not running")),
            // The comment is the watch's.
            _ if !self.duty.may_drain && ledger.outage.is_open && !ledger.outage.is_from_boot => {
                return as_it_is;
            }
            _ if !self.duty.may_drain => return unknown(),
            Intent::Undecided | Intent::Keep(_)
                if is_clear
                    && !ledger.outage.is_open
                    && self.must_become_ready(settings, state) =>
            {
                return None;
            }
            Intent::Undecided => return unknown(),
            Intent::Keep(_) if self.checks.is_none() && !ledger.outage.is_open => return unknown(),
            Intent::Settle => return as_it_is,
            Intent::Keep(cause) => (KeepOut::No, cause),
            Intent::Warn(cause) => (KeepOut::OnlyComment, cause),
            Intent::Drain(cause) => (KeepOut::Yes, cause),
        };
        let has_looked = self.sight.is_complete
            || ledger.is_confirmed(&self.sight)
            || (self.checks.is_some() && self.now >= self.checks_since + FIRST_ANSWERS);
        has_looked.then_some((Health::Unready(keep_out), cause))
    }

    /// What stands between the node and its return.
    pub(super) fn wait(&self, state: &State) -> Option<String> {
        let looks_at_boot = self.checks.is_some()
            && (self.occasion() == Some(Occasion::Boot) || !self.duty.may_drain);
        let is_unready =
            looks_at_boot && state.ledger.entries.iter().any(|entry| entry.check.holds());
        let text = match (self.slurmd.state.as_ref()?, &self.record) {
            (SlurmdState::Absent { cause, .. }, _) => &format!("slurmd does not answer ({cause})"),
            (_, Record::Unreadable(problem)) => problem,
            _ if is_unready => &state.ledger.report(self.now).summary,
            (_, Record::Unread) => return None,
            (_, Record::Read { effect, .. }) => match effect {
                Effect::NotRegistered => "slurmd has not registered",
                Effect::NeedsPerson if state.history.cure.waits => "the node waits for a person",
                Effect::NeedsPerson => {
                    "the node has crashed, and resume_reasons does not forgive that"
                }
                Effect::Drained if !self.duty.may_drain => {
                    "the node has not passed for watch_settle"
                }
                Effect::Waits(Wait::Reboot) => "a reboot is pending",
                Effect::Waits(Wait::ValidRegistration) => {
                    "slurmd was told to read its files again, and has not registered validly"
                }
                _ => return None,
            },
        };
        Some(text.to_owned())
    }
}
