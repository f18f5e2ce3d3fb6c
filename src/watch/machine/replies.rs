//! What a watch makes of the controller's replies.

use super::{Action, Machine, Record, Settings};
use crate::config::WatchPolicy;
use crate::control::Level;
use crate::look::{CheckId, Occasion};
use crate::record::{
    Answer, Effect, Health, KeepOut, ReleaseRequest, Reply, SAVE_TIME, Started, Target, Wait,
    marks, reason,
};
use crate::slurm::{Flag, KnownAs, NewState};
use crate::store::State;
use crate::watch::{RecoveryOutcome, Until};

impl Machine {
    /// Without `settings`, the reply is from before a hold and says nothing of the present.
    pub(super) fn take_reply(
        &mut self,
        reply: &Reply,
        settings: Option<&Settings>,
        state: &mut State,
    ) {
        let is_first_reading = self.must_read_first(state);
        let target = self.reconciler.finish(reply, &mut state.history, self.now);
        let Some((target, settings)) = target.zip(settings) else {
            return;
        };
        if target == Target::Disabled {
            return self.take_withdrawal(reply, state);
        }
        if matches!(target, Target::Started(Started { daemon: Some(_), .. })) {
            self.judge_registration(reply, settings, state);
        }
        let problem = match reply {
            Ok(Some(answer)) => {
                self.learn(answer, is_first_reading, state);
                match (&answer.change.release, &answer.written) {
                    (Some(request), _) => return self.take_release(request, state),
                    (None, _) if answer.change.was_resumed => return self.take_resume(state),
                    (None, _) if !answer.change.expected.is_empty() => {
                        return self.take_expected(&answer.change.expected, state);
                    }
                    (None, Ok(())) => return self.take_answer(&target, answer, settings, state),
                    (None, Err(error)) if answer.change.reboots => {
                        format!("cannot have the node rebooted: {error}")
                    }
                    (None, Err(error)) => format!("cannot change the node's record: {error}"),
                }
            }
            Ok(None) => "the controller has no record of this node".to_owned(),
            Err(error) => format!("cannot reach the controller: {error}"),
        };
        if state.ledger.outage.is_open && state.ledger.occasion == Occasion::Service {
            self.log.warn_once(problem.clone());
        }
        self.record = Record::Unreadable(problem);
    }

    /// Takes what the read showed, whether or not the write went through.
    fn learn(
        &mut self,
        Answer { node, change, .. }: &Answer,
        is_first_reading: bool,
        state: &mut State,
    ) {
        state.record.has_changed_features |=
            change.update.features.is_some() && change.effect != Effect::NotRegistered;
        // `slurmd -F` may have been given another record since.
        let is_known =
            state.record.known_as.as_ref().is_some_and(|known| known.node == node.record.name);
        if self.duty.may_drain && !is_known && self.slurmd.daemon().is_some() {
            let (node, hosts) = (node.record.name.clone(), node.host_names.clone());
            state.record.known_as = Some(KnownAs { node, hosts });
        }
        self.has_read = true;
        let is_undecided = state.slurmds_hold().is_none_or(|hold| hold.decision.is_none());
        let was_held =
            marks::in_comment(&node.record.comment).is_some_and(|(_, since)| since.is_some());
        let is_marked = change.had_our_drain || (is_undecided && was_held);
        if is_first_reading && is_marked && !state.ledger.outage.is_open {
            state.ledger.keep_out();
        }
    }

    fn take_withdrawal(&mut self, reply: &Reply, state: &mut State) {
        let answer = match reply {
            Ok(answer) if answer.as_ref().is_none_or(|answer| answer.written.is_ok()) => answer,
            Ok(_) | Err(_) => {
                let line = "nodegate is disabled, and cannot yet take back what it has written";
                return self.log.warn_once(line.to_owned());
            }
        };
        let effect = answer.as_ref().map(|answer| answer.change.effect);
        if effect == Some(Effect::Resumed) {
            self.log.push(Level::Info, "returned the node to service");
        }
        state.record.is_drained = matches!(effect, Some(Effect::Waits(_)));
        state.record.is_withdrawn = !state.record.is_drained;
    }

    /// The node was out for something that this boot did not know it should have.
    fn take_expected(&mut self, subjects: &[(CheckId, usize)], state: &mut State) {
        self.reconciler.schedule.forget();
        if state.ledger.expect(subjects) {
            state.ledger.keep_out();
            self.checks = None;
            self.forget_looks();
        }
    }

    fn take_release(&mut self, request: &ReleaseRequest, state: &mut State) {
        self.was_marked = true;
        self.reconciler.schedule.forget();
        let line = match state.take_release(request, self.now) {
            true => format!("{} has released the node", request.by),
            false => format!(
                "the release by {} was for an earlier fault, and is passed over",
                request.by
            ),
        };
        self.note(Level::Warning, line, state);
    }

    pub(super) fn note(&mut self, level: Level, line: String, state: &mut State) {
        if state.ledger.occasion == Occasion::Service {
            state.ledger.note(self.now, line.clone());
        }
        self.log.push(level, line);
    }

