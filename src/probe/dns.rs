//! `dns`: a name resolves.

use super::{Automatic, Built, Kind, Look, Pace, Probe, Triggers, Verdict};
use crate::dns::parse_srv_name;
use crate::net::parse_host;
use crate::settings::Settings;
use crate::slurm::{SRV_NAME, Slurmd};
use crate::text;

pub(super) const KIND: Kind = Kind {
    name: "dns",
    keys: &["srv", "host"],
    needs_one_of: &["srv", "host"],
    build,
    automatic: Automatic::Never,
};

enum Dns {
    Srv(String),
    Host(String),
}

fn build(settings: &Settings) -> Built {
    settings.at_most_one_of("srv", "host")?;
    let srv = settings.get("srv", parse_srv_name)?;
    Ok(Box::new(match settings.get("host", parse_host)? {
        Some(host) => Dns::Host(host),
        None => Dns::Srv(srv.unwrap_or_else(|| SRV_NAME.to_owned())),
    }))
}

impl Probe for Dns {
    fn pace(&self) -> Pace {
        Pace::Remote
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::name_resolution()
    }

    fn look(&mut self, look: &mut Look<'_>) -> Verdict {
        match self {
            Self::Srv(name) => Verdict::of_lookup(&look.lookup_srv(name)),
            Self::Host(host) => {
                Verdict::ready_or_waiting(look.resolve_host(host, 0).map(|found| {
                    // Sorted, so that round-robin DNS does not read as a change.
                    let ips: std::collections::BTreeSet<_> = found.iter().map(|a| a.ip()).collect();
                    format!("{host} is {}", text::abridged(ips, ", "))
                }))
            }
        }
    }
}
