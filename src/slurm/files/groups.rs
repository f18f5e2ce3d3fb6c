//! slurm.conf's NodeSets and partitions.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use super::conf::Pairs;
use crate::slurm::HostList;

#[derive(Debug, Default)]
pub(super) struct Groups {
    defaults: Partition,
    partitions: Vec<Partition>,
    node_sets: BTreeMap<String, NodeSet>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Partition {
    pub(super) name: String,
    nodes: Option<Rc<str>>,
    pub(super) resume_timeout: Option<Rc<str>>,
    pub(super) suspend_time: Option<Rc<str>>,
}

#[derive(Debug)]
struct NodeSet {
    nodes: String,
    feature: Option<String>,
}

/// The NodeSets and the partitions that some node is in.
pub(super) struct Membership<'a> {
    pub(super) node_sets: Vec<String>,
    pub(super) partitions: Vec<&'a Partition>,
}

impl Groups {
    pub(super) fn take(&mut self, pairs: &Pairs<'_>) {
        if let Some(name) = pairs.leading("NodeSet") {
            let [nodes, feature] = ["Nodes", "Feature"].map(|key| pairs.get(key).map(String::from));
            self.node_sets
                .insert(name.into(), NodeSet { nodes: nodes.unwrap_or_default(), feature });
        } else if let Some(name) = pairs.leading("PartitionName") {
            let Partition { nodes, resume_timeout, .. } = self.defaults.clone();
            let partition = Partition {
                name: name.to_owned(),
                nodes: pairs.get("Nodes").map(Into::into).or(nodes),
                resume_timeout: pairs.get("ResumeTimeout").map(Into::into).or(resume_timeout),
                // Slurm takes none from the defaults.
                suspend_time: pairs.get("SuspendTime").map(Into::into),
            };
            match name.eq_ignore_ascii_case("DEFAULT") {
                true => self.defaults = partition,
                false => self.partitions.push(partition),
            }
        }
    }

    /// For the node that is in those lists and has those features.
    pub(super) fn of(
        &self,
        is_in: impl Fn(&HostList) -> bool,
        has_feature: impl Fn(&str) -> bool,
    ) -> Membership<'_> {
        let is_listed = |nodes: &str| {
            nodes.eq_ignore_ascii_case("ALL")
                || HostList::parse(nodes).is_ok_and(|list| is_in(&list))
        };
        let is_member = |set: &NodeSet| {
            is_listed(&set.nodes) || set.feature.as_deref().is_some_and(&has_feature)
        };
        let sets = self.node_sets.iter().filter(|(_, set)| is_member(set));
        let node_sets: Vec<_> = sets.map(|(name, _)| name.clone()).collect();
        let own_sets: HashSet<_> = node_sets.iter().map(String::as_str).collect();
        // Many partitions may share one long default list.
        let mut known = HashMap::new();
        let mut has_node = |nodes: &Rc<str>| {
            let is_in_set = || nodes.split(',').any(|item| own_sets.contains(item));
            *known.entry(Rc::as_ptr(nodes)).or_insert_with(|| is_listed(nodes) || is_in_set())
        };
        let partitions = self
            .partitions
            .iter()
            .filter(|partition| partition.nodes.as_ref().is_some_and(&mut has_node));
        Membership { partitions: partitions.collect(), node_sets }
    }

    pub(super) fn partitions(&self) -> &[Partition] {
        &self.partitions
    }
}
