//! The thread that turns network and file changes into hints.
//!
//! Hints only bring a look forward. So where the kernel refuses netlink or inotify, the gate goes
//! on by its timers.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use super::crew::{Crew, Event, Outbox};
use super::track::Hint;
use crate::net::netlink::Netlink;
use crate::probe::Triggers;
use crate::sys::{self, Bell, PathWatch};

/// Dropping it tells the thread to end.
pub(super) struct Lookout(Arc<Bell>);

impl Lookout {
    /// `triggers` has one entry for each check.
    pub(super) fn post(crew: &mut Crew, triggers: Vec<Triggers>) -> io::Result<Self> {
        let stop = Arc::new(Bell::new()?);
        let bell = stop.clone();
        crew.spawn(move |outbox| watch(&triggers, &bell, outbox))?;
        Ok(Self(stop))
    }
}

impl Drop for Lookout {
    fn drop(&mut self) {
        self.0.ring();
    }
}

fn watch(triggers: &[Triggers], stop: &Bell, outbox: &Outbox) {
    let wants_network = triggers.iter().any(|triggers| triggers.network);
    let mut network = wants_network.then(Netlink::watch_changes).and_then(Result::ok);
    let paths: Vec<_> = triggers.iter().flat_map(|triggers| triggers.files.clone()).collect();
    let mut files = (!paths.is_empty()).then(|| PathWatch::new(paths)).and_then(Result::ok);
    loop {
        let fds = [
            stop.as_fd(),
            network.as_ref().map_or(stop.as_fd(), AsFd::as_fd),
            files.as_ref().map_or(stop.as_fd(), AsFd::as_fd),
        ];
        let readable = sys::poll_readable(&fds, Duration::from_secs(3600));
        if readable[0] {
            return;
        }
        let network = network.as_mut().filter(|_| readable[1]);
        let network_changed = network.map(|network| network.discard_notices()).is_some();
        let changed = files.as_mut().map(PathWatch::changed).unwrap_or_default();
        for (check, triggers) in triggers.iter().enumerate() {
            if triggers.files.iter().any(|file| changed.contains(file)) {
                outbox.send(Event::Hint(check, Hint::File));
            } else if triggers.network && network_changed {
                outbox.send(Event::Hint(check, Hint::Network));
            }
        }
    }
}
