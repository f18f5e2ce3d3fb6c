//! When a watch takes a change of the files. Pure.

use std::path::Path;
use std::time::Duration;

use crate::config::{Copies, FileCopy, Sources};

/// How long a changed file must stay as it is. Half of a file is a good configuration too.
const WRITE_TIME: Duration = Duration::from_secs(1);
/// How long a file must stay away. Editors and package managers take one away for a moment.
const REMOVAL_TIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Changes {
    /// The reading that was last taken.
    taken: Option<Sources>,
    /// One that differs from it, and since when it has been so.
    pending: Option<(Sources, Duration)>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Reading {
    Same,
    New,
    /// It is to be read again in a moment.
    Changing,
}

/// Puts back each file that has not been away for long, and gives a warning about it. No files at
/// all are a fault, and no removal.
pub(super) fn bridge_removal(
    new: &mut Sources,
    old: &Copies,
    missing_since: &mut Option<Duration>,
    now: Duration,
) -> Option<String> {
    // It may be in a folder that cannot be read.
    let is_missing = |old: &&FileCopy| {
        !old.is_blank()
            && !new.files.iter().any(|file| Path::new(&old.name).starts_with(&file.name))
    };
    let can_miss = old.are_of_this_boot && !new.files.is_empty();
    let missing = Vec::from_iter(old.files.iter().filter(|_| can_miss).filter(is_missing));
    *missing_since = missing.first().map(|_| missing_since.unwrap_or(now));
    missing_since.filter(|since| now < *since + REMOVAL_TIME)?;
    new.files.extend(missing.iter().map(|copy| copy.to_source()));
    new.files.sort_by_cached_key(|file| (!file.is_main(), file.name.clone()));
    Some(format!("{}: the file has gone, and is given 30 s to come back", missing[0].name))
}

impl Changes {
    pub(super) fn judge(&mut self, new: &Sources, old: &Copies, now: Duration) -> Reading {
        let earlier = self.pending.take().filter(|(files, _)| files == new);
        let is_known = match &self.taken {
            Some(taken) if taken == new => return Reading::Same,
            Some(taken) => taken.files == new.files,
            None => {
                !old.are_of_this_boot
                    || old.files.iter().map(FileCopy::to_source).eq(new.files.iter().cloned())
            }
        };
        let since = earlier.map_or(now, |(_, since)| since);
        if is_known || now >= since + WRITE_TIME {
            self.taken = Some(new.clone());
            return Reading::New;
        }
        self.pending = Some((new.clone(), since));
        Reading::Changing
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Config, Source};

    const MAIN: (&str, &str) = ("/c/nodegate.toml", "[rdma]");
    const DROP_IN: (&str, &str) = ("/c/conf.d/a.toml", "[clock]");

    fn files(texts: &[(&str, &str)]) -> Sources {
        let files = texts.iter().map(|&(name, text)| Source::new(name, text)).collect();
        Sources { files, ..Sources::default() }
    }

    /// The second in which the last of the readings, made one a second, is first taken as it is.
    fn taken_at(readings: &[&[(&str, &str)]]) -> Option<u64> {
        let old = Config::from_files(files(&[MAIN, DROP_IN])).unwrap().sources.to_vec();
        let old = Copies { files: old, are_of_this_boot: true, warning: None };
        let (mut changes, mut missing_since) = (Changes::default(), None);
        (0..100).find(|&second| {
            let mut new = files(readings.get(second as usize).unwrap_or(readings.last().unwrap()));
            let now = Duration::from_secs(second);
            let is_bridged = bridge_removal(&mut new, &old, &mut missing_since, now).is_some();
            assert!(!is_bridged || new == files(&[MAIN, DROP_IN]));
            changes.judge(&new, &old, now) == Reading::New && !is_bridged
        })
    }

    #[test]
    fn an_edit_is_taken_once_it_reads_the_same_for_a_second() {
        let edited = |text| [(MAIN.0, text), DROP_IN];
        assert_eq!(taken_at(&[&edited("[rdma]")]), Some(0));
        assert_eq!(taken_at(&[&edited("# none")]), Some(1));
        assert_eq!(taken_at(&[&edited("#"), &edited("# no"), &edited("# none")]), Some(3));
    }

    #[test]
    fn a_removed_file_is_given_time_to_come_back_in_its_place() {
        assert_eq!(taken_at(&[&[MAIN]]), Some(31));
        assert_eq!(taken_at(&[&[DROP_IN]]), Some(31));
    }

    #[test]
    fn no_files_at_all_are_a_fault_at_once() {
        assert_eq!(taken_at(&[&[]]), Some(1));
    }
}
