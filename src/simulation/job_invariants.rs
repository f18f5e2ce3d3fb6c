//! What must be true of jobs and their hooks in any schedule.

use super::checks::{BROKEN, BURN, Fault, MOUNT, RAIL, WATCHED};
use super::hooks::{BURN_TIME, Culprit, EndedHook};
use super::random::Schedule;
use crate::config::{OnTimeout, WatchPolicy};
use crate::look::job::JobBoundary;
use crate::record::marks;
use crate::record::reason::RETURNED;
use crate::watch::JobFinding;

/// The checks with `at_job` that are always required.
const REQUIRED: [Fault; 3] = [RAIL, MOUNT, BROKEN];
pub(super) const SLOWEST_LOOK: u64 = 3;
/// Beyond `job_wait`: a silent watch, three looks, a load test, an edit, and a drain that times out.
const LONGEST_HOOK: u64 = 2 + 3 * SLOWEST_LOOK + BURN_TIME + 2 + 20;
/// How long a drained node goes by the controller's word that it has no job.
const USE_LIFETIME: u64 = 11;

#[derive(Default)]
pub(super) struct JobObservations {
    /// Since when each of `REQUIRED` has been failing, and able to say so.
    failing_since: [Option<u64>; REQUIRED.len()],
    /// When a check with `at_job` last failed, or had a failure that no look could end.
    last_fault: Option<u64>,
    /// The last boot in which the load test has failed.
    failed_test_in: Option<u64>,
    /// When a hook last had a failing check, and no more time to wait for it.
    pub(super) last_catch: Option<u64>,
    /// When a hook last had to start again, or to wait for a hold.
    last_upset: u64,
    /// Whether the node's present drain is Slurm's for a Prolog that we have failed, and we can know that.
    pub(super) has_our_prolog_error: bool,
    /// When our hook has refused a job without a drain, or Slurm has drained the node for that.
    undrained_refusals: Vec<u64>,
    /// When Slurm last drained the node for the site's Prolog.
    last_sites_error: u64,
    /// When an operator last put the node into service.
    pub(super) last_resume: u64,
    /// The cases that the schedule has reached.
    pub(super) reached: Vec<Case>,
}

/// What the schedules must reach for the invariants to mean anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Case {
    Started,
    RefusedByWatch,
    RefusedWithoutWatch,
    FaultAtEnd,
    OurPrologError,
    SitesPrologError,
    LoadTest,
}

impl Case {
    pub(super) const ALL: [Self; 7] = [
        Self::Started,
        Self::RefusedByWatch,
        Self::RefusedWithoutWatch,
        Self::FaultAtEnd,
        Self::OurPrologError,
        Self::SitesPrologError,
        Self::LoadTest,
    ];

    fn of(hook: &EndedHook) -> Option<Self> {
        match (hook.event.boundary, &hook.finding) {
            (JobBoundary::Start, JobFinding::Passed) => Some(Self::Started),
            (JobBoundary::Start, JobFinding::Fault { has_watch: true, .. }) => {
                Some(Self::RefusedByWatch)
            }
            (JobBoundary::Start, JobFinding::Fault { .. }) => Some(Self::RefusedWithoutWatch),
            (JobBoundary::End, JobFinding::Fault { .. }) => Some(Self::FaultAtEnd),
            _ => None,
        }
    }
}

impl Schedule {
    /// After each second, and before its writes are judged.
    pub(super) fn judge_jobs(&mut self) {
        if !self.world.jobs.has_hooks {
            return;
        }
        self.note_faults();
        for hook in std::mem::take(&mut self.world.jobs.ended_hooks) {
            self.judge_hook(&hook);
            self.past.jobs.reached.extend(Case::of(&hook));
            let is_undrained = hook.event.boundary == JobBoundary::Start
                && matches!(hook.finding, JobFinding::Fault { is_out: false, .. });
            self.past.jobs.undrained_refusals.extend(is_undrained.then_some(hook.ended_at));
        }
        let looks = std::mem::take(&mut self.world.jobs.looks);
        self.past.jobs.reached.extend(looks.contains(&BURN).then_some(Case::LoadTest));
        self.note_prolog_drains();
        let (world, jobs) = (&self.world, &self.world.jobs);
        let limit = world.watch_options.job_wait.as_secs() + LONGEST_HOOK;
        let is_late = |at: u64| world.now > at.max(self.past.jobs.last_upset) + limit;
        self.expect("every hook ends in time", !jobs.oldest_call().is_some_and(is_late));

        self.expect(
            "an only_idle check never runs beside a job",
            !jobs.is_testing() || jobs.running() == 0 || self.has_test_out_of_reach(),
        );
        self.expect(
            "only an only_idle check makes a hook ask for the node's jobs",
            jobs.use_questions == 0 || jobs.burn_interval.is_some(),
        );
    }

    /// The limit that docs/drains.md gives for Slurm 24.11: an old reason stands for our "Prolog error".
    pub(super) fn has_unnamed_prolog_error(&self) -> bool {
        let reason = self.world.controller.node.reason.as_str();
        self.past.jobs.has_our_prolog_error
            && !["Prolog error", RETURNED].contains(&reason)
            && !reason.starts_with(marks::PREFIX)
    }

