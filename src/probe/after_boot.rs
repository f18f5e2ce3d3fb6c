//! What changes for a probe once the node is in service. An automatic check then expects what has
//! worked in this boot, so that neither a guess nor an edit of Slurm's files can drain the node.

use std::time::Duration;

use super::{ProbeContext, Verdict};
use crate::report::{State, Worked};

#[derive(Debug, Clone)]
pub(crate) struct AfterBoot {
    pub(crate) worked: Worked,
    /// How long the result of a costly reading may stand.
    pub(crate) interval: Duration,
}

impl ProbeContext<'_> {
    /// `None` during the boot, and for what has not worked yet.
    pub(super) fn worked(&self, key: &str) -> Option<&[String]> {
        self.after_boot?.worked.get(key).map(Vec::as_slice)
    }

    /// For an automatic check that has nothing to compare the node with.
    pub(super) fn never_worked(&self, verdict: Verdict) -> Verdict {
        match self.after_boot.is_some() && !verdict.state.passes() {
            true => Verdict { is_optional: true, ..verdict }
                .with_warning("it has not worked in this boot, so it is not required"),
            false => verdict,
        }
    }

    /// For a guess that is about one thing.
    pub(super) fn required_once_ready(&self, key: String, verdict: Verdict) -> Verdict {
        match verdict.state {
            State::Ready => verdict.having_worked(key, Vec::new()),
            _ if self.worked(&key).is_some() => verdict,
            _ => self.never_worked(verdict),
        }
    }
}
