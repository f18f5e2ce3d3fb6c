//! The result of looking at a node.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_with::{As, DurationMilliSeconds};

use crate::look::{Baseline, Look};
use crate::text;

/// Where one check, or the whole node, stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// The condition is met.
    Ready,
    /// The condition is not met yet, but may come to be without help.
    Waiting,
    /// The condition will not be met until a person acts.
    Failed,
    /// The check does not apply to this node.
    Skipped,
}

impl State {
    /// Whether a check in this state lets the gate open.
    pub fn passes(self) -> bool {
        matches!(self, Self::Ready | Self::Skipped)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ready => "ready",
            Self::Waiting => "waiting",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
        })
    }
}

/// Why a check is run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CheckSource {
    /// Slurm's own files state it.
    Slurm,
    /// It follows from the machine's hardware or fstab, or from what has worked on it.
    Guess,
    /// The configuration names it.
    Config,
}

impl fmt::Display for CheckSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Slurm => "slurm",
            Self::Guess => "guess",
            Self::Config => "config",
        })
    }
}

/// What it takes to end a fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cure {
    /// A reboot of the node is likely to be enough.
    Reboot,
    /// A person must look at the node. A reboot might only hide the fault.
    Repair,
}

impl fmt::Display for Cure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Reboot => "reboot",
            Self::Repair => "repair",
        })
    }
}

/// Why something is not ready.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Fault {
    kind: FaultKind,
    pub(crate) message: String,
    pub(crate) cure: Option<Cure>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum FaultKind {
    Waiting,
    Failed,
    PastLimit,
}

impl Fault {
    pub(crate) fn waiting(message: impl Into<String>) -> Self {
        Self { kind: FaultKind::Waiting, message: message.into(), cure: None }
    }

    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self { kind: FaultKind::Failed, message: message.into(), cure: None }
    }

    /// Input that is too large for nodegate, which says nothing about the node.
    pub(crate) fn past_limit(message: impl Into<String>) -> Self {
        Self { kind: FaultKind::PastLimit, message: message.into(), cure: None }
    }

    pub(crate) fn cured_by(self, cure: Cure) -> Self {
        Self { cure: Some(cure), ..self }
    }

    pub(crate) fn is_past_limit(&self) -> bool {
        self.kind == FaultKind::PastLimit
    }

    pub(crate) fn state(&self) -> State {
        if self.kind == FaultKind::Waiting { State::Waiting } else { State::Failed }
    }
}

/// How a check or a wait ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// All required checks passed together.
    Ready,
    /// A required check is waiting: after one look, or in a wait that is still going on.
    NotReady,
    /// The deadline passed with a required check still waiting.
    TimedOut,
    /// A required check failed.
    Failed,
    /// The caller cancelled the call.
    Cancelled,
}

/// What a hold decided.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decision {
    /// The node is ready. slurmd starts.
    Released,
    /// A rule forbids holding, so there is no verdict on the node. slurmd starts.
    Exempt,
    /// The node is not ready, and the controller will give it no job. slurmd starts.
    Drained,
    /// The node is not ready or the hold had a fault, and the policy is `proceed`. Or it may have a
    /// job, and could not be drained. Or an administrator has released it. slurmd starts.
    Proceeded,
    /// The node is not ready or the hold had a fault, and the policy is `fail`.
    Refused,
    /// The caller cancelled the hold.
    Cancelled,
}

impl Decision {
    pub(crate) fn starts_slurmd(self) -> bool {
        matches!(self, Self::Released | Self::Exempt | Self::Drained | Self::Proceeded)
    }
}

/// What one check last found.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CheckReport {
    /// The check's name, unique in its report.
    pub name: String,
    /// The kind of check, such as `rdma`.
    pub kind: String,
    /// Where the check stands.
    pub state: State,
    /// What was expected and what was found, as one line of plain text.
    pub message: String,
    /// What it takes to end the fault, if the check has one and can tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cure: Option<Cure>,
    /// How long after the start of the call the check last became ready; `None` unless it is.
    #[serde(rename = "ready_after_ms", with = "OptionalMillis")]
    pub ready_after: Option<Duration>,
    /// Whether the check can hold the gate.
    pub required: bool,
    /// The Slurm node feature that the configuration ties to this check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub feature: Option<String>,
    /// Why the check is run.
    pub source: CheckSource,
    /// What the check could not verify or found amiss, one line each. They never hold the gate.
    #[serde(default)]
    pub warnings: Vec<String>,
    #[serde(flatten)]
    pub(crate) history: History,
}

