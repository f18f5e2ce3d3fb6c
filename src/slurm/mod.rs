//! What slurmd would do on this node: its options, its installation and its config source.

mod cluster;
mod conf;
mod fetch;
mod gres;
mod hostlist;
mod install;
mod node;
mod options;
mod scontrol;
mod source;
mod survey;
mod surveyor;

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use once_cell::sync::OnceCell;

pub(crate) use cluster::{Authentication, ServiceRules};
pub(crate) use fetch::Fetch;
pub(crate) use gres::AutoDetect;
#[cfg(feature = "nvml")]
pub(crate) use gres::Gpus;
pub(crate) use hostlist::HostList;
use install::Installation;
pub(crate) use install::{AskVersion, Release};
pub(crate) use node::Hardware;
pub(crate) use options::Options;
pub(crate) use scontrol::{CallScontrol, Daemon, Flag, NewState, NodeRecord, Scontrol, Update};
pub(crate) use source::{ConfigSource, SRV_NAME, parse_servers};
#[cfg(any(test, fuzzing))]
pub(crate) use survey::fuzz;
pub(crate) use survey::{Survey, TakeSurvey};
pub(crate) use surveyor::{NoReading, Overrides, Reading, Surveyor};

use crate::sys::{self, Limit};
use crate::worker::{self, Worker};

/// Leaves time for the rest of a look if slurmd is on a dead mount.
const VERSION_TIMEOUT: Duration = Duration::from_secs(3);

/// The arguments that this process was started with.
pub(crate) fn own_options() -> Vec<String> {
    let arguments = sys::launch::original_arguments().unwrap_or_default();
    arguments.iter().skip(1).map(|word| word.to_string_lossy().into_owned()).collect()
}

/// How a call stands to slurmd.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Role {
    /// It only looks, and changes nothing of Slurm's.
    #[default]
    Observer,
    /// It holds a slurmd that has not started, and may fetch its files.
    Starter,
    /// It runs inside slurmd, which has read its files.
    ThisProcess,
}

/// The slurmd that one call is about.
#[derive(Debug, Default)]
pub(crate) struct Slurmd {
    pub(crate) options: Options,
    role: Role,
    conf_variable: Option<PathBuf>,
    server_variable: Option<String>,
    installation: Option<Installation>,
    release: OnceCell<Option<Release>>,
    /// When this process began, if it is slurmd.
    began_at: Option<Duration>,
    /// Whether this process is a configless slurmd.
    has_fetched: bool,
}

impl Slurmd {
    /// The slurmd that would be started from this environment.
    pub(crate) fn observed() -> Self {
        Self {
            conf_variable: env::var_os("SLURM_CONF").map(PathBuf::from),
            server_variable: env::var("SLURM_CONF_SERVER").ok(),
            installation: Installation::find(),
            ..Self::default()
        }
    }

    /// For a caller that needs only the release, which it may have found out a moment ago.
    pub(crate) fn recently_observed() -> Self {
        match Release::recalled() {
            Some(release) => Self { release: Some(release).into(), ..Self::default() },
            None => Self::observed(),
        }
    }

    /// The slurmd that will be started from this environment with `options`.
    pub(crate) fn to_be_started(options: Options) -> Self {
        Self { options, role: Role::Starter, ..Self::observed() }
    }

    /// The slurmd that was started from this environment with `options`.
    pub(crate) fn running(options: Options) -> Self {
        Self { options, ..Self::observed() }
    }

    /// The slurmd that has called us before it looks for its configuration.
    pub(crate) fn about_to_fetch() -> Self {
        Self {
            options: Options::parse(own_options().iter().map(String::as_str)),
            role: Role::Starter,
            installation: env::current_exe().ok().map(Installation::at),
            ..Self::observed()
        }
    }

    /// The slurmd that has called us with slurm.conf loaded, but `SLURM_CONF` not yet set.
    pub(crate) fn about_to_read_gres() -> Self {
        let slurmd = Self::about_to_fetch();
        let exists = |path: &Path| !matches!(worker::inspect_early(path), Ok(None));
        let (conf_variable, has_fetched) = match slurmd.config_source(exists) {
            ConfigSource::File(path) => (Some(path), false),
            ConfigSource::Servers(_) | ConfigSource::Srv => {
                let cache = Path::new(fetch::CACHE_LINK).read_link().ok();
                (cache.as_ref().map(|folder| folder.join("slurm.conf")), cache.is_some())
            }
        };
        let began_at = Some(sys::wall_clock());
        Self { role: Role::ThisProcess, conf_variable, has_fetched, began_at, ..slurmd }
    }

    /// The slurmd that has loaded us as a plugin.
    pub(crate) fn this_process() -> Self {
        let began_at = sys::launch::began_at();
        let mut slurmd = Self { role: Role::ThisProcess, began_at, ..Self::about_to_fetch() };
        let environment = sys::launch::original_environment().unwrap_or_default();
        let was_named = slurmd.options.conf_file.is_some()
            || environment.iter().any(|entry| entry.to_bytes().starts_with(b"SLURM_CONF="));
        slurmd.has_fetched = (slurmd.options.conf_server.is_some() || !was_named)
            && slurmd
                .conf_variable
                .as_ref()
                .is_some_and(|path| path.ends_with("conf-cache/slurm.conf"));
        slurmd
    }

    pub(crate) fn is_this_process(&self) -> bool {
        self.role == Role::ThisProcess
    }

    /// Whether we run in a slurmd that is older than the last change to a file.
    #[cfg(feature = "nvml")]
    pub(crate) fn began_before(&self, path: &Path) -> bool {
        let is_newer = |began| path.metadata().is_ok_and(|file| conf::change_time(&file) >= began);
        self.began_at.is_some_and(is_newer)
    }

    /// How to get the files from the controller. `-Z` and `-F` are left out: `-F` would register.
    fn fetch(&self) -> Option<Fetch> {
        let Options { conf_server, node_name, credentials, .. } = &self.options;
        let mut arguments = credentials.clone();
        arguments.extend(conf_server.iter().map(|servers| format!("--conf-server={servers}")));
        arguments.extend(node_name.iter().map(|name| format!("-N{name}")));
        Some(Fetch { program: self.installation.as_ref()?.slurmd.clone(), arguments })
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
        let release = worker.run(&AskVersion { program }, limit.at_most(VERSION_TIMEOUT)).ok()?;
        release.inspect(|release| release.remember());
        *self.release.get_or_init(|| release)
    }

    /// From `-N`, or from the variable that slurmd sets for its health check.
    pub(crate) fn given_node_name(&self) -> Option<String> {
        self.options.node_name.clone().or(env::var("SLURMD_NODENAME").ok())
    }

    /// The names that this node may go by, the likeliest first.
    pub(crate) fn node_names(&self) -> Vec<String> {
        if let Some(name) = self.given_node_name() {
            return vec![name];
        }
        let full = sys::hostname();
        match full.split_once('.') {
            Some((short, _)) => vec![short.to_owned(), full],
            None => vec![full],
        }
    }
}
