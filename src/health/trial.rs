//! A check that an edit brings to a running node only reports at first, since a bad edit reaches
//! every node at once.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Entry, Ledger, Observer, Policy, Rank};
use crate::look::{Basis, CheckId, Look, Occasion};
use crate::report::{CheckReport, Report, State};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Trials {
    /// How each check was last defined. `None` until a hold or a watch has had any.
    definitions: Option<BTreeMap<CheckId, u64>>,
    ends: BTreeMap<CheckId, Duration>,
}

impl Trials {
    /// An upgrade may bring checks to a running node, as an edit does.
    pub(crate) fn for_all_checks() -> Self {
        Self { definitions: Some(BTreeMap::new()), ends: BTreeMap::new() }
    }

    pub(super) fn has(&self, id: &CheckId) -> bool {
        self.ends.contains_key(id)
    }
}

impl Ledger {
    /// To be called before the report is taken in.
    pub(super) fn begin_trials(
        &mut self,
        report: &Report,
        by: &Observer,
        policy: &Policy,
        now: Duration,
    ) {
        // Its checks and the node's would pass for edits of each other.
        if by.rank == (Rank::Hook { has_own_file: true }) {
            return;
        }
        // The file may have been taken away to undo the edit, which its copy must not keep in force.
        for end in self.trials.ends.values_mut().filter(|end| by.has_lost_file && now < **end) {
            *end = now + policy.watch.trial;
        }
        let mut definitions = BTreeMap::new();
        for (look, check) in report.looks() {
            let Some(new) = look.definition else { continue };
            definitions.insert(look.id.clone(), new);
            let old = self.trials.definitions.as_ref().map(|all| all.get(&look.id));
            if old.is_some_and(|old| old != Some(&new))
                && !self.has_failure_like(look, check, report)
            {
                self.trials.ends.insert(look.id.clone(), now + policy.watch.trial);
            }
        }
        // A check that is hidden behind another of its name was brought by no edit.
        definitions.extend(
            report.hidden.iter().filter_map(|look| Some((look.id.clone(), look.definition?))),
        );
        if by.occasion == Occasion::Boot {
            self.trials.ends.clear();
        }
        let speaks_for_node = matches!(by.rank, Rank::Round | Rank::Owner);
        match &mut self.trials.definitions {
            Some(known) if !speaks_for_node => known.extend(definitions),
            None if !speaks_for_node => {}
            known => {
                self.trials.ends.retain(|id, _| definitions.contains_key(id));
                *known = Some(definitions);
            }
        }
    }

    /// Whether this check, or one that it may be taking the place of, is failing already. An edit
    /// must not put that off.
    fn has_failure_like(&self, look: &Look, check: &CheckReport, report: &Report) -> bool {
        let is_like = |entry: &&Entry| {
            let is_dropped = || report.looks.iter().all(|look| look.id != entry.id);
            entry.id.has_subject_of(&look.id) || (entry.check.kind == check.kind && is_dropped())
        };
        self.entries.iter().filter(is_like).any(|entry| entry.counts() && entry.is_failing())
    }

    pub(super) fn only_reports(&self, look: &Look, occasion: Occasion, now: Duration) -> bool {
        let is_on_trial = self.trials.ends.get(&look.id).is_some_and(|end| now < *end);
        occasion == Occasion::Service && (look.only_reports || is_on_trial)
    }

    /// To be called once the report has been taken in.
    pub(super) fn apply_trials(&mut self, report: &Report, occasion: Occasion, now: Duration) {
        self.trials.ends.retain(|_, end| now < *end);
        for (look, check) in report.looks() {
            if look.basis == Basis::Seen && check.state == State::Ready {
                self.trials.ends.remove(&look.id);
            }
            let only_reports = self.only_reports(look, occasion, now);
            if let Some(entry) = self.entries.iter_mut().find(|entry| entry.id == look.id) {
                entry.only_reports = only_reports;
            }
        }
    }
}
