//! Whose a process on a GPU is. It runs in the worker.

use std::path::Path;
use std::{fs, io, iter};

use serde::{Deserialize, Serialize};

use crate::sys;

/// It ends a walk on which ids were used again.
const MAX_ANCESTORS: usize = 256;
/// The kernel keeps this much of the name `nvidia-cuda-mps-server`.
const MPS_SERVER: &str = "nvidia-cuda-mps";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(in super::super) enum Origin {
    LiveJob,
    /// It is still in that job's cgroup.
    EndedJob,
    /// No job and no service has it, or only the driver still knows it.
    Stray,
    /// It is a service's or a check's, or could not be read.
    Other,
}

#[derive(Debug, Clone, Default)]
struct Process {
    name: String,
    parent: u32,
    is_roots: bool,
    /// A line for each hierarchy.
    cgroups: String,
}

impl Origin {
    /// `ended` has the ids of the jobs that are known to have.
    pub(in super::super) fn of(pid: u32, ended: &[u32]) -> Self {
        let process = match Process::read(pid) {
            Ok(process) => process,
            // With `hidepid`, a user finds no process of another's.
            Err(error) if error.kind() == io::ErrorKind::NotFound && Process::read(1).is_ok() => {
                return Self::Stray;
            }
            Err(_) => return Self::Other,
        };
        let parent = |child: &Process| Process::read(child.parent).ok();
        let ancestors = iter::successors(parent(&process), parent).take(MAX_ANCESTORS);
        let this_process = Process::read(std::process::id()).unwrap_or_default();
        process.origin(
            ancestors,
            iter::once_with(Process::all).flatten(),
            this_process.service(),
            ended,
        )
    }
}

impl Process {
    fn read(pid: impl ToString) -> io::Result<Self> {
        let folder = Path::new("/proc").join(pid.to_string());
        let read = |file| sys::read_bounded(&folder.join(file), 1);
        let (status, cgroups) = (read("status")?, read("cgroup").unwrap_or_default());
        Ok(Self::parse(&status, &cgroups))
    }

    fn parse(status: &[u8], cgroups: &[u8]) -> Self {
        let status = String::from_utf8_lossy(status);
        let field =
            |key| status.lines().find_map(|line| line.strip_prefix(key)).unwrap_or("").trim();
        Self {
            name: field("Name:").to_owned(),
            parent: field("PPid:").parse().unwrap_or(0),
            // The real id, since slurmstepd takes on the user's effective one at times.
            is_roots: field("Uid:").split_whitespace().next() == Some("0"),
            cgroups: String::from_utf8_lossy(cgroups).into_owned(),
        }
    }

    fn all() -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries
            .filter_map(|entry| Self::read(entry.file_name().to_str()?.parse::<u32>().ok()?).ok())
    }

    /// Pure. `all` is gone through only where nothing else tells.
    fn origin(
        &self,
        mut ancestors: impl Iterator<Item = Self>,
        mut all: impl Iterator<Item = Self>,
        own_service: Option<&str>,
        ended: &[u32],
    ) -> Origin {
        let starter = self.vouches().or_else(|| ancestors.find_map(|ancestor| ancestor.vouches()));
        if let Some(origin) = starter {
            return origin;
        }
        if self.name == MPS_SERVER {
            return Origin::Other;
        }
        if let Some(job) = self.job() {
            let is_alive = match job.strip_prefix("job_").and_then(|id| id.parse().ok()) {
                Some(id) => !ended.contains(&id),
                None => all.any(|other| other.is_stepd() && other.job() == Some(job)),
            };
            return if is_alive { Origin::LiveJob } else { Origin::EndedJob };
        }
        // Where Slurm makes no cgroups, jobs stay in slurmd's, whatever that unit is called.
        match self.service() {
            Some(unit) if !unit.starts_with("slurmd") && Some(unit) != own_service => Origin::Other,
            _ => Origin::Stray,
        }
    }

    /// What it and its descendants are, if that follows from what it is. A load test runs under our worker.
    fn vouches(&self) -> Option<Origin> {
        let is_worker = self.is_roots && self.name == "nodegate-worker";
        self.is_stepd().then_some(Origin::LiveJob).or(is_worker.then_some(Origin::Other))
    }

    /// A job may call itself anything, but is not root's.
    fn is_stepd(&self) -> bool {
        self.is_roots && self.name.starts_with("slurmstepd")
    }

    fn paths(&self) -> impl Iterator<Item = &str> {
        self.cgroups.lines().filter_map(|line| line.splitn(3, ':').nth(2))
    }

    /// The name of its job's cgroup: `job_12`, or from Slurm 26.05 a code that does not tell the id.
    fn job(&self) -> Option<&str> {
        let holds_jobs =
            |name: &str| name.ends_with("slurmstepd.scope") || name.starts_with("uid_");
        let is_job =
            |name: &&str| name.starts_with("job_") || (name.len() == 14 && name.starts_with('s'));
        self.paths().find_map(|path| {
            path.split('/').skip_while(|name| !holds_jobs(name)).nth(1).filter(is_job)
        })
    }

    /// Its unit, if that is a service of the system and no user's manager.
    fn service(&self) -> Option<&str> {
        let is_unit = |name: &&str| !name.is_empty() && !name.ends_with(".slice");
        let mut units = self.paths().filter_map(|path| path.split('/').find(is_unit));
        units.find(|unit| unit.ends_with(".service") && !unit.starts_with("user@"))
    }
}

