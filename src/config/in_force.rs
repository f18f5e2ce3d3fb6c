//! What is in force of one file: itself, its last good copy, or the parts that can be read. Pure.

use std::path::Path;

use super::salvage::{self, Loss, Salvage};
use super::tables::Tables;
use super::{Copies, FileCopy, Source, Sources, file, overrides, sources};
use crate::settings::{ConfigError, Origin, Settings};

/// Something that is broken in a file or an argument.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Fault {
    pub(crate) error: ConfigError,
    pub(crate) effect: Effect,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Effect {
    CopyStandsIn,
    /// With what, such as "the key timeout".
    Lost(String),
    /// As for a bad byte in a comment.
    NothingLost,
}

impl Fault {
    pub(super) fn lost(error: ConfigError, what: impl Into<String>) -> Self {
        Self { error, effect: Effect::Lost(what.into()) }
    }

    pub(crate) fn of_argument(error: ConfigError) -> Self {
        Self::lost(error, "this argument")
    }

    pub(crate) fn line(&self) -> String {
        let error = &self.error;
        crate::text::one_line(&match &self.effect {
            Effect::CopyStandsIn => {
                format!("{error}; the last good configuration stays in force for this file")
            }
            Effect::Lost(what) => format!("{error}; going on without {what}"),
            Effect::NothingLost => format!("{error}; all its tables and keys are in force"),
        })
    }
}

#[derive(Debug, Default)]
pub(super) struct InForce {
    pub(super) tables: Tables,
    /// The text that they are from.
    pub(super) copy: Option<FileCopy>,
    /// The last good copy, while the file is in force and differs from it.
    last_good: Option<FileCopy>,
    /// Whether that text has not been in force before.
    is_new: bool,
    was_good: bool,
    /// Whether the file has gone or become empty.
    pub(super) is_gone: bool,
    faults: Vec<Fault>,
    /// What a reading of the whole file gave, if no copy stands in.
    error: Option<ConfigError>,
}

/// In the order in which they apply.
pub(super) fn of_all(sources: &Sources, copies: &Copies) -> Vec<InForce> {
    let had = copies.files.iter().filter(|copy| copies.are_of_this_boot && !copy.is_blank());
    if sources.files.is_empty() {
        let gone = had.map(|copy| {
            let problem = "the file has gone; if that is meant, leave one with only a comment";
            InForce::gone(problem, copy)
        });
        let gone = Vec::from_iter(gone);
        let absent = sources.absent.clone().filter(|_| gone.is_empty());
        return gone.into_iter().chain(absent.map(InForce::nothing)).collect();
    }
    let is_listed = |copy: &FileCopy| sources.files.iter().any(|file| file.name == copy.name);
    let of_source = |source: &Source| match &source.unread {
        None => {
            vec![InForce::of(source, copies.files.iter().find(|copy| copy.name == source.name))]
        }
        // It may be a folder.
        Some(error) => {
            let is_in = |copy: &&FileCopy| {
                copy.name == source.name
                    || (Path::new(&copy.name).starts_with(&source.name) && !is_listed(copy))
            };
            let known = copies.files.iter().filter(is_in);
            let known = Vec::from_iter(known.map(|copy| InForce::standing_in(error.clone(), copy)));
            if known.is_empty() { vec![InForce::nothing(error.clone())] } else { known }
        }
    };
    sources.files.iter().flat_map(of_source).collect()
}

fn read_whole(name: &str, bytes: &[u8], distrust: Option<&str>) -> Result<Tables, ConfigError> {
    salvage::accept(file::parse(&name.into(), bytes)?, distrust)
}

/// A copy may be of a broken file, or have a key that another release took.
fn read_copy(copy: &FileCopy) -> Salvage {
    match read_whole(&copy.name, copy.text.as_bytes(), copy.distrust.as_deref()) {
        Ok(tables) => Salvage { tables, losses: Vec::new() },
        Err(_) => salvage::salvage(copy, None),
    }
}

fn faults_of(losses: Vec<Loss>) -> impl Iterator<Item = Fault> {
    losses.into_iter().map(|Loss { error, what }| Fault::lost(error, what))
}

impl InForce {
    fn nothing(error: ConfigError) -> Self {
        Self { faults: vec![Fault::lost(error, "all that is in it")], ..Self::default() }
    }

    fn standing_in(error: ConfigError, copy: &FileCopy) -> Self {
        let Salvage { tables, losses } = read_copy(copy);
        let fault = Fault { error, effect: Effect::CopyStandsIn };
        let faults = [fault].into_iter().chain(faults_of(losses)).collect();
        Self { tables, copy: Some(copy.clone()), was_good: copy.is_good, faults, ..Self::default() }
    }

    fn gone(problem: &str, copy: &FileCopy) -> Self {
        Self {
            is_gone: true,
            ..Self::standing_in(sources::fault(copy.name.as_ref(), problem), copy)
        }
    }

