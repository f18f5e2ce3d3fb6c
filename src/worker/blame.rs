//! Whether a call that ran out of time says something about the node. Pure.

use std::time::Duration;

use super::lock::Busy;

/// A call that has just been ended takes a moment to go.
const STUCK_AFTER: Duration = Duration::from_millis(500);

/// How one call has spent its time. All times count from its start.
#[derive(Debug, Default)]
pub(super) struct Account {
    /// All the time that it was given.
    whole: Duration,
    /// What went to a call elsewhere that was merely under way, or to a worker that was killed.
    lost: Duration,
    /// Since when the call in its way has been stuck.
    stuck_since: Option<Duration>,
    tried_in_vain: Duration,
}

impl Account {
    pub(super) fn new(whole: Duration) -> Self {
        Self { whole, ..Self::default() }
    }

    /// The call in the way is asked about again after `pause`.
    pub(super) fn note_busy(&mut self, busy: Busy, now: Duration, pause: Duration) {
        self.tried_in_vain = busy.tried_in_vain;
        if busy.is_stuck {
            self.stuck_since.get_or_insert(now);
        } else {
            (self.lost, self.stuck_since) = (now + pause, None);
        }
    }

    pub(super) fn note_turn(&mut self, tried_in_vain: Duration) {
        (self.tried_in_vain, self.stuck_since) = (tried_in_vain, None);
    }

    pub(super) fn note_killed(&mut self, now: Duration) {
        self.lost = now;
    }

    pub(super) fn stuck_for(&self, now: Duration) -> Duration {
        self.stuck_since.map_or(Duration::ZERO, |since| now.saturating_sub(since))
    }

    /// For a call that had its turn, and got no answer.
    pub(super) fn is_late_by_nodes_fault(&self) -> bool {
        self.lost <= self.whole / 50 || self.has_failed_elsewhere()
    }

    /// For a call that never had its turn.
    pub(super) fn is_busy_by_nodes_fault(&self, now: Duration) -> bool {
        self.stuck_for(now) >= STUCK_AFTER.min(self.whole / 2) || self.has_failed_elsewhere()
    }

    /// Without this, callers that take turns at a dead server would each blame the other for ever.
    fn has_failed_elsewhere(&self) -> bool {
        self.tried_in_vain >= self.whole - self.whole / 10
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn at(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    fn after(sightings: &[(u64, bool)]) -> Account {
        let mut account = Account::new(at(10_000));
        for &(now, is_stuck) in sightings {
            account.note_busy(Busy { is_stuck, tried_in_vain: at(0) }, at(now), at(100));
        }
        account
    }

    #[test]
    fn only_a_call_that_stays_stuck_is_the_nodes_fault() {
        let judged = |sightings| after(sightings).is_busy_by_nodes_fault(at(10_000));
        assert!(!judged(&[(0, false), (9900, false)]));
        assert!(!judged(&[(0, false), (9900, true)]));
        assert!(!judged(&[(0, true), (9900, false)]));
        assert!(judged(&[(0, false), (9000, true), (9900, true)]));
    }

    #[test]
    fn a_call_that_lost_time_is_not_late_unless_another_failed_with_as_much() {
        assert!(after(&[]).is_late_by_nodes_fault());
        assert!(after(&[(0, true), (6000, true)]).is_late_by_nodes_fault());
        let mut waited = after(&[(6000, false)]);
        waited.note_turn(at(4000));
        assert!(!waited.is_late_by_nodes_fault());
        waited.note_turn(at(9990));
        assert!(waited.is_late_by_nodes_fault());
        let mut killed = after(&[]);
        killed.note_killed(at(3000));
        assert!(!killed.is_late_by_nodes_fault());
    }
}
