//! Short failures of one check, which add up to a fault.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::MAX_COUNT;
use crate::look::Signs;

const WINDOW: Duration = Duration::from_secs(600);
/// How long a failure that no look has seen counts as going on. It leaves time for the drain.
const UNSEEN_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Flaps {
    /// When each began, as spans since the boot.
    began: Vec<Duration>,
    /// The link that has failed between two looks, if that was the last failure.
    unseen_link: Option<String>,
    /// Whether the last look has failed.
    fails: bool,
    carrier_changes: BTreeMap<String, u64>,
    /// When they were read, or up to half of the window earlier, so that this seldom changes.
    read_at: Duration,
}

impl Flaps {
    /// For a look that ended `at` that time. The same look may be given again.
    pub(super) fn after(&self, fails: bool, signs: &Signs, at: Duration) -> Self {
        let fails = fails && !signs.is_jobs_doing;
        // A switch that restarts takes all links down at once, which is one failure.
        let rises = signs.carrier_changes.iter().filter_map(|(link, count)| {
            Some((count.checked_sub(*self.carrier_changes.get(link)?)?, link))
        });
        // Nothing says when a counter has risen that was not read for long.
        let rises = rises.filter(|_| at < self.read_at + WINDOW);
        let (changes, link) = rises.max().map_or((0, None), |(rise, link)| (rise, Some(link)));
        // The counter may lag behind a failure that has been seen.
        let count = match (self.fails, fails) {
            (false, true) => changes.div_ceil(2).max(1),
            (false, false) => changes / 2,
            (true, _) => changes.saturating_sub(1) / 2,
        };
        let mut began = self.began.clone();
        began.extend(std::iter::repeat_n(at, MAX_COUNT.min(count.try_into().unwrap_or(MAX_COUNT))));
        began.retain(|start| at < *start + WINDOW);
        began.drain(..began.len().saturating_sub(MAX_COUNT));
        let unseen_link = match count {
            _ if fails => None,
            0 => self.unseen_link.clone(),
            _ => link.cloned(),
        };
        let carrier_changes = signs.carrier_changes.clone();
        let is_due = !carrier_changes.is_empty() && at >= self.read_at + WINDOW / 2;
        let read_at = if is_due { at } else { self.read_at };
        Self { began, unseen_link, fails, carrier_changes, read_at }
    }

    /// For a check whose failures so far are not to count.
    pub(super) fn forgiven(self) -> Self {
        Self { began: Vec::new(), unseen_link: None, ..self }
    }

    pub(super) fn count(&self) -> usize {
        self.began.len()
    }

    /// What to say if the failures are a fault now. A `limit` of zero is none.
    pub(super) fn fault(&self, limit: usize, at: Duration) -> Option<String> {
        let last = self.began.last().filter(|_| (1..=self.count()).contains(&limit))?;
        let times = format!("{limit} or more times in 10 minutes");
        match &self.unseen_link {
            _ if self.fails => Some(format!("it has failed {times}")),
            Some(link) if at < *last + UNSEEN_TIME => {
                Some(format!("{link} has lost its link {times} (check its cable)"))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each look is its second, whether it fails, and the counters of two links.
    fn count(looks: &[(u64, bool, [u64; 2])]) -> usize {
        let look = |flaps: Flaps, (second, fails, [a, b]): &(u64, bool, [u64; 2])| {
            let carrier_changes = [("a".to_owned(), *a), ("b".to_owned(), *b)].into();
            flaps.after(
                *fails,
                &Signs { carrier_changes, ..Signs::default() },
                Duration::from_secs(*second),
            )
        };
        looks.iter().fold(Flaps::default(), look).count()
    }

    #[test]
    fn a_failure_counts_once_and_for_ten_minutes() {
        let (up, down) = (|at| (at, false, [0, 0]), |at| (at, true, [0, 0]));
        assert_eq!(count(&[up(0), down(1), down(1), down(2), up(3), down(4), up(600)]), 2);
        assert_eq!(count(&[up(0), down(1), up(3), down(4), up(601)]), 1);
    }

    #[test]
    fn a_counter_adds_only_the_failures_that_were_not_seen() {
        let start = (0, false, [7, 7]);
        assert_eq!(count(&[start]), 0, "those from before the first look");
        assert_eq!(count(&[start, (1, false, [13, 7]), (1, false, [13, 7])]), 3);
        assert_eq!(count(&[start, (1, false, [9, 9])]), 1, "both links at once");
        assert_eq!(count(&[start, (1, true, [8, 7]), (2, false, [9, 7])]), 1);
        assert_eq!(
            count(&[start, (1, true, [7, 7]), (2, false, [9, 7])]),
            1,
            "a counter that lags"
        );
        assert_eq!(count(&[start, (1, true, [10, 7]), (2, false, [13, 7])]), 3);
        assert_eq!(count(&[start, (1, false, [1, 7])]), 0, "a driver that was loaded anew");
        assert_eq!(count(&[start, (3600, false, [13, 7])]), 0, "looks that are far apart");
        assert_eq!(count(&[start, (3600, false, [7, 7]), (3890, false, [13, 7])]), 3);
        assert_eq!(count(&[start, (1, false, [u64::MAX, 7])]), MAX_COUNT);
    }

    #[test]
    fn what_a_job_leaves_behind_is_no_flap() {
        let signs = Signs { is_jobs_doing: true, ..Signs::default() };
        assert_eq!(Flaps::default().after(true, &signs, Duration::ZERO).count(), 0);
    }
}
