//! `gpu`: enough GPUs answer and are healthy. Each vendor has a folder, listed in `vendor.rs`.

mod amd;
mod baseline;
mod describe;
mod detected;
mod expectation;
pub(super) mod in_use;
mod intel;
mod judge;
mod leftovers;
mod neuron;
pub(super) mod nvidia;
mod vendor;

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use expectation::{Evidence, Expectation, SlurmsGpus, Unit};
use leftovers::Leftovers;
use nvidia::brake::{self, Brakes};
use nvidia::{fabric_manager, mig, nvlinks};
use vendor::{FabricPolicy, Inventory, ListGpus, VENDORS, Vendor};

use crate::look::Need;
use crate::probe::slurm_files::unchecked;
use crate::probe::{
    Automatic, Built, CONF_POLL_INTERVAL, Kind, NeededToStart, Probe, ProbeContext, ProbeFactory,
    Retry, Triggers, Verdict, Watched, pcie,
};
use crate::report::{Fault, State};
use crate::settings::{Settings, value};
use crate::slurm::{AutoDetect, CachedConf, NoConf, Printed, Slurmd};
use crate::sys::{self, pci};
use crate::worker::Handler;

pub(super) const KIND: Kind = Kind {
    keys: &["vendor", "count", "min_pcie_width", "fabric", "mig", "uvm"],
    subject_keys: &["vendor"],
    automatic: &[
        Automatic::FromSlurm(|| {
            let fabric = Some(FabricPolicy::ReportedOnly);
            Box::new(Gpu { is_from_slurm: true, fabric, ..Gpu::default() })
        }),
        Automatic::Guessed(fabric_manager::guess),
        Automatic::Guessed(detected::guess),
    ],
    tasks: &[Handler::of::<ListGpus>(), Handler::of::<fabric_manager::AskFabricManager>()],
    describe: Some(describe::describe),
    needed_to_start: NeededToStart::IfSlurmCountsGpus,
    runs_before_gres: true,
    watched: Watched::Seldom,
    is_remembered: |subject| {
        [fabric_manager::SUBJECT, detected::SUBJECT, brake::SUBJECT, nvlinks::SUBJECT]
            .contains(&subject)
    },
    is_hardware: |subject| subject != fabric_manager::SUBJECT,
    ..Kind::new("gpu", build)
};

/// Without persistence mode, each start of NVML takes seconds for each GPU.
const PROBE_TIMEOUT: Duration = Duration::from_secs(60);
const DELAY_WHILE_WAITING: Duration = Duration::from_millis(500);
pub(super) const DELAY_WHILE_READY: Duration = Duration::from_secs(5);

const NO_FILES: &str = "there are no files of Slurm's";
const NO_RECORD: &str = "nodegate cannot read this node's record";

const FABRIC_POLICIES: &[(&str, FabricPolicy)] = &[
    ("auto", FabricPolicy::Auto),
    ("required", FabricPolicy::Required),
    ("ignore", FabricPolicy::Ignore),
];

#[derive(Clone, Default)]
struct Gpu {
    is_from_slurm: bool,
    vendor: Option<&'static Vendor>,
    /// From `count` and `mig`. They add to what Slurm's files ask for.
    demands: Vec<(Unit, u64)>,
    min_pcie_width: Option<u8>,
    fabric: Option<FabricPolicy>,
    needs_uvm: bool,
    /// How many cards slurmd has added to its own record in this boot.
    detected: usize,
}

