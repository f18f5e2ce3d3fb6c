//! Stands in for the gate: checks that answer from the world's list of faults, at once unless they
//! are [paced](super::paced).

use std::time::Duration;

use super::kernel::KERNEL;
use super::paced::{PacedCheck, Sighting};
use super::world::World;
use crate::config::Config;
use crate::gate::Pace;
use crate::look::{self, Baseline, Basis, CheckId, Look, Need, Occasion, Signs};
use crate::report::{CheckReport, CheckSource, Cure, History, Report, State};

/// A check that may not pass: its kind, and where it comes from.
pub(super) type Fault = (&'static str, CheckSource);
pub(super) const RAIL: Fault = ("rdma", CheckSource::Config);
pub(super) const MOUNT: Fault = ("mount", CheckSource::Config);
/// The only one that is `failed`.
pub(super) const BROKEN: Fault = ("command", CheckSource::Config);
/// It has `watch = false`.
pub(super) const MARKER: Fault = ("file", CheckSource::Config);
pub(super) const CUSTOM: Fault = ("custom", CheckSource::Config);
pub(super) const GRES: Fault = ("gres", CheckSource::Slurm);
pub(super) const MUNGE: Fault = ("munge", CheckSource::Slurm);
/// It has not answered yet.
pub(super) const SLOW: Fault = ("gpu", CheckSource::Slurm);
pub(super) const GUESS: Fault = ("network", CheckSource::Guess);
/// It has `only_idle`.
pub(super) const BURN: Fault = ("burn", CheckSource::Config);

/// The checks that go on after the boot.
pub(super) const WATCHED: [Fault; 4] = [RAIL, MOUNT, BROKEN, GUESS];

pub(super) const TABLES: [(Fault, &str); 4] = [
    (RAIL, "[rdma]"),
    (MOUNT, "[mount]\npath = '/a'"),
    (BROKEN, "[command]\nrun = ['a']"),
    (MARKER, "[file]\npath = '/a'\nwatch = false"),
];

pub(super) fn id((kind, source): Fault) -> CheckId {
    CheckId::new(kind, &source.to_string())
}

/// One process's checks.
pub(super) struct Session {
    pub(super) planned: Vec<Fault>,
    pub(super) excused: Vec<CheckId>,
    pub(super) baseline: Baseline,
    pub(super) began: u64,
    pub(super) paced: Option<(Pace, Vec<PacedCheck>)>,
    /// The last report, for the checks that cannot run.
    last: Vec<CheckReport>,
    warnings: Vec<String>,
}

impl Session {
    pub(super) fn new(
        config: &Config,
        occasion: Occasion,
        unmet: &[CheckId],
        baseline: &Baseline,
        world: &World,
    ) -> Self {
        let is_configured =
            |(kind, _): &Fault| config.checks.iter().any(|check| check.kind.name == *kind);
        let mut planned: Vec<_> =
            [RAIL, MOUNT, BROKEN, CUSTOM].into_iter().filter(is_configured).collect();
        planned.push(GUESS);
        planned.extend(world.kernel.as_ref().map(|_| KERNEL));
        planned.extend(world.jobs.burn_interval.map(|_| BURN));

        let for_boot = [MARKER].into_iter().filter(is_configured).chain([MUNGE, GRES, SLOW]);
        planned.extend(
            for_boot.filter(|fault| occasion == Occasion::Boot || unmet.contains(&id(*fault))),
        );
        Self {
            planned,
            excused: Vec::new(),
            baseline: baseline.clone(),
            began: world.now,
            paced: None,
            last: Vec::new(),
            warnings: config.warnings(),
        }
    }

    /// A guess that has not worked is required only while `waits_for_guess`.
    pub(super) fn report(
        &mut self,
        world: &mut World,
        outage: Option<Fault>,
        waits_for_guess: bool,
    ) -> Report {
        let (mut checks, mut looks, mut worked) = (Vec::new(), Vec::new(), Baseline::new());
        for fault @ (kind, source) in outage.into_iter().chain(self.planned.iter().copied()) {
            let paced = self.paced.iter().flat_map(|(_, all)| all).find(|own| own.fault == fault);
            let seen = paced.map_or(Some(Sighting::of(fault, world)), |own| own.last);
            let event = world.kernel_event(&self.baseline).filter(|_| fault == KERNEL);
            let fails =
                seen.is_none_or(|seen| seen.fails) || outage == Some(fault) || event.is_some();
            let has_worked = !fails || look::has_worked(&self.baseline, &id(fault));
            let is_expected = waits_for_guess || has_worked;
            let mut check = CheckReport {
                name: kind.to_owned(),
                kind: kind.to_owned(),
                state: match fails {
                    true if [BROKEN, KERNEL].contains(&fault) => State::Failed,
                    true => State::Waiting,
                    false => State::Ready,
                },
                message: if fails { world.message } else { "up" }.to_owned(),
                cure: match fault {
                    KERNEL if fails => Some(Cure::Reboot),
                    BROKEN if fails => Some(Cure::Repair),
                    _ => None,
                },
                ready_after: None,
                required: (fault != GUESS || is_expected) && !self.excused.contains(&id(fault)),
                feature: None,
                source,
                warnings: Vec::new(),
                history: History {
                    first_run: (!fails || fault != SLOW).then_some(Duration::ZERO),
                    ..History::default()
                },
            };
            let is_unknown = seen.is_none_or(|seen| seen.is_unknown);
            if paced.is_none() && !is_unknown && outage != Some(fault) {
                world.jobs.note_look(fault, fails);
            }
            if is_unknown {
                let last = self.last.iter().find(|last| last.kind == kind && last.source == source);
                let required = check.required
                    && (fault != GUESS
                        || waits_for_guess
                        || look::has_worked(&self.baseline, &id(fault)));
                check = last.cloned().unwrap_or(CheckReport {
                    state: State::Waiting,
                    required,
                    ..check
                });
                check.required &= required;
                check.warnings =
                    Vec::from_iter(seen.map(|_| "nodegate cannot run this check now".to_owned()));
            } else if fails && check.required {
                world.note_seen(fault);
            } else if !fails && fault == GUESS {
                worked.insert(id(fault), vec![kind.to_owned()]);
            }
            let basis = if is_unknown { Basis::Unknown } else { Basis::Seen };
            looks.push(Look {
                working_parts: 0,
                id: id(fault),
                basis,
                need: if fault == GUESS && !has_worked { Need::Guessed } else { Need::Stated },
                definition: None,
                only_reports: false,
                is_settling: false,
                is_boot_only: !WATCHED.contains(&fault) && ![CUSTOM, BURN, KERNEL].contains(&fault),
                signs: Signs { events: Vec::from_iter(event), ..Signs::default() },
                at: seen.map(|seen| seen.at),
                began: seen.map(|seen| seen.began),
                is_running: paced.is_some_and(PacedCheck::is_running),
                job: world.jobs.rules(fault),
            });
            checks.push(check);
        }
        self.last.clone_from(&checks);
        let elapsed = Duration::from_secs(world.now - self.began);
        Report { looks, worked, ..Report::of(checks, self.warnings.clone(), elapsed) }
    }
}
