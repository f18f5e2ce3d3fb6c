//! `file`: a marker exists, optionally from this boot.

use std::path::PathBuf;
use std::time::Duration;

use crate::config::raw::{Settings, value};
use crate::probe::{Built, Kind, Probe, ProbeContext, ProbeFactory, Retry, Triggers, Verdict};
use crate::slurm::Slurmd;
use crate::sys;
use crate::worker::Inspect;

pub(super) const KIND: Kind =
    Kind { keys: &["path", "this_boot"], needs_one_of: &["path"], ..Kind::new("file", build) };

/// For a marker on a network filesystem. inotify announces a local one.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How far a file server's clock may be ahead of ours.
const CLOCK_SKEW: Duration = Duration::from_secs(300);

#[derive(Clone)]
struct Marker {
    path: PathBuf,
    this_boot: bool,
}

fn build(settings: &Settings) -> Built {
    Ok(ProbeFactory::cloning(Marker {
        path: settings.get("path", value::absolute_path)?.unwrap_or_default(),
        this_boot: settings.get("this_boot", value::boolean)?.unwrap_or(false),
    }))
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
            context.run_in_worker(&Inspect(vec![self.path.clone()])).map(|mut facts| facts.pop());
        let path = self.path.display();
        let written_at = match found {
            Ok(Some(Ok(file))) => file.written_at,
            Ok(missing) => {
                let cause = missing.and_then(Result::err).unwrap_or_default();
                return Verdict::waiting(format!("cannot find {path}: {cause}"));
            }
            Err(no_answer) => return Verdict::waiting(format!("{path} is hung: it {no_answer}")),
        };
        Verdict::ready_or_waiting(match self.this_boot {
            false => Ok(format!("{path} exists")),
            true if written_at < sys::booted_at() => Err(format!("{path} is from an earlier boot")),
            true if written_at > sys::wall_clock() + CLOCK_SKEW => {
                Err(format!("{path} is dated in the future; is the clock set?"))
            }
            true => Ok(format!("{path} is from this boot")),
        })
    }
}
