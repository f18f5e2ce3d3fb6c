//! From a configuration, and what the machine implies, to the list of checks to run.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use crate::config::{self, CheckConfig, CheckOptions, CheckWatch, Config, GateOptions, Selection};
use crate::custom;
use crate::look::job::JobBoundary;
use crate::look::{AtJob, Baseline, CheckId, JobRules, Need, Occasion};
use crate::probe::{
    self, Automatic, Clues, DespiteEdits, Fallback, KINDS, Kind, OnNodes, OnlyIdle, Probe, Retry,
    Watched, WithSlurmd,
};
use crate::report::CheckSource;
use crate::settings::{ConfigError, Origin, Setting, Value, did_you_mean};
use crate::slurm::{NodeIdentity, Selector};
use crate::sys::pci;

const REMOTE_PROBE_TIMEOUT: Duration = Duration::from_secs(30);
const LOCAL_PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_GROWN_TIMEOUT: Duration = Duration::from_secs(16 * 60);
/// A watch must notice a change in good time, however long a server has been silent.
const MAX_WATCHED_TIMEOUT: Duration = Duration::from_secs(2 * 60);
/// A job's start must not wait a minute for a driver that hangs.
const TIMEOUT_AT_JOB: Duration = Duration::from_secs(10);

/// What the gate needs to know about a check, whatever its kind.
#[derive(Debug, Clone)]
pub(crate) struct CheckSpec {
    pub(crate) id: CheckId,
    pub(crate) name: String,
    pub(crate) kind: &'static Kind,
    pub(crate) required: bool,
    pub(crate) feature: Option<String>,
    pub(crate) settle: Duration,
    /// The limit for one look.
    pub(crate) timeout: Duration,
    /// The limit doubles after a look that it cut short, up to this, and shrinks again after a quick
    /// one. slurmd has no such limit, so a lookup that is merely slow must pass in the end.
    pub(crate) max_timeout: Duration,
    pub(crate) retry: Retry,
    /// The check that must have passed before this one can look.
    pub(crate) after: Option<usize>,
    pub(crate) source: CheckSource,
    /// Until a verdict says otherwise.
    pub(crate) need: Need,
    /// Until when it is required while it is only a guess. `None` if it is not at all.
    pub(crate) guess_ends: Option<Duration>,
    /// As in [`Look`](crate::look::Look).
    pub(crate) definition: Option<u64>,
    pub(crate) only_reports: bool,
    pub(crate) watched: Watched,
    pub(crate) job: JobRules,
    pub(crate) scope: Scope,
}

/// The nodes that a check is for.
#[derive(Debug, Clone)]
pub(crate) enum Scope {
    Only(Selector),
    /// An automatic check gives way to the tables that refine it.
    Except(Vec<Selector>),
}

impl Scope {
    pub(crate) fn has(&self, node: &NodeIdentity) -> bool {
        match self {
            Self::Only(selector) => selector.matches(node),
            Self::Except(selectors) => !selectors.iter().any(|selector| selector.matches(node)),
        }
    }
}

impl CheckSpec {
    /// A required check with every key at its default.
    pub(crate) fn plain(kind: &'static Kind, retry: Retry) -> Self {
        Self {
            id: CheckId::new(kind.name, ""),
            name: kind.name.to_owned(),
            kind,
            required: true,
            feature: None,
            settle: Duration::ZERO,
            timeout: match retry {
                Retry::Poll(_) => LOCAL_PROBE_TIMEOUT,
                Retry::Backoff => REMOTE_PROBE_TIMEOUT,
            },
            max_timeout: if retry == Retry::Backoff { MAX_GROWN_TIMEOUT } else { Duration::ZERO },
            retry,
            after: None,
            source: CheckSource::Config,
            need: Need::Stated,
            guess_ends: None,
            definition: None,
            only_reports: false,
            job: JobRules::default(),
            scope: Scope::Except(Vec::new()),
            watched: match kind.watched {
                Watched::Often if retry == Retry::Backoff => Watched::Seldom,
                watched => watched,
            },
        }
    }

    /// Whether Slurm's files state the check, and no configuration does.
    pub(crate) fn is_from_slurm(&self) -> bool {
        self.source == CheckSource::Slurm
    }

