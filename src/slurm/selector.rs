//! Which nodes the keys `nodes` and `partition` stand for. Pure.

use std::sync::Arc;

use super::hostlist::{self, HostList};
use super::{Node, ParsedConf, Slurmd};
use crate::text;

const SPECIAL: [char; 3] = ['[', '*', '?'];

/// What a node goes by.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct NodeIdentity {
    /// From slurmd's options or the host name, the likeliest first.
    pub(crate) names: Vec<String>,
    /// `None` until slurm.conf is at hand, and has a record for the node.
    pub(crate) record: Option<Node>,
}

impl NodeIdentity {
    pub(crate) fn of(slurmd: &Slurmd, parsed: Option<&ParsedConf>) -> Self {
        let record = parsed.and_then(|parsed| Some(parsed.record()?.0.clone()));
        Self { names: slurmd.node_names(), record }
    }
}

/// What a node went by when its slurmd started.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct KnownAs {
    /// The name of its record.
    pub(crate) node: String,
    pub(crate) hosts: Vec<String>,
}

/// One item of a list, such as `gpu[1-4]*`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Item {
    pub(crate) text: String,
    /// `None` for a plain name, of which a list may have many thousands.
    list: Option<HostList>,
}

impl Item {
    pub(crate) fn parse_list(text: &str) -> Result<Arc<[Self]>, String> {
        let item = |text: &str| {
            let is_plain = !text.contains(SPECIAL) && text.len() as u64 <= hostlist::MAX_NAME_BYTES;
            let list = (!is_plain).then(|| HostList::pattern(text)).transpose()?;
            Ok(Self { text: text.to_owned(), list })
        };
        hostlist::items(text).map(item).collect()
    }

    fn is_all(&self) -> bool {
        self.text.eq_ignore_ascii_case("ALL")
    }

    fn is_open(&self) -> bool {
        self.text.contains(['*', '?']) || self.is_all()
    }

    pub(crate) fn matches(&self, name: &str) -> bool {
        self.is_all() || self.list.as_ref().map_or(self.text == name, |list| list.contains(name))
    }

    /// `sorted` must be in order, so that only the names with the item's start are looked at.
    pub(crate) fn matches_any(&self, sorted: &[&str]) -> bool {
        let has = |name: &str| sorted.binary_search(&name).is_ok();
        let Some(list) = &self.list else {
            return has(&self.text) || (self.is_all() && !sorted.is_empty());
        };
        let start = self.text.split(SPECIAL).next().unwrap_or_default();
        let alike = &sorted[sorted.partition_point(|name| *name < start)..];
        let alike = &alike[..alike.partition_point(|name| name.starts_with(start))];
        // From whichever side has fewer names.
        match self.is_open() || list.len() > alike.len() as u64 {
            true => alike.iter().any(|name| list.contains(name)),
            false => list.names().any(|name| has(&name)),
        }
    }
}

/// A node must fit both lists, where both are given. Copies share the lists.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Selector {
    pub(crate) nodes: Option<Arc<[Item]>>,
    pub(crate) partitions: Option<Arc<[Item]>>,
}

impl Selector {
    pub(crate) fn may_name_node_set(&self) -> bool {
        let mut items = self.nodes.iter().flat_map(|items| items.iter());
        items.any(|item| !item.is_open() && !item.text.contains(['[', '.']))
    }

    pub(crate) fn matches(&self, NodeIdentity { names, record }: &NodeIdentity) -> bool {
        let is_named = |item: &Item| {
            names.iter().chain(record.iter().map(|node| &node.name)).any(|name| item.matches(name))
                || record.as_ref().is_some_and(|node| node.node_sets.contains(&item.text))
        };
        let is_member = |item: &Item| {
            record.iter().flat_map(|node| &node.partitions).any(|name| item.matches(name))
        };
        self.nodes.as_ref().is_none_or(|items| items.iter().any(is_named))
            && self.partitions.as_ref().is_none_or(|items| items.iter().any(is_member))
    }
}

impl std::fmt::Display for Selector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // A message has more to say after it.
        let text = |items: &Arc<[Item]>| {
            text::shortened(&Vec::from_iter(items.iter().map(|item| &*item.text)).join(","), 200)
        };
        match (self.nodes.as_ref().map(text), self.partitions.as_ref().map(text)) {
            (Some(nodes), Some(partitions)) => write!(f, "{nodes} in partition {partitions}"),
            (None, Some(partitions)) => write!(f, "the nodes of partition {partitions}"),
            (nodes, None) => f.write_str(&nodes.unwrap_or_default()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_item_selects() {
        let folder = tempfile::tempdir().unwrap();
        let conf = "NodeName=n[1-2] Feature=ib\nNodeName=m1\nNodeSet=fast Feature=ib\n\
                    NodeSet=slow Nodes=m1\nPartitionName=batch Nodes=fast\nPartitionName=debug Nodes=slow";
        std::fs::write(folder.path().join("slurm.conf"), conf).unwrap();
        let parsed = crate::slurm::parse_folder(folder.path(), None);
        let record = Some(parsed.node.unwrap().unwrap().0);
        let node = NodeIdentity { names: vec!["gpu012".into()], record };
        let selects = |nodes: Option<&str>, partitions: Option<&str>| {
            let [nodes, partitions] =
                [nodes, partitions].map(|list| list.map(|text| Item::parse_list(text).unwrap()));
            Selector { nodes, partitions }.matches(&node)
        };
        for nodes in
            ["gpu*", "*", "g??012", "gpu[00-01]?", "*[10-12]", "x, n1", "ALL", "all", "fast"]
        {
            assert!(selects(Some(nodes), None), "{nodes}");
        }
        for nodes in ["gpu", "gpu?", "gpu012?", "*3", "n2", "slow", "fas*", "batch", "GPU012"] {
            assert!(!selects(Some(nodes), None), "{nodes}");
        }
        let partitions = ["batch", "debug,b*", "ALL", "debug", "fast"];
        assert_eq!(
            partitions.map(|list| selects(None, Some(list))),
            [true, true, true, false, false]
        );
        assert!(selects(Some("gpu*"), Some("batch")) && !selects(Some("m1"), Some("batch")));
    }

    #[test]
    fn a_search_of_sorted_names_finds_what_a_look_at_each_would() {
        let names = ["a1", "gpu001", "gpu002", "gpu1", "gq", "n1"];
        let list = "ALL a a1 gpu gpu* gpu?? gpu[2-3] gpu[002-999] gpu[1-2] *q g?1 [1-2] n[1-9] z*";
        for item in Item::parse_list(list).unwrap().iter() {
            let expected = names.iter().any(|name| item.matches(name));
            assert_eq!(item.matches_any(&names), expected, "{}", item.text);
        }
    }
}
