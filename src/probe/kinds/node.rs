//! `node`: the host name maps to a node record whose memory and CPUs the machine has.

use std::fs;
use std::time::Duration;

use nix::unistd::{SysconfVar, sysconf};

use crate::probe::slurm_files::SlurmFiles;
use crate::probe::{
    Automatic, Built, CONF_POLL_INTERVAL, CONF_PROBE_TIMEOUT, Kind, NeededToStart, Probe,
    ProbeContext, ProbeFactory, Retry, Triggers, Verdict, Watched,
};
use crate::report::State;
use crate::settings::Settings;
use crate::slurm::{Hardware, Slurmd};
use crate::text;

pub(super) const KIND: Kind = Kind {
    keys: &["node"],
    automatic: &[Automatic::FromSlurm(|| Box::new(Node(SlurmFiles::Automatic)))],
    needed_to_start: NeededToStart::Yes,
    runs_before_gres: true,
    reruns_after_fetch: true,
    watched: Watched::Never,
    ..Kind::new("node", build)
};

struct Node(SlurmFiles);

fn build(settings: &Settings) -> Built {
    let overrides = SlurmFiles::read_overrides(settings)?;
    Ok(ProbeFactory::new(move || Node(SlurmFiles::new(overrides.clone()))))
}

impl Probe for Node {
    fn retry(&self) -> Retry {
        Retry::Poll(CONF_POLL_INTERVAL)
    }

    fn default_timeout(&self) -> Option<Duration> {
        Some(CONF_PROBE_TIMEOUT)
    }

    fn needs_slurm_files(&self) -> bool {
        self.0.has_slurmds_conf()
    }

    fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        self.0.triggers(slurmd)
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let cached = match self.0.read(context) {
            Ok(cached) => cached,
            // One warning, for all the automatic checks that lack the files.
            Err(verdict) if verdict.state == State::Skipped => {
                return verdict.with_warning(
                    "nothing that Slurm's files ask for is checked, since they are not on this node",
                );
            }
            Err(verdict) => return *verdict,
        };
        let node = match &cached.parsed.node {
            Ok(node) => node.as_ref().and_then(|(node, _)| Some((&node.name, node.hardware?))),
            Err(fault) => {
                return self.0.without_node(fault, &cached, context).based_on_slurm_files();
            }
        };
        let verdict = match (node, online_cpus().zip(memory_mib())) {
            (None, _) => Verdict::not_asked("a dynamic node has no record to match"),
            (Some((name, wanted)), Some((cpus, memory))) => {
                let claims_cpus = wanted.claims_cpus || context.slurmd.options.claims_cpus();
                judge(name, &Hardware { claims_cpus, ..wanted }, cpus, memory)
            }
            (Some(_), None) => Verdict::waiting("cannot count CPUs and memory; is /proc mounted?"),
        };
        verdict.based_on_slurm_files()
    }
}

fn online_cpus() -> Option<u64> {
    sysconf(SysconfVar::_NPROCESSORS_ONLN).ok()??.try_into().ok()
}

fn memory_mib() -> Option<u64> {
    let table = fs::read_to_string("/proc/meminfo").ok()?;
    let line = table.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? / 1024)
}

fn judge(name: &str, wanted: &Hardware, cpus: u64, memory_mib: u64) -> Verdict {
    let has_cpus = text::counted(cpus as usize, "CPU");
    let percent = memory_mib as f64 / wanted.memory_mib as f64 * 100.0;
    if !wanted.is_trusted && percent < wanted.memory_percent {
        let share = match wanted.memory_percent {
            100.0 => String::new(),
            percent => format!("{percent}% of "),
        };
        return Verdict::failed(format!(
            "{name} has too little memory for its RealMemory: {memory_mib} < {share}{} MiB; \
             lower RealMemory, or look for a failed module",
            wanted.memory_mib
        ));
    }
    if !wanted.is_trusted && !wanted.claims_cpus && cpus < wanted.cpus {
        return Verdict::failed(format!(
            "{name} has {has_cpus} online and slurm.conf expects {}; is SMT switched off?",
            wanted.cpus
        ));
    }
    Verdict::ready(format!("this is {name}, with {has_cpus} and {memory_mib} MiB"))
}
