//! What slurmd.service starts, read from its files: a hold may not be able to reach systemd.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde::{Deserialize, Serialize};

use crate::sys;
use crate::worker::{OneOffRunner, ReadFile, Task, TaskContext};

pub(super) const NAME: &str = "slurmd.service";
const MAX_FILE_MIB: u64 = 1;

/// In systemd's order: a file in one hides those of the same name in later ones.
const FOLDERS: [&str; 8] = [
    "/run/systemd/transient",
    "/run/systemd/generator.early",
    "/etc/systemd/system",
    "/run/systemd/system",
    "/run/systemd/generator",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

/// Programs that start slurmd as it is. Another may take it into a container, where its paths mean
/// something else.
const LAUNCHERS: [&str; 8] =
    ["env", "numactl", "taskset", "nice", "ionice", "chrt", "prlimit", "stdbuf"];

/// All is empty where there is no such unit.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Unit {
    /// `None` if the unit starts slurmd through a script, or leaves it to `PATH`.
    pub(super) program: Option<PathBuf>,
    pub(super) arguments: Vec<String>,
    pub(super) environment: BTreeMap<String, String>,
    /// The part of `environment` that `env` sets for slurmd alone.
    pub(super) variables: BTreeMap<String, String>,
    /// The first program that runs between nodegate's `ExecStartPre=` and slurmd.
    pub(super) later_command: Option<String>,
    /// The hard limit on locked memory, in bytes. `None` if the unit leaves that to systemd.
    pub(super) memlock: Option<u64>,
}

impl Unit {
    /// A file that cannot be read counts as empty. A command of the unit, `is_own`, has its
    /// environment from systemd, and need not work that out.
    pub(super) fn load(runner: &OneOffRunner, is_own: bool) -> Self {
        let places = FOLDERS.map(|folder| Path::new(folder).join(format!("{NAME}.d")));
        let read = |path: &Path| {
            let task = ReadFile { path: path.to_owned(), max_mib: MAX_FILE_MIB };
            let content = runner.run(task, [path]).ok().and_then(Result::ok);
            content
                .map(|file| String::from_utf8_lossy(&file.bytes).into_owned())
                .unwrap_or_default()
        };
        let files = runner.run(ListUnit, places.iter().map(PathBuf::as_path)).unwrap_or_default();
        let text = |(key, value): (OsString, OsString)| {
            key.into_string().ok().zip(value.into_string().ok())
        };
        let given = is_own.then(|| env::vars_os().filter_map(text).collect());
        Self::parse(files.iter().map(|path| read(path)), given, read)
    }

    /// Whether this process is a command of that unit.
    pub(super) fn has_started_us() -> bool {
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        groups.split(['/', '\n']).any(|step| step == NAME)
    }

    pub(super) fn parse(
        files: impl IntoIterator<Item = String>,
        given: Option<BTreeMap<String, String>>,
        read: impl Fn(&Path) -> String,
    ) -> Self {
        let [mut commands, mut preparations, mut assignments, mut variable_files, mut memlocks] =
            [const { Vec::new() }; 5];
        for (key, value) in files.into_iter().flat_map(|text| service_settings(&text)) {
            let list = match key.as_str() {
                "ExecStart" => &mut commands,
                "ExecStartPre" => &mut preparations,
                "Environment" => &mut assignments,
                "EnvironmentFile" => &mut variable_files,
                "LimitMEMLOCK" => &mut memlocks,
                _ => continue,
            };
            if value.is_empty() { list.clear() } else { list.push(with_host_name(&value)) }
        }
        let is_unclear = given.is_none()
            && (variable_files.iter().any(|path| path.contains(['%', '*', '?', '[']))
                || assignments.iter().any(|line| line.contains('%')));
        let mut environment = given.unwrap_or_else(|| {
            let paths = variable_files.iter().map(|path| path.trim_start_matches('-'));
            let stated =
                assignments.iter().flat_map(|line| words(line)).filter_map(|word| pair(&word));
            stated.chain(paths.flat_map(|path| variables(&read(path.as_ref())))).collect()
        });
        let line = commands.pop().unwrap_or_default();
        let slurmd = command_words(&line, &environment).and_then(slurmd_in);
        let wrapper = slurmd.is_none().then_some(&line);
        let programs = preparations
            .iter()
            .chain(wrapper)
            .filter_map(|command| words(command).into_iter().next());
        let is_ours = |program: &String| Path::new(program).ends_with("nodegate");
        let later_command =
            programs.skip_while(|program| !is_ours(program)).find(|program| !is_ours(program));
        let mut unit = slurmd.unwrap_or_default();
        // A variable that we have missed would leave an option with a wrong value.
        if is_unclear && line.contains("${") {
            unit.arguments.clear();
            unit.program.take_if(|path| !line.contains(&*path.to_string_lossy()));
        }
        environment.extend(unit.variables.clone());
        let memlock = memlocks.last().and_then(|limits| hard_limit(limits));
        Self { environment, later_command, memlock, ..unit }
    }
}

