//! What Slurm's cgroup plugin needs when slurmd starts.

use std::fs;
use std::path::Path;

use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, FsType, TMPFS_MAGIC, statfs};

use super::files::{Files, Unmet};
use crate::slurm::ControlGroups;

/// Where slurmd detects the version, whatever `CgroupMountpoint` says.
const USUAL_MOUNT_POINT: &str = "/sys/fs/cgroup";
/// libdbus is built with one or the other.
const BUS_SOCKETS: [&str; 2] = ["/run/dbus/system_bus_socket", "/var/run/dbus/system_bus_socket"];

pub(super) fn examine(groups: &ControlGroups, files: &Files<'_>) -> Result<(), Unmet> {
    let type_of = |path: &Path| -> Result<Option<FsType>, Unmet> {
        files.call_if_present(path, |path| Ok(statfs(path)?.filesystem_type()))
    };
    let unmounted = |path: &Path| {
        Unmet::Missing(format!("no cgroup2 filesystem is mounted on {}", path.display()))
    };
    let usual = Path::new(USUAL_MOUNT_POINT);
    if groups.is_detected {
        match type_of(usual)? {
            Some(CGROUP2_SUPER_MAGIC) => {}
            // cgroup/v1 asks nothing of systemd.
            Some(TMPFS_MAGIC) if files.exists(&usual.join("systemd"))? => return Ok(()),
            _ => return Err(unmounted(usual)),
        }
    }
    if type_of(&groups.mount_point)? != Some(CGROUP2_SUPER_MAGIC) {
        return Err(unmounted(&groups.mount_point));
    }
    let [first, second] = BUS_SOCKETS.map(|socket| files.exists(socket.as_ref()));
    if !groups.needs_systemd || first? || second? || has_scope(groups, files)? {
        return Ok(());
    }
    Err(Unmet::Missing(format!(
        "cgroup/v2 needs the system bus, and there is no {} (is dbus running?)",
        BUS_SOCKETS[0]
    )))
}

/// slurmd asks systemd only for the scope of its steps, which may be there already.
fn has_scope(groups: &ControlGroups, files: &Files<'_>) -> Result<bool, Unmet> {
    let membership = fs::read_to_string("/proc/1/cgroup").unwrap_or_default();
    let init = membership.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let root = groups.mount_point.join(init.strip_suffix("init.scope").unwrap_or(init));
    // Some builds put the node's name in front.
    Ok(!files.glob(&root.join(&groups.slice).join("*slurmstepd.scope"))?.is_empty())
}
