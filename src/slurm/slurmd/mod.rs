//! What slurmd would do on this node: its options, its installation and its config source.

pub(super) mod absence;
pub(super) mod fetch;
pub(super) mod install;
pub(super) mod launch;
pub(super) mod library;
pub(super) mod options;
pub(super) mod source;
pub(super) mod systemctl;
pub(super) mod try_conf;
pub(super) mod unit;
pub(super) mod version;

use std::env;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use once_cell::sync::OnceCell;

use self::fetch::Fetch;
use self::install::{ASK_TIMEOUT, Search};
use self::launch::{LIBRARY_PATH, Program, SlurmdCommand, Variables};
use self::options::Dynamic;
use self::try_conf::{Tried, TryConf};
use self::unit::Unit;
use super::{
    AskVersion, ConfCache, ConfigSource, Installation, KnownAs, NodeIdentity, Options, ParsedConf,
    PrintGres, SlurmVersion,
};
use crate::report::Fault;
use crate::sys::{self, TimeLimit};
use crate::worker::{self, OneOffRunner, Worker};

/// The arguments that this process was started with.
fn own_options() -> Vec<String> {
    let arguments = sys::launch::original_arguments().unwrap_or_default();
    arguments.iter().skip(1).map(|word| word.to_string_lossy().into_owned()).collect()
}

/// The variables that say where slurmd gets its configuration.
const SOURCE_VARIABLES: [&str; 2] = ["SLURM_CONF", "SLURM_CONF_SERVER"];

/// How a call stands to slurmd.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Role {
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
    pub(super) role: Role,
    /// How much memory its unit lets it lock, unless we have its limits ourselves.
    unit_memlock: Option<u64>,
    /// What its unit runs between this hold and slurmd.
    pub(crate) later_command: Option<String>,
    conf_variable: Option<PathBuf>,
    server_variable: Option<String>,
    search: Search,
    pub(super) installation: OnceCell<Installation>,
    /// Whether we run inside slurmd, at whatever stage.
    is_our_program: bool,
    version: OnceCell<Option<SlurmVersion>>,
    /// When this process began, if it is slurmd.
    pub(super) began_at: Option<Duration>,
    /// Whether this is a watch, in which the munge check does not call the controller.
    pub(crate) is_watched: bool,
    /// The names that it started with, if they are known.
    names: Vec<String>,
    /// Whether `options` has its name from an earlier read of the record, and not from `-N`.
    has_learnt_name: bool,
    /// Whether this process is a configless slurmd.
    pub(super) has_fetched: bool,
}

impl Slurmd {
    /// The slurmd that slurmd.service starts, unless the environment names another's files.
    pub(crate) fn observed() -> Self {
        Self::running(&[])
    }

    fn new(arguments: Vec<String>, search: Search) -> Self {
        let variable = |key| launch::variable(&search.variables, key);
        let [conf_variable, server_variable] = SOURCE_VARIABLES.map(variable);
        Self {
            options: Options::parse(arguments.iter().map(String::as_str)),
            arguments,
            conf_variable: conf_variable.map(PathBuf::from),
            server_variable,
            search,
            ..Self::default()
        }
    }

    /// The slurmd that will be started from this environment with `arguments`. In its own unit,
    /// those on the unit's `ExecStart=` line count too.
    pub(crate) fn to_be_started(arguments: &[String]) -> Self {
        let is_own = Unit::has_started_us();
        let unit = Unit::load(&OneOffRunner::new(), is_own);
        let mut variables = if is_own { unit.variables.clone() } else { unit.environment.clone() };
        variables.retain(|key, _| {
            is_own || !(SOURCE_VARIABLES.contains(&&**key) || env::var_os(key).is_some())
        });
        let search = Search::new(&unit, variables);
        let Unit { arguments: mut all, later_command, .. } =
            if is_own { unit } else { Unit::default() };
        if !all.ends_with(arguments) {
            all.extend_from_slice(arguments);
        }
        Self { role: Role::Starter, later_command, ..Self::new(all, search) }
    }

    /// The slurmd that its unit will start again, after it has failed.
    pub(crate) fn to_be_restarted(arguments: &[String]) -> Self {
        Self { role: Role::Starter, ..Self::running(arguments) }
    }

