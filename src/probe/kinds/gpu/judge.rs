//! Decides whether the GPUs that answered are the ones that are expected. Pure.

use std::collections::BTreeSet;

use super::nvidia_name;
use super::nvml::{Gpu, Inventory, NoNvml};
use crate::probe::Verdict;
use crate::report::{Fault, State};
use crate::slurm::{AutoDetect, Gpus, SlurmVersion};
use crate::text;

/// What a demand counts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Unit {
    Card,
    /// MIG instances: any, or of one profile, which may follow a part of the card's name.
    Instance(Option<String>),
    /// What Slurm calls a GPU: an instance, or a card without MIG. Its name must hold this text.
    Schedulable(Option<String>),
}

#[derive(Debug, Clone, Default)]
pub(super) struct Expectation {
    pub(super) demands: Vec<(Unit, u64)>,
    /// If not empty, only the cards with these device files count.
    pub(super) device_files: Vec<String>,
    pub(super) evidence: Evidence,
    pub(super) needs_uvm: bool,
}

/// How sure it is that the GPUs are NVIDIA's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Evidence {
    #[default]
    Stated,
    /// slurmd asks the kernel module, so NVML need not be installed.
    Procfs,
    /// gres.conf names NVIDIA's device files, but slurmd does not need NVML.
    FileNames,
    /// Only a card on PCI could show it.
    None,
}

impl Expectation {
    /// `Err` says why NVML has nothing to add.
    pub(super) fn from_slurm(gpus: &Gpus) -> Result<Self, &'static str> {
        let device_files = cards_among(&gpus.listed);
        let evidence = match gpus.detection {
            _ if gpus.wanted.is_empty() => return Err("slurm.conf gives this node no GPU"),
            AutoDetect::Nvml => Evidence::Stated,
            AutoDetect::Nvidia => Evidence::Procfs,
            AutoDetect::OtherVendor => return Err("gres.conf detects GPUs other than NVIDIA's"),
            _ if !device_files.is_empty() => Evidence::FileNames,
            _ if gpus.listed.is_empty() => Evidence::None,
            _ => return Err("gres.conf lists no device file of NVIDIA's"),
        };
        // Lines that name every device decide which are used, and make the type a label.
        let wanted = gpus.total_wanted();
        let is_detected = gpus.detection != AutoDetect::Off && (gpus.listed.len() as u64) < wanted;
        let demand = |(kind, count): &(Option<String>, u64)| {
            let kind = kind.as_deref().map(str::to_ascii_lowercase);
            let unit = match kind.as_deref().and_then(mig_profile) {
                Some(_) if is_detected => Unit::Instance(kind),
                Some(profile) if gpus.listed.iter().all(|files| is_instance(files)) => {
                    Unit::Instance(Some(profile.to_owned()))
                }
                // Without detection a type is only a label.
                _ => Unit::Schedulable(kind.filter(|_| is_detected)),
            };
            (unit, *count)
        };
        let mut demands: Vec<_> = gpus.wanted.iter().map(demand).collect();
        if !is_detected && (1..gpus.listed.len()).contains(&device_files.len()) {
            // The rest are another vendor's, and the gres check sees to their files.
            demands = vec![(Unit::Schedulable(None), device_files.len() as u64)];
        }
        let device_files = if is_detected { Vec::new() } else { device_files };
        Ok(Self { demands, device_files, evidence, needs_uvm: false })
    }

    /// Exactly the cards among `used`, the files of each GPU that slurmd would register.
    pub(super) fn of_listing(gpus: &Gpus, used: &[Vec<String>]) -> Result<Self, &'static str> {
        let device_files = cards_among(used);
        let evidence = match gpus.detection {
            _ if device_files.is_empty() => return Err("slurmd uses no GPU of NVIDIA's"),
            AutoDetect::Nvml => Evidence::Stated,
            AutoDetect::Off => Evidence::FileNames,
            _ => Evidence::Procfs,
        };
        let are_instances = used.iter().all(|files| is_instance(files));
        let unit = if are_instances { Unit::Instance(None) } else { Unit::Schedulable(None) };
        let demands = vec![(unit, device_files.len() as u64)];
        Ok(Self { demands, device_files, evidence, needs_uvm: false })
    }
}

/// The card behind each device that is NVIDIA's.
fn cards_among(devices: &[Vec<String>]) -> Vec<String> {
    let card =
        |file: &String| Some(format!("/dev/nvidia{}", nvidia_name(file)?.parse::<u32>().ok()?));
    devices.iter().filter_map(|files| files.iter().find_map(card)).collect()
}

/// Whether these are the files of a MIG instance, and not of a whole card.
fn is_instance(files: &[String]) -> bool {
    files.iter().any(|file| file.contains("nvidia-caps"))
}

/// The `3g.20gb` in a type such as `a100_3g.20gb`.
pub(super) fn mig_profile(kind: &str) -> Option<&str> {
    kind.split('_').find(|word| {
        word.starts_with(|c: char| c.is_ascii_digit()) && word.contains("g.") && word.contains("gb")
    })
}