/// What a check has been through. Times are spans since the call began.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct History {
    /// When its first look began. `None` until one has ended.
    #[serde(rename = "first_look_ms", with = "OptionalMillis")]
    pub(crate) first_run: Option<Duration>,
    /// When it stopped holding the gate. `None` while it does.
    #[serde(rename = "held_until_ms", with = "OptionalMillis")]
    pub(crate) held_until: Option<Duration>,
    /// From when to when, in milliseconds, it passed before it lapsed again. The last few only.
    pub(crate) respites_ms: Vec<[u64; 2]>,
    /// Its last message before it came to pass.
    pub(crate) waited_for: Option<String>,
    /// In the ledger: since when the check has been in this state, as a span since the boot.
    #[serde(rename = "since_ms", with = "OptionalMillis")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) since: Option<Duration>,
    /// The same for not passing, be it as `waiting` or as `failed`.
    #[serde(rename = "failing_since_ms", with = "OptionalMillis")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) failing_since: Option<Duration>,
    /// In the ledger: how often it has begun to fail in the last ten minutes, if it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) recent_failures: Option<usize>,
}

impl CheckReport {
    /// Whether this check keeps the gate shut.
    pub fn holds(&self) -> bool {
        self.required && !self.state.passes()
    }

    pub(crate) fn named_warnings(&self) -> impl Iterator<Item = String> {
        self.warnings.iter().map(|line| format!("{}: {line}", self.name))
    }

    /// Whether it keeps the gate shut until a person acts.
    pub(crate) fn has_failed(&self) -> bool {
        self.required && self.state == State::Failed
    }
}

/// Whether Slurm's files have nodegate check the node at each job, by a program or by the plugin.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HookStatus {
    /// Whether a hook runs at a job's start. `None` if that is not known.
    pub at_start: Option<bool>,
    /// The same for a job's end.
    pub at_end: Option<bool>,
    /// One line that says so, and how to turn on a hook that is off.
    pub summary: String,
}

/// What all checks last found.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The node's state: ready, waiting or failed.
    pub state: State,
    /// How the call ended.
    pub outcome: Outcome,
    /// One line that names what holds the node, if anything does.
    pub summary: String,
    /// How long the call took.
    #[serde(rename = "elapsed_ms", with = "Millis")]
    pub elapsed: Duration,
    /// Automatic checks, then configured ones in their order.
    pub checks: Vec<CheckReport>,
    /// Every warning, one line each: those about the whole gate, then those of each check after
    /// its name. They change neither `state` nor `outcome`.
    pub warnings: Vec<String>,
    /// Only from [`Gate::check`](crate::Gate::check), if it looks at the whole node: without `only`,
    /// and with `auto` or the default configuration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_hooks: Option<HookStatus>,
    /// One for each of `checks`, if the report comes from the gate.
    #[serde(skip)]
    pub(crate) looks: Vec<Look>,
    /// Those of the checks that `checks` leaves out for another of the same name.
    #[serde(skip)]
    pub(crate) hidden: Vec<Look>,
    /// What was found to work, in place of what the baseline has for the same subjects.
    #[serde(skip)]
    pub(crate) worked: Baseline,
}

impl Outcome {
    /// For checks that are looked at without a deadline.
    pub(crate) fn of(checks: &[CheckReport]) -> Self {
        match checks.iter().any(CheckReport::holds) {
            true if checks.iter().any(CheckReport::has_failed) => Self::Failed,
            true => Self::NotReady,
            false => Self::Ready,
        }
    }
}

impl Report {
    pub(crate) fn new(outcome: Outcome, elapsed: Duration, checks: Vec<CheckReport>) -> Self {
        Self::with_warnings(outcome, elapsed, checks, Vec::new())
    }

    /// For a call that had no check to run, and was right not to.
    pub(crate) fn empty() -> Self {
        Self { warnings: Vec::new(), ..Self::new(Outcome::Ready, Duration::ZERO, Vec::new()) }
    }

    /// `warnings` are those about the whole gate.
    pub(crate) fn with_warnings(
        outcome: Outcome,
        elapsed: Duration,
        checks: Vec<CheckReport>,
        mut warnings: Vec<String>,
    ) -> Self {
        warnings.extend(checks.iter().flat_map(CheckReport::named_warnings));
        let is_idle = checks.iter().all(|check| check.state == State::Skipped);
        if outcome == Outcome::Ready && is_idle && warnings.is_empty() {
            warnings.push("no check applies to this node, so nothing was verified".to_owned());
        }
        let state = match outcome {
            Outcome::Ready => State::Ready,
            Outcome::Failed => State::Failed,
            Outcome::NotReady | Outcome::TimedOut | Outcome::Cancelled => State::Waiting,
        };
        let summary = summarise(&checks);
        let (job_hooks, looks, hidden, worked) = Default::default();
        Self {
            state,
            outcome,
            summary,
            elapsed,
            checks,
            warnings,
            job_hooks,
            looks,
            hidden,
            worked,
        }
    }

