//! The node features that checks stand for.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::outage::{Finding, Outage};
use crate::report::{CheckReport, State};

/// A feature that the configuration ties to one or more checks.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeFeature {
    /// Its name in Slurm.
    pub name: String,
    /// Whether all of its checks that apply to this node are ready.
    pub is_ready: bool,
}

/// Leaves out a feature whose checks are all skipped, since slurm.conf may give it to such a node.
pub(crate) fn of(checks: &[CheckReport]) -> Vec<NodeFeature> {
    let mut features: Vec<NodeFeature> = Vec::new();
    for check in checks.iter().filter(|check| check.state != State::Skipped) {
        let (Some(name), is_ready) = (&check.feature, check.state == State::Ready) else {
            continue;
        };
        match features.iter_mut().find(|feature| feature.name == *name) {
            Some(feature) => feature.is_ready &= is_ready,
            None => features.push(NodeFeature { name: name.clone(), is_ready }),
        }
    }
    features
}

/// A feature of a node in service, which is taken away and given back as the node itself would be.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Feature {
    outage: Outage,
    /// `None` while it is to be left as it is.
    pub(super) is_wanted: Option<bool>,
}

impl Feature {
    /// Says whether the record may have to change.
    pub(super) fn step(&mut self, finding: Finding, settle: Duration, now: Duration) -> bool {
        self.outage.step(finding, settle, now);
        let is_wanted = match finding {
            _ if self.outage.is_open => Some(false),
            Finding::Unknown => self.is_wanted,
            // slurmd may report the feature missing meanwhile, so the record is read afterwards.
            Finding::Suspect | Finding::SharedFault | Finding::Faulty => None,
            Finding::Passing => Some(true),
        };
        std::mem::replace(&mut self.is_wanted, is_wanted) != is_wanted && is_wanted.is_some()
    }
}
