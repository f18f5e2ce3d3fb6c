//! `slurmd`: what Slurm's own files name is there and can be used, and slurmd accepts those files.

mod address;
mod baseline;
mod control_groups;
mod examine;
mod examine_all;
mod files;
mod imex;
mod judge;
mod libraries;
mod memlock;
mod plugin;
mod plugstack;
mod program;

use std::sync::Arc;
use std::time::{Duration, Instant};

use examine::Examine;
use examine_all::examine_all;
use files::{Depth, Unmet};

use crate::look::{self, Occasion};
use crate::probe::slurm_files::SlurmFiles;
use crate::probe::{
    Automatic, Built, CONF_POLL_INTERVAL, CONF_PROBE_TIMEOUT, Kind, NeededToStart, Probe,
    ProbeContext, ProbeFactory, Retry, Triggers, Verdict, Watched,
};
use crate::settings::Settings;
use crate::slurm::{Loss, Need, Needed, ParsedConf, Slurmd, Tried};
use crate::worker::Handler;

pub(super) const KIND: Kind = Kind {
    keys: &["ignore"],
    automatic: &[Automatic::FromSlurm(|| Box::new(Needs::new(SlurmFiles::Automatic, Vec::new())))],
    tasks: &[Handler::of::<Examine>()],
    needed_to_start: NeededToStart::Yes,
    reruns_after_fetch: true,
    watched: Watched::Seldom,
    is_remembered: |subject| subject == baseline::ADDRESS,
    ..Kind::new("slurmd", build)
};

/// The settings that a healthy node may lack the object of.
const MAY_IGNORE: [&str; 3] = ["NodeAddr", "TaskProlog", "Epilog"];

fn build(settings: &Settings) -> Built {
    let known = |word: &String| MAY_IGNORE.into_iter().find(|key| key.eq_ignore_ascii_case(word));
    let ignored = match settings.list("ignore").zip(settings.find("ignore")) {
        Some((words, setting)) => (words.iter().map(known).collect::<Option<_>>())
            .ok_or_else(|| setting.error(format!("expected any of {}", MAY_IGNORE.join(", "))))?,
        None => Vec::new(),
    };
    Ok(ProbeFactory::new(move || Needs::new(SlurmFiles::AsSlurmd, Vec::clone(&ignored))))
}

/// Between looks that start a program, or ask a server that many nodes share.
const REMOTE_DELAY: Duration = Duration::from_secs(1);
const REMOTE_DELAY_WHILE_READY: Duration = Duration::from_secs(30);

type Finding = (Need, Result<(), Unmet>);

struct Needs {
    files: SlurmFiles,
    ignored: Vec<&'static str>,
    has_looked: bool,
    /// The reading that slurmd was last asked about and did not refuse, with its answer.
    tried: Option<(Arc<ParsedConf>, Tried)>,
    /// When a node in service last read the files, and the warnings about what an edit had added.
    followed: Option<(Instant, Vec<String>)>,
    /// When it last looked at the programs' libraries too, if all was in order then.
    all_met_at: Option<Instant>,
}

impl Needs {
    fn new(files: SlurmFiles, ignored: Vec<&'static str>) -> Self {
        Self { files, ignored, has_looked: false, tried: None, followed: None, all_met_at: None }
    }

    fn read(&mut self, context: &mut ProbeContext<'_>) -> Result<Arc<ParsedConf>, Box<Verdict>> {
        // Before the first look, the controller check has just read the files.
        let is_first = !std::mem::replace(&mut self.has_looked, true);
        match context.slurm.last_parsed().filter(|_| is_first && self.files.is_from_slurm()) {
            Some(parsed) => Ok(parsed),
            None => Ok(self.files.read(context)?.parsed),
        }
    }

    fn stated_by(&self, parsed: &ParsedConf, context: &ProbeContext<'_>) -> Vec<Need> {
        let needs = parsed.needs.iter().filter(|need| !self.ignored.contains(&&*need.key));
        for_this_slurmd(needs.cloned().collect(), context)
    }

