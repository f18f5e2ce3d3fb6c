//! The worker's side of the socket.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::getpgrp;
use serde_json::Value;

use super::context::{self, TaskContext};
use super::lock::Lock;
use super::{FindHandler, Request, Response, to_line};
use crate::error::Error;
use crate::sys;

/// For a worker process, whose standard input is the socket.
pub(super) fn serve_as_process(socket: &UnixStream, find_handler: FindHandler) -> io::Result<()> {
    sys::last_words::leave(to_line(&Response::<()>::Crashed)?)?;
    sys::thread::spawn(die_on_hang_up)?;
    super::launch::greet(socket)?;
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
        let (response, trouble) =
            sys::trouble::during(|| answer(request, socket, find_handler, is_own_process));
        socket.write_all(&to_line(
            &trouble.map_or(response, |cause| Ok(Response::Broken(cause)))?,
        )?)?;
    }
    Ok(())
}

fn answer(
    request: Request,
    mut socket: &UnixStream,
    find_handler: FindHandler,
    is_own_process: bool,
) -> io::Result<Response<Value>> {
    let take = |subject: &String| Lock::take(&request.task, subject, request.time_left);
    let lock = match request.subject.as_ref().map(take).transpose() {
        Ok(lock) => lock.unwrap_or_default(),
        Err(busy) => return Ok(Response::Busy(busy)),
    };
    // Only a call that was held up needs to know, and it must know even if the task hangs.
    if request.delay > Duration::ZERO {
        let began = Response::<()>::Began { tried_in_vain: lock.tried_in_vain() };
        socket.write_all(&to_line(&began)?)?;
    }
    let (client, delay) = (Some(socket), request.delay);
    let context = TaskContext { client, lock, is_own_process, delay, ..TaskContext::default() };
    let output = Error::catching(|| dispatch(request, find_handler, &context));
    let has_run_out = context.has_run_out.get();
    context.lock.release(has_run_out);
    Ok(match output {
        Ok(output) if has_run_out => Response::RanOut(output),
        Ok(output) => Response::Done(output),
        Err(error) => Response::Broken(error.to_string()),
    })
}

fn dispatch(
    request: Request,
    find_handler: FindHandler,
    context: &TaskContext<'_>,
) -> Result<Value, Error> {
    let handler = find_handler(&request.task)
        .ok_or_else(|| Error::Internal(format!("no task is named {}", request.task)))?;
    (handler.run)(request.input, context).map_err(|error| Error::Internal(error.to_string()))
}
