//! Which GPUs jobs have freed, in Slurm's terms.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Answer, Origin, Usage};
use crate::look::FreedGpus;
use crate::probe::kinds::gpu::nvidia::mig;
use crate::slurm::{AutoDetect, Gpus, ParsedConf, SlurmVersion};

/// Each is far above any node's. They bound the work on text that comes from outside.
const MAX_JOBS: usize = 256;
const MAX_DEVICES: usize = 256;
const MAX_PROCESSES: usize = 1024;
const MAX_UUID_LENGTH: usize = 96;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(in super::super) struct Freed {
    /// The earliest first.
    pub(super) jobs: Vec<(Option<u32>, Vec<Device>)>,
    pub(in super::super) numbering: Numbering,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(in super::super) enum Device {
    /// Its place in slurmd's list, which is neither a minor number nor the driver's index.
    Index(usize),
    /// Slurm gives it for a MIG instance that it has detected, and from 26.05 for such a card too.
    Uuid(String),
}

/// What there is to tell the order of slurmd's list by.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(in super::super) enum Numbering {
    /// Or none that give the node a GPU.
    #[default]
    NoFiles,
    Unreadable,
    /// With the release, if they name MIG instances.
    Files(Gpus, Option<SlurmVersion>),
}

impl Freed {
    /// `numbering` is called only if there is something to ask.
    pub(super) fn new(all: &[FreedGpus], numbering: impl FnOnce() -> Numbering) -> Self {
        let jobs = all.iter().map(|freed| (freed.job, devices(freed)));
        let jobs: Vec<_> = jobs.filter(|(_, devices)| !devices.is_empty()).take(MAX_JOBS).collect();
        let numbering = if jobs.is_empty() { Numbering::NoFiles } else { numbering() };
        Self { jobs, numbering }
    }

    pub(in super::super) fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// `locate` gives a vendor's own names for a job's GPUs. Each is asked about once, for the first
    /// job that freed it.
    pub(in super::super) fn answer<Place: Ord>(
        &self,
        locate: impl Fn(&[Device]) -> Vec<Place>,
        ask: impl Fn(Place) -> Option<Usage>,
    ) -> Answer {
        let (mut jobs, mut has_unmapped) = (BTreeMap::new(), false);
        for (job, devices) in &self.jobs {
            let places = locate(devices);
            has_unmapped |= places.len() < devices.len();
            for place in places {
                jobs.entry(place).or_insert(*job);
            }
        }
        let usages = jobs.into_iter().filter_map(|(place, job)| Some((job, ask(place)?)));
        Answer { usages: usages.collect(), has_unmapped }
    }

    pub(in super::super) fn origins(&self, pids: BTreeSet<u32>) -> Vec<(u32, Origin)> {
        let ended: Vec<u32> = self.jobs.iter().filter_map(|(job, _)| *job).collect();
        pids.into_iter().take(MAX_PROCESSES).map(|pid| (pid, Origin::of(pid, &ended))).collect()
    }
}

/// Slurm writes the two lists side by side.
fn devices(freed: &FreedGpus) -> Vec<Device> {
    let [indexes, names] = [&freed.indexes, &freed.cuda_devices]
        .map(|list| list.split_terminator(',').take(MAX_DEVICES).collect::<Vec<_>>());
    let is_uuid = |name: &&&str| {
        (name.starts_with("GPU-") || name.starts_with("MIG-")) && name.len() <= MAX_UUID_LENGTH
    };
    let indexes = if indexes.is_empty() { &names } else { &indexes };
    let device = |(at, index): (usize, &&str)| match names.get(at).filter(is_uuid) {
        Some(uuid) => Some(Device::Uuid((*uuid).to_owned())),
        None => index.parse().ok().map(Device::Index),
    };
    indexes.iter().enumerate().filter_map(device).collect()
}

impl Numbering {
    pub(super) fn of(
        files: Option<&ParsedConf>,
        version: impl FnOnce() -> Option<SlurmVersion>,
    ) -> Self {
        let gres = match files.map(|files| &files.node) {
            None | Some(Ok(None)) => return Self::NoFiles,
            Some(Ok(Some((_, gres)))) if gres.fault.is_none() => gres,
            Some(_) => return Self::Unreadable,
        };
        let detection = gres.adds_gpus_by.unwrap_or(gres.gpus.detection);
        let has_mig = gres
            .gpus
            .wanted
            .iter()
            .any(|(kind, _)| kind.as_deref().and_then(mig::profile).is_some());
        match detection == AutoDetect::Off && gres.gpus.listed.is_empty() {
            true => Self::NoFiles,
            false => Self::Files(
                Gpus { detection, ..gres.gpus.clone() },
                has_mig.then(version).flatten(),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Device::{Index, Uuid};
    use super::*;

    fn read(indexes: &str, cuda_devices: &str) -> Vec<Device> {
        devices(&FreedGpus {
            indexes: indexes.into(),
            cuda_devices: cuda_devices.into(),
            ..FreedGpus::default()
        })
    }

    #[test]
    fn a_uuid_goes_before_the_index_beside_it() {
        assert_eq!(read("1,3", "1,MIG-a"), [Index(1), Uuid("MIG-a".into())]);
        assert_eq!(read("2", "0"), [Index(2)]);
        assert_eq!(read("2", ""), [Index(2)]);
        assert_eq!(read("", "GPU-b,1"), [Uuid("GPU-b".into()), Index(1)]);
    }

    #[test]
    fn nonsense_names_no_gpu_and_long_lists_are_cut() {
        assert_eq!(read("-1,,é,0-3,99999999999999999999999", "NoDevFiles"), []);
        assert_eq!(read("", &format!("GPU-{}", "a".repeat(200))), []);
        assert_eq!(read(&"0,".repeat(100_000), "").len(), MAX_DEVICES);
        let empty = Freed::new(&[FreedGpus::default()], || Numbering::Unreadable);
        assert_eq!((empty.jobs.len(), empty.numbering), (0, Numbering::NoFiles));
    }
}
