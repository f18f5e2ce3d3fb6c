//! The periodic health check of a running node.

use crate::config::Config;
use crate::control::Control;
use crate::error::Error;
use crate::gate::Gate;
use crate::report::Report;

/// Runs the configuration's `health_program` once, as `nodegate-health` does.
///
/// It returns by `health_timeout` even if the program is stuck on a dead mount, and never starts
/// the program while an earlier run of it is still there.
///
/// ```
/// let config = nodegate::Config::from_toml("health_program = ['false']")?;
/// let report = nodegate::run_health_program(&config, &mut nodegate::Control::new())?;
/// assert_eq!(report.summary, "health: false exited with 1");
/// # Ok::<(), nodegate::Error>(())
/// ```
pub fn run_health_program(config: &Config, control: &mut Control<'_>) -> Result<Report, Error> {
    Gate::new(&config.for_health_program()?)?.check_with(control)
}
