//! The automatic checks of the network mounts in fstab.

use std::path::{Path, PathBuf};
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

const OPTIONAL_INTERVAL: Duration = Duration::from_secs(5);
/// Each is a thread and a process.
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
    let (optional, mut examined): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| {
        entry.demand == Demand::Optional
            && clues.occasion == Occasion::Boot
            && !has_worked(&entry.point)
    });
    examined.sort_by_key(|entry| entry.demand);
    let probe = |fstab::Entry { point: path, demand }| {
        let mount = ExamineMount { path, types: Vec::new(), writable: false, min_free: None };
        Box::new(InFstab { mount, demand }) as _
    };
    let mut probes: Vec<Box<dyn Probe>> =
        examined.into_iter().take(MAX_MOUNTS).map(probe).collect();
    let optional = Optional(optional.into_iter().map(|entry| entry.point).collect());
    probes.extend((!optional.0.is_empty()).then(|| Box::new(optional) as _));
    probes
}

struct InFstab {
    mount: ExamineMount,
    /// By the last reading of fstab that had the mount.
    demand: Demand,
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
            Ok(Some(entry)) => self.demand = entry.demand,
            Ok(None) => {
                return Verdict::not_asked(format!("{} is no longer in fstab", path.display()))
                    .having_worked(id(&path), Vec::new());
            }
            Err(_) => {}
        }
        match (self.mount.run(context), entries) {
            (verdict, _) if verdict.state.passes() => {
                let verdict = verdict.having_worked(id(&path), vec![self.subject()]);
                let need = self.need(&verdict.worked);
                verdict.needed_as(need)
            }
            (verdict, Ok(_)) => verdict.needed_as(self.need(context.baseline)),
            // Its line may have been taken out.
            (verdict, Err(problem)) => Verdict::unknown(format!("{problem}; {}", verdict.message)),
        }
    }
}

/// The mounts that fstab marks `nofail`. They hold nothing, so none is touched.
struct Optional(Vec<PathBuf>);

impl Probe for Optional {
    fn retry(&self) -> Retry {
        // Only a fall-back, since the kernel announces each mount.
        Retry::Poll(OPTIONAL_INTERVAL)
    }

    fn subject(&self) -> String {
        "nofail".to_owned()
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers { mounts: true, ..Triggers::default() }
    }

    fn run(&mut self, _: &mut ProbeContext<'_>) -> Verdict {
        let table = mounts::table().unwrap_or_default();
        let locality = Locality::of(&table);
        // A path that is not local leads to a network mount, perhaps through a link.
        let is_absent = |path: &&PathBuf| {
            let real = locality.is_local(path).then(|| path.canonicalize().unwrap_or_default());
            let is_below_another =
                || table.iter().any(|own| !own.is_local() && path.starts_with(&own.point));
            table.iter().all(|own| own.point != **path && Some(&own.point) != real.as_ref())
                && (real.is_some() || is_below_another())
        };
        let absent: Vec<_> = self.0.iter().filter(is_absent).map(|path| path.display()).collect();
        let verdict = if absent.is_empty() {
            let all = text::abridged(self.0.iter().map(|own| own.display()), ", ");
            Verdict::ready(format!("mounted: {all}"))
        } else {
            Verdict::skipped("a mount with nofail is not waited for").with_warning(format_args!(
                "in fstab with nofail, and not mounted: {}",
                text::abridged(absent, ", ")
            ))
        };
        Verdict { retry_delay: OPTIONAL_INTERVAL, ..verdict }
    }
}
