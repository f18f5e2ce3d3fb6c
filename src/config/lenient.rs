//! The configuration that a node goes by: all of its files and arguments that is not broken. Pure.

use super::in_force::{self, Fault, InForce};
use super::tables::{self, MAX_CHECKS, MAX_OVERRIDES, Table, Tables};
use super::{CheckConfig, Config, Copies, FileCopy, Sources, argument};
use crate::custom::CustomCheck;
use crate::settings::{ConfigError, Settings};

/// A reading in which a fault loses only what is broken.
#[derive(Clone, Copy)]
pub(crate) struct Lenient<'a> {
    /// A hold's. A bad one loses only itself.
    pub(crate) arguments: &'a [String],
    /// Applied after those. A bad one is an error, since whoever gave it is there to correct it.
    pub(crate) own_arguments: &'a [String],
    pub(crate) checks: &'a [CustomCheck],
    /// Finds the faults that only a plan shows.
    pub(crate) validate: fn(&Config) -> Result<(), ConfigError>,
}

impl Lenient<'_> {
    pub(crate) fn new(validate: fn(&Config) -> Result<(), ConfigError>) -> Self {
        Self { arguments: &[], own_arguments: &[], checks: &[], validate }
    }

    /// Gives the configuration and its faults. An error is in `own_arguments` or `checks`.
    pub(crate) fn read(
        &self,
        sources: &Sources,
        copies: &Copies,
    ) -> Result<(Config, Vec<Fault>), ConfigError> {
        let mut files = in_force::of_all(sources, copies);
        let mut arguments = Vec::from_iter(self.arguments.iter().map(String::as_str));
        let mut of_arguments = Vec::new();
        let config = loop {
            while self.keep_to_limits(&mut files) || self.settle_a_clash(&mut files) {}
            let mut tables = Tables::default();
            files.iter().try_for_each(|file| tables.append(file.tables.clone()))?;
            let at_fault = |error: &ConfigError| {
                arguments.iter().position(|word| argument::origin(word) == *error.origin())
            };
            let (at, error) = match self.build(&tables, &arguments, self.own_arguments) {
                Ok(config) => match self.check(&config, &files, &arguments) {
                    Ok(()) => break config,
                    Err(error) if undo_a_renaming(&mut files, &config, &error) => continue,
                    Err(error) if files.iter_mut().any(|file| file.reject(&error)) => continue,
                    Err(error) => (at_fault(&error).ok_or(error.clone())?, error),
                },
                Err(error) => match at_fault(&error) {
                    Some(at) => (at, error),
                    None => self.first_misfit(&tables, &arguments).ok_or(error)?,
                },
            };
            arguments.remove(at);
            of_arguments.push(Fault::of_argument(error));
        };
        let has_lost_table = files.iter().any(InForce::has_lost_table);
        let has_lost_file = files.iter().any(|file| file.is_gone);
        let kept = files.iter_mut().filter_map(|file| file.copy.take()).collect();
        let mut faults = Vec::from_iter(files.into_iter().flat_map(InForce::into_faults));
        faults.extend(of_arguments);
        // The files of a folder that cannot be read share its fault.
        faults.dedup();
        let config = Config {
            sources: kept,
            source_warnings: sources.warnings.iter().chain(&copies.warning).cloned().collect(),
            faults: faults.iter().map(Fault::line).collect(),
            has_lost_table,
            has_lost_file,
            ..config
        };
        Ok((config, faults))
    }

    /// Fails for a node's own configuration that reads well, but has lost what this boot had.
    pub(crate) fn loss(
        config: &Config,
        copies: impl FnOnce() -> Copies,
    ) -> Result<(), ConfigError> {
        let may_have_lost =
            config.sources.is_empty() || config.sources.iter().any(FileCopy::is_blank);
        if !(config.is_the_nodes && may_have_lost) {
            return Ok(());
        }
        let sources = Sources {
            files: config.sources.iter().map(FileCopy::to_source).collect(),
            ..Sources::default()
        };
        let mut faults =
            in_force::of_all(&sources, &copies()).into_iter().flat_map(InForce::into_faults);
        faults.next().map_or(Ok(()), |fault| Err(fault.error))
    }

    fn build(
        &self,
        files: &Tables,
        held: &[&str],
        own_words: &[String],
    ) -> Result<Config, ConfigError> {
        let mut tables = files.clone();
        argument::apply(&mut tables, held)?;
        argument::apply(&mut tables, own_words)?;
        self.checks.iter().try_for_each(|check| tables.add_check(Table::custom(check.clone())))?;
        Config::read(tables)
    }

    fn check(&self, config: &Config, files: &[InForce], held: &[&str]) -> Result<(), ConfigError> {
        (self.validate)(config)?;
        let has_lost_table = files.iter().any(InForce::has_lost_table);
        let is_own = |error: &ConfigError| {
            self.own_arguments.iter().any(|word| argument::origin(word) == *error.origin())
        };
        let doubt = has_lost_table.then(|| by_number(config, held)).flatten();
        doubt.filter(|error| !is_own(error)).map_or(Ok(()), Err)
    }

    /// The first argument that makes a good key elsewhere wrong.
    fn first_misfit(&self, files: &Tables, held: &[&str]) -> Option<(usize, ConfigError)> {
        let error = |count| Some((count, self.build(files, &held[..count], &[]).err()?));
        let (count, error) = (0..=held.len()).find_map(error)?;
        let at = count.checked_sub(1)?;
        Some((at, ConfigError::new(&argument::origin(held[at]), error.to_string())))
    }

    /// Cuts one file down if all together have too many checks or overrides. Says whether it has.
    fn keep_to_limits(&self, files: &mut [InForce]) -> bool {
        let room = MAX_CHECKS.saturating_sub(self.checks.len());
        let checks = cut_down(files, room, |tables| &mut tables.checks);
        let checks = checks.map(|(at, first)| (at, "checks", MAX_CHECKS, first.origin));
        let excess = checks.or_else(|| {
            let (at, first) = cut_down(files, MAX_OVERRIDES, |tables| &mut tables.overrides)?;
            Some((at, "overrides", MAX_OVERRIDES, first.origin))
        });
        let Some((at, what, limit, origin)) = excess else {
            return false;
        };
        let error = tables::too_many(what, limit, &origin);
        if !files[at].fall_back_to_copy(&error) {
            files[at].lose(error, format!("the file's {what} from there on"));
        }
        true
    }

    /// Rejects one of two checks that share a name. Says whether it has.
    fn settle_a_clash(&self, files: &mut [InForce]) -> bool {
        let custom = Vec::from_iter(self.checks.iter().cloned().map(Table::custom));
        let of_files = (files.iter().enumerate())
            .flat_map(|(at, file)| file.tables.checks.iter().map(move |table| (Some(at), table)));
        let all = custom.iter().map(|table| (None, table)).chain(of_files);
        let named =
            Vec::from_iter(all.filter_map(|(at, table)| Some((table.given_name()?, at, table))));
        let clash = named.iter().enumerate().find_map(|(count, later)| {
            let mut pair = [named[..count].iter().find(|earlier| earlier.0 == later.0)?, later];
            pair.sort_by_key(|(_, at, _)| at.map(|at| files[at].suspicion()));
            let [(_, _, other), (_, at, table)] = pair;
            Some(((*at)?, tables::clash(table.settings.find("name")?, &other.origin)))
        });
        clash.is_some_and(|(at, error)| files[at].reject(&error))
    }
}

