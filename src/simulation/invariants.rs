//! What must be true of any schedule.

use super::checks::{BURN, Fault, GUESS, WATCHED};
use super::job_invariants::JobObservations;
use super::random::{Schedule, TYPED};
use super::slurmctld::{NextState, Node};
use super::world::{ConfigFile, MESSAGE_TIMEOUT, Service, Write};
use crate::config::{OnTimeout, WatchPolicy};
use crate::record::{marks, reason};
use crate::{Decision, Fleet};

/// The read interval with its jitter, and a second each for the call before and the call after.
const LONGEST_EXPOSURE: u64 = 11 + 2;
/// How long a verdict may be acted on: a call's delay, and the time that a controller may stall it.
const VERDICT_LIFETIME: u64 = 3 + MESSAGE_TIMEOUT;

/// What a schedule has been through.
#[derive(Default)]
pub(super) struct Observations {
    pub(super) last_write: Option<(Node, Node)>,
    /// The boot that the next seven are about.
    pub(super) boot: u64,
    pub(super) has_been_ready: bool,
    pub(super) has_live_job: bool,
    /// Whether the guess has passed, so that nodegate may expect it.
    pub(super) has_guess_worked: bool,
    /// Whether it has done so since slurmd started, so that nodegate must.
    pub(super) has_guess_served: bool,
    /// Whether nodegate has had nowhere to write, so that a process may lack what an earlier one knew.
    pub(super) has_lost_store: bool,
    /// Whether the configuration was unusable too, with no copy of it.
    pub(super) has_lost_config: bool,
    /// The faults that were there at a release, and still are.
    pub(super) released: Vec<(Fault, u64)>,
    pub(super) last_release: Option<u64>,
    /// Since when jobs could have been sent to a node that has never been ready.
    pub(super) exposed_since: Option<u64>,
    /// When a check last failed, or was last known to.
    pub(super) last_fault: Option<u64>,
    /// Since when each check that goes on after the boot has not passed.
    pub(super) failing_since: [Option<u64>; WATCHED.len()],
    /// When one had last done so for the whole grace.
    pub(super) last_long_fault: Option<u64>,
    /// When nodegate was last unable to run a check, or to read its configuration.
    pub(super) last_trouble: Option<u64>,
    /// When Slurm drained the node in a way that nodegate can see, until a person undoes that.
    pub(super) failed_epilog: Option<u64>,
    pub(super) has_slurms_drain: bool,
    /// Whether a command by hand has drained the node while it could not know of a release.
    pub(super) has_stray_drain: bool,
    /// Whether such a command has changed the comment while no watch could know of that.
    pub(super) has_stray_warning: bool,
    /// When nodegate last could not act on its drain, or had no drain to act on.
    pub(super) last_hindrance: u64,
    /// Whether Slurm has erased the reason of a drain or DOWN, at a request about the power.
    pub(super) has_lost_reason: bool,
    /// Whether an operator has asked for a reboot that is to leave the node DOWN.
    pub(super) has_reboot_into_down: bool,
    /// Whether the controller was killed, and so may have undone a write, while nodegate had no store.
    pub(super) has_lost_write: bool,
    pub(super) jobs: JobObservations,
}

impl Schedule {
    #[track_caller]
    pub(super) fn expect(&self, claim: &str, is_true: bool) {
        let Self { seed, world, events, past: Observations { last_write, .. }, .. } = self;
        if is_true {
            return;
        }
        let setup = format!(
            "{:?} {:?} {:?} {:?} {:?} ReturnToService={}",
            world.faults,
            world.watch_options,
            world.policy,
            world.files,
            world.controller.version,
            world.controller.return_to_service
        );
        let (now, record, log) = (world.now, world.record(), &world.log);
        panic!(
            "seed {seed}, at {now}: {claim}\n{record}\n{setup}\n{events:?}\n{last_write:?}\n{log:#?}"
        );
    }

