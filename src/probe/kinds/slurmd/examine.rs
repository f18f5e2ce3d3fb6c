//! Looks at one need, as slurmd would meet it.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, Statvfs, statvfs};
use nix::unistd::{Uid, User};
use serde::{Deserialize, Serialize};

use super::files::{Files, Unmet};
use super::{control_groups, imex, plugstack};
use crate::slurm::Needed;
use crate::worker::{Task, TaskContext};
use crate::{sys, text};

#[derive(Serialize, Deserialize)]
pub(super) struct Examine(pub(super) Needed);

impl Task for Examine {
    const NAME: &'static str = "examine-need";
    type Output = Result<(), Unmet>;

    fn subject(&self) -> Option<String> {
        Some(format!("{:?}", self.0))
    }

    fn run(self, _: &TaskContext<'_>) -> Self::Output {
        examine(&self.0, &Files::Any)
    }
}

pub(super) fn examine(needed: &Needed, files: &Files<'_>) -> Result<(), Unmet> {
    match needed {
        Needed::User(name) => user(name, files),
        Needed::File(path) => files.metadata(path).map(drop),
        Needed::Folder(path) => folder(path, files),
        Needed::Spool(path) => spool(path, files),
        Needed::Filesystem { path, size_mib } => filesystem(path, *size_mib, files),
        Needed::Program(path) => program(path, files),
        Needed::Programs(pattern) => programs(pattern, files),
        Needed::Plugins { stack, folders } => plugstack::examine(stack, folders, files),
        Needed::ControlGroups(groups) => control_groups::examine(groups, files),
        Needed::Key(folders) => key(folders, files),
        Needed::ImexDriver { is_nvidia } => imex::examine(*is_nvidia),
        Needed::Correction(problem) => Err(Unmet::Missing(problem.clone())),
    }
}

fn missing_unless(is_met: bool, path: &Path, problem: &str) -> Result<(), Unmet> {
    if is_met { Ok(()) } else { Err(Unmet::Missing(format!("{} {problem}", path.display()))) }
}

fn user(name: &str, files: &Files<'_>) -> Result<(), Unmet> {
    // A local user spares us the worker, which the name service's modules need.
    let passwd = files.call("/etc/passwd".as_ref(), |path| sys::read_bounded(path, 1));
    let start = format!("{name}:");
    if passwd
        .is_ok_and(|own| own.split(|c| *c == b'\n').any(|line| line.starts_with(start.as_bytes())))
    {
        return Ok(());
    }
    files.admit_anything()?;
    let by_number = || User::from_uid(Uid::from_raw(name.parse().ok()?)).ok()?;
    match User::from_name(name).ok().flatten().or_else(by_number) {
        Some(_) => Ok(()),
        None => Err(Unmet::Missing(format!("there is no user {name} (is LDAP or NIS up?)"))),
    }
}

fn folder(path: &Path, files: &Files<'_>) -> Result<(), Unmet> {
    missing_unless(files.metadata(path)?.is_dir(), path, "is not a folder")
}

fn usage(path: &Path, files: &Files<'_>) -> Result<Statvfs, Unmet> {
    files.call(path, |path| Ok(statvfs(path)?))
}

fn spool(path: &Path, files: &Files<'_>) -> Result<(), Unmet> {
    let is_taken = files.call_if_present(path, Path::symlink_metadata)?.is_some();
    let place = if is_taken { path } else { path.parent().unwrap_or(path) };
    folder(place, files)?;
    let usage = usage(place, files)?;
    let is_short =
        usage.blocks_available() == 0 || (usage.files() > 0 && usage.files_available() == 0);
    if !is_short && !usage.flags().contains(FsFlags::ST_RDONLY) {
        return Ok(());
    }
    // Root may have room where others have none, and some filesystems count nothing.
    files.admit_anything()?;
    sys::prove_write(place).map_err(|error| {
        let problem = format!("{} takes no writes: {}", place.display(), text::cause(&error));
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::ReadOnlyFilesystem => {
                Unmet::Missing(problem)
            }
            _ => Unmet::Unverified(problem),
        }
    })
}

fn filesystem(path: &Path, wanted_mib: u64, files: &Files<'_>) -> Result<(), Unmet> {
    let usage = usage(path, files)?;
    let found_mib = (u128::from(usage.blocks()) * u128::from(usage.fragment_size())) >> 20;
    let problem =
        format!("holds {found_mib} MiB, expected {wanted_mib} (is its filesystem mounted?)");
    missing_unless(found_mib >= wanted_mib.into(), path, &problem)
}

