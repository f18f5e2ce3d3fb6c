//! The parts of the public API that are of use without a hold.

mod gres_watcher;
mod init;
mod srv_resolver;
mod which;

pub use gres_watcher::GresWatcher;
pub use init::describe_node;
pub use srv_resolver::SrvResolver;
pub use which::SlurmPrograms;
