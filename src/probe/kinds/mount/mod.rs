//! `mount`: a path is a mount, its server answers, and it can still be written to.

mod describe;
mod examine;
pub(crate) mod fstab;
mod guess;
mod judge;
mod space;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use examine::ExamineMount;
use judge::Seen;

use crate::look::CheckId;
use crate::probe::{
    Automatic, Built, Kind, Probe, ProbeContext, ProbeFactory, Retry, Triggers, Verdict,
};
use crate::settings::{Settings, value};
use crate::slurm::Slurmd;
use crate::worker::{Handler, NoAnswer};

pub(super) const KIND: Kind = Kind {
    keys: &["path", "type", "writable", "min_free"],
    needs_one_of: &["path"],
    automatic: &[Automatic::Guessed(guess::guess)],
    tasks: &[Handler::of::<ExamineMount>()],
    describe: Some(|toml, _, _| describe::describe(toml)),
    is_remembered: |_| true,
    is_shared: true,
    ..Kind::new("mount", build)
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// However many jobs start and end, a node asks a file server about once in this time.
const ANSWER_LIFETIME: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
struct LastAnswer {
    verdict: Verdict,
    at: Instant,
    /// It says nothing of what has been mounted or unmounted since.
    mounts: Vec<u64>,
}

fn build(settings: &Settings) -> Built {
    let path = settings.get("path", value::absolute_path)?.unwrap_or_default();
    let types = settings.list("type").unwrap_or_default();
    Ok(ProbeFactory::cloning(ExamineMount {
        types: types.iter().map(|kind| kind.to_ascii_lowercase()).collect(),
        writable: settings.get("writable", value::boolean)?,
        min_free: settings.get("min_free", space::MinFree::parse)?,
        ..ExamineMount::of(path)
    }))
}

impl Probe for ExamineMount {
    fn retry(&self) -> Retry {
        Retry::Backoff
    }

    fn default_timeout(&self) -> Option<Duration> {
        Some(PROBE_TIMEOUT)
    }

    fn subject(&self) -> String {
        PathBuf::from_iter(self.path.components()).display().to_string()
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers { mounts: true, ..Triggers::default() }
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        self.look(context).0
    }
}

impl ExamineMount {
    /// Also says whether the mount has refused this user.
    fn look(&mut self, context: &mut ProbeContext<'_>) -> (Verdict, bool) {
        let mounts = self.remote_mounts();
        let stands = |last: &LastAnswer| {
            context.is_for_job && last.at.elapsed() < ANSWER_LIFETIME && last.mounts == mounts
        };
        if let Some(last) = self.last_answer.as_ref().filter(|last| stands(last)) {
            return (last.verdict.clone(), false);
        }
        let (verdict, is_denied) = self.ask(context);
        self.last_answer = (verdict.state.passes() && !mounts.is_empty()).then(|| LastAnswer {
            verdict: verdict.clone(),
            at: Instant::now(),
            mounts,
        });
        (verdict, is_denied)
    }

    fn ask(&mut self, context: &mut ProbeContext<'_>) -> (Verdict, bool) {
        // Not of this kind, so that a boot forgets it: a site may make a share read-only for good.
        let id = CheckId::new("mounted", &self.subject());
        self.seen = self.seen.or_else(|| Seen::from_words(context.worked(&id)?));
        let (path, answer) = (self.path.display(), context.run_in_worker(self));
        let verdict = match &answer {
            Ok(Ok((found, seen))) => {
                self.seen = Some(*seen);
                Verdict::ready(format!("{path} {found}")).having_worked(id, seen.words())
            }
            Ok(Err(missing)) => Verdict::waiting(format!("{path} {}", missing.text)),
            Err(no_answer @ (NoAnswer::Late | NoAnswer::LateOnThread | NoAnswer::Busy)) => {
                Verdict::waiting(format!("{path} is hung: its server {no_answer}; see dmesg"))
            }
            Err(no_answer) => Verdict::waiting(format!("{path} {no_answer}")),
        };
        (verdict, matches!(answer, Ok(Err(missing)) if missing.is_denied))
    }
}
