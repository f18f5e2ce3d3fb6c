//! The phase after slurmd has been let start, until nothing is left for nodegate to do.
//!
//! It goes in rounds: it asks slurmd whether it runs, and then runs the checks if they matter.
//! The controller is called on its own schedule, so a slow check delays no call.
//!
//! If the configuration asks for it, `following` takes over the checks once the boot is done. The
//! phase then rests, and does not end, whenever nothing is left to do.

mod after_boot;
mod inputs;
mod overruled;

use std::time::Duration;

pub(crate) use inputs::{Mode, PastHold, Settings, SlurmdState};

use super::following::Following;
use super::history::HoldHistory;
use super::request::{Answer, Health, KeepOut, Reply, Started, Target};
use super::schedule::{Cause, MAX_PAUSE};
use super::update::{Effect, Wait};
use super::{Action, Shared, Wanted, reason};
use crate::config::OnTimeout;
use crate::control::Level;
use crate::hold::{Decision, RecoveryOutcome};
use crate::report::Report;
use crate::slurm::{Daemon, Flag, NewState, UnitState};

const MAX_WATCH_PAUSE: Duration = Duration::from_secs(30);
/// How long the first checks are waited for, before the hold's verdict is acted on.
const FIRST_CHECKS: Duration = Duration::from_secs(5);
/// slurmctld saves a change within this. Until then it may lose it.
const SAVE_TIME: Duration = Duration::from_secs(6);
/// How long slurmd takes to read its files and register again.
const RELOAD_TIME: Duration = Duration::from_secs(5);
/// The least time between two reloads, for a reason that the site has listed.
const RELOAD_INTERVAL: Duration = Duration::from_secs(30);
/// The same for our own. A fault between two rounds may have spoilt the last try.
const OWN_RELOAD_INTERVAL: Duration = Duration::from_secs(300);
const FIRST_START_PAUSE: Duration = Duration::from_secs(2);
const MAX_START_PAUSE: Duration = Duration::from_secs(300);

/// What the last call showed.
enum Record {
    Unread,
    Unreadable(String),
    Read {
        effect: Effect,
        reason: String,
        /// Since when every call has shown nothing of ours.
        clear_since: Option<Duration>,
    },
}

pub(super) struct Watching {
    mode: Mode,
    /// When the watch began, or the hold last changed.
    since: Duration,
    settings: Option<Settings>,
    slurmd: Option<SlurmdState>,
    report: Option<Report>,
    record: Record,
    /// `None` during a round.
    next_round: Option<Duration>,
    has_been_ready: bool,
    /// Whether the record has had something of ours. If so, a clean record is read a second time,
    /// since a controller that is killed may lose the change.
    was_marked: bool,
    /// Whether it has kept the node out before, and so goes on even if the record loses our marks.
    has_taken_over: bool,
    /// The reason that it has cleared.
    resumed_from: Option<String>,
    /// When slurmd was last reloaded, while the node has stayed ready.
    reloaded_at: Option<Duration>,
    /// When slurmd was last started, and how long to wait before the next try.
    last_start: Option<(Duration, Duration)>,
    pub(super) logged_wait: Option<String>,
    following: Option<Following>,
    is_released: bool,
    /// Once the watch is disabled: until when it tries to take its comment back.
    withdraws_until: Option<Duration>,
}

impl Watching {
    pub(super) fn new(mode: Mode, now: Duration) -> Self {
        Self {
            mode,
            since: now,
            settings: None,
            slurmd: None,
            report: None,
            record: Record::Unread,
            next_round: Some(now),
            has_been_ready: false,
            was_marked: false,
            has_taken_over: false,
            resumed_from: None,
            reloaded_at: None,
            last_start: None,
            logged_wait: None,
            following: None,
            is_released: false,
            withdraws_until: None,
        }
    }

