//! Gets a configless node's files from the controller, with slurmd's own code and credentials.
//!
//! `slurmd -G` fetches them, renews a link to them, and does not register. It would go on to wait
//! for each missing device, so it is ended as soon as it has read them.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::launch::{self, Event, LoggedSlurmd, SlurmdCommand};
use super::try_conf::{Log, VERBOSE};
use crate::slurm::files::conf::change_time;
use crate::text;
use crate::worker::{Task, TaskContext};

/// slurmd's link to the folder of its last fetch.
pub(crate) const CACHE_LINK: &str = "/run/slurm/conf";

/// How long slurmd is given to read what it has fetched, which spares a trial start.
const READ_TIME: Duration = Duration::from_millis(50);

/// How Slurm says that this node's munged does not answer.
pub(crate) const NO_MUNGED: &str = "Munge encode failed";

/// Whether a fetch failed only after the controller had answered.
pub(crate) fn is_about_spool(cause: &str) -> bool {
    launch::has_any(
        cause,
        &["mkdir(", "chmod(", "could not open config file", "error writing config"],
    )
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Fetched {
    pub(crate) folder: PathBuf,
    /// Whether slurmd was seen to accept the files.
    pub(crate) is_accepted: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Fetch(pub(super) SlurmdCommand);

impl Task for Fetch {
    const NAME: &'static str = "fetch-config";
    /// `None` if slurmd used a slurm.conf of its own instead.
    type Output = Result<Option<Fetched>, String>;

    fn subject(&self) -> Option<String> {
        Some(self.0.program.path.display().to_string())
    }

    fn run(self, context: &TaskContext<'_>) -> Self::Output {
        let old_link = link_changed_at();
        let mut command = self.0.gres_listing();
        // Inside slurmd, SLURM_CONF names the old copy, and would prevent the fetch.
        command.env_remove("SLURM_CONF").arg(VERBOSE);
        let mut slurmd =
            LoggedSlurmd::start(command, context).map_err(|error| text::cause(&error))?;
        // The first error is the cause; those after it are consequences.
        let mut cause = None;
        // Only the caller's limit ends it: slurmd spends many seconds on each name that does not
        // resolve, and may succeed after that.
        while !context.is_abandoned_within(Duration::ZERO) {
            let event = slurmd.next();
            if link_changed_at().is_some_and(|age| Some(age) != old_link) {
                let is_accepted = reads_its_files(event, &mut slurmd);
                return Ok(Path::new(CACHE_LINK)
                    .read_link()
                    .ok()
                    .map(|folder| Fetched { folder, is_accepted }));
            }
            match event {
                Event::Exited { has_succeeded: true } => return Ok(None),
                Event::Exited { has_succeeded: false } => break,
                Event::Line(line) => {
                    cause = cause.or(launch::error_in(&line).map(str::to_owned));
                    // From 24.05 slurmd sleeps and tries again for ever. Our own retries are sooner.
                    if ["Retrying in", "fatal: ", NO_MUNGED]
                        .iter()
                        .any(|words| line.contains(words))
                    {
                        break;
                    }
                }
                Event::Quiet => {}
            }
        }
        Err(cause.unwrap_or_else(|| "no answer".to_owned()))
    }
}

fn reads_its_files(mut event: Event, slurmd: &mut LoggedSlurmd) -> bool {
    let (mut log, deadline) = (Log::default(), Instant::now() + READ_TIME);
    while Instant::now() < deadline {
        match event {
            Event::Line(line) if log.is_past_files(&line) => return true,
            Event::Exited { .. } => break,
            Event::Line(_) | Event::Quiet => event = slurmd.next(),
        }
    }
    false
}

fn link_changed_at() -> Option<Duration> {
    Path::new(CACHE_LINK).symlink_metadata().ok().as_ref().map(change_time)
}