    fn at_boot(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let parsed = match self.read(context) {
            Ok(parsed) => parsed,
            Err(verdict) => return verdict.needed_as(look::Need::Stated),
        };
        if let Err(fault) = &parsed.controllers {
            let verdict = match self.files.is_from_slurm() {
                // The node check decides whether that holds the node.
                true => Verdict::skipped("nodegate cannot read slurm.conf"),
                false => fault.clone().into(),
            };
            return verdict.needed_as(look::Need::Stated);
        }
        let needs = self.stated_by(&parsed, context);
        let (findings, mut is_costly) = examine_all(needs, Depth::WithLibraries, context);
        let later_command = context.slurmd.later_command.as_deref();
        let mut verdict = judge::judge(&findings, later_command, context.baseline, Occasion::Boot);
        // Our own words name a cause better, so slurmd is asked only if we know of none.
        if verdict.state.passes() || verdict.need == Some(look::Need::Guessed) {
            let tried = self.ask_slurmd(parsed, context);
            is_costly |= matches!(tried, Tried::Refused(_));
            verdict = judge::with_slurmds_word(verdict, tried, later_command);
        }
        let retry_delay = match (is_costly, verdict.state.passes()) {
            (false, _) => Duration::ZERO,
            (true, false) => REMOTE_DELAY,
            (true, true) => REMOTE_DELAY_WHILE_READY,
        };
        Verdict { retry_delay, ..verdict }.based_on_slurm_files()
    }

    fn ask_slurmd(&mut self, parsed: Arc<ParsedConf>, context: &mut ProbeContext<'_>) -> Tried {
        match &self.tried {
            _ if context.slurmd.is_this_process() => return Tried::Accepted,
            Some((asked, tried)) if Arc::ptr_eq(asked, &parsed) => return tried.clone(),
            _ => {}
        }
        if context
            .slurm
            .cache(context.limit)
            .is_ok_and(|cache| cache.is_accepted(&parsed.slurm_conf))
        {
            return Tried::Accepted;
        }
        let tried = context.slurmd.try_conf(&parsed.slurm_conf, context.worker, context.limit);
        let stands =
            !matches!(tried, None | Some(Tried::Refused(_))) && context.worker.own_fault.is_none();
        let tried = tried.unwrap_or(Tried::Accepted);
        self.tried = stands.then(|| (parsed, tried.clone()));
        tried
    }

    fn in_service(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let kept = baseline::needs(context.baseline);
        let is_new = kept.is_none();
        let are_libraries_known =
            context.is_for_job && self.all_met_at.is_some_and(|at| at.elapsed() < context.max_age);
        let depth =
            if are_libraries_known { Depth::WithoutLibraries } else { Depth::WithLibraries };
        let (mut findings, _) = examine_all(kept.unwrap_or_default(), depth, context);
        if !are_libraries_known {
            self.all_met_at = findings.iter().all(|(_, found)| found.is_ok()).then(Instant::now);
        }
        let is_due = self.followed.as_ref().is_none_or(|(at, _)| context.is_long_since(*at));
        if is_new || is_due || findings.iter().any(|(_, found)| found.is_err()) {
            let files = context.read_without_fetch().filter(|files| files.parsed.node.is_ok());
            let mut warnings = Vec::new();
            if let Some(files) = files {
                let stated = self.stated_by(&files.parsed, context);
                let examine = |new| examine_all(new, Depth::WithLibraries, context).0;
                let (kept, added) = baseline::follow_edit(findings, stated, examine);
                findings = kept;
                warnings = judge::of_edit(&added);
            }
            self.followed = Some((Instant::now(), warnings));
        }
        let warnings = self.followed.iter().flat_map(|(_, warnings)| warnings);
        warnings.fold(
            judge::judge(&findings, None, context.baseline, Occasion::Service),
            Verdict::with_warning,
        )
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
        let verdict = match context.occasion {
            Occasion::Boot => self.at_boot(context),
            Occasion::Service => self.in_service(context),
        };
        memlock::warning(context.slurmd).into_iter().fold(verdict, Verdict::with_warning)
    }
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
        _ => need.key != "SlurmdLogFile" || slurmd.options.log_file.is_none(),
    });
    // Only at its start does slurmd make its spool.
    let made = needs.iter().find_map(|need| match &need.object {
        Needed::Spool(path) if context.occasion == Occasion::Service => {
            Some(Need::new(&need.key, Needed::MadeFolder(path.clone()), Loss::Job))
        }
        _ => None,
    });
    needs.extend(made);
    let stepd = slurmd.options.stepd.clone().filter(|path| path.is_absolute());
    needs.extend(stepd.map(|path| Need::new("slurmd -d", Needed::Program(path), Loss::Slurmd)));
    needs
}

#[cfg(any(test, fuzzing))]
pub(super) fn fuzz(text: &str) {
    imex::fuzz(text);
    libraries::not_found(text);
    program::fuzz(text);
}

#[cfg(any(test, fuzzing))]
pub(super) fn fuzz_baseline(known: &crate::look::Baseline) {
    baseline::needs(known);
}
