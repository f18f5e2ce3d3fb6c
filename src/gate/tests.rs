//! The machine against scripted checks, on a simulated clock. Times are in milliseconds.

use std::time::Duration;

use fastrand::Rng;
use proptest::prelude::*;

use super::machine::{Goal, Machine, Order, Step};
use super::track::Hint;
use crate::plan::Rules;
use crate::probe::{Pace, Verdict};
use crate::report::State::{Failed, Ready, Skipped, Waiting};
use crate::report::{Outcome, State};

const NEVER: u64 = 1 << 40;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[derive(Debug, Clone)]
struct Script {
    rules: Rules,
    /// From each time on: what a look that begins then finds, and how long it takes.
    phases: Vec<(u64, State, u64)>,
    /// Whether a look ignores its limit and interruptions.
    deaf: bool,
    /// If the probe can tell how long things have been so: their age at time zero.
    age: Option<u64>,
}

fn script(pace: Pace, phases: &[(u64, State)]) -> Script {
    let phases = phases.iter().map(|&(from, state)| (from, state, 1)).collect();
    Script { rules: Rules::plain("test", pace), phases, deaf: false, age: None }
}

fn local(phases: &[(u64, State)]) -> Script {
    script(Pace::Local(ms(50)), phases)
}

fn remote(phases: &[(u64, State)]) -> Script {
    script(Pace::Remote, phases)
}

fn slow_remote(phases: &[(u64, State, u64)]) -> Script {
    Script { phases: phases.to_vec(), ..remote(&[]) }
}

impl Script {
    fn with(mut self, change: impl FnOnce(&mut Rules)) -> Self {
        change(&mut self.rules);
        self
    }

    fn look(&self, now: u64, limit: u64) -> (u64, Verdict) {
        let &(since, state, takes) = self.phases.iter().rfind(|(from, ..)| *from <= now).unwrap();
        let steady_for = self.age.map(|age| ms(if since == 0 { age + now } else { now - since }));
        match now + takes {
            end if end > limit && !self.deaf => (limit, Verdict::waiting("cut short")),
            end => (end, Verdict { steady_for, ..Verdict::new(state, state) }),
        }
    }
}

struct Simulation {
    machine: Machine,
    scripts: Vec<Script>,
    now: u64,
    in_flight: Vec<Option<(u64, Verdict)>>,
    /// When each check began its looks.
    looks: Vec<Vec<u64>>,
    /// For the first check, the latest first.
    hints: Vec<(u64, Hint)>,
}

impl Simulation {
    fn new(goal: Goal, scripts: &[Script]) -> Self {
        Self::seeded(goal, scripts, 0)
    }

    fn seeded(goal: Goal, scripts: &[Script], seed: u64) -> Self {
        let rules = scripts.iter().map(|script| script.rules.clone()).collect();
        Self {
            machine: Machine::new(rules, goal, Rng::with_seed(seed)),
            scripts: scripts.to_vec(),
            now: 0,
            in_flight: vec![None; scripts.len()],
            looks: vec![Vec::new(); scripts.len()],
            hints: Vec::new(),
        }
    }

    fn hinted(mut self, hint: Hint, times: impl DoubleEndedIterator<Item = u64>) -> Self {
        self.hints = times.rev().map(|time| (time, hint)).collect();
        self
    }

    fn run(&mut self) -> Outcome {
        for _ in 0..1_000_000 {
            let (orders, wake_at) = match self.machine.step(ms(self.now)) {
                Step::Done(outcome) => return outcome,
                Step::Continue { orders, wake_at } => (orders, wake_at),
            };
            orders.into_iter().for_each(|order| self.carry_out(order));
            let wake_at = wake_at.map(|at| at.as_nanos().div_ceil(1_000_000) as u64);
            let ends = self.in_flight.iter().flatten().map(|(end, _)| *end);
            let hint_at = self.hints.last().map(|(time, _)| *time);
            self.now = ends.chain(wake_at).chain(hint_at).min().expect("nothing would wake it");
            self.deliver();
        }
        panic!("the machine never finished");
    }

    fn carry_out(&mut self, order: Order) {
        match order {
            Order::Look { check, limit } => {
                let look = self.scripts[check].look(self.now, limit.as_millis() as u64);
                assert!(self.in_flight[check].replace(look).is_none(), "two looks at once");
                self.looks[check].push(self.now);
            }
            Order::Interrupt { check } if self.scripts[check].deaf => {}
            Order::Interrupt { check } => {
                self.in_flight[check] = Some((self.now, Verdict::waiting("interrupted")));
            }
        }
    }

