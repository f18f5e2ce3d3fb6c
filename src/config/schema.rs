//! The keys of the gate as a whole, and those that every check takes.

use std::path::PathBuf;
use std::time::Duration;

use super::selection::Selection;
use super::tables::Table;
use super::watch::{CheckWatch, WatchOptions};
use crate::look::AtJob;
use crate::probe::{KINDS, Kind};
use crate::settings::{ConfigError, Origin, Setting, Settings, did_you_mean, value};

pub(super) const GATE_KEYS: &[&str] = &[
    "timeout",
    "on_timeout",
    "auto",
    "only",
    "guess_timeout",
    "resume_reasons",
    "health_program",
    "health_timeout",
    "metrics_file",
    "slurmd_path",
    "watch",
    "watch_interval",
    "watch_grace",
    "watch_settle",
    "watch_trial",
    "watch_flaps",
    "job_wait",
    "cure",
    "max_reboots",
    "max_faults",
];
pub(super) const CHECK_KEYS: &[&str] = &[
    "name",
    "nodes",
    "partition",
    "settle",
    "timeout",
    "required",
    "feature",
    "watch",
    "interval",
    "at_job",
    "only_idle",
];

/// How the defaults would be written, for the keys that have one.
pub(crate) const GATE_DEFAULTS: [(&str, &str); 14] = [
    ("timeout", "5m"),
    ("on_timeout", "drain"),
    ("auto", "true"),
    ("guess_timeout", "2m"),
    ("health_timeout", "50s"),
    ("watch", "drain"),
    ("watch_interval", "30s"),
    ("watch_grace", "10s"),
    ("watch_settle", "60s"),
    ("watch_trial", "10m"),
    ("watch_flaps", "3"),
    ("job_wait", "5s"),
    ("cure", "none"),
    ("max_reboots", "2"),
];

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const DEFAULT_GUESS_TIMEOUT: Duration = Duration::from_secs(2 * 60);
/// Slurm kills a health check at 60 s, and then waits for it without a limit.
const DEFAULT_HEALTH_TIMEOUT: Duration = Duration::from_secs(50);

/// What a hold does at its deadline, or when a check fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnTimeout {
    Drain,
    Fail,
    Proceed,
    Hold,
}

#[derive(Debug, Clone)]
pub(crate) struct GateOptions {
    pub(crate) timeout: Duration,
    pub(crate) on_timeout: OnTimeout,
    pub(crate) auto: bool,
    pub(crate) guess_timeout: Duration,
    /// The starts of reasons that `watch` and `recover` may clear besides its own.
    pub(crate) resume_reasons: Vec<String>,
    pub(crate) health_program: Option<Vec<String>>,
    pub(crate) health_timeout: Duration,
    pub(crate) metrics_file: Option<PathBuf>,
    pub(crate) slurmd_path: Option<PathBuf>,
    pub(crate) watch: WatchOptions,
    /// The kinds and names to run, with the setting to blame for one that does not exist.
    pub(crate) only: Option<(Vec<String>, Setting)>,
}

impl Default for GateOptions {
    fn default() -> Self {
        Self::read(&Settings::default()).expect("every key has a default")
    }
}

impl GateOptions {
    pub(super) fn read(settings: &Settings) -> Result<Self, ConfigError> {
        if let Some(stray) = settings.iter().find(|s| !GATE_KEYS.contains(&&*s.key)) {
            return Err(ConfigError::new(&stray.origin, unknown_gate_key(stray)));
        }
        let policies = [
            ("drain", OnTimeout::Drain),
            ("fail", OnTimeout::Fail),
            ("proceed", OnTimeout::Proceed),
            ("hold", OnTimeout::Hold),
        ];
        let timeout = settings.get("timeout", value::duration)?;
        let on_timeout = settings.get("on_timeout", |text| value::choice(text, &policies))?;
        let only = settings.list("only").zip(settings.find("only").cloned());
        if let Some((_, setting)) = only.as_ref().filter(|(words, _)| words.is_empty()) {
            return Err(setting.error("the list is empty; name a kind or a check"));
        }
        let health_program = settings.argv("health_program")?;
        let resume_reasons = settings.list("resume_reasons").unwrap_or_default();
        let has_blank = resume_reasons.iter().any(|reason| reason.trim().is_empty());
        if let Some(setting) = settings.find("resume_reasons").filter(|_| has_blank) {
            return Err(setting.error("an empty reason would match every drain; remove it"));
        }
        Ok(Self {
            resume_reasons: resume_reasons.iter().map(|reason| reason.trim().to_owned()).collect(),
            guess_timeout: settings
                .get("guess_timeout", value::duration)?
                .unwrap_or(DEFAULT_GUESS_TIMEOUT),
            health_timeout: settings
                .get("health_timeout", time_for_one_run)?
                .unwrap_or(DEFAULT_HEALTH_TIMEOUT),
            metrics_file: settings.get("metrics_file", metrics_file)?,
            slurmd_path: settings.get("slurmd_path", value::absolute_path)?,
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
            on_timeout: on_timeout.unwrap_or(OnTimeout::Drain),
            auto: settings.get("auto", value::boolean)?.unwrap_or(true),
            watch: WatchOptions::read(settings, on_timeout == Some(OnTimeout::Proceed))?,
            only,
            health_program,
        })
    }
}

