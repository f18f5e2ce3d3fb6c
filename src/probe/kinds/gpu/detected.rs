//! The GPUs that `slurmd -Z` adds to its own record. It looks once, and registers for good with
//! those that answer then. No file says how many there should be, so the cards on PCI are a guess.

use std::time::Duration;

use super::expectation::{Evidence, Expectation, Unit};
use super::leftovers::Leftovers;
use super::vendor::{FabricPolicy, VENDORS, Vendor};
use super::{Gpu, KIND, PROBE_TIMEOUT, Plan, amd, baseline, in_use, intel, neuron, nvidia};
use crate::look::{Baseline, CheckId, Need, Occasion};
use crate::probe::{CONF_POLL_INTERVAL, Clues, Probe, ProbeContext, Retry, Triggers, Verdict};
use crate::slurm::{AutoDetect, Slurmd};
use crate::sys::pci::{self, Function};

pub(super) const SUBJECT: &str = "detected";

struct Detected;

fn id() -> CheckId {
    CheckId::new(KIND.name, SUBJECT)
}

/// How many cards have worked.
fn known(baseline: &Baseline) -> usize {
    baseline.get(&id()).map_or(0, Vec::len)
}

pub(super) fn guess(clues: &Clues<'_>) -> Vec<Box<dyn Probe>> {
    let (_, cards) = cards_for(AutoDetect::AnyVendor, clues.functions);
    (cards + known(clues.baseline) > 0).then(|| Box::new(Detected) as _).into_iter().collect()
}

/// The vendor whose GPUs slurmd would take, and how many of its cards are this node's to use.
fn cards_for(detection: AutoDetect, functions: &[Function]) -> (&'static Vendor, usize) {
    let with_cards = |vendor: &'static Vendor| {
        let cards = functions.iter().filter(|function| (vendor.is_card)(function));
        (vendor, cards.filter(|card| !card.is_passed_through() && !card.is_virtual()).count())
    };
    match detection {
        AutoDetect::Nvml | AutoDetect::Nvidia => with_cards(&nvidia::VENDOR),
        AutoDetect::Rsmi => with_cards(&amd::VENDOR),
        AutoDetect::OneApi => with_cards(&intel::VENDOR),
        AutoDetect::Nrt => with_cards(&neuron::VENDOR),
        AutoDetect::AnyVendor | AutoDetect::Off => {
            let all = VENDORS.into_iter().rev().map(with_cards);
            all.max_by_key(|(_, cards)| *cards).expect("there are vendors")
        }
    }
}

/// The cards that have worked are required, and any more on PCI are a guess. `ask` gives the verdict
/// on a number of cards.
fn judge(known: usize, on_pci: usize, mut ask: impl FnMut(usize) -> Verdict) -> Verdict {
    let wanted = known.max(on_pci);
    let mut verdict = ask(wanted);
    let (need, worked) = if verdict.state.passes() {
        (Need::Expected(id(), wanted), wanted)
    } else if let Some(need) = verdict.need.clone() {
        // A release is to accept what a card lacks, and not the loss of the card.
        (need, known)
    } else if known == 0 || (known < wanted && ask(known).state.passes()) {
        (Need::Guessed, known)
    } else {
        (Need::Expected(id(), known), known)
    };
    // Which cards have worked is for the check of Slurm's files, which asks for no GPU here.
    verdict.worked.retain(|id, _| !baseline::is_of_cards(id));
    in_use::as_detected(&mut verdict.worked);
    let cards = (0..worked).map(|card| card.to_string()).collect();
    verdict.having_worked(id(), cards).needed_as(need)
}

impl Probe for Detected {
    fn retry(&self) -> Retry {
        Retry::Poll(CONF_POLL_INTERVAL)
    }

    fn default_timeout(&self) -> Option<Duration> {
        Some(PROBE_TIMEOUT)
    }

    fn subject(&self) -> String {
        SUBJECT.to_owned()
    }

    fn name(&self) -> Option<String> {
        Some(id().as_str().to_owned())
    }

    fn need(&self, baseline: &Baseline) -> Need {
        match known(baseline) {
            0 => Need::Guessed,
            cards => Need::Expected(id(), cards),
        }
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::default()
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let known = known(context.baseline);
        let not_asked = || match known {
            0 => Verdict::unlisted(),
            _ => Verdict::not_asked("slurmd no longer adds GPUs to its own record")
                .having_worked(id(), Vec::new()),
        };
        if !context.slurmd.options.describes_node() {
            return not_asked();
        }
        let files = context.read_without_fetch();
        let record = files.as_ref().and_then(|files| files.parsed.record());
        let sound = record.map(|(_, gres)| gres).filter(|gres| gres.fault.is_none());
        let Some((gres, version)) = sound.zip(context.slurm_version()) else {
            return Verdict { lacked_files: true, ..Verdict::unlisted() };
        };
        let is_done = |_: &_| version.adds_detected_gpus_to_a_dynamic_node();
        let Some(detection) = gres.adds_gpus_by.filter(is_done) else {
            return not_asked();
        };
        let (vendor, on_pci) = cards_for(detection, &pci::functions(pci::SYSFS.as_ref()));
        if known + on_pci == 0 {
            return not_asked();
        }
        let needs_no_nvml = vendor.name == nvidia::VENDOR.name && detection != AutoDetect::Nvml;
        let evidence = if needs_no_nvml { Evidence::Procfs } else { Evidence::Stated };
        let detected = if context.occasion == Occasion::Service { known } else { 0 };
        let gpu = Gpu { fabric: Some(FabricPolicy::ReportedOnly), detected, ..Gpu::default() };
        let mut leftovers = Leftovers::of(context);
        let verdict = judge(known, on_pci, |cards| {
            let demands = vec![(Unit::Card, cards as u64)];
            let expected = vec![Expectation { demands, evidence, ..Expectation::default() }];
            let plan =
                Plan { vendors: vec![(vendor, expected)], is_detected: true, has_files: true };
            gpu.ask_vendors(&plan, &mut leftovers, context)
        });
        leftovers.weigh(verdict)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_cards_that_have_worked_are_required() {
        for (known, on_pci, answering, passes, required, remembered) in [
            (0, 2, 0, false, None, 0),
            (0, 2, 1, false, None, 0),
            (0, 2, 2, true, Some(2), 2),
            (2, 2, 1, false, Some(2), 2),
            (2, 1, 1, false, Some(2), 2),
            (2, 3, 2, false, None, 2),
            (2, 3, 1, false, Some(2), 2),
            (2, 3, 3, true, Some(3), 3),
        ] {
            let verdict = judge(known, on_pci, |cards| match cards <= answering {
                true => Verdict::ready(""),
                false => Verdict::waiting(""),
            });
            let need = required.map_or(Need::Guessed, |cards| Need::Expected(id(), cards));
            assert_eq!(
                (verdict.state.passes(), verdict.need, super::known(&verdict.worked)),
                (passes, Some(need), remembered),
                "{known} {on_pci} {answering}"
            );
        }
    }
}
