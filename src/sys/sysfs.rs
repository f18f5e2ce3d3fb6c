//! Small files and folders, as sysfs has them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::trouble::note_shortage;

/// Names and paths in a folder, with `mlx5_2` before `mlx5_10`. A missing folder is empty.
pub(crate) fn entries(folder: &Path) -> Vec<(String, PathBuf)> {
    let listed = fs::read_dir(folder).inspect_err(note_shortage).into_iter().flatten().flatten();
    let named =
        listed.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()));
    let mut entries: Vec<_> = named.collect();
    entries.sort_by(|(a, _), (b, _)| (a.len(), a).cmp(&(b.len(), b)));
    entries
}

/// In two reads. `fs::read` asks for a size that such a file does not know, and then begins with 32 bytes.
pub(crate) fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    let read = File::open(path).and_then(|file| file.take(u64::MAX).read_to_end(&mut bytes));
    read.map(|_| bytes).inspect_err(note_shortage)
}

/// `None` if the file is empty, or cannot be read.
pub(crate) fn read(path: &Path) -> Option<String> {
    let text = String::from_utf8(read_bytes(path).ok()?).ok()?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// A number such as `0x10de`.
pub(crate) fn hexadecimal(path: &Path) -> Option<u32> {
    u32::from_str_radix(read(path)?.strip_prefix("0x")?, 16).ok()
}

/// A list of CPUs or NUMA nodes, such as `0-3,8`. It is empty if it cannot be read.
pub(crate) fn numbers(path: &Path) -> BTreeSet<u16> {
    numbers_in(&read(path).unwrap_or_default()).collect()
}

pub(super) fn numbers_in(list: &str) -> impl Iterator<Item = u16> {
    let range = |text: &str| {
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        Some(low.parse::<u16>().ok()?..=high.parse().ok()?)
    };
    list.split(',').filter_map(range).flatten()
}

/// A folder that stands in for `/`.
#[cfg(test)]
pub(crate) struct Tree(tempfile::TempDir);

#[cfg(test)]
impl Tree {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    fn with_parents(&self, path: &str) -> PathBuf {
        let path = self.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub(crate) fn write(&self, path: &str, content: &str) {
        fs::write(self.with_parents(path), format!("{content}\n")).unwrap();
    }

    /// Makes the folder `target` too.
    pub(crate) fn link(&self, path: &str, target: &str) {
        fs::create_dir_all(self.path().join(target)).unwrap();
        std::os::unix::fs::symlink(self.path().join(target), self.with_parents(path)).unwrap();
    }
}
