//! `clock`: a time daemon has synchronised the clock.

use std::time::Duration;

use super::{Automatic, Kind, Look, Pace, Probe, Triggers, Verdict};
use crate::slurm::Slurmd;
use crate::{sys, text};

pub(super) const KIND: Kind = Kind {
    name: "clock",
    keys: &[],
    needs_one_of: &[],
    build: |_| Ok(Box::new(Clock)),
    automatic: Automatic::Never,
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Where the kernel's estimate of the clock's error starts, and stays until a daemon lowers it.
/// The STA_UNSYNC flag is no guide: chrony leaves it set unless it is told to keep the RTC.
const UNSYNCHRONISED_ERROR: Duration = Duration::from_secs(16);

struct Clock;

impl Probe for Clock {
    fn pace(&self) -> Pace {
        Pace::Local(POLL_INTERVAL)
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::default()
    }

    fn look(&mut self, _: &mut Look<'_>) -> Verdict {
        match sys::clock_error() {
            Ok(error) if error < UNSYNCHRONISED_ERROR => {
                Verdict::ready("the clock is synchronised")
            }
            Ok(_) => {
                Verdict::waiting("the clock is not synchronised yet; is a time daemon running?")
            }
            Err(error) => {
                Verdict::failed(format!("cannot ask the kernel: {}", text::cause(&error)))
            }
        }
    }
}
