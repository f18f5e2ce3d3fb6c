//! The functions on the PCI bus. The kernel caches these attributes, so reading them never blocks.

use std::fs;
use std::path::Path;

pub(crate) struct Function {
    pub(crate) address: String,
    /// Such as `0x10de`.
    #[cfg(feature = "nvml")]
    pub(crate) vendor: String,
    /// Such as `0x020700`.
    pub(crate) class: String,
    pub(crate) is_virtual: bool,
}

/// In the order of their addresses.
pub(crate) fn functions(sysfs: &Path) -> Vec<Function> {
    let entries = fs::read_dir(sysfs.join("bus/pci/devices")).into_iter().flatten().flatten();
    let function = |entry: fs::DirEntry| {
        let path = entry.path();
        let read = |name| fs::read_to_string(path.join(name)).unwrap_or_default().trim().to_owned();
        Function {
            address: entry.file_name().to_string_lossy().into_owned(),
            #[cfg(feature = "nvml")]
            vendor: read("vendor"),
            class: read("class"),
            is_virtual: path.join("physfn").exists(),
        }
    };
    let mut functions: Vec<_> = entries.map(function).collect();
    functions.sort_by(|a, b| a.address.cmp(&b.address));
    functions
}