    fn deliver(&mut self) {
        for (check, look) in self.in_flight.iter_mut().enumerate() {
            if let Some((_, verdict)) = look.take_if(|(end, _)| *end <= self.now) {
                self.machine.observe(check, verdict, ms(self.now));
            }
        }
        if let Some((_, hint)) = self.hints.pop_if(|(time, _)| *time <= self.now) {
            self.machine.hint(0, hint);
        }
    }

    #[track_caller]
    fn ends(mut self, outcome: Outcome, within: std::ops::RangeInclusive<u64>) -> Self {
        assert_eq!(self.run(), outcome, "at {}: {:#?}", self.now, self.machine.checks());
        assert!(within.contains(&self.now), "ended at {}, not in {within:?}", self.now);
        self
    }

    fn message(&self, check: usize) -> String {
        self.machine.checks().swap_remove(check).message
    }
}

fn wait(deadline: u64, scripts: &[Script]) -> Simulation {
    Simulation::new(Goal::ReadyBy(ms(deadline)), scripts)
}

#[test]
fn a_ready_node_is_looked_at_once_and_not_delayed() {
    let scripts = [local(&[(0, Ready)]), slow_remote(&[(0, Ready, 8)]), local(&[(0, Skipped)])];
    assert_eq!(wait(9000, &scripts).ends(Outcome::Ready, 8..=8).looks, [[0], [0], [0]]);
    wait(9000, &[]).ends(Outcome::Ready, 0..=0);
}

#[test]
fn a_check_that_passed_early_is_looked_at_again_and_not_in_between() {
    let scripts = [remote(&[(0, Ready)]), local(&[(0, Waiting), (5000, Ready)])];
    let run = wait(9000, &scripts).ends(Outcome::Ready, 5000..=5055);
    assert_eq!(run.looks[0], [0, run.now - 1]);
    assert_eq!(run.machine.checks()[0].ready_after, Some(ms(1)));
}

#[test]
fn checks_that_are_never_ready_together_never_open_the_gate() {
    let scripts = [remote(&[(0, Ready), (1000, Waiting)]), local(&[(0, Waiting), (2000, Ready)])];
    let run = wait(9000, &scripts).ends(Outcome::TimedOut, 9000..=9005);
    assert_eq!(run.machine.checks()[0].history.respites_ms, [[1, run.looks[0][1] + 1]]);
}

#[test]
fn a_flap_restarts_settling() {
    let flapping = local(&[(0, Ready), (900, Waiting), (1000, Ready)]);
    let script = flapping.with(|rules| rules.settle = ms(2000));
    wait(9000, std::slice::from_ref(&script)).ends(Outcome::Ready, 3000..=3055);
    let run = wait(2500, &[script]).ends(Outcome::TimedOut, 2500..=2505);
    assert_eq!(run.message(0), "ready; must stay so for 2s");
}

#[test]
fn a_remote_check_is_watched_while_it_settles() {
    let flapping = remote(&[(0, Ready), (3000, Waiting), (5500, Ready)]);
    let script = flapping.with(|rules| rules.settle = ms(10_000));
    wait(60_000, &[script]).ends(Outcome::Ready, 15_500..=17_510);
}

#[test]
fn one_look_ignores_settling_and_waits_for_optional_checks() {
    let settling = local(&[(0, Ready)]).with(|rules| rules.settle = ms(2000));
    let optional = slow_remote(&[(0, Failed, 700)]).with(|rules| rules.required = false);
    let look = |scripts: &[Script]| Simulation::new(Goal::OneLook(ms(9000)), scripts);
    look(&[settling, optional]).ends(Outcome::Ready, 700..=700);
    look(&[local(&[(0, Waiting)])]).ends(Outcome::NotReady, 1..=1);
    look(&[local(&[(0, Waiting)]), local(&[(0, Failed)])]).ends(Outcome::Failed, 1..=1);
}

#[test]
fn an_optional_check_never_holds() {
    let optional = |script: Script| script.with(|rules| rules.required = false);
    let scripts = [optional(slow_remote(&[(0, Ready, NEVER)])), optional(local(&[(0, Failed)]))];
    wait(9000, &scripts).ends(Outcome::Ready, 100..=100);
}

#[test]
fn a_failure_ends_the_wait_only_if_a_second_look_agrees() {
    let other = slow_remote(&[(0, Waiting, NEVER)]);
    wait(9000, &[local(&[(0, Failed)]), other]).ends(Outcome::Failed, 2..=600);
    wait(9000, &[local(&[(0, Failed), (1, Waiting), (3000, Ready)])])
        .ends(Outcome::Ready, 3000..=3055);
}

