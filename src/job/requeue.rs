//! What becomes of a job that a bad node has not let start. Pure.

use serde::{Deserialize, Serialize};

use crate::record::marks::PREFIX;
use crate::slurm::{JobChange, JobRecord};
use crate::text;

/// So many times a job is requeued without Slurm's delay. After that the delay gives the watches
/// time to drain all nodes that share a fault, so that an outage of a server holds no job.
const PROMPT_REQUEUES: u32 = 2;
/// A job that has met a bad node once more than this may well be what breaks them.
const MAX_REQUEUES: u32 = 4;
const COUNT: &str = " bad node ";
const MAX_CAUSE_CHARS: usize = 200;

/// What was done with a job that was not let start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobFate {
    /// It is back in the queue.
    Requeued,
    /// It is back in the queue, and held, since it has met too many bad nodes.
    Held,
    /// It was not requeued. It is no batch job, or forbids that, or has ended, or the controller is away.
    NotRequeued,
}

/// A job that has been refused.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Refusal {
    pub(crate) job: u32,
    /// How often it had been restarted then, which tells this run from a later one.
    pub(crate) restarts: Option<u32>,
    pub(crate) node: String,
    pub(crate) cause: String,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    pub(crate) changes: Vec<JobChange>,
    pub(crate) fate: JobFate,
}

/// How many bad nodes a comment of ours has counted.
fn counted_in(comment: &str) -> Option<u32> {
    comment.strip_prefix(PREFIX)?.strip_prefix(COUNT)?.split(',').next()?.parse().ok()
}

/// Slurm's count has preemptions too, so it is used only where the site needs the comment itself.
fn earlier_refusals(record: &JobRecord) -> u32 {
    match counted_in(&record.admin_comment) {
        Some(count) => count.min(record.restarts),
        None if record.admin_comment.is_empty() => 0,
        None => record.restarts,
    }
}

impl Refusal {
    pub(crate) fn is_this_run(&self, record: &JobRecord) -> bool {
        self.restarts.is_none_or(|restarts| restarts == record.restarts)
            && matches!(&*record.state, "RUNNING" | "CONFIGURING")
    }

    /// For the run that was refused. Another node of the job may have requeued it already.
    pub(crate) fn plan(&self, record: &JobRecord) -> Plan {
        if !self.is_this_run(record) {
            let fate = match self.restarts.is_some_and(|restarts| restarts < record.restarts) {
                true if record.is_held => JobFate::Held,
                true => JobFate::Requeued,
                false => JobFate::NotRequeued,
            };
            return Plan { changes: Vec::new(), fate };
        }
        let count = earlier_refusals(record).saturating_add(1);
        let cause = text::shortened(&self.cause, MAX_CAUSE_CHARS);
        let words = format!("{} cannot run the job: {cause}", self.node);
        let (change, fate, end) = match record.may_requeue {
            false => (JobChange::Notify(format!("{PREFIX} {words}")), JobFate::NotRequeued, ""),
            true if count <= MAX_REQUEUES => (JobChange::Requeue, JobFate::Requeued, ""),
            true => {
                (JobChange::RequeueHeld, JobFate::Held, "; held, in case it is what breaks them")
            }
        };
        let is_free =
            record.admin_comment.is_empty() || counted_in(&record.admin_comment).is_some();
        let comment = is_free.then(|| format!("{PREFIX}{COUNT}{count}, {words}{end}"));
        let changes = comment.map(JobChange::SetAdminComment).into_iter().chain([change]);
        Plan { changes: changes.collect(), fate }
    }

