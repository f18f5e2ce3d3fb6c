//! The runner, with a real thread and clock.

use std::sync::mpsc::{self, Sender};

use super::*;
use crate::config::Config;
use crate::control::Control;
use crate::gate::plan::Plan;
use crate::gate::{Pace, Progress, Session};
use crate::look::{Baseline, CheckId};
use crate::probe::{Probe, ProbeContext, Triggers};
use crate::slurm::Slurmd;

struct TellsBaseline(Sender<Baseline>);

impl Probe for TellsBaseline {
    fn retry(&self) -> Retry {
        Retry::Poll(ms(50))
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::default()
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        self.0.send(context.baseline.clone()).unwrap();
        Verdict::ready("")
    }
}

#[test]
fn a_look_that_begins_between_two_steps_goes_by_the_latest_baseline() {
    let (sender, baselines) = mpsc::channel();
    let probe = Box::new(TellsBaseline(sender));
    let plan = Plan::single(local(&[]).spec, probe, Config::default().options);
    let goal = Goal::Follow(Pace::Service { interval: ms(1000), grace: ms(1000) });
    let mut session = Session::new(plan, Slurmd::default(), goal).unwrap();
    while let Progress::SoFar(report) = session.advance(ms(1000), &mut Control::new()).unwrap()
        && !report.is_ready()
    {}
    assert_eq!(baselines.recv().unwrap(), Baseline::new());

    let learnt = Baseline::from([(CheckId::new("rdma", ""), vec!["mlx5_0/1".to_owned()])]);
    let seen = (0..600).find_map(|_| {
        session.run_due_looks(&learnt, Duration::ZERO).unwrap();
        baselines.recv_timeout(ms(100)).ok()
    });
    assert_eq!(seen, Some(learnt));
}
