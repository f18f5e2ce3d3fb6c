//! Which needs a node in service is held to. Pure.
//!
//! They are those that its jobs have depended on, and not those that Slurm's files state now. So an
//! edit of the files drains nothing.

use super::files::Unmet;
use super::{Finding, KIND};
use crate::look::{Baseline, CheckId, Occasion};
use crate::slurm::{Loss, Need, Needed};

/// The subject under which a `NodeAddr` that has been up is kept, for later boots too.
pub(super) const ADDRESS: &str = "NodeAddr";

pub(super) fn id(subject: &str) -> CheckId {
    CheckId::new(KIND.name, subject)
}

/// Whether each job needs it anew, by a path that the need itself has.
pub(super) fn lasts(need: &Need) -> bool {
    need.loss != Loss::Nothing
        && matches!(
            need.object,
            Needed::Spool(_)
                | Needed::MadeFolder(_)
                | Needed::SeenByJobs { .. }
                | Needed::BasePath { .. }
                | Needed::Program(_)
                | Needed::ProgramAfterProlog(_)
                | Needed::Programs(_)
        )
}

/// `None` before the first look of this boot.
pub(super) fn needs(baseline: &Baseline) -> Option<Vec<Need>> {
    Some(baseline.get(&id(""))?.iter().filter_map(|json| serde_json::from_str(json).ok()).collect())
}

/// For a need that may be doubtful: what is expected once it has been met.
fn name_of(need: &Need) -> Option<String> {
    match &need.object {
        Needed::Address(name) => Some(name.clone()),
        Needed::ProgramAfterProlog(path) => Some(path.display().to_string()),
        _ => None,
    }
}

/// The needs that last, and any other that slurmd may be let start without, until it is met.
pub(super) fn after(findings: &[Finding], occasion: Occasion) -> Baseline {
    let is_kept = |(need, found): &&Finding| {
        let is_unmet = matches!(found, Err(Unmet::Missing(_) | Unmet::Doubtful(_)));
        lasts(need) || (is_unmet && need.loss != Loss::Nothing)
    };
    let kept =
        findings.iter().filter(is_kept).filter_map(|(need, _)| serde_json::to_string(need).ok());
    // In service, a Prolog may have made the program for the present job alone.
    let met = findings.iter().filter(|(need, found)| {
        found.is_ok() && (occasion == Occasion::Boot || need.key == ADDRESS)
    });
    let expected = met.filter_map(|(need, _)| Some((id(&need.key), vec![name_of(need)?])));
    [(id(""), kept.collect())].into_iter().chain(expected).collect()
}

/// Whether a need that is only doubtful has been met on this machine, and so is expected.
pub(super) fn expects(baseline: &Baseline, need: &Need) -> bool {
    let mut met = baseline.get(&id(&need.key)).into_iter().flatten();
    // The node's record keeps no names.
    name_of(need).is_some_and(|name| met.any(|known| *known == name || known.is_empty()))
}

/// Brings the `kept` needs in line with those that the files state now. Gives apart the new ones
/// that are not met, which are an edit's fault and not the node's.
///
/// A need stays while what is to take its place is not met: if slurmd has not read the edit it still
/// uses the old one, and if it has, no job can run either.
pub(super) fn follow_edit(
    mut kept: Vec<Finding>,
    stated: Vec<Need>,
    examine: impl FnOnce(Vec<Need>) -> Vec<Finding>,
) -> (Vec<Finding>, Vec<Finding>) {
    let is_new = |need: &&Need| lasts(need) && kept.iter().all(|(old, _)| old != *need);
    let new = examine(stated.iter().filter(is_new).cloned().collect());
    let (met, unmet): (Vec<_>, Vec<_>) = new.into_iter().partition(|(_, found)| found.is_ok());
    let is_missing = |key: &str| {
        unmet.iter().any(|(new, found)| new.key == key && matches!(found, Err(Unmet::Missing(_))))
    };
    kept.retain(|(need, _)| stated.contains(need) || is_missing(&need.key));
    kept.extend(met);
    (kept, unmet)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prolog(path: &str) -> Need {
        Need::new("Prolog", Needed::Programs(path.into()), Loss::Node)
    }

    fn gone() -> Result<(), Unmet> {
        Err(Unmet::Missing("gone".into()))
    }

    #[test]
    fn what_only_the_start_needs_is_kept_until_it_is_met() {
        let user = Need::new("SlurmUser", Needed::User("a".into()), Loss::Slurmd);
        let kept = |found| {
            needs(&after(&[(prolog("/a"), Ok(())), (user.clone(), found)], Occasion::Boot)).unwrap()
        };
        assert_eq!(kept(Ok(())), [prolog("/a")]);
        assert_eq!(kept(gone()), [prolog("/a"), user.clone()]);
    }

    #[test]
    fn an_edit_adds_a_need_only_if_it_is_met_and_only_then_drops_the_old_one() {
        let edited = |new: Option<Result<(), Unmet>>| {
            let stated = new.iter().map(|_| prolog("/new")).collect();
            follow_edit(vec![(prolog("/old"), gone())], stated, |all| {
                all.into_iter().zip(new).collect()
            })
        };
        assert_eq!(edited(None), (vec![], vec![]));
        assert_eq!(edited(Some(Ok(()))), (vec![(prolog("/new"), Ok(()))], vec![]));
        let (old, new) = (vec![(prolog("/old"), gone())], vec![(prolog("/new"), gone())]);
        assert_eq!(edited(Some(gone())), (old, new));
    }

    #[test]
    fn only_a_task_prolog_that_was_there_before_any_job_is_expected() {
        let need = Need::new("TaskProlog", Needed::ProgramAfterProlog("/t".into()), Loss::Job);
        let is_expected = |occasion| expects(&after(&[(need.clone(), Ok(()))], occasion), &need);
        assert_eq!([Occasion::Boot, Occasion::Service].map(is_expected), [true, false]);
    }
}
