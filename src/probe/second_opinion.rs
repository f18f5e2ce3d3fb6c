//! Asks `slurmd -G` about Slurm's files, and weighs its answer against our own reading.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::gres::missing_among;
use super::{Look, Verdict};
use crate::report::{Fault, State};
use crate::slurm::{PrintGres, Printed, Reading};
use crate::sys;
use crate::worker::{Inspect, Worker};

/// Without persistence mode, detection takes seconds for each GPU.
const ASK_TIMEOUT: Duration = Duration::from_secs(25);
const MIN_REST: Duration = Duration::from_millis(500);
const MAX_REST: Duration = Duration::from_secs(10);

/// slurmd's last answer, which all checks share, since each run may start a GPU driver.
#[derive(Default)]
pub(super) struct SecondOpinion {
    first_asked: Option<Instant>,
    last: Option<Answer>,
}

struct Answer {
    /// The fingerprint of the files, the host name, and the device files that were missing.
    about: (u64, String, Vec<String>),
    expires: Instant,
    printed: Arc<Printed>,
}

impl SecondOpinion {
    /// `None` if there is no slurmd or no slurm.conf to ask about.
    pub(super) fn ask(
        &mut self,
        reading: &Reading,
        look: &Look<'_>,
    ) -> Result<Option<Arc<Printed>>, Fault> {
        let survey = &reading.survey;
        let node = survey.node.as_ref().ok().and_then(Option::as_ref);
        let devices = node.map_or(&[][..], |(_, gres)| &gres.devices);
        let missing = missing_among(devices, &mut Worker::only_for::<Inspect>(), look.limit)?;
        let (about, began) = ((reading.fingerprint, sys::hostname(), missing), Instant::now());
        if let Some(last) =
            self.last.as_ref().filter(|own| own.about == about && own.expires > began)
        {
            return Ok(Some(last.printed.clone()));
        }
        let has_conf = survey.stamps.first().is_some_and(|conf| conf.version.is_some());
        let Some(task) =
            look.slurmd.print_gres(&survey.slurm_conf, look.limit).filter(|_| has_conf)
        else {
            return Ok(None);
        };
        // Short of the look's own limit, so that a slow slurmd is a warning and no fault.
        let limit = look.limit.at_most(ASK_TIMEOUT.min(look.limit.remaining().mul_f64(0.8)));
        let printed = match Worker::only_for::<PrintGres>().run(&task, limit) {
            Ok(printed) => Arc::new(printed),
            Err(_) if look.limit.has_ended() => return Err(no_answer()),
            Err(no_answer) => Arc::new(Printed::Unknown(format!("it {no_answer}"))),
        };
        let rest = (self.first_asked.get_or_insert(began).elapsed() / 4).clamp(MIN_REST, MAX_REST);
        let expires = Instant::now() + rest.max(began.elapsed());
        self.last = Some(Answer { about, expires, printed: printed.clone() });
        Ok(Some(printed))
    }
}

pub(super) fn no_answer() -> Fault {
    Fault::waiting("slurmd -G did not answer in time")
}

/// The verdict on files in which our reading has found `own`. `printed` is `None` if slurmd was
/// not asked, and a listing in it is one that the controller would accept.
pub(super) fn weigh(own: Fault, printed: Option<&Printed>, is_implied: bool) -> Verdict {
    let is_only_doubt = is_implied && own.state() == State::Failed;
    match printed {
        Some(Printed::Listed(_)) => {
            Verdict::ready("slurmd accepts its files").with_warning(format_args!(
                "slurmd overrules nodegate's reading, so less is verified: {}",
                own.message
            ))
        }
        Some(Printed::Refused(cause)) if own.is_past_limit() => {
            Verdict::waiting(format!("slurmd -G refuses its files: {cause}"))
        }
        Some(Printed::Unknown(why)) if is_only_doubt => Verdict::skipped("not verified")
            .with_warning(format_args!("{}; slurmd -G gave no second opinion: {why}", own.message)),
        None if is_implied && own.is_past_limit() => {
            Verdict::skipped("not verified").with_warning(own.message)
        }
        _ => own.into(),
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
        let holds = |own: Fault, is_implied| {
            answers.each_ref().map(|printed| {
                let verdict = weigh(own.clone(), printed.as_ref(), is_implied);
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
