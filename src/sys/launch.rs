//! How and when this process was started, and starting it over.

use std::convert::Infallible;
use std::ffi::{CStr, CString, c_char};
use std::time::Duration;
use std::{fs, io};

use nix::unistd::{SysconfVar, execve, sysconf};

/// The arguments that this process was started with, its own name first.
pub(crate) fn original_arguments() -> io::Result<Vec<CString>> {
    strings("/proc/self/cmdline")
}

/// The environment that this process was started with. `setenv` does not alter it.
pub(crate) fn original_environment() -> io::Result<Vec<CString>> {
    strings("/proc/self/environ")
}

fn strings(path: &str) -> io::Result<Vec<CString>> {
    let bytes = fs::read(path)?;
    let strings = bytes.split_inclusive(|byte| *byte == 0).map(CStr::from_bytes_with_nul);
    strings.map(|string| string.map(Into::into).map_err(io::Error::other)).collect()
}

/// When this process began, as Unix time. Up to one clock tick early.
pub(crate) fn began_at() -> Option<Duration> {
    let status = fs::read_to_string("/proc/self/stat").ok()?;
    // With no offset, since the uptime is that of the same time namespace.
    let ticks = super::clock::start_ticks_in(&status, "")?;
    let ticks_a_second = u64::try_from(sysconf(SysconfVar::CLK_TCK).ok()??).ok()?;
    let age = super::uptime()
        .checked_sub(Duration::from_millis((ticks * 1000).checked_div(ticks_a_second)?))?;
    super::wall_clock().checked_sub(age)
}

/// Replaces this process with what it was started as, plus `extra` in its environment.
pub(crate) fn start_over(extra: Option<CString>) -> io::Result<Infallible> {
    // By the path that was used the first time, which decides the name that `ps` shows.
    // SAFETY: the kernel's AT_EXECFN is 0, or a C string that lives as long as the process.
    let program = unsafe {
        let path = libc::getauxval(libc::AT_EXECFN) as *const c_char;
        path.as_ref().map(|path| CStr::from_ptr(path)).ok_or(io::ErrorKind::NotFound)?
    };
    // slurmd may have changed its working folder since.
    let program = match program.to_bytes().starts_with(b"/") {
        true => program.to_owned(),
        false => CString::new(std::env::current_exe()?.into_os_string().into_encoded_bytes())?,
    };
    let mut environment = original_environment()?;
    environment.extend(extra);
    Ok(execve(&program, &original_arguments()?, &environment)?)
}
