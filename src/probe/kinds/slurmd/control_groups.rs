//! What Slurm's cgroup plugin needs when slurmd starts.

use std::fs;
use std::path::Path;

use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, FsType, TMPFS_MAGIC, statfs};

use super::files::{Files, Unmet, missing_unless};
use super::libraries::Host;
use super::plugin;
use crate::slurm::ControlGroups;

/// Where slurmd detects the version, whatever `CgroupMountpoint` says.
const USUAL_MOUNT_POINT: &str = "/sys/fs/cgroup";
/// libdbus is built with one or the other.
const BUS_SOCKETS: [&str; 2] = ["/run/dbus/system_bus_socket", "/var/run/dbus/system_bus_socket"];

pub(super) fn examine(
    groups: &ControlGroups,
    host: Option<&Host<'_>>,
    files: &Files<'_>,
) -> Result<(), Unmet> {
    let type_of = |path: &Path| -> Result<Option<FsType>, Unmet> {
        files.call_if_present(path, |path| Ok(statfs(path)?.filesystem_type()))
    };
    let unmounted = |path: &Path| {
        Unmet::Missing(format!("no cgroup2 filesystem is mounted on {}", path.display()))
    };
    let usual = Path::new(USUAL_MOUNT_POINT);
    let is_v2 = match groups.is_v2 {
        Some(is_v2) => is_v2,
        None => match type_of(usual)? {
            Some(CGROUP2_SUPER_MAGIC) => true,
            Some(TMPFS_MAGIC) if files.exists(&usual.join("systemd"))? => false,
            _ => return Err(unmounted(usual)),
        },
    };
    let name = if is_v2 { "cgroup/v2" } else { "cgroup/v1" };
    plugin::examine(&[name.to_owned()], &groups.plugin_folders, host, files)?;
    if !is_v2 {
        return groups.controllers.iter().try_for_each(|name| {
            let folder = groups.mount_point.join(name);
            let problem = format!("does not have the {name} controller of cgroup v1 mounted");
            missing_unless(files.exists(&folder.join("tasks"))?, &folder, &problem)
        });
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
