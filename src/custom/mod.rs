//! Checks that the program itself provides.

mod probe;

use std::fmt;
use std::time::Duration;

pub(crate) use probe::{Callback, KIND};

use crate::look::Basis;
use crate::look::job::JobBoundary;
use crate::probe::Verdict;
use crate::report::State;
use crate::settings::{Origin, Setting, Settings, Value};
use crate::sys::TimeLimit;

/// A check that calls a function of the program's. It runs beside the built-in checks, and shows in
/// reports with the kind `custom`.
///
/// - The function runs on a thread of nodegate's, on which all signals are blocked. It never runs
///   twice at once, not even for two gates.
/// - If it panics, the check is `failed`.
/// - If it outlasts the timeout, the check is `waiting`, and the function is not called again until
///   it has returned. A call that ends meanwhile waits a second for it, and then leaves its thread
///   behind.
///
/// ```
/// use nodegate::{Config, CustomCheck, Finding, Gate};
///
/// let check = CustomCheck::new("licences", |_| match std::fs::exists("/run/licences") {
///     Ok(true) => Finding::ready("the licences are there"),
///     _ => Finding::waiting("/run/licences does not exist yet"),
/// });
/// let mut config = Config::from_toml("auto = false")?;
/// config.add_check(check)?;
/// assert_eq!(Gate::new(&config)?.check()?.checks[0].name, "licences");
/// # Ok::<(), nodegate::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct CustomCheck {
    pub(crate) settings: Settings,
    pub(crate) callback: Callback,
}

impl CustomCheck {
    /// A required check. Its name and its keys are judged when it is added to a configuration.
    pub fn new(name: &str, run: impl FnMut(&Attempt<'_>) -> Finding + Send + 'static) -> Self {
        Self { settings: Settings::default(), callback: Callback::new(run) }.with("name", name)
    }

    /// The limit for one call of the function. The default is 10 s.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with("timeout", timeout.as_secs_f64())
    }

    /// The pause between calls while the check does not pass. The default is 250 ms.
    #[must_use]
    pub fn interval(self, interval: Duration) -> Self {
        self.with("interval", interval.as_secs_f64())
    }

    /// How long the check must go on passing before it counts as ready.
    #[must_use]
    pub fn settle(self, settle: Duration) -> Self {
        self.with("settle", settle.as_secs_f64())
    }

    /// With `false`, the check is reported but holds nothing.
    #[must_use]
    pub fn required(self, is_required: bool) -> Self {
        self.with("required", is_required)
    }

    /// Ties a Slurm node feature to the check.
    #[must_use]
    pub fn feature(self, name: &str) -> Self {
        self.with("feature", name)
    }

    /// Makes it run in a [`JobCheck`](crate::JobCheck) at these moments. By default it runs at none.
    #[must_use]
    pub fn at_job(self, boundaries: &[JobBoundary]) -> Self {
        match [JobBoundary::Start, JobBoundary::End].map(|boundary| boundaries.contains(&boundary))
        {
            [true, true] => self.with("at_job", "both"),
            [false, false] => self.with("at_job", "never"),
            _ => self.with("at_job", boundaries[0]),
        }
    }

    pub(crate) fn with(mut self, key: &str, value: impl fmt::Display) -> Self {
        self.settings.insert(Setting {
            key: key.to_owned(),
            value: Value::Text(value.to_string()),
            origin: Origin::Argument(format!("{key}={value}")),
        });
        self
    }
}

/// One call of a [`CustomCheck`]'s function.
#[derive(Debug)]
pub struct Attempt<'a> {
    limit: TimeLimit<'a>,
}

impl Attempt<'_> {
    /// How long the function may still take.
    pub fn time_left(&self) -> Duration {
        self.limit.remaining()
    }

    /// Whether the function should give up, since its time is over or its answer is no longer
    /// wanted. It should then return [`Finding::waiting`].
    pub fn is_cancelled(&self) -> bool {
        self.limit.has_ended()
    }
}

/// What a [`CustomCheck`]'s function found. Say in the message what was expected and what was found.
/// It is shown as one line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding(Verdict);

impl Finding {
    /// A finding in any state.
    pub fn new(state: State, message: impl fmt::Display) -> Self {
        Self(Verdict { basis: Basis::Seen, ..Verdict::new(state, message) })
    }

    /// The condition is met.
    pub fn ready(message: impl fmt::Display) -> Self {
        Self::new(State::Ready, message)
    }

    /// The condition is not met yet, but may come to be without help.
    pub fn waiting(message: impl fmt::Display) -> Self {
        Self::new(State::Waiting, message)
    }

    /// The condition will not be met until a person acts.
    pub fn failed(message: impl fmt::Display) -> Self {
        Self::new(State::Failed, message)
    }

    /// The check does not apply to this node.
    pub fn skipped(message: impl fmt::Display) -> Self {
        Self::new(State::Skipped, message)
    }

    /// Adds a warning, which is shown but holds nothing.
    #[must_use]
    pub fn with_warning(self, line: impl fmt::Display) -> Self {
        Self(self.0.with_warning(line))
    }
}
