//! Which cards jobs are given. The `kernel` check goes by their addresses too.

use std::collections::BTreeSet;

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

fn id_of_detected() -> CheckId {
    CheckId::new("gpus-in-use", super::detected::SUBJECT)
}

/// For cards that slurmd detects. The check of Slurm's files goes on saying that those give none.
pub(super) fn as_detected(worked: &mut Baseline) {
    let addresses = VENDORS.iter().find_map(|vendor| worked.remove(&id(vendor)));
    worked.extend(addresses.map(|addresses| (id_of_detected(), addresses)));
}

pub(super) fn noting_none(verdict: Verdict) -> Verdict {
    VENDORS.iter().fold(verdict, |verdict, vendor| verdict.having_worked(id(vendor), Vec::new()))
}

/// A card's file counts once, although each of its MIG instances names it.
fn named_files(expected: &[Expectation]) -> BTreeSet<&String> {
    expected.iter().flat_map(|expectation| &expectation.device_files).collect()
}

/// Only a look that goes by Slurm's files can tell a spare card, so no other corrects what is known.
pub(super) fn noting_addresses(
    verdict: Verdict,
    vendor: &Vendor,
    expected: &[Expectation],
    inventory: &Inventory,
    known: &Baseline,
) -> Verdict {
    let files = named_files(expected);
    let is_known = known.get(&id(vendor)).is_some_and(|addresses| !addresses.is_empty());
    let has_news = verdict.state == State::Ready && !(is_known && files.is_empty());
    let Some(gpus) = inventory.gpus.as_ref().ok().filter(|_| has_news) else {
        return verdict;
    };
    let is_named =
        |gpu: &&vendor::Gpu| gpu.device_file.as_ref().is_none_or(|file| files.contains(file));
    // Some sites name files that only stand for a GPU.
    let names_cards = gpus.iter().filter(is_named).count() >= files.len().max(1);
    let used = gpus.iter().filter(|gpu| !names_cards || files.is_empty() || is_named(gpu));
    match used.map(|gpu| gpu.address.clone()).collect() {
        Some(addresses) => verdict.having_worked(id(vendor), addresses),
        None => verdict,
    }
}

/// Goes by Slurm's files, or else by what those said last. A card that does not say which it is, is
/// spare only if all the others are there. None is, if a table's `count` asks for more than those.
pub(super) fn mark_spares(
    gpus: &mut [vendor::Gpu],
    vendor: &Vendor,
    expected: &[Expectation],
    count: u64,
    known: &Baseline,
) {
    let files = named_files(expected);
    let addresses = Vec::from_iter(known.get(&id(vendor)).into_iter().flatten());
    let is_named = |gpu: &vendor::Gpu| match files.is_empty() {
        true => gpu.address.as_ref().map(|address| addresses.contains(&address)),
        false => gpu.device_file.as_ref().map(|file| files.contains(file)),
    };
    let listed = if files.is_empty() { addresses.len() } else { files.len() };
    let is_whole = gpus.iter().filter(|gpu| is_named(gpu) == Some(true)).count() >= listed;
    if listed > 0 && listed as u64 >= count && (is_whole || !vendor.has_spare_files) {
        for gpu in gpus {
            gpu.is_spare = is_named(gpu).map_or(is_whole, |is_named| !is_named);
        }
    }
}

pub(crate) fn listed_in(baseline: &Baseline) -> Option<Vec<String>> {
    let lists = VENDORS
        .map(id)
        .into_iter()
        .chain([id_of_detected()])
        .filter_map(|id| baseline.get(&id).cloned());
    lists.reduce(|all, more| [all, more].concat())
}

/// Asks Slurm's files and the driver. `None` if they cannot tell, as when a card has failed.
pub(crate) fn find(context: &mut ProbeContext<'_>) -> Option<Vec<String>> {
    context.read_without_fetch()?;
    let probe = Gpu { is_from_slurm: true, fabric: Some(FabricPolicy::Ignore), ..Gpu::default() };
    listed_in(&probe.look(&mut Leftovers::of(context), context).0.worked)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::probe::kinds::gpu::nvidia::VENDOR;

    /// Each card's name is its address and its file. `?` is one that does not answer.
    fn spares(cards: &str, files: &str, known: &str, count: u64) -> String {
        let names = |text: &str| Vec::from_iter(text.chars().map(String::from));
        let gpu = |name: String| {
            let name = Some(name).filter(|name| name != "?");
            vendor::Gpu { address: name.clone(), device_file: name, ..Default::default() }
        };
        let mut gpus = Vec::from_iter(names(cards).into_iter().map(gpu));
        let expected = [Expectation { device_files: names(files), ..Default::default() }];
        mark_spares(&mut gpus, &VENDOR, &expected, count, &[(id(&VENDOR), names(known))].into());
        cards.chars().zip(gpus).filter(|(_, gpu)| gpu.is_spare).map(|(name, _)| name).collect()
    }

    #[test]
    fn detected_cards_are_in_use_although_slurms_files_give_none() {
        let mut worked = Baseline::from([(id(&VENDOR), vec!["a".to_owned()])]);
        as_detected(&mut worked);
        worked.extend(noting_none(Verdict::ready("")).worked);
        assert_eq!(listed_in(&worked).unwrap(), ["a"]);
    }

    #[test]
    fn a_spare_card_is_not_in_use_beside_one_with_several_instances() {
        let gpu = |name: &str| vendor::Gpu {
            address: Some(name.into()),
            device_file: Some(name.into()),
            ..Default::default()
        };
        let inventory = Inventory::from(Ok(vec![gpu("a"), gpu("b")]));
        let expected = [Expectation { device_files: vec!["a".into(); 7], ..Default::default() }];
        let verdict =
            noting_addresses(Verdict::ready(""), &VENDOR, &expected, &inventory, &Baseline::new());
        assert_eq!(listed_in(&verdict.worked).unwrap(), ["a"]);
        assert_eq!(spares("ab", "aaaaaaa", "", 0), "b");
    }

    #[test]
    fn a_card_is_spare_only_on_evidence() {
        assert_eq!(spares("abc", "", "", 0), "");
        assert_eq!(spares("abc", "", "ab", 0), "c");
        assert_eq!(spares("abc", "bc", "ab", 0), "a");
        assert_eq!(spares("abc", "bc", "", 3), "");
        assert_eq!(spares("ab?", "ab", "", 0), "?");
        assert_eq!(spares("a?c", "ab", "", 0), "c");
    }
}
