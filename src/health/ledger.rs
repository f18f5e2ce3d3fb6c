//! What has been seen of a node in this boot.
//!
//! A fault ends in three ways only: its subject is seen to pass, a person releases it, or a
//! configuration that may speak for it no longer has its check.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cause::{ShownCause, spelled};
use super::entry::Tolerance;
use super::features::Feature;
use super::outage::{Finding, Transition};
use super::trial::Trials;
use super::warning::Warning;
use super::{Catches, Cause, Entry, NodeFeature, Outage, Policy};
use crate::config::WatchPolicy;
use crate::custom;
use crate::look::{Baseline, Basis, CheckId, JobEvent, Look, Need, Occasion};
use crate::report::{CheckReport, CheckSource, Millis, OptionalMillis, Outcome, Report, State};

const MAX_CHANGES: usize = 32;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Ledger {
    pub(crate) entries: Vec<Entry>,
    pub(crate) baseline: Baseline,
    /// Rises when the record adds to the baseline. The checks must then be planned anew.
    pub(crate) recalls: u64,
    pub(crate) trials: Trials,
    pub(crate) warning: Warning,
    /// Those of the last report.
    pub(crate) warnings: Vec<String>,
    /// What the last report's checks were run for.
    pub(crate) occasion: Occasion,
    pub(crate) outage: Outage,
    pub(crate) shown: ShownCause,
    pub(crate) features: BTreeMap<String, Feature>,
    /// When all first passed together, since slurmd was last held.
    #[serde(rename = "ready_ms", with = "OptionalMillis")]
    pub(crate) first_ready: Option<Duration>,
    /// Whether a release vouches for the node, until it is back in service.
    pub(crate) is_released: bool,
    /// Rises whenever the controller's record may have to change.
    pub(crate) revision: u64,
    pub(crate) relapses: u64,
    pub(crate) catches: Catches,
    /// The latest hooks that have found a fault, each with when it did.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) caught_at: Vec<(JobEvent, Duration)>,
    /// Whether a hook has found a fault with no watch to ask, and the record has not been clear since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) awaits_recovery: bool,
    /// The last few, oldest first.
    pub(crate) changes: VecDeque<Change>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Change {
    #[serde(rename = "at_ms", with = "Millis")]
    pub(crate) at: Duration,
    pub(crate) message: String,
}

/// Whose report it is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Observer {
    pub(crate) occasion: Occasion,
    /// Tells its choice of files, arguments and custom checks from any other.
    pub(crate) config: String,
    pub(crate) rank: Rank,
    /// Whether a fault in its files may be why it lacks a table.
    pub(crate) has_lost_table: bool,
    /// Whether a copy stands in for a file that has gone or become empty.
    pub(crate) has_lost_file: bool,
}

impl Observer {
    /// A check that somebody adds to one command by hand is not the node's.
    fn config_for(&self, old: Option<&Entry>) -> Option<String> {
        match self.rank {
            Rank::Guest => old?.config.clone(),
            Rank::Hook { .. } => {
                old.and_then(|old| old.config.clone()).or(Some(self.config.clone()))
            }
            Rank::Round | Rank::Owner => Some(self.config.clone()),
        }
    }

    fn leaves_to_hook(&self, old: Option<&Entry>) -> bool {
        match self.rank {
            Rank::Guest => old.is_some_and(|old| old.is_hooks_own),
            Rank::Hook { .. } => old.is_none_or(|old| old.is_hooks_own),
            Rank::Round | Rank::Owner => false,
        }
    }
}

/// What an observer may forget of the checks that only another configuration had.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rank {
    /// Nothing, since another process may be running them.
    Guest,
    /// The same, for a job hook that has other checks than the node.
    Hook { has_own_file: bool },
    /// Those that keep no node out.
    Round,
    /// Also faults, since its configuration is now the node's. No file can drop a program's or a
    /// hook's own check.
    Owner,
}

