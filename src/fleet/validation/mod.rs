//! `nodegate validate`: tries a configuration against slurm.conf, without running a check.

mod cures;
mod listing;
mod plugins;
mod programs;
mod selectors;
mod unchecked;

use std::path::PathBuf;
use std::time::Duration;

pub use listing::{ConfigEntry, NodeCheck};
use serde::Serialize;

use crate::config::{self, Config, Copies, Invocation, Lenient, Selection};
use crate::error::Error;
use crate::gate::plan::Plan;
use crate::probe::find_task;
use crate::settings::ConfigError;
use crate::slurm::{NodeIdentity, Outline, ReadOutline, Slurmd, Tried, hook_status};
use crate::store::Store;
use crate::sys::{TimeLimit, Waker};
use crate::text;
use crate::worker::Worker;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Finds the faults of a configuration before it reaches the nodes. It runs none of its programs,
/// calls no controller, and needs no root.
///
/// ```no_run
/// let found = nodegate::Validator::new().node("gpu001").run()?;
/// found.errors.iter().for_each(|line| eprintln!("{line}"));
/// # Ok::<(), nodegate::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct Validator {
    invocation: Invocation,
    node: Option<String>,
}

/// What a [`Validator`] found.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Validation {
    /// Whether there is no error.
    #[serde(rename = "valid")]
    pub is_valid: bool,
    /// One line each, with the place of the fault.
    pub errors: Vec<String>,
    /// What could not be verified, or may be a slip. One line each.
    pub warnings: Vec<String>,
    /// What the configuration leaves unchecked that the defaults would check, and what a broken file
    /// would cost a node that has no good copy of it. One line each.
    pub unchecked: Vec<String>,
    /// The files that were read, in order.
    pub files: Vec<String>,
    /// The slurm.conf that they were compared with.
    pub slurm_conf: Option<String>,
    /// The node that was asked about.
    pub node: Option<String>,
    /// The checks that this node would run, but for guesses. Without a node, all tables.
    pub checks: Vec<NodeCheck>,
    /// The kinds of which the node would guess checks, from its hardware and its fstab.
    pub guesses: Vec<String>,
    /// The keys of the gate on this node. Without a node, those that no override has changed.
    pub gate: Vec<ConfigEntry>,
}

impl Validation {
    /// One line of JSON, as `nodegate validate --json` prints it.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it has only string keys")
    }

    fn error(&mut self, line: impl ToString) {
        self.report(true, line);
    }

    fn warn(&mut self, line: impl ToString) {
        self.report(false, line);
    }

    fn report(&mut self, is_error: bool, line: impl ToString) {
        let line = text::one_line(&line.to_string());
        let lines = if is_error { &mut self.errors } else { &mut self.warnings };
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
}

