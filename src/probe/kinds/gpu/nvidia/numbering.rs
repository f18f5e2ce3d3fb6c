//! Which cards Slurm's indexes stand for. Pure.
//!
//! An index is a place in slurmd's list. Without detection that has gres.conf's order, within the
//! order of the types in `Gres=`. With NVML it has NVML's order, and with `nvidia` that of the minor
//! numbers. Shards and MPS shares have the index of their GPU.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::expectation::{card_among, is_instance};
use crate::probe::kinds::gpu::judge::slurm_name;
use crate::probe::kinds::gpu::leftovers::Numbering;
use crate::probe::kinds::gpu::vendor::Gpu;
use crate::slurm::{AutoDetect, Gpus, SlurmVersion};

/// NVML's index for each place. `None` for what is no whole card of NVIDIA's.
type Order = Vec<Option<u32>>;

/// NVML's indexes of the whole cards that are among `indexes` in every order that slurmd may have.
pub(super) fn cards(
    indexes: &BTreeSet<usize>,
    numbering: &Numbering,
    gpus: &[Gpu],
) -> BTreeSet<u32> {
    let plain = || Some(vec![by_nvml(gpus.iter().collect(), None)?]);
    let orders = match numbering {
        Numbering::NoFiles => plain(),
        Numbering::Unreadable => None,
        Numbering::Files(files, version) => orders(files, *version, gpus),
    };
    // For a job that had them all, the order does not matter.
    let has_all = indexes.iter().copied().eq(0..gpus.len());
    let orders = orders.or_else(|| plain().filter(|_| has_all)).unwrap_or_default();
    let among = |order: &Order| indexes.iter().filter_map(|at| *order.get(*at)?).collect();
    orders.iter().map(among).reduce(|one: BTreeSet<u32>, other| &one & &other).unwrap_or_default()
}

fn is_whole(gpu: &Gpu) -> bool {
    gpu.instances.is_none()
}

fn orders(files: &Gpus, version: Option<SlurmVersion>, gpus: &[Gpu]) -> Option<Vec<Order>> {
    let card = |device: &Vec<String>| {
        let file = card_among(device).filter(|_| !is_instance(device))?;
        gpus.iter().find(|gpu| gpu.device_file.as_ref() == Some(&file) && is_whole(gpu))
    };
    let listed: Vec<Option<&Gpu>> = files.listed.iter().map(card).collect();
    let used = || match files.total_wanted() {
        wanted if wanted > 0 && wanted == listed.len() as u64 => listed.iter().copied().collect(),
        _ => detected(files, gpus),
    };
    Some(match files.detection {
        AutoDetect::Off => vec![listed.iter().map(|gpu| Some((*gpu)?.index)).collect()],
        AutoDetect::Nvidia => vec![by_minor(used()?)],
        AutoDetect::Nvml => {
            // A line whose type is not in its card's name is kept, but gets no place from NVML.
            let used = used()?;
            let kinds = files.wanted.iter().filter_map(|(kind, _)| kind.as_deref());
            let is_known = |kind| used.iter().any(|gpu| is_of_type(gpu, Some(kind)));
            let known: Vec<bool> = kinds.map(is_known).collect();
            match (!listed.is_empty() && known.contains(&false), known.contains(&true)) {
                (false, _) => vec![by_nvml(used, version)?],
                (true, false) => vec![by_minor(used)],
                (true, true) => return None,
            }
        }
        AutoDetect::AnyVendor => vec![by_nvml(used()?, version)?, by_minor(used()?)],
        AutoDetect::Rsmi | AutoDetect::OneApi | AutoDetect::Nrt => vec![Vec::new()],
    })
}

/// The cards that detection takes: all, or else of each type those with the lowest minor numbers.
fn detected<'a>(files: &Gpus, gpus: &'a [Gpu]) -> Option<Vec<&'a Gpu>> {
    let mut free: Vec<&Gpu> = gpus.iter().filter(|gpu| gpu.device_file.is_some()).collect();
    let units: usize = free.iter().map(|gpu| gpu.instances.as_ref().map_or(1, Vec::len)).sum();
    if [0, units as u64].contains(&files.total_wanted()) {
        return Some(free);
    }
    if !files.listed.is_empty() || !gpus.iter().all(is_whole) {
        return None;
    }
    sort_by_minor(&mut free);
    let (mut wanted, mut used) = (files.wanted.clone(), Vec::new());
    // `a10` must not take what `a100` needs.
    wanted.sort_by_key(|(kind, _)| Reverse(kind.as_ref().map(String::len)));
    for (kind, count) in wanted {
        let fitting: Vec<&Gpu> =
            free.iter().copied().filter(|gpu| is_of_type(gpu, kind.as_deref())).collect();
        let taken = fitting.get(..usize::try_from(count).ok()?)?;
        let has_models = fitting.iter().any(|gpu| gpu.name != fitting[0].name);
        if kind.is_some() && has_models && taken.len() < fitting.len() {
            return None;
        }
        free.retain(|gpu| taken.iter().all(|other| other.index != gpu.index));
        used.extend(taken);
    }
    Some(used)
}

