//! Our own reading of where slurmd would look for a controller, and whether one listens there.

use std::net::SocketAddr;

use crate::net::Endpoint;
use crate::probe::{ProbeContext, Verdict};
use crate::text;

pub(super) struct Reach {
    /// The address that accepts a connection, and the servers after it.
    pub(super) servers: Vec<Endpoint>,
    /// Its warnings name the servers before it.
    pub(super) verdict: Verdict,
}

impl From<Verdict> for Reach {
    fn from(verdict: Verdict) -> Self {
        Self { servers: Vec::new(), verdict }
    }
}

pub(super) fn through_srv(name: &str, context: &mut ProbeContext<'_>) -> Reach {
    let lookup = context.lookup_srv(name);
    if let Some(fault) = lookup.too_large_for_slurmd() {
        return Verdict::failed(fault).into();
    }
    let Some(first) = lookup.records.first() else {
        return Verdict::of_lookup(&lookup).into();
    };
    // slurmd uses the first record's port for every host.
    let servers = lookup
        .records
        .iter()
        .map(|record| Endpoint { host: record.target.clone(), port: first.port });
    let reach = first_to_answer(servers.collect(), true, context);
    Reach { verdict: reach.verdict.with_delay_for(&lookup), ..reach }
}

pub(super) fn first_to_answer(
    servers: Vec<Endpoint>,
    to_fetch: bool,
    context: &mut ProbeContext<'_>,
) -> Reach {
    let mut failures = Vec::new();
    for (index, server) in servers.iter().enumerate() {
        match answers(server, to_fetch, context) {
            Ok(address) => {
                let mut verdict = Verdict::ready(format!("{server} answers at {}", address.ip()));
                verdict.warnings = failures;
                let reached = Endpoint { host: address.ip().to_string(), port: server.port };
                let servers = [reached].into_iter().chain(servers[index + 1..].to_vec()).collect();
                return Reach { servers, verdict };
            }
            Err(failure) => failures.push(text::one_line(&failure)),
        }
    }
    // Sorted, so that a DNS server that shuffles equal records does not read as a change.
    failures.sort();
    Verdict::waiting(text::abridged(failures, "; ")).into()
}

/// Tries the addresses that slurmd would: the first of each family, IPv4 before IPv6.
fn answers(
    server: &Endpoint,
    to_fetch: bool,
    context: &mut ProbeContext<'_>,
) -> Result<SocketAddr, String> {
    let found = context.resolve_host(&server.host, server.port)?;
    let v4 = found.iter().copied().find(SocketAddr::is_ipv4);
    let mut v6 = found.iter().copied().find(SocketAddr::is_ipv6);
    if to_fetch
        && v6.is_some()
        && let Some(version) = context.slurm_version()
        && !version.fetches_over_ipv6()
    {
        if v4.is_none() {
            return Err(format!(
                "{} has no IPv4 address, and Slurm {version} cannot fetch its configuration over IPv6",
                server.host
            ));
        }
        v6 = None;
    }
    let addresses: Vec<_> = v4.into_iter().chain(v6).collect();
    context
        .connect_to_any(&addresses)
        .map_err(|causes| format!("no slurmctld answers at {server} ({causes})"))
}
