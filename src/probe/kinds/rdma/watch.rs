//! Watches a few ports between two readings of all of them.
//!
//! Nothing announces that a port has become active, short of holding the device open, which could
//! block a driver restart. So this sets the lag, and each read costs the card's firmware a call.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::fabric::{Fabric, Link};
use super::{Wanted, judge};
use crate::net::Interface;
use crate::sys::sysfs;
use crate::worker::{Task, TaskContext};

/// Keeps these reads and the full readings together under 200 a second.
const PAUSE_PER_PORT: Duration = Duration::from_micros(5300);
const MIN_PAUSE: Duration = Duration::from_millis(25);
pub(super) const MAX_SPAN: Duration = Duration::from_millis(2500);

/// A port's `state` file, and what it last read.
pub(super) type WatchedPort = (PathBuf, Option<String>);

/// As few ports as can be, of which one must change before there are enough. Empty if there is no
/// such set, as when a device has yet to appear.
pub(super) fn watched_ports(
    wanted: &Wanted,
    fabric: &Fabric,
    interfaces: &[Interface],
) -> Vec<WatchedPort> {
    let statuses = || fabric.selected().map(|(_, status)| status);
    let sound =
        statuses().filter(|status| judge::fault(wanted, status, interfaces).is_none()).count();
    let Some(spare) = statuses().count().checked_sub(wanted.ports).filter(|_| sound < wanted.ports)
    else {
        return Vec::new();
    };
    inactive(fabric).get(..=spare).unwrap_or_default().to_vec()
}

/// Empty while the check waits for something other than a link.
pub(super) fn without_count(fabric: &Fabric) -> Vec<WatchedPort> {
    let has_other_fault =
        fabric.selected().any(|(_, status)| status.link == Link::Active && status.fault.is_some());
    if has_other_fault || !fabric.idle_cards.is_empty() { Vec::new() } else { inactive(fabric) }
}

fn inactive(fabric: &Fabric) -> Vec<WatchedPort> {
    let inactive = fabric.selected().filter(|(_, status)| status.link != Link::Active);
    inactive.map(|(_, status)| status.state.clone()).collect()
}

/// Whether a port has changed, or a device has come or gone.
#[derive(Serialize, Deserialize)]
pub(super) struct HasChanged {
    pub(super) ports: Vec<WatchedPort>,
    pub(super) folder: PathBuf,
    pub(super) devices: Vec<String>,
}

impl HasChanged {
    fn now(&self) -> bool {
        self.ports.iter().any(|(file, state)| sysfs::read(file) != *state)
            || sysfs::entries(&self.folder).iter().map(|(name, _)| name).ne(&self.devices)
    }
}

impl Task for HasChanged {
    const NAME: &'static str = "has-rdma-changed";
    type Output = bool;

    fn run(self, _: &TaskContext<'_>) -> bool {
        self.now()
    }
}

/// Ends at such a change, or after `span`.
#[derive(Serialize, Deserialize)]
pub(super) struct AwaitChange {
    pub(super) change: HasChanged,
    pub(super) span: Duration,
}

impl Task for AwaitChange {
    const NAME: &'static str = "await-rdma-change";
    type Output = ();

    fn run(self, context: &TaskContext<'_>) {
        let pause = MIN_PAUSE.max(PAUSE_PER_PORT * self.change.ports.len() as u32);
        let end = Instant::now() + self.span;
        while !context.is_abandoned_within(pause.min(self.span))
            && Instant::now() < end
            && !self.change.now()
        {}
    }
}
