//! Decides which unmet needs hold the node, and which are warnings. Pure.

use std::collections::BTreeSet;

use super::files::Unmet;
use super::{Finding, baseline};
use crate::look::{self, Baseline, Occasion};
use crate::probe::Verdict;
use crate::slurm::{Loss, Need, Tried};
use crate::text;

/// `later_command` runs between this hold and slurmd, and may be what meets a need.
pub(super) fn judge(
    findings: &[Finding],
    later_command: Option<&str>,
    known: &Baseline,
    occasion: Occasion,
) -> Verdict {
    let (mut met, mut warnings) = (Vec::new(), Vec::new());
    let (mut sure, mut expected, mut guessed) = (Vec::new(), Vec::new(), Vec::new());
    let (mut needs_restart, mut lost) = (false, None);
    for (need @ Need { key, loss, .. }, found) in findings {
        match (found, consequence(*loss), later_command) {
            (Ok(()), ..) => met.push(key),
            (Err(Unmet::Missing(problem)), Some(consequence), None) => {
                // slurmd measures once, before it loads a plugin.
                needs_restart |= *loss == Loss::Registration;
                sure.push(format!("{key}: {problem}, so {consequence}"));
            }
            (Err(Unmet::Doubtful(problem)), _, None) if baseline::expects(known, need) => {
                lost.get_or_insert(baseline::id(key));
                expected.push(format!("{key}: {problem}, although it has worked on this node"));
            }
            (Err(Unmet::Doubtful(problem)), _, None) => {
                let hint = if key == baseline::ADDRESS { "is it behind NAT?" } else { "does the Prolog make it?" };
                guessed.push(format!("{key}: {problem} ({hint})"));
            }
            (Err(Unmet::Missing(problem) | Unmet::Doubtful(problem)), Some(_), Some(command)) => warnings.push(format!(
                "{key}: {problem}; not waited for, since slurmd.service runs {command} after the hold"
            )),
            (Err(Unmet::Missing(problem) | Unmet::Doubtful(problem)), None, _) => warnings.push(format!("{key}: {problem}")),
            (Err(Unmet::Unverified(why)), ..) => warnings.push(format!("{key} is not verified: {why}")),
            (Err(Unmet::NeedsWorker), ..) => warnings.push(format!("{key} is not verified")),
        }
    }
    let mut named = BTreeSet::new();
    met.retain(|key| named.insert(*key));
    let need = match (&sure[..], lost, &guessed[..]) {
        ([], Some(subject), _) => look::Need::Expected(subject, 1),
        ([], None, [_, ..]) => look::Need::Guessed,
        _ => look::Need::Stated,
    };
    let mut causes = [sure, expected, guessed].concat();
    causes.dedup();
    let verdict = match (causes.is_empty(), met.is_empty()) {
        (false, _) => Verdict::waiting(text::abridged(causes, "; ")),
        (true, false) => Verdict::ready(format!("in order: {}", text::abridged(met, ", "))),
        (true, true) => Verdict::skipped("nothing was verified"),
    };
    let verdict = Verdict { needs_restart, worked: baseline::after(findings, occasion), ..verdict };
    warnings.into_iter().fold(verdict.needed_as(need), Verdict::with_warning)
}

/// For a verdict that has no sure cause of its own.
pub(super) fn with_slurmds_word(
    verdict: Verdict,
    tried: Tried,
    later_command: Option<&str>,
) -> Verdict {
    match (tried, later_command) {
        (Tried::Accepted, _) => verdict,
        (Tried::Unknown(why), _) => verdict.with_warning(format!("slurmd gave no opinion on its files: {why}")),
        (Tried::Refused(cause), Some(command)) => verdict.with_warning(format!(
            "a trial start fails: {cause}; not waited for, since slurmd.service runs {command} after the hold"
        )),
        (Tried::Refused(cause), None) => {
            let refusal = Verdict::waiting(format!("a trial start fails: {cause}"));
            Verdict { warnings: verdict.warnings, worked: verdict.worked, ..refusal }.needed_as(look::Need::Stated)
        }
    }
}

/// The warnings about needs that an edit has added, and that have never been met.
pub(super) fn of_edit(findings: &[Finding]) -> Vec<String> {
    let warning = |(need, found): &Finding| match found {
        Err(Unmet::Missing(problem)) => {
            Some(format!("{} is new in Slurm's files: {problem}", need.key))
        }
        _ => None,
    };
    findings.iter().filter_map(warning).collect()
}

fn consequence(loss: Loss) -> Option<&'static str> {
    match loss {
        Loss::Slurmd => Some("slurmd cannot work"),
        Loss::Registration => Some("the controller would drain the node"),
        Loss::Node => Some("the first job would drain the node"),
        Loss::Job => Some("jobs would fail"),
        Loss::Nothing => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::slurm::Needed;

    #[test]
    fn only_what_is_surely_missing_and_costs_something_holds() {
        let outcome = |loss, unmet, later_command| {
            let need = Need::new("Key", Needed::File("/a".into()), loss);
            let verdict =
                judge(&[(need, Err(unmet))], later_command, &Baseline::new(), Occasion::Boot);
            (verdict.state.passes(), verdict.warnings.len())
        };
        let missing = || Unmet::Missing("gone".into());
        assert_eq!(outcome(Loss::Job, missing(), None), (false, 0));
        assert_eq!(outcome(Loss::Nothing, missing(), None), (true, 1));
        assert_eq!(outcome(Loss::Slurmd, Unmet::Unverified("why".into()), None), (true, 1));
        assert_eq!(outcome(Loss::Slurmd, missing(), Some("/bin/mkdir")), (true, 1));
    }

    #[test]
    fn a_doubt_is_a_guess_unless_that_very_address_has_been_up() {
        let address = |name: &str| Need::new("NodeAddr", Needed::Address(name.into()), Loss::Job);
        let known = judge(&[(address("a"), Ok(()))], None, &Baseline::new(), Occasion::Boot).worked;
        let need = |unmet, name| {
            judge(&[(address(name), Err(unmet))], None, &known, Occasion::Boot).need.unwrap()
        };
        assert!(matches!(need(Unmet::Doubtful("".into()), "a"), look::Need::Expected(..)));
        assert_eq!(need(Unmet::Doubtful("".into()), "b"), look::Need::Guessed);
        assert_eq!(need(Unmet::Missing("".into()), "b"), look::Need::Stated);
    }
}
