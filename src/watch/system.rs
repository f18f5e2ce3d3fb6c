//! What a real watch runs with: the files, the checks and the controller.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::machine::Checks;
use super::runner::{Subject, Surroundings};
use super::socket::Listener;
use super::{FromHook, HookId, Judgement};
use crate::config::{self, Config, Sources};
use crate::control::Control;
use crate::controller::{Calls, Done, Job};
use crate::error::Error;
use crate::gate::plan::Plan;
use crate::gate::{Goal, Pace, Progress, Session};
use crate::look::{Baseline, Demand};
use crate::probe::kinds::mount::fstab;
use crate::report::Report;
use crate::settings::ConfigError;
use crate::slurm::{NodeIdentity, SlurmState, Slurmd};
use crate::{jitter, sys, text};

/// Most looks for a job end within this, and one turn for all of them is much cheaper than one for each.
const LOOKS_TOGETHER: Duration = Duration::from_millis(2);
/// The same for routine looks. A hook that comes meanwhile waits.
const ROUTINE_TOGETHER: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct System {
    subject: Subject,
    session: Option<Session>,
    /// What fstab had when the session began.
    mounts: Vec<fstab::Entry>,
    calls: Calls,
    /// Whether `calls` is about another slurmd than the subject.
    are_calls_stale: bool,
    pub(super) listener: Option<Listener>,
    /// The hooks that were cut off when it was closed.
    gone: Vec<HookId>,
    spool_folder: Option<PathBuf>,
    spool_watch: Option<sys::ListingWatch>,
}

impl Subject {
    fn slurmd(&self, describe: fn(&[String]) -> Slurmd) -> Slurmd {
        describe(&self.options).known_as(self.known_as.as_ref())
    }
}

impl System {
    /// Sleeps until a check or a call ends or a hook asks, but no longer than `pause`. The looks that are
    /// due by then go by `baseline`.
    pub(super) fn wait(&mut self, pause: Duration, baseline: &Baseline) -> Result<(), Error> {
        if let Some(session) = &mut self.session {
            session.await_demanded(LOOKS_TOGETHER.min(pause))?;
        }
        let session = self.session.as_ref();
        let descriptors = (session.map(AsFd::as_fd).into_iter())
            .chain(self.calls.descriptor())
            .chain(self.listener.iter().flat_map(Listener::descriptors));
        let readable = sys::poll_readable(
            &Vec::from_iter(descriptors),
            session.map_or(pause, |session| pause.min(session.pause())),
        );
        match &mut self.session {
            Some(session) if !readable.contains(&true) => {
                session.run_due_looks(baseline, ROUTINE_TOGETHER)
            }
            _ => Ok(()),
        }
    }
}

impl Surroundings for System {
    fn read_config(&self, file: Option<&Path>) -> Result<Sources, ConfigError> {
        config::read_sources(file)
    }

    fn is_disabled(&self) -> bool {
        config::disabling_file().is_some()
    }

    fn has_fstab_changed(&self) -> bool {
        fstab::entries().is_ok_and(|entries| entries != self.mounts)
    }

    fn aim_at(&mut self, subject: &Subject) {
        (self.subject, self.are_calls_stale) = (subject.clone(), true);
    }

    fn identify(&self, config: &Config) -> Option<NodeIdentity> {
        config.identify(|| self.subject.slurmd(Slurmd::running))
    }

    fn start_checks(
        &mut self,
        config: &Config,
        checks: &Checks,
        baseline: &Baseline,
        limit: Duration,
    ) -> Result<(), Error> {
        self.mounts = fstab::entries().unwrap_or_default();
        let mut plan =
            Plan::for_watch(config, checks.occasion, baseline.clone(), &checks.unmet, limit)?;
        plan.excuse(&checks.excused);
        let pace = match checks.are_on_demand {
            true => Pace::OnDemand,
            false => Pace::new(checks.occasion, &plan.options.watch, &mut jitter::generator()),
        };
        let mut slurmd = self.subject.slurmd(if checks.may_fetch {
            Slurmd::to_be_restarted
        } else {
            Slurmd::running
        });
        slurmd.is_watched = true;
        self.session = Some(Session::new(plan, slurmd, Goal::Follow(pace))?);
        Ok(())
    }

    fn stop_checks(&mut self) {
        self.session = None;
    }

    fn looks(
        &mut self,
        baseline: &Baseline,
        control: &mut Control<'_>,
    ) -> Result<Option<Report>, Error> {
        let Some(session) = &mut self.session else {
            return Ok(None);
        };
        session.set_baseline(baseline);
        // The ledger tells of each change, so only the warnings are passed on.
        let mut warnings = Vec::new();
        let mut quiet = control
            .quiet()
            .on_progress(|_| {})
            .on_log(|level, line| warnings.push((level, line.to_owned())));
        let progress = session.advance(Duration::ZERO, &mut quiet)?;
        drop(quiet);
        warnings.into_iter().for_each(|(level, line)| control.log(level, line));
        Ok(if let Progress::SoFar(report) = progress { Some(report) } else { None })
    }

    fn demand(&mut self, demands: &[Demand], baseline: &Baseline) {
        if let Some(session) = &mut self.session {
            session.set_baseline(baseline);
            session.demand(demands);
        }
    }

    fn listen(&mut self, is_wanted: bool) {
        match self.listener.take() {
            Some(listener) if !is_wanted => self.gone.extend(listener.hooks()),
            None if is_wanted => self.listener = Listener::open().ok().flatten(),
            same => self.listener = same,
        }
    }

    fn hooks(&mut self) -> Vec<FromHook> {
        let gone = self.gone.drain(..).map(FromHook::Gone);
        gone.chain(self.listener.iter_mut().flat_map(Listener::receive)).collect()
    }

    fn answer(&mut self, hook: HookId, judgement: Option<&Judgement>) {
        self.listener.iter_mut().for_each(|listener| listener.answer(hook, judgement));
    }

    fn send(&mut self, job: Job) {
        self.are_calls_stale = self.are_calls_stale && !self.calls.rest();
        let slurmd = || self.subject.slurmd(Slurmd::running).at(self.subject.path.clone());
        self.calls.send(job, || Arc::new(SlurmState::new(slurmd())));
    }

    fn receive(&mut self) -> Result<Vec<Done>, Error> {
        self.calls.receive(Duration::ZERO)
    }

    fn rest(&mut self) {
        self.calls.rest();
    }

    fn has_lost_slurmd(&self, pid: i32) -> bool {
        matches!(sys::process::runs(pid, "slurmd"), Ok(false))
    }

    /// For each registration slurmd lists its spool folder, to report the steps that run. So it does for
    /// a job's end and for our own question about it, which then cost a few calls in vain.
    fn may_have_registered(&mut self) -> bool {
        self.spool_folder = self.calls.spool_folder().or(self.spool_folder.take());
        self.spool_watch = self.spool_watch.take().or_else(|| sys::ListingWatch::new().ok());
        let watched = self.spool_watch.as_mut().zip(self.spool_folder.as_ref());
        watched.is_none_or(|(watch, folder)| watch.may_have_been_listed(folder))
    }

    fn reload_slurmd(&mut self, pid: i32) -> Result<(), String> {
        sys::process::hang_up(pid, "slurmd")
            .map_err(|error| format!("cannot signal slurmd: {}", text::cause(&error)))
    }
}