    pub(super) fn tick(&mut self) {
        self.note_readiness();
        let (was_holding, failing_writes) = (self.world.is_holding(), self.world.failing_writes);
        let (was_at_rest, reads) =
            (self.world.is_at_rest() && self.world.has_slurmd(), self.world.reads);
        let had_commands = self.world.has_commands();
        let had_aftermath =
            self.world.jobs.has_follow_up() || !self.world.jobs.last_seen_failing.is_empty();
        let (before, was_off) = (self.verdicts(), self.world.is_off());
        let was_guarded = self.world.guarded_since().is_some();
        let was_at_rest = was_at_rest && self.world.now >= self.world.jobs.watch_stopped_until;
        let was_healthy =
            was_at_rest && self.world.faults.is_empty() && !(had_commands || had_aftermath);
        let warning = was_healthy.then(|| self.warning());
        self.world.tick();
        self.judge_power(was_off, was_guarded, failing_writes);
        self.expect(
            "a check that cannot run keeps its state",
            self.verdicts()
                .iter()
                .zip(&before)
                .all(|(new, old)| new.zip(*old).is_none_or(|(new, old)| new == old)),
        );
        self.note_readiness();
        self.judge_jobs();
        if let Some(warning) = warning.filter(|_| self.world.is_at_rest()) {
            let is_quiet = self.world.reads == reads || self.warning() != warning;
            self.expect("a healthy node makes no call", is_quiet);
        }
        for write in std::mem::take(&mut self.world.writes) {
            self.past.last_write = Some((write.before.clone(), write.after.clone()));
            if (had_commands || self.world.has_commands()) && self.past.has_lost_store {
                self.past.has_stray_drain |=
                    self.past.last_release.is_some() && write.after.is_out();
                self.past.has_stray_warning |= write.after.comment != write.before.comment;
            }
            self.judge(&write, was_holding);
        }
        let (world, node) = (&self.world, &self.world.controller.node);
        let is_lost =
            self.past.has_live_job && !node.has_job && node.reason.contains("Not responding");
        self.expect("no running job is lost", !(is_lost && was_holding));
        self.past.has_live_job &= node.has_job;
        // Slurm 24.11 lets an old reason stand for that of a registration which it refuses.
        self.past.has_slurms_drain |= node.is_invalid && node.reason == reason::RETURNED;

        // These policies leave the node to Slurm, and so does a start for a job with no fault in sight.
        let is_let_start = world.policy.on_timeout == OnTimeout::Proceed
            || matches!(world.decision, Some(Decision::Refused | Decision::Exempt))
            || (world.decision == Some(Decision::Proceeded)
                && world.watch_options.policy == WatchPolicy::Report);
        let has_gone_bad = world.watch_options.policy == WatchPolicy::Drain
            && world.watched_state().is_some_and(|state| {
                // A watch that was away has to wait out the grace from when it saw the fault.
                let counted = state
                    .ledger
                    .entries
                    .iter()
                    .filter(|entry| entry.check.holds() && !entry.is_excused);
                let seen = counted.filter_map(|entry| entry.check.history.failing_since).min();
                seen.is_some_and(|at| {
                    world.booted_at + (at + world.watch_options.grace).as_secs() <= world.now
                })
            })
            && self.past.last_long_fault == Some(world.now)
            && WATCHED.iter().any(|check| world.faults.contains(check));
        // Without a store, a watch learns of the hold's drain only if it reads the record in time.
        let is_forgotten = self.past.has_lost_store && !world.is_holding() && !world.is_kept_out();
        let is_exposed = ((!self.past.has_been_ready && !is_let_start && !is_forgotten) || has_gone_bad)
            && self.past.last_trouble != Some(world.now)
            && world.now >= world.jobs.watch_stopped_until
            && world.service == Service::Serves
            && world.controller.is_schedulable()
            // The limit that docs/drains.md gives for a pending reboot.
            && !(node.is_reboot_requested && !node.reason.is_empty() && !reason::is_default(&node.reason));
        self.past.exposed_since = is_exposed.then(|| self.past.exposed_since.unwrap_or(world.now));
        // The interval starts again with a write that fails.
        self.past.exposed_since.take_if(|_| world.failing_writes < failing_writes);
        if let Some(since) = self.past.exposed_since {
            // systemd takes five seconds to start a watch that was killed.
            let is_starting = !world.is_over() && world.guarded_since().is_none();
            let since = since.max(world.guarded_since().unwrap_or(0));
            let is_brief = is_starting || world.now - since <= LONGEST_EXPOSURE;
            self.expect(
                "a node that has never been ready, or has gone bad, is soon taken out",
                is_brief,
            );
        }
    }