    fn usual(
        kind: &'static Kind,
        name: String,
        subject: &str,
        probe: &dyn Probe,
        options: &GateOptions,
        baseline: &Baseline,
    ) -> Self {
        let (id, settle) = (CheckId::new(kind.name, subject), probe.default_settle());
        let is_awaited = probe.is_awaited() && !baseline.contains_key(&id.of_guess());
        // Never past the deadline, where a guess would trigger the policy.
        let guess_ends = is_awaited.then(|| options.guess_timeout.min(options.timeout));
        let need = probe.need(baseline);
        let mut spec =
            Self { id, name, settle, need, guess_ends, ..Self::plain(kind, probe.retry()) }
                .within(probe.default_timeout());
        spec.job.timeout = spec.timeout;
        if probe.runs_at_job() && kind.watched != Watched::Never {
            (spec.job.at_job, spec.job.timeout) = (AtJob::Both, spec.timeout.min(TIMEOUT_AT_JOB));
        }
        spec
    }

    /// With a limit that does not grow, if one is given.
    pub(crate) fn within(self, timeout: Option<Duration>) -> Self {
        match timeout {
            Some(timeout) => Self { timeout, max_timeout: timeout, ..self },
            None => self,
        }
    }
}

pub(crate) struct Planned {
    pub(crate) spec: CheckSpec,
    pub(crate) probe: Box<dyn Probe>,
}

pub(crate) struct Plan {
    pub(crate) options: GateOptions,
    pub(crate) checks: Vec<Planned>,
    pub(crate) warnings: Vec<String>,
    pub(crate) occasion: Occasion,
    pub(crate) baseline: Baseline,
}

impl Plan {
    /// Finds the faults that [`new`](Self::new) would.
    pub(crate) fn validate(config: &Config) -> Result<(), ConfigError> {
        for section in &config.overrides {
            Self::validate_one(&config.with_overrides([section]))?;
        }
        Self::validate_one(config)
    }

    fn validate_one(config: &Config) -> Result<(), ConfigError> {
        match config.options.only {
            // It may name a guess, and only a plan has those.
            Some(_) => Self::new(config).map(drop),
            None => config.checks.iter().try_for_each(|check| check.probe.clone().map(drop)),
        }
    }

    /// One check, and no automatic ones.
    pub(crate) fn single(spec: CheckSpec, probe: Box<dyn Probe>, options: GateOptions) -> Self {
        let (occasion, baseline, warnings) = Default::default();
        Self { options, checks: vec![Planned { spec, probe }], warnings, occasion, baseline }
    }

    /// For a boot of which nothing is known yet.
    pub(crate) fn new(config: &Config) -> Result<Self, ConfigError> {
        Self::of(config, Occasion::Boot, Baseline::new())
    }

    /// The checks of a watch. None may take longer than `limit`. Of those that are only for the
    /// boot, a node in service runs the ones in `unmet`.
    pub(crate) fn for_watch(
        config: &Config,
        occasion: Occasion,
        baseline: Baseline,
        unmet: &[CheckId],
        limit: Duration,
    ) -> Result<Self, ConfigError> {
        let mut plan = Self::of(config, occasion, baseline)?;
        plan.forgo_guesses();
        plan.retain(|check| match occasion {
            // The controller's outage is not the node's fault, and the calls show one anyway.
            Occasion::Boot => {
                check.required && check.kind.name != probe::kinds::controller::KIND.name
            }
            Occasion::Service => check.watched != Watched::Never || unmet.contains(&check.id),
        });
        for Planned { spec, .. } in &mut plan.checks {
            spec.timeout = spec.timeout.min(limit);
            spec.max_timeout = spec.max_timeout.min(MAX_WATCHED_TIMEOUT).min(limit);
            if occasion == Occasion::Service {
                spec.settle = Duration::ZERO;
            }
        }
        Ok(plan)
    }

    pub(crate) fn of(
        config: &Config,
        occasion: Occasion,
        baseline: Baseline,
    ) -> Result<Self, ConfigError> {
        let mut checks: Vec<Planned> = Vec::new();
        if config.options.auto {
            let functions = &pci::functions(pci::SYSFS.as_ref());
            let clues = &Clues { functions, baseline: &baseline, occasion };
            checks.extend(KINDS.iter().flat_map(|kind| automatic(kind, config, clues)));
        }
        for check in &config.checks {
            checks.push(planned(check, &config.options, occasion, &baseline)?);
        }
        let mut ids = Vec::new();
        for Planned { spec, .. } in &mut checks {
            spec.id = spec.id.clone().unless_among(&ids);
            ids.push(spec.id.clone());
        }
        let (options, warnings) = (config.options.clone(), config.warnings());
        let mut plan = Self { options, checks, warnings, occasion, baseline };
        plan.keep_selected()?;
        plan.order_after_controller();
        for CheckConfig { name, options, kind, .. } in &config.checks {
            let is_for_service = options.watch.is_some_and(|watch| watch != CheckWatch::No)
                || options.at_job.is_some_and(|at_job| at_job != AtJob::Never)
                || options.interval.is_some();
            if is_for_service && kind.watched == Watched::Never {
                plan.warnings.push(format!("{name}: a {} check runs only at boot", kind.name));
            }
            let per_run = options.timeout;
            if per_run.is_some_and(|per_run| per_run > plan.options.timeout)
                && !config.sets_timeout()
            {
                plan.warnings.push(format!(
                    "{name}: timeout limits one run here; for the whole wait, move it above the \
                     first [heading]"
                ));
            }
        }
        for Planned { spec, probe } in &plan.checks {
            if spec.settle > plan.options.timeout && spec.settle != probe.default_settle() {
                plan.warnings.push(format!("{}: settle is longer than the timeout", spec.name));
            }
        }
        Ok(plan)
    }