/// The lines that are not comments, with continued ones joined.
fn logical_lines(text: &str) -> Vec<String> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let code: Vec<_> = lines.filter(|line| !line.starts_with(['#', ';'])).collect();
    code.join("\n").replace("\\\n", " ").lines().map(Into::into).collect()
}

fn service_settings(text: &str) -> Vec<(String, String)> {
    let mut is_in_service = false;
    let setting = |line: String| {
        if line.starts_with('[') {
            is_in_service = line == "[Service]";
        }
        let (key, value) = line.split_once('=').filter(|_| is_in_service)?;
        Some((key.trim().to_owned(), value.trim().to_owned()))
    };
    logical_lines(text).into_iter().filter_map(setting).collect()
}

/// The content of an `EnvironmentFile=`. A value loses its quotes only if it starts with one.
fn variables(text: &str) -> Vec<(String, String)> {
    let variable = |line: String| {
        let (key, value) = line.split_once('=').map(|(key, value)| (key.trim(), value.trim()))?;
        let is_quoted = value.starts_with(['"', '\'']);
        Some((key.to_owned(), if is_quoted { words(value).join(" ") } else { value.to_owned() }))
    };
    logical_lines(text).into_iter().filter_map(variable).collect()
}

/// Splits at blanks that are neither quoted nor escaped.
fn words(text: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut letters = text.chars();
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => word.get_or_insert_default().extend(letters.next()),
            _ if Some(letter) == quote => quote = None,
            '"' | '\'' if quote.is_none() => {
                (quote, word) = (Some(letter), word.or(Some("".into())))
            }
            _ if letter.is_whitespace() && quote.is_none() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(letter),
        }
    }
    words.extend(word);
    words
}

/// Fills in the specifiers that stand for the host name.
fn with_host_name(value: &str) -> String {
    let host = sys::hostname();
    value.replace("%H", &host).replace("%l", host.split('.').next().unwrap_or_default())
}

/// The words of `ExecStart=` with variables filled in. `None` if it has a specifier.
fn command_words(line: &str, environment: &BTreeMap<String, String>) -> Option<Vec<String>> {
    let value = |name: &str| environment.get(name).map_or("", String::as_str);
    let expand = |word: String| {
        if let Some(name) = word.strip_prefix('$').filter(|name| !name.starts_with('{')) {
            return words(value(name));
        }
        let mut parts = word.split("${");
        let start = parts.next().unwrap_or_default().to_owned();
        let filled = parts.filter_map(|part| part.split_once('}'));
        vec![filled.fold(start, |all, (name, rest)| all + value(name) + rest)]
    };
    let command = line.trim_start_matches(['-', '+', '!', ':']);
    (!line.contains('%')).then(|| words(command).into_iter().flat_map(expand).collect())
}

/// What a command says about slurmd, also behind one of the [`LAUNCHERS`].
fn slurmd_in(words: Vec<String>) -> Option<Unit> {
    let is_named =
        |word: &str, names: &[&str]| names.iter().any(|name| Path::new(word).ends_with(name));
    let is_setting = |word: &str| {
        word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
            || word.contains('=')
            || word == "all"
    };
    let index = words.iter().position(|word| !is_named(word, &LAUNCHERS) && !is_setting(word))?;
    is_named(&words[index], &["slurmd", "slurmd-wlm"]).then(|| Unit {
        program: Some(PathBuf::from(&words[index])).filter(|path| path.is_absolute()),
        arguments: words[index + 1..].to_vec(),
        variables: (words[..index].iter().filter(|word| !word.starts_with('-')))
            .filter_map(|word| pair(word))
            .collect(),
        ..Unit::default()
    })
}

/// Reads `64K`, `infinity`, or a soft and a hard limit with a colon between them.
fn hard_limit(limits: &str) -> Option<u64> {
    let limit = limits.rsplit(':').next()?;
    if limit == "infinity" {
        return Some(u64::MAX);
    }
    let (digits, unit) =
        limit.split_at(limit.find(|c: char| !c.is_ascii_digit()).unwrap_or(limit.len()));
    let power = ["", "K", "M", "G", "T", "P", "E"].iter().position(|known| *known == unit)?;
    Some(digits.parse::<u64>().ok()?.saturating_mul(1 << (10 * power)))
}

fn pair(word: &str) -> Option<(String, String)> {
    word.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned()))
}

/// Finds the unit's file and its drop-ins, in the order in which they apply.
#[derive(Serialize, Deserialize)]
pub(crate) struct ListUnit;

impl Task for ListUnit {
    const NAME: &'static str = "list-unit";
    type Output = Vec<PathBuf>;

    fn subject(&self) -> Option<String> {
        Some(NAME.to_owned())
    }

