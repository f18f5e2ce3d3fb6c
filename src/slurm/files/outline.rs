//! slurm.conf as `nodegate validate` needs it: all of the cluster, from no node's point of view.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::cluster::{Cluster, ServiceRules};
use super::conf::Reader;
use super::node::Node;
use crate::slurm::HostList;
use crate::slurm::hostlist::MAX_TOTAL_BYTES;
use crate::worker::{Task, TaskContext};

/// Far above any cluster.
const MAX_NAMES: usize = 1 << 21;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Outline {
    /// Every `NodeName` and `NodeHostname`.
    pub(crate) names: Vec<String>,
    /// Every `NodeName` with `State=CLOUD`.
    pub(crate) cloud_names: Vec<String>,
    /// Those that have a node.
    pub(crate) node_sets: Vec<String>,
    /// Those that have a node.
    pub(crate) partitions: Vec<String>,
    pub(crate) allows_dynamic_nodes: bool,
    /// The one that was asked for.
    pub(crate) node: Option<Node>,
    pub(crate) plug_stack: PathBuf,
    pub(crate) plugin_folders: Vec<PathBuf>,
    /// For that node, or else for one in no partition.
    pub(crate) rules: ServiceRules,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ReadOutline {
    pub(crate) slurm_conf: PathBuf,
    pub(crate) node: Option<String>,
}

impl Task for ReadOutline {
    const NAME: &'static str = "read-outline";
    type Output = Result<Outline, String>;

    fn run(self, _: &TaskContext<'_>) -> Self::Output {
        let mut cluster = Cluster::default();
        let mut reader = Reader::beside(&self.slurm_conf, &|| None);
        reader
            .read(&self.slurm_conf, &mut |line| cluster.take(line))
            .map_err(|fault| fault.message)?;
        let lists: Vec<_> = cluster.lists_of_names().collect();
        let mut bytes = 0;
        let names = lists.iter().flat_map(HostList::names).take(MAX_NAMES).take_while(|name| {
            bytes += name.len() as u64;
            bytes <= MAX_TOTAL_BYTES
        });
        let names = names.collect();
        let cloud_lists = cluster.lists_of_cloud_nodes();
        // Slurm refuses a list with a name that has no record.
        let groups =
            cluster.groups.of(|list| list.len() > 0, |feature| cluster.has_feature(feature));
        let folders = cluster.scalar("PluginDir").into_iter().flat_map(|list| list.split(':'));
        let stack = cluster.scalar("PlugStackConfig").unwrap_or("plugstack.conf");
        let node =
            self.node.and_then(|name| cluster.node_named(&name).or(cluster.node_on_host(&name)));
        Ok(Outline {
            names,
            cloud_names: cloud_lists.iter().flat_map(HostList::names).take(MAX_NAMES).collect(),
            partitions: groups.partitions.iter().map(|partition| partition.name.clone()).collect(),
            node_sets: groups.node_sets,
            allows_dynamic_nodes: cluster.allows_dynamic_nodes(),
            rules: cluster.service_rules(node.as_ref()),
            node,
            plug_stack: self.slurm_conf.with_file_name("").join(stack),
            plugin_folders: folders.map(Into::into).collect(),
        })
    }
}