    fn warning(&self) -> Option<String> {
        self.world.watch.as_ref()?.runner.state().ledger.warning.text()
    }

    fn judge_power(&mut self, was_off: bool, was_guarded: bool, failing_writes: u32) {
        let (world, node) = (&self.world, &self.world.controller.node);
        // These are for a person to see, with or without power saving.
        let is_only_ours = node.is_out()
            && node.reason.starts_with(marks::PREFIX)
            && !node.reason.contains(marks::AFTER_CRASH)
            && !node.reason.contains(reason::REBOOT_COMPLETE)
            && !(node.is_down || node.is_invalid || node.is_reboot_requested);
        let can_act = was_guarded && failing_writes == 0 && world.service == Service::Serves;
        // A watch makes no call for a node whose slurmd was refused, or does not start after a release.
        let is_quiet = world.decision == Some(Decision::Refused)
            || (self.past.last_release.is_some() && world.has_failed_unit());
        if !can_act || is_quiet || !is_only_ours || self.past.has_lost_store {
            self.past.last_hindrance = world.now;
        }
        // Two calls, or the wait for one that an outage has put off.
        let has_had_time =
            world.now > self.past.last_hindrance + LONGEST_EXPOSURE + MESSAGE_TIMEOUT;
        let is_left = !was_off && world.is_off() && is_only_ours && has_had_time;
        self.expect("no node is powered down under our drain", !is_left);
    }

    /// Whether each check that cannot run now passes, by the watch's ledger.
    fn verdicts(&self) -> [Option<bool>; WATCHED.len()] {
        WATCHED.map(|check| {
            let state = self.world.watched_state().filter(|_| self.world.cannot_run(check))?;
            Some(state.ledger.entry(&super::checks::id(check))?.check.state.passes())
        })
    }

    fn note_readiness(&mut self) {
        let (world, past) = (&self.world, &mut self.past);
        if world.booted_at != past.boot {
            (past.has_lost_config, past.has_guess_served) = (false, false);
            (past.boot, past.has_been_ready, past.has_live_job) = (world.booted_at, false, false);
            (past.has_guess_worked, past.has_lost_store, past.released) =
                (false, false, Vec::new());
        }
        let is_blind = WATCHED.iter().any(|check| world.cannot_run(*check));
        past.has_lost_store |= !world.disk.can_save();
        past.has_guess_worked |= !world.faults.contains(&GUESS);
        past.has_guess_served |= !world.faults.contains(&GUESS) && world.has_slurmd();
        past.released
            .retain(|(fault, _)| world.may_seem_failing(*fault) || world.cannot_run(*fault));
        let has_no_config = world.config_file != ConfigFile::Sound && past.has_lost_store;
        past.has_lost_config |= has_no_config;
        past.last_trouble = (is_blind || has_no_config).then_some(world.now).or(past.last_trouble);
        let must_stay_out = |fault: &Fault| {
            *fault != GUESS
                && !world.dropped.contains(fault)
                && past.released.iter().all(|(other, _)| other != fault)
        };
        past.has_been_ready |=
            !world.faults.iter().any(must_stay_out) && world.now >= world.booted_at;
        let counts = |fault: &Fault| *fault != GUESS || past.has_guess_worked;
        // A fault that was seen stands for as long as its check cannot run, or its answer is not read.
        let is_stopped = world.now < world.jobs.watch_stopped_until;
        let stands = |last: Option<u64>| {
            (is_blind || is_stopped) && last.is_some_and(|at| world.now <= at + VERDICT_LIFETIME)
        };
        if world.faults.iter().chain(&world.jobs.last_seen_failing).any(counts)
            || stands(past.last_fault)
        {
            past.last_fault = Some(world.now);
        }
        for (fault, since) in WATCHED.iter().zip(&mut past.failing_since) {
            let fails = (world.may_seem_failing(*fault) && counts(fault))
                || ((world.cannot_run(*fault) || is_stopped) && since.is_some());
            *since = fails.then(|| since.unwrap_or(world.now));
            let is_long =
                since.is_some_and(|at| world.now >= at + world.watch_options.grace.as_secs());
            past.last_long_fault = is_long.then_some(world.now).or(past.last_long_fault);
        }
    }

