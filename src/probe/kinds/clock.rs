//! `clock`: a time daemon has synchronised the clock.

use std::time::Duration;

use crate::probe::{Kind, Probe, ProbeContext, ProbeFactory, Retry, Triggers, Verdict};
use crate::slurm::Slurmd;
use crate::sys::{self, ClockError};
use crate::text;

pub(super) const KIND: Kind = Kind::new("clock", |_| Ok(ProbeFactory::new(|| Clock)));

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Where the kernel's estimate of the clock's error starts, and stays until a daemon lowers it.
/// The STA_UNSYNC flag is no guide: chrony leaves it set unless it is told to keep the RTC.
const UNSYNCHRONISED_ERROR: Duration = Duration::from_secs(16);

/// ntpsec up to 1.2.4 means those 16 seconds when it starts, but sets both errors in microseconds.
const NTPSEC_START_MICROS: u128 = 16;
/// What the kernel adds to the maximum error each second.
const GROWTH_MICROS: u128 = 500;

struct Clock;

pub(super) fn is_synchronised(error: ClockError) -> bool {
    let (maximum, estimated) = (error.maximum.as_micros(), error.estimated.as_micros());
    let has_only_grown = estimated == NTPSEC_START_MICROS && maximum % GROWTH_MICROS == estimated;
    error.maximum < UNSYNCHRONISED_ERROR && maximum != NTPSEC_START_MICROS && !has_only_grown
}

impl Probe for Clock {
    fn retry(&self) -> Retry {
        Retry::Poll(POLL_INTERVAL)
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::default()
    }

    fn run(&mut self, _: &mut ProbeContext<'_>) -> Verdict {
        match sys::clock_error() {
            Ok(error) if is_synchronised(error) => Verdict::ready("the clock is synchronised"),
            Ok(_) => {
                Verdict::waiting("the clock is not synchronised yet; is a time daemon running?")
            }
            Err(error) => {
                Verdict::failed(format!("cannot ask the kernel: {}", text::cause(&error)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ntpsec_that_has_only_started_is_not_synchronised() {
        let judged = [(16_000_000, 16_000_000), (16, 16), (30_016, 16), (30_116, 16), (516, 90)]
            .map(|(maximum, estimated)| {
                let [maximum, estimated] = [maximum, estimated].map(Duration::from_micros);
                is_synchronised(ClockError { maximum, estimated })
            });
        assert_eq!(judged, [false, false, false, true, true]);
    }
}
