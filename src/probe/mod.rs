//! What a check is: the `Probe` trait, its `Verdict`, and the `Kind` that builds it.

mod context;
mod despite_edits;
mod kind;
pub(crate) mod kinds;
mod on_nodes;
mod only_idle;
mod pcie;
mod second_opinion;
mod slurm_files;
mod with_slurmd;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use context::ProbeContext;
pub(crate) use despite_edits::DespiteEdits;
pub(crate) use kind::{
    Automatic, Built, Clues, Kind, NeededToStart, ProbeFactory, Watched, find_task, is_hardware,
    outlasts_boot,
};
pub(crate) use kinds::KINDS;
pub(crate) use on_nodes::{Fallback, OnNodes};
pub(crate) use only_idle::OnlyIdle;
pub(crate) use with_slurmd::WithSlurmd;

use crate::dns::{DnsReply, SrvLookup};
use crate::look::{Baseline, Basis, CheckId, Need, Signs};
use crate::report::{Cure, Fault, State};
use crate::slurm::Slurmd;
use crate::sys::Waker;
use crate::text;

/// How often Slurm's files are looked at. Only this notices a change over NFS or in an include.
const CONF_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Leaves time to fetch them.
const CONF_PROBE_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) trait Probe: Send {
    fn retry(&self) -> Retry;

    /// The limit for one look, if the usual one for its `retry` does not fit.
    fn default_timeout(&self) -> Option<Duration> {
        None
    }

    fn default_settle(&self) -> Duration {
        Duration::ZERO
    }

    /// What it is about, among those of its kind. Where this is empty, a table's keys say that.
    fn subject(&self) -> String {
        String::new()
    }

    /// Whether a table's probe takes the place of the automatic check of this subject. It must then ask
    /// for all that that one would, but for what its own keys say.
    fn refines(&self, subject: &str) -> bool {
        subject == self.subject()
    }

    /// Whether a table's keys are about only a part of that subject. Its `required` and `watch` then
    /// lower nothing of the rest.
    fn is_for_part_of(&self, _subject: &str) -> bool {
        false
    }

    /// For an automatic check: it changes with an edit of the file that the check is made from.
    fn definition(&self) -> u64 {
        0
    }

    /// Until a verdict says otherwise.
    fn need(&self, _: &Baseline) -> Need {
        Need::Stated
    }

    /// Whether a boot waits for it while it is only a guess.
    fn is_awaited(&self) -> bool {
        true
    }

    /// Whether it runs at each job's start and end, unless its table says otherwise. One that starts a
    /// site's code, or is about a server, does not.
    fn runs_at_job(&self) -> bool {
        true
    }

    /// The name of a guess of which there may be many, in place of its kind and a number.
    fn name(&self) -> Option<String> {
        None
    }

    /// Whether it cannot pass without slurmd's own files, which may have to come from the controller.
    fn needs_slurm_files(&self) -> bool {
        false
    }

    /// Whether its worker is to start while the check still waits for its turn.
    fn wants_worker_early(&self) -> bool {
        false
    }

    /// The events after which the probe should run at once.
    fn triggers(&self, slurmd: &Slurmd) -> Triggers;

    /// What a watch waits on, for a kind that is [`Watched::OnEvent`].
    fn events(&self) -> Option<Arc<dyn EventSource>> {
        None
    }

    /// Observes once, and returns by the limit in `context`.
    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict;
}

pub(crate) trait EventSource: Send + Sync {
    /// Calls `tell` whenever a look might come to another verdict, until `stop` is woken.
    fn follow(&self, stop: &Waker, tell: &dyn Fn());
}

/// How often a probe may look when nothing triggers it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Retry {
    /// At this interval until the check has settled, and then once a second. For a probe that is cheap and local.
    Poll(Duration),
    /// Ever less often. For a probe that calls a server which thousands of nodes share.
    Backoff,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Triggers {
    /// A change to a link, an address or a route.
    pub(crate) network: bool,
    /// A mount or an unmount.
    pub(crate) mounts: bool,
    /// A change to one of these, which need not exist yet.
    pub(crate) files: Vec<PathBuf>,
}

impl Triggers {
    pub(crate) const NETWORK: Self = Self { network: true, mounts: false, files: Vec::new() };

    fn of_files(files: Vec<PathBuf>) -> Self {
        Self { files, ..Self::default() }
    }

    pub(crate) fn name_resolution() -> Self {
        Self { files: crate::dns::FILES.map(PathBuf::from).into(), ..Self::NETWORK }
    }
}

/// What one look concluded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Verdict {
    pub(crate) state: State,
    pub(crate) message: String,
    pub(crate) cure: Option<Cure>,
    pub(crate) signs: Signs,
    pub(crate) basis: Basis,
    /// `None` leaves it as it was.
    pub(crate) need: Option<Need>,
    /// How long things have been so, where the probe can tell. It counts towards `settle`.
    pub(crate) steady_for: Option<Duration>,
    /// Unless zero: with `Retry::Poll` the least time until the next run, and with
    /// `Retry::Backoff` the longest.
    pub(crate) retry_delay: Duration,
    pub(crate) warnings: Vec<String>,
    /// Whether reports leave the check out, as one that this node does not have.
    pub(crate) is_unlisted: bool,
    /// Whether a slurmd that has already read its GRES and measured the machine would now find something else.
    pub(crate) needs_restart: bool,
    /// Whether Slurm's files may be the fault, so that a copy of them should be fetched again.
    pub(crate) wants_refetch: bool,
    /// What was found to work, in place of what the baseline has for the same subjects.
    pub(crate) worked: Baseline,
    /// How many ports or cards work now. Zero for a subject of one part.
    pub(crate) working_parts: usize,
    /// Whether Slurm's files, which another check may be fetching, could make it another.
    pub(crate) lacked_files: bool,
}

