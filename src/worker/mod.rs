//! Runs calls that may block for ever somewhere that can be left behind.
//!
//! A stuck thread keeps its process from exiting; a stuck child process does not. So such calls
//! go to the installed `nodegate` program, over a socket, as one line of JSON each way. Where that
//! program is not installed, the same server runs on a thread.
//!
//! No process id is kept. Shutting down our side of the socket tells the worker to kill itself,
//! and the end of its side tells us that it is really gone.

mod client;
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
pub(crate) use launch::{keep_open, serve_if_asked};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A blocking call, with its arguments.
pub(crate) trait Task: Serialize + DeserializeOwned {
    /// Names the task between processes.
    const NAME: &'static str;
    /// How long to wait for the same call to end elsewhere, if not for the whole limit.
    const BUSY_TIMEOUT: Option<Duration> = None;
    type Output: Serialize + DeserializeOwned;

    /// What the call can get stuck on. Only one call on a subject runs at a time on the machine.
    fn subject(&self) -> Option<String> {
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
}

#[derive(Serialize, Deserialize)]
enum Response<T> {
    Done(T),
    Busy,
    Broken(String),
}
