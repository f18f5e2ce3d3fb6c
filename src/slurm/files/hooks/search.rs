//! Follows `Prolog`, `Epilog` and plugstack.conf to nodegate's hooks. It runs in the worker.
//!
//! packaging/removal-guard follows a site's scripts in much the same way.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::EDGES;
use crate::slurm::plugstack::{self, JOB_PLUGIN};
use crate::slurm::{Need, Needed};
use crate::sys::glob::{fixed_part, glob};
use crate::worker::{Task, TaskContext};

const MAX_SCRIPT_BYTES: u64 = 1 << 20;
const MAX_PROGRAMS: usize = 1024;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct FindHooks {
    patterns: [Vec<PathBuf>; 2],
    stack: PathBuf,
    /// Those of `PluginDir`.
    folders: Vec<PathBuf>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Found {
    pub(super) programs: [Programs; 2],
    pub(super) plugin: Option<JobPlugin>,
    /// The folder of nodegate's programs. Empty if it is not known.
    pub(super) home: PathBuf,
}

/// What `Prolog` or `Epilog` leads to.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Programs {
    #[default]
    Unset,
    /// The program that Slurm starts, and that is our hook or calls it.
    Ours(PathBuf),
    /// The site's own program.
    Script(PathBuf),
    /// The pattern of the site's own programs.
    Pattern(PathBuf),
    /// One that this user may not read.
    Unreadable(PathBuf),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct JobPlugin {
    pub(super) name: PathBuf,
    pub(super) is_required: bool,
    pub(super) is_absent: bool,
}

impl FindHooks {
    pub(super) fn of(needs: &[Need]) -> Self {
        let mut task = Self::default();
        for need in needs {
            match (&need.object, EDGES.iter().position(|edge| edge.key == need.key)) {
                (Needed::Programs(pattern), Some(edge)) => {
                    task.patterns[edge].push(pattern.clone());
                }
                (Needed::Plugins { stack, folders }, _) => {
                    (task.stack, task.folders) = (stack.clone(), folders.clone());
                }
                _ => {}
            }
        }
        task
    }

    fn plugin(&self) -> Option<JobPlugin> {
        let ours = |(name, is_required): (PathBuf, bool)| {
            let places = match name.is_absolute() {
                true => vec![name.clone()],
                false => self.folders.iter().map(|folder| folder.join(&name)).collect(),
            };
            let real = places.iter().find_map(|path| path.canonicalize().ok());
            // Without PluginDir, a bare name is in a folder that only Slurm knows.
            let is_absent = real.is_none() && !places.is_empty();
            let is_ours = real.iter().chain([&name]).any(|path| path.ends_with(JOB_PLUGIN));
            is_ours.then_some(JobPlugin { name, is_required, is_absent })
        };
        let all = plugstack::plugins(&self.stack).into_iter().filter_map(ours);
        all.min_by_key(|plugin| plugin.is_absent)
    }
}

impl Task for FindHooks {
    const NAME: &'static str = "find-hooks";
    type Output = Found;

    fn subject(&self) -> Option<String> {
        Some(format!("{self:?}"))
    }

    fn run(self, _: &TaskContext<'_>) -> Found {
        let home = std::env::current_exe().unwrap_or_default().with_file_name("");
        let has_hooks = home.is_absolute() && home.join(EDGES[0].program).exists();
        Found {
            programs: self.patterns.each_ref().map(|patterns| follow(patterns)),
            plugin: self.plugin(),
            home: if has_hooks { home } else { PathBuf::new() },
        }
    }
}

fn follow(patterns: &[PathBuf]) -> Programs {
    let is_denied = |error: io::Error| error.kind() == ErrorKind::PermissionDenied;
    let is_pattern = |path: &&PathBuf| fixed_part(path) != *path;
    let closed = patterns.iter().find(|path| match is_pattern(path) {
        true => fixed_part(path).read_dir().is_err_and(is_denied),
        false => path.metadata().is_err_and(is_denied),
    });
    let (mut unreadable, mut seen) = (closed.cloned(), HashSet::new());
    for first in patterns.iter().flat_map(|pattern| glob(pattern)) {
        let mut unread = vec![first.clone()];
        while let Some(path) = unread.pop().filter(|_| seen.len() < MAX_PROGRAMS) {
            if !seen.insert(path.clone()) {
                continue;
            }
            match read(&path) {
                Ok(Program::Hook) => return Programs::Ours(first),
                Ok(Program::Calls(paths)) => unread.extend(paths),
                Err(error) => unreadable = unreadable.or(is_denied(error).then_some(path)),
            }
        }
    }
    match (unreadable, patterns.iter().find(is_pattern), patterns.last()) {
        (Some(path), ..) => Programs::Unreadable(path),
        (None, Some(pattern), _) => Programs::Pattern(pattern.clone()),
        (None, None, Some(path)) => Programs::Script(path.clone()),
        (None, None, None) => Programs::Unset,
    }
}

enum Program {
    Hook,
    Calls(Vec<PathBuf>),
}

fn read(path: &Path) -> io::Result<Program> {
    let file = path.metadata()?;
    if !file.is_file() || file.mode() & 0o111 == 0 {
        return Ok(Program::Calls(Vec::new()));
    }
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.by_ref().take(2).read_to_end(&mut bytes)?;
    if bytes != b"#!" {
        let real = path.canonicalize()?;
        // Under that name, the program is the health check wherever it runs.
        let is_hook =
            (real.ends_with("nodegate") || is_hook(&real)) && !path.ends_with("nodegate-health");
        return Ok(if is_hook { Program::Hook } else { Program::Calls(Vec::new()) });
    }
    file.take(MAX_SCRIPT_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    Ok(match words(&text).any(|word| is_hook(word.as_ref())) {
        true => Program::Hook,
        false => Program::Calls(words(&text).flat_map(|word| called(word, path)).collect()),
    })
}

fn is_hook(path: &Path) -> bool {
    EDGES.iter().any(|edge| path.ends_with(edge.program))
}

/// Those of a script that may be paths, without its comments.
fn words(script: &str) -> impl Iterator<Item = &str> {
    fn code(line: &str) -> &str {
        let starts_comment =
            |at: &usize| line[..*at].chars().next_back().is_none_or(char::is_whitespace);
        &line
            [..line.match_indices('#').map(|(at, _)| at).find(starts_comment).unwrap_or(line.len())]
    }
    let ends_word = |c: char| c.is_whitespace() || "\"'`;&|()<>=,{}".contains(c);
    script.lines().flat_map(move |line| code(line).split(ends_word))
}

/// The programs that a word of a script may stand for. A script also names the site's filesystems
/// and all of `PATH`, so only a path with a telling name is touched.
fn called(word: &str, script: &Path) -> Vec<PathBuf> {
    let Some((_, rest)) = word.split_once('/') else { return Vec::new() };
    let name = rest.to_lowercase();
    let is_for_jobs = name.contains("prolog") || name.contains("epilog");
    let programs = |path: PathBuf| match is_for_jobs {
        true if path.is_dir() => glob(&path.join("*")),
        true => glob(&path),
        // A script that calls the command itself gives it a subcommand.
        false if name.contains("slurm") && !path.ends_with("nodegate") => vec![path],
        false => Vec::new(),
    };
    // What comes before the first slash may stand for the script's own folder.
    let places = [word.into(), script.with_file_name("").join(rest)];
    places.into_iter().filter(|path: &PathBuf| path.is_absolute()).flat_map(programs).collect()
}

#[cfg(any(test, fuzzing))]
pub(in crate::slurm) fn fuzz(script: &str) {
    words(script).for_each(|word| _ = is_hook(word.as_ref()));
}
