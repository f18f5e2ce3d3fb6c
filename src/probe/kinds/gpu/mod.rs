//! `gpu`: enough NVIDIA GPUs answer, with their device files, fabric and MIG instances in order.

mod describe;
mod health;
mod judge;
mod nvml;

use std::path::Path;
use std::time::{Duration, Instant};

use health::FabricPolicy;
use judge::{Evidence, Expectation, Unit};
use nvml::AskNvml;

use crate::config::raw::{ConfigError, Settings, value};
use crate::probe::slurm_files::unchecked;
use crate::probe::{
    Automatic, Built, CONF_POLL_INTERVAL, Kind, NeededToStart, Probe, ProbeContext, ProbeFactory,
    Retry, Triggers, Verdict,
};
use crate::report::{Fault, State};
use crate::slurm::{AutoDetect, CachedConf, Gpus, NoConf, Printed, Slurmd};
use crate::worker::Handler;

pub(super) const KIND: Kind = Kind {
    keys: &["count", "fabric", "mig", "uvm"],
    automatic: Automatic::FromSlurm(|| Box::new(Gpu { is_from_slurm: true, ..Gpu::default() })),
    tasks: &[Handler::of::<AskNvml>()],
    describe: Some(describe::describe),
    needed_to_start: NeededToStart::IfSlurmCountsGpus,
    runs_before_gres: true,
    ..Kind::new("gpu", build)
};

/// Without persistence mode, each start of NVML takes seconds for each GPU.
const PROBE_TIMEOUT: Duration = Duration::from_secs(60);
const DELAY_WHILE_WAITING: Duration = Duration::from_millis(500);
pub(super) const DELAY_WHILE_READY: Duration = Duration::from_secs(5);

const FABRIC_POLICIES: &[(&str, FabricPolicy)] = &[
    ("auto", FabricPolicy::Auto),
    ("required", FabricPolicy::Required),
    ("ignore", FabricPolicy::Ignore),
];

#[derive(Clone, Default)]
struct Gpu {
    is_from_slurm: bool,
    /// From `count` and `mig`. They add to what Slurm's files ask for.
    demands: Vec<(Unit, u64)>,
    fabric: Option<FabricPolicy>,
    needs_uvm: bool,
}

fn build(settings: &Settings) -> Built {
    let cards = settings.get("count", value::count)?.map(|count| (Unit::Card, count as u64));
    let fabric = settings.get("fabric", |text| match value::boolean(text) {
        Ok(true) => Ok(FabricPolicy::Required),
        Ok(false) => Ok(FabricPolicy::Ignore),
        Err(_) => value::choice(text, FABRIC_POLICIES),
    })?;
    Ok(ProbeFactory::cloning(Gpu {
        is_from_slurm: false,
        demands: cards.into_iter().chain(instances(settings)?).collect(),
        fabric,
        needs_uvm: settings.get("uvm", value::boolean)?.unwrap_or(false),
    }))
}

/// Reads `mig`: a count, `true` for one, or items such as `3g.20gb:4`.
fn instances(settings: &Settings) -> Result<Vec<(Unit, u64)>, ConfigError> {
    let Some((items, setting)) = settings.list("mig").zip(settings.find("mig")) else {
        return Ok(Vec::new());
    };
    let demand = |item: &str| {
        if let Ok(count) = value::count(item).or_else(|_| value::boolean(item).map(usize::from)) {
            return Some((Unit::Instance(None), count as u64));
        }
        let (kind, count) = item.split_once(':').unwrap_or((item, "1"));
        let profile = judge::mig_profile(&kind.to_ascii_lowercase())?.to_owned();
        Some((Unit::Instance(Some(profile)), value::count(count).ok()? as u64))
    };
    let demands: Option<Vec<_>> = items.iter().map(|item| demand(item)).collect();
    let mut demands = demands.filter(|demands| !demands.is_empty()).ok_or_else(|| {
        setting.error("expected a count, or profiles with counts such as \"3g.20gb:4,1g.5gb:2\"")
    })?;
    demands.retain(|(_, count)| *count > 0);
    Ok(demands)
}

/// What follows `/dev/nvidia` in a path, however that is spelt.
pub(super) fn nvidia_name(path: &str) -> Option<&str> {
    Path::new(path).strip_prefix("/dev").ok()?.to_str()?.strip_prefix("nvidia")
}

/// Makes the driver create its device files, which it does only when first used.
pub(super) fn wake_driver(context: &mut ProbeContext<'_>) {
    // Whether it worked shows in the files.
    let _ = context.run_in_worker(&AskNvml { fabric: FabricPolicy::Ignore });
}

impl Probe for Gpu {
    fn retry(&self) -> Retry {
        Retry::Poll(CONF_POLL_INTERVAL)
    }

    fn default_timeout(&self) -> Option<Duration> {
        Some(PROBE_TIMEOUT)
    }

