//! `dns`: a name resolves.

use crate::dns::parse_srv_name;
use crate::net::parse_host;
use crate::probe::{Built, Kind, Probe, ProbeContext, ProbeFactory, Retry, Triggers, Verdict};
use crate::settings::Settings;
use crate::slurm::{SRV_NAME, Slurmd};
use crate::text;

pub(crate) const KIND: Kind = Kind {
    keys: &["srv", "host"],
    needs_one_of: &["srv", "host"],
    is_shared: true,
    ..Kind::new("dns", build)
};

#[derive(Clone)]
enum Dns {
    Srv(String),
    Host(String),
}

fn build(settings: &Settings) -> Built {
    settings.at_most_one_of("srv", "host")?;
    let srv = settings.get("srv", parse_srv_name)?;
    Ok(ProbeFactory::cloning(match settings.get("host", parse_host)? {
        Some(host) => Dns::Host(host),
        None => Dns::Srv(srv.unwrap_or_else(|| SRV_NAME.to_owned())),
    }))
}

impl Probe for Dns {
    fn retry(&self) -> Retry {
        Retry::Backoff
    }

    fn runs_at_job(&self) -> bool {
        false
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::name_resolution()
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        match self {
            Self::Srv(name) => Verdict::of_lookup(&context.lookup_srv(name)),
            Self::Host(host) => {
                Verdict::ready_or_waiting(context.resolve_host(host, 0).map(|found| {
                    // Sorted, so that round-robin DNS does not read as a change.
                    let ips: std::collections::BTreeSet<_> = found.iter().map(|a| a.ip()).collect();
                    format!("{host} is {}", text::abridged(ips, ", "))
                }))
            }
        }
    }
}
