//! The Unix sockets that are listening, and whose they are. No path is looked at, since whoever
//! bound a socket may since have made its path lead anywhere.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::socket::SockProtocol;

use super::netlink::{Netlink, attribute, u32_at};
use crate::sys::sysfs;

// From linux/sock_diag.h and linux/unix_diag.h.
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_LEN: usize = 24;
const REPLY_LEN: usize = 16;
const SHOW_NAME_AND_UID: u32 = 0x01 | 0x40;
const NAME: u16 = 0;
const UID: u16 = 7;
/// A connection that is not accepted yet has its listener's name, and may show root as its owner.
const ONLY_LISTENING: u32 = 1 << 10;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Listener {
    /// As it was bound.
    pub(crate) path: PathBuf,
    pub(crate) owner: u32,
}

/// Before Linux 5.3, or without `unix_diag`, the kernel names no owners. Then only the sockets of
/// processes that run `program` are listed, each under its process's user.
pub(crate) fn listeners(program: &str) -> Vec<Listener> {
    ask_kernel().unwrap_or_else(|| held_by(program))
}

fn ask_kernel() -> Option<Vec<Listener>> {
    let mut request = [0; REQUEST_LEN];
    request[0] = libc::AF_UNIX as u8;
    request[4..8].copy_from_slice(&ONLY_LISTENING.to_ne_bytes());
    request[12..16].copy_from_slice(&SHOW_NAME_AND_UID.to_ne_bytes());
    let netlink = Netlink::open_for(SockProtocol::NetlinkSockDiag).ok()?;
    let replies = netlink.request(SOCK_DIAG_BY_FAMILY, libc::NLM_F_DUMP, &request).ok()?;
    replies.iter().map(|body| parse_reply(body)).collect()
}

fn parse_reply(body: &[u8]) -> Option<Listener> {
    let owner = u32_at(attribute(body, REPLY_LEN, UID)?, 0)?;
    // An abstract name begins with a NUL, and so becomes empty.
    let name = attribute(body, REPLY_LEN, NAME)?.split(|byte| *byte == 0).next()?;
    Some(Listener { path: OsStr::from_bytes(name).into(), owner })
}

fn held_by(program: &str) -> Vec<Listener> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let paths = paths_by_inode(&table);
    // After an upgrade, " (deleted)" follows the name.
    let is_program = |file: PathBuf| {
        file.file_name().is_some_and(|name| name.as_bytes().starts_with(program.as_bytes()))
    };
    let mut found = Vec::new();
    for (_, process) in sysfs::entries("/proc".as_ref()) {
        if process.join("exe").read_link().is_ok_and(is_program)
            && let Ok(facts) = process.metadata()
        {
            let held = socket_inodes(&process).filter_map(|inode| paths.get(&inode));
            found.extend(held.map(|path| Listener { path: path.into(), owner: facts.uid() }));
        }
    }
    found
}

fn socket_inodes(process: &Path) -> impl Iterator<Item = u64> {
    sysfs::entries(&process.join("fd")).into_iter().filter_map(|(_, link)| {
        link.read_link().ok()?.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    })
}

/// A name with a line end in it can forge a row, so an inode that comes twice is left out.
fn paths_by_inode(table: &str) -> HashMap<u64, &str> {
    let (mut seen, mut paths) = (HashSet::new(), HashMap::new());
    for row in table.lines() {
        let Some(inode) = row.split_whitespace().nth(6).and_then(|field| field.parse().ok()) else {
            continue;
        };
        match (seen.insert(inode), row.find(" /")) {
            (true, Some(space)) => paths.insert(inode, &row[space + 1..]),
            _ => paths.remove(&inode),
        };
    }
    paths
}

#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz(input: &[u8]) {
    parse_reply(input);
    paths_by_inode(&String::from_utf8_lossy(input));
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn a_listener_is_found_in_both_ways_after_its_path_is_gone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a b");
        let _socket = UnixListener::bind(&path).unwrap();
        fs::remove_file(&path).unwrap();
        let ours = Listener { path, owner: nix::unistd::geteuid().as_raw() };
        let program = std::env::current_exe().unwrap();
        let program = program.file_name().unwrap().to_str().unwrap();
        assert!(listeners(program).contains(&ours));
        assert!(held_by(program).contains(&ours));
        assert!(!held_by("another-program").contains(&ours));
    }

    #[test]
    fn a_forged_row_names_no_socket() {
        let rows = ["7", "8 /spool dir/n1_1.0", "9 @abstract", "7 /forged_1.0"];
        let table = rows.map(|end| format!("00: 00000002 00000000 00010000 0001 01 {end}\n"));
        assert_eq!(paths_by_inode(&table.concat()), [(8, "/spool dir/n1_1.0")].into());
    }
}
