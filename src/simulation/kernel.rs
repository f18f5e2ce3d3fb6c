//! Stands in for the `kernel` check, on a node whose one GPU may fall off the bus.

use std::time::Duration;

use super::checks::Fault;
use super::world::World;
use crate::look::{Baseline, Event};
use crate::report::CheckSource;

pub(super) const KERNEL: Fault = ("kernel", CheckSource::Guess);

#[derive(Debug, Default)]
pub(super) struct Kernel {
    /// The last one, and the boot that it is from.
    event: Option<(Event, u64)>,
    /// When nodegate has asked for a reboot.
    pub(super) reboots: Vec<u64>,
}

impl World {
    pub(super) fn log_fatal_line(&mut self) {
        // It comes between two ticks, so no reading of this second has seen it.
        let found_at = self.uptime() + Duration::from_millis(500);
        let event = Event { key: "xid".to_owned(), position: self.now, found_at };
        self.kernel.as_mut().unwrap().event = Some((event, self.booted_at));
    }

    /// That of this boot, unless it has been accepted.
    pub(super) fn kernel_event(&self, baseline: &Baseline) -> Option<Event> {
        let (event, boot) = self.kernel.as_ref()?.event.clone()?;
        (boot == self.booted_at && !event.is_accepted(baseline)).then_some(event)
    }
}