/// What one look is to find.
struct Plan {
    /// For each vendor that is to be asked, all that is asked of it.
    vendors: Vec<(&'static Vendor, Vec<Expectation>)>,
    /// Whether slurmd itself asks the driver for its GPUs.
    is_detected: bool,
    has_files: bool,
}

pub(super) fn has_card() -> bool {
    let functions = pci::functions(pci::SYSFS.as_ref());
    VENDORS.iter().any(|vendor| functions.iter().any(vendor.is_card))
}

fn build(settings: &Settings) -> Built {
    let vendor = settings
        .get("vendor", |text| value::choice(text, &VENDORS.map(|vendor| (vendor.name, vendor))))?;
    let nvidias = ["mig", "uvm", "fabric"].into_iter().find_map(|key| settings.find(key));
    if let Some((vendor, setting)) =
        vendor.filter(|vendor| vendor.name != nvidia::VENDOR.name).zip(nvidias)
    {
        return Err(
            setting.error(format!("is only for NVIDIA's GPUs, and vendor is {}", vendor.name))
        );
    }
    let cards = settings.get("count", value::count)?.map(|count| (Unit::Card, count as u64));
    let fabric = settings.get("fabric", |text| match value::boolean(text) {
        Ok(true) => Ok(FabricPolicy::Required),
        Ok(false) => Ok(FabricPolicy::Ignore),
        Err(_) => value::choice(text, FABRIC_POLICIES),
    })?;
    Ok(ProbeFactory::cloning(Gpu {
        is_from_slurm: false,
        vendor,
        demands: cards.into_iter().chain(mig::demands(settings)?).collect(),
        min_pcie_width: settings.get("min_pcie_width", pcie::parse_width)?,
        fabric,
        needs_uvm: settings.get("uvm", value::boolean)?.unwrap_or(false),
        detected: 0,
    }))
}

impl Probe for Gpu {
    fn retry(&self) -> Retry {
        Retry::Poll(CONF_POLL_INTERVAL)
    }

    fn default_timeout(&self) -> Option<Duration> {
        Some(PROBE_TIMEOUT)
    }

    fn refines(&self, subject: &str) -> bool {
        match subject {
            fabric_manager::SUBJECT => {
                matches!(self.fabric, Some(FabricPolicy::Required | FabricPolicy::Ignore))
            }
            detected::SUBJECT => !self.demands.is_empty(),
            _ => true,
        }
    }

    fn is_for_part_of(&self, subject: &str) -> bool {
        subject.is_empty() && self.vendor.is_some()
    }

    fn needs_slurm_files(&self) -> bool {
        self.demands.is_empty()
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::default()
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        let mut leftovers = Leftovers::of(context);
        let verdict = self.judge_cards(&mut leftovers, context);
        leftovers.weigh(Verdict { need: verdict.need.clone().or(Some(Need::Stated)), ..verdict })
    }
}

impl Gpu {
    fn judge_cards(&self, leftovers: &mut Leftovers, context: &mut ProbeContext<'_>) -> Verdict {
        if let Some(verdict) = self.compare_with_baseline(leftovers, context) {
            return verdict;
        }
        match self.look(leftovers, context) {
            // Files that were fetched while the driver was asked must count.
            (_, false) if context.read_without_fetch().is_some() => self.look(leftovers, context).0,
            (verdict, _) => verdict,
        }
    }

    /// Also says whether it had Slurm's files, or can do without.
    fn look(&self, leftovers: &mut Leftovers, context: &mut ProbeContext<'_>) -> (Verdict, bool) {
        match self.plan(context) {
            Ok(plan) => (self.ask_vendors(&plan, leftovers, context), plan.has_files),
            Err(verdict) => (*verdict, true),
        }
    }

    fn ask_vendors(
        &self,
        plan: &Plan,
        leftovers: &mut Leftovers,
        context: &mut ProbeContext<'_>,
    ) -> Verdict {
        let &Plan { ref vendors, is_detected, .. } = plan;
        let began = Instant::now();
        let verdicts = vendors.iter().map(|(vendor, expected)| {
            let task = ListGpus::of(vendor, self.fabric.unwrap_or(FabricPolicy::Auto));
            let answer = context.run_in_worker(&task.asking_about(leftovers.freed.clone()));
            match answer.inspect(|inventory| leftovers.note(vendor, inventory)) {
                Ok(inventory) => self.judge(vendor, expected, inventory, is_detected, context),
                Err(no_answer) => {
                    Verdict::waiting(format!("{} {no_answer}; see dmesg", vendor.source))
                }
            }
        });
        let verdict = verdicts.reduce(Verdict::and).expect("a plan has a vendor");
        let needs_restart = is_detected && (verdict.needs_restart || !verdict.state.passes());
        // The driver is left alone for at least half of the time, for whoever is setting it up.
        let delay =
            if verdict.state == State::Ready { DELAY_WHILE_READY } else { DELAY_WHILE_WAITING };
        let verdict = Verdict { retry_delay: delay.max(began.elapsed()), needs_restart, ..verdict };
        verdict.based_on_slurm_files()
    }