    /// The slurmd that was started with `arguments`, or else with its unit's.
    pub(crate) fn running(arguments: &[String]) -> Self {
        let unit = Unit::load(&OneOffRunner::new(), false);
        let has_own_source = SOURCE_VARIABLES.iter().any(|key| env::var_os(key).is_some());
        let mut variables = unit.environment.clone();
        variables.retain(|key, _| !(has_own_source && SOURCE_VARIABLES.contains(&&**key)));
        let arguments =
            if arguments.is_empty() && !has_own_source { &unit.arguments } else { arguments };
        let unit_memlock = unit.memlock.filter(|_| systemctl::is_running());
        Self { unit_memlock, ..Self::new(arguments.to_vec(), Search::new(&unit, variables)) }
    }

    /// The slurmd that has called us before it looks for its configuration.
    pub(crate) fn about_to_fetch() -> Self {
        let search = Search::new(&Unit::default(), Variables::new());
        let running = env::current_exe().ok().map(|path| search.installation(&path, path.clone()));
        Self {
            role: Role::Starter,
            installation: running.map_or_else(OnceCell::new, OnceCell::from),
            is_our_program: true,
            ..Self::new(own_options(), search)
        }
    }

    /// Takes the configuration's `slurmd_path`.
    pub(crate) fn at(mut self, path: Option<PathBuf>) -> Self {
        self.search.named = path.map(|path| (path, "slurmd_path")).or(self.search.named);
        self
    }

    /// slurmd keeps the name that it started with, whatever the host is called later.
    pub(crate) fn known_as(mut self, known: Option<&KnownAs>) -> Self {
        let is_meant =
            |known: &&KnownAs| self.options.node_name.iter().all(|name| *name == known.node);
        if let Some(KnownAs { node, hosts }) = known.filter(is_meant) {
            self.has_learnt_name |= self.options.node_name.is_none();
            (self.options.node_name, self.names) = (Some(node.clone()), hosts.clone());
        }
        self
    }

    /// Whether the controller picks one of its FUTURE records for it, perhaps another at each start.
    pub(crate) fn takes_any_record(&self) -> bool {
        self.options.dynamic == Some(Dynamic::Future)
            && (self.options.node_name.is_none() || self.has_learnt_name)
    }

