//! The processes of one session or process group, from /proc.

use std::fs;

use nix::unistd::{Pid, getpgid, getsid};

use super::trouble::note_shortage;

pub(crate) struct Member {
    pub(crate) pid: Pid,
    /// In a sleep that no signal ends.
    pub(crate) is_stuck: bool,
    pub(crate) is_killed: bool,
}

/// The live processes whose session or group has this leader.
pub(crate) fn members(leader: Pid) -> impl Iterator<Item = Member> {
    let member = move |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        // A large machine has thousands of kernel threads, and these calls cost far less than a file.
        if getsid(Some(pid)) != Ok(leader) && getpgid(Some(pid)) != Ok(leader) {
            return None;
        }
        let status = fs::read(entry.path().join("stat")).inspect_err(note_shortage).ok()?;
        let state = *status.get(status.iter().rposition(|byte| *byte == b')')? + 2)?;
        (state != b'Z').then(|| Member { pid, is_stuck: state == b'D', is_killed: is_killed(pid) })
    };
    fs::read_dir("/proc")
        .inspect_err(note_shortage)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(member)
}

/// Whether the process has been sent SIGKILL, and is still there.
pub(crate) fn is_killed(pid: Pid) -> bool {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    shows_kill(&status)
}

pub(super) fn shows_kill(status: &[u8]) -> bool {
    let pending = |line: &str| u128::from_str_radix(line.strip_prefix("ShdPnd:")?.trim(), 16).ok();
    let signals = String::from_utf8_lossy(status).lines().find_map(pending);
    signals.is_some_and(|signals| signals & 1 << (libc::SIGKILL - 1) != 0)
}