    pub(super) fn take_settings(&mut self, settings: Settings, shared: &mut Shared) {
        let stage = |hold: &PastHold| (hold.decision, hold.is_running, hold.history.clone());
        // A watch that follows a node without a hold writes a status of its own.
        let is_own = self.following.is_some()
            && settings.hold.as_ref().is_none_or(|hold| hold.condition.is_some());
        if !is_own && settings.hold.as_ref().map(stage) != self.hold().map(stage) {
            self.stop_following(shared);
            let history = settings.hold.as_ref().map(|hold| hold.history.clone());
            shared.history = history.unwrap_or_else(HoldHistory::none);
            self.was_marked |= shared.history.told_controller && !settings.is_one_round;
            (self.slurmd, self.report, self.record) = (None, None, Record::Unread);
            (self.since, self.has_been_ready, self.has_taken_over) = (shared.now, false, false);
            self.begin_round_soon(shared);
        }
        self.is_released =
            settings.hold.as_ref().map_or(&shared.history, |own| &own.history).is_released();
        self.has_been_ready |= settings.hold.as_ref().is_some_and(|hold| hold.has_been_ready);
        self.settings = Some(settings);
        if !self.is_to_follow() {
            self.stop_following(shared);
        }
    }

    pub(super) fn take_slurmd(&mut self, slurmd: SlurmdState, shared: &mut Shared) {
        self.slurmd = Some(slurmd);
        let was_cut_short = self.hold().is_none_or(|own| own.decision.is_none() && !own.is_running);
        if self.unit() == Some(UnitState::Killed) && was_cut_short {
            self.start_slurmd("the hold was killed", shared);
        }
        if self.is_released && self.following.is_none() && self.must_start_slurmd() {
            self.start_slurmd("the node has been released, and slurmd has failed", shared);
        }
        if self.is_active() && self.needs_checks() {
            shared.actions.push(Action::RunChecks { may_fetch: self.has_slurmd_failed() });
        } else {
            self.report = None;
            self.end_round(shared);
        }
    }

    pub(super) fn take_report(&mut self, report: Report, shared: &mut Shared) {
        let follows =
            |hold: &PastHold| hold.has_verdict && hold.decision != Some(Decision::Released);
        if self.mode == Mode::Watch && self.hold().is_some_and(follows) {
            shared.actions.push(Action::ShowChecks(report.clone()));
        }
        if !report.is_ready() {
            self.reloaded_at = None;
        } else if self.must_start_slurmd() {
            self.start_slurmd("the node is ready, and slurmd has failed", shared);
        }
        self.has_been_ready |= report.is_ready();
        self.report = Some(report);
        self.end_round(shared);
    }

    pub(super) fn take_reply(&mut self, target: &Target, reply: &Reply, shared: &mut Shared) {
        if *target == Target::Withdrawn {
            self.withdraws_until = Some(shared.now);
            return;
        }
        if let (Some(following), Ok(Some(answer))) = (&mut self.following, reply) {
            let change = &answer.change;
            following.condition.has_changed_features |=
                change.update.features.is_some() && change.effect != Effect::NotRegistered;
        }
        let problem = match reply {
            Ok(Some(answer)) if answer.change.is_release => {
                return self.take_release(answer, shared);
            }
            Ok(Some(answer)) => match &answer.written {
                Ok(()) => return self.take_answer(target, answer, shared),
                Err(error) => format!("cannot change the node's record: {error}"),
            },
            Ok(None) => "the controller has no record of this node".to_owned(),
            Err(error) => format!("cannot reach the controller: {error}"),
        };
        if self.is_in_outage() {
            shared.warn(problem.clone());
        }
        self.record = Record::Unreadable(problem);
    }

