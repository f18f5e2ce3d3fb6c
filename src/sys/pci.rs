//! The functions on the PCI bus. The kernel caches these attributes, so reading them never blocks.

use std::io;
use std::path::{Path, PathBuf};

use super::sysfs::{entries, hexadecimal};

pub(crate) const SYSFS: &str = "/sys";
pub(crate) const NVIDIA: u32 = 0x10de;
pub(crate) const MELLANOX: u32 = 0x15b3;

/// Only the class is read at once, since a large machine has hundreds of functions.
#[derive(Debug, Clone)]
pub(crate) struct Function {
    /// Such as `0000:3b:00.0`.
    pub(crate) address: String,
    pub(crate) path: PathBuf,
    /// With the subclass, such as 0x0207.
    pub(crate) class: u32,
}

/// In the order of their addresses.
pub(crate) fn functions(sysfs: &Path) -> Vec<Function> {
    let listed = entries(&sysfs.join("bus/pci/devices")).into_iter();
    let mut functions: Vec<_> = listed.map(|(_, path)| Function::at(path)).collect();
    functions.sort_by(|a, b| a.address.cmp(&b.address));
    functions
}

impl Function {
    fn at(path: PathBuf) -> Self {
        let address = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self { class: hexadecimal(&path.join("class")).unwrap_or(0) >> 8, address, path }
    }

    /// The function that a link in sysfs leads to.
    pub(crate) fn behind(link: &Path) -> Option<Self> {
        // One call, where resolving a link that is not there takes one for each step of the way.
        link.exists().then(|| link.canonicalize().ok().map(Self::at))?
    }

    /// The bridge or port that it is plugged into.
    pub(crate) fn parent(&self) -> Option<Self> {
        let above = self.path.canonicalize().ok()?.parent()?.to_owned();
        Some(Self::at(above)).filter(|parent| parent.address.contains('.'))
    }

    pub(crate) fn vendor(&self) -> Option<u32> {
        hexadecimal(&self.path.join("vendor"))
    }

    pub(crate) fn device(&self) -> Option<u32> {
        hexadecimal(&self.path.join("device"))
    }

    pub(crate) fn is_one_of(&self, vendor: u32, devices: &[u32]) -> bool {
        self.vendor() == Some(vendor)
            && self.device().is_some_and(|device| devices.contains(&device))
    }

    pub(crate) fn is_display(&self) -> bool {
        self.class >> 8 == 0x03
    }

    /// As seen from its host. A guest takes it for an ordinary function.
    pub(crate) fn is_virtual(&self) -> bool {
        self.path.join("physfn").exists()
    }

    /// Whether its vital product data says that it manages NVSwitches. Unlike all else here, that is
    /// read from the card, so it is slow and belongs in the worker.
    pub(crate) fn has_management_marker(&self) -> io::Result<bool> {
        const MARKER: &[u8] = b"SW_MNG";
        let vpd = super::read_bounded(&self.path.join("vpd"), 1)?;
        Ok(vpd.windows(MARKER.len()).any(|bytes| bytes == MARKER))
    }

    pub(crate) fn driver(&self) -> Option<String> {
        let folder = self.path.join("driver").canonicalize().ok()?;
        Some(folder.file_name()?.to_string_lossy().into_owned())
    }

    /// Whether it is set aside for a virtual machine, and so is not this node's to use.
    pub(crate) fn is_passed_through(&self) -> bool {
        self.driver().is_some_and(|name| name.contains("vfio") || name == "pci-stub")
    }
}
