//! What must hold on any schedule.

use super::*;
use crate::look::Need;

const SCHEDULES: u64 = 100_000;
const SPAN: u64 = 6000;

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn any_script(rng: &mut Rng, index: usize, deadline: u64, heals_at: Option<u64>) -> Script {
    let phase = |rng: &mut Rng| {
        let state = pick(rng, &[Ready, Ready, Ready, Waiting, Waiting, Failed, Skipped]);
        (rng.u64(..SPAN), state, pick(rng, &[1, 1, 30, 400, 3000, NEVER]))
    };
    let mut phases: Vec<_> = (0..rng.usize(1..6)).map(|_| phase(rng)).collect();
    phases.sort_by_key(|(from, ..)| *from);
    phases[0].0 = 0;
    phases.extend(heals_at.map(|at| (at, Ready, 1)));
    let retry = pick(rng, &[Retry::Poll(ms(250)), Retry::Backoff]);
    let spec = CheckSpec {
        settle: ms(pick(rng, &[0, 0, 20, 700])),
        required: rng.u8(..4) > 0,
        timeout: ms(pick(rng, &[500, 4000])),
        after: (index > 0 && rng.u8(..4) == 0).then_some(0),
        need: if rng.u8(..5) == 0 { Need::Guessed } else { Need::Stated },
        guess_ends: Some(ms(rng.u64(..=deadline))),
        ..CheckSpec::plain(&crate::probe::kinds::dns::KIND, retry)
    };
    // Nothing frees a deaf look, so a check that has one cannot be counted on to heal.
    let deaf = heals_at.is_none() && rng.bool();
    let (age, retry_delay) = (rng.bool().then(|| rng.u64(..2000)), ms(pick(rng, &[0, 0, 750])));
    Script { spec, phases, deaf, age, retry_delay }
}

fn play(seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let (deadline, heals_at) = (rng.u64(..SPAN), seed.is_multiple_of(4).then_some(SPAN));
    let scripts: Vec<_> =
        (0..rng.usize(1..5)).map(|index| any_script(rng, index, deadline, heals_at)).collect();
    let goal = if heals_at.is_some() { Goal::Ready } else { Goal::ReadyBy(ms(deadline)) };
    let (hint, every) = (pick(rng, &[Hint::File, Hint::General]), rng.u64(7..3000));
    let mut run = Simulation::seeded(goal, &scripts, seed).hinted(hint, (1..20).map(|n| n * every));
    let (outcome, checks) = (run.run(), run.machine.checks());
    let holds = |claim: &str, is_true: bool| {
        assert!(
            is_true,
            "seed {seed}: {claim}\n{outcome:?} at {}\n{scripts:?}\n{checks:?}",
            run.now
        );
    };

    let takes = scripts.iter().flat_map(|script| &script.phases).map(|(.., takes)| *takes);
    let slowest = takes.filter(|takes| *takes < NEVER).max().unwrap_or(0);
    // A look may have begun just before the healing, with a limit that has doubled once.
    let latest = heals_at.map_or(deadline + 1500 + 4 * slowest, |at| at + 12_000);
    holds("it ends on time", run.now <= latest);
    holds("it times out no sooner than asked", outcome != Outcome::TimedOut || run.now >= deadline);
    let is_open = !checks.iter().any(|check| check.holds());
    holds("it opens if and only if no check holds", (outcome == Outcome::Ready) == is_open);
    let has_failure = checks.iter().any(|check| check.required && check.state == Failed);
    holds("it fails if and only if a check has", (outcome == Outcome::Failed) == has_failure);

    let required = || (0..scripts.len()).filter(|check| is_open && checks[*check].required);
    let last_passed = required().filter_map(|check| checks[check].history.held_until).max();
    for check in required() {
        let verdicts = run.verdicts[check].iter().rev();
        let passing: Vec<_> = verdicts.take_while(|(_, state)| state.passes()).collect();
        let seen_at = passing.first().map(|(at, _)| *at);
        holds("each required check passed its last look", seen_at.is_some());
        let Script { spec, age, .. } = &scripts[check];
        let is_timed = age.is_none() && checks[check].state == Ready;
        let lasted = passing.last().zip(seen_at).map_or(0, |((first, _), last)| last - first);
        holds("and had passed for as long as it must", !is_timed || ms(lasted) >= spec.settle);
        let is_last = checks[check].history.held_until == last_passed;
        let is_recent = seen_at.is_some_and(|at| Some(ms(at + 50)) >= last_passed);
        holds("and together with the last one", is_last || is_recent);
    }
}

#[test]
fn every_schedule_ends_on_time_and_opens_only_on_a_ready_node() {
    (0..SCHEDULES).for_each(play);
}
