//! What a lock says of the last call under it, and what follows for the next one. Pure.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::sys::session::Member;

/// Times are uptimes.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// Its times and process ids mean nothing in another boot.
    pub(super) boot: String,
    pub(super) worker: i32,
    /// The session or group of the programs that it started.
    pub(super) leader: Option<i32>,
    pub(super) began: Duration,
    /// When its caller stops waiting. `None` once it has answered in time.
    pub(super) due: Option<Duration>,
    /// What [`Record::tried_in_vain`] gave for the call before it.
    pub(super) tried_before: Duration,
}

/// The same call is still there, elsewhere.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::worker) struct Busy {
    /// Whether it should have gone. If not, it is merely under way.
    pub(in crate::worker) is_stuck: bool,
    pub(in crate::worker) tried_in_vain: Duration,
}

impl Record {
    fn is_under_way(&self, now: Duration) -> bool {
        self.due.is_some_and(|due| now < due)
    }

    /// The longest time that a call has had and run out of, since the last answer.
    pub(super) fn tried_in_vain(&self, now: Duration) -> Duration {
        match self.due {
            None => Duration::ZERO,
            Some(due) if now < due => self.tried_before,
            Some(due) => self.tried_before.max(due.saturating_sub(self.began)),
        }
    }

    /// For a lock that is held.
    pub(super) fn judge_holder(&self, is_killed: bool, now: Duration) -> Busy {
        let is_stuck = is_killed || !self.is_under_way(now);
        Busy { is_stuck, tried_in_vain: self.tried_in_vain(now) }
    }

    /// For a lock that is free, while these processes of its leader are `left`. The program of a
    /// worker that was killed may run to its limit. After that only a stuck one is in the way.
    pub(super) fn judge_programs(&self, left: &[Member], now: Duration) -> Option<Busy> {
        let is_stuck = match self.is_under_way(now) {
            true if left.iter().any(|process| !process.is_killed) => false,
            _ if left.iter().any(|process| process.is_stuck) => true,
            _ => return None,
        };
        Some(Busy { is_stuck, tried_in_vain: self.tried_in_vain(now) })
    }
}

#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz(json: &[u8]) {
    if let Ok(record) = serde_json::from_slice::<Record>(json) {
        record.judge_holder(false, Duration::from_secs(100));
    }
}

#[cfg(test)]
mod tests {
    use nix::unistd::Pid;

    use super::*;

    const fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn call() -> Record {
        Record { began: at(100), due: Some(at(130)), tried_before: at(5), ..Record::default() }
    }

    #[test]
    fn a_holder_is_stuck_once_it_is_late_or_killed() {
        let busy = |is_stuck, tried| Busy { is_stuck, tried_in_vain: at(tried) };
        assert_eq!(call().judge_holder(false, at(129)), busy(false, 5));
        assert_eq!(call().judge_holder(true, at(101)), busy(true, 5));
        assert_eq!(call().judge_holder(false, at(130)), busy(true, 30));
        assert_eq!(Record { due: None, ..call() }.judge_holder(false, at(101)), busy(true, 0));
    }

    #[test]
    fn a_program_that_is_left_counts_until_its_limit_or_while_it_is_stuck() {
        let judged = |is_stuck, is_killed, now| {
            let left = [Member { pid: Pid::from_raw(7), is_stuck, is_killed }];
            call().judge_programs(&left, at(now)).map(|busy| busy.is_stuck)
        };
        assert_eq!(judged(false, false, 110), Some(false));
        assert_eq!(judged(true, false, 110), Some(false));
        assert_eq!(judged(true, true, 110), Some(true));
        assert_eq!(judged(true, false, 140), Some(true));
        assert_eq!(judged(false, false, 140), None);
        assert_eq!(call().judge_programs(&[], at(110)), None);
    }
}
