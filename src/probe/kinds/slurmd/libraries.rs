//! Whether the loader would find the libraries of a program or a plugin.
//!
//! Most are in the system's own folder, where seeing them costs no process. For any other, the
//! loader is asked, and only its answer can hold a node.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::files::{Files, Unmet, missing_unless};
use crate::slurm::{Program, output_of};
use crate::sys::elf::{Elf, Machine};
use crate::{sys, text};

/// slurmd has loaded it before any plugin.
const SLURMS_LIBRARY: &str = "libslurmfull";
/// Past this many, the loader is quicker.
const MAX_SEEN: usize = 32;

/// The installed slurmd, as the program that loads plugins.
pub(super) struct Host<'a> {
    pub(super) slurmd: &'a Program,
    pub(super) machine: Machine,
    loader: PathBuf,
    /// Slurm's, which is among its plugins.
    pub(super) library: PathBuf,
}

impl<'a> Host<'a> {
    /// `None` for a slurmd that is a script, or that does not say where its library is.
    pub(super) fn of(
        slurmd: Option<&'a Program>,
        files: &Files<'_>,
    ) -> Result<Option<Self>, Unmet> {
        let Some(slurmd) = slurmd else { return Ok(None) };
        let Some(mut file) = files.call(&slurmd.path, Elf::open)? else { return Ok(None) };
        let libraries = file.libraries().unwrap_or_default();
        let Some(name) = libraries.names.iter().find(|name| name.starts_with(SLURMS_LIBRARY))
        else {
            return Ok(None);
        };
        let given = slurmd.library_path().unwrap_or_default();
        let folders = given.split(':').chain(libraries.folders.iter().map(String::as_str));
        let machine = file.machine();
        let library =
            find(name, machine, folders.map(|folder| expanded(folder, &slurmd.path)), files)?;
        let found = file.loader().zip(library);
        Ok(found.map(|(loader, library)| Self { slurmd, machine, loader, library }))
    }

    pub(super) fn can_load(&self, plugin: &Path, files: &Files<'_>) -> Result<(), Unmet> {
        files.allows_execution(plugin)?;
        let mut loader = Command::new(&self.loader);
        examine(plugin, loader.envs(&self.slurmd.variables), files)
    }
}

/// It runs without slurmd's environment.
pub(super) fn of_program(path: &Path, files: &Files<'_>) -> Result<(), Unmet> {
    let Some(loader) = files.call(path, Elf::open)?.and_then(|mut file| file.loader()) else {
        return Ok(());
    };
    let problem = format!("needs the loader {}, which does not exist", loader.display());
    missing_unless(files.exists(&loader)?, path, &problem)?;
    examine(path, Command::new(loader).env_clear(), files)
}

fn examine(path: &Path, loader: &mut Command, files: &Files<'_>) -> Result<(), Unmet> {
    let real = |path: &Path| files.call(path, Path::canonicalize);
    let (file, program) = (real(path)?, PathBuf::from(loader.get_program()));
    if are_in_sight(&file, &real(&program)?.with_file_name(""), files)? {
        return Ok(());
    }
    let context = files.admit_anything()?;
    let unverified =
        |why: &str| Unmet::Unverified(format!("the libraries of {}: {why}", path.display()));
    let distrust = [&file, &program].into_iter().find_map(|path| sys::reason_to_distrust(path));
    distrust.map_or(Ok(()), |reason| Err(unverified(&reason)))?;
    // It lists them and exits, as it does for ldd.
    loader
        .arg(&file)
        .env("LD_TRACE_LOADED_OBJECTS", "1")
        .stdin(Stdio::null())
        .stderr(Stdio::null());
    let listing =
        output_of(loader, context).ok_or_else(|| unverified("the loader does not run"))?;
    let absent = not_found(&listing);
    let problem =
        format!("needs {}, which the loader does not find", text::abridged(&absent, ", "));
    missing_unless(absent.is_empty(), path, &problem)
}

pub(super) fn not_found(listing: &str) -> Vec<&str> {
    let names = listing.lines().filter_map(|line| line.trim().strip_suffix(" => not found"));
    let mut names: Vec<_> = names.filter(|name| !name.starts_with(SLURMS_LIBRARY)).collect();
    names.sort_unstable();
    names.dedup();
    names
}

