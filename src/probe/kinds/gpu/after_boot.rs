//! After the boot, as many cards are expected as have worked. Slurm's files are read only if there
//! are fewer, and can then only excuse the loss.

use std::collections::BTreeSet;

use super::expectation::{Evidence, Expectation, Unit};
use super::vendor::{Inventory, VENDORS, Vendor};
use super::{Gpu, Plan, nvidia};
use crate::probe::{ProbeContext, Verdict};
use crate::report::{State, Worked};

fn key(vendor: &Vendor) -> String {
    format!("gpu {}", vendor.name)
}

pub(super) fn noting_cards(verdict: Verdict, vendor: &Vendor, inventory: &Inventory) -> Verdict {
    let cards: BTreeSet<u64> = match &inventory.gpus {
        Ok(gpus) => {
            gpus.iter().filter(|own| own.fault.is_none()).map(|own| own.index.into()).collect()
        }
        Err(_) => (0..inventory.nvidia.in_procfs).collect(),
    };
    match verdict.state {
        State::Ready => {
            verdict.having_worked(key(vendor), cards.iter().map(u64::to_string).collect())
        }
        _ => verdict,
    }
}

/// `None` unless Slurm's files are sound. Half edited ones excuse nothing.
fn wanted_by_files(context: &ProbeContext<'_>) -> Option<u64> {
    let files = context.read_without_fetch()?;
    let (_, gres) = files.parsed.record()?;
    gres.fault.is_none().then(|| gres.gpus.total_wanted())
}

impl Gpu {
    pub(super) fn watch(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let Some(plan) = self.plan_as_before(context) else {
            let verdict = self.skipped.clone().unwrap_or_else(|| self.look(context).0);
            if self.skipped.is_none() && verdict.state == State::Skipped {
                self.skipped = wanted_by_files(context).map(|_| verdict.clone());
            }
            return if self.is_from_slurm { context.never_worked(verdict) } else { verdict };
        };
        let verdict = self.ask_vendors(&plan, context);
        if verdict.state.passes() || context.limit.has_ended() {
            return verdict;
        }
        let (by_files, _) = self.look(context);
        let wanted = wanted_by_files(context);
        match by_files.state {
            State::Ready if wanted.is_some() => by_files,
            State::Skipped if wanted == Some(0) => {
                let none = plan.vendors.iter().map(|(vendor, _)| (key(vendor), Vec::new()));
                Verdict { worked: Worked::from_iter(none), ..by_files }
            }
            _ => verdict,
        }
    }

    /// `None` if no card has worked.
    fn plan_as_before(&self, context: &ProbeContext<'_>) -> Option<Plan> {
        let candidates = self.vendor.as_ref().map_or(&VENDORS[..], std::slice::from_ref);
        let expect = |&vendor: &&'static Vendor| {
            let cards = context.worked(&key(vendor)).filter(|own| !own.is_empty())?;
            let is_nvidia = vendor.name == nvidia::VENDOR.name;
            let evidence = if is_nvidia { Evidence::Procfs } else { Evidence::Stated };
            let demands = vec![(Unit::Card, cards.len() as u64)];
            Some((vendor, vec![Expectation { demands, evidence, ..Expectation::default() }]))
        };
        let mut vendors: Vec<_> = candidates.iter().filter_map(expect).collect();
        let (_, first) = vendors.first_mut()?;
        if !self.demands.is_empty() {
            first.insert(0, Expectation { demands: self.demands.clone(), ..Default::default() });
        }
        Some(Plan { vendors, is_detected: false, has_files: true })
    }
}
