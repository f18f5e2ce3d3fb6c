//! Whether slurmd could load a plugin.

use std::path::{Path, PathBuf};

use super::files::{Files, Unmet, missing_unless};
use super::libraries::Host;
use crate::slurm::{SlurmVersion, changes_loader, version_misfit};
use crate::sys;
use crate::sys::elf::Elf;
use crate::sys::libslurm::Library;

/// Every release has these beside its library, so they show the exact version without a call of slurmd.
const STOCK_PLUGINS: [&str; 2] = ["priority_basic.so", "select_cons_tres.so"];

/// `None` if Slurm's own plugins are not where they are expected.
fn installed_version(host: &Host<'_>, files: &Files<'_>) -> Result<Option<[u8; 3]>, Unmet> {
    for name in STOCK_PLUGINS {
        let stock = files.call_if_present(&host.library.with_file_name(name), Elf::open)?;
        if let Some(version) = stock.flatten().and_then(|mut file| file.plugin_version()) {
            return Ok(Some(version));
        }
    }
    Ok(None)
}

/// Where slurmd looks: in those of `PluginDir`, or else among its own. Empty if that is not known.
pub(super) fn folders(
    named: &[PathBuf],
    host: Option<&Host<'_>>,
    files: &Files<'_>,
) -> Result<Vec<PathBuf>, Unmet> {
    match host.filter(|_| named.is_empty()) {
        Some(host) if installed_version(host, files)?.is_some() => {
            Ok(Vec::from_iter(host.library.parent().map(Path::to_owned)))
        }
        _ => Ok(named.to_vec()),
    }
}

pub(super) fn examine_file(
    path: &Path,
    is_spank: bool,
    host: Option<&Host<'_>>,
    files: &Files<'_>,
) -> Result<(), Unmet> {
    let file = files.call(path, Elf::open)?;
    missing_unless(file.is_some(), path, "is not a shared library")?;
    let Some(host) = host else { return Ok(()) };
    // One plugstack.conf, and one shared folder, may serve nodes of both sorts.
    if let Some(machine) =
        file.as_ref().map(Elf::machine).filter(|machine| *machine != host.machine)
    {
        let problem =
            format!("was built for {machine}, and slurmd for {} (rebuild it)", host.machine);
        return missing_unless(false, path, &problem);
    }
    let versions =
        file.and_then(|mut file| file.plugin_version()).zip(installed_version(host, files)?);
    if let Some(misfit) =
        versions.and_then(|(plugins, slurms)| version_misfit(plugins, slurms, is_spank))
    {
        return missing_unless(false, path, &format!("{misfit} (rebuild it)"));
    }
    host.can_load(path, files)
}

/// `types` are the names of one plugin, such as `task/cgroup`.
pub(super) fn examine(
    types: &[String],
    named_folders: &[PathBuf],
    host: Option<&Host<'_>>,
    files: &Files<'_>,
) -> Result<(), Unmet> {
    let folders = folders(named_folders, host, files)?;
    let (Some(name), Some(folder), Some(host)) = (types.first(), folders.last(), host) else {
        return Ok(());
    };
    let is_loaded =
        |[major, minor, _]: [u8; 3]| SlurmVersion(major, minor).loads_the_select_plugin();
    if name.starts_with("select/") && !installed_version(host, files)?.is_some_and(is_loaded) {
        return Ok(());
    }
    let file_name = |name: &str| format!("{}.so", name.replace('/', "_"));
    // Slurm goes on to the next folder, and then to any file that says that it is the plugin.
    let mut fault = None;
    let mut is_usable = |path: &Path| match examine_file(path, false, Some(host), files)
        .and_then(|()| starts(name, path, host, files))
    {
        Err(unmet @ Unmet::Missing(_)) => {
            fault.get_or_insert(unmet);
            Ok(false)
        }
        found => found.map(|()| true),
    };
    let places = || folders.iter().flat_map(|folder| types.iter().map(move |name| (folder, name)));
    for path in places().map(|(folder, name)| folder.join(file_name(name))) {
        if files.exists(&path)? && is_usable(&path)? {
            return Ok(());
        }
    }
    for (folder, name) in places() {
        let sort = name.split('/').next().unwrap_or_default();
        for path in files.glob(&folder.join(format!("{sort}_*.so")))? {
            let stated = files.call(&path, |path| Ok(Elf::open(path).ok().flatten()))?;
            if stated.and_then(|mut file| file.plugin_type()).as_ref() == Some(name)
                && is_usable(&path)?
            {
                return Ok(());
            }
        }
    }
    let usual = folder.join(file_name(name));
    Err(fault.unwrap_or_else(|| {
        Unmet::Missing(format!("{name} is not installed: there is no {}", usual.display()))
    }))
}

/// mpi/pmix opens its library only when it starts, from a folder that is compiled in.
fn starts(name: &str, path: &Path, host: &Host<'_>, files: &Files<'_>) -> Result<(), Unmet> {
    if !name.starts_with("mpi/pmix") {
        return Ok(());
    }
    let can_load = files.admit_anything()?.is_own_process()
        && [path, &host.library].iter().all(|path| sys::reason_to_distrust(path).is_none());
    let start = || Library::open(&host.library).and(Library::open(path))?.starts_as_plugin();
    match can_load.then(start).flatten() {
        Some(true) => Ok(()),
        Some(false) if !changes_loader(&host.slurmd.variables) => {
            missing_unless(false, path, "cannot load the PMIx library (is libpmix installed?)")
        }
        _ => Err(Unmet::Unverified(format!("{} cannot be tried here", path.display()))),
    }
}
