//! Process set-up for the worker, finding our own installation, and finding and signalling slurmd.

use std::ffi::{CStr, OsStr, c_void};
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::Command;
use std::{fs, io};

use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, signal};
use nix::sys::socket::{MsgFlags, send};
use nix::unistd::{ForkResult, Pid, dup2_stderr, dup2_stdin, dup2_stdout, fork, geteuid, setsid};

/// The shared library or program that this code was loaded from.
pub(crate) fn own_object() -> Option<PathBuf> {
    let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: dladdr fills `info`, for which zeroes are valid too. The name it gives is
    // NUL-terminated and lives as long as this code is loaded.
    let name = unsafe {
        libc::dladdr(own_object as *const c_void, info.as_mut_ptr());
        CStr::from_ptr(info.assume_init().dli_fname.as_ref()?)
    };
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

/// Cuts a newly started worker loose from its host: closes what it inherited, resets its signals,
/// and goes on in a child that leads a new session. The host's own child exits at once, so the
/// host never has to reap a process that is stuck.
///
/// To be called first thing in `main`, while nothing in the process owns a descriptor.
pub(crate) fn detach(name: &CStr) -> io::Result<()> {
    if fork_alone()?.is_parent() {
        exit_at_once(0);
    }
    start_afresh(name)
}

/// Makes a child that is cut loose in the same way, and has `input` as its standard input. It exits
/// with what `work` gives. Nothing that `work` can reach may own a descriptor.
pub(crate) fn fork_worker(
    name: &CStr,
    input: OwnedFd,
    work: impl FnOnce() -> i32,
) -> io::Result<()> {
    if fork_alone()?.is_parent() {
        return Ok(());
    }
    let prepare = || {
        dup2_stdin(&input)?;
        let null = File::options().write(true).open("/dev/null")?;
        dup2_stdout(&null).and_then(|()| dup2_stderr(&null))?;
        drop((null, input));
        start_afresh(name)
    };
    // It must never return or unwind into its parent's code.
    let status = catch_unwind(AssertUnwindSafe(|| prepare().map(|()| work())));
    exit_at_once(status.ok().and_then(Result::ok).unwrap_or(1))
}

fn fork_alone() -> io::Result<ForkResult> {
    // Not by /proc/self/task, where qemu-user shows a thread of its own.
    if !has_one_thread(&String::from_utf8_lossy(&super::sysfs::read_bytes(
        "/proc/self/stat".as_ref(),
    )?)) {
        return Err(io::Error::other("threads are running already"));
    }
    // SAFETY: the process has one thread, so the child inherits no lock held by another.
    Ok(unsafe { fork() }?)
}

fn start_afresh(name: &CStr) -> io::Result<()> {
    setsid()?;
    let inherited: Vec<i32> = fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    for fd in inherited.into_iter().filter(|fd| *fd > 2) {
        // SAFETY: no Rust object that this process will use or drop owns these descriptors.
        unsafe { libc::close(fd) };
    }
    reset_signals()?;
    // SAFETY: ignoring a signal runs no code. Rust programs count on this one being ignored.
    unsafe { signal(Signal::SIGPIPE, SigHandler::SigIgn) }?;
    // It would otherwise be named after a link or a descriptor.
    Ok(prctl::set_name(name)?)
}

/// An old qemu-user does not count them, and says 0.
pub(super) fn has_one_thread(status: &str) -> bool {
    const THREADS: usize = 17;
    matches!(stat_field(status, THREADS), Some("0" | "1"))
}

/// A field of `/proc/PID/stat`, counted from the one after the name, which may have any characters.
pub(super) fn stat_field(stat: &str, index: usize) -> Option<&str> {
    stat.rsplit_once(')')?.1.split_whitespace().nth(index)
}

/// Runs none of the exit handlers of the program that we are part of.
pub(crate) fn exit_at_once(status: i32) -> ! {
    // SAFETY: it takes any value, and does not return.
    unsafe { libc::_exit(status) }
}

/// Sends to standard input, if that is a socket with room. Safe in a signal handler.
pub(crate) fn send_to_starter(bytes: &[u8]) {
    let _ = send(libc::STDIN_FILENO, bytes, MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT);
}

fn reset_signals() -> io::Result<()> {
    for number in Signal::iterator() {
        // SAFETY: the default action runs no code of ours. It fails only for KILL and STOP.
        let _ = unsafe { signal(number, SigHandler::SigDfl) };
    }
    Ok(SigSet::empty().thread_set_mask()?)
}

/// Keeps a program from inheriting the signals that its starter ignores or blocks.
pub(crate) fn with_default_signals(command: &mut Command) -> &mut Command {
    // SAFETY: `reset_signals` makes only async-signal-safe calls, and does not allocate.
    unsafe { command.pre_exec(reset_signals) }
}

/// Whether the process is alive and has this name, as in `slurmd` or Debian's `slurmd-wlm`. An id
/// from another PID namespace means nothing here.
pub(crate) fn runs(pid: i32, name: &str) -> io::Result<bool> {
    let status = match super::sysfs::read_bytes(format!("/proc/{pid}/stat").as_ref()) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => {
            return Ok(false);
        }
        status => status?,
    };
    Ok(is_alive_as(&String::from_utf8_lossy(&status), name))
}

pub(super) fn is_alive_as(status: &str, name: &str) -> bool {
    let fields = status.split_once('(').and_then(|(_, rest)| rest.rsplit_once(") "));
    fields.is_some_and(|(command, state)| {
        command.split('-').next() == Some(name) && !state.starts_with(['Z', 'X'])
    })
}

/// Whether root or our own user has such a process. A job may call itself anything.
pub(crate) fn any_runs(name: &str) -> io::Result<bool> {
    for entry in fs::read_dir("/proc")? {
        let entry = entry?;
        let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else {
            continue;
        };
        let is_trusted =
            || entry.metadata().is_ok_and(|facts| [0, geteuid().as_raw()].contains(&facts.uid()));
        if runs(pid, name)? && is_trusted() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Sends SIGHUP, if the process [`runs`] under this name.
pub(crate) fn hang_up(pid: i32, name: &str) -> io::Result<()> {
    match runs(pid, name)? {
        true => Ok(kill(Pid::from_raw(pid), Signal::SIGHUP)?),
        false => Err(io::Error::other(format!("process {pid} is not {name}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_are_counted_after_a_name_of_any_shape() {
        let with = |threads| {
            has_one_thread(&format!("7 (a) b) R 1 1 1 0 -1 4 1 0 0 0 1 0 0 0 20 0 {threads} 0 1 1"))
        };
        assert_eq!([0, 1, 2, 10].map(with), [true, true, false, false]);
        assert!(!has_one_thread(""));
    }
}