    /// The slurmd that has called us with slurm.conf loaded, but `SLURM_CONF` not yet set.
    pub(crate) fn about_to_read_gres() -> Self {
        let slurmd = Self::about_to_fetch();
        let exists = |path: &Path| !matches!(worker::inspect_once(path), Ok(None));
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

    /// Whether slurmd's environment may have this variable.
    pub(crate) fn has_variable(&self, name: &str) -> bool {
        self.search.variables.contains_key(name) || env::var_os(name).is_some()
    }

    /// The variable, for a program that may need slurmd's libraries.
    pub(crate) fn library_path(&self) -> Option<(String, String)> {
        Some((LIBRARY_PATH.to_owned(), launch::variable(self.variables(), LIBRARY_PATH)?))
    }

    /// How many bytes slurmd, and so a job, may lock.
    pub(crate) fn memlock(&self) -> Option<u64> {
        self.unit_memlock.or_else(|| Some(getrlimit(Resource::RLIMIT_MEMLOCK).ok()?.1))
    }

    /// The variables that Slurm's programs are given.
    pub(super) fn variables(&self) -> &Variables {
        &self.search.variables
    }

    pub(crate) fn is_this_process(&self) -> bool {
        self.role == Role::ThisProcess
    }

    /// Whether we run in a slurmd that is older than the last change to a file.
    #[cfg(feature = "nvml")]
    pub(crate) fn began_before(&self, path: &Path) -> bool {
        let is_newer = |began| {
            path.metadata().is_ok_and(|file| super::files::conf::change_time(&file) >= began)
        };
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

    /// Whether a fetch that failed so may work for slurmd, whose unit has yet to prepare its spool.
    pub(crate) fn may_store_later(&self, cause: &str) -> bool {
        self.later_command.is_some() && fetch::is_about_spool(cause)
    }

    /// Looks for Slurm until it has been found once.
    pub(crate) fn installation(
        &self,
        limit: TimeLimit<'_>,
    ) -> Result<Option<&Installation>, Fault> {
        // Not `get_or_try_init`, which would make one check wait for another's limit.
        if self.installation.get().is_none()
            && let Some(found) = self.search.run(limit)?
        {
            let _ = self.installation.set(found);
        }
        Ok(self.installation.get())
    }

    /// One of Slurm's other programs: beside slurmd, or else in `PATH`.
    pub(crate) fn command(&self, name: &str, limit: TimeLimit<'_>) -> Option<Program> {
        let path = match self.installation(limit) {
            Ok(Some(installation)) => installation.command(name, limit),
            Ok(None) | Err(_) => self.search.command(name, limit),
        };
        Some(Program { path: path?, variables: self.variables().clone() })
    }

    /// How to get the files from the controller. `-Z` and `-F` are left out: `-F` would register.
    pub(super) fn fetch(&self) -> Option<Fetch> {
        let mut arguments = self.options.identity();
        let servers = self.options.conf_server.iter();
        arguments.extend(servers.map(|servers| format!("--conf-server={servers}")));
        self.slurmd_command(arguments).map(Fetch)
    }

    /// How to have slurmd list the GRES that it would register with this slurm.conf.
    pub(crate) fn print_gres(&self, conf: &Path, limit: TimeLimit<'_>) -> Option<PrintGres> {
        let slurmd = self.as_this_node()?;
        let key_folders = self.key_folders(Some(conf), limit);
        let version = self.version(&mut Worker::only_for::<AskVersion>(), limit);
        Some(PrintGres { slurmd, version, conf: path::absolute(conf).ok()?, key_folders })
    }

    /// Whether slurmd starts, and reads this slurm.conf to its end. `None` without a slurmd.
    pub(crate) fn try_conf(
        &self,
        conf: &Path,
        worker: &mut Worker,
        limit: TimeLimit<'_>,
    ) -> Option<Tried> {
        let slurmd = self.as_this_node()?;
        let task = TryConf { slurmd, conf: path::absolute(conf).ok()? };
        // Slurm 24.11 tries munged for 2 s, and another caller's trial may come first.
        let tried = worker.run(&task, limit.at_most(3 * ASK_TIMEOUT));
        Some(tried.unwrap_or_else(|no_answer| Tried::Unknown(format!("it {no_answer}"))))
    }

    /// With the options that make it this node, of which none registers.
    fn as_this_node(&self) -> Option<SlurmdCommand> {
        self.slurmd_command([self.options.identity(), self.options.description()].concat())
    }

    fn slurmd_command(&self, arguments: Vec<String>) -> Option<SlurmdCommand> {
        let program = self.installation.get()?.slurmd.clone();
        Some(SlurmdCommand { program, arguments })
    }

    /// Where slurm.key may be. A fetched slurm.conf has none beside it.
    pub(crate) fn key_folders(&self, conf: Option<&Path>, limit: TimeLimit<'_>) -> Vec<PathBuf> {
        if self.installation.get().is_some_and(|found| !found.is_packaged()) {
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

    pub(crate) fn known_version(&self) -> Option<SlurmVersion> {
        *self.version.get()?
    }

    /// The installed release. `None` without Slurm, or while slurmd does not answer.
    pub(crate) fn version(
        &self,
        worker: &mut Worker,
        limit: TimeLimit<'_>,
    ) -> Option<SlurmVersion> {
        if let Some(version) = self.version.get() {
            return *version;
        }
        let program = self.installation(limit).ok()??.slurmd.clone();
        let version = worker.run(&AskVersion { program }, limit.at_most(ASK_TIMEOUT)).ok()?;
        version.inspect(|version| version.remember());
        *self.version.get_or_init(|| version)
    }

    /// From `-N`, or from the variable that slurmd sets for its health check.
    pub(crate) fn given_node_name(&self) -> Option<String> {
        self.options.node_name.clone().or(env::var("SLURMD_NODENAME").ok())
    }

    /// By the files that are on the node now.
    pub(crate) fn identify(&self) -> NodeIdentity {
        NodeIdentity::of(self, self.read_files_once().as_deref())
    }

    /// `None` unless Slurm's files are on the node, and answer promptly.
    pub(crate) fn read_files_once(&self) -> Option<Arc<ParsedConf>> {
        let interrupt = &sys::Waker::new().ok()?;
        let limit = TimeLimit::after(ASK_TIMEOUT, interrupt);
        // Where slurm.conf is depends on where slurmd is.
        let _ = self.installation(limit);
        Some(ConfCache::passive().read(self, limit).ok()?.parsed)
    }

    /// The names that this node may go by, the likeliest first.
    pub(crate) fn node_names(&self) -> Vec<String> {
        if !self.names.is_empty() {
            return self.names.clone();
        }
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

/// Reads any text as slurmd's unit, its file of variables, and what it prints.
#[cfg(any(test, fuzzing))]
pub(super) fn fuzz(text: &str) {
    Unit::parse([format!("[Service]\n{text}")], None, |_| text.to_owned());
    launch::error_in(text);
    absence::last_error_in(text);
    systemctl::UnitStatus::parse(text);
    library::fuzz(text);
    version::fuzz(text);
    try_conf::fuzz(text);
    super::Printed::read(text.lines().map(Into::into).collect(), text.len().is_multiple_of(2));
}
