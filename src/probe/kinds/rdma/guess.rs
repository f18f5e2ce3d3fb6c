//! What the cards of a fabric suggest. Nothing says how many of their ports are meant to be cabled, so
//! it asks only for what any working node has.

use super::fabric::{Fabric, Guess, Link, Port, Status};
use super::{Wanted, judge, verbs};
use crate::probe::Verdict;
use crate::text;

pub(super) fn judge(wanted: &Wanted, fabric: &Fabric) -> Verdict {
    let count = |links: &[Link]| {
        fabric.selected().filter(|(_, status)| links.contains(&status.link)).count()
    };
    if wanted.layer.guess == Guess::Nothing {
        return match count(&[Link::Active]) {
            0 => Verdict::unlisted(),
            active => {
                Verdict::ready(format!("{} active", text::counted(active, &judge::noun(wanted))))
            }
        };
    }
    if let Some(cards) = judge::idle_cards(fabric) {
        return Verdict::waiting(cards);
    }
    // A ConnectX-3 shows that only once it has its driver.
    if fabric.ports.is_empty() && fabric.card_count == 0 {
        return Verdict::skipped(format!("no card is set up for {}", wanted.layer.label));
    }
    let all = fabric.selected().count();
    if !fabric.ports.is_empty() && count(&[Link::Disabled]) == all {
        return Verdict::skipped("every port is disabled, or only manages NVSwitches");
    }
    let linked = count(&[Link::Active, Link::ComingUp]);
    let has_ethernet = |device: &String| {
        let ethernet = Some(verbs::ETHERNET.label);
        fabric.ports.iter().any(|port| port.device == *device && port.layer.as_deref() == ethernet)
    };
    // A ConnectX-3 shows any port without a cable as InfiniBand.
    let mut devices = fabric.selected().map(|(port, _)| &port.device);
    if all > 0 && linked + fabric.card_count == 0 && devices.all(has_ethernet) {
        return Verdict::skipped("the card is used for Ethernet, and its other port has no link");
    }
    let ports = match wanted.layer.guess {
        Guess::EveryCard => all.max(fabric.card_count),
        Guess::LinkedPorts | Guess::Nothing => linked,
    };
    // Ports without a link are worth naming only if they are needed.
    let matters = |port: &&Port| {
        let has_link = port.status.as_ref().is_some_and(Status::has_link);
        !port.is_virtual && (has_link || ports.max(1) > linked)
    };
    let relevant = Fabric {
        ports: fabric.ports.iter().filter(matters).cloned().collect(),
        ..Fabric::default()
    };
    Verdict::ready_or_waiting(judge::judge(
        &Wanted { ports: ports.max(1), ..wanted.clone() },
        &relevant,
        &[],
    ))
}
