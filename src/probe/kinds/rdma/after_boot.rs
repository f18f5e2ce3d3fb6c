//! After the boot, a look reads one file of each port. All else is read when one of those changes,
//! and otherwise seldom. A guess expects as many ports as have worked together.

use std::time::{Duration, Instant};

use super::fabric::{Fabric, Guess, Port};
use super::watch::HasChanged;
use super::{Rdma, Wanted, guess, interfaces_for, judge, stuck};
use crate::net::Interface;
use crate::probe::{ProbeContext, Verdict};
use crate::worker::NoAnswer;

impl Rdma {
    pub(super) fn key(&self) -> String {
        format!("rdma {}", self.wanted.layer.name())
    }

    pub(super) fn working_ports(&self, fabric: &Fabric, interfaces: &[Interface]) -> Vec<String> {
        let works = |status| judge::fault(&self.wanted, status, interfaces).is_none();
        fabric.selected().filter(|(_, own)| works(own)).map(|(port, _)| port.to_string()).collect()
    }

    pub(super) fn watch(&mut self, interval: Duration, context: &mut ProbeContext<'_>) -> Verdict {
        let found = self.read_if_changed(interval, context);
        let found = found.map_err(|no_answer| stuck(&self.request.devices_folder(), &no_answer));
        let worked = context.worked(&self.key()).unwrap_or_default();
        let is_new = self.request.is_guess && worked.is_empty();
        let verdict = found.and_then(|(fabric, read_at)| {
            let interfaces = interfaces_for(&fabric)?;
            let verdict = match self.request.is_guess {
                true => self.judge_by_what_worked(worked, &fabric, &interfaces),
                false => self.judge_as_stated(&fabric, &interfaces),
            };
            let verdict = match verdict.state.passes() {
                true => self.passed(verdict, &fabric, &interfaces),
                false => verdict,
            };
            // The cure of a fault need not show in a port's state.
            self.reading = (verdict.state.passes() || is_new).then_some((fabric, read_at));
            Ok(verdict)
        });
        let verdict = verdict.unwrap_or_else(Verdict::waiting);
        if is_new { context.never_worked(verdict) } else { verdict }
    }

    fn read_if_changed(
        &mut self,
        interval: Duration,
        context: &mut ProbeContext<'_>,
    ) -> Result<(Fabric, Instant), NoAnswer> {
        if let Some((fabric, read_at)) =
            self.reading.take().filter(|(_, at)| at.elapsed() < interval)
        {
            let ports = fabric.selected().map(|(_, own)| own.state.clone()).collect();
            let (folder, devices) = (self.request.devices_folder(), fabric.devices.clone());
            if !context.run_in_worker(&HasChanged { ports, folder, devices })? {
                return Ok((fabric, read_at));
            }
        }
        let fabric = context.run_in_worker(&self.request)?;
        self.request.memory.clone_from(&fabric.memory);
        Ok((fabric, Instant::now()))
    }

    /// It goes by their number, since udev may have renamed them.
    pub(super) fn judge_by_what_worked(
        &self,
        worked: &[String],
        fabric: &Fabric,
        interfaces: &[Interface],
    ) -> Verdict {
        let working = self.working_ports(fabric, interfaces);
        if worked.is_empty() && working.is_empty() {
            return match self.wanted.layer.guess {
                Guess::Nothing => Verdict::unlisted(),
                _ => guess::judge(&self.wanted, fabric),
            };
        }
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
