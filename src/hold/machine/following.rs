//! Judges the checks of a node in service, under `watch = "report"` or `"drain"`. It says what the
//! record should show, and `watching` makes it so.

use std::time::Duration;

use super::condition::{Change, Condition, ShownCause};
use super::outage::{Finding, Transition};
use super::request::KeepOut;
use super::schedule::Cause;
use super::update::Effect;
use super::{Action, Shared};
use crate::config::{WatchOptions, WatchPolicy};
use crate::control::Level;
use crate::hold::NodeFeature;
use crate::report::{self, CheckReport, Report, State};

/// How long other words about checks that were named already must be true before they are shown. It
/// grows each time, so that a link which flaps between two bad states costs few writes.
const REWORDING_TIMES: [Duration; 3] =
    [Duration::from_secs(30), Duration::from_secs(120), Duration::from_secs(480)];
/// The status is written at least this often, to show that the watch is alive.
const HEARTBEAT: Duration = Duration::from_secs(60);

pub(super) struct Following {
    pub(super) condition: Condition,
    /// `None` until the checks have begun.
    report: Option<Report>,
    /// For each check that has answered in this process, when it last did.
    answers: Vec<(String, Duration)>,
    finding: Finding,
    /// What the status has, and since when.
    shown: Option<(Condition, Duration)>,
    has_unshown_report: bool,
}

impl Following {
    pub(super) fn new(condition: Condition) -> Self {
        Self {
            condition,
            report: None,
            answers: Vec::new(),
            finding: Finding::Unknown,
            shown: None,
            has_unshown_report: false,
        }
    }

    pub(super) fn take_report(&mut self, mut report: Report, shared: &mut Shared) {
        let old_checks = std::mem::take(&mut self.condition.checks);
        self.answers.clear();
        for new in &mut report.checks {
            let old = old_checks.iter().find(|old| old.name == new.name);
            let Some(at) = new.history.age.take().map(|age| shared.now.saturating_sub(age)) else {
                self.condition.checks.extend(old.cloned());
                continue;
            };
            self.answers.push((new.name.clone(), at));
            let unchanged = old.filter(|old| old.state == new.state);
            new.history.since = unchanged.and_then(|old| old.history.since).or(Some(at));
            let failing_since = old.and_then(|old| old.history.failing_since).or(Some(at));
            new.history.failing_since = failing_since.filter(|_| !new.state.passes());
            if unchanged.is_none() && (old.is_some() || !new.state.passes()) {
                self.note(
                    Level::Info,
                    format!("{} {}: {}", new.name, new.state, new.message),
                    shared,
                );
            }
            self.condition.checks.push(new.clone());
        }
        self.has_unshown_report |= (self.report.as_ref())
            .is_none_or(|old| (&old.warnings, &old.worked) != (&report.warnings, &report.worked));
        self.report = Some(report);
    }

    fn note(&mut self, level: Level, line: String, shared: &mut Shared) {
        shared.log(level, &line);
        self.condition.note(shared.now, line);
    }

