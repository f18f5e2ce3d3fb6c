//! A check that panics, in the calling thread or in its own. For tests only.

use super::{Automatic, Kind, Look, Pace, Probe, Triggers, Verdict};
use crate::settings::value;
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
    fn pace(&self) -> Pace {
        Pace::Remote
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::default()
    }

    fn look(&mut self, _: &mut Look<'_>) -> Verdict {
        panic!("injected in a look")
    }
}
