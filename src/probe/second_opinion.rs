//! Weighs what `slurmd -G` says of Slurm's files against nodegate's own reading.

use super::Verdict;
use crate::report::{Fault, State};
use crate::slurm::Printed;

/// The verdict on files in which our reading has found `own`. `printed` is `None` if slurmd was
/// not asked, and a listing in it is one that the controller would accept.
pub(super) fn weigh(fault: Fault, printed: Option<&Printed>, is_from_slurm: bool) -> Verdict {
    let is_only_doubt = is_from_slurm && fault.state() == State::Failed;
    match printed {
        Some(Printed::Listed(_)) => {
            Verdict::ready("slurmd accepts its files").with_warning(format_args!(
                "slurmd overrules nodegate's reading, so less is verified: {}",
                fault.message
            ))
        }
        Some(Printed::Refused(cause)) if fault.is_past_limit() => {
            Verdict::waiting(format!("slurmd -G refuses its files: {cause}"))
        }
        Some(Printed::Unknown(why)) if is_only_doubt => Verdict::skipped("not verified")
            .with_warning(format_args!(
                "{}; slurmd -G gave no second opinion: {why}",
                fault.message
            )),
        None if is_from_slurm && fault.is_past_limit() => {
            Verdict::skipped("not verified").with_warning(fault.message)
        }
        _ => fault.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_missing_or_refused_holds_a_node() {
        let answers = [
            Some(Printed::read(Vec::new(), true)),
            Some(Printed::Refused("no".into())),
            Some(Printed::Unknown("why".into())),
            None,
        ];
        let holds = |fault: Fault, is_from_slurm| {
            answers.each_ref().map(|printed| {
                let verdict = weigh(fault.clone(), printed.as_ref(), is_from_slurm);
                assert_eq!(verdict.state.passes(), !verdict.warnings.is_empty());
                !verdict.state.passes()
            })
        };
        assert_eq!(holds(Fault::waiting("missing"), true), [false, true, true, true]);
        assert_eq!(holds(Fault::failed("unclear"), true), [false, true, false, true]);
        assert_eq!(holds(Fault::failed("unclear"), false), [false, true, true, true]);
        assert_eq!(holds(Fault::past_limit("large"), true), [false, true, false, false]);
    }
}
