//! `network`: an interface is usable, a route exists, a TCP port answers.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use glob::Pattern;

use crate::net::{self, AddressState, Endpoint, Family, Interface};
use crate::probe::{Built, Kind, Probe, ProbeContext, ProbeFactory, Retry, Triggers, Verdict};
use crate::settings::{Settings, TomlWriter, value};
use crate::slurm::Slurmd;
use crate::text;

pub(super) const KIND: Kind = Kind {
    keys: &["interface", "count", "family", "route_to", "connect"],
    subject_keys: &["interface", "route_to", "connect"],
    describe: Some(|toml, _, _| net::interfaces().map(|all| describe(toml, &all))),
    ..Kind::new("network", build)
};

/// IP over InfiniBand and over Slingshot. udev keeps these prefixes.
const FABRIC_INTERFACES: [&str; 2] = ["ib", "hsn"];

/// Only a fall-back: the kernel announces every change that matters here.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Listing an interface takes the kernel some microseconds, and a node may have thousands.
const POLL_INTERVAL_PER_INTERFACE: Duration = Duration::from_millis(5);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(10);

const FAMILIES: &[(&str, Family)] = &[
    ("any", Family::Any),
    ("ipv4", Family::V4),
    ("ipv6", Family::V6),
    ("inet", Family::V4),
    ("inet6", Family::V6),
    ("4", Family::V4),
    ("6", Family::V6),
];

/// Addresses reserved for documentation, which only a default route covers.
const BEYOND_THE_SITE: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(203, 0, 113, 254)),
    IpAddr::V6(Ipv6Addr::new(0x3fff, 0xfff, 0, 0, 0, 0, 0, 1)),
];

#[derive(Clone)]
struct Network {
    interface: Option<Pattern>,
    count: Option<usize>,
    family: Family,
    route_to: Option<Destination>,
    connect: Option<Endpoint>,
}

#[derive(Clone)]
enum Destination {
    Default,
    Address(IpAddr),
    Host(String),
}

fn build(settings: &Settings) -> Built {
    let family = settings.get("family", |text| value::choice(text, FAMILIES))?;
    let family = family.unwrap_or_default();
    let of_family = |host: &str| match host.parse() {
        Ok(ip) if !family.includes(ip) => {
            Err(format!("but family asks for an {}", family.address_noun()))
        }
        _ => Ok(()),
    };
    let route_to = settings.get("route_to", |text| {
        of_family(text)?;
        match text.parse() {
            Ok(ip) => Ok(Destination::Address(ip)),
            Err(_) if text.eq_ignore_ascii_case("default") => Ok(Destination::Default),
            Err(_) => net::parse_host(text).map(Destination::Host),
        }
    })?;
    let connect = settings.get("connect", |text| {
        let endpoint = Endpoint::parse(text)?;
        of_family(&endpoint.host).map(|()| endpoint)
    })?;
    Ok(ProbeFactory::cloning(Network {
        interface: settings.get("interface", value::pattern)?,
        count: settings.get("count", value::count)?,
        family,
        route_to,
        connect,
    }))
}

impl Probe for Network {
    fn retry(&self) -> Retry {
        if self.connect.is_some() || matches!(self.route_to, Some(Destination::Host(_))) {
            Retry::Backoff
        } else {
            Retry::Poll(POLL_INTERVAL)
        }
    }

    fn runs_at_job(&self) -> bool {
        self.retry() != Retry::Backoff
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        match self.retry() {
            Retry::Backoff => Triggers::name_resolution(),
            Retry::Poll(_) => Triggers::NETWORK,
        }
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let interfaces = match net::interfaces() {
            Ok(interfaces) => interfaces,
            Err(error) => {
                return Verdict::waiting(format!(
                    "cannot list interfaces: {}",
                    text::cause(&error)
                ));
            }
        };
        let mut verdict = Verdict::ready_or_waiting(self.examine(&interfaces, context));
        verdict.signs.carrier_changes = self.carrier_changes(&interfaces);
        let delay = POLL_INTERVAL_PER_INTERFACE * interfaces.len() as u32;
        match self.retry() {
            Retry::Poll(_) => Verdict { retry_delay: delay.min(MAX_POLL_INTERVAL), ..verdict },
            Retry::Backoff => verdict,
        }
    }
}

impl Network {
    /// Of the interfaces that the table names, unless it could do without one of them.
    fn carrier_changes(&self, all: &[Interface]) -> BTreeMap<String, u64> {
        let is_named = |interface: &&Interface| {
            interface.is_up
                && self.interface.as_ref().is_some_and(|pattern| pattern.matches(&interface.name))
        };
        let counter = |interface: &Interface| {
            Some((interface.name.clone(), interface.carrier_changes?.into()))
        };
        let counters: BTreeMap<_, _> = all.iter().filter(is_named).filter_map(counter).collect();
        if counters.len() <= self.count.unwrap_or(1) { counters } else { BTreeMap::new() }
    }

    /// Stops at the first condition that is not met, since it explains those after it.
    fn examine(
        &self,
        interfaces: &[Interface],
        context: &mut ProbeContext<'_>,
    ) -> Result<String, String> {
        let mut found = Vec::new();
        let is_bare = self.route_to.is_none() && self.connect.is_none();
        if self.interface.is_some() || self.count.is_some() || is_bare {
            let count = self.count.unwrap_or(1);
            found.push(judge_interfaces(interfaces, self.interface.as_ref(), count, self.family)?);
        }
        if let Some(destination) = &self.route_to {
            found.push(self.route(destination, interfaces, context)?);
        }
        if let Some(endpoint) = &self.connect {
            let addresses = self.resolve(&endpoint.host, endpoint.port, context)?;
            context
                .connect_to_any(&addresses)
                .map_err(|causes| format!("{endpoint} does not answer ({causes})"))?;
            found.push(format!("{endpoint} answers"));
        }
        Ok(found.join("; "))
    }

