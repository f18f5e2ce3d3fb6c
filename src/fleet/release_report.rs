//! What a release has done with each node.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::slurm::compress;
use crate::text;

/// What [`release`](crate::release) has done. All lists of nodes are Slurm host lists. Each node is
/// in one of `released`, `untouched`, `refused`, `unconfirmed` and `remaining`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[must_use = "some nodes may not have been released"]
pub struct ReleaseReport {
    /// The nodes that have been told, or resumed.
    pub released: String,
    /// How many those are.
    pub count: usize,
    /// Those of them that were resumed at once, since they had crashed or are powered down.
    pub resumed: String,
    /// Those of them that something else may keep out of service, such as an operator's reason or
    /// another check, by what that is.
    pub kept_out: BTreeMap<String, String>,
    /// The nodes that had nothing to be released from.
    pub untouched: String,
    /// The nodes that were not released, by what stands in the way, such as somebody else's reason.
    pub refused: BTreeMap<String, String>,
    /// The nodes of a write that the controller did not confirm, and may still have made.
    pub unconfirmed: String,
    /// The nodes that the release did not get to.
    pub remaining: String,
    /// Why it stopped early, if it did.
    pub error: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Outcome {
    Released { kept_out_by: Option<String> },
    Resumed,
    Untouched,
    Refused(String),
    Unconfirmed,
    Remaining,
}

/// By the node's name.
pub(super) type Outcomes = BTreeMap<String, Outcome>;

impl ReleaseReport {
    /// Whether every node that shows a cause of nodegate's has been released.
    pub fn is_complete(&self) -> bool {
        self.refused.is_empty() && self.unconfirmed.is_empty() && self.remaining.is_empty()
    }

    /// One line of JSON, as `nodegate release --json` prints it.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it has only string keys")
    }

    pub(super) fn new(outcomes: &Outcomes, error: Option<String>) -> Self {
        let [mut released, mut untouched, mut unconfirmed, mut remaining] = [const { vec![] }; 4];
        let mut resumed = Vec::new();
        let [mut kept_out, mut refused] = [const { vec![] }; 2];
        for (name, outcome) in outcomes {
            let name = name.as_str();
            match outcome {
                Outcome::Released { kept_out_by } => {
                    released.push(name);
                    kept_out.extend(kept_out_by.as_deref().map(|reason| (reason, name)));
                }
                Outcome::Resumed => {
                    released.push(name);
                    resumed.push(name);
                }
                Outcome::Untouched => untouched.push(name),
                Outcome::Refused(reason) => refused.push((reason.as_str(), name)),
                Outcome::Unconfirmed => unconfirmed.push(name),
                Outcome::Remaining => remaining.push(name),
            }
        }
        Self {
            count: released.len(),
            released: compress(released),
            resumed: compress(resumed),
            kept_out: by_reason(kept_out),
            untouched: compress(untouched),
            refused: by_reason(refused),
            unconfirmed: compress(unconfirmed),
            remaining: compress(remaining),
            error: error.as_deref().map(text::one_line),
        }
    }
}

fn by_reason(nodes: Vec<(&str, &str)>) -> BTreeMap<String, String> {
    let mut groups: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for (reason, name) in nodes {
        groups.entry(text::one_line(reason)).or_default().push(name);
    }
    groups.into_iter().map(|(reason, names)| (reason, compress(names))).collect()
}
