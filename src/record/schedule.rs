//! When the controller is called: as soon as the target changes, and else at an interval.

use std::time::Duration;

use fastrand::Rng;

use super::request::{Health, Started, Target};
use crate::health::Cause;
use crate::jitter;

const READ_INTERVAL: Duration = Duration::from_secs(10);
/// For the whole cluster, if every node is held.
const MAX_READS_A_SECOND: u64 = 200;
/// The least time between two wordings of a fault in the same checks.
const REWORD_INTERVAL: Duration = Duration::from_secs(30);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MIN_PAUSE: Duration = Duration::from_millis(500);
pub(crate) const MAX_PAUSE: Duration = Duration::from_secs(60);
/// slurmctld saves a change within this. Until then it may lose it.
pub(crate) const SAVE_TIME: Duration = Duration::from_secs(6);

struct LastCall {
    target: Target,
    cause: Cause,
    /// When the target or the cause last changed.
    changed_at: Duration,
}

pub(crate) struct Schedule {
    rng: Rng,
    read_interval: Duration,
    last: Option<LastCall>,
    /// `None` while a call is under way.
    next_call: Option<Duration>,
    /// How long the last failure was waited out. `None` after a call that went through.
    backoff: Option<Duration>,
}

impl Schedule {
    pub(super) fn new(rng: Rng) -> Self {
        let next_call = Some(Duration::ZERO);
        Self { rng, read_interval: READ_INTERVAL, last: None, next_call, backoff: None }
    }

    pub(super) fn set_cluster_size(&mut self, nodes: u64) {
        let shared_out = Duration::from_millis(nodes.saturating_mul(1000) / MAX_READS_A_SECOND);
        self.read_interval = shared_out.clamp(READ_INTERVAL, 60 * READ_INTERVAL);
    }

    /// If a call is due, notes its start, and gives the cause that it is to show.
    pub(super) fn begin_call(
        &mut self,
        target: &Target,
        cause: Cause,
        now: Duration,
    ) -> Option<String> {
        let next_call = self.next_call?;
        let is_news = self.last.as_ref().is_none_or(|last| {
            let wait = match last.cause.checks == cause.checks {
                true => REWORD_INTERVAL.max(self.read_interval),
                // What has changed may be what made the last call fail, such as munge.
                false if self.backoff.is_some() => Duration::ZERO,
                false => self.read_interval,
            };
            last.target != *target || (last.cause != cause && now >= last.changed_at + wait)
        });
        if is_news {
            self.last = Some(LastCall { target: target.clone(), cause, changed_at: now });
        } else if now < next_call {
            return None;
        }
        self.next_call = None;
        self.last.as_ref().map(|last| last.cause.text.clone())
    }

    pub(super) fn note_success(&mut self, now: Duration) {
        let pause = match &self.last {
            Some(LastCall {
                target: Target::Started(Started { health, .. }), changed_at, ..
            }) if !matches!(health, Health::Unready(_)) => {
                self.growing_pause(now - *changed_at, MAX_PAUSE.max(2 * self.read_interval))
            }
            _ => self.within_a_tenth(self.read_interval),
        };
        (self.next_call, self.backoff) = (Some(now + pause), None);
    }

    pub(super) fn note_failure(&mut self, now: Duration) {
        let backoff = self.backoff.map_or(FIRST_BACKOFF, |last| self.read_interval.min(2 * last));
        self.next_call = Some(now + self.within_a_tenth(backoff));
        self.backoff = Some(backoff);
    }

    /// Moves the next routine call.
    pub(crate) fn call_at(&mut self, time: Duration) {
        self.next_call = self.next_call.map(|_| time);
    }

    /// Brings the next call forward, if it is later than that.
    pub(super) fn call_within(&mut self, pause: Duration, now: Duration) {
        self.next_call = self.next_call.map(|at| at.min(now + pause.max(MIN_PAUSE)));
    }

    pub(crate) fn call_after_interval(&mut self, now: Duration) {
        let pause = self.within_a_tenth(self.read_interval);
        self.call_at(now + pause);
    }

    fn within_a_tenth(&mut self, pause: Duration) -> Duration {
        pause.mul_f64(0.9 + self.rng.f64() / 5.0)
    }

    /// Makes the next call count as the first for its target.
    pub(crate) fn forget(&mut self) {
        self.last = None;
    }

    /// A quarter of the time waited so far, so that a short wait ends promptly and a long one is cheap.
    pub(crate) fn growing_pause(&mut self, waited: Duration, max: Duration) -> Duration {
        jitter::spread((waited / 4).clamp(MIN_PAUSE, max), &mut self.rng)
    }
}
