//! The automatic checks of the network mounts in fstab.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::examine::ExamineMount;
use super::{KIND, fstab};
use crate::look::{self, CheckId, Occasion};
use crate::probe::{Clues, Probe, ProbeContext, Retry, Triggers, Verdict, delegate_timing};
use crate::slurm::Slurmd;
use crate::sys::locality::Locality;
use crate::sys::mounts;
use crate::text;

const OPTIONAL_INTERVAL: Duration = Duration::from_secs(5);
/// Each is a thread and a process.
const MAX_GUESSES: usize = 64;

fn id(path: &Path) -> CheckId {
    CheckId::new(KIND.name, &path.display().to_string())
}

/// A boot does not wait for a mount with `nofail` that has not worked yet.
pub(super) fn guess(clues: &Clues<'_>) -> Vec<Box<dyn Probe>> {
    let has_worked = |path: &Path| look::has_worked(clues.baseline, &id(path));
    let entries = fstab::entries().unwrap_or_else(|_| {
        let paths = clues.baseline.keys().filter_map(|id| id.subject_as(KIND.name));
        let paths = paths.filter(|path| has_worked(path.as_ref()));
        paths.map(|path| fstab::Entry { point: path.into(), is_optional: false }).collect()
    });
    let (optional, mut examined): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| {
        entry.is_optional && clues.occasion == Occasion::Boot && !has_worked(&entry.point)
    });
    examined.sort_by_key(|entry| entry.is_optional);
    let examine = |path| ExamineMount { path, types: Vec::new(), writable: false, min_free: None };
    let examined = examined.into_iter().take(MAX_GUESSES);
    let mut probes: Vec<Box<dyn Probe>> =
        examined.map(|entry| Box::new(InFstab(examine(entry.point))) as _).collect();
    let optional = Optional(optional.into_iter().map(|entry| entry.point).collect());
    probes.extend((!optional.0.is_empty()).then(|| Box::new(optional) as _));
    probes
}

struct InFstab(ExamineMount);

impl Probe for InFstab {
    delegate_timing!(0);

    fn subject(&self) -> String {
        self.0.path.display().to_string()
    }

    fn name(&self) -> Option<String> {
        // A comma would split the name in `--only` and in a reason.
        Some(text::one_line(&format!("{}:{}", KIND.name, self.0.path.display())).replace(',', "_"))
    }

    fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        self.0.triggers(slurmd)
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let (path, entries) = (self.0.path.clone(), fstab::entries());
        if entries.as_ref().is_ok_and(|entries| entries.iter().all(|entry| entry.point != path)) {
            return Verdict::not_asked(format!("{} is no longer in fstab", path.display()))
                .having_worked(id(&path), Vec::new());
        }
        match (self.0.run(context), entries) {
            (verdict, _) if verdict.state.passes() => {
                verdict.having_worked(id(&path), vec![self.subject()])
            }
            (verdict, Ok(_)) => verdict,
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
