//! What a watch does when an administrator overrules it, by `nodegate release` or the file `disable`.

use std::time::Duration;

use super::Watching;
use crate::control::Level;
use crate::hold::RecoveryOutcome;
use crate::hold::decision::DISABLED;
use crate::hold::machine::policy::holding;
use crate::hold::machine::request::{Answer, Target};
use crate::hold::machine::update::Effect;
use crate::hold::machine::{Action, Shared, Wanted};

const WITHDRAW_TIMEOUT: Duration = Duration::from_secs(5);

impl Watching {
    pub(super) fn take_release(&mut self, answer: &Answer, shared: &mut Shared) {
        let Some(mut release) = shared.history.release.take() else {
            return;
        };
        let has_resumed = answer.change.effect == Effect::Resumed && answer.written.is_ok();
        if let Some(following) = &mut self.following {
            release.checks = following.take_release(&release.by, shared);
            if has_resumed {
                following.take_effect(Effect::Resumed, false, shared);
            }
        } else {
            let failing = self.report.iter().flat_map(holding).map(|check| check.name.clone());
            let of_hold = self.hold().into_iter().flat_map(|hold| hold.failing.clone());
            release.checks =
                if self.report.is_some() { failing.collect() } else { of_hold.collect() };
            shared.log(Level::Warning, format!("{} has released the node", release.by));
        }
        shared.actions.push(Action::ShowRelease(release.clone()));
        if has_resumed {
            self.resumed_from = Some(answer.node.record.reason.text.clone());
        }
        shared.history.release = Some(release);
        (self.is_released, self.was_marked, self.report) = (true, true, None);
        self.compare_anew(shared);
    }

    /// A drain is left for the administrator, since the node may be as bad as it says.
    pub(super) fn step_disabled(&mut self, shared: &mut Shared) -> Option<Wanted> {
        let condition = self.hold().and_then(|hold| hold.condition.as_ref());
        let is_marked = self.was_marked || condition.is_some_and(|own| own.outage.is_open);
        let time = if is_marked { WITHDRAW_TIMEOUT } else { Duration::ZERO };
        if shared.now < *self.withdraws_until.get_or_insert(shared.now + time) {
            return Some(Wanted::of(Target::Withdrawn));
        }
        let summary = format!("not watching: {DISABLED}");
        shared.actions.push(Action::EndWatch(RecoveryOutcome::NothingToClear, summary));
        self.settings = None;
        None
    }
}
