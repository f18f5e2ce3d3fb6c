//! One hold from start to end: runs the gate, shows how it stands, and applies the policy.

use std::sync::Arc;
use std::time::Duration;

use super::history::{HoldHistory, NodeSnapshot, StartCause};
use super::node_sync::{NodeSync, SyncEvent};
use super::policy::{Next, Policy};
use super::schedule::{NodeAction, NodeRequest};
use super::status::writer::StatusWriter;
use super::{Decision, HoldReport, update};
use crate::config::GateOptions;
use crate::control::{Control, Level};
use crate::error::Error;
use crate::gate::plan::Plan;
use crate::gate::{Goal, Progress, Session};
use crate::report::{CheckReport, Report};
use crate::slurm::{Flag, SlurmState, Slurmd, timeouts};
use crate::sys;

const LIVE_JOB: &str = "slurmd registered in this boot, and a job holds the node";

/// No thread or worker outlives it.
pub(super) struct HoldRunner<'a> {
    session: Session,
    slurm: Arc<SlurmState>,
    policy: Policy,
    options: GateOptions,
    node_sync: NodeSync,
    writer: &'a mut StatusWriter,
    /// Whether Slurm counts the node's GPUs. Assumed until the controller has been seen.
    has_gpus: bool,
    /// When slurmd must start, ready or not, to save an operator's drain.
    must_start_by: Option<Duration>,
    was_rechecked: bool,
    /// Whether the controller has shown which of Slurm's clocks are running.
    knows_clocks: bool,
}

impl<'a> HoldRunner<'a> {
    pub(super) fn begin(
        plan: Plan,
        slurmd: Slurmd,
        writer: &'a mut StatusWriter,
    ) -> Result<Self, Error> {
        let policy = Policy::new(&plan);
        let options = plan.options.clone();
        let slurm = Arc::new(SlurmState::new(slurmd.at(options.slurmd_path.clone())));
        let session = Session::sharing(plan, slurm.clone(), Goal::ReadyBy(options.timeout))?;
        Ok(Self {
            node_sync: NodeSync::new(writer.history().clone(), slurm.clone()),
            slurm,
            session,
            policy,
            options,
            writer,
            has_gpus: true,
            must_start_by: None,
            was_rechecked: false,
            knows_clocks: false,
        })
    }

    /// Gives the decision, and whether GRES changed meanwhile.
    pub(super) fn run(mut self, control: &mut Control<'_>) -> Result<(HoldReport, bool), Error> {
        let (decision, report) = loop {
            let progress = self.session.advance(self.node_sync.timeout(), control)?;
            self.warn_of_timers();
            let (decision, report) = match progress {
                Progress::SoFar(report) => (self.on_progress(&report, control), report),
                Progress::Done(report) => (self.conclude(&report, control), report),
            };
            if let Some(decision) = decision {
                break (decision, report);
            }
        };
        match decision {
            Decision::Released => {
                self.node_sync.withdraw(Some(self.options.resume_reasons.clone()), control);
            }
            Decision::Proceeded | Decision::Cancelled | Decision::Exempt => {
                self.node_sync.withdraw(None, control);
            }
            // The controller goes on showing why.
            Decision::Drained | Decision::Refused => {}
        }
        self.writer.show(&report, &self.node_sync.history, control);
        let held = match decision {
            Decision::Exempt => HoldReport::exempt(LIVE_JOB),
            _ => HoldReport::checked(decision, report),
        };
        Ok((held, self.session.gres_changed()))
    }

    /// Acts on the gate's answer.
    fn conclude(&mut self, report: &Report, control: &mut Control<'_>) -> Option<Decision> {
        // During a long hold the controller's files may have changed, and slurmd would get those.
        self.was_rechecked =
            report.is_ready() && !self.was_rechecked && self.slurm.expire_slurm_files();
        if self.was_rechecked {
            self.session.recheck();
            self.session.set_goal(self.policy.goal_for_recheck(report));
            return None;
        }
        let (next, level, effect) = self.policy.apply(report);
        if next == Next::End(Decision::Refused) && !self.policy.lacks_configuration(report) {
            let request =
                NodeRequest { summary: report.summary.clone(), action: NodeAction::Announce };
            if self.node_sync.finds_live_job(&request, report.elapsed, control) {
                return Some(exempt(control));
            }
        }
        control.log(level, format_args!("{effect}; {report}"));
        match next {
            Next::GoOn(goal) => self.session.set_goal(goal),
            Next::End(decision) => return Some(decision),
        }
        None
    }

