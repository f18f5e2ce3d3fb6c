//! From a configuration, and what the machine implies, to the list of checks to run.

use std::time::Duration;

use crate::config::{self, CheckConfig, CheckWatch, Config, GateOptions, Selection};
use crate::custom;
use crate::look::{self, Baseline, CheckId, Occasion};
use crate::probe::{
    self, Automatic, Clues, DespiteEdits, Fallback, KINDS, Kind, OnNodes, Probe, Retry, Watched,
    WithSlurmd,
};
use crate::report::CheckSource;
use crate::settings::{ConfigError, Value, did_you_mean};
use crate::slurm::{NodeIdentity, Selector};
use crate::sys::pci;

const REMOTE_PROBE_TIMEOUT: Duration = Duration::from_secs(30);
const LOCAL_PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_GROWN_TIMEOUT: Duration = Duration::from_secs(16 * 60);
/// A watch must notice a change in good time, however long a server has been silent.
const MAX_WATCHED_TIMEOUT: Duration = Duration::from_secs(2 * 60);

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
    /// For a guess, when it stops being required.
    pub(crate) holds_until: Option<Duration>,
    pub(crate) watched: Watched,
    pub(crate) scope: Scope,
}

/// The nodes that a check is for.
#[derive(Debug, Clone)]
pub(crate) enum Scope {
    Only(Selector),
    /// An automatic check gives way to the tables of its kind.
    Except(Vec<Selector>),
}

