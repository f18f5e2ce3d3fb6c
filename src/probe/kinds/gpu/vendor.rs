//! What the check needs to know about a maker of GPUs, and what it learns about each of its GPUs.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::expectation::{Expectation, SlurmsGpus};
use super::leftovers::{Answer, Freed};
use super::{amd, intel, neuron, nvidia};
use crate::probe::pcie::Link;
use crate::report::{Cure, Fault, State};
use crate::sys::pci::{self, Function};
use crate::worker::{Task, TaskContext};

/// The first is the default.
pub(super) const VENDORS: [&Vendor; 4] =
    [&nvidia::VENDOR, &amd::VENDOR, &intel::VENDOR, &neuron::VENDOR];

pub(super) struct Vendor {
    /// The value of `vendor`.
    pub(super) name: &'static str,
    /// In messages.
    pub(super) label: &'static str,
    /// What it is that answers [`list`](Self::list).
    pub(super) source: &'static str,
    /// The message while that is absent.
    pub(super) not_installed: &'static str,
    /// Whether a function is surely a GPU for computing.
    pub(super) is_card: fn(&Function) -> bool,
    pub(super) narrows_when_idle: bool,
    /// Whether its driver makes device files that are no GPU's.
    pub(super) has_spare_files: bool,
    /// What Slurm's files ask of this vendor's GPUs, or why they ask nothing.
    pub(super) expect: fn(&SlurmsGpus) -> Result<Expectation, &'static str>,
    /// Runs in the worker.
    pub(super) list: fn(&Request<'_>) -> Inventory,
}

pub(super) struct Request<'a> {
    /// Holds `sys` and `dev`.
    pub(super) root: &'a Path,
    pub(super) functions: &'a [Function],
    pub(super) fabric: FabricPolicy,
    pub(super) freed: &'a Freed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum FabricPolicy {
    /// Wait for the fabric on GPUs that say they have one.
    Auto,
    /// The same, where a guess sees to Fabric Manager.
    ReportedOnly,
    Required,
    Ignore,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Inventory {
    pub(super) gpus: Result<Vec<Gpu>, NoDriver>,
    /// The addresses of the vendor's cards.
    pub(super) on_pci: Vec<String>,
    /// About no GPU in particular.
    pub(super) warnings: Vec<String>,
    /// `None` if no GPU was freed, or the vendor cannot tell what is on one.
    pub(super) freed: Option<Answer>,
    pub(super) nvidia: nvidia::Extras,
}

impl From<Result<Vec<Gpu>, NoDriver>> for Inventory {
    fn from(gpus: Result<Vec<Gpu>, NoDriver>) -> Self {
        let (on_pci, warnings, freed, nvidia) = Default::default();
        Self { gpus, on_pci, warnings, freed, nvidia }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum NoDriver {
    NotInstalled,
    Fault(Fault),
}

/// What a job can be given, short of a MIG instance: a card, or a partition of one.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Gpu {
    /// Partitions share it, as they do the address.
    pub(super) index: u32,
    /// Empty if Slurm's type is not to be compared with it.
    pub(super) name: String,
    pub(super) address: Option<String>,
    pub(super) device_file: Option<String>,
    /// With MIG on: for each instance, the spellings of its profile.
    pub(super) instances: Option<Vec<Vec<String>>>,
    pub(super) link: Option<Link>,
    pub(super) fault: Option<Fault>,
    pub(super) warnings: Vec<String>,
    pub(super) is_braked: bool,
    pub(super) nvlinks: nvidia::nvlinks::NvLinks,
    /// Whether it is known that no job is given it.
    #[serde(skip)]
    pub(super) is_spare: bool,
}

impl Gpu {
    /// Of two faults it keeps the one that takes more to cure, so that no reboot is tried in vain.
    pub(super) fn add_fault(&mut self, fault: Fault) {
        let rank = |fault: &Fault| (fault.cure, fault.state() == State::Failed);
        if self.fault.as_ref().is_none_or(|old| rank(old) < rank(&fault)) {
            self.fault = Some(fault);
        }
    }

    /// What the baseline knows it by. Its index may change with a boot.
    pub(super) fn key(&self) -> String {
        self.address.clone().unwrap_or_else(|| format!("#{}", self.index))
    }

    /// A line about it, such as a fault or a warning.
    pub(super) fn remark(&self, text: &str) -> String {
        let address =
            self.address.as_ref().map_or(String::new(), |address| format!(" ({address})"));
        format!("GPU {}{address}: {text}", self.index)
    }
}

pub(super) fn needs_reboot(cause: &str) -> Fault {
    Fault::failed(format!("{cause}; reboot the node")).cured_by(Cure::Reboot)
}

pub(super) fn needs_repair(cause: &str, advice: &str) -> Fault {
    Fault::failed(format!("{cause}; {advice}")).cured_by(Cure::Repair)
}

/// The fault of a device file that is still to come.
pub(super) fn absent(root: &Path, file: &str) -> Option<Fault> {
    let exists = root.join(file.trim_start_matches('/')).exists();
    (!exists).then(|| Fault::waiting(format!("{file} does not exist yet")))
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ListGpus {
    vendor: String,
    fabric: FabricPolicy,
    freed: Freed,
}

impl ListGpus {
    pub(super) fn of(vendor: &Vendor, fabric: FabricPolicy) -> Self {
        Self { vendor: vendor.name.to_owned(), fabric, freed: Freed::default() }
    }

    pub(super) fn asking_about(self, freed: Freed) -> Self {
        Self { freed, ..self }
    }
}

impl Task for ListGpus {
    const NAME: &'static str = "list-gpus";
    type Output = Inventory;

    fn subject(&self) -> Option<String> {
        Some(self.vendor.clone())
    }

    fn run(self, _: &TaskContext<'_>) -> Inventory {
        match VENDORS.iter().find(|vendor| vendor.name == self.vendor) {
            Some(vendor) => vendor.survey("/".as_ref(), self.fabric, &self.freed),
            None => Err(NoDriver::NotInstalled).into(),
        }
    }
}

impl Vendor {
    pub(super) fn survey(&self, root: &Path, fabric: FabricPolicy, freed: &Freed) -> Inventory {
        let sysfs = root.join("sys");
        let functions = &pci::functions(&sysfs);
        let mut inventory = (self.list)(&Request { root, functions, fabric, freed });
        // A card that is being reset is left alone.
        for gpu in inventory.gpus.iter_mut().flatten().filter(|gpu| gpu.fault.is_none()) {
            let card =
                functions.iter().find(|function| Some(&function.address) == gpu.address.as_ref());
            gpu.link = card.and_then(|card| Link::of(&sysfs, card, self.narrows_when_idle));
        }
        let cards = functions.iter().filter(|function| (self.is_card)(function));
        Inventory { on_pci: cards.map(|card| card.address.clone()).collect(), ..inventory }
    }
}
