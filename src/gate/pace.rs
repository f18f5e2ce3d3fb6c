//! When a watch runs a check. Pure.

use std::time::Duration;

use fastrand::Rng;

use crate::config::WatchOptions;
use crate::look::Occasion;
use crate::probe::Watched;

/// With the default grace, it leaves a second for the drain within 15 s of a fault.
const OFTEN: Duration = Duration::from_secs(4);
/// For a check that is told of each event. Only its warnings lapse meanwhile.
const BETWEEN_EVENTS: Duration = Duration::from_secs(3600);
const LEAST_IN_GRACE: Duration = Duration::from_secs(1);
/// Makes sure that the run which is to confirm a fault comes after the grace.
const MARGIN: Duration = Duration::from_millis(10);

const BOOT_PAUSES: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(30));

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pace {
    /// Ever less often, so that a short wait ends promptly and a long one is cheap.
    Boot,
    Service {
        interval: Duration,
        grace: Duration,
    },
    /// For a hook that has no watch to ask: only when a job wants it.
    OnDemand,
}

impl Pace {
    /// Each node has a slightly different one, so that they do not call a server together.
    pub(crate) fn new(occasion: Occasion, options: &WatchOptions, rng: &mut Rng) -> Self {
        let interval = options.interval.mul_f64(1.0 - rng.f64() / 10.0);
        match occasion {
            Occasion::Boot => Self::Boot,
            Occasion::Service => Self::Service { interval, grace: options.grace },
        }
    }

    /// How long a costly reading may stand.
    pub(super) fn max_age(self) -> Duration {
        match self {
            Self::Boot | Self::OnDemand => BOOT_PAUSES.0,
            Self::Service { interval, .. } => interval,
        }
    }

    /// A fault is looked at again soon, so that two brief ones are not taken for one long one.
    /// `own_interval` is for a check that passes, so that a long one does not put off a node's return.
    pub(crate) fn next_run(
        self,
        watched: Watched,
        own_interval: Option<Duration>,
        last_ended: Duration,
        failing_since: Option<Duration>,
    ) -> Duration {
        let Self::Service { interval, grace } = self else {
            return last_ended + (last_ended / 4).clamp(BOOT_PAUSES.0, BOOT_PAUSES.1);
        };
        let (usual, in_grace) = match watched {
            Watched::OnEvent if failing_since.is_none() && own_interval.is_none() => {
                return last_ended.saturating_add(BETWEEN_EVENTS);
            }
            Watched::Often | Watched::OnEvent => (OFTEN, LEAST_IN_GRACE),
            Watched::Seldom | Watched::Never => (interval, LEAST_IN_GRACE.max(grace / 3)),
        };
        let pause = match (own_interval, failing_since) {
            (Some(stated), None) => stated,
            (Some(stated), Some(_)) => stated.min(interval),
            (None, _) => usual.min(interval),
        };
        let routine = last_ended.saturating_add(pause);
        match failing_since.map(|since| since + grace + MARGIN) {
            Some(end) if last_ended < end => routine.min(last_ended + in_grace).min(end),
            // On a busy node, that run may still have counted as within the grace.
            Some(end) if last_ended < end + LEAST_IN_GRACE => {
                routine.min(last_ended + LEAST_IN_GRACE)
            }
            Some(_) | None => routine,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_confirmed_as_its_grace_ends() {
        let pace =
            Pace::Service { interval: Duration::from_secs(30), grace: Duration::from_secs(9) };
        let runs = |watched, failing_since| {
            let next = |last: &Duration| Some(pace.next_run(watched, None, *last, failing_since));
            let runs = std::iter::successors(Some(Duration::ZERO), next);
            runs.skip(1).take(6).map(|at| at.as_millis()).collect::<Vec<_>>()
        };
        assert_eq!(runs(Watched::Often, None), [4000, 8000, 12_000, 16_000, 20_000, 24_000]);
        assert_eq!(runs(Watched::Seldom, None)[..2], [30_000, 60_000]);
        assert_eq!(
            runs(Watched::Seldom, Some(Duration::ZERO)),
            [3000, 6000, 9000, 9010, 10_010, 40_010]
        );
    }

    #[test]
    fn a_checks_own_interval_holds_while_it_passes() {
        let [second, minute, hour] = [1, 60, 3600].map(Duration::from_secs);
        let pace = Pace::Service { interval: minute, grace: second };
        let pause =
            |stated, failing| pace.next_run(Watched::Often, Some(stated), hour, failing) - hour;
        assert_eq!([pause(second, None), pause(hour, None)], [second, hour]);
        assert_eq!([pause(second, Some(second)), pause(hour, Some(second))], [second, minute]);
    }
}