    fn take_answer(&mut self, target: &Target, answer: &Answer, shared: &mut Shared) {
        let (now, change, record) = (shared.now, &answer.change, &answer.node.record);
        let (effect, reason) = (change.effect, record.reason.text.clone());
        let is_clear = matches!(effect, Effect::InService | Effect::LeftOut)
            || (effect == Effect::Crashed && self.mode == Mode::Recover);
        self.was_marked |= !change.is_empty() || !(is_clear || effect == Effect::NotRegistered);
        let has_drained = change.update.state == Some(NewState::Drain) && !record.is(Flag::Drain);
        match effect {
            Effect::Drained | Effect::OutOfService | Effect::CannotDrain(_) => {
                self.has_taken_over = true;
                if has_drained && !record.is_out_of_service() && self.following.is_none() {
                    shared.log(Level::Warning, "drained the node, which has not been ready yet");
                }
            }
            Effect::Resumed => {
                self.resumed_from = Some(reason.clone());
                // The status takes that for a node that was found ready.
                shared.actions.extend((!self.is_released).then_some(Action::ShowResumed));
                shared.schedule.forget();
            }
            Effect::Waits(Wait::ValidRegistration) => self.reload_slurmd(&reason, shared),
            _ => {}
        }
        if let Some(following) = &mut self.following {
            following.condition.node = Some(record.name.clone());
            if following.take_effect(effect, has_drained, shared) {
                return self.compare_anew(shared);
            }
            // The node may have changed during the call.
            if self.is_in_outage() || self.target(now).is_none_or(|(own, _)| own != *target) {
                self.record = Record::Unread;
                return;
            }
        }
        let earlier = match self.record {
            Record::Read { clear_since, .. } => clear_since.filter(|_| change.is_empty()),
            Record::Unread | Record::Unreadable(_) => None,
        };
        let clear_since = is_clear.then(|| earlier.unwrap_or(now));
        self.record = Record::Read { effect, reason, clear_since };
        if self.needs_checks() && self.report.is_none() {
            self.begin_round_soon(shared);
        }
        let is_saved = |since| !self.was_marked || now >= since + SAVE_TIME;
        match clear_since {
            _ if self.mode == Mode::Recover && (is_clear || effect == Effect::Resumed) => {
                self.end(shared)
            }
            Some(_) if self.must_become_ready() => {}
            Some(since) if is_saved(since) => self.end(shared),
            Some(since) => shared.schedule.call_at(since + SAVE_TIME),
            None => {}
        }
    }

    fn end(&mut self, shared: &mut Shared) {
        if self.is_to_follow() {
            self.following.iter_mut().for_each(|own| own.condition.is_record_clear = true);
            (self.was_marked, self.resumed_from) = (false, None);
            shared.schedule.call_after_interval(shared.now);
            return;
        }
        let (outcome, summary) = match (&self.resumed_from, &self.record) {
            (Some(reason), _) => (
                RecoveryOutcome::Resumed,
                format!("returned the node to service; its reason was: {reason}"),
            ),
            (None, Record::Read { effect, reason, .. }) if *effect != Effect::InService => (
                RecoveryOutcome::NothingToClear,
                format!("leaving the node out of service, since its reason is: {reason}"),
            ),
            (None, _) => (RecoveryOutcome::NothingToClear, "the node is in service".to_owned()),
        };
        shared.actions.push(Action::EndWatch(outcome, summary));
        self.settings = None;
    }

    /// The controller refuses to resume a node until slurmd has registered validly.
    fn reload_slurmd(&mut self, reason: &str, shared: &mut Shared) {
        let listed = self.settings.as_ref().map_or(&[][..], |own| &own.resume_reasons);
        let is_listed = reason::is_listed(reason, listed);
        let is_due =
            |at| shared.now >= at + if is_listed { RELOAD_INTERVAL } else { OWN_RELOAD_INTERVAL };
        if let Some(daemon) = self.daemon().filter(|_| self.reloaded_at.is_none_or(is_due)) {
            self.reloaded_at = Some(shared.now);
            shared.actions.push(Action::ReloadSlurmd(daemon.pid));
        }
    }

    fn start_slurmd(&mut self, why: &str, shared: &mut Shared) {
        let pause = match self.last_start {
            _ if self.mode == Mode::Recover => return,
            Some((at, pause)) if shared.now < at + pause => return,
            Some((_, pause)) => MAX_START_PAUSE.min(2 * pause),
            None => FIRST_START_PAUSE,
        };
        (self.last_start, self.since) = (Some((shared.now, pause)), shared.now);
        shared.log(Level::Warning, format!("{why}; starting slurmd.service"));
        shared.actions.push(Action::StartSlurmd);
    }

