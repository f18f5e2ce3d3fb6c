//! `gres`: gres.conf is complete for this node, its devices exist, and it has stopped changing.

mod baseline;

use std::cell::RefCell;
use std::time::Duration;

use crate::probe::second_opinion::weigh;
use crate::probe::slurm_files::SlurmFiles;
use crate::probe::{
    Automatic, Built, CONF_POLL_INTERVAL, CONF_PROBE_TIMEOUT, Kind, NeededToStart, Probe,
    ProbeContext, ProbeFactory, Retry, Triggers, Verdict,
};
use crate::report::Fault;
use crate::settings::Settings;
use crate::slurm::{
    self, AutoDetect, CachedConf, Node, Printed, SlurmVersion, Slurmd, missing_among,
};
use crate::text;

pub(crate) const KIND: Kind = Kind {
    keys: &["slurm_conf", "gres_conf", "node"],
    subject_keys: &["slurm_conf", "gres_conf", "node"],
    automatic: &[Automatic::FromSlurm(|| Box::new(Gres::new(SlurmFiles::Automatic)))],
    needed_to_start: NeededToStart::Yes,
    runs_before_gres: true,
    reruns_after_fetch: true,
    is_hardware: |_| true,
    ..Kind::new("gres", build)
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
    let overrides = SlurmFiles::read_overrides(settings)?;
    Ok(ProbeFactory::new(move || Gres::new(SlurmFiles::new(overrides.clone()))))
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

    fn needs_slurm_files(&self) -> bool {
        self.files.has_slurmds_conf()
    }

    fn triggers(&self, slurmd: &Slurmd) -> Triggers {
        self.files.triggers(slurmd)
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        if let Some(devices) = context.worked(&self.id()) {
            return self.compare_with(devices.to_vec(), context);
        }
        let cached = match self.files.read(context) {
            Ok(cached) => cached,
            Err(verdict) => return *verdict,
        };
        let mut verdict = self.judge(&cached, context).unwrap_or_else(Verdict::from);
        if forgets_gpus(&cached, context) {
            verdict = verdict.with_warning(
                "gres.conf has GPUs for this node, but slurmd -Z would register none; \
                 add them to its options, as in --conf Gres=gpu:8",
            );
        }
        if let (true, Some(devices)) = (verdict.state.passes(), baseline::devices(&cached)) {
            verdict = verdict.having_worked(self.id(), devices.to_vec());
        }
        verdict.needs_restart |= cached.changed_since_start;
        Verdict { steady_for: Some(cached.steady_for), ..verdict.based_on_slurm_files() }
    }
}

/// Whether a dynamic node would register without the GPUs that gres.conf gives it.
fn forgets_gpus(cached: &CachedConf, context: &mut ProbeContext<'_>) -> bool {
    let Ok(Some((Node { is_dynamic: true, .. }, gres))) = &cached.parsed.node else {
        return false;
    };
    // No release adds detected GPUs beside those of gres.conf.
    if !gres.gpus.wanted.is_empty() || gres.has_gpu_record {
        return gres.gpus.wanted.is_empty();
    }
    // Nodes without GPUs share the same AutoDetect.
    #[cfg(feature = "nvml")]
    let has_card = super::gpu::has_card;
    #[cfg(not(feature = "nvml"))]
    let has_card = || false;
    gres.gpus.detection != AutoDetect::Off
        && has_card()
        && !context.slurm_version().is_some_and(SlurmVersion::adds_detected_gpus_to_a_dynamic_node)
}

impl Gres {
    fn judge(
        &mut self,
        cached: &CachedConf,
        context: &mut ProbeContext<'_>,
    ) -> Result<Verdict, Fault> {
        let (node, gres) = match &cached.parsed.node {
            Ok(Some(found)) => found,
            Ok(None) => return Ok(Verdict::not_asked("the controller chooses this node's record")),
            Err(fault) => return Ok(self.files.without_node(fault, cached, context)),
        };
        let ours = self.own_verdict(node, gres, context);
        let is_detected = gres.is_wanted && gres.gpus.detection != AutoDetect::Off;
        if !self.files.are_slurmds() || (ours.is_ok() && !is_detected) {
            return ours;
        }
        let printed =
            context.ask_slurmd(cached).map_err(|late| ours.clone().err().unwrap_or(late))?;
        let slurms_fault = match printed.as_deref() {
            Some(Printed::Listed(listing)) => {
                let context = RefCell::new(&mut *context);
                listing.fault(node, gres, &|| context.borrow_mut().slurm_version())
            }
            Some(Printed::Refused(cause)) if ours.is_ok() => {
                Some(Fault::waiting(format!("slurmd -G refuses this node's GRES: {cause}")))
            }
            _ => None,
        };
        match (ours, slurms_fault, printed.as_deref()) {
            (Err(fault), Some(_), _) | (Ok(_), Some(fault), _) => {
                Ok(Verdict { needs_restart: is_detected, ..fault.into() })
            }
            (Err(fault), None, printed) => Ok(weigh(fault, printed, self.files.is_from_slurm())),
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
            return Ok(Verdict::not_asked(format!("slurm.conf gives {} no GRES", node.name)));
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
        let is_worthwhile = has_rested
            && missing.iter().any(|path| super::gpu::nvidia::device_name(path).is_some());
        if is_worthwhile {
            super::gpu::nvidia::wake_driver(context);
            self.woken_at = Some(std::time::Instant::now());
        }
        is_worthwhile
    }

    #[cfg(not(feature = "nvml"))]
    fn wakes_driver_for(&mut self, _: &[String], _: &mut ProbeContext<'_>) -> bool {
        false
    }
}
