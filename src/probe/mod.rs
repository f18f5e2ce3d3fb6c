//! The kinds of check. Each observes the machine, then judges what it saw.

mod clock;
pub(crate) mod command;
pub(crate) mod controller;
mod dns;
mod file;
#[cfg(feature = "nvml")]
mod gpu;
mod gres;
mod look;
pub(crate) mod mount;
mod munge;
mod network;
mod node;
mod on_nodes;
#[cfg(feature = "panic-injection")]
mod panic;
mod rdma;
mod second_opinion;
mod shared;
mod slurm_files;
mod with_slurmd;

use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

pub(crate) use look::Look;
pub(crate) use on_nodes::{Elsewhere, OnNodes};
pub(crate) use shared::Shared;
pub(crate) use with_slurmd::WithSlurmd;

use crate::dns::{DnsReply, SrvLookup};
use crate::report::{Fault, State};
use crate::settings::{ConfigError, Draft, Settings};
use crate::slurm::Slurmd;
use crate::sys::Limit;
use crate::text;
use crate::worker::{Handler, Worker};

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
    munge::KIND,
    mount::KIND,
    file::KIND,
    clock::KIND,
    command::KIND,
    #[cfg(feature = "panic-injection")]
    panic::KIND,
];

/// Every call that probes hand to the worker.
pub(crate) const TASKS: &[Handler] = &[
    Handler::of::<crate::dns::LookUpHost>(),
    Handler::of::<crate::slurm::AskVersion>(),
    Handler::of::<crate::slurm::CallController>(),
    Handler::of::<crate::slurm::Fetch>(),
    Handler::of::<crate::slurm::FindLibrary>(),
    Handler::of::<crate::slurm::PrintGres>(),
    Handler::of::<crate::slurm::ListUnit>(),
    Handler::of::<crate::worker::FindEntry>(),
    Handler::of::<crate::worker::Inspect>(),
    Handler::of::<crate::worker::ReadFile>(),
    Handler::of::<crate::program::RunProgram>(),
    Handler::of::<mount::ExamineMount>(),
    Handler::of::<crate::slurm::TakeSurvey>(),
    Handler::of::<rdma::AwaitChange>(),
    Handler::of::<rdma::ReadPorts>(),
    #[cfg(feature = "nvml")]
    Handler::of::<gpu::AskNvml>(),
];

/// Writes the checks that this node would pass now.
pub(crate) fn describe(draft: &mut Draft, worker: &mut Worker, limit: Limit<'_>) -> io::Result<()> {
    rdma::describe(draft, worker, limit)?;
    #[cfg(feature = "nvml")]
    gpu::describe(draft, worker, limit)?;
    mount::describe(draft)
}

/// How often Slurm's files are looked at. Only this notices a change over NFS or in an include.
const CONF_POLL_INTERVAL: Duration = Duration::from_millis(250);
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
    pub(crate) automatic: Automatic,
}

/// The checks of a kind that are added without being configured.
#[derive(Debug)]
pub(crate) enum Automatic {
    Never,
    /// Slurm's files state it, on a machine that runs slurmd.
    Stated(fn() -> Box<dyn Probe>),
    /// The machine only suggests them, so they hold for a limited time.
    Guessed(fn() -> Vec<Box<dyn Probe>>),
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

    /// Whether its worker is to start while the check still waits for its turn.
    fn wants_worker_early(&self) -> bool {
        false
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
    /// A mount or an unmount.
    pub(crate) mounts: bool,
    /// A change to one of these, which need not exist yet.
    pub(crate) files: Vec<PathBuf>,
}

impl Triggers {
    pub(crate) const NETWORK: Self = Self { network: true, mounts: false, files: Vec::new() };

    fn of_files(files: Vec<PathBuf>) -> Self {
        Self { files, ..Self::default() }
    }

    pub(crate) fn name_resolution() -> Self {
        Self { files: crate::dns::FILES.map(PathBuf::from).into(), ..Self::NETWORK }
    }
}

/// What one look concluded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Verdict {
    pub(crate) state: State,
    pub(crate) message: String,
    /// How long things have been so, where the probe can tell. It counts towards `settle`.
    pub(crate) steady_for: Option<Duration>,
    /// Unless zero, what this look's cost asks of the next routine one: the least time before a
    /// local look, or the time to which a remote one backs off.
    pub(crate) rest: Duration,
    pub(crate) warnings: Vec<String>,
    /// Whether reports leave the check out, as one that this node does not have.
    pub(crate) is_unlisted: bool,
}

impl From<Fault> for Verdict {
    fn from(fault: Fault) -> Self {
        Self::new(fault.state(), fault.message)
    }
}

impl Verdict {
    pub(crate) fn new(state: State, message: impl fmt::Display) -> Self {
        let message = text::one_line(&message.to_string());
        Self {
            state,
            message,
            steady_for: None,
            rest: Duration::ZERO,
            warnings: Vec::new(),
            is_unlisted: false,
        }
    }

    fn unlisted() -> Self {
        Self { is_unlisted: true, ..Self::skipped("") }
    }

    fn with_warning(mut self, line: impl fmt::Display) -> Self {
        self.warnings.push(text::one_line(&line.to_string()));
        self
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
            true => Self::waiting(lookup.summary()).paced_for(lookup),
            false => Self::ready(lookup.summary()),
        }
    }

    /// Has the look repeated as often as two DNS queries a second allow, with the jitter.
    fn paced_for(self, lookup: &SrvLookup) -> Self {
        const PER_QUERY: Duration = Duration::from_millis(750);
        /// Still sooner than slurmd's own next try.
        const MAX_COUNTED: usize = 12;
        // Silence has been paid for in time already, and each target costs an A and an AAAA query.
        let quick = lookup.trace.iter().filter(|exchange| exchange.reply != DnsReply::Silent);
        let queries = quick.count() + 2 * lookup.records.len();
        Self { rest: PER_QUERY * queries.clamp(1, MAX_COUNTED) as u32, ..self }
    }

    /// Ready with what was found, or waiting with what is missing.
    fn ready_or_waiting(result: Result<String, String>) -> Self {
        result.map_or_else(Self::waiting, Self::ready)
    }
}

/// Implements the methods of [`Probe`] that say how a check is paced, for one that wraps another.
macro_rules! paced_as {
    ($inner:tt) => {
        fn pace(&self) -> $crate::probe::Pace {
            self.$inner.pace()
        }

        fn default_settle(&self) -> std::time::Duration {
            self.$inner.default_settle()
        }

        fn wants_worker_early(&self) -> bool {
            self.$inner.wants_worker_early()
        }

        fn default_timeout(&self) -> Option<std::time::Duration> {
            self.$inner.default_timeout()
        }
    };
}
use paced_as;
