//! What slurmd would do on this node: its options, its installation and its config source.

mod hostlist;
mod install;
mod options;
mod source;

use std::env;
use std::path::PathBuf;

use once_cell::sync::OnceCell;

pub(crate) use hostlist::HostList;
use install::Installation;
pub(crate) use install::{AskVersion, Release};
pub(crate) use options::Options;
pub(crate) use source::{ConfigSource, SRV_NAME, parse_servers};

use crate::sys::{self, Limit};
use crate::worker::Worker;

/// The slurmd that one call is about.
#[derive(Debug, Default)]
pub(crate) struct Slurmd {
    pub(crate) options: Options,
    /// Whether we run inside slurmd, after it has got its configuration.
    configured: bool,
    conf_variable: Option<PathBuf>,
    server_variable: Option<String>,
    installation: Option<Installation>,
    release: OnceCell<Option<Release>>,
}

impl Slurmd {
    /// The slurmd that would be started from this environment with `options`.
    pub(crate) fn to_be_started(options: Options) -> Self {
        Self {
            options,
            configured: false,
            conf_variable: env::var_os("SLURM_CONF").map(PathBuf::from),
            server_variable: env::var("SLURM_CONF_SERVER").ok(),
            installation: Installation::find(),
            release: OnceCell::new(),
        }
    }

    /// The slurmd that has loaded us as a plugin.
    pub(crate) fn this_process() -> Self {
        let arguments = std::fs::read("/proc/self/cmdline").unwrap_or_default();
        let arguments = String::from_utf8_lossy(&arguments);
        Self {
            configured: true,
            installation: env::current_exe().ok().map(Installation::at),
            ..Self::to_be_started(Options::parse(arguments.split_terminator('\0').skip(1)))
        }
    }

    /// Whether anything suggests that this machine is meant to run slurmd.
    pub(crate) fn is_expected(&self) -> bool {
        self.installation.is_some()
            || self.options != Options::default()
            || self.conf_variable.is_some()
            || self.server_variable.is_some()
    }

    /// The installed release. `None` without Slurm, or while slurmd does not answer.
    pub(crate) fn release(&self, worker: &mut Worker, limit: Limit<'_>) -> Option<Release> {
        if let Some(release) = self.release.get() {
            return *release;
        }
        // Not `get_or_init`, which would make one check wait for another's limit.
        let program = self.installation.as_ref()?.slurmd.clone();
        let release = worker.run(&AskVersion { program }, limit).ok()?;
        *self.release.get_or_init(|| release)
    }

    /// The names that this node may go by, the likeliest first.
    pub(crate) fn node_names(&self) -> Vec<String> {
        if let Some(name) = &self.options.node_name {
            return vec![name.clone()];
        }
        let full = sys::hostname();
        match full.split_once('.') {
            Some((short, _)) => vec![short.to_owned(), full],
            None => vec![full],
        }
    }
}
