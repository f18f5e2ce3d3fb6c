//! `mount`: a path is a mount, and its server answers.

mod describe;
mod examine;
pub(crate) mod fstab;
mod space;

use std::path::PathBuf;
use std::time::Duration;

use examine::ExamineMount;

use crate::probe::{
    Automatic, Built, Kind, Probe, ProbeContext, ProbeFactory, Retry, Triggers, Verdict,
    delegate_timing,
};
use crate::settings::{Settings, value};
use crate::slurm::Slurmd;
use crate::sys::locality::Locality;
use crate::sys::mounts;
use crate::text;
use crate::worker::{Handler, NoAnswer};

pub(super) const KIND: Kind = Kind {
    keys: &["path", "type", "writable", "min_free"],
    needs_one_of: &["path"],
    automatic: &[
        Automatic::Guessed(|_| guess()),
        Automatic::GuessedAfterBoot(|_| in_fstab(fstab::entries(), true)),
    ],
    tasks: &[Handler::of::<ExamineMount>()],
    describe: Some(|toml, _, _| describe::describe(toml)),
    ..Kind::new("mount", build)
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const OPTIONAL_INTERVAL: Duration = Duration::from_secs(5);
/// Each is a thread and a process.
const MAX_GUESSES: usize = 64;

fn build(settings: &Settings) -> Built {
    let types = settings.list("type").unwrap_or_default();
    Ok(ProbeFactory::cloning(ExamineMount {
        path: settings.get("path", value::absolute_path)?.unwrap_or_default(),
        types: types.iter().map(|kind| kind.to_ascii_lowercase()).collect(),
        writable: settings.get("writable", value::boolean)?.unwrap_or(false),
        min_free: settings.get("min_free", space::MinFree::parse)?,
    }))
}

fn guess() -> Vec<Box<dyn Probe>> {
    let entries = fstab::entries();
    let optional = entries.iter().filter(|own| own.is_optional);
    let optional = Optional(optional.map(|own| own.point.clone()).collect());
    let mut probes = in_fstab(entries, false);
    probes.extend((!optional.0.is_empty()).then(|| Box::new(optional) as _));
    probes
}

fn in_fstab(entries: Vec<fstab::Entry>, is_optional: bool) -> Vec<Box<dyn Probe>> {
    let examine = |path| ExamineMount { path, types: Vec::new(), writable: false, min_free: None };
    let entries = entries.into_iter().filter(|own| own.is_optional == is_optional);
    entries.take(MAX_GUESSES).map(|own| Box::new(InFstab(examine(own.point))) as _).collect()
}

struct InFstab(ExamineMount);

impl Probe for InFstab {
    delegate_timing!(0);

    fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        self.0.triggers(slurmd)
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let path = &self.0.path;
        if context.after_boot.is_some() && fstab::entries().iter().all(|own| own.point != *path) {
            return Verdict::skipped(format!("{} is no longer in fstab", path.display()));
        }
        let key = format!("mount {}", path.display());
        let verdict = self.0.run(context);
        context.required_once_ready(key, verdict)
    }
}

/// The mounts that fstab marks `nofail`. They hold nothing, so none is touched.
struct Optional(Vec<PathBuf>);

impl Probe for Optional {
    fn retry(&self) -> Retry {
        // Only a fall-back, since the kernel announces each mount.
        Retry::Poll(OPTIONAL_INTERVAL)
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers { mounts: true, ..Triggers::default() }
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        // Each has a check of its own by then.
        if context.after_boot.is_some() {
            return Verdict::unlisted();
        }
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

impl Probe for ExamineMount {
    fn retry(&self) -> Retry {
        Retry::Backoff
    }

    fn default_timeout(&self) -> Option<Duration> {
        Some(PROBE_TIMEOUT)
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers { mounts: true, ..Triggers::default() }
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let path = self.path.display();
        match context.run_in_worker(self) {
            Ok(Ok(found)) => Verdict::ready(format!("{path} {found}")),
            Ok(Err(missing)) => Verdict::waiting(format!("{path} {missing}")),
            Err(no_answer @ (NoAnswer::Late | NoAnswer::LateOnThread | NoAnswer::Busy)) => {
                Verdict::waiting(format!("{path} is hung: its server {no_answer}; see dmesg"))
            }
            Err(no_answer) => Verdict::waiting(format!("{path} {no_answer}")),
        }
    }
}
