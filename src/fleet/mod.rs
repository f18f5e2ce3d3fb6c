//! What an administrator does for all nodes at once, from any machine that has Slurm's commands.

mod cause;
mod groups;
mod ranking;
mod release;
mod release_plan;
mod release_report;
mod standing;
mod validation;

use std::io;
use std::time::Duration;

pub use groups::{Fleet, FleetGroup, FleetJob};
pub use ranking::{RankedNode, Ranking};
pub use release::{release, release_check};
#[cfg(any(test, fuzzing))]
pub(crate) use release_plan::fuzz;
pub use release_report::ReleaseReport;
pub use validation::{ConfigEntry, NodeCheck, Validation, Validator};

use crate::config::Config;
use crate::error::Error;
use crate::probe::find_task;
use crate::slurm::{Scontrol, ScontrolError, Slurmd};
use crate::sys::{TimeLimit, Waker};
use crate::worker::Worker;

/// For all calls of one command. The last request of a release must still be valid when it is read.
const TIMEOUT: Duration = Duration::from_secs(20 * 60);

/// Calls the controller as this user. `action` names the task in an error.
fn with_scontrol<T>(
    action: &'static str,
    calls: impl FnOnce(&mut Scontrol<'_>) -> Result<T, ScontrolError>,
) -> Result<T, Error> {
    // A broken configuration is no reason to leave an administrator without these commands.
    let slurmd = Config::load_default().unwrap_or_default().into_slurmd(Slurmd::observed);
    let interrupt = &Waker::new().map_err(Error::system(action))?;
    let limit = TimeLimit::after(TIMEOUT, interrupt);
    let parsed = slurmd.read_files_once().filter(|parsed| parsed.controllers.is_ok());
    let result = calls(&mut Scontrol::new(&slurmd, parsed, &mut Worker::new(find_task), limit));
    result.map_err(|error| {
        Error::system(action)(io::Error::other(crate::text::one_line(&error.to_string())))
    })
}