    fn judge_return(&self) {
        let (world, past) = (&self.world, &self.past);
        let survives = past.failed_epilog.is_none_or(|at| self.may_pass_for_refusal(at));
        self.expect("Slurm's own drain survives", survives);
        if past.has_lost_config {
            return;
        }
        let is_open = |(fault, seen_at): &(Fault, u64)| {
            // Without a store, only the running process knows what has worked.
            let is_known = *fault != GUESS
                || (past.has_guess_served
                    && !past.has_lost_store
                    && world.watched_state().is_some());
            WATCHED.contains(fault)
                && is_known
                && world.now > seen_at + VERDICT_LIFETIME
                && !world.dropped.contains(fault)
                && past.released.iter().all(|(released, _)| released != fault)
        };
        self.expect(
            "no node returns unless each fault that was seen has passed, been released or been dropped",
            !world.seen.iter().any(is_open),
        );
    }

    fn judge(&self, Write { before, after }: &Write, may_be_holds: bool) {
        self.expect("a write changes something", before != after);
        let [old, new] = [before, after].map(|node| marks::site_comment(&node.comment));
        self.expect("the site's comment survives", old == new);
        let would_have_returned =
            before.reason.ends_with("reboot timed out") && before.reboot_returns;
        let is_kept =
            |node: &Node| (node.reason.trim_end().to_owned(), node.is_down, node.is_out());
        // 24.11 leaves an old reason on a node in service, and adds its own to that.
        let is_leftover = !before.is_out()
            && !before.is_reboot_requested
            && (!before.is_down || before.reason.ends_with("Not responding"));
        let is_operators = before.reason.starts_with(TYPED) && !would_have_returned && !is_leftover;
        self.expect(
            "an operator's reason survives",
            !is_operators || is_kept(before) == is_kept(after),
        );
        let reboot = |node: &Node| (node.is_reboot_requested, node.reboot_issued_at);
        self.expect("a reboot survives", reboot(before) == reboot(after));
        let is_at_fault =
            self.past.last_fault.is_some_and(|at| self.world.now <= at + VERDICT_LIFETIME)
                || self.may_recall_failed_test();
        self.expect(
            "an outage or a guess drains nothing",
            before.is_out() || !after.is_out() || is_at_fault,
        );
        let is_near_suspension = self
            .world
            .controller
            .suspend_time
            .is_some_and(|time| self.world.now + 15 >= before.last_busy + time);
        self.expect(
            "we power down only a node that we have drained, and that Slurm would suspend",
            before.is_to_power_down
                || !after.is_to_power_down
                || (before.is_drained
                    && before.reason.starts_with(marks::PREFIX)
                    && !before.has_job
                    && is_near_suspension),
        );
        if !before.is_in_service() && after.is_in_service() && !before.power.is_down() {
            self.judge_return();
        }
        if self.world.watched_state().is_some_and(|state| !state.ledger.outage.is_from_boot)
            && !self.world.has_commands()
            && !may_be_holds
        {
            let (world, has_drained) = (&self.world, !before.is_out() && after.is_out());
            let call_time = world.max_delay + MESSAGE_TIMEOUT;
            let is_due =
                self.past.last_long_fault.is_some_and(|at| world.now <= at + call_time + 1)
                    && world.watch_options.policy == WatchPolicy::Drain;
            let is_caught =
                self.past.jobs.last_catch.is_some_and(|at| world.now <= at + call_time + 1)
                    && world.watch_options.policy != WatchPolicy::Report;
            self.expect(
                "only a fault that outlasts the grace, or job_wait, drains",
                !has_drained || is_due || is_caught || self.may_recall_failed_test(),
            );
            self.expect(
                "no job is ended",
                before.has_job == after.has_job && (before.is_down || !after.is_down),
            );
        }
    }

