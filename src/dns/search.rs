//! The order in which glibc's `res_nsearch` tries names and servers, and when it gives up.

use std::net::SocketAddr;
use std::time::Duration;

use hickory_resolver::proto::rr::Name;

use super::{DnsExchange, DnsReply, ResolvConf, SrvLookup, SrvRecord};
use crate::sys::Stopped;
use crate::text;

/// One name, for one server.
pub(super) struct Query<'a> {
    pub(super) name: &'a Name,
    pub(super) server: SocketAddr,
    pub(super) tcp: bool,
    pub(super) timeout: Duration,
}

pub(super) struct Answer {
    pub(super) reply: DnsReply,
    pub(super) records: Vec<SrvRecord>,
    pub(super) bytes: usize,
}

impl From<DnsReply> for Answer {
    fn from(reply: DnsReply) -> Self {
        Self { reply, records: Vec::new(), bytes: 0 }
    }
}

type Ask<'a> = &'a mut dyn FnMut(&Query<'_>) -> Result<Answer, Stopped>;

/// What the replies for one name mean for the names after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Then {
    Finish,
    NextName,
    /// Skip the remaining search domains, but still try the name as it is.
    LeaveSearchList,
    /// No server could be reached at all.
    GiveUp,
}

pub(super) fn search(name: &str, conf: &ResolvConf, ask: Ask<'_>) -> SrvLookup {
    let lookup =
        SrvLookup { name: name.to_owned(), notes: conf.notes.clone(), ..SrvLookup::default() };
    let mut search = Search { conf, ask, lookup };
    search.try_names(name);
    let mut lookup = search.lookup;
    // Of records with equal priority, slurmd takes the last first.
    lookup.records.reverse();
    lookup.records.sort_by_key(|record| record.priority);
    lookup.notes.extend(lookup.too_large_for_slurmd());
    lookup
}

/// For a slurmd whose release may force an `ndots` that puts the name as it is last, and not first.
/// If that name does not exist, either order finds the same. So `forced_ndots`, which starts slurmd,
/// is asked only if no server says so at once.
pub(super) fn search_as_slurmd(
    name: &str,
    conf: &ResolvConf,
    forced_ndots: impl FnOnce() -> Option<usize>,
    ask: Ask<'_>,
) -> SrvLookup {
    const PROMPT: Duration = Duration::from_millis(50);
    let is_first_as_it_is = name.matches('.').count() >= conf.ndots && conf.has_search_list();
    let (mut unasked, mut forced) = (is_first_as_it_is.then_some(forced_ndots), None);
    let lookup = search(name, conf, &mut |query| {
        let Some(forced_ndots) = unasked.take() else {
            return ask(query);
        };
        let answer = ask(&Query { timeout: PROMPT, ..*query })?;
        if !matches!(answer.reply, DnsReply::NxDomain | DnsReply::NoData) {
            forced = forced_ndots();
        }
        match answer.reply {
            _ if forced.is_some() => Err(Stopped),
            DnsReply::Silent => ask(query),
            _ => Ok(answer),
        }
    });
    let Some(ndots) = forced else {
        return lookup;
    };
    let mut conf = conf.clone();
    conf.ndots = ndots;
    search(name, &conf, ask)
}

struct Search<'a, 'b> {
    conf: &'a ResolvConf,
    ask: Ask<'b>,
    lookup: SrvLookup,
}

impl Search<'_, '_> {
    fn try_names(&mut self, name: &str) {
        let dots = name.matches('.').count();
        let is_absolute = name.ends_with('.');
        let mut tried_as_is = dots >= self.conf.ndots || is_absolute;
        if tried_as_is && (self.try_name(name) == Then::Finish || is_absolute) {
            return;
        }
        for domain in &self.conf.search {
            let domain = domain.strip_prefix('.').unwrap_or(domain);
            tried_as_is |= domain.is_empty();
            match self.try_name(&format!("{name}.{domain}")) {
                Then::Finish | Then::GiveUp => return,
                Then::LeaveSearchList => break,
                Then::NextName => {}
            }
        }
        let is_forbidden = dots == 0 && self.conf.no_tld_query && self.conf.has_search_list();
        if !tried_as_is && !is_forbidden {
            self.try_name(name);
        }
    }

