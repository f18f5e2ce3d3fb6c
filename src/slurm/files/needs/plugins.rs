//! The plugins that slurm.conf names, and what they need in turn.

use std::path::PathBuf;

use super::{Loss, Need, Needed, Needs};
use crate::slurm::files::cluster::Authentication;
use crate::slurm::slurmd::launch::has_any;

/// Slurm 25.11 renamed them, and takes both names.
const CONTAINERS: &[&str] = &["job_container", "namespace"];

/// The keys whose plugins slurmd or a step loads, each with what the plugins' types begin with.
const KEYS: [(&str, &[&str], Loss); 16] = [
    ("AuthType", &["auth"], Loss::Slurmd),
    ("CredType", &["cred"], Loss::Slurmd),
    ("SelectType", &["select"], Loss::Slurmd),
    ("ProctrackType", &["proctrack"], Loss::Slurmd),
    ("TaskPlugin", &["task"], Loss::Slurmd),
    ("JobAcctGatherType", &["jobacct_gather"], Loss::Slurmd),
    ("AcctGatherEnergyType", &["acct_gather_energy"], Loss::Slurmd),
    ("AcctGatherFilesystemType", &["acct_gather_filesystem"], Loss::Slurmd),
    ("AcctGatherInterconnectType", &["acct_gather_interconnect"], Loss::Slurmd),
    ("AcctGatherProfileType", &["acct_gather_profile"], Loss::Slurmd),
    ("SwitchType", &["switch"], Loss::Slurmd),
    ("PrEpPlugins", &["prep"], Loss::Slurmd),
    ("NodeFeaturesPlugins", &["node_features"], Loss::Slurmd),
    ("JobContainerType", CONTAINERS, Loss::Slurmd),
    ("NamespaceType", CONTAINERS, Loss::Slurmd),
    ("MpiDefault", &["mpi"], Loss::Job),
];

impl Needs<'_> {
    /// Their names, such as `cgroup`. Slurm passes over a whole list that has `none` in it, and
    /// takes `openmpi` for that too.
    pub(super) fn plugins_of(&self, key: &str) -> impl Iterator<Item = &str> {
        let is_none = |list: &str| has_any(list, &["none", "openmpi"]);
        let list = self.setting(key).filter(|list| !is_none(list));
        let names =
            list.unwrap_or_default().split(',').filter_map(|plugin| plugin.rsplit('/').next());
        // cred/slurm is part of auth/slurm.
        let is_part = move |name: &str| key == "CredType" && name == "slurm";
        names.filter(move |name| !name.is_empty() && !is_part(name))
    }

    /// Empty unless `PluginDir` is set.
    pub(super) fn plugin_folders(&self) -> Vec<PathBuf> {
        let listed = self.setting("PluginDir").unwrap_or_default().split(':').map(PathBuf::from);
        listed.filter(|path| path.is_absolute()).collect()
    }

    pub(super) fn plugins(&self) -> Vec<Need> {
        let folders = self.plugin_folders();
        let folder =
            |path: &PathBuf| Need::new("PluginDir", Needed::Folder(path.clone()), Loss::Slurmd);
        let mut needs: Vec<_> = folders.iter().map(folder).collect();
        needs.extend(KEYS.iter().flat_map(|(key, sorts, loss)| {
            let types = |name| sorts.iter().map(|sort| format!("{sort}/{name}")).collect();
            let plugin = |name| Needed::Plugin { types: types(name), folders: folders.clone() };
            Vec::from_iter(self.plugins_of(key).map(|name| Need::new(key, plugin(name), *loss)))
        }));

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
            |key, word| self.setting(key).is_some_and(|value| value.to_lowercase().contains(word));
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
}
