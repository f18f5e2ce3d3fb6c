//! The machine against scripted checks, on a simulated clock. Times are in milliseconds.

mod random;
mod rules;
mod session;

use std::time::Duration;

use fastrand::Rng;

use super::check_state::Hint;
use super::machine::{Action, Goal, Machine, Step};
use super::plan::CheckSpec;
use crate::probe::{Retry, Verdict};
use crate::report::Outcome;
use crate::report::State::{self, Failed, Ready, Skipped, Waiting};

const NEVER: u64 = 1 << 40;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[derive(Debug, Clone)]
struct Script {
    spec: CheckSpec,
    /// From each time on: what a look that begins then finds, and how long it takes.
    phases: Vec<(u64, State, u64)>,
    /// Whether a look ignores its limit and interruptions.
    deaf: bool,
    /// If the probe can tell how long things have been so: their age at time zero.
    age: Option<u64>,
    retry_delay: Duration,
}

fn script(retry: Retry, phases: &[(u64, State)]) -> Script {
    let phases = phases.iter().map(|&(from, state)| (from, state, 1)).collect();
    Script {
        spec: CheckSpec::plain(&crate::probe::kinds::dns::KIND, retry),
        phases,
        deaf: false,
        age: None,
        retry_delay: Duration::ZERO,
    }
}

fn local(phases: &[(u64, State)]) -> Script {
    script(Retry::Poll(ms(50)), phases)
}

fn remote(phases: &[(u64, State)]) -> Script {
    script(Retry::Backoff, phases)
}

fn slow_remote(phases: &[(u64, State, u64)]) -> Script {
    Script { phases: phases.to_vec(), ..remote(&[]) }
}

impl Script {
    fn with(mut self, change: impl FnOnce(&mut CheckSpec)) -> Self {
        change(&mut self.spec);
        self
    }

    fn run(&self, now: u64, limit: u64) -> (u64, Verdict) {
        let &(since, state, takes) = self.phases.iter().rfind(|(from, ..)| *from <= now).unwrap();
        let steady_for = self.age.map(|age| ms(if since == 0 { age + now } else { now - since }));
        match now + takes {
            end if end > limit && !self.deaf => (limit, Verdict::waiting("cut short")),
            end => (
                end,
                Verdict { steady_for, retry_delay: self.retry_delay, ..Verdict::new(state, state) },
            ),
        }
    }
}

struct Simulation {
    machine: Machine,
    scripts: Vec<Script>,
    now: u64,
    running: Vec<Option<(u64, Verdict)>>,
    /// When each check began its looks.
    looks: Vec<Vec<u64>>,
    /// When each look began and what it found, unless it was interrupted.
    verdicts: Vec<Vec<(u64, State)>>,
    /// For the first check, the latest first.
    hints: Vec<(u64, Hint)>,
}

impl Simulation {
    fn new(goal: Goal, scripts: &[Script]) -> Self {
        Self::seeded(goal, scripts, 0)
    }

    fn seeded(goal: Goal, scripts: &[Script], seed: u64) -> Self {
        let spec = scripts.iter().map(|script| script.spec.clone()).collect();
        Self {
            machine: Machine::new(spec, goal, Rng::with_seed(seed)),
            scripts: scripts.to_vec(),
            now: 0,
            running: vec![None; scripts.len()],
            looks: vec![Vec::new(); scripts.len()],
            verdicts: vec![Vec::new(); scripts.len()],
            hints: Vec::new(),
        }
    }

    fn hinted(mut self, hint: Hint, times: impl DoubleEndedIterator<Item = u64>) -> Self {
        self.hints = times.rev().map(|time| (time, hint)).collect();
        self
    }

    fn run(&mut self) -> Outcome {
        for _ in 0..1_000_000 {
            let (actions, wake_at) = match self.machine.step(ms(self.now)) {
                Step::Done(outcome) => return outcome,
                Step::Continue { actions, wake_at } => (actions, wake_at),
            };
            actions.into_iter().for_each(|action| self.carry_out(action));
            let wake_at = wake_at.map(|at| at.as_nanos().div_ceil(1_000_000) as u64);
            let ends = self.running.iter().flatten().map(|(end, _)| *end);
            let hint_at = self.hints.last().map(|(time, _)| *time);
            self.now = ends.chain(wake_at).chain(hint_at).min().expect("nothing would wake it");
            self.deliver();
        }
        panic!("the machine never finished");
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::RunProbe { index: check, limit } => {
                let look = self.scripts[check].run(self.now, limit.as_millis() as u64);
                assert!(self.running[check].replace(look).is_none(), "two looks at once");
                self.looks[check].push(self.now);
            }
            Action::Interrupt { index: check } if self.scripts[check].deaf => {}
            Action::Interrupt { index: check } => {
                self.running[check] = Some((self.now, Verdict::waiting("interrupted")));
            }
        }
    }

    fn deliver(&mut self) {
        for (check, look) in self.running.iter_mut().enumerate() {
            if let Some((_, verdict)) = look.take_if(|(end, _)| *end <= self.now) {
                if verdict.message != "interrupted" {
                    let began = *self.looks[check].last().unwrap();
                    self.verdicts[check].push((began, verdict.state));
                }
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
