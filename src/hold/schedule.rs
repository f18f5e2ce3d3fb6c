//! When a held node calls the controller. Pure: times are spans since the hold began.
//!
//! Thousands of nodes may be held at once, so a node with nothing new to say makes no call.

use std::time::Duration;

use fastrand::Rng;

use crate::jitter;

/// A hold that ends within this of the controller's answering is never mentioned to it.
const QUIET_PERIOD: Duration = Duration::from_secs(1);
/// The least time between two changes of wording.
const UPDATE_INTERVAL: Duration = Duration::from_secs(30);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
/// Lets checks that depend on the controller look again before the node is blamed for them.
const AFTER_OUTAGE: Duration = Duration::from_secs(5);

/// What a hold wants of the controller.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct NodeRequest {
    pub(super) summary: String,
    pub(super) action: NodeAction,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum NodeAction {
    Announce,
    DrainAndHold,
    DrainAndStart,
}

pub(super) struct Schedule {
    /// No call is made before this.
    rests_until: Duration,
    /// No call that can wait is made before this.
    quiet_until: Duration,
    drains_from: Duration,
    backoff: Duration,
    is_in_outage: bool,
    /// What the controller shows, and since when.
    shown: Option<(NodeRequest, Duration)>,
    /// Whether `shown` has yet to take its full effect.
    is_unfinished: bool,
    rng: Rng,
}

impl Schedule {
    pub(super) fn new(rng: Rng) -> Self {
        Self {
            rests_until: Duration::ZERO,
            quiet_until: QUIET_PERIOD,
            drains_from: Duration::ZERO,
            backoff: FIRST_BACKOFF,
            is_in_outage: false,
            shown: None,
            is_unfinished: false,
            rng,
        }
    }

    /// A check shows that the controller cannot be reached, so there is no point in calling.
    pub(super) fn note_unreachable(&mut self, now: Duration) {
        (self.rests_until, self.backoff) = (now, FIRST_BACKOFF);
        self.quiet_until = now + QUIET_PERIOD;
        self.is_in_outage |= now >= QUIET_PERIOD;
    }

    pub(super) fn is_due(&self, request: &NodeRequest, now: Duration) -> bool {
        let request = self.rate_limited(request, now);
        let is_news =
            self.is_unfinished || self.shown.as_ref().is_none_or(|(own, _)| *own != request);
        let may_speak = now >= self.quiet_until || request.action != NodeAction::Announce;
        is_news && may_speak && now >= self.rests_until
    }

    pub(super) fn note_answer(&mut self, now: Duration) {
        if std::mem::take(&mut self.is_in_outage) {
            self.drains_from = now + AFTER_OUTAGE;
        }
    }

    /// As much of the wish as may be acted on now.
    pub(super) fn rate_limited(&self, request: &NodeRequest, now: Duration) -> NodeRequest {
        let action = if now < self.drains_from { NodeAction::Announce } else { request.action };
        match &self.shown {
            Some((shown, at)) if shown.action == action && now < *at + UPDATE_INTERVAL => {
                shown.clone()
            }
            _ => NodeRequest { action, ..request.clone() },
        }
    }

    /// Records a call that went through. One that is not `finished` is repeated, ever less often.
    pub(super) fn note_told(&mut self, request: NodeRequest, finished: bool, now: Duration) {
        if self.shown.as_ref().is_none_or(|(shown, _)| *shown != request) {
            self.shown = Some((request, now));
        }
        self.is_unfinished = !finished;
        if finished {
            self.backoff = FIRST_BACKOFF;
        }
        self.rest(now);
    }

    pub(super) fn note_failure(&mut self, now: Duration) {
        (self.is_in_outage, self.is_unfinished) = (true, true);
        self.rest(now);
    }

    fn rest(&mut self, now: Duration) {
        self.rests_until = now + self.backoff + jitter::spread(self.backoff / 2, &mut self.rng);
        self.backoff = UPDATE_INTERVAL.min(2 * self.backoff);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which calls are made in ten minutes.
    fn calls(request: impl Fn(u64) -> (u64, NodeAction), finished: bool) -> Vec<u64> {
        let mut schedule = Schedule::new(Rng::with_seed(1));
        let mut calls = Vec::new();
        for now in (0..6000).map(|tenths| Duration::from_millis(100 * tenths)) {
            let (summary, action) = request(now.as_secs());
            let request = NodeRequest { summary: summary.to_string(), action };
            if schedule.is_due(&request, now) {
                schedule.note_told(schedule.rate_limited(&request, now), finished, now);
                calls.push(now.as_secs());
            }
        }
        calls
    }

    #[test]
    fn a_steady_cause_is_told_once_and_a_changing_one_every_30_seconds() {
        assert_eq!(calls(|_| (0, NodeAction::Announce), true), [1]);
        assert_eq!(
            calls(|now| (now, NodeAction::Announce), true),
            Vec::from_iter((1..600).step_by(30))
        );
    }

    #[test]
    fn a_drain_does_not_wait_for_the_next_update() {
        let action = |now| if now < 10 { NodeAction::Announce } else { NodeAction::DrainAndHold };
        assert_eq!(calls(|now| (0, action(now)), true), [1, 10]);
        assert_eq!(calls(|_| (0, NodeAction::DrainAndStart), true), [0]);
    }

    #[test]
    fn a_drain_that_cannot_be_made_is_tried_ever_less_often() {
        let calls = calls(|_| (0, NodeAction::DrainAndStart), false);
        assert!(calls[1] <= 2 && calls[5..].windows(2).all(|pair| pair[1] - pair[0] >= 30));
    }

    #[test]
    fn no_drain_follows_directly_on_an_outage() {
        let mut schedule = Schedule::new(Rng::with_seed(1));
        let request = NodeRequest { summary: String::new(), action: NodeAction::DrainAndStart };
        schedule.note_failure(Duration::from_secs(90));
        schedule.note_answer(Duration::from_secs(100));
        let aims =
            [104, 105].map(|now| schedule.rate_limited(&request, Duration::from_secs(now)).action);
        assert_eq!(aims, [NodeAction::Announce, NodeAction::DrainAndStart]);
    }
}