fn is_of_type(gpu: &Gpu, kind: Option<&str>) -> bool {
    kind.is_none_or(|kind| slurm_name(gpu).contains(&kind.to_ascii_lowercase()))
}

/// Before 23.11, MIG instances stand between the whole cards. Since then they come last.
fn by_nvml(mut gpus: Vec<&Gpu>, version: Option<SlurmVersion>) -> Option<Order> {
    let is_known = gpus.iter().all(|gpu| is_whole(gpu)) || version >= Some(SlurmVersion(23, 11));
    gpus.sort_by_key(|gpu| gpu.index);
    is_known
        .then(|| gpus.into_iter().filter(|gpu| is_whole(gpu)).map(|gpu| Some(gpu.index)).collect())
}

/// The kernel module lists a card once, whatever instances it has.
fn by_minor(mut gpus: Vec<&Gpu>) -> Order {
    sort_by_minor(&mut gpus);
    gpus.into_iter().map(|gpu| is_whole(gpu).then_some(gpu.index)).collect()
}

fn sort_by_minor(gpus: &mut [&Gpu]) {
    gpus.sort_by_key(|gpu| gpu.device_file.as_ref().map(|file| (file.len(), file.clone())));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::slurm::AutoDetect::{AnyVendor, Nvidia, Nvml, Off, Rsmi};

    /// NVML's GPUs 0 to 3 have the minor numbers 1, 0, 3 and 2.
    fn four() -> Vec<Gpu> {
        let gpu = |(index, model)| Gpu {
            index,
            name: format!("NVIDIA {model}"),
            device_file: Some(format!("/dev/nvidia{}", index ^ 1)),
            ..Gpu::default()
        };
        (0..).zip(["A100", "A100", "A10", "A10"]).map(gpu).collect()
    }

    fn files(detection: AutoDetect, wanted: &[(&str, u64)], listed: &[&str]) -> Numbering {
        let kind = |kind: &str| (!kind.is_empty()).then(|| kind.to_owned());
        let device =
            |names: &&str| names.split(',').map(|name| format!("/dev/nvidia{name}")).collect();
        Numbering::Files(
            Gpus {
                wanted: wanted.iter().map(|(name, count)| (kind(name), *count)).collect(),
                listed: listed.iter().map(device).collect(),
                detection,
            },
            None,
        )
    }

    /// The card of each of Slurm's first four indexes.
    fn order(numbering: &Numbering, gpus: &[Gpu]) -> String {
        let card =
            |at| cards(&[at].into(), numbering, gpus).first().map_or("-".into(), u32::to_string);
        (0..4).map(card).collect()
    }

    #[test]
    fn an_index_is_a_place_in_slurmds_list() {
        for (numbering, expected) in [
            (Numbering::NoFiles, "0123"),
            (Numbering::Unreadable, "----"),
            (files(Off, &[("", 2)], &["2", "3"]), "32--"),
            (files(Off, &[("", 3)], &["3", "-other", "0"]), "2-1-"),
            (files(Off, &[("", 2)], &["0,-caps/nvidia-cap3", "1"]), "-0--"),
            (files(Nvml, &[("", 4)], &[]), "0123"),
            (files(Nvml, &[], &[]), "0123"),
            (files(Nvml, &[("", 3)], &[]), "013-"),
            (files(Nvml, &[("", 5)], &[]), "----"),
            (files(Nvml, &[("a10", 1), ("a100", 2)], &[]), "013-"),
            (files(Nvml, &[("a10", 1)], &[]), "----"),
            (files(Nvml, &[("a10", 2)], &["2", "3"]), "23--"),
            (files(Nvml, &[("label", 2)], &["3", "2"]), "32--"),
            (files(Nvml, &[("label", 1), ("a10", 1)], &["0", "2"]), "----"),
            (files(Nvml, &[("", 3)], &["3"]), "----"),
            (files(Nvidia, &[("", 4)], &[]), "1032"),
            (files(AnyVendor, &[("", 3)], &[]), "--3-"),
            (files(Rsmi, &[("", 4)], &[]), "----"),
        ] {
            assert_eq!(order(&numbering, &four()), expected, "{numbering:?}");
        }
    }

    #[test]
    fn a_card_counts_if_it_is_the_jobs_in_any_order() {
        assert_eq!(cards(&[0, 1, 2].into(), &files(AnyVendor, &[], &[]), &four()), [0, 1].into());
        assert_eq!(cards(&(0..4).collect(), &Numbering::Unreadable, &four()).len(), 4);
    }

    #[test]
    fn no_index_stands_for_a_card_with_instances() {
        let mut gpus = four();
        gpus[1].instances = Some(vec![Vec::new(); 2]);
        let mixed = Gpus { wanted: vec![(None, 5)], listed: Vec::new(), detection: Nvml };
        for (version, expected) in [(SlurmVersion(23, 2), "----"), (SlurmVersion(23, 11), "023-")] {
            assert_eq!(order(&Numbering::Files(mixed.clone(), Some(version)), &gpus), expected);
        }
        assert_eq!(order(&files(Off, &[("", 4)], &["0", "1", "2", "3"]), &gpus), "-032");
    }
}