#[test]
fn the_last_look_can_still_open_the_gate() {
    wait(9000, &[remote(&[(0, Waiting), (9000, Ready)])]).ends(Outcome::Ready, 9001..=9001);
    wait(0, &[slow_remote(&[(0, Ready, 300)])]).ends(Outcome::Ready, 300..=400);
}

#[test]
fn a_look_cut_short_by_the_deadline_keeps_the_fuller_message() {
    let run = wait(9000, &[slow_remote(&[(0, Waiting, 5000)])]);
    assert_eq!(run.ends(Outcome::TimedOut, 9000..=9550).message(0), "waiting");
}

#[test]
fn a_stuck_look_is_reported_and_never_doubled() {
    let stuck = Script { deaf: true, ..slow_remote(&[(0, Ready, NEVER)]) };
    let run = wait(9000, &[stuck.with(|rules| rules.timeout = ms(2000))]);
    let run = run.ends(Outcome::TimedOut, 9000..=9000);
    assert_eq!(run.message(0), "did not answer in 2s");
    assert_eq!(run.looks, [[0]]);
}

#[test]
fn remote_retries_back_off_to_two_seconds_and_differ_between_nodes() {
    let looks = |seed| {
        let run =
            Simulation::seeded(Goal::Ready, &[remote(&[(0, Waiting), (60_000, Ready)])], seed);
        run.ends(Outcome::Ready, 60_000..=62_002).looks.remove(0)
    };
    let gaps: Vec<_> = looks(1).windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(gaps[0] <= 202, "{gaps:?}");
    assert!(gaps[5..].iter().all(|gap| (1000..=2002).contains(gap)), "{gaps:?}");
    assert_ne!(looks(1), looks(2));
}

#[test]
fn a_hint_brings_the_next_look_forward() {
    let run = wait(60_000, &[remote(&[(0, Waiting), (30_000, Ready)])]);
    run.hinted(Hint::General, 30_000..30_001).ends(Outcome::Ready, 30_001..=30_101);
}

#[test]
fn a_hint_restarts_a_slow_look() {
    let run = wait(60_000, &[slow_remote(&[(0, Waiting, 20_000), (3000, Ready, 1)])]);
    run.hinted(Hint::File, 3000..3001).ends(Outcome::Ready, 3001..=3001);
}

#[test]
fn a_storm_of_hints_neither_floods_the_server_nor_starves_a_slow_look() {
    let storm = || (0..10_000).map(|n| n * 3);
    let run = wait(10_000, &[remote(&[(0, Waiting)])]).hinted(Hint::General, storm());
    assert!(run.ends(Outcome::TimedOut, 10_000..=10_005).looks[0].len() <= 35);
    let run = wait(10_000, &[slow_remote(&[(0, Ready, 5000)])]).hinted(Hint::General, storm());
    run.ends(Outcome::Ready, 5000..=5400);
}

#[test]
fn a_hold_can_go_on_after_a_failure() {
    let mut run = wait(1000, &[local(&[(0, Failed), (5000, Ready)])]).ends(Outcome::Failed, 2..=2);
    run.machine.aim_for(Goal::Ready);
    run.ends(Outcome::Ready, 5000..=5055);
}

#[test]
fn a_ready_remote_check_ignores_hints() {
    let run = wait(9000, &[remote(&[(0, Ready)]), local(&[(0, Waiting), (5000, Ready)])]);
    let run = run.hinted(Hint::General, 1..4000).ends(Outcome::Ready, 5000..=5055);
    assert_eq!(run.looks[0].len(), 2);
}

#[test]
fn a_slow_check_is_confirmed_at_its_own_pace_even_at_the_deadline() {
    let scripts = [slow_remote(&[(0, Ready, 10_000)]), local(&[(0, Waiting), (18_000, Ready)])];
    wait(20_000, &scripts).ends(Outcome::Ready, 28_000..=28_055);
}

#[test]
fn a_lookup_that_is_slower_than_its_limit_passes_in_the_end() {
    let slow = slow_remote(&[(0, Ready, 45_000)]);
    wait(300_000, std::slice::from_ref(&slow)).ends(Outcome::Ready, 75_000..=75_200);
    let capped = slow.with(|rules| rules.timeout_grows = false);
    wait(300_000, &[capped]).ends(Outcome::TimedOut, 300_000..=300_600);
}

fn files(age: u64, phases: &[(u64, State)]) -> Script {
    Script { age: Some(age), ..local(phases) }.with(|rules| rules.settle = ms(1000))
}

