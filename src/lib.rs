//! Holds a Slurm node's registration until the node can really run jobs.
//!
//! slurmd often starts before DNS, the fabric or its GPUs are ready. This crate waits for them,
//! says what it is waiting for, and is safe to call from inside a daemon: it installs no signal
//! handler, prints nothing, and keeps no thread or descriptor between calls.
//!
//! - [`Config`] names the checks, and [`Gate`] runs them and gives a [`Report`].
//! - [`CustomCheck`] adds a check of the program's own.
//! - [`RunningGate`] is a wait for a program that has its own event loop.
//! - [`Hold`] adds the rules for holding a slurmd: when not to, and what to do at the deadline.
//! - [`HoldStatus`] tells how this boot's hold stands, or how it went.
//! - [`Recovery`] keeps a node that a hold drained out of service, and returns it once it is ready.
//! - [`JobCheck`] checks the node at a job's start or end, and keeps the job off a bad one.
//! - [`mark_stopped`] keeps jobs off an idle node whose slurmd has stopped.
//! - [`SrvResolver`] finds the controller's SRV records as slurmd would, with retries.
//! - [`GresWatcher`] follows gres.conf in the same way, without end.
//! - [`Validator`], [`Fleet`], [`Ranking`], [`release`] and [`release_check`] are for the head node.
//! - [`Control`] lets a caller watch or cancel any of these.
//!
//! ```
//! use nodegate::{Config, Gate};
//!
//! let mut config = Config::default();
//! config.set_all(["auto=false", "rdma.ports=2", "rdma.min_rate=200"])?;
//! let report = Gate::new(&config)?.check()?;
//! for check in &report.checks {
//!     println!("{} is {}: {}", check.name, check.state, check.message);
//! }
//! # Ok::<(), nodegate::Error>(())
//! ```
//!
//! # Features
//!
//! - `cli` (default): the `nodegate` command.
//! - `capi` (default): the C functions of `nodegate.h`.
//! - `nvml` (default): the `gpu` check.

mod config;
mod control;
mod controller;
mod custom;
mod dns;
mod error;
#[cfg(feature = "capi")]
mod ffi;
mod fleet;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod gate;
mod health;
mod hold;
mod jitter;
mod job;
mod look;
mod net;
mod probe;
mod record;
mod report;
mod settings;
#[cfg(test)]
mod simulation;
mod slurm;
mod standalone;
mod store;
mod sys;
mod text;
mod threads;
mod watch;
mod worker;

pub use config::Config;
pub use control::{CancelToken, Control, Level};
pub use custom::{Attempt, CustomCheck, Finding};
pub use dns::{DnsExchange, DnsReply, SrvLookup, SrvRecord};
pub use error::Error;
pub use fleet::{
    ConfigEntry, Fleet, FleetGroup, FleetJob, NodeCheck, RankedNode, Ranking, ReleaseReport,
    Validation, Validator, release, release_check,
};
pub use gate::{Gate, RunningGate};
pub use health::NodeFeature;
pub use hold::{Hold, HoldReport, mark_stopped};
pub use job::{JobCheck, JobFate, JobOutcome, JobReport};
pub use look::job::JobBoundary;
pub use report::{CheckReport, CheckSource, Cure, Decision, HookStatus, Outcome, Report, State};
pub use settings::ConfigError;
pub use standalone::{GresWatcher, SlurmPrograms, SrvResolver, describe_node};
pub use store::{HoldStatus, Incident, IncidentKind};
pub use watch::{HealthCheck, Recovery, RecoveryOutcome, RecoveryReport};

/// Lets this program be its own worker. Call it first in `main`, before any thread starts.
///
/// Calls that can block for ever, such as `getaddrinfo`, then run in a second copy of the program,
/// where this function serves them and never returns. Without it they run on a thread, which is
/// left behind if it gets stuck.
pub fn serve_if_worker() {
    serve_if_asked(std::env::args_os().nth(1).as_deref());
}

/// For `nodegate check`, and no part of the API.
#[doc(hidden)]
pub fn fork_spare_workers() {
    worker::fork_spares(probe::find_task);
}

/// `argument` is the program's first.
fn serve_if_asked(argument: Option<&std::ffi::OsStr>) {
    worker::serve_if_asked(argument, probe::find_task);
    job::serve_if_asked(argument);
}

/// Reads a duration as the configuration does: seconds, or text such as `90s` or `1m30s`, up to
/// 7 days.
pub fn parse_duration(text: &str) -> Result<std::time::Duration, Error> {
    settings::value::duration(text.trim()).map_err(|problem| {
        Error::InvalidArgument(text::one_line(&format!("found {text:?}, {problem}")))
    })
}
