//! The check at a job's start and end. A hook asks the watch, which looks and drains. Without one, it
//! runs the watch's loop itself. What becomes of the job is the hook's own work.

mod calls;
mod follow_up;
mod report;
pub(crate) mod requeue;

use std::env;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use calls::Calls;
use follow_up::FollowUp;
#[cfg(any(test, fuzzing))]
pub(crate) use follow_up::fuzz;
pub(crate) use follow_up::serve_if_asked;
pub use report::{JobOutcome, JobReport};
pub use requeue::JobFate;
use requeue::Refusal;

use crate::config::{self, Config, DISABLED};
use crate::control::{Control, Level};
use crate::custom::CustomCheck;
use crate::error::Error;
use crate::look::job::JobBoundary;
use crate::look::{FreedGpus, JobEvent};
use crate::report::{Report, State};
use crate::watch::socket::{self, Listener, Reply};
use crate::watch::{JobFinding, JobRequest, Judgement, Recovery};
use crate::{sys, text};

/// How often a hook tries to find a process that serves it, or to become one.
const MAX_TRIES: usize = 200;
const RETRY_PAUSE: Duration = Duration::from_millis(2);
/// The controller passes a message on to srun in the background, and srun ends with the hook.
const NOTICE_TIME: Duration = Duration::from_millis(500);
const MAX_GPU_LIST_BYTES: usize = 8192;

/// What `nodegate-prolog` and `nodegate-epilog` do. It is for a program that slurmd runs as a job's
/// Prolog or Epilog, and takes the job from the environment.
///
/// If a required check still fails after `job_wait`, the node is drained and a starting job is requeued.
/// A process is then left behind, which spares the job Slurm's delay and, if no watch runs, returns the
/// node. That needs a [worker](crate::serve_if_worker).
///
/// ```no_run
/// use nodegate::{Control, JobBoundary, JobCheck};
///
/// let report = JobCheck::new(JobBoundary::Start).run(&mut Control::new());
/// std::process::exit(report.refuses_job().into());
/// ```
#[derive(Debug, Clone)]
pub struct JobCheck {
    boundary: JobBoundary,
    job: Option<u32>,
    recovery: Recovery,
}

fn number_in(variable: &str) -> Option<u32> {
    env::var(variable).ok()?.parse().ok()
}

impl JobCheck {
    /// With the checks of the watch, or else of this boot's hold.
    pub fn new(boundary: JobBoundary) -> Self {
        Self { boundary, job: None, recovery: Recovery::new() }
    }

    /// Gives the job's id, which is otherwise `SLURM_JOB_ID`.
    #[must_use]
    pub fn job(mut self, id: u32) -> Self {
        self.job = Some(id);
        self
    }

    /// Reads this file in place of the hold's.
    #[must_use]
    pub fn config_file(self, path: impl Into<PathBuf>) -> Self {
        Self { recovery: self.recovery.config_file(path), ..self }
    }

    /// Adds whatever [`Config::set`] takes, to be applied after the hold's arguments.
    #[must_use]
    pub fn arguments(self, arguments: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { recovery: self.recovery.arguments(arguments), ..self }
    }

    /// Adds a check of the program's own. It runs if it has [`at_job`](CustomCheck::at_job). Only a
    /// [`Recovery`] or a hook that has the same check can see its fault end.
    #[must_use]
    pub fn check(self, check: CustomCheck) -> Self {
        Self { recovery: self.recovery.check(check), ..self }
    }

    /// Never fails: trouble of nodegate's own lets the job go on, and is in the report.
    pub fn run(&self, control: &mut Control<'_>) -> JobReport {
        let began = Instant::now();
        let event =
            JobEvent { job: self.job.or(number_in("SLURM_JOB_ID")), boundary: self.boundary };
        let judged = Error::catching(|| self.judge(event, control));
        // Nobody is there to correct a hook's arguments, and a mistake in them must hide no fault.
        if let Err(Error::Config(error)) = &judged
            && let Some(invocation) = self.recovery.invocation.without_cause_of(error)
        {
            control.log(Level::Error, format_args!("{error}; going on without that"));
            let mut check = self.clone();
            check.recovery.invocation = invocation;
            return check.run(control);
        }
        let (judgement, error) = match judged {
            Ok(judgement) => (judgement, None),
            Err(error) => (Judgement::unchecked(error.to_string()), Some(error)),
        };
        let Judgement { finding, checks, warnings } = judgement;
        let Report { state, summary, checks, .. } = Report::of(checks, Vec::new(), Duration::ZERO);
        let (outcome, fate, summary) = match finding {
            JobFinding::Passed => (JobOutcome::Passed, None, summary),
            JobFinding::Unchecked(why) => {
                let level = if error.is_some() { Level::Error } else { Level::Info };
                control.log(level, format_args!("not checked {event}: {why}"));
                (JobOutcome::Unchecked, None, format!("not checked: {why}"))
            }
            JobFinding::Fault { cause, is_out, has_watch } => {
                let fate = self.see_to_job(event, &cause, has_watch, control);
                let summary = fault_summary(event, &cause, is_out, fate);
                control.log(Level::Error, &summary);
                (JobOutcome::Fault, fate, summary)
            }
        };
        JobReport {
            state: if outcome == JobOutcome::Unchecked { State::Skipped } else { state },
            outcome,
            boundary: self.boundary,
            job: event.job,
            fate,
            summary: text::one_line(&summary),
            elapsed: began.elapsed(),
            checks,
            warnings,
            error,
        }
    }

