//! A guess expects as many ports as have worked together.

use super::fabric::{Fabric, Port};
use super::{Rdma, Wanted, id, judge};
use crate::net::Interface;
use crate::probe::{ProbeContext, Verdict};

impl Rdma {
    pub(super) fn expected<'a>(&self, context: &ProbeContext<'a>) -> &'a [String] {
        context.worked(&id(self.wanted.layer)).unwrap_or_default()
    }

    pub(super) fn working_ports(&self, fabric: &Fabric, interfaces: &[Interface]) -> Vec<String> {
        let works = |status| judge::fault(&self.wanted, status, interfaces).is_none();
        fabric.selected().filter(|(_, own)| works(own)).map(|(port, _)| port.to_string()).collect()
    }

    /// It goes by their number, since udev may have renamed them.
    pub(super) fn judge_by_what_worked(
        &self,
        worked: &[String],
        fabric: &Fabric,
        interfaces: &[Interface],
    ) -> Verdict {
        let working = self.working_ports(fabric, interfaces);
        // A port that was never cabled is not the cause.
        let is_among = |names: &[String], port: &Port| names.contains(&port.to_string());
        let is_renamed = !fabric.ports.iter().any(|port| is_among(worked, port));
        let matters =
            |port: &&Port| is_renamed || is_among(worked, port) || is_among(&working, port);
        let ports = fabric.ports.iter().filter(matters).cloned().collect();
        let wanted = Wanted { ports: worked.len(), ..self.wanted.clone() };
        Verdict::ready_or_waiting(judge::judge(
            &wanted,
            &Fabric { ports, ..Fabric::default() },
            interfaces,
        ))
    }
}
