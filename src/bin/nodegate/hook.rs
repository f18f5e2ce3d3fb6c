//! `nodegate-prolog` and `nodegate-epilog`.

use std::env;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use nodegate::{JobBoundary, JobCheck, Level};

use crate::args::HookCli;
use crate::reporter::Reporter;

/// `None` unless the program was started as a hook. A site's link may have any name, so Slurm's
/// word counts first.
pub(crate) fn boundary(name: &Path) -> Option<JobBoundary> {
    let by_name = match name.file_name()?.to_str() {
        Some("nodegate-prolog") => Some(JobBoundary::Start),
        Some("nodegate-epilog") => Some(JobBoundary::End),
        Some("nodegate-health") => return None,
        // A site's script may run any other command.
        _ if env::args_os().len() > 1 => return None,
        _ => None,
    };
    match env::var("SLURM_SCRIPT_CONTEXT").unwrap_or_default().split_once('_') {
        Some(("prolog", "slurmd" | "slurmctld")) => Some(JobBoundary::Start),
        Some(("epilog", "slurmd" | "slurmctld")) => Some(JobBoundary::End),
        _ => by_name,
    }
}

/// Any status but 0 makes Slurm drain the node for good and hold the job, so only a refusal has one.
pub(crate) fn run(boundary: JobBoundary, reporter: &Reporter) -> ExitCode {
    // Slurm gives no arguments, and setting up the parser would be a tenth of a hook's time.
    let cli = match (env::args_os().len() > 1).then(HookCli::try_parse).transpose() {
        Ok(cli) => cli.unwrap_or_default(),
        Err(error) if error.use_stderr() && env::var_os("SLURM_SCRIPT_CONTEXT").is_some() => {
            let problem = error.to_string();
            let problem = problem.lines().next().unwrap_or_default().trim_start_matches("error: ");
            reporter.log(Level::Error, &format!("{problem}; going on without arguments"));
            HookCli::default()
        }
        Err(error) => error.exit(),
    };
    let settings = cli.set.iter().map(|set| set.to_string_lossy());
    let check = cli.config.iter().fold(JobCheck::new(boundary), JobCheck::config_file);
    let report = check.arguments(settings).run(&mut reporter.quiet_control());
    if cli.json {
        reporter.print(&report.to_json());
    }
    ExitCode::from(u8::from(report.refuses_job()))
}
