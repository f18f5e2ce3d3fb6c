//! What slurmctld does with one node's record. `transitions` holds it to the real one.
//! Times are whole seconds of the controller's clock.

use std::time::Duration;

use super::power_save::Power;
use crate::slurm::{NodeRecord, ServiceRules, SlurmVersion};

/// Those that the lab has.
pub(super) const VERSIONS: [SlurmVersion; 3] =
    [SlurmVersion(22, 5), SlurmVersion(24, 11), SlurmVersion(26, 5)];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SetState {
    NoResp,
    Drain,
    Fail,
    Undrain,
    Down,
    Idle,
    Resume,
    PowerDown,
    PowerUp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum NextState {
    Resume,
    Down,
}

/// What a running slurmd tells the controller.
#[derive(Debug, Clone, Copy)]
pub(super) struct Registration {
    pub(super) uptime: u64,
    pub(super) started_at: u64,
    pub(super) is_valid: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Node {
    pub(super) is_down: bool,
    /// From a restart of the controller until slurmd registers.
    pub(super) is_unknown: bool,
    pub(super) is_drained: bool,
    pub(super) is_failing: bool,
    /// When it was last set DOWN for an unexpected reboot.
    pub(super) crashed_at: Option<u64>,
    pub(super) is_silent: bool,
    pub(super) is_invalid: bool,
    pub(super) has_job: bool,
    /// While an Epilog runs.
    pub(super) is_completing: bool,
    pub(super) is_reboot_requested: bool,
    pub(super) reboot_issued_at: Option<u64>,
    pub(super) next_state: Option<NextState>,
    /// Whether the last reboot that was issued would have left the node in service.
    pub(super) reboot_returns: bool,
    pub(super) reason: String,
    pub(super) reason_at: u64,
    pub(super) comment: Vec<u8>,
    pub(super) booted_at: Option<u64>,
    pub(super) slurmd_started_at: Option<u64>,
    pub(super) last_response: u64,
    pub(super) power: Power,
    pub(super) is_to_power_down: bool,
    pub(super) last_busy: u64,
}

impl Node {
    /// By DRAIN or FAIL.
    pub(super) fn is_out(&self) -> bool {
        self.is_drained || self.is_failing
    }

    pub(super) fn is_in_service(&self) -> bool {
        !self.is_down && !self.is_out()
    }
}

#[derive(Debug, Clone)]
pub(super) struct Slurmctld {
    pub(super) now: u64,
    pub(super) started_at: u64,
    pub(super) node: Node,
    pub(super) version: SlurmVersion,
    pub(super) return_to_service: u8,
    pub(super) slurmd_timeout: u64,
    pub(super) resume_timeout: u64,
    /// `None` without power saving.
    pub(super) suspend_time: Option<u64>,
    pub(super) suspend_timeout: u64,
    /// What a restart would find.
    saved: Node,
    next_ping: u64,
    /// No node is set DOWN before the first pings have been answered.
    counts_silence_from: u64,
}

impl Slurmctld {
    pub(super) fn new(now: u64) -> Self {
        Self {
            now,
            started_at: now,
            node: Node { last_busy: now, ..Node::default() },
            version: VERSIONS[2],
            return_to_service: 0,
            slurmd_timeout: 120,
            resume_timeout: 60,
            suspend_time: None,
            suspend_timeout: 30,
            saved: Node::default(),
            next_ping: now,
            counts_silence_from: now,
        }
    }

    pub(super) fn update(
        &mut self,
        state: Option<SetState>,
        reason: Option<&str>,
        comment: Option<&[u8]>,
    ) -> bool {
        let node = &mut self.node;
        if let Some(comment) = comment {
            node.comment = comment.to_vec();
        }
        let is_equivalent = match state {
            None => true,
            Some(SetState::Down) => node.is_down,
            Some(SetState::Drain) => node.is_drained,
            Some(SetState::Fail) => node.is_failing,
            Some(_) => false,
        };
        if is_equivalent && reason.unwrap_or_default() == node.reason {
            return true;
        }
        if let Some(reason) = reason {
            (node.reason, node.reason_at) = (reason.to_owned(), self.now);
        }
        let is_valid = state.is_none_or(|state| self.set_state(state));
        if !matches!(state, Some(SetState::PowerDown | SetState::PowerUp)) {
            self.clear_reason_if_in_service();
        }
        is_valid
    }

    fn set_state(&mut self, state: SetState) -> bool {
        let node = &mut self.node;
        let (was_out, was_down) = (!node.is_in_service(), node.is_down);
        let is_cut_short = state == SetState::Resume && matches!(node.power, Power::GoingDown(_));
        if is_cut_short {
            (node.power, node.is_invalid) = (Power::Off, false);
        }
        node.has_job &=
            !(matches!(state, SetState::Drain | SetState::Fail) && node.power != Power::On);
        match state {
            SetState::PowerDown => {
                self.request_power_down();
                return true;
            }
            SetState::PowerUp => {
                self.power_up();
                return true;
            }
            SetState::NoResp => node.is_silent = true,
            SetState::Drain => (node.is_drained, node.is_failing) = (true, false),
            SetState::Fail => (node.is_drained, node.is_failing) = (false, true),
            SetState::Down => (node.is_down, node.is_unknown, node.has_job) = (true, false, false),
            _ if node.is_invalid => return false,
            SetState::Idle if node.has_job || node.is_unknown => return false,
            SetState::Idle => {
                (node.is_down, node.is_drained, node.is_failing) = (false, false, false)
            }
            SetState::Undrain => node.is_drained = false,
            SetState::Resume if !was_out && !node.is_reboot_requested => return is_cut_short,
            SetState::Resume => {
                (node.is_down, node.is_drained, node.is_failing) = (false, false, false);
                (node.is_reboot_requested, node.reboot_issued_at) = (false, None);
            }
        }
        if state == SetState::Idle || (was_down && !node.is_down) {
            node.last_busy = self.now;
        }
        node.reboot_returns |=
            !node.is_drained && node.next_state.is_none() && node.reboot_issued_at.is_some();
        if state == SetState::Undrain || (state == SetState::Resume && was_out) {
            node.is_silent |= !node.power.is_down() || self.version != VERSIONS[2];
            (node.last_response, node.booted_at) = (self.now, None);
            self.next_ping = self.now;
        }
        if !node.is_reboot_requested && node.reboot_issued_at.is_none() {
            node.next_state = None;
        }
        // It has made the change all the same.
        !(node.is_unknown && matches!(state, SetState::Undrain | SetState::Resume))
    }

    pub(super) fn reboot(
        &mut self,
        is_asap: bool,
        next_state: Option<NextState>,
        reason: Option<&str>,
    ) {
        let node = &mut self.node;
        if node.is_reboot_requested || node.reboot_issued_at.is_some() {
            return;
        }
        node.is_reboot_requested = true;
        node.next_state = next_state.or(is_asap.then_some(NextState::Resume));
        node.is_drained |= is_asap;
        let default = if is_asap { "Reboot ASAP" } else { "reboot requested" };
        if let Some(reason) = reason.or(node.reason.is_empty().then_some(default)) {
            (node.reason, node.reason_at) = (reason.to_owned(), self.now);
        }
    }

    /// The node's job ends, and its Epilog fails.
    pub(super) fn fail_epilog(&mut self) {
        let node = &mut self.node;
        node.has_job = false;
        if !std::mem::replace(&mut node.is_drained, true) && node.reason.is_empty() {
            (node.reason, node.reason_at) = ("Epilog error".to_owned(), self.now);
        }
    }

    /// Says whether that drains the node.
    pub(super) fn fail_prolog(&mut self) -> bool {
        let node = &mut self.node;
        if node.is_out() {
            return false;
        }
        if node.reason.is_empty() {
            (node.reason, node.reason_at) = ("Prolog error".to_owned(), self.now);
        }
        node.is_drained = true;
        true
    }

    pub(super) fn allocate(&mut self) {
        (self.node.has_job, self.node.reason) = (true, String::new());
        self.power_up();
    }

    pub(super) fn register(&mut self, slurmd: Registration) {
        let is_22_05 = self.is_22_05();
        let (booted_at, node) = (self.now - slurmd.uptime, &mut self.node);
        (node.booted_at, node.slurmd_started_at) = (Some(booted_at), Some(slurmd.started_at));
        if node.reboot_issued_at.is_some_and(|at| booted_at < at)
            || !self.takes_registration(booted_at)
        {
            return;
        }
        let node = &mut self.node;
        let has_rebooted = node.last_response != 0 && booted_at > node.last_response;
        let was_only_silent = node.reason == "Not responding";
        let returns = self.return_to_service == 2
            || node.reboot_issued_at.is_some()
            || (self.return_to_service == 1 && was_only_silent && !has_rebooted);
        let is_excused = !is_22_05 && node.is_drained && !node.has_job;
        (node.is_silent, node.is_invalid, node.last_response) = (false, !slurmd.is_valid, self.now);
        if !slurmd.is_valid {
            let is_in_service = node.is_in_service();
            let sets_reason =
                if is_in_service { node.reason.is_empty() || was_only_silent } else { !is_22_05 };
            if sets_reason {
                (node.reason, node.reason_at) = ("Low TmpDisk".to_owned(), self.now);
            }
            node.is_drained |= is_in_service;
        } else if node.is_unknown {
            node.is_unknown = false;
        } else if node.is_down && returns {
            (node.reboot_issued_at, node.last_busy) = (None, self.now);
            node.is_drained &= node.next_state.is_none();
            node.is_down = node.next_state.take() == Some(NextState::Down);
            if node.is_down {
                self.append_reason("reboot complete");
            }
            self.clear_reason_if_in_service();
        } else if has_rebooted && !is_excused && self.return_to_service != 2 {
            let cancels_reboot = !is_22_05 && node.is_reboot_requested;
            if node.reason.is_empty() || was_only_silent || cancels_reboot {
                (node.reason, node.reason_at) = ("Node unexpectedly rebooted".to_owned(), self.now);
            }
            node.crashed_at = Some(self.now);
            node.is_reboot_requested &= !cancels_reboot;
            (node.is_down, node.has_job) = (true, false);
        }
    }

    /// One second passes. Gives whether slurmd is told to reboot the node.
    pub(super) fn tick(&mut self, slurmd: Option<Registration>) -> bool {
        let is_22_05 = self.is_22_05();
        self.now += 1;
        if self.now.is_multiple_of(5) {
            self.saved.clone_from(&self.node);
        }
        if self.node.reboot_issued_at.is_some_and(|at| self.now > at + self.resume_timeout) {
            (self.node.reboot_issued_at, self.node.is_down) = (None, true);
            self.node.is_drained &= !is_22_05;
            self.append_reason("reboot timed out");
        }
        self.save_power();
        if self.now >= self.next_ping {
            self.next_ping = self.now + self.slurmd_timeout / 3;
            self.ping(slurmd);
        }
        let node = &mut self.node;
        let issues = node.is_reboot_requested
            && node.power == Power::On
            && (node.is_down
                || !(node.has_job || node.is_completing || node.is_silent || node.is_unknown));
        if issues {
            node.reboot_returns =
                node.next_state.map_or(!node.is_drained, |own| own == NextState::Resume);
            (node.is_down, node.is_reboot_requested) = (true, false);
            node.reboot_issued_at = Some(self.now);
            self.append_reason("reboot issued");
        }
        issues
    }

    fn ping(&mut self, slurmd: Option<Registration>) {
        let is_22_05 = self.is_22_05();
        let node = &mut self.node;
        let is_overdue = self.now >= self.counts_silence_from
            && self.now > node.last_response + self.slurmd_timeout;
        match slurmd {
            _ if node.is_invalid || node.reboot_issued_at.is_some() || node.power != Power::On => {}
            Some(slurmd) if node.booted_at.is_none() || node.is_unknown => self.register(slurmd),
            _ if node.is_down && node.is_silent => {}
            Some(_) => {
                (node.is_silent, node.last_response) = (false, self.now);
                let was_only_silent = node.reason == "Not responding";
                if self.return_to_service == 2 || (self.return_to_service == 1 && was_only_silent) {
                    let was_down = std::mem::take(&mut node.is_down);
                    was_down.then(|| self.clear_reason_if_in_service());
                }
            }
            None if is_overdue && !node.is_down => {
                (node.is_down, node.is_silent, node.has_job) = (true, true, false);
                node.is_unknown = false;
                if node.reason.is_empty() || !is_22_05 {
                    self.append_reason("Not responding");
                }
            }
            None => node.is_silent = true,
        }
    }

    pub(super) fn save(&mut self) {
        self.saved.clone_from(&self.node);
    }

    /// Starts again from what was last saved. Jobs are saved apart from nodes.
    pub(super) fn restart(&mut self) {
        let has_job = self.node.has_job && !self.saved.is_down;
        self.node = Node {
            booted_at: None,
            slurmd_started_at: None,
            is_unknown: !self.saved.is_down && self.saved.power == Power::On,
            is_silent: false,
            is_invalid: false,
            has_job,
            ..self.saved.clone()
        };
        (self.started_at, self.next_ping) = (self.now, self.now);
        self.counts_silence_from = self.now + self.slurmd_timeout / 3;
    }

    pub(super) fn is_22_05(&self) -> bool {
        self.version == VERSIONS[0]
    }

    pub(super) fn append_reason(&mut self, text: &str) {
        let is_22_05 = self.is_22_05();
        let node = &mut self.node;
        if node.reason.is_empty() || (is_22_05 && node.reason.contains(text)) {
            text.clone_into(&mut node.reason);
        } else if !node.reason.contains(&format!(" : {text}")) {
            node.reason += &format!(" : {text}");
        }
        node.reason_at = self.now;
    }

    pub(super) fn clear_reason_if_in_service(&mut self) {
        if self.node.is_in_service() && self.version != VERSIONS[1] {
            self.node.reason.clear();
        }
    }

    pub(super) fn is_schedulable(&self) -> bool {
        let node = &self.node;
        node.is_in_service() && !node.is_silent && node.power == Power::On && !node.is_to_power_down
    }

    /// As scontrol prints it.
    pub(super) fn state(&self) -> String {
        let node = &self.node;
        let is_up = !node.is_down && !node.is_unknown;
        let flags = [
            (node.is_down, "DOWN"),
            (is_up && node.has_job, "ALLOCATED"),
            (is_up && !node.has_job, "IDLE"),
            (!node.is_down && node.is_unknown, "UNKNOWN"),
            (node.is_completing, "+COMPLETING"),
            (node.is_drained, "+DRAIN"),
            (node.is_failing, "+FAIL"),
            (node.is_invalid, "+INVALID_REG"),
            (node.is_reboot_requested, "+REBOOT_REQUESTED"),
            (node.reboot_issued_at.is_some(), "+REBOOT_ISSUED"),
            (node.is_to_power_down, "+POWER_DOWN"),
            (node.power == Power::Off, "+POWERED_DOWN"),
            (node.is_silent, "+NOT_RESPONDING"),
            (matches!(node.power, Power::GoingUp(_)), "+POWERING_UP"),
            (matches!(node.power, Power::GoingDown(_)), "+POWERING_DOWN"),
        ];
        flags.iter().filter(|(is_set, _)| *is_set).map(|(_, word)| *word).collect()
    }

    pub(super) fn record(&self) -> NodeRecord {
        let node = &self.node;
        let mut record = NodeRecord::sample(
            &(self.state() + if node.has_job { "+MIXED" } else { "" }),
            &node.reason,
            node.reason_at,
        );
        let awaits_reboot = record.awaits_reboot();
        record.next_state =
            node.next_state.filter(|_| awaits_reboot).map(|own| format!("{own:?}").to_uppercase());
        record.comment.clone_from(&node.comment);
        record.booted_at = node.booted_at.map(Duration::from_secs);
        record.slurmd_started_at = node.slurmd_started_at.map(Duration::from_secs);
        record.last_busy = Some(Duration::from_secs(node.last_busy));
        record.sizes.tmp_disk = 100;
        record
    }

    pub(super) fn rules(&self) -> ServiceRules {
        let resume_timeout = Some(Duration::from_secs(self.resume_timeout));
        ServiceRules {
            resume_timeout,
            reboot_timeout: resume_timeout,
            slurmd_timeout: Some(Duration::from_secs(self.slurmd_timeout)),
            suspend_time: self.suspend_time.map(Duration::from_secs),
            saves_power: self.suspend_time.is_some(),
            returns_silent_node: self.return_to_service > 0,
            returns_any_node: self.return_to_service == 2,
            ..ServiceRules::default()
        }
    }
}
