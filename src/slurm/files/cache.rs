//! Keeps a [`ParsedConf`] current: finds slurmd's files, fetches them where it must, and reads them
//! again when they change.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::conf::Stamp;
use super::parsed::{ConfQuery, ParseConf, ParsedConf};
use crate::report::Fault;
use crate::slurm::slurmd::fetch::{CACHE_LINK, Fetch, Fetched, NO_MUNGED, is_about_spool};
use crate::slurm::{ConfigSource, Role, Slurmd};
use crate::sys::{self, TimeLimit};
use crate::worker::{Handler, Inspect, NoAnswer, Worker};
use crate::{jitter, text};

const TASKS: &[Handler] =
    &[Handler::of::<ParseConf>(), Handler::of::<Fetch>(), Handler::of::<Inspect>()];

const FIRST_FETCH_BACKOFF: Duration = Duration::from_secs(1);
const MAX_FETCH_BACKOFF: Duration = Duration::from_secs(30);
/// How old a copy may be when slurmd is released on it.
const COPY_LIFETIME: Duration = Duration::from_secs(2);
/// How long a host name that matches no node is left before its aliases are looked up again.
const ALIAS_RETRY: Duration = Duration::from_secs(2);

/// A check's own choices, in place of slurmd's.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Overrides {
    pub(crate) slurm_conf: Option<PathBuf>,
    pub(crate) gres_conf: Option<PathBuf>,
    pub(crate) node: Option<String>,
}

/// The parsed files, and how they have changed.
#[derive(Debug, Clone)]
pub(crate) struct CachedConf {
    pub(crate) parsed: Arc<ParsedConf>,
    /// How long the files have been as they are.
    pub(crate) steady_for: Duration,
    /// Whether they changed after the slurmd that we run in began.
    pub(crate) changed_since_start: bool,
    /// Differs if the files do.
    pub(crate) fingerprint: u64,
}

#[derive(Debug, Clone)]
pub(crate) enum NoConf {
    /// The node has no local slurm.conf and no fetched copy, and this call cannot get one.
    NoFiles(String),
    Fault(Fault),
}

impl From<NoConf> for Fault {
    fn from(reason: NoConf) -> Self {
        match reason {
            NoConf::NoFiles(message) => Self::waiting(message),
            NoConf::Fault(fault) => fault,
        }
    }
}

struct Last {
    query: ConfQuery,
    parsed: Arc<ParsedConf>,
    read_at: Instant,
    fingerprint: u64,
    /// When the fingerprint was first seen, and how old the files were then.
    steady: (Instant, Duration),
    has_changed: bool,
}

pub(crate) struct ConfCache {
    overrides: Overrides,
    may_fetch: bool,
    worker: Worker,
    last: Option<Last>,
    /// The result of the last fetch that succeeded.
    fetched: Option<Option<Fetched>>,
    /// Why the last fetch failed, if it did.
    failure: Option<String>,
    next_fetch: Option<Instant>,
    /// When the copy was last asked for. `None` unless the node is configless.
    asked_at: Option<Instant>,
    wants_refetch: bool,
    fetch_backoff: Duration,
}

impl ConfCache {
    pub(crate) fn new(overrides: Overrides) -> Self {
        Self {
            overrides,
            may_fetch: true,
            worker: Worker::new(|name| Handler::find(TASKS, name)),
            last: None,
            fetched: None,
            failure: None,
            next_fetch: None,
            asked_at: None,
            wants_refetch: false,
            fetch_backoff: FIRST_FETCH_BACKOFF,
        }
    }

    /// One that reads only what is on the node already.
    pub(crate) fn passive() -> Self {
        Self { may_fetch: false, ..Self::new(Overrides::default()) }
    }

    pub(crate) fn read(
        &mut self,
        slurmd: &Slurmd,
        limit: TimeLimit<'_>,
    ) -> Result<CachedConf, NoConf> {
        let (slurm_conf, is_copy) = self.locate(slurmd, limit)?;
        let copies = is_copy.then(|| slurm_conf.with_file_name(""));
        let beside = || slurm_conf.with_file_name("gres.conf");
        let query = ConfQuery {
            gres_conf: self.overrides.gres_conf.clone().unwrap_or_else(beside),
            node_name: self.overrides.node.clone().or(slurmd.options.node_name.clone()),
            dynamic: slurmd.options.dynamic.clone(),
            hostname: sys::hostname(),
            slurm_conf,
        };
        let last = self.refresh(query, slurmd, copies.as_deref(), limit)?;
        let is_newer = |stamp: &Stamp| {
            let touched_at = stamp.version.map(|version| version.touched_at);
            slurmd.began_at.is_some_and(|began| touched_at >= Some(began))
        };
        let mut originals = originals(&last.parsed.stamps, copies.as_deref());
        Ok(CachedConf {
            parsed: last.parsed.clone(),
            steady_for: last.steady.1.saturating_add(last.steady.0.elapsed()),
            changed_since_start: last.has_changed || originals.any(is_newer),
            fingerprint: last.fingerprint,
        })
    }

