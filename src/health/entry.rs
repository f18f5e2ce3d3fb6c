//! The last that is known of one subject.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::flaps::Flaps;
use super::outage::Finding;
use crate::look::{Basis, CheckId, Look, Need, Signs};
use crate::probe::Kind;
use crate::report::{CheckReport, History, OptionalMillis, State};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) id: CheckId,
    pub(crate) check: CheckReport,
    /// The [`Observer::config`](super::Observer::config) that last had the check. `None` if only a
    /// guest has had it.
    pub(crate) config: Option<String>,
    /// Whether only a job hook's own settings have the check.
    #[serde(default)]
    pub(crate) is_hooks_own: bool,
    /// Since when its failing has counted as a fault.
    #[serde(rename = "fault_since_ms", with = "OptionalMillis")]
    pub(crate) fault_since: Option<Duration>,
    /// Whether the node may serve in spite of it, until it has passed once.
    pub(crate) is_excused: bool,
    /// How many parts worked when it was excused. It is not excused while fewer do.
    #[serde(default)]
    pub(crate) excused_with: Option<usize>,
    #[serde(default)]
    pub(crate) working_parts: usize,
    pub(crate) is_boot_only: bool,
    #[serde(default)]
    pub(crate) need: Need,
    /// Whether it drains nothing now, by its key `watch` or for a trial.
    #[serde(default)]
    pub(crate) only_reports: bool,
    /// Since when nodegate has been unable to run it.
    #[serde(default, rename = "unknown_since_ms", with = "OptionalMillis")]
    pub(crate) unknown_since: Option<Duration>,
    /// With `only_idle`: when it last ran.
    #[serde(default, rename = "last_run_ms", with = "OptionalMillis")]
    pub(crate) last_run: Option<Duration>,
    /// The longest that it has taken to pass, in whole seconds so that this seldom changes.
    #[serde(default)]
    pub(crate) slowest_pass: u64,
    #[serde(default)]
    pub(crate) signs: Signs,
    #[serde(default)]
    pub(crate) flaps: Flaps,
    /// Whether it is a fault for how often it has failed, and not for how long.
    #[serde(default)]
    pub(crate) is_flapping: bool,
}

/// When a failure becomes a fault.
#[derive(Debug, Clone, Copy)]
pub(super) struct Tolerance {
    /// `None` if no new one does.
    pub(super) grace: Option<Duration>,
    /// The key `watch_flaps`. `None` while failures are not counted.
    pub(super) flaps: Option<usize>,
}

impl Entry {
    pub(crate) fn new(id: CheckId, check: CheckReport) -> Self {
        Self {
            id,
            check: CheckReport { ready_after: None, ..check },
            config: None,
            is_hooks_own: false,
            fault_since: None,
            is_excused: false,
            excused_with: None,
            working_parts: 0,
            is_boot_only: false,
            need: Need::Stated,
            only_reports: false,
            unknown_since: None,
            last_run: None,
            slowest_pass: 0,
            signs: Signs::default(),
            flaps: Flaps::default(),
            is_flapping: false,
        }
    }

    pub(super) fn unanswered(look: &Look, check: &CheckReport, config: Option<String>) -> Self {
        let check = CheckReport { history: History::default(), ..check.clone() };
        let (is_boot_only, need) = (look.is_boot_only, look.need.clone());
        Self { config, is_boot_only, need, ..Self::new(look.id.clone(), check) }
    }

    pub(super) fn note_trouble(&mut self, check: &CheckReport, at: Duration) {
        self.check.warnings.clone_from(&check.warnings);
        self.unknown_since.get_or_insert(at);
    }

