//! What a look at a check says beyond its report: which subject it was about, and how far it counts.

pub(crate) mod job;
mod signs;

use std::collections::BTreeMap;
use std::time::Duration;

pub(crate) use job::{AtJob, Demand, FreedGpus, JobEvent, JobRules};
use serde::{Deserialize, Serialize};
pub(crate) use signs::{Event, Signs};

/// A check's kind and subject, such as `mount:/scratch`. Unlike its name, it does not depend on what
/// other checks there are.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct CheckId(String);

impl CheckId {
    pub(crate) fn new(kind: &str, subject: &str) -> Self {
        Self(format!("{kind}:{subject}"))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// For a stored check whose subject was not kept.
    pub(crate) fn unknown(name: &str) -> Self {
        Self::new("", name)
    }

    pub(crate) fn is_unknown(&self) -> bool {
        self.subject_as("").is_some()
    }

    /// In the baseline, it says that a boot has waited in vain for this subject.
    pub(crate) fn of_guess(&self) -> Self {
        Self::new("guess", &self.0)
    }

    pub(crate) fn is_of_guess(&self) -> bool {
        self.subject_as("guess").is_some()
    }

    /// `None` if the check is of another kind.
    pub(crate) fn subject_as(&self, kind: &str) -> Option<&str> {
        self.0.strip_prefix(kind)?.strip_prefix(':')
    }

    /// Whether the two differ in no more than the number that [`unless_among`](Self::unless_among) gives.
    pub(crate) fn has_subject_of(&self, other: &Self) -> bool {
        let [this, other] = [self, other].map(|id| match id.0.rsplit_once('#') {
            Some((subject, number)) if number.parse::<u32>().is_ok() => subject,
            _ => &id.0,
        });
        this == other
    }

    /// Numbered, if another check has the same subject.
    pub(crate) fn unless_among(self, taken: &[Self]) -> Self {
        let numbered = (2..).map(|number| Self(format!("{}#{number}", self.0)));
        let mut candidates = [self.clone()].into_iter().chain(numbered);
        candidates.find(|id| !taken.contains(id)).expect("the numbers do not end")
    }
}

/// The parts of each subject that have worked, such as a fabric's ports. Under
/// [`CheckId::of_guess`], it also has the guesses that were waited for in vain.
pub(crate) type Baseline = BTreeMap<CheckId, Vec<String>>;

/// Whether any part of a subject has worked.
pub(crate) fn has_worked(baseline: &Baseline, id: &CheckId) -> bool {
    baseline.get(id).is_some_and(|parts| !parts.is_empty())
}

/// What a set of checks is run for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Occasion {
    /// Can slurmd start here, and run jobs?
    #[default]
    Boot,
    /// Does a node in service still have what it had?
    Service,
}

/// Why the node must have what a check asks for.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Need {
    /// Slurm's files, fstab or the configuration say so.
    #[default]
    Stated,
    /// It has had so many parts of this subject. A release accepts their loss.
    Expected(CheckId, usize),
    /// Something only suggests it, so it is waited for a limited time.
    Guessed,
}

impl Need {
    /// For a subject of one part that no file states.
    pub(crate) fn by_baseline(baseline: &Baseline, id: CheckId) -> Self {
        if has_worked(baseline, &id) { Self::Expected(id, 1) } else { Self::Guessed }
    }

    pub(crate) fn expected(&self) -> Option<(&CheckId, usize)> {
        if let Self::Expected(id, count) = self { Some((id, *count)) } else { None }
    }
}

/// What a state rests on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Basis {
    /// The subject was looked at, or a file that was read whole no longer asks for it.
    Seen,
    /// The check was skipped for lack of something to go by. That holds no node, and ends no fault.
    Unverified,
    /// There is no answer yet, or nodegate itself had trouble. It changes nothing.
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Look {
    pub(crate) id: CheckId,
    pub(crate) basis: Basis,
    pub(crate) need: Need,
    /// How many ports or cards work. Zero for a subject of one part.
    pub(crate) working_parts: usize,
    /// Changes with each edit of the check's table. `None` for a check that no file can change.
    pub(crate) definition: Option<u64>,
    /// Whether it never drains a running node.
    pub(crate) only_reports: bool,
    /// Whether it passes, and has yet to do so for long enough.
    pub(crate) is_settling: bool,
    /// Whether a watch runs the check only if it has failed since the boot.
    pub(crate) is_boot_only: bool,
    /// When it ended, as a span since the boot. `None` before the first one has.
    pub(crate) at: Option<Duration>,
    /// When it began.
    pub(crate) began: Option<Duration>,
    /// Whether a later one is under way.
    pub(crate) is_running: bool,
    pub(crate) job: JobRules,
    pub(crate) signs: Signs,
}