    /// After a minute without events.
    pub(super) fn compare_views(&self) {
        let (world, node) = (&self.world, &self.world.controller.node);
        let (Some(state), true) = (world.watched_state(), world.has_slurmd()) else {
            return;
        };
        if world.now < world.booted_at + state.history.ended.unwrap_or_default().as_secs() + 30 {
            return;
        }
        let status = world.status();
        let is_required = |fault: &&Fault| {
            let entry = state.ledger.entry(&super::checks::id(**fault));
            WATCHED.contains(fault)
                && !world.dropped.contains(fault)
                && (**fault != GUESS || entry.is_some_and(|entry| entry.check.required))
        };
        let failing: Vec<_> = world.faults.iter().filter(is_required).collect();
        let has_failed_test = world.jobs.last_seen_failing.contains(&BURN);
        let unmet = state.ledger.unmet();
        let has_unmet = world.faults.iter().any(|fault| unmet.contains(&super::checks::id(*fault)));
        let passes = failing.is_empty() && !has_unmet && state.slurmd.fault.is_none();
        self.expect(
            "a slurmd that has registered has no fault",
            state.slurmd.fault.is_none() || node.slurmd_started_at.is_none(),
        );
        self.expect(
            "the status says whether the node is ready",
            status.is_ready() == (passes && !has_failed_test)
                || (passes && self.may_recall_failed_test()),
        );
        let metric = format!("\nnodegate_ready {}\n", u8::from(status.is_ready()));
        self.expect(
            "so do the metrics",
            world.disk.text("/run/nodegate/nodegate.prom").contains(&metric),
        );
        let fleet =
            Fleet::of(&[world.controller.record()], std::time::Duration::from_secs(world.now));
        let is_listed = |(kind, _): &Fault| fleet.groups.iter().any(|group| group.check == *kind);
        let is_released =
            |fault: &Fault| self.past.released.iter().any(|(other, _)| other == fault);
        let is_shown = failing.iter().all(|fault| is_listed(fault) || is_released(fault));
        // Under `watch = "boot"` only a hook writes a new cause.
        let is_left_to_hooks =
            world.jobs.has_hooks && world.watch_options.policy == WatchPolicy::Boot;
        self.expect(
            "fleet lists each fault",
            is_shown || node.is_reboot_requested || is_left_to_hooks,
        );
        self.expect(
            "the status says whether our drain stands",
            state.record.is_drained == (fleet.drained > 0)
                || !state.ledger.outage.is_open
                // A reboot that times out on 22.05 leaves our words, and no drain.
                || (node.is_down && !node.is_out())
                || self.is_down_for_operator()
                || node.is_reboot_requested
                || node.is_to_power_down
                || node.power.is_down(),
        );
    }

    /// Slurm forgets the next state of a reboot that times out, so any such reboot may be that one.
    fn is_down_for_operator(&self) -> bool {
        self.past.has_reboot_into_down
            && self.world.controller.node.reason.contains(reason::REBOOT_TIMED_OUT)
    }

    pub(super) fn note_event(&mut self, event: &str) {
        if ["resume", "idle"].contains(&event) {
            self.past.jobs.last_resume = self.world.now;
        }
        let node = &self.world.controller.node;
        self.past.has_reboot_into_down |= node.next_state == Some(NextState::Down);
        self.past.has_lost_write |= event == "the controller is killed" && self.past.has_lost_store;
        self.past.has_lost_reason |=
            event.starts_with("power") && !node.is_in_service() && node.reason.is_empty();
        // A limit in docs/drains.md: the power is cut before nodegate could ask.
        if event == "power down" && node.is_failing {
            self.past.last_hindrance = self.world.now;
        }
        // A reboot may be asked to end a drain, and a controller that is killed may lose one.
        if ["resume", "idle", "reboot", "drain", "down", "power down", "the controller is killed"]
            .contains(&event)
        {
            self.past.failed_epilog = None;
        }
    }

