//! The worker's side of the socket.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::getpgrp;

use super::context::{self, TaskContext};
use super::lock::{Busy, Lock};
use super::{FindHandler, Request, Response};
use crate::error::Error;
use crate::sys;

/// For a worker process, whose standard input is the socket.
pub(super) fn serve_as_process(socket: &UnixStream, find_handler: FindHandler) -> io::Result<()> {
    sys::thread::spawn(die_on_hang_up)?;
    let served = serve(socket, find_handler, true);
    context::kill_children();
    served
}

/// Ends this process, and whatever it started, even in the middle of a task.
fn die_on_hang_up() {
    let stdin = io::stdin();
    let hang_up = PollFlags::from_bits_retain(libc::POLLRDHUP);
    while poll(&mut [PollFd::new(stdin.as_fd(), hang_up)], PollTimeout::NONE).is_err() {}
    context::kill_children();
    let _ = killpg(getpgrp(), Signal::SIGKILL);
}

/// Answers requests until the client hangs up.
pub(super) fn serve(
    mut socket: &UnixStream,
    find_handler: FindHandler,
    is_own_process: bool,
) -> io::Result<()> {
    for line in BufReader::new(socket).lines() {
        let request: Request = serde_json::from_str(&line?)?;
        let response = match Lock::take(&request.task, request.subject.as_deref()) {
            Ok(lock) => {
                let context = TaskContext { client: Some(socket), lock, is_own_process };
                Error::catching(|| dispatch(request, find_handler, &context))
                    .map_or_else(|error| Response::Broken(error.to_string()), Response::Done)
            }
            Err(Busy) => Response::Busy,
        };
        let mut line = serde_json::to_vec(&response)?;
        line.push(b'\n');
        socket.write_all(&line)?;
    }
    Ok(())
}

fn dispatch(
    request: Request,
    find_handler: FindHandler,
    context: &TaskContext<'_>,
) -> Result<serde_json::Value, Error> {
    let handler = find_handler(&request.task)
        .ok_or_else(|| Error::Internal(format!("no task is named {}", request.task)))?;
    (handler.run)(request.input, context).map_err(|error| Error::Internal(error.to_string()))
}
