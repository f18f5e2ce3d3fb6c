//! nodegate's plugins that Slurm's files name, and the Slurm that each was built for.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::plugstack;
use crate::sys::elf::Elf;
use crate::text;
use crate::worker::{Task, TaskContext};

const FEATURES_PLUGIN: &str = "node_features_nodegate.so";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Plugin {
    pub(crate) path: PathBuf,
    /// If not, it is the node_features plugin.
    pub(crate) is_spank: bool,
    /// Such as `[24, 11, 5]`, or why that is not known.
    pub(crate) built_for: Result<[u8; 3], String>,
}

/// Why a Slurm of one version refuses a plugin that was built for another, if it does.
pub(crate) fn version_misfit(
    built_for: [u8; 3],
    installed: [u8; 3],
    is_spank: bool,
) -> Option<String> {
    let compared = if is_spank { 2 } else { 3 };
    let [ours, slurms] =
        [built_for, installed].map(|[major, minor, micro]| format!("{major}.{minor:02}.{micro}"));
    (built_for[..compared] != installed[..compared])
        .then(|| format!("was built for Slurm {ours}, and this is {slurms}"))
}

#[derive(Serialize, Deserialize)]
pub(crate) struct FindPlugins {
    pub(crate) stack: PathBuf,
    /// Those of `PluginDir`.
    pub(crate) folders: Vec<PathBuf>,
    pub(crate) has_features: bool,
}

impl Task for FindPlugins {
    const NAME: &'static str = "find-plugins";
    type Output = Vec<Plugin>;

    fn run(self, _: &TaskContext<'_>) -> Vec<Plugin> {
        let spank = self.in_stack().into_iter().map(|name| (name, true));
        let names = spank.chain(self.has_features.then(|| (FEATURES_PLUGIN.into(), false)));
        let examine = |(name, is_spank): (PathBuf, bool)| {
            let mut candidates = self.folders.iter().map(|folder| folder.join(&name));
            let path = candidates.find(|path| path.exists()).unwrap_or(name);
            let built_for = match Elf::open(&path) {
                _ if !path.is_absolute() || !path.exists() => {
                    Err("it is not on this machine".to_owned())
                }
                Ok(file) => (file.and_then(|mut file| file.plugin_version()))
                    .ok_or_else(|| "it is no plugin of Slurm's".to_owned()),
                Err(error) => Err(text::cause(&error)),
            };
            Plugin { path, is_spank, built_for }
        };
        names.map(examine).collect()
    }
}

impl FindPlugins {
    fn in_stack(&self) -> Vec<PathBuf> {
        let is_ours = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.to_string_lossy().contains("nodegate"))
        };
        plugstack::plugins(&self.stack).into_iter().map(|(name, _)| name).filter(is_ours).collect()
    }
}
