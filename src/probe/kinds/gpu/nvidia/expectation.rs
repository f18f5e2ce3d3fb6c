//! What Slurm's files ask of NVIDIA's GPUs, with their types and MIG instances. Pure.

use super::{device_name, mig};
use crate::probe::kinds::gpu::expectation::{Evidence, Expectation, SlurmsGpus, Unit};
use crate::slurm::{AutoDetect, Gpus};

pub(super) fn from_slurm(slurms: &SlurmsGpus) -> Result<Expectation, &'static str> {
    match &slurms.used {
        Some(used) => of_listing(&slurms.gpus, used),
        None => of_files(&slurms.gpus),
    }
}

fn of_files(gpus: &Gpus) -> Result<Expectation, &'static str> {
    let device_files = cards_among(&gpus.listed);
    let evidence = match gpus.detection {
        AutoDetect::Nvml => Evidence::Stated,
        AutoDetect::Nvidia => Evidence::Procfs,
        AutoDetect::Rsmi | AutoDetect::OneApi | AutoDetect::Nrt => {
            return Err("gres.conf detects GPUs other than NVIDIA's");
        }
        _ if !device_files.is_empty() => Evidence::FileNames,
        _ if gpus.listed.is_empty() => Evidence::None,
        _ => return Err("gres.conf names no GPU that nodegate knows"),
    };
    // Lines that name every device decide which are used, and make the type a label.
    let wanted = gpus.total_wanted();
    let is_detected = gpus.detection != AutoDetect::Off && (gpus.listed.len() as u64) < wanted;
    let demand = |(kind, count): &(Option<String>, u64)| {
        let kind = kind.as_deref().map(str::to_ascii_lowercase);
        let unit = match kind.as_deref().and_then(mig::profile) {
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
    Ok(Expectation { demands, device_files, evidence, needs_uvm: false })
}

/// Exactly the cards among `used`, the files of each GPU that slurmd would register.
fn of_listing(gpus: &Gpus, used: &[Vec<String>]) -> Result<Expectation, &'static str> {
    let device_files = cards_among(used);
    let evidence = match gpus.detection {
        _ if device_files.is_empty() => return Err("slurmd uses no GPU that nodegate knows"),
        AutoDetect::Nvml => Evidence::Stated,
        AutoDetect::Off => Evidence::FileNames,
        _ => Evidence::Procfs,
    };
    let are_instances = used.iter().all(|files| is_instance(files));
    let unit = if are_instances { Unit::Instance(None) } else { Unit::Schedulable(None) };
    let demands = vec![(unit, device_files.len() as u64)];
    Ok(Expectation { demands, device_files, evidence, needs_uvm: false })
}

/// The card behind each device that is NVIDIA's.
fn cards_among(devices: &[Vec<String>]) -> Vec<String> {
    devices.iter().filter_map(|files| card_among(files)).collect()
}

/// The card's file among those of one device, spelt in the usual way.
pub(super) fn card_among(files: &[String]) -> Option<String> {
    let minor = files.iter().find_map(|file| device_name(file)?.parse::<u32>().ok())?;
    Some(format!("/dev/nvidia{minor}"))
}

/// Whether these are the files of a MIG instance, and not of a whole card.
pub(super) fn is_instance(files: &[String]) -> bool {
    files.iter().any(|file| file.contains("nvidia-caps"))
}
