//! What slurmd.service starts, read from its files: a hold may not be able to reach systemd.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::sys;
use crate::worker::{Early, Post, ReadFile, Task};

const NAME: &str = "slurmd.service";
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

/// All is empty where there is no such unit.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Unit {
    /// `None` if the unit starts slurmd through a script, or leaves it to `PATH`.
    pub(super) program: Option<PathBuf>,
    pub(super) arguments: Vec<String>,
    pub(super) environment: BTreeMap<String, String>,
}

impl Unit {
    /// A file that cannot be read counts as empty.
    pub(super) fn load(early: &Early) -> Self {
        let places = FOLDERS.map(|folder| Path::new(folder).join(format!("{NAME}.d")));
        let read = |path: &Path| {
            let task = ReadFile { path: path.to_owned(), max_mib: MAX_FILE_MIB };
            let content = early.run(task, [path]).ok().and_then(Result::ok);
            content.map(|own| String::from_utf8_lossy(&own.bytes).into_owned()).unwrap_or_default()
        };
        let files = early.run(ListUnit, places.iter().map(PathBuf::as_path)).unwrap_or_default();
        Self::parse(files.iter().map(|path| read(path)), read)
    }

    /// Whether this process is a command of that unit.
    pub(super) fn has_started_us() -> bool {
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        groups.split(['/', '\n']).any(|step| step == NAME)
    }

    pub(super) fn parse(
        files: impl IntoIterator<Item = String>,
        read: impl Fn(&Path) -> String,
    ) -> Self {
        let [mut commands, mut assignments, mut variable_files] = [const { Vec::new() }; 3];
        for (key, value) in files.into_iter().flat_map(|text| service_settings(&text)) {
            let list = match key.as_str() {
                "ExecStart" => &mut commands,
                "Environment" => &mut assignments,
                "EnvironmentFile" => &mut variable_files,
                _ => continue,
            };
            if value.is_empty() { list.clear() } else { list.push(value) }
        }
        let pair = |word: String| word.split_once('=').map(|(k, v)| (k.to_owned(), v.to_owned()));
        let mut environment: BTreeMap<_, _> =
            assignments.iter().flat_map(|line| words(line)).filter_map(pair).collect();
        for path in &variable_files {
            environment.extend(variables(&read(path.trim_start_matches('-').as_ref())));
        }
        let command = commands.last().and_then(|line| command_words(line, &environment));
        let (program, arguments) = command.and_then(slurmd_in).unwrap_or_default();
        Self { program, arguments, environment }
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

/// The words of `ExecStart=` with variables filled in. `None` if it has a specifier that is not
/// about the host name.
fn command_words(line: &str, environment: &BTreeMap<String, String>) -> Option<Vec<String>> {
    let host = sys::hostname();
    let line = line.replace("%H", &host).replace("%l", host.split('.').next()?);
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

/// slurmd and its arguments, also behind a program such as numactl or env.
fn slurmd_in(words: Vec<String>) -> Option<(Option<PathBuf>, Vec<String>)> {
    let is_slurmd = |(index, word): (usize, &String)| match index {
        0 => ["slurmd", "slurmd-wlm"].iter().any(|name| Path::new(word).ends_with(name)),
        // A folder or a log may have the same name, and a shell's script is one word.
        _ => word.ends_with("bin/slurmd") && word.starts_with('/') && !word.contains(' '),
    };
    let index = words.iter().enumerate().position(is_slurmd)?;
    let program = Some(PathBuf::from(&words[index])).filter(|path| path.is_absolute());
    Some((program, words[index + 1..].to_vec()))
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

    fn run(self, _: &Post<'_>) -> Vec<PathBuf> {
        let folders = || FOLDERS.iter().map(Path::new);
        let mut units = folders().map(|folder| folder.join(NAME));
        let Some(unit) = units.find(|path| path.symlink_metadata().is_ok()) else {
            return Vec::new();
        };
        let listings =
            folders().rev().filter_map(|own| own.join(format!("{NAME}.d")).read_dir().ok());
        let drop_ins: BTreeMap<_, _> = (listings.flatten().flatten())
            .map(|entry| (entry.file_name(), entry.path()))
            .filter(|(_, path)| path.extension().is_some_and(|own| own == "conf"))
            .collect();
        [unit].into_iter().chain(drop_ins.into_values()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn started(files: &[&str], variables: &str) -> (Option<String>, Vec<String>) {
        let unit = Unit::parse(files.iter().map(|text| (*text).to_owned()), |_| variables.into());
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
    fn what_is_not_surely_slurmd_names_no_program() {
        for command in [
            "/usr/local/bin/start-slurmd -d /var/spool/slurmd",
            "/bin/sh -c '/bin/true && exec /opt/sbin/slurmd'",
            "/opt/%i/sbin/slurmd",
            "slurmd",
            "",
        ] {
            assert_eq!(started(&[&format!("[Service]\nExecStart={command}")], ""), (None, vec![]));
        }
    }
}
