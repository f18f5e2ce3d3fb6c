//! What a job that has ended left on its GPUs. It is weighed after all else, so that no spare card
//! and no file of Slurm's excuses it, and so that it changes nothing of what has worked.

mod freed;
mod origin;

use std::collections::BTreeMap;
use std::time::Instant;

pub(super) use freed::{Device, Freed, Numbering};
use origin::Origin;
use serde::{Deserialize, Serialize};

use super::DELAY_WHILE_WAITING;
use super::vendor::{Inventory, Vendor};
use crate::look::{Basis, FreedGpus, Need, Signs};
use crate::probe::{ProbeContext, Verdict};
use crate::report::State;
use crate::text;

/// An idle card has a few MiB in use, besides what its driver reserves.
const MAX_IDLE_MIB: u64 = 512;

/// What is on one freed card or MIG instance.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Usage {
    /// The card's index.
    pub(super) gpu: u32,
    pub(super) is_instance: bool,
    /// Those that compute.
    pub(super) processes: Vec<(u32, Origin)>,
    /// `None` if it may be the host's, or that of a process which is not listed.
    pub(super) used_mib: Option<u64>,
}

impl Usage {
    fn leftover(&self, job: Option<u32>) -> Option<String> {
        // On a card that another job shares, a process of no known job may be that one's.
        let is_held = self.processes.iter().any(|(_, origin)| *origin == Origin::LiveJob);
        let is_left = |origin| origin == Origin::EndedJob || (origin == Origin::Stray && !is_held);
        let pids: Vec<u32> = self
            .processes
            .iter()
            .filter(|(_, origin)| is_left(*origin))
            .map(|(pid, _)| *pid)
            .collect();
        let job = job.map_or("a job".to_owned(), |id| format!("job {id}"));
        if pids.is_empty() {
            let mib = self.used_mib.filter(|mib| self.processes.is_empty() && *mib > MAX_IDLE_MIB);
            return Some(format!("{job} left {} of its memory in use", size(mib?)));
        }
        let (count, pids) = (pids.len(), text::abridged(pids, ", "));
        let noun = if count == 1 { "process" } else { "processes" };
        let place = if self.is_instance { "one of its MIG instances" } else { "it" };
        Some(format!("{job} left {count} {noun} on {place} ({pids})"))
    }
}

fn size(mib: u64) -> String {
    match mib {
        ..2048 => format!("{mib} MiB"),
        _ => format!("{} GiB", (mib + 512) / 1024),
    }
}

/// The question of one look, and its answer.
pub(super) struct Leftovers {
    pub(super) freed: Freed,
    /// For each vendor, a line for each GPU that has any.
    found: BTreeMap<&'static str, Vec<String>>,
    has_unmapped: bool,
    began: Instant,
}

impl Leftovers {
    pub(super) fn of(context: &mut ProbeContext<'_>) -> Self {
        let all = FreedGpus::all(context.baseline);
        let numbering = || {
            let files = context.parsed_without_fetch().or_else(|| context.slurm.last_parsed());
            Numbering::of(files.as_deref(), || context.slurm_version())
        };
        Self::about(Freed::new(&all, numbering))
    }

    fn about(freed: Freed) -> Self {
        Self { freed, found: BTreeMap::new(), has_unmapped: false, began: Instant::now() }
    }

    /// Takes the place of that vendor's earlier answer.
    pub(super) fn note(&mut self, vendor: &Vendor, inventory: &Inventory) {
        let (Ok(gpus), Some(answer)) = (&inventory.gpus, &inventory.freed) else {
            return;
        };
        let line = |(job, usage): &(Option<u32>, Usage)| {
            Some(gpus.iter().find(|gpu| gpu.index == usage.gpu)?.remark(&usage.leftover(*job)?))
        };
        self.found.insert(vendor.name, answer.usages.iter().filter_map(line).collect());
        self.has_unmapped |= answer.has_unmapped;
    }

