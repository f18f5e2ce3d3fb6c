//! `rdma`: enough InfiniBand, Omni-Path, RoCE or EFA ports are active.

mod describe;
mod guess;
mod judge;
mod sysfs;
mod watch;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sysfs::ReadPorts;
use watch::AwaitChange;

use crate::config::raw::{Settings, value};
use crate::probe::{
    Automatic, Built, Kind, Probe, ProbeContext, ProbeFactory, Retry, Triggers, Verdict,
};
use crate::slurm::Slurmd;
use crate::worker::Handler;
use crate::{net, text};

pub(super) const KIND: Kind = Kind {
    keys: &["ports", "device", "link_layer", "min_rate"],
    automatic: Automatic::Guessed(guess),
    tasks: &[Handler::of::<ReadPorts>(), Handler::of::<AwaitChange>()],
    describe: Some(describe::describe),
    ..Kind::new("rdma", build)
};

/// Between two looks while no port is watched.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A look with no more time than this is a last one, or nearly so, and must not linger.
const SHORT_LIMIT: Duration = Duration::from_millis(600);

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
    watched_ports: Vec<watch::WatchedPort>,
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
    Ok(ProbeFactory::new(move || {
        Rdma::new(wanted.clone(), ReadPorts::new("/sys".into(), &wanted), false)
    }))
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
    fn retry(&self) -> Retry {
        // Each verdict gives its own delay.
        Retry::Poll(Duration::from_millis(1))
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::NETWORK
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let verdict = self.examine(context).unwrap_or_else(Verdict::waiting);
        let will_watch = !self.watched_ports.is_empty() && context.limit.remaining() > SHORT_LIMIT;
        Verdict { retry_delay: if will_watch { Duration::ZERO } else { POLL_INTERVAL }, ..verdict }
    }
}

impl Rdma {
    fn new(wanted: Wanted, request: ReadPorts, is_guess: bool) -> Self {
        Self { wanted, request, is_guess, watched_ports: Vec::new(), devices: Vec::new() }
    }

    fn examine(&mut self, context: &mut ProbeContext<'_>) -> Result<Verdict, String> {
        let stuck = |no_answer| {
            format!("/sys/class/infiniband {no_answer}; a card's firmware may be stuck")
        };
        let (watched_ports, remaining) =
            (std::mem::take(&mut self.watched_ports), context.limit.remaining());
        if !watched_ports.is_empty() && remaining > SHORT_LIMIT {
            let span = watch::MAX_SPAN.min(remaining / 4);
            let (folder, devices) = (self.request.devices_folder(), self.devices.clone());
            context
                .run_in_worker(&AwaitChange { watched_ports, folder, devices, span })
                .map_err(stuck)?;
        }
        let fabric = context.run_in_worker(&self.request).map_err(stuck)?;
        self.request.remember(&fabric);
        // A device that has just appeared may not show its ports yet.
        let may_watch =
            std::mem::replace(&mut self.devices, fabric.devices.clone()) == fabric.devices;
        if self.is_guess {
            let verdict = guess::judge(&self.wanted, &fabric);
            if may_watch && !verdict.state.passes() && fabric.driverless_cards.is_empty() {
                self.watched_ports = watch::inactive(&fabric);
            }
            return Ok(verdict);
        }
        let interfaces = match self.wanted.link_layer {
            LinkLayer::Ethernet => net::interfaces()
                .map_err(|error| format!("cannot list interfaces: {}", text::cause(&error)))?,
            LinkLayer::InfiniBand | LinkLayer::Efa => Vec::new(),
        };
        if may_watch {
            self.watched_ports = watch::watched_ports(&self.wanted, &fabric, &interfaces);
        }
        Ok(Verdict::ready_or_waiting(judge::judge(&self.wanted, &fabric, &interfaces)))
    }
}

#[cfg(test)]
mod tests;
