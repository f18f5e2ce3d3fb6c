//! Says which hooks are on, how to turn on the others, and what is amiss. Pure.

use std::path::Path;

use super::search::{Found, JobPlugin, Programs};
use super::{EDGES, Edge, HookRules};
use crate::report::HookStatus;
use crate::text;

/// How long a hook may need on a bad node.
const NEEDED_SECONDS: u16 = 60;

pub(super) fn unknown(why: &str) -> HookStatus {
    let summary = text::one_line(&format!("Job hooks: not known {why}."));
    HookStatus { at_start: None, at_end: None, summary }
}

pub(super) fn status(found: &Found, rules: &HookRules) -> HookStatus {
    let on = are_on(found, rules);
    let with = |wanted| (0..EDGES.len()).filter(move |edge| on[*edge] == wanted);
    let part = |(state, wanted)| {
        let words = Vec::from_iter(with(wanted).map(|edge| EDGES[edge].word)).join(" and ");
        (!words.is_empty()).then(|| format!("{state} at a job's {words}"))
    };
    let parts = [("on", Some(true)), ("off", Some(false)), ("not known", None)];
    let mut summary = match on {
        [Some(false), Some(false)] => "off".to_owned(),
        _ => Vec::from_iter(parts.into_iter().filter_map(part)).join(", "),
    };
    if let Some(Programs::Unreadable(path)) = with(None).next().map(|edge| &found.programs[edge]) {
        summary += &format!(", since this user cannot read {}", path.display());
    }
    let advice = |edge: usize| advice(&EDGES[edge], &found.programs[edge], &found.home);
    let changes = Vec::from_iter(with(Some(false)).map(advice)).join(", and ");
    summary += &match &found.plugin {
        _ if changes.is_empty() => String::new(),
        _ if !rules.has_runner => ", since PrEpPlugins lacks prep/script".to_owned(),
        Some(JobPlugin { name, .. }) => format!(", since {} is not on this node", name.display()),
        None => format!(". To change that, {changes}"),
    };
    let summary = text::one_line(&format!("Job hooks: {summary}."));
    HookStatus { at_start: on[0], at_end: on[1], summary }
}

pub(super) fn warnings(found: &Found, rules: &HookRules) -> Vec<String> {
    let plugin = loaded(found, rules);
    let mut lines = Vec::from_iter(plugin.filter(|plugin| !plugin.is_required).map(|plugin| {
        format!(
            "plugstack.conf has {} as optional, so Slurm ignores its refusal of a job; make it \
             required",
            plugin.name.display()
        )
    }));
    for (edge, programs) in EDGES.iter().zip(&found.programs) {
        if let (Some(_), Programs::Ours(path)) = (plugin, programs) {
            lines.push(format!(
                "the node is checked twice at a job's {}, by plugstack.conf's plugin and by the {} \
                 {}; keep one of them",
                edge.word,
                edge.key,
                path.display()
            ));
        }
    }
    for (limit, is_on) in rules.limits.iter().zip(are_on(found, rules)) {
        let short = limit.as_ref().filter(|(_, seconds)| *seconds < NEEDED_SECONDS);
        lines.extend(short.filter(|_| is_on == Some(true)).map(|(key, seconds)| {
            format!(
                "{key}={seconds} is less than the {NEEDED_SECONDS}s that a job hook can need on a \
                 bad node, and Slurm takes a timeout for a failure: it drains the node for good, \
                 and holds a starting job; raise it"
            )
        }));
    }
    lines.dedup();
    lines.iter().map(|line| text::one_line(line)).collect()
}

fn loaded<'a>(found: &'a Found, rules: &HookRules) -> Option<&'a JobPlugin> {
    found.plugin.as_ref().filter(|plugin| rules.has_runner && !plugin.is_absent)
}

fn are_on(found: &Found, rules: &HookRules) -> [Option<bool>; 2] {
    found.programs.each_ref().map(|programs| match programs {
        _ if loaded(found, rules).is_some() => Some(true),
        Programs::Ours(_) => Some(true),
        Programs::Unreadable(_) => None,
        Programs::Unset | Programs::Script(_) | Programs::Pattern(_) => Some(false),
    })
}

/// Before Slurm 24.05, a second line would take the place of the site's own.
fn advice(edge: &Edge, programs: &Programs, home: &Path) -> String {
    let ours = home.join(edge.program);
    let ours = ours.display();
    match programs {
        Programs::Script(path) => format!("call {ours} from {}", path.display()),
        Programs::Pattern(pattern) => format!("add a link to {ours} to {}", pattern.display()),
        _ => format!("add {}={ours} to slurm.conf", edge.key),
    }
}
