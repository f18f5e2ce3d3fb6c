//! `gres`: gres.conf is complete for this node, its devices exist, and it has stopped changing.

use std::time::Duration;

use super::slurm_files::SlurmFiles;
use super::{
    Built, CONF_LOOK_TIMEOUT, CONF_POLL_INTERVAL, Kind, Look, Pace, Probe, Triggers, Verdict,
};
use crate::report::Fault;
use crate::settings::Settings;
use crate::slurm::{AutoDetect, FindMissing, Reading, Slurmd};
use crate::text;

pub(super) const KIND: Kind = Kind {
    name: "gres",
    keys: &["slurm_conf", "gres_conf", "node"],
    needs_one_of: &[],
    build,
    implied: Some(|| Box::new(Gres(SlurmFiles::Implied))),
};

const DEFAULT_SETTLE: Duration = Duration::from_secs(1);

struct Gres(SlurmFiles);

fn build(settings: &Settings) -> Built {
    Ok(Box::new(Gres(SlurmFiles::new(settings)?)))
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
        self.0.triggers(slurmd)
    }

    fn look(&mut self, look: &mut Look<'_>) -> Verdict {
        let reading = match self.0.read(look) {
            Ok(reading) => reading,
            Err(verdict) => return verdict,
        };
        if reading.is_news_to_slurmd {
            look.shared.note_stale_gres();
        }
        let verdict = judge(&reading, look).unwrap_or_else(Verdict::from);
        Verdict { steady_for: Some(reading.steady_for), ..verdict }
    }
}

fn judge(reading: &Reading, look: &mut Look<'_>) -> Result<Verdict, Fault> {
    let Some((node, gres)) = reading.survey.node.as_ref().map_err(Fault::clone)? else {
        return Ok(Verdict::skipped("the controller chooses this node's record"));
    };
    gres.fault.clone().map_or(Ok(()), Err)?;
    if !gres.is_wanted && gres.devices.is_empty() {
        return Ok(Verdict::skipped(format!("slurm.conf gives {} no GRES", node.name)));
    }
    let missing = missing_devices(gres.devices.clone(), look)?;
    let total = text::counted(gres.devices.len(), "device file");
    if !missing.is_empty() {
        let (found, missing) = (gres.devices.len() - missing.len(), text::abridged(missing, ", "));
        return Err(Fault::waiting(format!(
            "{found} of {total} in gres.conf exist; missing {missing}"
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

fn missing_devices(devices: Vec<String>, look: &mut Look<'_>) -> Result<Vec<String>, Fault> {
    let find = |paths: Vec<String>, look: &mut Look<'_>| match paths.is_empty() {
        true => Ok(paths),
        false => (look.isolated(&FindMissing(paths)))
            .map_err(|no_answer| Fault::waiting(format!("a device file in gres.conf {no_answer}"))),
    };
    let missing = find(devices, look)?;
    #[cfg(feature = "nvml")]
    if missing.iter().any(|path| path.starts_with("/dev/nvidia"))
        && look.shared.may_wake_gpu_driver()
    {
        super::gpu::wake_driver(look);
        return find(missing, look);
    }
    Ok(missing)
}