    /// Whether the slurmd that last fetched this slurm.conf went on to accept it.
    pub(crate) fn is_accepted(&self, slurm_conf: &Path) -> bool {
        self.fetched
            .iter()
            .flatten()
            .any(|fetched| fetched.is_accepted && slurm_conf.starts_with(&fetched.folder))
    }

    pub(crate) fn end_worker(&mut self) {
        self.worker.restart();
    }

    /// The path of slurm.conf, and whether it is a copy of the controller's.
    fn locate(&mut self, slurmd: &Slurmd, limit: TimeLimit<'_>) -> Result<(PathBuf, bool), NoConf> {
        if let Some(path) = &self.overrides.slurm_conf {
            return Ok((path.clone(), false));
        }
        let source = slurmd.current_source(&mut self.worker, limit).map_err(NoConf::Fault)?;
        let folder = match (source, self.may_fetch && slurmd.role != Role::Observer) {
            (ConfigSource::File(path), _) if !slurmd.has_fetched => return Ok((path, false)),
            (ConfigSource::File(path), _) => {
                // The fetch renews the files where slurmd has them, so its result adds nothing.
                self.fetch_if_due(slurmd, limit);
                return Ok((path, true));
            }
            (_, false) => Path::new(CACHE_LINK).read_link().ok(),
            (_, true) => {
                self.fetch_if_due(slurmd, limit);
                if let (None, Some(cause)) = (&self.fetched, &self.failure) {
                    return Err(match slurmd.may_store_later(cause) {
                        true => NoConf::NoFiles(cannot_fetch(cause)),
                        false => NoConf::Fault(Fault::waiting(cannot_fetch(cause))),
                    });
                }
                self.fetched.clone().flatten().map(|fetched| fetched.folder)
            }
        };
        if folder.is_none() && slurmd.confirm_default_conf(limit) {
            return self.locate(slurmd, limit);
        }
        folder.map(|folder| (folder.join("slurm.conf"), true)).ok_or_else(|| {
            let confs = text::abridged(slurmd.default_confs().iter().map(|p| p.display()), " or ");
            NoConf::NoFiles(format!("there is no {confs}, and no fetched copy in {CACHE_LINK}"))
        })
    }

