//! Decides what a watch does next. Pure: looks, replies and the time go in, and actions come out.
//! Times are spans since the boot.
//!
//! The ledger says whether the node may serve. This says which checks feed it, when slurmd is asked
//! for, and when nothing is left to do. Calls go on their own schedule, so a slow check delays none.

mod cure;
mod idle;
mod job_looks;
mod jobs;
mod liveness;
mod replies;
mod slurmd;
mod wanted;

use std::time::Duration;

use fastrand::Rng;

use self::idle::Idleness;
use self::jobs::Jobs;
use self::liveness::Liveness;
use self::slurmd::Slurmd;
use super::{Duty, FromHook, HookId, Judgement, RecoveryOutcome, Until};
use crate::config::{DISABLED, Invocation, OnTimeout, WatchPolicy};
use crate::control::{Level, Log};
use crate::controller::{NodeUse, SlurmdState};
use crate::health::{Intent, Observer, Policy, Rank, Sight, decide};
use crate::look::{CheckId, Demand, Occasion};
use crate::record::{Effect, MAX_PAUSE, Reconciler, Reply, Request, Target, Wanted};
use crate::report::{Decision, Report};
use crate::slurm::UnitState;
use crate::store::{HoldState, Process, State, WatchState};

const MAX_WATCH_PAUSE: Duration = Duration::from_secs(30);
/// How long the first looks wait for the first read, and a stored fault for the first looks.
const FIRST_ANSWERS: Duration = Duration::from_secs(5);
const WITHDRAW_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a registration may be on its way. slurmd tries for `MessageTimeout`, which large sites
/// raise, and which Slurm calls too high only above 100 s.
const REGISTRATION_TIME: Duration = Duration::from_secs(120);
/// The status is written at least this often, to show that the watch is alive.
const HEARTBEAT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) enum Input {
    /// The answer to [`Action::Call`].
    Reply(Reply),
    /// The answer to [`Action::AskSlurmd`], with slurmd's last error.
    Slurmd(SlurmdState, Option<String>),
    /// The process of [`Machine::slurmd_pid`] is not there.
    SlurmdLost,
    /// slurmd may be telling the controller the features that it started with, which are out of date.
    Registering,
    /// How the checks stand that [`Machine::checks`] asks for.
    Looks(Box<Report>),
    Hook(FromHook),
    /// The answer to [`Action::AskUse`].
    Use(NodeUse),
}

