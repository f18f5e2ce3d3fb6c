//! From a configuration, and what the machine implies, to the list of checks to run.

use std::time::Duration;

use crate::config::{self, CheckConfig, CheckOptions, Config, GateOptions};
use crate::probe::{self, Kind, Look, Pace, Probe, Triggers, Verdict};
use crate::settings::{ConfigError, Origin, did_you_mean};
use crate::slurm::{HostList, Slurmd};

/// Long enough for glibc's default of two rounds over three silent DNS servers.
const REMOTE_LOOK_TIMEOUT: Duration = Duration::from_secs(30);
const LOCAL_LOOK_TIMEOUT: Duration = Duration::from_secs(10);

/// What the gate needs to know about a check, whatever its kind.
#[derive(Debug, Clone)]
pub(crate) struct Rules {
    pub(crate) name: String,
    pub(crate) kind: &'static str,
    pub(crate) required: bool,
    pub(crate) feature: Option<String>,
    pub(crate) settle: Duration,
    /// The limit for one look.
    pub(crate) timeout: Duration,
    pub(crate) pace: Pace,
}

impl Rules {
    /// A required check with every key at its default.
    pub(crate) fn plain(kind: &'static str, pace: Pace) -> Self {
        Self {
            name: kind.to_owned(),
            kind,
            required: true,
            feature: None,
            settle: Duration::ZERO,
            timeout: match pace {
                Pace::Local(_) => LOCAL_LOOK_TIMEOUT,
                Pace::Remote => REMOTE_LOOK_TIMEOUT,
            },
            pace,
        }
    }
}

pub(crate) struct Planned {
    pub(crate) rules: Rules,
    pub(crate) probe: Box<dyn Probe>,
}

pub(crate) struct Plan {
    pub(crate) options: GateOptions,
    pub(crate) checks: Vec<Planned>,
    pub(crate) warnings: Vec<String>,
}

impl Plan {
    pub(crate) fn new(config: &Config, slurmd: &Slurmd) -> Result<Self, ConfigError> {
        let options = config.options()?;
        let explicit = config.named_checks();
        let mut checks = Vec::new();
        if options.auto {
            let taken: Vec<String> = explicit.iter().map(|(name, _)| name.clone()).collect();
            for implied in implied_checks(slurmd) {
                if explicit.iter().all(|(_, own)| own.kind.name != implied.kind.name) {
                    checks.push(planned(config::unused_name(implied.kind, &taken), &implied)?);
                }
            }
        }
        for (name, check) in explicit {
            checks.push(planned(name, check)?);
        }
        let mut plan = Self { options, checks, warnings: Vec::new() };
        plan.keep_selected()?;
        Ok(plan)
    }

    fn keep_selected(&mut self) -> Result<(), ConfigError> {
        let Some((words, setting)) = &self.options.only else {
            return Ok(());
        };
        let selects =
            |word: &str, check: &Planned| word == check.rules.kind || word == check.rules.name;
        for word in words {
            if self.checks.iter().any(|check| selects(word, check)) {
                continue;
            }
            // One unit file may serve nodes with and without checks of a kind.
            if Kind::named(word).is_some() {
                self.warnings.push(format!("there is no {word} check to run"));
                continue;
            }
            let mut choices = Kind::names();
            let names = self.checks.iter().map(|check| check.rules.name.as_str());
            choices.extend(names.filter(|name| Kind::named(name).is_none()));
            let hint = did_you_mean(word, &choices);
            return Err(setting.error(format!("{word:?} is no kind and no check's name; {hint}")));
        }
        self.checks.retain(|check| words.iter().any(|word| selects(word, check)));
        Ok(())
    }
}

fn implied_checks(slurmd: &Slurmd) -> Vec<CheckConfig> {
    let origin = Origin::Argument("auto=true".to_owned());
    let controller = CheckConfig::new(&probe::controller::KIND, origin);
    Vec::from_iter(slurmd.is_expected().then_some(controller))
}

fn planned(name: String, check: &CheckConfig) -> Result<Planned, ConfigError> {
    let CheckConfig { kind, settings, origin } = check;
    let needed = kind.needs_one_of;
    if !needed.is_empty() && needed.iter().all(|key| settings.find(key).is_none()) {
        let problem = format!("{} has nothing to check; add {}", kind.name, needed.join(" or "));
        return Err(ConfigError::new(origin, problem));
    }
    let options = CheckOptions::read(check)?;
    let mut probe = (kind.build)(settings)?;
    if let Some((nodes, listed)) = options.nodes {
        probe = Box::new(OnNodes { nodes, listed, probe });
    }
    let plain = Rules::plain(kind.name, probe.pace());
    let rules = Rules {
        name,
        required: options.required,
        feature: options.feature,
        settle: options.settle,
        timeout: options.timeout.unwrap_or(plain.timeout),
        ..plain
    };
    Ok(Planned { rules, probe })
}

/// A check for some nodes only. The name is read at each look, since it may be set late in boot.
struct OnNodes {
    nodes: HostList,
    listed: String,
    probe: Box<dyn Probe>,
}

impl Probe for OnNodes {
    fn pace(&self) -> Pace {
        self.probe.pace()
    }

    fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        self.probe.triggers(slurmd)
    }

    fn look(&mut self, look: &mut Look<'_>) -> Verdict {
        let names = look.slurmd.node_names();
        if names.iter().any(|name| self.nodes.contains(name)) {
            return self.probe.look(look);
        }
        Verdict::skipped(format!("{} is not among {}", names.join(" or "), self.listed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::slurm::Options;

    fn plan(toml: &str, slurmd: &Slurmd) -> Result<Plan, String> {
        Plan::new(&Config::from_toml(toml).unwrap(), slurmd).map_err(|error| error.to_string())
    }

    fn names(toml: &str) -> Vec<String> {
        let slurmd = Slurmd::to_be_started(Options::parse(["-N", "n1"]));
        let checks = plan(toml, &slurmd).unwrap().checks;
        checks.into_iter().map(|check| check.rules.name).collect()
    }

    #[test]
    fn a_controller_is_implied_only_where_slurmd_is_expected() {
        assert_eq!(names("[rdma]"), ["controller", "rdma"]);
        assert_eq!(names("auto = false\n[rdma]"), ["rdma"]);
        assert!(plan("", &Slurmd::default()).unwrap().checks.is_empty());
    }

    #[test]
    fn an_explicit_check_replaces_the_automatic_one() {
        assert_eq!(names("[controller]\nname = 'head'"), ["head"]);
    }

    #[test]
    fn only_selects_by_kind_or_name() {
        let checks = "[[rdma]]\nname = 'rails'\n[[rdma]]\n[dns]\nhost = 'a'";
        assert_eq!(names(&format!("only = 'rails, dns'\n{checks}")), ["rails", "dns"]);
        assert_eq!(names(&format!("only = ['rdma']\n{checks}")), ["rails", "rdma"]);
    }

    #[test]
    fn only_refuses_a_typo_and_warns_of_a_kind_without_checks() {
        let slurmd = &Slurmd::default();
        let error = plan("only = 'rmda'", slurmd).err().unwrap();
        assert!(error.ends_with("did you mean \"rdma\"?"), "{error}");
        let warnings = plan("only = 'rdma'", slurmd).unwrap().warnings;
        assert_eq!(warnings, ["there is no rdma check to run"]);
    }

    #[test]
    fn a_check_with_nothing_to_look_at_is_refused() {
        assert_eq!(
            plan("\n[dns]", &Slurmd::default()).err().unwrap(),
            "<text>:2:2: dns has nothing to check; add srv or host"
        );
    }
}
