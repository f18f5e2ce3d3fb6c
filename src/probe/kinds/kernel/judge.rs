//! What the findings come to. Pure.

use std::time::Duration;

use super::event::Severity;
use super::findings::{Finding, Findings, Usage};
use crate::look::Baseline;
use crate::probe::Verdict;
use crate::text;

/// A node in service never reads its record, so nobody could take a warning away.
const WARNING_TIME: Duration = Duration::from_secs(24 * 3600);

/// How much a finding weighs now, if its device is in use.
pub(super) fn severity(
    findings: &Findings,
    finding: &Finding,
    baseline: &Baseline,
    now: Duration,
) -> Severity {
    match findings.rules.severity(&finding.event) {
        Severity::Fault if finding.as_event().is_accepted(baseline) => Severity::Ignored,
        Severity::Fault => Severity::Fault,
        _ if now >= finding.found_at.saturating_add(WARNING_TIME) => Severity::Ignored,
        warning => warning,
    }
}

/// A device counts unless it is known not to be needed. Also notes which findings are reported.
pub(super) fn verdict(findings: &mut Findings, baseline: &Baseline, now: Duration) -> Verdict {
    let weigh = |finding| (severity(findings, finding, baseline, now), finding);
    let mut open = Vec::from_iter(findings.all.values().map(weigh));
    open.retain(|(severity, _)| *severity != Severity::Ignored);
    // The first is most often the cause of the others.
    open.sort_by_key(|(_, finding)| finding.first);
    let counts = |finding: &Finding| finding.usage.is_none_or(|usage| usage == Usage::Needed);
    let (faults, warnings): (Vec<_>, Vec<_>) = open
        .iter()
        .partition(|(severity, finding)| *severity == Severity::Fault && counts(finding));

    let mut verdict = match faults.is_empty() {
        true => Verdict::ready("the kernel has logged no fault"),
        false => Verdict::failed(text::abridged(
            faults.iter().map(|(_, finding)| finding.event.as_fault()),
            "; ",
        )),
    };
    verdict.cure = faults.iter().map(|(_, finding)| finding.event.cure).max();
    verdict.signs.events = faults.iter().map(|(_, finding)| finding.as_event()).collect();
    for (severity, finding) in warnings {
        let event = &finding.event;
        verdict = match severity {
            Severity::Note => verdict.with_warning(event),
            _ if counts(finding) => verdict.with_concern(event),
            _ if now >= finding.found_at.saturating_add(WARNING_TIME) => verdict,
            _ if finding.usage == Some(Usage::Redundant) => verdict
                .with_concern(format_args!("{event}; replace it, while its RAID does without")),
            _ => verdict.with_warning(format_args!("{event}; the node does not use it")),
        };
    }
    if findings.lost > 0 {
        verdict = verdict.with_warning("the kernel has dropped lines before they could be read");
    }
    // A disk may have been mounted since.
    let is_settled = |finding: &&Finding| counts(finding) || !finding.has_final_usage();
    findings.reported = open
        .iter()
        .map(|(_, finding)| *finding)
        .filter(is_settled)
        .map(|finding| finding.event.key())
        .collect();
    Verdict { worked: findings.for_baseline(), ..verdict }
}
