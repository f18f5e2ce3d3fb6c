//! The thread that turns changes to the network, mounts and files into hints.
//!
//! Hints only bring a look forward. So where the kernel refuses netlink or inotify, the gate goes
//! on by its timers.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::PollFlags;

use super::Event;
use super::throttle::Throttle;
use crate::gate::check_state::Hint;
use crate::net::netlink::Netlink;
use crate::probe::Triggers;
use crate::sys::{self, PathWatch, Waker};
use crate::threads::EventSender;
use crate::worker;

/// `triggers` has one entry for each check.
pub(super) fn watch(triggers: &[Triggers], stop: &Waker, sender: &EventSender<Event>) {
    let wants_network = triggers.iter().any(|triggers| triggers.network);
    let network = wants_network.then(Netlink::watch_changes).and_then(Result::ok);
    let paths: Vec<_> = triggers.iter().flat_map(|triggers| triggers.files.clone()).collect();
    // Declared first, to be dropped last. The last close of an inotify descriptor waits for the
    // kernel's readers, which takes several times as long as all else in a release.
    let _copy_in_worker;
    let mut files = (!paths.is_empty()).then(|| PathWatch::new(paths)).and_then(Result::ok);
    let wants_mounts = triggers.iter().any(|triggers| triggers.mounts);
    let mounts = wants_mounts.then(|| File::open(sys::mounts::TABLE)).and_then(Result::ok);
    _copy_in_worker = files.as_ref().and_then(|files| worker::keep_open(files.as_fd()));
    let (began, mut throttles) = (Instant::now(), [Throttle::default(), Throttle::default()]);
    loop {
        let pauses = throttles.each_ref().map(|throttle| throttle.pause_left(began.elapsed()));
        let idle = (stop.as_fd(), PollFlags::POLLIN);
        let network_source = network.as_ref().filter(|_| pauses[0].is_none());
        let mounts_source = mounts.as_ref().filter(|_| pauses[1].is_none());
        let sources = [
            idle,
            network_source.map_or(idle, |network| (network.as_fd(), PollFlags::POLLIN)),
            mounts_source.map_or(idle, |table| (table.as_fd(), PollFlags::POLLPRI)),
            files.as_ref().map_or(idle, |files| (files.as_fd(), PollFlags::POLLIN)),
        ];
        let timeout = pauses.into_iter().flatten().min().unwrap_or(Duration::from_secs(3600));
        let [false, network_changed, mounts_changed, _] = sys::poll(sources, timeout)[..] else {
            return;
        };
        for (throttle, has_changed) in throttles.iter_mut().zip([network_changed, mounts_changed]) {
            if has_changed {
                throttle.note_change(began.elapsed());
            }
        }
        if let Some(network) = network.as_ref().filter(|_| network_changed) {
            network.discard_notices();
        }
        let changed = files.as_mut().map(PathWatch::changed).unwrap_or_default();
        for (check, triggers) in triggers.iter().enumerate() {
            if triggers.files.iter().any(|file| changed.contains(file)) {
                sender.send(Event::Hint(check, Hint::File));
            } else if (triggers.network && network_changed) || (triggers.mounts && mounts_changed) {
                sender.send(Event::Hint(check, Hint::General));
            }
        }
    }
}