    fn begin_round_soon(&mut self, shared: &Shared) {
        self.next_round = self.next_round.map(|at| at.min(shared.now));
    }

    fn end_round(&mut self, shared: &mut Shared) {
        let max = if self.mode == Mode::Watch { MAX_WATCH_PAUSE } else { MAX_PAUSE };
        let pause = shared.schedule.growing_pause(shared.now - self.since, max);
        self.next_round = Some(shared.now + pause);
    }

    /// Begins a round if one is due, and says what the record should be.
    pub(super) fn step(&mut self, shared: &mut Shared) -> Option<Wanted> {
        let &Settings { watch: options, is_disabled, .. } = self.settings.as_ref()?;
        if is_disabled && self.mode == Mode::Watch {
            return self.step_disabled(shared);
        }
        self.follow_if_due(shared);
        if let Some(following) = &mut self.following {
            let has_news = following.judge(&options, shared);
            following.show(shared);
            if has_news {
                self.compare_anew(shared);
            }
        }
        if self.is_at_rest() {
            return None;
        }
        if !self.is_in_outage() && self.next_round.take_if(|at| *at <= shared.now).is_some() {
            shared.actions.push(Action::AskSlurmd);
        }
        if let Some(wait) = self.wait().filter(|wait| Some(wait) != self.logged_wait.as_ref()) {
            shared.log(Level::Info, format!("waiting to recover: {wait}"));
            self.logged_wait = Some(wait);
        }
        let (target, cause) = self.target(shared.now)?;
        // slurmd keeps the name that it started with, whatever the host is called later.
        let marked = shared.history.marked_node.as_ref().filter(|_| self.was_drained());
        let followed = self.following.as_ref().and_then(|own| own.condition.node.clone());
        let node = followed.or(marked.map(|node| node.name.clone()));
        Some(Wanted { node, cause, ..Wanted::of(target) })
    }

    fn target(&self, now: Duration) -> Option<(Target, Cause)> {
        let (health, cause) = match &self.following {
            Some(following) => self.followed_health(following, now),
            None => self.health(now).filter(|_| self.is_active()),
        }?;
        let started = Started {
            health,
            daemon: self.daemon(),
            resume_reasons: self.settings.as_ref()?.resume_reasons.clone(),
            features: self.following.as_ref().map(Following::features).unwrap_or_default(),
        };
        Some((Target::Started(started), cause))
    }

    fn ready(&self, now: Duration) -> Health {
        Health::Ready { was_reloaded: self.reloaded_at.is_some_and(|at| now >= at + RELOAD_TIME) }
    }

    /// `None` while there is nothing to compare the record with.
    fn health(&self, now: Duration) -> Option<(Health, Cause)> {
        let said = |text: &str| Cause { text: text.to_owned(), checks: Vec::new() };
        let keep_out = self.keep_out();
        let is_clear = self.is_record_clear();
        Some(match &self.report {
            _ if self.is_released => (self.daemon().map(|_| self.ready(now))?, Cause::default()),
            Some(report) if report.is_ready() && self.daemon().is_some() => {
                (self.ready(now), Cause::default())
            }
            _ if self.mode == Mode::Recover => (Health::Unknown, Cause::default()),
            Some(report) if report.is_ready() => {
                (Health::Unready(KeepOut::No), said("ready, but slurmd is not running"))
            }
            Some(_) if is_clear && keep_out != KeepOut::Yes && self.must_become_ready() => {
                return None;
            }
            Some(report) => (Health::Unready(keep_out), Cause::of(report)),
            None if !self.must_become_ready() => (Health::Unknown, Cause::default()),
            None if keep_out == KeepOut::Yes && now >= self.since + FIRST_CHECKS => {
                (Health::Unready(keep_out), said(&self.hold()?.summary))
            }
            None => return None,
        })
    }

    fn is_record_clear(&self) -> bool {
        matches!(self.record, Record::Read { clear_since: Some(_), .. })
    }