    fn judge(&self, event: JobEvent, control: &mut Control<'_>) -> Result<Judgement, Error> {
        let request = JobRequest {
            event,
            called_at: sys::uptime(),
            gpus: freed_gpus(event),
            invocation: self.recovery.invocation.portable(),
        };
        let unchecked = |why: &str| Ok(Judgement::unchecked(why));
        if env::var("SLURM_SCRIPT_CONTEXT").is_ok_and(|context| context.ends_with("_slurmctld")) {
            return unchecked("this is for Prolog and Epilog, which run on the job's nodes");
        }
        // No other process has a program's own checks, and ours may not be what other hooks want.
        let may_ask = self.recovery.checks.is_empty();
        let may_serve = may_ask && request.invocation == Default::default();
        let mut listener = None;
        for _ in (0..MAX_TRIES).filter(|_| may_ask) {
            match socket::ask(&request, control) {
                Reply::Judged(judgement) => return Ok(judgement),
                Reply::Nobody if may_serve && reason_not_to_look().is_none() => {}
                Reply::Nobody | Reply::NotServed => break,
            }
            match Listener::open() {
                // Another hook is about to listen, or has just stopped.
                Ok(None) => std::thread::sleep(RETRY_PAUSE),
                opened => {
                    listener = opened.ok().flatten();
                    break;
                }
            }
        }
        if let Some(why) = reason_not_to_look() {
            return unchecked(why);
        }
        Config::default().add_checks(&self.recovery.checks)?;
        // The report has the warnings, which would otherwise be logged at every job.
        let mut errors = control.quiet().on_log(|level, line| {
            if level == Level::Error {
                control.log(level, line);
            }
        });
        self.recovery.judge_job(request, listener, &mut errors)
    }

    /// After a fault. `None` unless a job is starting.
    fn see_to_job(
        &self,
        event: JobEvent,
        cause: &str,
        has_watch: bool,
        control: &mut Control<'_>,
    ) -> Option<JobFate> {
        let mut follow_up = FollowUp {
            invocation: self.recovery.invocation.portable(),
            refusal: None,
            is_settled: true,
            returns_node: !has_watch,
        };
        let fate = event.job.filter(|_| event.boundary == JobBoundary::Start).map(|job| {
            let calls = Calls::new(&self.recovery);
            let restarts = number_in("SLURM_JOB_RESTART_COUNT");
            let mut refusal =
                Refusal { job, restarts, node: calls.node_name(), cause: cause.to_owned() };
            let fate = calls.make(|scontrol| {
                let Some(record) = scontrol.show_job(job)? else { return Ok(JobFate::NotRequeued) };
                refusal.restarts.get_or_insert(record.restarts);
                calls::refuse(&refusal, &record, scontrol)
            });
            match &fate {
                Ok(JobFate::NotRequeued) => std::thread::sleep(NOTICE_TIME),
                Ok(JobFate::Held) => {}
                Ok(JobFate::Requeued) => follow_up.refusal = Some(refusal),
                Err(error) => {
                    control.log(Level::Warning, format_args!("cannot requeue job {job}: {error}"));
                    (follow_up.refusal, follow_up.is_settled) = (Some(refusal), false);
                }
            }
            fate.unwrap_or(JobFate::NotRequeued)
        });
        if (follow_up.returns_node || follow_up.refusal.is_some())
            && let Err(error) = follow_up.start()
        {
            let cause = text::cause(&error);
            control
                .log(Level::Warning, format_args!("cannot leave a process to follow up: {cause}"));
        }
        fate
    }
}

fn freed_gpus(JobEvent { job, boundary }: JobEvent) -> Option<FreedGpus> {
    let list = |name| env::var(name).ok().filter(|list| list.len() <= MAX_GPU_LIST_BYTES);
    let [indexes, cuda_devices] =
        ["SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES"].map(|name| list(name).unwrap_or_default());
    let has_gpus = boundary == JobBoundary::End && !(indexes.is_empty() && cuda_devices.is_empty());
    has_gpus.then(|| FreedGpus { job, indexes, cuda_devices, ..FreedGpus::default() })
}

/// Why this process must not run the checks itself, if it must not.
fn reason_not_to_look() -> Option<&'static str> {
    let is_in_job = || {
        let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        groups.contains("/step_extern")
    };
    if !nix::unistd::geteuid().is_root() {
        Some("only root can check the node for a job")
    } else if config::disabling_file().is_some() {
        Some(DISABLED)
    } else if is_in_job() {
        Some("no watch answers, and under PrologFlags=RunInJob a hook sees only the job's devices")
    } else {
        None
    }
}

fn fault_summary(event: JobEvent, cause: &str, is_out: bool, fate: Option<JobFate>) -> String {
    let node = if is_out { "the node is drained" } else { "the node could not be drained" };
    let job = match fate {
        Some(JobFate::Requeued) => ", and the job requeued",
        Some(JobFate::Held) => ", and the job held, since it has met too many bad nodes",
        Some(JobFate::NotRequeued) => ", and the job is not let start",
        None => "",
    };
    format!("found {event}: {cause}; {node}{job}")
}
