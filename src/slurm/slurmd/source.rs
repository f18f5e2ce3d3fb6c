//! Where slurmd gets its configuration.

use std::path::{Path, PathBuf};

use super::install::PACKAGED_CONF;
use crate::net::{self, Endpoint};
use crate::report::Fault;
use crate::slurm::Slurmd;
use crate::sys::TimeLimit;
use crate::text;
use crate::worker::{Inspect, Worker};

/// The name that a configless slurmd looks up.
pub(crate) const SRV_NAME: &str = "_slurmctld._tcp";

pub(crate) const DEFAULT_PORT: u16 = 6817;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum ConfigSource {
    File(PathBuf),
    /// A list in the syntax of `--conf-server`.
    Servers(String),
    Srv,
}

impl Slurmd {
    /// The paths at which a slurm.conf would be used without being named.
    pub(crate) fn default_confs(&self) -> Vec<PathBuf> {
        let installed =
            self.installation.get().map(|found| found.default_confs(self.is_our_program));
        installed.unwrap_or_else(|| vec![PACKAGED_CONF.into()])
    }

    /// Asks Slurm where its slurm.conf is. Says whether that changes what we thought.
    pub(crate) fn confirm_default_conf(&self, limit: TimeLimit<'_>) -> bool {
        let guessed = self.default_confs();
        if let Some(installation) = self.installation.get().filter(|_| !self.is_our_program) {
            installation.linked(limit);
        }
        self.default_confs() != guessed
    }

    /// Whether the source depends on which default files exist.
    pub(crate) fn may_use_default_conf(&self) -> bool {
        self.config_source(|_| true) != self.config_source(|_| false)
    }

    /// The file that slurmd is told to read.
    pub(crate) fn named_conf(&self) -> Option<PathBuf> {
        let named = self.options.conf_file.as_ref().or(self.conf_variable.as_ref());
        named.filter(|_| self.options.conf_server.is_none()).cloned()
    }

    /// The servers that slurmd is told to fetch from.
    pub(crate) fn named_servers(&self) -> Option<String> {
        self.server_variable.as_ref().or(self.options.conf_server.as_ref()).cloned()
    }

    /// The source that slurmd would choose now.
    pub(crate) fn current_source(
        &self,
        worker: &mut Worker,
        limit: TimeLimit<'_>,
    ) -> Result<ConfigSource, Fault> {
        let installation = self.installation(limit).ok().flatten();
        if !self.may_use_default_conf() {
            return Ok(self.config_source(|_| false));
        }
        let defaults = self.default_confs();
        let found =
            Inspect(defaults.clone()).run_inline_if_local(worker, limit).map_err(|no_answer| {
                let confs = text::abridged(defaults.iter().map(|path| path.display()), " or ");
                Fault::waiting(format!("{confs} {no_answer}; is a mount stuck?"))
            })?;
        let first = defaults.iter().zip(&found).find(|(_, file)| file.is_ok());
        // A Slurm with a file under its own prefix, or a packaged one, is nearly always guessed
        // right, and is asked only if a check fails.
        if first.is_none_or(|(path, _)| path == Path::new(PACKAGED_CONF))
            && installation.is_some_and(|found| !found.is_packaged())
        {
            self.confirm_default_conf(limit);
        }
        if self.default_confs() != defaults {
            return self.current_source(worker, limit);
        }
        Ok(self.config_source(|path| first.is_some_and(|(existing, _)| existing == path)))
    }

    /// The source, given which default files exist. slurmd never falls back from one to another.
    pub(crate) fn config_source(&self, exists: impl Fn(&Path) -> bool) -> ConfigSource {
        // By the time plugins load, slurmd has pointed this at its copy, fetched or not.
        if let Some(path) = self.conf_variable.as_ref().filter(|_| self.is_this_process()) {
            return ConfigSource::File(path.clone());
        }
        if self.options.conf_server.is_none() {
            let default = || self.default_confs().into_iter().find(|path| exists(path));
            if let Some(path) = self.named_conf().or_else(default) {
                return ConfigSource::File(path);
            }
        }
        self.named_servers().map_or(ConfigSource::Srv, ConfigSource::Servers)
    }
}

/// Reads one entry as slurmd does: the host as in `SlurmctldHost=`, and the port up to its last
/// digit, so that a range stands for its first port.
fn parse_server(entry: &str) -> Result<Endpoint, String> {
    let (host, port) = match entry.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, rest)) => (host, rest.split_once(':').map(|(_, port)| port)),
        None => entry.split_once(':').map_or((entry, None), |(host, port)| (host, Some(port))),
    };
    let number = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    let port = port.map_or(Some(DEFAULT_PORT), number).filter(|port| *port != 0);
    Ok(Endpoint {
        port: port.ok_or("expected host:port, or [address]:port for IPv6")?,
        host: net::parse_host(&crate::slurm::files::cluster::address_of_controller(host))?,
    })
}

/// Reads `host[:port],...`. As in slurmd, the first entry's port is used for every host.
pub(crate) fn parse_servers(list: &str) -> Result<Vec<Endpoint>, String> {
    let mut servers: Vec<Endpoint> = Vec::new();
    for entry in list.split(',').filter(|entry| !entry.is_empty()) {
        let mut server = parse_server(entry)?;
        server.port = servers.first().map_or(server.port, |first| first.port);
        servers.push(server);
    }
    if servers.is_empty() {
        return Err("expected host or host:port".to_owned());
    }
    Ok(servers)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::slurm::Options;

    fn slurmd(options: &str, conf: Option<&str>, server: Option<&str>) -> Slurmd {
        Slurmd {
            options: Options::parse(options.split(' ')),
            conf_variable: conf.map(Into::into),
            server_variable: server.map(Into::into),
            ..Slurmd::default()
        }
    }

    #[test]
    fn sources_rank_as_in_slurmd() {
        let file = |path: &str| ConfigSource::File(path.into());
        let servers = |list: &str| ConfigSource::Servers(list.into());
        let cases = [
            (slurmd("", None, None), false, ConfigSource::Srv),
            (slurmd("", None, None), true, file(PACKAGED_CONF)),
            (slurmd("", Some("/env"), None), false, file("/env")),
            (slurmd("-f /arg", Some("/env"), None), true, file("/arg")),
            (slurmd("-f /arg --conf-server a", None, None), true, servers("a")),
            (slurmd("--conf-server a", None, Some("b")), true, servers("b")),
            (slurmd("", None, Some("b")), true, file(PACKAGED_CONF)),
            (slurmd("", None, Some("b")), false, servers("b")),
        ];
        for (slurmd, default_exists, expected) in cases {
            assert_eq!(slurmd.config_source(|_| default_exists), expected, "{slurmd:?}");
        }
    }

    #[test]
    fn a_plugin_sees_the_fetched_copy() {
        let slurmd = Slurmd {
            role: crate::slurm::Role::ThisProcess,
            ..slurmd("--conf-server a", Some("/cache"), None)
        };
        assert_eq!(slurmd.config_source(|_| false), ConfigSource::File("/cache".into()));
    }

    #[test]
    fn the_first_port_serves_all_hosts() {
        let shown = |list| {
            let servers = parse_servers(list).unwrap();
            servers.iter().map(ToString::to_string).collect::<Vec<_>>()
        };
        assert_eq!(shown("a:7000,b:7001,[::1]"), ["a:7000", "b:7000", "[::1]:7000"]);
        assert_eq!(shown("a,b:7001"), ["a:6817", "b:6817"]);
        assert_eq!(shown("a:6820-6830,b(10.0.0.2):1"), ["a:6820", "10.0.0.2:6820"]);
    }
}
