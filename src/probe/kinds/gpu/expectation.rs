//! What is asked of one vendor's GPUs.

use std::collections::BTreeSet;
use std::path::Path;

use crate::slurm::{AutoDetect, Gpus};
use crate::sys::pci::{self, Function};

/// What a demand counts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Unit {
    Card,
    /// MIG instances: any, or of one profile, which may follow a part of the card's name.
    Instance(Option<String>),
    /// What Slurm calls a GPU: an instance, or a card without MIG. Its name must hold this text.
    Schedulable(Option<String>),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Expectation {
    pub(super) demands: Vec<(Unit, u64)>,
    /// If not empty, only the cards with these device files count.
    pub(super) device_files: Vec<String>,
    pub(super) evidence: Evidence,
    pub(super) needs_uvm: bool,
}

/// How sure it is that the GPUs are this vendor's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Evidence {
    #[default]
    Stated,
    /// slurmd asks NVIDIA's kernel module, so NVML need not be installed.
    Procfs,
    /// slurmd has device files that are the vendor's, and needs nothing else of it.
    FileNames,
    /// Only a card on PCI could show it.
    None,
}

/// What Slurm's files say.
pub(super) struct SlurmsGpus {
    pub(super) gpus: Gpus,
    /// The files of each GPU that slurmd would register, if it was asked and has them all.
    pub(super) used: Option<Vec<Vec<String>>>,
    /// Whether the configuration says that they are this vendor's.
    pub(super) is_vendor_stated: bool,
}

/// What one of Slurm's device files is to a vendor.
pub(super) enum Claim {
    /// The file that its driver reports for a GPU, spelt in the usual way.
    Gpu(String),
    /// Another name for one of its GPUs.
    Alias,
}

impl SlurmsGpus {
    /// For a vendor whose GPUs are only counted. Their types are left to the gres check.
    pub(super) fn counted(
        &self,
        detection: AutoDetect,
        by_names_alone: Evidence,
        claim: impl Fn(&Path) -> Option<Claim>,
    ) -> Result<Expectation, &'static str> {
        let (wanted, is_detected) = (self.gpus.total_wanted(), self.gpus.detection == detection);
        let devices = self.used.as_ref().unwrap_or(&self.gpus.listed);
        // An old library gives each partition or tile its card's file.
        let (mut files, mut aliases) = (BTreeSet::new(), BTreeSet::new());
        for device in devices {
            let claims = device.iter().filter_map(|file| claim(file.as_ref()));
            match claims.min_by_key(|claim| matches!(claim, Claim::Alias)) {
                Some(Claim::Gpu(file)) => drop(files.insert(file)),
                Some(Claim::Alias) => drop(aliases.insert(device)),
                None => {}
            }
        }
        let named = (files.len() + aliases.len()) as u64;
        let is_open = (is_detected || self.is_vendor_stated) && (devices.len() as u64) < wanted;
        let (count, evidence) = match named {
            _ if is_open => (wanted, Evidence::Stated),
            0 => return Err("gres.conf names no GPU that nodegate knows"),
            _ if is_detected => (named, Evidence::FileNames),
            _ => (named, by_names_alone),
        };
        let is_exact = !is_open && aliases.is_empty();
        Ok(Expectation {
            demands: vec![(Unit::Schedulable(None), count)],
            device_files: if is_exact { files.into_iter().collect() } else { Vec::new() },
            evidence,
            needs_uvm: false,
        })
    }
}

/// Any vendor's driver may make a file in `/dev/dri`, so it counts unless it is surely another's.
pub(super) fn claim_in_dri(file: &Path, vendor: u32) -> Option<Claim> {
    let name = file.strip_prefix("/dev/dri").ok()?.to_str()?;
    let card = Function::behind(&Path::new(pci::SYSFS).join("class/drm").join(name).join("device"));
    match card.and_then(|card| card.vendor()) {
        Some(maker) if maker != vendor => None,
        _ if name.starts_with("renderD") => Some(Claim::Gpu(format!("/dev/dri/{name}"))),
        _ => Some(Claim::Alias),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expected(
        detection: AutoDetect,
        listed: &[&str],
        used: Option<&[&str]>,
    ) -> Option<(u64, usize, Evidence)> {
        let devices = |all: &[&str]| {
            all.iter().map(|files| files.split(',').map(Into::into).collect()).collect()
        };
        let gpus =
            Gpus { wanted: vec![(Some("mi300".into()), 2)], listed: devices(listed), detection };
        let slurms = SlurmsGpus { gpus, used: used.map(devices), is_vendor_stated: false };
        let claim = |file: &Path| match file.to_str()? {
            name if name.starts_with('r') => Some(Claim::Gpu(name.into())),
            name => name.starts_with('c').then_some(Claim::Alias),
        };
        let expected = slurms.counted(AutoDetect::Rsmi, Evidence::None, claim).ok()?;
        Some((expected.demands[0].1, expected.device_files.len(), expected.evidence))
    }

    #[test]
    fn no_more_is_asked_of_a_vendor_than_slurm_would_use_of_its_gpus() {
        use AutoDetect::{Nvml, Off, Rsmi};
        assert_eq!(expected(Rsmi, &[], None), Some((2, 0, Evidence::Stated)));
        assert_eq!(expected(Rsmi, &[], Some(&["r1", "r1"])), Some((1, 1, Evidence::FileNames)));
        assert_eq!(expected(Off, &["c0,r1", "other"], None), Some((1, 1, Evidence::None)));
        assert_eq!(expected(Off, &["c0", "r2"], None), Some((2, 0, Evidence::None)));
        assert_eq!(expected(Nvml, &[], None), None);
    }
}