    /// The limit that docs/jobs.md gives for the site's "Prolog error" at about the time of such a refusal.
    pub(super) fn may_pass_for_refusal(&self, drained_at: u64) -> bool {
        let past = &self.past.jobs;
        drained_at == past.last_sites_error
            && past.undrained_refusals.iter().any(|at| at.abs_diff(drained_at) <= LONGEST_HOOK)
    }

    /// The limit that docs/jobs.md gives: after an operator's resume, a hook cannot stop the test
    /// of a process that does not answer it.
    fn has_test_out_of_reach(&self) -> bool {
        let (world, resumed_at) = (&self.world, self.past.jobs.last_resume);
        let is_stopped = resumed_at > 0 && world.now <= world.jobs.watch_stopped_until;
        let has_recovery = world.jobs.has_follow_up() || world.has_commands();
        is_stopped || (has_recovery && world.now <= resumed_at + USE_LIFETIME)
    }

    /// Without a store, a new process may miss a load test's failure, or its later pass.
    pub(super) fn may_recall_failed_test(&self) -> bool {
        self.past.has_lost_store && self.past.jobs.failed_test_in == Some(self.world.booted_at)
    }

    fn note_faults(&mut self) {
        let (world, past) = (&self.world, &mut self.past.jobs);
        for (fault, since) in REQUIRED.iter().zip(&mut past.failing_since) {
            let fails = world.faults.contains(fault) && !world.cannot_run(*fault);
            *since = fails.then(|| since.unwrap_or(world.now));
        }
        let (faults, seen) = (&world.faults, &world.jobs.last_seen_failing);
        let has_at_job = |fault: &Fault| *fault == BURN || WATCHED.contains(fault);
        let stands = |fault: &Fault| *fault == BURN || world.cannot_run(*fault);
        if faults.iter().any(has_at_job) || seen.iter().any(stands) {
            past.last_fault = Some(world.now);
        }
        if seen.contains(&BURN) {
            past.failed_test_in = Some(world.booted_at);
        }
        if !faults.is_empty() || !seen.is_empty() {
            let calls = world.jobs.ended_hooks.iter().map(|hook| hook.called_at);
            let wait = world.watch_options.job_wait.as_secs();
            let is_due = calls.chain(world.jobs.oldest_call()).any(|at| world.now >= at + wait);
            if is_due || seen.contains(&BURN) {
                past.last_catch = Some(world.now);
            }
        }
        let is_new = world.guarded_since() == Some(world.now);
        if world.is_holding() || is_new || self.past.last_trouble == Some(world.now) {
            past.last_upset = world.now;
        }
    }

    fn note_prolog_drains(&mut self) {
        let (node, past) = (&self.world.controller.node, &mut self.past);
        // Only the state of this boot says whose it is.
        let is_forgotten = past.has_lost_store || self.world.now < self.world.booted_at;
        for culprit in std::mem::take(&mut self.world.jobs.prolog_drains) {
            past.jobs.has_our_prolog_error = culprit == Culprit::Nodegate;
            past.has_slurms_drain = true;
            past.jobs.reached.push(match culprit {
                Culprit::Nodegate => Case::OurPrologError,
                Culprit::Site => Case::SitesPrologError,
            });
            if culprit == Culprit::Nodegate {
                past.jobs.undrained_refusals.push(self.world.now);
            } else {
                past.jobs.last_sites_error = self.world.now;
                // The limit that docs/drains.md gives for a node that an operator has just resumed.
                let has_leftover = node.reason.starts_with(marks::PREFIX);
                if !has_leftover && !node.is_down && !node.is_reboot_requested {
                    past.failed_epilog = Some(self.world.now);
                }
            }
        }
        past.jobs.has_our_prolog_error &= node.is_drained && !is_forgotten;
    }

    fn judge_hook(&self, hook: &EndedHook) {
        // A look that was under way at the call may still fail.
        let has_been_healthy =
            self.past.jobs.last_fault.is_none_or(|at| at + SLOWEST_LOOK < hook.called_at)
                && !self.may_recall_failed_test();
        let is_refused = hook.has_fault();
        self.expect("no job is refused on a healthy node", !(is_refused && has_been_healthy));
        self.expect("a healthy node's hook makes no call", hook.calls == 0 || !has_been_healthy);
        if hook.event.boundary == JobBoundary::End || is_refused || self.may_let_through() {
            return;
        }
        let stands_against = |(fault, since): (&Fault, Option<u64>)| {
            since.is_some_and(|since| since <= hook.called_at)
                && !self.world.dropped.contains(fault)
                && self.past.released.iter().all(|(released, _)| released != fault)
        };
        self.expect(
            "no job starts while a check with at_job fails",
            !REQUIRED.iter().zip(self.past.jobs.failing_since).any(stands_against),
        );
    }

    fn may_let_through(&self) -> bool {
        let (world, past) = (&self.world, &self.past);
        let is_only_reported = match (world.watch_options.policy, world.policy.on_timeout) {
            (WatchPolicy::Report, _) | (WatchPolicy::Boot, OnTimeout::Proceed) => true,
            (_, OnTimeout::Proceed) => {
                let outage = world.state().ledger.outage;
                outage.is_open && outage.is_from_boot
            }
            _ => false,
        };
        // The last state that was saved may still excuse a check that has passed since.
        let has_old_release = past.has_lost_store && past.last_release.is_some();
        is_only_reported || past.has_lost_config || has_old_release
    }
}
