//! The processes that have memory on the freed GPUs. KFD lists each under `proc`, with a file for
//! each GPU of the node, and answers from counters that wake no card.
//!
//! Memory that no process has is not judged, since how much an idle card uses is not known.

use std::collections::BTreeSet;
use std::path::Path;

use super::PCI_VENDOR;
use crate::probe::kinds::gpu::expectation::{Claim, claim_in_dri};
use crate::probe::kinds::gpu::leftovers::{Answer, Device, Freed, Numbering, Usage};
use crate::probe::kinds::gpu::vendor::Gpu;
use crate::slurm::AutoDetect;
use crate::sys::sysfs;

/// `ids` has KFD's id for each of `gpus`.
pub(super) fn ask(root: &Path, gpus: &[Gpu], ids: &[Option<String>], freed: &Freed) -> Answer {
    let order =
        order(&freed.numbering, gpus, |file| match claim_in_dri(file.as_ref(), PCI_VENDOR)? {
            Claim::Gpu(file) => Some(file),
            Claim::Alias => None,
        });
    let place = |device: &Device| match device {
        Device::Index(index) => *order.get(*index)?,
        Device::Uuid(_) => None,
    };
    let processes = sysfs::entries(&root.join("sys/class/kfd/kfd/proc"));
    let usage = |at: usize| {
        let file = format!("vram_{}", ids.get(at)?.as_ref()?);
        let has_memory =
            |folder: &Path| sysfs::read(&folder.join(&file)).is_some_and(|bytes| bytes != "0");
        let users = processes.iter().filter(|(_, folder)| has_memory(folder));
        let pids: BTreeSet<u32> = users.filter_map(|(pid, _)| pid.parse().ok()).collect();
        Some(Usage { gpu: gpus[at].index, processes: freed.origins(pids), ..Usage::default() })
    };
    freed.answer(|devices| devices.iter().filter_map(place).collect(), usage)
}

/// For each of Slurm's indexes, the place in `gpus`, if that is sure. Pure.
fn order(
    numbering: &Numbering,
    gpus: &[Gpu],
    render_file: impl Fn(&str) -> Option<String>,
) -> Vec<Option<usize>> {
    // ROCm SMI counts by card number or by address, and gives partitions their card's file.
    let is_plain = gpus.windows(2).all(|pair| {
        let file = |gpu: &Gpu| gpu.device_file.clone().map(|file| (file.len(), file));
        pair[0].address < pair[1].address && file(&pair[0]) < file(&pair[1])
    });
    let all = || (0..gpus.len()).map(Some).collect();
    let listed = |device: &Vec<String>| {
        let file = device.iter().find_map(|file| render_file(file))?;
        gpus.iter().position(|gpu| gpu.device_file.as_ref() == Some(&file))
    };
    match numbering {
        Numbering::Files(files, _) => match files.detection {
            AutoDetect::Off => files.listed.iter().map(listed).collect(),
            AutoDetect::Rsmi | AutoDetect::AnyVendor
                if is_plain && [0, gpus.len() as u64].contains(&files.total_wanted()) =>
            {
                all()
            }
            _ => Vec::new(),
        },
        Numbering::NoFiles if is_plain => all(),
        Numbering::NoFiles | Numbering::Unreadable => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::slurm::Gpus;

    #[test]
    fn detected_gpus_have_an_order_only_if_all_are_used_and_files_follow_addresses() {
        let order = |detection, wanted, listed: &[&str], addresses: [&str; 2]| {
            let gpu = |(address, file): (&str, &str)| Gpu {
                address: Some(address.into()),
                device_file: Some(file.into()),
                ..Gpu::default()
            };
            let gpus: Vec<Gpu> = addresses.into_iter().zip(["r8", "r10"]).map(gpu).collect();
            let listed = listed.iter().map(|file| vec![(*file).to_owned()]).collect();
            let files = Gpus { wanted: vec![(None, wanted)], listed, detection };
            order(&Numbering::Files(files, None), &gpus, |file| Some(file.to_owned()))
        };
        assert_eq!(order(AutoDetect::Off, 2, &["r10", "other"], ["b", "a"]), [Some(1), None]);
        assert_eq!(order(AutoDetect::Rsmi, 2, &[], ["a", "b"]), [Some(0), Some(1)]);
        assert_eq!(order(AutoDetect::Rsmi, 1, &[], ["a", "b"]), []);
        assert_eq!(order(AutoDetect::Rsmi, 2, &[], ["b", "a"]), []);
        assert_eq!(order(AutoDetect::Rsmi, 2, &[], ["a", "a"]), []);
    }
}
