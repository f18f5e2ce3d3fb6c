//! The controller's record of a node: what it should say, and the difference from what it does. Pure.
//!
//! It works from state. A caller says what the record should be, `schedule` says when to compare
//! the two, and `update` gives the difference.

mod cure;
mod disabled;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod history;
pub(crate) mod marks;
mod power;
pub(crate) mod reason;
mod reconciler;
mod request;
mod schedule;
mod snapshot;
mod takeover;
#[cfg(test)]
mod tests;
mod update;

pub(crate) use cure::{REBOOT_WINDOW, Remedy};
#[cfg(any(test, fuzzing))]
pub(crate) use fuzz::fuzz;
pub(crate) use history::{HoldHistory, Release, StartCause};
pub(crate) use reconciler::{Reconciler, Wanted};
pub(crate) use request::{
    Answer, Controller, Drain, FirstRead, Health, KeepOut, OnJob, Reply, Request, Started, Target,
};
pub(crate) use schedule::{MAX_PAUSE, SAVE_TIME};
pub(crate) use snapshot::{NodeSnapshot, ReleaseRequest};
pub(crate) use update::{Effect, Obstacle, Wait, is_rebooting_drained};
