//! What slurm.conf and its companions say that slurmd needs, to start and to run a first job.

mod companions;
mod plugins;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::cluster::Cluster;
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
    /// One that slurmd has made at its start, and that jobs use.
    MadeFolder(PathBuf),
    /// A place from which jobs run programs, and the folders that each job has its own of.
    SeenByJobs {
        path: PathBuf,
        private: Vec<PathBuf>,
    },
    /// A folder, and in some builds the one in it that has the node's name.
    BasePath {
        path: PathBuf,
        node: String,
    },
    Filesystem {
        path: PathBuf,
        size_mib: u64,
    },
    Program(PathBuf),
    /// The same, but the Prolog may be what makes it.
    ProgramAfterProlog(PathBuf),
    /// A pattern that must match, and only programs. They run with no `PATH`.
    Programs(PathBuf),
    /// The plugins that a plugstack.conf requires, and the folders of `PluginDir`.
    Plugins {
        stack: PathBuf,
        folders: Vec<PathBuf>,
    },
    /// One of Slurm's own sort, by any of these types, such as `task/cgroup`.
    Plugin {
        types: Vec<String>,
        folders: Vec<PathBuf>,
    },
    ControlGroups(ControlGroups),
    /// An address or a name, by which other machines call this one.
    Address(String),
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
    /// `None` if slurmd chooses between cgroup/v1 and cgroup/v2.
    pub(crate) is_v2: Option<bool>,
    /// Those that must be mounted under cgroup/v1.
    pub(crate) controllers: Vec<String>,
    pub(crate) plugin_folders: Vec<PathBuf>,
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
        let container = self.job_container(reader);
        needs.extend(self.folders(&container.private));
        needs.extend(self.plugins());
        needs.extend(self.control_groups(reader));
        needs.extend(self.programs(&container.private));
        needs.extend(container.needs);
        needs.extend(self.address());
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

    fn path(&self, key: &str, default: &str) -> Option<PathBuf> {
        let host = self.hostname.split('.').next().unwrap_or_default();
        self.expanded(self.setting(key).unwrap_or(default), host)
    }

    pub(super) fn log_file(&self) -> Option<PathBuf> {
        self.path("SlurmdLogFile", "")
    }

    fn folders(&self, private: &[PathBuf]) -> impl Iterator<Item = Need> + use<> {
        let spool = self.path("SlurmdSpoolDir", "/var/spool/slurmd");
        // Where the node's name is still to be chosen, the folder above it tells as much.
        let above = || {
            let (start, _) = self.setting("SlurmdSpoolDir")?.split_once('%')?;
            Some(PathBuf::from(start.rsplit_once('/')?.0)).filter(|path| path.is_absolute())
        };
        let scripts = spool.clone().or_else(above).map(|path| {
            Need::new(
                "SlurmdSpoolDir",
                Needed::SeenByJobs { path, private: private.into() },
                Loss::Job,
            )
        });
        let spool =
            spool.map(|path| Need::new("SlurmdSpoolDir", Needed::Spool(path), Loss::Slurmd));
        let log = self.log_file().and_then(|file| Some(file.parent()?.to_owned()));
        let log = log.map(|path| Need::new("SlurmdLogFile", Needed::Folder(path), Loss::Nothing));
        let hardware =
            self.node.and_then(|(node, _)| node.hardware).filter(|stated| !stated.is_trusted);
        let size = hardware.map(|stated| stated.tmp_disk_mib).filter(|size| *size > 0);
        let tmp = self.path("TmpFS", "/tmp").zip(size).map(|(path, size_mib)| {
            Need::new("TmpDisk", Needed::Filesystem { path, size_mib }, Loss::Registration)
        });
        [spool, scripts, log, tmp].into_iter().flatten()
    }

    /// The controller learns the address of a cloud node, and may alone know a plain host name.
    fn address(&self) -> Option<Need> {
        let (node, _) = self.node.filter(|(node, _)| !node.is_cloud)?;
        let address =
            self.cluster.address_of(&node.name).filter(|address| *address != node.hostname)?;
        Some(Need::new("NodeAddr", Needed::Address(address), Loss::Job))
    }

    fn programs(&self, private: &[PathBuf]) -> Vec<Need> {
        let mut needs = Vec::new();
        if self.cluster.runs_prologs() {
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
        let has_prolog = needs.iter().any(|need| need.key == "Prolog");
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
            let is_for_jobs = key == "TaskProlog";
            let hidden = located.clone().ok().filter(|_| is_for_jobs && !private.is_empty());
            let hidden = hidden.map(|path| Needed::SeenByJobs { path, private: private.into() });
            let program = if is_for_jobs && has_prolog {
                Needed::ProgramAfterProlog
            } else {
                Needed::Program
            };
            let objects =
                [located.map_or_else(Needed::Correction, program)].into_iter().chain(hidden);
            needs.extend(objects.map(|object| Need::new(key, object, loss)));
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
