//! The wall clock and the uptime. A hold's deadlines go by the uptime, and none by the wall clock.

use std::io;
use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};

/// Unix time.
pub(crate) fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub(crate) fn uptime() -> Duration {
    clock_gettime(ClockId::CLOCK_BOOTTIME).map(Duration::from).unwrap_or_default()
}

/// When the machine booted, as Unix time.
pub(crate) fn booted_at() -> Duration {
    wall_clock().saturating_sub(uptime())
}

/// When a process started, in hundredths of a second since the kernel did. It is the same in every
/// time namespace.
pub(crate) fn start_ticks(pid: u32) -> Option<u64> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    start_ticks_in(&String::from_utf8_lossy(&stat), &offsets)
}

pub(super) fn start_ticks_in(stat: &str, offsets: &str) -> Option<u64> {
    const START_TIME: usize = 19;
    let ticks: u64 = super::process::stat_field(stat, START_TIME)?.parse().ok()?;
    let offset = offsets.lines().find_map(|line| {
        let mut numbers = line.strip_prefix("boottime")?.split_whitespace().map(str::parse::<i64>);
        numbers.next()?.ok()?.checked_mul(100)?.checked_add(numbers.next()?.ok()? / 10_000_000)
    });
    ticks.checked_add_signed(offset.unwrap_or(0).checked_neg()?)
}

/// How wrong the wall clock may be, by what a time daemon last told the kernel.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ClockError {
    pub(crate) maximum: Duration,
    pub(crate) estimated: Duration,
}

pub(crate) fn clock_error() -> io::Result<ClockError> {
    // SAFETY: zeroes are valid for this C struct, and with no mode set the call only fills it in.
    let clock = unsafe {
        let mut clock: libc::timex = std::mem::zeroed();
        nix::Error::result(libc::adjtimex(&mut clock))?;
        clock
    };
    let [maximum, estimated] = [clock.maxerror, clock.esterror]
        .map(|micros| Duration::from_micros(micros.try_into().unwrap_or(u64::MAX)));
    Ok(ClockError { maximum, estimated })
}
