//! Holding slurmd.

use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use super::context::{control, nodegate_context};
use super::convert::{Output, c_str, c_string, required, utf8};
use super::error::nodegate_error;
use super::guard::guard;
use super::report::{conclude, nodegate_report};
use crate::{Error, Hold, NodeFeature};

/// The caller is about to start slurmd. slurmd's options may follow a "--" in `argv`.
pub const NODEGATE_STAGE_BEFORE_START: c_int = 1;
/// The caller is a plugin that slurmd has loaded. If slurmd's GRES changes during the hold, the call
/// does not return: it executes slurmd anew, once at most, as it was first started.
pub const NODEGATE_STAGE_PLUGIN: c_int = 2;
/// The caller is slurmd, before it finds or fetches its configuration.
pub const NODEGATE_STAGE_BEFORE_FETCH: c_int = 3;
/// The caller is slurmd, with slurm.conf loaded and GRES not yet read. Only the node, gres and gpu
/// checks run. slurmd may be executed anew, as at NODEGATE_STAGE_PLUGIN.
pub const NODEGATE_STAGE_BEFORE_GRES: c_int = 4;

/// A buffer of this size holds any list from nodegate_node_features().
#[expect(dead_code, reason = "only the header uses it")]
pub const NODEGATE_FEATURES_SIZE: usize = 16384;

const MAX_ARGUMENTS: usize = 4096;

/// Holds slurmd until the node is ready, unless a rule forbids holding, and applies `on_timeout`.
///
/// `argv` holds `argc` strings, at most 4096: "config=FILE", "on_error=fail", and whatever
/// nodegate_gate_set() takes. It may be NULL if `argc` is 0.
///
/// Act on `*start_slurmd`, which is set whatever the result: it is true also for a node that is not
/// ready but drained or under on_timeout=proceed, and after a bad configuration or argument unless
/// "on_error=fail" was given. The result says what was found, and all of it has been logged already.
/// There is a report if checks gave a verdict.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nodegate_hold(
    context: Option<&nodegate_context>,
    stage: c_int,
    argc: c_int,
    argv: *const *const c_char,
    start_slurmd: Option<&mut MaybeUninit<bool>>,
    report: Option<&mut MaybeUninit<*mut nodegate_report>>,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    let start_slurmd = start_slurmd.map(|place| place.write(true));
    let report = Output::cleared(report);
    guard(error, || {
        let start_slurmd = required(start_slurmd, "start_slurmd")?;
        // SAFETY: the header asks for `argc` C strings in `argv`.
        let (words, fault) = match unsafe { array(argc, argv) } {
            Ok(words) => readable(&words),
            Err(fault) => (Vec::new(), Some(fault)),
        };
        let (ours, slurmds) = match words.iter().position(|word| *word == "--") {
            Some(at) => (&words[..at], &words[at + 1..]),
            None => (&words[..], &[][..]),
        };
        let (hold, fault) = match stage {
            NODEGATE_STAGE_BEFORE_START => (Hold::before_start(slurmds), fault),
            NODEGATE_STAGE_BEFORE_FETCH => (Hold::before_fetch(), fault),
            NODEGATE_STAGE_BEFORE_GRES => (Hold::before_gres(), fault),
            NODEGATE_STAGE_PLUGIN => (Hold::in_plugin(), fault),
            _ => {
                let problem = format!("stage is {stage}, expected a NODEGATE_STAGE_ constant");
                (Hold::in_plugin(), Some(Error::InvalidArgument(problem)))
            }
        };
        let held = hold.arguments(ours.iter().copied()).run_unless(fault, &mut control(context));
        *start_slurmd = held.starts_slurmd();
        match (held.error, held.report) {
            (Some(error), _) => Err(error.into()),
            (None, Some(found)) => conclude(&found, report),
            (None, None) => Ok(()),
        }
    })
}

/// For a plugin in slurmd: takes one look, of at most five seconds, at the checks that have a
/// `feature` in the default file. Writes a list such as "ib_ready,!gpu_ready" to `list`, which has
/// room for `size` bytes; "!" marks a feature that is not ready. After an error the list is empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nodegate_node_features(
    context: Option<&nodegate_context>,
    list: *mut c_char,
    size: usize,
    error: Option<&mut MaybeUninit<*mut nodegate_error>>,
) -> c_int {
    guard(error, || {
        let list = required(NonNull::new(list), "list")?.cast::<u8>();
        let write = |text: &str| {
            let bytes = c_string(text).into_bytes_with_nul();
            if bytes.len() > size {
                let problem = format!("size is {size}, expected {} or more", bytes.len());
                return Err(Error::InvalidArgument(problem));
            }
            // SAFETY: the header asks for `size` writable bytes, and these are no more.
            unsafe { list.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
            Ok(())
        };
        write("")?;
        let features = Hold::in_plugin().features(&mut control(context))?;
        let word =
            |own: &NodeFeature| format!("{}{}", if own.is_ready { "" } else { "!" }, own.name);
        Ok(write(&features.iter().map(word).collect::<Vec<_>>().join(","))?)
    })
}

/// # Safety
///
/// `argv` is NULL, or holds `argc` pointers that are NULL or C strings which outlive `'a`.
unsafe fn array<'a>(
    argc: c_int,
    argv: *const *const c_char,
) -> Result<Vec<Option<&'a CStr>>, Error> {
    let count = usize::try_from(argc).ok().filter(|count| *count <= MAX_ARGUMENTS);
    let count = count.ok_or_else(|| {
        Error::InvalidArgument(format!("argc is {argc}, expected 0 to {MAX_ARGUMENTS}"))
    })?;
    required((count == 0 || !argv.is_null()).then_some(()), "argv")?;
    // SAFETY: `argv` is not NULL, and the caller vouches for its first `count` elements.
    Ok((0..count).map(|index| unsafe { c_str(*argv.add(index)) }).collect())
}

/// The words that can be read, among which `on_error` may be, and the first fault in the others.
fn readable<'a>(words: &[Option<&'a CStr>]) -> (Vec<&'a str>, Option<Error>) {
    let mut first_fault = None;
    let read = |(index, word): (usize, &Option<&'a CStr>)| {
        let name = format!("argv[{index}]");
        let word = required(*word, &name).and_then(|word| utf8(word, &name));
        word.map_err(|fault| first_fault = first_fault.take().or(Some(fault))).ok()
    };
    (words.iter().enumerate().filter_map(read).collect(), first_fault)
}
