//! The text of the files that are in force, kept for when they break.

use serde::{Deserialize, Serialize};

use super::Source;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileCopy {
    pub(crate) name: String,
    pub(crate) text: String,
    /// Why root must not run a program that the file names.
    pub(crate) distrust: Option<String>,
    /// False for a broken file that had no good copy, of which only a part is in force.
    pub(crate) is_good: bool,
}

/// In the order in which the files apply.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Copies {
    pub(crate) files: Vec<FileCopy>,
    /// Those of an earlier boot stand in for no file that is gone.
    pub(crate) are_of_this_boot: bool,
    /// Why those of an earlier boot were passed over.
    pub(crate) warning: Option<String>,
}

impl FileCopy {
    /// What is not UTF-8 becomes a NUL, which TOML takes nowhere.
    pub(super) fn of(source: &Source, is_good: bool) -> Self {
        let parts = source.bytes.utf8_chunks();
        let parts = parts
            .flat_map(|chunk| [chunk.valid(), if chunk.invalid().is_empty() { "" } else { "\0" }]);
        let (name, distrust) = (source.name.clone(), source.distrust.clone());
        Self { name, text: parts.collect(), distrust, is_good }
    }

    pub(crate) fn to_source(&self) -> Source {
        Source { distrust: self.distrust.clone(), ..Source::new(&self.name, self.text.as_str()) }
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.text.trim_start_matches('\u{feff}').trim_ascii().is_empty()
    }

    pub(super) fn reads_as(&self, other: &Self) -> bool {
        self.text == other.text && self.distrust == other.distrust
    }
}
