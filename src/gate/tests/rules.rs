//! Each rule of the machine, on a schedule made for it.

use super::*;
use crate::dns::{DnsExchange, DnsReply, SrvLookup};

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
    let script = flapping.with(|spec| spec.settle = ms(2000));
    wait(9000, std::slice::from_ref(&script)).ends(Outcome::Ready, 3000..=3055);
    let run = wait(2500, &[script]).ends(Outcome::TimedOut, 2500..=2505);
    assert_eq!(run.message(0), "ready; must stay so for 2s");
}

#[test]
fn a_remote_check_is_watched_while_it_settles() {
    let flapping = remote(&[(0, Ready), (3000, Waiting), (5500, Ready)]);
    let script = flapping.with(|spec| spec.settle = ms(10_000));
    wait(60_000, &[script]).ends(Outcome::Ready, 15_500..=17_510);
}

#[test]
fn one_look_ignores_settling_and_waits_for_optional_checks() {
    let settling = local(&[(0, Ready)]).with(|spec| spec.settle = ms(2000));
    let optional = slow_remote(&[(0, Failed, 700)]).with(|spec| spec.required = false);
    let look = |scripts: &[Script]| Simulation::new(Goal::Once(ms(9000)), scripts);
    look(&[settling, optional]).ends(Outcome::Ready, 700..=700);
    look(&[local(&[(0, Waiting)])]).ends(Outcome::NotReady, 1..=1);
    look(&[local(&[(0, Waiting)]), local(&[(0, Failed)])]).ends(Outcome::Failed, 1..=1);
}

#[test]
fn an_optional_check_never_holds() {
    let optional = |script: Script| script.with(|spec| spec.required = false);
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
    let run = wait(9000, &[stuck.with(|spec| spec.timeout = ms(2000))]);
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
    run.machine.set_goal(Goal::Ready);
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
    let capped = slow.with(|spec| spec.max_timeout = spec.timeout);
    wait(300_000, &[capped]).ends(Outcome::TimedOut, 300_000..=300_600);
}

#[test]
fn a_limit_that_has_grown_shrinks_again_after_a_quick_look() {
    let phases = [(0, Waiting, NEVER), (100_000, Waiting, 1), (300_000, Waiting, NEVER)];
    let mut simulation = Simulation::new(Goal::ReadyBy(ms(600_000)), &[slow_remote(&phases)]);
    simulation.run();
    let looks = &simulation.looks[0];
    let long = looks.windows(2).map(|pair| (pair[1] - pair[0]) / 10_000).filter(|tens| *tens > 0);
    assert_eq!(Vec::from_iter(long.take(4)), [3, 6, 12, 3]);
}

fn files(age: u64, phases: &[(u64, State)]) -> Script {
    Script { age: Some(age), ..local(phases) }.with(|spec| spec.settle = ms(1000))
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
    let second = local(&[(0, Ready)]).with(|spec| spec.after = Some(0));
    let scripts = [local(&[(0, Waiting), (2000, Ready)]), second];
    assert!(wait(9000, &scripts).ends(Outcome::Ready, 2000..=2055).looks[1][0] > 2000);
    let run = wait(1000, &scripts).ends(Outcome::TimedOut, 1000..=1005);
    assert_eq!(run.message(1), "needs slurmd's configuration first");
    Simulation::new(Goal::Once(ms(9000)), &scripts).ends(Outcome::NotReady, 1..=1);
}

#[test]
fn a_guess_holds_for_a_while_and_never_times_the_gate_out() {
    let guess = |phases, until| {
        local(phases).with(|spec| {
            (spec.need, spec.guess_ends) = (crate::look::Need::Guessed, Some(ms(until)))
        })
    };
    wait(9000, &[guess(&[(0, Waiting), (1000, Ready)], 2000)]).ends(Outcome::Ready, 1000..=1055);
    let run = wait(9000, &[guess(&[(0, Waiting)], 2000)]).ends(Outcome::Ready, 2000..=2000);
    assert!(!run.machine.checks()[0].required);
    wait(9000, &[guess(&[(0, Waiting)], 9000)]).ends(Outcome::Ready, 9000..=9000);
}

#[test]
fn a_guess_that_ends_before_its_first_answer_is_warned_of() {
    let warnings = |until| {
        let guess = slow_remote(&[(0, Ready, NEVER)]).with(|spec| {
            (spec.need, spec.guess_ends) = (crate::look::Need::Guessed, Some(ms(until)))
        });
        let run = wait(9000, &[Script { deaf: true, ..guess }]);
        run.ends(Outcome::Ready, until..=until + 100).machine.checks().remove(0).warnings
    };
    let line = "no longer waited for, since it was only a guess: no answer yet";
    assert_eq!(warnings(1000), [line]);
    // It was never waited for, so it is an optional check like any other.
    assert_eq!(warnings(0), [""; 0]);
}

