//! The copies of the config files that are in force: those of this boot, and good ones that outlast it.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Store;
use crate::config::{Copies, FileCopy};
use crate::sys::trouble::is_shortage;
use crate::text;

const OF_THIS_BOOT: &str = "state/config.json";
const LASTING: &str = "config.json";
/// The stages of a boot may each name their own.
const MAX_CONFIGS: usize = 4;

/// The files of each configuration, under the path that was asked for if that is not the default.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Configs(Vec<(Option<PathBuf>, Vec<FileCopy>)>);

impl Configs {
    fn files(&self, path: Option<&Path>) -> &[FileCopy] {
        self.0.iter().find(|(asked, _)| asked.as_deref() == path).map_or(&[], |(_, files)| files)
    }

    /// `None` if that changes nothing.
    fn with(mut self, path: Option<&Path>, files: &[FileCopy]) -> Option<Self> {
        if self.files(path) == files {
            return None;
        }
        self.0.retain(|(asked, _)| asked.as_deref() != path);
        self.0.insert(0, (path.map(Into::into), files.to_vec()));
        self.0.truncate(MAX_CONFIGS);
        Some(self)
    }
}

impl Store {
    /// `path` is the one that was asked for, if that is not the default.
    pub(crate) fn save_config(
        &self,
        path: Option<&Path>,
        files: &[FileCopy],
    ) -> Result<(), String> {
        let good = Vec::from_iter(files.iter().filter(|file| file.is_good).cloned());
        let lasting = match self.read_lasting::<Configs>(LASTING) {
            Ok(known) => known.unwrap_or_default().with(path, &good),
            Err(_) => Some(Configs::default().with(path, &good).unwrap_or_default()),
        };
        if let Some(lasting) = lasting {
            // A node may have no disk.
            let _ = self.write_lasting(LASTING, &lasting);
        }
        self.save_for_this_boot(path, files).map_err(|error| {
            format!("cannot keep a copy of the configuration: {}", text::cause(&error))
        })
    }

    fn save_for_this_boot(&self, path: Option<&Path>, files: &[FileCopy]) -> io::Result<()> {
        let Some(configs) = self.configs_of_this_boot()?.with(path, files) else {
            return Ok(());
        };
        let json = serde_json::to_vec(&(&self.boot_id, self.now(), configs))?;
        // The lock's folder is what keeps other users out.
        let written = self.in_any_folder(OF_THIS_BOOT, |path| {
            let _lock = self.disk.lock(&path.with_file_name(""), Duration::ZERO)?;
            self.disk.replace(path, &json)
        });
        written.map(drop)
    }

    fn configs_of_this_boot(&self) -> io::Result<Configs> {
        let mut found: Vec<(Option<String>, Duration, Configs)> = Vec::new();
        for (_, folder) in self.folders() {
            match self.disk.read(&folder.join(OF_THIS_BOOT)) {
                Ok(json) => found.extend(serde_json::from_slice(&json).ok()),
                Err(error) if is_shortage(&error) => return Err(error),
                Err(_) => {}
            }
        }
        found.retain(|(boot_id, ..)| *boot_id == self.boot_id);
        let latest = found.into_iter().max_by_key(|(_, written, _)| *written);
        Ok(latest.map(|(.., configs)| configs).unwrap_or_default())
    }

    /// Those of this boot, or else those of an earlier one. After an error, which is a shortage of
    /// our own, it is not known whether there are any.
    pub(crate) fn config_copies(&self, path: Option<&Path>) -> Result<Copies, String> {
        let configs = self.configs_of_this_boot().map_err(|error| {
            format!("cannot read the copy of the configuration: {}", text::cause(&error))
        })?;
        if let files @ [_, ..] = configs.files(path) {
            return Ok(Copies { files: files.to_vec(), are_of_this_boot: true, warning: None });
        }
        Ok(match self.read_lasting::<Configs>(LASTING) {
            Ok(known) => Copies {
                files: known.unwrap_or_default().files(path).to_vec(),
                ..Copies::default()
            },
            Err(warning) => Copies { warning: Some(warning), ..Copies::default() },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::lasting;
    use super::*;

    #[test]
    fn the_good_copies_of_format_1_open_whole() {
        let json = include_bytes!("../../tests/frozen/0.3/config-copies-1.json");
        let mut file: serde_json::Value = serde_json::from_slice(json).unwrap();
        let machine = serde_json::from_value(file["machine"].take()).unwrap();
        let configs: Configs = lasting::parse(json, &machine).unwrap();
        assert_eq!(configs.files(None)[0].text, "[rdma]\nports = 8\n");
        assert_eq!(serde_json::to_value(&configs).unwrap(), file["content"]);
    }
}