/// Leaves each instance the one spelling of its profile that this release of Slurm gives it.
pub(super) fn spell_as(version: SlurmVersion, inventory: &mut Inventory) {
    let gpus = inventory.gpus.iter_mut().flatten();
    for spellings in gpus.flat_map(|gpu| gpu.instances.iter_mut().flatten()) {
        if version < SlurmVersion(23, 2) {
            spellings.reverse();
        }
        spellings.truncate(1);
    }
}

pub(super) fn judge(expected: &Expectation, inventory: &Inventory) -> Verdict {
    let has_card = !inventory.on_pci.is_empty();
    let gpus = match (&inventory.gpus, expected.evidence) {
        (_, Evidence::None) if !has_card => return Verdict::skipped("no NVIDIA GPU is on PCI"),
        (Err(NoNvml::NotInstalled), Evidence::FileNames) if !has_card => {
            return Verdict::skipped("there is no NVML, and no NVIDIA GPU on PCI");
        }
        (Err(NoNvml::NotInstalled), Evidence::Procfs) => {
            let wanted: u64 = expected.demands.iter().map(|(_, count)| count).sum();
            let found = inventory.in_procfs;
            let message =
                format!("the kernel module lists {found} of {wanted} GPUs; there is no NVML");
            return Verdict::new(
                if found < wanted { State::Waiting } else { State::Ready },
                message,
            );
        }
        (Err(NoNvml::NotInstalled), _) => {
            return Verdict::waiting(
                "cannot load libnvidia-ml.so.1; is NVIDIA's driver installed?",
            );
        }
        (Err(NoNvml::Fault(fault)), _) => return fault.clone().into(),
        (Ok(gpus), _) => gpus,
    };
    let is_ours = |gpu: &&Gpu| {
        let files = &expected.device_files;
        files.is_empty() || gpu.device_file.as_ref().is_none_or(|file| files.contains(file))
    };
    let (healthy, faulty): (Vec<&Gpu>, Vec<&Gpu>) =
        gpus.iter().filter(is_ours).partition(|gpu| gpu.fault.is_none());
    let faults = faulty.iter().filter_map(|gpu| {
        let address = gpu.address.as_ref().map_or(String::new(), |address| format!(" ({address})"));
        Some(format!("GPU {}{address}: {}", gpu.index, gpu.fault.as_ref()?.message))
    });

    let mut tally = tally(&expected.demands, &healthy);
    // Spare cards and instances cannot stand in for a card that slurmd will hand to jobs.
    let used = cards_in_use(expected, gpus);
    let is_healthy = |file: &&&str| {
        healthy.iter().any(|gpu| gpu.device_file.as_deref().is_none_or(|own| own == **file))
    };
    let sound = used.iter().filter(is_healthy).count();
    tally.extend((sound < used.len()).then_some((&Unit::Card, sound as u64, used.len() as u64)));
    let Some((unit, found, wanted)) = tally.iter().find(|(_, found, wanted)| found < wanted) else {
        if expected.needs_uvm && !inventory.has_uvm {
            return Verdict::waiting(
                "/dev/nvidia-uvm does not exist; `nvidia-modprobe -u -c 0` creates it",
            );
        }
        let counts =
            tally.iter().map(|(unit, found, _)| text::counted(*found as usize, &unit.noun()));
        let spare = faults.map(|fault| format!("; not needed: {fault}"));
        return Verdict::ready(format!(
            "{} ready{}",
            text::abridged(counts, ", "),
            spare.collect::<String>()
        ));
    };
    let mut parts =
        vec![format!("{found} of {} ready", text::counted(*wanted as usize, &unit.noun()))];
    parts.extend(faults);
    parts.extend(hints(unit, &healthy, gpus, &inventory.on_pci));
    let message = text::abridged(parts, "; ");
    match faulty.iter().any(|gpu| gpu.fault.as_ref().map(Fault::state) == Some(State::Failed)) {
        true => Verdict::failed(message),
        false => Verdict::waiting(message),
    }
}

/// The device files that gres.conf lists, or else those of the first cards that slurmd would detect.
fn cards_in_use<'a>(expected: &'a Expectation, gpus: &'a [Gpu]) -> BTreeSet<&'a str> {
    if !expected.device_files.is_empty() {
        return expected.device_files.iter().map(String::as_str).collect();
    }
    let mut used = BTreeSet::new();
    for (unit, wanted) in
        expected.demands.iter().filter(|(unit, _)| matches!(unit, Unit::Schedulable(_)))
    {
        let whole = gpus.iter().filter(|gpu| gpu.instances.is_none() && unit.fits(gpu, None));
        let mut files: Vec<_> = whole.filter_map(|gpu| gpu.device_file.as_deref()).collect();
        files.sort_by_key(|file| (file.len(), *file));
        used.extend(files.into_iter().take(*wanted as usize));
    }
    used
}

