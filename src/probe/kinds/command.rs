//! `command`: a site's program exits 0.

use std::time::Duration;

use crate::probe::{Built, Kind, Probe, ProbeContext, ProbeFactory, Retry, Triggers, Verdict};
use crate::settings::Settings;
use crate::slurm::Slurmd;
use crate::worker::NoAnswer;
use crate::worker::program::{End, Run};

pub(crate) const KIND: Kind =
    Kind { keys: &["run", "fail_on"], needs_one_of: &["run"], ..Kind::new("command", build) };

/// Slurm's own limit for a health check.
const PROBE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
struct Command {
    argv: Vec<String>,
    fail_on: Vec<i32>,
    may_detach: bool,
}

fn build(settings: &Settings) -> Built {
    let code = |text: &String| text.parse().ok().filter(|code| (1..=255).contains(code));
    let fail_on = match settings.list("fail_on").zip(settings.find("fail_on")) {
        Some((codes, setting)) => (codes.iter().map(code).collect::<Option<_>>())
            .ok_or_else(|| setting.error("expected exit codes from 1 to 255, such as [2, 3]"))?,
        None => Vec::new(),
    };
    let argv = settings.argv("run")?.unwrap_or_default();
    Ok(ProbeFactory::cloning(Command { argv, fail_on, may_detach: false }))
}

pub(crate) fn health_program(argv: Vec<String>) -> Box<dyn Probe> {
    Box::new(Command { argv, fail_on: Vec::new(), may_detach: true })
}

impl Probe for Command {
    fn retry(&self) -> Retry {
        Retry::Backoff
    }

    fn default_timeout(&self) -> Option<Duration> {
        Some(PROBE_TIMEOUT)
    }

    fn runs_at_job(&self) -> bool {
        false
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::default()
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let mut environment = vec![("SLURMD_NODENAME".to_owned(), context.likely_node_name())];
        environment.extend(std::env::var("SLURM_CONF").map(|path| ("SLURM_CONF".to_owned(), path)));
        let run = context.run_program(self.argv.clone(), environment, self.may_detach);
        let has_run = matches!(run, Ok(Run { end: End::Exited(1..), .. }));
        let verdict = judge(&self.argv[0], run, &self.fail_on);
        match has_run && !nix::unistd::geteuid().is_root() {
            true => Verdict::new(verdict.state, verdict.message + "; it may need root"),
            false => verdict,
        }
    }
}

pub(super) fn judge(program: &str, run: Result<Run, NoAnswer>, fail_on: &[i32]) -> Verdict {
    let Run { end, output } = match run {
        Ok(run) => run,
        Err(NoAnswer::Busy) => {
            return Verdict::waiting(format!("{program} is hung from an earlier run"));
        }
        Err(NoAnswer::Broken(cause)) => {
            return Verdict::unknown(format_args!("{program}: {cause}"));
        }
        Err(no_answer @ (NoAnswer::Late | NoAnswer::LateOnThread)) => {
            return Verdict::waiting(format!("{program} is hung: its filesystem {no_answer}"));
        }
        Err(no_answer) => return Verdict::waiting(format!("{program} {no_answer}")),
    };
    let output = if output.is_empty() { output } else { format!("; its last output: {output}") };
    match end {
        End::Exited(0) => Verdict::ready(format!("{program} passed")),
        End::Exited(code) if fail_on.contains(&code) => {
            Verdict::failed(format!("{program} exited with {code}{output}"))
        }
        End::Exited(code) => Verdict::waiting(format!("{program} exited with {code}{output}")),
        End::Signalled(signal) => {
            Verdict::waiting(format!("{program} died of signal {signal}{output}"))
        }
        End::Hung => {
            Verdict::waiting(format!("{program} hung and was killed at its timeout{output}"))
        }
        End::NotFound => Verdict::waiting(format!("{program} does not exist yet")),
        End::NotStarted(cause) => Verdict::waiting(format!("cannot run {program}: {cause}")),
        End::NoResources(cause) => Verdict::unknown(cause),
        End::Untrusted(reason) => Verdict::failed(format!(
            "refusing to run {program} as root: {reason}; let only root write to it"
        )),
        End::StatusLost => Verdict::failed(format!(
            "the host process took the exit status of {program}; install nodegate's worker"
        )),
    }
}
