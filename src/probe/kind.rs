//! All that the rest of nodegate needs to know about a kind of check.

use std::panic::RefUnwindSafe;
use std::sync::Arc;
use std::{fmt, io};

use super::{KINDS, Probe};
use crate::look::{Baseline, CheckId, Occasion};
use crate::settings::{ConfigError, Settings, TomlWriter};
use crate::sys::{TimeLimit, pci};
use crate::worker::{self, Handler, Worker};

pub(crate) type Built = Result<ProbeFactory, ConfigError>;
type Guess = fn(&Clues<'_>) -> Vec<Box<dyn Probe>>;
type Describe = fn(&mut TomlWriter, &mut Worker, TimeLimit<'_>) -> io::Result<()>;

#[derive(Debug)]
pub(crate) struct Kind {
    pub(crate) name: &'static str,
    /// Reads a table of this kind.
    pub(crate) build: fn(&Settings) -> Built,
    /// Its own keys, besides those that every check takes.
    pub(crate) keys: &'static [&'static str],
    /// Keys of which at least one must be given.
    pub(crate) needs_one_of: &'static [&'static str],
    /// The keys that say what a table is about, if those are not the needed ones.
    pub(crate) subject_keys: &'static [&'static str],
    pub(crate) automatic: &'static [Automatic],
    /// The calls of its own that it hands to the worker.
    pub(crate) tasks: &'static [Handler],
    /// For `nodegate init`: writes the tables that this node would pass now.
    pub(crate) describe: Option<Describe>,
    pub(crate) needed_to_start: NeededToStart,
    /// Whether it runs again in a patched slurmd that has loaded slurm.conf and is about to read GRES.
    pub(crate) runs_before_gres: bool,
    /// Whether it must pass anew on a fresh copy of Slurm's files at the end of a long hold.
    pub(crate) reruns_after_fetch: bool,
    pub(crate) watched: Watched,
    /// Whether what has worked of a subject is expected after a reboot, until a release accepts its
    /// loss. What Slurm's files state needs no such memory.
    pub(crate) is_remembered: fn(&str) -> bool,
    /// Whether its faults are mostly those of a server, which all nodes share.
    pub(crate) is_shared: bool,
    /// Whether a fault of a subject is one of the node's own hardware.
    pub(crate) is_hardware: fn(&str) -> bool,
}

/// How often the checks of a kind run after the boot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Watched {
    /// They are about slurmd's start, and not about the node's health.
    Never,
    /// At `watch_interval`: they start a process, or call a driver or a server.
    Seldom,
    /// Every few seconds, unless the probe backs off from a server.
    Often,
    /// When [`Probe::events`] has news, and at the usual times while they do not pass.
    OnEvent,
}

/// The checks of a kind that are added without being configured.
#[derive(Debug)]
pub(crate) enum Automatic {
    /// Slurm's files ask for it, on a machine that runs slurmd.
    FromSlurm(fn() -> Box<dyn Probe>),
    /// The machine's hardware, its fstab or its past gives them.
    Guessed(Guess),
}

/// What those checks are made from. One that has worked is made again, even if its hardware has gone.
pub(crate) struct Clues<'a> {
    pub(crate) functions: &'a [pci::Function],
    pub(crate) baseline: &'a Baseline,
    pub(crate) occasion: Occasion,
}

/// Whether slurmd dies, or registers as invalid, while a check of a kind does not pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum NeededToStart {
    No,
    Yes,
    #[cfg_attr(not(feature = "nvml"), expect(dead_code))]
    IfSlurmCountsGpus,
}

impl Kind {
    /// A kind that takes no keys, runs only where it is configured, and means nothing to slurmd.
    pub(crate) const fn new(name: &'static str, build: fn(&Settings) -> Built) -> Self {
        Self {
            name,
            build,
            keys: &[],
            needs_one_of: &[],
            subject_keys: &[],
            automatic: &[],
            tasks: &[],
            describe: None,
            needed_to_start: NeededToStart::No,
            runs_before_gres: false,
            reruns_after_fetch: false,
            watched: Watched::Often,
            is_remembered: |_| false,
            is_shared: false,
            is_hardware: |_| false,
        }
    }

    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.name == name)
    }

    pub(crate) fn names<'a>() -> Vec<&'a str> {
        KINDS.iter().map(|kind| kind.name).collect()
    }
}

pub(crate) fn outlasts_boot(id: &CheckId) -> bool {
    id.is_of_guess()
        || KINDS.iter().any(|kind| id.subject_as(kind.name).is_some_and(kind.is_remembered))
}

pub(crate) fn is_hardware(id: &CheckId) -> bool {
    KINDS.iter().any(|kind| id.subject_as(kind.name).is_some_and(kind.is_hardware))
}

/// Finds any task that a probe may hand to the worker.
pub(crate) fn find_task(name: &str) -> Option<Handler> {
    let common = [crate::dns::TASKS, crate::slurm::TASKS, worker::TASKS];
    let mut lists = common.into_iter().chain(KINDS.iter().map(|kind| kind.tasks));
    lists.find_map(|list| Handler::find(list, name))
}

/// A table that has been read. Each call gets its own probe, since probes keep state.
#[derive(Clone)]
pub(crate) struct ProbeFactory(Arc<dyn Fn() -> Box<dyn Probe> + Send + Sync + RefUnwindSafe>);

impl ProbeFactory {
    pub(super) fn new<P: Probe + 'static>(
        make: impl Fn() -> P + Send + Sync + RefUnwindSafe + 'static,
    ) -> Self {
        Self(Arc::new(move || Box::new(make())))
    }

    pub(crate) fn cloning(probe: impl Probe + Clone + Sync + RefUnwindSafe + 'static) -> Self {
        Self::new(move || probe.clone())
    }

    pub(crate) fn make(&self) -> Box<dyn Probe> {
        self.0()
    }
}

impl fmt::Debug for ProbeFactory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ProbeFactory")
    }
}
