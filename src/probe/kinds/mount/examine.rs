//! Touches one mount, and no other. It runs in the worker, since any step may never return.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::space::MinFree;
use crate::sys::locality::Locality;
use crate::sys::mounts::{self, Mount};
use crate::worker::{Task, TaskContext};
use crate::{sys, text};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct ExamineMount {
    pub(super) path: PathBuf,
    /// Empty for any.
    pub(super) types: Vec<String>,
    pub(super) writable: bool,
    pub(super) min_free: Option<MinFree>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Missing {
    pub(super) text: String,
    /// As by a server that takes only its users' Kerberos tickets.
    pub(super) is_denied: bool,
}

impl From<String> for Missing {
    fn from(text: String) -> Self {
        Self { text, is_denied: false }
    }
}

impl Task for ExamineMount {
    const NAME: &'static str = "examine-mount";
    const REPLACES_ITS_SUBJECT: bool = true;
    /// What was found or is missing. Either reads on from the path.
    type Output = Result<String, Missing>;

    /// A call that is stuck in a mount which has been replaced says nothing of the new one.
    fn subject(&self) -> Option<String> {
        let mounts = Locality::read().map(|own| own.remote_mounts(&self.path)).unwrap_or_default();
        Some(format!("{} {mounts:?}", self.path.display()))
    }

    fn run(self, _: &TaskContext<'_>) -> Self::Output {
        let root = open(&self.path).map_err(|error| trouble(&error))?;
        let mount = mounts::mount_of(&root).map_err(|error| trouble(&error))?;
        let real_path = fs::read_link(format!("/proc/self/fd/{}", root.as_raw_fd()));
        self.judge(&mount, &real_path.map_err(|error| trouble(&error))?)?;
        mounts::ask_server(&root).map_err(|error| trouble(&error))?;
        let room = self.min_free.map(|min| {
            let usage =
                nix::sys::statvfs::fstatvfs(&root).map_err(|error| trouble(&error.into()))?;
            let bytes = |blocks| blocks as f64 * usage.fragment_size() as f64;
            min.judge(bytes(usage.blocks_available()), bytes(usage.blocks())).map_err(Missing::from)
        });
        let room = room.transpose()?.map_or(String::new(), |found| format!("{found}, "));
        if self.writable {
            sys::prove_write(&self.path)
                .map_err(|error| format!("is not writable: {}", text::cause(&error)))?;
        }
        let proof = if self.writable { "takes writes" } else { "answers" };
        Ok(format!("is {} from {}, {room}and {proof}", mount.kind, mount.source))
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

fn trouble(error: &io::Error) -> Missing {
    let text = match error.kind() {
        io::ErrorKind::NotFound => "is not mounted: it does not exist".to_owned(),
        io::ErrorKind::StaleNetworkFileHandle => {
            "is stale: its server no longer knows it; mount it again".to_owned()
        }
        _ => format!("does not work: {}", text::cause(error)),
    };
    Missing { text, is_denied: error.kind() == io::ErrorKind::PermissionDenied }
}
