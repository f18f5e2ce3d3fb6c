//! The needs that cgroup.conf and job_container.conf state.

use std::collections::HashMap;
use std::path::PathBuf;

use super::{ControlGroups, Loss, Need, Needed, Needs, absolute};
use crate::settings::value;
use crate::slurm::files::conf::{Pairs, Reader};
use crate::slurm::{HostList, SlurmVersion};

/// The last value of each key, by its name in lower case.
#[derive(Default)]
struct Values(HashMap<String, String>);

impl Values {
    fn take(&mut self, pairs: &Pairs<'_>) {
        self.0.extend(pairs.all.iter().map(|(key, value)| (key.to_lowercase(), (*value).into())));
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(&key.to_lowercase()).map(String::as_str)
    }

    /// Slurm takes a few more words for yes than we do, so all that is not a no counts.
    fn flag(&self, key: &str) -> Option<bool> {
        self.get(key).map(|text| value::boolean(text) != Ok(false))
    }
}

/// What job_container.conf states.
#[derive(Default)]
pub(super) struct Container {
    pub(super) needs: Vec<Need>,
    /// The folders in place of which a job sees empty ones.
    pub(super) private: Vec<PathBuf>,
}

impl Needs<'_> {
    /// Gives whether the file exists. One that we cannot read is only worth a warning.
    fn companion(
        &self,
        name: &str,
        reader: &mut Reader<'_>,
        mut visit: impl FnMut(&Pairs<'_>),
    ) -> Result<bool, Box<Need>> {
        let read = reader.read_optional(&self.folder.join(name), &mut |line| {
            visit(&line.pairs());
            Ok(())
        });
        read.map_err(|fault| {
            Box::new(Need::new(name, Needed::Correction(fault.message), Loss::Nothing))
        })
    }

    pub(super) fn control_groups(&self, reader: &mut Reader<'_>) -> Option<Need> {
        let mut values = Values::default();
        if let Err(unread) = self.companion("cgroup.conf", reader, |pairs| values.take(pairs)) {
            return Some(*unread);
        }
        let uses = |key| self.plugins_of(key).any(|name| name == "cgroup");
        let tracks = uses("ProctrackType") || self.setting("ProctrackType").is_none();
        let is_v2 = match values.get("CgroupPlugin") {
            None | Some("autodetect") => None,
            Some("cgroup/v1") => Some(false),
            Some("cgroup/v2") => Some(true),
            Some("disabled") if uses("TaskPlugin") => {
                let problem = "task/cgroup does not work with CgroupPlugin=disabled".to_owned();
                return Some(Need::new("TaskPlugin", Needed::Correction(problem), Loss::Slurmd));
            }
            Some(_) => return None,
        };
        let constrains = |key| uses("TaskPlugin") && values.flag(key) == Some(true);
        let controllers = [
            ("freezer", tracks),
            ("cpuset", constrains("ConstrainCores")),
            ("memory", constrains("ConstrainRAMSpace")),
            ("devices", constrains("ConstrainDevices")),
        ];
        let mounts_them = values.flag("CgroupAutomount") == Some(true);
        let controllers = controllers.into_iter().filter(|(_, is_used)| *is_used && !mounts_them);
        let ignores = ["IgnoreSystemd", "IgnoreSystemdOnFailure"].map(|key| values.flag(key));
        let groups = ControlGroups {
            is_v2,
            controllers: controllers.map(|(name, _)| name.to_owned()).collect(),
            plugin_folders: self.plugin_folders(),
            mount_point: values.get("CgroupMountpoint").unwrap_or("/sys/fs/cgroup").into(),
            slice: values.get("CgroupSlice").unwrap_or("system.slice").into(),
            needs_systemd: !ignores.contains(&Some(true)),
        };
        Some(Need::new("CgroupPlugin", Needed::ControlGroups(groups), Loss::Slurmd))
    }

    pub(super) fn job_container(&self, reader: &mut Reader<'_>) -> Container {
        const FILE: &str = "job_container.conf";
        let plugin = self.setting("NamespaceType").or(self.setting("JobContainerType"));
        let Some((node, _)) =
            self.node.filter(|_| plugin.is_some_and(|name| name.ends_with("tmpfs")))
        else {
            return Container::default();
        };
        let (mut common, mut of_node) = (Values::default(), Values::default());
        let is_named =
            |nodes: &str| HostList::parse(nodes).is_ok_and(|all| all.contains(&node.name));
        let exists = self.companion(FILE, reader, |pairs| match pairs.leading("NodeName") {
            Some(nodes) if !is_named(nodes) => {}
            _ if pairs.get("BasePath").is_some() => of_node.take(pairs),
            _ => common.take(pairs),
        });
        let only = |need| Container { needs: vec![need], private: Vec::new() };
        match exists {
            Ok(true) => {}
            Ok(false) => {
                return only(Need::new(FILE, Needed::File(self.folder.join(FILE)), Loss::Job));
            }
            Err(unread) => return only(*unread),
        }
        let Some(base) = of_node.get("BasePath").filter(|path| path.starts_with('/')) else {
            return Container::default();
        };
        let base = match base.contains('%') && self.release(SlurmVersion::expands_base_path) {
            true => self.expanded(base, &node.hostname),
            false => Some(base.into()),
        };
        let is_made = of_node.flag("AutoBasePath").or(common.flag("AutoBasePath")) == Some(true);
        let base = base
            .filter(|_| !is_made)
            .map(|path| Needed::BasePath { path, node: node.name.clone() });
        let program = |key| {
            Some((
                key,
                absolute(of_node.get(key)?).map_or_else(Needed::Correction, Needed::Program),
            ))
        };
        let all =
            [base.map(|base| ("BasePath", base)), program("InitScript"), program("CloneNSScript")];
        let needs =
            all.into_iter().flatten().map(|(key, object)| Need::new(key, object, Loss::Job));
        let private =
            of_node.get("Dirs").or(common.get("Dirs")).unwrap_or("/tmp,/dev/shm").split(',');
        let private = private.filter(|path| path.starts_with('/')).map(Into::into).collect();
        Container { needs: needs.collect(), private }
    }
}
