//! `rdma`: enough InfiniBand, Omni-Path, RoCE or EFA ports are active.

mod describe;
mod guess;
mod judge;
mod sysfs;
mod watch;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Automatic, Built, Kind, Look, Pace, Probe, Triggers, Verdict};
use crate::settings::{Settings, value};
use crate::slurm::Slurmd;
use crate::{net, text};
pub(super) use describe::describe;
pub(super) use sysfs::ReadPorts;
pub(super) use watch::AwaitChange;

pub(super) const KIND: Kind = Kind {
    name: "rdma",
    keys: &["ports", "device", "link_layer", "min_rate"],
    needs_one_of: &[],
    build,
    automatic: Automatic::Guessed(guess),
};

/// Between two looks while no port is watched.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A look with no more time than this is a last one, or nearly so, and must not linger.
const HURRIED: Duration = Duration::from_millis(600);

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
    /// What the next look watches before it reads all ports.
    sentinels: Vec<watch::Sentinel>,
    /// Those of the last reading.
    devices: Vec<String>,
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
    Ok(Box::new(Rdma::new(wanted, request, false)))
}

fn guess() -> Vec<Box<dyn Probe>> {
    let wanted =
        Wanted { ports: 1, device: None, link_layer: LinkLayer::InfiniBand, min_rate: None };
    let request = ReadPorts::new("/sys".into(), &wanted).with_all_cards();
    match sysfs::fabric_cards("/sys".as_ref()).is_empty() {
        true => Vec::new(),
        false => vec![Box::new(Rdma::new(wanted, request, true))],
    }
}

impl Probe for Rdma {
    fn pace(&self) -> Pace {
        // Each verdict says how long to rest.
        Pace::Local(Duration::from_millis(1))
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::NETWORK
    }

    fn look(&mut self, look: &mut Look<'_>) -> Verdict {
        let verdict = self.examine(look).unwrap_or_else(Verdict::waiting);
        let will_watch = !self.sentinels.is_empty() && look.limit.remaining() > HURRIED;
        Verdict { rest: if will_watch { Duration::ZERO } else { POLL_INTERVAL }, ..verdict }
    }
}

impl Rdma {
    fn new(wanted: Wanted, request: ReadPorts, is_guess: bool) -> Self {
        Self { wanted, request, is_guess, sentinels: Vec::new(), devices: Vec::new() }
    }

    fn examine(&mut self, look: &mut Look<'_>) -> Result<Verdict, String> {
        let stuck = |no_answer| {
            format!("/sys/class/infiniband {no_answer}; a card's firmware may be stuck")
        };
        let (sentinels, remaining) = (std::mem::take(&mut self.sentinels), look.limit.remaining());
        if !sentinels.is_empty() && remaining > HURRIED {
            let span = watch::MAX_SPAN.min(remaining / 4);
            let (folder, devices) = (self.request.devices_folder(), self.devices.clone());
            look.isolated(&AwaitChange { sentinels, folder, devices, span }).map_err(stuck)?;
        }
        let fabric = look.isolated(&self.request).map_err(stuck)?;
        self.request.remember(&fabric);
        // A device that has just appeared may not show its ports yet.
        let may_watch =
            std::mem::replace(&mut self.devices, fabric.devices.clone()) == fabric.devices;
        if self.is_guess {
            let verdict = guess::judge(&self.wanted, &fabric);
            if may_watch && !verdict.state.passes() && fabric.driverless_cards.is_empty() {
                self.sentinels = watch::inactive(&fabric);
            }
            return Ok(verdict);
        }
        let interfaces = match self.wanted.link_layer {
            LinkLayer::Ethernet => net::interfaces()
                .map_err(|error| format!("cannot list interfaces: {}", text::cause(&error)))?,
            LinkLayer::InfiniBand | LinkLayer::Efa => Vec::new(),
        };
        if may_watch {
            self.sentinels = watch::sentinels(&self.wanted, &fabric, &interfaces);
        }
        Ok(Verdict::ready_or_waiting(judge::judge(&self.wanted, &fabric, &interfaces)))
    }
}

#[cfg(test)]
mod tests;
