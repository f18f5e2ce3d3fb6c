//! The `nodegate` command.

mod args;
mod head;
mod hook;
mod line_writer;
mod live;
mod ranking;
mod render;
mod reporter;
mod validate;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use args::{Cli, Command, Flags, HealthCli};
use clap::{CommandFactory, Parser};
use clap_complete::Shell;
use line_writer::LineWriter;
use nodegate::{
    Config, Control, Error, Gate, HealthCheck, Hold, HoldStatus, Incident, Level, Outcome,
    Recovery, RecoveryReport, SlurmPrograms, SrvResolver, State,
};
use reporter::Reporter;

#[derive(Debug, Clone, Copy)]
enum Exit {
    Ready = 0,
    NotReady = 1,
    BadUsage = 2,
    Failed = 3,
}

impl From<Outcome> for Exit {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Ready => Self::Ready,
            Outcome::Failed => Self::Failed,
            _ => Self::NotReady,
        }
    }
}

impl From<&Error> for Exit {
    fn from(error: &Error) -> Self {
        match error {
            Error::Config(_) | Error::InvalidArgument(_) => Self::BadUsage,
            _ => Self::Failed,
        }
    }
}

fn main() -> ExitCode {
    nodegate::serve_if_worker();
    let reporter = Reporter::new();
    // Slurm passes a hook or a health check no arguments, so the program's name selects these.
    let name = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
    if let Some(boundary) = hook::boundary(&name) {
        return hook::run(boundary, &reporter);
    }
    let parsed = match name.ends_with("nodegate-health") {
        true => HealthCli::try_parse().map(|cli| Command::Health(cli.flags)),
        false => Cli::try_parse().map(|cli| cli.command),
    };
    let command = match parsed {
        Ok(command) => command,
        Err(error) => return usage(&error, &reporter),
    };
    let result = match &command {
        Command::Check(flags) => check(flags, &reporter),
        Command::Wait(flags) => wait(flags, &reporter),
        Command::Hold { flags, before_mounts: true, .. } => {
            Ok(hold(Hold::before_mounts(), flags, &reporter))
        }
        Command::Hold { flags, slurmd_options, .. } => {
            let slurmd_options = slurmd_options.iter().map(|option| option.to_string_lossy());
            Ok(hold(Hold::before_start(slurmd_options), flags, &reporter))
        }
        Command::Validate { flags, node } => validate::validate(flags, node.as_deref(), &reporter),
        Command::Fleet { since: None, json } => head::fleet(*json, &reporter),
        Command::Fleet { since: Some(period), json } => ranking::ranking(period, *json, &reporter),
        Command::Release { nodes, check, json } => {
            head::release(nodes, check.as_deref(), *json, &reporter)
        }
        Command::Recover { flags, slurmd_options } => {
            recover(Recovery::run, flags, slurmd_options, &reporter)
        }
        Command::Watch { flags, slurmd_options } => {
            recover(Recovery::watch, flags, slurmd_options, &reporter)
        }
        Command::Stopped { slurmd_options } => stopped(slurmd_options, &reporter),
        Command::Status(flags) => status(flags, &reporter),
        Command::Init(flags) => init(flags, &reporter),
        Command::Which(flags) => which(flags, &reporter),
        Command::Completions { shell } => Ok(completions(*shell, &reporter)),
        Command::Health(flags) => health(flags, &reporter),
        Command::Resolve { flags, name } => resolve(flags, name.as_deref(), &reporter),
    };
    let exit = result.unwrap_or_else(|error| {
        reporter.log(Level::Error, &error.to_string());
        Exit::from(&error)
    });
    ExitCode::from(exit as u8)
}

