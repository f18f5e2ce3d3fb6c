//! When not to hold. A held slurmd cannot serve the jobs that it already has, and the controller
//! ends up killing them, so only a first start on an empty node is held.

use std::fs;
use std::path::{Path, PathBuf};

use crate::config::disabling_file;
use crate::slurm::Slurmd;
use crate::store::marker::{self, MARKER, ReleasedStage};

/// Why slurmd must start without waiting, if it must.
pub(super) fn reason(slurmd: &Slurmd, settled_by: ReleasedStage) -> Option<String> {
    if std::env::var_os("SLURMD_RECONF").is_some() {
        return Some("slurmd is reconfiguring".to_owned());
    }
    if slurmd.options.prints_and_exits {
        return Some("slurmd will only print and exit".to_owned());
    }
    if let Some(file) = disabling_file() {
        return Some(format!("{} exists", file.display()));
    }
    if marker::read() >= Some(settled_by) {
        return Some(format!("slurmd was already released in this boot (see {MARKER})"));
    }
    let socket = live_step(slurmd)?;
    Some(format!("a job step is running (see {})", socket.display()))
}

/// The socket of a running slurmstepd. The kernel's table lists only live sockets, and needs no
/// slurm.conf to say where the spool folder is.
fn live_step(slurmd: &Slurmd) -> Option<PathBuf> {
    let table = fs::read("/proc/net/unix").ok()?;
    let table = String::from_utf8_lossy(&table);
    // Any user can name a socket so, and must not be able to open the gate with it.
    let is_trusted = |path: &&Path| {
        // If the spool folder does not answer, a job may well be running.
        let is_ours = |uid| uid == 0 || uid == nix::unistd::geteuid().as_raw();
        let found = crate::worker::inspect_once(path);
        found.map_or(true, |socket| {
            socket.is_some_and(|s| {
                is_ours(s.owner) && Path::new(&s.real_path).file_name() == path.file_name()
            })
        })
    };
    let node = slurmd.options.node_name.as_deref();
    step_sockets(&table, node).find(is_trusted).map(Path::to_owned)
}

/// The sockets named `<node>_<job>.<step>[.<component>]`. Without `-N` any node counts, since the
/// host name need not be the node's name.
fn step_sockets<'a>(table: &'a str, node: Option<&'a str>) -> impl Iterator<Item = &'a Path> {
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    table.lines().filter_map(move |line| {
        let path = &line[line.find(" /")? + 1..];
        let (owner, step) = path.rsplit('/').next()?.rsplit_once('_')?;
        let is_step = (2..=3).contains(&step.split('.').count()) && step.split('.').all(is_number);
        (is_step && node.is_none_or(|node| node == owner)).then_some(Path::new(path))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sockets_named_as_steps_count() {
        let paths = [
            "/var/spool/slurmd/gpu_01_17.4294967291",
            "/spool dir/n2_17.0.1",
            "/run/munge/munge.socket.2",
            "/tmp/agent_1234",
            "/tmp/x_1.2.3.4",
            "@/abstract_1.0",
            "",
        ];
        let row = |path| format!("0000000000000000: 00000002 00000000 00010000 0001 01 9 {path}\n");
        let table = paths.map(row).concat();
        let found = |node| step_sockets(&table, node).collect::<Vec<_>>();
        assert_eq!(found(None), [Path::new(paths[0]), Path::new(paths[1])]);
        assert_eq!(found(Some("gpu_01")), [Path::new(paths[0])]);
    }
}
