//! Decides which unmet needs hold the node, and which are warnings. Pure.

use super::files::Unmet;
use crate::probe::Verdict;
use crate::slurm::{Loss, Need};
use crate::text;

/// `later_command` runs between this hold and slurmd, and may be what meets a need.
pub(super) fn judge(
    findings: &[(Need, Result<(), Unmet>)],
    later_command: Option<&str>,
) -> Verdict {
    let (mut met, mut causes, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    let mut needs_restart = false;
    for (Need { key, loss, .. }, found) in findings {
        match (found, consequence(*loss), later_command) {
            (Ok(()), ..) => met.push(key),
            (Err(Unmet::Missing(problem)), Some(consequence), None) => {
                // slurmd measures once, before it loads a plugin.
                needs_restart |= *loss == Loss::Registration;
                causes.push(format!("{key}: {problem}, so {consequence}"));
            }
            (Err(Unmet::Missing(problem)), Some(_), Some(command)) => warnings.push(format!(
                "{key}: {problem}; not waited for, since slurmd.service runs {command} after the hold"
            )),
            (Err(Unmet::Missing(problem)), None, _) => warnings.push(format!("{key}: {problem}")),
            (Err(Unmet::Unverified(why)), ..) => warnings.push(format!("{key} is not verified: {why}")),
            (Err(Unmet::NeedsWorker), ..) => warnings.push(format!("{key} is not verified")),
        }
    }
    met.dedup();
    let verdict = match (causes.is_empty(), met.is_empty()) {
        (false, _) => Verdict::waiting(text::abridged(causes, "; ")),
        (true, false) => Verdict::ready(format!("in order: {}", text::abridged(met, ", "))),
        (true, true) => Verdict::skipped("nothing was verified"),
    };
    warnings.into_iter().fold(Verdict { needs_restart, ..verdict }, Verdict::with_warning)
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
            let verdict = judge(&[(need, Err(unmet))], later_command);
            (verdict.state.passes(), verdict.warnings.len())
        };
        let missing = || Unmet::Missing("gone".into());
        assert_eq!(outcome(Loss::Job, missing(), None), (false, 0));
        assert_eq!(outcome(Loss::Nothing, missing(), None), (true, 1));
        assert_eq!(outcome(Loss::Slurmd, Unmet::Unverified("why".into()), None), (true, 1));
        assert_eq!(outcome(Loss::Slurmd, missing(), Some("/bin/mkdir")), (true, 1));
    }
}
