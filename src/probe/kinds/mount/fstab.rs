//! The network filesystems that fstab expects at boot.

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

/// An fstab that is missing or empty is taken for lost, and not for one without mounts.
pub(crate) fn entries() -> Result<Vec<Entry>, String> {
    match sys::read_bounded(Path::new("/etc/fstab"), 1) {
        Ok(fstab) if fstab.is_empty() => Err("/etc/fstab is empty".to_owned()),
        Ok(fstab) => Ok(network_mounts(&String::from_utf8_lossy(&fstab))),
        Err(error) => Err(format!("cannot read /etc/fstab: {}", text::cause(&error))),
    }
}

fn is_local_type(kind: &str) -> bool {
    LOCAL_TYPES.contains(&kind) || MORE_LOCAL_TYPES.split_whitespace().any(|local| local == kind)
}

/// New network filesystems appear every year, so any type counts that is not known to be local.
pub(crate) fn network_mounts(fstab: &str) -> Vec<Entry> {
    let mut entries: Vec<Entry> = Vec::new();
    let lines = fstab.trim_start_matches('\u{feff}').lines().map(str::trim);
    for line in lines.filter(|line| !line.starts_with('#')) {
        let mut fields = line.split_whitespace();
        let (Some(source), Some(point), Some(kind)) = (fields.next(), fields.next(), fields.next())
        else {
            continue;
        };
        let options = fields.next().unwrap_or_default();
        let has = |option| options.split(',').any(|own| own == option);
        // mount(8) takes the type from such a source.
        let names_server = kind == "auto"
            && (source.starts_with("//") || (source.contains(":/") && !source.starts_with('/')));
        let [source, point] = [source, point].map(|path| PathBuf::from(unescaped(path.as_bytes())));
        let is_remote = match has("bind") || has("rbind") {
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
        if point.is_absolute() && kind != "swap" && entries.iter().all(|own| own.point != point) {
            entries.push(Entry { point: point.components().collect(), demand });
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

    fn points(fstab: &str, demand: Demand) -> Vec<String> {
        let found = network_mounts(fstab).into_iter().filter(|own| own.demand == demand);
        found.map(|own| own.point.display().to_string()).collect()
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
