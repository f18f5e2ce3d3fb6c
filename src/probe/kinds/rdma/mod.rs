//! `rdma`: enough ports of a fabric can carry jobs. Each fabric has a folder, listed in `fabric.rs`.

mod degraded;
mod describe;
mod expected;
mod fabric;
mod guess;
mod in_use;
mod judge;
mod slingshot;
mod verbs;
mod watch;

use std::path::Path;
use std::time::{Duration, Instant};

use fabric::{Fabric, Guess, LAYERS, Layer, ReadPorts};
pub(super) use in_use::devices_in_use;
use watch::{AwaitChange, HasChanged};

use crate::look::{self, Baseline, CheckId, Need};
use crate::net::Interface;
use crate::probe::{
    Automatic, Built, Clues, Kind, Probe, ProbeContext, ProbeFactory, Retry, Triggers, Verdict,
    pcie,
};
use crate::settings::{Settings, value};
use crate::slurm::Slurmd;
use crate::sys::{pci, sysfs};
use crate::worker::{Handler, NoAnswer};
use crate::{net, text};

pub(crate) const KIND: Kind = Kind {
    keys: &["ports", "device", "link_layer", "min_rate", "min_pcie_width", "pkey"],
    automatic: &[Automatic::Guessed(guess)],
    tasks: &[Handler::of::<ReadPorts>(), Handler::of::<AwaitChange>(), Handler::of::<HasChanged>()],
    describe: Some(describe::describe),
    is_remembered: |_| true,
    is_hardware: |_| true,
    ..Kind::new("rdma", build)
};

/// Between two looks while no port is watched.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A search of a port's P_Keys costs its firmware over a hundred calls.
const POLL_INTERVAL_FOR_PKEY: Duration = Duration::from_secs(2);
/// A look with no more time than this is a last one, or nearly so, and must not linger.
const SHORT_LIMIT: Duration = Duration::from_millis(600);

#[derive(Debug, Clone)]
struct Wanted {
    layer: &'static Layer,
    /// The least. More may be expected unless it is stated.
    ports: usize,
    is_count_stated: bool,
    device: Option<glob::Pattern>,
    min_rate: Option<f64>,
    min_pcie_width: Option<u8>,
    pkey: Option<u16>,
}

impl Wanted {
    fn any_port(layer: &'static Layer) -> Self {
        Self {
            layer,
            ports: 1,
            is_count_stated: false,
            device: None,
            min_rate: None,
            min_pcie_width: None,
            pkey: None,
        }
    }

    /// A machine may have a card that it does not use, so no port is required from the start.
    fn automatic(layer: &'static Layer) -> Self {
        Self { ports: 0, ..Self::any_port(layer) }
    }

    fn is_automatic(&self) -> bool {
        self.ports == 0
    }

    /// A link that has been trained anew may be slower, and in the same state.
    fn goes_by_state(&self) -> bool {
        !self.layer.fails_silently
            && self.min_rate.is_none()
            && self.min_pcie_width.is_none()
            && self.pkey.is_none()
    }

    fn subject(&self) -> String {
        let device = self.device.as_ref().map(|pattern| format!(":{pattern}"));
        self.layer.name().to_owned() + &device.unwrap_or_default()
    }

    fn id(&self) -> CheckId {
        CheckId::new(KIND.name, &self.subject())
    }
}

struct Rdma {
    wanted: Wanted,
    request: ReadPorts,
    /// What the next look watches before it reads all ports.
    watched_ports: Vec<watch::WatchedPort>,
    /// Those of the last reading.
    devices: Vec<String>,
    /// The last reading and its time, while it may stand.
    reading: Option<(Fabric, Instant)>,
}

fn build(settings: &Settings) -> Built {
    let names = LAYERS.iter().flat_map(|layer| layer.names.iter().map(|name| (*name, *layer)));
    let layer = settings.get("link_layer", |text| value::choice(text, &Vec::from_iter(names)))?;
    let layer = layer.unwrap_or(LAYERS[0]);
    let ports = settings.get("ports", value::count)?;
    let pkey = settings.get("pkey", |text| match layer.name() == verbs::INFINIBAND.name() {
        true => verbs::pkey::parse(text),
        false => Err(format!("but only InfiniBand has P_Keys, and link_layer is {}", layer.name())),
    })?;
    let wanted = Wanted {
        layer,
        ports: ports.unwrap_or(1),
        is_count_stated: ports.is_some(),
        device: settings.get("device", value::pattern)?,
        min_rate: settings.get("min_rate", value::rate)?.filter(|rate| *rate > 0.0),
        min_pcie_width: settings.get("min_pcie_width", pcie::parse_width)?,
        pkey,
    };
    Ok(ProbeFactory::new(move || Rdma::new(wanted.clone())))
}

fn guess(clues: &Clues<'_>) -> Vec<Box<dyn Probe>> {
    let is_seen = |layer: &&'static Layer| {
        let devices = || sysfs::entries(&Path::new(pci::SYSFS).join(layer.devices));
        (layer.guess != Guess::Nothing && layer.cards(clues.functions).next().is_some())
            || look::has_worked(clues.baseline, &Wanted::automatic(layer).id())
            || devices().iter().any(|(_, device)| (layer.has_port)(device))
    };
    let seen = LAYERS.into_iter().filter(is_seen);
    seen.map(|layer| Box::new(Rdma::new(Wanted::automatic(layer))) as _).collect()
}

impl Probe for Rdma {
    fn retry(&self) -> Retry {
        // Each verdict gives its own delay.
        Retry::Poll(Duration::from_millis(1))
    }

