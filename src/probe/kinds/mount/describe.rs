//! The `mount` checks of `nodegate init`. It reads the table of mounts, and touches none of them.

use std::io;
use std::path::{Path, PathBuf};

use super::{KIND, fstab};
use crate::settings::TomlWriter;
use crate::sys::mounts::{self, Mount};

/// A mount that is not in fstab is described only if it has one of these types. Any user may make
/// a FUSE mount of another.
const NETWORK_TYPES: &str = "beegfs ceph cifs cvmfs daos fuse.glusterfs glusterfs gpfs lustre nfs nfs4 panfs pvfs2 smb3 wekafs";

/// Jobs, logins and containers mount things here, and a fresh boot has none of them.
const TRANSIENT_PLACES: [&str; 8] = [
    "/proc",
    "/run",
    "/tmp",
    "/var/lib/containers",
    "/var/lib/docker",
    "/var/lib/kubelet",
    "/var/spool",
    "/var/tmp",
];

pub(super) fn describe(toml: &mut TomlWriter) -> io::Result<()> {
    let in_fstab: Vec<_> =
        fstab::entries().into_iter().flatten().map(|entry| entry.point).collect();
    write_mounts(toml, &mounts::table()?, &in_fstab);
    Ok(())
}

fn write_mounts(toml: &mut TomlWriter, table: &[Mount], in_fstab: &[PathBuf]) {
    let mut left_out = Vec::new();
    let is_topmost = |(index, mount): &(usize, &Mount)| {
        table[index + 1..].iter().all(|later| later.point != mount.point)
    };
    for (_, mount) in table.iter().enumerate().filter(is_topmost) {
        let is_listed = in_fstab.contains(&mount.point);
        if !is_listed && !is_lasting_network_mount(mount) {
            continue;
        }
        let is_on_demand = table.iter().any(|other| {
            other.kind == "autofs" && mount.point.ancestors().skip(1).any(|up| up == other.point)
        });
        match mount.point.to_str() {
            _ if is_on_demand && !is_listed => {
                left_out.push((&mount.point, "is mounted on demand"))
            }
            Some(path) => write_table(toml, path, mount),
            None => left_out.push((&mount.point, "is not named in UTF-8")),
        }
    }
    let absent = in_fstab.iter().filter(|path| table.iter().all(|mount| mount.point != **path));
    left_out.extend(absent.map(|path| (path, "is in fstab, but not mounted now")));
    toml.left_out(left_out.iter().map(|(path, why)| format!("{} {why}", path.display())));
}

fn is_lasting_network_mount(mount: &Mount) -> bool {
    NETWORK_TYPES.split(' ').any(|kind| kind == mount.kind)
        && mount.point != Path::new("/")
        && !TRANSIENT_PLACES.iter().any(|place| mount.point.starts_with(place))
}

fn write_table(toml: &mut TomlWriter, path: &str, mount: &Mount) {
    toml.paragraph();
    toml.comment(format_args!("From {}", mount.source));
    toml.table(KIND.name);
    // Spaces at the end of a value are dropped.
    toml.text("path", &if path == path.trim_end() { path.to_owned() } else { format!("{path}/") });
    match mount.kind.as_str() {
        // Not triggered yet, so what it brings is not known.
        "autofs" => {}
        "nfs4" => toml.text("type", "nfs"),
        kind => toml.text("type", kind),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_fresh_boot_has_is_demanded() {
        let table = [
            ("/", "nfs"),
            ("/home", "autofs"),
            ("/home/ada", "nfs4"),
            ("/apps", "autofs"),
            ("/apps", "nfs4"),
            ("/data", "autofs"),
            ("/gpfs", "gpfs"),
            ("/mnt/mine", "fuse.sshfs"),
            ("/var/lib/kubelet/pods/1", "nfs"),
        ]
        .map(|(point, kind)| Mount {
            device: String::new(),
            id: 0,
            point: point.into(),
            kind: kind.into(),
            source: "s".into(),
        });
        let mut toml = TomlWriter::default();
        write_mounts(&mut toml, &table, &["/data".into(), "/old".into()]);
        assert_eq!(
            toml.into_text().replace("\n# From s\n[[mount]]\n", ""),
            "path = \"/apps\"\ntype = \"nfs\"\npath = \"/data\"\npath = \"/gpfs\"\ntype = \"gpfs\"\n\n\
             # Left out: /home/ada is mounted on demand\n\
             # Left out: /old is in fstab, but not mounted now\n"
        );
    }
}