/// What one process's latest looks cover. The default is for one that has not looked.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Sight {
    has_looked: bool,
    /// The changes that they brought, for the log.
    pub(crate) news: Vec<String>,
    /// Whether each check has come to an answer, known or not, and more looks would not add to it.
    pub(crate) is_complete: bool,
    /// Whether the looks can stand together as a verdict on the node.
    is_usable: bool,
    /// The checks of which they say nothing, each with whether it is required.
    unknown: Vec<(CheckId, bool)>,
}

impl Sight {
    pub(super) fn covers(&self, id: &CheckId) -> bool {
        self.has_looked && self.unknown.iter().all(|(unknown, _)| unknown != id)
    }
}

impl Ledger {
    pub(crate) fn entry(&self, id: &CheckId) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.id == *id)
    }

    /// Takes in a report that has all of the observer's checks, and says what it covers.
    pub(crate) fn observe(
        &mut self,
        report: &Report,
        by: &Observer,
        policy: &Policy,
        now: Duration,
    ) -> Sight {
        if by.occasion == Occasion::Service
            && self.occasion == Occasion::Boot
            && !self.outage.is_open
        {
            // What failed at boot and was let through has to fail again before it drains the node.
            // A check that is only for the boot never does.
            for entry in &mut self.entries {
                entry.fault_since = None;
                entry.is_excused |= entry.is_unmet();
            }
        }
        self.occasion = by.occasion;
        self.begin_trials(report, by, policy, now);
        self.drop_absent(report, by);
        let waits_for_idle = |look: &Look| look.job.only_idle && by.occasion == Occasion::Service;
        let (mut unknown, mut news) = (Vec::new(), Vec::new());
        for (look, check) in report.looks() {
            let before = self.entry(&look.id).map(|entry| entry.check.state);
            let is_taken = look.at.is_some_and(|at| self.take(look, check, at, by, policy));
            let taken = self.entry(&look.id).map_or(check, |entry| &entry.check);
            let is_change = before.map_or(!taken.state.passes(), |state| state != taken.state);
            if is_taken && is_change && by.occasion == Occasion::Service {
                news.push(format!("{} {}: {}", taken.name, taken.state, taken.message));
            }
            let counts = check.required && !self.only_reports(look, by.occasion, now);
            unknown.extend(match waits_for_idle(look) {
                // No job may come while it runs, and at other times its last answer stands.
                true => look.is_running.then(|| (look.id.clone(), true)),
                false => (!is_taken).then(|| (look.id.clone(), counts)),
            });
        }
        let hidden = report.hidden.iter().filter_map(|look| self.entry(&look.id));
        unknown.extend(hidden.map(|entry| (entry.id.clone(), entry.check.required)));
        self.apply_trials(report, by.occasion, now);
        news.iter().for_each(|line| self.note(now, line.clone()));
        let position = |id: &CheckId| report.looks.iter().position(|look| look.id == *id);
        self.entries.sort_by_key(|entry| position(&entry.id).unwrap_or(usize::MAX));
        self.warnings.clone_from(&report.warnings);
        let is_usable = by.occasion == Occasion::Service || report.is_ready();
        let has_failure = report.looks().any(|(look, check)| check.holds() && !look.is_settling);
        let has_answer = |look: &Look| look.at.is_some() || waits_for_idle(look);
        let has_answers = report.looks.iter().chain(&report.hidden).all(has_answer);
        Sight {
            has_looked: true,
            news,
            is_complete: has_answers && (is_usable || has_failure),
            is_usable,
            unknown,
        }
    }

    /// Forgets the checks that the report lacks, as far as the observer may speak for them.
    fn drop_absent(&mut self, report: &Report, by: &Observer) {
        let is_out = self.outage.is_open;
        self.entries.retain_mut(|entry| {
            // Release 0.2 stored no subjects.
            let has_its_name = |(_, check): &(&Look, &CheckReport)| check.name == entry.check.name;
            if entry.id.is_unknown()
                && let Some((look, _)) = report.looks().find(has_its_name)
            {
                entry.id = look.id.clone();
            }
            let matters =
                entry.is_excused || (is_out && entry.counts() && entry.fault_since.is_some());
            let may_drop = match by.rank {
                _ if by.has_lost_table && matters && entry.check.source == CheckSource::Config => {
                    false
                }
                _ if entry.config.as_ref().is_none_or(|config| *config == by.config) => true,
                Rank::Guest | Rank::Hook { .. } => false,
                Rank::Round => !matters,
                Rank::Owner => {
                    !(matters && (entry.is_hooks_own || entry.check.kind == custom::KIND.name))
                }
            };
            let outweighs = |look: &Look| match look.basis {
                Basis::Seen => false,
                Basis::Unverified => entry.fault_since.is_some(),
                Basis::Unknown => entry.check.history.since.is_some(),
            };
            !may_drop
                || report.looks.iter().any(|look| look.id == entry.id)
                || report.hidden.iter().any(|look| look.id == entry.id && outweighs(look))
        });
    }

    /// Says whether the look counts.
    fn take(
        &mut self,
        look: &Look,
        check: &CheckReport,
        at: Duration,
        by: &Observer,
        policy: &Policy,
    ) -> bool {
        let index = self.entries.iter().position(|entry| entry.id == look.id);
        let old = index.map(|index| &self.entries[index]);
        let (config, is_hooks_own) = (by.config_for(old), by.leaves_to_hook(old));
        if look.basis == Basis::Unknown {
            let index = index.unwrap_or_else(|| {
                self.entries.push(Entry { is_hooks_own, ..Entry::unanswered(look, check, config) });
                self.entries.len() - 1
            });
            self.entries[index].note_trouble(check, at);
            return false;
        }
        if old.is_some_and(|old| !old.yields_to(look, check.state, at)) {
            return false;
        }
        let (grace, flaps) = match by.occasion {
            Occasion::Boot => (self.outage.is_open.then_some(Duration::ZERO), None),
            Occasion::Service => (Some(policy.watch.grace), Some(policy.watch.flaps)),
        };
        let entry = Entry {
            config,
            is_hooks_own,
            ..Entry::after(old, look, check, at, Tolerance { grace, flaps })
        };
        // A person who ends the drain accepts its events, so it must show each at once.
        if self.outage.is_open && entry.has_event_unknown_to(old) {
            self.shown.renew(&check.name);
            self.revision += 1;
        }
        match index {
            Some(index) => self.entries[index] = entry,
            None => self.entries.push(entry),
        }
        true
    }

    /// What the checks that count say together.
    pub(super) fn finding(&self, sight: &Sight) -> Finding {
        let is_excused = |id| self.entry(id).is_some_and(|entry| entry.is_excused);
        let is_blind =
            sight.unknown.iter().any(|(id, is_required)| *is_required && !is_excused(id));
        let least = if sight.is_usable && !is_blind { Finding::Passing } else { Finding::Unknown };
        self.entries.iter().filter(|entry| entry.counts()).map(Entry::finding).fold(least, Ord::max)
    }

    /// Lets time pass: begins and ends outages, and rewords their cause.
    pub(crate) fn advance(&mut self, policy: &Policy, sight: &Sight, now: Duration) {
        if self.outage.is_open {
            self.entries.iter_mut().for_each(|entry| entry.end_grace_of_idle_check(now));
        }
        let finding = self.finding(sight);
        let is_in_service = self.occasion == Occasion::Service;
        let is_whole = !self.entries.iter().any(|entry| entry.check.holds());
        if finding == Finding::Passing && is_whole && !is_in_service {
            self.first_ready.get_or_insert(now);
        }
        let is_watched = is_in_service && policy.watch.policy != WatchPolicy::Boot;
        if self.outage.is_open || is_watched {
            let transition = self.outage.step(finding, self.settle(policy), now);
            if let Some(Transition::Began { is_relapse }) = transition {
                self.relapses += u64::from(is_relapse);
                self.shown.begin(is_relapse);
                self.is_released = false;
            }
            self.revision += u64::from(transition.is_some());
        }
        if self.outage.is_open && !self.outage.is_from_boot {
            self.shown.update(self.present_cause(), now);
        }
        if is_watched {
            self.advance_features(policy, sight, now);
        }
    }

    /// A site that no longer watches its nodes does not wait for one to settle.
    pub(crate) fn settle(&self, policy: &Policy) -> Duration {
        if policy.watch.policy == WatchPolicy::Boot { Duration::ZERO } else { policy.watch.settle }
    }

    fn advance_features(&mut self, policy: &Policy, sight: &Sight, now: Duration) {
        let mut findings: BTreeMap<&String, Finding> = BTreeMap::new();
        for entry in self.entries.iter().filter(|entry| entry.check.state != State::Skipped) {
            let is_seen = sight.is_usable && sight.covers(&entry.id);
            let finding = match self.trials.has(&entry.id) {
                true => Finding::Unknown,
                false => {
                    entry.finding().max(if is_seen { Finding::Passing } else { Finding::Unknown })
                }
            };
            if let Some(name) = &entry.check.feature {
                findings
                    .entry(name)
                    .and_modify(|worst| *worst = finding.max(*worst))
                    .or_insert(finding);
            }
        }
        self.features.retain(|name, _| findings.contains_key(name));
        for (name, finding) in findings {
            let feature = self.features.entry(name.clone()).or_default();
            self.revision += u64::from(feature.step(finding, policy.watch.settle, now));
        }
    }

    /// Those that the record is to have, or to lack.
    pub(crate) fn features(&self) -> Vec<NodeFeature> {
        let feature = |(name, feature): (&String, &Feature)| {
            Some(NodeFeature { name: name.clone(), is_ready: feature.is_wanted? })
        };
        self.features.iter().filter_map(feature).collect()
    }

    pub(crate) fn present_cause(&self) -> Cause {
        Cause::of(self.faults().map(|entry| &entry.check))
            .caught(self.outage.caught)
            .expecting(self.faults().filter_map(|entry| entry.need.expected()))
    }

    pub(crate) fn cause(&self) -> Cause {
        if self.outage.is_from_boot { self.present_cause() } else { self.shown.cause.clone() }
    }

    pub(super) fn faults(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.counts() && entry.fault_since.is_some())
    }

    /// Whether the caller has itself seen one of the faults. A stored one may have been cured.
    pub(crate) fn is_confirmed(&self, sight: &Sight) -> bool {
        self.faults().any(|entry| sight.covers(&entry.id))
    }

    /// Whether a check fails, and may yet turn out to be a fault.
    pub(crate) fn has_suspect(&self) -> bool {
        self.entries.iter().any(|entry| entry.counts() && entry.finding() == Finding::Suspect)
    }

    pub(super) fn failures(&self) -> Cause {
        let failing = self.entries.iter().filter(|entry| entry.counts() && entry.is_failing());
        Cause::of(failing.clone().map(|entry| &entry.check))
            .expecting(failing.filter_map(|entry| entry.need.expected()))
    }

    /// The faults for which the node is out.
    pub(crate) fn open_faults(&self) -> impl Iterator<Item = &Entry> {
        self.faults().filter(|_| self.outage.is_open)
    }

    pub(crate) fn excused(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.is_excused)
    }

    /// The checks that are only for the boot, and that a watch must go on with until they pass.
    pub(crate) fn unmet(&self) -> Vec<CheckId> {
        self.entries.iter().filter(|entry| entry.is_unmet()).map(|entry| entry.id.clone()).collect()
    }

    /// At boot there is no grace, so all that fails is a fault.
    pub(crate) fn confirm_failures(&mut self) {
        for entry in &mut self.entries {
            entry.fault_since = entry.fault_since.or(entry.check.history.failing_since);
        }
    }

    /// For a node that has not been ready, and is to stay out until it is.
    pub(crate) fn keep_out(&mut self) {
        self.confirm_failures();
        if !(self.outage.is_open && self.outage.is_from_boot) {
            (self.outage.is_open, self.outage.is_from_boot, self.is_released) = (true, true, false);
            self.revision += 1;
        }
    }

    /// Excuses the faults that had been shown by `seen_at`, and no later one; with `check`, only
    /// that one's. Says whether the request was for anything that is still there.
    pub(crate) fn release(
        &mut self,
        check: Option<&str>,
        seen_at: Duration,
        now: Duration,
    ) -> bool {
        let is_booting = self.occasion == Occasion::Boot;
        let mut has_excused = false;
        let is_meant =
            |entry: &&mut Entry| check.is_none_or(|name| name == spelled(&entry.check.name));
        for entry in self.entries.iter_mut().filter(is_meant) {
            let since =
                entry.fault_since.or(entry.check.history.failing_since.filter(|_| is_booting));
            let was_seen =
                since.is_some_and(|since| since <= seen_at) && entry.had_all_events_by(seen_at);
            entry.is_excused |= was_seen;
            has_excused |= was_seen;
            entry.flaps = std::mem::take(&mut entry.flaps).forgiven();
        }
        self.forget_excused();
        self.accept_excused_events();
        let has_other_fault = match is_booting {
            true => self.entries.iter().any(|entry| entry.counts() && entry.is_failing()),
            false => self.faults().next().is_some(),
        };
        if !has_other_fault {
            self.end_outage(now);
            self.is_released = true;
        }
        has_excused || !has_other_fault
    }

    /// For a node that passes and that a person has resumed. Says whether that ends an outage.
    pub(crate) fn accept_resume(&mut self, sight: &Sight, now: Duration) -> bool {
        let is_accepted = self.outage.is_open && self.finding(sight) == Finding::Passing;
        if is_accepted {
            self.end_outage(now);
        }
        is_accepted
    }

    pub(super) fn end_outage(&mut self, now: Duration) {
        if self.outage.is_open {
            self.outage.end(now);
        }
        self.revision += 1;
    }

    pub(crate) fn note(&mut self, at: Duration, message: String) {
        self.changes.drain(..self.changes.len().saturating_sub(MAX_CHANGES - 1));
        self.changes.push_back(Change { at, message });
    }

    /// Makes a report agree with what is known: a check that says nothing now keeps its last state.
    /// With `adds_faults`, so does one that the report lacks, if the node is out for it
    /// or only another program can run it.
    pub(crate) fn show_in(&self, report: &mut Report, adds_faults: bool) {
        let mut checks = report.checks.clone();
        for (look, check) in report.looks.iter().zip(&mut checks) {
            // The gate does not wait for an excused check, but the node still lacks it.
            check.required |=
                self.entry(&look.id).is_some_and(|entry| entry.is_excused && entry.check.required)
                    && look.need != Need::Guessed;
            let known = self.entry(&look.id).filter(|entry| match look.basis {
                Basis::Seen => entry.is_flapping && self.outage.is_open && check.state.passes(),
                Basis::Unverified => self.outage.is_open && entry.fault_since.is_some(),
                Basis::Unknown => look.at.is_some(),
            });
            if let Some(Entry { check: known, .. }) = known {
                (check.state, check.message) = (known.state, known.message.clone());
            }
            // Only the watch has seen what a part was like before it failed.
            let cure = self
                .entry(&look.id)
                .filter(|_| !check.state.passes())
                .and_then(|entry| entry.check.cure);
            check.cure = check.cure.or(cure);
        }
        let is_absent = |entry: &&Entry| report.looks.iter().all(|look| look.id != entry.id);
        let custom = self.excused().filter(|entry| entry.check.kind == custom::KIND.name);
        let absent = self.open_faults().chain(custom).filter(|_| adds_faults).filter(is_absent);
        checks.extend(absent.map(|entry| entry.check.clone()));
        if checks != report.checks {
            let outcome = match (report.outcome, Outcome::of(&checks)) {
                (Outcome::Cancelled, _) | (Outcome::TimedOut, Outcome::NotReady) => report.outcome,
                (_, outcome) => outcome,
            };
            let warnings = std::mem::take(&mut report.warnings);
            *report = Report { warnings, ..Report::new(outcome, report.elapsed, checks) };
        }
    }

    /// Each check as it was last known.
    pub(crate) fn report(&self, elapsed: Duration) -> Report {
        let checks = self.entries.iter().map(|entry| entry.check.clone()).collect();
        Report::of(checks, self.warnings.clone(), elapsed)
    }
}