    fn subject(&self) -> String {
        self.wanted.subject()
    }

    fn need(&self, baseline: &Baseline) -> Need {
        match baseline.get(&self.wanted.id()).map_or(0, Vec::len) {
            _ if self.wanted.is_count_stated => Need::Stated,
            0 if self.wanted.is_automatic() => Need::Guessed,
            0 => Need::Stated,
            count => Need::Expected(self.wanted.id(), count),
        }
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::NETWORK
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let need = self.need(context.baseline);
        let verdict = self.examine(context).unwrap_or_else(|cause| match self.wanted.layer.guess {
            Guess::Nothing if need == Need::Guessed => {
                Verdict::skipped("not verified").with_warning(cause)
            }
            _ => Verdict::waiting(cause).needed_as(need),
        });
        let retry_delay =
            match self.watched_ports.is_empty() || context.limit.remaining() <= SHORT_LIMIT {
                false => Duration::ZERO,
                true if self.wanted.pkey.is_some() && !self.devices.is_empty() => {
                    POLL_INTERVAL_FOR_PKEY
                }
                true => POLL_INTERVAL,
            };
        Verdict { retry_delay, ..verdict }
    }
}

impl Rdma {
    fn new(wanted: Wanted) -> Self {
        let request = ReadPorts::new("/".as_ref(), &wanted);
        Self { wanted, request, watched_ports: Vec::new(), devices: Vec::new(), reading: None }
    }

    fn examine(&mut self, context: &mut ProbeContext<'_>) -> Result<Verdict, String> {
        let folder = self.request.devices_folder();
        let stuck = |no_answer| stuck(&folder, &no_answer);
        let (watched_ports, remaining) =
            (std::mem::take(&mut self.watched_ports), context.limit.remaining());
        if !watched_ports.is_empty() && remaining > SHORT_LIMIT {
            let span = watch::MAX_SPAN.min(remaining / 4);
            let (folder, devices) = (folder.clone(), self.devices.clone());
            let change = HasChanged { ports: watched_ports, folder, devices };
            context.run_in_worker(&AwaitChange { change, span }).map_err(stuck)?;
        }
        let (fabric, read_at) = self.read_if_changed(context).map_err(stuck)?;
        // A device that has just appeared may not show its ports yet.
        let may_watch =
            std::mem::replace(&mut self.devices, fabric.devices.clone()) == fabric.devices;
        let known = context.worked(&self.wanted.id()).unwrap_or_default();
        let interfaces = interfaces_for(&fabric)?;
        let (mut verdict, watched_ports) = self.judge(known, &fabric, &interfaces);
        let faults =
            fabric.selected().map(|(_, status)| judge::fault(&self.wanted, status, &interfaces));
        verdict.working_parts = faults.filter(Option::is_none).count();
        verdict.signs.carrier_changes = in_use::carrier_changes(&self.wanted, &verdict, &fabric);
        if !verdict.state.passes() && may_watch && context.max_age.is_zero() {
            self.watched_ports = watched_ports;
        }
        let verdict = match verdict.state.passes() {
            true => degraded::warnings(&self.wanted, &fabric)
                .into_iter()
                .fold(verdict, Verdict::with_warning),
            false => verdict,
        };
        // The cure of a fault need not show in a port's state.
        if verdict.state.passes() || verdict.need == Some(Need::Guessed) {
            self.reading = Some((fabric, read_at));
        }
        Ok(verdict)
    }

    /// Reads one file of each port, and all else only if one of those has changed, or seldom.
    fn read_if_changed(
        &mut self,
        context: &mut ProbeContext<'_>,
    ) -> Result<(Fabric, Instant), NoAnswer> {
        let needs_all = context.is_for_job && !self.wanted.goes_by_state();
        let may_stand = |at: &Instant| !needs_all && at.elapsed() < context.max_age;
        if let Some((fabric, read_at)) = self.reading.take().filter(|(_, at)| may_stand(at)) {
            let ports = fabric.selected().map(|(_, status)| status.state.clone()).collect();
            let (folder, devices) = (self.request.devices_folder(), fabric.devices.clone());
            if !context.run_in_worker(&HasChanged { ports, folder, devices })? {
                return Ok((fabric, read_at));
            }
        }
        let fabric = context.run_in_worker(&self.request)?;
        self.request.memory.clone_from(&fabric.memory);
        Ok((fabric, Instant::now()))
    }

    /// With the ports of which one must change before the verdict can.
    fn judge(
        &self,
        known: &[String],
        fabric: &Fabric,
        interfaces: &[Interface],
    ) -> (Verdict, Vec<watch::WatchedPort>) {
        let wanted = &self.wanted;
        match wanted.is_count_stated {
            true => (
                judge::verdict(wanted, fabric, interfaces),
                watch::watched_ports(wanted, fabric, interfaces),
            ),
            false => {
                (expected::judge(wanted, known, fabric, interfaces), watch::without_count(fabric))
            }
        }
    }
}

fn stuck(folder: &Path, no_answer: &NoAnswer) -> String {
    format!("{} {no_answer}; a card's firmware may be stuck", folder.display())
}

fn interfaces_for(fabric: &Fabric) -> Result<Vec<Interface>, String> {
    match fabric.selected().any(|(_, status)| status.needs_address) {
        true => net::interfaces()
            .map_err(|error| format!("cannot list interfaces: {}", text::cause(&error))),
        false => Ok(Vec::new()),
    }
}

#[cfg(any(test, fuzzing))]
pub(super) fn fuzz(text: &str) {
    slingshot::fuzz(text);
    let _ = verbs::pkey::parse(text);
}

#[cfg(test)]
mod tests;
