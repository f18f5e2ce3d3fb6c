//! The host's side of the socket.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::thread::JoinHandle;
use std::time::Duration;

use nix::poll::PollFlags;

use super::{FindHandler, Handler, Request, Response, Task, launch, server};
use crate::sys::{self, Stopped, TimeLimit};
use crate::text;

/// How long a thread that was told to end is given before it is left behind.
const THREAD_EXIT_GRACE: Duration = Duration::from_millis(50);

const FIRST_BUSY_PAUSE: Duration = Duration::from_millis(1);
const MAX_BUSY_PAUSE: Duration = Duration::from_millis(100);

/// Why a task gave no result. Reads on from the name of what was asked.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NoAnswer {
    #[error("did not answer in time")]
    Late,
    #[error(
        "did not answer in time (a thread is left waiting: no worker program is installed for this version)"
    )]
    LateOnThread,
    #[error("did not answer an earlier call, which is still waiting")]
    Busy,
    #[error("crashed the worker process")]
    Crashed,
    #[error("could not be asked: {0}")]
    Broken(String),
}

impl From<io::Error> for NoAnswer {
    fn from(error: io::Error) -> Self {
        Self::Broken(text::cause(&error))
    }
}

/// Runs one task at a time, in a server that is started on first use and replaced only once its
/// predecessor is gone.
pub(crate) struct Worker {
    find_handler: FindHandler,
    server: Option<Server>,
    /// Why a task could not even be run, as for lack of memory, until that is taken.
    pub(crate) own_fault: Option<String>,
}

impl Worker {
    pub(crate) fn new(find_handler: FindHandler) -> Self {
        Self { find_handler, server: None, own_fault: None }
    }

    pub(crate) fn only_for<T: Task>() -> Self {
        Self::new(|name| (name == T::NAME).then(Handler::of::<T>))
    }

    /// Saves the first task the wait for a server. If none starts, that task finds out why.
    pub(crate) fn start_early(&mut self) {
        self.server = Server::start(self.find_handler).ok();
    }

    pub(crate) fn run<T: Task>(
        &mut self,
        task: &T,
        limit: TimeLimit<'_>,
    ) -> Result<T::Output, NoAnswer> {
        let result = self.try_run(task, limit);
        if let Err(NoAnswer::Broken(cause)) = &result {
            self.own_fault = Some(cause.clone());
        }
        result
    }

    fn try_run<T: Task>(&mut self, task: &T, limit: TimeLimit<'_>) -> Result<T::Output, NoAnswer> {
        // glibc derives a search domain from the host name once, and keeps it.
        if self.server.as_ref().is_some_and(|server| server.hostname != sys::hostname()) {
            self.restart();
        }
        if let Some(stuck) = self.server.as_mut().filter(|server| server.is_stopped) {
            stuck.await_exit(limit)?;
            self.server = None;
        }
        let server = match &mut self.server {
            Some(server) => server,
            none => none.insert(Server::start(self.find_handler)?),
        };
        let timeout = T::BUSY_TIMEOUT.map_or(limit, |timeout| limit.at_most(timeout));
        let (mut pause, mut was_busy) = (FIRST_BUSY_PAUSE, false);
        loop {
            match server.ask(task, limit) {
                Ok(output) => return Ok(output),
                Err(NoAnswer::Busy) => was_busy = true,
                Err(no_answer) => {
                    server.stop();
                    let is_late = matches!(no_answer, NoAnswer::Late | NoAnswer::LateOnThread);
                    return Err(if was_busy && is_late { NoAnswer::Busy } else { no_answer });
                }
            }
            timeout.at_most(pause).sleep();
            if timeout.has_ended() {
                return Err(NoAnswer::Busy);
            }
            pause = MAX_BUSY_PAUSE.min(2 * pause);
        }
    }

    /// Waits until the server, and so all that it started, has been ended.
    pub(crate) fn finish(mut self, limit: TimeLimit<'_>) {
        self.restart();
        if let Some(server) = &mut self.server {
            // One that is stuck is left behind.
            let _ = server.await_exit(limit);
        }
    }

    /// Makes the next task run in a new server.
    pub(crate) fn restart(&mut self) {
        if let Some(server) = &mut self.server {
            server.stop();
        }
    }
}

struct Server {
    socket: UnixStream,
    /// Present when the server is a thread and not a process.
    thread: Option<JoinHandle<()>>,
    is_stopped: bool,
    hostname: String,
}

impl Server {
    fn start(find_handler: FindHandler) -> io::Result<Self> {
        let hostname = sys::hostname();
        let (socket, thread) = match launch::start(Stdio::null()) {
            Some(socket) => (socket, None),
            None => {
                let (socket, far_end) = UnixStream::pair()?;
                // The client sees any failure as the end of the socket.
                let serve = move || drop(server::serve(&far_end, find_handler, false));
                (socket, Some(sys::thread::spawn(serve)?))
            }
        };
        socket.set_nonblocking(true)?;
        Ok(Self { socket, thread, is_stopped: false, hostname })
    }

