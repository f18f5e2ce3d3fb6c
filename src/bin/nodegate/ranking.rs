//! The command `fleet --since`.

use std::cmp::Reverse;

use humantime::format_duration;
use nodegate::{Error, RankedNode, Ranking};

use crate::Exit;
use crate::reporter::Reporter;
use crate::validate::columns;

/// More would fill the screen. The JSON has all of them.
const MAX_NODES: usize = 50;
const MAX_CHECKS_CHARS: usize = 60;
const HEADINGS: [&str; 7] = ["NODE", "DRAINS", "OUT", "CRASHES", "REBOOTS", "CHECKS", "LAST CAUSE"];

pub(crate) fn ranking(period: &str, as_json: bool, reporter: &Reporter) -> Result<Exit, Error> {
    let ranking = Ranking::read(Ranking::parse_period(period)?)?;
    reporter.print(&if as_json { ranking.to_json() } else { table(&ranking) });
    Ok(Exit::Ready)
}

fn table(Ranking { since, drains, crashes, reboots, nodes, .. }: &Ranking) -> String {
    if nodes.is_empty() {
        return format!("Since {since}, Slurm's accounting has no drain by nodegate and no crash.");
    }
    let counted =
        |count: usize, one, many| format!("{count} {}", if count == 1 { one } else { many });
    let heading = format!(
        "Since {since}: {} by nodegate, {} and {}, on {}.",
        counted(*drains, "drain", "drains"),
        counted(*crashes, "crash", "crashes"),
        counted(*reboots, "reboot", "reboots"),
        counted(nodes.len(), "node", "nodes"),
    );
    let rows = nodes.iter().take(MAX_NODES).map(row);
    let rows = columns([HEADINGS.map(String::from).to_vec()].into_iter().chain(rows));
    let more = nodes.get(MAX_NODES).map(|_| "  ... (all nodes are in --json)".to_owned());
    Vec::from_iter([heading].into_iter().chain(rows).chain(more)).join("\n")
}

fn row(node: &RankedNode) -> Vec<String> {
    let mut checks = Vec::from_iter(&node.checks);
    checks.sort_by_key(|(_, count)| Reverse(**count));
    let checks = Vec::from_iter(checks.iter().map(|(name, count)| format!("{name} ({count})")));
    let lasts = if node.is_drained { " so far" } else { "" };
    vec![
        node.node.clone(),
        node.drains.to_string(),
        format!("{}{lasts}", format_duration(node.out_of_service)),
        node.crashes.to_string(),
        node.reboots.to_string(),
        console::truncate_str(&checks.join(", "), MAX_CHECKS_CHARS, "...").into_owned(),
        node.last_cause.clone().unwrap_or_default(),
    ]
}
