//! Decides whether a path is the mount that is wanted, and can take what jobs write. Pure.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::examine::ExamineMount;
use super::fstab::{self, Mode};
use crate::sys::mounts::{LOCAL_TYPES, Mount};
use crate::text;

/// Read-only whatever fstab says.
const READ_ONLY_TYPES: &str =
    "cramfs cvmfs erofs fuse.cvmfs2 fuse.squashfuse fuse.squashfuse_ll iso9660 romfs squashfs";

/// What a path was like when it last passed in this boot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Seen {
    pub(super) is_mount_point: bool,
    pub(super) is_read_only: bool,
    /// Whether it said that inodes were free.
    pub(super) has_inodes: bool,
}

impl Seen {
    /// For the baseline.
    pub(super) fn words(self) -> Vec<String> {
        let place = if self.is_mount_point { "mount" } else { "folder" };
        let mode = if self.is_read_only { "ro" } else { "rw" };
        [place, mode]
            .into_iter()
            .chain(self.has_inodes.then_some("inodes"))
            .map(Into::into)
            .collect()
    }

    pub(super) fn from_words(words: &[String]) -> Option<Self> {
        let [place, mode, rest @ ..] = words else { return None };
        Some(Self {
            is_mount_point: place == "mount",
            is_read_only: mode == "ro",
            has_inodes: !rest.is_empty(),
        })
    }
}

/// Where a path leads.
pub(super) struct Place {
    pub(super) mount: Mount,
    pub(super) real_path: PathBuf,
    /// The text of fstab.
    pub(super) fstab: String,
}

/// What the filesystem says of itself. One that does not count has none of either.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Room {
    pub(super) is_out_of_blocks: bool,
    pub(super) is_out_of_inodes: bool,
}

/// Each error reads on from the path.
impl ExamineMount {
    /// `is_in_use` is asked only of a path that is no mount point.
    pub(super) fn judge_place(
        &self,
        place: &Place,
        is_in_use: impl FnOnce() -> bool,
    ) -> Result<(), String> {
        let mount = &place.mount;
        // "nfs" covers nfs4, and "fuse" covers fuse.sshfs.
        let covers = |wanted: &String| {
            let variant = mount.kind.to_ascii_lowercase().strip_prefix(wanted).map(str::to_owned);
            variant.is_some_and(|v| {
                v.is_empty() || v.starts_with('.') || (wanted == "nfs" && v == "4")
            })
        };
        let is_named = self.types.iter().any(covers);
        if mount.point != place.real_path && !(self.may_be_folder(place) && is_in_use()) {
            Err(format!(
                "is not mounted: it is only a folder of {} ({}); see `systemctl --failed`",
                mount.point.display(),
                mount.kind
            ))
        } else if mount.kind == "autofs" && !is_named {
            Err("is not mounted: the automounter has put nothing there; see its log".to_owned())
        } else if !self.types.is_empty() && !is_named {
            Err(format!("is {}, expected {}", mount.kind, self.types.join(" or ")))
        } else {
            Ok(())
        }
    }

    /// Whether the table asks only for room or for writes, and nothing says that a mount belongs there.
    fn may_be_folder(&self, Place { mount, real_path, fstab }: &Place) -> bool {
        let is_missing = |point: PathBuf| {
            point == self.path
                || (real_path.starts_with(&point) && !mount.point.starts_with(&point))
        };
        (self.min_free.is_some() || self.writable == Some(true))
            && self.types.is_empty()
            && !self.seen.is_some_and(|seen| seen.is_mount_point)
            && !fstab::lines(fstab).map(|line| line.point).any(is_missing)
    }

    /// For a filesystem that is read-only. `is_protected` says that its disk is, which mount(8)
    /// accepts whatever fstab says.
    pub(super) fn judge_read_only(&self, place: &Place, is_protected: bool) -> Result<(), String> {
        let mount = &place.mount;
        let is_own = |line: &fstab::Line<'_>| line.point == mount.point || line.point == self.path;
        let stated = fstab::lines(&place.fstab).filter(is_own).last().and_then(|line| line.mode());
        let is_so_by_nature = READ_ONLY_TYPES.split_whitespace().any(|kind| kind == mount.kind)
            || mount.source == "cvmfs2";
        match (stated, self.seen) {
            _ if is_so_by_nature || self.writable == Some(false) => Ok(()),
            // An edit of fstab alone is no fault of a mount that has passed as it is.
            (Some(Mode::ReadOnly), _) | (_, Some(Seen { is_read_only: true, .. })) => Ok(()),
            (_, Some(_)) => Err("has turned read-only; see dmesg".to_owned()),
            (Some(Mode::ReadWrite), None) if !is_protected => {
                Err("is read-only, although fstab has it read-write; see dmesg".to_owned())
            }
            _ => Ok(()),
        }
    }

