//! How many ports are expected where no key says: each that has a link, and as many as ever had one
//! together. Pure.

use super::fabric::{Fabric, Guess, Link, Port, Status};
use super::{Wanted, guess, judge};
use crate::look::Need;
use crate::net::Interface;
use crate::probe::Verdict;

/// The ports that show that they are meant to work.
fn in_use(wanted: &Wanted, fabric: &Fabric, interfaces: &[Interface]) -> Vec<String> {
    let is_in_use = |status: &Status| match wanted.layer.guess {
        // A container sees its host's active ports, though it may not be given their device files.
        Guess::LinkedPorts if status.link == Link::Active && wanted.is_automatic() => {
            status.fault.is_none()
        }
        Guess::LinkedPorts => status.has_link(),
        Guess::EveryCard | Guess::Nothing => {
            judge::fault(&Wanted::any_port(wanted.layer), status, interfaces).is_none()
        }
    };
    fabric
        .selected()
        .filter(|(_, status)| is_in_use(status))
        .map(|(port, _)| port.to_string())
        .collect()
}

/// `known` is the baseline. It goes by their number, since udev may have renamed them.
pub(super) fn judge(
    wanted: &Wanted,
    known: &[String],
    fabric: &Fabric,
    interfaces: &[Interface],
) -> Verdict {
    let in_use = in_use(wanted, fabric, interfaces);
    let expected = if in_use.len() >= known.len() { &in_use } else { known };
    let is_among = |names: &[String], port: &Port| names.contains(&port.to_string());
    let is_each_found =
        expected.iter().all(|name| fabric.ports.iter().any(|port| port.to_string() == *name));
    let is_any_found = fabric.ports.iter().any(|port| is_among(expected, port));
    // A port that was never cabled is not the cause.
    let matters =
        |port: &&Port| !is_any_found || is_among(expected, port) || is_among(&in_use, port);
    let relevant = Fabric {
        ports: fabric.ports.iter().filter(matters).cloned().collect(),
        idle_cards: if is_each_found && is_any_found {
            Vec::new()
        } else {
            fabric.idle_cards.clone()
        },
        needs_root: fabric.needs_root,
        ..Fabric::default()
    };
    let required = Wanted { ports: expected.len().max(wanted.ports), ..wanted.clone() };
    let verdict = judge::verdict(&required, &relevant, interfaces);
    let need = match expected.len() {
        0 if wanted.ports == 0 => Need::Guessed,
        0 => Need::Stated,
        count => Need::Expected(wanted.id(), count),
    };
    let guessed = guess::judge(&Wanted::any_port(wanted.layer), fabric);
    let verdict = match verdict.state.passes() {
        true if need == Need::Guessed => guessed.needed_as(need),
        true if !guessed.state.passes() && wanted.device.is_none() => {
            guessed.needed_as(Need::Guessed)
        }
        _ => verdict.needed_as(need),
    };
    verdict.having_worked(wanted.id(), expected.to_vec())
}