    /// Whether every check has answered.
    pub(super) fn has_answers(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.checks.len() == self.answers.len())
    }

    /// A check is faulty only by an answer from after its grace.
    fn finding_of(&self, name: &str, grace: Duration) -> Finding {
        let check = self.condition.checks.iter().find(|own| own.name == name);
        let answer = self.answers.iter().find(|(own, _)| own == name);
        match (check.and_then(|own| own.history.failing_since), answer) {
            (_, None) => Finding::Unknown,
            (None, _) => Finding::Passing,
            (Some(since), Some((_, at))) if *at >= since.saturating_add(grace) => Finding::Faulty,
            (Some(_), _) => Finding::Suspect,
        }
    }

    fn worst<'a>(&self, checks: impl Iterator<Item = &'a CheckReport>, grace: Duration) -> Finding {
        checks.map(|own| self.finding_of(&own.name, grace)).max().unwrap_or(Finding::Passing)
    }

    /// Says whether the record must be compared anew.
    pub(super) fn judge(&mut self, options: &WatchOptions, shared: &mut Shared) -> bool {
        let Some(report) = &self.report else {
            return false;
        };
        let mut excused = std::mem::take(&mut self.condition.excused);
        excused.retain(|name| {
            let is_listed = report.checks.iter().any(|own| own.name == *name);
            is_listed && self.finding_of(name, options.grace) != Finding::Passing
        });
        self.condition.excused = excused;
        self.finding =
            self.worst(report.checks.iter().filter(|own| self.counts(own)), options.grace);
        self.condition.policy = options.policy;
        let transition = self.condition.outage.step(self.finding, options.settle, shared.now);
        self.condition.returns_at = self.condition.outage.ends_at(options.settle);
        if let Some(Transition::Began { is_relapse }) = transition {
            self.condition.relapses += u64::from(is_relapse);
            let rewordings = if is_relapse { self.condition.cause.rewordings } else { 0 };
            self.condition.cause = ShownCause { rewordings, ..ShownCause::default() };
        }
        if self.finding != Finding::Unknown {
            self.update_cause(options.grace, shared.now);
        }
        let has_news = self.judge_features(options, shared) || transition.is_some();
        self.condition.is_record_clear &= !has_news;
        has_news
    }

    fn counts(&self, check: &CheckReport) -> bool {
        check.required && !self.condition.excused.contains(&check.name)
    }

    /// Gives the checks that it excuses.
    pub(super) fn take_release(&mut self, by: &str, shared: &mut Shared) -> Vec<String> {
        let failing = self.condition.checks.iter().filter(|own| own.holds());
        self.condition.excused = failing.map(|own| own.name.clone()).collect();
        if self.condition.outage.is_open {
            self.condition.outage.end(shared.now);
        }
        self.note(Level::Warning, format!("{by} has released the node"), shared);
        self.condition.excused.clone()
    }

    fn update_cause(&mut self, grace: Duration, now: Duration) {
        let is_faulty = |own: &&CheckReport| {
            self.counts(own) && self.finding_of(&own.name, grace) == Finding::Faulty
        };
        let faulty: Vec<_> = self.condition.checks.iter().filter(is_faulty).collect();
        let (text, shown) = (report::causes(faulty.clone()), &mut self.condition.cause);
        let names = faulty.iter().map(|own| own.name.clone());
        let unnamed: Vec<_> = names.filter(|name| !shown.checks.contains(name)).collect();
        let earlier = shown.pending.take().filter(|own| own.message == text);
        let at = earlier.map_or(now, |own| own.at);
        if !unnamed.is_empty() {
            shown.checks.extend(unnamed);
            shown.text = text;
        } else if !faulty.is_empty() && text != shown.text {
            match now >= at + REWORDING_TIMES[shown.rewordings.min(REWORDING_TIMES.len() - 1)] {
                true => (shown.text, shown.rewordings) = (text, shown.rewordings + 1),
                false => shown.pending = Some(Change { at, message: text }),
            }
        }
    }

    fn judge_features(&mut self, options: &WatchOptions, shared: &mut Shared) -> bool {
        let all = self.report.iter().flat_map(|report| &report.checks);
        let all = all.filter(|own| own.state != State::Skipped);
        let of = |name| all.clone().filter(move |own| own.feature.as_ref() == Some(name));
        let names = all.clone().filter_map(|own| own.feature.as_ref());
        let findings: Vec<_> =
            names.map(|name| (name.clone(), self.worst(of(name), options.grace))).collect();
        self.condition.features.retain(|name, _| findings.iter().any(|(own, _)| own == name));
        let mut has_news = false;
        for (name, finding) in findings {
            let feature = self.condition.features.entry(name).or_default();
            feature.outage.step(finding, options.settle, shared.now);
            let is_wanted = match finding {
                _ if feature.outage.is_open => Some(false),
                Finding::Unknown => feature.is_wanted,
                // slurmd may report the feature missing meanwhile, so the record is read afterwards.
                Finding::Suspect | Finding::Faulty => None,
                Finding::Passing => Some(true),
            };
            has_news |= is_wanted.is_some() && is_wanted != feature.is_wanted;
            feature.is_wanted = is_wanted;
        }
        has_news
    }

    pub(super) fn features(&self) -> Vec<NodeFeature> {
        let wanted = self.condition.features.iter();
        let wanted = wanted.filter_map(|(name, own)| Some((name.clone(), own.is_wanted?)));
        wanted.map(|(name, is_ready)| NodeFeature { name, is_ready }).collect()
    }

    pub(super) fn is_passing(&self) -> bool {
        self.finding == Finding::Passing
    }

    /// What the record is to show, during an outage.
    pub(super) fn keep_out(&self) -> Option<(KeepOut, Cause)> {
        let keep_out = match (self.finding, self.condition.policy) {
            (Finding::Faulty, WatchPolicy::Drain) => KeepOut::Yes,
            (Finding::Faulty, _) => KeepOut::OnlyComment,
            _ => KeepOut::AsItIs,
        };
        let ShownCause { text, checks, .. } = self.condition.cause.clone();
        self.condition.outage.is_open.then_some((keep_out, Cause { text, checks }))
    }

    /// Takes what a call came to. `has_drained` is whether it took the node out of service. Says
    /// whether the record must be compared anew.
    pub(super) fn take_effect(
        &mut self,
        effect: Effect,
        has_drained: bool,
        shared: &mut Shared,
    ) -> bool {
        let condition = &mut self.condition;
        condition.is_drained = match effect {
            Effect::Drained => true,
            Effect::Waits(_) | Effect::NotRegistered | Effect::Crashed => condition.is_drained,
            _ => false,
        };
        condition.drains += u64::from(has_drained);
        let is_overruled = effect == Effect::InService
            && self.finding == Finding::Passing
            && condition.outage.is_open
            && condition.policy == WatchPolicy::Drain;
        if is_overruled {
            condition.outage.end(shared.now);
            let line = "the node passes and is in service, so watch_settle is not waited for";
            self.note(Level::Info, line.to_owned(), shared);
        } else if has_drained {
            let line = format!("drained the node: {}", condition.cause.text);
            self.note(Level::Warning, line, shared);
        } else if effect == Effect::Resumed {
            self.note(Level::Info, "returned the node to service".to_owned(), shared);
        }
        is_overruled
    }

    /// Brings the status up to date, once it has more to say than that the checks have begun.
    pub(super) fn show(&mut self, shared: &mut Shared) {
        let is_current =
            |(shown, at): &(Condition, _)| *shown == self.condition && shared.now < *at + HEARTBEAT;
        let is_due = self.has_unshown_report || !self.shown.as_ref().is_some_and(is_current);
        let has_news = self.has_answers() || self.finding > Finding::Unknown;
        if let Some(report) = self.report.as_ref().filter(|_| is_due && has_news) {
            shared
                .actions
                .push(Action::ShowCondition(Box::new((self.condition.clone(), report.clone()))));
            (self.shown, self.has_unshown_report) =
                (Some((self.condition.clone(), shared.now)), false);
        }
    }
}