    /// What is left to do once the hook has ended. `None` until the job has left its nodes.
    /// `is_settled` says that the hook has seen to the requeue.
    pub(crate) fn next_changes(
        &self,
        record: &JobRecord,
        is_settled: bool,
    ) -> Option<Vec<JobChange>> {
        let is_next_run =
            self.restarts.is_none_or(|restarts| restarts.checked_add(1) == Some(record.restarts));
        match &*record.state {
            "COMPLETING" => None,
            "PENDING" if is_next_run && record.may_requeue => {
                // Slurm has requeued it, as for any failed Prolog.
                let is_ours_to_release = !is_settled && earlier_refusals(record) <= MAX_REQUEUES;
                let release = (record.is_held && is_ours_to_release).then_some(JobChange::Release);
                let is_prompt = earlier_refusals(record) <= PROMPT_REQUEUES;
                Some(release.into_iter().chain(is_prompt.then_some(JobChange::StartNow)).collect())
            }
            _ => Some(Vec::new()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn running(restarts: u32, comment: &str) -> JobRecord {
        JobRecord {
            state: "RUNNING".into(),
            may_requeue: true,
            restarts,
            admin_comment: comment.into(),
            ..JobRecord::default()
        }
    }

    fn refusal(restarts: u32) -> Refusal {
        Refusal { job: 1, restarts: Some(restarts), node: "n1".into(), cause: "a: b".into() }
    }

    /// For each bad node that it meets in a row: its fate, and whether it is spared the delay.
    fn fates(mut record: JobRecord) -> Vec<(JobFate, bool)> {
        let mut visit = |_| {
            let refusal = refusal(record.restarts);
            let Plan { changes, fate } = refusal.plan(&record);
            if let [JobChange::SetAdminComment(text), _] = &changes[..] {
                record.admin_comment.clone_from(text);
            }
            record.restarts += 1;
            let pending = JobRecord { state: "PENDING".into(), ..record.clone() };
            (fate, refusal.next_changes(&pending, true) == Some(vec![JobChange::StartNow]))
        };
        (0..5).map(&mut visit).collect()
    }

    #[test]
    fn a_job_is_requeued_at_once_then_with_the_delay_and_then_held() {
        use JobFate::{Held, Requeued};
        let expected = [
            (Requeued, true),
            (Requeued, true),
            (Requeued, false),
            (Requeued, false),
            (Held, false),
        ];
        assert_eq!(fates(running(0, "")), expected);
        assert_eq!(fates(running(30, "")), expected, "preemptions do not count");
        assert_eq!(fates(running(0, "{\"site\": 1}")), expected);
    }

    #[test]
    fn the_count_of_restarts_does_not_wrap() {
        assert_eq!(refusal(u32::MAX).plan(&running(u32::MAX, "mine")).fate, JobFate::Held);
        let first = JobRecord { state: "PENDING".into(), ..running(0, "") };
        assert_eq!(refusal(u32::MAX).next_changes(&first, true), Some(vec![]));
    }

    #[test]
    fn the_sites_comment_is_kept() {
        assert_eq!(refusal(0).plan(&running(0, "mine")).changes, [JobChange::Requeue]);
    }

    #[test]
    fn a_job_that_cannot_be_requeued_is_told_why() {
        let plan = refusal(0).plan(&JobRecord { may_requeue: false, ..running(0, "mine") });
        let line = "nodegate: n1 cannot run the job: a: b".to_owned();
        assert_eq!(
            plan,
            Plan { changes: vec![JobChange::Notify(line)], fate: JobFate::NotRequeued }
        );
    }

    #[test]
    fn a_later_run_and_a_cancelled_job_are_left_alone() {
        let cancelled = JobRecord { state: "CANCELLED".into(), ..running(0, "") };
        for record in [running(1, ""), cancelled] {
            assert_eq!(refusal(0).plan(&record).changes, []);
            assert_eq!(refusal(0).next_changes(&record, false), Some(vec![]));
        }
    }

    #[test]
    fn only_a_hold_that_came_of_our_failed_requeue_is_released() {
        let held = JobRecord { state: "PENDING".into(), is_held: true, ..running(1, "") };
        let releases = |is_settled| {
            refusal(0).next_changes(&held, is_settled).unwrap().contains(&JobChange::Release)
        };
        assert_eq!([releases(false), releases(true)], [true, false]);
    }
}