    /// Shows a wait that is still going on.
    fn on_progress(&mut self, report: &Report, control: &mut Control<'_>) -> Option<Decision> {
        self.writer.show(report, &self.node_sync.history, control);
        self.assume_clocks(report.elapsed);
        if self.policy.lacks_configuration(report) {
            self.node_sync.note_unreachable(report.elapsed);
            return None;
        }
        if !report.checks.iter().any(CheckReport::holds) {
            return None;
        }
        let action = match self.policy.action(report, self.has_gpus) {
            _ if self.must_start_by.is_some_and(|at| at <= report.elapsed) => {
                NodeAction::DrainAndStart
            }
            // `recover` would return the node on other checks than those that it was drained for.
            NodeAction::DrainAndStart if !self.writer.recover_has_arguments() => {
                NodeAction::DrainAndHold
            }
            action => action,
        };
        let request = NodeRequest { summary: report.summary.clone(), action };
        match self.node_sync.poll(&request, report.elapsed, control)? {
            SyncEvent::Seen(node) => {
                self.has_gpus = node.record.has_gpus;
                let left = left_for_guesses(&node, &self.node_sync.history);
                self.knows_clocks = true;
                self.session.end_guesses_by(left.map(|left| report.elapsed + left));
                self.must_start_by = update::is_rebooting_drained(&node, &self.node_sync.history)
                    .then(|| report.elapsed + left.unwrap_or_default());
                None
            }
            SyncEvent::LiveJob => Some(exempt(control)),
            SyncEvent::OutOfService(why) => {
                control
                    .log(Level::Warning, format_args!("{why}; releasing slurmd, to take no jobs"));
                Some(Decision::Drained)
            }
        }
    }

    /// Without the node's record, any of the clocks that slurm.conf allows for may be running.
    fn assume_clocks(&mut self, now: Duration) {
        const TIME_TO_ASK: Duration = Duration::from_secs(3);
        let is_blind = !self.knows_clocks && now >= TIME_TO_ASK;
        if let Some(rules) = self.slurm.service_rules().filter(|_| is_blind) {
            let left = timeouts::least_left(&rules, self.node_sync.history.began, sys::uptime());
            self.session.end_guesses_by(left.map(|left| now + left));
        }
    }

    fn warn_of_timers(&mut self) {
        let Some(rules) = self.slurm.service_rules() else {
            return;
        };
        let boot_limit = match self.node_sync.history.start_cause {
            Some(StartCause::Reboot { .. } | StartCause::RebootIntoDown) => rules.reboot_timeout,
            Some(StartCause::PowerUp) => rules.resume_timeout,
            _ => rules.usual_boot_limit(),
        };
        self.session.warn_of(timeouts::conflicts(self.options.timeout, &rules, boot_limit));
    }
}

fn exempt(control: &mut Control<'_>) -> Decision {
    control.log(Level::Info, format_args!("not holding: {LIVE_JOB}"));
    Decision::Exempt
}

/// `None` unless one of Slurm's clocks is running against the node.
fn left_for_guesses(node: &NodeSnapshot, history: &HoldHistory) -> Option<Duration> {
    let (record, rules, uptime) = (&node.record, node.rules?, sys::uptime());
    let held_for = uptime.saturating_sub(history.began);
    let (limit, used) = if record.is(Flag::RebootIssued) {
        let issued_at = record.reason.set_at?;
        (rules.reboot_timeout?, (node.booted_at + uptime).saturating_sub(issued_at))
    } else if record.is(Flag::PowerCycle) {
        let limit = rules.resume_timeout?;
        (limit, timeouts::used_of_boot(limit, history.began, uptime))
    } else {
        (rules.slurmd_timeout.filter(|_| !record.is(Flag::Down))?, held_for)
    };
    Some(timeouts::left_for_guesses(limit, used))
}
