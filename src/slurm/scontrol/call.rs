//! One call to the controller, as the worker makes it.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};

use nix::sys::memfd::{MFdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use super::sack::Sack;
use crate::slurm::slurmd::launch::{self, Variables};
use crate::sys::libslurm::Library;
use crate::text;
use crate::worker::{Task, TaskContext};

/// Variables that change the format, the cluster or the node.
const MISLEADING: [&str; 5] =
    ["SCONTROL_", "SINFO_", "SQUEUE_", "SLURM_CLUSTERS", "SLURMD_NODENAME"];

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Client {
    Command {
        program: PathBuf,
        arguments: Vec<OsString>,
    },
    /// Gets only these nodes' records, where scontrol gets those of all nodes.
    Library {
        path: PathBuf,
        nodes: Vec<String>,
    },
}

/// Where the client gets its settings.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Conf {
    File(PathBuf),
    Text(String),
    /// From these servers, or else wherever Slurm finds them.
    Fetched(Option<String>),
}

/// The exit status of a program whose libraries cannot be loaded.
const NOT_LOADED: i32 = 127;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum ScontrolError {
    /// The call was not made, for a reason on this node.
    #[error("{0}")]
    NotMade(String),
    #[error("the controller has no record of this node")]
    NoSuchNode,
    /// The controller did not answer, or refused. In Slurm's words.
    #[error("{0}")]
    Failed(String),
}

/// A character for each byte. As a list of numbers, the records of a large cluster would take
/// seconds to come from the worker.
#[derive(Serialize, Deserialize)]
pub(crate) struct RawOutput(String);

impl RawOutput {
    pub(super) fn into_bytes(self) -> Vec<u8> {
        self.0.chars().map(|byte| byte as u8).collect()
    }
}

/// It may change the worker's mounts and environment, so each call needs a new worker.
#[derive(Serialize, Deserialize)]
pub(crate) struct CallController {
    pub(super) client: Client,
    pub(super) conf: Conf,
    pub(super) variables: Variables,
    pub(super) node_name: Option<String>,
    pub(super) sack: Option<Sack>,
    pub(super) time_format: String,
}

impl Task for CallController {
    const NAME: &'static str = "call-controller";
    /// The write may have been made, and its record must be read again first.
    const MAY_REPEAT: bool = false;
    type Output = Result<RawOutput, ScontrolError>;

    fn subject(&self) -> Option<String> {
        let (Client::Command { program: path, .. } | Client::Library { path, .. }) = &self.client;
        Some(format!("{path:?} {:?} {:?}", self.conf, self.node_name))
    }

    fn run(self, context: &TaskContext<'_>) -> Self::Output {
        let mut environment = vec![("SLURM_TIME_FORMAT", self.time_format)];
        environment.extend(self.node_name.map(|name| ("SLURMD_NODENAME", name)));
        let (conf, _kept_open) = match self.conf {
            Conf::File(path) => (Some(path), None),
            Conf::Text(text) => {
                let file = in_memory(&text)
                    .map_err(|error| ScontrolError::NotMade(text::cause(&error)))?;
                (
                    Some(format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd()).into()),
                    Some(file),
                )
            }
            Conf::Fetched(servers) => {
                environment.extend(servers.map(|list| ("SLURM_CONF_SERVER", list)));
                (None, None)
            }
        };
        environment.extend(conf.iter().map(|path| ("SLURM_CONF", path.to_string_lossy().into())));
        let sackd = self.sack.zip(conf).map(|(sack, conf)| sack.provide(&conf, context));
        let _sackd = sackd.transpose().map_err(ScontrolError::NotMade)?;

        let inherited = env::vars_os().filter_map(|(key, _)| key.into_string().ok());
        let is_misleading = |key: &String| MISLEADING.iter().any(|start| key.starts_with(start));
        let unset = inherited.filter(is_misleading);
        let set = environment.into_iter().map(|(key, value)| (key.to_owned(), Some(value)));
        let units = self.variables.into_iter().filter(|(key, _)| !is_misleading(key));
        let units = units.map(|(key, value)| (key, Some(value)));
        let changes: Vec<_> = unset.map(|key| (key, None)).chain(units).chain(set).collect();
        let output = match self.client {
            Client::Command { program, arguments } => run(&program, &arguments, &changes, context),
            Client::Library { path, nodes } => (context.is_own_process())
                .then(|| Library::open(&path)?.show_nodes(&nodes, &changes))
                .flatten()
                .ok_or_else(|| ScontrolError::NotMade(format!("cannot use {}", path.display())))?
                .map_err(ScontrolError::Failed),
        };
        output.map(|bytes| RawOutput(bytes.into_iter().map(char::from).collect()))
    }
}

fn in_memory(text: &str) -> io::Result<File> {
    let mut file = File::from(memfd_create("slurm.conf", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(text.as_bytes()).map(|()| file)
}

fn run(
    program: &Path,
    arguments: &[OsString],
    changes: &[(String, Option<String>)],
    context: &TaskContext<'_>,
) -> Result<Vec<u8>, ScontrolError> {
    let mut command = Command::new(program);
    for (key, value) in changes {
        match value {
            Some(value) => command.env(key, value),
            None => command.env_remove(key),
        };
    }
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let output =
        context.spawn(&mut command).and_then(|child| child.wait_with_output()).map_err(|e| {
            ScontrolError::NotMade(format!("cannot run {}: {}", program.display(), text::cause(&e)))
        })?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|b| String::from_utf8_lossy(b));
    // Its own complaints have no "error:" before them.
    let logged = stderr.lines().find_map(launch::error_in).or(stderr.lines().next());
    let problem = stdout.lines().next().or(logged).unwrap_or("it failed").to_owned();
    // A client that cannot start, as without its plugins or libraries, says nothing of the controller.
    let has_started =
        output.status.code().is_some_and(|code| code != NOT_LOADED) && !stderr.contains("fatal: ");
    Err(match has_started {
        true if problem.starts_with("Node ") && problem.ends_with(" not found") => {
            ScontrolError::NoSuchNode
        }
        true => ScontrolError::Failed(problem),
        false => ScontrolError::NotMade(problem),
    })
}
