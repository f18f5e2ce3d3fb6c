//! The commands for the head node: `validate`, `fleet` and `release`.

use std::collections::BTreeMap;
use std::io;

use nodegate::{
    CheckSource, Error, Fleet, FleetGroup, Level, ReleaseReport, Validation, Validator,
};

use crate::Exit;
use crate::args::Flags;
use crate::reporter::Reporter;

/// A longer host list would fill the screen. The JSON has all of it.
const MAX_LIST_CHARS: usize = 400;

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
        lines.extend(columns(found.checks.iter().map(|own| {
            let keys = own.keys.iter().filter(|(key, _)| *key != "name");
            let keys: Vec<_> = keys.map(|(key, value)| format!("{key}={value}")).collect();
            let from = if own.source == CheckSource::Config {
                place(&own.file, own.line)
            } else {
                "automatic".into()
            };
            vec![own.name.clone(), own.kind.clone(), from, keys.join(" ")]
        })));
        lines.extend(found.guesses.first().map(|_| {
            format!("  and what its hardware and fstab suggest for {}", found.guesses.join(", "))
        }));
        lines.push("with these keys:".to_owned());
        lines.extend(columns(found.gate.iter().map(|own| {
            let from =
                if own.is_default { "default".to_owned() } else { place(&own.file, own.line) };
            vec![format!("{} = {}", own.key, own.value), from]
        })));
    }
    let files = if found.files.is_empty() { "no file".to_owned() } else { found.files.join(", ") };
    let slurm_conf =
        found.slurm_conf.as_ref().map_or(String::new(), |own| format!(", against {own}"));
    lines.push(format!("The config is valid: {files}{slurm_conf}."));
    lines.join("\n")
}

fn columns(rows: impl Iterator<Item = Vec<String>>) -> Vec<String> {
    let rows: Vec<_> = rows.collect();
    let width = |at: usize| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().map(|(at, cell)| format!("  {cell:0$}", width(at)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

pub(crate) fn fleet(as_json: bool, reporter: &Reporter) -> Result<Exit, Error> {
    let fleet = Fleet::read()?;
    let Fleet { total, held, drained, warned, ready, .. } = fleet;
    let heading = format!(
        "Of {total} nodes: {held} held, {drained} drained, {warned} warned of, \
         {ready} ready but waiting for a person."
    );
    let text = [heading].into_iter().chain(fleet.groups.iter().map(group));
    reporter.print(&if as_json { fleet.to_json() } else { text.collect::<Vec<_>>().join("\n\n") });
    Ok(Exit::Ready)
}

fn group(group: &FleetGroup) -> String {
    let counts = [(group.held, "held"), (group.drained, "drained"), (group.warned, "warned of")];
    let counts = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, word)| format!("{count} {word}"));
    let mut parts: Vec<_> = counts.collect();
    if parts.is_empty() {
        parts.push(format!("{} waiting", group.count));
    }
    let wait = group.longest_wait.map(humantime::format_duration);
    parts.extend(wait.map(|wait| format!("the longest for {wait}")));
    let nodes = console::truncate_str(&group.nodes, MAX_LIST_CHARS, "... (all are in --json)");
    let text = format!("{}: {}\n  {nodes}\n  {}", group.check, parts.join(", "), group.example);
    text.trim_end().to_owned()
}

pub(crate) fn release(nodes: &str, as_json: bool, reporter: &Reporter) -> Result<Exit, Error> {
    let nodes = match nodes {
        "-" => io::read_to_string(io::stdin()).map_err(|error| {
            Error::InvalidArgument(format!("cannot read the host list from stdin: {error}"))
        })?,
        list => list.to_owned(),
    };
    let done = nodegate::release(&nodes)?;
    reporter.print(&if as_json { done.to_json() } else { release_report(&done) });
    if let Some(error) = &done.error {
        reporter.log(Level::Error, &format!("the release is not complete: {error}"));
        return Ok(Exit::Failed);
    }
    Ok(if done.is_complete() { Exit::Ready } else { Exit::NotReady })
}

/// No list is cut, since the command cannot be run again to see the rest.
fn release_report(done: &ReleaseReport) -> String {
    let sentence = |before: &str, list: &str, after: &str| {
        (!list.is_empty()).then(|| format!("{before} {list}.{after}"))
    };
    let table = |heading: &str, by_reason: &BTreeMap<String, String>| {
        let rows = by_reason.iter().map(|(reason, list)| format!("\n  {list}: {reason}"));
        (!by_reason.is_empty()).then(|| format!("{heading}{}", String::from_iter(rows)))
    };
    let parts = [
        sentence("Released", &done.released, " Each node will read that within about 10 s."),
        table(
            "Of those, these may stay out of service, for a reason that a release does not lift:",
            &done.kept_out,
        ),
        sentence("Left as they are, since nodegate shows no cause for them:", &done.untouched, ""),
        table(
            "Refused, since a release would make Slurm drop a reason that is not nodegate's:",
            &done.refused,
        ),
        sentence(
            "Perhaps released, since the controller did not confirm it:",
            &done.unconfirmed,
            "",
        ),
        sentence("Not released:", &done.remaining, " Run the command again for those."),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join("\n")
}
