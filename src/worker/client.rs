//! Gets a task's answer from a server, or says whose fault it is that there is none.

use std::io;
use std::time::{Duration, Instant};

use super::blame::Account;
use super::connection::Connection;
use super::{FindHandler, Handler, Request, Response, Task, to_line};
use crate::sys::{self, Stopped, TimeLimit};
use crate::text;

const FIRST_BUSY_PAUSE: Duration = Duration::from_millis(1);
const MAX_BUSY_PAUSE: Duration = Duration::from_millis(100);
/// More tries would only feed whatever kills the workers.
const MAX_KILLS: usize = 2;

const KILLED: &str = "the worker process was killed";
const NO_TURN: &str = "an earlier run is still under way";
const NO_TIME: &str = "an earlier run left too little time";

/// Why a task gave no result. Reads on from the name of what was asked.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NoAnswer {
    #[error("did not answer in time")]
    Late,
    #[error(
        "did not answer in time (a thread is left waiting: no worker program is installed for this version)"
    )]
    LateOnThread,
    /// That call is stuck, and not merely under way.
    #[error("did not answer an earlier call, which is still waiting")]
    Busy,
    #[error("crashed the worker process")]
    Crashed,
    /// Trouble of our own, which says nothing about the node.
    #[error("could not be asked: {0}")]
    Broken(String),
}

impl From<io::Error> for NoAnswer {
    fn from(error: io::Error) -> Self {
        Self::Broken(text::cause(&error))
    }
}

/// Runs one task at a time, in a server that is started on first use and replaced only once its
/// predecessor, or what that is stuck in, is gone.
pub(crate) struct Worker {
    find_handler: FindHandler,
    server: Option<Connection>,
    /// That of the last task.
    subject: Option<String>,
    /// Why a task could not even be run, as for lack of memory, until that is taken.
    pub(crate) own_fault: Option<String>,
}

impl Worker {
    pub(crate) fn new(find_handler: FindHandler) -> Self {
        Self { find_handler, server: None, subject: None, own_fault: None }
    }

    pub(crate) fn only_for<T: Task>() -> Self {
        Self::new(|name| (name == T::NAME).then(Handler::of::<T>))
    }

    /// Saves the first task the wait for a server. If none starts, that task finds out why.
    pub(crate) fn start_early(&mut self) {
        self.server = Connection::open(self.find_handler, Duration::ZERO).ok();
    }

    pub(crate) fn run<T: Task>(
        &mut self,
        task: &T,
        limit: TimeLimit<'_>,
    ) -> Result<T::Output, NoAnswer> {
        let result = self.try_run(task, limit);
        if let Err(NoAnswer::Broken(cause)) = &result {
            sys::trouble::note(cause);
            self.own_fault = Some(cause.clone());
        }
        result
    }

    fn try_run<T: Task>(&mut self, task: &T, limit: TimeLimit<'_>) -> Result<T::Output, NoAnswer> {
        let (began, mut account) = (Instant::now(), Account::new(limit.remaining()));
        let (mut pause, mut kills, mut delay) = (FIRST_BUSY_PAUSE, 0, Duration::ZERO);
        let mut is_queued = false;
        loop {
            let mut response = self.ask(task, delay, limit);
            if let Ok(Some(Response::Began { tried_in_vain })) = response {
                account.note_turn(tried_in_vain);
                is_queued = false;
                response = self.receive::<T>(limit);
            }
            let now = began.elapsed();
            match response {
                Ok(Some(Response::Done(output))) => return Ok(output),
                Ok(Some(Response::RanOut(output))) if account.is_late_by_nodes_fault() => {
                    return Ok(output);
                }
                Ok(Some(Response::Busy(busy))) => {
                    account.note_busy(busy, now, pause);
                    is_queued = true;
                    let has_waited_enough = match busy.is_stuck {
                        true => T::STUCK_TIMEOUT.is_some_and(|most| account.stuck_for(now) >= most),
                        false => task.busy_timeout().is_some_and(|most| now >= most),
                    };
                    limit.at_most(pause).sleep();
                    if has_waited_enough || limit.has_ended() {
                        return Err(without_turn(&account, began.elapsed()));
                    }
                    pause = MAX_BUSY_PAUSE.min(2 * pause);
                }
                Ok(None) if T::MAY_REPEAT && kills < MAX_KILLS && !limit.has_ended() => {
                    account.note_killed(now);
                    kills += 1;
                    self.restart();
                }
                failure => {
                    self.restart();
                    return Err(match failure {
                        Ok(None) => NoAnswer::Broken(KILLED.to_owned()),
                        Ok(Some(Response::Crashed)) => NoAnswer::Crashed,
                        Ok(Some(Response::Broken(cause))) | Err(NoAnswer::Broken(cause)) => {
                            NoAnswer::Broken(cause)
                        }
                        Err(_) if is_queued => without_turn(&account, now),
                        Err(late) if account.is_late_by_nodes_fault() => late,
                        _ => NoAnswer::Broken(if kills > 0 { KILLED } else { NO_TIME }.to_owned()),
                    });
                }
            }
            delay = began.elapsed();
        }
    }

