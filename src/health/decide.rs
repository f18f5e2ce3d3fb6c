//! Whether the node may serve. Nothing else decides that.

use super::outage::Finding;
use super::{Cause, Ledger, Sight};
use crate::config::{GateOptions, OnTimeout, WatchOptions, WatchPolicy};
use crate::look::Occasion;

/// What the site wants done about a fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Policy {
    pub(crate) on_timeout: OnTimeout,
    pub(crate) watch: WatchOptions,
}

impl Policy {
    pub(crate) fn of(options: &GateOptions) -> Self {
        Self { on_timeout: options.on_timeout, watch: options.watch }
    }

    /// A site with hooks wants its jobs checked, even if it wants no process left after the boot.
    pub(crate) fn of_hook(options: &GateOptions) -> Self {
        let mut policy = Self::of(options);
        policy.watch.policy = match (options.watch.policy, options.on_timeout) {
            (WatchPolicy::Boot, OnTimeout::Proceed) => WatchPolicy::Report,
            (WatchPolicy::Boot, _) => WatchPolicy::Drain,
            (stated, _) => stated,
        };
        policy
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Intent {
    /// Whatever of ours keeps the node out is to be taken back.
    Serve,
    /// Nothing has put the node out, but nothing vouches for it either.
    Undecided,
    /// The node was bad and no fault is left, but it has not passed for long enough.
    Settle,
    /// It has a fault, for which it is not drained. A drain that it has already stays.
    Keep(Cause),
    /// The same, and the comment says so.
    Warn(Cause),
    Drain(Cause),
}

/// `sight` is what the caller's own looks cover. Only they can vouch for a node, since the ledger
/// does not say how old a pass is.
pub(crate) fn decide(ledger: &Ledger, policy: &Policy, sight: &Sight) -> Intent {
    let finding = ledger.finding(sight);
    if !ledger.outage.is_open {
        return match finding {
            _ if ledger.is_released => Intent::Serve,
            Finding::Passing => Intent::Serve,
            Finding::Unknown => Intent::Undecided,
            _ if ledger.occasion == Occasion::Boot => Intent::Keep(ledger.failures()),
            _ => Intent::Undecided,
        };
    }
    if !finding.is_fault() {
        return Intent::Settle;
    }
    match (ledger.outage.is_from_boot, policy.on_timeout, policy.watch.policy) {
        (true, OnTimeout::Proceed, _) | (false, _, WatchPolicy::Boot) => {
            Intent::Keep(ledger.cause())
        }
        (false, _, WatchPolicy::Report) => Intent::Warn(ledger.cause()),
        (true, ..) | (false, _, WatchPolicy::Drain) => Intent::Drain(ledger.cause()),
    }
}
