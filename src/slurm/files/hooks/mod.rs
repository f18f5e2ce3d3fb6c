//! Whether Slurm's files have nodegate check the node at a job's start and at its end.

mod judge;
mod search;
#[cfg(test)]
mod tests;

pub(crate) use search::FindHooks;
#[cfg(any(test, fuzzing))]
pub(in crate::slurm) use search::fuzz;
use serde::{Deserialize, Serialize};

use super::cluster::Cluster;
use super::parsed::ParsedConf;
use crate::report::HookStatus;
use crate::sys::TimeLimit;
use crate::worker::Worker;

/// A job's start and its end. Each pair in this module is in this order.
const EDGES: [Edge; 2] = [
    Edge { word: "start", key: "Prolog", limit_key: "PrologTimeout", program: "nodegate-prolog" },
    Edge { word: "end", key: "Epilog", limit_key: "EpilogTimeout", program: "nodegate-epilog" },
];

struct Edge {
    word: &'static str,
    key: &'static str,
    limit_key: &'static str,
    program: &'static str,
}

/// What slurm.conf says of the hooks, besides where they are.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct HookRules {
    /// prep/script is also what calls a SPANK plugin's hooks.
    has_runner: bool,
    /// The key that sets each time limit, and its seconds.
    limits: [Option<(String, u16)>; 2],
}

impl HookRules {
    pub(super) fn of(cluster: &Cluster) -> Self {
        let limit = |edge: Edge| {
            let stated = |key| Some((key, cluster.scalar(key)?));
            let (key, value) = stated(edge.limit_key).or_else(|| stated("PrologEpilogTimeout"))?;
            Some((key.to_owned(), value.parse().ok().filter(|seconds| *seconds != 0)?))
        };
        Self { has_runner: cluster.runs_prologs(), limits: EDGES.map(limit) }
    }
}

/// The status, and the warnings about it. It starts a worker, so no hold or watch should ask.
pub(crate) fn hook_status(
    parsed: Option<&ParsedConf>,
    limit: TimeLimit<'_>,
) -> (HookStatus, Vec<String>) {
    let Some((parsed, rules)) =
        parsed.and_then(|parsed| Some((parsed, parsed.hook_rules.as_ref()?)))
    else {
        return (judge::unknown("since no check has read Slurm's files"), Vec::new());
    };
    let task = FindHooks::of(&parsed.needs);
    match Worker::only_for::<FindHooks>().run(&task, limit) {
        Ok(found) => (judge::status(&found, rules), judge::warnings(&found, rules)),
        Err(no_answer) => (judge::unknown(&format!("since the search {no_answer}")), Vec::new()),
    }
}
