//! Name resolution that finds what slurmd would find.
//!
//! slurmd asks glibc. So glibc's rules decide which names and servers are tried (`resolv_conf`,
//! `search`), and hickory carries each single query (`transport`). Nothing is cached.

mod host;
mod lookup;
mod resolv_conf;
mod search;
mod transport;

pub(crate) use host::resolve_host;
pub use lookup::{DnsExchange, DnsReply, SrvLookup, SrvRecord};
pub(crate) use resolv_conf::ResolvConf;

use crate::sys::TimeLimit;
use crate::worker::Handler;

pub(crate) const TASKS: &[Handler] = &[Handler::of::<host::LookUpHost>()];

/// The files whose change can change the result of a lookup.
pub(crate) const FILES: [&str; 3] = [resolv_conf::PATH, "/etc/hosts", "/etc/nsswitch.conf"];

/// Makes one try, as one `res_nsearch` call would.
pub(crate) fn lookup_srv(name: &str, conf: &ResolvConf, limit: TimeLimit<'_>) -> SrvLookup {
    let transport = transport::Transport::new(limit);
    search::search(name, conf, &mut |query| transport.ask(query))
}

/// The same, for a slurmd whose release is not known yet.
pub(crate) fn lookup_srv_as_slurmd(
    name: &str,
    conf: &ResolvConf,
    forced_ndots: impl FnOnce() -> Option<usize>,
    limit: TimeLimit<'_>,
) -> SrvLookup {
    let transport = transport::Transport::new(limit);
    search::search_as_slurmd(name, conf, forced_ndots, &mut |query| transport.ask(query))
}

/// Takes a name such as `_slurmctld._tcp`, and refuses what could never resolve.
pub(crate) fn parse_srv_name(text: &str) -> Result<String, String> {
    let name = crate::net::parse_host(text).ok().filter(|name| !name.contains(':'));
    name.ok_or_else(|| "expected a DNS name such as \"_slurmctld._tcp\"".to_owned())
}

#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz(text: &str) {
    let conf = ResolvConf::parse(text, &resolv_conf::Environment::default());
    search::search("_s._tcp", &conf, &mut |_| Ok(DnsReply::ServFail.into())).summary();
    transport::drop_cut_records(&mut text.as_bytes().to_vec(), 32);
}