#[test]
fn a_stuck_check_delays_no_other() {
    let stuck = Script { deaf: true, ..slow_remote(&[(0, Ready, NEVER)]) };
    let run = wait(9000, &[stuck, local(&[(0, Waiting), (1000, Ready)])]);
    let run = run.ends(Outcome::TimedOut, 9000..=9100);
    assert!(run.machine.checks()[1].ready_after.is_some_and(|at| at <= ms(1055)));
}

#[test]
fn a_hint_just_after_a_routine_look_is_answered_at_once() {
    let looks = wait(9000, &[remote(&[(0, Waiting)])]).ends(Outcome::TimedOut, 9000..=9005).looks;
    let at = looks[0][3] + 2;
    let run = wait(9000, &[remote(&[(0, Waiting), (at, Ready)])]);
    run.hinted(Hint::General, at..at + 1).ends(Outcome::Ready, at + 1..=at + 1);
}

#[test]
fn a_lookup_is_repeated_at_under_two_queries_a_second() {
    for queries in [1, 2, 5, 12] {
        let server = [192, 0, 2, 1].into();
        let query =
            DnsExchange { name: String::new(), server, tcp: false, reply: DnsReply::NxDomain };
        let mut lookup = SrvLookup::default();
        lookup.trace = vec![query; queries];
        let script = Script {
            retry_delay: Verdict::of_lookup(&lookup).retry_delay,
            ..remote(&[(0, Waiting)])
        };
        let looks = wait(900_000, &[script]).ends(Outcome::TimedOut, 900_000..=900_005).looks;
        assert!((1400..1800).contains(&(looks[0].len() * queries)), "{queries}");
    }
}

#[test]
fn a_first_look_that_we_interrupt_is_not_reported_as_hung() {
    let mut run = wait(9000, &[remote(&[])]);
    run.machine.step(ms(0));
    run.machine.hint(0, Hint::General);
    run.machine.step(ms(200));
    run.machine.observe(0, Verdict::waiting("is hung"), ms(201));
    assert_eq!(run.message(0), "no answer yet");
}

#[test]
fn a_hurried_look_says_more_than_one_that_was_interrupted() {
    let mut check = crate::gate::check_state::CheckState::new(CheckSpec::plain(
        &crate::probe::kinds::dns::KIND,
        Retry::Backoff,
    ));
    let mut rng = fastrand::Rng::with_seed(1);
    check.start(ms(0), Some(ms(1000)));
    check.interrupt_at(ms(1050));
    assert!(check.supervise(ms(1050)));
    check.finish(Verdict::waiting("interrupted"), ms(1060), &mut rng);
    check.start(ms(1060), Some(ms(1560)));
    check.finish(Verdict::waiting("ctl did not answer"), ms(1560), &mut rng);
    assert_eq!(check.report().message, "ctl did not answer");
}

/// When each check begins its looks in the first two minutes of a watch.
fn watched(verdicts: &[(Verdict, u64)]) -> Vec<Vec<u64>> {
    let pace = crate::gate::Pace::Service { interval: ms(30_000), grace: ms(10_000) };
    let mut run = Simulation::new(Goal::Follow(pace), &vec![local(&[]); verdicts.len()]);
    for now in 0..120_000 {
        run.now = now;
        run.deliver();
        let Step::Continue { actions, .. } = run.machine.step(ms(now)) else { panic!() };
        for action in actions {
            let Action::RunProbe { index, .. } = action else { panic!("{action:?}") };
            let (verdict, takes) = verdicts[index].clone();
            run.running[index] = Some((now + takes, verdict));
            run.looks[index].push(now);
        }
    }
    run.looks
}

#[test]
fn in_a_watch_checks_that_pass_share_their_wake_ups_and_a_fault_keeps_its_own() {
    let (ready, waiting) = (Verdict::ready(""), Verdict::waiting(""));
    let looks = watched(&[(ready.clone(), 1), (ready, 40), (waiting.clone(), 9)]);
    assert_eq!(looks[0].len(), 30);
    assert_eq!(looks[0], looks[1]);
    assert_eq!(looks[2], watched(&[(waiting, 9)])[0]);
}

#[test]
fn in_a_watch_a_check_that_is_not_asked_for_runs_seldom() {
    assert_eq!(watched(&[(Verdict::not_asked(""), 1)])[0].len(), 4);
    assert_eq!(watched(&[(Verdict::skipped("not verified"), 1)])[0].len(), 30);
}

#[test]
fn in_a_watch_a_pass_that_is_in_doubt_keeps_its_whole_interval() {
    let doubted = Verdict { basis: crate::look::Basis::Unverified, ..Verdict::ready("") };
    let looks = watched(&[(Verdict::ready(""), 1), (doubted, 40)]);
    assert_eq!(looks[1][..3], [0, 4040, 8080]);
}
