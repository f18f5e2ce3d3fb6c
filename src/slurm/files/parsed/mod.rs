//! One reading of Slurm's files, from this node's point of view. It runs in the worker, since the
//! files may be on a mount that never answers.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::cluster::{Authentication, Cluster, ServiceRules};
use super::conf::{Reader, Stamp};
use super::gres::{self, Gres};
use super::hooks::HookRules;
use super::layout;
use super::needs::{Need, Needed, Needs};
use super::node::Node;
use crate::net::Endpoint;
use crate::report::Fault;
use crate::slurm::slurmd::launch::Program;
use crate::slurm::slurmd::options::Dynamic;
use crate::slurm::slurmd::version::{AskVersion, GetVersion};
use crate::worker::{Task, TaskContext};
use crate::{sys, text};

/// All that a reading depends on, besides the files.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ConfQuery {
    pub(super) slurm_conf: PathBuf,
    pub(super) gres_conf: PathBuf,
    pub(super) node_name: Option<String>,
    pub(super) dynamic: Option<Dynamic>,
    pub(super) hostname: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ParsedConf {
    pub(crate) slurm_conf: PathBuf,
    pub(crate) stamps: Vec<Stamp>,
    /// Of the files that only `needs` come from. A change to those does not unsettle the GRES.
    pub(super) companion_stamps: Vec<Stamp>,
    pub(crate) needs: Vec<Need>,
    /// `None` if slurm.conf cannot be read.
    pub(super) hook_rules: Option<HookRules>,
    pub(crate) log_file: Option<PathBuf>,
    pub(crate) controllers: Result<Vec<Endpoint>, Fault>,
    /// `None` if slurm.conf cannot be read.
    pub(crate) authentication: Option<Authentication>,
    pub(crate) cluster_name: Option<String>,
    pub(crate) has_tls: bool,
    /// `None` if slurm.conf cannot be read.
    pub(crate) service: Option<ServiceRules>,
    /// `None` for `slurmd -F`, until the record that the controller has chosen is known.
    pub(crate) node: Result<Option<(Node, Gres)>, Fault>,
}

impl ParsedConf {
    /// This node's, if the files could be read and have one.
    pub(crate) fn record(&self) -> Option<&(Node, Gres)> {
        self.node.as_ref().ok()?.as_ref()
    }

