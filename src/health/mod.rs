//! The node's health: what has been seen of each check, and whether the node may serve. Pure.
//! Times are spans since the boot.

mod baseline;
mod catches;
mod cause;
mod decide;
mod entry;
mod events;
mod features;
mod flaps;
mod ledger;
mod outage;
mod slurmd;
#[cfg(test)]
mod tests;
mod trial;
mod warning;

pub(crate) use catches::Catches;
pub(crate) use cause::{Cause, ShownCause, caught_in, expected_in, split_ending};
pub(crate) use decide::{Intent, Policy, decide};
pub(crate) use entry::Entry;
pub use features::NodeFeature;
pub(crate) use features::of as features_of;
pub(crate) use ledger::{Change, Ledger, Observer, Rank, Sight};
pub(crate) use outage::Outage;
pub(crate) use slurmd::{SlurmdFault, SlurmdHealth, Stage};
pub(crate) use trial::Trials;