#[derive(Debug, Clone)]
pub(crate) struct CheckOptions {
    pub(crate) selection: Option<Selection>,
    pub(crate) settle: Option<Duration>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) required: bool,
    pub(crate) feature: Option<String>,
    pub(crate) watch: Option<CheckWatch>,
    pub(crate) interval: Option<Duration>,
    pub(crate) at_job: Option<AtJob>,
    pub(crate) only_idle: bool,
}

impl CheckOptions {
    pub(super) fn read(check: &Table) -> Result<Self, ConfigError> {
        let Table { kind, settings, .. } = check;
        let known = [kind.keys, CHECK_KEYS].concat();
        if let Some(stray) = settings.iter().find(|s| !known.contains(&&*s.key)) {
            let problem = unknown_check_key(stray, kind, &known);
            return Err(ConfigError::new(&stray.origin, problem));
        }
        settings.get("name", name)?;
        let only_idle = settings.get("only_idle", value::boolean)?.unwrap_or(false);
        let interval = match kind.keys.contains(&"interval") {
            // A custom check's is the pause of a wait, and far too short for a watch.
            true => settings.get("interval", value::duration)?.filter(|_| only_idle),
            false => settings.get("interval", super::watch::interval)?,
        };
        Ok(Self {
            interval,
            only_idle,
            at_job: settings.get("at_job", super::watch::at_job)?,
            selection: Selection::read(settings)?,
            settle: settings.get("settle", value::duration)?,
            timeout: settings.get("timeout", time_for_one_run)?,
            required: settings.get("required", value::boolean)?.unwrap_or(true),
            feature: settings.get("feature", feature)?,
            watch: settings.get("watch", super::watch::of_check)?,
        })
    }
}

pub(super) fn name(text: &str) -> Result<String, String> {
    // A comma would split the name in `--only`.
    let fits = text.chars().count() <= 64 && crate::text::one_line(text) == text;
    (fits && !text.contains(','))
        .then(|| text.to_owned())
        .ok_or_else(|| "expected at most 64 printable characters and no comma".to_owned())
}

fn feature(text: &str) -> Result<String, String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    (text.len() <= 64 && text.chars().all(allowed))
        .then(|| text.to_owned())
        .ok_or_else(|| "expected at most 64 letters, digits, \"_\", \"-\" or \".\"".to_owned())
}

/// The ending also keeps a slip from replacing some other file.
fn metrics_file(text: &str) -> Result<PathBuf, String> {
    let path = Some(value::absolute_path(text)?).filter(|_| text.ends_with(".prom"));
    path.ok_or_else(|| "expected a file that ends in .prom, as node_exporter does".to_owned())
}

fn time_for_one_run(text: &str) -> Result<Duration, String> {
    let duration = Some(value::duration(text)?).filter(|duration| !duration.is_zero());
    duration.ok_or_else(|| "expected more than zero, or the check could never pass".to_owned())
}

pub(super) fn kind_named(name: &str, origin: &Origin) -> Result<&'static Kind, ConfigError> {
    Kind::named(name).ok_or_else(|| {
        let hint = did_you_mean(name, &[Kind::names(), vec![super::overrides::HEADING]].concat());
        ConfigError::new(origin, format!("unknown kind of check {name:?}; {hint}"))
    })
}

fn unknown_gate_key(Setting { key, origin, .. }: &Setting) -> String {
    let in_file = !matches!(origin, Origin::Argument(_));
    if key == "on_error" {
        return "on_error is taken only as an argument of a hold, where it still applies \
                if the file is unreadable"
            .to_owned();
    }
    let takes_key = |kind: &&Kind| kind.keys.contains(&&**key);
    let owner = KINDS.iter().find(takes_key).map(|kind| kind.name);
    let owner = owner.or(CHECK_KEYS.contains(&&**key).then_some("rdma"));
    match owner {
        _ if Kind::named(key).is_some() && in_file => {
            format!("{key} is a kind of check; write [{key}] on a line of its own")
        }
        _ if Kind::named(key).is_some() => {
            format!("{key} is a kind of check; write {key}.KEY=VALUE")
        }
        Some(kind) if in_file => {
            format!("{key} is a key of a check; put it under a heading such as [{kind}]")
        }
        Some(kind) => format!("{key} is a key of a check; name its kind, as in {kind}.{key}"),
        None => format!("unknown key {key:?}; {}", did_you_mean(key, GATE_KEYS)),
    }
}

fn unknown_check_key(Setting { key, origin, .. }: &Setting, kind: &Kind, known: &[&str]) -> String {
    let kind = kind.name;
    match origin {
        _ if !GATE_KEYS.contains(&&**key) => {
            format!("unknown key {key:?} for {kind}; {}", did_you_mean(key, known))
        }
        Origin::Argument(_) => format!("{key} is a key of the whole gate; leave out \"{kind}.\""),
        _ => format!("{key} is a key of the whole gate; move it above the first [heading]"),
    }
}
