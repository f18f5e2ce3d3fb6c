//! What a node is expected to have because it has had it, and how that ends.

use super::Ledger;
use crate::look::{Baseline, Basis, CheckId, Need};
use crate::report::Report;

impl Ledger {
    /// Takes in what looks have found to work.
    pub(crate) fn learn(&mut self, worked: Baseline) {
        self.baseline.extend(worked);
        self.forget_excused();
    }

    /// Notes the guesses that have been given up, so that no later boot waits for them.
    pub(crate) fn learn_guesses(&mut self, report: &Report) {
        for (look, check) in report.looks().filter(|(look, _)| look.basis == Basis::Seen) {
            if check.state.passes() {
                self.baseline.remove(&look.id.of_guess());
            } else if look.need == Need::Guessed && !check.required {
                self.baseline.entry(look.id.of_guess()).or_default();
            }
        }
    }

    /// A release accepts the loss of what was only expected, for later boots too.
    pub(super) fn forget_excused(&mut self) {
        let excused = self.entries.iter().filter(|entry| entry.is_excused);
        for (id, _) in excused.filter_map(|entry| entry.need.expected()) {
            self.baseline.remove(id);
        }
    }

    /// Takes in what the record says that the node had. Says whether any of that is news.
    pub(crate) fn expect(&mut self, subjects: &[(CheckId, usize)]) -> bool {
        let mut has_news = false;
        for (id, count) in subjects {
            let parts = self.baseline.entry(id.clone()).or_default();
            if parts.len() < *count {
                // The record has no room for their names.
                *parts = vec![String::new(); *count];
                has_news = true;
            }
        }
        if has_news {
            (self.recalls, self.first_ready) = (self.recalls + 1, None);
        }
        has_news
    }
}
