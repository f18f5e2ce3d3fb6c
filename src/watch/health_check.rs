//! The periodic health check of a running node.

use std::path::PathBuf;

use super::Recovery;
use crate::config::{self, Config, GateOptions, Invocation, Lenient};
use crate::control::{Control, Level};
use crate::error::Error;
use crate::gate::plan::{CheckSpec, Plan};
use crate::gate::{Goal, Session};
use crate::probe::kinds::command;
use crate::report::Report;
use crate::slurm::Slurmd;
use crate::store::Store;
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
    invocation: Invocation,
}

impl HealthCheck {
    /// With the default configuration.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads this file in place of the default one.
    #[must_use]
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.invocation.config_file = Some(path.into());
        self
    }

    /// Adds whatever [`Config::set`] takes.
    #[must_use]
    pub fn arguments(mut self, arguments: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.invocation.arguments.extend(text::owned(arguments));
        self
    }

    /// Returns by `health_timeout`. A fault in the file is returned only after all that can run
    /// without its broken part has run, and what that found is logged.
    pub fn run(&self, control: &mut Control<'_>) -> Result<Report, Error> {
        let (config_file, arguments) =
            (self.invocation.portable().config_file, &self.invocation.arguments);
        let path = config_file.as_deref().or(self.invocation.file());
        let copies = Store::open().config_copies(path).unwrap_or_default();
        let lenient = Lenient { own_arguments: arguments, ..Lenient::new(Plan::validate) };
        let (config, faults) = lenient.read(&config::read_sources(path)?, &copies)?;
        let config = config.on_this_node(Slurmd::observed);
        let result = self.run_both(&config, control);
        let Some(fault) = faults.into_iter().next() else {
            return result;
        };
        if let Some(report) = result.ok().filter(|report| !report.is_ready()) {
            control.log(Level::Error, report.summary);
        }
        Err(fault.error.into())
    }

    fn run_both(&self, config: &Config, control: &mut Control<'_>) -> Result<Report, Error> {
        let watch = Recovery::of(self.invocation.clone()).timeout(config.options.health_timeout);
        let (token, options) = (control.cancel_token(), config.options.clone());
        let argv = options.health_program.clone();
        let run =
            move |argv| run_health_program(argv, &options, &mut Control::new().cancel_with(token));
        let thread = argv.map(|argv| sys::thread::spawn(move || run(argv)));
        let round = watch.one_round(control);
        let program = thread.map(|thread| {
            thread.map_err(Error::system("start a thread"))?.join().map_err(Error::of_panic)?
        });
        match (round?, program.transpose()?) {
            (Some(round), Some(program)) => {
                let checks = [program.checks, round.checks].concat();
                let warnings = [program.warnings, round.warnings].concat();
                Ok(Report::of(checks, warnings, program.elapsed.max(round.elapsed)))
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
fn run_health_program(
    argv: Vec<String>,
    options: &GateOptions,
    control: &mut Control<'_>,
) -> Result<Report, Error> {
    let (probe, timeout) = (command::health_program(argv), options.health_timeout);
    let plain = CheckSpec::plain(&command::KIND, probe.retry());
    let spec = CheckSpec { name: "health".to_owned(), ..plain }.within(Some(timeout));
    let plan = Plan::single(spec, probe, options.clone());
    Session::new(plan, Slurmd::observed(), Goal::Once(timeout))?.run(control)
}