#[test]
fn files_that_were_quiet_before_the_call_cost_no_wait() {
    wait(9000, &[files(1000, &[(0, Ready)])]).ends(Outcome::Ready, 1..=1);
    wait(9000, &[files(700, &[(0, Ready)])]).ends(Outcome::Ready, 300..=310);
}

#[test]
fn a_change_that_keeps_files_complete_still_restarts_settling() {
    wait(9000, &[files(0, &[(0, Ready), (800, Ready)])]).ends(Outcome::Ready, 1800..=1810);
}

#[test]
fn files_fail_only_once_they_have_stopped_changing() {
    wait(9000, &[files(0, &[(0, Failed), (900, Ready)])]).ends(Outcome::Ready, 1900..=1910);
    wait(9000, &[files(0, &[(0, Failed)])]).ends(Outcome::Failed, 1000..=1055);
}

#[test]
fn a_check_does_not_look_before_the_one_that_it_needs_passes() {
    let second = local(&[(0, Ready)]).with(|rules| rules.after = Some(0));
    let scripts = [local(&[(0, Waiting), (2000, Ready)]), second];
    assert!(wait(9000, &scripts).ends(Outcome::Ready, 2000..=2055).looks[1][0] > 2000);
    let run = wait(1000, &scripts).ends(Outcome::TimedOut, 1000..=1005);
    assert_eq!(run.message(1), "needs slurmd's configuration first");
    Simulation::new(Goal::OneLook(ms(9000)), &scripts).ends(Outcome::NotReady, 1..=1);
}

#[test]
fn a_guess_holds_for_a_while_and_never_times_the_gate_out() {
    let guess = |phases, until| local(phases).with(|rules| rules.holds_until = Some(ms(until)));
    wait(9000, &[guess(&[(0, Waiting), (1000, Ready)], 2000)]).ends(Outcome::Ready, 1000..=1055);
    let run = wait(9000, &[guess(&[(0, Waiting)], 2000)]).ends(Outcome::Ready, 2000..=2000);
    assert!(!run.machine.checks()[0].required);
    wait(9000, &[guess(&[(0, Waiting)], 9000)]).ends(Outcome::Ready, 9000..=9000);
}

#[test]
fn a_stuck_check_delays_no_other() {
    let stuck = Script { deaf: true, ..slow_remote(&[(0, Ready, NEVER)]) };
    let run = wait(9000, &[stuck, local(&[(0, Waiting), (1000, Ready)])]);
    let run = run.ends(Outcome::TimedOut, 9000..=9100);
    assert!(run.machine.checks()[1].ready_after.is_some_and(|at| at <= ms(1055)));
}

fn any_script() -> impl Strategy<Value = Script> {
    let state = prop::sample::select(vec![Ready, Ready, Ready, Waiting, Waiting, Failed, Skipped]);
    let takes = prop::sample::select(vec![1, 1, 30, 400, 3000, NEVER]);
    let phases = prop::collection::vec((0..6000u64, state, takes), 1..6);
    let settle = prop::sample::select(vec![0, 0, 20, 700]);
    (phases, settle, any::<[bool; 3]>()).prop_map(
        |(mut phases, settle, [is_local, deaf, required])| {
            phases.sort_by_key(|(from, ..)| *from);
            phases[0].0 = 0;
            let plain = if is_local { local(&[]) } else { remote(&[]) };
            let rules = Rules { settle: ms(settle), required, ..plain.rules };
            Script { rules, phases, deaf, age: None }
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_wait_ends_on_time_with_a_report_that_explains_it(
        scripts in prop::collection::vec(any_script(), 1..4),
        deadline in 0..6000u64,
        hint_every in 7..3000u64,
    ) {
        let mut run = wait(deadline, &scripts).hinted(Hint::File, (1..50).map(|n| n * hint_every));
        let outcome = run.run();
        let checks = run.machine.checks();
        // A check that passes slowly may be confirmed at its own pace.
        let took = scripts.iter().flat_map(|script| &script.phases).map(|(.., takes)| *takes);
        let slowest = took.filter(|takes| *takes < NEVER).max().unwrap_or(0);
        prop_assert!(run.now <= deadline + 1500 + 4 * slowest, "ended at {}", run.now);
        prop_assert!(outcome != Outcome::TimedOut || run.now >= deadline);
        prop_assert_eq!(outcome == Outcome::Ready, !checks.iter().any(|check| check.holds()));
        let failed = checks.iter().any(|check| check.required && check.state == Failed);
        prop_assert_eq!(outcome == Outcome::Failed, failed);
    }
}