    fn try_name(&mut self, name: &str) -> Then {
        let name = name.strip_suffix('.').unwrap_or(name);
        // From bytes, because hickory's text parser refuses names that glibc sends.
        let Ok(wire_name) = Name::from_labels(name.split('.').map(str::as_bytes)) else {
            let note = format!("{name} is not a valid name, so later search domains are skipped");
            self.lookup.notes.push(text::one_line(&note));
            return Then::LeaveSearchList;
        };
        let servers = self.conf.servers.len();
        let first = if self.conf.rotate { crate::jitter::generator().usize(..servers) } else { 0 };
        let mut tcp = self.conf.tcp_only;
        let mut failure = Then::GiveUp;
        let mut last_said_servfail = false;
        for _ in 0..self.conf.attempts {
            for index in (first..servers).chain(0..first) {
                let mut reply = self.exchange(name, &wire_name, index, tcp);
                if reply == Ok(DnsReply::Truncated) {
                    tcp = true;
                    reply = self.exchange(name, &wire_name, index, tcp);
                }
                let Ok(reply) = reply else {
                    return Then::Finish;
                };
                match reply {
                    DnsReply::Records | DnsReply::OtherRecords => return Then::Finish,
                    DnsReply::NxDomain | DnsReply::NoData => return Then::NextName,
                    DnsReply::OtherCode(_) | DnsReply::Truncated => return Then::LeaveSearchList,
                    // Over TCP any response is final: there is no second opinion.
                    DnsReply::ServFail | DnsReply::Referral if tcp => return Then::NextName,
                    DnsReply::Refused | DnsReply::NotImplemented if tcp => {
                        return Then::LeaveSearchList;
                    }
                    DnsReply::ServFail
                    | DnsReply::Referral
                    | DnsReply::Refused
                    | DnsReply::NotImplemented => {
                        last_said_servfail = reply == DnsReply::ServFail;
                        failure = Then::LeaveSearchList;
                    }
                    DnsReply::PortClosed if tcp => failure = Then::GiveUp,
                    DnsReply::Unreachable(_) if tcp => failure = Then::LeaveSearchList,
                    DnsReply::Silent => failure = Then::LeaveSearchList,
                    DnsReply::PortClosed | DnsReply::Unreachable(_) => {}
                }
            }
            if tcp {
                break;
            }
        }
        match failure {
            Then::LeaveSearchList if last_said_servfail => Then::NextName,
            failure => failure,
        }
    }

