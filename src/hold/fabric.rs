//! The wait for the fabric, ahead of the mounts that need it. It never lets slurmd start.

use super::policy::Held;
use super::{Hold, HoldReport};
use crate::config;
use crate::control::{Control, Level};
use crate::error::Error;
use crate::gate::{Goal, Session};
use crate::report::Decision;
use crate::slurm::Slurmd;
use crate::store::Store;

impl Hold {
    pub(super) fn wait_for_fabric(
        &self,
        fault: Option<Error>,
        control: &mut Control<'_>,
    ) -> HoldReport {
        let slurmd = self.stage.slurmd();
        match self.exemption_of(&slurmd) {
            Some(summary) if config::disabling_file().is_some() => {
                control.log(Level::Info, format_args!("not holding: {summary}"));
                HoldReport::exempt(&summary)
            }
            None if !Store::open().state().is_held() => {
                self.hold(Held::Mounts, slurmd, fault, control).0
            }
            _ => {
                self.only_wait(slurmd, control).unwrap_or_else(|error| self.faulted(error, control))
            }
        }
    }

    /// For a wait that comes too late to touch the record or the status.
    fn only_wait(&self, slurmd: Slurmd, control: &mut Control<'_>) -> Result<HoldReport, Error> {
        let config =
            self.config_to_hold_by(&Store::open(), control)?.on_this_node(|| self.stage.slurmd());
        let plan = self.plan(&config, Default::default())?;
        let goal = Goal::ReadyBy(plan.options.timeout);
        let report = Session::new(plan, slurmd, goal)?.run(control)?;
        let decision = if report.is_ready() { Decision::Released } else { Decision::Refused };
        Ok(HoldReport::checked(decision, report))
    }
}
