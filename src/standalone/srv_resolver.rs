//! SRV resolution by itself: a gate with one check, which keeps what it found.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::config::GateOptions;
use crate::control::Control;
use crate::dns::{SrvLookup, parse_srv_name};
use crate::error::Error;
use crate::gate::plan::{CheckSpec, Plan};
use crate::gate::{Goal, Session};
use crate::probe::kinds::dns;
use crate::probe::{Probe, ProbeContext, Retry, Triggers, Verdict};
use crate::settings::value::MAX_DURATION;
use crate::slurm::{SRV_NAME, SlurmVersion, Slurmd};
use crate::text;

/// Finds the SRV records that the installed slurmd would find.
///
/// Each try reads resolv.conf anew and follows glibc's rules. Nothing is cached. Finding no record
/// is not an error: the [`SrvLookup`] then says what each server replied.
///
/// ```no_run
/// use std::time::Duration;
/// use nodegate::{Control, SrvResolver};
///
/// let lookup = SrvResolver::controller().wait(Duration::from_secs(60), &mut Control::new())?;
/// match lookup.records.first() {
///     Some(primary) => println!("{}:{}", primary.target, primary.port),
///     None => eprintln!("{}", lookup.summary()),
/// }
/// # Ok::<(), nodegate::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct SrvResolver {
    name: String,
}

impl SrvResolver {
    /// For `_slurmctld._tcp`, the name that a configless slurmd looks up.
    pub fn controller() -> Self {
        Self { name: SRV_NAME.to_owned() }
    }

    /// For any name. Search domains apply unless it ends in a dot.
    pub fn new(name: &str) -> Result<Self, Error> {
        let refused = |expected| text::one_line(&format!("{expected}, found {name:?}"));
        let name = parse_srv_name(name).map_err(refused).map_err(Error::InvalidArgument)?;
        Ok(Self { name })
    }

    /// Tries once, for as long as resolv.conf says and at most 30 seconds.
    pub fn lookup(&self, control: &mut Control<'_>) -> Result<SrvLookup, Error> {
        self.run(Goal::Once(MAX_DURATION), control)
    }

    /// Tries until there are records or `timeout`, at most 7 days, has passed. Tries are spaced
    /// with jitter, but follow at once when resolv.conf or the network changes.
    pub fn wait(&self, timeout: Duration, control: &mut Control<'_>) -> Result<SrvLookup, Error> {
        if timeout > MAX_DURATION {
            return Err(Error::InvalidArgument("the timeout is over 7 days".to_owned()));
        }
        self.run(Goal::ReadyBy(timeout), control)
    }

    fn run(&self, goal: Goal, control: &mut Control<'_>) -> Result<SrvLookup, Error> {
        let mut nothing = SrvLookup::default();
        nothing.name.clone_from(&self.name);
        let kept = Arc::new(Mutex::new(nothing));
        let probe =
            Box::new(SrvProbe { name: self.name.clone(), kept: kept.clone(), slurmd: None });
        let spec = CheckSpec::plain(&dns::KIND, Retry::Backoff);
        let plan = Plan::single(spec, probe, GateOptions::default());
        Session::new(plan, Slurmd::default(), goal)?.run(control)?;
        Ok(kept.lock().clone())
    }
}

struct SrvProbe {
    name: String,
    kept: Arc<Mutex<SrvLookup>>,
    /// Looked for only once its release matters.
    slurmd: Option<Slurmd>,
}

impl Probe for SrvProbe {
    fn retry(&self) -> Retry {
        Retry::Backoff
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::name_resolution()
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let lookup = context.lookup_srv_with(&self.name, SlurmVersion::recalled(), |context| {
            self.slurmd.get_or_insert_with(Slurmd::observed).version(context.worker, context.limit)
        });
        let verdict = Verdict::of_lookup(&lookup);
        let mut kept = self.kept.lock();
        // A try that was cut short explains less than an earlier, whole one.
        if verdict.state.passes() || !context.limit.has_ended() || kept.trace.is_empty() {
            *kept = lookup;
        }
        verdict
    }
}