    /// Gives the first response, or `None` if the server was killed.
    fn ask<T: Task>(
        &mut self,
        task: &T,
        delay: Duration,
        limit: TimeLimit<'_>,
    ) -> Result<Option<Response<T::Output>>, NoAnswer> {
        let subject = task.subject();
        let is_replaced = T::REPLACES_ITS_SUBJECT && self.subject != subject;
        self.subject.clone_from(&subject);
        if let Some(old) = self.server.as_mut().filter(|server| !server.is_usable()) {
            if !is_replaced {
                old.close(limit).map_err(|Stopped| late(old))?;
            }
            self.server = None;
        }
        let server = match &mut self.server {
            Some(server) => server,
            none => none.insert(Connection::open(self.find_handler, limit.remaining())?),
        };
        let request = Request {
            task: T::NAME.to_owned(),
            subject,
            input: serde_json::to_value(task).map_err(io::Error::from)?,
            delay,
            time_left: limit.remaining(),
        };
        let line = to_line(&request).map_err(io::Error::from)?;
        server.send(&line, limit).map_err(|Stopped| late(server))?;
        self.receive::<T>(limit)
    }

    fn receive<T: Task>(
        &mut self,
        limit: TimeLimit<'_>,
    ) -> Result<Option<Response<T::Output>>, NoAnswer> {
        let Some(server) = &mut self.server else {
            return Ok(None);
        };
        let line = server.read_line(limit).map_err(|Stopped| late(server))?;
        Ok(line.map(|line| serde_json::from_slice(&line)).transpose().map_err(io::Error::from)?)
    }

    /// Waits until the server, and so all that it started, has been ended.
    pub(crate) fn finish(mut self, limit: TimeLimit<'_>) {
        if let Some(server) = &mut self.server {
            // One that is stuck is left behind.
            let _ = server.close(limit);
        }
    }

    /// Makes the next task run in a new server.
    pub(crate) fn restart(&mut self) {
        if let Some(server) = &mut self.server {
            server.stop();
        }
    }
}

fn late(server: &Connection) -> NoAnswer {
    if server.is_thread() { NoAnswer::LateOnThread } else { NoAnswer::Late }
}

fn without_turn(account: &Account, now: Duration) -> NoAnswer {
    match account.is_busy_by_nodes_fault(now) {
        true => NoAnswer::Busy,
        false => NoAnswer::Broken(NO_TURN.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use serde::{Deserialize, Serialize};

    use super::*;
    use crate::sys::Waker;
    use crate::worker::TaskContext;

    static STUCK_CALLS: AtomicUsize = AtomicUsize::new(0);

    #[derive(Serialize, Deserialize)]
    enum Act {
        Echo(String),
        Panic,
        DropShortage,
        Stick,
    }

    impl Task for Act {
        const NAME: &'static str = "act";
        type Output = String;

        fn run(self, _: &TaskContext<'_>) -> String {
            match self {
                Self::Echo(text) => text,
                Self::Panic => panic!("as asked"),
                Self::DropShortage => text::cause(&io::Error::from_raw_os_error(libc::ENOMEM)),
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
        worker.run(&act, TimeLimit::after(Duration::from_millis(millis), &Waker::new().unwrap()))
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
    fn a_shortage_in_a_task_voids_its_output_and_reaches_the_look() {
        let worker = &mut Worker::only_for::<Act>();
        let (answer, trouble) = sys::trouble::during(|| run(worker, Act::DropShortage, 60_000));
        assert_eq!(answer, Err(NoAnswer::Broken("out of memory".to_owned())));
        assert_eq!(trouble.as_deref(), Some("out of memory"));
        assert_eq!(worker.own_fault, trouble);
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
