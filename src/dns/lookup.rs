//! The result of one SRV lookup, with the trace of how it came about.

use std::fmt;
use std::net::IpAddr;

use serde::{Serialize, Serializer};

use crate::text;

/// The size of the buffer that slurmd reads an answer into.
const SLURMD_ANSWER_BYTES: usize = 512;

/// One SRV record.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SrvRecord {
    /// The host, without a final dot.
    pub target: String,
    /// The port.
    pub port: u16,
    /// Lower is preferred.
    pub priority: u16,
    /// Reported, but not used for ordering: Slurm ignores it.
    pub weight: u16,
}

/// What came back from one server for one name.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum DnsReply {
    /// SRV records.
    Records,
    /// Records, but none of type SRV. Such an answer ends the search.
    OtherRecords,
    /// The name exists, but has no records of this type.
    NoData,
    /// The name does not exist.
    NxDomain,
    /// The server tried and failed.
    ServFail,
    /// The server will not answer.
    Refused,
    /// The server does not implement the query.
    NotImplemented,
    /// An empty answer from a server that neither owns the name nor recurses.
    Referral,
    /// The answer did not fit in a datagram, so it is asked for again over TCP.
    Truncated,
    /// Another response code.
    OtherCode(u16),
    /// Nothing came back in time.
    Silent,
    /// Nothing listens on the server's port.
    PortClosed,
    /// The query could not be delivered, for the reason given.
    Unreachable(String),
}

impl DnsReply {
    fn code(&self) -> &'static str {
        match self {
            Self::Records => "answer",
            Self::OtherRecords => "other_records",
            Self::NoData => "nodata",
            Self::NxDomain => "nxdomain",
            Self::ServFail => "servfail",
            Self::Refused => "refused",
            Self::NotImplemented => "notimp",
            Self::Referral => "referral",
            Self::Truncated => "truncated",
            Self::OtherCode(_) => "other_code",
            Self::Silent => "timeout",
            Self::PortClosed => "port_closed",
            Self::Unreachable(_) => "unreachable",
        }
    }
}

impl fmt::Display for DnsReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Records => "SRV records",
            Self::OtherRecords => "an answer without SRV records, which ends the search",
            Self::NoData => "NODATA",
            Self::NxDomain => "NXDOMAIN",
            Self::ServFail => "SERVFAIL",
            Self::Refused => "REFUSED",
            Self::NotImplemented => "NOTIMP",
            Self::Referral => "a referral (the server does not recurse)",
            Self::Truncated => "a truncated answer",
            Self::OtherCode(code) => return write!(f, "response code {code}"),
            Self::Silent => "no answer (timeout)",
            Self::PortClosed => "port closed",
            Self::Unreachable(cause) => cause,
        })
    }
}

impl Serialize for DnsReply {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.code())
    }
}

/// One query and its reply.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DnsExchange {
    /// The full name asked for, without a final dot.
    pub name: String,
    /// The server asked.
    pub server: IpAddr,
    /// Whether the query went over TCP.
    pub tcp: bool,
    /// What came back.
    pub reply: DnsReply,
}

/// What one try at a name found.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SrvLookup {
    /// The name as given, before any search domain was added.
    pub name: String,
    /// The records, lowest priority number first. Empty if none were found.
    pub records: Vec<SrvRecord>,
    /// Every query, in the order sent.
    pub trace: Vec<DnsExchange>,
    /// Oddities of resolv.conf or of the answer, one line each.
    pub notes: Vec<String>,
    #[serde(skip)]
    pub(super) answer_bytes: usize,
}

impl SrvLookup {
    /// One line that gives the records, or else what each server said.
    pub fn summary(&self) -> String {
        let name = &self.name;
        if self.records.is_empty() {
            let causes = self.causes().into_iter().chain(self.notes.iter().cloned());
            return format!("no SRV record for {name}: {}", text::abridged(causes, "; "));
        }
        let targets = self.records.iter().map(|r| format!("{}:{}", r.target, r.port));
        format!("{name} is {}", text::abridged(targets, ", "))
    }

    /// The lookup as one line of JSON, as `nodegate resolve --json` prints it.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a lookup has only string keys")
    }

    /// Says so if the answer is one that slurmd cannot read.
    pub(crate) fn too_large_for_slurmd(&self) -> Option<String> {
        (self.answer_bytes > SLURMD_ANSWER_BYTES).then(|| {
            format!(
                "the SRV answer for {} has {} bytes and slurmd reads at most \
                 {SLURMD_ANSWER_BYTES}; publish fewer or shorter records",
                self.name, self.answer_bytes
            )
        })
    }

    /// The trace in brief: each server's distinct replies, with the names that drew them.
    fn causes(&self) -> Vec<String> {
        let mut groups: Vec<(&DnsExchange, Vec<&str>)> = Vec::new();
        for exchange in &self.trace {
            let same = |first: &DnsExchange| {
                first.server == exchange.server && first.reply == exchange.reply
            };
            match groups.iter_mut().find(|(first, _)| same(first)) {
                Some((_, names)) if names.contains(&exchange.name.as_str()) => {}
                Some((_, names)) => names.push(&exchange.name),
                None => groups.push((exchange, vec![&exchange.name])),
            }
        }
        let describe = |(first, names): (&DnsExchange, Vec<&str>)| match first.reply {
            DnsReply::PortClosed | DnsReply::Unreachable(_) => {
                format!("DNS server {}: {}", first.server, first.reply)
            }
            _ => {
                format!("{} from {} for {}", first.reply, first.server, text::abridged(names, ", "))
            }
        };
        groups.into_iter().map(describe).collect()
    }
}
