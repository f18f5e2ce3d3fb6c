//! Whether a controller serves this node, and why it refuses.

use std::fmt::Write;

use super::Scontrol;
use super::call::{Conf, ScontrolError};
use crate::net::Endpoint;
use crate::slurm::Authentication;
use crate::slurm::slurmd::fetch::NO_MUNGED;
use crate::slurm::slurmd::launch::has_any;

/// The longest that munged lets a credential live.
const LONG_LIFE: &str = "ttl=3600";

/// What a client sees when the controller does not accept its credential. 22.05 just hangs up.
const REFUSALS: [&str; 3] =
    ["Zero Bytes", "Protocol authentication error", "Invalid authentication credential"];

/// What it logs when the controller's credential is genuine, but from another time.
const UNTIMELY: [&str; 3] = ["Expired credential", "Rewound credential", "token expired"];

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Ping {
    Serves,
    /// It turns this node's credentials down, for this reason.
    Refuses(String),
    NoService(String),
    /// It could not be asked, for a reason on this node.
    NotAsked(String),
}

impl Ping {
    pub(crate) fn refusal(self) -> Option<String> {
        if let Self::Refuses(cause) = self { Some(cause) } else { None }
    }
}

impl Scontrol<'_> {
    /// Asks the controllers in slurm.conf, or else `servers`.
    pub(crate) fn ping(&mut self, servers: Option<&[Endpoint]>) -> Ping {
        let needs_more = self.parsed.as_ref().is_some_and(|parsed| parsed.has_tls)
            || self.slurmd.options.has_certificate();
        let conf = match (servers.filter(|_| !needs_more), &self.parsed) {
            (Some(servers), _) => self.minimal_conf(servers, None),
            (None, Some(_)) => self.conf(),
            (None, None) => return Ping::NotAsked("there is no slurm.conf to use".to_owned()),
        };
        match self.smallest_call(conf) {
            Ok(()) | Err(ScontrolError::NoSuchNode) => Ping::Serves,
            Err(ScontrolError::NotMade(why)) => Ping::NotAsked(why),
            Err(ScontrolError::Failed(why)) if why.contains(NO_MUNGED) => Ping::NotAsked(why),
            Err(ScontrolError::Failed(why)) => match self.cause_of_refusal(&why, servers) {
                Some(cause) => Ping::Refuses(cause),
                None => Ping::NoService(why),
            },
        }
    }

    /// Names the key or the clock, if `problem` is a refusal. The two look the same, so it tries
    /// a credential that lives long enough to bridge the clocks.
    pub(crate) fn cause_of_refusal(
        &mut self,
        problem: &str,
        servers: Option<&[Endpoint]>,
    ) -> Option<String> {
        const CLOCK: &str = "this node's clock is too far from the controller's, so their \
                             credentials expire; the key is right";
        if has_any(problem, &UNTIMELY) {
            return Some(CLOCK.to_owned());
        }
        let listed = self.parsed.as_ref().and_then(|parsed| parsed.controllers.clone().ok());
        let servers = servers.or(listed.as_deref()).filter(|_| has_any(problem, &REFUSALS))?;
        let key = if self.uses_sack() { "slurm.key" } else { "munge key" };
        let conf = self.minimal_conf(servers, Some(LONG_LIFE));
        // Twice, since clocks that are just an hour apart pass only within one second.
        for _ in 0..2 {
            match self.smallest_call(conf.clone()) {
                Err(ScontrolError::Failed(why)) if has_any(&why, &REFUSALS) => {}
                Err(ScontrolError::Failed(why)) if has_any(&why, &UNTIMELY) => {
                    return Some(CLOCK.into());
                }
                Err(ScontrolError::Failed(why)) => return why.contains(NO_MUNGED).then_some(why),
                // The refusal may have passed by itself, as when the controller was starting.
                Ok(()) | Err(ScontrolError::NoSuchNode) => {
                    let is_served = self.smallest_call(self.minimal_conf(servers, None)).is_ok();
                    return (!is_served).then(|| CLOCK.to_owned());
                }
                Err(ScontrolError::NotMade(_)) => {
                    return Some(format!(
                        "the controller refuses this node ({problem}); compare its {key} and its clock"
                    ));
                }
            }
        }
        Some(format!(
            "the controller refuses this node's {key} ({problem}); only a clock that is more than \
             an hour off looks the same"
        ))
    }

    /// The list of licences is short, and does not grow with the cluster.
    fn smallest_call(&mut self, conf: Conf) -> Result<(), ScontrolError> {
        let client = self.command("scontrol", ["show", "licenses"])?;
        self.call_with(client, conf).map(drop)
    }

    /// As little as slurmd itself uses for its fetch.
    fn minimal_conf(&self, servers: &[Endpoint], lifetime: Option<&str>) -> Conf {
        let parsed = self.parsed.as_ref();
        let name = parsed.and_then(|parsed| parsed.cluster_name.as_deref()).unwrap_or("CONFIGLESS");
        let mut text = format!("ClusterName={name}\n");
        for (index, Endpoint { host, port }) in servers.iter().enumerate() {
            let _ = writeln!(text, "SlurmctldHost=controller{index}({host})");
            if index == 0 {
                let _ = writeln!(text, "SlurmctldPort={port}");
            }
        }
        if servers.iter().any(|server| server.host.contains(':')) {
            text += "CommunicationParameters=EnableIPv6\n";
        }
        if self.uses_sack() {
            text += "AuthType=auth/slurm\nCredType=cred/slurm\n";
        }
        let socket = match parsed.and_then(|parsed| parsed.authentication.as_ref()) {
            Some(Authentication::Munge { socket }) => socket.clone(),
            _ => self.slurmd.options.munge_socket(),
        };
        let socket = socket.map(|path| format!("socket={path}"));
        let settings: Vec<_> = socket.as_deref().into_iter().chain(lifetime).collect();
        if !settings.is_empty() {
            let _ = writeln!(text, "AuthInfo={}", settings.join(","));
        }
        Conf::Text(text)
    }
}
