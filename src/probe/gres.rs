//! `gres`: gres.conf is complete for this node, its devices exist, and it has stopped changing.

use std::cell::RefCell;
use std::time::Duration;

use super::second_opinion::weigh;
use super::slurm_files::SlurmFiles;
use super::{
    Automatic, Built, CONF_LOOK_TIMEOUT, CONF_POLL_INTERVAL, Kind, Look, Pace, Probe, Triggers,
    Verdict,
};
use crate::report::Fault;
use crate::settings::Settings;
use crate::slurm::{self, AutoDetect, Node, Printed, Reading, Slurmd};
use crate::sys::Limit;
use crate::text;
use crate::worker::{Inspect, Worker};

pub(super) const KIND: Kind = Kind {
    name: "gres",
    keys: &["slurm_conf", "gres_conf", "node"],
    needs_one_of: &[],
    build,
    automatic: Automatic::Stated(|| Box::new(Gres::new(SlurmFiles::Implied))),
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
    fn pace(&self) -> Pace {
        Pace::Local(CONF_POLL_INTERVAL)
    }

    fn default_timeout(&self) -> Option<Duration> {
        Some(CONF_LOOK_TIMEOUT)
    }

    fn default_settle(&self) -> Duration {
        DEFAULT_SETTLE
    }

    fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        self.files.triggers(slurmd)
    }

    fn look(&mut self, look: &mut Look<'_>) -> Verdict {
        let reading = match self.files.read(look) {
            Ok(reading) => reading,
            Err(verdict) => return verdict,
        };
        if reading.is_news_to_slurmd {
            look.shared.note_stale_gres();
        }
        let verdict = self.judge(&reading, look).unwrap_or_else(Verdict::from);
        let verdict = look.based_on_slurm_files(verdict);
        Verdict { steady_for: Some(reading.steady_for), ..verdict }
    }
}

impl Gres {
    fn judge(&mut self, reading: &Reading, look: &mut Look<'_>) -> Result<Verdict, Fault> {
        let (node, gres) = match &reading.survey.node {
            Ok(Some(found)) => found,
            Ok(None) => return Ok(Verdict::skipped("the controller chooses this node's record")),
            Err(own) => return Ok(self.files.without_node(own, reading, look)),
        };
        let own = self.own_verdict(node, gres, look);
        let is_detected = gres.is_wanted && gres.gpus.detection != AutoDetect::Off;
        if !self.files.are_slurmds() || (own.is_ok() && !is_detected) {
            return own;
        }
        let printed = look.ask_slurmd(reading).map_err(|late| own.clone().err().unwrap_or(late))?;
        let slurms_fault = match printed.as_deref() {
            Some(Printed::Listed(listing)) => {
                let look = RefCell::new(&mut *look);
                listing.fault(node, gres, &|| look.borrow_mut().slurm_release())
            }
            Some(Printed::Refused(cause)) if own.is_ok() => {
                Some(Fault::waiting(format!("slurmd -G refuses this node's GRES: {cause}")))
            }
            _ => None,
        };
        if is_detected && slurms_fault.is_some() {
            look.shared.note_stale_gres();
        }
        match (own, slurms_fault, printed.as_deref()) {
            (Err(fault), Some(_), _) | (Ok(_), Some(fault), _) => Err(fault),
            (Err(own), None, printed) => Ok(weigh(own, printed, self.files.is_implied())),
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
        look: &mut Look<'_>,
    ) -> Result<Verdict, Fault> {
        gres.fault.clone().map_or(Ok(()), Err)?;
        if !gres.is_wanted && gres.devices.is_empty() {
            return Ok(Verdict::skipped(format!("slurm.conf gives {} no GRES", node.name)));
        }
        let mut missing = missing_among(&gres.devices, look.worker, look.limit)?;
        if self.wakes_driver_for(&missing, look) {
            missing = missing_among(&missing, look.worker, look.limit)?;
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
    fn wakes_driver_for(&mut self, missing: &[String], look: &mut Look<'_>) -> bool {
        let has_rested = self.woken_at.is_none_or(|at| at.elapsed() > super::gpu::REST_WHILE_READY);
        let is_worthwhile =
            has_rested && missing.iter().any(|path| super::gpu::nvidia_name(path).is_some());
        if is_worthwhile {
            super::gpu::wake_driver(look);
            self.woken_at = Some(std::time::Instant::now());
        }
        is_worthwhile
    }

    #[cfg(not(feature = "nvml"))]
    fn wakes_driver_for(&mut self, _: &[String], _: &mut Look<'_>) -> bool {
        false
    }
}

pub(super) fn missing_among(
    paths: &[String],
    worker: &mut Worker,
    limit: Limit<'_>,
) -> Result<Vec<String>, Fault> {
    if paths.is_empty() {
        return Ok(Vec::new());
    }
    let found = Inspect(paths.iter().map(Into::into).collect())
        .sparing(worker, limit)
        .map_err(|no_answer| Fault::waiting(format!("a device file in gres.conf {no_answer}")))?;
    Ok(paths
        .iter()
        .zip(found)
        .filter(|(_, file)| file.is_err())
        .map(|(path, _)| path.clone())
        .collect())
}
