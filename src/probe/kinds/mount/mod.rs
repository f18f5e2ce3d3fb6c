//! `mount`: a path is a mount, and its server answers.

mod describe;
mod examine;
pub(crate) mod fstab;

use std::time::Duration;

use examine::ExamineMount;

use crate::config::raw::{Settings, value};
use crate::probe::{
    Automatic, Built, Kind, Probe, ProbeContext, ProbeFactory, Retry, Triggers, Verdict,
};
use crate::slurm::Slurmd;
use crate::worker::{Handler, NoAnswer};

pub(super) const KIND: Kind = Kind {
    keys: &["path", "type", "writable"],
    needs_one_of: &["path"],
    automatic: Automatic::Guessed(guess),
    tasks: &[Handler::of::<ExamineMount>()],
    describe: Some(|toml, _, _| describe::describe(toml)),
    ..Kind::new("mount", build)
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// Each is a thread and a process.
const MAX_GUESSES: usize = 64;

fn build(settings: &Settings) -> Built {
    let types = settings.list("type").unwrap_or_default();
    Ok(ProbeFactory::cloning(ExamineMount {
        path: settings.get("path", value::absolute_path)?.unwrap_or_default(),
        types: types.iter().map(|kind| kind.to_ascii_lowercase()).collect(),
        writable: settings.get("writable", value::boolean)?.unwrap_or(false),
    }))
}

fn guess() -> Vec<Box<dyn Probe>> {
    let points = fstab::expected().into_iter().take(MAX_GUESSES);
    points
        .map(|path| Box::new(ExamineMount { path, types: Vec::new(), writable: false }) as _)
        .collect()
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
