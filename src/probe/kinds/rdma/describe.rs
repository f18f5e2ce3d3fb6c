//! The `rdma` checks of `nodegate init`. They count ports and name none, so renames do not matter.

use std::io;

use super::sysfs::{Fabric, ReadPorts};
use super::{KIND, LINK_LAYERS, LinkLayer, Wanted, judge};
use crate::config::raw::TomlWriter;
use crate::net::{self, Interface};
use crate::sys::TimeLimit;
use crate::text;
use crate::worker::Worker;

pub(super) fn describe(
    toml: &mut TomlWriter,
    worker: &mut Worker,
    limit: TimeLimit<'_>,
) -> io::Result<()> {
    let interfaces = net::interfaces()?;
    for &(word, link_layer) in &LINK_LAYERS[..3] {
        let any = Wanted { ports: 1, device: None, link_layer, min_rate: None };
        let request = ReadPorts::new("/sys".into(), &any).with_rates();
        let fabric = (worker.run(&request, limit))
            .map_err(|no_answer| io::Error::other(format!("/sys/class/infiniband {no_answer}")))?;
        write_layer(toml, word, &any, &fabric, &interfaces);
    }
    Ok(())
}

fn write_layer(
    toml: &mut TomlWriter,
    word: &str,
    any: &Wanted,
    fabric: &Fabric,
    links: &[Interface],
) {
    let mut active = Vec::new();
    let mut left_out = Vec::new();
    for port in &fabric.ports {
        let Some(status) = &port.status else { continue };
        match judge::fault(any, status, links) {
            Some(fault) => left_out.push(format!("{port} {fault}")),
            None => active.push((port, status.rate.unwrap_or(0.0))),
        }
    }
    left_out.extend(fabric.idle_cards.iter().map(|card| format!("the card at {card} has no port")));

    // One table for each rate, which counts the faster ports too. A single table would let a slow
    // port stand in for a fast one.
    let mut rates: Vec<f64> = active.iter().map(|(_, rate)| *rate).collect();
    rates.sort_by(|a, b| b.total_cmp(a));
    rates.dedup();
    for &min_rate in &rates {
        let ports = active.iter().filter(|(_, rate)| *rate >= min_rate).map(|(port, _)| port);
        toml.paragraph();
        toml.comment(format_args!("Active now: {}", text::abridged(ports.clone(), ", ")));
        if fabric.needs_root {
            toml.comment("This count may include NVSwitch management ports; only root can tell.");
        }
        if any.link_layer == LinkLayer::Ethernet {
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
    }
    toml.left_out(left_out);
}