#[derive(Debug)]
pub(super) enum Action {
    /// Only one is under way at a time. The state must be saved first.
    Call(Box<Request>),
    AskSlurmd {
        wants_error: bool,
    },
    /// Tells the slurmd with this process id to read its files and register again.
    ReloadSlurmd(i32),
    StartSlurmd,
    AskUse,
    Answer(HookId, Box<Judgement>),
    End(RecoveryOutcome, String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Settings {
    pub(super) policy: Policy,
    pub(super) resume_reasons: Vec<String>,
    pub(super) is_disabled: bool,
    /// What is broken in the configuration.
    pub(super) config_fault: Option<String>,
    pub(super) has_lost_table: bool,
    pub(super) has_lost_file: bool,
    /// As in [`Observer::config`].
    pub(super) config: String,
    pub(super) rank: Rank,
    /// The hold that they were read after.
    pub(super) hold: HoldId,
    /// When the files were last found to be as these are.
    pub(super) read_at: Duration,
    /// Unix time.
    pub(super) booted_at: Duration,
}

/// Changes whenever a hold begins or ends.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct HoldId(Option<(Process, bool, Option<Decision>, Option<Duration>)>, Invocation);

impl HoldId {
    pub(super) fn of(state: &State) -> Self {
        let ended = state.history.ended.map(|at| Duration::from_secs(at.as_secs()));
        let stage = |hold: &HoldState| (hold.process, hold.is_running, hold.decision, ended);
        Self(state.hold.as_ref().map(stage), state.invocation.clone())
    }
}

/// The checks that are to be running.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Checks {
    pub(crate) occasion: Occasion,
    /// Whether slurmd is gone, so that its files may have to be fetched.
    pub(crate) may_fetch: bool,
    /// Those that the others need not pass together with.
    pub(crate) excused: Vec<CheckId>,
    /// Those that are only for the boot, and have yet to pass.
    pub(crate) unmet: Vec<CheckId>,
    /// Whether they run only for jobs.
    pub(crate) are_on_demand: bool,
    /// The ledger's.
    recalls: u64,
}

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

pub(super) struct Machine {
    pub(super) log: Log,
    /// What it has last logged that it is waiting for.
    pub(super) waiting_for: Option<String>,
    pub(super) checks: Option<Checks>,
    /// The looks that it wants of those besides the routine ones.
    pub(super) demands: Vec<Demand>,
    duty: Duty,
    reconciler: Reconciler,
    actions: Vec<Action>,
    now: Duration,
    /// `None` before the first step.
    hold: Option<HoldId>,
    /// The ledger's, when the record was last to be compared anew.
    revision: u64,
    /// When that was.
    since: Duration,
    /// The ledger's when the last call began.
    call_revision: u64,
    call_began: Duration,
    /// The features may be wrong until a call that begins after this has found them right.
    registration_ends: Option<Duration>,
    /// When the running checks began.
    checks_since: Duration,
    sight: Sight,
    slurmd: Slurmd,
    liveness: Liveness,
    jobs: Jobs,
    idleness: Idleness,
    /// `None` while slurmd is being asked.
    next_ask: Option<Duration>,
    record: Record,
    /// Whether any call has read it since the hold.
    has_read: bool,
    /// Whether the record has a reason that a ready node would be returned from.
    has_reason_to_clear: bool,
    /// Whether the record has had something of ours. If so, a clean record is read a second time,
    /// since a controller that is killed may lose the change.
    was_marked: bool,
    /// The reason that it has cleared.
    resumed_from: Option<String>,
    /// Once the watch is disabled: until when it tries to take back what may not be there.
    withdraws_until: Option<Duration>,
}

/// What leaves the node unchecked through no fault of its own, each with its name in `fleet`.
fn own_faults(settings: &Settings, state: &State) -> Vec<(&'static str, String)> {
    let has_faulted =
        |hold: &&HoldState| hold.checks.is_empty() && hold.state == crate::report::State::Failed;
    let hold = state.slurmds_hold().filter(has_faulted).filter(|_| state.watch.is_none());
    let hold = hold.map(|hold| ("hold", format!("slurmd started unchecked: {}", hold.summary)));
    settings.config_fault.clone().map(|fault| ("config", fault)).into_iter().chain(hold).collect()
}

impl Machine {
    pub(super) fn new(duty: Duty, now: Duration, rng: Rng) -> Self {
        Self {
            log: Log::default(),
            waiting_for: None,
            checks: None,
            demands: Vec::new(),
            duty,
            reconciler: Reconciler::new(rng),
            actions: Vec::new(),
            now,
            hold: None,
            revision: 0,
            call_revision: 0,
            call_began: now,
            registration_ends: None,
            since: now,
            checks_since: now,
            sight: Sight::default(),
            slurmd: Slurmd::default(),
            liveness: Liveness::default(),
            jobs: Jobs::default(),
            idleness: Idleness::default(),
            next_ask: Some(now),
            record: Record::Unread,
            has_read: false,
            has_reason_to_clear: false,
            was_marked: false,
            resumed_from: None,
            withdraws_until: None,
        }
    }

    /// For checks that have been started anew.
    pub(super) fn forget_looks(&mut self) {
        (self.sight, self.checks_since) = (Sight::default(), self.now);
        self.jobs.report = None;
    }

    pub(super) fn has_all_answers(&self) -> bool {
        self.checks.is_none() || self.sight.is_complete
    }

    /// Whether it has had the answer to all that it has asked.
    pub(super) fn is_between_rounds(&self) -> bool {
        self.next_ask.is_some() && !self.reconciler.is_calling() && self.has_all_answers()
    }

    /// Whether it has nothing to do until a check changes.
    pub(super) fn is_at_rest(&self, state: &State) -> bool {
        self.occasion() == Some(Occasion::Service)
            && self.duty.may_drain
            && state.is_record_clear()
            && self.registration_ends.is_none()
            && !self.liveness.is_gone()
    }

    pub(super) fn slurmd_pid(&self) -> Option<i32> {
        self.slurmd.pid
    }

    fn occasion(&self) -> Option<Occasion> {
        Some(self.checks.as_ref()?.occasion)
    }