    /// Adds them to the verdict on the cards themselves.
    pub(super) fn weigh(self, mut verdict: Verdict) -> Verdict {
        let found = text::abridged(self.found.values().flatten(), "; ");
        if found.is_empty() {
            if self.has_unmapped && verdict.state == State::Ready {
                verdict.message += "; cannot tell which a job had, so not all leftovers would show";
                // Files that are half edited must not end a fault.
                if self.freed.numbering == Numbering::Unreadable {
                    verdict.basis = Basis::Unverified;
                }
            }
            return verdict;
        }
        if !verdict.state.passes() && verdict.need != Some(Need::Guessed) {
            let message = text::one_line(&format!("{}; {found}", verdict.message));
            return Verdict { message, ..verdict };
        }
        Verdict {
            // It is neither a guess, nor a card whose loss a release would accept.
            need: verdict.need.map(|_| Need::Stated),
            retry_delay: DELAY_WHILE_WAITING.max(self.began.elapsed()),
            signs: Signs { is_jobs_doing: true, ..verdict.signs },
            warnings: verdict.warnings,
            needs_restart: verdict.needs_restart,
            worked: verdict.worked,
            working_parts: verdict.working_parts,
            ..Verdict::waiting(found)
        }
    }
}

/// What a vendor says about the freed GPUs.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Answer {
    /// Each with the job that freed it.
    usages: Vec<(Option<u32>, Usage)>,
    /// Whether it cannot be known which card one of them is.
    has_unmapped: bool,
}

/// Reads any text as a process's files in /proc, and as a job's two lists of GPUs.
#[cfg(any(test, fuzzing))]
pub(super) fn fuzz(text: &str) {
    origin::fuzz(text);
    let (indexes, names) = text.split_once('\0').unwrap_or((text, ""));
    let freed =
        FreedGpus { indexes: indexes.into(), cuda_devices: names.into(), ..FreedGpus::default() };
    Freed::new(&[freed], Numbering::default);
}

#[cfg(test)]
mod tests {
    use super::Origin::{EndedJob, LiveJob, Other, Stray};
    use super::*;
    use crate::look::CheckId;

    fn leftover(origins: &[Origin], used_mib: Option<u64>) -> Option<String> {
        let processes = (70..).zip(origins.iter().copied()).collect();
        Usage { processes, used_mib, ..Usage::default() }.leftover(Some(12))
    }

    #[test]
    fn only_processes_that_nobody_answers_for_are_left() {
        let left = |origins| leftover(origins, None);
        assert_eq!(
            left(&[Stray, Other, EndedJob]).unwrap(),
            "job 12 left 2 processes on it (70, 72)"
        );
        assert_eq!(left(&[LiveJob, Stray, EndedJob]).unwrap(), "job 12 left 1 process on it (72)");
        assert_eq!(left(&[LiveJob, Stray, Other]), None);
    }

    #[test]
    fn memory_counts_above_an_idle_cards_and_without_any_process() {
        assert_eq!(leftover(&[], Some(512)), None);
        assert_eq!(leftover(&[], None), None);
        assert_eq!(leftover(&[Other], Some(30_000)), None);
        assert_eq!(leftover(&[], Some(513)).unwrap(), "job 12 left 513 MiB of its memory in use");
        assert_eq!(leftover(&[], Some(30_700)).unwrap(), "job 12 left 30 GiB of its memory in use");
    }

    #[test]
    fn a_leftover_changes_neither_what_has_worked_nor_a_worse_verdict() {
        let weigh = |verdict| {
            Leftovers {
                found: [("amd", vec!["left".into()])].into(),
                ..Leftovers::about(Freed::default())
            }
            .weigh(verdict)
        };
        let id = CheckId::new("gpu", "detected");
        let ready = Verdict::ready("ready").having_worked(id.clone(), vec!["0".into()]);
        let verdict = weigh(ready.clone().needed_as(Need::Expected(id, 1)));
        assert_eq!((verdict.state, &*verdict.message), (State::Waiting, "left"));
        assert!(verdict.signs.is_jobs_doing);
        assert_eq!((verdict.worked, verdict.need), (ready.worked, Some(Need::Stated)));

        let verdict = weigh(Verdict::failed("lost"));
        assert_eq!((verdict.state, &*verdict.message), (State::Failed, "lost; left"));
        assert!(!verdict.signs.is_jobs_doing);
        assert_eq!(
            weigh(Verdict::waiting("late").needed_as(Need::Guessed)).need,
            Some(Need::Stated)
        );
    }

    #[test]
    fn files_that_cannot_be_read_end_no_fault() {
        let basis = |numbering| {
            let freed = Freed { numbering, ..Freed::default() };
            Leftovers { has_unmapped: true, ..Leftovers::about(freed) }
                .weigh(Verdict::ready(""))
                .basis
        };
        assert_eq!(basis(Numbering::Unreadable), Basis::Unverified);
        assert_eq!(basis(Numbering::NoFiles), Basis::Seen);
    }
}
