//! What slurm.conf and its companions say that slurmd needs, to start and to run a first job.

mod companions;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::cluster::{Authentication, Cluster};
use super::conf::Reader;
use super::gres::Gres;
use super::node::Node;
use crate::slurm::slurmd::version::{GetVersion, SlurmVersion};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Need {
    /// The setting that states it.
    pub(crate) key: String,
    pub(crate) object: Needed,
    pub(crate) loss: Loss,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Needed {
    /// A name or a number.
    User(String),
    File(PathBuf),
    Folder(PathBuf),
    /// A folder with room, which slurmd makes if its parent exists.
    Spool(PathBuf),
    Filesystem {
        path: PathBuf,
        size_mib: u64,
    },
    Program(PathBuf),
    /// A pattern that must match, and only programs.
    Programs(PathBuf),
    /// The plugins that a plugstack.conf requires, and the folders of `PluginDir`.
    Plugins {
        stack: PathBuf,
        folders: Vec<PathBuf>,
    },
    ControlGroups(ControlGroups),
    /// slurm.jwks or slurm.key, in any of these folders.
    Key(Vec<PathBuf>),
    /// NVIDIA's driver, before slurmd starts. `is_nvidia` if gres.conf says whose the GPUs are.
    ImexDriver {
        is_nvidia: bool,
    },
    /// A setting that cannot work, or cannot be read, and why.
    Correction(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ControlGroups {
    /// Whether slurmd chooses between cgroup/v1 and cgroup/v2. If not, it is cgroup/v2.
    pub(crate) is_detected: bool,
    pub(crate) mount_point: PathBuf,
    pub(crate) slice: String,
    pub(crate) needs_systemd: bool,
}

/// What stock Slurm loses while a need is not met.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Loss {
    Slurmd,
    Registration,
    /// The node is drained for good, by its first job.
    Node,
    Job,
    Nothing,
}

impl Need {
    pub(crate) fn new(key: &str, object: Needed, loss: Loss) -> Self {
        Self { key: key.to_owned(), object, loss }
    }
}

/// All that the needs depend on.
pub(super) struct Needs<'a> {
    pub(super) cluster: &'a Cluster,
    /// `None` while the node's record is not known.
    pub(super) node: Option<&'a (Node, Gres)>,
    pub(super) hostname: &'a str,
    /// slurm.conf's.
    pub(super) folder: &'a Path,
    pub(super) version: GetVersion<'a>,
}

impl Needs<'_> {
    pub(super) fn read(&self, reader: &mut Reader<'_>) -> Vec<Need> {
        let mut needs = self.users();
        needs.extend(self.folders());
        needs.extend(self.plugins());
        needs.extend(self.control_groups(reader));
        needs.extend(self.programs());
        needs.extend(self.job_container(reader));
        needs
    }

    fn setting(&self, key: &str) -> Option<&str> {
        self.cluster.scalar(key).filter(|value| !value.is_empty())
    }

    /// A release that is not known is taken for the newest, which accepts the most.
    fn release(&self, can: fn(SlurmVersion) -> bool) -> bool {
        (self.version)().is_none_or(can)
    }

    fn users(&self) -> Vec<Need> {
        let user =
            |key| Some(Need::new(key, Needed::User(self.setting(key)?.into()), Loss::Slurmd));
        ["SlurmUser", "SlurmdUser"].into_iter().filter_map(user).collect()
    }

    /// slurmd fills in the first `%h` and the first `%n`. `None` for a path that we cannot know.
    fn expanded(&self, path: &str, host: &str) -> Option<PathBuf> {
        let path = path.replacen("%h", host, 1);
        let path = match self.node {
            Some((node, _)) => path.replacen("%n", &node.name, 1),
            None if path.contains("%n") => return None,
            None => path,
        };
        Some(PathBuf::from(path)).filter(|path| path.is_absolute())
    }

    fn folders(&self) -> impl Iterator<Item = Need> {
        let host = self.hostname.split('.').next().unwrap_or_default();
        let path = |key, default| self.expanded(self.setting(key).unwrap_or(default), host);
        let spool = path("SlurmdSpoolDir", "/var/spool/slurmd")
            .map(|path| Need::new("SlurmdSpoolDir", Needed::Spool(path), Loss::Slurmd));
        let log = path("SlurmdLogFile", "").and_then(|file| Some(file.parent()?.to_owned()));
        let log = log.map(|path| Need::new("SlurmdLogFile", Needed::Folder(path), Loss::Nothing));
        let hardware = self.node.and_then(|(node, _)| node.hardware).filter(|own| !own.is_trusted);
        let size = hardware.map(|own| own.tmp_disk_mib).filter(|size| *size > 0);
        let tmp = path("TmpFS", "/tmp").zip(size).map(|(path, size_mib)| {
            Need::new("TmpDisk", Needed::Filesystem { path, size_mib }, Loss::Registration)
        });
        [spool, log, tmp].into_iter().flatten()
    }

    fn plugins(&self) -> Vec<Need> {
        let listed = self.setting("PluginDir").unwrap_or_default().split(':').map(PathBuf::from);
        let folders: Vec<_> = listed.filter(|path| path.is_absolute()).collect();
        let folder =
            |path: &PathBuf| Need::new("PluginDir", Needed::Folder(path.clone()), Loss::Slurmd);
        let mut needs: Vec<_> = folders.iter().map(folder).collect();

        let named = self.setting("PlugStackConfig");
        let stack = self.folder.join(named.unwrap_or("plugstack.conf"));
        // Without the file, slurmd loads no plugin and says nothing.
        needs.extend(
            named.map(|_| Need::new("PlugStackConfig", Needed::File(stack.clone()), Loss::Nothing)),
        );
        needs.push(Need::new("plugstack.conf", Needed::Plugins { stack, folders }, Loss::Slurmd));

        if self.cluster.authentication() == Authentication::Slurm {
            needs.push(Need::new("AuthType", Needed::Key(vec![self.folder.into()]), Loss::Slurmd));
        }
        let has =
            |key, word| self.setting(key).is_some_and(|own| own.to_lowercase().contains(word));
        // The setting is the whole cluster's, and does no harm on a node without GPUs.
        if let Some((_, gres)) = self.node.filter(|(_, gres)| !gres.gpus.wanted.is_empty())
            && has("SwitchType", "nvidia_imex")
            && !has("SwitchParameters", "imex_dev_major=")
        {
            let driver = Needed::ImexDriver { is_nvidia: gres.gpus.are_nvidias() };
            needs.push(Need::new("SwitchType", driver, Loss::Job));
        }
        needs
    }

    fn programs(&self) -> Vec<Need> {
        let mut needs = Vec::new();
        if self.setting("PrEpPlugins").is_none_or(|plugins| plugins.contains("script")) {
            for (key, all) in [("Prolog", &self.cluster.prologs), ("Epilog", &self.cluster.epilogs)]
            {
                let runs_all = all.len() < 2 || self.release(SlurmVersion::runs_several_prologs);
                let used = &all[if runs_all { 0 } else { all.len() - 1 }..];
                needs.extend(used.iter().filter(|path| !path.is_empty()).map(|path| {
                    let located = self.located(path, SlurmVersion::finds_prologs_beside_conf);
                    Need::new(
                        key,
                        located.map_or_else(Needed::Correction, Needed::Programs),
                        Loss::Node,
                    )
                }));
            }
        }
        let others = [
            ("TaskProlog", Loss::Job),
            ("TaskEpilog", Loss::Nothing),
            ("HealthCheckProgram", Loss::Nothing),
            ("UnkillableStepProgram", Loss::Nothing),
        ];
        for (key, loss) in others {
            let Some(path) = self.setting(key) else { continue };
            let located = match key.starts_with("Task") {
                true => self.located(path, SlurmVersion::finds_task_prologs_beside_conf),
                false => absolute(path),
            };
            needs.push(Need::new(
                key,
                located.map_or_else(Needed::Correction, Needed::Program),
                loss,
            ));
        }
        needs
    }

    fn located(
        &self,
        path: &str,
        looks_beside: fn(SlurmVersion) -> bool,
    ) -> Result<PathBuf, String> {
        absolute(path).or_else(|refusal| match self.release(looks_beside) {
            true => Ok(self.folder.join(path)),
            false => Err(refusal),
        })
    }
}

fn absolute(path: &str) -> Result<PathBuf, String> {
    match path.starts_with('/') {
        true => Ok(path.into()),
        false => Err(format!("{path} must be an absolute path in this release of Slurm")),
    }
}

#[cfg(test)]
mod tests;
