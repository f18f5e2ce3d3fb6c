//! `slurmd`: the users, folders, programs, plugins and keys that Slurm's own files name are there.

mod control_groups;
mod examine;
mod files;
mod imex;
mod judge;
mod plugstack;

use std::sync::Arc;
use std::time::Duration;

use examine::Examine;
use files::{Files, Unmet};

use crate::probe::slurm_files::SlurmFiles;
use crate::probe::{
    Automatic, CONF_POLL_INTERVAL, CONF_PROBE_TIMEOUT, Kind, NeededToStart, Probe, ProbeContext,
    ProbeFactory, Retry, Triggers, Verdict, Watched,
};
use crate::slurm::{Loss, Need, Needed, ParsedConf, Slurmd};
use crate::sys::locality::Locality;
use crate::worker::{Handler, Worker};

pub(super) const KIND: Kind = Kind {
    automatic: &[Automatic::FromSlurm(|| Box::new(Needs::new(SlurmFiles::Automatic)))],
    tasks: &[Handler::of::<Examine>()],
    needed_to_start: NeededToStart::Yes,
    reruns_after_fetch: true,
    watched: Watched::Never,
    ..Kind::new("slurmd", |_| Ok(ProbeFactory::new(|| Needs::new(SlurmFiles::AsSlurmd))))
};

/// Between looks that ask a file server or a directory service, which many nodes share.
const REMOTE_DELAY: Duration = Duration::from_secs(1);
const REMOTE_DELAY_WHILE_READY: Duration = Duration::from_secs(30);
/// What is only worth a warning is not worth a long wait.
const WARNING_TIMEOUT: Duration = Duration::from_secs(1);

struct Needs {
    files: SlurmFiles,
    has_looked: bool,
}

impl Needs {
    fn new(files: SlurmFiles) -> Self {
        Self { files, has_looked: false }
    }

    fn read(&mut self, context: &mut ProbeContext<'_>) -> Result<Arc<ParsedConf>, Box<Verdict>> {
        // Before the first look, the controller check has just read the files.
        let is_first = !std::mem::replace(&mut self.has_looked, true);
        match context.slurm.last_parsed().filter(|_| is_first && self.files.is_from_slurm()) {
            Some(parsed) => Ok(parsed),
            None => Ok(self.files.read(context)?.parsed),
        }
    }
}

impl Probe for Needs {
    fn retry(&self) -> Retry {
        Retry::Poll(CONF_POLL_INTERVAL)
    }

    fn default_timeout(&self) -> Option<Duration> {
        Some(CONF_PROBE_TIMEOUT)
    }

    fn needs_slurm_files(&self) -> bool {
        true
    }

    fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        Triggers { mounts: true, ..self.files.triggers(slurmd) }
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let parsed = match self.read(context) {
            Ok(parsed) => parsed,
            Err(verdict) => return *verdict,
        };
        if let Err(fault) = &parsed.controllers {
            return match self.files.is_from_slurm() {
                // The node check decides whether that holds the node.
                true => Verdict::skipped("nodegate cannot read slurm.conf"),
                false => fault.clone().into(),
            };
        }
        let locality = Locality::read().unwrap_or_default();
        let mut needs = for_this_slurmd(parsed.needs.clone(), context);
        needs.sort_by_key(|need| need.loss == Loss::Nothing);
        let (mut findings, mut has_asked_server) = (Vec::new(), false);
        for need in needs {
            let found = match examine::examine(&need.object, &Files::Local(&locality)) {
                // The one that hangs is the cause, and says nothing about the others.
                Err(Unmet::NeedsWorker) if has_asked_server && context.limit.has_ended() => break,
                Err(Unmet::NeedsWorker) => {
                    has_asked_server = true;
                    in_worker(&need, context)
                }
                found => found,
            };
            findings.push((need, found));
        }
        let verdict = judge::judge(&findings, context.slurmd.later_command.as_deref());
        let retry_delay = match (has_asked_server, verdict.state.passes()) {
            (false, _) => Duration::ZERO,
            (true, false) => REMOTE_DELAY,
            (true, true) => REMOTE_DELAY_WHILE_READY,
        };
        Verdict { retry_delay, ..verdict }.based_on_slurm_files()
    }
}

fn in_worker(need: &Need, context: &mut ProbeContext<'_>) -> Result<(), Unmet> {
    let task = Examine(need.object.clone());
    let answer = match need.loss {
        // A worker that is stuck can be asked nothing else.
        Loss::Nothing => {
            Worker::only_for::<Examine>().run(&task, context.limit.at_most(WARNING_TIMEOUT))
        }
        _ => context.run_in_worker(&task),
    };
    answer.unwrap_or_else(|no_answer| {
        Err(Unmet::Missing(match &need.object {
            Needed::User(name) => format!("the lookup of {name} {no_answer} (is LDAP or NIS up?)"),
            _ => format!("its filesystem {no_answer} (is a mount stuck?)"),
        }))
    })
}

/// Adjusts what the files say to slurmd's options, environment and installation.
fn for_this_slurmd(mut needs: Vec<Need>, context: &ProbeContext<'_>) -> Vec<Need> {
    let slurmd = context.slurmd;
    let is_installed = matches!(slurmd.installation(context.limit), Ok(Some(_)));
    needs.retain_mut(|need| match &mut need.object {
        Needed::ControlGroups(groups) => {
            groups.needs_systemd &= !slurmd.has_variable("DBUS_SYSTEM_BUS_ADDRESS");
            is_installed
        }
        Needed::Key(folders) => {
            folders.extend(slurmd.key_folders(None, context.limit));
            !["SLURM_SACK_KEY", "SLURM_SACK_JWKS"].iter().any(|name| slurmd.has_variable(name))
        }
        _ => need.key != "SlurmdLogFile" || !slurmd.options.has_log_file,
    });
    let stepd = slurmd.options.stepd.clone().filter(|path| path.is_absolute());
    needs.extend(stepd.map(|path| Need::new("slurmd -d", Needed::Program(path), Loss::Slurmd)));
    needs
}

#[cfg(any(test, fuzzing))]
pub(super) fn fuzz(text: &str) {
    imex::fuzz(text);
}