    /// Makes a check optional for as long as it is only a guess.
    pub(crate) fn forgo_guesses(&mut self) {
        self.checks.iter_mut().for_each(|check| check.spec.guess_ends = None);
    }

    /// Makes these checks optional.
    pub(crate) fn excuse(&mut self, ids: &[CheckId]) {
        self.checks
            .iter_mut()
            .for_each(|check| check.spec.required &= !ids.contains(&check.spec.id));
    }

    pub(crate) fn retain(&mut self, is_wanted: impl Fn(&CheckSpec) -> bool) {
        self.checks.retain(|check| is_wanted(&check.spec));
        self.order_after_controller();
    }

    /// The other automatic checks need the files that the controller check waits for.
    fn order_after_controller(&mut self) {
        let is_controller =
            |spec: &CheckSpec| spec.kind.name == probe::kinds::controller::KIND.name;
        let mut all = self.checks.iter().map(|check| &check.spec);
        let controller = all.position(|spec| spec.is_from_slurm() && is_controller(spec));
        for Planned { spec, .. } in &mut self.checks {
            spec.after = controller.filter(|_| spec.is_from_slurm() && !is_controller(spec));
        }
    }

    fn keep_selected(&mut self) -> Result<(), ConfigError> {
        let Some((words, setting)) = &self.options.only else {
            return Ok(());
        };
        // A watch in another process reads the same `only`, and lacks these checks.
        let is_custom = |check: &Planned| check.spec.kind.name == custom::KIND.name;
        let selects = |word: &String, Planned { spec, .. }: &Planned| {
            *word == spec.name || word == spec.kind.name
        };
        for word in words {
            match self.checks.iter().find(|check| selects(word, check)) {
                Some(check) if is_custom(check) => {
                    let problem =
                        format!("{word:?} is the program's own, and always runs; leave it out");
                    return Err(setting.error(problem));
                }
                Some(_) => continue,
                None => {}
            }
            // One unit file may serve nodes with and without checks of a kind.
            if Kind::named(word).is_some() {
                self.warnings.push(format!("there is no {word} check to run"));
                continue;
            }
            let mut choices = Kind::names();
            let names = self.checks.iter().map(|check| check.spec.name.as_str());
            choices.extend(names.filter(|name| Kind::named(name).is_none()));
            let hint = did_you_mean(word, &choices);
            return Err(setting.error(format!("{word:?} is no kind and no check's name; {hint}")));
        }
        self.checks
            .retain(|check| is_custom(check) || words.iter().any(|word| selects(word, check)));
        Ok(())
    }
}

