//! Whether the node is expected to use a device. It is asked only once the device has had an event.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::event::Device;
use super::findings::Usage;
use crate::net;
use crate::probe::ProbeContext;
use crate::probe::kinds::rdma;
use crate::sys::pci::{self, Function};
use crate::sys::{mounts, sysfs};

/// A driver that has just reported a fault may not answer.
const DRIVER_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub(super) struct InUse {
    /// What the driver and Slurm's files have said, since the baseline did not know.
    gpus: Option<Option<Vec<String>>>,
}

impl InUse {
    /// `None` if that cannot be told.
    pub(super) fn of(&mut self, device: &Device, context: &mut ProbeContext<'_>) -> Option<Usage> {
        if let Device::Disk(name) = device {
            let disks = disks()?.into_iter().filter(|(disk, _)| is_disk(disk, name));
            return disks.map(|(_, usage)| usage).max().or(Some(Usage::Unused));
        }
        let whole = context.limit;
        context.limit = whole.at_most(DRIVER_TIMEOUT);
        let is_needed = self.is_needed(device, context);
        context.limit = whole;
        is_needed.map(|is_needed| if is_needed { Usage::Needed } else { Usage::Unused })
    }

    fn is_needed(&mut self, device: &Device, context: &mut ProbeContext<'_>) -> Option<bool> {
        match device {
            Device::Gpu(address) | Device::NvSwitch(address)
                if Function::behind(&on_pci(address))
                    .is_some_and(|card| card.is_passed_through()) =>
            {
                Some(false)
            }
            Device::Gpu(address) => Some(self.gpus(context)?.contains(address)),
            Device::NvSwitch(_) => Some(!self.gpus(context)?.is_empty()),
            Device::NetworkCard(address) => Some(
                leads_to(address, interfaces()) || leads_to(address, rdma::devices_in_use(context)),
            ),
            Device::Function(address) => Some(
                leads_to(address, interfaces())
                    || leads_to(
                        address,
                        disks()?
                            .iter()
                            .filter(|(_, usage)| **usage == Usage::Needed)
                            .map(|(name, _)| in_class("block", name)),
                    )
                    || self.gpus(context).is_some_and(|all| {
                        all.contains(address)
                            || leads_to(address, all.iter().map(|gpu| on_pci(gpu)))
                    })
                    || leads_to(address, rdma::devices_in_use(context)),
            ),
            Device::Disk(_) | Device::Memory(_) | Device::Board | Device::Matched(_) => Some(true),
        }
    }

    #[cfg(feature = "nvml")]
    fn gpus(&mut self, context: &mut ProbeContext<'_>) -> Option<Vec<String>> {
        use crate::probe::kinds::gpu::in_use;
        let known = in_use::listed_in(context.baseline);
        known.or_else(|| self.gpus.get_or_insert_with(|| in_use::find(context)).clone())
    }

    #[cfg(not(feature = "nvml"))]
    fn gpus(&mut self, _: &mut ProbeContext<'_>) -> Option<Vec<String>> {
        self.gpus.clone().flatten()
    }
}

fn on_pci(address: &str) -> PathBuf {
    Path::new(pci::SYSFS).join("bus/pci/devices").join(address)
}

fn in_class(class: &str, name: &str) -> PathBuf {
    Path::new(pci::SYSFS).join("class").join(class).join(name)
}

/// Whether one of these places in sysfs is the function with that address, or is behind it.
fn leads_to(address: &str, places: impl IntoIterator<Item = PathBuf>) -> bool {
    let mut paths = places.into_iter().filter_map(|place| place.canonicalize().ok());
    paths.any(|path| path.iter().any(|step| step == address))
}

/// The cards of those that have an address, or that carry a bond, bridge or VLAN which has.
fn interfaces() -> Vec<PathBuf> {
    let all = net::interfaces().inspect_err(crate::sys::trouble::note_shortage).unwrap_or_default();
    let used = all.iter().filter(|interface| interface.has_address_at_or_above(&all));
    used.map(|interface| in_class("net", &interface.name).join("device")).collect()
}

/// The block devices that are mounted, and those below them.
fn disks() -> Option<BTreeMap<String, Usage>> {
    let last_step = |path: PathBuf| Some(path.file_name()?.to_str()?.to_owned());
    let mut queue = Vec::new();
    for mount in mounts::table().ok()? {
        let by_number = Path::new(pci::SYSFS).join("dev/block").join(&mount.device);
        queue.extend(by_number.read_link().ok().and_then(last_step));
        // btrfs has no such number, and a disk that has gone has lost its own.
        let source = Some(PathBuf::from(mount.source)).filter(|path| path.starts_with("/dev"));
        queue.extend(source.map(|path| path.read_link().unwrap_or(path)).and_then(last_step));
    }
    let (mut disks, mut queue) =
        (BTreeMap::new(), Vec::from_iter(queue.into_iter().map(|name| (name, Usage::Needed))));
    while let Some((name, usage)) = queue.pop() {
        if disks.get(&name) >= Some(&usage) {
            continue;
        }
        // If a RAID loses too many, its filesystem is shut down, which is logged too.
        let below = if has_redundancy(&name) { Usage::Redundant } else { usage };
        queue.extend(
            sysfs::entries(&in_class("block", &name).join("slaves"))
                .into_iter()
                .map(|(name, _)| (name, below)),
        );
        disks.insert(name, usage);
    }
    Some(disks)
}

fn has_redundancy(name: &str) -> bool {
    let level = sysfs::read(&in_class("block", name).join("md/level"));
    level.is_some_and(|level| level.starts_with("raid") && level != "raid0")
}

/// The controller `nvme1` has the disk `nvme1n1`.
fn is_disk(disk: &str, name: &str) -> bool {
    disk.strip_prefix(name)
        .is_some_and(|rest| rest.is_empty() || (name.starts_with("nvme") && rest.starts_with('n')))
}
