//! What a configuration leaves unchecked that the defaults would check. Pure.

use super::is_for;
use crate::config::{CheckConfig, CheckWatch, Config, Effect, Fault, OnTimeout, WatchPolicy};
use crate::probe::{KINDS, Kind, Watched};
use crate::settings::{Origin, Setting, Value};
use crate::slurm::NodeIdentity;
use crate::text;

/// For one node, or else for any.
pub(super) fn of(config: &Config, node: Option<&NodeIdentity>) -> Vec<String> {
    let config = &node.map_or_else(|| config.clone(), |node| config.on_node(node));
    let mut lines = of_gate(config);
    for table in config.overrides.iter().filter(|_| node.is_none()) {
        let scope = format!(", on {}", table.selection.selector);
        let added = of_gate(&config.with_overrides([table])).into_iter();
        let added = added.filter(|(setting, _)| table.keys.find(&setting.key) == Some(setting));
        lines.extend(added.map(|(setting, what)| (setting, what + &scope)));
    }
    let tables =
        config.checks.iter().filter(|check| is_for(check.options.selection.as_ref(), node));
    lines.extend(tables.filter(|_| config.options.auto).filter_map(of_table));
    let line = |(setting, what): (Setting, String)| {
        let value = match &setting.value {
            Value::Text(text) => text.clone(),
            Value::List(items) => items.join(","),
        };
        let value = text::shortened(&value, 100);
        text::one_line(&format!("{}: with {} = {value}, {what}", setting.origin, setting.key))
    };
    lines.into_iter().map(line).collect()
}

pub(super) fn lost_by(Fault { error, effect }: &Fault) -> Option<String> {
    let (Effect::Lost(what), Origin::File(file) | Origin::Line { file, .. }) =
        (effect, error.origin())
    else {
        return None;
    };
    Some(text::one_line(&format!("{file}: a node without a good copy would lose {what}")))
}

fn of_gate(config: &Config) -> Vec<(Setting, String)> {
    let options = &config.options;
    let automatic = || KINDS.iter().filter(|kind| !kind.automatic.is_empty()).map(|kind| kind.name);
    let no_automatic = (!options.auto)
        .then(|| format!("no automatic check runs ({})", Vec::from_iter(automatic()).join(", ")));
    let not_named = options.only.as_ref().and_then(|(words, _)| {
        let is_named = |name: &str| words.iter().any(|word| word == name);
        let tables = config.checks.iter().filter(|check| !is_named(check.kind.name));
        let mut left = Vec::from_iter(automatic().filter(|_| options.auto));
        for name in tables.map(|check| check.name.as_str()) {
            left.extend((!left.contains(&name)).then_some(name));
        }
        left.retain(|name| !is_named(name));
        (!left.is_empty()).then(|| format!("these do not run: {}", left.join(", ")))
    });
    let after_boot = match options.watch.policy {
        WatchPolicy::Boot => Some("nothing is checked after the boot"),
        WatchPolicy::Report => Some("a node that goes bad after its boot is not drained"),
        WatchPolicy::Drain => None,
    };
    let at_deadline = (options.on_timeout == OnTimeout::Proceed).then(|| {
        let is_implied = config.gate.find("watch").is_none();
        let later = if is_implied { ", and one that goes bad later is not drained" } else { "" };
        format!("a node that is not ready in time takes jobs{later}")
    });
    let all = [
        ("auto", no_automatic),
        ("only", not_named),
        ("on_timeout", at_deadline),
        ("watch", after_boot.map(Into::into)),
    ];
    all.into_iter().filter_map(|(key, what)| config.gate.find(key).cloned().zip(what)).collect()
}

fn of_table(check: &CheckConfig) -> Option<(Setting, String)> {
    let is_watched = check.kind.watched != Watched::Never;
    let (key, what) = match check.options.watch {
        _ if !check.options.required => ("required", "never keeps a node out"),
        Some(CheckWatch::No) if is_watched => ("watch", "does not run after the boot"),
        Some(CheckWatch::Report) if is_watched => ("watch", "never drains a running node"),
        _ => return None,
    };
    let scope =
        check.options.selection.as_ref().map(|selection| format!(", on {}", selection.selector));
    let what = format!("{} {what}{}", lowered_by(check)?, scope.unwrap_or_default());
    Some((check.settings.find(key)?.clone(), what))
}

/// The automatic check that a table takes the place of. Only a node knows whether it has one.
fn lowered_by(CheckConfig { kind, settings, .. }: &CheckConfig) -> Option<String> {
    let text = |key| settings.get(key, |text| Ok(text.to_owned())).ok().flatten();
    let Kind { name, automatic, .. } = kind;
    match *name {
        _ if automatic.is_empty() => None,
        "mount" => Some(format!("the check of {} that fstab may ask for", text("path")?)),
        "rdma" if text("device").is_some() => None,
        "gpu" if text("vendor").is_some() => None,
        _ => Some(format!("the automatic {name} check")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(toml: &str, node: Option<&str>) -> Vec<String> {
        let node = node.map(|name| NodeIdentity { names: vec![name.into()], record: None });
        of(&Config::from_toml(toml).unwrap(), node.as_ref())
    }

    #[test]
    fn each_key_that_lowers_a_default_is_named_with_its_place() {
        for (toml, start, end) in [
            ("auto = false", "1:1: with auto = false, no automatic check runs (", ")"),
            ("only = 'rdma'\n[clock]", "1:1: with only = rdma, these do not run: ", ", clock"),
            ("watch = 'boot'", "1:1: with watch = boot", "nothing is checked after the boot"),
            ("watch = 'report'", "1:1: with watch = report", "is not drained"),
            ("on_timeout = 'proceed'", "1:1: with on_timeout", "goes bad later is not drained"),
            ("[rdma]\nrequired = false", "2:1: with required", "rdma check never keeps a node out"),
            ("[gres]\nwatch = 'report'", "2:1: with watch", "never drains a running node"),
            (
                "[mount]\npath = '/home'\nwatch = false",
                "3:1: with watch = false, the check of /home",
                "does not run after the boot",
            ),
        ] {
            let [line] = &lines(toml, None)[..] else { panic!("{toml}") };
            assert!(line.starts_with(&format!("<text>:{start}")) && line.ends_with(end), "{line}");
        }
    }

    #[test]
    fn a_table_that_only_adds_is_not_named() {
        let toml = "watch = 'drain'\n[[rdma]]\nmin_rate = 400\n[[rdma]]\ndevice = 'mlx5_9'\n\
                    required = false\n[clock]\nrequired = false\n[node]\nwatch = false";
        assert_eq!(lines(toml, None), [""; 0]);
    }

    #[test]
    fn what_is_for_some_nodes_is_named_for_those() {
        let toml = "[[override]]\nnodes = 'g*'\nauto = false\n[rdma]\nnodes = 'g*'\nwatch = false";
        assert!(lines(toml, None).iter().all(|line| line.ends_with(", on g*")));
        assert_eq!([None, Some("g1"), Some("c1")].map(|node| lines(toml, node).len()), [2, 1, 0]);
    }
}
