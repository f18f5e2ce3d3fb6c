//! resolv.conf, read by glibc's rules, quirks included: a file that glibc misreads misleads slurmd
//! in the same way, and the gate must not open on an answer that slurmd will not get.

use std::env;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::path::Path;
use std::time::Duration;

use crate::{sys, text};

pub(super) const PATH: &str = "/etc/resolv.conf";

const MAX_FILE_MIB: u64 = 1;
const PORT: u16 = 53;
const MAX_SERVERS: usize = 3;
const BLANKS: [char; 2] = [' ', '\t'];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ResolvConf {
    pub(super) servers: Vec<SocketAddr>,
    pub(super) search: Vec<String>,
    /// A name with this many dots is tried as it is before the search list.
    pub(crate) ndots: usize,
    timeout_secs: u64,
    pub(super) attempts: usize,
    pub(super) rotate: bool,
    pub(super) tcp_only: bool,
    pub(super) no_tld_query: bool,
    /// What an administrator would want to know about how the file was read.
    pub(super) notes: Vec<String>,
}

/// What glibc consults besides the file.
#[derive(Debug, Default)]
pub(super) struct Environment {
    hostname: String,
    localdomain: Option<String>,
    res_options: Option<String>,
}

impl ResolvConf {
    /// Reads the system's configuration as it is now.
    pub(crate) fn load() -> Self {
        let environment = Environment {
            hostname: sys::hostname(),
            localdomain: env::var("LOCALDOMAIN").ok(),
            res_options: env::var("RES_OPTIONS").ok(),
        };
        let file = sys::read_bounded(Path::new(PATH), MAX_FILE_MIB);
        let text = String::from_utf8_lossy(file.as_deref().unwrap_or_default());
        let mut conf = Self::parse(&text, &environment);
        if let Err(error) = &file {
            let fault = match error.kind() {
                ErrorKind::NotFound => "does not exist".to_owned(),
                _ => format!("cannot be read ({})", text::cause(error)),
            };
            conf.notes = vec![format!("{PATH} {fault}, so 127.0.0.1 is asked")];
        }
        conf
    }

    pub(super) fn parse(text: &str, environment: &Environment) -> Self {
        let mut conf = Self {
            servers: Vec::new(),
            search: Vec::new(),
            ndots: 1,
            timeout_secs: 5,
            attempts: 2,
            rotate: false,
            tcp_only: false,
            no_tld_query: false,
            notes: Vec::new(),
        };
        if text.contains("\r\n") {
            conf.note("has Windows line ends, which glibc misreads".to_owned());
        }
        if text.starts_with('\u{feff}') {
            conf.note("starts with a byte-order mark, so glibc ignores its first line".to_owned());
        }
        // Not `lines`, which would drop the carriage returns that glibc keeps.
        for line in text.split('\n') {
            conf.take_line(line);
        }
        if conf.servers.is_empty() {
            conf.servers.push((Ipv4Addr::LOCALHOST, PORT).into());
            conf.note("names no usable server, so 127.0.0.1 is asked".to_owned());
        }
        conf.apply(environment);
        conf
    }

    /// Whether the order of names depends on `ndots` at all.
    pub(crate) fn has_search_list(&self) -> bool {
        !self.search.is_empty()
    }

    /// How long the server at `index` is given. Later servers share a doubled allowance.
    pub(super) fn timeout_for(&self, index: usize) -> Duration {
        let seconds = match index {
            0 => self.timeout_secs,
            _ => (self.timeout_secs << index) / self.servers.len() as u64,
        };
        Duration::from_secs(seconds.max(1))
    }

    /// A keyword counts only in the first column, and nothing after it starts a comment.
    fn take_line(&mut self, line: &str) {
        let Some((keyword, rest)) = line.split_once(BLANKS) else {
            return;
        };
        let Some(first) = words(rest).next() else {
            return;
        };
        match keyword {
            "domain" => self.search = vec![first.to_owned()],
            "search" => self.search = words(rest).map(Into::into).collect(),
            "options" => self.take_options(rest),
            "nameserver" => match parse_server(first) {
                Some(server) if self.servers.len() < MAX_SERVERS => self.servers.push(server),
                Some(_) => {
                    self.note(format!("names over {MAX_SERVERS} servers; the rest are ignored"))
                }
                None => self.note(format!("names the server {first:?}, which is not an address")),
            },
            _ => {}
        }
    }

