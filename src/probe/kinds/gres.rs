//! `gres`: gres.conf is complete for this node, its devices exist, and it has stopped changing.

use std::cell::RefCell;
use std::time::Duration;

use crate::config::raw::Settings;
use crate::probe::second_opinion::weigh;
use crate::probe::slurm_files::SlurmFiles;
use crate::probe::{
    Automatic, Built, CONF_POLL_INTERVAL, CONF_PROBE_TIMEOUT, Kind, Probe, ProbeContext, Retry,
    Triggers, Verdict,
};
use crate::report::Fault;
use crate::slurm::{self, AutoDetect, CachedConf, Node, Printed, Slurmd, missing_among};
use crate::text;

pub(super) const KIND: Kind = Kind {
    name: "gres",
    keys: &["slurm_conf", "gres_conf", "node"],
    needs_one_of: &[],
    build,
    automatic: Automatic::FromSlurm(|| Box::new(Gres::new(SlurmFiles::Automatic))),
};

const DEFAULT_SETTLE: Duration = Duration::from_secs(1);

struct Gres {
    files: SlurmFiles,
    /// When the GPU driver was last woken to make its device files.
    #[cfg(feature = "nvml")]
    woken_at: Option<std::time::Instant>,
}

impl Gres {
    fn new(files: SlurmFiles) -> Self {
        Self {
            files,
            #[cfg(feature = "nvml")]
            woken_at: None,
        }
    }
}

fn build(settings: &Settings) -> Built {
    Ok(Box::new(Gres::new(SlurmFiles::new(settings)?)))
}

impl Probe for Gres {
    fn retry(&self) -> Retry {
        Retry::Poll(CONF_POLL_INTERVAL)
    }

    fn default_timeout(&self) -> Option<Duration> {
        Some(CONF_PROBE_TIMEOUT)
    }

    fn default_settle(&self) -> Duration {
        DEFAULT_SETTLE
    }

    fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        self.files.triggers(slurmd)
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let cached = match self.files.read(context) {
            Ok(cached) => cached,
            Err(verdict) => return verdict,
        };
        if cached.changed_since_start {
            context.slurm.note_stale_gres();
        }
        let verdict = self.judge(&cached, context).unwrap_or_else(Verdict::from);
        let verdict = context.based_on_slurm_files(verdict);
        Verdict { steady_for: Some(cached.steady_for), ..verdict }
    }
}

impl Gres {
    fn judge(
        &mut self,
        cached: &CachedConf,
        context: &mut ProbeContext<'_>,
    ) -> Result<Verdict, Fault> {
        let (node, gres) = match &cached.parsed.node {
            Ok(Some(found)) => found,
            Ok(None) => return Ok(Verdict::skipped("the controller chooses this node's record")),
            Err(own) => return Ok(self.files.without_node(own, cached, context)),
        };
        let own = self.own_verdict(node, gres, context);
        let is_detected = gres.is_wanted && gres.gpus.detection != AutoDetect::Off;
        if !self.files.are_slurmds() || (own.is_ok() && !is_detected) {
            return own;
        }
        let printed =
            context.ask_slurmd(cached).map_err(|late| own.clone().err().unwrap_or(late))?;
        let slurms_fault = match printed.as_deref() {
            Some(Printed::Listed(listing)) => {
                let context = RefCell::new(&mut *context);
                listing.fault(node, gres, &|| context.borrow_mut().slurm_version())
            }
            Some(Printed::Refused(cause)) if own.is_ok() => {
                Some(Fault::waiting(format!("slurmd -G refuses this node's GRES: {cause}")))
            }
            _ => None,
        };
        if is_detected && slurms_fault.is_some() {
            context.slurm.note_stale_gres();
        }
        match (own, slurms_fault, printed.as_deref()) {
            (Err(fault), Some(_), _) | (Ok(_), Some(fault), _) => Err(fault),
            (Err(own), None, printed) => Ok(weigh(own, printed, self.files.is_from_slurm())),
            (Ok(ready), None, Some(Printed::Unknown(why))) => Ok(ready.with_warning(format_args!(
                "what AutoDetect finds is not verified, since slurmd -G gave no list: {why}"
            ))),
            (Ok(ready), None, None) => {
                Ok(ready.with_warning("what AutoDetect finds is not verified: there is no slurmd"))
            }
            (Ok(ready), None, Some(_)) => Ok(ready),
        }
    }

    fn own_verdict(
        &mut self,
        node: &Node,
        gres: &slurm::Gres,
        context: &mut ProbeContext<'_>,
    ) -> Result<Verdict, Fault> {
        gres.fault.clone().map_or(Ok(()), Err)?;
        if !gres.is_wanted && gres.devices.is_empty() {
            return Ok(Verdict::skipped(format!("slurm.conf gives {} no GRES", node.name)));
        }
        let mut missing = missing_among(&gres.devices, context.worker, context.limit)?;
        if self.wakes_driver_for(&missing, context) {
            missing = missing_among(&missing, context.worker, context.limit)?;
        }
        let total = text::counted(gres.devices.len(), "device file");
        if !missing.is_empty() {
            let (found, missing) =
                (gres.devices.len() - missing.len(), text::abridged(missing, ", "));
            return Err(Fault::waiting(format!(
                "{found} of {total} in gres.conf exist; missing {missing} (is the driver loaded?)"
            )));
        }
        let with = match gres.gpus.detection {
            AutoDetect::Off => total,
            _ => "AutoDetect".to_owned(),
        };
        Ok(Verdict::ready(format!(
            "gres.conf is complete for {} (Gres={}), with {with}",
            node.name, node.gres
        )))
    }

    /// Some nodes get NVIDIA's device files only when the driver is first used.
    #[cfg(feature = "nvml")]
    fn wakes_driver_for(&mut self, missing: &[String], context: &mut ProbeContext<'_>) -> bool {
        let has_rested =
            self.woken_at.is_none_or(|at| at.elapsed() > super::gpu::DELAY_WHILE_READY);
        let is_worthwhile =
            has_rested && missing.iter().any(|path| super::gpu::nvidia_name(path).is_some());
        if is_worthwhile {
            super::gpu::wake_driver(context);
            self.woken_at = Some(std::time::Instant::now());
        }
        is_worthwhile
    }

    #[cfg(not(feature = "nvml"))]
    fn wakes_driver_for(&mut self, _: &[String], _: &mut ProbeContext<'_>) -> bool {
        false
    }
}
