//! Touches one mount, and no other. It runs in the worker, since any step may never return.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::sys::mounts::{self, Mount};
use crate::worker::{Task, TaskContext};
use crate::{jitter, text};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct ExamineMount {
    pub(super) path: PathBuf,
    /// Empty for any.
    pub(super) types: Vec<String>,
    pub(super) writable: bool,
}

impl Task for ExamineMount {
    const NAME: &'static str = "examine-mount";
    /// What was found or is missing. Either reads on from the path.
    type Output = Result<String, String>;

    fn subject(&self) -> Option<String> {
        Some(self.path.display().to_string())
    }

    fn run(self, _: &TaskContext<'_>) -> Self::Output {
        let root = open(&self.path).map_err(|error| trouble(&error))?;
        let mount = mounts::mount_of(&root).map_err(|error| trouble(&error))?;
        let real_path = fs::read_link(format!("/proc/self/fd/{}", root.as_raw_fd()));
        self.judge(&mount, &real_path.map_err(|error| trouble(&error))?)?;
        mounts::ask_server(&root).map_err(|error| trouble(&error))?;
        if self.writable {
            prove_write(&self.path)
                .map_err(|error| format!("is not writable: {}", text::cause(&error)))?;
        }
        let proof = if self.writable { "takes writes" } else { "answers" };
        Ok(format!("is {} from {}, and {proof}", mount.kind, mount.source))
    }
}

impl ExamineMount {
    fn judge(&self, mount: &Mount, real_path: &Path) -> Result<(), String> {
        // "nfs" covers nfs4, and "fuse" covers fuse.sshfs.
        let covers = |wanted: &String| {
            let variant = mount.kind.to_ascii_lowercase().strip_prefix(wanted).map(str::to_owned);
            variant.is_some_and(|v| {
                v.is_empty() || v.starts_with('.') || (wanted == "nfs" && v == "4")
            })
        };
        let is_named = self.types.iter().any(covers);
        if mount.point != real_path {
            Err(format!(
                "is not mounted: it is only a folder of {} ({}); see `systemctl --failed`",
                mount.point.display(),
                mount.kind
            ))
        } else if mount.kind == "autofs" && !is_named {
            Err("is not mounted: the automounter has put nothing there; see its log".to_owned())
        } else if !self.types.is_empty() && !is_named {
            Err(format!("is {}, expected {}", mount.kind, self.types.join(" or ")))
        } else {
            Ok(())
        }
    }
}

/// Asking for a folder triggers an automount, and `O_PATH` needs no permission to read it.
fn open(path: &Path) -> io::Result<File> {
    let with = |flags| File::options().read(true).custom_flags(libc::O_PATH | flags).open(path);
    match with(libc::O_DIRECTORY) {
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => with(0),
        opened => opened,
    }
}

fn trouble(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => "is not mounted: it does not exist".to_owned(),
        io::ErrorKind::StaleNetworkFileHandle => {
            "is stale: its server no longer knows it; mount it again".to_owned()
        }
        _ => format!("does not work: {}", text::cause(error)),
    }
}

fn prove_write(folder: &Path) -> io::Result<()> {
    let path = folder.join(format!(".nodegate-{:016x}", jitter::generator().u64(..)));
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
    // Before the write, so that nothing is left if that hangs and the worker is killed.
    fs::remove_file(&path)?;
    file.write_all(b"nodegate\n")?;
    file.sync_all()
}
