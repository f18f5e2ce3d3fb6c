//! What a watch knows of slurmd, and when it may signal or start it again. Pure.

use std::time::Duration;

use crate::controller::SlurmdState;
use crate::slurm::{Daemon, UnitState};

/// How long slurmd takes to read its files and register again.
const RELOAD_TIME: Duration = Duration::from_secs(5);
/// The least time between two reloads, for a reason that the site has listed.
const RELOAD_INTERVAL: Duration = Duration::from_secs(30);
/// The same for our own. A fault between two rounds may have spoilt the last try.
const OWN_RELOAD_INTERVAL: Duration = Duration::from_secs(300);
const FIRST_START_PAUSE: Duration = Duration::from_secs(2);
const MAX_START_PAUSE: Duration = Duration::from_secs(60);
/// A failure so long after the last start is a new one.
const RECOVERY_TIME: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub(super) struct Slurmd {
    /// `None` until it has been asked.
    pub(super) state: Option<SlurmdState>,
    /// From its last answer, while that process is there. As long as it is, slurmd need not be asked.
    pub(super) pid: Option<i32>,
    /// When it was last reloaded, while the node has stayed ready.
    pub(super) reloaded_at: Option<Duration>,
    /// When it was last started, and how long to wait before the next try.
    last_start: Option<(Duration, Duration)>,
}

impl Slurmd {
    pub(super) fn daemon(&self) -> Option<Daemon> {
        if let Some(SlurmdState::Running(daemon)) = self.state { Some(daemon) } else { None }
    }

    pub(super) fn unit(&self) -> Option<UnitState> {
        if let Some(SlurmdState::Absent { unit, .. }) = self.state { Some(unit) } else { None }
    }

    pub(super) fn has_failed(&self) -> bool {
        self.unit().is_some_and(|unit| unit != UnitState::Other)
    }

    /// Whether it has had time to register again since it was told to read its files.
    pub(super) fn was_reloaded(&self, now: Duration) -> bool {
        self.reloaded_at.is_some_and(|at| now >= at + RELOAD_TIME)
    }

    /// Gives the process to signal, if that is due.
    pub(super) fn reload(&mut self, is_reason_listed: bool, now: Duration) -> Option<i32> {
        let interval = if is_reason_listed { RELOAD_INTERVAL } else { OWN_RELOAD_INTERVAL };
        let daemon =
            self.daemon().filter(|_| self.reloaded_at.is_none_or(|at| now >= at + interval))?;
        self.reloaded_at = Some(now);
        Some(daemon.pid)
    }

    /// Says whether a start is due, and notes it.
    pub(super) fn start(&mut self, now: Duration) -> bool {
        let pause = match self.last_start {
            Some((at, pause)) if now < at + pause => return false,
            Some((at, pause)) if now < at + RECOVERY_TIME => MAX_START_PAUSE.min(2 * pause),
            _ => FIRST_START_PAUSE,
        };
        self.last_start = Some((now, pause));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn starts_back_off_to_one_a_minute_and_begin_anew_after_a_long_run() {
        let mut slurmd = Slurmd::default();
        let seconds = (0..200).chain(1000..1003);
        let starts = Vec::from_iter(seconds.filter(|now| slurmd.start(Duration::from_secs(*now))));
        assert_eq!(starts, [0, 2, 6, 14, 30, 62, 122, 182, 1000, 1002]);
    }
}