#[cfg(any(test, fuzzing))]
pub(super) fn fuzz(text: &str) {
    let process = Process::parse(text.as_bytes(), text.as_bytes());
    process.origin(iter::empty(), iter::once(process.clone()), None, &[12]);
}

#[cfg(test)]
mod tests {
    use super::Origin::{EndedJob, LiveJob, Other, Stray};
    use super::*;

    const SCOPE: &str = "0::/system.slice/slurmstepd.scope";

    fn process(name: &str, is_roots: bool, cgroups: &str) -> Process {
        Process { name: name.into(), parent: 0, is_roots, cgroups: cgroups.into() }
    }

    fn origin(name: &str, cgroups: &str, parent: Process) -> Origin {
        let stepd = process("slurmstepd", true, &format!("{SCOPE}/s5K1KKYAYG5D00/step_0/slurm"));
        let (ancestors, all) = (iter::once(parent), iter::once(stepd));
        process(name, false, cgroups).origin(ancestors, all, Some("site.service"), &[12])
    }

    #[test]
    fn the_cgroup_of_an_orphan_tells_whose_it_is() {
        let v1 =
            |job| format!("7:freezer:/slurm/uid_5/job_{job}/step_0\n1:name=systemd:/a.service");
        for (cgroups, expected) in [
            ("0::/", Stray),
            (&format!("{SCOPE}/job_12/step_0/user/task_0"), EndedJob),
            (&format!("{SCOPE}/job_123/step_0/user/task_0"), LiveJob),
            (&format!("{SCOPE}/s5K1KKYAYG5D00/step_extern/user/task_0"), LiveJob),
            (&format!("{SCOPE}/s5K1KKYAYG5C00/step_0/user/task_0"), EndedJob),
            (&format!("{SCOPE}/system"), Stray),
            (&v1(12), EndedJob),
            (&v1(13), LiveJob),
            ("0::/system.slice/nvidia-dcgm.service", Other),
            ("0::/system.slice/slurmd.service", Stray),
            ("0::/system.slice/site.service", Stray),
            ("0::/user.slice/user-5.slice/user@5.service/app.slice/mine.service", Stray),
            ("0::/user.slice/user-5.slice/session-3.scope", Stray),
        ] {
            assert_eq!(origin("python", cgroups, process("init", true, "")), expected, "{cgroups}");
        }
    }

    #[test]
    fn roots_slurmstepd_vouches_for_its_descendants() {
        assert_eq!(origin("python", "0::/", process("slurmstepd", true, "")), LiveJob);
        assert_eq!(origin("python", "0::/", process("slurmstepd", false, "")), Stray);
    }

    #[test]
    fn the_program_of_a_check_is_no_leftover() {
        assert_eq!(origin("nccl", "0::/", process("nodegate-worker", true, "")), Other);
        assert_eq!(origin("nccl", "0::/", process("nodegate-worker", false, "")), Stray);
    }

    #[test]
    fn the_mps_server_and_a_process_that_only_the_driver_knows() {
        assert_eq!(origin(MPS_SERVER, "0::/", Process::default()), Other);
        let is_hidden = Process::read(1).is_err();
        assert_eq!(Origin::of(u32::MAX, &[]), if is_hidden { Other } else { Stray });
    }
}
