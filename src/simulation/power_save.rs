//! What slurmctld's power saving does with the node's record.

use super::slurmctld::Slurmctld;

/// With the time of the request.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Power {
    #[default]
    On,
    GoingDown(u64),
    Off,
    GoingUp(u64),
}

impl Power {
    pub(super) fn is_down(self) -> bool {
        matches!(self, Self::GoingDown(_) | Self::Off)
    }
}

impl Slurmctld {
    pub(super) fn request_power_down(&mut self) {
        let node = &mut self.node;
        if node.is_reboot_requested || node.reboot_issued_at.is_some() {
            node.is_down &= node.reboot_issued_at.take().is_none();
            (node.is_reboot_requested, node.reason) = (false, String::new());
        }
        node.next_state = None;
        node.is_to_power_down |= !matches!(node.power, Power::GoingDown(_));
    }

    /// For a job, or for `State=POWER_UP`.
    pub(super) fn power_up(&mut self) {
        if self.node.power == Power::Off {
            (self.node.power, self.node.is_silent) = (Power::GoingUp(self.now), true);
            self.clear_reason_if_in_service();
            if self.is_22_05() {
                self.node.reason.clear();
            }
        }
    }

    /// Whether a registration from that boot counts.
    pub(super) fn takes_registration(&mut self, booted_at: u64) -> bool {
        let node = &mut self.node;
        match node.power {
            Power::On => return true,
            Power::GoingDown(_) => return false,
            Power::GoingUp(at) if booted_at < at => return false,
            Power::GoingUp(_) => node.last_response = self.now,
            Power::Off => {}
        }
        (node.power, node.last_busy) = (Power::On, self.now);
        true
    }

    /// Once a second.
    pub(super) fn save_power(&mut self) {
        let (now, node) = (self.now, &mut self.node);
        if node.has_job || node.is_unknown {
            node.last_busy = now;
        }
        let is_idle_too_long = self.suspend_time.is_some_and(|time| now > node.last_busy + time);
        let is_at_rest = !node.has_job
            && !node.is_unknown
            && !node.is_reboot_requested
            && node.reboot_issued_at.is_none();
        let is_due = match node.power {
            Power::On => node.is_to_power_down || is_idle_too_long,
            Power::Off => node.is_to_power_down,
            Power::GoingDown(_) | Power::GoingUp(_) => false,
        };
        match node.power {
            _ if is_due && is_at_rest => {
                node.is_drained &= !std::mem::take(&mut node.is_to_power_down);
                (node.power, node.is_silent) = (Power::GoingDown(now), false);
            }
            Power::GoingDown(at) if now > at + self.suspend_timeout => {
                (node.power, node.is_invalid) = (Power::Off, false);
            }
            Power::GoingUp(at) if now > at + self.resume_timeout => self.give_up_on_power_up(),
            _ => {}
        }
    }

    fn give_up_on_power_up(&mut self) {
        let is_22_05 = self.is_22_05();
        let node = &mut self.node;
        (node.power, node.is_down, node.has_job) = (Power::Off, true, false);
        (node.is_drained, node.is_to_power_down, node.is_silent) = (false, false, is_22_05);
        if is_22_05 {
            node.reason.clear();
        }
        self.append_reason("ResumeTimeout reached");
    }
}
