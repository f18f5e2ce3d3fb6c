//! What fstab says: the network filesystems that a boot brings, and how each line is to be mounted.

use std::path::{Path, PathBuf};

use crate::sys::mounts::{LOCAL_TYPES, unescaped};
use crate::{sys, text};

/// What fstab may give as the type of a local filesystem, besides those that never hang.
const MORE_LOCAL_TYPES: &str = "auto autofs bcachefs bind binfmt_misc bpf configfs cpuset cramfs \
    debugfs devpts ecryptfs efivarfs exfat fuseblk fusectl hfs hfsplus hugetlbfs ignore iso9660 \
    jffs2 jfs mqueue msdos nfsd nilfs2 none ntfs ntfs-3g ntfs3 pstore reiserfs resctrl rpc_pipefs \
    securityfs selinuxfs swap tracefs ubifs udf usbfs xenfs";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Demand {
    Stated,
    /// GPFS marks all its filesystems `noauto`, and mounts those itself that it is told to.
    Likely,
    /// With `nofail`, the site has said that the boot is not to wait for it.
    Optional,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(super) point: PathBuf,
    pub(super) demand: Demand,
}

/// Types that come up read-write unless they are told otherwise. With others, such as Lustre or a
/// FUSE program, the server or the program may decide.
const READ_WRITE_TYPES: [&str; 9] =
    ["btrfs", "ext2", "ext3", "ext4", "f2fs", "nfs", "nfs4", "tmpfs", "xfs"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    ReadOnly,
    ReadWrite,
}

pub(super) struct Line<'a> {
    source: &'a str,
    pub(super) point: PathBuf,
    kind: &'a str,
    options: &'a str,
}

impl Line<'_> {
    fn has(&self, option: &str) -> bool {
        self.options.split(',').any(|given| given == option)
    }

    fn is_bind(&self) -> bool {
        self.has("bind") || self.has("rbind")
    }

    /// `None` if the line leaves it open.
    pub(super) fn mode(&self) -> Option<Mode> {
        match self.options.split(',').rfind(|option| ["ro", "rw"].contains(option)) {
            Some("ro") => Some(Mode::ReadOnly),
            // It is as read-only as its source.
            _ if self.is_bind() => None,
            Some(_) => Some(Mode::ReadWrite),
            None => READ_WRITE_TYPES.contains(&self.kind).then_some(Mode::ReadWrite),
        }
    }
}

/// An fstab that is missing or empty is taken for lost, and not for one without mounts.
pub(super) fn read() -> Result<String, String> {
    match sys::read_bounded(Path::new("/etc/fstab"), 1) {
        Ok(fstab) if fstab.is_empty() => Err("/etc/fstab is empty".to_owned()),
        Ok(fstab) => Ok(String::from_utf8_lossy(&fstab).into_owned()),
        Err(error) => Err(format!("cannot read /etc/fstab: {}", text::cause(&error))),
    }
}

pub(crate) fn entries() -> Result<Vec<Entry>, String> {
    read().map(|fstab| network_mounts(&fstab))
}

/// Those that mount something.
pub(super) fn lines(fstab: &str) -> impl Iterator<Item = Line<'_>> {
    let lines = fstab.trim_start_matches('\u{feff}').lines().map(str::trim);
    lines.filter(|line| !line.starts_with('#')).filter_map(|line| {
        let mut fields = line.split_whitespace();
        let (source, point, kind) = (fields.next()?, fields.next()?, fields.next()?);
        let point: PathBuf = Path::new(&unescaped(point.as_bytes())).components().collect();
        let options = fields.next().unwrap_or_default();
        (point.is_absolute() && kind != "swap").then_some(Line { source, point, kind, options })
    })
}

fn is_local_type(kind: &str) -> bool {
    LOCAL_TYPES.contains(&kind) || MORE_LOCAL_TYPES.split_whitespace().any(|local| local == kind)
}