    fn take_options(&mut self, options: &str) {
        for option in words(options) {
            let number = |name, max: u8| Some(leading_number(option.strip_prefix(name)?, max));
            if let Some(ndots) = number("ndots:", 15) {
                self.ndots = ndots.into();
            } else if let Some(seconds) = number("timeout:", 30) {
                self.timeout_secs = seconds.into();
            } else if let Some(attempts) = number("attempts:", 5) {
                self.attempts = attempts.into();
            }
            self.rotate |= option.starts_with("rotate");
            self.tcp_only |= option.starts_with("use-vc");
            self.no_tld_query |= option.replace('_', "-").starts_with("no-tld-query");
        }
    }

    fn apply(&mut self, environment: &Environment) {
        if let Some(domains) = &environment.localdomain {
            let domains = domains.split('\n').next().unwrap_or_default();
            // The first word counts even when it is empty, and then stands for the root.
            let (first, rest) = domains.split_once(BLANKS).unwrap_or((domains, ""));
            self.search = [first].into_iter().chain(words(rest)).map(Into::into).collect();
        }
        if self.search.is_empty()
            && let Some((_, domain)) = environment.hostname.split_once('.')
        {
            self.search.push(domain.to_owned());
        }
        self.take_options(environment.res_options.as_deref().unwrap_or_default());
        if self.attempts == 0 {
            self.note("or RES_OPTIONS sets attempts:0, so no query is sent".to_owned());
        }
    }

    fn note(&mut self, fault: String) {
        const MAX_NOTES: usize = 4;
        let note = text::one_line(&format!("{PATH} {fault}"));
        if self.notes.len() < MAX_NOTES && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(BLANKS).filter(|word| !word.is_empty())
}

/// Like `atoi`: text after the digits is ignored, and no digits mean zero.
fn leading_number(text: &str, max: u8) -> u8 {
    let digits = text.bytes().take_while(u8::is_ascii_digit);
    digits.fold(0, |n: u8, digit| n.saturating_mul(10).saturating_add(digit - b'0').min(max))
}

fn parse_server(word: &str) -> Option<SocketAddr> {
    if let Some(ip) = sys::parse_ipv4_like_libc(word) {
        return Some((ip, PORT).into());
    }
    let (address, scope) = word.split_once('%').unwrap_or((word, "0"));
    let ip: Ipv6Addr = address.parse().ok()?;
    let scope = scope.parse().or_else(|_| nix::net::if_::if_nametoindex(scope));
    Some(SocketAddrV6::new(ip, PORT, 0, scope.unwrap_or(0)).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> ResolvConf {
        ResolvConf::parse(text, &Environment::default())
    }

    #[test]
    fn windows_line_ends_are_named_as_the_cause() {
        let conf = parse("nameserver 192.0.2.1\r\n");
        assert_eq!(conf.servers, ["127.0.0.1:53".parse().unwrap()]);
        assert!(conf.notes[0].contains("Windows line ends"));
    }

    #[test]
    fn options_are_capped_and_later_ones_win() {
        let conf = parse("options ndots:3 timeout:999 attempts:9\noptions ndots:2x rotate\n");
        assert_eq!((conf.ndots, conf.timeout_secs, conf.attempts), (2, 30, 5));
        assert!(conf.rotate && !conf.tcp_only);
    }

    #[test]
    fn later_servers_share_a_doubled_timeout() {
        let conf = parse("nameserver ::1\nnameserver 127.1\nnameserver 127.0.0.2\n");
        assert_eq!([0, 1, 2].map(|index| conf.timeout_for(index).as_secs()), [5, 3, 6]);
        assert_eq!(parse("options timeout:0").timeout_for(0).as_secs(), 1);
    }

    proptest::proptest! {
        #[test]
        fn any_text_gives_one_to_three_servers(
            text in "((nameserver|search|options|domain)[ \t]\\PC{0,20}\r?\n|nameserver ::1\n){0,9}"
        ) {
            assert!((1..=3).contains(&parse(&text).servers.len()));
        }
    }
}
