//! The automatic checks of the network mounts in fstab.

use std::path::Path;
use std::time::Duration;

use super::examine::ExamineMount;
use super::fstab::Demand;
use super::{KIND, fstab};
use crate::look::{self, Baseline, CheckId, Need, Occasion};
use crate::probe::{Clues, Probe, ProbeContext, Retry, Triggers, Verdict, delegate_timing};
use crate::slurm::Slurmd;
use crate::sys::locality::Locality;
use crate::sys::mounts;
use crate::text;

const TABLE_INTERVAL: Duration = Duration::from_secs(5);
/// Each that is examined takes a thread and a process.
const MAX_MOUNTS: usize = 64;

fn id(path: &Path) -> CheckId {
    CheckId::new(KIND.name, &path.display().to_string())
}

/// A boot does not touch a mount with `nofail` that has not worked yet. One that has worked is looked
/// at even if fstab lacks it, since only a look ends what is expected.
pub(super) fn guess(clues: &Clues<'_>) -> Vec<Box<dyn Probe>> {
    let has_worked = |path: &Path| look::has_worked(clues.baseline, &id(path));
    let mut entries = fstab::entries().unwrap_or_default();
    for path in clues.baseline.keys().filter_map(|id| id.subject_as(KIND.name)).map(Path::new) {
        if has_worked(path) && entries.iter().all(|entry| entry.point != path) {
            entries.push(fstab::Entry { point: path.into(), demand: Demand::Optional });
        }
    }
    let (mut others, mut examined): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| {
        entry.demand == Demand::Optional
            && clues.occasion == Occasion::Boot
            && !has_worked(&entry.point)
    });
    examined.sort_by_key(|entry| entry.demand);
    let probe = |fstab::Entry { point: path, demand }| {
        Box::new(InFstab { mount: ExamineMount::of(path), demand, occasion: clues.occasion }) as _
    };
    others.extend(examined.drain(MAX_MOUNTS.min(examined.len())..));
    let mut probes: Vec<Box<dyn Probe>> = examined.into_iter().map(probe).collect();
    probes.extend((!others.is_empty()).then(|| Box::new(InTable(others)) as _));
    probes
}

struct InFstab {
    mount: ExamineMount,
    demand: Demand,
    occasion: Occasion,
}

impl Probe for InFstab {
    delegate_timing!(mount);

    fn subject(&self) -> String {
        self.mount.subject()
    }

    fn need(&self, baseline: &Baseline) -> Need {
        match self.demand {
            Demand::Stated => Need::Stated,
            Demand::Likely | Demand::Optional => Need::by_baseline(baseline, id(&self.mount.path)),
        }
    }

    fn definition(&self) -> u64 {
        self.demand as u64
    }

    fn is_awaited(&self) -> bool {
        self.demand != Demand::Optional
    }

    fn name(&self) -> Option<String> {
        // A comma would split the name in `--only` and in a reason.
        Some(
            text::one_line(&format!("{}:{}", KIND.name, self.mount.path.display()))
                .replace(',', "_"),
        )
    }

    fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        self.mount.triggers(slurmd)
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let (path, entries) = (self.mount.path.clone(), fstab::entries());
        match entries.as_ref().map(|entries| entries.iter().find(|entry| entry.point == path)) {
            Ok(Some(entry)) if self.occasion == Occasion::Boot => self.demand = entry.demand,
            // An edit that asks for more waits for the next plan, and so gets its trial.
            Ok(Some(entry)) => self.demand = self.demand.max(entry.demand),
            Ok(None) => {
                self.demand = Demand::Optional;
                return Verdict::unlisted().having_worked(id(&path), Vec::new());
            }
            Err(_) => {}
        }
        let (verdict, is_denied) = self.mount.look(context);
        match (verdict, entries) {
            (verdict, _) if verdict.state.passes() => {
                let verdict = verdict.having_worked(id(&path), vec![self.subject()]);
                let need = self.need(&verdict.worked);
                verdict.needed_as(need)
            }
            // It may serve its users all the same.
            (verdict, Ok(_)) if is_denied => {
                verdict.needed_as(Need::by_baseline(context.baseline, id(&path)))
            }
            (verdict, Ok(_)) => verdict.needed_as(self.need(context.baseline)),
            // Its line may have been taken out.
            (verdict, Err(problem)) => Verdict::unknown(format!("{problem}; {}", verdict.message)),
        }
    }
}

/// The mounts that are only looked for in the kernel's table: at boot those with `nofail`, and any
/// that are too many.
struct InTable(Vec<fstab::Entry>);

impl Probe for InTable {
    fn retry(&self) -> Retry {
        // Only a fall-back, since the kernel announces each mount.
        Retry::Poll(TABLE_INTERVAL)
    }

    fn subject(&self) -> String {
        "others".to_owned()
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers { mounts: true, ..Triggers::default() }
    }

    fn run(&mut self, _: &mut ProbeContext<'_>) -> Verdict {
        let table = mounts::table().unwrap_or_default();
        let locality = Locality::of(&table);
        // A path that is not local leads to a network mount, perhaps through a link.
        let is_absent = |fstab::Entry { point: path, .. }: &&fstab::Entry| {
            let real = locality.is_local(path).then(|| path.canonicalize().unwrap_or_default());
            let is_below_another =
                || table.iter().any(|mount| !mount.is_local() && path.starts_with(&mount.point));
            table.iter().all(|mount| mount.point != *path && Some(&mount.point) != real.as_ref())
                && (real.is_some() || is_below_another())
        };
        let list = |entries: Vec<&fstab::Entry>| {
            text::abridged(entries.iter().map(|entry| entry.point.display()), ", ")
        };
        let (stated, optional): (Vec<_>, Vec<_>) =
            self.0.iter().filter(is_absent).partition(|entry| entry.demand == Demand::Stated);
        let verdict = if !stated.is_empty() {
            Verdict::waiting(format!("in fstab, and not mounted: {}", list(stated)))
        } else if optional.is_empty() {
            Verdict::ready(format!("mounted: {}", list(self.0.iter().collect())))
        } else {
            Verdict::skipped("a mount with nofail is not waited for").with_warning(format_args!(
                "in fstab with nofail, and not mounted: {}",
                list(optional)
            ))
        };
        Verdict { retry_delay: TABLE_INTERVAL, ..verdict }
    }
}
