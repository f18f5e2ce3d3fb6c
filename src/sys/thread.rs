//! Threads that the host process does not notice.

use std::cell::Cell;
use std::io;
use std::thread::{Builder, JoinHandle};

use nix::sys::signal::{SigSet, SigmaskHow};

thread_local! {
    /// Whether this thread is running nodegate's code, whose panics are caught and reported.
    pub(crate) static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Starts a thread with all signals blocked, so that the host's signals still reach the host's
/// threads, and a write to a closed socket raises no SIGPIPE.
pub(crate) fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let thread = Builder::new().name("nodegate".to_owned()).spawn(|| {
        IS_GUARDED.set(true);
        work()
    });
    mask.thread_set_mask()?;
    thread.inspect_err(super::trouble::note_failed_start)
}

/// Puts off `pthread_cancel` while it lives: glibc cancels by unwinding, which Rust frames would
/// turn into an abort.
#[cfg(feature = "capi")]
pub(crate) struct NoCancellation(libc::c_int);

#[cfg(feature = "capi")]
impl NoCancellation {
    pub(crate) fn new() -> Self {
        const PTHREAD_CANCEL_DISABLE: libc::c_int = 1;
        Self(Self::swap_state(PTHREAD_CANCEL_DISABLE))
    }

    fn swap_state(state: libc::c_int) -> libc::c_int {
        unsafe extern "C" {
            fn pthread_setcancelstate(state: libc::c_int, old: *mut libc::c_int) -> libc::c_int;
        }
        let mut old = 0;
        // SAFETY: `old` is writable, and the call is not a cancellation point.
        unsafe { pthread_setcancelstate(state, &mut old) };
        old
    }
}

#[cfg(feature = "capi")]
impl Drop for NoCancellation {
    fn drop(&mut self) {
        Self::swap_state(self.0);
    }
}
