//! RDMA locks a job's buffers in memory, and no job may lock more than slurmd can.

use std::path::Path;

use crate::slurm::Slurmd;

const DEVICES: &str = "/sys/class/infiniband";
/// Well above the defaults of the kernel and of systemd, and below what any site would choose.
const LEAST_BYTES: u64 = 128 << 20;

pub(super) fn warning(slurmd: &Slurmd) -> Option<String> {
    let limit = slurmd.memlock().filter(|limit| *limit < LEAST_BYTES)?;
    Path::new(DEVICES).read_dir().ok()?.next().map(|_| {
        format!(
            "slurmd may lock only {} KiB of memory, too little for jobs that use RDMA; \
             set LimitMEMLOCK=infinity in slurmd.service",
            limit >> 10
        )
    })
}
