//! The command `validate`.

use nodegate::{CheckSource, Error, Level, Validation, Validator};

use crate::Exit;
use crate::args::Flags;
use crate::reporter::Reporter;

pub(crate) fn validate(
    flags: &Flags,
    node: Option<&str>,
    reporter: &Reporter,
) -> Result<Exit, Error> {
    let mut validator = Validator::new().arguments(flags.assignments());
    if let Some(file) = &flags.config {
        validator = validator.config_file(file);
    }
    if let Some(node) = node {
        validator = validator.node(node);
    }
    let found = validator.run()?;
    found.warnings.iter().for_each(|line| reporter.log(Level::Warning, line));
    found.errors.iter().for_each(|line| reporter.log(Level::Error, line));
    if flags.json {
        reporter.print(&found.to_json());
    } else if found.is_valid {
        reporter.print(&validation(&found));
    } else if !found.unchecked.is_empty() {
        reporter.print(&unchecked(&found).join("\n"));
    }
    Ok(if found.is_valid { Exit::Ready } else { Exit::BadUsage })
}

fn validation(found: &Validation) -> String {
    let mut lines = Vec::new();
    if let Some(node) = &found.node {
        let place = |file: &Option<String>, line: Option<usize>| match file.as_ref().zip(line) {
            Some((file, line)) => format!("{file}:{line}"),
            None => "an argument".to_owned(),
        };
        lines.push(format!("{node} would check:"));
        lines.extend(columns(found.checks.iter().map(|check| {
            let keys = check.keys.iter().filter(|(key, _)| *key != "name");
            let keys: Vec<_> = keys.map(|(key, value)| format!("{key}={value}")).collect();
            let from = if check.source == CheckSource::Config {
                place(&check.file, check.line)
            } else {
                "automatic".into()
            };
            vec![check.name.clone(), check.kind.clone(), from, keys.join(" ")]
        })));
        lines.extend(found.guesses.first().map(|_| {
            format!("  and what its hardware and fstab suggest for {}", found.guesses.join(", "))
        }));
        lines.push("with these keys:".to_owned());
        lines.extend(columns(found.gate.iter().map(|key| {
            let from =
                if key.is_default { "default".to_owned() } else { place(&key.file, key.line) };
            vec![format!("{} = {}", key.key, key.value), from]
        })));
    }
    lines.extend(unchecked(found));
    let files = if found.files.is_empty() { "no file".to_owned() } else { found.files.join(", ") };
    let slurm_conf =
        found.slurm_conf.as_ref().map_or(String::new(), |path| format!(", against {path}"));
    lines.push(format!("The config is valid: {files}{slurm_conf}."));
    lines.join("\n")
}

fn unchecked(found: &Validation) -> Vec<String> {
    let heading = found.unchecked.first().map(|_| "Left unchecked:".to_owned());
    heading.into_iter().chain(found.unchecked.iter().map(|line| format!("  {line}"))).collect()
}

pub(crate) fn columns(rows: impl Iterator<Item = Vec<String>>) -> Vec<String> {
    let rows: Vec<_> = rows.collect();
    let width = |at: usize| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().map(|(at, cell)| format!("  {cell:0$}", width(at)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