    fn keep_out(&self) -> KeepOut {
        let Some(settings) = self.settings.as_ref().filter(|_| self.must_become_ready()) else {
            return KeepOut::No;
        };
        match self.hold().and_then(|hold| hold.decision) {
            _ if settings.on_timeout == OnTimeout::Proceed => KeepOut::No,
            _ if self.was_drained() || self.has_taken_over => KeepOut::Yes,
            // The hold could not write its status, so only the record shows what it found.
            None if settings.on_timeout == OnTimeout::Drain => KeepOut::IfMarked,
            _ => KeepOut::No,
        }
    }

    fn wait(&self) -> Option<String> {
        let unready = self.report.as_ref().filter(|report| !report.is_ready());
        let text = match (self.slurmd.as_ref()?, &self.record, unready) {
            (SlurmdState::Absent { cause, .. }, ..) => &format!("slurmd does not answer ({cause})"),
            (_, Record::Unreadable(problem), _) => problem,
            (_, _, Some(report)) => &report.summary,
            (_, Record::Unread, None) => return None,
            (_, Record::Read { effect, .. }, None) => match effect {
                Effect::NotRegistered => "slurmd has not registered",
                Effect::Crashed => "the node has crashed, and resume_reasons does not forgive that",
                Effect::Waits(Wait::Reboot) => "a reboot is pending",
                Effect::Waits(Wait::ValidRegistration) => {
                    "slurmd was told to read its files again, and has not registered validly"
                }
                _ => return None,
            },
        };
        Some(text.to_owned())
    }

    /// Whether the record may be changed. While slurmd does not answer, a plugin may be holding it,
    /// so that needs a status which shows that the hold has ended.
    fn is_active(&self) -> bool {
        let was_let_start =
            self.hold().and_then(|own| own.decision).is_some_and(Decision::starts_slurmd);
        let has_work_without_slurmd = (self.slurmd.is_some() && self.was_drained())
            || (self.has_slurmd_failed() && was_let_start && self.was_marked);
        self.daemon().is_some() || (self.mode == Mode::Watch && has_work_without_slurmd)
    }

    fn needs_checks(&self) -> bool {
        let is_ours = |effect| {
            matches!(effect, Effect::Waits(Wait::Readiness | Wait::ValidRegistration))
                || (self.mode == Mode::Watch && effect == Effect::Crashed)
        };
        match self.record {
            _ if self.following.is_some()
                || self.is_released
                || (self.is_to_follow() && self.daemon().is_some()) =>
            {
                false
            }
            _ if self.must_become_ready() || self.must_start_slurmd() => true,
            Record::Read { effect, .. } if effect != Effect::NotRegistered => is_ours(effect),
            // Nothing new is known, so it goes on as it was.
            _ => self.report.is_some(),
        }
    }

    fn must_become_ready(&self) -> bool {
        let was_judged = |hold: &PastHold| hold.has_verdict || hold.decision.is_none();
        self.mode == Mode::Watch
            && !self.has_been_ready
            && !self.is_released
            && self.hold().is_none_or(was_judged)
    }

    /// Whether slurmd may have died of what the node was drained for.
    fn must_start_slurmd(&self) -> bool {
        self.has_slurmd_failed() && self.was_drained()
    }

    fn has_slurmd_failed(&self) -> bool {
        self.unit().is_some_and(|unit| unit != UnitState::Other)
    }

    /// Also if the hold meant to, and could not.
    fn was_drained(&self) -> bool {
        self.hold().is_some_and(|hold| {
            hold.decision == Some(Decision::Drained) || hold.history.needs_drain
        })
    }

    fn hold(&self) -> Option<&PastHold> {
        self.settings.as_ref()?.hold.as_ref()
    }

    fn daemon(&self) -> Option<Daemon> {
        if let Some(SlurmdState::Running(daemon)) = self.slurmd { Some(daemon) } else { None }
    }

    fn unit(&self) -> Option<UnitState> {
        if let Some(SlurmdState::Absent { unit, .. }) = self.slurmd { Some(unit) } else { None }
    }
}