impl Scope {
    pub(crate) fn has(&self, node: &NodeIdentity) -> bool {
        match self {
            Self::Only(selector) => selector.matches(node),
            Self::Except(selectors) => !selectors.iter().any(|own| own.matches(node)),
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
            holds_until: None,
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

    fn usual(kind: &'static Kind, name: String, subject: &str, probe: &dyn Probe) -> Self {
        let (id, settle) = (CheckId::new(kind.name, subject), probe.default_settle());
        Self { id, name, settle, ..Self::plain(kind, probe.retry()) }
            .within(probe.default_timeout())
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
        for own in &config.overrides {
            Self::validate_one(&config.with_overrides([own]))?;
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
            checks.push(planned(check, occasion)?);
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
            if options.watch.is_some_and(|watch| watch != CheckWatch::No)
                && kind.watched == Watched::Never
            {
                plan.warnings.push(format!("{name}: a {} check runs only at boot", kind.name));
            }
            let own = options.timeout;
            if own.is_some_and(|own| own > plan.options.timeout) && !config.sets_timeout() {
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

    /// Makes the guesses that have not worked optional.
    pub(crate) fn forgo_guesses(&mut self) {
        for Planned { spec, .. } in &mut self.checks {
            spec.required &= spec.holds_until.take().is_none();
        }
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

/// The automatic checks of a kind. A table of that kind replaces them, on the nodes that it is for.
fn automatic(kind: &'static Kind, config: &Config, clues: &Clues<'_>) -> Vec<Planned> {
    let options = &config.options;
    let (tables, others): (Vec<_>, Vec<_>) =
        config.checks.iter().partition(|check| check.kind.name == kind.name);
    let lists = tables.iter().map(|check| Some(check.options.selection.clone()?.selector));
    let Some(lists) = lists.collect::<Option<Vec<Selector>>>() else {
        return Vec::new();
    };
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
    let mut taken: Vec<String> = others.iter().map(|check| check.name.clone()).collect();
    let plan = |(mut probe, source): (Box<dyn Probe>, _)| {
        let name = probe.name().filter(|name| !taken.contains(name));
        let name = name.unwrap_or_else(|| config::unused_name(kind, &taken));
        let usual = CheckSpec::usual(kind, name, &probe.subject(), &*probe);
        let is_doubtful =
            source == CheckSource::Guess && !look::has_worked(clues.baseline, &usual.id);
        // Never past the deadline, where a guess would trigger the policy.
        let holds_until = is_doubtful.then(|| options.guess_timeout.min(options.timeout));
        taken.push(usual.name.clone());
        if !lists.is_empty() {
            probe =
                Box::new(Fallback::new(lists.clone(), clues.occasion == Occasion::Service, probe));
        }
        Planned {
            spec: CheckSpec { source, holds_until, scope: Scope::Except(lists.clone()), ..usual },
            probe,
        }
    };
    probes.map(plan).collect()
}

/// What a table is about.
fn subject(CheckConfig { kind, settings, .. }: &CheckConfig) -> String {
    let keys = kind.needs_one_of.iter().chain(kind.subject_keys);
    let words = keys.filter_map(|key| settings.find(key)).map(|setting| match &setting.value {
        Value::Text(text) => text.clone(),
        Value::List(items) => items.join(" "),
    });
    words.collect::<Vec<_>>().join(" ")
}

fn planned(check: &CheckConfig, occasion: Occasion) -> Result<Planned, ConfigError> {
    let CheckConfig { name, kind, options, probe, .. } = check.clone();
    let mut probe = probe?.make();
    let mut usual = CheckSpec::usual(kind, name, &subject(check), &*probe).within(options.timeout);
    if let ([Automatic::FromSlurm(_), ..], Occasion::Boot) = (kind.automatic, occasion) {
        probe = Box::new(WithSlurmd { probe, is_from_slurm: false });
    }
    if let Some(Selection { selector, .. }) = options.selection {
        usual.scope = Scope::Only(selector.clone());
        probe = Box::new(OnNodes::new(selector, occasion == Occasion::Service, probe));
    }
    let spec = CheckSpec {
        required: options.required,
        feature: options.feature,
        settle: options.settle.unwrap_or(usual.settle),
        watched: if options.watch == Some(CheckWatch::No) { Watched::Never } else { usual.watched },
        ..usual
    };
    Ok(Planned { spec, probe })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(toml: &str) -> Result<Plan, String> {
        Plan::new(&Config::from_toml(toml).unwrap()).map_err(|error| error.to_string())
    }

    fn names(toml: &str) -> Vec<String> {
        let mut checks = plan(toml).unwrap().checks;
        // Guesses depend on the machine that runs the test.
        checks.retain(|check| check.spec.holds_until.is_none());
        checks.into_iter().map(|check| check.spec.name).collect()
    }

    #[test]
    fn checks_are_implied_unless_auto_is_off() {
        assert_eq!(names("[rdma]")[..3], ["controller", "node", "gres"]);
        assert_eq!(names("auto = false\n[rdma]"), ["rdma"]);
    }

    #[test]
    fn a_table_for_some_nodes_lends_the_automatic_check_none_of_its_keys() {
        let table = "[[gres]]\nnodes = 'a[1-4]'\nfeature = 'h100'\nrequired = false";
        let checks = plan(&format!("only = 'gres'\n{table}")).unwrap().checks;
        let spec = checks.iter().map(|Planned { spec, .. }| spec);
        assert_eq!(
            Vec::from_iter(spec.map(|own| (&*own.name, own.required, own.feature.as_deref()))),
            [("gres", true, None), ("gres", false, Some("h100"))]
        );
    }

    #[test]
    fn an_explicit_check_replaces_the_automatic_one() {
        assert_eq!(names("only = 'controller'\n[controller]\nname = 'head'"), ["head"]);
    }

    #[test]
    fn a_check_is_known_by_its_subject_wherever_its_table_stands() {
        let ids = |toml: &str| {
            let checks = plan(&format!("auto = false\n{toml}")).unwrap().checks;
            Vec::from_iter(checks.into_iter().map(|check| check.spec.id))
        };
        let [home, scratch] =
            ["/home", "/scratch"].map(|path| format!("[[mount]]\npath = '{path}'\n"));
        assert_eq!(ids(&format!("{home}{scratch}"))[1], ids(&format!("{scratch}name = 'a'"))[0]);
        let twice = ids(&home.repeat(2));
        assert_eq!(twice, ["/home", "/home#2"].map(|subject| CheckId::new("mount", subject)));
    }

    #[test]
    fn a_watch_bounds_the_growth_of_a_timeout() {
        let config = Config::from_toml("auto = false\n[dns]\nhost = 'a'").unwrap();
        let plan = Plan::for_watch(&config, Occasion::Service, Baseline::new(), &[], Duration::MAX);
        assert_eq!(plan.unwrap().checks[0].spec.max_timeout, MAX_WATCHED_TIMEOUT);
    }

    #[test]
    fn only_selects_by_kind_or_name() {
        let checks = "[[rdma]]\nname = 'rails'\n[[rdma]]\n[dns]\nhost = 'a'";
        assert_eq!(names(&format!("only = 'rails, dns'\n{checks}")), ["rails", "dns"]);
        assert_eq!(names(&format!("only = ['rdma']\n{checks}")), ["rails", "rdma"]);
    }

    #[test]
    fn only_refuses_a_typo_and_warns_of_a_kind_without_checks() {
        let error = plan("only = 'rmda'").err().unwrap();
        assert!(error.ends_with("did you mean \"rdma\"?"), "{error}");
        let warnings = plan("auto = false\nonly = 'rdma'").unwrap().warnings;
        assert_eq!(warnings, ["there is no rdma check to run"]);
    }

    #[test]
    fn a_settle_that_cannot_fit_draws_a_warning() {
        let warnings = plan("timeout = 5\n[rdma]\nsettle = 6").unwrap().warnings;
        assert_eq!(warnings, ["rdma: settle is longer than the timeout"]);
    }

    #[test]
    fn a_timeout_that_was_appended_to_the_file_draws_a_warning() {
        let warnings = plan("[rdma]\ntimeout = '10m'").unwrap().warnings;
        assert!(warnings.concat().starts_with("rdma: timeout limits one run"));
    }

    #[test]
    fn after_the_boot_only_the_nodes_own_health_is_checked() {
        let toml = "[munge]\nwatch = true\n[clock]\nwatch = false\n[dns]\nhost = 'a'\n[network]";
        let plan = Plan::for_watch(
            &Config::from_toml(toml).unwrap(),
            Occasion::Service,
            Baseline::new(),
            &[],
            Duration::MAX,
        )
        .unwrap();
        let specs = plan.checks.iter().map(|own| &own.spec);
        let specs = specs.filter(|own| own.source != CheckSource::Guess && own.name != "gpu");
        assert_eq!(
            Vec::from_iter(specs.map(|own| (&*own.name, own.watched))),
            [("gres", Watched::Often), ("dns", Watched::Seldom), ("network", Watched::Often)]
        );
        assert_eq!(plan.warnings, ["munge: a munge check runs only at boot"]);
    }

    #[test]
    fn a_check_with_nothing_to_look_at_is_refused() {
        assert_eq!(
            plan("\n[dns]").err().unwrap(),
            "<text>:2:2: dns has nothing to check; add srv or host"
        );
    }
}
