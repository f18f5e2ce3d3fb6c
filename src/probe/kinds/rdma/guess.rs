//! The automatic check for a fabric card that is seen on PCI. Nothing says how many of its ports
//! are meant to be cabled, so it asks only for what any working node has.

use super::Wanted;
use super::judge::{self, PHYSICAL_DISABLED, PHYSICAL_RECOVERING, PHYSICAL_TRAINING};
use super::sysfs::{Fabric, Port, STATE_ACTIVE, STATE_ARMED, STATE_INIT, Status};
use crate::probe::Verdict;
use crate::text;

pub(super) fn judge(wanted: &Wanted, fabric: &Fabric) -> Verdict {
    let statuses = fabric.ports.iter().filter(|port| !port.is_virtual);
    let ports: Vec<(&Port, &Status)> =
        statuses.filter_map(|p| Some((p, p.status.as_ref()?))).collect();
    if !fabric.driverless_cards.is_empty() {
        let cards = text::abridged(&fabric.driverless_cards, ", ");
        return Verdict::waiting(format!(
            "a card is on PCI at {cards}: its driver is not loaded yet"
        ));
    }
    let is_coming_up = |status: &Status| {
        matches!(status.state, Some(STATE_INIT | STATE_ARMED))
            || matches!(status.physical_state, Some(PHYSICAL_TRAINING | PHYSICAL_RECOVERING))
    };
    let is_disabled = |status: &Status| status.physical_state == Some(PHYSICAL_DISABLED);
    let count =
        |has: &dyn Fn(&Status) -> bool| ports.iter().filter(|(_, status)| has(status)).count();
    if !fabric.ports.is_empty()
        && fabric.idle_cards.is_empty()
        && count(&is_disabled) == ports.len()
    {
        return Verdict::skipped("every port is disabled, or only manages NVSwitches");
    }
    let linked = count(&|status| status.state == Some(STATE_ACTIVE) || is_coming_up(status));
    let wanted = Wanted { ports: linked.max(1), ..wanted.clone() };
    // Ports without a link are worth naming only if no port has one.
    let matters = |port: &&Port| {
        !port.is_virtual
            && (linked == 0
                || port
                    .status
                    .as_ref()
                    .is_some_and(|s| s.state == Some(STATE_ACTIVE) || is_coming_up(s)))
    };
    let ports = fabric.ports.iter().filter(matters).cloned().collect();
    let relevant = Fabric { ports, idle_cards: fabric.idle_cards.clone(), ..Fabric::default() };
    Verdict::ready_or_waiting(judge::judge(&wanted, &relevant, &[]))
}
