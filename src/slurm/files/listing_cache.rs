//! Asks `slurmd -G` about Slurm's files, and keeps its answer for a while.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::report::Fault;
use crate::slurm::{CachedConf, PrintGres, Printed, Slurmd};
use crate::sys::{self, TimeLimit};
use crate::worker::{Inspect, NoAnswer, Worker};

/// Without persistence mode, detection takes seconds for each GPU.
const ASK_TIMEOUT: Duration = Duration::from_secs(25);
const MIN_DELAY: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(10);

/// slurmd's last answer, which all checks share, since each run may start a GPU driver.
#[derive(Default)]
pub(crate) struct ListingCache {
    first_asked: Option<Instant>,
    last: Option<Answer>,
}

struct Answer {
    /// The fingerprint of the files, the host name, and the device files that were missing.
    about: (u64, String, Vec<String>),
    expires: Instant,
    printed: Arc<Printed>,
}

impl ListingCache {
    /// `None` if there is no slurmd or no slurm.conf to ask about.
    pub(crate) fn ask(
        &mut self,
        cached: &CachedConf,
        slurmd: &Slurmd,
        limit: TimeLimit<'_>,
    ) -> Result<Option<Arc<Printed>>, Fault> {
        let parsed = &cached.parsed;
        let node = parsed.record();
        let devices = node.map_or(&[][..], |(_, gres)| &gres.devices);
        let missing = missing_among(devices, &mut Worker::only_for::<Inspect>(), limit)?;
        let (about, began) = ((cached.fingerprint, sys::hostname(), missing), Instant::now());
        if let Some(last) =
            self.last.as_ref().filter(|last| last.about == about && last.expires > began)
        {
            return Ok(Some(last.printed.clone()));
        }
        let has_conf = parsed.stamps.first().is_some_and(|conf| conf.version.is_some());
        let Some(task) = slurmd.print_gres(&parsed.slurm_conf, limit).filter(|_| has_conf) else {
            return Ok(None);
        };
        // Short of the look's own limit, so that a slow slurmd is a warning and no fault.
        let own_limit = limit.at_most(ASK_TIMEOUT.min(limit.remaining().mul_f64(0.8)));
        let printed = match Worker::only_for::<PrintGres>().run(&task, own_limit) {
            Ok(printed) => Arc::new(printed),
            Err(_) if limit.has_ended() => return Err(no_listing_in_time()),
            // Not kept, or a later look would take it for an answer of slurmd's.
            Err(NoAnswer::Broken(cause)) => return Ok(Some(Arc::new(Printed::Unknown(cause)))),
            Err(no_answer) => Arc::new(Printed::Unknown(format!("it {no_answer}"))),
        };
        let retry_delay =
            (self.first_asked.get_or_insert(began).elapsed() / 4).clamp(MIN_DELAY, MAX_DELAY);
        let expires = Instant::now() + retry_delay.max(began.elapsed());
        self.last = Some(Answer { about, expires, printed: printed.clone() });
        Ok(Some(printed))
    }
}

pub(crate) fn no_listing_in_time() -> Fault {
    Fault::waiting("slurmd -G did not answer in time")
}

pub(crate) fn missing_among(
    paths: &[String],
    worker: &mut Worker,
    limit: TimeLimit<'_>,
) -> Result<Vec<String>, Fault> {
    if paths.is_empty() {
        return Ok(Vec::new());
    }
    let found = Inspect(paths.iter().map(Into::into).collect())
        .run_inline_if_local(worker, limit)
        .map_err(|no_answer| Fault::waiting(format!("a device file in gres.conf {no_answer}")))?;
    Ok(paths
        .iter()
        .zip(found)
        .filter(|(_, file)| file.is_err())
        .map(|(path, _)| path.clone())
        .collect())
}