    /// Of `expected`, only the last can be from Slurm's files.
    fn judge(
        &self,
        vendor: &Vendor,
        expected: &[Expectation],
        mut inventory: Inventory,
        is_detected: bool,
        context: &mut ProbeContext<'_>,
    ) -> Verdict {
        let has_mig = inventory.gpus.iter().flatten().any(|gpu| gpu.instances.is_some());
        let version = (has_mig && is_detected).then(|| context.slurm_version()).flatten();
        // A library that could not start may stay mapped, though a new one is installed.
        if inventory.gpus.is_err() {
            context.worker.restart();
        }
        let files = inventory.gpus.iter().flatten().filter_map(|gpu| gpu.device_file.as_deref());
        let needs_restart = files
            .chain(["/dev/nvidia-caps"])
            .any(|file| context.slurmd.began_before(file.as_ref()));
        judge::weigh_links(&mut inventory, self.min_pcie_width);
        let count = self.demands.iter().find(|(unit, _)| *unit == Unit::Card);
        let count = count.filter(|_| self.may_demand_of(vendor)).map_or(0, |(_, count)| *count);
        let gpus = inventory.gpus.as_deref_mut().unwrap_or_default();
        in_use::mark_spares(gpus, vendor, expected, count, context.baseline);
        let patience = brake::patience(context.occasion, context.is_for_job, context.max_age);
        let brakes = Brakes::weigh(gpus, context.baseline, sys::uptime(), patience);
        let verdicts = expected.iter().map(|expectation| {
            // A `mig` key may use either spelling of a profile, and Slurm knows only one.
            if expectation.demands != self.demands {
                version.into_iter().for_each(|version| mig::spell_as(version, &mut inventory));
            }
            let needs_uvm = self.needs_uvm && vendor.name == nvidia::VENDOR.name;
            judge::judge(vendor, &Expectation { needs_uvm, ..expectation.clone() }, &inventory)
        });
        let worst = verdicts.min_by_key(|verdict| (verdict.state.passes(), Reverse(verdict.cure)));
        let had = baseline::cards(vendor, context).max(self.detected);
        let worst = baseline::weigh_loss(worst.expect("something is expected"), had, &inventory);
        let verdict =
            in_use::noting_addresses(worst, vendor, expected, &inventory, context.baseline);
        let verdict =
            baseline::noting_cards(Verdict { needs_restart, ..verdict }, vendor, &inventory);
        match &inventory.gpus {
            Ok(gpus) if vendor.name == nvidia::VENDOR.name => {
                let has_switches = inventory.nvidia.has_switches;
                let verdict = nvlinks::weigh(verdict, gpus, has_switches, context.baseline);
                brakes.note(verdict, gpus, context.baseline)
            }
            _ => verdict,
        }
    }

    /// Whether the table's own keys may be about this vendor.
    fn may_demand_of(&self, vendor: &Vendor) -> bool {
        self.vendor.is_none_or(|stated| stated.name == vendor.name)
    }

    /// The stated one comes first. What Slurm's files ask of the others still counts.
    fn vendors(&self) -> Vec<&'static Vendor> {
        let mut vendors = VENDORS.to_vec();
        vendors.sort_by_key(|vendor| !self.may_demand_of(vendor));
        vendors
    }

