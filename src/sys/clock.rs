//! The clocks that say what time it is. Deadlines use none of them.

use std::io;
use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};

/// The span since 1970.
pub(crate) fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub(crate) fn uptime() -> Duration {
    clock_gettime(ClockId::CLOCK_BOOTTIME).map(Duration::from).unwrap_or_default()
}

/// The kernel's estimate of how wrong the wall clock may be.
pub(crate) fn clock_error() -> io::Result<Duration> {
    // SAFETY: zeroes are valid for this C struct, and with no mode set the call only fills it in.
    let clock = unsafe {
        let mut clock: libc::timex = std::mem::zeroed();
        nix::Error::result(libc::adjtimex(&mut clock))?;
        clock
    };
    Ok(Duration::from_micros(clock.maxerror.try_into().unwrap_or(u64::MAX)))
}
