//! `file`: a marker exists, or enough files match a pattern, optionally from this boot.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::look::CheckId;
use crate::probe::{Built, Kind, Probe, ProbeContext, ProbeFactory, Retry, Triggers, Verdict};
use crate::settings::{Settings, value};
use crate::slurm::Slurmd;
use crate::worker::{Handler, Inspect, Task, TaskContext};
use crate::{sys, text};

pub(super) const KIND: Kind = Kind {
    keys: &["path", "pattern", "count", "this_boot"],
    needs_one_of: &["path", "pattern"],
    tasks: &[Handler::of::<FindMatches>()],
    ..Kind::new("file", build)
};

/// For a marker on a network filesystem. inotify announces a local one.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How far a file server's clock may be ahead of ours.
const CLOCK_SKEW: Duration = Duration::from_secs(300);

#[derive(Clone)]
struct Marker {
    path: PathBuf,
    this_boot: bool,
}

#[derive(Clone)]
struct Matches {
    pattern: PathBuf,
    count: usize,
    this_boot: bool,
}

fn build(settings: &Settings) -> Built {
    settings.at_most_one_of("path", "pattern")?;
    settings.at_most_one_of("path", "count")?;
    let this_boot = settings.get("this_boot", value::boolean)?.unwrap_or(false);
    let pattern = settings.get("pattern", |text| match text.contains('{') {
        true => Err("in which braces mean nothing; use *, ? and [...]".to_owned()),
        false => value::absolute_path(text),
    })?;
    let count = settings.get("count", value::count)?.unwrap_or(1);
    let path = settings.get("path", value::absolute_path)?.unwrap_or_default();
    Ok(match pattern {
        Some(pattern) => ProbeFactory::cloning(Matches { pattern, count, this_boot }),
        None => ProbeFactory::cloning(Marker { path, this_boot }),
    })
}

/// A file that has been found to be from this boot stays so, whatever becomes of the clock.
fn id(path: &Path) -> CheckId {
    CheckId::new(KIND.name, &path.display().to_string())
}

/// Why a file written at this time is not from this boot.
fn staleness(written_at: Duration) -> Option<&'static str> {
    if written_at < sys::booted_at() {
        Some("is from an earlier boot")
    } else if written_at > sys::wall_clock() + CLOCK_SKEW {
        Some("is dated in the future; is the clock set?")
    } else {
        None
    }
}

impl Probe for Marker {
    fn retry(&self) -> Retry {
        Retry::Poll(POLL_INTERVAL)
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::of_files(vec![self.path.clone()])
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let found =
            Inspect(vec![self.path.clone()]).run_inline_if_local(context.worker, context.limit);
        let found = found.map(|mut facts| facts.pop());
        let path = self.path.display();
        let written_at = match found {
            Ok(Some(Ok(file))) => file.written_at,
            Ok(missing) => {
                let cause = missing.and_then(Result::err).unwrap_or_default();
                return Verdict::waiting(format!("cannot find {path}: {cause}"));
            }
            Err(no_answer) => return Verdict::waiting(format!("{path} is hung: it {no_answer}")),
        };
        if !self.this_boot {
            return Verdict::ready(format!("{path} exists"));
        }
        match staleness(written_at).filter(|_| context.worked(&id(&self.path)).is_none()) {
            Some(why) => Verdict::waiting(format!("{path} {why}")),
            None => Verdict::ready(format!("{path} is from this boot"))
                .having_worked(id(&self.path), vec![path.to_string()]),
        }
    }
}

impl Probe for Matches {
    fn retry(&self) -> Retry {
        Retry::Poll(POLL_INTERVAL)
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers { mounts: true, ..Triggers::default() }
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let pattern = self.pattern.display();
        let found = match context.run_in_worker(&FindMatches(self.pattern.clone())) {
            Ok(found) => found,
            Err(no_answer) => {
                return Verdict::waiting(format!("{pattern} is hung: it {no_answer}"));
            }
        };
        let judged = context.worked(&id(&self.pattern)).unwrap_or_default();
        let (mut sound, mut stale) = (Vec::new(), Vec::new());
        for (path, time) in found {
            match staleness(time).filter(|_| self.this_boot && !judged.contains(&path)) {
                Some(why) => stale.push(format!("{path} {why}")),
                None => sound.push(path),
            }
        }
        if sound.len() >= self.count {
            let files = text::counted(sound.len(), "file");
            let verdict = Verdict::ready(format!("found {files} like {pattern}"));
            return match self.this_boot {
                true => verdict.having_worked(id(&self.pattern), sound),
                false => verdict,
            };
        }
        let (sound, wanted) = (sound.len(), text::counted(self.count, "file"));
        let tally = format!("found {sound} of {wanted} like {pattern}");
        Verdict::waiting(text::abridged([tally].into_iter().chain(stale), "; "))
    }
}

#[derive(Serialize, Deserialize)]
struct FindMatches(PathBuf);

impl Task for FindMatches {
    const NAME: &'static str = "find-matches";
    /// Each match, and when it was written. A link to nowhere is none.
    type Output = Vec<(String, Duration)>;

    fn subject(&self) -> Option<String> {
        Some(self.0.display().to_string())
    }

    fn run(self, context: &TaskContext<'_>) -> Self::Output {
        let paths = sys::glob::glob(&self.0);
        let found = paths.iter().zip(Inspect(paths.clone()).run(context));
        found
            .filter_map(|(path, file)| Some((path.display().to_string(), file.ok()?.written_at)))
            .collect()
    }
}