    pub(crate) fn spool_folder(&self) -> Option<&Path> {
        self.needs.iter().find_map(|need| match &need.object {
            Needed::Spool(path) => Some(&**path),
            _ => None,
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ParseConf {
    pub(super) query: ConfQuery,
    /// The program, in case the answer depends on its release.
    pub(super) slurmd: Option<Program>,
    /// The files of the last answer to the same question.
    pub(super) known: Option<Vec<Stamp>>,
}

impl Task for ParseConf {
    const NAME: &'static str = "parse-conf";
    /// `None` if the last answer stands.
    type Output = Option<ParsedConf>;

    fn subject(&self) -> Option<String> {
        Some(format!("{:?} {:?}", self.query.slurm_conf, self.query.gres_conf))
    }

    fn run(self, context: &TaskContext<'_>) -> Option<ParsedConf> {
        let stands = self.known.is_some_and(|known| known.iter().all(Stamp::still_holds));
        let version = LazyCell::new(|| AskVersion { program: self.slurmd? }.run(context));
        (!stands).then(|| self.query.answer(sys::pci::SYSFS.as_ref(), &|| *version))
    }
}

impl ConfQuery {
    pub(super) fn answer(&self, sysfs: &Path, version: GetVersion<'_>) -> ParsedConf {
        let mut reader = Reader::beside(&self.slurm_conf, version);
        let cluster = self.read_cluster(&mut reader);
        let controllers = cluster.as_ref().map(Cluster::controllers).map_err(Fault::clone);
        let authentication = cluster.as_ref().ok().map(Cluster::authentication);
        let node = cluster.as_ref().map_err(Fault::clone).and_then(|cluster| {
            Ok(self.identify(cluster)?.map(|mut node| {
                if let Some(stated) = node.hardware.as_mut().filter(|_| !node.gres.is_empty()) {
                    stated.real_cores_per_socket =
                        layout::real_cores_per_socket(stated, cluster, sysfs);
                }
                let types = &cluster.gres_types;
                let gres = gres::read(&mut reader, &self.gres_conf, &node, types, version);
                (node, gres)
            }))
        });
        let found = node.as_ref().ok().and_then(Option::as_ref);
        let this_node = found.map(|(node, _)| node);
        let mut companions = Reader::beside(&self.slurm_conf, version);
        let (hostname, folder) = (&self.hostname, &self.slurm_conf.with_file_name(""));
        let needs = (cluster.as_ref().ok()).map(|cluster| Needs {
            cluster,
            node: found,
            hostname,
            folder,
            version,
        });
        ParsedConf {
            log_file: needs.as_ref().and_then(Needs::log_file),
            needs: needs.map(|needs| needs.read(&mut companions)).unwrap_or_default(),
            companion_stamps: companions.stamps,
            hook_rules: cluster.as_ref().ok().map(HookRules::of),
            cluster_name: cluster.as_ref().ok().and_then(Cluster::name),
            has_tls: cluster.as_ref().is_ok_and(Cluster::has_tls),
            service: cluster.ok().map(|cluster| cluster.service_rules(this_node)),
            slurm_conf: self.slurm_conf.clone(),
            stamps: reader.stamps,
            controllers,
            authentication,
            node,
        }
    }

    fn read_cluster(&self, reader: &mut Reader<'_>) -> Result<Cluster, Fault> {
        let mut cluster = Cluster::default();
        reader.read(&self.slurm_conf, &mut |line| cluster.take(line))?;
        match cluster.has_lines {
            true => Ok(cluster),
            false => Err(Fault::waiting(format!("{} is empty", self.slurm_conf.display()))),
        }
    }

    /// Finds the node's record in slurmd's order.
    fn identify(&self, cluster: &Cluster) -> Result<Option<Node>, Fault> {
        let (full, conf) = (&self.hostname, self.slurm_conf.display());
        match (&self.dynamic, &self.node_name) {
            (Some(Dynamic::Future), name) => Ok(name.as_ref().and_then(|n| cluster.node_named(n))),
            (Some(Dynamic::Described(keys)), name) => {
                Ok(Some(cluster.dynamic_node(name.as_ref().unwrap_or(full).clone(), keys)))
            }
            (None, Some(name)) => cluster
                .node_named(name)
                .map(Some)
                .ok_or_else(|| Fault::waiting(format!("{conf} has no node named {name}"))),
            (None, None) => {
                let short = full.split('.').next().unwrap_or(full);
                let by_alias =
                    || sys::host_aliases(full).iter().find_map(|a| cluster.node_on_host(a));
                let node = cluster.node_on_host(short).or_else(|| cluster.node_on_host(full));
                let node = node.or_else(by_alias).or_else(|| cluster.node_on_host("localhost"));
                node.map(Some).ok_or_else(|| {
                    let hosts = text::abridged(cluster.sample_hosts(), ", ");
                    let known = if hosts.is_empty() { "no nodes" } else { "hosts such as " };
                    Fault::waiting(format!(
                        "the host name {full} matches no node in {conf}, which has {known}{hosts}"
                    ))
                })
            }
        }
    }
}

#[cfg(test)]
mod tests;

/// For the node n1, so that no host name is looked up. The folder has its sysfs too.
#[cfg(any(test, fuzzing))]
pub(crate) fn parse_folder(
    folder: &Path,
    version: Option<crate::slurm::SlurmVersion>,
) -> ParsedConf {
    let query = ConfQuery {
        slurm_conf: folder.join("slurm.conf"),
        gres_conf: folder.join("gres.conf"),
        node_name: Some("n1".to_owned()),
        dynamic: None,
        hostname: "host.example".to_owned(),
    };
    query.answer(&folder.join("sys"), &|| version)
}
