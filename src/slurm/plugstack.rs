//! The lines of plugstack.conf.

use std::path::{Path, PathBuf};

use crate::sys;

/// The plugin that checks the node at each job. It holds no slurmd.
pub(crate) const JOB_PLUGIN: &str = "spank_nodegate_job.so";

/// Also ends a file that includes itself.
pub(crate) const MAX_FILES: usize = 256;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Entry<'a> {
    Required(&'a str),
    Optional(&'a str),
    Include(&'a str),
}

/// Unlike slurm.conf, the file knows no quotes, escapes or other case.
pub(crate) fn entry(line: &str) -> Option<Entry<'_>> {
    let mut words = line.split('#').next()?.split([' ', '\t']).filter(|word| !word.is_empty());
    match words.next()? {
        "required" => words.next().map(Entry::Required),
        "optional" => words.next().map(Entry::Optional),
        "include" => words.next().map(Entry::Include),
        _ => None,
    }
}

/// The plugins of a file and of those that it includes, and whether each is required. It can hang.
pub(super) fn plugins(stack: &Path) -> Vec<(PathBuf, bool)> {
    let (mut unread, mut plugins) = (vec![stack.to_owned()], Vec::new());
    for _ in 0..MAX_FILES {
        let Some(file) = unread.pop() else { break };
        let bytes = sys::read_bounded(&file, 1).unwrap_or_default();
        for entry in String::from_utf8_lossy(&bytes).split('\n').filter_map(entry) {
            match entry {
                Entry::Include(pattern) => {
                    unread.extend(sys::glob::glob(&file.with_file_name("").join(pattern)))
                }
                Entry::Required(name) => plugins.push((name.into(), true)),
                Entry::Optional(name) => plugins.push((name.into(), false)),
            }
        }
    }
    plugins
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_as_slurm_reads_them() {
        assert_eq!(entry(" required\t/a.so x=1 # why"), Some(Entry::Required("/a.so")));
        assert_eq!(entry("optional a.so"), Some(Entry::Optional("a.so")));
        assert_eq!(entry("include d/*#x"), Some(Entry::Include("d/*")));
        assert_eq!(
            ["Required /a.so", "#required /a.so", "required"].map(entry),
            [const { None }; 3]
        );
    }
}
