//! The hooks that wait for a verdict on the node at a job's start or end.

use std::time::Duration;

use super::job_looks::{Progress, Wait};
use super::{Action, Machine, Settings};
use crate::config::{OnTimeout, WatchPolicy};
use crate::control::Level;
use crate::controller::NodeUse;
use crate::health::{Entry, Intent, decide};
use crate::look::job::JobBoundary;
use crate::look::{Basis, CheckId, FreedGpus, Look, Occasion};
use crate::report::{CheckReport, Report};
use crate::store::State;
use crate::watch::{Duty, FromHook, HookId, JobFinding, JobRequest, Judgement};

/// How long a hook waits for a configuration and for the checks to start, and beyond its last look.
const SPARE_TIME: Duration = Duration::from_secs(5);
/// How long it waits for the drain. Without one, Slurm would hold the job.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a fault waits for a configuration that is being written.
const EDIT_TIMEOUT: Duration = Duration::from_secs(2);
/// A hook may wait for the run that was under way, for its own, and for one after a cure.
const RUNS_OF_A_WAIT: u32 = 3;
const GPU: &str = "gpu";

#[derive(Default)]
pub(super) struct Jobs {
    hooks: Vec<Hook>,
    /// The last report of the checks that are running.
    pub(super) report: Option<Box<Report>>,
    /// The ledger's revision at the start of the last call that was to drain the node, with whether it is out of service.
    drained: Option<(u64, bool)>,
}

struct Hook {
    id: HookId,
    request: JobRequest,
    /// As in [`Wait`].
    since: Duration,
    was_drained: bool,
    has_failure: bool,
    gives_up_at: Duration,
    /// The cause, and the revision of the ledger that has it, while the drain is being written.
    fault: Option<(String, u64)>,
}

impl Jobs {
    pub(super) fn note_drain(&mut self, revision: u64, is_out: bool) {
        self.drained = Some((revision, is_out));
    }

    pub(super) fn is_draining(&self) -> bool {
        self.hooks.iter().any(|hook| hook.fault.is_some())
    }

    pub(super) fn has_start(&self) -> bool {
        self.hooks.iter().any(|hook| hook.request.event.boundary == JobBoundary::Start)
    }
}

impl Machine {
    pub(in crate::watch) fn has_hooks(&self) -> bool {
        !self.jobs.hooks.is_empty()
    }

    /// A node is not drained by a configuration that was edited, or turned off, before the job came.
    pub(in crate::watch) fn needs_settings_after(&self, read_at: Duration) -> bool {
        self.jobs.hooks.iter().any(|hook| hook.has_failure && hook.request.called_at > read_at)
    }

    /// Whether the checks that run are those which a hook would run itself.
    pub(in crate::watch) fn serves_hooks(
        &self,
        settings: Option<&Settings>,
        state: &State,
    ) -> bool {
        let is_watched =
            settings.is_some_and(|settings| settings.policy.watch.policy != WatchPolicy::Boot);
        let fits = |occasion| occasion == Occasion::Service || state.ledger.outage.is_open;
        self.duty == Duty::WATCH && is_watched && self.occasion().is_some_and(fits)
    }

    /// Whether this is a recovery after a hook's fault, which no watch may come to finish.
    pub(in crate::watch) fn recovers_for_hook(&self, state: &State) -> bool {
        let (ledger, outage) = (&state.ledger, &state.ledger.outage);
        self.duty == Duty::RECOVER
            && ledger.awaits_recovery
            && !(outage.is_open && outage.is_from_boot)
    }

    pub(super) fn take_hook(&mut self, from: FromHook, state: &State) {
        match from {
            FromHook::Gone(id) => self.jobs.hooks.retain(|hook| hook.id != id),
            FromHook::Request(id, mut request) => {
                // It is another process's word, and deadlines are added to it.
                request.called_at = request.called_at.min(self.now);
                self.jobs.hooks.push(Hook {
                    id,
                    since: request.called_at,
                    request: *request,
                    was_drained: state.ledger.outage.is_open
                        && (state.record.is_drained || state.ledger.outage.caught.is_some()),
                    has_failure: false,
                    gives_up_at: self.now + SPARE_TIME,
                    fault: None,
                });
            }
        }
    }