    /// Without `settings`, or with those of another hold, it only waits.
    pub(super) fn step(
        &mut self,
        inputs: Vec<Input>,
        settings: Option<&Settings>,
        state: &mut State,
        now: Duration,
    ) -> Vec<Action> {
        self.now = now;
        let hold = HoldId::of(state);
        let settings = settings.filter(|settings| settings.hold == hold && !state.is_held());
        let current = settings.filter(|_| self.hold.as_ref() == Some(&hold));
        for input in inputs {
            match (input, current) {
                (Input::Reply(reply), _) => self.take_reply(&reply, current, state),
                (Input::Slurmd(slurmd, last_error), _) => {
                    self.take_slurmd(slurmd, state);
                    if let Some(settings) = current.filter(|settings| !settings.is_disabled) {
                        self.judge_presence(last_error, settings, state);
                    }
                }
                (Input::SlurmdLost, _) => self.slurmd.pid = None,
                (Input::Registering, _) => self.registration_ends = Some(now + REGISTRATION_TIME),
                (Input::Looks(report), Some(settings)) => self.take_looks(report, settings, state),
                (Input::Looks(_), None) => {}
                (Input::Hook(from), _) => self.take_hook(from, state),
                (Input::Use(found), _) => self.take_use(found),
            }
        }
        if let [Action::End(..), ..] = self.actions[..] {
            return std::mem::take(&mut self.actions);
        }
        let wanted = match settings {
            None => {
                self.checks = None;
                self.serve_hooks(None, state);
                if state.is_held() {
                    self.ask_slurmd_if_due();
                }
                None
            }
            Some(settings) => {
                if current.is_none() {
                    self.take_hold(hold, state);
                }
                match settings.is_disabled && self.duty.may_drain {
                    _ if self.duty == Duty::HOOK => self.step_for_hooks(settings, state),
                    true => self.step_disabled(state),
                    false => self.step_enabled(settings, state),
                }
            }
        };
        let call = wanted.and_then(|wanted| self.reconciler.begin(wanted, &mut state.history, now));
        if let Some(call) = call {
            (self.call_revision, self.call_began) = (state.ledger.revision, now);
            self.actions.push(Action::Call(call));
        }
        std::mem::take(&mut self.actions)
    }

    fn take_hold(&mut self, hold: HoldId, state: &mut State) {
        if self.duty.until != Until::EndOfRound {
            self.was_marked |= state.history.told_controller;
        }
        // A watch starts with slurmd, whose registration may have changed the record.
        if self.duty.until == Until::Done {
            state.record.clear_at = None;
        }
        (self.hold, self.checks, self.has_reason_to_clear) = (Some(hold), None, false);
        (self.slurmd.state, self.liveness, self.has_read) = (None, Liveness::default(), false);
        self.forget_looks();
        self.compare_anew(state);
    }

    fn compare_anew(&mut self, state: &State) {
        // Long at rest, it no longer knows how slurmd stands.
        self.slurmd.state.take_if(|_| self.next_ask.is_some_and(|at| at < self.now));
        (self.record, self.slurmd.reloaded_at) = (Record::Unread, None);
        (self.revision, self.since) = (state.ledger.revision, self.now);
        self.reconciler.schedule.forget();
        self.next_ask = self.next_ask.map(|at| at.min(self.now));
    }

    fn ask_slurmd_if_due(&mut self) {
        if self.next_ask.take_if(|at| *at <= self.now).is_some() {
            self.actions.push(Action::AskSlurmd { wants_error: self.liveness.wants_error() });
        }
    }

    /// Whether only the record can show if the node was drained before it had been ready: in an
    /// earlier boot, or by a hold that could not save that.
    fn must_read_first(&self, state: &State) -> bool {
        let is_undecided = state.slurmds_hold().is_some_and(|hold| hold.decision.is_none());
        let is_unread = !state.history.readings.is_complete || (is_undecided && !self.has_read);
        self.duty.may_drain && is_unread && state.ledger.first_ready.is_none()
    }

