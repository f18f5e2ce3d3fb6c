//! What systemd does with slurmd, the hold and the watch, and what the power does with them all.

use super::checks::GRES;
use super::disk::Room;
use super::power_save::Power;
use super::processes::HoldProcess;
use super::world::World;
use crate::record::Request;
use crate::report::Decision;
use crate::slurm::UnitState;

/// Stands for a boot that nobody has asked for yet.
const NEVER: u64 = 1_000_000;

impl World {
    /// As in a container, where nothing marks the node.
    pub(super) fn stop_unit(&mut self) {
        (self.slurmd, self.hold, self.watch, self.restarts_watch_at) = (None, None, None, None);
    }

    pub(super) fn mark_stopped(&mut self) {
        let request = Request::slurmd_stopped(self.state().history);
        while request
            .read_then_update(self)
            .is_ok_and(|own| own.is_some_and(|own| own.has_next_step()))
        {}
    }

    /// The node is back, and starts the unit, after `seconds`.
    pub(super) fn power_cycle(&mut self, seconds: u64) {
        self.stop_unit();
        (self.commands, self.seen, self.is_released, self.decision) = Default::default();
        self.disk.reboot();
        self.jobs.lose_power();
        self.booted_at = self.now + seconds;
    }

    pub(super) fn is_off(&self) -> bool {
        self.booted_at > self.now + NEVER / 2
    }

    /// As SuspendProgram, ResumeFailProgram and ResumeProgram do.
    pub(super) fn follow_power(&mut self) {
        match self.controller.node.power {
            Power::GoingUp(_) if self.is_off() => self.booted_at = self.now + 15,
            Power::GoingDown(at) if self.shutdown_time.is_some_and(|time| self.now < at + time) => {
            }
            Power::GoingDown(_) | Power::Off if !self.is_off() => {
                if self.shutdown_time.is_some() && self.now > self.booted_at {
                    self.mark_stopped();
                }
                self.power_cycle(NEVER);
            }
            _ => {}
        }
    }

    pub(super) fn start_unit(&mut self) {
        self.unit = UnitState::Other;
        if self.is_released {
            return self.end_start(true);
        }
        self.disk.uptime.set(self.uptime());
        self.hold = Some(HoldProcess::start(self));
        self.decision = None;
    }

    pub(super) fn start_failed_unit(&mut self) {
        if self.unit != UnitState::Other {
            let restarts_watch_at = self.restarts_watch_at;
            self.start_unit();
            self.restarts_watch_at = restarts_watch_at;
        }
    }

    pub(super) fn reload_slurmd(&mut self) {
        self.reloads += 1;
        if self.has_slurmd() {
            self.start_slurmd();
        }
    }

    /// As the kernel does when it runs out of memory.
    pub(super) fn kill_nodegate(&mut self) {
        if self.hold.take().is_some() {
            self.unit = UnitState::Killed;
            self.end_start(false);
        } else if self.watch.take().is_some() {
            (self.restarts_watch_at, self.jobs.watch_stopped_until) = (Some(self.now + 5), 0);
        }
    }

    pub(super) fn kill_slurmd(&mut self) {
        (self.slurmd, self.unit) = (None, UnitState::Killed);
    }

    fn end_start(&mut self, starts_slurmd: bool) {
        let was_unready = self.decision == Some(Decision::Drained) && !self.faults.is_empty();
        if starts_slurmd && (self.slurmd_exits || (self.slurmd_needs_all && was_unready)) {
            self.unit = UnitState::Failed;
        } else if starts_slurmd {
            self.start_slurmd();
        }
        if self.watch.is_none() {
            self.restarts_watch_at = Some(self.now);
        }
    }

    pub(super) fn start_slurmd(&mut self) {
        let is_valid = !self.has_low_tmp_disk && !self.faults.contains(&GRES);
        self.slurmd = Some((self.local_time(), false, is_valid));
    }

    pub(super) fn step_hold(&mut self) {
        let Some(mut hold) = self.hold.take() else {
            return;
        };
        let Some(decision) = hold.step(self) else {
            self.hold = Some(hold);
            return;
        };
        self.decision = Some(decision);
        self.is_released = decision.starts_slurmd() && self.disk.run.get() == Room::Free;
        self.unit = if decision.starts_slurmd() { UnitState::Other } else { UnitState::Failed };
        self.end_start(decision.starts_slurmd());
    }

    pub(super) fn step_watch(&mut self) {
        let Some(mut watch) = self.watch.take_if(|_| self.now >= self.jobs.watch_stopped_until)
        else {
            return;
        };
        match watch.step(self) {
            None => (self.watch, self.restarts_watch_at) = (Some(watch), None),
            Some(Ok((outcome, summary))) => {
                self.outcome = Some(outcome);
                self.log.push(summary);
            }
            Some(Err(error)) => {
                assert!(self.health_check_interval.is_some(), "a watch has failed: {error}");
                self.log.push(error.to_string());
            }
        }
    }
}