/// New network filesystems appear every year, so any type counts that is not known to be local.
pub(crate) fn network_mounts(fstab: &str) -> Vec<Entry> {
    let mut entries: Vec<Entry> = Vec::new();
    for line in lines(fstab) {
        let (source, kind, has) = (line.source, line.kind, |option| line.has(option));
        // mount(8) takes the type from such a source.
        let names_server = kind == "auto"
            && (source.starts_with("//") || (source.contains(":/") && !source.starts_with('/')));
        let source = PathBuf::from(unescaped(source.as_bytes()));
        let is_remote = match line.is_bind() {
            true => entries.iter().any(|entry| source.starts_with(&entry.point)),
            false => names_server || !kind.split(',').all(is_local_type),
        };
        let is_mounted = !has("noauto") || has("x-systemd.automount");
        let demand = match is_mounted {
            _ if !(is_remote || has("_netdev")) || !(is_mounted || kind == "gpfs") => continue,
            _ if has("nofail") => Demand::Optional,
            true => Demand::Stated,
            false => Demand::Likely,
        };
        if entries.iter().all(|entry| entry.point != line.point) {
            entries.push(Entry { point: line.point, demand });
        }
    }
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_type_auto_goes_by_the_source() {
        let fstab = "srv:/h /a auto defaults\n//srv/s /b auto defaults\nLABEL=x /c auto defaults\n\
                     /dev/disk/by-path/pci-0000:00:1f.2 /d auto defaults";
        let points = network_mounts(fstab).into_iter().map(|entry| entry.point);
        assert_eq!(Vec::from_iter(points), ["/a", "/b"].map(PathBuf::from));
    }

    #[test]
    fn the_last_word_or_else_the_type_gives_the_mode() {
        let mode = |rest| lines(&format!("x /a {rest}")).next().unwrap().mode();
        for rest in ["nfs ro", "nfs rw,ro", "xfs ro,defaults", "none bind,ro"] {
            assert_eq!(mode(rest), Some(Mode::ReadOnly), "{rest}");
        }
        for rest in ["nfs", "ext4 errors=remount-ro", "lustre ro,rw", "gpfs rw,noauto"] {
            assert_eq!(mode(rest), Some(Mode::ReadWrite), "{rest}");
        }
        for rest in ["lustre _netdev", "cvmfs defaults", "overlay lowerdir=/b:/c", "nfs bind,rw"] {
            assert_eq!(mode(rest), None, "{rest}");
        }
    }

    fn points(fstab: &str, demand: Demand) -> Vec<String> {
        let found = network_mounts(fstab).into_iter().filter(|entry| entry.demand == demand);
        found.map(|entry| entry.point.display().to_string()).collect()
    }

    #[test]
    fn only_network_mounts_that_a_boot_brings() {
        let fstab = "UUID=1 / ext4 defaults 0 1\n  # a:/x /old nfs\n\na:/h\t/my\\040home nfs4\r\n\
                     mgs@o2ib:/s /scratch/ lustre flock,_netdev 0 0\n/dev/sdb /iscsi xfs _netdev\n\
                     a:/b /b nfs noauto\na:/c /c nfs rw,nofail\n/dev/sdc none swap _netdev\nbroken\n\
                     fs@tcp:/x /fsx lustre _netdev,noauto,x-systemd.automount\n\
                     gpfs0 /gpfs gpfs rw,dev=gpfs0,noauto\nsft.example /cvmfs/sft cvmfs defaults";
        assert_eq!(
            points(fstab, Demand::Stated),
            ["/my home", "/scratch", "/iscsi", "/fsx", "/cvmfs/sft"]
        );
        assert_eq!(points(fstab, Demand::Likely), ["/gpfs"]);
        assert_eq!(points(fstab, Demand::Optional), ["/c"]);
    }

    #[test]
    fn a_type_counts_unless_it_is_known_to_be_local() {
        let line = |kind| format!("x /a {kind} defaults");
        for kind in ["gcsfuse", "fuse.s3fs", "fuse.ceph", "juicefs", "fuse", "efs", "virtiofs"] {
            assert_eq!(points(&line(kind), Demand::Stated), ["/a"], "{kind}");
        }
        for kind in ["xfs", "tmpfs", "auto", "udf,iso9660", "hugetlbfs", "devpts", "swap", "none"] {
            assert_eq!(network_mounts(&line(kind)), [], "{kind}");
        }
    }

    #[test]
    fn a_bind_mount_is_as_remote_as_its_source() {
        let fstab = "a:/s /s nfs\n/s/home /home none bind\n/srv /data nfs bind";
        assert_eq!(points(fstab, Demand::Stated), ["/s", "/home"]);
    }
}
