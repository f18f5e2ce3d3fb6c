//! The kinds of check. Each observes the machine, then judges what it saw.

mod clock;
pub(crate) mod command;
pub(crate) mod controller;
mod dns;
mod file;
#[cfg(feature = "nvml")]
mod gpu;
mod gres;
pub(crate) mod mount;
mod munge;
mod network;
mod node;
#[cfg(feature = "panic-injection")]
mod panic;
mod rdma;

use std::io;

use super::Kind;
use crate::config::raw::TomlWriter;
use crate::sys::TimeLimit;
use crate::worker::{Handler, Worker};

/// Every kind that a configuration can name. Automatic checks come in this order.
pub(crate) const KINDS: &[Kind] = &[
    controller::KIND,
    dns::KIND,
    network::KIND,
    rdma::KIND,
    node::KIND,
    gres::KIND,
    #[cfg(feature = "nvml")]
    gpu::KIND,
    munge::KIND,
    mount::KIND,
    file::KIND,
    clock::KIND,
    command::KIND,
    #[cfg(feature = "panic-injection")]
    panic::KIND,
];

/// Every call that probes hand to the worker.
pub(crate) const TASKS: &[Handler] = &[
    Handler::of::<crate::dns::LookUpHost>(),
    Handler::of::<crate::slurm::AskVersion>(),
    Handler::of::<crate::slurm::CallController>(),
    Handler::of::<crate::slurm::Fetch>(),
    Handler::of::<crate::slurm::FindLibrary>(),
    Handler::of::<crate::slurm::PrintGres>(),
    Handler::of::<crate::slurm::ListUnit>(),
    Handler::of::<crate::worker::FindEntry>(),
    Handler::of::<crate::worker::Inspect>(),
    Handler::of::<crate::worker::ReadFile>(),
    Handler::of::<crate::worker::program::RunProgram>(),
    Handler::of::<mount::ExamineMount>(),
    Handler::of::<crate::slurm::ParseConf>(),
    Handler::of::<rdma::AwaitChange>(),
    Handler::of::<rdma::ReadPorts>(),
    #[cfg(feature = "nvml")]
    Handler::of::<gpu::AskNvml>(),
];

/// Writes the checks that this node would pass now.
pub(crate) fn describe(
    toml: &mut TomlWriter,
    worker: &mut Worker,
    limit: TimeLimit<'_>,
) -> io::Result<()> {
    rdma::describe(toml, worker, limit)?;
    #[cfg(feature = "nvml")]
    gpu::describe(toml, worker, limit)?;
    mount::describe(toml)
}
