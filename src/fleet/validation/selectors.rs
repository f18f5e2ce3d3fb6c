//! Whether each `nodes` and `partition` stands for any node. Pure.

use std::cell::LazyCell;
use std::collections::HashSet;

use super::Validation;
use crate::config::Config;
use crate::settings::did_you_mean;
use crate::slurm::{Item, Outline};
use crate::text;

/// The most names that a hint chooses from, or lists.
const MAX_HINTED: usize = 12;

pub(super) fn examine(config: &Config, outline: &Outline, found: &mut Validation) {
    let [names, partitions, node_sets] = [&outline.names, &outline.partitions, &outline.node_sets]
        .map(|names| {
            let mut sorted = Vec::from_iter(names.iter().map(String::as_str));
            sorted.sort_unstable();
            sorted
        });
    let has_node = |item: &Item| item.matches_any(&names);
    let choices = LazyCell::new(|| [&outline.node_sets[..], &samples(outline)].concat());
    for (setting, items) in config.selections().flat_map(|selection| selection.lists()) {
        let is_partition = setting.key == "partition";
        let matches = |item: &&Item| match is_partition {
            true => item.matches_any(&partitions),
            false => node_sets.binary_search(&&*item.text).is_ok() || has_node(item),
        };
        let unmatched: Vec<_> =
            items.iter().filter(|item| !matches(item)).map(|item| &*item.text).collect();
        if unmatched.is_empty() && !items.is_empty() {
            continue;
        }
        let first = unmatched.first().copied().unwrap_or_default();
        let has_domain = |item: &&str| {
            let short = item.split_once('.').filter(|(_, domain)| !domain.is_empty());
            short
                .and_then(|(host, _)| Item::parse_list(host).ok())
                .is_some_and(|items| items.iter().any(has_node))
        };
        let is_unsure = !is_partition && unmatched.iter().any(has_domain);
        let hint = match is_partition {
            true if !outline.partitions.is_empty() => hint(first, &outline.partitions),
            _ if is_unsure => "slurm.conf does not say which domain its hosts are in".to_owned(),
            false if outline.partitions.iter().any(|name| name == first) => {
                format!("write partition = {first:?}")
            }
            _ => hint(first, &choices),
        };
        let dynamic =
            if outline.allows_dynamic_nodes { ", unless it is for dynamic nodes" } else { "" };
        let listed = text::abridged(unmatched.iter().map(|item| text::quoted(item)), ", ");
        let problem = format!("{listed} matches no node in slurm.conf{dynamic}; {hint}");
        let is_error =
            unmatched.len() == items.len() && !outline.allows_dynamic_nodes && !is_unsure;
        found.report(is_error, setting.error(problem));
    }
}

fn hint(word: &str, choices: &[String]) -> String {
    let choices: Vec<_> = choices.iter().map(String::as_str).collect();
    let hint = did_you_mean(word, &choices);
    match hint.ends_with('?') {
        true => hint,
        false => {
            format!("it has names such as {}", choices[..choices.len().min(MAX_HINTED)].join(", "))
        }
    }
}

/// The first node of each family of names.
fn samples(outline: &Outline) -> Vec<String> {
    let mut families = HashSet::new();
    let family = |name: &String| name.replace(|c: char| c.is_ascii_digit(), "");
    outline
        .names
        .iter()
        .filter(|name| families.insert(family(name)))
        .take(MAX_HINTED)
        .cloned()
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn findings(table: &str, allows_dynamic_nodes: bool) -> (Vec<String>, Vec<String>) {
        let outline = Outline {
            names: ["gpu001", "gpu002", "cpu1"].map(Into::into).into(),
            node_sets: vec!["a100".into()],
            partitions: vec!["batch".into()],
            allows_dynamic_nodes,
            ..Outline::default()
        };
        let mut found = Validation::default();
        examine(&Config::from_toml(&format!("[rdma]\n{table}")).unwrap(), &outline, &mut found);
        (found.errors, found.warnings)
    }

    #[test]
    fn a_list_that_matches_a_node_is_accepted() {
        for list in ["gpu*", "gpu[002-999]", "ALL", "a100", "cpu?, gpu001", "[0-9][0-9]x,gpu*"] {
            assert_eq!(findings(&format!("nodes = '{list}'"), false).0, [""; 0], "{list}");
        }
        assert_eq!(findings("partition = ['b*', 'batch']", false), (vec![], vec![]));
    }

    #[test]
    fn one_that_matches_none_is_an_error_with_a_hint() {
        for (table, hint) in [
            ("nodes = 'gpu[1-2]'", "it has names such as a100, gpu001, cpu1"),
            ("nodes = 'GPU001'", "did you mean \"gpu001\"?"),
            ("nodes = 'gpu001.'", "did you mean \"gpu001\"?"),
            ("nodes = 'batch'", "write partition = \"batch\""),
            ("partition = 'bacth'", "did you mean \"batch\"?"),
        ] {
            let error = findings(table, false).0.concat();
            assert!(error.starts_with("<text>:2:1: ") && error.ends_with(hint), "{error}");
        }
    }

    #[test]
    fn what_may_match_after_all_is_a_warning() {
        for (list, is_dynamic) in
            [("cloud*", true), ("gpu001,gpv002", false), ("cpu1.example.org", false)]
        {
            let (errors, warnings) = findings(&format!("nodes = '{list}'"), is_dynamic);
            assert_eq!((errors.len(), warnings.len()), (0, 1), "{list}");
        }
    }
}