    fn take_slurmd(&mut self, slurmd: SlurmdState, state: &mut State) {
        self.slurmd.state = Some(slurmd);
        self.slurmd.pid = self.slurmd.daemon().map(|daemon| daemon.pid);
        let max = if self.duty.may_drain { MAX_WATCH_PAUSE } else { MAX_PAUSE };
        let pause = self.reconciler.schedule.growing_pause(self.now - self.since, max);
        self.next_ask = Some(self.now + pause);
        // A hold that could not save its end is over all the same, even one inside slurmd.
        if let (Some(daemon), Some(hold)) = (self.slurmd.daemon(), &mut state.hold)
            && (!hold.is_running || hold.process.pid == daemon.pid.cast_unsigned())
        {
            hold.is_running = false;
            state.history.ended.get_or_insert(self.now);
        }
        let was_cut_short = state.slurmds_hold().is_none_or(|hold| hold.decision.is_none());
        if self.slurmd.unit() == Some(UnitState::Killed) && was_cut_short && !state.is_held() {
            self.start_slurmd("the hold was killed");
        }
    }

    fn take_looks(&mut self, report: Box<Report>, settings: &Settings, state: &mut State) {
        let Some(occasion) =
            self.occasion().filter(|_| !(settings.is_disabled && self.duty.may_drain))
        else {
            return;
        };
        let by = Observer {
            occasion,
            config: settings.config.clone(),
            rank: settings.rank,
            has_lost_table: settings.has_lost_table,
            has_lost_file: settings.has_lost_file,
        };
        let mut policy = settings.policy;
        if self.has_hooks() {
            policy.watch.grace = policy.watch.grace.max(policy.watch.job_wait);
        }
        self.sight = state.ledger.observe(&report, &by, &policy, self.now);
        self.sight.news.drain(..).for_each(|line| self.log.push(Level::Info, line));
        state.ledger.learn(report.worked.clone());
        if occasion == Occasion::Service {
            state.ledger.learn_guesses(&report);
        }
        self.jobs.report = Some(report);
    }

    /// For a hook that has no watch to ask. It calls the controller only to drain the node.
    fn step_for_hooks(&mut self, settings: &Settings, state: &mut State) -> Option<Wanted> {
        if settings.is_disabled {
            self.actions.push(Action::End(RecoveryOutcome::NothingToClear, DISABLED.to_owned()));
            return None;
        }
        if self.checks.is_some() {
            state.ledger.advance(&settings.policy, &self.sight, self.now);
        }
        self.serve_hooks(Some(settings), state);
        if state.ledger.outage.is_open {
            self.show(settings, state);
        }
        if state.ledger.revision != self.revision {
            self.compare_anew(state);
        }
        self.checks = self.wanted_checks(settings, state);
        self.wanted(settings, state).filter(|_| self.jobs.is_draining())
    }

    fn step_enabled(&mut self, settings: &Settings, state: &mut State) -> Option<Wanted> {
        if self.checks.is_some() {
            state.ledger.advance(&settings.policy, &self.sight, self.now);
            if self.finds_what_the_hold_could_not(settings, state) {
                state.ledger.keep_out();
            }
        }
        self.serve_hooks(Some(settings), state);
        if self.checks.is_some() {
            self.show(settings, state);
        }
        if self.duty.may_drain {
            state.slurmd.is_followed = true;
            state.ledger.revision += u64::from(std::mem::take(&mut state.record.is_withdrawn));
            state.ledger.update_warning(own_faults(settings, state), &settings.policy, self.now);
        }
        if state.ledger.revision != self.revision {
            self.compare_anew(state);
        }
        let intent = decide(&state.ledger, &settings.policy, &self.sight);
        match &intent {
            // It may have jobs to look after, and our drain keeps new ones away.
            _ if self.must_start_slurmd(state) && self.occasion() == Some(Occasion::Service) => {
                self.start_slurmd("slurmd has failed");
            }
            Intent::Serve if self.must_start_slurmd(state) => {
                let is_released = state.ledger.is_released;
                let how = if is_released { "has been released" } else { "is ready" };
                self.start_slurmd(&format!("the node {how}, and slurmd has failed"));
            }
            Intent::Keep(_) => self.slurmd.reloaded_at = None,
            _ => {}
        }
        let wanted = (!self.is_at_rest(state)).then(|| self.wanted(settings, state)).flatten();
        self.checks = self.wanted_checks(settings, state);
        let is_in_doubt = self.slurmd.pid.is_none() || state.slurmd.fault.is_some();
        if is_in_doubt && self.duty == Duty::WATCH {
            self.ask_slurmd_if_due();
        }
        if self.is_at_rest(state) {
            return None;
        }
        let is_out_in_service = state.ledger.outage.is_open && !state.ledger.outage.is_from_boot;
        let needs_slurmd = !is_out_in_service || !self.duty.may_drain;
        // slurmd lists its spool folder to answer, which would look like another registration.
        let is_only_for_features = self.registration_ends.is_some()
            && state.is_record_clear()
            && self.slurmd.daemon().is_some();
        if needs_slurmd && !is_only_for_features {
            self.ask_slurmd_if_due();
        }
        let wait = self.wait(state).filter(|_| needs_slurmd);
        if let Some(wait) = wait.filter(|wait| Some(wait) != self.waiting_for.as_ref()) {
            self.log.push(Level::Info, format!("waiting to recover: {wait}"));
            self.waiting_for = Some(wait);
        }
        wanted
    }