    /// For checks that have no deadline, with their warnings as they are.
    pub(crate) fn of(checks: Vec<CheckReport>, warnings: Vec<String>, elapsed: Duration) -> Self {
        Self { warnings, ..Self::new(Outcome::of(&checks), elapsed, checks) }
    }

    pub(crate) fn looks(&self) -> impl Iterator<Item = (&Look, &CheckReport)> + Clone {
        self.looks.iter().zip(&self.checks)
    }

    /// Whether the node may run jobs.
    pub fn is_ready(&self) -> bool {
        self.outcome == Outcome::Ready
    }

    /// The report as one line of JSON, as `nodegate --json` prints it.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a report has only string keys")
    }
}

/// One line, such as `ready after 3.2s: 2 checks ready`.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = match self.outcome {
            Outcome::Ready => "ready",
            Outcome::NotReady => "not ready",
            Outcome::TimedOut => "timed out",
            Outcome::Failed => "failed",
            Outcome::Cancelled => "cancelled",
        };
        write!(f, "{outcome} after {}: {}", text::duration(self.elapsed), self.summary)
    }
}

/// One line about checks that do not pass.
fn causes(mut checks: Vec<&CheckReport>) -> String {
    // Failures lead, because the line may be cut short where it is shown.
    checks.sort_by_key(|check| check.state != State::Failed);
    text::abridged(checks.iter().map(|check| format!("{}: {}", check.name, check.message)), "; ")
}

fn summarise(checks: &[CheckReport]) -> String {
    let holding: Vec<_> = checks.iter().filter(|check| check.holds()).collect();
    if !holding.is_empty() {
        return causes(holding);
    }
    let ready = checks.iter().filter(|check| check.state == State::Ready);
    let optional = checks.iter().filter(|check| !check.state.passes());
    match (ready.count(), optional.count()) {
        (0, 0) => "no checks apply to this node".to_owned(),
        (ready, 0) => format!("{} ready", text::counted(ready, "check")),
        (ready, optional) => format!(
            "{} ready, {} not ready",
            text::counted(ready, "check"),
            text::counted(optional, "optional check")
        ),
    }
}

pub(crate) type Millis = As<DurationMilliSeconds>;
pub(crate) type OptionalMillis = As<Option<DurationMilliSeconds>>;

#[cfg(test)]
mod tests {
    use super::*;

    fn check(name: &str, state: State, required: bool) -> CheckReport {
        CheckReport {
            name: name.to_owned(),
            kind: "rdma".to_owned(),
            state,
            message: format!("is {state}"),
            cure: None,
            ready_after: (state == State::Ready).then_some(Duration::from_millis(12)),
            required,
            feature: None,
            source: CheckSource::Config,
            warnings: Vec::new(),
            history: History::default(),
        }
    }

    #[test]
    fn the_summary_names_what_holds_with_failures_first() {
        let checks = [
            check("a", State::Waiting, true),
            check("b", State::Ready, true),
            check("c", State::Failed, true),
            check("d", State::Failed, false),
        ];
        assert_eq!(summarise(&checks), "c: is failed; a: is waiting");
        assert_eq!(
            summarise(&[checks[1].clone(), checks[3].clone()]),
            "1 check ready, 1 optional check not ready"
        );
    }

    #[test]
    fn json_has_the_documented_fields() {
        let checks = vec![check("ib", State::Ready, true)];
        assert_eq!(
            Report::new(Outcome::Ready, Duration::from_millis(30), checks).to_json(),
            concat!(
                r#"{"state":"ready","outcome":"ready","summary":"1 check ready","elapsed_ms":30,"#,
                r#""checks":[{"name":"ib","kind":"rdma","state":"ready","message":"is ready","#,
                r#""ready_after_ms":12,"required":true,"source":"config","warnings":[],"#,
                r#""first_look_ms":null,"held_until_ms":null,"respites_ms":[],"waited_for":null}],"#,
                r#""warnings":[]}"#
            )
        );
    }

    #[test]
    fn warnings_are_gathered_and_change_no_state() {
        let warned = CheckReport { warnings: vec!["b".into()], ..check("ib", State::Ready, true) };
        let report =
            Report::with_warnings(Outcome::Ready, Duration::ZERO, vec![warned], vec!["a".into()]);
        assert_eq!(report.warnings, ["a", "ib: b"]);
        assert_eq!((report.state, &*report.summary), (State::Ready, "1 check ready"));
    }

    #[test]
    fn a_gate_that_verified_nothing_says_so() {
        for checks in [vec![], vec![check("ib", State::Skipped, true)]] {
            let report = Report::new(Outcome::Ready, Duration::ZERO, checks);
            assert!(report.warnings.concat().ends_with("nothing was verified"));
        }
    }
}
