//! Hosts and ports as they are written in configuration.

use std::fmt;
use std::net::Ipv6Addr;

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Endpoint {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Endpoint {
    /// Reads `host:port` or `[IPv6]:port`.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        const EXPECTED: &str = "expected host:port, or [address]:port for IPv6";
        let (host, port) = match text.strip_prefix('[') {
            Some(rest) => rest.split_once(']').ok_or(EXPECTED)?,
            None => text.split_at(text.find(':').unwrap_or(text.len())),
        };
        let port =
            port.strip_prefix(':').and_then(|text| text.parse().ok()).filter(|port| *port != 0);
        Ok(Self { port: port.ok_or(EXPECTED)?, host: parse_host(host)? })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

/// Takes a host name or an address, and refuses what could never resolve.
pub(crate) fn parse_host(text: &str) -> Result<String, String> {
    let unscoped = text.split_once('%').map_or(text, |(address, _)| address);
    let is_label = |label: &str| {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        (1..=63).contains(&label.len()) && label.bytes().all(allowed)
    };
    let name = text.strip_suffix('.').unwrap_or(text);
    let is_numeric = name.contains('.') && name.bytes().all(|b| b.is_ascii_digit() || b == b'.');
    if is_numeric && crate::sys::parse_ipv4_like_libc(text).is_none() {
        return Err("which is not a valid IPv4 address".to_owned());
    }
    if unscoped.parse::<Ipv6Addr>().is_ok() || (name.len() <= 253 && name.split('.').all(is_label))
    {
        Ok(text.to_owned())
    } else {
        Err("expected one host name or address".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints_read_back_as_written() {
        for text in ["ctl.example.:6817", "192.0.2.1:22", "[2001:db8::1]:53", "[fe80::1%eth0]:1"] {
            assert_eq!(Endpoint::parse(text).unwrap().to_string(), text);
        }
    }

    #[test]
    fn malformed_endpoints_are_refused() {
        for text in
            ["a", "a:", "a:0", "a:65536", ":1", "a b:1", "::1", "[::1", "[::1]x", "tcp://a:1"]
        {
            assert!(Endpoint::parse(text).is_err(), "{text}");
        }
    }
}