    fn exchange(
        &mut self,
        name: &str,
        wire_name: &Name,
        index: usize,
        tcp: bool,
    ) -> Result<DnsReply, Stopped> {
        let server = self.conf.servers[index];
        // glibc asks again, microseconds later, and learns nothing new.
        let is_closed = |earlier: &DnsExchange| {
            (earlier.server, earlier.tcp, &earlier.reply)
                == (server.ip(), tcp, &DnsReply::PortClosed)
        };
        if self.lookup.trace.iter().any(is_closed) {
            return Ok(DnsReply::PortClosed);
        }
        let answer = (self.ask)(&Query {
            name: wire_name,
            server,
            tcp,
            timeout: self.conf.timeout_for(index),
        });
        self.lookup.trace.push(DnsExchange {
            name: text::one_line(name),
            server: server.ip(),
            tcp,
            reply: answer.as_ref().map_or(DnsReply::Silent, |answer| answer.reply.clone()),
        });
        let answer = answer?;
        if answer.reply == DnsReply::Records {
            self.lookup.records = answer.records;
            self.lookup.answer_bytes = answer.bytes;
        }
        Ok(answer.reply)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dns::resolv_conf::Environment;

    fn run(
        resolv_conf: &str,
        reply: impl Fn(&Query<'_>) -> Result<DnsReply, Stopped>,
    ) -> SrvLookup {
        let conf = ResolvConf::parse(resolv_conf, &Environment::default());
        search("_s._tcp", &conf, &mut |query| reply(query).map(Answer::from))
    }

    fn names(lookup: &SrvLookup) -> Vec<&str> {
        lookup.trace.iter().map(|exchange| exchange.name.as_str()).collect()
    }

    #[test]
    fn each_kind_of_failure_moves_on_as_far_as_glibc_does() {
        let conf = "nameserver ::1\nsearch a b\noptions ndots:2 attempts:1";
        let cases: [(DnsReply, &[&str]); 6] = [
            (DnsReply::NxDomain, &["_s._tcp.a", "_s._tcp.b", "_s._tcp"]),
            (DnsReply::ServFail, &["_s._tcp.a", "_s._tcp.b", "_s._tcp"]),
            (DnsReply::Refused, &["_s._tcp.a", "_s._tcp"]),
            (DnsReply::Silent, &["_s._tcp.a", "_s._tcp"]),
            (DnsReply::PortClosed, &["_s._tcp.a"]),
            (DnsReply::OtherRecords, &["_s._tcp.a"]),
        ];
        for (reply, expected) in cases {
            assert_eq!(names(&run(conf, |_| Ok(reply.clone()))), expected, "{reply}");
        }
    }

    #[test]
    fn the_release_is_asked_only_where_it_could_change_the_answer() {
        let conf = ResolvConf::parse("search a", &Environment::default());
        let cases: [(DnsReply, Option<usize>, bool, &[&str]); 5] = [
            (DnsReply::NxDomain, Some(2), false, &["_s._tcp", "_s._tcp.a"]),
            (DnsReply::Records, None, true, &["_s._tcp"]),
            (DnsReply::Records, Some(2), true, &["_s._tcp.a"]),
            (DnsReply::Silent, Some(2), true, &["_s._tcp.a"]),
            (DnsReply::Refused, None, true, &["_s._tcp", "_s._tcp", "_s._tcp.a"]),
        ];
        for (as_it_is, forced, is_asked, expected) in cases {
            let mut was_asked = false;
            let forced_ndots = || {
                was_asked = true;
                forced
            };
            let lookup = search_as_slurmd("_s._tcp", &conf, forced_ndots, &mut |query| {
                Ok(if query.name.num_labels() == 2 { as_it_is.clone() } else { DnsReply::Records }
                    .into())
            });
            assert_eq!((was_asked, &*names(&lookup)), (is_asked, expected), "{as_it_is}");
        }
    }

    #[test]
    fn a_closed_port_is_asked_once() {
        assert_eq!(names(&run("search a b", |_| Ok(DnsReply::PortClosed))), ["_s._tcp"]);
    }

    #[test]
    fn records_come_in_slurmds_order() {
        let record = |(priority, port)| SrvRecord { target: "a".into(), port, priority, weight: 0 };
        let records = [(1, 1), (0, 2), (0, 3)].map(record);
        let conf = ResolvConf::parse("", &Environment::default());
        let lookup = search("_s._tcp", &conf, &mut |_| {
            Ok(Answer { records: records.to_vec(), ..DnsReply::Records.into() })
        });
        assert_eq!(lookup.records.iter().map(|record| record.port).collect::<Vec<_>>(), [3, 2, 1]);
    }

    #[test]
    fn a_stopped_lookup_asks_nothing_more() {
        assert_eq!(names(&run("search a b", |_| Err(Stopped))), ["_s._tcp"]);
    }

    #[test]
    fn the_summary_groups_replies_by_server() {
        let lookup = run("nameserver 192.0.2.1\nnameserver 192.0.2.2\nsearch a", |query| {
            let is_first = query.server.ip().to_string() == "192.0.2.1";
            Ok(if is_first { DnsReply::Refused } else { DnsReply::NxDomain })
        });
        assert_eq!(
            lookup.summary(),
            "no SRV record for _s._tcp: REFUSED from 192.0.2.1 for _s._tcp, _s._tcp.a; \
             NXDOMAIN from 192.0.2.2 for _s._tcp, _s._tcp.a"
        );
    }
}