/// Found against wanted for each demand. No instance or card serves two of Slurm's types.
fn tally<'a>(demands: &'a [(Unit, u64)], healthy: &[&Gpu]) -> Vec<(&'a Unit, u64, u64)> {
    let mut free: Vec<(&Gpu, Option<&Vec<String>>)> = Vec::new();
    for gpu in healthy {
        match &gpu.instances {
            Some(instances) => free.extend(instances.iter().map(|profile| (*gpu, Some(profile)))),
            None => free.push((gpu, None)),
        }
    }
    // The choosiest first, so that `a10` does not take what `a100` needs.
    let mut demands: Vec<_> = demands.iter().collect();
    demands.sort_by_key(|(unit, _)| match unit {
        Unit::Card => (0, 0),
        Unit::Instance(profile) => (1, -isize::from(profile.is_some())),
        Unit::Schedulable(kind) => (2, -(kind.as_ref().map_or(0, String::len) as isize)),
    });
    let count = |(unit, wanted): &'a (Unit, u64)| {
        let mut found = 0;
        free.retain(|(gpu, profiles)| {
            let is_taken = found < *wanted && unit.fits(gpu, *profiles);
            found += u64::from(is_taken);
            !is_taken
        });
        (unit, if *unit == Unit::Card { healthy.len() as u64 } else { found }, *wanted)
    };
    demands.into_iter().map(count).collect()
}

/// The addresses on PCI at which NVML knows no GPU.
pub(super) fn silent_cards<'a>(
    all: &'a [Gpu],
    on_pci: &'a [String],
) -> impl Iterator<Item = &'a String> {
    on_pci.iter().filter(|address| all.iter().all(|gpu| gpu.address.as_ref() != Some(address)))
}

fn hints(unit: &Unit, healthy: &[&Gpu], all: &[Gpu], on_pci: &[String]) -> Vec<String> {
    let mut hints = Vec::new();
    let silent = text::abridged(silent_cards(all, on_pci), ", ");
    if !silent.is_empty() {
        hints.push(format!("on PCI but not answering: {silent}"));
    }
    let with_mig = || healthy.iter().filter_map(|gpu| gpu.instances.as_ref());
    let mut others: Vec<String> = match unit {
        Unit::Instance(_) if with_mig().count() == 0 => vec!["MIG switched off".to_owned()],
        Unit::Instance(Some(wanted)) => (healthy.iter())
            .flat_map(|gpu| gpu.instances.iter().flatten().map(move |profiles| (gpu, profiles)))
            .filter(|(gpu, profiles)| !unit.fits(gpu, Some(profiles)))
            .filter_map(|(gpu, profiles)| match wanted.contains('_') {
                true => Some(format!("{}_{}", slurm_name(gpu), profiles.first()?)),
                false => profiles.first().cloned(),
            })
            .collect(),
        Unit::Schedulable(_) if with_mig().any(Vec::is_empty) => {
            vec!["MIG on but no instances".to_owned()]
        }
        Unit::Schedulable(Some(_)) => {
            healthy.iter().filter(|gpu| !unit.fits(gpu, None)).map(|gpu| slurm_name(gpu)).collect()
        }
        Unit::Card | Unit::Instance(None) | Unit::Schedulable(None) => Vec::new(),
    };
    others.sort();
    others.dedup();
    hints.extend((!others.is_empty()).then(|| format!("found {}", text::abridged(others, ", "))));
    hints
}

/// The name of which Slurm's type must be a part.
fn slurm_name(gpu: &Gpu) -> String {
    gpu.name.to_ascii_lowercase().replace(' ', "_")
}

impl Unit {
    fn fits(&self, gpu: &Gpu, profiles: Option<&Vec<String>>) -> bool {
        match self {
            Self::Card => false,
            Self::Instance(None) => profiles.is_some(),
            Self::Instance(Some(wanted)) => profiles.into_iter().flatten().any(|own| {
                let is_whole_type = || format!("{}_{own}", slurm_name(gpu)).contains(wanted);
                own == wanted || (wanted.contains('_') && is_whole_type())
            }),
            Self::Schedulable(None) => true,
            Self::Schedulable(Some(kind)) => {
                let mut names = profiles.into_iter().flatten().cloned().chain([slurm_name(gpu)]);
                gpu.name.is_empty() || names.any(|name| name.contains(kind))
            }
        }
    }

    fn noun(&self) -> String {
        match self {
            Self::Card | Self::Schedulable(None) => "GPU".to_owned(),
            Self::Schedulable(Some(kind)) => format!("{kind} GPU"),
            Self::Instance(None) => "MIG instance".to_owned(),
            Self::Instance(Some(profile)) => format!("{profile} MIG instance"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_release_knows_one_spelling_of_a_profile() {
        for (version, expected) in
            [(SlurmVersion(22, 5), "7g.79gb"), (SlurmVersion(24, 11), "7g.80gb")]
        {
            let instances = Some(vec![vec!["7g.80gb".to_owned(), "7g.79gb".to_owned()]]);
            let gpus = Ok(vec![Gpu { instances, ..Gpu::default() }]);
            let mut inventory = Inventory { gpus, on_pci: vec![], in_procfs: 0, has_uvm: false };
            spell_as(version, &mut inventory);
            assert_eq!(inventory.gpus.unwrap()[0].instances, Some(vec![vec![expected.to_owned()]]));
        }
    }
}