/// Takes what exceeds the limit from the likeliest file. Gives its place, and the first one taken.
fn cut_down<T>(
    files: &mut [InForce],
    limit: usize,
    list: fn(&mut Tables) -> &mut Vec<T>,
) -> Option<(usize, T)> {
    let counts = Vec::from_iter(files.iter_mut().map(|file| list(&mut file.tables).len()));
    let excess = counts.iter().sum::<usize>().checked_sub(limit).filter(|excess| *excess > 0)?;
    let at =
        (0..files.len()).filter(|at| counts[*at] > 0).max_by_key(|at| files[*at].suspicion())?;
    Some((at, list(&mut files[at].tables).drain(counts[at].saturating_sub(excess)..).next()?))
}

fn gates(config: &Config) -> impl Iterator<Item = &Settings> {
    [&config.gate].into_iter().chain(config.overrides.iter().map(|table| &table.keys))
}

/// The first `only` or argument that calls a check by a name such as `rdma-2`. Once a table is lost,
/// that may be another check.
fn by_number(config: &Config, held: &[&str]) -> Option<ConfigError> {
    let mut numbered = config.checks.iter().filter(|check| check.settings.find("name").is_none());
    numbered.find_map(|CheckConfig { name, kind, .. }| {
        let problem =
            format!("{name:?} may be another check while a table is lost; give it a name");
        let is_named =
            |keys: &&Settings| keys.list("only").is_some_and(|words| words.contains(name));
        let only = gates(config).filter(|_| name != kind.name).find(is_named);
        let start = format!("{}.{name}.", kind.name);
        let origin = match only.and_then(|keys| keys.find("only")) {
            Some(setting) => setting.origin.clone(),
            None => argument::origin(held.iter().find(|word| word.starts_with(&start))?),
        };
        Some(ConfigError::new(&origin, problem))
    })
}

/// If `only` names a check that an edit has taken away, that edit is what is broken.
fn undo_a_renaming(files: &mut [InForce], config: &Config, error: &ConfigError) -> bool {
    let mut at_fault = gates(config)
        .filter(|keys| keys.find("only").is_some_and(|only| only.origin == *error.origin()));
    let mut words = at_fault.next().and_then(|keys| keys.list("only")).unwrap_or_default();
    words.retain(|word| config.checks.iter().all(|check| check.name != *word));
    let edited = files.iter_mut().find(|file| file.has_dropped(&words));
    edited.is_some_and(|file| file.fall_back_to_copy(error))
}
