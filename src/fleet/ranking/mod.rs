//! The nodes that nodegate has drained most often, from Slurm's accounting.

mod absence;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use absence::Absence;
use serde::Serialize;

use crate::error::Error;
use crate::report::Millis;
use crate::settings::value;
use crate::slurm::NodeEvent;
use crate::{sys, text};

/// What `nodegate fleet --since` shows.
///
/// ```no_run
/// use nodegate::Ranking;
///
/// for node in Ranking::read(Ranking::parse_period("28d")?)?.nodes {
///     println!("{}: {} drains", node.node, node.drains);
/// }
/// # Ok::<(), nodegate::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Ranking {
    /// How far back it looks.
    #[serde(rename = "period_ms", with = "Millis")]
    pub period: Duration,
    /// When that period began, as RFC 3339 in UTC.
    pub since: String,
    /// The sum for all nodes.
    pub drains: usize,
    /// The sum for all nodes.
    pub crashes: usize,
    /// The sum for all nodes.
    pub reboots: usize,
    /// Those with a drain or a crash: the most drains first, and then the longest out of service.
    pub nodes: Vec<RankedNode>,
}

/// What has happened to one node in the period.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RankedNode {
    /// Its name in Slurm.
    pub node: String,
    /// How many of nodegate's drains lasted into the period, or began in it.
    pub drains: usize,
    /// For how much of the period they kept it out of service.
    #[serde(rename = "out_of_service_ms", with = "Millis")]
    pub out_of_service: Duration,
    /// Whether the last of them still lasts.
    #[serde(rename = "drained")]
    pub is_drained: bool,
    /// How often it rebooted unexpectedly.
    pub crashes: usize,
    /// How often Slurm rebooted it under a reason of nodegate's.
    pub reboots: usize,
    /// Each check that was named, and in how many of the drains.
    pub checks: BTreeMap<String, usize>,
    /// That of the last drain, as one line of plain text. `None` without a drain.
    pub last_cause: Option<String>,
}

impl Ranking {
    /// Reads seconds, or a duration such as `12h` or `28d`.
    pub fn parse_period(period: &str) -> Result<Duration, Error> {
        value::long_duration(period).map_err(|problem| {
            Error::InvalidArgument(format!("the period is {}, {problem}", text::quoted(period)))
        })
    }

    /// Asks slurmdbd for the `period` that ends now. Any user may, unless events are private. A cluster
    /// without accounting gives an error, and no empty ranking.
    pub fn read(period: Duration) -> Result<Self, Error> {
        let now = Duration::from_secs(sys::wall_clock().as_secs());
        let period = Duration::from_secs(period.as_secs());
        let start = now.checked_sub(period).filter(|_| !period.is_zero()).ok_or_else(|| {
            Error::InvalidArgument("the period must be 1 s or more, and begin after 1970".into())
        })?;
        let events = super::with_scontrol("read Slurm's accounting", |scontrol| {
            scontrol.events_since(start)
        })?;
        Ok(Self::of(events, start, now))
    }

    /// One line of JSON, as `nodegate fleet --since PERIOD --json` prints it.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it has only string keys")
    }

    /// Both times are Unix time.
    pub(crate) fn of(mut events: Vec<NodeEvent>, start: Duration, now: Duration) -> Self {
        events.retain(|event| !event.node.is_empty());
        events.sort_by(|a, b| (&a.node, a.start).cmp(&(&b.node, b.start)));
        let nodes =
            events.chunk_by(|a, b| a.node == b.node).map(|of_node| ranked(of_node, start, now));
        let mut nodes = Vec::from_iter(nodes.filter(|node| node.drains + node.crashes > 0));
        nodes.sort_by_key(|node| Reverse((node.drains, node.out_of_service, node.crashes)));
        let sum = |count: fn(&RankedNode) -> usize| nodes.iter().map(count).sum();
        Self {
            period: now.saturating_sub(start),
            since: text::time(start),
            drains: sum(|node| node.drains),
            crashes: sum(|node| node.crashes),
            reboots: sum(|node| node.reboots),
            nodes,
        }
    }
}

/// From one node's events, in order.
fn ranked(events: &[NodeEvent], start: Duration, now: Duration) -> RankedNode {
    let mut node = RankedNode { node: text::one_line(&events[0].node), ..RankedNode::default() };
    for absence in Absence::all(events, start, now) {
        node.crashes += usize::from(absence.has_crashed);
        let Some(drain) = absence.drain else {
            continue;
        };
        node.drains += 1;
        node.out_of_service += drain.time;
        node.is_drained = drain.lasts;
        node.reboots += drain.reboots;
        node.last_cause = Some(drain.cause);
        for check in drain.checks {
            *node.checks.entry(check).or_default() += 1;
        }
    }
    node
}
