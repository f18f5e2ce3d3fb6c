//! Whether `cure` and `max_faults` can do what they say. Pure.

use std::time::Duration;

use crate::config::{Config, WatchPolicy};
use crate::settings::Setting;
use crate::slurm::{NodeIdentity, ServiceRules};
use crate::text;

/// From the request for a reboot to the start of the hold, on a server that is quick about it.
const BOOT_TIME: Duration = Duration::from_secs(5 * 60);

/// For one node, or else for any. `rules` is `None` without a slurm.conf.
pub(super) fn warnings(
    config: &Config,
    node: Option<&NodeIdentity>,
    rules: Option<&ServiceRules>,
) -> Vec<String> {
    let config = &node.map_or_else(|| config.clone(), |node| config.on_node(node));
    let usual = of_gate(config, rules);
    let mut lines = usual.clone();
    for table in config.overrides.iter().filter(|_| node.is_none()) {
        let nodes = table.selection.selector.to_string();
        let alike =
            config.overrides.iter().filter(|other| other.selection.selector.to_string() == nodes);
        let added = of_gate(&config.with_overrides(alike), rules).into_iter();
        let added = added.filter(|line| !usual.contains(line));
        lines.extend(added.map(|line| format!("{line} (on {nodes})")));
    }
    lines
}

fn of_gate(config: &Config, rules: Option<&ServiceRules>) -> Vec<String> {
    let watch = &config.options.watch;
    let cure = config.gate.find("cure").filter(|_| watch.cures_by_reboot);
    let max_faults = config.gate.find("max_faults").filter(|_| watch.max_faults.is_some());
    let at = |setting: &Setting, problem: &str| setting.error(problem).to_string();
    if watch.policy != WatchPolicy::Drain {
        let problem = match config.gate.find("watch") {
            Some(_) => "has no effect unless watch is \"drain\"",
            None => {
                "has no effect unless watch is \"drain\", which on_timeout = \"proceed\" turns off"
            }
        };
        return cure.into_iter().chain(max_faults).map(|setting| at(setting, problem)).collect();
    }
    let Some(cure) = cure else {
        return Vec::new();
    };
    let problems = of_reboot(config.options.timeout, rules);
    problems.iter().map(|problem| at(cure, problem)).collect()
}

fn of_reboot(timeout: Duration, rules: Option<&ServiceRules>) -> Vec<String> {
    let Some(rules) = rules else {
        return vec![
            "RebootProgram and ResumeTimeout are not verified, since there is no slurm.conf".into(),
        ];
    };
    let no_program = (!rules.can_reboot)
        .then(|| "slurm.conf has no RebootProgram, so Slurm will refuse each reboot".to_owned());
    let needed = BOOT_TIME + timeout;
    let too_short = rules.reboot_timeout.filter(|limit| *limit < needed).map(|limit| {
        format!(
            "ResumeTimeout={} does not cover a boot of {} and timeout={}, so Slurm may set a \
             rebooted node DOWN until nodegate returns it; raise ResumeTimeout to {} or more",
            limit.as_secs(),
            text::duration(BOOT_TIME),
            text::duration(timeout),
            needed.as_secs_f64().ceil()
        )
    });
    no_program.into_iter().chain(too_short).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(seconds: u64) -> ServiceRules {
        let reboot_timeout = Some(Duration::from_secs(seconds));
        ServiceRules { can_reboot: true, reboot_timeout, ..ServiceRules::default() }
    }

    fn lines(toml: &str, node: Option<&str>, rules: Option<ServiceRules>) -> Vec<String> {
        let node = node.map(|name| NodeIdentity { names: vec![name.into()], record: None });
        warnings(&Config::from_toml(toml).unwrap(), node.as_ref(), rules.as_ref())
    }

    #[test]
    fn slurms_defaults_matter_only_with_a_cure() {
        let usual = Some(ServiceRules::default());
        assert_eq!(lines("cure = 'none'\nmax_faults = 3", None, usual), [""; 0]);
        let [program, limit] = &lines("cure = 'reboot'", None, usual)[..] else { panic!() };
        assert!(program.starts_with("<text>:1:1: cure: slurm.conf has no RebootProgram"));
        assert!(limit.contains("ResumeTimeout=60 ") && limit.ends_with("to 600 or more"));
        assert!(lines("cure = 'reboot'", None, None).concat().contains("not verified"));
    }

    #[test]
    fn the_limit_must_cover_the_boot_and_the_hold() {
        let count = |rules| lines("cure = 'reboot'\ntimeout = 90", None, Some(rules)).len();
        let endless = ServiceRules { reboot_timeout: None, ..rules(1) };
        assert_eq!([rules(389), rules(390), endless].map(count), [1, 0, 0]);
    }

    #[test]
    fn an_override_is_named_for_its_nodes() {
        let [cure, long] = ["cure = 'reboot'\n", "timeout = '10m'\n"];
        let table = "[[override]]\nnodes = 'g*'\n";
        for toml in [[cure, table, long, ""], [long, table, cure, ""], [table, cure, table, long]] {
            let lines = |node| lines(&toml.concat(), node, Some(rules(600)));
            assert!(lines(None)[0].ends_with("to 900 or more (on g*)"), "{toml:?}");
            assert_eq!([Some("g1"), Some("c1")].map(|node| lines(node).len()), [1, 0]);
        }
        assert_eq!(lines(&[cure, table, "auto = false"].concat(), None, Some(rules(60))).len(), 1);
    }

    #[test]
    fn neither_key_acts_unless_the_watch_drains() {
        let lines = |more| {
            lines(&format!("cure = 'reboot'\nmax_faults = 3\n{more}"), None, Some(rules(600)))
        };
        for more in ["watch = 'report'", "watch = 'boot'", "on_timeout = 'proceed'"] {
            let [cure, max_faults] = &lines(more)[..] else { panic!("{more}") };
            assert!(cure.starts_with("<text>:1:1: cure: has no effect"));
            assert!(max_faults.starts_with("<text>:2:1: max_faults: has no effect"));
        }
        assert_eq!(lines("on_timeout = 'proceed'\nwatch = 'drain'"), [""; 0]);
    }
}
