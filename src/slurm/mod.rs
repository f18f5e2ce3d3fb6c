//! What slurmd would do on this node: its options, its installation and its config source.

mod cluster;
mod conf;
mod fetch;
mod gres;
mod hostlist;
mod install;
mod launch;
mod library;
mod node;
mod options;
mod release;
mod scontrol;
mod source;
mod survey;
mod surveyor;
mod unit;

use std::collections::BTreeMap;
use std::env;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use once_cell::sync::OnceCell;

pub(crate) use cluster::{Authentication, ServiceRules};
pub(crate) use fetch::Fetch;
#[cfg(feature = "nvml")]
pub(crate) use gres::Gpus;
pub(crate) use gres::{AutoDetect, Gres, PrintGres, Printed};
pub(crate) use hostlist::HostList;
use install::{ASK_TIMEOUT, Search};
pub(crate) use install::{Installation, NO_SLURMD};
use launch::Invocation;
pub(crate) use library::FindLibrary;
pub(crate) use node::{Hardware, Node};
pub(crate) use options::Options;
pub(crate) use release::{AskVersion, Release};
pub(crate) use scontrol::{
    CallController, Daemon, Flag, NewState, NodeRecord, Ping, Scontrol, Update,
};
pub(crate) use source::{ConfigSource, SRV_NAME, parse_servers};
#[cfg(any(test, fuzzing))]
pub(crate) use survey::fuzz;
pub(crate) use survey::{Survey, TakeSurvey};
pub(crate) use surveyor::{NoReading, Overrides, Reading, Surveyor, cannot_fetch};
pub(crate) use unit::ListUnit;
use unit::Unit;

use crate::report::Fault;
use crate::sys::{self, Limit};
use crate::worker::{self, Early, Worker};

