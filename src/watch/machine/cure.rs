//! What ends a fault that no look will: a reboot, or an operator's resume.

use super::{Machine, Settings};
use crate::control::Level;
use crate::record::{Answer, Effect, Health, KeepOut, Remedy, Target};
use crate::store::{ShownEvents, State};
use crate::watch::Duty;

impl Machine {
    pub(super) fn remedy(&self, health: Health, settings: &Settings, state: &State) -> Remedy {
        let (options, ledger) = (&settings.policy.watch, &state.ledger);
        let faults = state.past.hardware_faults_with_present(settings.booted_at + self.now);
        if health != Health::Unready(KeepOut::Yes) {
            Remedy::None
        } else if ledger.has_hardware_fault() && options.max_faults.is_some_and(|max| faults >= max)
        {
            Remedy::Person
        } else if options.cures_by_reboot
            && self.duty != Duty::HOOK
            && ledger.needs_reboot(&self.sight)
        {
            Remedy::Reboot { max: options.max_reboots, earlier: state.past.reboots() }
        } else {
            Remedy::None
        }
    }

    /// For a call that has gone through.
    pub(super) fn take_cure(&mut self, target: &Target, answer: &Answer, state: &mut State) {
        let Answer { node, change, .. } = answer;
        let is_shown = state.record.is_drained && answer.shows(&state.ledger.present_cause().text);
        let earlier = state.record.shown_events.filter(|_| answer.has_lasting_drain());
        let shown_at = is_shown.then_some(node.uptime).or(earlier.map(|shown| shown.shown_at));
        state.record.shown_events = shown_at
            .filter(|_| state.ledger.has_open_event())
            .map(|shown_at| ShownEvents { shown_at, out_at: node.uptime });

        if change.reboots {
            self.note(Level::Warning, "asked Slurm to reboot the node".to_owned(), state);
        } else if state.history.cure.waits && change.effect == Effect::Drained {
            self.log.warn_once(
                "the node stays drained until a person resumes or releases it".to_owned(),
            );
        } else if target.wants_reboot() && node.rules.is_some_and(|rules| !rules.can_reboot) {
            self.log.warn_once(
                "cannot have the node rebooted: slurm.conf has no RebootProgram".to_owned(),
            );
        }
    }

    pub(super) fn take_resume(&mut self, state: &mut State) {
        self.reconciler.schedule.forget();
        state.record.is_drained = false;
        let shown = state.record.shown_events.take();
        if shown.is_some_and(|shown| state.ledger.accept_events(shown.shown_at, self.now)) {
            let line = "the node has been resumed, so what the kernel has logged no longer counts";
            self.note(Level::Warning, line.to_owned(), state);
        }
    }
}
