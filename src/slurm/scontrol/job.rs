//! The calls about one job.

use super::{Scontrol, ScontrolError};

/// Only the last field is free text, and only an administrator can set it.
const FORMAT: &str = "JobID:|,JobArrayID:|,HetJobID:|,State:|,BatchFlag:|,Requeue:|,RestartCnt:|,\
                      PriorityLong:|,admin_comment:";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct JobRecord {
    /// What scontrol must be given. A bare number can mean a whole array, and a part of a
    /// heterogeneous job is not requeued alone.
    pub(crate) name: String,
    /// Such as `RUNNING`.
    pub(crate) state: String,
    /// Whether it is a batch job that Slurm would requeue.
    pub(crate) may_requeue: bool,
    pub(crate) restarts: u32,
    pub(crate) is_held: bool,
    pub(crate) admin_comment: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum JobChange {
    SetAdminComment(String),
    /// A line for the terminal of its srun or salloc.
    Notify(String),
    Requeue,
    RequeueHeld,
    Release,
    /// Ends the delay after a requeue.
    StartNow,
}

impl JobRecord {
    /// The listing has all tasks of an array, or all parts of a heterogeneous job.
    pub(crate) fn parse(listing: &str, id: u32) -> Option<Self> {
        let line = listing.lines().find_map(|line| line.strip_prefix(&format!("{id}|")))?;
        let fields: [&str; 8] = Vec::from_iter(line.splitn(8, '|')).try_into().ok()?;
        let [name, leader, state, batch, requeue, restarts, priority, comment] = fields;
        let is_part = leader.parse::<u32>().is_ok_and(|leader| leader != 0);
        Some(Self {
            name: if is_part { leader } else { name }.to_owned(),
            state: state.to_owned(),
            may_requeue: batch != "0" && requeue != "0",
            restarts: restarts.parse().ok()?,
            is_held: priority == "0",
            admin_comment: if comment == "(null)" { "" } else { comment }.to_owned(),
        })
    }
}

impl Scontrol<'_> {
    /// `None` if the controller has forgotten the job.
    pub(crate) fn show_job(&mut self, id: u32) -> Result<Option<JobRecord>, ScontrolError> {
        let jobs = format!("--jobs={id}");
        let arguments =
            ["--all", "--array", "--noheader", "--states=all", &jobs, "--Format", FORMAT];
        match self.run("squeue", arguments) {
            Ok(listing) => Ok(JobRecord::parse(&String::from_utf8_lossy(&listing), id)),
            Err(ScontrolError::Failed(problem)) if problem.contains("Invalid job id") => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn change_job(
        &mut self,
        name: &str,
        change: &JobChange,
    ) -> Result<(), ScontrolError> {
        let (id, comment);
        let arguments = match change {
            JobChange::SetAdminComment(text) => {
                (id, comment) = (format!("JobId={name}"), format!("AdminComment={text}"));
                vec!["update", &id, &comment]
            }
            JobChange::Notify(text) => vec!["notify", name, text],
            // Without `Incomplete`, a job that has just been cancelled would come back.
            JobChange::Requeue => vec!["requeue", "Incomplete", name],
            JobChange::RequeueHeld => vec!["requeuehold", "Incomplete", name],
            JobChange::Release => vec!["release", name],
            // This node's clock may be ahead, and the controller takes a past time for the present.
            JobChange::StartNow => vec!["update", "job", name, "StartTime=2000-01-01"],
        };
        self.run("scontrol", arguments).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_named_so_that_no_other_is_changed() {
        let listing = "8|7_1|N/A|RUNNING|1|1|0|5|(null)\n7|7_2|N/A|RUNNING|1|1|2|5|a|b\n\
                       21|20+1|20|PENDING|1|0|0|0|(null)";
        let [task, last, part] = [8, 7, 21].map(|id| JobRecord::parse(listing, id).unwrap());
        assert_eq!([&task.name, &last.name, &part.name], ["7_1", "7_2", "20"]);
        assert_eq!((&*task.admin_comment, &*last.admin_comment, last.restarts), ("", "a|b", 2));
        assert!(task.may_requeue && !task.is_held && !part.may_requeue && part.is_held);
        assert_eq!(JobRecord::parse(listing, 2), None);
    }
}
