//! The calls about power saving: which nodes Slurm spares, and which it hides.

use std::collections::HashSet;

use super::node::{Detail, setting};
use super::{NodeRecord, Scontrol, ScontrolError};
use crate::slurm::hostlist::{self, HostList};
use crate::slurm::{Node, ReadOutline};

impl Scontrol<'_> {
    /// Whether Slurm may leave this node on, however long it is idle. The controller is asked, since
    /// `scontrol update` changes these lists while it runs.
    pub(crate) fn is_spared(&mut self, record: &NodeRecord) -> Result<bool, ScontrolError> {
        let config = self.run("scontrol", ["show", "config"])?;
        let in_conf = self.parsed.as_ref().and_then(|parsed| parsed.record());
        let Some((Node { node_sets, partitions, .. }, _)) = in_conf else {
            return Ok(true);
        };
        Ok(is_spared(&String::from_utf8_lossy(&config), record, node_sets, partitions))
    }

    /// The wanted cloud nodes of slurm.conf that `listed` lacks. Without `PrivateData=cloud`, Slurm
    /// 22.05 shows one that is powered down only if it is asked for by name.
    pub(crate) fn show_hidden_nodes(
        &mut self,
        listed: &[NodeRecord],
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<NodeRecord>, ScontrolError> {
        let Some(slurm_conf) = self.parsed.as_ref().map(|parsed| parsed.slurm_conf.clone()) else {
            return Ok(Vec::new());
        };
        let outline = self.worker.run(&ReadOutline { slurm_conf, node: None }, self.limit);
        let outline = outline.unwrap_or_else(|no_answer| Err(format!("slurm.conf {no_answer}")));
        let mut names = outline.map_err(ScontrolError::NotMade)?.cloud_names;
        let known: HashSet<_> = listed.iter().map(|record| &record.name).collect();
        names.retain(|name| !known.contains(name) && is_wanted(name));
        self.show_each_node(&names)
    }

    /// With a request to the controller for each.
    pub(crate) fn show_each_node(
        &mut self,
        names: &[String],
    ) -> Result<Vec<NodeRecord>, ScontrolError> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let shown = match self.load_nodes(names) {
            Err(ScontrolError::NotMade(_)) => {
                names.iter().map(|name| self.show_node(name, Detail::Brief)).collect()
            }
            loaded => loaded,
        };
        Ok(shown?.into_iter().flatten().map(|(record, _)| record).collect())
    }
}

/// `config` is what `scontrol show config` prints.
fn is_spared(
    config: &str,
    record: &NodeRecord,
    node_sets: &[String],
    partitions: &[String],
) -> bool {
    let items = |key| hostlist::items(setting(config, key).unwrap_or_default());
    let has_node = |item: &str| {
        let (nodes, count) = item.split_once(':').unwrap_or((item, ""));
        let Ok(list) = HostList::parse(nodes) else {
            return true;
        };
        // `LIST:4` keeps any four of them on, and a healthy one serves better.
        let is_whole = count.parse().ok().is_none_or(|count| list.len() <= count);
        let is_set = nodes.eq_ignore_ascii_case("ALL") || node_sets.iter().any(|set| set == nodes);
        is_whole && (is_set || list.contains(&record.name))
    };
    let has_state = |item: &str| {
        record.state.split('+').any(|word| word.starts_with(&item.to_ascii_uppercase()))
    };
    setting(config, "SuspendProgram").is_none()
        || items("SuspendExcNodes").any(has_node)
        || items("SuspendExcParts").any(|item| partitions.iter().any(|name| name == item))
        || items("SuspendExcStates").any(has_state)
}

#[cfg(any(test, fuzzing))]
pub(super) fn fuzz(text: &str) {
    let record = NodeRecord::parse(b"NodeName=n1\n   State=IDLE+CLOUD", None).expect("it is one");
    is_spared(text, &record, &["rack".into()], &["main".into()]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_exclusion_spares_a_node() {
        let record = NodeRecord::sample("IDLE+CLOUD+DRAIN", "", 0);
        let spares = |line: &str| {
            let config = format!("SuspendProgram  = /bin/off\nSuspendExc{line}\n");
            is_spared(&config, &record, &["rack".into()], &["main".into()])
        };
        let nodes = ["a,n[1,3]", "rack", "n[1-2]:2", "a[1-4]:2,n1"].map(|l| format!("Nodes = {l}"));
        for line in nodes.iter().map(String::as_str).chain(["Parts = a,main", "States = drain"]) {
            assert!(spares(line), "{line}");
        }
        for line in ["Nodes = (null)", "Nodes = n[2-3]", "Nodes = n[1-9]:2", "States = DOWN"] {
            assert!(!spares(line), "{line}");
        }
        assert!(is_spared("SuspendProgram = (null)\n", &record, &[], &[]));
    }
}
