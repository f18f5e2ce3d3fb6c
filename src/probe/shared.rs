//! What the checks of one call have in common.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use crate::report::Fault;
use crate::slurm::{NoReading, Overrides, Reading, Slurmd, Surveyor};
use crate::sys::Limit;

pub(crate) struct Shared {
    pub(crate) slurmd: Slurmd,
    /// One for all, so that the files are fetched and parsed once.
    surveyor: Mutex<Surveyor>,
    gres_is_stale: AtomicBool,
    /// When the GPU driver may next be woken for its device files. `None` if a `gpu` check does it.
    #[cfg(feature = "nvml")]
    next_wake: Mutex<Option<std::time::Instant>>,
}

impl Shared {
    #[cfg_attr(not(feature = "nvml"), expect(unused_variables))]
    pub(crate) fn new(slurmd: Slurmd, has_gpu_check: bool) -> Self {
        Self {
            slurmd,
            surveyor: Mutex::new(Surveyor::new(Overrides::default())),
            gres_is_stale: AtomicBool::new(false),
            #[cfg(feature = "nvml")]
            next_wake: Mutex::new((!has_gpu_check).then(std::time::Instant::now)),
        }
    }

    pub(super) fn read_slurm_files(&self, limit: Limit<'_>) -> Result<Reading, NoReading> {
        const PATIENCE: Duration = Duration::from_millis(10);
        loop {
            match self.surveyor.try_lock_for(PATIENCE) {
                Some(mut surveyor) => return surveyor.read(&self.slurmd, limit),
                None if limit.has_ended() => {
                    return Err(NoReading::Fault(Fault::waiting(
                        "Slurm's files did not answer in time",
                    )));
                }
                None => {}
            }
        }
    }

    /// Records that a slurmd which has already read its GRES would now find something else.
    pub(super) fn note_stale_gres(&self) {
        self.gres_is_stale.store(true, Ordering::Relaxed);
    }

    pub(crate) fn gres_is_stale(&self) -> bool {
        self.gres_is_stale.load(Ordering::Relaxed)
    }

    #[cfg(feature = "nvml")]
    pub(super) fn may_wake_gpu_driver(&self) -> bool {
        const INTERVAL: Duration = Duration::from_secs(2);
        let now = std::time::Instant::now();
        let mut next_wake = self.next_wake.lock();
        next_wake.as_mut().filter(|at| **at <= now).map(|at| *at = now + INTERVAL).is_some()
    }
}
