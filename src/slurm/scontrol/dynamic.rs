//! Finds the record that the controller has given to `slurmd -F`.

use super::node::{Detail, Shown, setting};
use super::{Scontrol, ScontrolError};
use crate::sys;

impl Scontrol<'_> {
    /// The record of this node. `None` if it has none.
    pub(crate) fn show_own_node(&mut self, detail: Detail) -> Result<Shown, ScontrolError> {
        match self.node_name() {
            _ if self.slurmd.takes_any_record() => self.show_given_node(detail),
            Some(name) => self.show_node(&name, detail),
            None => Ok(None),
        }
    }

    /// A record can be freed and go to another machine at any time, even while our slurmd still goes
    /// by its name. The controller notes the host that it gives it to, so each read checks that.
    fn show_given_node(&mut self, detail: Detail) -> Result<Shown, ScontrolError> {
        let (known, mut hosts) = (self.slurmd.options.node_name.clone(), vec![sys::hostname()]);
        if let Some(name) = &known
            && let Some(shown) = self.show_node_on(&hosts, name, detail)?
        {
            return Ok(Some(shown));
        }
        let Some(name) = self.name_of_slurmd() else {
            return Ok(None);
        };
        // The host may have been renamed since this slurmd registered.
        if known.as_ref() == Some(&name) {
            hosts.extend(self.slurmd.node_names());
        }
        self.show_node_on(&hosts, &name, detail)
    }

    fn show_node_on(
        &mut self,
        hosts: &[String],
        name: &str,
        detail: Detail,
    ) -> Result<Shown, ScontrolError> {
        let short = |host: &str| host.split('.').next().map(str::to_owned);
        let shown = self.show_node(name, detail)?;
        Ok(shown.filter(|(record, _)| hosts.iter().any(|host| short(host) == short(&record.host))))
    }

    /// slurmd gives the name of its record as its host name. One that we hold cannot answer.
    fn name_of_slurmd(&mut self) -> Option<String> {
        let status = (!self.slurmd.is_held()).then(|| self.run("scontrol", ["show", "slurmd"]))?;
        setting(&String::from_utf8_lossy(&status.ok()?), "Hostname").map(Into::into)
    }
}