    fn route(
        &self,
        to: &Destination,
        interfaces: &[Interface],
        context: &mut ProbeContext<'_>,
    ) -> Result<String, String> {
        let (route, ips) = match to {
            Destination::Default => ("default route".to_owned(), BEYOND_THE_SITE.to_vec()),
            Destination::Address(ip) => (format!("route to {ip}"), vec![*ip]),
            Destination::Host(host) => {
                let addresses = self.resolve(host, 0, context)?;
                (format!("route to {host}"), addresses.iter().map(SocketAddr::ip).collect())
            }
        };
        let exits = ips
            .into_iter()
            .filter(|ip| self.family.includes(*ip))
            .filter_map(|ip| net::route_to(ip).ok())
            .filter_map(|index| interfaces.iter().find(|interface| interface.index == index));
        // The kernel keeps using a route whose link has lost its carrier.
        match exits.min_by_key(|exit| !exit.has_carrier) {
            Some(exit) if exit.has_carrier => Ok(format!("the {route} is over {}", exit.name)),
            Some(exit) => Err(format!("the {route} is over {}, which has no carrier", exit.name)),
            None => Err(format!("no {route}")),
        }
    }

    fn resolve(
        &self,
        host: &str,
        port: u16,
        context: &mut ProbeContext<'_>,
    ) -> Result<Vec<SocketAddr>, String> {
        let mut addresses = context.resolve_host(host, port)?;
        addresses.retain(|address| self.family.includes(address.ip()));
        if addresses.is_empty() {
            return Err(format!("{host} has no {}", self.family.address_noun()));
        }
        Ok(addresses)
    }
}

/// `count` of those that match must be usable. Without a pattern, all but loopback match.
fn judge_interfaces(
    all: &[Interface],
    pattern: Option<&Pattern>,
    count: usize,
    family: Family,
) -> Result<String, String> {
    let is_wanted = |interface: &&Interface| match pattern {
        Some(pattern) if !interface.is_loopback => pattern.matches(&interface.name),
        // Loopback is always ready, so only its own name selects it, never a wildcard.
        Some(pattern) => pattern.as_str() == interface.name,
        None => !interface.is_loopback,
    };
    let (mut usable, mut faults) = (Vec::new(), Vec::new());
    for interface in all.iter().filter(is_wanted) {
        match judge_interface(interface, family) {
            Ok(ip) => usable.push(format!("{} has {ip}", interface.name)),
            Err(fault) => faults.push(format!("{} {fault}", interface.name)),
        }
    }
    if let Some(enough) = usable.get(..count) {
        return Ok(text::abridged(enough, ", "));
    }
    let matching = usable.len() + faults.len();
    if matching > 0 {
        let tally = (count > 1).then(|| format!("{} of {count} interfaces usable", usable.len()));
        let too_few =
            (matching < count).then(|| format!("found only {matching} (is the driver loaded?)"));
        return Err(text::abridged(tally.into_iter().chain(too_few).chain(faults), "; "));
    }
    let present = text::abridged(all.iter().map(|interface| &interface.name), ", ");
    Err(match pattern {
        Some(pattern) => format!("no interface matches {pattern}; found {present}"),
        None => "no interface but loopback; is the driver loaded?".to_owned(),
    })
}

fn judge_interface(interface: &Interface, family: Family) -> Result<IpAddr, String> {
    if !interface.is_up {
        return Err("is down (has the network been configured?)".to_owned());
    }
    if !interface.has_carrier {
        return Err("has no carrier (is the cable in, and the switch up?)".to_owned());
    }
    let in_state = |state| {
        let mut addresses = interface.addresses.iter();
        addresses.find(|a| a.state == state && family.includes(a.ip)).map(|a| a.ip)
    };
    let noun = family.address_noun();
    interface.usable_address(family).ok_or_else(|| {
        if let Some(ip) = in_state(AddressState::Tentative) {
            format!("has {ip}, but it is still tentative")
        } else if let Some(ip) = in_state(AddressState::Duplicate) {
            format!("cannot use {ip}: it is a duplicate of another host's")
        } else if in_state(AddressState::LinkLocal).is_some() {
            format!("has carrier but no {noun} yet, other than a link-local one")
        } else {
            format!("has carrier but no {noun} yet (is DHCP answering?)")
        }
    })
}

/// The `network` checks of `nodegate init`.
fn describe(toml: &mut TomlWriter, all: &[Interface]) {
    for prefix in FABRIC_INTERFACES {
        let is_usable = |interface: &&Interface| judge_interface(interface, Family::Any).is_ok();
        let usable =
            all.iter().filter(|interface| interface.name.starts_with(prefix)).filter(is_usable);
        let names: Vec<_> = usable.map(|interface| &interface.name).collect();
        if !names.is_empty() {
            toml.paragraph();
            toml.comment(format_args!("With an address now: {}", text::abridged(&names, ", ")));
            toml.table(KIND.name);
            toml.text("interface", &format!("{prefix}*"));
            toml.number("count", names.len());
        }
    }
}
