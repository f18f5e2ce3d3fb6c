//! Results as text for people.

use console::{Style, measure_text_width, pad_str};
use nodegate::{CheckReport, CheckSource, Incident, Report, SlurmPrograms, SrvLookup, State};

/// One row for each check. `base` says which stream's colour support applies.
pub(crate) fn rows(checks: &[CheckReport], base: &Style) -> Vec<String> {
    let width = checks.iter().map(|check| measure_text_width(&check.name)).max().unwrap_or(0);
    let row = |check: &CheckReport| {
        let style = match check.state {
            State::Ready => base.clone().green(),
            State::Waiting => base.clone().yellow(),
            State::Failed => base.clone().red().bold(),
            State::Skipped => base.clone().dim(),
        };
        let name = pad_str(&check.name, width, console::Alignment::Left, None);
        let optional = if check.required { "" } else { "(optional) " };
        format!("{:7}  {name}  {optional}{}", style.apply_to(check.state), check.message)
    };
    checks.iter().map(row).collect()
}

pub(crate) fn report(report: &Report) -> String {
    let mut checks = report.checks.clone();
    checks.sort_by_key(|check| check.source);
    let (mut lines, mut source) = (Vec::new(), None);
    for (check, row) in checks.iter().zip(rows(&checks, &Style::new())) {
        if source.replace(check.source) != Some(check.source) {
            lines.push(heading(check.source).to_owned());
        }
        lines.push(format!("  {row}"));
    }
    lines.extend(report.job_hooks.iter().map(|hooks| hooks.summary.clone()));
    lines.extend(warnings(&report.warnings));
    let holding = report.checks.iter().filter(|check| check.holds());
    let holding: Vec<_> = holding.map(|check| check.name.as_str()).collect();
    lines.push(match report.is_ready() {
        true => format!("The node is ready: {}.", report.summary),
        false => format!("The node is not ready: see {}.", holding.join(", ")),
    });
    lines.join("\n")
}

fn warnings(lines: &[String]) -> impl Iterator<Item = String> {
    lines.iter().map(|line| format!("{}: {line}", Style::new().yellow().apply_to("warning")))
}

pub(crate) fn programs(found: &SlurmPrograms) -> String {
    let lines = [("slurmd", &found.slurmd), ("scontrol", &found.scontrol)].map(|(name, path)| {
        let path = path.as_ref().map_or("not found".into(), |path| path.to_string_lossy());
        format!("{name}: {}", path.escape_debug())
    });
    lines.into_iter().chain(warnings(&found.warnings)).collect::<Vec<_>>().join("\n")
}

fn heading(source: CheckSource) -> &'static str {
    match source {
        CheckSource::Slurm => "From Slurm's files:",
        CheckSource::Guess => {
            "From this machine's hardware and fstab, and from what has worked on it:"
        }
        _ => "From the config:",
    }
}

pub(crate) fn no_hold(history: &[Incident], as_json: bool) -> String {
    const SUMMARY: &str = "no hold has run in this boot";
    const ADVICE: &str = "No hold has run in this boot.\n\
        If slurmd has started, the gate is off (`nodegate-setup on`), /etc/nodegate/disable\n\
        exists, or another rule forbade holding (`journalctl -b -u slurmd`).\n\
        `nodegate check` looks at the node now.";
    match as_json {
        true => serde_json::json!({
            "state": State::Waiting,
            "summary": SUMMARY,
            "checks": [],
            "decision": null,
            "is_running": false,
            "history": history,
        })
        .to_string(),
        false => {
            let heading = history.first().map(|_| "\nHistory:".to_owned());
            let past = heading.into_iter().chain(history.iter().map(Incident::to_string));
            Vec::from_iter([ADVICE.to_owned()].into_iter().chain(past)).join("\n")
        }
    }
}

pub(crate) fn lookup(lookup: &SrvLookup) -> String {
    let mut lines = Vec::new();
    for exchange in &lookup.trace {
        let over = if exchange.tcp { " over TCP" } else { "" };
        lines.push(format!(
            "asked {}{over} for {}: {}",
            exchange.server, exchange.name, exchange.reply
        ));
    }
    lines.extend(lookup.notes.iter().map(|note| format!("note: {note}")));
    lines.extend(lookup.records.iter().map(|record| {
        let (priority, weight) = (record.priority, record.weight);
        format!("{}:{} priority {priority} weight {weight}", record.target, record.port)
    }));
    if lookup.records.is_empty() {
        lines.push(format!("No SRV record for {}.", lookup.name));
    }
    lines.join("\n")
}
