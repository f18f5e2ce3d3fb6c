//! The network filesystems that fstab expects at boot.

use std::path::{Path, PathBuf};

use crate::sys;
use crate::sys::mounts::unescaped;

pub(super) const NETWORK_TYPES: [&str; 15] = [
    "beegfs",
    "ceph",
    "cifs",
    "daos",
    "fuse.glusterfs",
    "fuse.sshfs",
    "glusterfs",
    "gpfs",
    "lustre",
    "nfs",
    "nfs4",
    "panfs",
    "pvfs2",
    "smb3",
    "wekafs",
];

pub(super) fn expected() -> Vec<PathBuf> {
    let fstab = sys::read_bounded(Path::new("/etc/fstab"), 1).unwrap_or_default();
    network_mounts(&String::from_utf8_lossy(&fstab))
}

pub(crate) fn network_mounts(fstab: &str) -> Vec<PathBuf> {
    let mut points = Vec::new();
    for line in fstab.lines().map(str::trim).filter(|line| !line.starts_with('#')) {
        let mut fields = line.split_whitespace().skip(1);
        let (Some(point), Some(kind)) = (fields.next(), fields.next()) else {
            continue;
        };
        let options = fields.next().unwrap_or_default();
        let has = |option| options.split(',').any(|own| own == option);
        let is_expected =
            (NETWORK_TYPES.contains(&kind) || has("_netdev")) && !has("noauto") && !has("nofail");
        let point = PathBuf::from(unescaped(point.as_bytes()));
        if is_expected && point.is_absolute() && !points.contains(&point) {
            points.push(point);
        }
    }
    points
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_network_mounts_that_boot_waits_for() {
        let fstab = "UUID=1 / ext4 defaults 0 1\n  # a:/x /old nfs\n\na:/h\t/my\\040home nfs4\r\n\
                     mgs@o2ib:/s /scratch lustre flock,_netdev 0 0\n/dev/sdb /iscsi xfs _netdev\n\
                     a:/b /b nfs noauto\na:/c /c nfs rw,nofail\n/dev/sdc none swap _netdev\nbroken";
        assert_eq!(network_mounts(fstab), ["/my home", "/scratch", "/iscsi"].map(PathBuf::from));
    }
}