    fn run(self, _: &TaskContext<'_>) -> Vec<PathBuf> {
        let folders = || FOLDERS.iter().map(Path::new);
        let mut units = folders().map(|folder| folder.join(NAME));
        let Some(unit) = units.find(|path| path.symlink_metadata().is_ok()) else {
            return Vec::new();
        };
        let listings =
            folders().rev().filter_map(|folder| folder.join(format!("{NAME}.d")).read_dir().ok());
        let drop_ins: BTreeMap<_, _> = (listings.flatten().flatten())
            .map(|entry| (entry.file_name(), entry.path()))
            .filter(|(_, path)| path.extension().is_some_and(|ending| ending == "conf"))
            .collect();
        [unit].into_iter().chain(drop_ins.into_values()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn started(files: &[&str], variables: &str) -> (Option<String>, Vec<String>) {
        let unit =
            Unit::parse(files.iter().map(|text| (*text).to_owned()), None, |_| variables.into());
        (unit.program.map(|path| path.display().to_string()), unit.arguments)
    }

    #[test]
    fn options_come_from_the_line_and_from_variables() {
        let unit = "[Unit]\nExecStart=/no/slurmd\n[Service]\r\nEnvironment=A=x \"SLURMD_OPTIONS=-v\"\n\
                    EnvironmentFile=-/etc/default/slurmd\n\
                    ExecStart = -/opt/s/sbin/slurmd -D \\\n# why\n  -N${A}1 $SLURMD_OPTIONS $UNSET";
        let variables = "# SLURMD_OPTIONS=-G\nSLURMD_OPTIONS='-Z --conf \"Gres=gpu:1 CPUs=2\"'\n";
        let (program, arguments) = started(&[unit], variables);
        assert_eq!(program.as_deref(), Some("/opt/s/sbin/slurmd"));
        assert_eq!(arguments, ["-D", "-Nx1", "-Z", "--conf", "Gres=gpu:1 CPUs=2"]);
    }

    #[test]
    fn a_drop_in_replaces_the_command() {
        let files = [
            "[Service]\nExecStart=/usr/sbin/slurmd -D",
            "[Service]\nExecStart=\nExecStart=/usr/bin/numactl -N 0 /sw/sbin/slurmd -s",
        ];
        assert_eq!(started(&files, ""), (Some("/sw/sbin/slurmd".into()), vec!["-s".into()]));
    }

    #[test]
    fn only_what_runs_between_the_hold_and_slurmd_is_a_later_command() {
        let later = |lines: &str| {
            let text = format!("[Service]\nExecStart=/sbin/slurmd\n{lines}");
            Unit::parse([text], None, |_| String::new()).later_command
        };
        let (hold, other) = ("ExecStartPre=/bin/nodegate hold", "ExecStartPre=/bin/mkdir /a");
        assert_eq!(later(&format!("{hold}\n{other}")).as_deref(), Some("/bin/mkdir"));
        assert_eq!(later(&format!("{hold}\nExecStart=/bin/start")).as_deref(), Some("/bin/start"));
        assert_eq!(later(&format!("{other}\n{hold}")), None);
        assert_eq!(later("ExecStart=/bin/hold-and-start"), None);
    }

    #[test]
    fn what_env_sets_outranks_the_units_variables() {
        let text = "[Service]\nEnvironment=SLURM_CONF=/a\n\
                    ExecStart=/usr/bin/env SLURM_CONF=/b numactl --membind=0 slurmd -D";
        let unit = Unit::parse([text.to_owned()], None, |_| String::new());
        assert_eq!(unit.environment["SLURM_CONF"], "/b");
        assert_eq!(Vec::from_iter(unit.variables.keys()), ["SLURM_CONF"]);
        assert_eq!((unit.program, unit.arguments), (None, vec!["-D".to_owned()]));
    }

    #[test]
    fn options_that_rest_on_files_we_cannot_name_count_only_as_systemd_gives_them() {
        let text = "[Service]\nEnvironmentFile=/etc/slurmd.d/*\nExecStart=/sbin/slurmd -N ${NODE}";
        assert_eq!(started(&[text], ""), (Some("/sbin/slurmd".into()), vec![]));
        let given = BTreeMap::from([("NODE".to_owned(), "n1".to_owned())]);
        let unit = Unit::parse([text.to_owned()], Some(given), |_| String::new());
        assert_eq!(unit.arguments, ["-N", "n1"]);
    }

    #[test]
    fn the_last_hard_limit_on_locked_memory_counts() {
        let memlock = |last: &str| {
            let text = format!("[Service]\nLimitMEMLOCK=1\nLimitMEMLOCK={last}");
            Unit::parse([text], None, |_| String::new()).memlock
        };
        let limits = ["64K", "1M:infinity", "4096", "", "much"].map(memlock);
        assert_eq!(limits, [Some(65536), Some(u64::MAX), Some(4096), None, None]);
    }

    #[test]
    fn what_is_not_surely_slurmd_names_no_program() {
        for command in [
            "/usr/local/bin/start-slurmd -d /var/spool/slurmd",
            "/bin/sh -c '/bin/true && exec /opt/sbin/slurmd'",
            "/opt/%i/sbin/slurmd",
            "/usr/bin/podman run --rm slurm /usr/sbin/slurmd -f /inside/slurm.conf",
            "/usr/bin/numactl -i all chroot /image /usr/sbin/slurmd",
            "slurmd",
            "",
        ] {
            assert_eq!(started(&[&format!("[Service]\nExecStart={command}")], ""), (None, vec![]));
        }
    }
}
