//! Runs another program, from the worker, for a limited time.

mod tail;

use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use self::tail::Tail;
use super::{Task, TaskContext};
use crate::{sys, text};

pub(crate) const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const MIN_PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSE: Duration = Duration::from_millis(25);
/// All that a pipe can hold, so that the last read reaches the end: 16 pages, which on aarch64 may
/// have 64 KiB each.
const PIPE_BYTES: usize = 1 << 20;
/// A periodic caller should hear at once that the last run is still there.
const BRIEF_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RunProgram {
    /// Not empty. The first is an absolute path, or a name to find in [`PATH`].
    pub(crate) argv: Vec<String>,
    /// All of its environment but `PATH`.
    pub(crate) environment: Vec<(String, String)>,
    /// Whether what it puts in another process group outlives its exit, as under slurmd.
    pub(crate) may_detach: bool,
    pub(crate) timeout: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) end: End,
    /// Its last few lines, from stdout and stderr together.
    pub(crate) output: String,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum End {
    Exited(i32),
    Signalled(i32),
    Hung,
    NotFound,
    /// Another user could have written it, in the way given.
    Untrusted(String),
    NotStarted(String),
    /// It could not be started for lack of memory, processes or descriptors.
    NoResources(String),
    /// Without a worker process, a host that reaps all children takes the status.
    StatusLost,
}

impl Task for RunProgram {
    const NAME: &'static str = "run-program";
    const STUCK_TIMEOUT: Option<Duration> = Some(BRIEF_WAIT);
    type Output = Run;

    fn subject(&self) -> Option<String> {
        Some(format!("{:?}", self.argv))
    }

    /// Only the health program may detach, and slurmd starts that again in any case.
    fn busy_timeout(&self) -> Option<Duration> {
        self.may_detach.then_some(BRIEF_WAIT)
    }

    fn run(self, context: &TaskContext<'_>) -> Run {
        let deadline = Instant::now() + self.timeout.saturating_sub(context.delay);
        let mut tail = Tail::default();
        let end = match self.start(context) {
            Ok((program, output)) => supervise(program, output, &mut tail, deadline, context),
            Err(end) => end,
        };
        if self.may_detach && matches!(end, End::Exited(_)) {
            context.spare_children();
        }
        context.has_run_out.set(end == End::Hung);
        Run { end, output: tail.quote() }
    }
}

impl RunProgram {
    fn start(&self, context: &TaskContext<'_>) -> Result<(Child, PipeReader), End> {
        let path = self.locate().ok_or(End::NotFound)?;
        sys::reason_to_distrust(&path).map_or(Ok(()), |reason| Err(End::Untrusted(reason)))?;
        let spawn = || {
            let (output, input) = io::pipe()?;
            let mut command = Command::new(&path);
            command.arg0(&self.argv[0]).args(&self.argv[1..]).current_dir("/");
            command.env_clear().env("PATH", PATH).envs(self.environment.iter().cloned());
            command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input);
            // A group of its own, so that a script's `kill 0` does not end the worker.
            Ok((context.spawn(command.process_group(0))?, output))
        };
        spawn().map_err(|error: io::Error| match error.raw_os_error() {
            Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE) => {
                End::NoResources(text::cause(&error))
            }
            _ => End::NotStarted(text::cause(&error)),
        })
    }

    fn locate(&self) -> Option<PathBuf> {
        // Joining an absolute path yields that path.
        let mut candidates = PATH.split(':').map(|folder| Path::new(folder).join(&self.argv[0]));
        candidates.find(|path| !path.metadata().is_err_and(|e| e.kind() == io::ErrorKind::NotFound))
    }
}

/// The program's exit ends the run, and not the end of its output, which a child may keep open.
fn supervise(
    mut program: Child,
    output: PipeReader,
    tail: &mut Tail,
    deadline: Instant,
    context: &TaskContext<'_>,
) -> End {
    let mut output = Some(output);
    let mut buffer = vec![0; PIPE_BYTES];
    let mut read = |timeout| {
        let fds = Vec::from_iter(output.as_ref().map(AsFd::as_fd));
        if sys::poll_readable(&fds, timeout).contains(&true) {
            match output.as_mut().map(|pipe| pipe.read(&mut buffer)) {
                Some(Ok(length @ 1..)) => tail.push(&buffer[..length]),
                _ => output = None,
            }
        }
    };
    let began = Instant::now();
    let end = loop {
        // Most programs end within milliseconds.
        let pause = (began.elapsed() / 8).clamp(MIN_PAUSE, MAX_PAUSE);
        read(pause.min(deadline.saturating_duration_since(Instant::now())));
        match program.try_wait() {
            Ok(Some(status)) => {
                break status
                    .code()
                    .map_or(End::Signalled(status.signal().unwrap_or(0)), End::Exited);
            }
            Ok(None)
                if Instant::now() < deadline && !context.is_abandoned_within(Duration::ZERO) => {}
            Ok(None) => break End::Hung,
            Err(_) => break End::StatusLost,
        }
    };
    read(Duration::ZERO);
    // Fails only if nothing is left of the group.
    let _ = killpg(Pid::from_raw(program.id().cast_signed()), Signal::SIGKILL);
    if end == End::Hung {
        context.reap_later(program);
    }
    end
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use nix::fcntl::{FcntlArg, fcntl};

    use super::*;

    #[test]
    fn the_last_line_is_read_from_a_full_pipe_of_64_kib_pages() {
        let (output, mut input) = io::pipe().unwrap();
        fcntl(&input, FcntlArg::F_SETPIPE_SZ(16 * (64 << 10))).unwrap();
        input.write_all(&b"\n".repeat(1_000_000)).unwrap();
        input.write_all(b"the cause").unwrap();
        let mut program = Command::new("true").process_group(0).spawn().unwrap();
        program.wait().unwrap();
        let mut tail = Tail::default();
        let end = supervise(program, output, &mut tail, Instant::now(), &TaskContext::default());
        assert_eq!((end, tail.quote().as_str()), (End::Exited(0), "the cause"));
    }
}
