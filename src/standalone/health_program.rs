//! The periodic health check of a running node.

use crate::config::Config;
use crate::control::Control;
use crate::error::Error;
use crate::gate::plan::{CheckSpec, Plan};
use crate::gate::{Goal, Session};
use crate::probe::kinds::command;
use crate::report::Report;
use crate::slurm::Slurmd;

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
    let argv = config.options.health_program.clone().ok_or_else(|| {
        let path = Config::default_path();
        Error::InvalidArgument(format!("no health_program is set; add it to {}", path.display()))
    })?;
    let (probe, timeout) = (command::running(argv), config.options.health_timeout);
    let plain = CheckSpec::plain(&command::KIND, probe.retry());
    let spec = CheckSpec { name: "health".to_owned(), timeout, timeout_grows: false, ..plain };
    let plan = Plan::single(spec, probe, config.options.clone());
    Session::new(plan, Slurmd::observed(), Goal::Once(timeout))?.run(control)
}