impl Validator {
    /// For the default configuration.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads this file or folder in place of the default one.
    #[must_use]
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.invocation.config_file = Some(path.into());
        self
    }

    /// Adds whatever [`Config::set`] takes.
    #[must_use]
    pub fn arguments(mut self, arguments: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.invocation.arguments.extend(text::owned(arguments));
        self
    }

    /// Lists what this node would check.
    #[must_use]
    pub fn node(mut self, name: impl Into<String>) -> Self {
        self.node = Some(name.into());
        self
    }

    /// A fault in the configuration is part of the result, and no error of the call.
    pub fn run(&self) -> Result<Validation, Error> {
        let interrupt = &Waker::new().map_err(Error::system("make a descriptor"))?;
        let limit = TimeLimit::after(TIMEOUT, interrupt);
        let mut found =
            Validation { node: self.node.as_deref().map(text::one_line), ..Validation::default() };
        if let Err(fault) = self.examine(&mut found, limit) {
            found.error(fault);
        }
        found.is_valid = found.errors.is_empty();
        Ok(found)
    }

    fn examine(&self, found: &mut Validation, limit: TimeLimit<'_>) -> Result<(), ConfigError> {
        let (config, distrust) = self.read_config(found)?;
        let slurmd = Slurmd::observed().at(config
            .options
            .slurmd_path
            .clone()
            .filter(|_| distrust.is_none()));
        if let Some(fault) = distrust {
            // A tool such as Ansible hands over a copy that belongs to its own user.
            let is_copy = self
                .invocation
                .config_file
                .as_ref()
                .is_some_and(|path| found.files == [path.display().to_string()]);
            found.report(!is_copy, fault);
        }
        let outline = self.read_slurm_conf(&slurmd, found, limit);
        if let Some(outline) = &outline {
            selectors::examine(&config, outline, found);
            plugins::examine(outline, &slurmd, found, limit);
        } else if config.selections().next().is_some() {
            found.warn("nodes and partition are not verified, since there is no slurm.conf");
        }
        let rules = outline.as_ref().map(|outline| outline.rules);
        let node = self.node.as_ref().map(|name| identity(name, outline, &slurmd, found));
        programs::examine(&config, node.as_ref(), found, limit);
        let cures = cures::warnings(&config, node.as_ref(), rules.as_ref());
        cures.iter().for_each(|line| found.warn(line));
        found.unchecked = unchecked::of(&config, node.as_ref());
        let config = node.as_ref().map(|node| config.on_node(node)).unwrap_or(config);
        let plan = Plan::new(&config)?;
        plan.warnings.iter().for_each(|line| found.warn(line));
        listing::fill_in(found, &config, &plan, node.as_ref());
        Ok(())
    }

    /// Gives apart the fault of a file that root must not trust, since no program is run here.
    fn read_config(
        &self,
        found: &mut Validation,
    ) -> Result<(Config, Option<ConfigError>), ConfigError> {
        let mut sources = config::read_sources(self.invocation.config_file.as_deref())?;
        found.files = sources.files.iter().map(|file| text::one_line(&file.name)).collect();
        let is_distrusted = sources.files.iter().any(|file| file.distrust.is_some());
        let distrust = is_distrusted.then(|| Config::from_files(sources.clone()).err()).flatten();
        sources.files.iter_mut().for_each(|file| file.distrust = None);
        let own_arguments = &self.invocation.arguments;
        let lenient = Lenient { own_arguments, ..Lenient::new(Plan::validate) };
        let (mut config, mut faults) = lenient.read(&sources, &Copies::default())?;
        found.unchecked = faults.iter().filter_map(unchecked::lost_by).collect();
        let Some(last) = faults.pop() else {
            config.is_the_nodes = self.invocation.config_file.is_none();
            Lenient::loss(&config, || Store::open().config_copies(None).unwrap_or_default())?;
            return Ok((config, distrust));
        };
        faults.iter().for_each(|fault| found.error(&fault.error));
        Err(last.error)
    }

    fn read_slurm_conf(
        &self,
        slurmd: &Slurmd,
        found: &mut Validation,
        limit: TimeLimit<'_>,
    ) -> Option<Outline> {
        let parsed = slurmd.read_files_once()?;
        let slurm_conf = parsed.slurm_conf.clone();
        let shown = text::one_line(&slurm_conf.display().to_string());
        let task = ReadOutline { slurm_conf: slurm_conf.clone(), node: self.node.clone() };
        let read = Worker::new(find_task).run(&task, limit);
        match read.unwrap_or_else(|no_answer| Err(format!("{shown} {no_answer}"))) {
            Ok(outline) => {
                match slurmd.try_conf(&slurm_conf, &mut Worker::new(find_task), limit) {
                    Some(Tried::Refused(cause)) => {
                        found.error(format!("{shown}: slurmd would not start: {cause}"));
                    }
                    Some(Tried::Unknown(why)) => {
                        found.warn(format!("{shown}: slurmd gave no opinion: {why}"));
                    }
                    Some(Tried::Accepted) | None => {}
                }
                let (_, warnings) = hook_status(Some(&parsed), limit);
                warnings.iter().for_each(|line| found.warn(line));
                found.slurm_conf = Some(shown);
                Some(outline)
            }
            Err(problem) => {
                found.warn(problem);
                None
            }
        }
    }
}

fn identity(
    name: &str,
    outline: Option<Outline>,
    slurmd: &Slurmd,
    found: &mut Validation,
) -> NodeIdentity {
    if let Some(Outline { node: None, allows_dynamic_nodes, .. }) = outline {
        found.report(
            !allows_dynamic_nodes,
            format!("--node: slurm.conf has no node named {name:?}"),
        );
    }
    let record = outline.and_then(|outline| outline.node);
    let mut names = vec![record.as_ref().map_or(name, |node| &node.hostname).to_owned()];
    names.extend(names[0].split_once('.').map(|(short, _)| short.to_owned()));
    // Only the node itself knows its full host name.
    names.extend(
        Some(slurmd.node_names()).filter(|local| local[0] == names[0]).into_iter().flatten(),
    );
    NodeIdentity { names, record }
}

/// Whether a table is for the node that was asked about. With none, every table counts.
fn is_for(selection: Option<&Selection>, node: Option<&NodeIdentity>) -> bool {
    selection.zip(node).is_none_or(|(selection, node)| selection.selector.matches(node))
}