    fn plan(&self, context: &mut ProbeContext<'_>) -> Result<Plan, Box<Verdict>> {
        let (mut slurms, has_files) = self.read_slurms(context)?;
        let is_detected = slurms.iter().any(|slurms| slurms.gpus.detection != AutoDetect::Off);
        let candidates = self.vendor.as_ref().map_or(&VENDORS[..], std::slice::from_ref);
        let functions = std::cell::LazyCell::new(|| pci::functions(pci::SYSFS.as_ref()));
        let (mut vendors, mut doubted, mut why) = (Vec::new(), None, None);
        for vendor in self.vendors() {
            let is_stated = self.vendor.is_some_and(|stated| stated.name == vendor.name);
            slurms.iter_mut().for_each(|slurms| slurms.is_vendor_stated = is_stated);
            match slurms.as_ref().map_err(|why| *why).and_then(vendor.expect) {
                Ok(expectation)
                    if expectation.evidence != Evidence::None
                        || functions.iter().any(vendor.is_card) =>
                {
                    vendors.push((vendor, vec![expectation]));
                }
                Ok(expectation) => doubted = doubted.or(Some((vendor, expectation))),
                Err(reason) => why = why.or(Some(reason)),
            }
        }
        if self.is_from_slurm && vendors.is_empty() {
            return Err(Box::new(match (doubted, why.unwrap_or_default()) {
                (Some(_), _) => Verdict::skipped("no GPU that nodegate knows is on PCI"),
                (None, why @ (NO_FILES | NO_RECORD)) => Verdict::skipped(why),
                (None, why) => in_use::noting_none(baseline::noting_none(Verdict::not_asked(why))),
            }));
        }
        if vendors.first().is_none_or(|(first, _)| !self.may_demand_of(first)) {
            // The files that would name the vendor are still to be fetched.
            let is_early = !has_files && context.slurmd.may_fetch();
            let on_pci =
                candidates.iter().find(|vendor| is_early && functions.iter().any(vendor.is_card));
            let vendor = *on_pci.unwrap_or(&candidates[0]);
            let doubted =
                doubted.filter(|(other, _)| other.name == vendor.name && self.demands.is_empty());
            vendors
                .insert(0, (vendor, Vec::from_iter(doubted.map(|(_, expectation)| expectation))));
        }
        if !self.is_from_slurm {
            let expected = &mut vendors[0].1;
            let stated = |demands| Expectation { demands, ..Expectation::default() };
            match (&mut expected[..], self.demands.is_empty()) {
                (_, false) => expected.insert(0, stated(self.demands.clone())),
                ([expectation], true) => expectation.evidence = Evidence::Stated,
                (_, true) => expected.push(stated(vec![(Unit::Card, 1)])),
            }
        }
        Ok(Plan { vendors, is_detected, has_files })
    }

    /// What Slurm's files say or why they say nothing, and whether a later look could not do better.
    fn read_slurms(
        &self,
        context: &mut ProbeContext<'_>,
    ) -> Result<(Result<SlurmsGpus, &'static str>, bool), Box<Verdict>> {
        let has_demands = !self.demands.is_empty();
        // A count of its own does not wait for the controller, whose outage would then look like a
        // fault of this node. The gate looks again once the controller check has fetched the files.
        let cached = match has_demands.then(|| context.read_without_fetch()) {
            Some(Some(cached)) => Ok(cached),
            Some(None) => return Ok((Err(NO_FILES), false)),
            None => context.read_slurm_files(),
        };
        match cached.and_then(|cached| self.slurms_gpus(&cached, context)) {
            Ok(gpus) => Ok((gpus, true)),
            Err(NoConf::NoFiles(why)) if self.is_from_slurm => Err(unchecked(&why).into()),
            Err(NoConf::Fault(Fault { message, .. })) if !has_demands => {
                Err(Verdict::waiting(format!("how many GPUs to expect is not known: {message}"))
                    .into())
            }
            Err(_) => Ok((Err(NO_FILES), true)),
        }
    }

    fn slurms_gpus(
        &self,
        cached: &CachedConf,
        context: &ProbeContext<'_>,
    ) -> Result<Result<SlurmsGpus, &'static str>, NoConf> {
        let gres = match &cached.parsed.node {
            Ok(Some((_, gres))) => gres,
            Ok(None) => return Ok(Err("the controller chooses this node's record")),
            Err(fault)
                if context
                    .unless_slurmd_accepts(fault, cached, self.is_from_slurm)
                    .state
                    .passes() =>
            {
                return Ok(Err(NO_RECORD));
            }
            Err(fault) => return Err(NoConf::Fault(fault.clone())),
        };
        let gpus = gres.gpus.clone();
        let wanted = gpus.total_wanted();
        if wanted == 0 {
            return Ok(Err("slurm.conf gives this node no GPU"));
        }
        let is_plain = gpus.detection == AutoDetect::Off && gres.fault.is_none();
        let printed =
            if is_plain { None } else { context.ask_slurmd(cached).map_err(NoConf::Fault)? };
        let used = match printed.as_deref() {
            Some(Printed::Listed(listing)) => Some(listing.gpus()),
            _ => None,
        };
        // With too few, the gres check holds, and our own count gives the better message.
        let used = used.filter(|used| used.len() as u64 >= wanted);
        Ok(Ok(SlurmsGpus { gpus, used, is_vendor_stated: false }))
    }
}

#[cfg(any(test, fuzzing))]
pub(super) fn fuzz(text: &str) {
    amd::fuzz(text);
    fabric_manager::fuzz(text);
    leftovers::fuzz(text);
    neuron::fuzz(text);
}
