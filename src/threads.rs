//! The threads of one call, and the channel through which they report to the caller's thread.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::error::Error;
use crate::sys::{self, Waker};

/// How long a thread that was told to end is waited for. Only a call that is stuck in the kernel
/// takes longer, and its thread is left behind.
const EXIT_GRACE: Duration = Duration::from_secs(1);

enum Message<E> {
    Event(E),
    /// The thread with this number has released all it held.
    Ended(usize, Result<(), Error>),
}

pub(crate) struct EventSender<E> {
    messages: Sender<Message<E>>,
    waker: Arc<Waker>,
}

impl<E> EventSender<E> {
    pub(crate) fn send(&self, event: E) {
        self.post(Message::Event(event));
    }

    fn post(&self, message: Message<E>) {
        // Fails only for a thread that was left behind.
        let _ = self.messages.send(message);
        self.waker.wake();
    }
}

/// Dropping it tells its thread to end.
pub(crate) struct StopOnDrop(Arc<Waker>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.wake();
    }
}

/// Joins its threads when dropped, so whatever tells them to end must be dropped first. Its
/// descriptor is readable while there is something to receive.
pub(crate) struct Threads<E> {
    sender: EventSender<E>,
    receiver: Receiver<Message<E>>,
    threads: Vec<Option<JoinHandle<()>>>,
}

impl<E> Threads<E> {
    pub(crate) fn new() -> io::Result<Self> {
        let (messages, receiver) = mpsc::channel();
        let waker = Arc::new(Waker::new()?);
        Ok(Self { sender: EventSender { messages, waker }, receiver, threads: Vec::new() })
    }

    pub(crate) fn spawn(
        &mut self,
        work: impl FnOnce(&EventSender<E>) + Send + 'static,
    ) -> io::Result<()>
    where
        E: Send + 'static,
    {
        let (messages, waker) = (self.sender.messages.clone(), self.sender.waker.clone());
        let (sender, number) = (EventSender { messages, waker }, self.threads.len());
        let thread = sys::thread::spawn(move || {
            let result = Error::catching(|| {
                work(&sender);
                Ok(())
            });
            sender.post(Message::Ended(number, result));
        })?;
        self.threads.push(Some(thread));
        Ok(())
    }

    /// For a thread that is to end once the waker that it is given has been woken.
    pub(crate) fn spawn_stoppable(
        &mut self,
        work: impl FnOnce(&EventSender<E>, &Waker) + Send + 'static,
    ) -> io::Result<StopOnDrop>
    where
        E: Send + 'static,
    {
        let stop = Arc::new(Waker::new()?);
        let waker = stop.clone();
        self.spawn(move |sender| work(sender, &waker))?;
        Ok(StopOnDrop(stop))
    }

    /// What has happened, after waiting up to `timeout` for something to. Fails if a thread has
    /// panicked.
    pub(crate) fn receive(&mut self, timeout: Duration) -> Result<Vec<E>, Error> {
        if !timeout.is_zero() {
            sys::poll_readable(&[self.as_fd()], timeout);
        }
        self.sender.waker.reset();
        let (mut events, mut result) = (Vec::new(), Ok(()));
        for message in self.receiver.try_iter() {
            match message {
                Message::Event(event) => events.push(event),
                Message::Ended(number, ended) => {
                    // Its panic, if any, is in the message.
                    let _ = self.threads[number].take().map(JoinHandle::join);
                    result = result.and(ended);
                }
            }
        }
        result.map(|()| events)
    }
}

impl<E> AsFd for Threads<E> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sender.waker.as_fd()
    }
}

impl<E> Drop for Threads<E> {
    fn drop(&mut self) {
        let deadline = Instant::now() + EXIT_GRACE;
        while self.threads.iter().any(Option::is_some)
            && let Some(remaining) = deadline.checked_duration_since(Instant::now())
        {
            let _ = self.receive(remaining);
        }
    }
}
