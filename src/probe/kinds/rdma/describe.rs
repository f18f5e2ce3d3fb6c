//! The `rdma` checks of `nodegate init`. They count ports and name none, so renames do not matter.

use std::io;

use super::fabric::{Fabric, Guess, LAYERS, ReadPorts};
use super::verbs::pkey;
use super::{KIND, Wanted, degraded, judge};
use crate::net::{self, Interface};
use crate::probe::pcie;
use crate::settings::TomlWriter;
use crate::sys::TimeLimit;
use crate::text;
use crate::worker::Worker;

pub(super) fn describe(
    toml: &mut TomlWriter,
    worker: &mut Worker,
    limit: TimeLimit<'_>,
) -> io::Result<()> {
    let interfaces = net::interfaces()?;
    for layer in LAYERS {
        let any = Wanted::any_port(layer);
        let request = ReadPorts { lists_pkeys: true, ..ReadPorts::new("/".as_ref(), &any) };
        let fabric = (worker.run(&request, limit))
            .map_err(|no_answer| io::Error::other(format!("/sys/{} {no_answer}", layer.devices)))?;
        write_layer(toml, &any, &fabric, &interfaces);
    }
    Ok(())
}

fn write_layer(toml: &mut TomlWriter, any: &Wanted, fabric: &Fabric, links: &[Interface]) {
    let (word, is_incidental) = (any.layer.name(), any.layer.guess == Guess::Nothing);
    let (mut active, mut left_out, mut odd) =
        (Vec::new(), Vec::new(), degraded::ports_without_link(fabric));
    for (port, status) in fabric.selected() {
        let shortfall = degraded::slowness(status, fabric).or(pcie::warning(status.pcie, None));
        match (judge::fault(any, status, links), shortfall) {
            (Some(fault), _) => left_out.push(format!("{port} {fault}")),
            (None, Some(shortfall)) => odd.push(format!("{port} {shortfall}, and is not counted")),
            (None, None) => active.push((port, status, status.rate.unwrap_or(0.0))),
        }
    }
    let idle = fabric.idle_cards.iter().filter(|_| !is_incidental);
    left_out.extend(idle.map(|card| format!("the card at {}: {}", card.address, card.cause)));
    if !odd.is_empty() {
        toml.paragraph();
        odd.iter().for_each(|line| toml.degraded(line));
    }

    // One table for each rate, which counts the faster ports too. A single table would let a slow
    // port stand in for a fast one.
    let mut rates: Vec<f64> = active.iter().map(|(.., rate)| *rate).collect();
    rates.sort_by(|a, b| b.total_cmp(a));
    rates.dedup();
    for &min_rate in &rates {
        let counted = active.iter().filter(|(.., rate)| *rate >= min_rate);
        let ports = counted.clone().map(|(port, ..)| *port);
        let statuses = counted.map(|(_, status, _)| *status);
        toml.paragraph();
        toml.comment(format_args!("Active now: {}", text::abridged(ports.clone(), ", ")));
        if fabric.needs_root {
            toml.comment("This count may include NVSwitch management ports; only root can tell.");
        }
        if is_incidental {
            toml.comment("Many Ethernet cards offer RDMA. Remove this table if no job uses it.");
        }
        toml.table(KIND.name);
        if rates.len() > 1 {
            toml.text("name", &format!("{word}-{min_rate}"));
        }
        toml.text("link_layer", word);
        toml.number("ports", ports.count());
        if min_rate > 0.0 {
            toml.number("min_rate", min_rate);
        }
        if let Some(width) = pcie::usual_width(statuses.clone().map(|status| status.pcie)) {
            toml.number("min_pcie_width", width);
        }
        let mut keys = statuses.clone().take(1).flat_map(|status| &status.pkeys);
        let all_have = |key: u16| {
            statuses
                .clone()
                .all(|status| status.pkeys.iter().any(|other| pkey::are_same(key, *other)))
        };
        if let Some(key) = keys.find(|key| !pkey::are_same(**key, pkey::DEFAULT) && all_have(**key))
        {
            toml.comment("Only if jobs use this partition:");
            toml.suggest("pkey", format!("{key:#06x}"));
        }
    }
    toml.left_out(left_out);
}