    /// A hold lets slurmd start if its checks cannot run. `on_timeout` applies once one can, and fails.
    fn finds_what_the_hold_could_not(&self, settings: &Settings, state: &State) -> bool {
        state.slurmds_hold().is_some_and(|hold| hold.decision == Some(Decision::Proceeded))
            && settings.policy.on_timeout == OnTimeout::Drain
            && self.must_become_ready(settings, state)
            && matches!(decide(&state.ledger, &settings.policy, &self.sight), Intent::Keep(_))
    }

    /// Makes the status show the ledger, once that has more to say than that the checks have begun.
    fn show(&self, settings: &Settings, state: &mut State) {
        let ledger = &state.ledger;
        if !(self.sight.is_complete || ledger.has_suspect() || ledger.is_confirmed(&self.sight)) {
            return;
        }
        let is_in_service = self.occasion() == Some(Occasion::Service);
        let updated = state.watch.map(|watch| watch.updated);
        let is_due = |at: &Duration| is_in_service && self.now >= *at + HEARTBEAT;
        state.watch = Some(WatchState {
            policy: is_in_service.then_some(settings.policy.watch.policy),
            returns_at: ledger.outage.ends_at(ledger.settle(&settings.policy)),
            updated: updated.filter(|at| !is_due(at)).unwrap_or(self.now),
        });
    }

    /// It does not leave while a drain of ours is known to stand, since nothing would lift that.
    fn step_disabled(&mut self, state: &mut State) -> Option<Wanted> {
        self.checks = None;
        state.slurmd = Default::default();
        let until = *self.withdraws_until.get_or_insert(self.now + WITHDRAW_TIMEOUT);
        let is_out = state.ledger.outage.is_open || state.record.is_drained;
        if !state.record.is_withdrawn && (self.now < until || is_out) {
            return Some(Wanted::of(Target::Disabled));
        }
        self.end(RecoveryOutcome::NothingToClear, format!("not watching: {DISABLED}"), state);
        None
    }

    fn end(&mut self, outcome: RecoveryOutcome, summary: String, state: &mut State) {
        if self.duty.may_drain {
            state.ledger.occasion = Occasion::Boot;
            state.watch.iter_mut().for_each(|watch| watch.policy = None);
        }
        self.actions = vec![Action::End(outcome, summary)];
    }

    fn start_slurmd(&mut self, why: &str) {
        if self.duty.may_drain && self.slurmd.start(self.now) {
            self.since = self.now;
            self.next_ask = self.next_ask.map(|at| at.min(self.now));
            self.log.push(Level::Warning, format!("{why}; starting slurmd.service"));
            self.actions.push(Action::StartSlurmd);
        }
    }

    fn must_start_slurmd(&self, state: &State) -> bool {
        self.slurmd.has_failed() && state.expects_slurmd()
    }

    /// Whether the watch is to go on after the boot.
    fn goes_on(&self, settings: &Settings) -> bool {
        self.duty.may_drain && settings.policy.watch.policy != WatchPolicy::Boot
    }

    /// Whether the status is to follow the checks until they have all passed once.
    fn must_become_ready(&self, settings: &Settings, state: &State) -> bool {
        let was_judged = |hold: &HoldState| !hold.checks.is_empty() || hold.decision.is_none();
        self.duty.may_drain
            && !self.goes_on(settings)
            && state.ledger.occasion == Occasion::Boot
            && state.ledger.first_ready.is_none()
            && state.history.release.is_none()
            && state.slurmds_hold().is_none_or(was_judged)
    }
}
