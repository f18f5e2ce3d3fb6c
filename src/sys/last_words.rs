//! Lets a worker process say that it is ending by its own fault. One that ends without a word was
//! killed, which nobody could tell otherwise: it is an orphan, so its exit status goes to init.

use std::ffi::{c_int, c_void};
use std::io;

use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::{Pid, getpid};
use once_cell::sync::OnceCell;

const FAULTS: [Signal; 7] = [
    Signal::SIGABRT,
    Signal::SIGBUS,
    Signal::SIGFPE,
    Signal::SIGILL,
    Signal::SIGSEGV,
    Signal::SIGSYS,
    Signal::SIGTRAP,
];

/// With the process that is to say them, and not a fork of it.
static WORDS: OnceCell<(Pid, Vec<u8>)> = OnceCell::new();

/// Has `words` sent to standard input, a socket, on a crash or a call of `exit`. Never for a host.
pub(crate) fn leave(words: Vec<u8>) -> io::Result<()> {
    WORDS.get_or_init(|| (getpid(), words));
    let flags = SaFlags::SA_RESETHAND | SaFlags::SA_ONSTACK;
    let action = SigAction::new(SigHandler::SigAction(on_fault), flags, SigSet::empty());
    for signal in FAULTS {
        // SAFETY: the handler makes only async-signal-safe calls, and does not allocate.
        unsafe { sigaction(signal, &action) }?;
    }
    // SAFETY: `say` may run at any time. If there is no room for it, an exit reads as a kill.
    unsafe { libc::atexit(say) };
    Ok(())
}

extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // A failed allocation ends in `abort`.
    let lacks_memory = signal == libc::SIGABRT && Errno::last() == Errno::ENOMEM;
    // SAFETY: the kernel passes a valid `info`, which names the sender if its code is not positive.
    let is_sent = unsafe { (*info).si_code <= 0 && (*info).si_pid() != libc::getpid() };
    if !lacks_memory && !is_sent {
        say();
    }
    // SAFETY: it is async-signal-safe, and the signal has its default action again.
    unsafe { libc::raise(signal) };
}

extern "C" fn say() {
    if let Some((_, words)) = WORDS.get().filter(|(speaker, _)| *speaker == getpid()) {
        super::process::send_to_starter(words);
    }
}