fn program(path: &Path, files: &Files<'_>) -> Result<(), Unmet> {
    let file = files.metadata(path)?;
    missing_unless(file.is_file() && file.mode() & 0o111 != 0, path, "is not an executable file")
}

fn programs(pattern: &Path, files: &Files<'_>) -> Result<(), Unmet> {
    let fixed = sys::glob::fixed_part(pattern);
    if fixed == pattern {
        return program(pattern, files);
    }
    files.call(fixed, |folder| fs::read_dir(folder).map(drop))?;
    let matches = files.glob(pattern)?;
    missing_unless(!matches.is_empty(), pattern, "matches nothing")?;
    matches.iter().try_for_each(|path| program(path, files))
}

/// Which folder slurmd looks in depends on how it was started, so a sound key in any is enough.
fn key(folders: &[PathBuf], files: &Files<'_>) -> Result<(), Unmet> {
    let mut fault = None;
    for folder in folders {
        let jwks = folder.join("slurm.jwks");
        let path = if files.exists(&jwks)? { jwks } else { folder.join("slurm.key") };
        let Some(file) = files.call_if_present(&path, Path::metadata)? else { continue };
        let sound = missing_unless(file.len() > 0, &path, "is empty").and(missing_unless(
            file.mode() & 0o007 == 0,
            &path,
            "is open to all users; chmod o= it",
        ));
        match sound {
            Ok(()) => return Ok(()),
            Err(unmet) => fault = fault.or(Some(unmet)),
        }
    }
    let usual = folders.last().map(|folder| folder.join("slurm.key")).unwrap_or_default();
    Err(fault.unwrap_or_else(|| Unmet::of(&usual, &ErrorKind::NotFound.into())))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;
    use crate::sys::mounts::Mount;

    fn write(path: &Path, mode: u32) {
        fs::write(path, "x").unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }

    fn is_missing(needed: &Needed) -> bool {
        matches!(examine(needed, &Files::Any), Err(Unmet::Missing(_)))
    }

    #[test]
    fn a_pattern_must_match_and_only_programs() {
        let folder = tempfile::tempdir().unwrap();
        let all = Needed::Programs(folder.path().join("*"));
        write(&folder.path().join(".hidden"), 0o644);
        assert!(is_missing(&all));
        write(&folder.path().join("10-a"), 0o700);
        assert!(!is_missing(&all));
        write(&folder.path().join("README"), 0o644);
        assert!(is_missing(&all));
        assert!(!is_missing(&Needed::Programs(folder.path().join("[[:digit:]]*"))));
    }

    #[test]
    fn slurmd_makes_one_level_of_its_spool_but_not_behind_a_link() {
        let folder = tempfile::tempdir().unwrap();
        symlink("nowhere", folder.path().join("link")).unwrap();
        write(&folder.path().join("file"), 0o644);
        let names = ["new", "new/deeper", "link", "file"];
        let missing = names.map(|name| is_missing(&Needed::Spool(folder.path().join(name))));
        assert_eq!(missing, [false, true, true, true]);
    }

    #[test]
    fn a_key_must_be_private_and_a_set_of_keys_comes_first() {
        let folder = tempfile::tempdir().unwrap();
        let key = Needed::Key(vec![folder.path().join("elsewhere"), folder.path().into()]);
        assert!(is_missing(&key));
        write(&folder.path().join("slurm.key"), 0o640);
        assert!(!is_missing(&key));
        write(&folder.path().join("slurm.jwks"), 0o644);
        assert!(is_missing(&key));
    }

    #[test]
    fn a_link_or_a_match_that_leads_to_a_server_is_left_to_the_worker() {
        let folder = tempfile::tempdir().unwrap();
        let table =
            [Mount { id: 0, point: "/remote".into(), kind: "nfs".into(), source: "s".into() }];
        let locality = crate::sys::locality::Locality::of(&table);
        let at_once =
            |name| examine(&Needed::Programs(folder.path().join(name)), &Files::Local(&locality));
        write(&folder.path().join("a"), 0o755);
        symlink("/remote/b", folder.path().join("b")).unwrap();
        assert_eq!(at_once("a*"), Ok(()));
        assert_eq!(["b", "*", "b/*", "*/c"].map(at_once), [const { Err(Unmet::NeedsWorker) }; 4]);
    }
}
