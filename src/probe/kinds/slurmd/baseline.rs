//! Which needs a node in service is held to. Pure.
//!
//! They are those that its jobs have depended on, and not those that Slurm's files state now. So an
//! edit of the files drains nothing.

use super::files::Unmet;
use super::{Finding, KIND};
use crate::look::{Baseline, CheckId};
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
    Some(baseline.get(&id(""))?.iter().filter_map(|own| serde_json::from_str(own).ok()).collect())
}

/// The needs that last, and any other that slurmd may be let start without, until it is met.
pub(super) fn after(findings: &[Finding]) -> Baseline {
    let is_kept = |(need, found): &&Finding| {
        let is_unmet = matches!(found, Err(Unmet::Missing(_) | Unmet::Doubtful(_)));
        lasts(need) || (is_unmet && need.loss != Loss::Nothing)
    };
    let kept =
        findings.iter().filter(is_kept).filter_map(|(need, _)| serde_json::to_string(need).ok());
    let address = findings.iter().find_map(|finding| match finding {
        (Need { object: Needed::Address(name), .. }, Ok(())) => {
            Some((id(ADDRESS), vec![name.clone()]))
        }
        _ => None,
    });
    [(id(""), kept.collect())].into_iter().chain(address).collect()
}

/// Whether a need that is only doubtful has been met on this machine, and so is expected.
pub(super) fn expects(baseline: &Baseline, need: &Need) -> bool {
    // The node's record keeps no names.
    let has = |name: &String| {
        baseline
            .get(&id(ADDRESS))
            .is_some_and(|own| own.iter().any(|own| own == name || own.is_empty()))
    };
    matches!(&need.object, Needed::Address(name) if has(name))
}

/// Brings the `kept` needs in line with those that the files state now. Gives apart the new ones
/// that are not met, which are an edit's fault and not the node's.
pub(super) fn follow_edit(
    mut kept: Vec<Finding>,
    stated: Vec<Need>,
    examine: impl FnOnce(Vec<Need>) -> Vec<Finding>,
) -> (Vec<Finding>, Vec<Finding>) {
    kept.retain(|(need, _)| stated.contains(need));
    let is_new = |need: &Need| lasts(need) && kept.iter().all(|(own, _)| own != need);
    let new = examine(stated.into_iter().filter(is_new).collect());
    let (met, unmet): (Vec<_>, _) = new.into_iter().partition(|(_, found)| found.is_ok());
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
        let kept = |found| needs(&after(&[(prolog("/a"), Ok(())), (user.clone(), found)])).unwrap();
        assert_eq!(kept(Ok(())), [prolog("/a")]);
        assert_eq!(kept(gone()), [prolog("/a"), user.clone()]);
    }

    #[test]
    fn an_edit_drops_a_need_at_once_and_adds_one_only_if_it_is_met() {
        let kept = vec![(prolog("/dropped"), gone()), (prolog("/lost"), gone())];
        let stated = ["/lost", "/new", "/typo"].map(prolog).into();
        let (kept, unmet) =
            follow_edit(kept, stated, |new| new.into_iter().zip([Ok(()), gone()]).collect());
        assert_eq!(kept, [(prolog("/lost"), gone()), (prolog("/new"), Ok(()))]);
        assert_eq!(unmet, [(prolog("/typo"), gone())]);
    }
}