    /// For a look that ended `at` that time.
    pub(super) fn after(
        old: Option<&Self>,
        look: &Look,
        check: &CheckReport,
        at: Duration,
        Tolerance { grace, flaps: limit }: Tolerance,
    ) -> Self {
        let flaps = Self::flaps_after(old, look, check, at, limit.is_some());
        let flapping = limit.and_then(|limit| flaps.fault(limit, at));
        let mut check = check.clone();
        if let Some(line) = flapping.as_ref().filter(|_| check.state.passes()) {
            (check.state, check.message) = (State::Waiting, line.clone());
        }
        let fails = !check.state.passes();
        // An excuse is for no later event.
        let is_same =
            |old: &&Self| look.signs.events.iter().all(|event| old.signs.events.contains(event));
        let excused_with = old.filter(|_| fails).filter(is_same).and_then(Self::excuse);
        let is_excused = excused_with.is_some_and(|parts| look.working_parts >= parts);
        // The gate does not wait for an excused check, but the node still lacks it.
        let was_required = old.is_some_and(|old| old.check.required);
        let required = check.required
            || (excused_with.is_some() && was_required && look.need != Need::Guessed);
        // A port that gets its first link has not been failing for all the time before.
        let earlier = old.filter(|_| fails && (was_required || !required));
        // A further loss is a new failure, with a grace of its own.
        let earlier = earlier.filter(|old| is_excused || !old.is_excused);
        let failing_since = earlier.and_then(|old| old.check.history.failing_since).unwrap_or(at);
        let grace =
            grace.map(|usual| if look.signs.events.is_empty() { usual } else { Duration::ZERO });
        let is_overdue = grace.is_some_and(|grace| at >= failing_since.saturating_add(grace));
        let is_flapping = match earlier.filter(|old| old.fault_since.is_some()) {
            Some(old) => old.is_flapping,
            None => flapping.is_some() && !is_overdue,
        };
        let is_fault = fails && (is_overdue || is_flapping);
        if let Some(line) = flapping.filter(|line| is_flapping && *line != check.message) {
            check.message = format!("{}; {line}", check.message);
        }
        let same = old.filter(|old| old.check.state == check.state);
        let history = History {
            since: same.and_then(|old| old.check.history.since).or(Some(at)),
            failing_since: fails.then_some(failing_since),
            recent_failures: Some(flaps.count()).filter(|count| *count > 0),
            ..History::default()
        };
        let took = look.began.filter(|_| !fails).map_or(0, |began| (at - began.min(at)).as_secs());
        Self {
            last_run: (look.job.only_idle && look.basis == Basis::Seen).then_some(at),
            slowest_pass: old.map_or(took, |old| old.slowest_pass.max(took)),
            fault_since: earlier.and_then(|old| old.fault_since).or(is_fault.then_some(at)),
            is_excused,
            excused_with,
            working_parts: look.working_parts,
            is_boot_only: look.is_boot_only,
            need: look.need.clone(),
            signs: Signs { carrier_changes: Default::default(), ..look.signs.clone() },
            flaps,
            is_flapping,
            ..Self::new(look.id.clone(), CheckReport { required, history, ..check })
        }
    }

    /// A guess that has not come, or a check that was let through, has not worked in order to flap.
    fn flaps_after(
        old: Option<&Self>,
        look: &Look,
        check: &CheckReport,
        at: Duration,
        is_counted: bool,
    ) -> Flaps {
        let earlier = old.map(|old| old.flaps.clone()).unwrap_or_default();
        let flaps = earlier.after(!check.state.passes(), &look.signs, at);
        let counts =
            is_counted && look.need != Need::Guessed && old.is_some_and(|old| !old.is_excused);
        if counts { flaps } else { flaps.forgiven() }
    }

    /// The fewest working parts for which it is excused, if it is for any.
    fn excuse(&self) -> Option<usize> {
        let fewest = |parts: usize| parts.min(self.working_parts);
        match self.is_excused {
            true => Some(self.excused_with.map_or(self.working_parts, fewest)),
            false => self.excused_with,
        }
    }

    /// For a node that is out already. After a resume, no second run would come to end the grace.
    pub(super) fn end_grace_of_idle_check(&mut self, now: Duration) {
        if self.last_run.is_some() && self.is_failing() {
            self.fault_since.get_or_insert(now);
        }
    }

    /// A check that has never been able to run neither passes nor fails.
    pub(crate) fn is_failing(&self) -> bool {
        self.check.history.failing_since.is_some()
    }

    pub(super) fn is_unmet(&self) -> bool {
        self.is_boot_only && self.check.required && self.is_failing()
    }

    pub(crate) fn counts(&self) -> bool {
        self.check.required && !self.is_excused && !self.only_reports
    }

    pub(super) fn finding(&self) -> Finding {
        match self.fault_since {
            Some(_) if Kind::named(&self.check.kind).is_some_and(|kind| kind.is_shared) => {
                Finding::SharedFault
            }
            Some(_) => Finding::Faulty,
            None if self.is_failing() => Finding::Suspect,
            None if self.check.state.passes() => Finding::Passing,
            None => Finding::Unknown,
        }
    }

    /// Whether a look says anything that this entry does not know better.
    pub(super) fn yields_to(&self, look: &Look, state: State, at: Duration) -> bool {
        let is_later =
            state == self.check.state || self.check.history.since.is_none_or(|since| since <= at);
        is_later && (look.basis == Basis::Seen || (self.fault_since.is_none() && !self.is_excused))
    }
}
