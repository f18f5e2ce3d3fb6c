//! One call to the controller: what the record should say, and the only way to change it.

use std::time::Duration;

use super::cure::Remedy;
use super::history::HoldHistory;
use super::snapshot::NodeSnapshot;
use super::update::{self, Change};
use super::{marks, power, reason};
use crate::health::{NodeFeature, SlurmdFault};
use crate::slurm::{Daemon, Detail, Flag, NewState, NodeRecord, ScontrolError, Update};

/// What a node's record should say.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Target {
    /// slurmd is being held. No job may be sent, and the comment gives the cause.
    Held(Drain),
    /// The node is ready, and slurmd is about to start.
    Released { resume_reasons: Vec<String> },
    /// The hold is over with no verdict. The comment is the site's.
    Withdrawn,
    /// nodegate has been turned off. Nothing of ours is left.
    Disabled,
    /// slurmd has been let start.
    Started(Started),
    /// slurmd has stopped. No job may be sent.
    Stopped,
    /// The record is another node's, and has nothing of ours.
    WrongNode,
}

impl Target {
    pub(super) fn remedy(&self) -> &Remedy {
        if let Self::Started(started) = self { &started.remedy } else { &Remedy::None }
    }

    pub(crate) fn wants_reboot(&self) -> bool {
        matches!(self.remedy(), Remedy::Reboot { .. })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Drain {
    No,
    AndHold,
    AndStart,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Started {
    pub(crate) health: Health,
    /// `None` while slurmd does not answer.
    pub(crate) daemon: Option<Daemon>,
    pub(crate) resume_reasons: Vec<String>,
    /// Those that the record is to have, or to lack.
    pub(crate) features: Vec<NodeFeature>,
    /// What the comment is to say unless it has a cause, or our drain stands.
    pub(crate) warning: Option<String>,
    /// Shown in place of the warning.
    pub(crate) slurmd_fault: Option<SlurmdFault>,
    pub(crate) remedy: Remedy,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Health {
    Unknown,
    Unready(KeepOut),
    Ready {
        /// Whether slurmd has had time to register again since it was told to read its files.
        was_reloaded: bool,
    },
}

/// Whether an unready node that is in service is to be drained.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeepOut {
    No,
    /// No, but the comment gives the cause.
    OnlyComment,
    /// No, and nothing of ours is taken back yet either.
    AsItIs,
    Yes,
}

/// What to do if slurmd may have a job to look after.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnJob {
    Start,
    StartDrained,
    /// Before the mounts, no job can be alive.
    Ignore,
}

/// Marks a hold's first reading of the record.
#[derive(Debug, Clone, Copy)]
pub(crate) struct FirstRead {
    pub(crate) hold_began: Duration,
    pub(crate) on_job: OnJob,
    /// Whether a job is taken for dead if the controller cannot tell.
    pub(crate) needs_evidence: bool,
}

impl FirstRead {
    pub(crate) fn finds_job(&self, node: &NodeSnapshot) -> bool {
        self.on_job != OnJob::Ignore
            && node.may_have_live_job()
            && !(self.needs_evidence && node.has_rebooted().is_none())
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Request {
    /// `None` for whatever this node is called at the time.
    pub(crate) node: Option<String>,
    pub(crate) target: Target,
    /// Why the node is not ready, in one line.
    pub(crate) cause: String,
    pub(crate) history: HoldHistory,
    pub(crate) first_read: Option<FirstRead>,
    /// For a node with a fault that only a person ends: the uptime at which it was last drained.
    pub(crate) out_at: Option<Duration>,
    /// Whether the store has `history`.
    pub(crate) is_saved: bool,
}

/// `None` if the controller has no record of the node.
pub(crate) type Reply = Result<Option<Box<Answer>>, ScontrolError>;

#[derive(Debug, Clone)]
pub(crate) struct Answer {
    /// From before the change.
    pub(crate) node: NodeSnapshot,
    pub(crate) change: Change,
    pub(crate) written: Result<(), ScontrolError>,
}

impl Answer {
    /// Whether the record now has a drain with these words.
    pub(crate) fn shows(&self, cause: &str) -> bool {
        let text = self.change.update.reason.as_ref().unwrap_or(&self.node.record.reason.text);
        self.has_lasting_drain() && text.starts_with(&reason::for_drain(cause))
    }

    /// Whether only a person would end it. Slurm itself may at the end of a reboot, or of DOWN alone.
    pub(crate) fn has_lasting_drain(&self) -> bool {
        let record = &self.node.record;
        let is_drained = match self.change.update.state {
            Some(state) => matches!(state, NewState::Drain | NewState::Fail),
            None => record.is(Flag::Drain),
        };
        let is_to_go_down =
            self.change.reboots || record.awaits_reboot() || record.is(Flag::PowerDownRequested);
        is_drained && !is_to_go_down
    }

    /// Whether the change is only the first of two, so that another call is due at once.
    pub(crate) fn has_next_step(&self) -> bool {
        self.written.is_ok() && self.change.read_within == Some(Duration::ZERO)
    }
}

pub(crate) trait Controller {
    fn read(
        &mut self,
        node: Option<&str>,
        detail: Detail,
    ) -> Result<Option<NodeSnapshot>, ScontrolError>;

    /// Whether power saving may leave the node on, however long it is idle.
    fn is_spared(&mut self, record: &NodeRecord) -> Result<bool, ScontrolError>;

    /// Makes older releases count the node's jobs anew, which a read of its record alone does not.
    fn recount_jobs(&mut self, node: &str);

    /// By its own clock.
    fn started_at(&mut self) -> Result<Duration, ScontrolError>;

    fn write(&mut self, node: &str, update: &Update) -> Result<(), ScontrolError>;

    /// With no options, since each of them would take a drain or a reason away.
    fn reboot(&mut self, node: &str) -> Result<(), ScontrolError>;
}

impl Request {
    /// For a slurmd that has stopped. It is not repeated, so it needs no reconciler.
    pub(crate) fn slurmd_stopped(history: HoldHistory) -> Self {
        Self {
            node: None,
            target: Target::Stopped,
            cause: String::new(),
            history,
            first_read: None,
            out_at: None,
            is_saved: true,
        }
    }

    /// Reads the record, and at once corrects any difference from the target. Slurm has no
    /// compare-and-set, so nothing may come between the two.
    pub(crate) fn read_then_update(&self, controller: &mut impl Controller) -> Reply {
        let Some(node) = self.read(self.node.as_deref(), controller)? else {
            return Ok(None);
        };
        let (name, mut change) = (&node.record.name, update::for_request(self, &node));
        let mut written = match change.is_empty() {
            true => Ok(()),
            false => controller.write(name, &change.update),
        };
        // Slurm resumes a node that has never registered, and then reports an error.
        if written.is_err()
            && let Ok(Some(after)) = self.read(Some(name), controller)
            && update::for_request(self, &after).is_empty()
        {
            written = Ok(());
        }
        if change.reboots {
            written = controller.reboot(name);
            change.history.cure.note_request(written.is_ok());
        }
        Ok(Some(Box::new(Answer { node: node.normalised(), change, written })))
    }

    fn read(
        &self,
        node: Option<&str>,
        controller: &mut impl Controller,
    ) -> Result<Option<NodeSnapshot>, ScontrolError> {
        let mut snapshot = controller.read(node, self.detail())?;
        // A release is judged by the controller's time, which a brief record may lack.
        let has_release = |node: &NodeSnapshot| {
            let comment = marks::in_comment(&node.record.comment);
            comment.is_some_and(|(cause, _)| marks::release_in(&cause).is_some())
        };
        if self.detail() != Detail::Full && snapshot.as_ref().is_some_and(has_release) {
            snapshot = controller.read(node, Detail::Full)?;
        }
        let is_draining =
            |node: &&NodeSnapshot| node.record.is(Flag::Busy) && node.record.is(Flag::Drain);
        if let Some(busy) =
            snapshot.as_ref().filter(is_draining).filter(|_| self.target.wants_reboot())
        {
            controller.recount_jobs(&busy.record.name);
            snapshot = controller.read(node, self.detail())?;
        }
        if self.out_at.is_some() && snapshot.as_ref().is_some_and(NodeSnapshot::is_offered) {
            let controller_started_at = controller.started_at().ok();
            let again = controller.read(node, Detail::Full)?;
            snapshot = again.map(|again| NodeSnapshot { controller_started_at, ..again });
        }
        let may_power_down = matches!(self.target, Target::Held(_) | Target::Started(_));
        if let Some(due) = snapshot.as_ref().filter(|node| may_power_down && power::is_due(node)) {
            let is_spared = controller.is_spared(&due.record).unwrap_or(true);
            // Once more, since nothing may come between the read and the write.
            let again = controller.read(node, Detail::Full)?;
            snapshot = again.map(|again| NodeSnapshot { is_spared, ..again });
        }
        Ok(snapshot)
    }

    fn detail(&self) -> Detail {
        match &self.target {
            _ if self.first_read.is_some() => Detail::Full,
            Target::Started(started) if !started.features.is_empty() => Detail::Full,
            target if target.wants_reboot() => Detail::FullIfOutOfService,
            Target::Started(Started {
                health: Health::Unready(KeepOut::Yes | KeepOut::OnlyComment | KeepOut::AsItIs),
                ..
            }) => Detail::Brief,
            Target::Started(started) if !started.resume_reasons.is_empty() => Detail::Full,
            Target::Started(_) | Target::Released { .. } | Target::Disabled => {
                Detail::FullIfOutOfService
            }
            Target::Held(_) | Target::Withdrawn | Target::Stopped | Target::WrongNode => {
                Detail::Brief
            }
        }
    }
}