    /// Answers the hooks that have their verdict, and asks for the looks that the others need.
    pub(super) fn serve_hooks(&mut self, settings: Option<&Settings>, state: &mut State) {
        self.demands.clear();
        let report = self.jobs.report.take();
        if self.jobs.has_start() {
            self.note_job();
        }
        for mut hook in std::mem::take(&mut self.jobs.hooks) {
            let finding = match settings.zip(report.as_deref()) {
                Some((settings, _)) if hook.fault.is_some() => {
                    self.drain_for(&hook, settings, state)
                }
                Some((settings, report)) => self.look_for(&mut hook, report, settings, state),
                None => None,
            };
            let late = || (self.now >= hook.gives_up_at).then(|| self.without_verdict(&hook));
            let Some(finding) = finding.or_else(late) else {
                self.jobs.hooks.push(hook);
                continue;
            };
            // Our drain may be gone before Slurm hears of the failure. Another's may be for the site's Prolog.
            if let JobFinding::Fault { is_out, .. } = finding
                && (!is_out || state.record.is_drained)
            {
                state.history.readings.has_failed_prolog |= hook.boundary() == JobBoundary::Start;
            }
            // Nothing has drained the node again since it was resumed, so the job's end must.
            let starts = finding == JobFinding::Passed && hook.boundary() == JobBoundary::Start;
            state.ledger.outage.caught.take_if(|_| starts && self.duty == Duty::HOOK);
            let judgement = judgement(finding, hook.boundary(), report.as_deref(), state);
            self.actions.push(Action::Answer(hook.id, Box::new(judgement)));
        }
        if let Some((settings, report)) = settings.zip(report.as_deref()) {
            forget_freed_gpus(report, state);
            self.test_while_drained(report, settings, state);
        }
        self.jobs.report = report;
    }

    fn look_for(
        &mut self,
        hook: &mut Hook,
        report: &Report,
        settings: &Settings,
        state: &mut State,
    ) -> Option<JobFinding> {
        self.note_freed_gpus(hook, report, state);
        let mut progress = hook.wait(settings, state).progress(report, &state.ledger);
        if hook.has_failure && !progress.has_failure {
            // What has passed before the cure must pass beside it.
            hook.since = self.now;
            progress = hook.wait(settings, state).progress(report, &state.ledger);
        }
        hook.has_failure = progress.has_failure;
        let wait = hook.wait(settings, state);
        let passes = !progress.must_wait && progress.faults.is_empty();
        if passes && wait.boundary == JobBoundary::End && !wait.was_drained {
            self.demands.append(&mut progress.demands);
            progress = self.while_idle(wait.idle_progress(report, &state.ledger), wait.called_at);
        }
        let Progress { demands, must_wait, faults, .. } = progress;
        let longest = demands.iter().map(|demand| demand.patience).max().unwrap_or_default();
        hook.allow_for(wait.deadline, longest);
        self.demands.extend(demands);
        if faults.is_empty() {
            return (!must_wait).then_some(JobFinding::Passed);
        }
        hook.has_failure = true;
        if settings.read_at >= wait.called_at || self.now >= wait.deadline + EDIT_TIMEOUT {
            self.catch(hook, &faults, settings, state);
        }
        None
    }

    /// Unless the node is known to have no job, nothing is run.
    fn while_idle(&mut self, progress: Progress, since: Duration) -> Progress {
        if progress.demands.is_empty() {
            return progress;
        }
        match self.node_use(since) {
            Some(NodeUse::Idle | NodeUse::Drained) => progress,
            Some(NodeUse::MayHaveJob) => {
                Progress { faults: progress.faults, ..Progress::default() }
            }
            None => Progress { demands: Vec::new(), ..progress },
        }
    }

    fn catch(
        &mut self,
        hook: &mut Hook,
        faults: &[CheckId],
        settings: &Settings,
        state: &mut State,
    ) {
        let JobRequest { event, called_at, .. } = hook.request;
        let (cause, at) = state.ledger.catch(
            faults,
            (event, called_at),
            (&settings.policy, &self.sight),
            self.now,
        );
        state.ledger.awaits_recovery |= self.duty == Duty::HOOK;
        self.log.push(Level::Warning, format!("found {event}: {cause}"));
        (hook.fault, hook.gives_up_at) = (Some((cause, state.ledger.revision)), at + DRAIN_TIMEOUT);
    }