/// Prints help or a usage error. A mistyped hold still obeys the rules that forbid holding, so that
/// the `disable` file always gets slurmd started.
fn usage(error: &clap::Error, reporter: &Reporter) -> ExitCode {
    let _ = error.print();
    let is_hold = std::env::args_os().nth(1).is_some_and(|command| command == "hold");
    let exemption = || Hold::before_start([""; 0]).exemption();
    match (is_hold && error.use_stderr()).then(exemption).flatten() {
        Some(reason) => reporter.log(Level::Info, &format!("not holding: {reason}")),
        None if error.use_stderr() => return ExitCode::from(Exit::BadUsage as u8),
        None => {}
    }
    ExitCode::SUCCESS
}

fn config(flags: &Flags) -> Result<Config, Error> {
    let mut config = flags.config.as_ref().map_or_else(Config::load_default, Config::load)?;
    config.set_all(flags.assignments())?;
    Ok(config)
}

fn health(flags: &Flags, reporter: &Reporter) -> Result<Exit, Error> {
    let limit = flags.timeout.iter().map(|timeout| format!("health_timeout={timeout}"));
    let mut health = HealthCheck::new().arguments(flags.assignments()).arguments(limit);
    if let Some(file) = &flags.config {
        health = health.config_file(file);
    }
    let report = health.run(&mut reporter.quiet_control())?;
    // slurmd logs what a health check prints, so that is one line.
    let shown = report.checks.iter().filter(|check| report.is_ready() || check.holds());
    let rows = render::rows(&Vec::from_iter(shown.cloned()), &console::Style::new());
    reporter.print(&if flags.json { report.to_json() } else { rows.join("; ") });
    Ok(report.outcome.into())
}

fn check(flags: &Flags, reporter: &Reporter) -> Result<Exit, Error> {
    nodegate::fork_spare_workers();
    let mut logged = Vec::new();
    let mut control = Control::new()
        .on_log(|level, line| logged.push((level, line.to_owned())))
        .on_progress(|_| {});
    let report = Gate::new(&config(flags)?)?.check_with(&mut control)?;
    drop(control);
    // The table has the report's warnings.
    logged.retain(|(_, line)| flags.json || !report.warnings.contains(line));
    logged.iter().for_each(|(level, line)| reporter.log(*level, line));
    reporter.print(&if flags.json { report.to_json() } else { render::report(&report) });
    Ok(report.outcome.into())
}

fn wait(flags: &Flags, reporter: &Reporter) -> Result<Exit, Error> {
    let report = Gate::new(&config(flags)?)?.wait_with(&mut reporter.control())?;
    let level = if report.is_ready() { Level::Info } else { Level::Error };
    reporter.log(level, &report.to_string());
    if flags.json {
        reporter.print(&report.to_json());
    }
    Ok(report.outcome.into())
}

fn hold(hold: Hold, flags: &Flags, reporter: &Reporter) -> Exit {
    let mut hold = hold.arguments(flags.assignments());
    if let Some(file) = &flags.config {
        hold = hold.config_file(file);
    }
    let held = hold.run(&mut reporter.control());
    if flags.json {
        LineWriter::new(io::stdout).write_line(held.to_json());
    }
    match (&held.error, &held.report) {
        _ if held.starts_slurmd() => Exit::Ready,
        (Some(error), _) => error.into(),
        (None, Some(report)) => report.outcome.into(),
        (None, None) => Exit::NotReady,
    }
}

