//! The periodic health check of a running node.

use std::path::PathBuf;

use crate::config::Config;
use crate::control::{Control, Level};
use crate::error::Error;
use crate::gate::plan::{CheckSpec, Plan};
use crate::gate::{Goal, Session};
use crate::hold::Recovery;
use crate::probe::kinds::command;
use crate::report::{Outcome, Report};
use crate::slurm::Slurmd;
use crate::{sys, text};

/// What `nodegate-health` does: it runs `health_program`, and beside it one round of the watch, if
/// the configuration has `watch = "report"` or `"drain"` and no watch is running.
///
/// ```no_run
/// use nodegate::{Control, HealthCheck};
///
/// let report = HealthCheck::new().run(&mut Control::new())?;
/// println!("{}", report.summary);
/// # Ok::<(), nodegate::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct HealthCheck {
    config_file: Option<PathBuf>,
    arguments: Vec<String>,
}

impl HealthCheck {
    /// With the default configuration.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads this file in place of the default one.
    #[must_use]
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.config_file = Some(path.into());
        self
    }

    /// Adds whatever [`Config::set`] takes.
    #[must_use]
    pub fn arguments(mut self, arguments: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.arguments.extend(text::owned(arguments));
        self
    }

    /// Returns by `health_timeout`. A fault in the file is returned only after all that can run
    /// without its broken part has run, and what that found is logged.
    pub fn run(&self, control: &mut Control<'_>) -> Result<Report, Error> {
        let path = self.config_file.as_deref();
        let loaded = Config::load_from(path);
        let fault = loaded.as_ref().err().cloned();
        let mut config = loaded.or_else(|_| Config::load_health_keys(path)).unwrap_or_default();
        config.set_all(&self.arguments)?;
        let config = config.on_this_node(Slurmd::observed);
        let fault = fault.or(Plan::validate(&config).err());
        let result = self.run_both(&config, control);
        let Some(fault) = fault else {
            return result;
        };
        if let Some(report) = result.ok().filter(|report| !report.is_ready()) {
            control.log(Level::Error, report.summary);
        }
        Err(fault.into())
    }

    fn run_both(&self, config: &Config, control: &mut Control<'_>) -> Result<Report, Error> {
        let mut watch =
            Recovery::new().arguments(&self.arguments).timeout(config.options.health_timeout);
        if let Some(file) = &self.config_file {
            watch = watch.config_file(file);
        }
        let (token, own) = (control.cancel_token(), config.clone());
        let run = move || run_health_program(&own, &mut Control::new().cancel_with(token));
        let thread = config.options.health_program.as_ref().map(|_| sys::thread::spawn(run));
        let round = watch.one_round(control);
        let program = thread.map(|thread| {
            thread.map_err(Error::system("start a thread"))?.join().map_err(Error::of_panic)?
        });
        match (round?, program.transpose()?) {
            (Some(round), Some(program)) => {
                let checks = [program.checks, round.checks].concat();
                let both =
                    Report::new(Outcome::of(&checks), program.elapsed.max(round.elapsed), checks);
                Ok(Report { warnings: [program.warnings, round.warnings].concat(), ..both })
            }
            (round, program) => round.or(program).ok_or_else(nothing_to_run),
        }
    }
}

fn nothing_to_run() -> Error {
    let path = Config::default_path();
    Error::InvalidArgument(format!(
        "no health_program is set, and no watch after the boot; add one to {}",
        path.display()
    ))
}

/// Runs the configuration's `health_program` once.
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
    let argv = config.options.health_program.clone().ok_or_else(nothing_to_run)?;
    let (probe, timeout) = (command::health_program(argv), config.options.health_timeout);
    let plain = CheckSpec::plain(&command::KIND, probe.retry());
    let spec = CheckSpec { name: "health".to_owned(), timeout, timeout_grows: false, ..plain };
    let plan = Plan::single(spec, probe, config.options.clone());
    Session::new(plan, Slurmd::observed(), Goal::Once(timeout))?.run(control)
}