    fn take_effect(
        &mut self,
        Answer { node, change, .. }: &Answer,
        settings: &Settings,
        state: &mut State,
    ) {
        let (record, is_in_service) = (&node.record, state.ledger.occasion == Occasion::Service);
        let drains = matches!(change.update.state, Some(NewState::Drain | NewState::Fail));
        if drains && !record.is(Flag::Drain) {
            state.record.drains += u64::from(is_in_service);
            let line = match is_in_service {
                true => format!("drained the node: {}", state.ledger.cause().text),
                false => "drained the node, which has not been ready yet".to_owned(),
            };
            self.note(Level::Warning, line, state);
        }
        state.record.is_drained = match change.effect {
            Effect::Drained => true,
            Effect::Waits(_) | Effect::NotRegistered | Effect::NeedsPerson => {
                state.record.is_drained || change.had_our_drain
            }
            _ => false,
        };
        self.has_reason_to_clear = match change.effect {
            Effect::Drained | Effect::Waits(Wait::Readiness | Wait::ValidRegistration) => true,
            Effect::NeedsPerson => self.duty.may_drain,
            Effect::NotRegistered | Effect::Resumed => self.has_reason_to_clear,
            _ => false,
        };
        match change.effect {
            Effect::Resumed => {
                self.resumed_from = Some(record.reason.text.clone());
                self.reconciler.schedule.forget();
                if state.watch.is_some() && !state.ledger.is_released {
                    state.record.recovered = Some(self.now);
                }
                if self.goes_on(settings) {
                    self.note(Level::Info, "returned the node to service".to_owned(), state);
                }
            }
            Effect::Waits(Wait::ValidRegistration) => {
                // The controller refuses to resume a node until slurmd has registered validly.
                let is_listed = reason::is_listed(&record.reason.text, &settings.resume_reasons);
                self.actions
                    .extend(self.slurmd.reload(is_listed, self.now).map(Action::ReloadSlurmd));
            }
            Effect::InService
                if settings.policy.watch.policy == WatchPolicy::Drain
                    && state.ledger.accept_resume(&self.sight, self.now) =>
            {
                let line = "the node passes and is in service, so watch_settle is not waited for";
                self.note(Level::Info, line.to_owned(), state);
            }
            _ => {}
        }
    }

    fn take_answer(
        &mut self,
        target: &Target,
        answer: &Answer,
        settings: &Settings,
        state: &mut State,
    ) {
        let (now, change, effect) = (self.now, &answer.change, answer.change.effect);
        let ends_early = self.duty.until == Until::Clear && !self.recovers_for_hook(state);
        let is_clear = matches!(effect, Effect::InService | Effect::LeftOut)
            || (ends_early && matches!(effect, Effect::NeedsPerson | Effect::OutOfService));
        self.was_marked |= !change.is_empty() || !(is_clear || effect == Effect::NotRegistered);
        self.take_effect(answer, settings, state);
        self.take_cure(target, answer, state);
        if let Target::Started(Started { health: Health::Unready(KeepOut::Yes), .. }) = target {
            self.jobs.note_drain(
                self.call_revision,
                matches!(effect, Effect::Drained | Effect::OutOfService),
            );
        }
        let earlier = match self.record {
            Record::Read { clear_since, .. } => clear_since.filter(|_| change.is_empty()),
            Record::Unread | Record::Unreadable(_) => None,
        };
        // The node may have changed during the call.
        let is_current = self.call_revision == state.ledger.revision
            && !state.ledger.outage.is_open
            && state.slurmd.fault.is_none()
            && matches!(target, Target::Started(started) if self.has_features_of(started, state));
        let clear_since = (is_clear && is_current).then(|| earlier.unwrap_or(now));
        self.record =
            Record::Read { effect, reason: answer.node.record.reason.text.clone(), clear_since };
        match clear_since {
            _ if ends_early && (is_clear || effect == Effect::Resumed) => {
                self.finish(settings, state)
            }
            Some(_) if self.must_become_ready(settings, state) => {}
            Some(since) if !self.was_marked || now >= since + SAVE_TIME => {
                self.finish(settings, state)
            }
            Some(since) => self.reconciler.schedule.call_at(since + SAVE_TIME),
            None => {}
        }
    }

    fn has_features_of(&self, started: &Started, state: &State) -> bool {
        self.occasion() != Some(Occasion::Service) || started.features == state.ledger.features()
    }

    /// For a record that has nothing of ours.
    fn finish(&mut self, settings: &Settings, state: &mut State) {
        state.ledger.is_released &= !self.duty.may_drain;
        state.ledger.awaits_recovery = false;
        if self.goes_on(settings) {
            if state.record.clear_at.replace(state.ledger.revision).is_none() {
                self.log.push(Level::Info, format!("{}; watching it", self.standing()));
            }
            (self.was_marked, self.resumed_from) = (false, None);
            self.registration_ends.take_if(|at| *at <= self.call_began);
            return self.reconciler.schedule.call_after_interval(self.now);
        }
        let (outcome, summary) = match &self.resumed_from {
            Some(reason) => (
                RecoveryOutcome::Resumed,
                format!("returned the node to service; its reason was: {reason}"),
            ),
            None => (RecoveryOutcome::NothingToClear, self.standing()),
        };
        self.end(outcome, summary, state);
    }

    fn standing(&self) -> String {
        match &self.record {
            Record::Read { effect, reason, .. } if *effect != Effect::InService => {
                format!("leaving the node out of service, since its reason is: {reason}")
            }
            _ => "the node is in service".to_owned(),
        }
    }
}
