//! The worker's side of the socket.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::getpgrp;

use super::{Handler, OWN_PROGRAM, Request, Response, WORKER_ARGUMENT};
use crate::error::Error;
use crate::sys;

/// Becomes a worker, never to return, if this program was started as one.
pub(crate) fn serve_if_asked(handlers: &'static [Handler]) {
    if std::env::args_os().nth(1).is_some_and(|arg| arg == WORKER_ARGUMENT) {
        let served = serve_standard_input(handlers);
        std::process::exit(served.is_err().into());
    }
    // The link survives an upgrade that replaces the file; the path, which tools such as
    // Valgrind report correctly, does not.
    let path = std::env::current_exe().ok().filter(|path| path.exists());
    OWN_PROGRAM.get_or_init(|| path.unwrap_or_else(|| "/proc/self/exe".into()));
}

fn serve_standard_input(handlers: &'static [Handler]) -> io::Result<()> {
    sys::process::detach()?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    sys::thread::spawn(die_on_hang_up)?;
    serve(&socket, handlers)
}

/// Ends this process, and whatever it started, even in the middle of a task.
fn die_on_hang_up() {
    let stdin = io::stdin();
    let hang_up = PollFlags::from_bits_retain(libc::POLLRDHUP);
    while poll(&mut [PollFd::new(stdin.as_fd(), hang_up)], PollTimeout::NONE).is_err() {}
    let _ = killpg(getpgrp(), Signal::SIGKILL);
}

/// Answers requests until the client hangs up.
pub(super) fn serve(mut socket: &UnixStream, handlers: &[Handler]) -> io::Result<()> {
    for line in BufReader::new(socket).lines() {
        let request: Request = serde_json::from_str(&line?)?;
        let response: Response<_> =
            Error::catching(|| dispatch(request, handlers)).map_err(|error| error.to_string());
        let mut line = serde_json::to_vec(&response)?;
        line.push(b'\n');
        socket.write_all(&line)?;
    }
    Ok(())
}

fn dispatch(request: Request, handlers: &[Handler]) -> Result<serde_json::Value, Error> {
    let handler = handlers
        .iter()
        .find(|handler| handler.name == request.task)
        .ok_or_else(|| Error::Internal(format!("no task is named {}", request.task)))?;
    (handler.run)(request.input).map_err(|error| Error::Internal(error.to_string()))
}