impl From<Fault> for Verdict {
    fn from(fault: Fault) -> Self {
        Self { cure: fault.cure, ..Self::new(fault.state(), fault.message) }
    }
}

impl Verdict {
    pub(crate) fn new(state: State, message: impl fmt::Display) -> Self {
        let message = text::one_line(&message.to_string());
        Self {
            state,
            message,
            cure: None,
            signs: Signs::default(),
            basis: if state == State::Skipped { Basis::Unverified } else { Basis::Seen },
            need: None,
            steady_for: None,
            retry_delay: Duration::ZERO,
            warnings: Vec::new(),
            is_unlisted: false,
            needs_restart: false,
            wants_refetch: false,
            worked: Baseline::new(),
            working_parts: 0,
            lacked_files: false,
        }
    }

    /// Skipped, since a file that was read whole does not ask for it on this node.
    pub(crate) fn not_asked(message: impl fmt::Display) -> Self {
        Self { basis: Basis::Seen, ..Self::skipped(message) }
    }

    fn unlisted() -> Self {
        Self { is_unlisted: true, ..Self::skipped("") }
    }

    fn based_on_slurm_files(self) -> Self {
        Self { wants_refetch: !self.state.passes(), ..self }
    }

    /// The verdict on two parts of one check. A part that does not pass leads.
    #[cfg(feature = "nvml")]
    fn and(self, other: Self) -> Self {
        let rank = |verdict: &Self| {
            [State::Skipped, State::Ready, State::Waiting, State::Failed]
                .iter()
                .position(|state| *state == verdict.state)
        };
        let (mut first, second) =
            if rank(&other) > rank(&self) { (other, self) } else { (self, other) };
        if second.state != State::Skipped {
            first.message = text::one_line(&format!("{}; {}", first.message, second.message));
        }
        first.warnings.extend(second.warnings);
        first.worked.extend(second.worked);
        first.cure = first.cure.max(second.cure);
        first.signs.concern = first.signs.concern.or(second.signs.concern);
        first.working_parts += second.working_parts;
        // A part that was not verified may be the one that had failed.
        let basis = if first.state.passes() && second.basis != Basis::Seen {
            second.basis
        } else {
            first.basis
        };
        Self { needs_restart: first.needs_restart || second.needs_restart, basis, ..first }
    }

    fn having_worked(mut self, id: CheckId, parts: Vec<String>) -> Self {
        self.worked.insert(id, parts);
        self
    }

    fn needed_as(self, need: Need) -> Self {
        Self { need: Some(need), ..self }
    }

    pub(crate) fn with_warning(mut self, line: impl fmt::Display) -> Self {
        self.warnings.push(text::one_line(&line.to_string()));
        self
    }

    /// A warning that `fleet` is to show too. Of several, the comment has the first.
    fn with_concern(mut self, line: impl fmt::Display) -> Self {
        self.signs.concern.get_or_insert_with(|| text::one_line(&line.to_string()));
        self.with_warning(line)
    }

    pub(crate) fn ready(message: impl fmt::Display) -> Self {
        Self::new(State::Ready, message)
    }

    pub(crate) fn waiting(message: impl fmt::Display) -> Self {
        Self::new(State::Waiting, message)
    }

    pub(crate) fn failed(message: impl fmt::Display) -> Self {
        Self::new(State::Failed, message)
    }

    pub(crate) fn skipped(message: impl fmt::Display) -> Self {
        Self::new(State::Skipped, message)
    }

    /// For trouble of our own, which says nothing about the node.
    pub(crate) fn unknown(cause: impl fmt::Display) -> Self {
        let line = format!("nodegate cannot run this check now: {cause}");
        Self { basis: Basis::Unknown, ..Self::waiting(&line) }.with_warning(line)
    }

    pub(crate) fn of_lookup(lookup: &SrvLookup) -> Self {
        match lookup.records.is_empty() {
            true => Self::waiting(lookup.summary()).with_delay_for(lookup),
            false => Self::ready(lookup.summary()),
        }
    }

    /// Sets the retry delay so that a node sends about two DNS queries a second.
    fn with_delay_for(self, lookup: &SrvLookup) -> Self {
        const PER_QUERY: Duration = Duration::from_millis(750);
        /// Still sooner than slurmd's own next try.
        const MAX_COUNTED: usize = 12;
        // A query that timed out has waited already. Each target adds an A and an AAAA query.
        let quick = lookup.trace.iter().filter(|exchange| exchange.reply != DnsReply::Silent);
        let queries = quick.count() + 2 * lookup.records.len();
        Self { retry_delay: PER_QUERY * queries.clamp(1, MAX_COUNTED) as u32, ..self }
    }

    /// Ready with what was found, or waiting with what is missing.
    fn ready_or_waiting(result: Result<String, String>) -> Self {
        result.map_or_else(Self::waiting, Self::ready)
    }
}

/// Implements the methods of [`Probe`] that say when a check runs, for one that wraps another.
macro_rules! delegate_timing {
    ($inner:tt) => {
        fn retry(&self) -> $crate::probe::Retry {
            self.$inner.retry()
        }

        fn events(&self) -> Option<std::sync::Arc<dyn $crate::probe::EventSource>> {
            self.$inner.events()
        }

        fn default_settle(&self) -> std::time::Duration {
            self.$inner.default_settle()
        }

        fn needs_slurm_files(&self) -> bool {
            self.$inner.needs_slurm_files()
        }

        fn wants_worker_early(&self) -> bool {
            self.$inner.wants_worker_early()
        }

        fn default_timeout(&self) -> Option<std::time::Duration> {
            self.$inner.default_timeout()
        }
    };
}
use delegate_timing;
