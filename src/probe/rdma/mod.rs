//! `rdma`: enough InfiniBand, Omni-Path, RoCE or EFA ports are active.

mod describe;
mod guess;
mod judge;
mod sysfs;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Automatic, Built, Kind, Look, Pace, Probe, Triggers, Verdict};
use crate::settings::{Settings, value};
use crate::slurm::Slurmd;
use crate::{net, text};
pub(super) use describe::describe;
pub(super) use sysfs::ReadPorts;

pub(super) const KIND: Kind = Kind {
    name: "rdma",
    keys: &["ports", "device", "link_layer", "min_rate"],
    needs_one_of: &[],
    build,
    automatic: Automatic::Guessed(guess),
};

/// Nothing announces that a port has become active, short of holding the device open, which
/// could block a driver restart. So this sets the lag.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The three proper names, then others that people use.
const LINK_LAYERS: &[(&str, LinkLayer)] = &[
    ("infiniband", LinkLayer::InfiniBand),
    ("ethernet", LinkLayer::Ethernet),
    ("efa", LinkLayer::Efa),
    ("ib", LinkLayer::InfiniBand),
    ("omni-path", LinkLayer::InfiniBand),
    ("omnipath", LinkLayer::InfiniBand),
    ("opa", LinkLayer::InfiniBand),
    ("roce", LinkLayer::Ethernet),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum LinkLayer {
    /// Omni-Path presents itself as this too.
    InfiniBand,
    Ethernet,
    Efa,
}

#[derive(Debug, Clone)]
struct Wanted {
    ports: usize,
    device: Option<glob::Pattern>,
    link_layer: LinkLayer,
    min_rate: Option<f64>,
}

struct Rdma {
    wanted: Wanted,
    request: ReadPorts,
    is_guess: bool,
}

fn build(settings: &Settings) -> Built {
    let link_layer = settings.get("link_layer", |text| value::choice(text, LINK_LAYERS))?;
    let wanted = Wanted {
        ports: settings.get("ports", value::count)?.unwrap_or(1),
        device: settings.get("device", value::pattern)?,
        link_layer: link_layer.unwrap_or(LinkLayer::InfiniBand),
        min_rate: settings.get("min_rate", value::rate)?.filter(|rate| *rate > 0.0),
    };
    let request = ReadPorts::new("/sys".into(), &wanted);
    Ok(Box::new(Rdma { wanted, request, is_guess: false }))
}

fn guess() -> Vec<Box<dyn Probe>> {
    let wanted =
        Wanted { ports: 1, device: None, link_layer: LinkLayer::InfiniBand, min_rate: None };
    let request = ReadPorts::new("/sys".into(), &wanted).with_all_cards();
    match sysfs::fabric_cards("/sys".as_ref()).is_empty() {
        true => Vec::new(),
        false => vec![Box::new(Rdma { wanted, request, is_guess: true })],
    }
}

impl Probe for Rdma {
    fn pace(&self) -> Pace {
        Pace::Local(POLL_INTERVAL)
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::NETWORK
    }

    fn look(&mut self, look: &mut Look<'_>) -> Verdict {
        self.examine(look).unwrap_or_else(Verdict::waiting)
    }
}

impl Rdma {
    fn examine(&mut self, look: &mut Look<'_>) -> Result<Verdict, String> {
        let fabric = look.isolated(&self.request).map_err(|no_answer| {
            format!("/sys/class/infiniband {no_answer}; a card's firmware may be stuck")
        })?;
        self.request.remember(&fabric);
        if self.is_guess {
            return Ok(guess::judge(&self.wanted, &fabric));
        }
        let interfaces = match self.wanted.link_layer {
            LinkLayer::Ethernet => net::interfaces()
                .map_err(|error| format!("cannot list interfaces: {}", text::cause(&error)))?,
            LinkLayer::InfiniBand | LinkLayer::Efa => Vec::new(),
        };
        Ok(Verdict::ready_or_waiting(judge::judge(&self.wanted, &fabric, &interfaces)))
    }
}

#[cfg(test)]
mod tests;
