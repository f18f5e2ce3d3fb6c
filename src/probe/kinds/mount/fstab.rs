//! The network filesystems that fstab expects at boot.

use std::path::{Path, PathBuf};

use crate::sys::mounts::unescaped;
use crate::{sys, text};

pub(super) const NETWORK_TYPES: [&str; 16] = [
    "beegfs",
    "ceph",
    "cifs",
    "cvmfs",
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

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(super) point: PathBuf,
    /// With `nofail`, the site has said that the boot is not to wait for it.
    pub(super) is_optional: bool,
}

/// An fstab that is missing or empty is taken for lost, and not for one without mounts.
pub(super) fn entries() -> Result<Vec<Entry>, String> {
    match sys::read_bounded(Path::new("/etc/fstab"), 1) {
        Ok(fstab) if fstab.is_empty() => Err("/etc/fstab is empty".to_owned()),
        Ok(fstab) => Ok(network_mounts(&String::from_utf8_lossy(&fstab))),
        Err(error) => Err(format!("cannot read /etc/fstab: {}", text::cause(&error))),
    }
}

pub(crate) fn network_mounts(fstab: &str) -> Vec<Entry> {
    let mut entries: Vec<Entry> = Vec::new();
    for line in fstab.lines().map(str::trim).filter(|line| !line.starts_with('#')) {
        let mut fields = line.split_whitespace().skip(1);
        let (Some(point), Some(kind)) = (fields.next(), fields.next()) else {
            continue;
        };
        let options = fields.next().unwrap_or_default();
        let has = |option| options.split(',').any(|own| own == option);
        // GPFS marks all its filesystems noauto, and mounts them itself.
        let is_mounted = !has("noauto") || has("x-systemd.automount") || kind == "gpfs";
        let is_expected = (NETWORK_TYPES.contains(&kind) || has("_netdev")) && is_mounted;
        let point = PathBuf::from(unescaped(point.as_bytes()));
        if is_expected && point.is_absolute() && entries.iter().all(|own| own.point != point) {
            entries.push(Entry { point, is_optional: has("nofail") });
        }
    }
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_network_mounts_that_a_boot_brings() {
        let fstab = "UUID=1 / ext4 defaults 0 1\n  # a:/x /old nfs\n\na:/h\t/my\\040home nfs4\r\n\
                     mgs@o2ib:/s /scratch lustre flock,_netdev 0 0\n/dev/sdb /iscsi xfs _netdev\n\
                     a:/b /b nfs noauto\na:/c /c nfs rw,nofail\n/dev/sdc none swap _netdev\nbroken\n\
                     fs@tcp:/x /fsx lustre _netdev,noauto,x-systemd.automount\n\
                     gpfs0 /gpfs gpfs rw,dev=gpfs0,noauto\nsft.example /cvmfs/sft cvmfs defaults";
        let found = network_mounts(fstab);
        let points = |is_optional| {
            let own = found.iter().filter(|own| own.is_optional == is_optional);
            own.map(|own| own.point.to_str().unwrap()).collect::<Vec<_>>()
        };
        assert_eq!(
            points(false),
            ["/my home", "/scratch", "/iscsi", "/fsx", "/gpfs", "/cvmfs/sft"]
        );
        assert_eq!(points(true), ["/c"]);
    }
}
