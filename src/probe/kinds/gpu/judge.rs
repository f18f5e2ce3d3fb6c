//! Decides whether the GPUs that answered are the ones that are expected. Pure.

use std::collections::BTreeSet;

use super::expectation::{Evidence, Expectation, Unit};
use super::vendor::{Gpu, Inventory, NoDriver, Vendor};
use crate::probe::{Verdict, pcie};
use crate::report::{Cure, Fault, State};
use crate::text;

/// Turns each link that is too narrow into a fault or a warning of its GPU.
pub(super) fn weigh_links(inventory: &mut Inventory, min_width: Option<u8>) {
    for gpu in inventory.gpus.iter_mut().flatten().filter(|gpu| gpu.fault.is_none()) {
        gpu.fault = pcie::fault(gpu.link, min_width)
            .map(|fault| Fault::failed(format!("it {fault}")).cured_by(Cure::Repair));
        gpu.warnings
            .extend(pcie::warning(gpu.link, min_width).map(|warning| format!("it {warning}")));
    }
}

pub(super) fn judge(vendor: &Vendor, expected: &Expectation, inventory: &Inventory) -> Verdict {
    let gpus = match (&inventory.gpus, expected.evidence) {
        (Err(NoDriver::NotInstalled), Evidence::FileNames) if inventory.on_pci.is_empty() => {
            let Vendor { source, label, .. } = vendor;
            return Verdict::skipped(format!("there is no {source}, and no {label} GPU on PCI"));
        }
        (Err(NoDriver::NotInstalled), Evidence::Procfs) => {
            let wanted: u64 = expected.demands.iter().map(|(_, count)| count).sum();
            let found = inventory.nvidia.in_procfs;
            let message =
                format!("the kernel module lists {found} of {wanted} GPUs; there is no NVML");
            return Verdict::new(
                if found < wanted { State::Waiting } else { State::Ready },
                message,
            );
        }
        (Err(NoDriver::NotInstalled), _) => return Verdict::waiting(vendor.not_installed),
        (Err(NoDriver::Fault(fault)), _) => return fault.clone().into(),
        (Ok(gpus), _) => gpus,
    };
    if let Some(spares) = spare_files(expected, gpus).filter(|_| vendor.has_spare_files) {
        let by_count = Expectation { device_files: Vec::new(), ..expected.clone() };
        return judge(vendor, &by_count, inventory).with_warning(format_args!(
            "gres.conf names files that are no GPU's, so ConstrainDevices would fail jobs: {spares}"
        ));
    }
    let is_ours = |gpu: &&Gpu| {
        let files = &expected.device_files;
        files.is_empty() || gpu.device_file.as_ref().is_none_or(|file| files.contains(file))
    };
    let (healthy, faulty): (Vec<&Gpu>, Vec<&Gpu>) =
        gpus.iter().filter(is_ours).partition(|gpu| gpu.fault.is_none());
    // Partitions would repeat what is said of their card.
    let mut warnings = inventory.warnings.clone();
    warnings.extend(
        healthy.iter().flat_map(|gpu| gpu.warnings.iter().map(|warning| gpu.remark(warning))),
    );
    warnings.dedup();
    let verdict = count(expected, inventory, gpus, &healthy, &faulty);
    warnings.into_iter().fold(verdict, Verdict::with_warning)
}

/// Those of Slurm's files that only stand for a GPU, on a node that has enough of them.
fn spare_files(expected: &Expectation, gpus: &[Gpu]) -> Option<String> {
    let is_spare = |file: &&String| gpus.iter().all(|gpu| gpu.device_file.as_ref() != Some(file));
    let spares = text::abridged(expected.device_files.iter().filter(is_spare), ", ");
    (!spares.is_empty() && gpus.len() >= expected.device_files.len()).then_some(spares)
}

fn count(
    expected: &Expectation,
    inventory: &Inventory,
    gpus: &[Gpu],
    healthy: &[&Gpu],
    faulty: &[&Gpu],
) -> Verdict {
    let mut faults: Vec<_> =
        faulty.iter().filter_map(|gpu| Some(gpu.remark(&gpu.fault.as_ref()?.message))).collect();
    faults.dedup();
    let mut tally = tally(&expected.demands, healthy);
    // Spare cards and instances cannot stand in for a card that slurmd will hand to jobs.
    let used = cards_in_use(expected, gpus);
    let is_healthy = |file: &&&str| {
        healthy.iter().any(|gpu| gpu.device_file.as_deref().is_none_or(|name| name == **file))
    };
    let sound = used.iter().filter(is_healthy).count();
    tally.extend((sound < used.len()).then_some((&Unit::Card, sound as u64, used.len() as u64)));
    let Some((unit, found, wanted)) = tally.iter().find(|(_, found, wanted)| found < wanted) else {
        if expected.needs_uvm && !inventory.nvidia.has_uvm {
            return Verdict::waiting(
                "/dev/nvidia-uvm does not exist; `nvidia-modprobe -u -c 0` creates it",
            );
        }
        let counts =
            tally.iter().map(|(unit, found, _)| text::counted(*found as usize, &unit.noun()));
        let spare = faults.iter().map(|fault| format!("; not needed: {fault}"));
        return Verdict::ready(format!(
            "{} ready{}{}",
            text::abridged(counts, ", "),
            partitioning(healthy).unwrap_or_default(),
            spare.collect::<String>()
        ));
    };
    let mut parts =
        vec![format!("{found} of {} ready", text::counted(*wanted as usize, &unit.noun()))];
    parts.extend(faults);
    parts.extend(hints(unit, healthy, gpus, &inventory.on_pci));
    let message = text::abridged(parts, "; ");
    let has_failed =
        faulty.iter().any(|gpu| gpu.fault.as_ref().map(Fault::state) == Some(State::Failed));
    let needed = faulty.iter().filter(|gpu| !gpu.is_spare);
    let cure = needed.filter_map(|gpu| gpu.fault.as_ref()?.cure).max();
    Verdict {
        cure,
        ..Verdict::new(if has_failed { State::Failed } else { State::Waiting }, message)
    }
}

/// Says so if the GPUs are parts of fewer cards.
pub(super) fn partitioning(gpus: &[&Gpu]) -> Option<String> {
    let cards = gpus.iter().map(|gpu| gpu.index).collect::<BTreeSet<_>>().len();
    (cards < gpus.len()).then(|| format!(", as partitions of {}", text::counted(cards, "card")))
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

/// The addresses on PCI at which the driver knows no GPU.
pub(super) fn silent_cards<'a>(
    all: &'a [Gpu],
    on_pci: &'a [String],
) -> impl Iterator<Item = &'a String> {
    let tells_addresses = all.is_empty() || all.iter().any(|gpu| gpu.address.is_some());
    let is_known = |address| all.iter().any(|gpu| gpu.address.as_ref() == Some(address));
    on_pci.iter().filter(move |address| tells_addresses && !is_known(address))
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
pub(super) fn slurm_name(gpu: &Gpu) -> String {
    gpu.name.to_ascii_lowercase().replace(' ', "_")
}

impl Unit {
    fn fits(&self, gpu: &Gpu, profiles: Option<&Vec<String>>) -> bool {
        match self {
            Self::Card => false,
            Self::Instance(None) => profiles.is_some(),
            Self::Instance(Some(wanted)) => profiles.into_iter().flatten().any(|profile| {
                let is_whole_type = || format!("{}_{profile}", slurm_name(gpu)).contains(wanted);
                profile == wanted || (wanted.contains('_') && is_whole_type())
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
