//! The addresses of the cards that jobs are given, for the `kernel` check.

use super::expectation::Expectation;
use super::leftovers::Leftovers;
use super::vendor::{FabricPolicy, Inventory, VENDORS, Vendor};
use super::{Gpu, vendor};
use crate::look::{Baseline, CheckId};
use crate::probe::{ProbeContext, Verdict};
use crate::report::State;

fn id(vendor: &Vendor) -> CheckId {
    CheckId::new("gpus-in-use", vendor.name)
}

pub(super) fn noting_none(verdict: Verdict) -> Verdict {
    VENDORS.iter().fold(verdict, |verdict, vendor| verdict.having_worked(id(vendor), Vec::new()))
}

/// Only a look that goes by Slurm's files can tell a spare card, so no other corrects what is known.
pub(super) fn noting(
    verdict: Verdict,
    vendor: &Vendor,
    expected: &[Expectation],
    inventory: &Inventory,
    known: &Baseline,
) -> Verdict {
    let files = Vec::from_iter(expected.iter().flat_map(|own| &own.device_files));
    let is_known = known.get(&id(vendor)).is_some_and(|addresses| !addresses.is_empty());
    let has_news = verdict.state == State::Ready && !(is_known && files.is_empty());
    let Some(gpus) = inventory.gpus.as_ref().ok().filter(|_| has_news) else {
        return verdict;
    };
    let is_named =
        |gpu: &&vendor::Gpu| gpu.device_file.as_ref().is_none_or(|own| files.contains(&own));
    // Some sites name files that only stand for a GPU.
    let names_cards = gpus.iter().filter(is_named).count() >= files.len().max(1);
    let used = gpus.iter().filter(|gpu| !names_cards || files.is_empty() || is_named(gpu));
    match used.map(|gpu| gpu.address.clone()).collect() {
        Some(addresses) => verdict.having_worked(id(vendor), addresses),
        None => verdict,
    }
}

pub(crate) fn listed_in(baseline: &Baseline) -> Option<Vec<String>> {
    let lists = VENDORS.iter().filter_map(|vendor| baseline.get(&id(vendor)).cloned());
    lists.reduce(|all, more| [all, more].concat())
}

/// Asks Slurm's files and the driver. `None` if they cannot tell, as when a card has failed.
pub(crate) fn find(context: &mut ProbeContext<'_>) -> Option<Vec<String>> {
    context.read_without_fetch()?;
    let probe = Gpu { is_from_slurm: true, fabric: Some(FabricPolicy::Ignore), ..Gpu::default() };
    listed_in(&probe.look(&mut Leftovers::of(context), context).0.worked)
}
