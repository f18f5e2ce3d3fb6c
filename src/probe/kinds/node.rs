//! `node`: the host name maps to a node record whose memory and CPUs the machine has.

use std::path::Path;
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
use crate::sys::{pci, sysfs};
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

/// GH200, GB200 and GB300. Their driver adds the GPU's memory to the machine's.
const GPUS_THAT_ADD_MEMORY: [u32; 5] = [0x2342, 0x2345, 0x2348, 0x2941, 0x31c2];

struct Node(SlurmFiles);

/// What slurmd would report.
struct Machine {
    cpus: u64,
    memory_mib: u64,
}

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
        let verdict = match (node, Machine::read()) {
            (None, _) => Verdict::not_asked("a dynamic node has no record to match"),
            (Some((name, wanted)), Some(machine)) => {
                let claims_cpus = wanted.claims_cpus || context.slurmd.options.claims_cpus();
                let (wanted, sysfs) = (Hardware { claims_cpus, ..wanted }, pci::SYSFS.as_ref());
                let mut verdict = judge(name, &wanted, &machine, || may_gain_memory(sysfs));
                // slurmd measures the memory before it detects GPUs, which may itself start their
                // driver. Our first look then already finds what slurmd did not.
                verdict.needs_restart |= context.slurmd.is_this_process()
                    && !wanted.is_trusted
                    && has_gpu_that_adds_memory(sysfs);
                verdict
            }
            (Some(_), None) => Verdict::waiting("cannot count CPUs and memory"),
        };
        verdict.based_on_slurm_files()
    }
}

impl Machine {
    fn read() -> Option<Self> {
        let ask = |name| u64::try_from(sysconf(name).ok()??).ok();
        Some(Self {
            cpus: ask(SysconfVar::_NPROCESSORS_ONLN)?,
            memory_mib: slurms_mib(ask(SysconfVar::_PHYS_PAGES)?, ask(SysconfVar::PAGE_SIZE)?),
        })
    }
}

/// Every release rounds the pages to a C `float`, which from 64 GiB on can gain or lose a MiB.
fn slurms_mib(pages: u64, page_size: u64) -> u64 {
    (f64::from(pages as f32) * (page_size as f64 / f64::from(1 << 20))) as u64
}

fn has_gpu_that_adds_memory(sysfs: &Path) -> bool {
    let mut gpus = pci::functions(sysfs).into_iter().filter(pci::Function::is_display);
    gpus.any(|gpu| gpu.is_one_of(pci::NVIDIA, &GPUS_THAT_ADD_MEMORY) && !gpu.is_passed_through())
}

/// The firmware sets NUMA nodes aside for memory that a driver adds, such as that of CXL devices.
fn has_empty_numa_node(sysfs: &Path) -> bool {
    let nodes = |name| sysfs::numbers(&sysfs.join("devices/system/node").join(name));
    !(&nodes("possible") - &nodes("has_cpu")).is_subset(&nodes("has_memory"))
}

fn may_gain_memory(sysfs: &Path) -> bool {
    has_empty_numa_node(sysfs) || has_gpu_that_adds_memory(sysfs)
}

fn judge(
    name: &str,
    wanted: &Hardware,
    &Machine { cpus, memory_mib }: &Machine,
    may_gain_memory: impl FnOnce() -> bool,
) -> Verdict {
    let has_cpus = text::counted(cpus as usize, "CPU");
    let percent = memory_mib as f64 / wanted.memory_mib as f64 * 100.0;
    let verdict = if !wanted.is_trusted && !wanted.claims_cpus && cpus < wanted.cpus {
        Verdict::failed(format!(
            "{name} has {has_cpus} online and slurm.conf expects {}; is SMT switched off?",
            wanted.cpus
        ))
    } else if !wanted.is_trusted && percent < wanted.memory_percent {
        let share = match wanted.memory_percent {
            100.0 => String::new(),
            percent => format!("{percent}% of "),
        };
        let (state, advice) = match may_gain_memory() {
            true => (State::Waiting, "a driver may still add that of a GPU or a CXL device"),
            false => (State::Failed, "lower RealMemory, or look for a failed module"),
        };
        let message = format!(
            "{name} has too little memory for its RealMemory: {memory_mib} < {share}{} MiB; {advice}",
            wanted.memory_mib
        );
        Verdict::new(state, message)
    } else {
        Verdict::ready(format!("this is {name}, with {has_cpus} and {memory_mib} MiB"))
    };
    // slurmd measures the machine only when it starts.
    Verdict { needs_restart: !verdict.state.passes(), ..verdict }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_rounded_as_slurmd_rounds_it() {
        for (kib, page_kib, mib) in [
            (1_056_460_788, 4, 1_031_700),
            (1_056_460_764, 4, 1_031_699),
            (65_535_996, 4, 63_999),
            (1_056_460_736, 64, 1_031_699),
            (4 << 30, 4, 4 << 20),
        ] {
            assert_eq!(slurms_mib(kib / page_kib, page_kib << 10), mib, "{kib}");
        }
    }

    #[test]
    fn only_memory_that_may_still_come_is_waited_for() {
        let wanted = Hardware::of("CPUs=4 RealMemory=1000");
        for (cpus, memory_mib, may_gain, state) in [
            (4, 1000, true, State::Ready),
            (4, 999, true, State::Waiting),
            (4, 999, false, State::Failed),
            (3, 999, true, State::Failed),
        ] {
            let verdict = judge("n1", &wanted, &Machine { cpus, memory_mib }, || may_gain);
            assert_eq!((verdict.state, verdict.needs_restart), (state, state != State::Ready));
        }
    }

    #[test]
    fn a_numa_node_that_has_lost_its_memory_promises_none() {
        let tree = sysfs::Tree::new();
        assert!(!may_gain_memory(tree.path()));
        for (possible, has_cpu, has_memory, may_gain) in
            [("0-1", "0-1", "0", false), ("0-2", "0", "0,1-2", false), ("0-8", "0", "0-1", true)]
        {
            tree.write("devices/system/node/possible", possible);
            tree.write("devices/system/node/has_cpu", has_cpu);
            tree.write("devices/system/node/has_memory", has_memory);
            assert_eq!(may_gain_memory(tree.path()), may_gain, "{possible}");
        }
    }
}