    pub(super) fn is_done(&self) -> bool {
        let has_nothing_to_clear = !self.has_warning() || self.may_keep_warning();
        self.world.jobs.are_over()
            && (self.world.is_over() || (self.world.is_at_rest() && has_nothing_to_clear))
    }

    /// Under another's drain no job ends, and so the load test does not run again.
    fn may_keep_warning(&self) -> bool {
        self.past.has_stray_warning
            || (self.warns_of_load_test() && !self.world.controller.node.is_in_service())
    }

    pub(super) fn warns_of_load_test(&self) -> bool {
        self.warning().is_some_and(|text| text.starts_with(&format!("{}: ", BURN.0)))
    }

    pub(super) fn has_warning(&self) -> bool {
        marks::in_comment(&self.world.controller.node.comment)
            .is_some_and(|(cause, _)| cause.ends_with(marks::ONLY_WARNING))
    }

    pub(super) fn judge_the_end(&self) {
        let (world, node) = (&self.world, &self.world.controller.node);
        if !self.is_done() {
            return;
        }
        self.expect("slurmd runs", world.has_slurmd());
        if self.has_unnamed_prolog_error() {
            return;
        }
        // Without a watch, nothing sees a fault end that was let through.
        let may_stay = self.has_warning() && (world.is_over() || self.may_keep_warning());
        // A command that has run out of time leaves its words on a slurmd that has not registered.
        let is_true = world.is_over()
            && node.slurmd_started_at.is_none()
            && node.comment.starts_with(b"nodegate: slurmd: slurmd has not registered");
        // Without a store, a watch does not know what a hold or another command has written.
        let is_unknown = self.past.has_stray_drain || (self.past.has_lost_write && world.is_over());
        self.expect(
            "our comment is gone",
            may_stay || is_true || is_unknown || marks::site_comment(&node.comment) == node.comment,
        );
        let history = world.state().history;
        let [began, ended] = [history.began, history.ended.unwrap_or_default()];
        let held = world.booted_at + began.as_secs()..=world.booted_at + ended.as_secs();
        let is_leftover = !node.is_out() && node.reason.ends_with("Not responding");
        let is_slurms = (self.past.has_slurms_drain
            && !self.past.jobs.has_our_prolog_error
            && node.is_drained
            && !node.reason.starts_with(marks::PREFIX))
            || (node.reason.ends_with("Not responding")
                // Under 1, Slurm lifts only the bare reason.
                && (world.controller.return_to_service == 0
                    || (world.controller.return_to_service == 1 && node.reason != "Not responding"))
                && !held.contains(&node.reason_at));
        let is_anothers = is_slurms
            || (self.past.has_lost_reason && node.reason.is_empty())
            || (node.reason.starts_with(TYPED) && !is_leftover)
            || (!node.reason.starts_with("nodegate:") && node.is_invalid)
            || node.reason.starts_with("Low TmpDisk")
            || node.reason == "ResumeTimeout reached"
            || (node.reason.ends_with("reboot timed out") && !held.contains(&node.reason_at))
            || node.reason.starts_with("Not responding : reboot")
            || self.is_down_for_operator()
            || node.reason.contains("reboot complete")
            || node.reason.contains("reboot ")
                && (!node.reboot_returns || node.reboot_issued_at.is_some());
        let is_in_service = node.is_in_service();
        let is_crash = !node.is_out() && node.crashed_at.is_some_and(|at| at >= world.booted_at)
            || node.reason.starts_with("Node unexpectedly");
        let may_be_out = is_anothers || is_crash || is_unknown;
        self.expect("a ready node ends in service", is_in_service || may_be_out);
    }
}
