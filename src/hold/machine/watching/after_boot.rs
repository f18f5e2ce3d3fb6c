//! When a watch follows the node, and what the record should then say.

use std::time::Duration;

use super::{Mode, Record, Settings, Watching};
use crate::config::WatchPolicy;
use crate::hold::Decision;
use crate::hold::machine::following::Following;
use crate::hold::machine::request::{Health, KeepOut};
use crate::hold::machine::schedule::Cause;
use crate::hold::machine::{Action, Condition, Shared};
use crate::report::Report;

impl Watching {
    pub(super) fn is_to_follow(&self) -> bool {
        let is_asked = |own: &Settings| own.watch.policy != WatchPolicy::Boot && !own.is_disabled;
        self.mode == Mode::Watch
            && self.settings.as_ref().is_some_and(is_asked)
            && self.hold().is_none_or(|hold| hold.decision.is_some_and(Decision::starts_slurmd))
            && match self.keep_out() {
                KeepOut::Yes => false,
                // A hold that could not write its status may have drained the node.
                KeepOut::IfMarked => self.is_one_round() || self.is_record_clear(),
                _ => true,
            }
    }

    pub(super) fn follow_if_due(&mut self, shared: &mut Shared) {
        let is_busy = self.next_round.is_none() || shared.schedule.is_calling();
        if self.following.is_some() || is_busy || !self.is_to_follow() {
            return;
        }
        let earlier = self.hold().and_then(|hold| hold.condition.clone());
        let excused = shared.history.excused().to_vec();
        let new = || self.daemon().map(|_| Condition { excused, ..Condition::default() });
        if let Some(mut condition) = earlier.or_else(new) {
            // A watch starts with slurmd, whose registration may have changed the record.
            condition.is_record_clear &= self.is_one_round();
            (self.report, self.has_been_ready) = (None, true);
            self.following = Some(Following::new(condition));
            shared.actions.push(Action::Follow);
        }
    }

    pub(super) fn stop_following(&mut self, shared: &mut Shared) {
        if self.following.take().is_some() {
            shared.actions.push(Action::StopFollowing);
            self.compare_anew(shared);
        }
    }

    pub(super) fn compare_anew(&mut self, shared: &mut Shared) {
        (self.slurmd, self.record, self.reloaded_at) = (None, Record::Unread, None);
        self.since = shared.now;
        shared.schedule.forget();
        self.begin_round_soon(shared);
    }

    pub(in crate::hold::machine) fn take_followed(&mut self, report: Report, shared: &mut Shared) {
        if let Some(following) = &mut self.following {
            following.take_report(report, shared);
        }
    }

    pub(super) fn followed_health(
        &self,
        following: &Following,
        now: Duration,
    ) -> Option<(Health, Cause)> {
        match following.keep_out() {
            Some((keep_out, cause)) => Some((Health::Unready(keep_out), cause)),
            None if self.daemon().is_none() || !following.has_answers() => None,
            // A record that is clear is read for its features alone.
            None if following.is_passing() && !following.condition.is_record_clear => {
                Some((self.ready(now), Cause::default()))
            }
            None => Some((Health::Unknown, Cause::default())),
        }
    }

    pub(in crate::hold::machine) fn is_at_rest(&self) -> bool {
        let rests = |own: &Condition| own.is_record_clear && !own.has_changed_features;
        self.following.as_ref().is_some_and(|own| rests(&own.condition))
    }

    pub(in crate::hold::machine) fn is_between_rounds(&self) -> bool {
        self.next_round.is_some() && self.following.as_ref().is_none_or(Following::has_answers)
    }

    pub(super) fn is_in_outage(&self) -> bool {
        self.following.as_ref().is_some_and(|own| own.condition.outage.is_open)
    }

    pub(super) fn is_one_round(&self) -> bool {
        self.settings.as_ref().is_some_and(|own| own.is_one_round)
    }
}