    /// Says what was proved. Unless `writable` asks for it, `write` is tried only to confirm that
    /// no inode is left, since some filesystems always say so.
    pub(super) fn judge_writes(
        &self,
        mount: &Mount,
        room: Room,
        write: impl FnOnce() -> io::Result<()>,
    ) -> Result<&'static str, String> {
        let is_asked = self.writable == Some(true);
        if !self.writable.unwrap_or(room.is_out_of_inodes) {
            return Ok("answers");
        }
        let Err(error) = write() else {
            return Ok(if is_asked { "takes writes" } else { "answers" });
        };
        // A read-only export says that it is one, before it asks who is writing.
        let is_squashed = error.kind() == ErrorKind::PermissionDenied
            && !LOCAL_TYPES.contains(&mount.kind.as_str());
        // A refusal of root confirms nothing, so the count must have been seen to mean something.
        let is_out_of_inodes = room.is_out_of_inodes
            && (!is_squashed || is_asked || self.seen.is_some_and(|seen| seen.has_inodes));
        match error.kind() {
            ErrorKind::ReadOnlyFilesystem if !is_asked => Ok("answers"),
            kind if is_out_of_inodes && kind != ErrorKind::ReadOnlyFilesystem => {
                Err("has no inodes left".to_owned())
            }
            _ if is_squashed && room.is_out_of_blocks => {
                Err("is not writable: no space left".to_owned())
            }
            _ if is_squashed => Ok("is read-write, though not for this user, as under root_squash"),
            _ => Err(format!("is not writable: {}", text::cause(&error))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WRITTEN: Seen = Seen { is_mount_point: true, is_read_only: false, has_inodes: true };

    fn check(writable: Option<bool>, seen: Option<Seen>) -> ExamineMount {
        ExamineMount { writable, seen, ..ExamineMount::of("/data/tmp".into()) }
    }

    fn place(point: &str, kind: &str, fstab: &str) -> Place {
        let line = format!("1 0 0:1 / {point} rw - {kind} source rw");
        let mount = crate::sys::mounts::parse_mount(line.as_bytes()).unwrap();
        Place { mount, real_path: "/data/tmp".into(), fstab: fstab.to_owned() }
    }

    #[test]
    fn a_folder_will_do_only_where_nothing_speaks_for_a_mount() {
        let passes = |check: &ExamineMount, fstab, is_in_use| {
            check.judge_place(&place("/", "xfs", fstab), || is_in_use).is_ok()
        };
        let writable = check(Some(true), None);
        assert!(passes(&writable, "a / xfs\nb /data/tmp2 xfs\nc /data/tmp/x xfs", true));
        assert!(!passes(&writable, "", false));
        assert!(!passes(&writable, "b /data/tmp/ xfs", true));
        assert!(!passes(&writable, "b /data xfs", true));
        assert!(!passes(&check(None, None), "", true));
        assert!(!passes(&check(Some(true), Some(WRITTEN)), "", true));
        assert!(!passes(&ExamineMount { types: vec!["xfs".into()], ..writable.clone() }, "", true));
        assert!(writable.judge_place(&place("/data", "xfs", "b /data xfs"), || true).is_ok());
        assert!(writable.judge_place(&place("/data", "autofs", ""), || true).is_err());
    }

    #[test]
    fn read_only_is_a_fault_only_against_fstab_or_the_past() {
        let passes = |kind, fstab, seen| {
            check(None, seen).judge_read_only(&place("/data", kind, fstab), false).is_ok()
        };
        assert!(!passes("xfs", "a /data xfs defaults", None));
        assert!(!passes("lustre", "", Some(WRITTEN)));
        assert!(passes("lustre", "a / xfs rw\nb /data lustre _netdev", None));
        assert!(passes("nfs4", "a /data nfs ro", Some(WRITTEN)));
        assert!(passes("squashfs", "a /data auto rw", None));
        assert!(passes("nfs4", "a /data nfs rw", Some(Seen { is_read_only: true, ..WRITTEN })));
        let disk = place("/data", "ext4", "a /data ext4 defaults");
        assert!(check(None, None).judge_read_only(&disk, true).is_ok());
        assert!(check(None, Some(WRITTEN)).judge_read_only(&disk, true).is_err());
        assert!(check(Some(false), Some(WRITTEN)).judge_read_only(&disk, false).is_ok());
    }

    fn writes(
        writable: Option<bool>,
        kind: &str,
        room: Room,
        code: i32,
    ) -> Result<&'static str, String> {
        let write = || if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) };
        check(writable, None).judge_writes(&place("/data", kind, "").mount, room, write)
    }

    #[test]
    fn a_lack_of_inodes_counts_unless_a_write_contradicts_it() {
        let room = Room { is_out_of_inodes: true, ..Room::default() };
        let passes = |code| writes(None, "nfs4", room, code).is_ok();
        assert_eq!(
            [libc::ENOSPC, libc::EACCES, libc::EROFS, 0].map(passes),
            [false, true, true, true]
        );
        let refused = || Err(io::Error::from_raw_os_error(libc::EACCES));
        let mount = place("/data/tmp", "nfs4", "").mount;
        assert!(check(None, Some(WRITTEN)).judge_writes(&mount, room, refused).is_err());
        assert_eq!(writes(None, "nfs4", Room::default(), libc::EIO), Ok("answers"));
        assert_eq!(writes(Some(false), "nfs4", room, libc::ENOSPC), Ok("answers"));
    }

    #[test]
    fn only_a_server_with_room_may_refuse_root() {
        let passes = |kind, room, code| writes(Some(true), kind, room, code).is_ok();
        let room = Room::default();
        assert!(passes("nfs4", room, libc::EACCES) && passes("lustre", room, libc::EPERM));
        assert!(!passes("nfs4", room, libc::EROFS) && !passes("nfs4", room, libc::EIO));
        assert!(!passes("ext4", room, libc::EPERM));
        assert!(!passes("nfs4", Room { is_out_of_blocks: true, ..room }, libc::EACCES));
        assert!(!passes("nfs4", Room { is_out_of_inodes: true, ..room }, libc::EACCES));
    }
}
