//! The faults that are found at a job's start or end.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Cause, Ledger, Policy, Sight};
use crate::look::job::JobBoundary;
use crate::look::{CheckId, JobEvent};
use crate::report::Millis;

/// Longer than a hook waits for its drain and for one more look.
const MEMORY: Duration = Duration::from_secs(120);

/// In this boot. The status shows it as it is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Catches {
    /// How many jobs were not let start.
    pub(crate) at_start: u64,
    /// How many jobs have left the node with a new fault.
    pub(crate) at_end: u64,
    pub(crate) last: Option<Catch>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Catch {
    #[serde(flatten)]
    pub(crate) event: JobEvent,
    #[serde(rename = "at_ms", with = "Millis")]
    pub(crate) at: Duration,
    pub(crate) cause: String,
}

impl Ledger {
    /// For checks that a hook has waited for in vain. They are faults without further grace. Gives
    /// their cause, and when this hook first found them, which may have been in another process.
    pub(crate) fn catch(
        &mut self,
        failed: &[CheckId],
        (event, called_at): (JobEvent, Duration),
        (policy, sight): (&Policy, &Sight),
        now: Duration,
    ) -> (String, Duration) {
        let mut has_news = self.outage.caught.is_none();
        for entry in self.entries.iter_mut().filter(|entry| failed.contains(&entry.id)) {
            has_news |= entry.fault_since.is_none();
            entry.fault_since.get_or_insert(now);
        }
        self.advance(policy, sight, now);
        // The reason stays as it is for the jobs that run into the same fault.
        if has_news {
            self.outage.caught = Some(event);
            self.shown.replace(self.present_cause(), now);
        }
        // A job has come, so the record may no longer have our drain.
        self.revision += 1;

        let checks = failed.iter().filter_map(|id| Some(&self.entry(id)?.check));
        let cause = Cause::of(checks).text;
        let is_same = |(caught, at): &&(JobEvent, Duration)| *caught == event && *at >= called_at;
        if let Some((_, at)) = self.caught_at.iter().find(is_same) {
            return (cause, *at);
        }
        self.caught_at.retain(|(_, at)| now < *at + MEMORY);
        self.caught_at.push((event, now));
        *match event.boundary {
            JobBoundary::Start => &mut self.catches.at_start,
            JobBoundary::End => &mut self.catches.at_end,
        } += 1;
        self.catches.last = Some(Catch { event, at: now, cause: cause.clone() });
        self.note(now, format!("found {event}: {cause}"));
        (cause, now)
    }
}
