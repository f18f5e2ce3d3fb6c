//! The keys of a `kernel` table. Pure.

use super::event::{Device, KernelEvent, Severity};
use super::job_names;
use super::record::Record;
use crate::report::Cure;
use crate::settings::{ConfigError, Settings, Value};
use crate::text;

const MAX_PATTERNS: usize = 64;
const MAX_PATTERN_BYTES: usize = 200;
const MAX_LINE_CHARS: usize = 160;

#[derive(Debug, Clone, Default)]
pub(super) struct Rules {
    ignored: Vec<u32>,
    failing: Vec<u32>,
    pub(super) patterns: Vec<String>,
}

impl Rules {
    pub(super) fn read(settings: &Settings) -> Result<Self, ConfigError> {
        let (ignored, failing) = (codes(settings, "ignore_xids")?, codes(settings, "fail_xids")?);
        let in_both = failing.iter().find(|code| ignored.contains(code));
        if let Some((code, setting)) = in_both.zip(settings.find("fail_xids")) {
            return Err(setting.error(format!("{code} is in ignore_xids too; take it out of one")));
        }
        Ok(Self { ignored, failing, patterns: patterns(settings)? })
    }

    pub(super) fn severity(&self, event: &KernelEvent) -> Severity {
        match (&event.device, event.code) {
            (Device::Matched(pattern), _) if !self.patterns.contains(pattern) => Severity::Ignored,
            (_, Some(code)) if self.ignored.contains(&code) => Severity::Ignored,
            (_, Some(code)) if self.failing.contains(&code) => Severity::Fault,
            _ => event.severity,
        }
    }

    /// One for each of the site's patterns that the record matches.
    pub(super) fn matches(&self, record: &Record<'_>) -> Vec<KernelEvent> {
        if self.patterns.is_empty() || record.level().is_none() {
            return Vec::new();
        }
        let message = job_names::without(record.message);
        let event = |pattern: &String| {
            let line = text::shortened(&message, MAX_LINE_CHARS);
            // What cures it is not known, so no reboot is tried.
            KernelEvent::fault(Device::Matched(pattern.clone()), Cure::Repair, line)
        };
        self.patterns.iter().filter(|pattern| is_match(pattern, &message)).map(event).collect()
    }
}

/// The kernel's lines are full of brackets, so only `*` and a first `^` are special. A dot before
/// the star is taken as a regular expression would have it.
fn is_match(pattern: &str, mut message: &str) -> bool {
    let (mut is_at_start, pattern) = (pattern.starts_with('^'), pattern.trim_start_matches('^'));
    for piece in pattern.split_inclusive('*') {
        let piece = piece.strip_suffix(".*").or(piece.strip_suffix('*')).unwrap_or(piece);
        match message.find(piece).filter(|at| *at == 0 || !is_at_start) {
            Some(at) => (message, is_at_start) = (&message[at + piece.len()..], false),
            None => return false,
        }
    }
    true
}

fn codes(settings: &Settings, key: &str) -> Result<Vec<u32>, ConfigError> {
    let Some((setting, items)) = settings.find(key).zip(settings.list(key)) else {
        return Ok(Vec::new());
    };
    let code = |word: &str| {
        let problem =
            || format!("found {}, expected numbers such as [63, 109]", text::quoted(word));
        word.parse().map_err(|_| setting.error(problem()))
    };
    let words = items.iter().flat_map(|item| item.split([',', ' ']));
    words.filter(|word| !word.is_empty()).map(code).collect()
}

fn patterns(settings: &Settings) -> Result<Vec<String>, ConfigError> {
    let Some(setting) = settings.find("match") else {
        return Ok(Vec::new());
    };
    // A comma is a part of many lines.
    let patterns = match &setting.value {
        Value::Text(pattern) => std::slice::from_ref(pattern),
        Value::List(patterns) => patterns,
    };
    if patterns.len() > MAX_PATTERNS {
        return Err(setting.error(format!("expected at most {MAX_PATTERNS} patterns")));
    }
    let checked = |pattern: &String| {
        let problem = match pattern.trim() {
            trimmed if trimmed.len() > MAX_PATTERN_BYTES => "which is longer than 200 bytes",
            trimmed if !trimmed.contains(char::is_alphanumeric) => {
                "which would match nearly every line"
            }
            trimmed if trimmed.contains(|c: char| c.is_control() || !c.is_ascii()) => {
                "but the kernel's lines have only printable ASCII"
            }
            trimmed
                if trimmed.contains(['|', '\\'])
                    || trimmed.contains(".+")
                    || trimmed.contains("]+")
                    || trimmed.ends_with('$') =>
            {
                "but this is no regular expression; write plain text, with * for any text, and give a list for several"
            }
            trimmed => return Ok(trimmed.to_owned()),
        };
        Err(setting.error(format!("found {}, {problem}", text::quoted(pattern))))
    };
    patterns.iter().map(checked).collect()
}
