//! The files that a watch goes by: those on disk, or else the last good ones. Pure.

use std::time::Duration;

use crate::config::{self, Source, Sources};

/// How long a changed file must stay as it is. Half of a file is a good configuration too.
const WRITE_TIME: Duration = Duration::from_secs(1);
/// How long a file must stay away. Editors and package managers take one away for a moment.
const REMOVAL_TIME: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Reading {
    Whole,
    /// It is to be read again in a moment.
    Changing,
    /// With what is wrong.
    Doubtful(String),
}

#[derive(Default)]
pub(super) struct Changes {
    /// A reading that differs from the last good one, and since when it has been so.
    pending: Option<(Sources, Duration)>,
}

impl Changes {
    /// Judges files that were read without a fault, against those that are in force.
    pub(super) fn judge(
        &mut self,
        new: &Sources,
        old: &[Source],
        missing_since: &mut Option<Duration>,
        now: Duration,
    ) -> Reading {
        let is_missing = |old: &&Source| new.files.iter().all(|file| file.name != old.name);
        let missing = old.iter().filter(|file| !file.is_blank()).find(is_missing);
        *missing_since = missing.map(|_| missing_since.unwrap_or(now));
        let earlier = self.pending.take().filter(|(files, _)| files == new);
        if let Some(problem) = config::loss(old, &new.files) {
            return Reading::Doubtful(problem);
        }
        match missing {
            Some(Source { name, .. })
                if missing_since.is_some_and(|at| now < at + REMOVAL_TIME) =>
            {
                Reading::Doubtful(format!(
                    "{name}: the file has gone, and is given 30 s to come back"
                ))
            }
            _ if old.is_empty() || new.files == old => Reading::Whole,
            _ => {
                let (_, since) = self.pending.insert(earlier.unwrap_or_else(|| (new.clone(), now)));
                if now >= *since + WRITE_TIME { Reading::Whole } else { Reading::Changing }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(texts: &[(&str, &str)]) -> Sources {
        let source = |&(name, text): &(&str, &str)| Source {
            name: name.into(),
            bytes: text.into(),
            distrust: None,
        };
        Sources { files: texts.iter().map(source).collect(), warnings: Vec::new() }
    }

    /// The second in which the last of the readings, made one a second, is first taken.
    fn taken_at(readings: &[&[(&str, &str)]]) -> Option<u64> {
        let old = files(&[("main", "[rdma]"), ("drop-in", "[gpu]")]).files;
        let (mut changes, mut missing_since) = (Changes::default(), None);
        (0..100).find(|&second| {
            let new = files(readings.get(second as usize).unwrap_or(readings.last().unwrap()));
            let now = Duration::from_secs(second);
            changes.judge(&new, &old, &mut missing_since, now) == Reading::Whole
        })
    }

    #[test]
    fn an_edit_is_taken_once_it_reads_the_same_for_a_second() {
        let edited = |text| [("main", text), ("drop-in", "[gpu]")];
        assert_eq!(taken_at(&[&edited("[rdma]")]), Some(0));
        assert_eq!(taken_at(&[&edited("# none")]), Some(1));
        assert_eq!(taken_at(&[&edited("#"), &edited("# no"), &edited("# none")]), Some(3));
    }

    #[test]
    fn a_removed_drop_in_is_given_time_to_come_back() {
        assert_eq!(taken_at(&[&[("main", "[rdma]")]]), Some(31));
    }

    #[test]
    fn no_files_at_all_and_an_emptied_file_are_never_taken() {
        assert_eq!(taken_at(&[&[]]), None);
        assert_eq!(taken_at(&[&[("main", "\n"), ("drop-in", "[gpu]")]]), None);
    }
}
