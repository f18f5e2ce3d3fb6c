//! How many checks may look at once, given the descriptors that the process has left.

use std::{fs, io};

use nix::sys::resource::{Resource, getrlimit};

/// What a check keeps open between looks: its thread's interrupt, its worker's socket, and the
/// table of mounts.
const PER_CHECK: u64 = 3;
/// The most that one look has open, as while it starts a worker.
const PER_RUN: u64 = 8;
/// For the host, and for the rest of a hold: the status file, the table of mounts, and calls to the
/// controller.
const RESERVE: u64 = 32;

/// `None` if there are enough descriptors for all. Otherwise the checks must take turns, and keep no
/// worker between looks: a look that runs out would report our fault as the node's.
pub(super) fn probes_at_once(checks: usize) -> io::Result<Option<usize>> {
    let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let open = fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    share_out(limit.saturating_sub(open as u64), checks as u64)
}

fn share_out(free: u64, checks: u64) -> io::Result<Option<usize>> {
    if checks == 0 || free >= RESERVE + checks * (PER_CHECK + PER_RUN) {
        return Ok(None);
    }
    match free.saturating_sub(RESERVE + checks) / PER_RUN {
        0 => Err(io::Error::other(format!(
            "{free} free file descriptors are too few for {checks} checks; raise LimitNOFILE"
        ))),
        looks => Ok(Some(looks as usize)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checks_take_turns_only_where_descriptors_are_short() {
        assert_eq!(share_out(1020, 20).unwrap(), None);
        assert_eq!(share_out(252, 128).unwrap(), Some(11));
        assert!(share_out(150, 128).unwrap_err().to_string().contains("too few for 128 checks"));
    }
}
