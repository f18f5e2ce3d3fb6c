//! What probes are made of.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::{Shared, Verdict, second_opinion};
use crate::dns::{ResolvConf, SrvLookup};
use crate::program::{Run, RunProgram};
use crate::report::Fault;
use crate::slurm::{NoReading, Printed, Reading, Release, SRV_NAME, Scontrol, Slurmd, Survey};
use crate::sys::Limit;
use crate::text;
use crate::worker::{NoAnswer, Task, Worker};

/// What a probe has to work with during one look.
pub(crate) struct Look<'a> {
    pub(crate) limit: Limit<'a>,
    pub(crate) slurmd: &'a Slurmd,
    pub(crate) shared: &'a Shared,
    pub(crate) worker: &'a mut Worker,
}

impl Look<'_> {
    pub(super) fn isolated<T: Task>(&mut self, task: &T) -> Result<T::Output, NoAnswer> {
        self.worker.run(task, self.limit)
    }

    pub(crate) fn read_slurm_files(&self) -> Result<Reading, NoReading> {
        self.shared.read_slurm_files(self.limit)
    }

    /// What `slurmd -G` makes of these files. `None` if it cannot be asked.
    pub(super) fn ask_slurmd(&self, reading: &Reading) -> Result<Option<Arc<Printed>>, Fault> {
        let opinion = self.shared.second_opinion(self.limit);
        opinion.ok_or_else(second_opinion::no_answer)?.ask(reading, self)
    }

    /// The verdict on files that our own reading cannot get through, or in which it finds no
    /// record of this node.
    pub(super) fn unless_slurmd_accepts(
        &self,
        own: &Fault,
        reading: &Reading,
        is_implied: bool,
    ) -> Verdict {
        let printed = self.ask_slurmd(reading).ok().flatten();
        second_opinion::weigh(own.clone(), printed.as_deref(), is_implied)
    }

    pub(super) fn scontrol(&mut self, survey: Option<Arc<Survey>>) -> Scontrol<'_> {
        Scontrol::new(self.slurmd, survey, self.worker, self.limit)
    }

    /// Passes on a verdict that rests on Slurm's files.
    pub(super) fn based_on_slurm_files(&self, verdict: Verdict) -> Verdict {
        if !verdict.state.passes() {
            self.shared.doubt_slurm_files();
        }
        verdict
    }

    /// Slurm's files, if they are on the node and answer promptly. For a check that can do without.
    pub(super) fn glance(&self) -> Option<Arc<Survey>> {
        self.files_at_hand().map(|reading| reading.survey)
    }

    pub(super) fn files_at_hand(&self) -> Option<Reading> {
        const GLANCE_TIMEOUT: Duration = Duration::from_secs(2);
        self.shared.glance(self.limit.at_most(GLANCE_TIMEOUT.min(self.limit.remaining() / 2)))
    }

    /// The node's name in slurm.conf, if a glance shows it.
    pub(super) fn configured_node_name(&self) -> Option<String> {
        Some(self.glance()?.node.as_ref().ok()?.as_ref()?.0.name.clone())
    }

    pub(super) fn likely_node_name(&self) -> String {
        let unconfigured = || self.slurmd.node_names().swap_remove(0);
        self.slurmd
            .given_node_name()
            .or_else(|| self.configured_node_name())
            .unwrap_or_else(unconfigured)
    }

    /// Runs a program for the rest of the look. Nothing that it starts outlives the run.
    pub(super) fn run_program(
        &mut self,
        argv: Vec<String>,
        environment: Vec<(String, String)>,
    ) -> Result<Run, NoAnswer> {
        /// Lets the worker hand over the output of a program that it has killed at the limit.
        const HANDOVER: Duration = Duration::from_millis(80);
        let task = RunProgram { argv, environment, timeout: self.limit.remaining() };
        let run = self
            .worker
            .run(&task, Limit { deadline: self.limit.deadline + HANDOVER, ..self.limit });
        self.worker.retire();
        run
    }

    pub(super) fn slurm_release(&mut self) -> Option<Release> {
        self.slurmd.release(self.worker, self.limit)
    }

    pub(super) fn resolve_host(
        &mut self,
        host: &str,
        port: u16,
    ) -> Result<Vec<SocketAddr>, String> {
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