    fn ask<T: Task>(&mut self, task: &T, limit: TimeLimit<'_>) -> Result<T::Output, NoAnswer> {
        let request = Request {
            task: T::NAME.to_owned(),
            subject: task.subject(),
            input: serde_json::to_value(task).map_err(io::Error::from)?,
        };
        let mut line = serde_json::to_vec(&request).map_err(io::Error::from)?;
        line.push(b'\n');
        self.send(&line, limit)?;

        line.clear();
        while !line.ends_with(b"\n") {
            if !self.receive(&mut line, limit)? {
                return Err(NoAnswer::Crashed);
            }
        }
        let response: Response<_> = serde_json::from_slice(&line).map_err(io::Error::from)?;
        match response {
            Response::Done(output) => Ok(output),
            Response::Busy => Err(NoAnswer::Busy),
            Response::Broken(error) => Err(NoAnswer::Broken(error)),
        }
    }

    fn send(&mut self, mut bytes: &[u8], limit: TimeLimit<'_>) -> Result<(), NoAnswer> {
        while !bytes.is_empty() {
            self.wait_for(PollFlags::POLLOUT, limit)?;
            let sent = self.socket.write(bytes).map_err(|_| NoAnswer::Crashed)?;
            bytes = &bytes[sent..];
        }
        Ok(())
    }

    /// Appends what the server sent. False once the server is gone.
    fn receive(&mut self, bytes: &mut Vec<u8>, limit: TimeLimit<'_>) -> Result<bool, NoAnswer> {
        self.wait_for(PollFlags::POLLIN, limit)?;
        let mut buffer = [0; 16 * 1024];
        let received = self.socket.read(&mut buffer).unwrap_or(0);
        bytes.extend(&buffer[..received]);
        Ok(received > 0)
    }

    fn wait_for(&self, events: PollFlags, limit: TimeLimit<'_>) -> Result<(), NoAnswer> {
        limit.wait_for(&self.socket, events).map_err(|Stopped| match self.thread {
            Some(_) => NoAnswer::LateOnThread,
            None => NoAnswer::Late,
        })
    }

    fn stop(&mut self) {
        self.is_stopped = true;
        // Fails only if the server is gone already.
        let _ = self.socket.shutdown(Shutdown::Write);
    }

    fn await_exit(&mut self, limit: TimeLimit<'_>) -> Result<(), NoAnswer> {
        while self.receive(&mut Vec::new(), limit)? {}
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
        if self.thread.is_some()
            && let Ok(interrupt) = &sys::Waker::new()
        {
            let deadline = std::time::Instant::now() + THREAD_EXIT_GRACE;
            let _ = self.await_exit(TimeLimit { deadline, interrupt });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::time::Instant;

    use serde::{Deserialize, Serialize};

    use super::*;
    use crate::sys::Waker;
    use crate::worker::TaskContext;

    static STUCK_CALLS: AtomicUsize = AtomicUsize::new(0);

    #[derive(Serialize, Deserialize)]
    enum Act {
        Echo(String),
        Panic,
        Stick,
    }

    impl Task for Act {
        const NAME: &'static str = "act";
        type Output = String;

        fn run(self, _: &TaskContext<'_>) -> String {
            match self {
                Self::Echo(text) => text,
                Self::Panic => panic!("as asked"),
                Self::Stick => {
                    STUCK_CALLS.fetch_add(1, Ordering::SeqCst);
                    loop {
                        std::thread::park();
                    }
                }
            }
        }
    }

    fn run(worker: &mut Worker, act: Act, millis: u64) -> Result<String, NoAnswer> {
        let deadline = Instant::now() + Duration::from_millis(millis);
        let interrupt = &Waker::new().unwrap();
        worker.run(&act, TimeLimit { deadline, interrupt })
    }

    #[test]
    fn messages_larger_than_the_socket_buffer_arrive_whole() {
        let text = "line\n".repeat(200_000);
        let echoed = run(&mut Worker::only_for::<Act>(), Act::Echo(text.clone()), 60_000);
        assert!(echoed == Ok(text));
    }

    #[test]
    fn a_panic_is_reported_and_the_next_task_runs() {
        let worker = &mut Worker::only_for::<Act>();
        let error = run(worker, Act::Panic, 60_000).unwrap_err();
        assert!(error.to_string().ends_with("as asked"), "{error}");
        assert_eq!(run(worker, Act::Echo("hi".into()), 60_000).unwrap(), "hi");
    }

    #[test]
    fn no_second_server_starts_while_the_first_is_stuck() {
        let worker = &mut Worker::only_for::<Act>();
        for _ in 0..20 {
            assert_eq!(run(worker, Act::Stick, 10), Err(NoAnswer::LateOnThread));
        }
        assert!(STUCK_CALLS.load(Ordering::SeqCst) <= 1);
    }
}
