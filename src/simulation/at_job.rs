//! The hooks at a job's start and end, as docs/jobs.md describes them.

use std::time::Duration;

use super::checks::{BURN, Fault, MOUNT, RAIL};
use super::hooks::{BURN_TIME, EndedHook};
use super::in_service::CLEAN;
use super::slurmctld::SetState;
use super::world::{Service, World};
use crate::config::WatchPolicy;
use crate::watch::JobFinding;

pub(super) const REFUSED: &str = "IDLE+FAIL | nodegate: rdma: down [at the start of job 1] | ";

/// An idle node with hooks, on which a look at the mount takes two seconds.
pub(super) fn hooked(policy: WatchPolicy, burn_interval: Option<Duration>) -> World {
    let mut world = World::new(0);
    (world.jobs.has_hooks, world.jobs.slow) = (true, vec![(MOUNT, 2)]);
    (world.watch_options.policy, world.jobs.burn_interval) = (policy, burn_interval);
    world.restart_with(&[]);
    world.run(20);
    world.reads = 0;
    world.jobs.looks.clear();
    world
}

/// Under `watch = "boot"` no watch runs.
fn with_and_without_a_watch(burn_interval: Option<Duration>, test: impl Fn(World)) {
    for policy in [WatchPolicy::Drain, WatchPolicy::Boot] {
        test(hooked(policy, burn_interval));
    }
}

impl World {
    /// Runs until the next hook has ended.
    #[track_caller]
    pub(super) fn next_hook(&mut self) -> EndedHook {
        let end = self.now + 60;
        while self.jobs.ended_hooks.is_empty() {
            assert!(self.now < end, "no hook ends: {:#?}", self.log);
            self.tick();
        }
        self.jobs.ended_hooks.remove(0)
    }

    #[track_caller]
    pub(super) fn start_job(&mut self) -> EndedHook {
        self.send_job(false);
        self.next_hook()
    }

    /// Runs until the job's Epilog has ended too, and gives its Prolog.
    #[track_caller]
    pub(super) fn refuse_job(&mut self, fault: Fault) -> EndedHook {
        self.faults = vec![fault];
        let prolog = self.start_job();
        assert!(prolog.has_fault(), "{prolog:?}");
        self.next_hook();
        prolog
    }

    #[track_caller]
    pub(super) fn expect_return(&mut self) {
        self.faults.clear();
        self.run(150);
        assert_eq!(self.record(), CLEAN, "{:#?}", self.log);
        assert!(self.jobs.are_over());
    }

    fn count_looks(&self, check: Fault) -> usize {
        self.jobs.looks.iter().filter(|own| **own == check).count()
    }
}

#[test]
fn jobs_that_start_together_on_a_healthy_node_share_a_look_and_make_no_call() {
    with_and_without_a_watch(None, |mut world| {
        (0..3).for_each(|_| world.send_job(false));
        for _ in 0..3 {
            assert_eq!(world.next_hook().finding, JobFinding::Passed);
        }
        assert_eq!((world.jobs.running(), world.count_looks(MOUNT)), (3, 1));
        world.end_job();
        assert_eq!(world.next_hook().finding, JobFinding::Passed);
        assert_eq!((world.reads, world.jobs.use_questions), (0, 0));
    });
}

#[test]
fn a_fault_refuses_the_job_after_job_wait_and_the_node_returns() {
    with_and_without_a_watch(None, |mut world| {
        let prolog = world.refuse_job(RAIL);
        assert!((5..8).contains(&(prolog.ended_at - prolog.called_at)), "{prolog:?}");
        assert_eq!((&*world.record(), world.jobs.running()), (REFUSED, 0));
        world.expect_return();
    });
}

#[test]
fn a_look_that_was_under_way_at_the_call_lets_no_job_start() {
    with_and_without_a_watch(None, |mut world| {
        world.send_job(false);
        world.tick();
        world.faults = vec![MOUNT];
        world.send_job(false);
        let [first, second] = [(); 2].map(|()| world.next_hook());
        assert_eq!([first.has_fault(), second.has_fault()], [false, true]);
    });
}

#[test]
fn a_fault_that_ends_within_job_wait_only_delays_the_job() {
    with_and_without_a_watch(None, |mut world| {
        world.faults = vec![RAIL];
        world.send_job(false);
        world.run(4);
        assert_eq!(world.jobs.running(), 0);
        world.faults.clear();
        assert_eq!(world.next_hook().finding, JobFinding::Passed);
        assert_eq!((world.jobs.running(), world.reads), (1, 0));
    });
}

#[test]
fn a_fault_that_a_job_leaves_takes_the_node_out_before_the_epilog_ends() {
    with_and_without_a_watch(None, |mut world| {
        world.start_job();
        world.faults = vec![RAIL];
        world.end_job();
        assert!(world.next_hook().has_fault());
        assert_eq!(world.record(), "IDLE+FAIL | nodegate: rdma: down [at the end of job 1] | ");
        world.expect_return();
    });
}

