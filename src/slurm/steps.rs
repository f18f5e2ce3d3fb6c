//! Whether a job's step is running on this node.

use std::path::PathBuf;

use super::Slurmd;
use crate::net::unix_sockets::{self, Listener};

/// The socket of a running slurmstepd. The kernel's table lists only live sockets, and needs no
/// slurm.conf to say where the spool folder is.
pub(crate) fn live_step(slurmd: &Slurmd) -> Option<PathBuf> {
    let (node, user) = (slurmd.options.node_name.as_deref(), nix::unistd::geteuid().as_raw());
    step_sockets(unix_sockets::listeners("slurmstepd"), node, user).next()
}

/// The sockets named `<node>_<job>.<step>[.<component>]`. Without `-N` any node counts, since the
/// host name need not be the node's name. Any user can name a socket so, and must not be able to
/// open the gate with it: only root's count, and those of our own `user`.
fn step_sockets(
    listeners: Vec<Listener>,
    node: Option<&str>,
    user: u32,
) -> impl Iterator<Item = PathBuf> {
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    listeners.into_iter().filter_map(move |Listener { path, owner }| {
        let (name, step) = path.file_name()?.to_str()?.rsplit_once('_')?;
        let is_step = (2..=3).contains(&step.split('.').count()) && step.split('.').all(is_number);
        let is_trusted = [0, user].contains(&owner) && path.is_absolute();
        (is_step && is_trusted && node.is_none_or(|node| node == name)).then_some(path)
    })
}

#[cfg(any(test, fuzzing))]
pub(super) fn fuzz(path: &str) {
    step_sockets(vec![Listener { path: path.into(), owner: 0 }], None, 0).next();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_trusted_sockets_named_as_steps_count() {
        let sockets = [
            ("/var/spool/slurmd/gpu_01_17.4294967291", 0),
            ("/spool dir/n2_17.0.1", 64030),
            ("/tmp/gpu_01_17.0", 1000),
            ("/run/munge/munge.socket.2", 0),
            ("/tmp/agent_1234", 0),
            ("/tmp/x_1.2.3.4", 0),
            ("relative_1.0", 0),
            ("", 0),
        ];
        let listeners = || sockets.map(|(path, owner)| Listener { path: path.into(), owner });
        let found = |node| step_sockets(listeners().into(), node, 64030).collect::<Vec<_>>();
        assert_eq!(found(None), [sockets[0].0, sockets[1].0].map(PathBuf::from));
        assert_eq!(found(Some("gpu_01")), [PathBuf::from(sockets[0].0)]);
    }
}
