//! Looks at one need, as slurmd would meet it.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::statvfs::FsFlags;
use nix::unistd::{Uid, User};
use serde::{Deserialize, Serialize};

use super::files::{Files, Unmet, missing_unless};
use super::libraries::Host;
use super::{address, control_groups, imex, plugin, plugstack, program};
use crate::slurm::{Needed, Program};
use crate::sys::libslurm::Library;
use crate::worker::{Task, TaskContext};
use crate::{sys, text};

#[derive(Serialize, Deserialize)]
pub(super) struct Examine {
    pub(super) needed: Needed,
    /// `None` if none is installed.
    pub(super) slurmd: Option<Program>,
}

impl Task for Examine {
    const NAME: &'static str = "examine-need";
    type Output = Result<(), Unmet>;

    fn subject(&self) -> Option<String> {
        Some(format!("{:?}", self.needed))
    }

    fn run(self, context: &TaskContext<'_>) -> Self::Output {
        examine(&self.needed, self.slurmd.as_ref(), &Files::Any(context))
    }
}

pub(super) fn examine(
    needed: &Needed,
    slurmd: Option<&Program>,
    files: &Files<'_>,
) -> Result<(), Unmet> {
    let host = || Host::of(slurmd, files);
    match needed {
        Needed::User(name) => user(name, files),
        Needed::File(path) => files.metadata(path).map(drop),
        Needed::Folder(path) | Needed::MadeFolder(path) => folder(path, files),
        Needed::Spool(path) => spool(path, files),
        Needed::SeenByJobs { path, private } => seen_by_jobs(path, private, files),
        Needed::BasePath { path, node } => base_path(path, node, host()?.as_ref(), files),
        Needed::Filesystem { path, size_mib } => filesystem(path, *size_mib, files),
        Needed::ProgramAfterProlog(path) if !files.exists(path)? => {
            Err(Unmet::Doubtful(format!("{} does not exist", path.display())))
        }
        Needed::Program(path) | Needed::ProgramAfterProlog(path) => {
            program::examine(path, true, files)
        }
        Needed::Programs(pattern) => program::examine_all(pattern, files),
        Needed::Plugins { stack, folders } => plugstack::examine(stack, folders, slurmd, files),
        Needed::Plugin { types, folders } => {
            plugin::examine(types, folders, host()?.as_ref(), files)
        }
        Needed::ControlGroups(groups) => control_groups::examine(groups, host()?.as_ref(), files),
        Needed::Address(name) => address::examine(name, files),
        Needed::Key(folders) => key(folders, files),
        Needed::ImexDriver { is_nvidia } => imex::examine(*is_nvidia),
        Needed::Correction(problem) => Err(Unmet::Missing(problem.clone())),
    }
}

fn user(name: &str, files: &Files<'_>) -> Result<(), Unmet> {
    // A local user spares us the worker, which the name service's modules need.
    let passwd = files.call("/etc/passwd".as_ref(), |path| sys::read_bounded(path, 1));
    let start = format!("{name}:");
    if passwd.is_ok_and(|bytes| {
        bytes.split(|c| *c == b'\n').any(|line| line.starts_with(start.as_bytes()))
    }) {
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

fn spool(path: &Path, files: &Files<'_>) -> Result<(), Unmet> {
    let is_taken = files.call_if_present(path, Path::symlink_metadata)?.is_some();
    let place = if is_taken { path } else { path.parent().unwrap_or(path) };
    folder(place, files)?;
    let usage = files.usage(place)?;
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

/// Whether the path exists is another need's matter.
fn seen_by_jobs(path: &Path, private: &[PathBuf], files: &Files<'_>) -> Result<(), Unmet> {
    let place = if files.exists(path)? { path } else { path.parent().unwrap_or(path) };
    let Some(real) = files.call_if_present(place, Path::canonicalize)? else { return Ok(()) };
    if let Some(folder) =
        private.iter().find(|hidden| path.starts_with(hidden) || real.starts_with(hidden))
    {
        let problem =
            format!("is in {}, which job_container/tmpfs hides from jobs", folder.display());
        return missing_unless(false, path, &problem);
    }
    files.allows_execution(place)
}

fn base_path(
    path: &Path,
    node: &str,
    host: Option<&Host<'_>>,
    files: &Files<'_>,
) -> Result<(), Unmet> {
    folder(path, files)?;
    let node_folder = path.join(node);
    let Some(host) = host else { return Ok(()) };
    if files.exists(&node_folder)? {
        return Ok(());
    }
    let can_load = files.admit_anything()?.is_own_process();
    let library = can_load.then(|| Library::open(&host.library)).flatten();
    match library.and_then(|library| library.allows_multiple_slurmd()) {
        Some(adds_name) => missing_unless(
            !adds_name,
            &node_folder,
            "does not exist, and this build of Slurm adds the node's name (make it, or set AutoBasePath)",
        ),
        None => {
            Err(Unmet::Unverified(format!("some builds of Slurm need {}", node_folder.display())))
        }
    }
}

fn filesystem(path: &Path, wanted_mib: u64, files: &Files<'_>) -> Result<(), Unmet> {
    let usage = files.usage(path)?;
    let found_mib = (u128::from(usage.blocks()) * u128::from(usage.fragment_size())) >> 20;
    let problem =
        format!("holds {found_mib} MiB, expected {wanted_mib} (is its filesystem mounted?)");
    missing_unless(found_mib >= wanted_mib.into(), path, &problem)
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
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;
    use crate::sys::mounts::Mount;

    fn write(path: &Path, mode: u32) {
        fs::write(path, "#!/bin/sh").unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }

    fn is_missing(needed: &Needed) -> bool {
        matches!(
            examine(needed, None, &Files::Any(&TaskContext::default())),
            Err(Unmet::Missing(_))
        )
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
    fn an_interpreter_must_run_too_and_env_finds_only_the_systems() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("script");
        write(&path, 0o755);
        let lacks = |line: &str, needed: fn(PathBuf) -> Needed| {
            fs::write(&path, format!("#!{line}\n")).unwrap();
            is_missing(&needed(path.clone()))
        };
        for line in ["/absent", "/etc/passwd", "/usr/bin/env absent", path.to_str().unwrap()] {
            assert!(lacks(line, Needed::Programs), "{line}");
        }
        assert!(!lacks("/usr/bin/env sh", Needed::Programs));
        assert!(!lacks("/usr/bin/env absent", Needed::Program));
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
        let table = [Mount {
            id: 0,
            device: String::new(),
            point: "/remote".into(),
            kind: "nfs".into(),
            source: "s".into(),
        }];
        let locality = crate::sys::locality::Locality::of(&table);
        let at_once = |name| {
            let files = Files::Local(&locality, super::super::files::Depth::WithLibraries);
            examine(&Needed::Programs(folder.path().join(name)), None, &files)
        };
        write(&folder.path().join("a"), 0o755);
        symlink("/remote/b", folder.path().join("b")).unwrap();
        assert_eq!(at_once("a*"), Ok(()));
        assert_eq!(["b", "*", "b/*", "*/c"].map(at_once), [const { Err(Unmet::NeedsWorker) }; 4]);
    }
}
