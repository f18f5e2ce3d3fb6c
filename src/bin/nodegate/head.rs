//! The commands for the head node: `fleet` and `release`.

use std::collections::BTreeMap;
use std::io;

use nodegate::{Error, Fleet, FleetGroup, FleetJob, Level, ReleaseReport};

use crate::Exit;
use crate::reporter::Reporter;

/// A longer host list would fill the screen. The JSON has all of it.
const MAX_LIST_CHARS: usize = 400;
const MAX_JOBS: usize = 3;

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
    let jobs = group.jobs.iter().take(MAX_JOBS).map(|FleetJob { job, boundary, nodes, .. }| {
        let nodes = console::truncate_str(nodes, MAX_LIST_CHARS, "...");
        format!("\n  found at the {boundary} of job {job}: {nodes}")
    });
    let more = group.jobs.get(MAX_JOBS).map(|_| "\n  ... (all jobs are in --json)".to_owned());
    [text.trim_end().to_owned()].into_iter().chain(jobs).chain(more).collect()
}

pub(crate) fn release(
    lists: &[String],
    check: Option<&str>,
    as_json: bool,
    reporter: &Reporter,
) -> Result<Exit, Error> {
    let nodes = match lists.join(",").as_str() {
        "-" => io::read_to_string(io::stdin()).map_err(|error| {
            Error::InvalidArgument(format!("cannot read the host list from stdin: {error}"))
        })?,
        list => list.to_owned(),
    };
    let done = match check {
        Some(check) => nodegate::release_check(check, (!lists.is_empty()).then_some(&nodes))?,
        None => nodegate::release(&nodes)?,
    };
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
    let when = match (done.resumed.is_empty(), done.resumed == done.released) {
        (true, _) => " Each node will read that within about 10 s.".to_owned(),
        (false, true) => " That has taken effect.".to_owned(),
        (false, false) => format!(
            " That has taken effect on {}, and the others will read it within about 10 s.",
            done.resumed
        ),
    };
    let parts = [
        sentence("Released", &done.released, &when),
        table(
            "Of those, these may stay out of service, for a reason that a release does not lift:",
            &done.kept_out,
        ),
        sentence(
            "Left as they are, since there is nothing to release them from:",
            &done.untouched,
            "",
        ),
        table("Refused, for a reason that a release must not override:", &done.refused),
        sentence(
            "Perhaps released, since the controller did not confirm it:",
            &done.unconfirmed,
            "",
        ),
        sentence("Not released:", &done.remaining, " Run the command again for those."),
    ];
    match Vec::from_iter(parts.into_iter().flatten()) {
        parts if parts.is_empty() => "No node is out of service for that check.".to_owned(),
        parts => parts.join("\n"),
    }
}
