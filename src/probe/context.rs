//! What a probe can use while it runs: Slurm's files, the worker, DNS and the network.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Verdict, second_opinion};
use crate::dns::{ResolvConf, SrvLookup};
use crate::look::{Baseline, CheckId, Occasion};
use crate::report::Fault;
use crate::slurm::{
    CachedConf, NoConf, ParsedConf, Printed, SRV_NAME, Scontrol, SlurmState, SlurmVersion, Slurmd,
};
use crate::sys::{TimeLimit, trouble};
use crate::text;
use crate::worker::program::{End, Run, RunProgram};
use crate::worker::{NoAnswer, Task, Worker};

pub(crate) struct ProbeContext<'a> {
    pub(crate) limit: TimeLimit<'a>,
    pub(crate) slurmd: &'a Slurmd,
    pub(crate) slurm: &'a SlurmState,
    pub(crate) worker: &'a mut Worker,
    pub(crate) occasion: Occasion,
    /// What has worked in this boot, and is expected since.
    pub(crate) baseline: &'a Baseline,
    /// How long a costly reading may stand. It is zero while somebody waits for the answer.
    pub(crate) max_age: Duration,
    /// Whether a job's start or end waits for the answer.
    pub(crate) is_for_job: bool,
}

impl<'a> ProbeContext<'a> {
    pub(super) fn worked(&self, id: &CheckId) -> Option<&'a [String]> {
        self.baseline.get(id).map(Vec::as_slice)
    }

    /// For what a node in service does only at one look in ten, while all is well.
    pub(super) fn is_long_since(&self, at: Instant) -> bool {
        at.elapsed() >= self.max_age.saturating_mul(10)
    }

    pub(super) fn run_in_worker<T: Task>(&mut self, task: &T) -> Result<T::Output, NoAnswer> {
        self.worker.run(task, self.limit)
    }

    pub(crate) fn read_slurm_files(&self) -> Result<CachedConf, NoConf> {
        self.slurm.read_slurm_files(self.limit)
    }

    /// What `slurmd -G` makes of these files. `None` if it cannot be asked.
    pub(super) fn ask_slurmd(&self, cached: &CachedConf) -> Result<Option<Arc<Printed>>, Fault> {
        let listings = self.slurm.listings(self.limit);
        listings.ok_or_else(crate::slurm::no_listing_in_time)?.ask(cached, self.slurmd, self.limit)
    }

    /// The verdict on files that our own reading cannot get through, or in which it finds no
    /// record of this node.
    pub(super) fn unless_slurmd_accepts(
        &self,
        fault: &Fault,
        cached: &CachedConf,
        is_from_slurm: bool,
    ) -> Verdict {
        let printed = self.ask_slurmd(cached).ok().flatten();
        second_opinion::weigh(fault.clone(), printed.as_deref(), is_from_slurm)
    }

    pub(super) fn scontrol(&mut self, parsed: Option<Arc<ParsedConf>>) -> Scontrol<'_> {
        Scontrol::new(self.slurmd, parsed, self.worker, self.limit)
    }

    /// Slurm's files, if they are on the node and answer promptly. For a check that can do without.
    pub(super) fn read_without_fetch(&self) -> Option<CachedConf> {
        const NO_FETCH_TIMEOUT: Duration = Duration::from_secs(2);
        let whole = self.limit.at_most(self.limit.remaining() / 2);
        // Time that went to waiting for another caller's read is not the files' to lose.
        trouble::repeating(|| {
            let limit = whole.at_most(NO_FETCH_TIMEOUT);
            let files = self.slurm.read_without_fetch(limit);
            (files, limit.has_ended() && !whole.has_ended())
        })
    }

    pub(super) fn parsed_without_fetch(&self) -> Option<Arc<ParsedConf>> {
        self.read_without_fetch().map(|files| files.parsed)
    }

    /// The node's name in slurm.conf, if that is at hand.
    fn configured_node_name(&self) -> Option<String> {
        Some(self.read_without_fetch()?.parsed.record()?.0.name.clone())
    }

    pub(super) fn likely_node_name(&self) -> String {
        let unconfigured = || self.slurmd.node_names().swap_remove(0);
        self.slurmd
            .given_node_name()
            .or_else(|| self.configured_node_name())
            .unwrap_or_else(unconfigured)
    }

    /// Runs a program for the rest of the look.
    pub(super) fn run_program(
        &mut self,
        argv: Vec<String>,
        environment: Vec<(String, String)>,
        may_detach: bool,
    ) -> Result<Run, NoAnswer> {
        /// Lets the worker hand over the output of a program that it has killed at the limit.
        const HANDOVER: Duration = Duration::from_millis(80);
        let task = RunProgram { argv, environment, may_detach, timeout: self.limit.remaining() };
        let run = self
            .worker
            .run(&task, TimeLimit { deadline: self.limit.deadline + HANDOVER, ..self.limit });
        self.worker.restart();
        if let Ok(Run { end: End::NoResources(cause), .. }) = &run {
            self.worker.own_fault = Some(cause.clone());
        }
        run
    }

    pub(super) fn slurm_version(&mut self) -> Option<SlurmVersion> {
        self.slurmd.version(self.worker, self.limit)
    }

    pub(super) fn resolve_host(
        &mut self,
        host: &str,
        port: u16,
    ) -> Result<Vec<SocketAddr>, String> {
        crate::dns::resolve_host(host, port, self.worker, self.limit)
    }

    pub(crate) fn lookup_srv(&mut self, name: &str) -> SrvLookup {
        let known = self.slurmd.known_version();
        self.lookup_srv_with(name, known, Self::slurm_version)
    }

    /// `find_version` is called only if the version is not `known`, and the answer depends on it.
    pub(crate) fn lookup_srv_with(
        &mut self,
        name: &str,
        known: Option<SlurmVersion>,
        find_version: impl FnOnce(&mut Self) -> Option<SlurmVersion>,
    ) -> SrvLookup {
        let (mut conf, limit) = (ResolvConf::load(), self.limit);
        if name == SRV_NAME {
            let Some(version) = known else {
                let forced_ndots = || find_version(self)?.forced_ndots();
                return crate::dns::lookup_srv_as_slurmd(name, &conf, forced_ndots, limit);
            };
            conf.ndots = version.forced_ndots().unwrap_or(conf.ndots);
        }
        crate::dns::lookup_srv(name, &conf, limit)
    }

    /// Connects to the first of `addresses` that answers, or says what each of them did.
    pub(super) fn connect_to_any(&self, addresses: &[SocketAddr]) -> Result<SocketAddr, String> {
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