/// Whether each library, and each of theirs, is where its user says or in the system's folder.
fn are_in_sight(file: &Path, system: &Path, files: &Files<'_>) -> Result<bool, Unmet> {
    let (mut unread, mut seen) = (vec![file.to_owned()], Vec::new());
    while let Some(path) = unread.pop() {
        let Some(mut user) = files.call(&path, Elf::open)? else { return Ok(false) };
        let libraries = user.libraries().filter(|_| seen.len() < MAX_SEEN);
        let Some(libraries) = libraries else { return Ok(false) };
        for name in libraries.names {
            let is_loaded =
                ["libc.so.6", "ld-", SLURMS_LIBRARY].iter().any(|start| name.starts_with(start));
            if is_loaded || seen.contains(&name) {
                continue;
            }
            let folders = libraries.folders.iter().map(|folder| expanded(folder, &path));
            match find(&name, user.machine(), folders.chain([system.to_owned()]), files)? {
                Some(library) => unread.push(library),
                None => return Ok(false),
            }
            seen.push(name);
        }
    }
    Ok(true)
}

fn expanded(folder: &str, user: &Path) -> PathBuf {
    folder.replace("$ORIGIN", &user.with_file_name("").to_string_lossy()).into()
}

/// As the loader does, it passes over a folder that cannot be used, and a library for another
/// machine.
fn find(
    name: &str,
    machine: Machine,
    folders: impl Iterator<Item = PathBuf>,
    files: &Files<'_>,
) -> Result<Option<PathBuf>, Unmet> {
    let is_foreign =
        |path: &Path| matches!(Elf::open(path), Ok(Some(file)) if file.machine() != machine);
    for path in folders.filter(|folder| folder.is_absolute()).map(|folder| folder.join(name)) {
        if files.call(&path, |path| Ok(path.is_file() && !is_foreign(path)))? {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use elf::abi::{EM_AARCH64, EM_X86_64};

    use super::super::plugin;
    use super::*;
    use crate::worker::TaskContext;

    /// Writes an ELF file that says that it is for this machine.
    fn built_for(machine: u16, path: &Path) -> Machine {
        const E_MACHINE: usize = 18;
        let mut bytes = fs::read("/bin/sh").unwrap();
        bytes[E_MACHINE..][..2].copy_from_slice(&machine.to_ne_bytes());
        fs::write(path, bytes).unwrap();
        Elf::open(path).unwrap().unwrap().machine()
    }

    #[test]
    fn a_library_for_another_machine_is_passed_over() {
        let both = [tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap()];
        let [x86, arm] = both.each_ref().map(|folder| folder.path().join("liba.so"));
        let context = TaskContext::default();
        for (machine, library) in
            [(built_for(EM_X86_64, &x86), &x86), (built_for(EM_AARCH64, &arm), &arm)]
        {
            let folders = both.iter().map(|folder| folder.path().to_owned());
            let found = find("liba.so", machine, folders, &Files::Any(&context));
            assert_eq!(found, Ok(Some(library.clone())));
        }
    }

    #[test]
    fn a_plugin_for_another_machine_cannot_be_loaded() {
        let folder = tempfile::tempdir().unwrap();
        let [slurmd, site] = ["slurmd", "site.so"].map(|name| folder.path().join(name));
        built_for(EM_X86_64, &site);
        let host = Host {
            machine: built_for(EM_AARCH64, &slurmd),
            slurmd: &Program { path: slurmd, variables: Default::default() },
            loader: "/bin/sh".into(),
            library: folder.path().join("libslurmfull.so"),
        };
        let problem = "was built for x86-64, and slurmd for aarch64 (rebuild it)";
        assert_eq!(
            plugin::examine_file(&site, true, Some(&host), &Files::Any(&TaskContext::default())),
            missing_unless(false, &site, problem)
        );
    }

    #[test]
    fn a_plugin_need_not_find_slurms_own_library() {
        let listing = "\tliba.so => not found\n\tlibslurmfull.so => not found\n\
                       \tlibb.so => /b (0x1)\n\tliba.so => not found\n";
        assert_eq!(not_found(listing), ["liba.so"]);
    }
}