#[test]
fn a_job_starts_under_report_and_after_a_release() {
    let mut world = hooked(WatchPolicy::Report, None);
    world.faults = vec![RAIL];
    assert_eq!(world.start_job().finding, JobFinding::Passed);

    with_and_without_a_watch(None, |mut world| {
        world.refuse_job(RAIL);
        world.run(5);
        world.release();
        world.run(30);
        assert!(world.takes_job(), "{}", world.record());
        assert_eq!(world.start_job().finding, JobFinding::Passed);
    });
}

#[test]
fn a_hook_whose_watch_is_silent_looks_for_itself() {
    let mut world = hooked(WatchPolicy::Drain, None);
    world.jobs.watch_stopped_until = world.now + 30;
    let prolog = world.refuse_job(RAIL);
    assert!(matches!(prolog.finding, JobFinding::Fault { is_out: true, has_watch: false, .. }));
    world.expect_return();
}

#[test]
fn the_watch_takes_over_the_prolog_error_of_a_job_that_was_refused_without_the_controller() {
    let mut world = hooked(WatchPolicy::Drain, None);
    world.controller.save();
    world.set_service(Service::Stopped);
    world.refuse_job(RAIL);
    world.set_service(Service::Serves);
    world.tick();
    assert!(!world.jobs.prolog_drains.is_empty());
    world.run(15);
    assert_eq!(world.record(), REFUSED.replace("FAIL", "DRAIN"));
    world.expect_return();
}

#[test]
fn the_sites_prolog_error_stays_even_after_a_refusal_of_ours() {
    with_and_without_a_watch(None, |mut world| {
        world.refuse_job(RAIL);
        world.expect_return();
        world.send_job(true);
        world.run(300);
        assert_eq!(world.record(), "IDLE+DRAIN | Prolog error | ");
    });
}

#[test]
fn a_load_test_runs_in_the_epilog_of_the_last_job_only() {
    with_and_without_a_watch(Some(Duration::ZERO), |mut world| {
        world.start_job();
        world.start_job();
        for tests in [0, 1] {
            world.end_job();
            let epilog = world.next_hook();
            assert_eq!(world.count_looks(BURN), tests);
            assert_eq!(epilog.ended_at >= epilog.called_at + BURN_TIME, tests == 1);
        }
    });
}

fn fail_load_test(world: &mut World) {
    world.start_job();
    world.faults = vec![BURN];
    world.end_job();
    assert!(world.next_hook().has_fault());
}

#[test]
fn a_failed_load_test_runs_again_on_the_drained_node_until_it_passes() {
    with_and_without_a_watch(Some(Duration::ZERO), |mut world| {
        fail_load_test(&mut world);
        world.run(100);
        assert!(world.count_looks(BURN) > 2 && !world.takes_job());
        world.expect_return();
    });
}

#[test]
fn a_resume_does_not_hide_a_load_test_that_has_failed_once_on_a_drained_node() {
    let mut world = hooked(WatchPolicy::Drain, Some(Duration::ZERO));
    world.faults = vec![RAIL, BURN];
    assert!(world.start_job().has_fault());
    assert!((0..60).any(|_| {
        world.tick();
        world.jobs.last_seen_failing.contains(&BURN)
    }));
    world.faults = vec![BURN];
    world.run(2);
    world.operator(SetState::Resume, None);
    world.run(20);
    assert!(!world.takes_job() && world.record().contains("burn"), "{}", world.record());
    world.expect_return();
}

#[test]
fn a_job_that_an_operator_lets_in_cuts_a_load_test_short() {
    let mut world = hooked(WatchPolicy::Drain, Some(Duration::ZERO));
    fail_load_test(&mut world);
    assert!((0..20).any(|_| {
        world.tick();
        world.jobs.is_testing()
    }));
    world.operator(SetState::Resume, None);
    world.send_job(false);
    world.tick();
    assert!(!world.jobs.is_testing());
}

#[test]
fn the_node_returns_from_a_prolog_error_that_follows_a_resume_of_our_drain() {
    with_and_without_a_watch(None, |mut world| {
        world.jobs.report_delay = 1;
        world.faults = vec![RAIL];
        assert!(world.start_job().has_fault());
        world.operator(SetState::Resume, None);
        world.tick();
        assert!(!world.jobs.prolog_drains.is_empty());
        world.expect_return();
    });
}

#[test]
fn a_refusal_does_not_make_the_sites_earlier_prolog_error_ours() {
    with_and_without_a_watch(None, |mut world| {
        world.send_job(true);
        assert!(!world.next_hook().has_fault());
        world.next_hook();
        // As one that was sent before, and whose first step comes only now.
        world.refuse_job(RAIL);
        world.faults.clear();
        world.run(200);
        assert_eq!(world.record(), "IDLE+DRAIN | Prolog error | ");
    });
}
