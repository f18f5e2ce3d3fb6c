//! What the checks of one call have in common.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::second_opinion::SecondOpinion;
use crate::report::Fault;
use crate::slurm::{NoReading, Overrides, Reading, ServiceRules, Slurmd, Survey, Surveyor};
use crate::sys::Limit;

const LOCK_PATIENCE: Duration = Duration::from_millis(10);

pub(crate) struct Shared {
    pub(crate) slurmd: Slurmd,
    /// One for all, so that the files are fetched and parsed once.
    surveyor: Mutex<Surveyor>,
    /// For checks that must not wait for a fetch.
    passive: Mutex<Surveyor>,
    /// From the last reading by either.
    last_survey: Mutex<Option<Arc<Survey>>>,
    second_opinion: Mutex<SecondOpinion>,
    is_doubted: AtomicBool,
    gres_is_stale: AtomicBool,
}

impl Shared {
    pub(crate) fn new(slurmd: Slurmd) -> Self {
        Self {
            slurmd,
            surveyor: Mutex::new(Surveyor::new(Overrides::default())),
            passive: Mutex::new(Surveyor::passive()),
            last_survey: Mutex::new(None),
            second_opinion: Mutex::default(),
            is_doubted: AtomicBool::new(false),
            gres_is_stale: AtomicBool::new(false),
        }
    }

    pub(super) fn read_slurm_files(&self, limit: Limit<'_>) -> Result<Reading, NoReading> {
        self.read_with(&mut *self.surveyor(limit).map_err(NoReading::Fault)?, limit)
    }

    pub(super) fn surveyor(&self, limit: Limit<'_>) -> Result<MutexGuard<'_, Surveyor>, Fault> {
        let mut surveyor = lock(&self.surveyor, limit)
            .ok_or_else(|| Fault::waiting("Slurm's files did not answer in time"))?;
        if self.is_doubted.swap(false, Ordering::Relaxed) {
            surveyor.doubt();
        }
        Ok(surveyor)
    }

    pub(super) fn second_opinion(&self, limit: Limit<'_>) -> Option<MutexGuard<'_, SecondOpinion>> {
        lock(&self.second_opinion, limit)
    }

    pub(crate) fn glance(&self, limit: Limit<'_>) -> Option<Reading> {
        self.read_with(&mut *lock(&self.passive, limit)?, limit).ok()
    }

    fn read_with(&self, surveyor: &mut Surveyor, limit: Limit<'_>) -> Result<Reading, NoReading> {
        let reading = surveyor.read(&self.slurmd, limit)?;
        *self.last_survey.lock() = Some(reading.survey.clone());
        Ok(reading)
    }

    /// Never waits for the files. `None` until something has read them.
    pub(super) fn last_survey(&self) -> Option<Arc<Survey>> {
        self.last_survey.lock().clone()
    }

    pub(crate) fn service_rules(&self) -> Option<ServiceRules> {
        self.last_survey()?.service
    }

    /// Records that a check does not pass on Slurm's files, which may have been corrected since.
    pub(super) fn doubt_slurm_files(&self) {
        self.is_doubted.store(true, Ordering::Relaxed);
    }

    /// Whether the files are a fetched copy that is too old to release slurmd on. If so, the next
    /// look fetches them again.
    pub(crate) fn expire_slurm_files(&self) -> bool {
        self.surveyor.try_lock_for(20 * LOCK_PATIENCE).is_some_and(|mut own| own.expire_copy())
    }

    /// Records that a slurmd which has already read its GRES would now find something else.
    pub(super) fn note_stale_gres(&self) {
        self.gres_is_stale.store(true, Ordering::Relaxed);
    }

    pub(crate) fn gres_is_stale(&self) -> bool {
        self.gres_is_stale.load(Ordering::Relaxed)
    }
}

fn lock<'a, T>(shared: &'a Mutex<T>, limit: Limit<'_>) -> Option<MutexGuard<'a, T>> {
    loop {
        let guard = shared.try_lock_for(LOCK_PATIENCE);
        if guard.is_some() || limit.has_ended() {
            return guard;
        }
    }
}
