//! Runs calls that may block for ever somewhere that can be left behind.
//!
//! A stuck thread keeps its process from exiting; a stuck child process does not. So such calls
//! go to the installed `nodegate` program, over a socket, as one line of JSON each way. Where that
//! program is not installed, the same server runs on a thread. `nodegate check` forks its first workers.
//!
//! No process id is kept. Shutting down our side of the socket tells the worker to kill itself,
//! and the end of its side tells us that it is really gone.

mod blame;
mod client;
mod connection;
mod context;
mod files;
mod launch;
mod lock;
pub(crate) mod program;
mod server;

use std::time::Duration;

pub(crate) use client::{NoAnswer, Worker};
pub(crate) use context::TaskContext;
pub(crate) use files::{
    Entries, Inspect, ListFolder, OneOffRunner, ReadFile, first_file, inspect_once, is_present,
};
pub(crate) use launch::{VERSION, fork_spares, keep_open, serve_if_asked, start_detached};
#[cfg(any(test, fuzzing))]
pub(crate) use lock::fuzz;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A blocking call, with its arguments.
pub(crate) trait Task: Serialize + DeserializeOwned {
    /// Names the task between processes.
    const NAME: &'static str;
    /// How long to wait for the same call while it is stuck elsewhere, if not for the whole limit.
    const STUCK_TIMEOUT: Option<Duration> = None;
    /// Whether it may run again after its worker was killed halfway.
    const MAY_REPEAT: bool = true;
    /// Whether a new subject means that the last one is gone, so that a server which is stuck in
    /// that is not waited for.
    const REPLACES_ITS_SUBJECT: bool = false;
    type Output: Serialize + DeserializeOwned;

    /// What the call can get stuck on. Only one call on a subject runs at a time on the machine.
    fn subject(&self) -> Option<String> {
        None
    }

    /// How long to wait for the same call while it is under way elsewhere, if not for the whole limit.
    fn busy_timeout(&self) -> Option<Duration> {
        None
    }

    fn run(self, context: &TaskContext<'_>) -> Self::Output;
}

/// The server's entry for one kind of [`Task`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct Handler {
    name: &'static str,
    run: fn(Value, &TaskContext<'_>) -> serde_json::Result<Value>,
}

/// Gives the handler for a task's name.
pub(crate) type FindHandler = fn(&str) -> Option<Handler>;

pub(crate) const TASKS: &[Handler] = &[
    Handler::of::<files::FindEntry>(),
    Handler::of::<Inspect>(),
    Handler::of::<ListFolder>(),
    Handler::of::<ReadFile>(),
    Handler::of::<program::RunProgram>(),
];

impl Handler {
    pub(crate) fn find(list: &[Self], name: &str) -> Option<Self> {
        list.iter().find(|handler| handler.name == name).copied()
    }

    pub(crate) const fn of<T: Task>() -> Self {
        Self {
            name: T::NAME,
            run: |input, context| {
                serde_json::to_value(serde_json::from_value::<T>(input)?.run(context))
            },
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Request {
    task: String,
    subject: Option<String>,
    input: Value,
    /// How long ago the task was made.
    delay: Duration,
    time_left: Duration,
}

#[derive(Serialize, Deserialize)]
enum Response<T> {
    /// The task has its lock, and calls before it ran out of this much time. Another response follows.
    Began {
        tried_in_vain: Duration,
    },
    Done(T),
    /// The task gave up by itself at the end of its time.
    RanOut(T),
    Busy(lock::Busy),
    /// Trouble of our own.
    Broken(String),
    /// A process's last words.
    Crashed,
}

fn to_line(message: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
