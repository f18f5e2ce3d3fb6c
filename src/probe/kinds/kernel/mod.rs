//! `kernel`: the kernel has logged no fault of hardware that the node uses.

mod event;
mod findings;
mod in_use;
mod job_names;
mod judge;
mod log;
mod nvidia;
mod record;
mod rules;
mod shapes;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use event::Severity;
use findings::{Finding, Findings};
use in_use::InUse;
use log::Log;
use rules::Rules;

use crate::look::Occasion;
use crate::probe::{
    Automatic, Built, EventSource, Kind, Probe, ProbeContext, ProbeFactory, Retry, Triggers,
    Verdict, Watched,
};
use crate::settings::Settings;
use crate::slurm::Slurmd;
use crate::{sys, text};

pub(super) const KIND: Kind = Kind {
    keys: &["ignore_xids", "fail_xids", "match"],
    automatic: &[Automatic::Guessed(|_| vec![Box::new(Kernel::new(Rules::default()))])],
    watched: Watched::OnEvent,
    is_hardware: |_| true,
    ..Kind::new("kernel", build)
};

const LOG: &str = "/dev/kmsg";
const POLL_INTERVAL: Duration = Duration::from_secs(1);

struct Kernel {
    log: Arc<Log>,
    in_use: InUse,
}

fn build(settings: &Settings) -> Built {
    let rules = Rules::read(settings)?;
    Ok(ProbeFactory::new(move || Kernel::new(rules.clone())))
}

impl Probe for Kernel {
    fn retry(&self) -> Retry {
        Retry::Poll(POLL_INTERVAL)
    }

    fn is_for_part_of(&self, _: &str) -> bool {
        !self.log.findings.lock().rules.patterns.is_empty()
    }

    fn triggers(&self, _: &Slurmd) -> Triggers {
        Triggers::default()
    }

    fn events(&self) -> Option<Arc<dyn EventSource>> {
        Some(self.log.clone())
    }

    fn run(&mut self, context: &mut ProbeContext<'_>) -> Verdict {
        self.log.findings.lock().recall(context.baseline);
        let read = self.read_to_end(context);
        // The listener waits meanwhile, so that the verdict has all that it has read.
        let mut findings = self.log.findings.lock();
        findings.is_in_service |= matches!(read, Ok(true)) && context.occasion == Occasion::Service;
        let (baseline, now) = (context.baseline, sys::uptime());
        let is_in_doubt = |finding: &Finding| {
            !finding.has_final_usage()
                && judge::severity(&findings, finding, baseline, now) >= Severity::Concern
        };
        let in_doubt = Vec::from_iter(findings.all.values().map(is_in_doubt));
        for (finding, _) in
            findings.all.values_mut().zip(in_doubt).filter(|(_, is_in_doubt)| *is_in_doubt)
        {
            finding.usage = self.in_use.of(&finding.event.device, context);
        }
        let verdict = judge::verdict(&mut findings, baseline, now);
        match read {
            _ if !verdict.state.passes() => verdict,
            Ok(true) => verdict,
            Ok(false) => Verdict::unknown("the kernel writes its log faster than it can be read"),
            Err(error) => Verdict::skipped(format!("cannot read {LOG}: {}", text::cause(&error))),
        }
    }
}

impl Kernel {
    fn new(rules: Rules) -> Self {
        Self { log: Arc::new(Log::new(LOG.into(), Findings::new(rules))), in_use: InUse::default() }
    }

    /// Says whether there was time for that.
    fn read_to_end(&self, context: &ProbeContext<'_>) -> io::Result<bool> {
        let limit = context.limit.at_most(context.limit.remaining() / 2);
        while !self.log.read_batch()?.is_last {
            if limit.has_ended() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz(text: &str) {
    let mut rules = Rules::default();
    let (pattern, lines) = text.split_once('\0').unwrap_or(("^site*fault", text));
    rules.patterns.push(pattern.to_owned());
    let mut findings = Findings::new(rules);
    lines.lines().for_each(|line| _ = findings.take(line, Duration::ZERO));
    let verdict = judge::verdict(&mut findings, &Default::default(), Duration::ZERO);
    assert!(!verdict.message.contains(char::is_control));
    // Another reader must come to the same from what this one has stored.
    let mut other = Findings::new(findings.rules.clone());
    other.recall(&verdict.worked);
    assert_eq!(
        judge::verdict(&mut other, &Default::default(), Duration::ZERO).signs.events.len(),
        verdict.signs.events.len()
    );
}

#[cfg(any(test, fuzzing))]
pub(super) fn fuzz_baseline(baseline: &crate::look::Baseline) {
    let mut findings = Findings::new(Rules::default());
    findings.recall(baseline);
    judge::verdict(&mut findings, baseline, Duration::ZERO);
}