/// The automatic checks of a kind. Each gives way to the tables that refine it, on the nodes that
/// those are for.
fn automatic(kind: &'static Kind, config: &Config, clues: &Clues<'_>) -> Vec<Planned> {
    let probes = kind.automatic.iter().flat_map(|automatic| match automatic {
        Automatic::FromSlurm(probe) => {
            let probe: Box<dyn Probe> = match clues.occasion {
                Occasion::Boot => Box::new(WithSlurmd { probe: probe(), is_from_slurm: true }),
                Occasion::Service => Box::new(DespiteEdits(probe())),
            };
            vec![(probe, CheckSource::Slurm)]
        }
        Automatic::Guessed(probes) => {
            probes(clues).into_iter().map(|probe| (probe, CheckSource::Guess)).collect()
        }
    });
    let mut names: Vec<String> = Vec::new();
    let plan = |(mut probe, source): (Box<dyn Probe>, _)| {
        let subject = probe.subject();
        let refines = |check: &&CheckConfig| {
            let lowers = !check.options.required
                || matches!(check.options.watch, Some(CheckWatch::No | CheckWatch::Report));
            let covers = |table: Box<dyn Probe>| {
                table.refines(&subject) && !(lowers && table.is_for_part_of(&subject))
            };
            check.kind.name == kind.name
                && check.probe.as_ref().is_ok_and(|factory| covers(factory.make()))
        };
        let (tables, others): (Vec<_>, Vec<_>) = config.checks.iter().partition(refines);
        let lists = tables.iter().map(|check| Some(check.options.selection.clone()?.selector));
        let lists = lists.collect::<Option<Vec<Selector>>>()?;
        let taken =
            Vec::from_iter(others.iter().map(|check| check.name.clone()).chain(names.clone()));
        let by_subject = (!subject.is_empty()).then(|| format!("{}:{subject}", kind.name));
        let candidates = [probe.name(), Some(kind.name.to_owned()), by_subject];
        let name = candidates.into_iter().flatten().find(|name| !taken.contains(name));
        let name = name.unwrap_or_else(|| config::unused_name(kind, &taken));
        names.push(name.clone());
        let usual =
            CheckSpec::usual(kind, name, &subject, &*probe, &config.options, clues.baseline);
        let definition = Some(probe.definition());
        if !lists.is_empty() {
            probe =
                Box::new(Fallback::new(lists.clone(), clues.occasion == Occasion::Service, probe));
        }
        let spec = CheckSpec { source, definition, scope: Scope::Except(lists), ..usual };
        Some(Planned { spec, probe })
    };
    probes.filter_map(plan).collect()
}

fn written(setting: &Setting) -> String {
    match &setting.value {
        Value::Text(text) => text.clone(),
        Value::List(items) => items.join(" "),
    }
}

/// What a table is about.
fn subject(CheckConfig { kind, settings, .. }: &CheckConfig, probe: &dyn Probe) -> String {
    Some(probe.subject()).filter(|subject| !subject.is_empty()).unwrap_or_else(|| {
        let keys = kind.needs_one_of.iter().chain(kind.subject_keys);
        Vec::from_iter(keys.filter_map(|key| settings.find(key)).map(written)).join(" ")
    })
}

/// A hash, since any user may read the state, and a command's arguments may be secret.
fn definition(CheckConfig { origin, settings, .. }: &CheckConfig) -> Option<u64> {
    let keys: BTreeMap<_, _> =
        settings.iter().map(|setting| (&setting.key, written(setting))).collect();
    matches!(origin, Origin::Line { .. })
        .then(|| BuildHasherDefault::<DefaultHasher>::default().hash_one(keys))
}

fn job_rules(options: &CheckOptions, usual: &CheckSpec) -> JobRules {
    let is_watched = options.watch != Some(CheckWatch::No);
    let at_job = match options.at_job {
        _ if usual.watched == Watched::Never => AtJob::Never,
        Some(at_job) => at_job,
        None if !is_watched => AtJob::Never,
        None if options.only_idle => AtJob::Only(JobBoundary::End),
        None => usual.job.at_job,
    };
    // With `watch = false`, only jobs bring on a run.
    let interval =
        options.interval.or((!is_watched && !options.only_idle).then_some(Duration::MAX));
    let timeout = options.timeout.unwrap_or(usual.job.timeout);
    JobRules { at_job, only_idle: options.only_idle, interval, timeout }
}

fn planned(
    check: &CheckConfig,
    gate: &GateOptions,
    occasion: Occasion,
    baseline: &Baseline,
) -> Result<Planned, ConfigError> {
    let CheckConfig { name, kind, options, probe, .. } = check.clone();
    let mut probe = probe?.make();
    let mut usual = CheckSpec::usual(kind, name, &subject(check, &*probe), &*probe, gate, baseline)
        .within(options.timeout);
    if let ([Automatic::FromSlurm(_), ..], Occasion::Boot) = (kind.automatic, occasion) {
        probe = Box::new(WithSlurmd { probe, is_from_slurm: false });
    }
    if options.only_idle {
        probe = Box::new(OnlyIdle(probe));
    }
    let job = job_rules(&options, &usual);
    let is_for_boot_only = options.watch == Some(CheckWatch::No) && job.at_job == AtJob::Never;
    if let Some(Selection { selector, .. }) = options.selection {
        usual.scope = Scope::Only(selector.clone());
        probe = Box::new(OnNodes::new(selector, occasion == Occasion::Service, probe));
    }
    let spec = CheckSpec {
        required: options.required,
        feature: options.feature,
        settle: options.settle.unwrap_or(usual.settle),
        watched: if is_for_boot_only { Watched::Never } else { usual.watched },
        job,
        only_reports: options.watch == Some(CheckWatch::Report),
        definition: definition(check),
        ..usual
    };
    Ok(Planned { spec, probe })
}

#[cfg(test)]
mod tests;