    fn needs_slurm_files(&self) -> bool {
        self.demands.is_empty()
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::default()
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let fabric = self.fabric.unwrap_or(FabricPolicy::Auto);
        let ask = |context: &mut ProbeContext<'_>| {
            let began = Instant::now();
            (context.run_in_worker(&AskNvml { fabric }), began.elapsed())
        };
        // Where the driver is asked in any case it comes first, so that files which are fetched
        // meanwhile count.
        let asked = (!self.demands.is_empty()).then(|| ask(context));
        let (expected, is_detected) = match self.expectations(context) {
            Ok(found) => found,
            Err(verdict) => return verdict,
        };
        let (answer, took) = asked.unwrap_or_else(|| ask(context));
        let mut has_new_device = false;
        let verdict = match answer {
            Ok(mut inventory) => {
                let has_mig = inventory.gpus.iter().flatten().any(|gpu| gpu.instances.is_some());
                let version = if has_mig
                    && is_detected
                    && let Some(version) = context.slurm_version()
                {
                    Some(version)
                } else {
                    None
                };
                // A library that could not start may stay mapped, though a new one is installed.
                if inventory.gpus.is_err() {
                    context.worker.restart();
                }
                let files =
                    inventory.gpus.iter().flatten().filter_map(|gpu| gpu.device_file.as_deref());
                has_new_device = files
                    .chain(["/dev/nvidia-caps"])
                    .any(|file| context.slurmd.began_before(file.as_ref()));
                let stated = (!self.demands.is_empty()).then(|| self.stated(self.demands.clone()));
                let stated = stated.map(|own| judge::judge(&own, &inventory));
                version.into_iter().for_each(|own| judge::spell_as(own, &mut inventory));
                let slurms = expected.map(|own| {
                    judge::judge(&Expectation { needs_uvm: self.needs_uvm, ..own }, &inventory)
                });
                let verdicts = stated.into_iter().chain(slurms);
                verdicts.min_by_key(|own| own.state.passes()).expect("something is expected")
            }
            Err(no_answer) => Verdict::waiting(format!("NVML {no_answer}; see dmesg for an Xid")),
        };
        let gres_changed = is_detected && (has_new_device || !verdict.state.passes());
        // The driver is left alone for at least half of the time, for whoever is setting it up.
        let retry_delay =
            if verdict.state == State::Ready { DELAY_WHILE_READY } else { DELAY_WHILE_WAITING };
        Verdict { retry_delay: retry_delay.max(took), gres_changed, ..verdict }
            .based_on_slurm_files()
    }
}

impl Gpu {
    fn stated(&self, demands: Vec<(Unit, u64)>) -> Expectation {
        Expectation { demands, needs_uvm: self.needs_uvm, ..Expectation::default() }
    }

    /// What to expect besides `demands`, and whether slurmd itself asks the driver for its GPUs.
    fn expectations(
        &self,
        context: &mut ProbeContext<'_>,
    ) -> Result<(Option<Expectation>, bool), Verdict> {
        let has_demands = !self.demands.is_empty();
        // A count of its own does not wait for the controller, whose outage would then look like a
        // fault of this node. The gate looks again once the controller check has fetched the files.
        let cached = if has_demands {
            let Some(cached) = context.read_without_fetch() else {
                return Ok((None, false));
            };
            Ok(cached)
        } else {
            context.read_slurm_files()
        };
        let gpus = match cached.and_then(|cached| self.slurms_gpus(&cached, context)) {
            Ok(gpus) => gpus,
            Err(NoConf::NoFiles(why)) if self.is_from_slurm => return Err(unchecked(&why)),
            Err(NoConf::NoFiles(_)) => Err("there are no files of Slurm's"),
            Err(NoConf::Fault(_)) if has_demands => return Ok((None, false)),
            Err(NoConf::Fault(Fault { message, .. })) => {
                return Err(Verdict::waiting(format!(
                    "how many GPUs to expect is not known: {message}"
                )));
            }
        };
        let is_detected = gpus.iter().any(|(gpus, _)| gpus.detection != AutoDetect::Off);
        let from_slurm = gpus.and_then(|(gpus, used)| match used {
            Some(used) => Expectation::of_listing(&gpus, &used),
            None => Expectation::from_slurm(&gpus),
        });
        let expected = match from_slurm {
            Ok(expected) if self.is_from_slurm || has_demands => Some(expected),
            Err(why) if self.is_from_slurm => return Err(Verdict::skipped(why)),
            Err(_) if has_demands => None,
            Ok(expected) => Some(Expectation { evidence: Evidence::Stated, ..expected }),
            Err(_) => Some(self.stated(vec![(Unit::Card, 1)])),
        };
        Ok((expected, is_detected))
    }

    /// What Slurm's files say, or why they say nothing.
    fn slurms_gpus(
        &self,
        cached: &CachedConf,
        context: &ProbeContext<'_>,
    ) -> Result<Result<SlurmsGpus, &'static str>, NoConf> {
        let gres = match &cached.parsed.node {
            Ok(Some((_, gres))) => gres,
            Ok(None) => return Ok(Err("the controller chooses this node's record")),
            Err(own)
                if context
                    .unless_slurmd_accepts(own, cached, self.is_from_slurm)
                    .state
                    .passes() =>
            {
                return Ok(Err("nodegate cannot read this node's record"));
            }
            Err(own) => return Err(NoConf::Fault(own.clone())),
        };
        let gpus = gres.gpus.clone();
        let wanted = gpus.total_wanted();
        if wanted == 0 || (gpus.detection == AutoDetect::Off && gres.fault.is_none()) {
            return Ok(Ok((gpus, None)));
        }
        let used = match context.ask_slurmd(cached).map_err(NoConf::Fault)?.as_deref() {
            Some(Printed::Listed(listing)) => Some(listing.gpus()),
            _ => None,
        };
        // With too few, the gres check holds, and our own count gives the better message.
        Ok(Ok((gpus, used.filter(|used| used.len() as u64 >= wanted))))
    }
}

/// With the files of each GPU that slurmd would register, if it was asked and has them all.
type SlurmsGpus = (Gpus, Option<Vec<Vec<String>>>);
