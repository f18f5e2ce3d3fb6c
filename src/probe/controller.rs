//! `controller`: slurmd's source of configuration exists, and a controller answers there.

use std::net::SocketAddr;

use super::{Automatic, Built, Kind, Look, Pace, Probe, Triggers, Verdict};
use crate::dns::parse_srv_name;
use crate::net::Endpoint;
use crate::report::{Fault, State};
use crate::settings::Settings;
use crate::slurm::{ConfigSource, SRV_NAME, Slurmd, parse_servers};
use crate::text;

pub(crate) const KIND: Kind = Kind {
    name: "controller",
    keys: &["srv", "server"],
    needs_one_of: &[],
    build,
    automatic: Automatic::Stated(|| Box::new(Controller::AsSlurmd { is_implied: true })),
};

enum Controller {
    /// Whatever slurmd would use at the moment of each look.
    AsSlurmd {
        is_implied: bool,
    },
    Srv(String),
    Servers(Vec<Endpoint>),
}

fn build(settings: &Settings) -> Built {
    settings.at_most_one_of("srv", "server")?;
    let srv = settings.get("srv", parse_srv_name)?.map(Controller::Srv);
    let servers = settings.get("server", parse_servers)?.map(Controller::Servers);
    Ok(Box::new(srv.or(servers).unwrap_or(Controller::AsSlurmd { is_implied: false })))
}

impl Probe for Controller {
    fn pace(&self) -> Pace {
        Pace::Remote
    }

    fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        let mut triggers = Triggers::name_resolution();
        if let Self::AsSlurmd { .. } = self {
            match slurmd.config_source(|_| false) {
                ConfigSource::File(named) => triggers.files.push(named),
                _ => triggers.files.extend(slurmd.default_confs()),
            }
        }
        triggers
    }

    fn look(&mut self, look: &mut Look<'_>) -> Verdict {
        match self {
            Self::AsSlurmd { is_implied } => as_slurmd(*is_implied, look),
            Self::Srv(name) => through_srv(name, look),
            Self::Servers(servers) => any_answers(servers, look),
        }
    }
}

fn as_slurmd(is_implied: bool, look: &mut Look<'_>) -> Verdict {
    let source = match look.slurmd.current_source(look.worker, look.limit) {
        Ok(source) => source,
        Err(fault) => return fault.into(),
    };
    match source {
        ConfigSource::File(_) => local_file(is_implied, look).unwrap_or_else(Verdict::from),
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
                let message = format!("{}; there is no {confs} either", verdict.message);
                Verdict { rest: verdict.rest, ..Verdict::waiting(message) }
            }
            verdict => verdict,
        },
    }
}

/// A slurmd that has its own slurm.conf starts without a controller and registers later. So only a
/// configured check insists on one.
fn local_file(is_implied: bool, look: &mut Look<'_>) -> Result<Verdict, Fault> {
    let survey = look.read_slurm_files()?.survey;
    let (path, controllers) = (survey.slurm_conf.display(), survey.controllers.clone()?);
    if is_implied {
        return Ok(Verdict::ready(format!("slurmd's configuration is {path}")));
    }
    if controllers.is_empty() {
        return Err(Fault::waiting(format!("{path} has no SlurmctldHost")));
    }
    Ok(first_to_answer(&controllers, false, look))
}

fn through_srv(name: &str, look: &mut Look<'_>) -> Verdict {
    let lookup = look.lookup_srv(name);
    if let Some(fault) = lookup.too_large_for_slurmd() {
        return Verdict::failed(fault);
    }
    let Some(first) = lookup.records.first() else {
        return Verdict::of_lookup(&lookup);
    };
    // slurmd uses the first record's port for every host.
    let servers = lookup
        .records
        .iter()
        .map(|record| Endpoint { host: record.target.clone(), port: first.port });
    any_answers(&servers.collect::<Vec<_>>(), look).paced_for(&lookup)
}

fn any_answers(servers: &[Endpoint], look: &mut Look<'_>) -> Verdict {
    first_to_answer(servers, true, look)
}

fn first_to_answer(servers: &[Endpoint], to_fetch: bool, look: &mut Look<'_>) -> Verdict {
    let mut failures = Vec::new();
    for server in servers {
        match answers(server, to_fetch, look) {
            Ok(address) => return Verdict::ready(format!("{server} answers at {}", address.ip())),
            Err(failure) => failures.push(failure),
        }
    }
    // Sorted, so that a DNS server that shuffles equal records does not read as a change.
    failures.sort();
    Verdict::waiting(text::abridged(failures, "; "))
}

/// Tries the addresses that slurmd would: the first of each family, IPv4 before IPv6.
fn answers(server: &Endpoint, to_fetch: bool, look: &mut Look<'_>) -> Result<SocketAddr, String> {
    let found = look.resolve_host(&server.host, server.port)?;
    let v4 = found.iter().copied().find(SocketAddr::is_ipv4);
    let mut v6 = found.iter().copied().find(SocketAddr::is_ipv6);
    if to_fetch
        && v6.is_some()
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
