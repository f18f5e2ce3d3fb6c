//! Runs a program's own function as a probe.

use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Attempt, Finding};
use crate::error::panic_text;
use crate::probe::{
    Built, Kind, Probe, ProbeContext, ProbeFactory, Retry, Triggers, Verdict, Watched,
};
use crate::settings::{Settings, value};
use crate::slurm::Slurmd;

/// It is not among `KINDS`, so no file and no argument can name it.
pub(crate) const KIND: Kind = Kind {
    keys: &["interval"],
    subject_keys: &["name"],
    watched: Watched::Seldom,
    ..Kind::new("custom", |_| unreachable!("its tables come with a callback"))
};

const DEFAULT_INTERVAL: Duration = Duration::from_millis(250);
/// Keeps a check from spinning.
const MIN_INTERVAL: Duration = Duration::from_millis(1);
const BUSY_POLL: Duration = Duration::from_millis(20);

type Function = Box<dyn FnMut(&Attempt<'_>) -> Finding + Send>;

/// The lock is held during a call, so a function that is stuck costs one thread and no more.
#[derive(Clone)]
pub(crate) struct Callback(Arc<AssertUnwindSafe<Mutex<Function>>>);

impl Callback {
    pub(super) fn new(run: impl FnMut(&Attempt<'_>) -> Finding + Send + 'static) -> Self {
        Self(Arc::new(AssertUnwindSafe(Mutex::new(Box::new(run)))))
    }

    pub(crate) fn build(&self, settings: &Settings) -> Built {
        let interval = settings.get("interval", value::duration)?.unwrap_or(DEFAULT_INTERVAL);
        let interval = interval.max(MIN_INTERVAL);
        Ok(ProbeFactory::cloning(Custom { callback: self.clone(), interval }))
    }
}

impl fmt::Debug for Callback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Callback")
    }
}

#[derive(Clone)]
struct Custom {
    callback: Callback,
    interval: Duration,
}

impl Probe for Custom {
    fn retry(&self) -> Retry {
        Retry::Poll(self.interval)
    }

    fn runs_at_job(&self) -> bool {
        false
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::default()
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let attempt = Attempt { limit: context.limit };
        let mut run = loop {
            match self.callback.0.try_lock_for(BUSY_POLL) {
                Some(run) => break run,
                None if attempt.is_cancelled() => {
                    return Verdict::waiting(
                        "did not answer an earlier call, which is still running",
                    );
                }
                None => {}
            }
        };
        let verdict = match panic::catch_unwind(AssertUnwindSafe(|| run(&attempt))) {
            Ok(Finding(verdict)) if verdict.state.passes() && attempt.time_left().is_zero() => {
                Verdict::waiting(format_args!("passed only after its timeout: {}", verdict.message))
            }
            Ok(Finding(verdict)) => verdict,
            Err(payload) => Verdict::failed(format_args!("panicked: {}", panic_text(&*payload))),
        };
        Verdict { retry_delay: self.interval, ..verdict }
    }
}
