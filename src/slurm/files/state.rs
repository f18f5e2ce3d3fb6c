//! What one call knows of Slurm: its slurmd, and caches of its files that all checks share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::listing_cache::ListingCache;
use crate::report::Fault;
use crate::slurm::{CachedConf, ConfCache, NoConf, Overrides, ParsedConf, ServiceRules, Slurmd};
use crate::sys::TimeLimit;

const LOCK_POLL: Duration = Duration::from_millis(10);

pub(crate) struct SlurmState {
    pub(crate) slurmd: Slurmd,
    /// One for all, so that the files are fetched and parsed once.
    cache: Mutex<ConfCache>,
    /// For checks that must not wait for a fetch.
    passive: Mutex<ConfCache>,
    /// From the last reading by either.
    last_parsed: Mutex<Option<Arc<ParsedConf>>>,
    listings: Mutex<ListingCache>,
    wants_refetch: AtomicBool,
    has_files: AtomicBool,
}

impl SlurmState {
    pub(crate) fn new(slurmd: Slurmd) -> Self {
        Self {
            slurmd,
            cache: Mutex::new(ConfCache::new(Overrides::default())),
            passive: Mutex::new(ConfCache::passive()),
            last_parsed: Mutex::new(None),
            listings: Mutex::default(),
            wants_refetch: AtomicBool::new(false),
            has_files: AtomicBool::new(false),
        }
    }

    pub(crate) fn read_slurm_files(&self, limit: TimeLimit<'_>) -> Result<CachedConf, NoConf> {
        let cached = self.read_with(&mut *self.cache(limit).map_err(NoConf::Fault)?, limit);
        cached.inspect(|_| self.note_files())
    }

    /// For a check that has read slurmd's slurm.conf with a cache of its own.
    pub(crate) fn note_files(&self) {
        self.has_files.store(true, Ordering::Relaxed);
    }

    /// Whether a check that waits for slurmd's files has ever had them.
    pub(crate) fn has_files(&self) -> bool {
        self.has_files.load(Ordering::Relaxed)
    }

    pub(crate) fn cache(&self, limit: TimeLimit<'_>) -> Result<MutexGuard<'_, ConfCache>, Fault> {
        let mut cache = lock(&self.cache, limit)
            .ok_or_else(|| Fault::waiting("Slurm's files did not answer in time"))?;
        if self.wants_refetch.swap(false, Ordering::Relaxed) {
            cache.request_refetch();
        }
        Ok(cache)
    }

    pub(crate) fn listings(&self, limit: TimeLimit<'_>) -> Option<MutexGuard<'_, ListingCache>> {
        lock(&self.listings, limit)
    }

    pub(crate) fn read_without_fetch(&self, limit: TimeLimit<'_>) -> Option<CachedConf> {
        self.read_with(&mut *lock(&self.passive, limit)?, limit).ok()
    }

    fn read_with(&self, cache: &mut ConfCache, limit: TimeLimit<'_>) -> Result<CachedConf, NoConf> {
        let cached = cache.read(&self.slurmd, limit)?;
        *self.last_parsed.lock() = Some(cached.parsed.clone());
        Ok(cached)
    }

    /// Never waits for the files. `None` until something has read them.
    pub(crate) fn last_parsed(&self) -> Option<Arc<ParsedConf>> {
        self.last_parsed.lock().clone()
    }

    pub(crate) fn service_rules(&self) -> Option<ServiceRules> {
        self.last_parsed()?.service
    }

    /// Leaves the worker of a cache that is reading at the moment.
    pub(crate) fn end_workers(&self) {
        let idle = [&self.cache, &self.passive].into_iter().filter_map(Mutex::try_lock);
        idle.for_each(|mut cache| cache.end_worker());
    }

    /// Does not wait for a fetch that is under way.
    pub(crate) fn request_refetch(&self) {
        self.wants_refetch.store(true, Ordering::Relaxed);
    }

    /// Whether the files are a fetched copy that is too old to release slurmd on. If so, the next
    /// look fetches them again.
    pub(crate) fn expire_slurm_files(&self) -> bool {
        self.cache.try_lock_for(20 * LOCK_POLL).is_some_and(|mut cache| cache.expire_copy())
    }
}

fn lock<'a, T>(shared: &'a Mutex<T>, limit: TimeLimit<'_>) -> Option<MutexGuard<'a, T>> {
    loop {
        let guard = shared.try_lock_for(LOCK_POLL);
        if guard.is_some() || limit.has_ended() {
            return guard;
        }
    }
}