    fn of(source: &Source, last: Option<&FileCopy>) -> Self {
        let whole = read_whole(&source.name, &source.bytes, source.distrust.as_deref());
        let present = FileCopy::of(source, whole.is_ok());
        let other = last.filter(|last| !last.reads_as(&present));
        if let Some(last) = other.filter(|last| present.is_blank() && !last.is_blank()) {
            let problem = "the file has become empty; if that is meant, put a comment in it";
            return Self::gone(problem, last);
        }
        // An empty file that is being filled has nothing to go back to.
        let last_good = other.filter(|last| last.is_good && !last.is_blank());
        let is_new = last.is_none() || other.is_some();
        let was_good = !is_new && last.is_some_and(|last| last.is_good);
        let usual = Self { is_new, was_good, ..Self::default() };
        let error = match (whole, last_good) {
            (Ok(tables), _) => {
                return Self {
                    tables,
                    copy: Some(present),
                    last_good: last_good.cloned(),
                    ..usual
                };
            }
            (Err(error), Some(last_good)) => return Self::standing_in(error, last_good),
            (Err(error), None) => error,
        };
        let Salvage { tables, losses } = salvage::salvage(&present, Some(&error));
        // A further slip in a file that has never been good must not end a check either.
        let has_more = |last: &&FileCopy| {
            let earlier = read_copy(last);
            earlier.losses.len() < losses.len() && earlier.tables.checks.len() > tables.checks.len()
        };
        if let Some(last) = other.filter(has_more) {
            let earlier = Self::standing_in(error, last);
            let known = Vec::from_iter(earlier.faults[1..].iter().map(|fault| fault.error.clone()));
            let further = losses.into_iter().filter(|loss| !known.contains(&loss.error));
            let further =
                further.map(|loss| Fault { error: loss.error, effect: Effect::CopyStandsIn });
            return Self {
                faults: further.chain(earlier.faults.into_iter().skip(1)).collect(),
                ..earlier
            };
        }
        let faults = faults_of(losses).collect();
        Self { tables, copy: Some(present), faults, error: Some(error), ..usual }
    }

    /// Of the files that do not fit together, the one for which this is greatest is the broken one.
    pub(super) fn suspicion(&self) -> impl Ord + use<> {
        (self.is_new, !self.was_good)
    }

    /// Whether its last good copy has a check with one of these names, which no file has now.
    pub(super) fn has_dropped(&self, names: &[String]) -> bool {
        self.last_good.as_ref().filter(|_| !names.is_empty()).is_some_and(|last_good| {
            read_copy(last_good).tables.named_checks().iter().any(|(name, _)| names.contains(name))
        })
    }

    /// A table whose heading is broken counts, and so does a file that cannot be read.
    pub(super) fn has_lost_table(&self) -> bool {
        let is_key = |what: &str| what.starts_with(salvage::THE_KEY);
        self.faults.iter().any(|fault| matches!(&fault.effect, Effect::Lost(what) if !is_key(what)))
    }

    /// False if there is no last good copy to go back to.
    pub(super) fn fall_back_to_copy(&mut self, error: &ConfigError) -> bool {
        let Some(copy) = self.last_good.take() else { return false };
        *self = Self::standing_in(error.clone(), &copy);
        true
    }

    pub(super) fn lose(&mut self, error: ConfigError, what: String) {
        self.copy.iter_mut().for_each(|copy| copy.is_good &= self.was_good);
        self.faults.push(Fault::lost(error, what));
    }

    /// Falls back to the copy, or else loses the table or key that the error is in. False if it is in neither.
    pub(super) fn reject(&mut self, error: &ConfigError) -> bool {
        let (origin, Tables { gate, checks, overrides }) = (error.origin(), &mut self.tables);
        let is_in = |start: &Origin, keys: &Settings| {
            start == origin || keys.iter().any(|setting| setting.origin == *origin)
        };
        let table = |kind: &str, start: &Origin| {
            salvage::table_at(&format!("[[{kind}]]"), start.line().unwrap_or_default())
        };
        let in_override = overrides.iter().position(|table| is_in(&table.origin, &table.keys));
        let what = if let Some(at) =
            checks.iter().position(|check| is_in(&check.origin, &check.settings))
        {
            let check = checks.remove(at);
            table(check.kind.name, &check.origin)
        } else if let Some(at) = in_override {
            table(overrides::HEADING, &overrides.remove(at).origin)
        } else if let Some(key) = gate.remove_from(origin) {
            format!("{} {key}", salvage::THE_KEY)
        } else {
            return false;
        };
        if !self.fall_back_to_copy(error) {
            self.lose(error.clone(), what);
        }
        true
    }

    /// A file with a fault in every line must not fill the log and the status.
    pub(super) fn into_faults(self) -> Vec<Fault> {
        const MAX_LISTED: usize = 16;
        let mut faults = self.faults;
        if let Some(error) = self.error.filter(|_| faults.is_empty()) {
            faults.push(Fault { error, effect: Effect::NothingLost });
        }
        if let Some(first) = faults.get(MAX_LISTED).filter(|_| faults.len() > MAX_LISTED + 1) {
            let problem = format!("{} more faults begin here", faults.len() - MAX_LISTED);
            let error = ConfigError::new(first.error.origin(), problem);
            faults.splice(MAX_LISTED.., [Fault::lost(error, "the tables and keys that have them")]);
        }
        faults
    }
}
