//! The kinds of check. Each observes the machine, then judges what it saw.

mod clock;
pub(crate) mod command;
pub(crate) mod controller;
pub(crate) mod dns;
mod file;
#[cfg(feature = "nvml")]
mod gpu;
pub(crate) mod gres;
pub(crate) mod kernel;
pub(crate) mod mount;
mod munge;
mod network;
mod node;
#[cfg(feature = "panic-injection")]
mod panic;
pub(crate) mod rdma;
mod slurmd;

use super::Kind;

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
    slurmd::KIND,
    mount::KIND,
    kernel::KIND,
    file::KIND,
    clock::KIND,
    command::KIND,
    #[cfg(feature = "panic-injection")]
    panic::KIND,
];

#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz(text: &str) {
    #[cfg(feature = "nvml")]
    gpu::fuzz(text);
    mount::fstab::network_mounts(text);
    rdma::fuzz(text);
    slurmd::fuzz(text);
}

/// For the parts of a baseline that are JSON themselves.
#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz_baseline(baseline: &crate::look::Baseline) {
    crate::look::FreedGpus::all(baseline);
    kernel::fuzz_baseline(baseline);
    slurmd::fuzz_baseline(baseline);
}