/// The arguments that this process was started with.
fn own_options() -> Vec<String> {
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

/// The slurmd that one call is about. The default is about none, and finds none.
#[derive(Debug, Default)]
pub(crate) struct Slurmd {
    pub(crate) arguments: Vec<String>,
    pub(crate) options: Options,
    role: Role,
    /// Those that its command line gives it, which we do not inherit.
    variables: BTreeMap<String, String>,
    conf_variable: Option<PathBuf>,
    server_variable: Option<String>,
    search: Search,
    installation: OnceCell<Installation>,
    /// Whether we run inside slurmd, at whatever stage.
    is_our_program: bool,
    release: OnceCell<Option<Release>>,
    /// When this process began, if it is slurmd.
    began_at: Option<Duration>,
    /// Whether this process is a configless slurmd.
    has_fetched: bool,
}

impl Slurmd {
    /// The slurmd that slurmd.service starts, unless the environment names another's files.
    pub(crate) fn observed() -> Self {
        Self::running(&[])
    }

    fn new(
        arguments: Vec<String>,
        search: Search,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Self {
        Self {
            options: Options::parse(arguments.iter().map(String::as_str)),
            arguments,
            conf_variable: variable("SLURM_CONF").map(PathBuf::from),
            server_variable: variable("SLURM_CONF_SERVER"),
            search,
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

    /// The slurmd that will be started from this environment with `arguments`. In its own unit,
    /// those on the unit's `ExecStart=` line count too.
    pub(crate) fn to_be_started(arguments: &[String]) -> Self {
        let is_own = Unit::has_started_us();
        let unit = Unit::load(&Early::new(), is_own);
        let search = Search::new(&unit);
        let Unit { arguments: mut all, variables, .. } =
            if is_own { unit } else { Unit::default() };
        if !all.ends_with(arguments) {
            all.extend_from_slice(arguments);
        }
        let variable = |key: &str| variables.get(key).cloned().or_else(|| env::var(key).ok());
        let slurmd = Self::new(all, search, variable);
        Self { role: Role::Starter, variables, ..slurmd }
    }

    /// The slurmd that was started with `arguments`, or else with its unit's.
    pub(crate) fn running(arguments: &[String]) -> Self {
        let unit = Unit::load(&Early::new(), false);
        let search = Search::new(&unit);
        if ["SLURM_CONF", "SLURM_CONF_SERVER"].iter().any(|key| env::var_os(key).is_some()) {
            return Self::new(arguments.to_vec(), search, |key| env::var(key).ok());
        }
        let arguments = if arguments.is_empty() { &unit.arguments } else { arguments };
        let slurmd =
            Self::new(arguments.to_vec(), search, |key| unit.environment.get(key).cloned());
        Self { variables: unit.variables, ..slurmd }
    }

    /// The slurmd that has called us before it looks for its configuration.
    pub(crate) fn about_to_fetch() -> Self {
        let search = Search::new(&Unit::default());
        let own = env::current_exe().ok().map(|path| search.installation(&path, path.clone()));
        Self {
            role: Role::Starter,
            installation: own.map_or_else(OnceCell::new, OnceCell::from),
            is_our_program: true,
            ..Self::new(own_options(), search, |key| env::var(key).ok())
        }
    }

    /// Takes the configuration's `slurmd_path`.
    pub(crate) fn at(mut self, path: Option<PathBuf>) -> Self {
        self.search.named = path.map(|path| (path, "slurmd_path")).or(self.search.named);
        self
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

    /// Whether a hold is keeping this slurmd from registering.
    pub(crate) fn is_held(&self) -> bool {
        self.role != Role::Observer
    }

    /// Whether slurmd has been found and has not fetched its files yet, so that we may.
    pub(crate) fn may_fetch(&self) -> bool {
        self.role == Role::Starter && self.installation.get().is_some()
    }

    /// Looks for Slurm until it has been found once.
    pub(crate) fn installation(&self, limit: Limit<'_>) -> Result<Option<&Installation>, Fault> {
        // Not `get_or_try_init`, which would make one check wait for another's limit.
        if self.installation.get().is_none()
            && let Some(found) = self.search.run(limit)?
        {
            let _ = self.installation.set(found);
        }
        Ok(self.installation.get())
    }

    /// One of Slurm's other programs: beside slurmd, or else in `PATH`.
    pub(crate) fn command(&self, name: &str, limit: Limit<'_>) -> Option<PathBuf> {
        match self.installation(limit) {
            Ok(Some(installation)) => installation.command(name, limit),
            Ok(None) | Err(_) => self.search.command(name, limit),
        }
    }

    /// How to get the files from the controller. `-Z` and `-F` are left out: `-F` would register.
    fn fetch(&self) -> Option<Fetch> {
        let mut arguments = self.options.identity();
        let servers = self.options.conf_server.iter();
        arguments.extend(servers.map(|servers| format!("--conf-server={servers}")));
        self.invocation(arguments).map(Fetch)
    }

    /// How to have slurmd list the GRES that it would register with this slurm.conf.
    pub(crate) fn print_gres(&self, conf: &Path, limit: Limit<'_>) -> Option<PrintGres> {
        let slurmd =
            self.invocation([self.options.identity(), self.options.description()].concat())?;
        let key_folders = self.key_folders(Some(conf), limit);
        let release = self.release(&mut Worker::only_for::<AskVersion>(), limit);
        Some(PrintGres { slurmd, release, conf: path::absolute(conf).ok()?, key_folders })
    }

    fn invocation(&self, arguments: Vec<String>) -> Option<Invocation> {
        let program = self.installation.get()?.slurmd.clone();
        Some(Invocation { program, arguments, variables: self.variables.clone() })
    }

    /// Where slurm.key may be. A fetched slurm.conf has none beside it.
    fn key_folders(&self, conf: Option<&Path>, limit: Limit<'_>) -> Vec<PathBuf> {
        if self.installation.get().is_some_and(|own| !own.is_packaged()) {
            self.confirm_default_conf(limit);
        }
        let confs = conf.map(Path::to_owned).into_iter().chain(self.default_confs());
        confs.map(|path| path.with_file_name("")).collect()
    }

    /// Whether options or the environment speak of a slurmd, be it found or not.
    pub(crate) fn is_described(&self) -> bool {
        self.options != Options::default()
            || self.conf_variable.is_some()
            || self.server_variable.is_some()
    }

    /// The installed release. `None` without Slurm, or while slurmd does not answer.
    pub(crate) fn release(&self, worker: &mut Worker, limit: Limit<'_>) -> Option<Release> {
        if let Some(release) = self.release.get() {
            return *release;
        }
        let program = self.installation(limit).ok()??.slurmd.clone();
        let release = worker.run(&AskVersion { program }, limit.at_most(ASK_TIMEOUT)).ok()?;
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

/// Reads any text as slurmd's unit, its file of variables, and its list of GRES.
#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz_text(text: &str) {
    Unit::parse([format!("[Service]\n{text}")], None, |_| text.to_owned());
    Printed::read(text.lines().map(Into::into).collect(), text.len().is_multiple_of(2));
}
