//! Where the Slurm that will really run is installed.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use once_cell::sync::OnceCell;

use super::launch::{Program, Variables};
use super::library::{FindLibrary, Linked};
use super::unit::Unit;
use crate::report::Fault;
use crate::sys::TimeLimit;
use crate::sys::libslurm::Library;
use crate::worker::{self, Worker};

/// Searched after `PATH`, which under systemd or for an ordinary user may lack them.
const USUAL_PREFIXES: [&str; 4] = ["/usr", "/usr/local", "/opt/slurm", "/opt/slurm/current"];

pub(super) const PACKAGED_CONF: &str = "/etc/slurm/slurm.conf";

pub(crate) const NO_SLURMD: &str = "no slurmd was found in slurmd.service, PATH or the usual \
    folders, so nothing that Slurm's files ask for is checked; name it with slurmd_path";

/// Leaves time for the rest of a look if Slurm is on a dead mount.
pub(super) const ASK_TIMEOUT: Duration = Duration::from_secs(3);

/// Where to look for slurmd.
#[derive(Debug, Default)]
pub(super) struct Search {
    /// A path that was named, and by what.
    pub(super) named: Option<(PathBuf, &'static str)>,
    folders: Vec<PathBuf>,
    /// For whatever is found.
    pub(super) variables: Variables,
}

impl Search {
    pub(super) fn new(unit: &Unit, variables: Variables) -> Self {
        let paths =
            unit.environment.get("PATH").map(Into::into).into_iter().chain(env::var_os("PATH"));
        let listed = paths.flat_map(|path| env::split_paths(&path).collect::<Vec<_>>());
        let usual = USUAL_PREFIXES.iter().flat_map(|prefix| program_folders(prefix.as_ref()));
        Self {
            named: unit.program.clone().map(|path| (path, "slurmd.service")),
            folders: listed.filter(|folder| folder.is_absolute()).chain(usual).collect(),
            variables,
        }
    }

    /// A slurmd that is named but absent is a fault, since its filesystem may still come.
    pub(super) fn run(&self, limit: TimeLimit<'_>) -> Result<Option<Installation>, Fault> {
        let candidates = match &self.named {
            Some((path, _)) => vec![path.clone()],
            None => self.folders.iter().map(|folder| folder.join("slurmd")).collect(),
        };
        let found = worker::first_file(&candidates, limit).map_err(|(path, no_answer)| {
            Fault::waiting(format!("{} {no_answer}; is a mount stuck?", path.display()))
        })?;
        match (found, &self.named) {
            (Some((path, real)), _) => Ok(Some(self.installation(&path, real))),
            (None, Some((path, source))) => Err(Fault::waiting(format!(
                "{}, which {source} names, does not exist yet; is its filesystem mounted?",
                path.display()
            ))),
            (None, None) => Ok(None),
        }
    }

    pub(super) fn command(&self, name: &str, limit: TimeLimit<'_>) -> Option<PathBuf> {
        command_in(&self.folders, name, limit)
    }

    pub(super) fn installation(&self, found: &Path, slurmd: PathBuf) -> Installation {
        let beside = [&slurmd, found].into_iter().flat_map(|path| program_folders(prefix(path)));
        let folders = beside.chain(self.folders.iter().cloned()).collect();
        let slurmd = Program { path: slurmd, variables: self.variables.clone() };
        Installation { slurmd, folders, linked: OnceCell::new() }
    }
}

fn command_in(folders: &[PathBuf], name: &str, limit: TimeLimit<'_>) -> Option<PathBuf> {
    let candidates: Vec<_> = folders.iter().map(|folder| folder.join(name)).collect();
    Some(worker::first_file(&candidates, limit).ok()??.0)
}

fn prefix(program: &Path) -> &Path {
    program.ancestors().nth(2).unwrap_or(Path::new("/"))
}

fn program_folders(prefix: &Path) -> [PathBuf; 2] {
    ["sbin", "bin"].map(|folder| prefix.join(folder))
}

#[derive(Debug)]
pub(crate) struct Installation {
    /// With all links resolved.
    pub(crate) slurmd: Program,
    /// Where its commands may be, the likeliest first.
    folders: Vec<PathBuf>,
    linked: OnceCell<Linked>,
}

impl Installation {
    /// One of Slurm's other programs, such as scontrol.
    pub(crate) fn command(&self, name: &str, limit: TimeLimit<'_>) -> Option<PathBuf> {
        command_in(&self.folders, name, limit)
    }

    pub(super) fn is_packaged(&self) -> bool {
        ["/usr", "/"].iter().any(|folder| prefix(&self.slurmd.path) == Path::new(folder))
    }

    /// What slurmd's library says. `None` while slurmd does not answer.
    pub(crate) fn linked(&self, limit: TimeLimit<'_>) -> Option<&Linked> {
        if self.linked.get().is_none() {
            // A worker of its own, since the library is never unloaded.
            let task = FindLibrary { program: self.slurmd.clone() };
            let linked = Worker::only_for::<FindLibrary>().run(&task, limit.at_most(ASK_TIMEOUT));
            let _ = self.linked.set(linked.ok()?);
        }
        self.linked.get()
    }

    /// Where this build's slurm.conf may be: one path once its library has been asked, and guesses
    /// from the prefix until then.
    pub(super) fn default_confs(&self, is_this_process: bool) -> Vec<PathBuf> {
        let loaded = is_this_process.then(|| Library::in_process().default_conf()).flatten();
        if let Some(path) = loaded.or_else(|| self.linked.get()?.default_conf.clone()) {
            return vec![path];
        }
        let tails = ["etc/slurm.conf", "etc/slurm/slurm.conf"].into_iter();
        let guesses = tails.filter(|_| !self.is_packaged());
        guesses
            .map(|tail| prefix(&self.slurmd.path).join(tail))
            .chain([PACKAGED_CONF.into()])
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_conf_is_guessed_from_the_prefix_until_the_library_says() {
        let at = |slurmd: &str| Search::default().installation(slurmd.as_ref(), slurmd.into());
        assert_eq!(at("/usr/sbin/slurmd").default_confs(false), [Path::new(PACKAGED_CONF)]);
        let built = at("/opt/slurm/sbin/slurmd");
        assert_eq!(built.default_confs(false)[0], Path::new("/opt/slurm/etc/slurm.conf"));
        built.linked.set(Linked { library: None, default_conf: Some("/a".into()) }).unwrap();
        assert_eq!(built.default_confs(false), [Path::new("/a")]);
    }
}
