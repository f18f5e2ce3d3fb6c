//! The power brake, with which a power supply slows GPUs to half their speed or less. A sound one does
//! that briefly under a peak load, so it is a fault only once it has lasted. Pure.

use std::time::Duration;

use crate::look::{Baseline, Basis, CheckId, Need, Occasion};
use crate::probe::Verdict;
use crate::probe::kinds::gpu::KIND;
use crate::probe::kinds::gpu::vendor::{self, Gpu};

/// The cards whose brake has lasted. After a reboot, they pass only with it off.
pub(crate) const SUBJECT: &str = "brake-off";
const LEAST: Duration = Duration::from_secs(5);
const MOST: Duration = Duration::from_secs(60);

fn lasting_id() -> CheckId {
    CheckId::new(KIND.name, SUBJECT)
}

/// For each card whose brake is on: its address, and the uptime in ms since which it has been.
fn since_id() -> CheckId {
    CheckId::new("braked", "gpus")
}

/// How long a brake must be on. That is three routine looks of a watch, so that two brief brakes
/// are not taken for a long one. No look for a boot finds that one has lasted.
pub(crate) fn patience(
    occasion: Occasion,
    is_for_job: bool,
    interval: Duration,
) -> Option<Duration> {
    let routine = interval.saturating_mul(2).clamp(LEAST, MOST);
    (occasion == Occasion::Service).then_some(if is_for_job { MOST } else { routine })
}

/// What one look has found.
#[derive(Default)]
pub(crate) struct Brakes {
    has_brief: bool,
    lasting: Vec<String>,
    since: Vec<String>,
}

impl Brakes {
    /// Makes each brake that has lasted a fault of its card.
    pub(crate) fn weigh(
        gpus: &mut [Gpu],
        known: &Baseline,
        now: Duration,
        patience: Option<Duration>,
    ) -> Self {
        let parts = |id| known.get(&id).into_iter().flatten();
        let mut found = Self::default();
        for gpu in gpus.iter_mut().filter(|gpu| gpu.is_braked && !gpu.is_spare) {
            let card = gpu.key();
            let began = parts(since_id())
                .find_map(|part| part.strip_prefix(&card)?.strip_prefix(' ')?.parse().ok())
                .map(Duration::from_millis)
                .or(patience.map(|_| now));
            // A node without a disk learns from its reason only that there was such a card.
            let has_lasted = parts(lasting_id()).any(|part| *part == card || part.is_empty())
                || began.zip(patience).is_some_and(|(at, least)| now.saturating_sub(at) >= least);
            found.since.extend(began.map(|at| format!("{card} {}", at.as_millis())));
            if has_lasted {
                let fault = "the power brake keeps slowing it down";
                gpu.add_fault(vendor::needs_repair(fault, "check the power supplies"));
                found.lasting.push(card);
            } else {
                found.has_brief = true;
            }
        }
        found
    }

    /// Adds what the next look must know.
    pub(crate) fn note(mut self, mut verdict: Verdict, gpus: &[Gpu], known: &Baseline) -> Verdict {
        if !verdict.state.passes() {
            if !self.lasting.is_empty() {
                verdict.need = Some(Need::Expected(lasting_id(), 1));
            }
            // A card that does not answer has not shown that its brake is off.
            let is_unseen = |card: &&String| gpus.iter().all(|gpu| gpu.key() != **card);
            let unseen = known.get(&lasting_id()).into_iter().flatten().filter(is_unseen);
            self.lasting.extend(unseen.cloned());
        } else if self.has_brief {
            // It may be the one for which the node is out, or was released.
            verdict.basis = Basis::Unverified;
        }
        for (id, parts) in [(lasting_id(), self.lasting), (since_id(), self.since)] {
            if !parts.is_empty() || known.contains_key(&id) {
                verdict.worked.insert(id, parts);
            }
        }
        verdict
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::{Cure, State};

    const WATCH: Option<Duration> = Some(MOST);

    /// A look at one card, from which `known` learns.
    fn look(known: &mut Baseline, gpu: Gpu, second: u64, patience: Option<Duration>) -> Verdict {
        let mut gpus = [gpu];
        let brakes = Brakes::weigh(&mut gpus, known, Duration::from_secs(second), patience);
        let verdict = gpus[0].fault.clone().map_or(Verdict::ready(""), Verdict::from);
        let verdict = brakes.note(verdict, &gpus, known);
        known.extend(verdict.worked.clone());
        verdict
    }

    fn card(is_braked: bool) -> Gpu {
        Gpu { address: Some("a".into()), is_braked, ..Gpu::default() }
    }

    #[test]
    fn a_brake_fails_once_it_has_been_on_at_each_look_for_long_enough() {
        let known = &mut Baseline::new();
        for (second, is_braked) in [(0, true), (59, true), (60, false), (90, true), (149, true)] {
            let verdict = look(known, card(is_braked), second, WATCH);
            let is_unverified = verdict.basis == Basis::Unverified;
            assert_eq!((verdict.state, is_unverified), (State::Ready, is_braked), "{second}");
        }
        let verdict = look(known, card(true), 150, WATCH);
        assert_eq!((verdict.state, verdict.cure), (State::Failed, Some(Cure::Repair)));
        assert_eq!(look(known, card(false), 151, WATCH).state, State::Ready);
        assert_eq!(look(known, card(true), 152, WATCH).state, State::Ready);
    }

    #[test]
    fn a_boot_fails_only_for_a_brake_that_had_lasted_before() {
        let known = &mut Baseline::new();
        assert_eq!(look(known, card(true), 0, None).state, State::Ready);
        assert_eq!(look(known, card(true), 999, None).state, State::Ready);
        assert_eq!(*known, Baseline::new());
        for part in ["a", ""] {
            let known = &mut Baseline::from([(lasting_id(), vec![part.to_owned()])]);
            let silent = Gpu { fault: Some(vendor::needs_reboot("lost")), ..Gpu::default() };
            look(known, silent, 0, None);
            assert_eq!(look(known, card(true), 1, None).state, State::Failed);
            look(known, card(false), 2, None);
            assert_eq!(look(known, card(true), 3, None).state, State::Ready);
        }
    }

    #[test]
    fn a_spare_card_counts_for_nothing() {
        let known = &mut Baseline::new();
        for second in [0, 999] {
            let verdict = look(known, Gpu { is_spare: true, ..card(true) }, second, WATCH);
            assert_eq!((verdict.state, verdict.basis), (State::Ready, Basis::Seen));
        }
    }

    #[test]
    fn a_watch_that_looks_often_waits_less() {
        let wait = |is_for_job, interval| {
            patience(Occasion::Service, is_for_job, Duration::from_secs(interval))
                .unwrap()
                .as_secs()
        };
        assert_eq!([1, 10, 30, 3600].map(|interval| wait(false, interval)), [5, 20, 60, 60]);
        assert_eq!(wait(true, 1), 60);
        assert_eq!(patience(Occasion::Boot, false, LEAST), None);
    }
}
