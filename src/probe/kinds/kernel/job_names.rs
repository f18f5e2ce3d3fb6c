//! The places at which the kernel prints a name that a job has chosen. Pure.

const MAX_NAME: usize = 15;
/// A process's name with each byte spelled out, and its id.
const MAX_START: usize = MAX_NAME * 4 + 12;

/// What follows a process's name at the start of a line.
const AFTER_START: [&str; 8] = [
    "]: segfault at ",
    "]: unhandled ",
    "] bad frame in ",
    " invoked oom-killer",
    ": page allocation failure",
    ": vmalloc error",
    "): drop_caches",
    " uses obsolete",
];

/// What comes before a name, and what comes after the last one in such a line.
const AROUND: [(&str, Option<&str>); 12] = [
    ("audit: ", None),
    ("traps: ", None),
    ("oom-kill:", None),
    ("INFO: task ", Some(" blocked ")),
    ("Killed process ", Some(" total-vm:")),
    ("reaped process ", None),
    ("process '", None),
    ("task:", None),
    ("Comm: ", None),
    ("comm ", Some(": ")),
    ("comm=", None),
    ("name=", Some(", ")),
];

/// Also for lines that are not listed here, if the process's id follows in brackets.
pub(super) fn begins(message: &str) -> bool {
    let has_pid = |(at, _): (usize, _)| {
        message[at + 1..].split_once(']').is_some_and(|(pid, _)| pid.parse::<u32>().is_ok())
    };
    fixed_start(message).is_some()
        || message.match_indices('[').take_while(|(at, _)| *at <= MAX_NAME).any(has_pid)
}

fn fixed_start(message: &str) -> Option<&'static str> {
    AFTER_START.into_iter().find(|words| message.find(words).is_some_and(|at| at <= MAX_START))
}

/// The message without them, as far as the kernel's usual lines go.
pub(super) fn without(message: &str) -> String {
    if let Some(words) = fixed_start(message) {
        return words.to_owned();
    }
    // A row of the table of processes, which the OOM killer prints.
    let pid = message.strip_prefix('[').and_then(|row| row.split_once(']')).map(|(pid, _)| pid);
    if pid.is_some_and(|pid| pid.trim_start().parse::<u32>().is_ok()) {
        return String::new();
    }
    let found =
        AROUND.iter().filter_map(|(before, after)| Some((message.find(before)?, before, after)));
    let Some((at, before, after)) = found.min() else {
        return message.to_owned();
    };
    let (start, rest) = message.split_at(at + before.len());
    let end = after.and_then(|words| rest.rfind(words)).unwrap_or(rest.len());
    [start, &rest[end..]].concat()
}
