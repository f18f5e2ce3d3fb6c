//! `controller`: slurmd's source of configuration exists, and a controller answers there.

use std::net::SocketAddr;
use std::path::Path;

use super::{Built, Kind, Look, Pace, Probe, Triggers, Verdict};
use crate::dns::parse_srv_name;
use crate::net::Endpoint;
use crate::report::State;
use crate::settings::Settings;
use crate::slurm::{ConfigSource, SRV_NAME, Slurmd, parse_servers};
use crate::text;

pub(crate) const KIND: Kind =
    Kind { name: "controller", keys: &["srv", "server"], needs_one_of: &[], build };

enum Controller {
    /// Whatever slurmd would use at the moment of each look.
    AsSlurmd,
    Srv(String),
    Servers(Vec<Endpoint>),
}

fn build(settings: &Settings) -> Built {
    settings.at_most_one_of("srv", "server")?;
    let srv = settings.get("srv", parse_srv_name)?.map(Controller::Srv);
    let servers = settings.get("server", parse_servers)?.map(Controller::Servers);
    Ok(Box::new(srv.or(servers).unwrap_or(Controller::AsSlurmd)))
}

impl Probe for Controller {
    fn pace(&self) -> Pace {
        Pace::Remote
    }

    fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        let mut triggers = Triggers::name_resolution();
        if let Self::AsSlurmd = self {
            match slurmd.config_source(|_| false) {
                ConfigSource::File(named) => triggers.files = vec![named],
                _ => triggers.files.extend(slurmd.default_confs()),
            }
        }
        triggers
    }

    fn look(&mut self, look: &mut Look<'_>) -> Verdict {
        match self {
            Self::AsSlurmd => as_slurmd(look),
            Self::Srv(name) => through_srv(name, look),
            Self::Servers(servers) => any_answers(servers, look),
        }
    }
}

fn as_slurmd(look: &mut Look<'_>) -> Verdict {
    match look.slurmd.config_source(Path::exists) {
        ConfigSource::File(path) => local_file(&path),
        ConfigSource::Servers(list) => match parse_servers(&list) {
            Ok(servers) => any_answers(&servers, look),
            Err(expected) => {
                Verdict::failed(format!("slurmd's config server is {list:?}, {expected}"))
            }
        },
        // A late slurm.conf looks just like a DNS fault, so both are named.
        ConfigSource::Srv => match through_srv(SRV_NAME, look) {
            verdict if verdict.state == State::Waiting => {
                let confs = look.slurmd.default_confs();
                let confs = text::abridged(confs.iter().map(|path| path.display()), " or ");
                Verdict::waiting(format!("{}; there is no {confs} either", verdict.message))
            }
            verdict => verdict,
        },
    }
}

fn local_file(path: &Path) -> Verdict {
    let shown = path.display();
    Verdict::ready_or_waiting(match path.metadata() {
        Ok(file) if file.len() == 0 => Err(format!("{shown} is empty")),
        Ok(_) => Ok(format!("slurmd's configuration is {shown}")),
        Err(error) => Err(format!("cannot read {shown}: {}", text::cause(&error))),
    })
}

fn through_srv(name: &str, look: &mut Look<'_>) -> Verdict {
    let lookup = look.lookup_srv(name);
    if let Some(fault) = lookup.too_large_for_slurmd() {
        return Verdict::failed(fault);
    }
    let Some(first) = lookup.records.first() else {
        return Verdict::waiting(lookup.summary());
    };
    // slurmd uses the first record's port for every host.
    let servers = lookup
        .records
        .iter()
        .map(|record| Endpoint { host: record.target.clone(), port: first.port });
    any_answers(&servers.collect::<Vec<_>>(), look)
}

fn any_answers(servers: &[Endpoint], look: &mut Look<'_>) -> Verdict {
    let mut failures = Vec::new();
    for server in servers {
        match answers(server, look) {
            Ok(address) => return Verdict::ready(format!("{server} answers at {}", address.ip())),
            Err(failure) => failures.push(failure),
        }
    }
    // Sorted, so that a DNS server that shuffles equal records does not read as a change.
    failures.sort();
    Verdict::waiting(text::abridged(failures, "; "))
}

/// Tries the addresses that slurmd would: the first of each family, IPv4 before IPv6.
fn answers(server: &Endpoint, look: &mut Look<'_>) -> Result<SocketAddr, String> {
    let found = look.resolve_host(&server.host, server.port)?;
    let v4 = found.iter().copied().find(SocketAddr::is_ipv4);
    let mut v6 = found.iter().copied().find(SocketAddr::is_ipv6);
    if v6.is_some()
        && let Some(release) = look.slurm_release()
        && !release.fetches_over_ipv6()
    {
        if v4.is_none() {
            return Err(format!(
                "{} has no IPv4 address, and Slurm {release} cannot fetch its configuration over IPv6",
                server.host
            ));
        }
        v6 = None;
    }
    let addresses: Vec<_> = v4.into_iter().chain(v6).collect();
    look.connect_to_any(&addresses)
        .map_err(|causes| format!("no slurmctld answers at {server} ({causes})"))
}
