//! The SPANK plugins without which slurmd does not start.

use std::path::{Path, PathBuf};

use super::files::{Files, Unmet};
use super::libraries::Host;
use super::plugin;
use crate::slurm::Program;
use crate::slurm::plugstack::{Entry, MAX_FILES, entry};
use crate::sys;

pub(super) fn examine(
    stack: &Path,
    folders: &[PathBuf],
    slurmd: Option<&Program>,
    files: &Files<'_>,
) -> Result<(), Unmet> {
    let (mut unread, mut result) = (vec![stack.to_owned()], Ok(()));
    for _ in 0..MAX_FILES {
        let Some(file) = unread.pop() else { return result };
        let bytes = files.call_if_present(&file, |path| sys::read_bounded(path, 1));
        let bytes = bytes.map_err(|unmet| match unmet {
            Unmet::Missing(problem) => Unmet::Unverified(problem),
            other => other,
        })?;
        for entry in
            String::from_utf8_lossy(&bytes.unwrap_or_default()).split('\n').filter_map(entry)
        {
            match entry {
                Entry::Include(pattern) => {
                    unread.extend(files.glob(&file.with_file_name("").join(pattern))?)
                }
                Entry::Optional(_) => {}
                Entry::Required(name) => match required(name, folders, slurmd, files) {
                    doubt @ Err(Unmet::Unverified(_)) => result = doubt,
                    found => found?,
                },
            }
        }
    }
    if unread.is_empty() {
        return result;
    }
    Err(Unmet::Unverified(format!("it includes more than the limit of {MAX_FILES} files")))
}

fn required(
    name: &str,
    folders: &[PathBuf],
    slurmd: Option<&Program>,
    files: &Files<'_>,
) -> Result<(), Unmet> {
    let host = Host::of(slurmd, files)?;
    let examine = |path: &Path| plugin::examine_file(path, true, host.as_ref(), files);
    if name.starts_with('/') {
        return examine(name.as_ref());
    }
    let folders = plugin::folders(folders, host.as_ref(), files)?;
    for path in folders.iter().map(|folder| folder.join(name)) {
        if files.exists(&path)? {
            return examine(&path);
        }
    }
    match folders.is_empty() {
        true => Ok(()),
        // The loader may still find it.
        false => Err(Unmet::Unverified(format!("{name} is in no folder of PluginDir"))),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn includes_are_followed_and_a_loop_holds_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let stack = folder.path().join("plugstack.conf");
        assert_eq!(examine(&stack, &[], None, &Files::Any(&Default::default())), Ok(()));
        fs::write(&stack, "include *.inc\n").unwrap();
        fs::write(folder.path().join("a.inc"), "required /no/such.so\n").unwrap();
        assert!(matches!(
            examine(&stack, &[], None, &Files::Any(&Default::default())),
            Err(Unmet::Missing(_))
        ));
        fs::write(folder.path().join("a.inc"), "include plugstack.conf\n").unwrap();
        assert!(matches!(
            examine(&stack, &[], None, &Files::Any(&Default::default())),
            Err(Unmet::Unverified(_))
        ));
    }
}
