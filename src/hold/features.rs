//! The node features that checks stand for. Pure.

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
pub(super) fn of(checks: &[CheckReport]) -> Vec<NodeFeature> {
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
