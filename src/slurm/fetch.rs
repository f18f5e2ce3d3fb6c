//! Gets a configless node's files from the controller, with slurmd's own code and credentials.
//!
//! `slurmd -G` fetches them, renews a link to them, and does not register. It would go on to wait
//! for each missing device, so it is ended as soon as the link is new.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::conf::change_time;
use crate::text;
use crate::worker::{Post, Task};

/// slurmd's link to the folder of its last fetch.
pub(super) const CACHE_LINK: &str = "/run/slurm/conf";

/// Over twice Slurm's default MessageTimeout.
const FETCH_TIMEOUT: Duration = Duration::from_secs(25);
const POLL_INTERVAL: Duration = Duration::from_millis(2);
const MAX_OUTPUT_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub(crate) struct Fetch {
    pub(super) program: PathBuf,
    pub(super) arguments: Vec<String>,
}

impl Task for Fetch {
    const NAME: &'static str = "fetch-config";
    /// The folder that holds the files; `None` if slurmd succeeded without saying where.
    type Output = Result<Option<PathBuf>, String>;

    fn subject(&self) -> Option<String> {
        Some(self.program.display().to_string())
    }

    fn run(self, post: &Post<'_>) -> Self::Output {
        let old_link = link_age();
        let (mut slurmd, log) = self.start(post).map_err(|error| text::cause(&error))?;
        let result = supervise(&mut slurmd, log, old_link);
        let _ = slurmd.kill();
        let _ = slurmd.wait();
        result
    }
}

impl Fetch {
    fn start(&self, post: &Post<'_>) -> io::Result<(Child, UnixStream)> {
        let (log, far_end) = UnixStream::pair()?;
        log.set_read_timeout(Some(POLL_INTERVAL))?;
        let mut command = Command::new(&self.program);
        command
            .args(["-G", "-D"])
            .args(&self.arguments)
            // Inside slurmd this names the old copy, and would prevent the fetch.
            .env_remove("SLURM_CONF")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(OwnedFd::from(far_end));
        Ok((post.spawn(&mut command)?, log))
    }
}

fn link_age() -> Option<Duration> {
    Path::new(CACHE_LINK).symlink_metadata().ok().as_ref().map(change_time)
}

fn supervise(
    slurmd: &mut Child,
    mut log: UnixStream,
    old_link: Option<Duration>,
) -> Result<Option<PathBuf>, String> {
    let deadline = Instant::now() + FETCH_TIMEOUT;
    let mut output = String::new();
    loop {
        let mut buffer = [0; 4096];
        let read = log.read(&mut buffer);
        if link_age().is_some_and(|age| Some(age) != old_link) {
            return Ok(Path::new(CACHE_LINK).read_link().ok());
        }
        match read {
            Ok(0) if slurmd.wait().is_ok_and(|status| status.success()) => return Ok(None),
            Ok(0) => return Err(cause(&output)),
            Ok(length) if output.len() < MAX_OUTPUT_BYTES => {
                output += &String::from_utf8_lossy(&buffer[..length]);
            }
            Ok(_) | Err(_) => {}
        }
        // From 24.05 slurmd sleeps and tries again for ever. Our own retries are sooner.
        if output.contains("Retrying in") || Instant::now() >= deadline {
            return Err(cause(&output));
        }
    }
}

fn cause(output: &str) -> String {
    first_error(output).unwrap_or("no answer").to_owned()
}

/// The first is the cause; those after it are consequences.
pub(super) fn first_error(output: &str) -> Option<&str> {
    output.lines().find_map(|line| {
        line.split_once("error: ").or(line.split_once("fatal: ")).map(|(_, message)| message)
    })
}