fn recover(
    run: fn(&Recovery, &mut Control<'_>) -> Result<RecoveryReport, Error>,
    flags: &Flags,
    slurmd_options: &[OsString],
    reporter: &Reporter,
) -> Result<Exit, Error> {
    let slurmd_options = slurmd_options.iter().map(|option| option.to_string_lossy());
    let mut recovery =
        Recovery::new().slurmd_options(slurmd_options).arguments(flags.assignments());
    if let Some(file) = &flags.config {
        recovery = recovery.config_file(file);
    }
    if let Some(timeout) = timeout(flags)? {
        recovery = recovery.timeout(timeout);
    }
    let recovered = run(&recovery, &mut reporter.quiet_control())?;
    let (level, lead, exit) = match recovered.state {
        State::Ready | State::Skipped => (Level::Info, "", Exit::Ready),
        State::Waiting => (Level::Error, "timed out: ", Exit::NotReady),
        State::Failed => (Level::Error, "timed out: ", Exit::Failed),
    };
    reporter.log(level, &format!("{lead}{}", recovered.summary));
    if flags.json {
        reporter.print(&recovered.to_json());
    }
    Ok(exit)
}

fn stopped(slurmd_options: &[OsString], reporter: &Reporter) -> Result<Exit, Error> {
    let slurmd_options = slurmd_options.iter().map(|option| option.to_string_lossy());
    nodegate::mark_stopped(slurmd_options, &mut reporter.quiet_control()).map(|()| Exit::Ready)
}

fn timeout(flags: &Flags) -> Result<Option<Duration>, Error> {
    let timeout = flags.timeout.as_deref().map(nodegate::parse_duration).transpose();
    timeout.map_err(|error| Error::InvalidArgument(format!("--timeout: {error}")))
}

fn warn_of_settings(flags: &Flags, command: &str, reporter: &Reporter) {
    if flags.config.is_some() || !flags.set.is_empty() || !flags.only.is_empty() {
        reporter
            .log(Level::Warning, &format!("--config, --set and --only do not affect {command}"));
    }
}

fn status(flags: &Flags, reporter: &Reporter) -> Result<Exit, Error> {
    warn_of_settings(flags, "status", reporter);
    let Some(status) = HoldStatus::read()? else {
        reporter.print(&render::no_hold(&Incident::read_all()?, flags.json));
        return Ok(Exit::NotReady);
    };
    reporter.print(&if flags.json { status.to_json() } else { status.to_string() });
    Ok(match status.state {
        _ if status.is_ready() => Exit::Ready,
        State::Ready | State::Skipped => Exit::Ready,
        State::Waiting => Exit::NotReady,
        State::Failed => Exit::Failed,
    })
}

fn init(flags: &Flags, reporter: &Reporter) -> Result<Exit, Error> {
    warn_of_settings(flags, "init", reporter);
    let text = nodegate::describe_node()?;
    let text =
        if flags.json { format!("{}\n", serde_json::json!({ "config": text })) } else { text };
    Ok(write_stdout(text.as_bytes(), reporter))
}

fn which(flags: &Flags, reporter: &Reporter) -> Result<Exit, Error> {
    let found = SlurmPrograms::find(&config(flags)?)?;
    reporter.print(&if flags.json { found.to_json() } else { render::programs(&found) });
    Ok(if found.slurmd.is_some() { Exit::Ready } else { Exit::NotReady })
}

fn completions(shell: Shell, reporter: &Reporter) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "nodegate", &mut script);
    write_stdout(&script, reporter)
}

/// For output that is saved as a file, where a lost end must not pass for success.
fn write_stdout(content: &[u8], reporter: &Reporter) -> Exit {
    match io::stdout().write_all(content) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            reporter.log(Level::Error, &format!("cannot write the output: {error}"));
            Exit::Failed
        }
        Ok(()) | Err(_) => Exit::Ready,
    }
}

fn resolve(flags: &Flags, name: Option<&str>, reporter: &Reporter) -> Result<Exit, Error> {
    warn_of_settings(flags, "resolve", reporter);
    let resolver = name.map_or(Ok(SrvResolver::controller()), SrvResolver::new)?;
    let lookup = match timeout(flags)? {
        Some(timeout) => resolver.wait(timeout, &mut reporter.control())?,
        None => resolver.lookup(&mut reporter.quiet_control())?,
    };
    reporter.print(&if flags.json { lookup.to_json() } else { render::lookup(&lookup) });
    Ok(if lookup.records.is_empty() { Exit::NotReady } else { Exit::Ready })
}
