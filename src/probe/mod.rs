//! The kinds of check. Each observes the machine, then judges what it saw.

pub(crate) mod controller;
mod dns;
#[cfg(feature = "nvml")]
mod gpu;
mod gres;
mod network;
mod node;
mod on_nodes;
#[cfg(feature = "panic-injection")]
mod panic;
mod rdma;
mod shared;
mod slurm_files;

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

pub(crate) use on_nodes::OnNodes;
pub(crate) use shared::Shared;

use crate::dns::{ResolvConf, SrvLookup};
use crate::report::{Fault, State};
use crate::settings::{ConfigError, Settings};
use crate::slurm::{NoReading, Reading, Release, SRV_NAME, Slurmd};
use crate::sys::Limit;
use crate::text;
use crate::worker::{Handler, NoAnswer, Task, Worker};

/// Every kind that a configuration can name. Automatic checks come in this order.
pub(crate) const KINDS: &[Kind] = &[
    controller::KIND,
    dns::KIND,
    network::KIND,
    rdma::KIND,
    node::KIND,
    gres::KIND,
    #[cfg(feature = "nvml")]
    gpu::KIND,
    #[cfg(feature = "panic-injection")]
    panic::KIND,
];

/// Every call that probes hand to the worker.
pub(crate) const TASKS: &[Handler] = &[
    Handler::of::<crate::dns::LookUpHost>(),
    Handler::of::<crate::slurm::AskVersion>(),
    Handler::of::<crate::slurm::Fetch>(),
    Handler::of::<crate::slurm::FindMissing>(),
    Handler::of::<crate::slurm::TakeSurvey>(),
    Handler::of::<rdma::ReadPorts>(),
    #[cfg(feature = "nvml")]
    Handler::of::<gpu::AskNvml>(),
];

/// How often Slurm's files are looked at. Only this notices a change over NFS or in an include.
const CONF_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Leaves time to fetch them.
const CONF_LOOK_TIMEOUT: Duration = Duration::from_secs(30);

type Built = Result<Box<dyn Probe>, ConfigError>;

#[derive(Debug)]
pub(crate) struct Kind {
    pub(crate) name: &'static str,
    /// Its own keys, besides those that every check takes.
    pub(crate) keys: &'static [&'static str],
    /// Keys of which at least one must be given.
    pub(crate) needs_one_of: &'static [&'static str],
    pub(crate) build: fn(&Settings) -> Built,
    /// The automatic check of this kind, for a machine that runs slurmd.
    pub(crate) implied: Option<fn() -> Box<dyn Probe>>,
}

impl Kind {
    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.name == name)
    }

    pub(crate) fn names<'a>() -> Vec<&'a str> {
        KINDS.iter().map(|kind| kind.name).collect()
    }
}

pub(crate) trait Probe: Send {
    fn pace(&self) -> Pace;

    /// The limit for one look, if its pace does not suggest it.
    fn default_timeout(&self) -> Option<Duration> {
        None
    }

    fn default_settle(&self) -> Duration {
        Duration::ZERO
    }

    /// What makes another look worthwhile ahead of its time.
    fn triggers(&self, slurmd: &Slurmd) -> Triggers;

    /// Looks once, and returns by the limit in `look`.
    fn look(&mut self, look: &mut Look<'_>) -> Verdict;
}

/// How often a probe may look when nothing triggers it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pace {
    /// Looking is cheap and stays on this node, so it goes on even while the check is ready.
    Local(Duration),
    /// Looking costs a server that thousands of nodes share, so it backs off.
    Remote,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Triggers {
    /// A change to a link, an address or a route.
    pub(crate) network: bool,
    /// A change to one of these, which need not exist yet.
    pub(crate) files: Vec<PathBuf>,
}

impl Triggers {
    pub(crate) const NETWORK: Self = Self { network: true, files: Vec::new() };

    pub(crate) fn name_resolution() -> Self {
        Self { network: true, files: crate::dns::FILES.map(PathBuf::from).into() }
    }
}

/// What one look concluded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Verdict {
    pub(crate) state: State,
    pub(crate) message: String,
    /// How long things have been so, where the probe can tell. It counts towards `settle`.
    pub(crate) steady_for: Option<Duration>,
    /// The least time before the next routine look, after one that was costly.
    pub(crate) rest: Duration,
}

impl From<Fault> for Verdict {
    fn from(fault: Fault) -> Self {
        Self::new(fault.state(), fault.message)
    }
}

impl Verdict {
    pub(crate) fn new(state: State, message: impl fmt::Display) -> Self {
        let message = text::one_line(&message.to_string());
        Self { state, message, steady_for: None, rest: Duration::ZERO }
    }

    pub(crate) fn ready(message: impl fmt::Display) -> Self {
        Self::new(State::Ready, message)
    }

    pub(crate) fn waiting(message: impl fmt::Display) -> Self {
        Self::new(State::Waiting, message)
    }

    pub(crate) fn failed(message: impl fmt::Display) -> Self {
        Self::new(State::Failed, message)
    }

    pub(crate) fn skipped(message: impl fmt::Display) -> Self {
        Self::new(State::Skipped, message)
    }

    pub(crate) fn of_lookup(lookup: &SrvLookup) -> Self {
        match lookup.records.is_empty() {
            true => Self::waiting(lookup.summary()),
            false => Self::ready(lookup.summary()),
        }
    }

    /// Ready with what was found, or waiting with what is missing.
    fn ready_or_waiting(result: Result<String, String>) -> Self {
        result.map_or_else(Self::waiting, Self::ready)
    }
}

/// What a probe has to work with during one look.
pub(crate) struct Look<'a> {
    pub(crate) limit: Limit<'a>,
    pub(crate) slurmd: &'a Slurmd,
    pub(crate) shared: &'a Shared,
    pub(crate) worker: &'a mut Worker,
}

impl Look<'_> {
    fn isolated<T: Task>(&mut self, task: &T) -> Result<T::Output, NoAnswer> {
        self.worker.run(task, self.limit)
    }

    pub(crate) fn read_slurm_files(&self) -> Result<Reading, NoReading> {
        self.shared.read_slurm_files(self.limit)
    }

    fn slurm_release(&mut self) -> Option<Release> {
        self.slurmd.release(self.worker, self.limit)
    }

    fn resolve_host(&mut self, host: &str, port: u16) -> Result<Vec<SocketAddr>, String> {
        crate::dns::resolve_host(host, port, self.worker, self.limit)
    }

    pub(crate) fn lookup_srv(&mut self, name: &str) -> SrvLookup {
        let mut conf = ResolvConf::load();
        if name == SRV_NAME
            && conf.has_search_list()
            && let Some(ndots) = self.slurm_release().and_then(Release::forced_ndots)
        {
            conf.ndots = ndots;
        }
        crate::dns::lookup_srv(name, &conf, self.limit)
    }

    /// Connects to the first of `addresses` that answers, or says what each of them did.
    fn connect_to_any(&self, addresses: &[SocketAddr]) -> Result<SocketAddr, String> {
        // Slurm's default TCPTimeout. A short try also lets the next one start with a fresh SYN.
        const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
        let mut failures = Vec::new();
        for address in addresses {
            match crate::net::try_connect(*address, self.limit.at_most(CONNECT_TIMEOUT)) {
                Ok(()) => return Ok(*address),
                Err(error) => failures.push(format!("{}: {}", address.ip(), text::cause(&error))),
            }
        }
        Err(text::abridged(failures, ", "))
    }
}
