//! A check that panics, in the calling thread or in its own. For tests only.

use crate::config::raw::value;
use crate::probe::{Automatic, Kind, Probe, ProbeContext, Retry, Triggers, Verdict};
use crate::slurm::Slurmd;

pub(super) const KIND: Kind = Kind {
    name: "panic",
    keys: &["in_look"],
    needs_one_of: &[],
    automatic: Automatic::Never,
    build: |settings| match settings.get("in_look", value::boolean)? {
        Some(true) => Ok(Box::new(Panic)),
        _ => panic!("injected in the calling thread"),
    },
};

struct Panic;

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
