//! Intel's GPUs, which are only counted: each card that has a render node.

use super::expectation::{Evidence, claim_in_dri};
use super::vendor::{self, Gpu, NoDriver, Request, Vendor};
use crate::slurm::AutoDetect;
use crate::sys::pci::Function;
use crate::sys::sysfs;

const PCI_VENDOR: u32 = 0x8086;
/// The kernel's lists, from its `pciids.h`.
const DATA_CENTER_CARDS: [&[u32]; 3] = [
    // Max (PVC).
    &[
        0x0b69, 0x0b6e, 0x0bd4, 0x0bd5, 0x0bd6, 0x0bd7, 0x0bd8, 0x0bd9, 0x0bda, 0x0bdb, 0x0be0,
        0x0be1, 0x0be5,
    ],
    // Flex (ATS-M).
    &[0x56c0, 0x56c1, 0x56c2],
    // Crescent Island (CRI).
    &[0x674c, 0x674d, 0x674e, 0x674f, 0x6750],
];

pub(super) const VENDOR: Vendor = Vendor {
    name: "intel",
    label: "Intel",
    source: "Intel's driver",
    not_installed: "no Intel GPU has a render node; is the i915 or xe module loaded?",
    is_card,
    narrows_when_idle: true,
    has_spare_files: false,
    expect: |slurms| {
        slurms.counted(AutoDetect::OneApi, Evidence::None, |file| claim_in_dri(file, PCI_VENDOR))
    },
    list: |request| list(request).into(),
};

fn is_card(function: &Function) -> bool {
    (function.is_display() || function.class == 0x1200)
        && DATA_CENTER_CARDS.iter().any(|ids| function.is_one_of(PCI_VENDOR, ids))
}

fn list(Request { root, functions, .. }: &Request<'_>) -> Result<Vec<Gpu>, NoDriver> {
    // Beside such a card, a processor's own graphics must not make up the number.
    let has_card = functions.iter().any(is_card);
    let counts = |function: &&Function| match has_card {
        true => is_card(function),
        false => function.is_display() && function.vendor() == Some(PCI_VENDOR),
    };
    let gpu = |(index, card): (u32, &Function)| {
        let mut names = sysfs::entries(&card.path.join("drm")).into_iter().map(|(name, _)| name);
        let file = format!("/dev/dri/{}", names.find(|name| name.starts_with("renderD"))?);
        let (address, fault) = (Some(card.address.clone()), vendor::absent(root, &file));
        Some(Gpu { index, address, fault, device_file: Some(file), ..Gpu::default() })
    };
    let gpus: Vec<_> = (0..).zip(functions.iter().filter(counts)).filter_map(gpu).collect();
    if gpus.is_empty() { Err(NoDriver::NotInstalled) } else { Ok(gpus) }
}
