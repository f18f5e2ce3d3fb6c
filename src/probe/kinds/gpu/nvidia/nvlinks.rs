//! Each card is expected to have as many NVLinks up as it has had. Nothing else says how many that
//! should be: healthy cards leave some unused, or all. Pure.

use std::iter::repeat_n;

use serde::{Deserialize, Serialize};

use crate::look::{self, Baseline, Basis, CheckId, Need};
use crate::probe::Verdict;
use crate::probe::kinds::gpu::KIND;
use crate::probe::kinds::gpu::vendor::Gpu;
use crate::report::{Cure, State};
use crate::text;

/// It has a card's address once for each link, so that a reason can carry their number.
pub(crate) const SUBJECT: &str = "nvlinks";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum NvLinks {
    /// The card or its driver does not tell, or was not asked.
    #[default]
    Untold,
    /// The question went wrong.
    NoAnswer,
    Up(usize),
}

fn id() -> CheckId {
    CheckId::new(KIND.name, SUBJECT)
}

/// It has worked once all have been up in this boot.
fn trained_id() -> CheckId {
    CheckId::new("trained", SUBJECT)
}

/// For cards that are otherwise ready, since a faulty one takes its peers' links down.
pub(crate) fn weigh(
    verdict: Verdict,
    gpus: &[Gpu],
    has_switches: bool,
    known: &Baseline,
) -> Verdict {
    // MIG turns a card's links off, and so those of the cards that are wired straight to it. Which
    // those are is not known, so without NVSwitches one card with MIG stops the judging of all.
    let has_mig = |gpu: &Gpu| gpu.instances.is_some();
    if verdict.state != State::Ready || (!has_switches && gpus.iter().any(has_mig)) {
        return verdict;
    }
    let parts = known.get(&id()).map_or(&[][..], Vec::as_slice);
    let had = |card: &str| parts.iter().filter(|part| *part == card).count();
    let used = Vec::from_iter(gpus.iter().filter(|gpu| !gpu.is_spare && gpu.fault.is_none()));
    let up = |gpu: &Gpu| match gpu.nvlinks {
        NvLinks::Up(up) if !has_mig(gpu) => Some(up),
        _ => None,
    };
    let counted = Vec::from_iter(used.iter().filter_map(|gpu| Some((*gpu, up(gpu)?))));
    let is_whole = counted.len() == used.len();

    let mut lost = Vec::from_iter(counted.iter().filter_map(|(gpu, up)| {
        let had = had(&gpu.key());
        (*up < had).then(|| gpu.remark(&format!("{up} of {had} NVLinks are up")))
    }));
    // A node without a disk learns from its reason only how many there were.
    let (total, unnamed) = (counted.iter().map(|(_, up)| up).sum::<usize>(), had(""));
    if is_whole && total < unnamed {
        lost.push(format!("{total} of {unnamed} NVLinks are up"));
        lost.extend(fewer_than_like(&counted, has_switches));
    }
    if !lost.is_empty() {
        return lacking(verdict, &lost, parts.len(), look::has_worked(known, &trained_id()));
    }

    let mut verdict =
        fewer_than_like(&counted, has_switches).into_iter().fold(verdict, Verdict::with_concern);
    if !parts.is_empty() && used.iter().any(|gpu| gpu.nvlinks == NvLinks::NoAnswer) {
        verdict.basis = Basis::Unverified;
        return verdict.with_warning("NVML does not say whether all NVLinks are up");
    }
    if total == 0 && parts.is_empty() || counted.is_empty() {
        return verdict;
    }
    let links = |gpu: &&Gpu| repeat_n(gpu.key(), up(gpu).unwrap_or_else(|| had(&gpu.key())));
    let mut links = Vec::from_iter(used.iter().flat_map(links));
    links.sort();
    verdict.having_worked(id(), links).having_worked(trained_id(), vec![SUBJECT.to_owned()])
}

/// Never `failed`, and never to be rebooted before they have been up: they may still be training.
fn lacking(verdict: Verdict, lost: &[String], expected: usize, were_up: bool) -> Verdict {
    let advice = if were_up { "reboot the node" } else { "they may still be training" };
    Verdict {
        state: State::Waiting,
        message: text::one_line(&format!("{}; {advice}", text::abridged(lost, "; "))),
        cure: were_up.then_some(Cure::Reboot),
        ..verdict.needed_as(Need::Expected(id(), expected))
    }
}

