//! Finds the library that slurmd is linked with, which knows what slurmd has compiled in.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::launch::{self, Program};
use crate::sys::libslurm::Library;
use crate::worker::{Task, TaskContext};

/// All is `None` for a slurmd that is a script or has the library built in, and where there is no
/// worker process to load it into.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Linked {
    pub(crate) library: Option<PathBuf>,
    pub(super) default_conf: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct FindLibrary {
    pub(crate) program: Program,
}

impl Task for FindLibrary {
    const NAME: &'static str = "find-libslurm";
    type Output = Linked;

    fn subject(&self) -> Option<String> {
        Some(self.program.path.display().to_string())
    }

    fn run(self, context: &TaskContext<'_>) -> Linked {
        let find = || {
            // The loader lists the libraries and exits, as it does for ldd.
            let mut command = self.program.as_slurmd();
            command.arg("-V").env("LD_TRACE_LOADED_OBJECTS", "1");
            let path = library_in(&launch::output_of(&mut command, context)?)?;
            let default_conf = Library::open(&path)?.default_conf();
            Some(Linked { library: Some(path), default_conf })
        };
        context.is_own_process().then(find).flatten().unwrap_or_default()
    }
}

fn library_in(listing: &str) -> Option<PathBuf> {
    let line = listing.lines().find(|line| line.trim_start().starts_with("libslurmfull"))?;
    Some(line.split_once(" => ")?.1.rsplit_once(" (0x")?.0.into())
}

#[cfg(any(test, fuzzing))]
pub(super) fn fuzz(text: &str) {
    library_in(text);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loaders_listing_names_the_library() {
        let listing = "\tlibc.so.6 => /lib/libc.so.6 (0x1)\n\tlibslurmfull.so => /a b/l.so (0x2)\n";
        assert_eq!(library_in(listing), Some("/a b/l.so".into()));
        assert_eq!(library_in("\tlibslurmfull.so => not found\n"), None);
    }
}
