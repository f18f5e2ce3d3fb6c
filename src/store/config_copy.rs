//! The copy of the last good configuration.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Store;
use crate::config::{self, Source, Sources};
use crate::text;

const CONFIG: &str = "state/config.json";

impl Store {
    /// Keeps a copy of a good configuration. `file` is the one that was asked for, if that is not the
    /// default.
    pub(crate) fn save_config(
        &self,
        file: Option<&Path>,
        sources: &[Source],
    ) -> Result<(), String> {
        if sources.is_empty() || self.saved_config(file).is_some_and(|saved| saved == sources) {
            return Ok(());
        }
        let json = serde_json::to_vec(&(&self.boot_id, self.now(), file, sources));
        let json = json.map_err(|error| error.to_string())?;
        // The lock's folder is what keeps other users out.
        let written = self.in_any_folder(CONFIG, |path| {
            let _lock = self.disk.lock(&path.with_file_name(""), Duration::ZERO)?;
            self.disk.replace(path, &json)
        });
        written.map(drop).map_err(|error| {
            format!("cannot keep a copy of the configuration: {}", text::cause(&error))
        })
    }

    pub(crate) fn saved_config(&self, file: Option<&Path>) -> Option<Vec<Source>> {
        type Copy = (Option<String>, Duration, Option<PathBuf>, Vec<Source>);
        let read = |(_, folder): (usize, &Path)| {
            serde_json::from_slice::<Copy>(&self.disk.read(&folder.join(CONFIG)).ok()?).ok()
        };
        let copies = self.folders().filter_map(read).filter(|copy| copy.0 == self.boot_id);
        let (.., saved_for, sources) = copies.max_by_key(|copy| copy.1)?;
        (saved_for.as_deref() == file).then_some(sources)
    }

    /// The last good files, if those that were `read` are lost while a check fails.
    pub(crate) fn kept_config(&self, file: Option<&Path>, read: &[Source]) -> Option<Sources> {
        let mut entries = self.state.ledger.entries.iter();
        entries.find(|entry| entry.check.required && entry.is_failing())?;
        let files = self.saved_config(file)?;
        let problem = config::loss(&files, read)?;
        let warnings = vec![format!("{problem}; the last good configuration stays in force")];
        Some(Sources { files, warnings })
    }
}
