//! Makes the calls that keep the record as it should be, one at a time.

use std::time::Duration;

use fastrand::Rng;

use super::schedule::Schedule;
use super::{FirstRead, HoldHistory, Reply, Request, Target};
use crate::health::Cause;

/// A caller's part of a [`Request`].
pub(crate) struct Wanted {
    pub(crate) target: Target,
    pub(crate) cause: Cause,
    pub(crate) first_read: Option<FirstRead>,
    pub(crate) out_at: Option<Duration>,
}

impl Wanted {
    pub(crate) fn of(target: Target) -> Self {
        Self { target, cause: Cause::default(), first_read: None, out_at: None }
    }
}

pub(crate) struct Reconciler {
    pub(crate) schedule: Schedule,
    call: Option<CallUnderWay>,
}

struct CallUnderWay {
    target: Target,
    was_told_before: bool,
    /// As it was sent.
    history: HoldHistory,
}

impl Reconciler {
    pub(crate) fn new(rng: Rng) -> Self {
        Self { schedule: Schedule::new(rng), call: None }
    }

    pub(crate) fn is_calling(&self) -> bool {
        self.call.is_some()
    }

    /// Gives the call that is due, if one is. The history must be saved before it is made, in case
    /// this process is killed during it.
    pub(crate) fn begin(
        &mut self,
        wanted: Wanted,
        history: &mut HoldHistory,
        now: Duration,
    ) -> Option<Box<Request>> {
        let node = history.wrong_node.as_ref().map(|wrong| wrong.name.clone());
        let Wanted { target, cause, first_read, out_at } = match &history.wrong_node {
            Some(wrong) => {
                Wanted { cause: Cause::said(&wrong.cause), ..Wanted::of(Target::WrongNode) }
            }
            None => wanted,
        };
        let cause = self.schedule.begin_call(&target, cause, now)?;
        let was_told_before = history.told_controller;
        history.told_controller |= matches!(target, Target::Held(_));
        history.note_cause(&cause);
        let history = history.clone();
        self.call = Some(CallUnderWay {
            target: target.clone(),
            was_told_before,
            history: history.clone(),
        });
        Some(Box::new(Request { node, target, cause, history, first_read, out_at, is_saved: true }))
    }

    /// Gives the target that the reply is about, if it was the caller's.
    pub(crate) fn finish(
        &mut self,
        reply: &Reply,
        history: &mut HoldHistory,
        now: Duration,
    ) -> Option<Target> {
        let call = self.call.take()?;
        // What another process has learnt meanwhile is newer. Ours is learnt again at the next read.
        let is_unchanged = *history == call.history;
        match reply {
            Ok(Some(answer)) => {
                self.schedule
                    .set_cluster_size(answer.node.rules.map_or(0, |rules| rules.node_count));
                if is_unchanged {
                    history.clone_from(&answer.change.history);
                }
            }
            Ok(None) | Err(_) if is_unchanged => history.told_controller = call.was_told_before,
            Ok(None) | Err(_) => {}
        }
        match reply {
            Ok(answer) if answer.as_ref().is_none_or(|answer| answer.written.is_ok()) => {
                self.schedule.note_success(now);
                if let Some(pause) = answer.as_ref().and_then(|answer| answer.change.read_within) {
                    self.schedule.call_within(pause, now);
                }
            }
            Ok(_) | Err(_) => self.schedule.note_failure(now),
        }
        if call.target == Target::WrongNode {
            history.wrong_node.take_if(|_| reply.is_ok());
            return None;
        }
        Some(call.target)
    }
}