    /// Whether slurmd's own fetch works, by a try that is no older than the back-off allows.
    pub(crate) fn fetches(&mut self, slurmd: &Slurmd, limit: TimeLimit<'_>) -> Result<(), String> {
        self.wants_refetch |= self.failure.is_some();
        self.fetch_if_due(slurmd, limit);
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Tries a fetch that is expected to fail, so a failure leaves no trace.
    pub(crate) fn fetches_after_all(&mut self, slurmd: &Slurmd, limit: TimeLimit<'_>) -> bool {
        let Some(Ok(Ok(fetched))) = slurmd.fetch().map(|fetch| self.worker.run(&fetch, limit))
        else {
            return false;
        };
        (self.fetched, self.failure) = (Some(fetched), None);
        self.put_off_fetch();
        true
    }

    /// Fetches while there is no copy, or while the copy may be what is wrong.
    fn fetch_if_due(&mut self, slurmd: &Slurmd, limit: TimeLimit<'_>) {
        let is_wanted = self.wants_refetch || (!slurmd.has_fetched && self.fetched.is_none());
        if slurmd.has_fetched && self.next_fetch.is_none() {
            self.put_off_fetch();
        }
        let is_due = self.next_fetch.is_none_or(|at| at <= Instant::now());
        let Some(fetch) = slurmd.fetch().filter(|_| self.may_fetch && is_wanted && is_due) else {
            return;
        };
        let result = self.worker.run(&fetch, limit);
        if let Err(no_answer @ NoAnswer::Broken(_)) = &result {
            // Still due, so that no later look takes our own trouble for the controller's answer.
            (self.failure, self.wants_refetch) = (Some(format!("slurmd -G {no_answer}")), true);
            return;
        }
        match result.unwrap_or_else(|no_answer| Err(format!("slurmd -G {no_answer}"))) {
            Ok(fetched) => (self.fetched, self.failure) = (Some(fetched), None),
            Err(cause) => self.failure = Some(cause),
        }
        // A fetch that we cut short says nothing, and is repeated at the next look.
        if self.failure.is_some() && limit.is_interrupted() {
            return;
        }
        // Such a try has cost the controller nothing.
        if self.failure.as_ref().is_some_and(|cause| cause.contains(NO_MUNGED)) {
            self.fetch_backoff = FIRST_FETCH_BACKOFF;
        }
        self.put_off_fetch();
    }

    /// Fetches again soon: a check does not pass on these files, and they may have been corrected.
    pub(crate) fn request_refetch(&mut self) {
        self.wants_refetch = true;
    }

    /// If the files are a copy that has aged, makes the next reading fetch them, and says so.
    pub(crate) fn expire_copy(&mut self) -> bool {
        let has_aged = self.asked_at.is_some_and(|at| at.elapsed() > COPY_LIFETIME);
        if has_aged {
            (self.wants_refetch, self.next_fetch) = (true, Some(Instant::now()));
        }
        has_aged
    }

    fn put_off_fetch(&mut self) {
        (self.wants_refetch, self.asked_at) = (false, Some(Instant::now()));
        let delay = jitter::spread(self.fetch_backoff, &mut jitter::generator());
        self.next_fetch = Some(Instant::now() + delay);
        self.fetch_backoff = MAX_FETCH_BACKOFF.min(self.fetch_backoff.mul_f64(1.5));
    }

    fn refresh(
        &mut self,
        query: ConfQuery,
        slurmd: &Slurmd,
        copies: Option<&Path>,
        limit: TimeLimit<'_>,
    ) -> Result<&Last, NoConf> {
        let stands = |last: &&Last| {
            last.query == query
                && (last.parsed.node.is_ok() || last.read_at.elapsed() < ALIAS_RETRY)
        };
        let stamps =
            |last: &Last| [&last.parsed.stamps[..], &last.parsed.companion_stamps].concat();
        let known = self.last.as_ref().filter(stands).map(stamps);
        let slurmd = slurmd.installation.get().map(|found| found.slurmd.clone());
        let task = ParseConf { query, slurmd, known };
        let answer = self.worker.run(&task, limit).map_err(|no_answer| {
            let conf = task.query.slurm_conf.display();
            NoConf::Fault(Fault::waiting(format!(
                "{conf}, gres.conf or a file that they include {no_answer}; is a mount stuck?"
            )))
        })?;
        if let Some(parsed) = answer {
            let (fingerprint, now) = (fingerprint(&parsed.stamps, copies), Instant::now());
            let (steady, has_changed) = match &self.last {
                Some(last) if last.fingerprint == fingerprint => (last.steady, last.has_changed),
                Some(_) => ((now, Duration::ZERO), true),
                None => ((now, age(&parsed.stamps, copies)), false),
            };
            let (query, parsed) = (task.query, Arc::new(parsed));
            self.last =
                Some(Last { query, parsed, read_at: now, fingerprint, steady, has_changed });
        }
        Ok(self.last.as_ref().expect("an answer stands only if there was one"))
    }
}

pub(crate) fn cannot_fetch(cause: &str) -> String {
    match is_about_spool(cause) {
        true => format!("slurmd cannot store its configuration in SlurmdSpoolDir: {cause}"),
        false => format!("cannot get the configuration from the controller: {cause}"),
    }
}

/// The files whose times mean something. Each fetch writes all copies anew.
fn originals<'a>(stamps: &'a [Stamp], copies: Option<&'a Path>) -> impl Iterator<Item = &'a Stamp> {
    stamps.iter().filter(move |stamp| copies.is_none_or(|folder| !stamp.path.starts_with(folder)))
}

fn fingerprint(stamps: &[Stamp], copies: Option<&Path>) -> u64 {
    let mut hasher = DefaultHasher::new();
    stamps.iter().for_each(|stamp| (&stamp.path, stamp.content).hash(&mut hasher));
    originals(stamps, copies).for_each(|stamp| stamp.version.hash(&mut hasher));
    hasher.finish()
}

/// How long ago the last of the files was written. Zero if the clock is behind them.
fn age(stamps: &[Stamp], copies: Option<&Path>) -> Duration {
    let written = originals(stamps, copies).filter_map(|stamp| Some(stamp.version?.written_at));
    written.max().map_or(Duration::MAX, |newest| sys::wall_clock().saturating_sub(newest))
}