    fn drain_for(&self, hook: &Hook, settings: &Settings, state: &State) -> Option<JobFinding> {
        let (cause, revision) = hook.fault.clone()?;
        // The read before the drain may have brought a release.
        if !matches!(decide(&state.ledger, &settings.policy, &self.sight), Intent::Drain(_)) {
            return Some(JobFinding::Passed);
        }
        let (_, is_out) = self.jobs.drained.filter(|(of_call, _)| *of_call >= revision)?;
        Some(self.fault(cause, is_out))
    }

    fn fault(&self, cause: String, is_out: bool) -> JobFinding {
        JobFinding::Fault { cause, is_out, has_watch: self.duty == Duty::WATCH }
    }

    fn without_verdict(&self, hook: &Hook) -> JobFinding {
        match &hook.fault {
            Some((cause, _)) => self.fault(cause.clone(), false),
            None => JobFinding::Unchecked("the checks could not be run in time".to_owned()),
        }
    }

    fn note_freed_gpus(&self, hook: &mut Hook, report: &Report, state: &mut State) {
        let gpus = hook.request.gpus.take().filter(|_| gpu_looks(report).next().is_some());
        let Some(gpus) = gpus else { return };
        let mut all = FreedGpus::all(&state.ledger.baseline);
        // Another process may have been asked first.
        let is_same =
            |noted: &&FreedGpus| noted.job == gpus.job && noted.at >= hook.request.called_at;
        hook.since = all.iter().find(is_same).map_or(self.now, |noted| noted.at);
        if hook.since == self.now {
            all.push(FreedGpus { at: self.now, ..gpus });
            FreedGpus::set_all(&mut state.ledger.baseline, &all);
        }
    }
}

impl Hook {
    fn boundary(&self) -> JobBoundary {
        self.request.event.boundary
    }

    fn wait(&self, settings: &Settings, state: &State) -> Wait {
        let (policy, outage) = (&settings.policy, &state.ledger.outage);
        let is_let_through =
            outage.is_open && outage.is_from_boot && policy.on_timeout == OnTimeout::Proceed;
        Wait {
            boundary: self.boundary(),
            called_at: self.request.called_at,
            since: self.since,
            deadline: self.request.called_at + policy.watch.job_wait,
            is_enforced: policy.watch.policy == WatchPolicy::Drain && !is_let_through,
            was_drained: self.was_drained,
        }
    }

    /// Each look ends in its time, so this is reached only if the checks are started anew all the time.
    fn allow_for(&mut self, deadline: Duration, longest_run: Duration) {
        let end = deadline + RUNS_OF_A_WAIT * longest_run + 2 * SPARE_TIME;
        self.gives_up_at = self.gives_up_at.max(end);
    }
}

fn gpu_looks(report: &Report) -> impl Iterator<Item = (&Look, &CheckReport)> {
    report.looks().filter(|(look, check)| {
        check.kind == GPU && look.job.at_job.has(JobBoundary::End) && !look.job.only_idle
    })
}

/// Cards are free once all checks of GPUs have passed since. A release accepts what is left on them.
fn forget_freed_gpus(report: &Report, state: &mut State) {
    let mut freed = FreedGpus::all(&state.ledger.baseline);
    if freed.is_empty() {
        return;
    }
    let passed_at = |(look, check): (&Look, &CheckReport)| {
        let entry = state.ledger.entry(&look.id);
        let is_excused = entry.is_some_and(|entry| entry.is_excused);
        // A look that verifies nothing ends no fault.
        let passes = check.state.passes()
            && look.basis != Basis::Unknown
            && !entry.is_some_and(Entry::is_failing);
        if is_excused { Some(Duration::MAX) } else { look.began.filter(|_| passes) }
    };
    let seen_until = gpu_looks(report).map(passed_at).min().unwrap_or(Some(Duration::MAX));
    freed.retain(|gpus| Some(gpus.at) > seen_until);
    FreedGpus::set_all(&mut state.ledger.baseline, &freed);
}

fn judgement(
    finding: JobFinding,
    boundary: JobBoundary,
    report: Option<&Report>,
    state: &State,
) -> Judgement {
    let looks = report.iter().flat_map(|report| &report.looks);
    let entries = looks
        .filter(|look| look.job.at_job.has(boundary))
        .filter_map(|look| state.ledger.entry(&look.id));
    Judgement {
        finding,
        checks: entries.map(|entry| entry.check.clone()).collect(),
        warnings: report.map(|report| report.warnings.clone()).unwrap_or_default(),
    }
}