/// A line for each card that has fewer links up than another of its model.
fn fewer_than_like(counted: &[(&Gpu, usize)], has_switches: bool) -> Vec<String> {
    let line = |&(gpu, up): &(&Gpu, usize)| {
        let like = counted.iter().filter(|(other, _)| other.name == gpu.name);
        let most = like.map(|(_, up)| *up).max()?;
        // Bridges join cards in slots by twos or fours, which may leave one over.
        let may_lack_bridge = up == 0 && !has_switches && !gpu.name.contains("SXM");
        let links = text::counted(up, "NVLink");
        (up < most && !may_lack_bridge)
            .then(|| gpu.remark(&format!("it has {links} up, and another of its model has {most}")))
    };
    counted.iter().filter_map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cards(up: &[usize]) -> Vec<Gpu> {
        let gpu =
            |(index, up): (u32, &usize)| Gpu { index, nvlinks: NvLinks::Up(*up), ..Gpu::default() };
        (0..).zip(up).map(gpu).collect()
    }

    fn look(known: &mut Baseline, gpus: &[Gpu], has_switches: bool) -> Verdict {
        let verdict = weigh(Verdict::ready(""), gpus, has_switches, known);
        known.extend(verdict.worked.clone());
        verdict
    }

    fn after(up: &[usize]) -> Baseline {
        let mut known = Baseline::new();
        look(&mut known, &cards(up), true);
        known
    }

    #[test]
    fn a_link_that_has_worked_is_expected_and_no_other() {
        assert_eq!(after(&[0, 0]), Baseline::new());
        let known = &mut after(&[0, 6]);
        assert_eq!(look(known, &cards(&[12, 12]), true).state, State::Ready);
        let verdict = look(known, &cards(&[10, 14]), true);
        assert_eq!(verdict.message, "GPU 0: 10 of 12 NVLinks are up; reboot the node");
        assert_eq!(
            (verdict.state, verdict.cure, verdict.need, verdict.worked),
            (State::Waiting, Some(Cure::Reboot), Some(Need::Expected(id(), 24)), Baseline::new())
        );
    }

    #[test]
    fn links_that_have_not_been_up_in_this_boot_are_only_waited_for() {
        let on_disk = after(&[12, 12]).remove(&id()).unwrap();
        for parts in [on_disk.clone(), vec![String::new(); 24]] {
            let known = &mut Baseline::from([(id(), parts)]);
            let verdict = look(known, &cards(&[11, 11]), true);
            assert_eq!((verdict.state, verdict.cure), (State::Waiting, None));
            assert_eq!(look(known, &cards(&[12, 12]), true).state, State::Ready);
            assert_eq!(known[&id()], on_disk);
        }
    }

    #[test]
    fn mig_excuses_its_card_and_without_switches_the_peers_too() {
        let known = &mut after(&[12, 12]);
        let mut gpus = cards(&[0, 8]);
        gpus[0].instances = Some(Vec::new());
        assert_eq!(look(known, &gpus, false), Verdict::ready(""));
        assert!(look(known, &gpus, true).message.starts_with("GPU 1: 8 of 12"));
        gpus[1].nvlinks = NvLinks::Up(12);
        assert_eq!(look(known, &gpus, true).warnings, [""; 0]);
        assert_eq!(*known, after(&[12, 12]));
    }

    #[test]
    fn a_card_that_is_spare_or_does_not_tell_fails_nothing() {
        let known = &mut after(&[12, 12]);
        let mut gpus = cards(&[12, 3]);
        for (nvlinks, basis) in
            [(NvLinks::Untold, Basis::Seen), (NvLinks::NoAnswer, Basis::Unverified)]
        {
            gpus[0].nvlinks = nvlinks;
            let verdict = look(known, &[gpus[0].clone(), cards(&[12, 12]).remove(1)], true);
            assert_eq!((verdict.state, verdict.basis), (State::Ready, basis));
            assert_eq!(*known, after(&[12, 12]));
        }
        (gpus[0].nvlinks, gpus[1].is_spare) = (NvLinks::Up(12), true);
        let verdict = look(known, &gpus, true);
        assert_eq!((verdict.state, verdict.warnings.len()), (State::Ready, 0));
        assert_eq!(*known, after(&[12]));
    }

    #[test]
    fn a_card_is_compared_with_its_own_model() {
        let concern = |gpus: &[Gpu], has_switches| {
            look(&mut Baseline::new(), gpus, has_switches).signs.concern
        };
        let mut gpus = cards(&[18, 16, 18, 18]);
        assert_eq!(
            concern(&gpus, false).unwrap(),
            "GPU 1: it has 16 NVLinks up, and another of its model has 18"
        );
        gpus[1].name = "other".into();
        assert_eq!(concern(&gpus, false), None);
        assert_eq!(concern(&cards(&[12, 12, 0]), false), None);
        assert!(concern(&cards(&[12, 12, 0]), true).is_some());
    }
}
