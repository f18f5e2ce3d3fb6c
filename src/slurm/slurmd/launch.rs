//! Runs the installed slurmd to ask it something, in ways that do not register the node.

use std::collections::BTreeMap;
use std::env;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::sys;
use crate::worker::TaskContext;

const POLL_INTERVAL: Duration = Duration::from_millis(2);
const MAX_OUTPUT_BYTES: u64 = 64 << 10;
const MAX_LOG_BYTES: u64 = 8 << 20;

/// The variables that slurmd's unit gives it, beyond those that we have ourselves.
pub(crate) type Variables = BTreeMap<String, String>;

/// The value that a program would get: the unit's, or else ours.
pub(super) fn variable(variables: &Variables, key: &str) -> Option<String> {
    variables.get(key).cloned().or_else(|| env::var(key).ok())
}

pub(super) const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

/// Whether they tell the loader anything that it was not told when it started this process.
pub(crate) fn changes_loader(variables: &Variables) -> bool {
    variables
        .iter()
        .any(|(key, value)| key.starts_with("LD_") && env::var(key).as_ref() != Ok(value))
}

/// One of Slurm's programs. It may need the unit's variables even to find its libraries.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Program {
    pub(crate) path: PathBuf,
    pub(crate) variables: Variables,
}

impl Program {
    pub(crate) fn library_path(&self) -> Option<String> {
        variable(&self.variables, LIBRARY_PATH)
    }

    /// Without the variables that are meant for the slurmd that we may run in or before: systemd's,
    /// and those that hand its sockets to its next self.
    pub(crate) fn as_daemon(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.envs(&self.variables);
        let handovers = env::vars_os().filter(|(key, _)| key.to_string_lossy().contains("_RECONF"));
        let systemds = ["NOTIFY_SOCKET", "RUNTIME_DIRECTORY"].map(Into::into);
        for key in handovers.map(|(key, _)| key).chain(systemds) {
            command.env_remove(key);
        }
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    pub(super) fn as_slurmd(&self) -> Command {
        let mut command = self.as_daemon();
        // Up to 24.11 Slurm knows a daemon by this name, and Debian's file has another.
        command.arg0("slurmd");
        // Under auth/slurm it would otherwise take over the socket of a running slurmd or sackd.
        command.env("SLURM_CONFIG_FETCH", "1");
        command
    }
}

/// The installed slurmd, with those of its options that bear on a question.
#[derive(Serialize, Deserialize)]
pub(crate) struct SlurmdCommand {
    pub(crate) program: Program,
    pub(crate) arguments: Vec<String>,
}

impl SlurmdCommand {
    /// `slurmd -G`, which loads its files and lists its GRES, and does not register.
    pub(crate) fn gres_listing(&self) -> Command {
        let mut command = self.program.as_slurmd();
        command.args(["-G", "-D"]).args(&self.arguments);
        command
    }

    /// The same for this slurm.conf, whatever slurmd would choose.
    pub(crate) fn gres_listing_of(&self, conf: &Path) -> Command {
        let mut command = self.gres_listing();
        command.arg("-f").arg(conf).env("SLURM_CONF", conf);
        command
    }
}

/// The standard output of a program that exits before it reads or changes anything.
pub(crate) fn output_of(command: &mut Command, context: &TaskContext<'_>) -> Option<String> {
    let mut program = context.spawn(command.stdout(Stdio::piped())).ok()?;
    let mut output = Vec::new();
    let read = program.stdout.take()?.take(MAX_OUTPUT_BYTES).read_to_end(&mut output);
    // The status is lost where the host ignores SIGCHLD; the output is what counts.
    let _ = program.wait();
    read.ok().map(|_| String::from_utf8_lossy(&output).into_owned())
}

/// A slurmd whose log is being read. Dropping it ends that slurmd.
pub(crate) struct LoggedSlurmd {
    slurmd: Child,
    log: io::Take<BufReader<UnixStream>>,
    partial: Vec<u8>,
    /// Whether it succeeded, once it has exited.
    ending: Option<bool>,
}

pub(crate) enum Event {
    Line(String),
    Quiet,
    Exited { has_succeeded: bool },
}

impl LoggedSlurmd {
    pub(crate) fn start(mut command: Command, context: &TaskContext<'_>) -> io::Result<Self> {
        let (log, far_end) = UnixStream::pair()?;
        log.set_read_timeout(Some(POLL_INTERVAL))?;
        // In a log, its errors would look like those of a slurmd that had been started. And it
        // would set up control groups, and lift the limits of the one that it runs in.
        let command = sys::mounts::confined(command.args(["-L", "/dev/null"]));
        let slurmd = context.spawn(command.stderr(OwnedFd::from(far_end)))?;
        let log = BufReader::new(log).take(MAX_LOG_BYTES);
        Ok(Self { slurmd, log, partial: Vec::new(), ending: None })
    }

    /// Returns within milliseconds. The exit counts and not the log's end, since a cgroup plugin
    /// may leave a process behind that keeps the log open.
    pub(crate) fn next(&mut self) -> Event {
        let read = self.log.read_until(b'\n', &mut self.partial);
        if matches!(read, Ok(1..)) {
            let line = String::from_utf8_lossy(&self.partial).trim_end().to_owned();
            self.partial.clear();
            return Event::Line(line);
        }
        if let Some(has_succeeded) = self.ending {
            return Event::Exited { has_succeeded };
        }
        // A host that ignores SIGCHLD loses the status, which is then not taken for success.
        self.ending = self.slurmd.try_wait().map_or(Some(false), |end| end.map(|s| s.success()));
        if self.ending.is_none() && read.is_ok() {
            std::thread::sleep(POLL_INTERVAL / 4);
        }
        Event::Quiet
    }
}

impl Drop for LoggedSlurmd {
    fn drop(&mut self) {
        if self.ending.is_none() {
            let _ = self.slurmd.kill();
            let _ = self.slurmd.wait();
        }
    }
}

/// The message of a line that Slurm or the loader logged as an error, unless it is only advice.
pub(crate) fn error_in(line: &str) -> Option<&str> {
    const ADVICE: [&str; 3] = [
        "If munged is up",
        "Node configuration differs from hardware",
        "Running with local config file",
    ];
    let logged = line.split_once("error: ").or(line.split_once("fatal: "));
    let logged = logged.filter(|(start, _)| !start.contains("debug")).map(|(_, rest)| rest);
    let message = logged.or(line.find("error while loading shared").map(|at| &line[at..]))?;
    (!ADVICE.iter().any(|advice| message.starts_with(advice))).then_some(message)
}

/// The first and the last of the errors that ended slurmd: its cause, and what it gave up on.
pub(super) fn summary<'a>(errors: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut errors = errors.map(str::trim).filter(|error| *error != "slurmd initialization failed");
    let first = errors.next()?;
    Some(
        errors
            .last()
            .filter(|last| *last != first)
            .map_or(first.to_owned(), |last| format!("{first}; {last}")),
    )
}

/// Whether a message of Slurm's has one of these phrases, in any case.
pub(crate) fn has_any(message: &str, phrases: &[&str]) -> bool {
    let message = message.to_ascii_lowercase();
    phrases.iter().any(|phrase| message.contains(&phrase.to_ascii_lowercase()))
}
