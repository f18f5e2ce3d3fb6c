//! The processes of one session or process group, from /proc.

use std::fs;

use nix::unistd::{Pid, getpgid, getsid};

pub(crate) struct Member {
    pub(crate) pid: Pid,
    /// In a sleep that no signal ends.
    pub(crate) is_stuck: bool,
}

/// The live processes whose session or group has this leader.
pub(crate) fn members(leader: Pid) -> impl Iterator<Item = Member> {
    let member = move |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        // A large machine has thousands of kernel threads, and these calls cost far less than a file.
        if getsid(Some(pid)) != Ok(leader) && getpgid(Some(pid)) != Ok(leader) {
            return None;
        }
        let status = fs::read(entry.path().join("stat")).ok()?;
        let state = *status.get(status.iter().rposition(|byte| *byte == b')')? + 2)?;
        (state != b'Z').then_some(Member { pid, is_stuck: state == b'D' })
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(member)
}
