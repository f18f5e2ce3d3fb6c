//! A stream that is written from a thread, so that a reader who has stopped cannot stop us.

use std::cell::{Cell, OnceCell};
use std::io::Write;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

/// How long a write may take before later ones are dropped.
const BUSY_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct LineWriter<W> {
    open: fn() -> W,
    /// Lines to the thread, and a signal from it for each one written. `None` without a thread.
    thread: OnceCell<Option<(Sender<String>, Receiver<()>)>>,
    is_stuck: Cell<bool>,
}

impl<W: Write + 'static> LineWriter<W> {
    pub(crate) fn new(open: fn() -> W) -> Self {
        Self { open, thread: OnceCell::new(), is_stuck: Cell::new(false) }
    }

    /// One write, so that lines from several programs do not interleave.
    pub(crate) fn write_line(&self, line: String) {
        let open = self.open;
        let write = move |line: String| drop(open().write_all((line + "\n").as_bytes()));
        let start = || {
            let ((lines, queue), (written, signals)) = (mpsc::channel(), mpsc::channel());
            let serve = move || queue.iter().map(write).try_for_each(|()| written.send(()));
            thread::Builder::new().spawn(serve).ok().map(|_| (lines, signals))
        };
        let Some((lines, signals)) = self.thread.get_or_init(start) else {
            return write(line);
        };
        if (!self.is_stuck.get() || signals.try_recv().is_ok()) && lines.send(line).is_ok() {
            self.is_stuck.set(signals.recv_timeout(BUSY_TIMEOUT).is_err());
        }
    }
}
