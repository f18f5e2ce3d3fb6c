//! In a watch, the thread that waits for the events of one check.

use std::io;
use std::sync::Arc;

use super::Event;
use crate::gate::check_state::Hint;
use crate::probe::EventSource;
use crate::sys::Waker;
use crate::threads::Threads;

/// Dropping it tells the thread to end.
pub(super) struct EventListener(Arc<Waker>);

impl EventListener {
    pub(super) fn start(
        threads: &mut Threads<Event>,
        check: usize,
        source: Arc<dyn EventSource>,
    ) -> io::Result<Self> {
        let stop = Arc::new(Waker::new()?);
        let waker = stop.clone();
        threads.spawn(move |sender| {
            source.follow(&waker, &|| sender.send(Event::Hint(check, Hint::File)))
        })?;
        Ok(Self(stop))
    }
}

impl Drop for EventListener {
    fn drop(&mut self) {
        self.0.wake();
    }
}
