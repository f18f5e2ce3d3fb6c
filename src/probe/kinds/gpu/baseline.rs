//! As many cards are expected as have worked. Slurm's files are read only if there
//! are fewer, and can then only excuse the loss.

use std::collections::BTreeSet;

use super::expectation::{Evidence, Expectation, Unit};
use super::leftovers::Leftovers;
use super::vendor::{Inventory, VENDORS, Vendor};
use super::{Gpu, KIND, Plan, nvidia};
use crate::look::CheckId;
use crate::probe::{ProbeContext, Verdict};
use crate::report::{Cure, State};
use crate::text;

fn id(vendor: &Vendor) -> CheckId {
    CheckId::new(KIND.name, vendor.name)
}

pub(super) fn is_of_cards(subject: &CheckId) -> bool {
    VENDORS.iter().any(|vendor| id(vendor) == *subject)
}

/// For a node that Slurm's files give no GPU. A later edit of them then asks for none either.
pub(super) fn noting_none(verdict: Verdict) -> Verdict {
    VENDORS.iter().fold(verdict, |verdict, vendor| verdict.having_worked(id(vendor), Vec::new()))
}

pub(super) fn noting_cards(verdict: Verdict, vendor: &Vendor, inventory: &Inventory) -> Verdict {
    let cards: BTreeSet<u64> = match &inventory.gpus {
        Ok(gpus) => {
            gpus.iter().filter(|gpu| gpu.fault.is_none()).map(|gpu| gpu.index.into()).collect()
        }
        Err(_) => (0..inventory.nvidia.in_procfs).collect(),
    };
    let working_parts = if inventory.gpus.is_ok() { cards.len() } else { 0 };
    let verdict = Verdict { working_parts, ..verdict };
    match verdict.state {
        State::Ready => {
            verdict.having_worked(id(vendor), cards.iter().map(u64::to_string).collect())
        }
        _ => verdict,
    }
}

/// How many cards have worked in this boot. A look for a boot is not told.
pub(super) fn cards(vendor: &Vendor, context: &ProbeContext<'_>) -> usize {
    context.worked(&id(vendor)).map_or(0, <[String]>::len)
}

/// A card that never came has had its reboot, and one whose driver was unloaded needs none.
pub(super) fn weigh_loss(verdict: Verdict, had: usize, inventory: &Inventory) -> Verdict {
    let present = match &inventory.gpus {
        Ok(gpus) => BTreeSet::from_iter(gpus.iter().map(|gpu| gpu.index)).len(),
        Err(_) => inventory.nvidia.in_procfs as usize,
    };
    let has_driver = inventory.gpus.is_ok() || present > 0;
    if verdict.state.passes() || verdict.cure.is_some() || !has_driver || present >= had {
        return verdict;
    }
    let message = format!("{}; a GPU that has worked is gone; reboot the node", verdict.message);
    Verdict { message: text::one_line(&message), cure: Some(Cure::Reboot), ..verdict }
}

/// `None` unless Slurm's files are sound. Half edited ones excuse nothing.
fn wanted_by_files(context: &ProbeContext<'_>) -> Option<u64> {
    let files = context.read_without_fetch()?;
    let (_, gres) = files.parsed.record()?;
    gres.fault.is_none().then(|| gres.gpus.total_wanted())
}

impl Gpu {
    /// `None` if the baseline says nothing of this check.
    pub(super) fn compare_with_baseline(
        &self,
        leftovers: &mut Leftovers,
        context: &mut ProbeContext<'_>,
    ) -> Option<Verdict> {
        let Some(plan) = self.plan_as_before(context) else {
            let has_none = VENDORS.iter().all(|vendor| context.worked(&id(vendor)).is_some());
            return (has_none && self.is_from_slurm)
                .then(|| Verdict::not_asked("Slurm's files gave this node no GPU to watch"));
        };
        let verdict = self.ask_vendors(&plan, leftovers, context);
        if verdict.state.passes() || context.limit.has_ended() {
            return Some(verdict);
        }
        let (by_files, _) = self.look(leftovers, context);
        Some(match (by_files.state, wanted_by_files(context)) {
            (State::Ready, Some(_)) | (State::Skipped, Some(0)) => by_files,
            _ => plan.vendors.iter().fold(verdict, |verdict, (vendor, _)| {
                let cards = context.worked(&id(vendor)).unwrap_or_default();
                verdict.having_worked(id(vendor), cards.to_vec())
            }),
        })
    }

    /// `None` if no card has worked.
    fn plan_as_before(&self, context: &ProbeContext<'_>) -> Option<Plan> {
        let expect = |&vendor: &&'static Vendor| {
            let cards = context.worked(&id(vendor)).filter(|cards| !cards.is_empty())?;
            let is_nvidia = vendor.name == nvidia::VENDOR.name;
            let evidence = if is_nvidia { Evidence::Procfs } else { Evidence::Stated };
            let demands = vec![(Unit::Card, cards.len() as u64)];
            Some((vendor, vec![Expectation { demands, evidence, ..Expectation::default() }]))
        };
        let mut vendors: Vec<_> = self.vendors().iter().filter_map(expect).collect();
        let (_, first) = vendors.first_mut().filter(|(vendor, _)| self.may_demand_of(vendor))?;
        if !self.demands.is_empty() {
            first.insert(0, Expectation { demands: self.demands.clone(), ..Default::default() });
        }
        Some(Plan { vendors, is_detected: false, has_files: true })
    }
}
