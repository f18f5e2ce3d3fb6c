//! How the controller and slurmd answer nodegate's calls.

use std::time::Duration;

use super::slurmctld::{SetState, Slurmctld};
use super::world::{Service, World, Write};
use crate::controller::SlurmdState;
use crate::record::{Controller, NodeSnapshot};
use crate::slurm::{Daemon, Detail, NewState, NodeRecord, Presence, ScontrolError, Sizes, Update};

impl World {
    pub(super) fn slurmd_state(&self) -> SlurmdState {
        let Some((started_at, ..)) = self.slurmd else {
            let presence = match self.hold {
                Some(_) => Presence::Unknown,
                None => Presence::Gone("is not running".to_owned()),
            };
            let cause = ScontrolError::Failed("refused".to_owned());
            return SlurmdState::Absent { cause, unit: self.unit, presence };
        };
        let sizes =
            Sizes { real_memory: 0, tmp_disk: if self.has_low_tmp_disk { 10 } else { 200 } };
        SlurmdState::Running(Daemon { pid: 1, started_at: Duration::from_secs(started_at), sizes })
    }

    fn controller_of(&mut self, name: &str) -> Result<&mut Slurmctld, ScontrolError> {
        match &mut self.other {
            _ if self.service != Service::Serves => {
                Err(ScontrolError::Failed("no contact".to_owned()))
            }
            Some((other, _)) if name == "n2" => Ok(other),
            _ => Ok(&mut self.controller),
        }
    }
}

impl Controller for World {
    fn read(
        &mut self,
        node: Option<&str>,
        detail: Detail,
    ) -> Result<Option<NodeSnapshot>, ScontrolError> {
        let name = node.unwrap_or(if let Some((_, true)) = self.other { "n2" } else { "n1" });
        let mut record = self.controller_of(name)?.record();
        let is_brief = detail == Detail::Brief
            || (detail == Detail::FullIfOutOfService && !record.is_out_of_service());
        if !self.has_library && is_brief && !record.awaits_reboot() {
            (record.booted_at, record.slurmd_started_at) = (None, None);
        }
        name.clone_into(&mut record.name);
        self.reads += 1;
        let rules = crate::slurm::ServiceRules {
            node_count: self.node_count,
            can_reboot: self.kernel.is_some(),
            ..self.controller.rules()
        };
        Ok(self.has_record.then(|| NodeSnapshot {
            record,
            host_names: vec![name.to_owned()],
            rules: Some(rules),
            booted_at: Duration::from_secs(self.booted_at),
            uptime: self.uptime(),
            local_time: Duration::from_secs(self.local_time()),
            has_reboot_flag: false,
            may_reboot_freely: false,
            is_spared: false,
            controller_started_at: None,
        }))
    }

    fn is_spared(&mut self, _: &NodeRecord) -> Result<bool, ScontrolError> {
        Ok(self.is_spared)
    }

    fn recount_jobs(&mut self, _: &str) {}

    fn started_at(&mut self) -> Result<Duration, ScontrolError> {
        Ok(Duration::from_secs(self.controller_of("n1")?.started_at))
    }

    fn reboot(&mut self, node: &str) -> Result<(), ScontrolError> {
        self.controller_of(node)?.reboot(false, None, None);
        self.kernel.as_mut().expect("the node has a RebootProgram").reboots.push(self.now);
        Ok(())
    }

    fn write(&mut self, node: &str, update: &Update) -> Result<(), ScontrolError> {
        let state = update.state.map(|state| match state {
            NewState::NotResponding => SetState::NoResp,
            NewState::Drain => SetState::Drain,
            NewState::Fail => SetState::Fail,
            NewState::Undrain => SetState::Undrain,
            NewState::Resume => SetState::Resume,
            NewState::Idle => SetState::Idle,
            NewState::PowerDown => SetState::PowerDown,
        });
        if let Some(left) = self.failing_writes.checked_sub(1) {
            self.failing_writes = left;
            return Err(ScontrolError::Failed("timed out".to_owned()));
        }
        let controller = self.controller_of(node)?;
        let before = controller.node.clone();
        let is_valid =
            controller.update(state, update.reason.as_deref(), update.comment.as_deref());
        let after = controller.node.clone();
        self.writes.push(Write { before, after });
        is_valid.then_some(()).ok_or(ScontrolError::Failed("Invalid node state".to_owned()))
    }
}
