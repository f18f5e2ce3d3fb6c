//! A check that panics, in the calling thread or in its own. For tests only.

use crate::probe::{Built, Kind, Probe, ProbeContext, ProbeFactory, Retry, Triggers, Verdict};
use crate::settings::{Settings, value};
use crate::slurm::Slurmd;

pub(super) const KIND: Kind = Kind { keys: &["in_look"], ..Kind::new("panic", build) };

struct Panic;

fn build(settings: &Settings) -> Built {
    match settings.get("in_look", value::boolean)? {
        Some(true) => Ok(ProbeFactory::new(|| Panic)),
        _ => panic!("injected in the calling thread"),
    }
}

impl Probe for Panic {
    fn retry(&self) -> Retry {
        Retry::Backoff
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::default()
    }

    fn run(&mut self, _: &mut ProbeContext<'_>) -> Verdict {
        panic!("injected in a look")
    }
}
