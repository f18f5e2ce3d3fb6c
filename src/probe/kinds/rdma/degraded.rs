//! Warnings for ports that fall short of their like, where no key says what is expected. Pure.

use std::collections::BTreeMap;

use super::Wanted;
use super::fabric::{Fabric, Link, Port, Status};
use crate::probe::pcie;
use crate::text;

pub(super) fn warnings(wanted: &Wanted, fabric: &Fabric) -> Vec<String> {
    let mut warnings = Vec::new();
    if !wanted.is_count_stated {
        warnings.extend(ports_without_link(fabric));
    }
    for (port, status) in fabric.selected().filter(|(_, status)| status.link == Link::Active) {
        let slow = slowness(status, fabric).filter(|_| wanted.min_rate.is_none());
        let narrow = pcie::warning(status.pcie, wanted.min_pcie_width);
        warnings.extend(
            [slow, narrow].into_iter().flatten().map(|warning| format!("{port} {warning}")),
        );
    }
    warnings
}

/// A line for each model of which some ports are active and others have no link.
pub(super) fn ports_without_link(fabric: &Fabric) -> Vec<String> {
    let mut models: BTreeMap<&str, Vec<(&Port, Link)>> = BTreeMap::new();
    for (port, status) in fabric.selected().filter(|(_, status)| status.link != Link::Disabled) {
        models.entry(&status.model).or_default().push((port, status.link));
    }
    let line = |ports: &Vec<(&Port, Link)>| {
        let down: Vec<_> =
            ports.iter().filter(|(_, link)| *link == Link::Down).map(|(port, _)| port).collect();
        let has_active = ports.iter().any(|(_, link)| *link == Link::Active);
        let (count, all) = (down.len(), ports.len());
        (has_active && count > 0).then(|| {
            format!("no link on {count} of {all} like cards: {}", text::abridged(down, ", "))
        })
    };
    models.values().filter_map(line).collect()
}

/// Says so if a port runs below the rate that is most common among its like.
pub(super) fn slowness(status: &Status, fabric: &Fabric) -> Option<String> {
    let like = fabric
        .selected()
        .filter(|(_, other)| other.model == status.model && other.link == Link::Active);
    let rates = like.filter_map(|(_, other)| other.rate);
    let count = |rate: &f64| rates.clone().filter(|other| other == rate).count();
    let usual = rates.clone().max_by(|a, b| count(a).cmp(&count(b)).then(a.total_cmp(b)))?;
    let rate = status.rate.filter(|rate| *rate < usual)?;
    Some(format!("runs at {rate} Gb/s, and like cards at {usual}"))
}
