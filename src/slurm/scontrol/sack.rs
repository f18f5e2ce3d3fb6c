//! Credentials under auth/slurm. Clients get them from a socket that slurmd provides, so until
//! slurmd runs, each call brings its own sackd.

use std::env;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::slurm::slurmd::launch::Program;
use crate::worker::TaskContext;
use crate::{sys, text};

const FOLDER: &str = "/run/slurm";
const SOCKET: &str = "/run/slurm/sack.socket";
const START_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) const NO_SACKD: &str =
    "auth/slurm needs sackd until slurmd runs, and it is not installed";

/// The variable that names the first key in one of `folders`, unless the environment names one.
pub(in crate::slurm) fn key_variable(folders: &[PathBuf]) -> Option<(&'static str, PathBuf)> {
    const KEYS: [(&str, &str); 2] =
        [("SLURM_SACK_JWKS", "slurm.jwks"), ("SLURM_SACK_KEY", "slurm.key")];
    let candidates =
        folders.iter().flat_map(|folder| KEYS.map(|(key, file)| (key, folder.join(file))));
    let named = KEYS.iter().filter_map(|(key, _)| Some((*key, env::var_os(key)?.into())));
    named.chain(candidates).find(|(_, path)| path.exists())
}

#[derive(Serialize, Deserialize)]
pub(super) struct Sack {
    pub(super) sackd: Option<Program>,
    pub(super) key_folders: Vec<PathBuf>,
    /// False inside slurmd, which has the socket and cannot answer while it is held, and for a conf
    /// whose settings a running daemon does not have.
    pub(super) may_use_running: bool,
    /// Whether slurmd is sure not to start during the call.
    pub(super) may_take_socket: bool,
}

/// Dropping it ends that sackd.
pub(super) struct Sackd(Child);

impl Sack {
    /// Makes the socket answer for this thread and what it starts, which must end after the call.
    pub(super) fn provide(
        &self,
        conf: &Path,
        context: &TaskContext<'_>,
    ) -> Result<Option<Sackd>, String> {
        let answers = || UnixStream::connect(SOCKET).is_ok();
        let is_in_use = answers();
        if is_in_use && self.may_use_running {
            return Ok(None);
        }
        let mut command = self.sackd.as_ref().ok_or(NO_SACKD)?.as_daemon();
        command.args(["-D", "-f"]).arg(conf).envs(key_variable(&self.key_folders));
        let hidden = match conf.starts_with(FOLDER) {
            true => Err("slurm.conf is in it".to_owned()),
            false => sys::mounts::cover_privately(FOLDER.as_ref()).map_err(|e| text::cause(&e)),
        };
        if let Err(cause) = hidden
            && (is_in_use || !self.may_take_socket)
        {
            return Err(format!("cannot give sackd a private {FOLDER}: {cause}"));
        }
        let spawned = context.spawn(sys::mounts::confined(&mut command));
        let mut sackd =
            Sackd(spawned.map_err(|e| format!("cannot run sackd: {}", text::cause(&e)))?);
        let deadline = Instant::now() + START_TIMEOUT;
        while !answers() {
            if !matches!(sackd.0.try_wait(), Ok(None)) || Instant::now() >= deadline {
                return Err(
                    "sackd does not start; is slurm.key there, and private to SlurmUser?".into()
                );
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(Some(sackd))
    }
}

impl Drop for Sackd {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) {
            let _ = self.0.kill();
            let _ = self.0.wait();
        }
    }
}
