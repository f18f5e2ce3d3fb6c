//! The processes of one session or process group, from /proc.

use std::fs;

use nix::unistd::Pid;

pub(crate) struct Member {
    pub(crate) pid: Pid,
    /// In a sleep that no signal ends.
    pub(crate) is_stuck: bool,
}

/// The live processes whose session or group has this leader.
pub(crate) fn members(leader: Pid) -> impl Iterator<Item = Member> {
    let member = move |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let status = fs::read(entry.path().join("stat")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let fields: Vec<_> = status.rsplit_once(')')?.1.split_whitespace().take(4).collect();
        let [state, _parent, group, session] = fields[..] else {
            return None;
        };
        let belongs = [group, session].iter().any(|id| id.parse() == Ok(leader.as_raw()));
        (belongs && state != "Z").then_some(Member { pid, is_stuck: state == "D" })
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(member)
}
