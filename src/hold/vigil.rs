//! One hold from start to end: runs the gate, shows how it stands, and applies the policy.

use std::time::Duration;

use super::liaison::{Liaison, News};
use super::policy::{Next, Policy};
use super::schedule::{Aim, Wish};
use super::story::{Arrival, Sight, Story};
use super::witness::Witness;
use super::{Decision, HoldReport, remedy};
use crate::config::GateOptions;
use crate::control::{Control, Level};
use crate::error::Error;
use crate::gate::{Goal, Progress, Session};
use crate::plan::Plan;
use crate::report::{CheckReport, Report};
use crate::slurm::{Flag, Slurmd};
use crate::{sys, timers};

const LIVE_JOB: &str = "slurmd registered in this boot, and a job holds the node";

/// No thread or worker outlives it.
pub(super) struct Vigil<'a> {
    session: Session,
    policy: Policy,
    options: GateOptions,
    liaison: Liaison,
    witness: &'a mut Witness,
    /// Whether Slurm counts the node's GPUs. Assumed until the controller has been seen.
    has_gpus: bool,
    /// When slurmd must start, ready or not, to save an operator's drain.
    yields_at: Option<Duration>,
    was_rechecked: bool,
    /// Whether the controller has shown which of Slurm's clocks are running.
    knows_clocks: bool,
}

impl<'a> Vigil<'a> {
    pub(super) fn begin(
        plan: Plan,
        slurmd: Slurmd,
        witness: &'a mut Witness,
    ) -> Result<Self, Error> {
        let policy = Policy::new(&plan);
        let options = plan.options.clone();
        let session = Session::of_plan(plan, slurmd, Goal::ReadyBy(options.timeout))?;
        Ok(Self {
            liaison: Liaison::new(witness.story().clone(), session.shared.clone()),
            session,
            policy,
            options,
            witness,
            has_gpus: true,
            yields_at: None,
            was_rechecked: false,
            knows_clocks: false,
        })
    }

    /// Gives the decision, and whether GRES changed meanwhile.
    pub(super) fn keep(mut self, control: &mut Control<'_>) -> Result<(HoldReport, bool), Error> {
        let (decision, report) = loop {
            let progress = self.session.advance(self.liaison.patience(), control)?;
            self.warn_of_timers();
            let (decision, report) = match progress {
                Progress::SoFar(report) => (self.tend(&report, control), report),
                Progress::Done(report) => (self.conclude(&report, control), report),
            };
            if let Some(decision) = decision {
                break (decision, report);
            }
        };
        match decision {
            Decision::Released => {
                self.liaison.take_leave(Some(self.options.resume_reasons.clone()), control);
            }
            Decision::Proceeded | Decision::Cancelled | Decision::Exempt => {
                self.liaison.take_leave(None, control);
            }
            // The controller goes on showing why.
            Decision::Drained | Decision::Refused => {}
        }
        self.witness.show(&report, &self.liaison.story, control);
        let held = match decision {
            Decision::Exempt => HoldReport::exempt(LIVE_JOB),
            _ => HoldReport::checked(decision, report),
        };
        Ok((held, self.session.shared.gres_is_stale()))
    }

    /// Acts on the gate's answer.
    fn conclude(&mut self, report: &Report, control: &mut Control<'_>) -> Option<Decision> {
        // During a long hold the controller's files may have changed, and slurmd would get those.
        self.was_rechecked =
            report.is_ready() && !self.was_rechecked && self.session.shared.expire_slurm_files();
        if self.was_rechecked {
            self.session.recheck(&["controller", "node", "gres"]);
            self.session.aim_for(self.policy.goal_for_recheck(report));
            return None;
        }
        let (next, level, effect) = self.policy.apply(report);
        if next == Next::End(Decision::Refused) && !self.policy.lacks_configuration(report) {
            let wish = Wish { summary: report.summary.clone(), aim: Aim::Announce };
            if self.liaison.finds_live_job(&wish, report.elapsed, control) {
                return Some(exempt(control));
            }
        }
        control.log(level, format_args!("{effect}; {report}"));
        match next {
            Next::GoOn(goal) => self.session.aim_for(goal),
            Next::End(decision) => return Some(decision),
        }
        None
    }

    /// Shows a wait that is still going on.
    fn tend(&mut self, report: &Report, control: &mut Control<'_>) -> Option<Decision> {
        self.witness.show(report, &self.liaison.story, control);
        self.assume_clocks(report.elapsed);
        if self.policy.lacks_configuration(report) {
            self.liaison.note_unreachable(report.elapsed);
            return None;
        }
        if !report.checks.iter().any(CheckReport::holds) {
            return None;
        }
        let aim = match self.policy.aim(report, self.has_gpus) {
            _ if self.yields_at.is_some_and(|at| at <= report.elapsed) => Aim::DrainAndStart,
            // `recover` would return the node on other checks than those that it was drained for.
            Aim::DrainAndStart if !self.witness.can_hand_over() => Aim::DrainAndHold,
            aim => aim,
        };
        let wish = Wish { summary: report.summary.clone(), aim };
        match self.liaison.pursue(&wish, report.elapsed, control)? {
            News::Seen(sight) => {
                self.has_gpus = sight.record.has_gpus;
                let left = left_for_guesses(&sight, &self.liaison.story);
                self.knows_clocks = true;
                self.session.end_guesses_by(left.map(|left| report.elapsed + left));
                self.yields_at = remedy::is_rebooting_drained(&sight, &self.liaison.story)
                    .then(|| report.elapsed + left.unwrap_or_default());
                None
            }
            News::LiveJob => Some(exempt(control)),
            News::OutOfService(why) => {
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
        if let Some(rules) = self.session.shared.service_rules().filter(|_| is_blind) {
            let left = timers::least_left(&rules, self.liaison.story.began, sys::uptime());
            self.session.end_guesses_by(left.map(|left| now + left));
        }
    }

    fn warn_of_timers(&mut self) {
        let Some(rules) = self.session.shared.service_rules() else {
            return;
        };
        let boot_limit = match self.liaison.story.arrival {
            Some(Arrival::Reboot { .. } | Arrival::RebootIntoDown) => rules.reboot_timeout,
            Some(Arrival::PowerUp) => rules.resume_timeout,
            _ => rules.resume_timeout.filter(|_| rules.is_cloud),
        };
        self.session.warn_of(timers::conflicts(self.options.timeout, &rules, boot_limit));
    }
}

fn exempt(control: &mut Control<'_>) -> Decision {
    control.log(Level::Info, format_args!("not holding: {LIVE_JOB}"));
    Decision::Exempt
}

/// `None` unless one of Slurm's clocks is running against the node.
fn left_for_guesses(sight: &Sight, story: &Story) -> Option<Duration> {
    let (record, rules, uptime) = (&sight.record, sight.rules?, sys::uptime());
    let held_for = uptime.saturating_sub(story.began);
    let (limit, used) = if record.is(Flag::RebootIssued) {
        let issued_at = record.reason.set_at?;
        (rules.reboot_timeout?, (sight.booted_at + uptime).saturating_sub(issued_at))
    } else if record.is(Flag::PowerCycle) {
        let limit = rules.resume_timeout?;
        (limit, timers::used_of_boot(limit, story.began, uptime))
    } else {
        (rules.slurmd_timeout.filter(|_| !record.is(Flag::Down))?, held_for)
    };
    Some(timers::left_for_guesses(limit, used))
}
